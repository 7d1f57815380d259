//! Reading one partition with no group. Streams, the line server and dead letters all read through
//! this, on either back end.

use std::time::Duration;

use tokio::time::Instant;

use crate::actor::Answer;
use crate::backend::{BackendClient, TopicRequest};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::position::{IfEvicted, LogVersion, PinId, Position};
use crate::model::record::{Record, Records};
use crate::model::report::TopicInfo;
use crate::model::time::{Millis, from_millis};

/// A read from an evicted offset goes on from the earliest record, and its [`Records::gap`] says
/// what it skipped. Every read has a size in bytes, since records that a reader holds stay in
/// memory after they are evicted.
#[derive(Debug, Clone)]
pub(crate) struct PartitionReader {
    client: BackendClient,
    topic: Name,
    options: ReadOptions,
}

impl PartitionReader {
    pub fn new(client: BackendClient, topic: Name, partition: u32) -> Self {
        let options = ReadOptions::new(partition, 1, IfEvicted::Skip);
        Self { client, topic, options: ReadOptions { shown: Shown::EachRequestOnce, ..options } }
    }

    /// What [`Self::read_on`] gives. By default it passes over repeats.
    pub fn showing(mut self, shown: Shown) -> Self {
        self.options.shown = shown;
        self
    }

    /// Makes it fail on a later topic of the same name, whose offsets count other records.
    pub fn of_incarnation(mut self, incarnation: u64) -> Self {
        self.options.log = Some(LogVersion { incarnation, epoch: None });
        self
    }

    /// Makes it fetch from Kafka in small pieces, which takes longer but keeps no thread busy for long.
    pub fn in_background(mut self) -> Self {
        self.options.is_in_background = true;
        self
    }

    /// Makes each read move `pin` to where it begins, and see the log as it is from now on.
    pub fn moving(mut self, pin: Option<PinId>) -> Self {
        self.options.pin = pin;
        self.options.fetched_since = pin.map(|_| Instant::now());
        self
    }

    /// What is stored from `offset` on, repeats included, with no wait.
    pub fn read(&self, offset: u64, size: ReadSize) -> Answer<Records> {
        let options =
            ReadOptions { size, shown: Shown::AllStored, is_behind: false, ..self.options };
        self.fetch(offset, options)
    }

    /// For one who follows the partition, at an offset that comes from its earlier reads. It fails if
    /// Kafka has since cut the log short below that, or has another topic in its place.
    pub async fn read_on(&mut self, offset: u64, size: ReadSize) -> Result<Records, Error> {
        let read = self.fetch(offset, ReadOptions { size, ..self.options });
        self.options.is_behind = false;
        let records = read.await?;
        let bytes = || records.iter().map(|record| record.parts().stored_size()).sum::<usize>();
        self.options.is_behind = records.len() >= size.records || bytes() >= size.bytes;
        self.options.log = records.log.or(self.options.log);
        Ok(records)
    }

    /// Where the first record at or after `time` lies, or else the end.
    pub async fn locate(&self, time: Millis) -> Result<u64, Error> {
        let (at, partition) = (Position::Time(from_millis(time)), Some(self.options.partition));
        let locate = |reply| TopicRequest::Locate(at, partition, reply);
        let offsets: Vec<u64> = self.client.ask_topic(&self.topic, locate).await?;
        Ok(offsets.first().copied().unwrap_or(u64::MAX))
    }

    /// Whether the last [`Self::read_on`] stopped only for its size.
    pub fn is_behind(&self) -> bool {
        self.options.is_behind
    }

    fn fetch(&self, offset: u64, options: ReadOptions) -> Answer<Records> {
        self.client.ask_topic(&self.topic, |reply| TopicRequest::Fetch(offset, options, reply))
    }

    /// Waits until a read from `offset` would get further, and is `false` if `longest` passes first.
    /// Its answer holds no record, however long it lies unread.
    pub async fn wait(&mut self, offset: u64, longest: Duration) -> Result<bool, Error> {
        let options = ReadOptions { wait: longest, is_only_waiting: true, ..self.options };
        let answer = self.client.ask_topic(&self.topic, |reply| {
            let reply = reply.via(|records: Records| (records.next_offset(), records.log));
            TopicRequest::Fetch(offset, options, reply)
        });
        let (next, log) = answer.await?;
        self.options.log = log.or(self.options.log);
        Ok(next > offset)
    }
}

/// Keeps a topic from evicting what its holder has not read, until it is dropped.
pub(crate) struct PinnedTopic {
    client: BackendClient,
    topic: Name,
    id: PinId,
}

impl PinnedTopic {
    /// Also gives the topic as it was then.
    pub async fn new(client: &BackendClient, topic: &Name) -> Result<(Self, TopicInfo), Error> {
        let pinned = Self { client: client.clone(), topic: topic.clone(), id: PinId::new() };
        let info = client.ask_topic(topic, |reply| TopicRequest::Pin(pinned.id, reply)).await?;
        Ok((pinned, info))
    }

    pub fn id(&self) -> PinId {
        self.id
    }
}

impl Drop for PinnedTopic {
    fn drop(&mut self) {
        drop(self.client.ask_topic(&self.topic, |reply| TopicRequest::Unpin(self.id, reply)));
    }
}

/// How much a look through records may still read.
pub(crate) struct ScanBudget {
    most: ReadSize,
    seen: ReadSize,
    deadline: Instant,
}

impl ScanBudget {
    pub fn new(most: ReadSize, deadline: Instant) -> Self {
        Self { most, seen: ReadSize { records: 0, bytes: 0 }, deadline }
    }

    /// Returns their size in bytes.
    pub fn count(&mut self, records: &[Record]) -> usize {
        let bytes = records.iter().map(|record| record.parts().stored_size()).sum();
        self.seen.records += records.len();
        self.seen.bytes += bytes;
        bytes
    }

    pub fn is_spent(&self) -> bool {
        self.seen.records >= self.most.records
            || self.seen.bytes >= self.most.bytes
            || Instant::now() >= self.deadline
    }

    #[cfg(feature = "web")]
    pub fn deadline(&self) -> Instant {
        self.deadline
    }
}
