//! Places in a partition.

use std::cmp;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use super::error::Error;

/// Where a record was stored. It prints as `p<partition>:<offset>`, such as `p0:12`, and parses from that.
#[derive(Clone, Copy)]
pub struct MessageId {
    partition: u32,
    offset: u64,
    is_repeat: bool,
}

impl MessageId {
    #[inline]
    pub(crate) fn new(partition: u32, offset: u64) -> Self {
        Self { partition, offset, is_repeat: false }
    }

    /// The same id, as the answer to a repeat.
    pub(crate) fn repeated(self) -> Self {
        Self { is_repeat: true, ..self }
    }

    /// The id of the record `count` places further on.
    pub(crate) fn plus(self, count: usize) -> Self {
        Self::new(self.partition, self.offset + count as u64)
    }

    /// The record's partition.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The record's own offset.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the publish that this id answers was a [repeat](crate::Publish::idempotency_key),
    /// which no handler gets. On Kafka that is known only if this broker stored the first.
    ///
    /// Ids are compared and displayed without it.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    fn place(&self) -> (u32, u64) {
        (self.partition, self.offset)
    }
}

impl PartialEq for MessageId {
    fn eq(&self, other: &Self) -> bool {
        self.place() == other.place()
    }
}

impl Eq for MessageId {}

impl PartialOrd for MessageId {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for MessageId {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.place().cmp(&other.place())
    }
}

impl Hash for MessageId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place().hash(state);
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offset, .. } = self;
        f.debug_struct("MessageId").field("partition", partition).field("offset", offset).finish()
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}:{}", self.partition, self.offset)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (partition, offset) = text.strip_prefix('p')?.split_once(':')?;
            Some(Self::new(partition.parse().ok()?, offset.parse().ok()?))
        };
        parse().ok_or_else(|| {
            Error::invalid_record("id", format!("{text:?} is not of the form p0:12"))
        })
    }
}

/// Where to read next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record still held.
    Earliest,
    /// The end: only records published from now on.
    Latest,
    /// This offset, which must still be held or be the end.
    Offset(u64),
    /// The first record whose timestamp is at or after this time, or else the end.
    Time(SystemTime),
}

/// Where a seek moves a group.
#[derive(Debug, Clone)]
pub(crate) enum SeekTarget {
    Position(Position),
    /// A move for each partition that the seek covers, in the topic of this incarnation.
    Previewed {
        incarnation: u64,
        moves: Vec<PartitionMove>,
    },
}

impl SeekTarget {
    /// Where the previewed `moves` lead, if they are those of `partitions`, given each one's bounds
    /// and the group's commit there. An offset that has been evicted since gives way to the earliest.
    pub fn fit(
        topic: &str,
        moves: &[PartitionMove],
        partitions: Range<u32>,
        now: impl IntoIterator<Item = (Bounds, Option<u64>)>,
    ) -> Result<Vec<u64>, Error> {
        if !moves.iter().map(|it| it.partition).eq(partitions) {
            return Err(Error::invalid(
                "seek",
                "it must name one partition, or all of them in order",
            ));
        }
        let fit = |(moved, (bounds, committed)): (&PartitionMove, (Bounds, Option<u64>))| {
            let to = bounds.start_read(topic, moved.partition, moved.to, IfEvicted::Skip)?;
            // The group may have read on, and a move that promised no replay must not cause one.
            Ok(committed.filter(|_| moved.replayed() == 0).map_or(to, |it| it.max(to)))
        };
        moves.iter().zip(now).map(fit).collect()
    }
}

/// What a [`Seek`](crate::Seek) did, by the commits that it replaced. A running group may have read on since
/// a preview. It counts offsets, so where the log has holes the counts are upper bounds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeekReport {
    /// The partitions that it covered, in order.
    pub partitions: Vec<PartitionMove>,
}

impl SeekReport {
    /// How many records the group will handle again.
    pub fn replayed(&self) -> u64 {
        self.partitions.iter().map(PartitionMove::replayed).sum()
    }

