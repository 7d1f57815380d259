//! Opening a connection and logging in, and what a failure of that means.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::Address;
use super::connection::{Socket, read_frame, unreadable, within};
use super::errors::code;
use super::options::ConnectionOptions;
use super::sasl::Sasl;
use super::settings::KafkaSettings;
use super::tls::Tls;
use crate::model::error::{Error, RefusedFor};
use crate::model::time::later;
use crate::wire::Request;
use crate::wire::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};

/// The least time between a refused login and the next.
const LOGIN_PAUSE: Duration = Duration::from_secs(1);

/// A broker refuses a token while it fetches its issuer's new key, and a new token may do better. So
/// tokens are refused for good only after this long with no login that worked.
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);

const MOST_FAILING_KEPT: usize = 4096;

pub(super) struct Dialer {
    pub settings: Arc<KafkaSettings>,
    pub options: ConnectionOptions,
    pub client_name: String,
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    logins: Mutex<Logins>,
    /// The failures in a row at each address.
    failing: Mutex<HashMap<Address, u32>>,
    correlation: AtomicI32,
}

enum Logins {
    NoneYet,
    Working,
    RefusedSince(Instant),
}

/// What a broker has agreed to on one connection.
pub(super) struct Session {
    /// What it serves of each request.
    versions: HashMap<i16, RangeInclusive<i16>>,
    /// A broker hangs up at the first request that it reads after a login's time is over. So none is
    /// added after half of that, which leaves the other half to those that wait their turn.
    retires: Option<Instant>,
}

impl Session {
    pub fn newest<R: Request>(&self, up_to: i16) -> Option<i16> {
        let served = self.versions.get(&R::KEY)?;
        R::VERSIONS.rev().find(|version| *version <= up_to && served.contains(version))
    }

    pub fn is_retired(&self) -> bool {
        self.retires.is_some_and(|retires| retires <= Instant::now())
    }
}

impl Dialer {
    pub fn new(settings: Arc<KafkaSettings>) -> Result<Self, Error> {
        let protocol = settings.get("security.protocol").unwrap_or_default();
        Ok(Self {
            options: ConnectionOptions::new(&settings),
            client_name: settings.get("client.id").unwrap_or_default(),
            tls: protocol.ends_with("ssl").then(|| Tls::new(&settings)).transpose()?,
            sasl: protocol.starts_with("sasl").then(|| Sasl::new(&settings)).transpose()?,
            logins: Mutex::new(Logins::NoneYet),
            failing: Mutex::default(),
            correlation: AtomicI32::new(0),
            settings,
        })
    }

    pub fn next_correlation(&self) -> i32 {
        self.correlation.fetch_add(1, Ordering::Relaxed)
    }

    pub async fn dial(&self, address: &Address) -> Result<(Box<dyn Socket>, Session), Failure> {
        let token = match &self.settings.tokens {
            Some(tokens) => tokens.for_login().await.map(|token| token.value),
            None => Ok(String::new()),
        };
        let token = token.map_err(|error| Failure { error, pause: LOGIN_PAUSE })?;
        let opened = within(self.options.setup_time, self.open(address, &token)).await;
        let opened = opened.map_err(|cause| self.note_failure(address, &cause))?;
        self.failing.lock().remove(address);
        *self.logins.lock() = Logins::Working;
        Ok(opened)
    }

