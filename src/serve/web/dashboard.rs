//! The dashboard's files, which are part of the crate.

use actix_web::http::header;
use actix_web::web::{ServiceConfig, get};
use actix_web::{HttpRequest, HttpResponse};

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/assets/main.js", SCRIPT, include_str!("dashboard/main.js")),
    ("/assets/api.js", SCRIPT, include_str!("dashboard/api.js")),
    ("/assets/view.js", SCRIPT, include_str!("dashboard/view.js")),
    ("/assets/groups.js", SCRIPT, include_str!("dashboard/groups.js")),
    ("/assets/letters.js", SCRIPT, include_str!("dashboard/letters.js")),
    ("/assets/records.js", SCRIPT, include_str!("dashboard/records.js")),
];

pub(super) fn files(routes: &mut ServiceConfig) {
    routes.route("", get().to(add_slash));
    for (path, kind, text) in FILES {
        routes.route(
            path,
            get().to(move || async move { HttpResponse::Ok().content_type(kind).body(text) }),
        );
    }
}

/// The page's links are relative, and so is this, so both work behind a proxy that adds a prefix.
async fn add_slash(request: HttpRequest) -> HttpResponse {
    let name = request.path().rsplit('/').next().unwrap_or_default();
    HttpResponse::TemporaryRedirect()
        .insert_header((header::LOCATION, format!("./{name}/")))
        .finish()
}
