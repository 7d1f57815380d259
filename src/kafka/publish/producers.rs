//! Choosing the producer and the partitions for a publish.
//!
//! Kafka refuses a whole batch that is over its topic's `max.message.bytes`, and librdkafka has one
//! batch size for all topics. So there is a producer for each of a few sizes, made on first need.
//!
//! A producer's linger is fixed too. So large publishes have producers with a longer one, which spares
//! the cluster half of its requests, and a lone publish does not wait for that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rdkafka::producer::{Producer as _, ThreadedProducer};
use tokio::sync::watch;

use super::Unanswered;
use super::delivery::{DeliveryReports, check_records};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::client::{Clients, Detached};
use crate::kafka::net::errors::{Action, CALL_TIME, Code, retry};
use crate::kafka::net::settings::{ClientRole, Linger};
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::partitioner::Partitioner;
use crate::model::pending::{PendingBatch, Route};

pub(super) const BATCH_SIZES: [usize; 6] = [1_000_000, 240_000, 60_000, 15_000, 3_000, 1];

/// For a topic whose limit this user may not see. A refusal lowers it.
const GUESSED_LIMIT: usize = 64 << 10;

/// A topic's limit is asked for again after this long, and the topic forgotten if it is unused.
const LIMIT_AGE: Duration = Duration::from_secs(30);

/// librdkafka takes about as long to accept this many records as the short linger lasts.
const LARGE_PUBLISH: usize = 2_000;

type Producer = Arc<Detached<FlushOnDrop>>;

/// Dropping a producer discards what it has not sent, so this gives it a last chance first.
pub(super) struct FlushOnDrop(pub ThreadedProducer<DeliveryReports>);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let _ = self.0.flush(Duration::from_secs(1));
    }
}

/// One topic, as its publishes share it.
pub(super) struct Destination {
    pub topic: Name,
    pub id: u128,
    /// `None` if this user may not see it.
    limit: Option<usize>,
    pub is_compacted: bool,
    batch_bytes: usize,
    /// The size of the smallest record that has been refused as too large.
    refused_bytes: AtomicUsize,
    asked: Instant,
}

pub(super) struct Prepared {
    pub producer: Producer,
    pub destination: Arc<Destination>,
    pub route: Route,
}

/// What tells one producer from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    batch_bytes: usize,
    linger: Linger,
}

/// A topic that has been published to.
struct KnownTopic {
    destination: Arc<Destination>,
    partitioner: Partitioner,
    /// The producer of its latest publish.
    kind: Kind,
    /// Those that have asked about it since it last changed.
    informed: BTreeSet<Kind>,
}

pub(super) struct Producers {
    cluster: Cluster,
    by_kind: BTreeMap<Kind, Producer>,
    topics: HashMap<Name, KnownTopic>,
    unanswered: watch::Receiver<Unanswered>,
    /// Whether the records' size here is their size on Kafka.
    is_uncompressed: bool,
}

impl Destination {
    pub fn note_too_large(&self, record_bytes: usize) {
        self.refused_bytes.fetch_min(record_bytes, Ordering::Relaxed);
    }

    /// Whether Kafka has refused a batch for its size, and not for that of one record.
    fn has_refused_a_batch(&self) -> bool {
        self.refused_bytes.load(Ordering::Relaxed) < self.batch_bytes / 2
    }
}

impl KnownTopic {
    fn is_of(&self, layout: &TopicLayout) -> bool {
        self.destination.id == layout.id && self.partitioner.partitions() == layout.partitions()
    }
}

impl Producers {
    pub fn new(cluster: Cluster, unanswered: watch::Receiver<Unanswered>) -> Self {
        let settings = &cluster.clients().settings;
        let codecs =
            ["compression.codec", "topic.compression.codec"].map(|name| settings.get(name));
        let is_uncompressed = codecs.iter().flatten().all(|it| it == "none" || it == "inherit");
        Self {
            cluster,
            by_kind: BTreeMap::new(),
            topics: HashMap::new(),
            unanswered,
            is_uncompressed,
        }
    }

    /// `earlier` is ready once the topic's publishes before this one are answered. It is `None` if they are.
    pub async fn prepare(
        &mut self,
        topic: &Name,
        batch: &PendingBatch,
        earlier: Option<impl Future<Output = ()>>,
    ) -> Result<Prepared, Error> {
        let action = Action::publish(topic);
        let layout = self.cluster.recent_layout(action, batch.last_partition()).await?;
        let destination = self.destination(&layout, batch).await?;
        check_records(topic, batch, destination.is_compacted)?;
        if let Some((largest, limit)) = self.excess(&destination, batch) {
            let reason =
                format!("a record has {largest} bytes, and its max.message.bytes is {limit}");
            return Err(action.refused(RefusedFor::Size, &reason));
        }
        let is_busy = |&kind: &Kind| earlier.is_some() || self.may_arrive_late(kind);
        let busy_with = self.topics.get(topic).map(|known| known.kind).filter(is_busy);
        // Two producers would keep no order between them. Another linger is not worth a wait.
        let linger = busy_with.map_or_else(|| self.linger_for(batch), |kind| kind.linger);
        let kind = Kind { batch_bytes: destination.batch_bytes, linger };
        let producer = self.producer(kind, action).await?;
        if let Some(earlier) = earlier.filter(|_| busy_with.is_some_and(|it| it != kind)) {
            earlier.await;
        }
        let is_informed =
            |known: &KnownTopic| known.is_of(&layout) && known.informed.contains(&kind);
        if !self.topics.get(topic).is_some_and(is_informed) {
            self.inform(&producer, topic).await?;
        }
        let known = self.topics.remove(topic).filter(|known| known.is_of(&layout));
        let (mut partitioner, mut informed) = match known {
            Some(known) => (known.partitioner, known.informed),
            None => (Partitioner::new(layout.partitions(), fastrand::u32(..)), BTreeSet::new()),
        };
        informed.insert(kind);
        let route = batch.route(topic, &mut partitioner);
        let known = KnownTopic { destination: destination.clone(), partitioner, kind, informed };
        self.topics.insert(topic.clone(), known);
        Ok(Prepared { producer, destination, route: route? })
    }

