//! The batching way in.

mod losses;
mod outbox;
mod queue;
mod sizes;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::Addr;

use self::losses::Sender;
use self::outbox::{CloseOnDrop, ProducerOutbox};
use self::queue::ResultListener;
use crate::actor::{Caller, Outputs};
use crate::broker::{Broker, DescribeBackend, Outbox, RegisterProducer};
use crate::message::lifecycle::OnBrokerThread;
use crate::message::topic::DescribeTopic;
use crate::model::codec::{Format, Raw};
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::payload::{Payload, Private, Scratch};
use crate::model::position::MessageId;
use crate::model::topic::TopicRef;
use crate::model::trace::Trace;

/// Publishes to one topic, from any thread, with back-pressure. It is the fast way in.
///
/// Records are packed into batches that leave as soon as the broker can take them; there is no
/// linger timer. When too many bytes are queued, the caller waits.
///
/// ```
/// use actix::Actor;
/// use partix::{Broker, CreateTopic, NewRecord, Producer};
///
/// #[actix::main]
/// async fn main() -> Result<(), partix::Error> {
///     let broker = Broker::default().start();
///     broker.send(CreateTopic::new("clicks", 4)).await??;
///     let producer = Producer::open(&broker, "clicks").await?;
///
///     let id = producer.send(NewRecord::new("first").key("user-1")).await?;
///     assert_eq!(id.offset(), 0);
///
///     for n in 0..10_000 {
///         producer.enqueue(format!("click {n}")).await?;
///     }
///     producer.flush().await
/// }
/// ```
///
/// Any number of tasks may share it, by reference or by a clone. When a batch fails, so does
/// everything queued behind it for that partition, so sending them again keeps their order.
///
/// When partitions are added to its topic, it goes on, and sends each key where a
/// [`Publish`](crate::Publish) would.
///
/// What is queued when the last clone is dropped is still sent. If that fails, the broker's
/// [`CaughtUp`](crate::CaughtUp) and [`Shutdown`](crate::Shutdown) say so.
pub struct Producer<T = Raw> {
    outbox: Arc<ProducerOutbox>,
    format: Format<T>,
    limits: Limits,
    clone_number: u64,
    close_on_drop: Arc<CloseOnDrop>,
}

impl<T: 'static> Producer<T> {
    /// Opens a producer for `topic`, which must exist.
    pub async fn open(
        broker: &Addr<Broker>,
        topic: impl TopicRef<Payload = T>,
    ) -> Result<Self, Error> {
        let (name, format) = (topic.topic_name(), topic.format());
        let info = broker.send(DescribeTopic { topic: name }).await??;
        let backend = broker.send(DescribeBackend).await??;
        let outbox = Arc::new(ProducerOutbox::new(&info, &backend, Broker::client(broker)));
        let close_on_drop = Arc::new(CloseOnDrop(outbox.clone()));
        let registered: Arc<dyn Outbox> = outbox.clone();
        broker.send(RegisterProducer(Arc::downgrade(&registered))).await??;
        let pump = outbox.clone().pump();
        let start_pump = || async {
            actix::spawn(pump);
            Ok(())
        };
        broker.send(OnBrokerThread::new(start_pump)).await??;
        Ok(Self { outbox, format, limits: backend.limits, clone_number: 0, close_on_drop })
    }

    /// Publishes one record and waits for its id. Calls that run at the same time share batches.
    ///
    /// If you drop the future, the record may or may not be stored.
    pub async fn send(&self, value: impl Payload<T>) -> Result<MessageId, Error> {
        let mut receipt = None;
        self.push(value, ResultListener::Receipt(&mut receipt)).await?;
        receipt.ok_or(Error::Closed)?.id().await
    }

    /// Queues one record, and waits only if the queue is full.
    ///
    /// If a record that was queued earlier has failed, this queues nothing and returns that failure
    /// instead, once. Anything queued since the last [`flush`](Self::flush) may then be missing.
    #[inline]
    pub fn enqueue(&self, value: impl Payload<T>) -> impl Future<Output = Result<(), Error>> {
        self.push(value, ResultListener::Later)
    }

    /// Waits until everything enqueued so far is stored, on any clone, and fails if some of it was not.
    ///
    /// Flushes go on failing until the producer is given a record again, as when the caller sends
    /// the lost ones once more. A caller that lost a record of its own is told so by its next
    /// flush, whatever the others have done meanwhile. Each task, each handler call and each clone is
    /// a caller.
    pub async fn flush(&self) -> Result<(), Error> {
        self.outbox.flush(self.sender()).await
    }

    #[inline]
    fn sender(&self) -> Sender {
        Sender { clone: self.clone_number, caller: Caller::current() }
    }

    /// Not an `async fn`: that moves the record once more as it starts, and its body cannot be
    /// inlined on demand, which saves a sixth of a record's time.
    #[inline]
    #[expect(clippy::manual_async_fn)]
    fn push(
        &self,
        value: impl Payload<T>,
        mut listener: ResultListener<'_>,
    ) -> impl Future<Output = Result<(), Error>> {
        #[inline(always)]
        async move {
            if !self.outbox.has_waiters() {
                match self.try_push(&value, &mut listener) {
                    Ok(true) => return Ok(()),
                    Ok(false) | Err(Error::UnknownPartition { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            // Boxed, to keep the future of the usual case small.
            Box::pin(self.outbox.in_turn(move || self.try_push(&value, &mut listener))).await
        }
    }

    /// `false` if the queue is full.
    #[inline(always)]
    fn try_push(
        &self,
        value: &impl Payload<T>,
        listener: &mut ResultListener<'_>,
    ) -> Result<bool, Error> {
        let mut scratch = Scratch::default();
        let mut record = value.parts(&self.format, &mut scratch)?;
        self.limits.check_record(&record)?;
        let mut headers;
        if let Some(trace) = Trace::current() {
            headers = Vec::new();
            record = trace.added_to(record, &mut headers);
        }
        Outputs::note(&self.outbox.topic);
        self.outbox.push_if_room(record, value.chosen_partition(Private), self.sender(), listener)
    }
}

impl<T> Clone for Producer<T> {
    fn clone(&self) -> Self {
        static CLONES: AtomicU64 = AtomicU64::new(1);
        Self {
            outbox: self.outbox.clone(),
            format: self.format.clone(),
            limits: self.limits.clone(),
            clone_number: CLONES.fetch_add(1, Ordering::Relaxed),
            close_on_drop: self.close_on_drop.clone(),
        }
    }
}

impl<T> fmt::Debug for Producer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("topic", &self.outbox.topic).finish_non_exhaustive()
    }
}
