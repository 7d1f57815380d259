//! Records as readers see them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use super::chunk::{RecordParts, Run, SharedChunk};
use super::codec::{Format, Raw};
use super::error::Error;
use super::gap::Gap;
use super::position::{LogVersion, MessageId};
use super::{headers, time};

/// One record of a partition.
///
/// It is a view of the log's own memory, so a clone copies no payload. It also keeps its
/// neighbours alive, up to 256 KiB of them: copy out what you mean to keep for long.
#[derive(Clone)]
pub struct Record {
    chunk: Arc<SharedChunk>,
    slot: u32,
    partition: u32,
    offset: u64,
}

impl Record {
    #[inline]
    pub(crate) fn new(chunk: Arc<SharedChunk>, slot: u32, partition: u32, offset: u64) -> Self {
        Self { chunk, slot, partition, offset }
    }

    /// The partition it is in.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Its own offset. To commit past it, commit this plus one.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Its partition and offset together.
    pub fn id(&self) -> MessageId {
        MessageId::new(self.partition, self.offset)
    }

    /// Its key. A missing key is `None`; an empty one is `Some(&[])`.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.chunk.key(self.slot as usize)
    }

    /// Its value, which is empty for a tombstone.
    #[inline]
    pub fn value(&self) -> &[u8] {
        self.chunk.value(self.slot as usize)
    }

    /// Whether it has no value at all, as opposed to an empty one.
    pub fn is_tombstone(&self) -> bool {
        self.parts().value.is_none()
    }

    /// The time its publisher gave it, or else the time it was appended, to the millisecond.
    /// An embedded broker's clock follows tokio's when that is paused.
    /// The line protocol carries none, so a line reader's records have the Unix epoch.
    pub fn timestamp(&self) -> SystemTime {
        time::from_millis(self.parts().timestamp.unwrap_or(0))
    }

    /// Its headers in the order they were added. A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        headers::iter(self.parts().headers).map(|(name, value)| (name, value.unwrap_or_default()))
    }

    /// The value of the last header called `name`.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        headers::last(self.parts().headers, name)
    }

    #[inline]
    pub(crate) fn parts(&self) -> RecordParts<'_> {
        self.chunk.parts(self.slot as usize)
    }

    /// As [`Run::topic`].
    pub(crate) fn labelled_topic(&self) -> &str {
        self.chunk.topic.get().map_or("", |topic| topic.as_str())
    }

    pub(crate) fn into_run(self) -> Run {
        Run::single(self.chunk, self.slot as usize, self.offset)
    }
}

/// Leaves the payload out, so that logging a record leaks nothing.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("partition", &self.partition)
            .field("offset", &self.offset)
            .field("value_bytes", &self.value().len())
            .finish_non_exhaustive()
    }
}

/// The answer to a read: records of one partition, in offset order.
pub struct Records<T = Raw> {
    records: Vec<Record>,
    next_offset: u64,
    gap: Gap,
    /// Set by a back end whose logs can change under a reader.
    pub(crate) log: Option<LogVersion>,
    /// The first offset that it passed which compaction has removed, where that waits for no reader.
    pub(crate) first_removed: Option<u64>,
    format: Format<T>,
}

impl Records {
    pub(crate) fn new(records: Vec<Record>, next_offset: u64) -> Self {
        Self {
            records,
            next_offset,
            gap: Gap::default(),
            log: None,
            first_removed: None,
            format: Format::RAW,
        }
    }

    /// Adds to any gap that it has.
    pub(crate) fn with_gap(self, gap: impl Into<Gap>) -> Self {
        Self { gap: self.gap.joined(gap.into()), ..self }
    }

    /// Leaves out the records from `next_offset` on, which is then where to go on.
    pub(crate) fn ending_at(mut self, next_offset: u64) -> Self {
        self.records.truncate(self.records.partition_point(|record| record.offset() < next_offset));
        Self { next_offset, ..self }
    }

    pub(crate) fn with_format<T>(self, format: Format<T>) -> Records<T> {
        let Self { records, next_offset, gap, log, first_removed, .. } = self;
        Records { records, next_offset, gap, log, first_removed, format }
    }
}

impl<T: 'static> Records<T> {
    /// How many records there are.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The records, oldest first.
    pub fn iter(&self) -> std::slice::Iter<'_, Record> {
        self.records.iter()
    }

    /// The value of each record, decoded as the [`Topic`](crate::Topic) declares.
    pub fn payloads(&self) -> impl Iterator<Item = Result<T, Error>> {
        self.iter().map(|record| self.format.decode(|| record.value()))
    }

    /// The offset to read next, which is also the one to commit once these are handled.
    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    /// The offsets that were evicted before the group read them, if it missed any.
    pub fn gap(&self) -> Option<Range<u64>> {
        self.gap.offsets()
    }
}

impl<T> Clone for Records<T> {
    fn clone(&self) -> Self {
        let Self { records, next_offset, gap, log, first_removed, format } = self;
        Self {
            records: records.clone(),
            next_offset: *next_offset,
            gap: *gap,
            log: *log,
            first_removed: *first_removed,
            format: format.clone(),
        }
    }
}

impl<T> fmt::Debug for Records<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records")
            .field("len", &self.records.len())
            .field("next_offset", &self.next_offset)
            .field("gap", &self.gap.offsets())
            .finish_non_exhaustive()
    }
}

impl<T> IntoIterator for Records<T> {
    type Item = Record;
    type IntoIter = std::vec::IntoIter<Record>;

    fn into_iter(self) -> Self::IntoIter {
        self.records.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Records<T> {
    type Item = &'a Record;
    type IntoIter = std::slice::Iter<'a, Record>;

    fn into_iter(self) -> Self::IntoIter {
        self.records.iter()
    }
}
