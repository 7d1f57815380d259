//! Publishing by message.

use std::time::SystemTime;

use crate::actor::Outputs;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::payload::{NewRecord, Payload, Private, Scratch};
use crate::model::pending::{PendingBatch, PendingRecord, RecordOptions};
use crate::model::position::MessageId;
use crate::model::topic::TopicRef;
use crate::model::trace::Trace;

replies! {
    Publish => MessageId,
    PublishBatch => Vec<MessageId>,
}

/// Appends one record. The reply is its id.
///
/// With no partition given, the key chooses one; records with no key are spread evenly. If the
/// topic is full, the publish waits for room, up to 1 s by default, and then fails with
/// [`Error::Full`].
///
/// If you stop waiting for the reply, the record may or may not be stored. Sent with `do_send`, a
/// publish has no back-pressure, and its failure comes from the broker's
/// [`CaughtUp`](crate::CaughtUp) and [`Shutdown`](crate::Shutdown). Under load, use a
/// [`Producer`](crate::Producer).
///
/// ```
/// # async fn publish(broker: actix::Addr<partix::Broker>) -> Result<(), partix::Error> {
/// let paid = partix::Publish::new("orders", "paid").key("order-7").header("trace", "f3a9");
/// println!("stored as {}", broker.send(paid).await??);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Publish {
    pub(crate) topic: Name,
    /// A typed value is encoded at once, and any failure is kept for the reply.
    /// The error is boxed, since a larger message makes publishing from another thread a fifth slower.
    pub(crate) record: Result<PendingRecord, Box<Error>>,
}

impl Publish {
    /// Publishes `value` to `topic`.
    #[inline]
    pub fn new<R: TopicRef>(topic: R, value: impl Payload<R::Payload>) -> Self {
        let mut scratch = Scratch::default();
        let parts = value.parts(&topic.format(), &mut scratch).map_err(Box::new);
        let record = parts.map(|parts| PendingRecord::new(parts, value.chosen_partition(Private)));
        let topic = topic.topic_name();
        Outputs::note(&topic);
        Self { topic, record }.with_options(RecordOptions::inherit_trace)
    }

    /// Publishes a record with this key and no value, to a topic of any type. It removes the key
    /// from [tables](crate::Table) and from a [compacted](crate::CreateTopic::compact) topic.
    pub fn tombstone<R: TopicRef>(topic: R, key: impl AsRef<[u8]>) -> Self {
        Self::new(topic, NewRecord::<_, R::Payload>::tombstone(key))
    }

    /// Makes it safe to send again: readers get one record for each `key` of 1 to 255
    /// bytes, within a partition and the [window](crate::Limits::idempotency_window). With no record
    /// key or partition, `key` chooses the partition. A compacted topic refuses it.
    ///
    /// An embedded broker stores no repeat, and replies with the first one's id. Kafka stores it,
    /// and [`Fetch`](crate::Fetch) shows it. [`MessageId::is_repeat`] tells the publisher.
    ///
    /// A record with another key or value is a different request, and fails with
    /// [`Error::KeyReused`], whatever its partition. On Kafka one from another process is stored,
    /// and if it is in the first one's partition, consumers make a dead letter of it.
    pub fn idempotency_key(self, key: impl AsRef<[u8]>) -> Self {
        self.with_options(|options| options.set_idempotency_key(key.as_ref()))
    }

    /// Sets the key. Records with equal keys go to one partition, so they stay in order.
    #[inline]
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { record: self.record.map(|record| record.with_key(key.as_ref())), ..self }
    }

    /// Adds a header. A `traceparent` takes the place of the trace that it has from the running
    /// handler, and a `tracestate` that of the trace's state.
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        self.with_options(|options| options.add_header(name.as_ref(), value.as_ref()))
    }

    /// Sets the timestamp, which is otherwise the time of the append.
    pub fn timestamp(self, time: SystemTime) -> Self {
        self.with_options(|options| options.set_timestamp(time))
    }

    /// Sets the partition, whatever the key.
    pub fn partition(self, partition: u32) -> Self {
        self.with_options(|options| options.partition = Some(partition))
    }

    #[inline]
    fn with_options(mut self, set: impl FnOnce(&mut RecordOptions)) -> Self {
        if let Ok(record) = &mut self.record {
            set(&mut record.options);
        }
        self
    }
}

/// Appends several records. The reply is their ids, in the order given.
///
/// An embedded broker stores all of them or none. Wrap a value in a
/// [`NewRecord`] to give it a key, headers or a partition of its own.
#[derive(Debug, Clone)]
#[must_use]
pub struct PublishBatch {
    pub(crate) topic: Name,
    pub(crate) batch: Result<PendingBatch, Error>,
}

impl PublishBatch {
    /// Publishes `values` to `topic`.
    pub fn new<R: TopicRef>(
        topic: R,
        values: impl IntoIterator<Item: Payload<R::Payload>>,
    ) -> Self {
        let (format, mut scratch, mut batch) =
            (topic.format(), Scratch::default(), PendingBatch::default());
        let mut values = values.into_iter();
        let expected = values.size_hint().0;
        let (trace, mut headers) = (Trace::current(), Vec::new());
        let packed = values.try_for_each(|value| {
            let mut parts = value.parts(&format, &mut scratch)?;
            if let Some(trace) = &trace {
                parts = trace.added_to(parts, &mut headers);
            }
            if batch.chunk.is_empty() {
                batch.expect(expected, parts.stored_size());
            }
            batch.push(parts, value.chosen_partition(Private))
        });
        let topic = topic.topic_name();
        Outputs::note(&topic);
        Self { topic, batch: packed.map(|()| batch) }
    }

    /// Sets the partition of every record that has none of its own.
    pub fn partition(mut self, partition: u32) -> Self {
        if let Ok(batch) = &mut self.batch {
            batch.partition = Some(partition);
        }
        self
    }
}
