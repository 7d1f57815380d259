//! What a broker says about itself, its topics and its groups.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::error::Error;
use super::gap::Place;
use super::position::Bounds;
use super::topic_settings::TopicSettings;

/// The answer to [`DescribeTopic`](crate::DescribeTopic).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionInfo>,
    /// The memory its records take. On Kafka it is the disk that one copy of them takes, and `None`
    /// unless this user has the Describe right on the cluster.
    pub bytes: Option<usize>,
    /// The most that they may take. On Kafka only a topic that drops its oldest records has one.
    pub budget: Option<usize>,
    /// Whether it makes room by dropping records that are not committed yet.
    pub drop_oldest: bool,
    /// The age at which records are evicted.
    pub max_age: Option<Duration>,
    /// Whether it is [compacted](crate::CreateTopic::compact). `None` if Kafka does not let this user see.
    pub is_compacted: Option<bool>,
    /// How many copies of each partition there are, on Kafka.
    pub replication: Option<u32>,
    /// The count that it was created with, if that is known.
    pub(crate) first_partitions: Option<u32>,
    /// How long a tombstone is sure to stay, where compaction waits for no reader.
    pub(crate) tombstone_time: Option<Duration>,
    /// Those of an embedded topic.
    pub(crate) settings: Option<Arc<TopicSettings>>,
    /// Tells it from any other topic of its name, in this process or an earlier one.
    pub(crate) incarnation: u64,
}

impl TopicInfo {
    pub(crate) fn partition(&self, partition: u32) -> Result<&PartitionInfo, Error> {
        self.partitions.get(partition as usize).ok_or_else(|| Error::UnknownPartition {
            topic: self.name.clone(),
            partition,
            partitions: self.partitions.len() as u32,
        })
    }

    /// Refuses offsets that were taken from another topic of this name.
    pub(crate) fn check_incarnation(&self, expected: Option<u64>) -> Result<(), Error> {
        match expected {
            Some(other) if other != self.incarnation => Err(Error::replaced_topic(&self.name)),
            _ => Ok(()),
        }
    }
}

/// The offsets that one partition holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// Its number.
    pub partition: u32,
    /// The oldest offset still held.
    pub earliest: u64,
    /// The offset the next record will get.
    pub end: u64,
}

/// The answer to [`DescribeGroup`](crate::DescribeGroup).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The topic.
    pub topic: String,
    /// The group.
    pub group: String,
    /// The names of its running consumers.
    pub members: Vec<String>,
    /// Where it stands on each partition, in order.
    pub partitions: Vec<CursorInfo>,
    /// Set if its consumers read this topic [beside another](crate::ConsumerBuilder::also). It is the one
    /// that they were built on.
    pub first_input: Option<String>,
    /// The ids of those of its members that are static ones in Kafka.
    pub(crate) static_ids: Vec<String>,
    /// Set if its commits in this topic go with keyed state. It is their stamp's `topics`.
    pub(crate) state_stamp: Option<u64>,
}

impl GroupInfo {
    /// How many records it has yet to commit, over all partitions.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().map(|cursor| cursor.lag).sum()
    }

    /// The first input of its consumers.
    pub(crate) fn built_on(&self) -> &str {
        self.first_input.as_deref().unwrap_or(&self.topic)
    }

    pub(crate) fn backlog(&self) -> impl Iterator<Item = Backlog> {
        self.partitions.iter().filter(|cursor| cursor.lag > 0).map(|cursor| Backlog {
            topic: self.topic.clone(),
            group: self.group.clone(),
            partition: cursor.partition,
            committed: cursor.committed,
            records: cursor.lag,
        })
    }
}

/// Where a group stands on one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CursorInfo {
    /// The partition.
    pub partition: u32,
    /// The next offset the group will read.
    pub committed: u64,
    /// The offset the next record will get.
    pub end: u64,
    /// How many offsets are held and not yet committed: at most that many records, since a log may
    /// have holes.
    pub lag: u64,
    /// How many offsets were evicted before the group came to them. It passes over them as it reads on.
    pub missed: u64,
    /// The member that holds the partition.
    pub owner: Option<String>,
    /// Set while the owner reads the partition's [keyed state](crate::ConsumerBuilder::start_stateful) back,
    /// as far as the back end knows. Kafka knows once that has lasted 2 s. An embedded broker leaves it to
    /// [`DescribeConsumer`](crate::DescribeConsumer), since all of its consumers are in this process.
    pub restore: Option<Restore>,
    /// All that its commit has saved. It is the default where there is no commit.
    pub(crate) place: Place,
}

