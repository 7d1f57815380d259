//! Creating, listing, describing and deleting topics.

use std::time::Duration;

use crate::model::Name;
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
    pub(crate) replication: Option<u32>,
}

impl CreateTopic {
    /// A topic with this many partitions. The count never changes.
    pub fn new(name: impl AsRef<str>, partitions: u32) -> Self {
        Self {
            topic: Name::new(name),
            partitions,
            budget: None,
            drop_oldest: false,
            max_age: None,
            replication: None,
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

    /// How many copies of each partition Kafka keeps; by default, as many as the cluster chooses.
    /// The embedded broker ignores it.
    pub fn replication(self, copies: u32) -> Self {
        Self { replication: Some(copies), ..self }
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
