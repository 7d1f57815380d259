//! Records packed into one buffer, and shared views of them.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use prefetch_index::prefetch_index;
use smallvec::{SmallVec, smallvec};

use super::Name;
use super::headers::{self, field_length, take_field};
use super::position::MessageId;
use super::record::Record;
use super::time::Millis;

/// The most bytes that one record or batch may have. It keeps every position within a `u32`.
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 30;

/// A log keeps no larger chunk, short of a single record, since a chunk stays in memory until the
/// last of its records is evicted.
const LARGEST_KEPT_BYTES: usize = 256 << 10;

const UNSTAMPED: Millis = Millis::MIN;

/// A tombstone flag and the key's length.
const PREFIX_BYTES: usize = 5;

/// The contents of one record, borrowed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RecordParts<'a> {
    pub(crate) key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [u8],
    /// `None` leaves it to the log.
    pub(crate) timestamp: Option<Millis>,
}

impl RecordParts<'_> {
    /// The memory the record takes in a chunk, index included.
    #[inline]
    pub(crate) fn stored_size(&self) -> usize {
        let prefix = if self.is_bare() { 0 } else { PREFIX_BYTES };
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        size_of::<IndexEntry>()
            + prefix
            + length(self.key)
            + self.headers.len()
            + length(self.value)
    }

    pub(crate) fn is_dead_letter(&self) -> bool {
        headers::last(self.headers, headers::LETTER_GROUP).is_some()
    }

    /// A record that is only a value is stored with no prefix.
    #[inline]
    pub(super) fn is_bare(&self) -> bool {
        self.key.is_none() && self.headers.is_empty() && self.value.is_some()
    }
}

#[derive(Debug, Clone, Copy)]
struct IndexEntry {
    value_start: u32,
    end: u32,
    timestamp: Millis,
}

/// Records end to end in one buffer, with an index. A chunk knows no offsets, so a log can take
/// over the very chunk that a producer packed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    index: Vec<IndexEntry>,
    has_headers: bool,
}

pub(crate) type Chunks = SmallVec<[Chunk; 1]>;

