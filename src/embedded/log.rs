//! One partition's records, as a deque of segments. The log is told each record's offset, and there
//! may be holes between them.

mod ledger;
mod offsets;
mod segment;

use std::collections::VecDeque;
use std::ops::Range;

pub(super) use self::ledger::{ENTRY_BYTES, Ledger, LedgerChange};
pub(super) use self::segment::HeldRecord;
use self::segment::Segment;
use super::crash_point;
use crate::model::chunk::{Chunk, ReadSize, Runs};
use crate::model::time::Millis;

/// A smaller chunk has too much overhead to be kept as it is.
const SMALL_BYTES: usize = 4 << 10;

/// Small appends are added to the last chunk, or begin another if a reader has a view of that. This
/// tail is packed into one chunk at this many bytes, or this many chunks.
const TAIL_BYTES: usize = 32 << 10;
const TAIL_CHUNKS: usize = 128;

/// Compaction packs a smaller segment together with its neighbours.
const LEFTOVER_BYTES: usize = SMALL_BYTES / 2;

const SEGMENTS_PER_VACANT: usize = 16;

#[derive(Default)]
pub(super) struct Log {
    segments: VecDeque<Segment>,
    /// How many of the last segments are small and wait to be packed.
    tail_chunks: usize,
    tail_bytes: usize,
    /// At most this many of the segments are [vacant](Segment::vacant).
    vacant: usize,
    pub ledger: Ledger,
}

impl Log {
    /// Stores `chunk` from `offset` on, which is past all that the log has. Records with no
    /// timestamp get `now`.
    pub fn append(&mut self, offset: u64, mut chunk: Chunk, now: Millis) {
        let latest = chunk.stamp(now);
        let is_small = chunk.stored_size() < SMALL_BYTES;
        if !is_small || self.tail_bytes >= TAIL_BYTES || self.tail_chunks >= TAIL_CHUNKS {
            self.pack_tail();
        }
        crash_point("before a chunk is stored");
        if chunk.is_empty() {
            return;
        }
        if is_small {
            self.tail_bytes += chunk.stored_size();
        }
        if self.tail_chunks > 0
            && let Some(last) = self.segments.back_mut()
            && last.try_extend(offset, &chunk, latest)
        {
            return;
        }
        chunk.shrink_to_fit();
        self.segments.push_back(Segment::new(chunk, offset, latest));
        self.tail_chunks += usize::from(is_small);
    }

    /// Adds views of the first records at `offsets`, and takes what they come to from `size`.
    pub fn read_into(&self, offsets: Range<u64>, size: &mut ReadSize, runs: &mut Runs) {
        for segment in self.segments.range(self.first_past(offsets.start)..) {
            if size.is_used_up() || segment.range().start >= offsets.end {
                break;
            }
            segment.read(&offsets, size, runs);
        }
    }

    #[cfg(test)]
    pub fn read(&self, offset: u64, mut size: ReadSize) -> Runs {
        let mut runs = Runs::new();
        self.read_into(offset..u64::MAX, &mut size, &mut runs);
        runs
    }

    /// The first offset whose timestamp is at or after `time`.
    pub fn find(&self, time: Millis) -> Option<u64> {
        let record = self.segments.iter().find_map(|segment| segment.find(time));
        // As on Kafka, markers count.
        let mut earlier = self.ledger.entries_in(0..record.unwrap_or(u64::MAX));
        earlier.find(|it| it.ended_at >= Some(time)).map(|it| it.offsets.start).or(record)
    }

    /// Drops every record below `offset`.
    pub fn evict(&mut self, offset: u64) {
        while self.segments.pop_front_if(|first| first.range().end <= offset).is_some() {
            self.tail_chunks = self.tail_chunks.min(self.segments.len());
            crash_point("while chunks are dropped");
        }
        if let Some(first) = self.segments.front_mut() {
            first.evict(offset);
        }
        self.ledger.forget_below(offset, drop);
        self.release_spare_places();
    }

    /// The offset after its last record.
    pub fn end(&self) -> u64 {
        self.segments.back().map_or(0, |last| last.range().end)
    }

