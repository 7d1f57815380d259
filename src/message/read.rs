//! Reading by message.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::codec::{Format, Raw};
use crate::model::idempotency::Shown;
use crate::model::position::{IfEvicted, LogVersion, PinId, Position};
use crate::model::record::Records;
use crate::model::topic::TopicRef;

replies! {
    Consume<T> => Records<T>,
    Poll<T> => Records<T>,
    Fetch<T> => Records<T>,
    Locate => Vec<u64>,
}

/// Which partition to read, how much of it, and how long to wait if there is nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadOptions {
    pub partition: u32,
    pub size: ReadSize,
    pub wait: Duration,
    pub if_evicted: IfEvicted,
    /// Refuses any log in which the offset no longer means what it did in this one.
    pub log: Option<LogVersion>,
    /// Moves this pin to the offset that is read from.
    pub pin: Option<PinId>,
    /// Ends the wait at offsets that hold no record too.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub is_only_waiting: bool,
    /// For a read with no group. One with a group is shown each request once.
    pub shown: Shown,
    /// Whether it goes on from a read in `log` that stopped only for its size.
    pub is_behind: bool,
    /// Refuses records that were fetched before this, which compaction may have removed since.
    pub fetched_since: Option<Instant>,
    /// Whether it is part of a look through a whole log, which should hold up nothing else.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub is_in_background: bool,
}

impl ReadOptions {
    pub fn new(partition: u32, max: usize, if_evicted: IfEvicted) -> Self {
        Self {
            partition,
            size: ReadSize::records(max),
            wait: Duration::ZERO,
            if_evicted,
            log: None,
            pin: None,
            is_only_waiting: false,
            shown: Shown::AllStored,
            is_behind: false,
            fetched_since: None,
            is_in_background: false,
        }
    }
}

/// Reads from a group's cursor and moves the cursor past what it read.
///
/// This is **at most once**: if you crash, or drop the reply, the records are not read again.
/// For at least once, use [`Poll`] and [`Commit`](crate::Commit), or a
/// [`Consumer`](crate::Consumer). It is refused while the group has running consumers.
/// It passes over repeats as [`Poll`] does.
#[derive(Debug)]
pub struct Consume<T = Raw> {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) options: ReadOptions,
    pub(crate) format: Format<T>,
}

impl<T> Consume<T> {
    /// Takes up to `max` records, without waiting.
    pub fn new(
        topic: impl TopicRef<Payload = T>,
        group: impl AsRef<str>,
        partition: u32,
        max: usize,
    ) -> Self {
        let (options, format) = (ReadOptions::new(partition, max, IfEvicted::Skip), topic.format());
        Self { topic: topic.topic_name(), group: Name::new(group), options, format }
    }
}

/// Reads from a group's committed offset and moves nothing.
///
/// Handle the records, then [`Commit`](crate::Commit) their [`Records::next_offset`].
///
/// It gives no repeat of an [idempotency key](crate::Publish::idempotency_key). A different request
/// under a used key, which Kafka stores if another process sends it, comes as a record like any other.
///
/// ```
/// # async fn poll(broker: actix::Addr<partix::Broker>) -> Result<(), partix::Error> {
/// use partix::{Commit, Poll};
///
/// let records = broker.send(Poll::new("orders", "billing", 0, 100)).await??;
/// records.iter().for_each(|record| println!("{}", record.id()));
/// broker.send(Commit::new("orders", "billing", 0, records.next_offset())).await?
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Poll<T = Raw> {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) options: ReadOptions,
    pub(crate) format: Format<T>,
}

impl<T> Poll<T> {
    /// Reads up to `max` records.
    pub fn new(
        topic: impl TopicRef<Payload = T>,
        group: impl AsRef<str>,
        partition: u32,
        max: usize,
    ) -> Self {
        let (options, format) = (ReadOptions::new(partition, max, IfEvicted::Skip), topic.format());
        Self { topic: topic.topic_name(), group: Name::new(group), options, format }
    }

    /// If there is nothing to read, waits this long for the next append.
    pub fn wait(mut self, longest: Duration) -> Self {
        self.options.wait = longest;
        self
    }
}

/// Reads from an offset, with no group. An offset that was evicted or lies past the end is an error.
///
/// It shows the log as it is stored, which on Kafka includes the repeats of
/// [idempotency keys](crate::Publish::idempotency_key).
#[derive(Debug)]
#[must_use]
pub struct Fetch<T = Raw> {
    pub(crate) topic: Name,
    pub(crate) offset: u64,
    pub(crate) options: ReadOptions,
    pub(crate) format: Format<T>,
}

impl<T> Fetch<T> {
    /// Reads up to `max` records from `offset` on.
    pub fn new(topic: impl TopicRef<Payload = T>, partition: u32, offset: u64, max: usize) -> Self {
        let (options, format) = (ReadOptions::new(partition, max, IfEvicted::Fail), topic.format());
        Self { topic: topic.topic_name(), offset, options, format }
    }

    /// If there is nothing to read, waits this long for the next append.
    pub fn wait(mut self, longest: Duration) -> Self {
        self.options.wait = longest;
        self
    }
}

/// Asks which offset a [`Position`] means. The reply has one for each partition, in order.
#[derive(Debug, Clone)]
#[must_use]
pub struct Locate {
    pub(crate) topic: Name,
    pub(crate) position: Position,
    pub(crate) partition: Option<u32>,
}

impl Locate {
    /// Locates `position` in every partition.
    pub fn new(topic: impl TopicRef, position: Position) -> Self {
        Self { topic: topic.topic_name(), position, partition: None }
    }

    /// Asks about this partition alone.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }
}
