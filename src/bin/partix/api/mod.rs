//! A client of the routes in docs/web.md.

#[cfg(feature = "kafka")]
mod cluster;
pub mod events;
mod lookup;
pub mod progress;
pub mod record;
pub mod replies;

use std::fmt::Display;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::http::request::Builder;
use ureq::http::{Method, Request, Response, Uri};
use ureq::{Agent, AsSendBody, Body};

use crate::json_error;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// How long a read is tried again while the server says that it is busy.
const BUSY_TIME: Duration = Duration::from_secs(3);
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Far above any reply of partix's.
const REPLY_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    base: String,
    /// What messages call the server. It has no password in it.
    shown_url: String,
    token: Option<String>,
    timeout: Duration,
    /// Whether the scope is served by this process, which has no consumers.
    pub is_cluster: bool,
}

/// The server's answer to a request that it did not carry out.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    #[serde(skip)]
    pub status: u16,
    #[serde(rename = "error")]
    pub reason: String,
    /// Whether a 503 is certain to have changed nothing.
    #[serde(default)]
    pub no_effect: bool,
}

impl Refusal {
    pub fn status_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status)
    }
}

/// Unless the server refused a change outright, it may have been made. `change` is its noun.
pub fn in_doubt(change: &str, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) if refusal.no_effect || refusal.status < 500 => error,
        _ => anyhow!("the {change} may or may not have happened: {error}"),
    }
}

/// A path under the scope, with its query.
#[derive(Clone)]
pub struct Route(String);

impl Route {
    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    pub fn topic(topic: &str) -> Self {
        Self::new("/topics").join(topic)
    }

    pub fn group(topic: &str, group: &str) -> Self {
        Self::topic(topic).join("groups").join(group)
    }

    pub fn join(self, segment: impl Display) -> Self {
        Self(format!("{}/{}", self.0, encode(segment)))
    }

    pub fn with(self, name: &str, value: impl Display) -> Self {
        let separator = if self.0.contains('?') { '&' } else { '?' };
        Self(format!("{}{separator}{name}={}", self.0, encode(value)))
    }

    pub fn with_any(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |route, value| route.with(name, value))
    }
}

fn encode(text: impl Display) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(&text.to_string(), ESCAPED).to_string()
}

