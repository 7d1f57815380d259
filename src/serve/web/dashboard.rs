//! The dashboard's files, which are part of the crate.

use actix_web::http::header;
use actix_web::web::{ServiceConfig, get, head};
use actix_web::{HttpRequest, HttpResponse};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        (concat!("/assets/", $name), $kind, include_str!(concat!("dashboard/", $name)))
    };
}

/// Each file's path, media type and text. `main.js` is where the scripts begin.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("style.css", STYLE),
    asset!("tables.css", STYLE),
    asset!("api.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("dialog.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("group.js", SCRIPT),
    asset!("history.js", SCRIPT),
    asset!("inputs.js", SCRIPT),
    asset!("key-field.js", SCRIPT),
    asset!("key-verdict.js", SCRIPT),
    asset!("key.js", SCRIPT),
    asset!("keyed.js", SCRIPT),
    asset!("letter-actions.js", SCRIPT),
    asset!("letter-choice.js", SCRIPT),
    asset!("letters.js", SCRIPT),
    asset!("lists.js", SCRIPT),
    asset!("liveness.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("overview.js", SCRIPT),
    asset!("publish.js", SCRIPT),
    asset!("reading.js", SCRIPT),
    asset!("record-controls.js", SCRIPT),
    asset!("record-finds.js", SCRIPT),
    asset!("record-notes.js", SCRIPT),
    asset!("record-pages.js", SCRIPT),
    asset!("record-rows.js", SCRIPT),
    asset!("reset.js", SCRIPT),
    asset!("rewind.js", SCRIPT),
    asset!("survey.js", SCRIPT),
    asset!("tail-stream.js", SCRIPT),
    asset!("tail.js", SCRIPT),
    asset!("topic.js", SCRIPT),
    asset!("transactions.js", SCRIPT),
    asset!("urls.js", SCRIPT),
];

pub(super) fn files(routes: &mut ServiceConfig) {
    for method in [get, head] {
        routes.route("", method().to(add_slash));
        for &(path, kind, text) in FILES {
            let file = move || async move { HttpResponse::Ok().content_type(kind).body(text) };
            routes.route(path, method().to(file));
        }
    }
}

/// The page's links are relative, and so is this, so both work behind a proxy that adds a prefix.
async fn add_slash(request: HttpRequest) -> HttpResponse {
    let name = request.path().rsplit('/').next().unwrap_or_default();
    HttpResponse::TemporaryRedirect()
        .insert_header((header::LOCATION, format!("./{name}/")))
        .finish()
}