    async fn open(&self, address: &Address, token: &str) -> io::Result<(Box<dyn Socket>, Session)> {
        let tcp = self.options.connect(address).await?;
        let mut socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => Box::new(tls.connect(&address.host, tcp).await?),
            None => Box::new(tcp),
        };
        let ask = ApiVersionsRequest::default();
        let served =
            within(self.options.versions_time, self.exchange(&mut socket, &ask, 0)).await?;
        let versions = served.requests.iter().map(|it| (it.key, it.min..=it.max)).collect();
        let mut session = Session { versions, retires: None };
        if let Some(sasl) = &self.sasl {
            let version = session.newest::<SaslAuthenticateRequest>(i16::MAX).unwrap_or(0);
            session.retires = self.log_in(&mut socket, sasl, token, version).await?;
        }
        Ok((socket, session))
    }

    /// Gives the time at which the login is half over, if the broker limits it.
    async fn log_in(
        &self,
        socket: &mut Box<dyn Socket>,
        sasl: &Sasl,
        token: &str,
        version: i16,
    ) -> io::Result<Option<Instant>> {
        let denied = |why: &str| io::Error::new(ErrorKind::PermissionDenied, why);
        let handshake = SaslHandshakeRequest { mechanism: sasl.mechanism().into() };
        let offered = self.exchange(socket, &handshake, 1).await?;
        if offered.error != 0 {
            let (error, mechanisms) = (code(offered.error), offered.mechanisms);
            return Err(denied(&format!("{error}; it has {mechanisms:?}")));
        }
        let (mut login, mut message) = sasl.begin(token)?;
        loop {
            let (step, sent) =
                (SaslAuthenticateRequest { message: message.into() }, Instant::now());
            let answer = self.exchange(socket, &step, version).await?;
            if answer.error != 0 {
                return Err(denied(&answer.error_text.unwrap_or_default()));
            }
            let Some(next) = login.answer(&answer.message)? else {
                let lifetime = u64::try_from(answer.session_ms).ok().filter(|&millis| millis > 0);
                return Ok(lifetime.map(|millis| later(sent, Duration::from_millis(millis / 2))));
            };
            message = next;
        }
    }

    async fn exchange<R: Request>(
        &self,
        socket: &mut Box<dyn Socket>,
        request: &R,
        version: i16,
    ) -> io::Result<R::Response> {
        let frame = request.to_frame(version, 0, &self.client_name).map_err(unreadable)?;
        socket.write_all(&frame).await?;
        socket.flush().await?;
        let answer = read_frame(socket, 1 << 20, self.options.setup_time).await?;
        R::response(answer, version, 0).map_err(unreadable)
    }

    pub fn note_failure(&self, address: &Address, cause: &io::Error) -> Failure {
        let pause = self.options.redial_pause.delay(self.count_failure(address), fastrand::f64());
        if cause.kind() != ErrorKind::PermissionDenied || self.sasl.is_none() {
            return Failure { error: self.unreachable(address, cause), pause };
        }
        let cause = self.safe_text(cause);
        let reason =
            format!("cannot log in to Kafka at {address}: SASL authentication error: {cause}");
        let error = match self.note_refused_login() {
            Refusal::MayPass => Error::Unavailable { reason },
            Refusal::Final => Error::Refused { reason, cause: RefusedFor::Other },
        };
        Failure { error, pause: pause.max(LOGIN_PAUSE) }
    }

    pub fn unreachable(&self, address: &Address, cause: &io::Error) -> Error {
        let cause = self.safe_text(cause);
        Error::Unavailable { reason: format!("cannot reach Kafka at {address}: {cause}") }
    }

    fn count_failure(&self, address: &Address) -> u32 {
        let mut failing = self.failing.lock();
        if failing.len() >= MOST_FAILING_KEPT {
            failing.clear();
        }
        let failures = failing.entry(address.clone()).or_default();
        *failures = failures.saturating_add(1);
        *failures
    }

    /// A password that has worked before is never refused for good: a broker that is starting may not
    /// know its users yet.
    fn note_refused_login(&self) -> Refusal {
        let mut logins = self.logins.lock();
        let since = match *logins {
            Logins::NoneYet => return Refusal::Final,
            Logins::Working => Instant::now(),
            Logins::RefusedSince(since) => since,
        };
        *logins = Logins::RefusedSince(since);
        let Some(tokens) = &self.settings.tokens else { return Refusal::MayPass };
        tokens.renew_early();
        if since.elapsed() < TOKEN_PATIENCE { Refusal::MayPass } else { Refusal::Final }
    }

    fn safe_text(&self, cause: &io::Error) -> String {
        self.settings.scrub(&cause.to_string()).replace(char::is_control, " ")
    }
}

pub(super) struct Failure {
    pub error: Error,
    /// The time to let pass before the next try.
    pub pause: Duration,
}

enum Refusal {
    MayPass,
    Final,
}
