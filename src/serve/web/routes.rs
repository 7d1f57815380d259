//! Which path leads where, and through which checks.

use std::future::ready;
use std::time::Duration;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::{DefaultHeaders, Next, from_fn};
use actix_web::web::{self, Data};
use actix_web::{FromRequest, Handler, Resource, Responder, ResponseError, Route, Scope, guard};
use percent_encoding::percent_decode_str;

use super::refusal::{Refusal, RouteResult};
use super::{
    Web, dashboard, dead_letters, events, groups, keyed, metrics, overview, publish, records, seek,
    topics, transactions, unread,
};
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
        .service(at("/health", [get(overview::health)]))
        .service(api().wrap(from_fn(unread::count)).wrap(from_fn(check_caller)))
        .wrap(from_fn(check_site))
        .wrap(headers);
    // Wrapping changes a scope's type, so the caller gets a plain one around it.
    web::scope(path).service(checked)
}

fn api() -> Scope {
    let topic = [put(topics::create), get(topics::describe), delete(topics::delete)];
    let group = [put(groups::register), get(groups::describe), delete(groups::delete)];
    let letters = [get(dead_letters::list), delete(dead_letters::purge)];
    let key = [get(keyed::look_up), post(keyed::look_up_from_body)];
    let unknown =
        || async { Refusal::new(StatusCode::NOT_FOUND, "no such route").error_response() };
    web::scope("")
        .service(at("/topics/{t}/records", [post(publish::records)]))
        .service(at("/topics/{t}/batch", [post(publish::batch)]))
        .service(at("/topics/{t}/partitions/{p}/records", [get(records::fetch)]))
        .service(at("/topics", [get(topics::list)]))
        .service(at("/topics/{t}", topic))
        .service(at("/topics/{t}/offsets", [get(records::locate)]))
        .service(at("/topics/{t}/search", [get(records::search)]))
        .service(at("/topics/{t}/events", [get(events::follow)]))
        .service(at("/topics/{t}/groups", [get(groups::list)]))
        .service(at("/topics/{t}/groups/{g}", group))
        .service(at("/topics/{t}/groups/{g}/poll", [post(groups::poll)]))
        .service(at("/topics/{t}/groups/{g}/commit", [post(groups::commit)]))
        .service(at("/topics/{t}/groups/{g}/seek", [get(seek::preview), post(seek::seek)]))
        .service(at("/topics/{t}/groups/{g}/dead-letters", letters))
        .service(at("/topics/{t}/groups/{g}/redrive", [post(dead_letters::redrive)]))
        .service(at("/topics/{t}/groups/{g}/state", [get(keyed::figures)]))
        .service(at("/topics/{t}/groups/{g}/state/key", key))
        .service(at(
            "/topics/{t}/groups/{g}/reset",
            [get(keyed::preview_reset), post(keyed::reset)],
        ))
        .service(at("/transactions", [get(transactions::list)]))
        .service(at("/groups", [get(groups::list_all)]))
        .service(at("/overview", [get(overview::all)]))
        .service(at("/overview/{t}/{g}", [get(overview::group)]))
        .service(at("/metrics", [get(metrics::metrics)]))
        .default_service(web::to(unknown))
}

/// A route, with its methods as the `Allow` header lists them.
type Allowed = (&'static str, Route);

/// A function that a route can lead to.
trait RouteHandler<Args>: Handler<Args, Output = RouteResult> {}

impl<Args, F: Handler<Args, Output = RouteResult>> RouteHandler<Args> for F {}

fn get<Args: FromRequest + 'static>(handler: impl RouteHandler<Args>) -> Allowed {
    ("GET, HEAD", web::route().guard(guard::Any(guard::Get()).or(guard::Head())).to(handler))
}

fn post<Args: FromRequest + 'static>(handler: impl RouteHandler<Args>) -> Allowed {
    ("POST", web::post().to(handler))
}

fn put<Args: FromRequest + 'static>(handler: impl RouteHandler<Args>) -> Allowed {
    ("PUT", web::put().to(handler))
}

fn delete<Args: FromRequest + 'static>(handler: impl RouteHandler<Args>) -> Allowed {
    ("DELETE", web::delete().to(handler))
}

fn at<const N: usize>(path: &str, routes: [Allowed; N]) -> Resource {
    let allowed = routes.each_ref().map(|route| route.0).join(", ");
    let refuse = move || {
        let reason = format!("this route does not take that method, only {allowed}");
        let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason).error_response();
        ready(refusal.customize().insert_header((header::ALLOW, allowed.clone())))
    };
    let routes = routes.into_iter().map(|route| route.1);
    routes.fold(web::resource(path), Resource::route).default_service(web::to(refuse))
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