impl Chunk {
    /// A chunk of exactly the size of these records.
    pub fn of<'a>(records: impl Iterator<Item = RecordParts<'a>> + Clone) -> Self {
        let sum = |(count, stored_size), record: RecordParts| {
            (count + 1, stored_size + record.stored_size())
        };
        let (count, stored_size) = records.clone().fold((0, 0), sum);
        let mut chunk = Self::with_capacity(count, stored_size);
        records.for_each(|record| chunk.push(record));
        chunk
    }

    /// A copy of these runs, of exactly their size.
    pub fn of_runs<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Self {
        let count = runs.clone().map(Run::len).sum();
        let mut chunk = Self::with_capacity(count, runs.clone().map(Run::stored_size).sum());
        runs.for_each(|run| chunk.extend_from(&run.chunk, run.slots.clone()));
        chunk
    }

    /// A chunk of one record that is only a value, which is not copied.
    pub fn of_value(value: Vec<u8>, timestamp: Option<Millis>) -> Self {
        let timestamp = timestamp.unwrap_or(UNSTAMPED);
        Self {
            index: vec![IndexEntry { value_start: 0, end: value.len() as u32, timestamp }],
            bytes: value,
            has_headers: false,
        }
    }

    /// Itself if a log can keep it as it is, or else a copy in several chunks.
    pub fn into_kept_size(self) -> Chunks {
        if self.stored_size() <= LARGEST_KEPT_BYTES || self.len() == 1 {
            return smallvec![self];
        }
        self.copy_to_kept_size(0..self.len())
    }

    /// Copies the records in `slots`, once, into chunks that a log can keep as they are.
    pub fn copy_to_kept_size(&self, mut slots: impl Iterator<Item = usize> + Clone) -> Chunks {
        let mut chunks = Chunks::new();
        loop {
            let (mut count, mut stored_size) = (0, 0);
            for more in slots.clone().map(|slot| self.stored_size_of(slot..slot + 1)) {
                if count > 0 && stored_size + more > LARGEST_KEPT_BYTES {
                    break;
                }
                (count, stored_size) = (count + 1, stored_size + more);
            }
            if count == 0 {
                return chunks;
            }
            let mut chunk = Self::with_capacity(count, stored_size);
            slots.by_ref().take(count).for_each(|slot| chunk.push(self.parts(slot)));
            chunks.push(chunk);
        }
    }

    /// An empty chunk with room for `records` that take `stored_size` bytes in all.
    pub fn with_capacity(records: usize, stored_size: usize) -> Self {
        let bytes = stored_size.saturating_sub(records * size_of::<IndexEntry>());
        Self {
            bytes: Vec::with_capacity(bytes),
            index: Vec::with_capacity(records),
            has_headers: false,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// Spares most chunks a search for idempotency keys and traces.
    #[inline]
    pub fn has_headers(&self) -> bool {
        self.has_headers
    }

    #[inline]
    pub fn stored_size(&self) -> usize {
        self.bytes.len() + size_of_val(self.index.as_slice())
    }

    /// The memory that its buffers take.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.index.capacity() * size_of::<IndexEntry>()
    }

    #[inline(always)]
    pub fn push(&mut self, parts: RecordParts<'_>) {
        if !parts.is_bare() {
            let [a, b, c, d] = field_length(parts.key);
            self.bytes.extend_from_slice(&[parts.value.is_none().into(), a, b, c, d]);
            self.bytes.extend_from_slice(parts.key.unwrap_or_default());
            if !parts.headers.is_empty() {
                self.bytes.extend_from_slice(parts.headers);
                self.has_headers = true;
            }
        }
        let value_start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(parts.value.unwrap_or_default());
        let timestamp = parts.timestamp.unwrap_or(UNSTAMPED);
        self.index.push(IndexEntry { value_start, end: self.bytes.len() as u32, timestamp });
    }

    /// Adds a copy of the records of `other` in `slots`.
    pub fn extend_from(&mut self, other: &Self, slots: Range<usize>) {
        let (start, end) = (other.start_of(slots.start), other.start_of(slots.end));
        let shift = (self.bytes.len() as u32).wrapping_sub(start as u32);
        self.bytes.extend_from_slice(&other.bytes[start..end]);
        self.index.extend(other.index[slots.clone()].iter().map(|entry| IndexEntry {
            value_start: entry.value_start.wrapping_add(shift),
            end: entry.end.wrapping_add(shift),
            timestamp: entry.timestamp,
        }));
        if other.has_headers && !self.has_headers {
            self.has_headers = slots.into_iter().any(|slot| !other.parts(slot).headers.is_empty());
        }
    }

    /// Has the processor fetch the memory that the next small record will be written to.
    #[inline(always)]
    pub fn prefetch_room(&self) {
        for line in 1..=3 {
            prefetch_index(&self.bytes, self.bytes.len() + 64 * line);
        }
        prefetch_index(&self.index, self.index.len() + 4);
    }

    #[inline]
    pub fn value(&self, slot: usize) -> &[u8] {
        let entry = &self.index[slot];
        &self.bytes[entry.value_start as usize..entry.end as usize]
    }

    #[inline]
    pub fn key(&self, slot: usize) -> Option<&[u8]> {
        let prefix = &self.bytes[self.start_of(slot)..self.index[slot].value_start as usize];
        take_field(&mut prefix.get(1..)?).flatten()
    }

    #[inline]
    pub fn parts(&self, slot: usize) -> RecordParts<'_> {
        let entry = &self.index[slot];
        let mut parts = RecordParts {
            value: Some(self.value(slot)),
            timestamp: Some(entry.timestamp).filter(|&millis| millis != UNSTAMPED),
            ..RecordParts::default()
        };
        let prefix = &self.bytes[self.start_of(slot)..entry.value_start as usize];
        if let Some((&tombstone, mut rest)) = prefix.split_first() {
            parts.key = take_field(&mut rest).flatten();
            parts.headers = rest;
            parts.value = parts.value.filter(|_| tombstone == 0);
        }
        parts
    }

    pub fn iter(&self) -> impl Iterator<Item = RecordParts<'_>> {
        (0..self.len()).map(|slot| self.parts(slot))
    }

    /// Gives `now` to every record with no timestamp, and returns the latest timestamp of all.
    pub fn stamp(&mut self, now: Millis) -> Millis {
        self.index.iter_mut().fold(Millis::MIN, |latest, entry| {
            if entry.timestamp == UNSTAMPED {
                entry.timestamp = now;
            }
            latest.max(entry.timestamp)
        })
    }

    /// Gives `now` to every record.
    pub fn restamp(&mut self, now: Millis) {
        self.index.iter_mut().for_each(|entry| entry.timestamp = now);
    }

    /// Those of the records that have one.
    pub fn timestamps(&self) -> impl Iterator<Item = Millis> {
        self.index.iter().map(|entry| entry.timestamp).filter(|&millis| millis != UNSTAMPED)
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.index.clear();
        self.has_headers = false;
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.index.shrink_to_fit();
    }

    #[inline]
    fn start_of(&self, slot: usize) -> usize {
        slot.checked_sub(1).map_or(0, |before| self.index[before].end as usize)
    }

    /// How many records from the front of `slots` it takes to reach `stored_size`; all if that is too few.
    pub fn count_to_reach(&self, slots: Range<usize>, stored_size: usize) -> usize {
        let (mut low, mut high) = (0, slots.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.stored_size_of(slots.start..slots.start + middle) < stored_size {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    #[inline]
    pub fn stored_size_of(&self, slots: Range<usize>) -> usize {
        self.start_of(slots.end) - self.start_of(slots.start)
            + slots.len() * size_of::<IndexEntry>()
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_empty_and_filled_fields_stay_distinct_and_cost_what_was_promised() {
        let fields = [None, Some(&b""[..]), Some(&b"filled"[..])];
        let mut chunk = Chunk::default();
        for (key, value) in fields.iter().flat_map(|&key| fields.map(|value| (key, value))) {
            let parts = RecordParts { key, value, ..RecordParts::default() };
            let before = chunk.stored_size();
            chunk.push(parts);
            assert_eq!(chunk.parts(chunk.len() - 1), parts);
            assert_eq!(chunk.stored_size() - before, parts.stored_size());
        }
    }

    #[test]
    fn a_large_chunk_is_cut_into_full_ones_with_the_same_records() {
        let values = [100_000, 100_000, 62_091, 0, 300_000, 5].map(|size| vec![size as u8; size]);
        let record = |value| RecordParts { value: Some(value), ..RecordParts::default() };
        let mut records = values.each_ref().map(|value| record(value));
        records[0].key = Some(b"");
        records[5].headers = b"h";
        let chunks = Chunk::of(records.into_iter()).into_kept_size();
        assert_eq!(chunks[0].stored_size(), LARGEST_KEPT_BYTES);
        let shapes = Vec::from_iter(chunks.iter().map(|it| (it.len(), it.has_headers())));
        assert_eq!(shapes, [(3, false), (1, false), (1, false), (1, true)]);
        assert!(chunks.iter().flat_map(Chunk::iter).eq(records));
    }

    #[test]
    fn any_stretch_of_a_chunk_is_copied_as_it_is_to_the_end_of_another() {
        let value = RecordParts { value: Some(b"value"), ..RecordParts::default() };
        let records = [
            RecordParts { key: Some(b"key"), timestamp: Some(7), ..value },
            value,
            RecordParts { headers: b"h", ..value },
            RecordParts::default(),
        ];
        let all = Chunk::of(records.into_iter());
        for slots in (0..=4).flat_map(|start| (start..=4).map(move |end| start..end)) {
            let mut chunk = Chunk::of([value].into_iter());
            chunk.extend_from(&all, slots.clone());
            assert!(chunk.iter().eq([value].into_iter().chain(records[slots.clone()].to_vec())));
            assert_eq!(chunk.has_headers(), slots.contains(&2));
        }
    }

    #[test]
    fn counting_by_cost_rounds_up_to_whole_records() {
        let parts = RecordParts { value: Some(&[0; 84]), ..RecordParts::default() };
        let mut chunk = Chunk::default();
        (0..6).for_each(|_| chunk.push(parts));
        let counts =
            [0, 1, 100, 101, 500, 501].map(|stored_size| chunk.count_to_reach(1..6, stored_size));
        assert_eq!(counts, [0, 1, 1, 2, 5, 5]);
    }
}
