//! Waiting for brokers and consumers, and stopping them.

use std::fmt;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::model::error::Error;
use crate::model::report::{BackendSurvey, BrokerInfo, ShutdownReport};
use crate::model::time::is_clock_paused;

replies! {
    CaughtUp => (),
    Stop => (),
    Shutdown => ShutdownReport,
    DescribeBroker => BrokerInfo,
    OnBrokerThread<R> => R,
}

/// Waits until the work that exists now is done.
///
/// - A [`Consumer`](crate::Consumer) replies once everything published so far to its partitions
///   is committed, publishes that are waiting for room included.
/// - A [`Broker`](crate::Broker) replies once its producers have flushed and all its consumers
///   have caught up, also with what their handlers published on the way. Others may go on
///   publishing meanwhile.
///
/// The broker's reply is an error if some of that work will not be done:
///
/// - A consumer has failed, and no other member of its group has taken over what it left. The reply
///   is that consumer's error.
/// - Records were lost whose publisher has not heard of it, as with
///   `do_send` or a producer that was not flushed. The reply is [`Error::Unavailable`].
/// - A [`Shutdown`] has left records unhandled.
///
/// Consumers that feed one another in a loop are waited for until nothing more is published. The
/// broker sees such a loop only if the handlers build the publishes themselves, and do not leave
/// that to another actor or a spawned task.
///
/// A paused or stalled consumer does not catch up; bound the wait with `send(CaughtUp).timeout(d)`.
#[derive(Debug, Clone, Copy)]
pub struct CaughtUp;

/// Stops a consumer: it finishes its running handlers, commits, and leaves its group.
/// The backlog stays for the next consumer.
///
/// Handlers still running at the deadline are cancelled, and the reply is
/// [`Error::Unfinished`]. If the consumer had already failed, the reply is that error.
#[derive(Debug, Clone)]
pub struct Stop {
    pub(crate) within: Duration,
}

impl Stop {
    /// Stops with this much time to do it in.
    pub fn within(time: Duration) -> Self {
        Self { within: time }
    }
}

/// Stops a broker with its producers and consumers. Stop your own intake first.
///
/// The broker goes on accepting publishes, since handlers make them, until its producers have
/// flushed and its consumers have caught up. Then it refuses them, stops the consumers and joins
/// its threads. It cuts a [linger](crate::ConsumerBuilder::linger) short, and waits for delayed
/// records that fall due by the deadline.
///
/// On Kafka it waits in the same way for the records that were there when it was sent, and for what
/// follows from them. But it keeps the last half of the time, up to 35 s, for the consumers to finish
/// their calls, commit and leave their groups; and more, if their calls are slow. What they leave
/// stays in Kafka. To leave a backlog to the next process with no wait and no error, send each
/// consumer a [`Stop`] first.
///
/// It stops in any case, and its reply says whether anything was left undone:
///
/// | What is left | The error |
/// |---|---|
/// | the work of a consumer that failed, which no other member has taken over | that consumer's |
/// | records that a running consumer could not handle in time | [`Error::Unfinished`] |
/// | records that were never stored, and whose publisher never heard of it | [`Error::Unavailable`] |
/// | it is not known, since Kafka does not answer | [`Error::Unavailable`] |
#[derive(Debug, Clone)]
pub struct Shutdown {
    pub(crate) within: Duration,
}

impl Shutdown {
    /// Shuts down with this much time to do it in.
    pub fn within(time: Duration) -> Self {
        Self { within: time }
    }
}

/// Asks a broker for its use of memory, and its counts of troubles that no caller hears of.
#[derive(Debug, Clone, Copy)]
pub struct DescribeBroker;

/// Runs a future on the broker's thread, and replies with its result.
///
/// Consumers are actors, so a plain `#[tokio::main]` task cannot start one. This gives them a home:
///
/// ```
/// use partix::{Broker, CaughtUp, Consumer, CreateTopic, Delivery, OnBrokerThread};
///
/// #[tokio::main]
/// async fn main() -> Result<(), partix::Error> {
///     let broker = Broker::builder().own_thread().start()?;
///     broker.send(CreateTopic::new("orders", 2)).await??;
///
///     let builder = Consumer::builder(&broker, "orders", "billing");
///     let start = OnBrokerThread::new(|| builder.start(|_: Delivery| async { Ok(()) }));
///     let billing = broker.send(start).await??;
///     billing.send(CaughtUp).await?
/// }
/// ```
pub struct OnBrokerThread<R> {
    pub(crate) make: Box<dyn FnOnce() -> LocalBoxFuture<'static, Result<R, Error>> + Send>,
    pub(crate) is_from_paused_clock: bool,
}

impl<R> OnBrokerThread<R> {
    /// `make` is called on the broker's thread, so the future need not be `Send`.
    pub fn new<F>(make: impl FnOnce() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<R, Error>> + 'static,
    {
        Self { make: Box::new(|| make().boxed_local()), is_from_paused_clock: is_clock_paused() }
    }
}

impl<R> fmt::Debug for OnBrokerThread<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnBrokerThread").finish_non_exhaustive()
    }
}

/// Asks about every topic and group at once, which costs a remote back end far fewer requests.
pub(crate) struct SurveyBackend;

replies!(SurveyBackend => BackendSurvey);