impl Api {
    /// Runs `work` against `url`. No error repeats the URL whole, since it may hold a password.
    pub fn with(
        url: &str,
        timeout: Duration,
        work: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        ensure!(!timeout.is_zero(), "--timeout must be longer than zero");
        match url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("http") => work(&Self::new(url, token()?, timeout)?),
            #[cfg(feature = "kafka")]
            Some("kafka") => {
                let cluster = cluster::ClusterScope::start(url)?;
                let api = Self::new(&cluster.url, Some(cluster.token.clone()), timeout)?;
                let result = work(&Self { is_cluster: true, shown_url: "Kafka".into(), ..api });
                cluster.stop();
                result
            }
            #[cfg(not(feature = "kafka"))]
            Some("kafka") => {
                bail!("this partix was built without Kafka; install it with --features cli,kafka")
            }
            Some("https") => {
                bail!("partix does not speak TLS; give an http:// URL, through a tunnel if need be")
            }
            Some("memory") => bail!(
                "memory:// lives inside its app; give the URL of that app's scope, \
                 such as http://127.0.0.1:8080/partix"
            ),
            _ => bail!("the URL must begin with http:// or kafka://"),
        }
    }

    fn new(url: &str, token: Option<String>, timeout: Duration) -> Result<Self> {
        // A URL that is copied from the dashboard has a fragment, which the parser drops.
        let uri = url.parse::<Uri>().context("the URL is malformed")?;
        let authority = uri.authority().context("the URL has no host")?.as_str();
        let host = authority.rsplit('@').next().unwrap_or(authority);
        let path = uri.path().trim_end_matches('/');
        let config = Agent::config_builder()
            .http_status_as_error(false)
            // The token goes to the URL that was given, and nowhere else.
            .proxy(None)
            .max_redirects(0)
            // Below actix-web's 5 s, so that no request meets a connection as it closes.
            .max_idle_age(Duration::from_secs(2))
            .max_idle_connections_per_host(lookup::PARALLEL_REQUESTS)
            .timeout_connect(Some(CONNECT_TIME.min(timeout)))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout))
            .user_agent(concat!("partix/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            agent: config.build().new_agent(),
            base: format!("http://{authority}{path}"),
            shown_url: format!("http://{host}{path}"),
            token,
            timeout,
            is_cluster: false,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, route: &Route) -> Result<T> {
        self.parse(self.get_when_not_busy(route, None)?)
    }

    /// A `question` is one that is too long for the route, and makes it a `POST`.
    fn get_when_not_busy(&self, route: &Route, question: Option<&Value>) -> Result<Response<Body>> {
        let started = Instant::now();
        loop {
            let response = match question {
                Some(question) => self.send(Method::POST, route, question),
                None => self.run(self.request(Method::GET, route), ()),
            };
            match response {
                Err(error)
                    if Refusal::status_of(&error) == Some(503) && started.elapsed() < BUSY_TIME =>
                {
                    std::thread::sleep(RETRY_PAUSE);
                }
                response => return response,
            }
        }
    }

    pub fn send(
        &self,
        method: Method,
        route: &Route,
        body: &impl Serialize,
    ) -> Result<Response<Body>> {
        self.send_bytes(method, route, &serde_json::to_vec(body)?)
    }

    pub fn send_bytes(&self, method: Method, route: &Route, json: &[u8]) -> Result<Response<Body>> {
        self.run(self.request(method, route).header("content-type", "application/json"), json)
    }

    pub fn delete(&self, route: &Route) -> Result<()> {
        self.run(self.request(Method::DELETE, route), ()).map(drop)
    }

    pub fn parse<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<T> {
        self.decode(&self.read(response)?)
    }

    fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|error| self.not_understood(&error))
    }

    fn not_understood(&self, error: &serde_json::Error) -> anyhow::Error {
        let cause = json_error::plain(&error.to_string());
        match error.is_data() {
            true => anyhow!("{} is not a scope of this version of partix: {cause}", self.shown_url),
            false => self.not_partix("with something that is not JSON"),
        }
    }

    fn read(&self, response: Response<Body>) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        let read = response.into_body().into_reader().take(REPLY_BYTES).read_to_end(&mut body);
        read.map_err(|error| self.unreachable(error.into()))?;
        Ok(body)
    }

    fn request(&self, method: Method, route: &Route) -> Builder {
        let request = Request::builder().method(method).uri(format!("{}{}", self.base, route.0));
        self.token
            .iter()
            .fold(request, |it, token| it.header("authorization", format!("Bearer {token}")))
    }

    /// Any status but a success is a [`Refusal`].
    fn run(&self, request: Builder, body: impl AsSendBody) -> Result<Response<Body>> {
        let response = self.agent.run(request.body(body)?).map_err(|it| self.unreachable(it))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let url = &self.shown_url;
        let own = serde_json::from_slice::<Refusal>(&self.read(response).unwrap_or_default()).ok();
        let no_effect = own.as_ref().is_some_and(|refusal| refusal.no_effect);
        let reason = match (status.as_u16(), own) {
            (401, _) if self.token.is_some() => format!("{url} refuses the token in PARTIX_TOKEN"),
            (401, _) => format!("{url} wants a token; set PARTIX_TOKEN"),
            (_, Some(refusal)) => refusal.reason,
            (300..=399 | 404 | 405, None) => self.not_partix(status).to_string(),
            (_, None) => format!("{url} answered {status}"),
        };
        Err(Refusal { status: status.as_u16(), reason, no_effect }.into())
    }

    fn not_partix(&self, answer: impl Display) -> anyhow::Error {
        anyhow!(
            "{} answered {answer}; the URL must be that of a partix scope, with its path, \
             such as http://127.0.0.1:8080/partix",
            self.shown_url
        )
    }

    fn unreachable(&self, error: ureq::Error) -> anyhow::Error {
        let url = &self.shown_url;
        match error {
            ureq::Error::Timeout(ureq::Timeout::Connect) => {
                anyhow!("cannot reach {url}: the connection timed out")
            }
            ureq::Error::Timeout(_) => anyhow!("{url} was silent for {:?}", self.timeout),
            ureq::Error::Protocol(_) => self.not_partix("with something that is not HTTP"),
            ureq::Error::Io(error) => anyhow!("cannot reach {url}: {error}"),
            error => anyhow!("cannot reach {url}: {error}"),
        }
    }
}

fn token() -> Result<Option<String>> {
    let token = std::env::var_os("PARTIX_TOKEN").unwrap_or_default();
    let token = token.to_string_lossy().trim().to_owned();
    let is_visible = token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_visible, "PARTIX_TOKEN must be visible ASCII characters");
    Ok(Some(token).filter(|token| !token.is_empty()))
}