impl CursorInfo {
    /// A group with no commit stands at the earliest record.
    pub(crate) fn new(partition: u32, committed: Option<u64>, bounds: Bounds) -> Self {
        let committed = committed.unwrap_or(bounds.earliest);
        let lag = bounds.end.saturating_sub(committed.max(bounds.earliest));
        let missed = bounds.earliest.saturating_sub(committed);
        Self {
            partition,
            committed,
            end: bounds.end,
            lag,
            missed,
            owner: None,
            restore: None,
            place: Place::default(),
        }
    }

    /// The next offset that the group can read.
    pub(crate) fn next_held(&self) -> u64 {
        self.committed + self.missed
    }
}

/// Every topic, and every group's place in each.
#[derive(Debug, Default)]
pub(crate) struct BackendSurvey {
    pub topics: Vec<TopicInfo>,
    pub groups: Vec<GroupInfo>,
    /// The oldest of each partition that has any, in the order of the topics and their partitions.
    pub transactions: Vec<OpenTransaction>,
    /// Why some are left out.
    pub trouble: Option<Error>,
}

/// A transaction at which a partition's readers wait. What this user may not see of it is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct OpenTransaction {
    pub topic: String,
    pub partition: u32,
    /// Its first, where readers of committed records stop.
    pub offset: u64,
    /// The offsets from there to the end.
    pub held: u64,
    pub producer_id: Option<i64>,
    pub transactional_id: Option<String>,
    /// When it began, by its coordinator.
    pub since: Option<SystemTime>,
    /// How long after that the coordinator aborts it.
    pub timeout: Option<Duration>,
}

/// Records of one partition that a group has not committed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The topic.
    pub topic: String,
    /// The group.
    pub group: String,
    /// The partition.
    pub partition: u32,
    /// The last commit that is known to be saved.
    pub committed: u64,
    /// How many records are left from there, at most: holes in the log count too.
    pub records: u64,
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, group, partition, committed, records } = self;
        write!(
            f,
            "{records} from offset {committed} in partition {partition} of topic {topic:?} \
             for group {group:?}"
        )
    }
}

/// The answer to a [`Shutdown`](crate::Shutdown) that met its deadline.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// What was left unread by groups whose consumers were stopped, or that had none.
    /// In memory it is now lost. Kafka keeps it; there it is that of the groups that this broker
    /// has used, with what came during the shutdown and what other processes hold.
    pub backlog: Vec<Backlog>,
    /// How many timers of stateful consumers were not due yet, and have ended with the process. On Kafka
    /// they stay, and it is 0.
    pub timers: u64,
}

/// The answer to [`DescribeBroker`](crate::DescribeBroker).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// How many messages sent with `do_send` failed, with nobody to tell.
    pub unheard_failures: u64,
    /// Records dropped as repeats of an idempotency key: by the topics of an embedded broker, and on
    /// Kafka by each consumer and table of this broker.
    pub repeats: u64,
    /// How often one of the broker's actors panicked and was restarted.
    pub restarts: u64,
    /// The memory that the records of all its topics take, if the broker is embedded.
    pub memory_bytes: Option<usize>,
    /// The total that it keeps them within: [`Limits::memory`](crate::Limits::memory), or the default.
    pub memory_total: Option<usize>,
}

/// Why a consumer ended, when it did not fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It was told to, by [`Stop`](crate::Stop) or [`Shutdown`](crate::Shutdown).
    Stopped,
    /// A line reader reached the end of the log.
    CaughtUp,
    /// A line reader handed at least one partition to another reader, and finished the rest.
    Revoked,
}

/// What a consumer is waiting for on purpose. None of these is a stall.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Wait {
    /// A timer, or a record of [another input](crate::ConsumerBuilder::also), waits until an input has been read
    /// to its end. That lasts for as long as a Kafka transaction is open there.
    Input,
    /// Its next record is younger than the [delay](crate::ConsumerBuilder::delay).
    Delay,
    /// Its next batch is not full, and may still [linger](crate::ConsumerBuilder::linger).
    Linger,
    /// It has made as many calls as its [rate limit](crate::ConsumerBuilder::rate_limit) allows.
    RateLimit,
    /// Its handler asked for a pause, with [`Nack::after`](crate::Nack::after).
    RetryAfter,
    /// A partition is reading its [keyed state](crate::ConsumerBuilder::start_stateful) back.
    Restore,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input",
            Self::Delay => "delay",
            Self::Linger => "linger",
            Self::RateLimit => "rate limit",
            Self::RetryAfter => "retry after",
            Self::Restore => "restore",
        })
    }
}

