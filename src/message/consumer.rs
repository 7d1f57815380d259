//! Steering and watching consumers, and dealing with their dead letters.

use crate::model::Name;
use crate::model::report::{ConsumerInfo, Ending};
use crate::model::topic::TopicRef;

replies! {
    Pause => (),
    Resume => (),
    DescribeConsumer => ConsumerInfo,
    WhenEnded => Ending,
    ListConsumers => Vec<ConsumerInfo>,
    Redrive => u64,
    PurgeDeadLetters => u64,
}

/// Tells a consumer to start no more handlers. Those that are running finish and are committed,
/// and it keeps its partitions.
#[derive(Debug, Clone, Copy)]
pub struct Pause;

/// Undoes a [`Pause`].
#[derive(Debug, Clone, Copy)]
pub struct Resume;

/// Asks a consumer for a snapshot. It answers after it has ended, too.
#[derive(Debug, Clone, Copy)]
pub struct DescribeConsumer;

/// Waits for a consumer to end. The reply is why it did, or the error it failed with.
#[derive(Debug, Clone, Copy)]
pub struct WhenEnded;

/// Asks a broker for a snapshot of each consumer that runs on it in this process.
#[derive(Debug, Clone, Copy)]
pub struct ListConsumers;

/// Has a running consumer of a group put the group's dead letters through its handler again.
/// Send it to the broker. The reply comes at the end, and is how many letters there were.
///
/// The consumer reads the dead-letter topic up to its present end and commits there, so no other
/// group sees a record twice. A letter that fails again becomes a new one.
#[derive(Debug, Clone)]
pub struct Redrive {
    pub(crate) topic: Name,
    pub(crate) group: Name,
}

impl Redrive {
    /// Redrives what `group` gave up on while reading `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group) }
    }
}

/// Discards a group's dead letters, which frees their room, and ends any redrive of them.
/// Send it to the broker. The reply is how many records it passed over.
#[derive(Debug, Clone)]
#[must_use]
pub struct PurgeDeadLetters {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) dead_letter_topic: Option<Name>,
}

impl PurgeDeadLetters {
    /// Purges what `group` gave up on while reading `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group), dead_letter_topic: None }
    }

    /// Where they are, if that is not the default and no consumer of the group runs here to say.
    pub fn dead_letter_topic(self, topic: impl TopicRef) -> Self {
        Self { dead_letter_topic: Some(topic.topic_name()), ..self }
    }
}