    /// Kafka refuses a late request only if its own producer has stored something since.
    fn may_arrive_late(&self, kind: Kind) -> bool {
        self.by_kind.get(&kind).is_some_and(|producer| producer.0.context().may_arrive_late())
    }

    fn linger_for(&self, batch: &PendingBatch) -> Linger {
        let is_large = batch.chunk.len() >= LARGE_PUBLISH;
        if is_large && !self.cluster.clients().settings.has_chosen_linger() {
            Linger::Long
        } else {
            Linger::Short
        }
    }

    /// A producer caches metadata, which may be of an earlier topic of this name.
    async fn inform(&mut self, producer: &Producer, topic: &Name) -> Result<(), Error> {
        let (producer, name) = (producer.clone(), topic.clone());
        let refresh =
            move |_: &_| Ok(producer.0.client().fetch_metadata(Some(&name), CALL_TIME).is_ok());
        self.cluster.clients().call(refresh).await?;
        self.forget_idle_topics();
        Ok(())
    }

    /// A topic that may still get records from its producer is kept, so that the next publish follows them.
    fn forget_idle_topics(&mut self) {
        let mut topics = std::mem::take(&mut self.topics);
        topics.retain(|name, known| {
            known.destination.asked.elapsed() < 20 * LIMIT_AGE
                || self.unanswered.borrow().by_topic.contains_key(name)
                || self.may_arrive_late(known.kind)
        });
        self.topics = topics;
    }

    async fn destination(
        &self,
        layout: &Arc<TopicLayout>,
        batch: &PendingBatch,
    ) -> Result<Arc<Destination>, Error> {
        let known =
            self.topics.get(&layout.name).map(|it| &it.destination).filter(|it| it.id == layout.id);
        if let Some(known) = known
            && known.asked.elapsed() < LIMIT_AGE
            && !known.has_refused_a_batch()
            && self.excess(known, batch).is_none()
        {
            return Ok(known.clone());
        }
        let limits = retry(|| self.cluster.limits(std::slice::from_ref(layout))).await?;
        let limit = limits.get(&layout.name).and_then(|limits| limits.batch_bytes);
        let below = match (limit, known) {
            // Compression can add a little.
            (Some(limit), _) => limit - limit / 32,
            (None, Some(known)) => known.batch_bytes - usize::from(known.has_refused_a_batch()),
            (None, None) => GUESSED_LIMIT,
        };
        Ok(Arc::new(Destination {
            topic: layout.name.clone(),
            id: layout.id,
            limit,
            is_compacted: limits.get(&layout.name).is_some_and(|it| it.is_compacted == Some(true)),
            batch_bytes: BATCH_SIZES.into_iter().find(|&size| size <= below).unwrap_or(1),
            refused_bytes: AtomicUsize::new(usize::MAX),
            asked: Instant::now(),
        }))
    }

    /// The size of a record that is sure to be refused, and the limit. Sending its batch would
    /// store the rest without it.
    fn excess(&self, destination: &Destination, batch: &PendingBatch) -> Option<(usize, usize)> {
        let limit = destination.limit.filter(|&limit| batch.chunk.stored_size() > limit)?;
        let largest = batch.chunk.iter().map(|record| record.stored_size()).max()?;
        (self.is_uncompressed && largest > limit).then_some((largest, limit))
    }

    async fn producer(&mut self, kind: Kind, action: Action<'_>) -> Result<Producer, Error> {
        if let Some(producer) = self.by_kind.get(&kind) {
            let Some((code, _)) = producer.0.client().fatal_error() else {
                return Ok(producer.clone());
            };
            // After a fatal error a producer takes nothing more, and has failed all that it had.
            self.by_kind.remove(&kind);
            if code == Code::ClusterAuthorizationFailed {
                let reason =
                    "this user lacks the Write right on it, or IdempotentWrite on the cluster";
                return Err(action.refused(RefusedFor::Right, reason));
            }
        }
        let Kind { batch_bytes, linger } = kind;
        let make = move |clients: &Clients| {
            let reports = DeliveryReports::new(clients.log_context());
            let producer = clients.make(ClientRole::Producer { batch_bytes, linger }, reports)?;
            Ok(Arc::new(clients.detach(FlushOnDrop(producer))))
        };
        let producer = self.cluster.clients().call(make).await?;
        self.by_kind.insert(kind, producer.clone());
        Ok(producer)
    }
}
