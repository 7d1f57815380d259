//! The frames of one connection up to its login: ApiVersions if it likes, a handshake that names
//! the mechanism, and then that mechanism's messages. Anything else ends it.

use bytes::Bytes;

use super::scram::Challenge;
use super::users::Users;
use super::{Failure, Mechanism, plain};
use crate::serve::kafka::code::Code;
use crate::serve::kafka::dispatch::SERVED;
use crate::wire::messages::*;
use crate::wire::{Field, Malformed, Reader, Request, RequestHeader};

/// What the connection does next.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::serve::kafka) enum Step {
    /// Answers the frame as it would after a login.
    TellVersions,
    Reply(Vec<u8>),
    /// Sends this, and then serves the client.
    Admit(Vec<u8>),
}

/// The connection is closed, after the reply if there is one.
#[derive(Debug)]
pub(in crate::serve::kafka) struct Denial {
    pub reply: Option<Vec<u8>>,
    pub reason: String,
}

impl Denial {
    fn silent(reason: String) -> Self {
        Self { reply: None, reason }
    }
}

impl From<Malformed> for Denial {
    fn from(why: Malformed) -> Self {
        Self::silent(format!("a request before its login is malformed: {why}"))
    }
}

pub(in crate::serve::kafka) struct Exchange<'a> {
    users: &'a Users,
    offered: &'a [Mechanism],
    nonce: String,
    stage: Stage,
    challenge: Option<Challenge>,
}

#[derive(Clone, Copy)]
enum Stage {
    Connected,
    KnowsVersions,
    /// The mechanism's messages come in SaslAuthenticate requests.
    Wrapped(Mechanism),
    /// After a handshake in version 0, each frame is one of them and has no header.
    Bare(Mechanism),
}

/// What a mechanism says to a message that it takes.
struct Progress {
    message: String,
    is_complete: bool,
}

impl Progress {
    fn step(&self, reply: Vec<u8>) -> Step {
        if self.is_complete { Step::Admit(reply) } else { Step::Reply(reply) }
    }
}

impl<'a> Exchange<'a> {
    /// `nonce` must be random, and have no comma.
    pub fn new(users: &'a Users, offered: &'a [Mechanism], nonce: String) -> Self {
        Self { users, offered, nonce, stage: Stage::Connected, challenge: None }
    }

    pub fn take(&mut self, frame: Bytes) -> Result<Step, Denial> {
        if let Stage::Bare(mechanism) = self.stage {
            return self.take_bare(mechanism, &frame);
        }
        let mut reader = Reader::new(frame, 0, false);
        let header = RequestHeader::read(&mut reader)?;
        let RequestHeader { key, version, .. } = header;
        let is_served =
            SERVED.iter().any(|it| it.key == key && (it.min..=it.max).contains(&version));
        match (self.stage, key) {
            // A client that began with too new a version may ask again.
            (Stage::Connected, ApiVersionsRequest::KEY) if !is_served => Ok(Step::TellVersions),
            (Stage::Connected, ApiVersionsRequest::KEY) => {
                self.stage = Stage::KnowsVersions;
                Ok(Step::TellVersions)
            }
            _ if !is_served => Err(Denial::silent(out_of_turn(&header))),
            (Stage::Connected | Stage::KnowsVersions, SaslHandshakeRequest::KEY) => {
                self.shake_hands(&header, reader.into_rest())
            }
            (Stage::Wrapped(mechanism), SaslAuthenticateRequest::KEY) => {
                self.take_wrapped(mechanism, &header, reader.into_rest())
            }
            (Stage::Wrapped(_), _) => {
                Err(Denial { reply: illegal_state(&header), reason: out_of_turn(&header) })
            }
            _ => Err(Denial::silent(out_of_turn(&header))),
        }
    }

