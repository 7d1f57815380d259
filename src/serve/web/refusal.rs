//! Errors as HTTP responses.

use actix::MailboxError;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::model::error::{Error, Measured};
use crate::model::json_error;

pub(super) type RouteResult = Result<HttpResponse, Refusal>;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Lets a route use `?`. The body is `{"error": "…"}`, and a 503 has `Retry-After`.
impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::OutOfBounds { measured, given, max, .. }
                if given > max && *measured == Measured::Size =>
            {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            _ if self.is_too_large() => StatusCode::PAYLOAD_TOO_LARGE,
            Self::KeyReused { .. } | Self::StatefulRewind { .. } => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Self::TopicDiffers { .. } => StatusCode::CONFLICT,
            Self::OutOfBounds { .. } | Self::Invalid { .. } | Self::OffsetOutOfRange { .. } => {
                StatusCode::BAD_REQUEST
            }
            Self::UnknownTopic { is_replaced: true, .. } => StatusCode::CONFLICT,
            Self::UnknownTopic { .. }
            | Self::UnknownPartition { .. }
            | Self::UnknownGroup { .. } => StatusCode::NOT_FOUND,
            Self::GroupRunning { .. } | Self::NoConsumer { .. } | Self::Moved { .. } => {
                StatusCode::CONFLICT
            }
            _ if self.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    fn error_response(&self) -> HttpResponse {
        Refusal::from(self.clone()).error_response()
    }
}

/// Why a request was not carried out: an [`Error`], or something that only HTTP can get wrong.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(super) struct Refusal {
    status: StatusCode,
    reason: String,
    /// Set on a 503 that is safe to send again.
    has_no_effect: bool,
    /// The route, within the scope, to use instead.
    see: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), has_no_effect: false, see: None }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn bad_json(what: &str, error: &serde_json::Error) -> Self {
        // The parser quotes an unknown field as it is, line breaks and all.
        Self::bad_request(format!(
            "{what}: {}",
            json_error::plain(&error.to_string()).replace(char::is_control, "\u{fffd}")
        ))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let has_no_effect = matches!(error, Error::Full { .. } | Error::Busy { .. });
        let see = match &error {
            Error::StatefulRewind { topic, group } => {
                let [topic, group] =
                    [topic, group].map(|name| utf8_percent_encode(name, ESCAPED_IN_PATHS));
                Some(format!("/topics/{topic}/groups/{group}/reset"))
            }
            _ => None,
        };
        Self { has_no_effect, see, ..Self::new(error.status_code(), error.for_operators()) }
    }
}

impl From<MailboxError> for Refusal {
    fn from(error: MailboxError) -> Self {
        Error::from(error).into()
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((header::RETRY_AFTER, "1"));
        } else if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, r#"Bearer realm="partix""#));
        }
        let mut body = json!({ "error": self.reason });
        if self.has_no_effect {
            body["no_effect"] = true.into();
        }
        if let Some(route) = &self.see {
            body["see"] = route.as_str().into();
        }
        response.json(body)
    }
}
