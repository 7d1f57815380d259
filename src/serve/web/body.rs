//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::{StatusCode, header};
use actix_web::web::Payload;
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::refusal::Refusal;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

const BODY_TIME: Duration = Duration::from_secs(30);
const COMMAND_BYTES: usize = 4 << 10;

pub(super) async fn bytes(
    request: &HttpRequest,
    body: Payload,
    most: usize,
) -> Result<Bytes, Refusal> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if header(header::CONTENT_ENCODING).is_some_and(|it| !it.eq_ignore_ascii_case("identity")) {
        let reason = "compressed bodies are not accepted; send it with no Content-Encoding";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
    }
    let too_large =
        || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {most} bytes"));
    let declared = header(header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok());
    if declared.is_some_and(|length| length > most as u64) {
        return Err(too_large());
    }
    let too_slow = |_| {
        let reason = format!("the body did not arrive within {BODY_TIME:?}");
        Refusal::new(StatusCode::REQUEST_TIMEOUT, reason)
    };
    tokio::time::timeout(BODY_TIME, body.to_bytes_limited(most))
        .await
        .map_err(too_slow)?
        .map_err(|_| too_large())?
        .map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))
}

/// A small JSON body, whatever its `Content-Type`: `curl -d` calls everything a form.
pub(super) async fn command<T: DeserializeOwned>(
    request: &HttpRequest,
    body: Payload,
) -> Result<T, Refusal> {
    let body = bytes(request, body, COMMAND_BYTES).await?;
    serde_json::from_slice(body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&body)).map_err(|error| {
        // The parser quotes an unknown field as it is, line breaks and all.
        let error = error.to_string().replace(char::is_control, "\u{fffd}");
        Refusal::bad_request(format!("invalid JSON body: {error}"))
    })
}
