//! Publishing. One task hands records to librdkafka in the order that they were sent.

mod delivery;
mod producers;
mod sent_keys;
pub(super) mod transaction;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::delivery::check_records;
use self::delivery::{PublishInFlight, produce};
use self::producers::{Prepared, Producers};
pub(crate) use self::sent_keys::{Claim, SentKeys};
use super::cluster::Cluster;
use super::net::errors::CALL_TIME;
use super::order::Earlier;
use crate::actor::Reply;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::pending::{Appended, PendingBatch};

/// The most memory in records that the cluster has not answered for. Past it, a publish fails.
const UNANSWERED_BYTES: usize = 64 << 20;

/// What librdkafka and we keep for a record besides its bytes.
const RECORD_OVERHEAD: usize = 256;

#[derive(Clone)]
pub(crate) struct Publisher {
    queue: mpsc::UnboundedSender<QueuedPublish>,
    unanswered: watch::Sender<Unanswered>,
    /// By topic, those that must wait for some other message, and so would hold up the queue.
    parked: Rc<RefCell<HashMap<Name, Parked>>>,
}

type Parked = VecDeque<(Earlier, QueuedPublish)>;

/// The publishes that are not answered yet.
#[derive(Default)]
struct Unanswered {
    open: BTreeSet<u64>,
    by_topic: HashMap<Name, BTreeSet<u64>>,
    issued: u64,
    bytes: usize,
}

/// Counts one publish as unanswered for as long as it lives.
struct UnansweredEntry {
    unanswered: watch::Sender<Unanswered>,
    topic: Name,
    number: u64,
    bytes: usize,
}

impl UnansweredEntry {
    /// Ready once its topic's earlier publishes are answered. `None` if they are.
    fn earlier_answered(&self) -> Option<impl Future<Output = ()> + use<>> {
        let first = *self.unanswered.borrow().by_topic.get(&self.topic)?.first()?;
        let wait =
            || answered_in_topic(self.unanswered.subscribe(), self.topic.clone(), self.number);
        (first < self.number).then(wait)
    }
}

impl Drop for UnansweredEntry {
    fn drop(&mut self) {
        self.unanswered.send_modify(|unanswered| {
            unanswered.open.remove(&self.number);
            unanswered.bytes -= self.bytes;
            let of_topic = unanswered.by_topic.get_mut(&self.topic);
            if of_topic.is_some_and(|open| open.remove(&self.number) && open.is_empty()) {
                unanswered.by_topic.remove(&self.topic);
            }
        });
    }
}

struct QueuedPublish {
    batch: PendingBatch,
    reply: Reply<Appended>,
    entry: UnansweredEntry,
    since: Instant,
}

impl Publisher {
    pub fn start(cluster: Cluster) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let unanswered = watch::Sender::default();
        actix::spawn(publish_in_order(cluster, queued, unanswered.subscribe()));
        Self { queue, unanswered, parked: Rc::default() }
    }

    pub fn send(&self, topic: Name, earlier: Earlier, batch: PendingBatch, reply: Reply<Appended>) {
        let bytes = batch.chunk.stored_size() + (1 + batch.chunk.len()) * RECORD_OVERHEAD;
        if self.unanswered.borrow().bytes >= UNANSWERED_BYTES {
            let what = "bytes of records that Kafka has not answered for";
            return reply.fail(Error::Busy { what, limit: UNANSWERED_BYTES });
        }
        let number = self.unanswered.borrow().issued;
        self.unanswered.send_modify(|unanswered| {
            unanswered.open.insert(number);
            unanswered.by_topic.entry(topic.clone()).or_default().insert(number);
            unanswered.issued += 1;
            unanswered.bytes += bytes;
        });
        let entry = UnansweredEntry { unanswered: self.unanswered.clone(), topic, number, bytes };
        let publish = QueuedPublish { batch, reply, entry, since: Instant::now() };
        let mut parked = self.parked.borrow_mut();
        if let Some(before) = parked.get_mut(&publish.entry.topic) {
            before.push_back((earlier, publish));
        } else if earlier.is_nothing() {
            let _ = self.queue.send(publish);
        } else {
            let topic = publish.entry.topic.clone();
            parked.insert(topic.clone(), [(earlier, publish)].into());
            actix::spawn(self.clone().release_parked(topic));
        }
    }

    async fn release_parked(self, topic: Name) {
        let next = || self.parked.borrow_mut().get_mut(&topic)?.pop_front();
        while let Some((earlier, publish)) = next() {
            match within_call_time(publish.since, earlier.over()).await {
                Ok(()) => _ = self.queue.send(publish),
                Err(error) => publish.reply.fail(error),
            }
        }
        self.parked.borrow_mut().remove(&topic);
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.borrow().open.len()
    }

    /// Ready once every publish sent so far is answered.
    pub fn flush(&self) -> impl Future<Output = ()> + use<> {
        answered_below(self.unanswered.subscribe(), self.unanswered.borrow().issued)
    }

    /// As [`Self::flush`], for one topic. `None` if there is nothing to wait for.
    pub fn flush_topic(&self, topic: &Name) -> Option<impl Future<Output = ()> + use<>> {
        let last = *self.unanswered.borrow().by_topic.get(topic)?.last()?;
        Some(answered_in_topic(self.unanswered.subscribe(), topic.clone(), last + 1))
    }
}