    /// How many uncommitted records the group has passed over.
    pub fn skipped(&self) -> u64 {
        self.partitions.iter().map(PartitionMove::skipped).sum()
    }
}

/// What a seek does on one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionMove {
    /// The partition.
    pub partition: u32,
    /// The offset that the group reads next without the seek.
    pub from: u64,
    /// The offset that it reads next after the seek.
    pub to: u64,
}

impl PartitionMove {
    /// What was evicted, below `earliest`, is neither replayed nor skipped.
    pub(crate) fn among_held(partition: u32, from: u64, to: u64, earliest: u64) -> Self {
        Self { partition, from: from.max(earliest), to: to.max(earliest) }
    }

    /// How many records the group handles again.
    pub fn replayed(&self) -> u64 {
        self.from.saturating_sub(self.to)
    }

    /// How many records the group passes over.
    pub fn skipped(&self) -> u64 {
        self.to.saturating_sub(self.from)
    }
}

/// The offsets a partition holds: from `earliest` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub earliest: u64,
    pub end: u64,
}

/// Which log an offset counts in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogVersion {
    /// Tells a topic from any other of its name.
    pub incarnation: u64,
    /// On Kafka, that of the partition's leader. A later leader may have a shorter log.
    pub epoch: Option<i32>,
}

/// Names one reader's hold on the records that it has not read. It is no group: it keeps records
/// from going, and never lets any go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PinId(u64);

impl PinId {
    pub fn new() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Ordering::Relaxed))
    }
}

/// What a read does if its offset was evicted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfEvicted {
    Fail,
    /// Go on from the earliest record, and report the gap.
    Skip,
}

/// Where a group begins in the partitions in which it has no commit.
#[derive(Debug, Clone, Default)]
pub(crate) struct Starts {
    /// One for each partition. Any beyond these begins at its earliest record.
    pub offsets: Arc<[u64]>,
    /// Whether the user named the offsets, so that no other will do.
    pub is_exact: bool,
}

impl Starts {
    pub fn in_partition(&self, topic: &str, partition: u32, bounds: Bounds) -> Result<u64, Error> {
        match self.offsets.get(partition as usize) {
            Some(&offset) if self.is_exact => {
                bounds.offset_at(topic, partition, Position::Offset(offset))
            }
            Some(&offset) => Ok(offset.min(bounds.end).max(bounds.earliest)),
            None => Ok(bounds.earliest),
        }
    }
}

impl Bounds {
    /// Whether a reader can stand at `offset`.
    pub fn admits(&self, offset: u64) -> bool {
        (self.earliest..=self.end).contains(&offset)
    }

    /// Where a read that asks for `offset` begins. What lies between the two is its gap.
    pub fn start_read(
        &self,
        topic: &str,
        partition: u32,
        offset: u64,
        if_evicted: IfEvicted,
    ) -> Result<u64, Error> {
        let start = if if_evicted == IfEvicted::Skip { offset.max(self.earliest) } else { offset };
        if self.admits(start) {
            Ok(start)
        } else {
            Err(Error::out_of_range(topic, partition, offset, *self))
        }
    }

    /// The offset that `position` means. For a time it is the end, unless a record is found before.
    pub fn offset_at(&self, topic: &str, partition: u32, position: Position) -> Result<u64, Error> {
        match position {
            Position::Earliest => Ok(self.earliest),
            Position::Latest | Position::Time(_) => Ok(self.end),
            Position::Offset(offset) => self.start_read(topic, partition, offset, IfEvicted::Fail),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_skips_to_the_earliest_record_if_asked_to_but_never_back_from_past_the_end() {
        let bounds = Bounds { earliest: 10, end: 20 };
        let starts =
            |rule| [3, 10, 20, 21].map(|offset| bounds.start_read("t", 0, offset, rule).ok());
        assert_eq!(starts(IfEvicted::Skip), [Some(10), Some(10), Some(20), None]);
        assert_eq!(starts(IfEvicted::Fail), [None, Some(10), Some(20), None]);
    }
}
