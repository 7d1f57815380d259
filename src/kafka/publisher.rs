//! Publishing. One task hands records to one producer in the order that they were sent.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer};
use tokio::sync::{mpsc, watch};

use super::client::{CALL_TIME, Detached, LogContext, code_of, is_final};
use super::cluster::Cluster;
use super::settings::ClientRole;
use crate::actor::Reply;
use crate::model::chunk::RecordParts;
use crate::model::error::Error;
use crate::model::partitioner::Partitioner;
use crate::model::pending::{Appended, PendingBatch};
use crate::model::position::MessageId;
use crate::model::{Name, headers};

/// The most memory in records that the cluster has not answered for. Past it, a publish fails.
const UNANSWERED_BYTES: usize = 64 << 20;

/// librdkafka's pause before it sends a record again.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

/// What librdkafka and we keep for a record besides its bytes.
const RECORD_OVERHEAD: usize = 256;

pub(super) struct Publisher {
    queue: mpsc::UnboundedSender<QueuedPublish>,
    unanswered: watch::Sender<Unanswered>,
}

/// The publishes that are not answered yet.
#[derive(Default)]
struct Unanswered {
    open: BTreeSet<u64>,
    issued: u64,
    bytes: usize,
}

/// Counts one publish as unanswered for as long as it lives.
struct UnansweredEntry {
    unanswered: watch::Sender<Unanswered>,
    number: u64,
    bytes: usize,
}

impl Drop for UnansweredEntry {
    fn drop(&mut self) {
        self.unanswered.send_modify(|unanswered| {
            unanswered.open.remove(&self.number);
            unanswered.bytes -= self.bytes;
        });
    }
}

struct QueuedPublish {
    topic: Name,
    batch: PendingBatch,
    reply: Reply<Appended>,
    entry: UnansweredEntry,
    since: Instant,
}

impl Publisher {
    pub fn start(cluster: Cluster) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let mut sender = PublishTask { cluster, producer: None, partitioners: HashMap::new() };
        actix::spawn(async move {
            while let Some(next) = queued.recv().await {
                sender.send(next).await;
            }
        });
        Self { queue, unanswered: watch::Sender::default() }
    }

    pub fn send(&self, topic: Name, batch: PendingBatch, reply: Reply<Appended>) {
        let bytes = batch.chunk.stored_size() + (1 + batch.chunk.len()) * RECORD_OVERHEAD;
        if self.unanswered.borrow().bytes >= UNANSWERED_BYTES {
            let what = "bytes of records that Kafka has not answered for";
            return reply.fail(Error::Busy { what, limit: UNANSWERED_BYTES });
        }
        let number = self.unanswered.borrow().issued;
        self.unanswered.send_modify(|unanswered| {
            unanswered.open.insert(number);
            unanswered.issued += 1;
            unanswered.bytes += bytes;
        });
        let entry = UnansweredEntry { unanswered: self.unanswered.clone(), number, bytes };
        let _ =
            self.queue.send(QueuedPublish { topic, batch, reply, entry, since: Instant::now() });
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.borrow().open.len()
    }

    /// Ready once every publish sent so far is answered.
    pub fn flush(&self) -> impl Future<Output = ()> + use<> {
        let (mut unanswered, issued) =
            (self.unanswered.subscribe(), self.unanswered.borrow().issued);
        async move {
            _ = unanswered.wait_for(|it| it.open.first().is_none_or(|&first| first >= issued)).await
        }
    }
}

/// Dropping a producer discards what it has not sent, so this gives it a last chance first.
struct FlushOnDrop(ThreadedProducer<DeliveryReports>);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let _ = self.0.flush(Duration::from_secs(1));
    }
}

struct PublishTask {
    cluster: Cluster,
    producer: Option<Arc<Detached<FlushOnDrop>>>,
    partitioners: HashMap<Name, Partitioner>,
}

impl PublishTask {
    async fn send(&mut self, QueuedPublish { topic, batch, reply, entry, since }: QueuedPublish) {
        // Without this, each publish would take its own turn at waiting for a cluster that is down.
        let prepared = tokio::time::timeout(
            CALL_TIME.saturating_sub(since.elapsed()),
            self.prepare(&topic, batch.partition),
        );
        let late = || Error::Unavailable {
            reason: format!("Kafka did not answer within {CALL_TIME:?}; nothing was sent"),
        };
        if let Err(error) = prepared.await.unwrap_or_else(|_| Err(late())) {
            return reply.fail(error);
        }
        let (Some(producer), Some(partitioner)) =
            (&self.producer, self.partitioners.get_mut(&topic))
        else {
            return;
        };
        match batch.route(&topic, partitioner) {
            Ok(route) => {
                let (cluster, count) = (self.cluster.clone(), batch.chunk.len());
                let publish =
                    PublishInFlight::new(cluster, topic, count, reply.via(Appended::Each), entry);
                let partitions = (0..count).map(|nth| route.partition_of(nth));
                produce(&producer.0, publish, batch.chunk.iter().zip(partitions));
            }
            Err(error) => reply.fail(error),
        }
    }

