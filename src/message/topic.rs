//! Creating, listing, describing and deleting topics.

use std::time::Duration;

use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::TopicInfo;
use crate::model::topic::{Topic, TopicRef};

replies! {
    CreateTopic => bool,
    ListTopics => Vec<String>,
    DescribeTopic => TopicInfo,
    DeleteTopic => (),
}

/// Creates a topic. The reply is `false` if the name is taken, and that topic is left untouched.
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
        }
    }

    /// The memory that all its partitions share, overhead included: 256 MiB by default.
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

    /// Keeps records however old they get. In memory that is so anyway, but Kafka's default is to
    /// delete them after 7 days, read or not.
    pub fn keep_forever(self) -> Self {
        Self { keeps_forever: true, ..self }
    }

    /// How many copies of each partition Kafka keeps; by default, as many as the cluster chooses.
    /// The embedded broker ignores it.
    pub fn replication(self, copies: u32) -> Self {
        Self { replication: Some(copies), ..self }
    }

    /// Passes a topic setting on to Kafka, such as `min.insync.replicas`. The embedded broker
    /// ignores it. Both refuse one that contradicts another of these methods, and
    /// `unclean.leader.election.enable=true`, which loses acknowledged records.
    pub fn kafka_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka_settings.push((name.into(), value.into()));
        self
    }

    pub(crate) fn check_retention(&self) -> Result<(), Error> {
        if self.max_age.is_some_and(|age| age.is_zero()) {
            return Err(Error::invalid("max_age", "it must be longer than zero"));
        }
        if self.max_age.is_some() && self.keeps_forever {
            return Err(Error::invalid("max_age", "it contradicts keep_forever"));
        }
        self.kafka_settings.iter().try_for_each(|(name, value)| {
            let objection = match name.as_str() {
                "unclean.leader.election.enable" if value.trim().eq_ignore_ascii_case("true") => {
                    "would let Kafka lose records that it has acknowledged"
                }
                "retention.ms" | "retention.bytes" if self.keeps_forever => {
                    "contradicts keep_forever"
                }
                "cleanup.policy" if self.is_compacted => "contradicts compact",
                "retention.ms" if self.max_age.is_some() => "contradicts max_age",
                "retention.bytes" if self.drop_oldest && self.budget.is_some() => {
                    "contradicts the budget"
                }
                _ => return Ok(()),
            };
            Err(Error::invalid("topic setting", format!("{name} {objection}")))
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
