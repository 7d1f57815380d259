//! Logins with SASL. An [`exchange`] takes a connection's first frames, and has [`plain`] or
//! [`scram`] check what they claim against the listener's [`users`]. None of these has a socket.

pub(super) mod exchange;
mod plain;
pub(super) mod scram;
pub(super) mod users;

use std::fmt;

use self::scram::Hash;
use super::code::Code;
use super::requests::Call;
use crate::wire::messages::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mechanism {
    Plain,
    Scram(Hash),
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }

    /// All that a client is told, whatever was wrong. Clients show it, so it is in Kafka's words.
    fn refusal(self) -> String {
        match self {
            Self::Plain => "Authentication failed: Invalid username or password".into(),
            Self::Scram(_) => format!(
                "Authentication failed during authentication due to invalid credentials with SASL \
                 mechanism {}",
                self.name()
            ),
        }
    }
}

/// Why a mechanism does not let a client in. This goes only to the log.
#[derive(Debug, PartialEq, Eq)]
enum Failure {
    /// The name is left out, since it may be a password that was typed in the wrong place.
    UnknownUser,
    WrongPassword {
        user: String,
    },
    ActsForAnother,
    Malformed(&'static str),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownUser => f.write_str("there is no such user"),
            Self::WrongPassword { user } => write!(f, "the password for {user:?} is wrong"),
            Self::ActsForAnother => f.write_str("it asks to act for another user"),
            Self::Malformed(how) => f.write_str(how),
        }
    }
}

/// Only a connection that needs no login, or has one, gets this far.
pub(super) async fn refuse_handshake(
    call: &mut Call<'_>,
    _: SaslHandshakeRequest,
) -> SaslHandshakeResponse {
    log_needless_login(call);
    SaslHandshakeResponse { error: Code::IllegalSaslState as i16, mechanisms: Vec::new() }
}

pub(super) async fn refuse_message(
    call: &mut Call<'_>,
    _: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    log_needless_login(call);
    SaslAuthenticateResponse {
        error: Code::IllegalSaslState as i16,
        error_text: Some(
            "SaslAuthenticate request received after successful authentication".into(),
        ),
        ..Default::default()
    }
}

fn log_needless_login(call: &Call<'_>) {
    let reason = match call.service.settings.gate.passwords.is_empty() {
        true => "this listener has no users, so connect without SASL",
        false => "it has logged in already",
    };
    tracing::warn!(peer = %call.peer.address, reason, "a Kafka client's login is refused");
}
