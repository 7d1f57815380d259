//! Who may ask what.

use std::fmt;
use std::net::IpAddr;

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::http::{Method, StatusCode, header};

use super::refusal::Refusal;
use crate::model::error::Error;

/// Who may use a [`Web`](crate::Web) scope. There is no default.
///
/// Whichever is chosen, a request that a browser makes for a page of another origin gets 403.
#[derive(Debug, Clone)]
#[must_use]
pub struct Access {
    rule: AccessRule,
    pub(super) is_read_only: bool,
    origins: Vec<String>,
}

#[derive(Debug, Clone)]
enum AccessRule {
    Token(Secret),
    Middleware,
    Loopback,
}

#[derive(Clone)]
struct Secret(String);

impl Secret {
    /// Takes as long wherever the first difference is.
    fn matches(&self, given: &[u8]) -> bool {
        let pairs = self.0.bytes().zip(given);
        let difference =
            pairs.fold(0, |sum, (ours, theirs)| std::hint::black_box(sum | (ours ^ theirs)));
        difference == 0 && self.0.len() == given.len()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Access {
    /// Requires `Authorization: Bearer <token>`, except for `/health` and the dashboard's own
    /// files, which hold no data. It fails unless the token is visible ASCII and not empty.
    pub fn token(token: impl Into<String>) -> Result<Self, Error> {
        let token = token.into();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(
                "token",
                "it must be visible ASCII characters, at least one",
            ));
        }
        Ok(Self::by(AccessRule::Token(Secret(token))))
    }

    /// Admits whoever reaches the scope: your own middleware must authenticate them first.
    pub fn app_middleware() -> Self {
        Self::by(AccessRule::Middleware)
    }

    /// Admits programs on this machine that address it as `localhost` or by a loopback address.
    /// A reverse proxy on this machine is one of them, so do not use this behind one.
    pub fn loopback() -> Self {
        Self::by(AccessRule::Loopback)
    }

    /// Refuses every request that would change something.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Adds an origin at which browsers reach the scope, such as `https://ops.example.com`.
    /// It is needed only behind a proxy that rewrites `Host`.
    pub fn own_origin(mut self, origin: impl AsRef<str>) -> Self {
        self.origins.push(origin.as_ref().trim_end_matches('/').into());
        self
    }

    fn by(rule: AccessRule) -> Self {
        Self { rule, is_read_only: false, origins: Vec::new() }
    }

    /// The checks of every route.
    pub(super) fn check_site(&self, request: &HttpRequest) -> Result<(), Refusal> {
        // Not `connection_info`, which believes the client's `X-Forwarded-Host`.
        let host = text(request, "host").or(request.uri().authority().map(Authority::as_str));
        if matches!(self.rule, AccessRule::Loopback) {
            // Another site can point its own name at 127.0.0.1, and is then its own origin.
            if !host.is_none_or(names_loopback) {
                return forbid("without a token, the Host must be localhost or a loopback address");
            }
            if request.peer_addr().is_some_and(|peer| !peer.ip().to_canonical().is_loopback()) {
                return forbid("without a token, only this machine is served");
            }
        }
        if text(request, "origin").is_some_and(|origin| !self.is_own(origin, host)) {
            return forbid("requests from another origin are refused");
        }
        Ok(())
    }

    /// The further checks of the routes that reach data.
    pub(super) fn check_caller(&self, request: &HttpRequest) -> Result<(), Refusal> {
        // An image or a script tag sends no `Origin`.
        if matches!(text(request, "sec-fetch-site"), Some("cross-site" | "same-site")) {
            return forbid("requests from another origin are refused");
        }
        if let AccessRule::Token(secret) = &self.rule {
            let given = text(request, header::AUTHORIZATION.as_str());
            let is_right =
                given.and_then(|it| it.split_once(' ')).is_some_and(|(scheme, token)| {
                    scheme.eq_ignore_ascii_case("bearer") && secret.matches(token.trim().as_bytes())
                });
            if !is_right {
                let reason = "send the token as Authorization: Bearer <token>";
                return Err(Refusal::new(StatusCode::UNAUTHORIZED, reason));
            }
        }
        if self.is_read_only && !only_reads(request) {
            return forbid("this API is read-only");
        }
        Ok(())
    }

    fn is_own(&self, origin: &str, host: Option<&str>) -> bool {
        let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        authority.zip(host).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
            || self.origins.iter().any(|own| own.eq_ignore_ascii_case(origin))
    }
}

/// A lookup takes a long key in a body. The path of every other `POST` route ends in another fixed word.
fn only_reads(request: &HttpRequest) -> bool {
    let is_lookup = request.method() == Method::POST && request.path().ends_with("/state/key");
    is_lookup || [Method::GET, Method::HEAD].contains(request.method())
}

/// A header that is not ASCII is present, and matches nothing.
fn text<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

fn forbid(reason: &str) -> Result<(), Refusal> {
    Err(Refusal::new(StatusCode::FORBIDDEN, reason))
}
