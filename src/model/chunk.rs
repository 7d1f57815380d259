//! Records packed into one buffer, and shared views of them.

use std::ops::Range;
use std::sync::Arc;

use super::headers::{push_field, take_field};
use super::record::Record;
use super::time::Millis;

/// The most bytes that one record or batch may have. It keeps every position within a `u32`.
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 30;

const UNSTAMPED: Millis = Millis::MIN;

/// A tombstone flag and the key's length.
const PREFIX_BYTES: usize = 5;

/// The contents of one record, borrowed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Parts<'a> {
    pub(crate) key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [u8],
    /// `None` leaves it to the log.
    pub(crate) timestamp: Option<Millis>,
}

impl Parts<'_> {
    /// The memory the record takes in a chunk, index included.
    #[inline]
    pub(crate) fn cost(&self) -> usize {
        let prefix = if self.is_bare() { 0 } else { PREFIX_BYTES };
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        size_of::<Entry>() + prefix + length(self.key) + self.headers.len() + length(self.value)
    }

    /// A record that is only a value is stored with no prefix.
    #[inline]
    pub(super) fn is_bare(&self) -> bool {
        self.key.is_none() && self.headers.is_empty() && self.value.is_some()
    }
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    value_start: u32,
    end: u32,
    timestamp: Millis,
}

/// Records end to end in one buffer, with an index. A chunk knows no offsets, so a log can take
/// over the very chunk that a producer packed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    index: Vec<Entry>,
}

impl Chunk {
    /// An empty chunk with room for `records` that cost `cost` in all.
    pub fn with_capacity(records: usize, cost: usize) -> Self {
        let bytes = cost.saturating_sub(records * size_of::<Entry>());
        Self { bytes: Vec::with_capacity(bytes), index: Vec::with_capacity(records) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    #[inline]
    pub fn cost(&self) -> usize {
        self.bytes.len() + size_of_val(self.index.as_slice())
    }

    #[inline(always)]
    pub fn push(&mut self, parts: Parts<'_>) {
        if !parts.is_bare() {
            self.bytes.push(parts.value.is_none().into());
            push_field(&mut self.bytes, parts.key);
            self.bytes.extend_from_slice(parts.headers);
        }
        let value_start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(parts.value.unwrap_or_default());
        let timestamp = parts.timestamp.unwrap_or(UNSTAMPED);
        self.index.push(Entry { value_start, end: self.bytes.len() as u32, timestamp });
    }

    #[inline]
    pub fn value(&self, slot: usize) -> &[u8] {
        let entry = &self.index[slot];
        &self.bytes[entry.value_start as usize..entry.end as usize]
    }

    #[inline]
    pub fn parts(&self, slot: usize) -> Parts<'_> {
        let entry = &self.index[slot];
        let mut parts = Parts {
            value: Some(self.value(slot)),
            timestamp: Some(entry.timestamp).filter(|&millis| millis != UNSTAMPED),
            ..Parts::default()
        };
        let prefix = &self.bytes[self.start_of(slot)..entry.value_start as usize];
        if let Some((&tombstone, mut rest)) = prefix.split_first() {
            parts.key = take_field(&mut rest).flatten();
            parts.headers = rest;
            parts.value = parts.value.filter(|_| tombstone == 0);
        }
        parts
    }

    pub fn iter(&self) -> impl Iterator<Item = Parts<'_>> {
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

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.index.clear();
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.index.shrink_to_fit();
    }

    #[inline]
    fn start_of(&self, slot: usize) -> usize {
        slot.checked_sub(1).map_or(0, |before| self.index[before].end as usize)
    }

    #[inline]
    fn cost_of(&self, slots: Range<usize>) -> usize {
        self.start_of(slots.end) - self.start_of(slots.start) + slots.len() * size_of::<Entry>()
    }
}

/// A view of records that follow one another in a chunk and have consecutive offsets.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    chunk: Arc<Chunk>,
    slots: Range<usize>,
    offset: u64,
}

impl Run {
    pub fn single(chunk: Arc<Chunk>, slot: usize, offset: u64) -> Self {
        Self { chunk, slots: slot..slot + 1, offset }
    }

    /// The whole of `chunk`, its first record at `offset`.
    #[inline]
    pub fn new(chunk: Arc<Chunk>, offset: u64) -> Self {
        Self { slots: 0..chunk.len(), chunk, offset }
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
    pub fn cost(&self) -> usize {
        self.chunk.cost_of(self.slots.clone())
    }

    /// How many records from the front it takes to reach `cost`; all of them if that is too few.
    pub fn count_costing(&self, cost: usize) -> usize {
        let first = self.slots.start;
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.chunk.cost_of(first..first + middle) < cost {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Drops up to `count` records from the front.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        let count = count.min(self.len());
        self.slots.start += count;
        self.offset += count as u64;
    }

    /// Keeps at most the first `count` records.
    pub fn truncate(&mut self, count: usize) {
        self.slots.end = self.slots.start + count.min(self.len());
    }

    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let Chunk { bytes, index } = &*self.chunk;
        index[self.slots.clone()]
            .iter()
            .map(|entry| &bytes[entry.value_start as usize..entry.end as usize])
    }

    pub fn parts(&self) -> impl Iterator<Item = Parts<'_>> {
        self.slots.clone().map(|slot| self.chunk.parts(slot))
    }

    #[inline]
    pub fn records(&self, partition: u32) -> impl Iterator<Item = Record> {
        (0..self.len()).map(move |nth| self.record(partition, nth))
    }

    #[inline(always)]
    pub fn record(&self, partition: u32, nth: usize) -> Record {
        Record::new(
            self.chunk.clone(),
            (self.slots.start + nth) as u32,
            partition,
            self.offset + nth as u64,
        )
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
            let parts = Parts { key, value, ..Parts::default() };
            let before = chunk.cost();
            chunk.push(parts);
            assert_eq!(chunk.parts(chunk.len() - 1), parts);
            assert_eq!(chunk.cost() - before, parts.cost());
        }
    }

    #[test]
    fn counting_by_cost_rounds_up_to_whole_records() {
        let parts = Parts { value: Some(&[0; 84]), ..Parts::default() };
        let mut chunk = Chunk::default();
        (0..6).for_each(|_| chunk.push(parts));
        let mut run = Run::new(Arc::new(chunk), 10);
        run.advance(1);
        let counts = [0, 1, 100, 101, 500, 501].map(|cost| run.count_costing(cost));
        assert_eq!(counts, [0, 1, 1, 2, 5, 5]);
    }
}