    fn shake_hands(&mut self, header: &RequestHeader, rest: Bytes) -> Result<Step, Denial> {
        let asked = SaslHandshakeRequest::from_frame(rest, header.version)?.mechanism;
        let answer = |error| {
            let mechanisms = self.offered.iter().map(|it| it.name().into()).collect();
            reply::<SaslHandshakeRequest>(header, SaslHandshakeResponse { error, mechanisms })
        };
        let Some(&mechanism) = self.offered.iter().find(|it| it.name() == asked) else {
            let reason = match asked == Mechanism::Plain.name() {
                true => "it asks for PLAIN, which would send its password in clear beyond \
                         loopback; use SCRAM or TLS, or allow clear passwords"
                    .into(),
                false => {
                    let asked = String::from_iter(asked.chars().take(40));
                    format!("it asks for the SASL mechanism {asked:?}, which is not offered")
                }
            };
            let reply = Some(answer(Code::UnsupportedSaslMechanism as i16)?);
            return Err(Denial { reply, reason });
        };
        self.stage = match header.version {
            0 => Stage::Bare(mechanism),
            _ => Stage::Wrapped(mechanism),
        };
        Ok(Step::Reply(answer(0)?))
    }

    /// A bare message has no place for an error.
    fn take_bare(&mut self, mechanism: Mechanism, message: &[u8]) -> Result<Step, Denial> {
        let progress = self.advance(mechanism, message);
        let progress = progress.map_err(|why| Denial::silent(failed(mechanism, &why)))?;
        let length = (progress.message.len() as u32).to_be_bytes();
        Ok(progress.step([&length, progress.message.as_bytes()].concat()))
    }

    fn take_wrapped(
        &mut self,
        mechanism: Mechanism,
        header: &RequestHeader,
        rest: Bytes,
    ) -> Result<Step, Denial> {
        let request = SaslAuthenticateRequest::from_frame(rest, header.version)?;
        let answer = |error, text: &str, message: &str| {
            let (error_text, message) = (Some(text.into()), message.to_owned().into());
            // A login lasts as long as its connection.
            let response = SaslAuthenticateResponse { error, error_text, message, session_ms: 0 };
            reply::<SaslAuthenticateRequest>(header, response)
        };
        match self.advance(mechanism, &request.message) {
            Ok(progress) => Ok(progress.step(answer(0, "", &progress.message)?)),
            Err(why) => {
                let reply =
                    answer(Code::SaslAuthenticationFailed as i16, &mechanism.refusal(), "")?;
                Err(Denial { reply: Some(reply), reason: failed(mechanism, &why) })
            }
        }
    }

    fn advance(&mut self, mechanism: Mechanism, message: &[u8]) -> Result<Progress, Failure> {
        let message =
            str::from_utf8(message).map_err(|_| Failure::Malformed("its message is not UTF-8"))?;
        let complete = |message| Progress { message, is_complete: true };
        match (mechanism, self.challenge.take()) {
            (Mechanism::Plain, _) => {
                plain::check(self.users, message).map(|()| complete("".into()))
            }
            (Mechanism::Scram(_), Some(sent)) => sent.check(self.users, message).map(complete),
            (Mechanism::Scram(hash), None) => {
                let (challenge, message) = Challenge::new(self.users, hash, message, &self.nonce)?;
                self.challenge = Some(challenge);
                Ok(Progress { message, is_complete: false })
            }
        }
    }
}

fn reply<R: Request>(header: &RequestHeader, response: R::Response) -> Result<Vec<u8>, Malformed> {
    R::response_frame(&response, header.version, header.correlation)
}

/// For the requests that belong before a handshake.
fn illegal_state(header: &RequestHeader) -> Option<Vec<u8>> {
    let error = Code::IllegalSaslState as i16;
    match header.key {
        SaslHandshakeRequest::KEY => {
            let response = SaslHandshakeResponse { error, ..Default::default() };
            reply::<SaslHandshakeRequest>(header, response).ok()
        }
        ApiVersionsRequest::KEY => {
            let response = ApiVersionsResponse { error, ..Default::default() };
            reply::<ApiVersionsRequest>(header, response).ok()
        }
        _ => None,
    }
}

fn out_of_turn(RequestHeader { key, version, .. }: &RequestHeader) -> String {
    format!("it sent request {key}, version {version}, before it had logged in with SASL")
}

fn failed(mechanism: Mechanism, why: &Failure) -> String {
    format!("its login with {} failed: {why}", mechanism.name())
}
