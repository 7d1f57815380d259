//! Which path leads where, and through which checks.

use std::time::Duration;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::{DefaultHeaders, Next, from_fn};
use actix_web::web::{self, Data, delete, get, post, put};
use actix_web::{Resource, ResponseError, Route, Scope};
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use super::{Web, dashboard, dead_letters, events, groups, metrics, overview, records, topics};
use crate::model::error::Error;
use crate::model::time::from_now;

/// How long a request may take, beyond the longest wait that it could ask for.
const REPLY_TIME: Duration = Duration::from_secs(30);

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) fn scope(web: Web, path: &str) -> Scope {
    let headers = DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"))
        .add((header::CACHE_CONTROL, "no-store"));
    let checked = web::scope("")
        .app_data(Data::new(web))
        .configure(dashboard::files)
        .service(at("/health", [get().to(overview::health), web::head().to(overview::health)]))
        .service(api().wrap(from_fn(check_caller)))
        .wrap(from_fn(check_site))
        .wrap(headers);
    // Wrapping changes a scope's type, so the caller gets a plain one around it.
    web::scope(path).service(checked)
}

fn api() -> Scope {
    let topic = [put().to(topics::create), get().to(topics::describe), delete().to(topics::delete)];
    let group =
        [put().to(groups::register), get().to(groups::describe), delete().to(groups::delete)];
    let letters = [get().to(dead_letters::list), delete().to(dead_letters::purge)];
    let unknown =
        || async { Refusal::new(StatusCode::NOT_FOUND, "no such route").error_response() };
    web::scope("")
        .service(at("/topics/{t}/records", [post().to(records::publish)]))
        .service(at("/topics/{t}/partitions/{p}/records", [get().to(records::fetch)]))
        .service(at("/topics", [get().to(topics::list)]))
        .service(at("/topics/{t}", topic))
        .service(at("/topics/{t}/events", [get().to(events::follow)]))
        .service(at("/topics/{t}/groups", [get().to(groups::list)]))
        .service(at("/topics/{t}/groups/{g}", group))
        .service(at("/topics/{t}/groups/{g}/poll", [post().to(groups::poll)]))
        .service(at("/topics/{t}/groups/{g}/commit", [post().to(groups::commit)]))
        .service(at("/topics/{t}/groups/{g}/seek", [post().to(groups::seek)]))
        .service(at("/topics/{t}/groups/{g}/dead-letters", letters))
        .service(at("/topics/{t}/groups/{g}/redrive", [post().to(dead_letters::redrive)]))
        .service(at("/overview", [get().to(overview::overview)]))
        .service(at("/metrics", [get().to(metrics::metrics)]))
        .default_service(web::to(unknown))
}

fn at<const N: usize>(path: &str, routes: [Route; N]) -> Resource {
    let refuse = || async {
        let reason = "this route does not take that method";
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason).error_response()
    };
    routes.into_iter().fold(web::resource(path), Resource::route).default_service(web::to(refuse))
}

async fn check_site(
    web: Data<Web>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if let Err(refusal) = web.access.check_site(request.request()) {
        return Ok(request.error_response(refusal));
    }
    let deadline = from_now(web.read_wait.saturating_add(REPLY_TIME));
    tokio::time::timeout_at(deadline, next.call(request)).await.map_err(|_| Error::Timeout)?
}

async fn check_caller(
    web: Data<Web>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if let Err(refusal) = web.access.check_caller(request.request()) {
        return Ok(request.error_response(refusal));
    }
    // The router would replace the bad bytes, and so take different names for the same one.
    if percent_decode_str(request.uri().path()).decode_utf8().is_err() {
        return Ok(request.error_response(Refusal::bad_request("the path is not UTF-8")));
    }
    next.call(request).await
}
