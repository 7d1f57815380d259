//! Creating, listing, describing and deleting topics.

mod differences;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::differences::{Differences, millis};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::TopicInfo;
use crate::model::topic::{Topic, TopicRef};
use crate::model::topic_settings::{
    CLEANUP_POLICY, Cleanup, Policy, RETENTION_BYTES, RETENTION_MS, TopicSettings,
};

replies! {
    CreateTopic => bool,
    ListTopics => Vec<String>,
    DescribeTopic => TopicInfo,
    DeleteTopic => (),
}

/// Creates a topic. The reply is `false` if the name is taken, and that topic is left untouched.
///
/// If that topic lacks something that a method here asked for, the reply is
/// [`TopicDiffers`](Error::TopicDiffers). Another partition count is no such difference, nor are
/// more replicas. On Kafka it takes the DescribeConfigs right to compare settings.
///
/// For a typed topic, use `CreateTopic::from(&topic)`.
#[derive(Debug, Clone)]
#[must_use]
pub struct CreateTopic {
    pub(crate) topic: Name,
    pub(crate) partitions: u32,
    pub(crate) budget: Option<usize>,
    pub(crate) drop_oldest: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) keeps_forever: bool,
    pub(crate) is_compacted: bool,
    pub(crate) replication: Option<u32>,
    pub(crate) kafka_settings: Vec<(String, String)>,
    pub(crate) takes_any_existing: bool,
    /// All that an embedded topic has. The Kafka listener sets them in place of the rest, and
    /// otherwise the broker derives them from the rest.
    pub(crate) settings: Option<Arc<TopicSettings>>,
    /// The embedded broker only says what it would do.
    pub(crate) is_dry_run: bool,
}

impl CreateTopic {
    /// A topic with this many partitions. partix never changes the count.
    pub fn new(name: impl AsRef<str>, partitions: u32) -> Self {
        Self {
            topic: Name::new(name),
            partitions,
            budget: None,
            drop_oldest: false,
            max_age: None,
            keeps_forever: false,
            is_compacted: false,
            replication: None,
            kafka_settings: Vec::new(),
            takes_any_existing: false,
            settings: None,
            is_dry_run: false,
        }
    }

    /// The memory that all its partitions share, overhead included: 256 MiB by default.
    /// Consumers whose outputs lead back to it may fill it to four times that, to work off its backlog.
    /// On Kafka it counts only with [`drop_oldest`](Self::drop_oldest), as the retention size.
    pub fn budget(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// Makes it a feed: when full, it drops its oldest records instead of refusing new ones.
    /// Readers who miss records are told of the gap.
    pub fn drop_oldest(self) -> Self {
        Self { drop_oldest: true, ..self }
    }

    /// Evicts records once they have been held this long, committed or not. On Kafka it is the
    /// retention time. Readers who miss records are told of the gap.
    pub fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// Makes room by removing records that a newer one of the same key supersedes, and tombstones
    /// that the groups have passed. The rest keep their offsets. A record with no key is refused.
    ///
    /// Unless it also [drops](Self::drop_oldest) or [expires](Self::max_age) records, it makes room in
    /// no other way: full of live keys, it is [`Full`](Error::Full).
    pub fn compact(self) -> Self {
        Self { is_compacted: true, ..self }
    }

    /// Keeps records, committed or not, however old they get: only [compaction](Self::compact) removes
    /// any. In memory a topic that has used
    /// up its budget is then [`Full`](Error::Full). It contradicts [`max_age`](Self::max_age) and
    /// [`drop_oldest`](Self::drop_oldest).
    pub fn keep_forever(self) -> Self {
        Self { keeps_forever: true, ..self }
    }

    /// How many copies of each partition Kafka keeps; by default, as many as the cluster chooses.
    /// It has no meaning in memory, where there is one node.
    pub fn replication(self, copies: u32) -> Self {
        Self { replication: Some(copies), ..self }
    }

    /// One of Kafka's topic settings, such as `min.insync.replicas`. Both back ends refuse one that
    /// contradicts another of these methods, and `unclean.leader.election.enable=true`, which loses
    /// acknowledged records.
    ///
    /// The embedded broker checks the name and the value as Kafka 4.4 does. Then:
    ///
    /// - Those of retention, compaction, timestamps and the size of a record apply.
    /// - Those of disks and replicas, such as `flush.ms`, have no meaning, and are accepted.
    pub fn kafka_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka_settings.push((name.into(), value.into()));
        self
    }

