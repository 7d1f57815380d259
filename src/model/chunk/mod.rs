//! Records packed into one buffer.

mod run;

use std::ops::Range;

use prefetch_index::prefetch_index;
use smallvec::{SmallVec, smallvec};

pub(crate) use self::run::{ReadSize, Run, Runs, SharedChunk};
use super::headers::{self, field_length, take_field};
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
