//! Making librdkafka clients, and calling and dropping them without blocking an arbiter.

use std::ops::Deref;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::TokenSource;
use super::errors::{Action, CALL_TIME, Code, code_of};
use super::io_thread::{IoThread, spawn_thread};
use super::settings::{ClientRole, KafkaSettings};
use crate::model::error::Error;
use crate::model::time::to_millis;

/// A blocking call takes a thread. So few run at once while they are quick, and a call that has
/// waited this long for them goes ahead, since a commit can be stuck for a whole session.
const USUAL_CALLS: usize = 3;
const QUICK: Duration = Duration::from_millis(250);
const MOST_CALLS: usize = 128;

/// Each call may wait for one more. As many again may have been left, each with its thread and its client.
const MOST_INNER_CALLS: usize = 2 * MOST_CALLS;

/// librdkafka uses a token's lifetime only to decide when to ask again, which it checks each second.
/// Told this one, it has each new token within a second, and never waits for the source.
const TOLD_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Clients {
    pub settings: Arc<KafkaSettings>,
    pub io: IoThread,
    usual_calls: Arc<Semaphore>,
    all_calls: Arc<Semaphore>,
    inner_calls: Arc<Semaphore>,
    /// librdkafka explains a failure to connect apart from the calls that it makes time out.
    problem: Arc<Mutex<Option<String>>>,
    /// When a broker last refused the login of one of them.
    login_refused: Arc<Mutex<Option<Instant>>>,
    /// Each client holds a receiver until it is gone.
    alive: watch::Sender<()>,
}

/// Why [`Clients::call_within`] has no result.
pub(crate) enum Unanswered {
    /// Too many earlier calls have yet to return.
    NotMade,
    /// It goes on, and may still act.
    Left,
}

/// Passes a client's logs and errors on to `tracing`, and hands it the newest token.
pub(crate) struct LogContext(Clients);

/// Makes `$context` the context of a client, by way of the [`LogContext`] in its `$field`.
macro_rules! client_context {
    ($context:ty, $field:tt) => {
        impl rdkafka::ClientContext for $context {
            const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

            fn generate_oauth_token(
                &self,
                config: Option<&str>,
            ) -> Result<rdkafka::client::OAuthToken, Box<dyn std::error::Error>> {
                self.$field.generate_oauth_token(config)
            }

            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                self.$field.log(level, facility, message);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                self.$field.error(error, reason);
            }
        }
    };
}
pub(crate) use client_context;

/// A client, or anything else whose drop can block. It is dropped on a thread of its own.
pub(crate) struct Detached<T: Send + 'static>(Option<(T, watch::Receiver<()>)>);

impl Clients {
    pub fn new(settings: Arc<KafkaSettings>, io: IoThread) -> Self {
        // Left to librdkafka, OpenSSL would free its state at exit under the threads that still close
        // clients, which can abort the process. Started from here, it frees nothing.
        openssl::init();
        Self {
            settings,
            io,
            usual_calls: Arc::new(Semaphore::new(USUAL_CALLS)),
            all_calls: Arc::new(Semaphore::new(MOST_CALLS)),
            inner_calls: Arc::new(Semaphore::new(MOST_INNER_CALLS)),
            problem: Arc::default(),
            login_refused: Arc::default(),
            alive: watch::Sender::new(()),
        }
    }

    pub fn log_context(&self) -> LogContext {
        LogContext(self.clone())
    }

    /// This takes a moment, and much longer with TLS, so do it inside a [`call`](Self::call).
    pub fn make<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        role: ClientRole,
        context: C,
    ) -> Result<T, Error> {
        self.settings.config(role).create_with_context(context).map_err(|error| {
            let reason = match error {
                KafkaError::ClientConfig(_, _, name, _) => format!("{name} is not accepted"),
                other => self.settings.scrub(&other.to_string()),
            };
            Error::invalid("Kafka setting", reason)
        })
    }

    pub fn detach<T: Send>(&self, value: T) -> Detached<T> {
        Detached(Some((value, self.alive.subscribe())))
    }

    pub fn all_released(&self) -> impl Future<Output = ()> + use<> {
        let alive = self.alive.clone();
        async move { alive.closed().await }
    }

    /// Runs a blocking call on a helper thread.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let busy = |_| Error::Busy { what: "calls waiting on Kafka", limit: MOST_CALLS };
        let usual = timeout(QUICK, self.usual_calls.acquire()).await;
        let permit = timeout(CALL_TIME, self.all_calls.clone().acquire_owned()).await;
        let (clients, permit) = (self.clone(), permit.map_err(busy)?);
        let mut running = self.io.run_blocking(move || {
            let result = call(&clients);
            drop(permit);
            result
        });
        if let Ok(result) = timeout(QUICK, &mut running).await {
            return result;
        }
        drop(usual);
        running.await
    }

    /// For a step of a [`call`](Self::call) that keeps to no time limit by itself. This blocks.
    pub fn call_within<T: Send + 'static>(
        &self,
        time: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        let permit = self.inner_calls.clone().try_acquire_owned();
        let (permit, (answer, answered)) =
            (permit.map_err(|_| Unanswered::NotMade)?, mpsc::channel());
        let _running = self.io.run_blocking(move || {
            let result = call();
            drop(permit);
            answer.send(result).map_err(|_| Error::Closed)
        });
        answered.recv_timeout(time).map_err(|_| Unanswered::Left)
    }

    /// Why no client can log in, if that is for want of a token.
    fn token_failure(&self) -> Option<Error> {
        self.settings.tokens.as_ref().and_then(TokenSource::failure)
    }

    pub fn may_be_locked_out(&self) -> bool {
        let was_refused = self.login_refused.lock().is_some_and(|it| it.elapsed() < CALL_TIME);
        was_refused || self.token_failure().is_some()
    }

    pub fn explain(&self, action: Action, error: &KafkaError) -> Error {
        let code = code_of(error);
        let is_unreachable = matches!(
            code,
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::OperationTimedOut
                | Code::MessageTimedOut
        );
        if !is_unreachable {
            return action.explain(code, None);
        }
        self.token_failure().unwrap_or_else(|| action.explain(code, self.problem.lock().as_deref()))
    }
}

impl ClientContext for LogContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// Even one that has expired is given, since after an error librdkafka would not ask for 10 s.
    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let tokens = self.0.settings.tokens.as_ref().ok_or("there is no source of tokens")?;
        Ok(OAuthToken {
            token: tokens.newest().value,
            // It is only for librdkafka's log.
            principal_name: "partix".into(),
            lifetime_ms: to_millis(SystemTime::now() + TOLD_LIFETIME),
        })
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "{}", self.0.settings.scrub(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, reason) = (code_of(&error), self.0.settings.scrub(reason));
        if code == Code::Authentication {
            *self.0.login_refused.lock() = Some(Instant::now());
            self.0.settings.tokens.iter().for_each(TokenSource::renew_early);
        }
        // That one only repeats earlier errors.
        if code != Code::AllBrokersDown {
            tracing::warn!(%code, reason, "Kafka client error");
            *self.0.problem.lock() = Some(reason);
        }
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.as_ref().expect("it is taken only by drop").0
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        // If no thread can be started it is dropped here, which blocks but does no harm.
        let _ = spawn_thread("partix-kafka-drop", move || drop(value));
    }
}
