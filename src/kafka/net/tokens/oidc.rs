//! Tokens from an OIDC endpoint, by the client credentials grant (RFC 6749, section 4.4).
//!
//! The settings are librdkafka's, which would need libcurl to follow them itself.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::net::TcpStream;

use super::jwt_expiry;
use crate::kafka::net::Secrets;
use crate::kafka::net::connection::Socket;
use crate::kafka::net::tls::Tls;
use crate::model::BoxError;
use crate::model::error::{Error, RefusedFor};
use crate::model::token::{KafkaToken, TokenFunction};

const METHOD: &str = "sasl.oauthbearer.method";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const CA_LOCATION: &str = "https.ca.location";
const CA_PEM: &str = "https.ca.pem";

const MOST_ANSWER_BYTES: usize = 1 << 20;

/// The settings that librdkafka is not given.
pub(crate) struct OidcSettings(BTreeMap<String, String>);

struct Endpoint {
    url: Uri,
    host: String,
    port: u16,
    tls: Option<Tls>,
    authorization: String,
    form: String,
}

impl OidcSettings {
    pub fn take_from(settings: &mut BTreeMap<String, String>) -> Self {
        let names = [METHOD, URL, CLIENT_ID, CLIENT_SECRET, SCOPE, CA_LOCATION, CA_PEM];
        let taken = names.into_iter().filter_map(|name| settings.remove_entry(name));
        Self(taken.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// `None` unless they ask for OIDC.
    pub fn function(&self, secrets: &Secrets) -> Result<Option<TokenFunction>, Error> {
        match self.get(METHOD).map(str::to_lowercase).as_deref() {
            Some("oidc") => {
                let endpoint = Endpoint::new(self, secrets)?;
                Ok(Some(TokenFunction::new(async move || endpoint.token().await)))
            }
            None | Some("default") => match self.0.keys().find(|name| *name != METHOD) {
                Some(name) => Err(invalid(format!("{name} needs {METHOD}=oidc"))),
                None => Ok(None),
            },
            Some(_) => Err(invalid(format!("{METHOD} must be default or oidc"))),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str, Error> {
        self.get(name).ok_or_else(|| invalid(format!("{METHOD}=oidc needs {name}")))
    }
}

impl Endpoint {
    fn new(settings: &OidcSettings, secrets: &Secrets) -> Result<Self, Error> {
        let malformed =
            || invalid(format!("{URL} must be an https:// or http:// URL with no user in it"));
        let url: Uri = settings.required(URL)?.parse().map_err(|_| malformed())?;
        let authority = url.authority().ok_or_else(malformed)?;
        let (is_secure, usual_port) = match url.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => return Err(malformed()),
        };
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => usual_port,
            Some(_) if !authority.as_str().contains('@') => url.port_u16().ok_or_else(malformed)?,
            _ => return Err(malformed()),
        };
        let (id, secret) = (settings.required(CLIENT_ID)?, settings.required(CLIENT_SECRET)?);
        // Neither is percent-encoded first, as with librdkafka.
        let credentials = BASE64.encode(format!("{id}:{secret}"));
        secrets.add(&credentials);
        let mut form = String::from("grant_type=client_credentials");
        if let Some(scope) = settings.get(SCOPE) {
            form += &format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
        }
        let tls = || Tls::for_https(settings.get(CA_LOCATION), settings.get(CA_PEM));
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).into(),
            port,
            tls: is_secure.then(tls).transpose()?,
            authorization: format!("Basic {credentials}"),
            form,
            url,
        })
    }

    async fn token(&self) -> Result<KafkaToken, Error> {
        let name = format!("the token endpoint at {}:{}", self.host, self.port);
        let asked = SystemTime::now();
        let (status, body) = self.post().await.map_err(|error| Error::Unavailable {
            reason: format!("cannot reach {name}: {error}"),
        })?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            // A proxy in front of an endpoint that is down may answer with a page of its own.
            return token_in(&answer, asked)
                .map_err(|lack| Error::Unavailable { reason: format!("{name} gave no {lack}") });
        }
        let mut reason = format!("{name} answered {status}");
        for words in ["error", "error_description"].iter().filter_map(|it| answer[it].as_str()) {
            reason += &format!(": {words}");
        }
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        Err(match may_pass {
            true => Error::Unavailable { reason },
            false => Error::Refused { reason, cause: RefusedFor::Other },
        })
    }

    /// It follows no redirect, so the secret goes to the URL that was given and nowhere else.
    async fn post(&self) -> Result<(StatusCode, Bytes), BoxError> {
        let request = Request::post(self.url.path_and_query().map_or("/", |it| it.as_str()))
            .header(HOST, self.url.authority().map_or("", |it| it.as_str()))
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("partix/", env!("CARGO_PKG_VERSION")))
            .body(self.form.clone())?;
        let tcp = TcpStream::connect((self.host.as_str(), self.port)).await?;
        let socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => Box::new(tls.connect(&self.host, tcp).await?),
            None => Box::new(tcp),
        };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        // It ends once the sender and the answer are dropped, and a failure shows in the answer.
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MOST_ANSWER_BYTES).collect().await?.to_bytes()))
    }
}

/// The error is what the answer lacks.
fn token_in(answer: &Value, asked: SystemTime) -> Result<KafkaToken, &'static str> {
    let value = answer["access_token"].as_str().ok_or("JSON with an access_token")?;
    // Some endpoints put the number in quotes.
    let seconds = &answer["expires_in"];
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
    let stated = seconds.and_then(|it| asked.checked_add(Duration::try_from_secs_f64(it).ok()?));
    let expires = stated.or_else(|| jwt_expiry(value));
    Ok(KafkaToken::new(value, expires.ok_or("expires_in, nor a JWT with an exp")?))
}

fn invalid(reason: String) -> Error {
    Error::invalid("Kafka setting", reason)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_expires_as_the_answer_says_or_else_as_it_says_itself() {
        let expiry = |answer| {
            let token = token_in(&answer, SystemTime::UNIX_EPOCH)?;
            Ok(token.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs())
        };
        assert_eq!(expiry(json!({ "access_token": "t", "expires_in": 60 })), Ok(60));
        assert_eq!(expiry(json!({ "access_token": "t", "expires_in": "60" })), Ok(60));
        assert_eq!(expiry(json!({ "access_token": "e30.eyJleHAiOjd9." })), Ok(7));
        let endless = json!({ "access_token": "t", "expires_in": 1e300 });
        assert_eq!(expiry(endless), Err("expires_in, nor a JWT with an exp"));
        assert_eq!(expiry(json!([])), Err("JSON with an access_token"));
    }
}
