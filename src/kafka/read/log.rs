//! Reading one partition from its leader. Every fetch names the topic's id and the leader's epoch,
//! so Kafka itself refuses one that would go on in a new topic, or past a change of leader that may
//! have cut the log short.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::unpack::{FetchedRuns, unpack};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, CALL_TIME, Code, LOOK_AGAIN, code};
use crate::kafka::net::{Address, Lane};
use crate::model::error::{Error, RefusedFor};
use crate::model::position::{LogVersion, Position};
use crate::model::time::{Millis, from_millis, from_now};
use crate::wire::Malformed;
use crate::wire::batch::RecordBatch;
use crate::wire::messages::{
    EpochPartition, EpochTopic, FetchPartition, FetchRequest, FetchResponse, FetchTopic,
    FetchedPartition, OffsetForLeaderEpochRequest, READ_COMMITTED, READ_UNCOMMITTED,
};

/// Kafka 3.6 and 3.7 give tiered storage as long as a fetch may wait. A fetch that asks for no
/// least size waits for nothing else.
const TIERED_READ_TIME: Duration = Duration::from_secs(5);

const SCAN_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct PartitionLog {
    cluster: Cluster,
    layout: Arc<TopicLayout>,
    partition: u32,
}

impl PartitionLog {
    pub fn new(cluster: &Cluster, layout: Arc<TopicLayout>, partition: u32) -> Self {
        Self { cluster: cluster.clone(), layout, partition }
    }