async fn publish_in_order(
    cluster: Cluster,
    mut queued: mpsc::UnboundedReceiver<QueuedPublish>,
    unanswered: watch::Receiver<Unanswered>,
) {
    let mut producers = Producers::new(cluster.clone(), unanswered);
    while let Some(QueuedPublish { batch, reply, entry, since }) = queued.recv().await {
        let prepared = producers.prepare(&entry.topic, &batch, entry.earlier_answered());
        match within_call_time(since, prepared).await {
            Ok(prepared) => hand_over(&cluster, prepared, &batch, reply, entry),
            Err(error) => reply.fail(error),
        }
    }
}

/// Without this, each publish would take its own turn at waiting for a cluster that is down.
async fn within_call_time<T>(
    since: Instant,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::Unavailable {
        reason: format!("Kafka did not answer within {CALL_TIME:?}; nothing was sent"),
    };
    timeout(CALL_TIME.saturating_sub(since.elapsed()), step).await.map_err(late)?
}

/// Gives librdkafka the records that reuse no idempotency key.
fn hand_over(
    cluster: &Cluster,
    Prepared { producer, destination, route }: Prepared,
    batch: &PendingBatch,
    reply: Reply<Appended>,
    entry: UnansweredEntry,
) {
    let topic = (destination.topic.clone(), destination.id);
    // In a compacted topic an idempotency key is only a header.
    let claim = match destination.is_compacted {
        true => Ok(None),
        false => cluster.sent_keys().claim(topic, batch, &route),
    };
    let claim = match claim {
        Ok(claim) => claim,
        Err(error) => return reply.fail(error),
    };
    let is_sent = |&slot: &usize| claim.as_ref().is_none_or(|claim| !claim.refuses(slot));
    let slots = Vec::from_iter((0..batch.chunk.len()).filter(is_sent));
    let reply = match claim {
        Some(claim) => claim.answering(reply),
        None => reply.via(Appended::Each),
    };
    let publish = PublishInFlight::new(cluster.clone(), destination, slots.len(), reply, entry);
    let records = slots.into_iter().map(|it| (batch.chunk.parts(it), route.partition_of(it)));
    produce(&producer.0, publish, records);
}

async fn answered_below(mut unanswered: watch::Receiver<Unanswered>, number: u64) {
    let _ = unanswered.wait_for(|it| it.open.first().is_none_or(|&first| first >= number)).await;
}

async fn answered_in_topic(mut unanswered: watch::Receiver<Unanswered>, topic: Name, below: u64) {
    let first_open = |it: &Unanswered| it.by_topic.get(&topic)?.first().copied();
    let _ = unanswered.wait_for(|it| first_open(it).is_none_or(|first| first >= below)).await;
}
