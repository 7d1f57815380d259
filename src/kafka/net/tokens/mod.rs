//! The one source of tokens for all of a cluster's connections, librdkafka's among them.
//!
//! A task renews the token halfway through the time that it has left, and so again after a failure.
//! It has a thread of its own, which ends with the source, so that a user's function holds up nothing.

mod oidc;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub(crate) use self::oidc::OidcSettings;
use super::Secrets;
use super::errors::CALL_TIME;
use super::io_thread::IoThread;
use crate::model::error::{Error, RefusedFor};
use crate::model::time::Backoff;
use crate::model::token::{KafkaToken, TokenFunction};

/// The least time between two calls of the function. It grows while there is no good token.
const PAUSE: Backoff = Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(4) };

/// How long a login waits for a new token. It is short enough for its request to tell the cause.
const LOGIN_WAIT: Duration = Duration::from_secs(5);

/// Timers stand still while a machine sleeps, and a token's time does not.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

/// A call that blocks its thread cannot be cancelled. Past this many, no more are made.
const MOST_STUCK_CALLS: usize = 4;

/// Kafka takes 512 KiB for a whole login.
const MOST_TOKEN_BYTES: usize = 256 << 10;

const MOST_REASON_CHARS: usize = 500;

#[derive(Clone)]
pub(crate) struct TokenSource {
    state: watch::Sender<State>,
    _thread: IoThread,
}

struct State {
    /// The last that the function gave. It may have expired.
    token: KafkaToken,
    /// Set if the last call failed.
    failure: Option<Error>,
    /// Whether a login needs the function called before its time.
    is_wanted: bool,
}

struct Caller {
    function: TokenFunction,
    secrets: Secrets,
    threads: Arc<Semaphore>,
}

impl TokenSource {
    /// Calls `function` once, and fails if that does.
    pub async fn start(function: TokenFunction, secrets: Secrets) -> Result<Self, Error> {
        let thread = IoThread::named("partix-kafka-token").await?;
        let threads = Arc::new(Semaphore::new(MOST_STUCK_CALLS));
        let caller = Caller { function, secrets, threads };
        let begin = async move {
            let token = caller.call().await?;
            let state = watch::Sender::new(State { token, failure: None, is_wanted: false });
            tokio::spawn(keep_renewing(caller, state.clone()));
            Ok(state)
        };
        Ok(Self { state: thread.run(begin).await?, _thread: thread })
    }

    /// It never waits, and may have expired.
    pub fn newest(&self) -> KafkaToken {
        self.state.borrow().token.clone()
    }

    /// Why there is no good token, if a call has failed.
    pub fn failure(&self) -> Option<Error> {
        let state = self.state.borrow();
        state.failure.clone().filter(|_| state.has_expired())
    }

    /// One that has not expired.
    pub async fn for_login(&self) -> Result<KafkaToken, Error> {
        // The task tries again by itself after such a failure.
        if let Some(failure) = self.failure().filter(Error::is_transient) {
            return Err(failure);
        }
        if self.state.borrow().has_expired() {
            self.renew_early();
        }
        let mut changes = self.state.subscribe();
        let _ = timeout(LOGIN_WAIT, changes.wait_for(|state| !state.is_wanted)).await;
        let state = self.state.borrow();
        if !state.has_expired() {
            return Ok(state.token.clone());
        }
        let unanswered = || passing("the last one has expired, and its source has not answered");
        Err(state.failure.clone().unwrap_or_else(unanswered))
    }

    pub fn renew_early(&self) {
        self.state.send_modify(|state| state.is_wanted = true);
    }
}

impl State {
    fn has_expired(&self) -> bool {
        time_until(self.token.expires).is_zero()
    }
}

