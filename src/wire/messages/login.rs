//! What opens a connection.

use bytes::Bytes;

use crate::model::Name;

structs! {
    ApiVersionsRequest {}
    ApiVersionsResponse {
        error: i16,
        requests: Vec<ServedVersions>,
    }
    ServedVersions {
        key: i16,
        min: i16,
        max: i16,
    }

    SaslHandshakeRequest {
        mechanism: Name,
    }
    SaslHandshakeResponse {
        error: i16,
        mechanisms: Vec<Name>,
    }

    SaslAuthenticateRequest {
        message: Bytes,
    }
    SaslAuthenticateResponse {
        error: i16,
        error_text: Option<Name>,
        message: Bytes,
        session_ms: i64 [1..],
    }
}
