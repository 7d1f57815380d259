//! Making librdkafka clients, calling them without blocking an arbiter, and reading their errors.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;

use super::settings::{ClientRole, KafkaSettings};
use crate::model::error::Error;

/// How long one call to the cluster may take.
pub(super) const CALL_TIME: Duration = Duration::from_secs(10);

/// The most threads that may be waiting on the cluster at once.
const MOST_CALLS: usize = 128;

/// A client that fetches, or asks about topics and offsets.
pub(super) type ConsumerClient = BaseConsumer<LogContext>;

#[derive(Clone)]
pub(super) struct Clients {
    pub settings: Arc<KafkaSettings>,
    calls: Arc<Semaphore>,
    /// librdkafka explains a failure to connect apart from the calls that it makes time out.
    problem: Arc<Mutex<Option<(Code, String)>>>,
    /// Each client holds a receiver until it is gone.
    alive: watch::Sender<()>,
}

/// Passes a client's logs and errors on to `tracing`.
pub(super) struct LogContext(Clients);

/// A client, or anything else whose drop can block. It is dropped on a thread of its own.
pub(super) struct Detached<T: Send + 'static>(Option<(T, watch::Receiver<()>)>);

impl Clients {
    pub fn new(settings: KafkaSettings) -> Self {
        let calls = Arc::new(Semaphore::new(MOST_CALLS));
        Self {
            settings: Arc::new(settings),
            calls,
            problem: Arc::default(),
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

    pub async fn reader(&self, group: &str) -> Result<Arc<Detached<Arc<ConsumerClient>>>, Error> {
        let group = group.to_owned();
        self.call(move |clients| {
            let reader =
                clients.make(ClientRole::Reader { group: &group }, clients.log_context())?;
            Ok(Arc::new(clients.detach(Arc::new(reader))))
        })
        .await
    }

    pub fn detach<T: Send>(&self, value: T) -> Detached<T> {
        Detached(Some((value, self.alive.subscribe())))
    }

    pub fn all_released(&self) -> impl Future<Output = ()> + use<> {
        let alive = self.alive.clone();
        async move { alive.closed().await }
    }

    /// Runs a blocking call on a new thread. tokio's blocking pool would not do: a runtime waits
    /// for it when it ends, and a commit has no timeout.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let busy = || Error::Busy { what: "calls waiting on Kafka", limit: MOST_CALLS };
        let permit =
            timeout(CALL_TIME, self.calls.clone().acquire_owned()).await.map_err(|_| busy())?;
        let (clients, (sender, result)) = (self.clone(), oneshot::channel());
        spawn("partix-kafka", move || {
            let _ = sender.send(call(&clients));
            drop(permit);
        })?;
        result
            .await
            .unwrap_or_else(|_| Err(Error::Panicked { reason: "in a call to Kafka".into() }))
    }

    pub fn last_problem(&self) -> Option<(Code, String)> {
        self.problem.lock().clone()
    }

    /// Sorts an error into one that may pass and one that will not.
    pub fn explain(&self, action: &str, error: &KafkaError) -> Error {
        let code = code_of(error);
        let reason = self.settings.scrub(&format!("cannot {action} on Kafka: {error}"));
        if is_final(code) {
            return Error::Refused { reason };
        }
        let is_unreachable = matches!(
            code,
            Code::BrokerTransportFailure | Code::AllBrokersDown | Code::OperationTimedOut
        );
        match self.last_problem().filter(|_| is_unreachable) {
            Some((_, cause)) => {
                Error::Unavailable { reason: format!("{reason}; last seen: {cause}") }
            }
            None => Error::Unavailable { reason },
        }
    }
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        other => other.rdkafka_error_code().unwrap_or(Code::Unknown),
    }
}

/// Whether the cluster has said no, and will again. A failed login is not among these, since
/// librdkafka reports a connection that breaks during one in the same way.
pub(super) fn is_final(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | InconsistentGroupProtocol
            | InvalidGroupId
            | InvalidSessionTimeout
            | GroupMaxSizeReached
            | InvalidTopic
            | InvalidPartitions
            | InvalidReplicationFactor
            | InvalidConfig
            | InvalidRecord
            | InvalidTimestamp
            | MessageSizeTooLarge
            | MessageBatchTooLarge
            | PolicyViolation
            | TopicDeletionDisabled
            | BadCompression
            | NotImplemented
            | Fatal
    )
}

pub(super) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop).map_err(Error::no_thread)
}

/// A client queues its logs and errors until it is polled.
pub(super) fn drain(client: &ConsumerClient) {
    (0..16).for_each(|_| drop(client.poll(Duration::ZERO)));
}

impl ClientContext for LogContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "{}", self.0.settings.scrub(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, reason) = (code_of(&error), self.0.settings.scrub(reason));
        // Neither names a cause: one repeats earlier errors, and the other is no error.
        if !matches!(code, Code::AllBrokersDown | Code::PartitionEOF) {
            tracing::warn!(%code, reason, "Kafka client error");
            *self.0.problem.lock() = Some((code, reason));
        }
    }
}

impl ConsumerContext for LogContext {}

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
        let _ = spawn("partix-kafka-drop", move || drop(value));
    }
}
