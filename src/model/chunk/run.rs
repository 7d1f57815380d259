//! Shared views of a chunk's records, which is what reads hand out.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{Chunk, RecordParts};
use crate::model::Name;
use crate::model::position::MessageId;
use crate::model::record::Record;

/// A chunk that readers have views of.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedChunk {
    pub records: Chunk,
    /// The first consumer to take it in sets this. So a delivery knows its topic at no cost of its own.
    pub topic: OnceLock<Name>,
}

impl Deref for SharedChunk {
    type Target = Chunk;

    #[inline]
    fn deref(&self) -> &Chunk {
        &self.records
    }
}

/// A view of records that follow one another in a chunk and have consecutive offsets.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    chunk: Arc<SharedChunk>,
    slots: Range<usize>,
    offset: u64,
}

pub(crate) type Runs = SmallVec<[Run; 1]>;

/// How much one read may return. It stops after the record that brings it to `bytes`, so it always
/// gets further, however large that record is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReadSize {
    pub records: usize,
    pub bytes: usize,
}

impl ReadSize {
    /// This many records, bounded in bytes only by what a topic can hold.
    pub fn records(records: usize) -> Self {
        Self { records, bytes: usize::MAX }
    }

    pub fn is_used_up(&self) -> bool {
        self.records == 0 || self.bytes == 0
    }

    /// Cuts `run` to what is left of this size, and counts it.
    pub fn take_from(&mut self, run: &mut Run) {
        run.truncate(self.records);
        if run.stored_size() > self.bytes {
            run.truncate(run.chunk.count_to_reach(run.slots.clone(), self.bytes));
        }
        self.records -= run.len();
        self.bytes = self.bytes.saturating_sub(run.stored_size());
    }
}

impl Run {
    pub fn single(chunk: Arc<SharedChunk>, slot: usize, offset: u64) -> Self {
        Self { chunk, slots: slot..slot + 1, offset }
    }

    /// The whole of `chunk`, its first record at `offset`.
    pub fn new(records: Chunk, offset: u64) -> Self {
        let slots = 0..records.len();
        Self { chunk: Arc::new(SharedChunk { records, topic: OnceLock::new() }), slots, offset }
    }

    /// Says which topic its records are of.
    #[inline]
    pub fn label(&self, topic: &Name) {
        self.chunk.topic.get_or_init(|| topic.clone());
    }

    /// It is empty until the run is [labelled](Self::label).
    pub fn topic(&self) -> &str {
        self.chunk.topic.get().map_or("", Name::as_str)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The offset after the last record.
    #[inline]
    pub fn end(&self) -> u64 {
        self.offset + self.len() as u64
    }

    #[inline]
    pub fn stored_size(&self) -> usize {
        self.chunk.stored_size_of(self.slots.clone())
    }

    /// Drops up to `count` records from the front.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        let count = count.min(self.len());
        self.slots.start += count;
        self.offset += count as u64;
    }

    /// How much of its chunk it keeps in memory and has no use for.
    pub fn unused_size(&self) -> usize {
        self.chunk.stored_size() - self.stored_size()
    }

    /// A view of the records at these places in it, the first of them at `offset`.
    pub fn part(&self, places: Range<usize>, offset: u64) -> Self {
        let slots = self.slots.start + places.start..self.slots.start + places.end;
        Self { chunk: self.chunk.clone(), slots, offset }
    }

    /// Views of the stretches of records for which `keep` holds. It is given each offset and record.
    #[cfg(feature = "kafka")]
    pub fn kept(&self, mut keep: impl FnMut(u64, &RecordParts<'_>) -> bool, out: &mut Vec<Self>) {
        let first = out.len();
        for (offset, slot) in (self.offset..).zip(self.slots.clone()) {
            if keep(offset, &self.chunk.parts(slot)) {
                match out[first..].last_mut().filter(|last| last.end() == offset) {
                    Some(last) => last.slots.end += 1,
                    None => out.push(Self::single(self.chunk.clone(), slot, offset)),
                }
            }
        }
    }

    /// Copies `more` onto its end, if nothing else has a view of its chunk.
    pub fn try_extend(&mut self, more: &Chunk) -> bool {
        let Some(SharedChunk { records: chunk, .. }) = Arc::get_mut(&mut self.chunk) else {
            return false;
        };
        reserve_sparingly(&mut chunk.bytes, more.bytes.len());
        reserve_sparingly(&mut chunk.index, more.index.len());
        chunk.extend_from(more, 0..more.len());
        self.slots.end = chunk.len();
        true
    }

    /// Keeps at most the first `count` records.
    pub fn truncate(&mut self, count: usize) {
        self.slots.end = self.slots.start + count.min(self.len());
    }

    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let Chunk { bytes, index, .. } = &self.chunk.records;
        index[self.slots.clone()]
            .iter()
            .map(|entry| &bytes[entry.value_start as usize..entry.end as usize])
    }

    #[inline]
    pub fn parts(&self) -> impl Iterator<Item = RecordParts<'_>> + Clone {
        self.slots.clone().map(|slot| self.chunk.parts(slot))
    }

    pub fn records(&self, partition: u32) -> impl Iterator<Item = Record> {
        (0..self.len()).map(move |nth| self.record(partition, nth))
    }

    #[inline(always)]
    pub fn record(&self, partition: u32, nth: usize) -> Record {
        self.record_as(MessageId::new(partition, self.offset + nth as u64), nth)
    }

    #[inline(always)]
    pub fn record_as(&self, id: MessageId, nth: usize) -> Record {
        Record::new(
            self.chunk.clone(),
            (self.slots.start + nth) as u32,
            id.partition(),
            id.offset(),
        )
    }

    /// Much quicker than a look at them.
    #[inline]
    pub fn may_have_headers(&self) -> bool {
        self.chunk.has_headers()
    }

    pub fn first_key(&self) -> Option<&[u8]> {
        self.chunk.key(self.slots.start)
    }

    pub fn key(&self, nth: usize) -> Option<&[u8]> {
        self.chunk.key(self.slots.start + nth)
    }

    pub fn nth_parts(&self, nth: usize) -> RecordParts<'_> {
        self.chunk.parts(self.slots.start + nth)
    }

    pub fn nth_stored_size(&self, nth: usize) -> usize {
        let slot = self.slots.start + nth;
        self.chunk.stored_size_of(slot..slot + 1)
    }

    /// Takes its first record off, as a run of its own.
    pub fn take_first(&mut self) -> Self {
        let first = Self::single(self.chunk.clone(), self.slots.start, self.offset);
        self.advance(1);
        first
    }
}

/// Grows by a quarter and not twofold, since every partition has such room and no budget counts it.
fn reserve_sparingly<T>(buffer: &mut Vec<T>, more: usize) {
    if buffer.capacity() - buffer.len() < more {
        buffer.reserve_exact(more + buffer.len() / 4);
    }
}

impl Chunk {
    /// A copy of these runs, of exactly their size.
    pub fn of_runs<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Self {
        let count = runs.clone().map(Run::len).sum();
        let mut chunk = Self::with_capacity(count, runs.clone().map(Run::stored_size).sum());
        runs.for_each(|run| chunk.extend_from(&run.chunk, run.slots.clone()));
        chunk
    }
}