async fn keep_renewing(caller: Caller, state: watch::Sender<State>) {
    let (mut changes, mut calls_in_vain) = (state.subscribe(), 0u32);
    loop {
        let due = SystemTime::now() + time_until(state.borrow().token.expires) / 2;
        sleep(PAUSE.delay(calls_in_vain, fastrand::f64())).await;
        // A source that has said no, and has no good token out, is left alone until a login needs one.
        let is_given_up = {
            let state = state.borrow();
            state.has_expired() && state.failure.as_ref().is_some_and(|it| !it.is_transient())
        };
        let is_due = async {
            while let left = time_until(due)
                && !left.is_zero()
            {
                sleep(left.min(CLOCK_CHECK)).await;
            }
        };
        tokio::select! {
            () = is_due, if !is_given_up => {}
            _ = changes.wait_for(|state| state.is_wanted) => {}
        }
        let outcome = caller.call().await;
        if let Err(error) = &outcome {
            tracing::warn!(%error, "the token for Kafka was not renewed");
        }
        state.send_modify(|state| {
            state.is_wanted = false;
            state.failure = outcome.map(|token| state.token = token).err();
            calls_in_vain = if state.has_expired() { calls_in_vain.saturating_add(1) } else { 0 };
        });
    }
}

impl Caller {
    async fn call(&self) -> Result<KafkaToken, Error> {
        let token = self.run().await.map_err(|error| self.reword(error))?;
        self.secrets.add_token(&token.value);
        checked(token)
    }

    /// On a helper thread, so that the time limit holds for a function that blocks too.
    async fn run(&self) -> Result<KafkaToken, Error> {
        let unavailable = |reason| Error::Unavailable { reason };
        let permit = self.threads.clone().try_acquire_owned().map_err(|_| {
            unavailable(format!("{MOST_STUCK_CALLS} calls of its source have never returned"))
        })?;
        let function = self.function.clone();
        let running = spawn_blocking(move || {
            let _permit = permit;
            Handle::current().block_on(timeout(CALL_TIME, function.call()))
        });
        match timeout(CALL_TIME, running).await {
            Ok(Ok(Ok(outcome))) => outcome,
            Ok(Err(ended)) => {
                Err(ended.try_into_panic().map_or(Error::Closed, |panic| Error::panicked(&*panic)))
            }
            Ok(Ok(Err(_))) | Err(_) => {
                Err(unavailable(format!("its source did not answer within {CALL_TIME:?}")))
            }
        }
    }

    /// Makes the source's own words safe to log.
    fn reword(&self, error: Error) -> Error {
        let safe = |text: &str| -> String {
            let text = self.secrets.scrub(text).replace(char::is_control, " ");
            text.chars().take(MOST_REASON_CHARS).collect()
        };
        match error {
            Error::Unavailable { reason } => passing(&safe(&reason)),
            Error::Refused { reason, .. } => refused(&safe(&reason)),
            Error::Panicked { reason } => {
                Error::Panicked { reason: no_token(&format!("its source: {}", safe(&reason))) }
            }
            other => other,
        }
    }
}

fn checked(mut token: KafkaToken) -> Result<KafkaToken, Error> {
    let is_printable = token.value.bytes().all(|byte| byte.is_ascii_graphic());
    if !is_printable || !(1..=MOST_TOKEN_BYTES).contains(&token.value.len()) {
        return Err(refused(&format!(
            "its source must give 1 to {MOST_TOKEN_BYTES} ASCII characters, with no space or line end"
        )));
    }
    // A broker lets in a token that has only just expired, and then hangs up with no reason given.
    token.expires = jwt_expiry(&token.value).map_or(token.expires, |it| it.min(token.expires));
    match token.expires.elapsed() {
        Ok(age) => Err(refused(&format!(
            "its source gave one that expired {} s ago, by this machine's clock",
            age.as_secs()
        ))),
        Err(_) => Ok(token),
    }
}

fn jwt_expiry(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims["exp"].as_f64()?).ok()?)
}

fn time_until(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::now()).unwrap_or_default()
}

fn no_token(reason: &str) -> String {
    format!("cannot get a token for Kafka: {reason}")
}

fn passing(reason: &str) -> Error {
    Error::Unavailable { reason: no_token(reason) }
}

fn refused(reason: &str) -> Error {
    Error::Refused { reason: no_token(reason), cause: RefusedFor::Other }
}
