//! Logins.

use super::requests::Call;
use crate::wire::messages::*;

pub(in crate::serve::kafka) async fn refuse_handshake(
    _: &mut Call<'_>,
    _: SaslHandshakeRequest,
) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default()
}

pub(in crate::serve::kafka) async fn refuse_message(
    _: &mut Call<'_>,
    _: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
}