    /// For a topic that partix needs for itself, where one that a user made beforehand will do.
    pub(crate) fn or_any_existing(self) -> Self {
        Self { takes_any_existing: true, ..self }
    }

    #[cfg(feature = "kafka-server")]
    pub(crate) fn for_client(name: &str, partitions: u32, settings: Arc<TopicSettings>) -> Self {
        Self { settings: Some(settings), ..Self::new(name, partitions).or_any_existing() }
    }

    #[cfg(feature = "kafka-server")]
    pub(crate) fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Whether it lets records go by their age or for room, live or not.
    pub(crate) fn deletes(&self) -> bool {
        self.drop_oldest || self.max_age.is_some()
    }

    /// Of a setting that is given twice, the last value counts.
    pub(crate) fn last_kafka_settings(&self) -> BTreeMap<&str, &str> {
        self.kafka_settings.iter().map(|(name, value)| (&**name, &**value)).collect()
    }

    pub(crate) fn given(&self, setting: &str) -> Option<&str> {
        self.kafka_settings.iter().rfind(|(name, _)| name == setting).map(|(_, value)| &**value)
    }

    pub(crate) fn cleanup(&self) -> Result<Cleanup, String> {
        Cleanup::read(|name| self.given(name))
    }

    /// The one that is given as a setting, or else the one that the other methods come to.
    pub(crate) fn policy(&self) -> Policy {
        self.given(CLEANUP_POLICY).and_then(Policy::parse).unwrap_or(Policy {
            compacts: self.is_compacted,
            deletes: !self.is_compacted || self.deletes(),
        })
    }

    pub(crate) fn invalid_setting(&self, reason: String) -> Error {
        Error::invalid("topic setting", format!("for topic {:?}, {reason}", self.topic))
    }

    pub(crate) fn check_retention(&self) -> Result<(), Error> {
        if self.max_age.is_some_and(|age| age.is_zero()) {
            return Err(Error::invalid("max_age", "it must be longer than zero"));
        }
        let forever = "it contradicts keep_forever; leave out one of the two";
        if self.max_age.is_some() && self.keeps_forever {
            return Err(Error::invalid("max_age", forever));
        }
        if self.drop_oldest && self.keeps_forever {
            return Err(Error::invalid("drop_oldest", forever));
        }
        self.kafka_settings.iter().try_for_each(|(name, value)| {
            let never_deletes = || Policy::parse(value).is_some_and(|policy| !policy.deletes);
            let objection = match name.as_str() {
                "unclean.leader.election.enable" if value.trim().eq_ignore_ascii_case("true") => {
                    "would let Kafka lose records that it has acknowledged"
                }
                RETENTION_MS | RETENTION_BYTES if self.keeps_forever => "contradicts keep_forever",
                CLEANUP_POLICY if self.is_compacted => "contradicts compact",
                CLEANUP_POLICY if self.max_age.is_some() && never_deletes() => {
                    "without delete contradicts max_age"
                }
                CLEANUP_POLICY if self.drop_oldest && never_deletes() => {
                    "without delete contradicts drop_oldest"
                }
                RETENTION_MS if self.max_age.is_some() => "contradicts max_age",
                RETENTION_BYTES if self.drop_oldest && self.budget.is_some() => {
                    "contradicts the budget"
                }
                _ => return Ok(()),
            };
            Err(self.invalid_setting(format!("{name} {objection}; leave it out")))
        })
    }
}

impl<T: 'static> From<&Topic<T>> for CreateTopic {
    fn from(topic: &Topic<T>) -> Self {
        Self::new(topic.name(), topic.partitions())
    }
}

/// Asks for the names of all topics, dead-letter topics included, sorted.
#[derive(Debug, Clone, Copy)]
pub struct ListTopics;

/// Asks for a topic's settings and the offsets it holds.
#[derive(Debug, Clone)]
pub struct DescribeTopic {
    pub(crate) topic: Name,
}

impl DescribeTopic {
    /// Describes `topic`.
    pub fn new(topic: impl TopicRef) -> Self {
        Self { topic: topic.topic_name() }
    }
}

/// Deletes a topic with its records and its groups' offsets. Its consumers end with an error.
///
/// Its groups' dead letters never reach the handler of a later topic of this name. In memory they
/// are purged when that topic is created, and on Kafka at once.
#[derive(Debug, Clone)]
pub struct DeleteTopic {
    pub(crate) topic: Name,
}

impl DeleteTopic {
    /// Deletes `topic`.
    pub fn new(topic: impl TopicRef) -> Self {
        Self { topic: topic.topic_name() }
    }
}