    pub fn version(&self) -> LogVersion {
        self.layout.version(self.partition)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn topic(&self) -> &str {
        &self.layout.name
    }

    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The first offset whose timestamp is at or after `time`, or else the end.
    pub async fn offset_at(&self, time: Millis) -> Result<u64, Error> {
        let (scope, time) = (self.partition..self.partition + 1, from_millis(time.max(0)));
        Ok(self.cluster.locate(&self.layout, scope, Position::Time(time)).await?[0])
    }

    /// What can be read from `offset` on, with no wait. It waits out a change of leader.
    pub async fn read(&mut self, offset: u64, bytes: usize) -> Result<FetchedRuns, Error> {
        let brought = self.cluster.tails().brought(&self.layout, self.partition, offset);
        let found = match brought {
            Some(found) => found,
            None => self.fetch_from_leader(offset, bytes, Fetching::Committed).await?,
        };
        let most_bytes = self.cluster.clients().settings.response_bytes;
        unpack(found, offset, most_bytes).map_err(|why| self.unreadable(offset, why))
    }

    /// Gives `take` the batches from `next` on, as far as the log goes, with markers and
    /// whatever their transactions come to. Returns the offset after the last.
    pub async fn scan(
        &mut self,
        mut next: u64,
        mut take: impl FnMut(&RecordBatch<'_>) -> Result<(), Malformed>,
    ) -> Result<u64, Error> {
        let mut end = u64::MAX;
        while next < end {
            let found = self.fetch_from_leader(next, SCAN_BYTES, Fetching::Everything).await?;
            end = end.min(found.end.max(0) as u64);
            let mut batches = found.records.as_deref().unwrap_or_default();
            let mut take_all = || {
                while let Some(batch) = RecordBatch::take(&mut batches)? {
                    take(&batch)?;
                    next = next.max(batch.end);
                }
                Ok(())
            };
            take_all().map_err(|why| self.unreadable(next, why))?;
        }
        Ok(next)
    }

    /// Ready when a read may find more than it did up to `stable_end`.
    pub async fn changed_since(&self, stable_end: u64) {
        self.cluster.tails().wait(&self.cluster, &self.layout, self.partition, stable_end).await;
    }

    /// Fails with [`Error::Truncated`] if the log has lost records below `offset` since it was `known`.
    pub async fn check_continues(&self, known: LogVersion, offset: u64) -> Result<(), Error> {
        let (topic, partition) = (&self.layout.name, self.partition);
        let epochs = known.epoch.zip(self.version().epoch).filter(|(known, now)| known < now);
        let Some((wanted_epoch, leader_epoch)) = epochs else { return Ok(()) };
        let partitions = vec![EpochPartition { partition, leader_epoch, wanted_epoch }];
        let topics = vec![EpochTopic { name: topic.clone(), partitions }];
        let request = OffsetForLeaderEpochRequest { topics, ..Default::default() };
        let (action, leader) = (Action::read(topic), self.layout.leader(partition)?);
        let answer = self.cluster.brokers().ask(leader, Lane::Questions, &request).await?;
        let found = answer.topics.first().and_then(|topic| topic.partitions.first());
        let found = found.ok_or_else(|| action.unanswered())?;
        action.check(found.error)?;
        match u64::try_from(found.end) {
            Ok(end) if end < offset => Err(Error::truncated(topic, partition, offset, end)),
            _ => Ok(()),
        }
    }

    async fn fetch_from_leader(
        &mut self,
        offset: u64,
        bytes: usize,
        fetching: Fetching,
    ) -> Result<FetchedPartition, Error> {
        let (deadline, mut failures) = (from_now(CALL_TIME), 0);
        let mut fetched = self.fetch(offset, bytes, fetching).await;
        while fetched.as_ref().is_err_and(Error::is_transient) && Instant::now() < deadline {
            sleep(LOOK_AGAIN.delay(failures, fastrand::f64())).await;
            failures += 1;
            fetched = match self.find_leader(offset).await {
                Ok(()) => self.fetch(offset, bytes, fetching).await,
                Err(error) => Err(error),
            };
        }
        fetched
    }

    async fn find_leader(&mut self, offset: u64) -> Result<(), Error> {
        let (action, known) = (Action::read(&self.layout.name), self.version());
        let layout = self.cluster.look_up(action, Some(known.incarnation)).await?;
        let newer = Self::new(&self.cluster, layout, self.partition);
        if newer.version().epoch < known.epoch {
            return Err(action.unavailable("a broker named a leader that has been replaced"));
        }
        newer.check_continues(known, offset).await?;
        *self = newer;
        Ok(())
    }

    async fn fetch(
        &self,
        offset: u64,
        bytes: usize,
        fetching: Fetching,
    ) -> Result<FetchedPartition, Error> {
        let (layout, partition) = (&self.layout, self.partition);
        let (action, leader) = (Action::read(&layout.name), layout.leader(partition)?);
        let wanted = [FetchFrom { layout: layout.clone(), partition, offset }];
        let mut answer = send_fetch(&self.cluster, leader, &wanted, bytes, fetching).await?;
        action.check(answer.error)?;
        let found = answer.topics.pop().and_then(|mut topic| topic.partitions.pop());
        let found = found.ok_or_else(|| action.unanswered())?;
        if code(found.error) == Code::OffsetOutOfRange {
            self.cluster.look_up(action, Some(layout.incarnation())).await?;
            let scope = [(layout.clone(), partition..partition + 1)];
            let bounds = self.cluster.bounds_of_all(&scope).await.remove(0)?[0];
            if !bounds.admits(offset) {
                return Err(Error::out_of_range(&layout.name, partition, offset, bounds));
            }
        }
        action.check(found.error)?;
        let readable_end =
            if let Fetching::Everything = fetching { found.end } else { found.stable_end };
        if (offset as i64) < readable_end && end_of_batches(&found) <= Some(offset) {
            return Err(action.unanswered());
        }
        Ok(found)
    }

    fn unreadable(&self, offset: u64, why: Malformed) -> Error {
        let reason = format!("the batch at offset {offset} of partition {}: {why}", self.partition);
        Action::read(&self.layout.name).refused(RefusedFor::Other, &reason)
    }
}

/// The offset after the last batch that is all there. One that cannot be read is for `unpack` to tell.
pub(crate) fn end_of_batches(found: &FetchedPartition) -> Option<u64> {
    RecordBatch::end_of_last(found.records.as_deref()?)
}

#[derive(Clone, Copy)]
pub(crate) enum Fetching {
    Committed,
    /// Past open transactions. This is for partix's own topics, so it waits behind no user's records.
    Everything,
    /// The answer comes at the first committed record, or after this long.
    Waiting(Duration),
}

/// A partition, and the offset to fetch from.
pub(crate) struct FetchFrom {
    pub layout: Arc<TopicLayout>,
    pub partition: u32,
    pub offset: u64,
}

/// The answer has `bytes` of records, or else one batch.
pub(crate) async fn send_fetch(
    cluster: &Cluster,
    leader: &Address,
    wanted: &[FetchFrom],
    bytes: usize,
    fetching: Fetching,
) -> Result<FetchResponse, Error> {
    let max_bytes = bytes.min(1 << 30) as i32;
    let partition = |from: &FetchFrom| FetchPartition {
        partition: from.partition,
        leader_epoch: from.layout.version(from.partition).epoch.unwrap_or(-1),
        offset: i64::try_from(from.offset).unwrap_or(i64::MAX),
        max_bytes,
        ..Default::default()
    };
    let topic = |same: &[FetchFrom]| FetchTopic {
        name: same[0].layout.name.clone(),
        id: same[0].layout.id,
        partitions: same.iter().map(partition).collect(),
    };
    let is_same_topic =
        |a: &FetchFrom, b: &FetchFrom| a.layout.name == b.layout.name && a.layout.id == b.layout.id;
    let (lane, wait, min_bytes, isolation) = match fetching {
        Fetching::Committed => (Lane::Records, TIERED_READ_TIME, 0, READ_COMMITTED),
        Fetching::Everything => (Lane::Questions, TIERED_READ_TIME, 0, READ_UNCOMMITTED),
        Fetching::Waiting(wait) => (Lane::Waiting, wait, 1, READ_COMMITTED),
    };
    let request = FetchRequest {
        max_wait_ms: wait.as_millis() as i32,
        min_bytes,
        max_bytes,
        isolation,
        topics: wanted.chunk_by(is_same_topic).map(topic).collect(),
        ..Default::default()
    };
    // Version 13 has ids in place of names.
    let version = if wanted.iter().any(|from| from.layout.id == 0) { 12 } else { i16::MAX };
    cluster.brokers().ask_up_to(version, leader, lane, &request).await
}
