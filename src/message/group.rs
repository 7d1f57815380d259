//! Groups and their offsets. Every offset here means "the next one to read".

use std::time::Duration;

use crate::model::Name;
use crate::model::position::MessageId;
use crate::model::report::GroupInfo;
use crate::model::topic::TopicRef;

replies! {
    RegisterGroup => bool,
    ListGroups => Vec<String>,
    DescribeGroup => GroupInfo,
    DeleteGroup => (),
    Commit => (),
    Committed => u64,
    Lag => u64,
}

/// Makes a group count on every partition of a topic, so that records are kept until it commits
/// them. The reply is `false` if the group already existed.
///
/// A group also comes to exist by being used; it then counts on the partitions it has used.
#[derive(Debug, Clone)]
#[must_use]
pub struct RegisterGroup {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) hold_back: Option<bool>,
}

impl RegisterGroup {
    /// Registers `group` on `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group), hold_back: None }
    }

    /// With `false`, a full topic evicts records that this group has not committed, and tells it
    /// of the gap. The choice lasts until it is changed.
    pub fn hold_back(self, hold_back: bool) -> Self {
        Self { hold_back: Some(hold_back), ..self }
    }
}

/// Asks for the names of a topic's groups, sorted.
#[derive(Debug, Clone)]
pub struct ListGroups {
    pub(crate) topic: Name,
}

impl ListGroups {
    /// The groups of `topic`.
    pub fn new(topic: impl TopicRef) -> Self {
        Self { topic: topic.topic_name() }
    }
}

/// Asks for a group's members and for its offset and lag on each partition.
#[derive(Debug, Clone)]
pub struct DescribeGroup {
    pub(crate) topic: Name,
    pub(crate) group: Name,
}

impl DescribeGroup {
    /// Describes `group` on `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group) }
    }
}

/// Forgets a group's offsets on one topic. It is refused while the group has running consumers.
#[derive(Debug, Clone)]
pub struct DeleteGroup {
    pub(crate) topic: Name,
    pub(crate) group: Name,
}

impl DeleteGroup {
    /// Deletes `group` from `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group) }
    }
}

/// Saves the next offset that a group will read, which may be lower than before but not past the
/// end. It is refused while the group has running consumers, which commit for themselves.
#[derive(Debug, Clone)]
#[must_use]
pub struct Commit {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) partition: u32,
    pub(crate) offset: u64,
    pub(crate) from: Option<u64>,
}

impl Commit {
    /// Commits `offset`, which is one past the last record handled.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>, partition: u32, offset: u64) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group), partition, offset, from: None }
    }

    /// Commits only if the group still stands at `offset`, and fails with
    /// [`Error::Moved`](crate::Error::Moved) otherwise. So a [`Seek`](crate::Seek) made meanwhile is not undone.
    pub fn only_from(self, offset: u64) -> Self {
        Self { from: Some(offset), ..self }
    }
}

/// Asks for the next offset that a group will read: its last commit, or else the earliest offset
/// still held. Asking does not create the group.
#[derive(Debug, Clone)]
pub struct Committed {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) partition: u32,
}

impl Committed {
    /// The offset of `group` on one partition.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>, partition: u32) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group), partition }
    }
}

/// Asks how many records a group has yet to commit, over all partitions. Asking does not create
/// the group. It counts offsets, so where the log has holes it is an upper bound.
#[derive(Debug, Clone)]
pub struct Lag {
    pub(crate) topic: Name,
    pub(crate) group: Name,
}

impl Lag {
    /// The lag of `group` on `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group) }
    }
}

/// Waits until a group has committed past a record, in whichever process its consumers run.
///
/// The reply is `Ok` only if the record was handled, and otherwise
/// [`Error::NotHandled`](crate::Error::NotHandled). A repeat has the outcome of its first. If the group is a
/// [transform](crate::ConsumerBuilder::start_transform), `Ok` means that the record's outputs are stored,
/// and a [`Table::sync`](crate::Table::sync) takes them in.
///
/// The reply is [`Error::Timeout`](crate::Error::Timeout) if the wait runs out, and an error if
/// there is no such group.
#[derive(Debug, Clone)]
#[must_use]
pub struct WhenCommitted {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) id: MessageId,
    pub(crate) within: Duration,
}

replies!(WhenCommitted => ());

impl WhenCommitted {
    /// Waits up to 10 s for `group` to be past the record `id` of `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>, id: MessageId) -> Self {
        Self {
            topic: topic.topic_name(),
            group: Name::new(group),
            id,
            within: Duration::from_secs(10),
        }
    }

    /// Sets how long it waits.
    pub fn within(self, longest: Duration) -> Self {
        Self { within: longest, ..self }
    }
}