    async fn prepare(&mut self, topic: &Name, wanted: Option<u32>) -> Result<(), Error> {
        let partitions = self
            .cluster
            .partitions(topic, wanted)
            .await
            .inspect_err(|_| _ = self.partitioners.remove(topic))?;
        // After a fatal error a producer takes nothing more, and has failed all that it had.
        self.producer.take_if(|producer| producer.0.client().fatal_error().is_some());
        if self.producer.is_none() {
            let make = self.cluster.clients().call(|clients| {
                Ok(clients.detach(FlushOnDrop(
                    clients.make(ClientRole::Producer, DeliveryReports(clients.log_context()))?,
                )))
            });
            self.producer = Some(Arc::new(make.await?));
        }
        if self.partitioners.get(topic).is_none_or(|known| known.partitions() != partitions) {
            // The producer caches metadata, which may be of an earlier topic of this name.
            let (producer, name) = (self.producer.clone(), topic.clone());
            let refresh = move |_: &_| {
                Ok(producer.map(|it| it.0.client().fetch_metadata(Some(&name), CALL_TIME).is_ok()))
            };
            self.cluster.clients().call(refresh).await?;
            self.partitioners
                .insert(topic.clone(), Partitioner::new(partitions, fastrand::u32(..)));
        }
        Ok(())
    }
}

fn produce<'a>(
    producer: &ThreadedProducer<DeliveryReports>,
    publish: Arc<PublishInFlight>,
    records: impl IntoIterator<Item = (RecordParts<'a>, u32)>,
) {
    for (slot, (parts, partition)) in records.into_iter().enumerate() {
        let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value });
        let record = BaseRecord {
            topic: &publish.topic,
            partition: Some(partition as i32),
            payload: parts.value,
            key: parts.key,
            timestamp: parts.timestamp,
            headers: (!parts.headers.is_empty())
                .then(|| headers::iter(parts.headers).fold(OwnedHeaders::new(), add)),
            delivery_opaque: Box::new((publish.clone(), slot)),
        };
        if let Err((error, _)) = producer.send(record) {
            // Going on would store later records without this one.
            return publish.note_failure(&error, true);
        }
    }
}

/// One publish on its way. Each of its records holds it, and the last to be reported answers the
/// caller.
struct PublishInFlight {
    cluster: Cluster,
    topic: Name,
    confirmations: Mutex<Confirmations>,
    began: Instant,
    _entry: UnansweredEntry,
}

struct Confirmations {
    reply: Option<Reply<Vec<MessageId>>>,
    ids: Vec<MessageId>,
    stored: usize,
    failure: Option<KafkaError>,
    is_doubtful: bool,
}

impl PublishInFlight {
    fn new(
        cluster: Cluster,
        topic: Name,
        count: usize,
        reply: Reply<Vec<MessageId>>,
        entry: UnansweredEntry,
    ) -> Arc<Self> {
        let ids = vec![MessageId::new(0, 0); count];
        let confirmations =
            Confirmations { reply: Some(reply), ids, stored: 0, failure: None, is_doubtful: false };
        Arc::new(Self {
            cluster,
            topic,
            confirmations: Mutex::new(confirmations),
            began: Instant::now(),
            _entry: entry,
        })
    }

    fn note_failure(&self, error: &KafkaError, is_certain: bool) {
        let mut confirmations = self.confirmations.lock();
        confirmations.failure.get_or_insert_with(|| error.clone());
        confirmations.is_doubtful |= !is_certain;
    }
}

impl Drop for PublishInFlight {
    fn drop(&mut self) {
        let Confirmations { reply, ids, stored, failure, is_doubtful } =
            self.confirmations.get_mut();
        let result = match failure {
            None if *stored == ids.len() => Ok(std::mem::take(ids)),
            Some(error) if *stored == 0 && !*is_doubtful && is_gone(code_of(error)) => {
                self.cluster.forget(&self.topic);
                Err(Error::unknown_topic(&self.topic))
            }
            Some(error) if *stored == 0 && !*is_doubtful => Err(self
                .cluster
                .clients()
                .explain(&format!("publish to topic {:?}", self.topic), error)),
            failure => {
                self.cluster.forget(&self.topic);
                let cause =
                    failure.as_ref().map_or("the producer closed".into(), ToString::to_string);
                let reason = format!("{stored} of {} records were confirmed; {cause}", ids.len());
                Err(Error::OutcomeUnknown { topic: self.topic.to_string(), reason })
            }
        };
        if let Some(reply) = reply.take() {
            reply.send(result);
        }
    }
}

fn is_gone(code: Code) -> bool {
    matches!(code, Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicOrPartition)
}

struct DeliveryReports(LogContext);

impl ClientContext for DeliveryReports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = Box<(Arc<PublishInFlight>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Self::DeliveryOpaque) {
        let (publish, slot) = *ticket;
        match result {
            Ok(message) => {
                let mut confirmations = publish.confirmations.lock();
                confirmations.ids[slot] =
                    MessageId::new(message.partition() as u32, message.offset().max(0) as u64);
                confirmations.stored += 1;
            }
            Err((error, _)) => {
                let is_absent = match code_of(error) {
                    Code::Fatal => false,
                    // An earlier try may have been stored, unconfirmed, before one of these errors began.
                    code if is_gone(code)
                        || matches!(
                            code,
                            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed
                        ) =>
                    {
                        publish.began.elapsed() < RETRY_BACKOFF
                    }
                    // A record that is itself invalid was refused on every try, so it is not stored.
                    code => is_final(code),
                };
                publish.note_failure(error, is_absent);
            }
        }
    }
}
