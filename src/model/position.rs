//! Places in a partition.

use std::fmt;
use std::time::SystemTime;

/// Where a record was stored. It prints as `p<partition>:<offset>`, such as `p0:12`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    partition: u32,
    offset: u64,
}

impl MessageId {
    pub(crate) fn new(partition: u32, offset: u64) -> Self {
        Self { partition, offset }
    }

    /// The id of the record `count` places further on.
    pub(crate) fn plus(self, count: usize) -> Self {
        Self::new(self.partition, self.offset + count as u64)
    }

    /// The record's partition.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The record's own offset.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}:{}", self.partition, self.offset)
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

/// The offsets a partition holds: from `earliest` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub earliest: u64,
    pub end: u64,
}

impl Bounds {
    /// Whether a reader can stand at `offset`.
    pub fn admits(&self, offset: u64) -> bool {
        (self.earliest..=self.end).contains(&offset)
    }
}