/// The answer to [`DescribeConsumer`](crate::DescribeConsumer). Counts run from its start.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name within the group.
    pub name: String,
    /// The topic it reads. With several inputs this is the first, and the others are in [`also`](Self::also).
    pub topic: String,
    /// Its group.
    pub group: String,
    /// The partitions it holds, in order.
    pub partitions: Vec<LeaseInfo>,
    /// `false` once it is stopping or has ended.
    pub is_running: bool,
    /// Whether it was told to [`Pause`](crate::Pause).
    pub is_paused: bool,
    /// Whether a record that has failed holds up a commit; `last_error` says why.
    pub is_stalled: bool,
    /// What it is waiting for. If its partitions differ, this is the one that [`Wait`] lists last.
    pub waiting_for: Option<Wait>,
    /// Calls of the handler, whatever came of them.
    pub calls: u64,
    /// The time those calls took together. Calls of a few microseconds are sampled.
    pub handler_time: Duration,
    /// Records that the handler acknowledged. For a transform, only those that are committed.
    pub handled: u64,
    /// Failed handler calls that are to be, or were, made again.
    pub retries: u64,
    /// Records stored in the dead-letter topic.
    pub dead_letters: u64,
    /// Offsets passed over because the consumer's place had been evicted.
    pub skipped: u64,
    /// The most recent failure, however long ago.
    pub last_error: Option<String>,
    /// The same for each [further input](crate::ConsumerBuilder::also). Calls, their time and retries are
    /// counted only here.
    pub also: Vec<ConsumerInfo>,
}

impl ConsumerInfo {
    /// How many records it has yet to commit, over the partitions it holds.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.lag).sum()
    }

    /// How many records its handler is working on.
    pub fn in_flight(&self) -> usize {
        self.partitions.iter().map(|partition| partition.in_flight).sum()
    }

    /// One for each input.
    pub(crate) fn by_input(mut self) -> impl Iterator<Item = Self> {
        let others = std::mem::take(&mut self.also);
        std::iter::once(self).chain(others)
    }

    pub(crate) fn add_counts_of(&mut self, other: &Self) {
        self.calls += other.calls;
        self.handler_time = self.handler_time.saturating_add(other.handler_time);
        self.handled += other.handled;
        self.retries += other.retries;
        self.dead_letters += other.dead_letters;
        self.skipped += other.skipped;
    }
}

/// Where a consumer stands on one partition that it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseInfo {
    /// The partition.
    pub partition: u32,
    /// The next offset it will fetch.
    pub position: u64,
    /// Its last saved commit.
    pub committed: u64,
    /// From that commit to the end; or to `position`, where the end cannot be learnt.
    pub lag: u64,
    /// How many records its handler is working on.
    pub in_flight: usize,
    /// Whether a record that has failed holds up the commit.
    pub is_stalled: bool,
    /// What its next call is waiting for.
    pub waiting_for: Option<Wait>,
    /// The failure nearest to the commit, or else the last one, however long ago.
    pub failure: Option<Failure>,
    /// Set for a stateful consumer.
    pub state: Option<StateInfo>,
    /// Since when calls have been running or failing, with no commit.
    pub(crate) busy_since: Option<tokio::time::Instant>,
}

/// The keyed state that a consumer holds for one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateInfo {
    /// How many keys have state.
    pub keys: u64,
    /// How many timers are set.
    pub timers: u64,
    /// How many of those are due, and have not fired yet.
    pub overdue_timers: u64,
    /// When the earliest timer is due. It lies in the past while any is overdue.
    pub next_timer: Option<SystemTime>,
    /// What keys and timers count against [`Limits::state_memory`](crate::Limits::state_memory).
    pub bytes: usize,
    /// Set while they are being read back.
    pub restore: Option<Restore>,
    /// When the partition was restored, or last committed.
    pub(crate) moved_at: Option<SystemTime>,
}

/// How far a restore has come, in offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restore {
    /// Those that are read.
    pub read: u64,
    /// All that there are to read.
    pub all: u64,
}

/// A record or a timer that has failed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Its offset. For a batch it is that of the first record, and for a timer that of the next.
    pub offset: u64,
    /// Set if it is no record but a [timer](crate::Keyed::set_timer): its key and its name.
    pub timer: Option<(Vec<u8>, String)>,
    /// When it first failed.
    pub since: SystemTime,
    /// When it last failed.
    pub time: SystemTime,
    /// Why it did.
    pub error: String,
}
