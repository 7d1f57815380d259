//! Reading a request's body, within limits of size and time, and a total for all that are under way.

use std::ops::Deref;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::{StatusCode, header};
use actix_web::web::Payload;
use futures::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Web;
use super::refusal::Refusal;
use crate::actor::room::Room;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

const BODY_TIME: Duration = Duration::from_secs(30);
const COMMAND_BYTES: usize = 256 << 10;

/// This much of each body is outside the total, so that large ones cannot shut an operator out.
const UNCOUNTED_BYTES: usize = 16 << 10;

/// It counts towards the total until it is dropped.
pub(super) struct Body {
    bytes: Vec<u8>,
    room: Room,
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body {
    /// Whatever its `Content-Type`: `curl -d` calls everything a form.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Refusal> {
        let text = self.strip_prefix(BYTE_ORDER_MARK).unwrap_or(self);
        serde_json::from_slice(text).map_err(|error| Refusal::bad_json("invalid JSON body", &error))
    }
}

pub(super) async fn of_publish(
    web: &Web,
    request: &HttpRequest,
    body: Payload,
) -> Result<Body, Refusal> {
    read(web, request, body, web.body_bytes).await
}

pub(super) async fn command<T: DeserializeOwned>(
    web: &Web,
    request: &HttpRequest,
    body: Payload,
) -> Result<T, Refusal> {
    read(web, request, body, COMMAND_BYTES).await?.json()
}

/// `None` if there is no body.
pub(super) async fn optional_command<T: DeserializeOwned>(
    web: &Web,
    request: &HttpRequest,
    body: Payload,
) -> Result<Option<T>, Refusal> {
    let body = read(web, request, body, COMMAND_BYTES).await?;
    (!body.trim_ascii().is_empty()).then(|| body.json()).transpose()
}

async fn read(
    web: &Web,
    request: &HttpRequest,
    mut payload: Payload,
    most: usize,
) -> Result<Body, Refusal> {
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
    let gather = async {
        let mut body = Body { bytes: Vec::new(), room: Room::default() };
        while let Some(piece) = payload.next().await {
            let piece = piece
                .map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))?;
            let size = body.bytes.len() + piece.len();
            if size > most {
                return Err(too_large());
            }
            // Room is taken as bytes arrive, and not on the word of a header.
            let more = size.saturating_sub(UNCOUNTED_BYTES) - body.room.amount();
            body.room.add(web.bodies.try_take(more)?);
            body.bytes.extend_from_slice(&piece);
        }
        Ok(body)
    };
    tokio::time::timeout(BODY_TIME, gather).await.map_err(|_| {
        let reason = format!("the body did not arrive within {BODY_TIME:?}");
        Refusal::new(StatusCode::REQUEST_TIMEOUT, reason)
    })?
}
