//! One chunk of a log, with its records' offsets and what compaction has learnt of them.

use std::ops::Range;

use super::SMALL_BYTES;
use super::offsets::Offsets;
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run, Runs};
use crate::model::time::Millis;

/// The most that compaction packs into one segment. A read goes through its holes one by one, and
/// removing one record copies the rest.
const REPACKED: ReadSize = ReadSize { records: 1024, bytes: 64 << 10 };

/// Its contents are read only when they are asked for, since compaction mostly needs none of them.
#[derive(Clone, Copy)]
pub(in crate::embedded) struct HeldRecord<'a> {
    pub offset: u64,
    run: &'a Run,
    nth: usize,
    /// Whether it is known that its key has a newer record.
    pub is_superseded: bool,
}

impl<'a> HeldRecord<'a> {
    pub fn parts(&self) -> RecordParts<'a> {
        self.run.nth_parts(self.nth)
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        self.run.key(self.nth)
    }

    pub fn stored_size(&self) -> usize {
        self.run.nth_stored_size(self.nth)
    }
}

#[derive(Clone)]
pub(super) struct Segment {
    /// Its records end to end, as if there were no holes between them.
    records: Run,
    offsets: Offsets,
    /// A bit for each record, as far as any is set.
    superseded: Vec<u8>,
    /// Its latest timestamp, which lets a search by time skip it.
    latest: Millis,
}

impl Segment {
    /// The records have consecutive offsets from `offset` on.
    pub fn new(chunk: Chunk, offset: u64, latest: Millis) -> Self {
        let offsets = Offsets::without_holes(offset..offset + chunk.len() as u64);
        Self::at(offsets, chunk, latest)
    }

    /// One with no records, which only keeps a place. `offset` is the end of the one before it.
    pub fn vacant(offset: u64) -> Self {
        Self::new(Chunk::default(), offset, Millis::MIN)
    }

    pub fn is_vacant(&self) -> bool {
        self.records.is_empty()
    }

    /// One copy of neighbouring segments, in which no record is marked as superseded.
    pub fn join<'a>(segments: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let chunk = Chunk::of_runs(segments.clone().map(|it| &it.records));
        let offsets = Offsets::of(segments.clone().flat_map(|it| it.offsets.stretches()));
        Self::at(offsets, chunk, segments.map(|it| it.latest).max().unwrap_or(Millis::MIN))
    }

    /// Copies the records into segments of about `wanted_bytes`.
    pub fn repack(
        mut records: &[HeldRecord<'_>],
        wanted_bytes: usize,
    ) -> impl Iterator<Item = Self> {
        let most_bytes = wanted_bytes.clamp(SMALL_BYTES, REPACKED.bytes);
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fits = |record: &&HeldRecord<'_>| {
                bytes += record.stored_size();
                bytes <= most_bytes
            };
            let count = records.iter().take(REPACKED.records).take_while(fits).count();
            records.split_off(..count.max(1)).map(Self::of)
        })
    }

    fn of(records: &[HeldRecord<'_>]) -> Self {
        let bytes = records.iter().map(HeldRecord::stored_size).sum();
        let mut chunk = Chunk::with_capacity(records.len(), bytes);
        records.iter().for_each(|it| chunk.push(it.parts()));
        let offsets = Offsets::of(records.iter().map(|it| it.offset..it.offset + 1));
        let latest = chunk.timestamps().max();
        let mut segment = Self::at(offsets, chunk, latest.unwrap_or(Millis::MIN));
        for (nth, _) in records.iter().enumerate().filter(|(_, it)| it.is_superseded) {
            segment.mark_nth(nth);
        }
        segment
    }

    fn at(offsets: Offsets, chunk: Chunk, latest: Millis) -> Self {
        let records = Run::new(chunk, offsets.range.start);
        Self { records, offsets, superseded: Vec::new(), latest }
    }

    /// From its first record's offset to the one after its last's.
    pub fn range(&self) -> &Range<u64> {
        &self.offsets.range
    }

    pub fn size(&self) -> ReadSize {
        ReadSize { records: self.records.len(), bytes: self.records.stored_size() }
    }

    pub fn records(&self) -> impl Iterator<Item = HeldRecord<'_>> {
        self.offsets.stretches().flatten().enumerate().map(|(nth, offset)| {
            let bits = self.superseded.get(nth / 8);
            let is_superseded = bits.is_some_and(|bits| bits & (1 << (nth % 8)) != 0);
            HeldRecord { offset, run: &self.records, nth, is_superseded }
        })
    }

    /// Adds views of its records at `offsets`, as far as `size` allows.
    pub fn read(&self, offsets: &Range<u64>, size: &mut ReadSize, runs: &mut Runs) {
        let mut earlier_records = 0;
        for stretch in self.offsets.stretches() {
            if size.is_used_up() || stretch.start >= offsets.end {
                return;
            }
            let place = |offset: u64| earlier_records + (offset - stretch.start) as usize;
            let (start, end) = (stretch.start.max(offsets.start), stretch.end.min(offsets.end));
            if start < end {
                let mut run = self.records.part(place(start)..place(end), start);
                size.take_from(&mut run);
                runs.push(run);
            }
            earlier_records = place(stretch.end);
        }
    }

    /// The first offset whose timestamp is at or after `time`.
    pub fn find(&self, time: Millis) -> Option<u64> {
        if self.latest < time {
            return None;
        }
        self.records().find(|it| it.parts().timestamp >= Some(time)).map(|it| it.offset)
    }

    /// Copies `chunk` onto its end, if that is at `offset` and no reader has a view of it.
    pub fn try_extend(&mut self, offset: u64, chunk: &Chunk, latest: Millis) -> bool {
        let is_extended = self.offsets.range.end == offset && self.records.try_extend(chunk);
        if is_extended {
            self.offsets.range.end += chunk.len() as u64;
            self.latest = self.latest.max(latest);
        }
        is_extended
    }

    /// Drops its records below `offset`, which is below its end.
    pub fn evict(&mut self, offset: u64) {
        if offset <= self.offsets.range.start {
            return;
        }
        if self.offsets.has_holes() || !self.superseded.is_empty() {
            *self = Self::of(&Vec::from_iter(self.records().filter(|it| it.offset >= offset)));
            return;
        }
        self.records.advance((offset - self.offsets.range.start) as usize);
        self.offsets.range.start = offset;
        // Evicted records are no longer counted, so they may not keep much memory.
        if self.records.unused_size() > SMALL_BYTES.max(self.records.stored_size() / 4) {
            *self = Self::join(std::iter::once(&*self));
        }
    }

    /// Marks as superseded each record for which `is_superseded` holds.
    pub fn mark(&mut self, mut is_superseded: impl FnMut(HeldRecord<'_>) -> bool) {
        let found = self.records().filter(|&record| is_superseded(record));
        Vec::from_iter(found.map(|record| record.nth))
            .into_iter()
            .for_each(|nth| self.mark_nth(nth));
    }

    fn mark_nth(&mut self, nth: usize) {
        self.superseded.resize(self.records.len().div_ceil(8), 0);
        self.superseded[nth / 8] |= 1 << (nth % 8);
    }
}
