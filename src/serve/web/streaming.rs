//! A reply whose parts reach the client as they are made.

use std::convert::Infallible;

use actix_web::http::header::ContentEncoding;
use actix_web::http::{Method, Version};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures::{Stream, StreamExt};

pub(super) fn stream_reply(
    request: &HttpRequest,
    content_type: &'static str,
    parts: impl Stream<Item = String> + 'static,
) -> HttpResponse {
    let most = if request.method() == Method::HEAD { 0 } else { usize::MAX };
    let parts = parts.take(most).map(|it| Ok::<_, Infallible>(Bytes::from(it)));
    let mut response = HttpResponse::Ok()
        .content_type(content_type)
        // Both keep what lies between from holding parts back: compression, and nginx.
        .insert_header(ContentEncoding::Identity)
        .insert_header(("x-accel-buffering", "no"))
        .force_close()
        .streaming(parts);
    // actix-web would send chunks to a client that does not know them.
    response.head_mut().no_chunking(request.version() < Version::HTTP_11);
    response
}
