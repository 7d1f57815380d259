//! What opens a connection.

use bytes::Bytes;

use crate::model::Name;

structs! {
    ApiVersionsRequest {
        software: Name [3..],
        software_version: Name [3..],
    }
    ApiVersionsResponse {
        error: i16,
        requests: Vec<ServedVersions>,
        throttle_ms: i32 [1..],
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