    /// The size of its records. It looks at every segment.
    #[cfg(test)]
    pub fn count_bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.size().bytes).sum()
    }

    /// Its records from `offset` on.
    pub fn records(&self, offset: u64) -> impl Iterator<Item = HeldRecord<'_>> {
        let records = self.segments.range(self.first_past(offset)..).flat_map(Segment::records);
        records.skip_while(move |record| record.offset < offset)
    }

    /// Goes through about `size` of the records at `offsets`, and marks those for which
    /// `is_superseded` holds. It is given hidden ones as superseded. Returns the offset that it has reached.
    pub fn mark(
        &mut self,
        offsets: Range<u64>,
        size: ReadSize,
        mut is_superseded: impl FnMut(&HeldRecord<'_>) -> bool,
    ) -> u64 {
        let (places, reached) = self.choose_step(&offsets, size);
        for segment in self.segments.range_mut(places) {
            segment.mark(|mut record| {
                record.is_superseded |= self.ledger.is_hidden(record.offset);
                offsets.contains(&record.offset) && is_superseded(&record)
            });
        }
        reached
    }

    /// As [`Self::mark`], and removes those for which `goes` holds. Their offsets and sizes are added
    /// to `removed`.
    pub fn remove(
        &mut self,
        offsets: Range<u64>,
        size: ReadSize,
        goes: impl Fn(&HeldRecord<'_>) -> bool,
        removed: &mut Vec<(u64, usize)>,
    ) -> u64 {
        let goes = |record: &HeldRecord<'_>| offsets.contains(&record.offset) && goes(record);
        let is_leftover = |segment: &Segment| segment.size().bytes < LEFTOVER_BYTES;
        let (mut places, reached) = self.choose_step(&offsets, size);
        if places.start > 0 && is_leftover(&self.segments[places.start - 1]) {
            places.start -= 1;
        }
        // Segments of the old ones' size fit the room that those leave in the heap. With one fixed
        // size, the process grew to as much as one and a half times its records.
        let all_bytes: usize = self.segments.range(places.clone()).map(|it| it.size().bytes).sum();
        let filled = self.segments.range(places.clone()).filter(|it| !it.is_vacant()).count();
        let usual_bytes = all_bytes / filled.max(1);
        let (mut segments, mut loose) = (Vec::new(), Vec::new());
        for segment in self.segments.range(places.clone()) {
            if is_leftover(segment) || segment.records().any(|record| goes(&record)) {
                for record in segment.records() {
                    if goes(&record) {
                        removed.push((record.offset, record.stored_size()));
                    } else {
                        loose.push(record);
                    }
                }
            } else {
                segments.extend(Segment::repack(&loose, usual_bytes).chain([segment.clone()]));
                loose.clear();
            }
        }
        segments.extend(Segment::repack(&loose, usual_bytes));
        self.replace(places, segments);
        reached
    }

    /// The places of the first segments with some of `offsets`, about `size` of them, and the offset
    /// that they reach. None of them is in the tail.
    fn choose_step(&mut self, offsets: &Range<u64>, size: ReadSize) -> (Range<usize>, u64) {
        let tail = self.segments.get(self.segments.len() - self.tail_chunks);
        if tail.is_some_and(|first| first.range().start < offsets.end) {
            self.pack_tail();
        }
        let first = self.first_past(offsets.start);
        let (mut past, mut records, mut bytes) = (first, 0, 0);
        while let Some(next) = self.segments.get(past).filter(|it| it.range().start < offsets.end) {
            if records >= size.records || bytes >= size.bytes {
                return (first..past, next.range().start);
            }
            records += next.size().records;
            bytes += next.size().bytes;
            past += 1;
        }
        (first..past, offsets.end)
    }

    /// Places that are left over stay vacant until there are many. To close them moves all the other
    /// segments, and a full topic has one removed for each publish.
    fn replace(&mut self, mut places: Range<usize>, segments: Vec<Segment>) {
        let vacated = places.len().saturating_sub(segments.len());
        let offset = places.start.checked_sub(1).map_or(0, |it| self.segments[it].range().end);
        let vacant = std::iter::repeat_with(|| Segment::vacant(offset)).take(vacated);
        for (place, segment) in (places.start..).zip(vacant.chain(segments)) {
            match places.next() {
                Some(_) => self.segments[place] = segment,
                None => self.segments.insert(place, segment),
            }
        }
        self.vacant += vacated;
        if self.vacant > self.segments.len() / SEGMENTS_PER_VACANT {
            self.segments.retain(|segment| !segment.is_vacant());
            self.vacant = 0;
            self.release_spare_places();
        }
    }

    /// Or else each log would keep the places for the most that it has ever held.
    fn release_spare_places(&mut self) {
        if self.segments.capacity() > 4 * self.segments.len() + TAIL_CHUNKS {
            self.segments.shrink_to(2 * self.segments.len());
        }
    }

    /// The place of the first segment that ends after `offset`. Most readers are at the end, and a
    /// search would take them through memory that has long left the cache.
    fn first_past(&self, offset: u64) -> usize {
        match self.segments.back().map(Segment::range) {
            Some(last) if last.start <= offset => {
                self.segments.len() - usize::from(offset < last.end)
            }
            _ => self.segments.partition_point(|segment| segment.range().end <= offset),
        }
    }

    /// Replaces the small chunks at the end with one of exactly their size.
    fn pack_tail(&mut self) {
        let first = self.segments.len() - self.tail_chunks;
        if self.tail_chunks > 0 {
            let packed = Segment::join(self.segments.range(first..));
            crash_point("while the tail is packed");
            self.segments.truncate(first);
            self.segments.push_back(packed);
        }
        (self.tail_chunks, self.tail_bytes) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::chunk::RecordParts;

    fn record(value: &[u8]) -> RecordParts<'_> {
        RecordParts { value: Some(value), ..RecordParts::default() }
    }

    fn chunk(count: usize, value: &[u8]) -> Chunk {
        Chunk::of(std::iter::repeat_n(record(value), count))
    }

    #[test]
    fn single_appends_do_not_leave_a_chunk_for_each_record_even_with_holes_between_them() {
        for stride in [1, 2] {
            let mut log = Log::default();
            (0..10_000).for_each(|nth| log.append(nth * stride, chunk(1, &[7; 100]), 0));
            let chunks = log.segments.len();
            assert!(chunks <= 10_000 / TAIL_CHUNKS + TAIL_CHUNKS, "{chunks} chunks");
        }
    }

    #[test]
    fn removing_a_little_at_a_time_does_not_leave_a_chunk_for_each_record() {
        let mut log = Log::default();
        for first in (0..2_000).step_by(2) {
            log.append(first, chunk(2, &[7; 100]), 0);
            log.remove(first..first + 1, ReadSize::records(1), |_| true, &mut Vec::new());
        }
        assert_eq!(log.records(0).count(), 1_000);
        let most = log.count_bytes() / LEFTOVER_BYTES + 2;
        assert!(log.segments.len() <= most, "{} chunks", log.segments.len());
    }

    #[test]
    fn a_segment_that_goes_from_the_middle_leaves_the_others_in_their_places() {
        let mut log = Log::default();
        (0..100).for_each(|offset| log.append(offset, chunk(1, &[7; SMALL_BYTES]), 0));
        for gone in 1..=50 {
            log.remove(49 + gone..50 + gone, ReadSize::records(1), |_| true, &mut Vec::new());
            let left = || (0..50).chain(50 + gone..100);
            assert!(log.read(0, ReadSize::records(100)).iter().map(|it| it.offset()).eq(left()));
            assert!(log.records(50).map(|it| it.offset).eq(50 + gone..100));
            assert_eq!(Some(log.end() - 1), left().last());
            assert!(gone > 2 || log.segments.len() == 100);
            assert!(log.segments.len() <= left().count() + 100 / SEGMENTS_PER_VACANT);
        }
    }

    #[test]
    fn a_read_hands_out_the_very_bytes_that_the_producer_packed() {
        let (chunk, mut log) = (chunk(500, &[7; 100]), Log::default());
        let packed_at = chunk.value(3).as_ptr();
        log.append(0, chunk, 0);
        assert_eq!(log.read(3, ReadSize::records(1))[0].record(0, 0).value().as_ptr(), packed_at);
    }

    #[derive(Debug, Clone)]
    enum Step {
        Append { hole: u64, count: usize, size: usize },
        Read { back: u64, records: usize, bytes: usize },
        Evict { back: u64 },
        Find { time: Millis },
        MarkEvery { nth: u64 },
        RemoveMarked { back: u64 },
    }

    fn step() -> impl Strategy<Value = Step> {
        let hole = || prop_oneof![4 => Just(0), 1 => 1..5u64];
        let append = |(hole, count, size)| Step::Append { hole, count, size };
        prop_oneof![
            4 => (hole(), 1..3usize, 0..1500usize).prop_map(append),
            1 => (hole(), 1..200usize, 0..300usize).prop_map(append),
            2 => (0..500u64, 1..300usize, 1..40_000usize)
                .prop_map(|(back, records, bytes)| Step::Read { back, records, bytes }),
            1 => (0..300u64).prop_map(|back| Step::Evict { back }),
            1 => (0..120i64).prop_map(|time| Step::Find { time }),
            1 => (1..6u64).prop_map(|nth| Step::MarkEvery { nth }),
            1 => (0..300u64).prop_map(|back| Step::RemoveMarked { back }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        /// It takes this many segments for places to stay vacant.
        #[test]
        fn vacant_places_change_no_read_or_removal(
            steps in prop::collection::vec((0..400u64, 1..8u64, prop::bool::weighted(0.05)), 1..60),
        ) {
            let (mut log, mut plain) = (Log::default(), std::collections::BTreeSet::from_iter(0..400));
            for first in (0..400).step_by(2) {
                log.append(first, chunk(2, &[7; SMALL_BYTES * 3 / 4]), first as Millis);
            }
            for (start, count, evicts) in steps {
                if evicts {
                    log.evict(start / 4);
                    plain.retain(|&offset| offset >= start / 4);
                } else {
                    let (mut from, mut removed) = (start, Vec::new());
                    while from < start + count {
                        from = log.remove(from..start + count, ReadSize::records(3), |_| true, &mut removed);
                    }
                    let gone = plain.extract_if(start..start + count, |_| true);
                    prop_assert!(removed.iter().map(|it| it.0).eq(gone));
                }
                for from in start.saturating_sub(4)..start + count + 4 {
                    let expected = || plain.range(from..).take(5).copied();
                    let runs = log.read(from, ReadSize::records(5));
                    prop_assert!(runs.iter().flat_map(|it| it.offset()..it.end()).eq(expected()));
                    prop_assert!(log.records(from).take(5).map(|it| it.offset).eq(expected()));
                    prop_assert_eq!(log.find(from as Millis), plain.range(from.next_multiple_of(2)..).next().copied());
                }
                prop_assert!(log.records(0).map(|it| it.offset).eq(plain.iter().copied()));
            }
        }

        #[test]
        fn the_log_agrees_with_a_plain_list(steps in prop::collection::vec(step(), 1..120)) {
            let (mut log, mut plain, mut end) = (Log::default(), Vec::new(), 0);
            let mut marked = std::collections::BTreeSet::new();
            let step_size = ReadSize::records(50);
            for (now, step) in (0..).zip(steps) {
                match step {
                    Step::Append { hole, count, size } => {
                        let (first, value) = (end + hole, vec![now as u8; size]);
                        log.append(first, chunk(count, &value), now);
                        end = first + count as u64;
                        plain.extend((first..end).map(|offset| (offset, value.clone(), now)));
                    }
                    Step::Read { back, records, bytes } => {
                        let (from, mut used) = (end.saturating_sub(back), 0);
                        let later = plain.iter().filter(|held| held.0 >= from).take(records);
                        let expected = later.take_while(|held| {
                            let before = used;
                            used += record(&held.1).stored_size();
                            before < bytes
                        });
                        let runs = log.read(from, ReadSize { records, bytes });
                        let read = runs.iter().flat_map(|run| run.records(0));
                        let read = read.map(|it| (it.offset(), it.value().to_vec()));
                        prop_assert!(read.eq(expected.map(|held| (held.0, held.1.clone()))));
                    }
                    Step::Evict { back } => {
                        log.evict(end.saturating_sub(back));
                        plain.retain(|held| held.0 + back >= end);
                    }
                    Step::MarkEvery { nth } => {
                        let mut from = 0;
                        while from < end {
                            from = log.mark(from..end, step_size, |it| it.offset % nth == 0);
                        }
                        marked.extend((0..end).step_by(nth as usize));
                    }
                    Step::RemoveMarked { back } => {
                        let (mut from, below, mut removed) = (0, end.saturating_sub(back), Vec::new());
                        while from < below {
                            from = log.remove(from..below, step_size, |it| it.is_superseded, &mut removed);
                        }
                        let gone = plain.extract_if(.., |held| held.0 < below && marked.contains(&held.0));
                        let gone = gone.map(|held| (held.0, record(&held.1).stored_size()));
                        prop_assert_eq!(removed, Vec::from_iter(gone));
                    }
                    Step::Find { time } => {
                        let expected = plain.iter().find(|held| held.2 >= time);
                        prop_assert_eq!(log.find(time), expected.map(|held| held.0));
                    }
                }
            }
        }
    }
}
