//! Moving a group, and looking first at what that would do.

use crate::model::Name;
use crate::model::position::{PartitionMove, Position, SeekReport, SeekTarget};
use crate::model::topic::TopicRef;

replies! {
    Seek => SeekReport,
    PreviewSeek => SeekPreview,
}

/// Moves a group back to replay records, or forward to skip them. The reply says what it did.
///
/// It works while consumers run. By the time of the reply the records are held back from
/// eviction, and no handler starts at the old position. Handlers that are running finish first,
/// and their commits are ignored. If one partition cannot be moved, none is.
///
/// A group with keyed state cannot go back: that gives [`Error::StatefulRewind`](crate::Error::StatefulRewind),
/// and so does its preview.
///
/// A group that does not exist gives [`Error::UnknownGroup`](crate::Error::UnknownGroup). To place
/// a new one, send [`RegisterGroup`](crate::RegisterGroup) first, or start its consumer with
/// [`start_from`](crate::ConsumerBuilder::start_from).
#[derive(Debug, Clone)]
#[must_use]
pub struct Seek {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) to: SeekTarget,
    pub(crate) partition: Option<u32>,
}

impl Seek {
    /// Moves `group` to `position` on every partition.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>, position: Position) -> Self {
        let (topic, group) = (topic.topic_name(), Name::new(group));
        Self { topic, group, to: SeekTarget::Position(position), partition: None }
    }

    /// Moves a group to the partitions and offsets of a preview.
    pub(crate) fn exact(
        topic: &str,
        group: &str,
        incarnation: u64,
        moves: Vec<PartitionMove>,
    ) -> Self {
        let partition = moves.first().filter(|_| moves.len() == 1).map(|only| only.partition);
        let to = SeekTarget::Previewed { incarnation, moves };
        Self { topic: topic.into(), group: group.into(), to, partition }
    }

    /// Moves it on this partition alone.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Asks what this seek would replay and skip, and moves nothing.
    ///
    /// ```
    /// # async fn rewind(broker: actix::Addr<partix::Broker>, at: std::time::SystemTime) -> Result<(), partix::Error> {
    /// use partix::{Position, Seek};
    ///
    /// let preview = broker.send(Seek::new("orders", "billing", Position::Time(at)).preview()).await??;
    /// if preview.skipped() == 0 {
    ///     let done = broker.send(preview.seek()).await??;
    ///     println!("{} records to replay", done.replayed());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn preview(self) -> PreviewSeek {
        PreviewSeek(self)
    }
}

/// Asks what a [`Seek`] would do. Make one with [`Seek::preview`].
#[derive(Debug, Clone)]
#[must_use]
pub struct PreviewSeek(pub(crate) Seek);

/// What a seek would do. It counts offsets, so where the log has holes the counts are upper bounds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeekPreview {
    /// The topic.
    pub topic: String,
    /// The group.
    pub group: String,
    /// The partitions that it covers, in order.
    pub partitions: Vec<PartitionMove>,
    pub(crate) incarnation: u64,
}

impl SeekPreview {
    /// How many records the group would handle again.
    pub fn replayed(&self) -> u64 {
        self.partitions.iter().map(PartitionMove::replayed).sum()
    }

    /// How many records the group would never handle.
    pub fn skipped(&self) -> u64 {
        self.partitions.iter().map(PartitionMove::skipped).sum()
    }

    /// The seek to just these offsets, so that it skips nothing that has arrived since. Where the
    /// preview replays nothing, a group that has read on past the offset stays where it is. It fails
    /// if the group is gone, or the topic is a new one.
    pub fn seek(&self) -> Seek {
        Seek::exact(&self.topic, &self.group, self.incarnation, self.partitions.clone())
    }
}
