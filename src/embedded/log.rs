//! One partition's records, as a deque of shared chunks. The log is told each record's offset, and
//! there may be holes between them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::crash_point;
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run, Runs};
use crate::model::time::Millis;

/// A smaller chunk has too much overhead to be kept as it is.
const SMALL_BYTES: usize = 4 << 10;

/// Small appends are added to the last chunk, or begin another if a reader has a view of that. This
/// tail is packed into one chunk at this many bytes, or this many chunks.
const TAIL_BYTES: usize = 32 << 10;
const TAIL_CHUNKS: usize = 128;

struct StoredRun {
    run: Run,
    /// Its latest timestamp, which lets a search by time skip it.
    latest: Millis,
}

#[derive(Default)]
pub(super) struct Log {
    runs: VecDeque<StoredRun>,
    /// How many of the last runs are small and wait to be packed. There is no hole between them.
    tail_chunks: usize,
    tail_bytes: usize,
}

impl Log {
    /// Stores `chunk` from `offset` on, which is past all that the log has. Records with no
    /// timestamp get `now`.
    pub fn append(&mut self, offset: u64, mut chunk: Chunk, now: Millis) {
        let (latest, bytes) = (chunk.stamp(now), chunk.stored_size());
        let is_small = bytes < SMALL_BYTES;
        let follows_on = self.runs.back().is_some_and(|last| last.run.end() == offset);
        if !(is_small && follows_on)
            || self.tail_bytes >= TAIL_BYTES
            || self.tail_chunks >= TAIL_CHUNKS
        {
            self.pack_tail();
        }
        crash_point("before a chunk is stored");
        self.tail_bytes += if is_small { bytes } else { 0 };
        if self.tail_chunks > 0
            && let Some(last) = self.runs.back_mut()
            && last.run.try_extend(&chunk)
        {
            last.latest = last.latest.max(latest);
            return;
        }
        chunk.shrink_to_fit();
        self.runs.push_back(StoredRun { run: Run::new(Arc::new(chunk), offset), latest });
        self.tail_chunks += usize::from(is_small);
    }

    /// Views of the first records at or after `offset`.
    pub fn read(&self, offset: u64, mut size: ReadSize) -> Runs {
        let mut runs = Runs::new();
        for stored in self.runs.range(self.first_past(offset)..) {
            if size.is_used_up() {
                break;
            }
            let mut run = stored.run.clone();
            run.advance(offset.saturating_sub(run.offset()) as usize);
            size.take_from(&mut run);
            runs.push(run);
        }
        runs
    }

    /// The first offset whose timestamp is at or after `time`.
    pub fn find(&self, time: Millis) -> Option<u64> {
        let mut candidates = self.runs.iter().filter(|stored| stored.latest >= time);
        candidates.find_map(|StoredRun { run, .. }| {
            let nth = run.parts().position(|record| record.timestamp >= Some(time))?;
            Some(run.offset() + nth as u64)
        })
    }

    /// Drops every record below `offset`.
    pub fn evict(&mut self, offset: u64) {
        while self.runs.pop_front_if(|first| first.run.end() <= offset).is_some() {
            self.tail_chunks = self.tail_chunks.min(self.runs.len());
            crash_point("while chunks are dropped");
        }
        if let Some(StoredRun { run, .. }) = self.runs.front_mut() {
            run.advance(offset.saturating_sub(run.offset()) as usize);
            // Evicted records are no longer counted, so they may not keep much memory.
            if run.unused_size() > SMALL_BYTES.max(run.stored_size() / 4) {
                *run = Run::new(Arc::new(Chunk::of(run.parts())), run.offset());
            }
        }
    }

    /// The offset after its last record.
    pub fn end(&self) -> u64 {
        self.runs.back().map_or(0, |last| last.run.end())
    }

    /// Goes through about `size` of the records from `offset` on, and removes those for which `goes`
    /// holds. Returns where to go on, or `None` at the end.
    pub fn remove(
        &mut self,
        offset: u64,
        size: ReadSize,
        mut goes: impl FnMut(u64, &RecordParts<'_>) -> bool,
    ) -> Option<u64> {
        self.pack_tail();
        let first = self.first_past(offset);
        let (mut kept, mut past, mut records, mut bytes) = (Vec::new(), first, 0, 0);
        // A chunk is freed only if all the views of it are replaced.
        while let Some(StoredRun { run, .. }) = self.runs.get(past)
            && (past == first
                || (records < size.records && bytes + run.stored_size() <= size.bytes)
                || run.shares_chunk_with(&self.runs[past - 1].run))
        {
            run.kept(|offset, record| !goes(offset, record), &mut kept);
            (past, records, bytes) = (past + 1, records + run.len(), bytes + run.stored_size());
        }
        let next = self.runs.get(past).map(|next| next.run.offset());
        if kept.iter().map(Run::len).sum::<usize>() < records {
            let latest =
                self.runs.range(first..past).map(|it| it.latest).max().unwrap_or(Millis::MIN);
            Run::repack(&mut kept);
            let mut runs = Vec::from(std::mem::take(&mut self.runs));
            runs.splice(first..past, kept.into_iter().map(|run| StoredRun { run, latest }));
            self.runs = runs.into();
        }
        next
    }

    /// The place of the first run that ends after `offset`. Most readers are at the end, and a
    /// search would take them through memory that has long left the cache.
    fn first_past(&self, offset: u64) -> usize {
        match self.runs.back() {
            Some(StoredRun { run, .. }) if run.offset() <= offset => {
                self.runs.len() - usize::from(offset < run.end())
            }
            _ => self.runs.partition_point(|stored| stored.run.end() <= offset),
        }
    }

    /// Replaces the small chunks at the end with one of exactly their size.
    fn pack_tail(&mut self) {
        let first = self.runs.len() - self.tail_chunks;
        if self.tail_chunks > 0 {
            let tail = self.runs.range(first..);
            let packed = Chunk::of(tail.clone().flat_map(|stored| stored.run.parts()));
            let latest = tail.map(|stored| stored.latest).max().unwrap_or(Millis::MIN);
            let run = Run::new(Arc::new(packed), self.runs[first].run.offset());
            crash_point("while the tail is packed");
            self.runs.truncate(first);
            self.runs.push_back(StoredRun { run, latest });
        }
        (self.tail_chunks, self.tail_bytes) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(value: &[u8]) -> RecordParts<'_> {
        RecordParts { value: Some(value), ..RecordParts::default() }
    }

    fn chunk(count: usize, value: &[u8]) -> Chunk {
        Chunk::of(std::iter::repeat_n(record(value), count))
    }

    #[test]
    fn single_appends_do_not_leave_a_chunk_for_each_record() {
        let mut log = Log::default();
        (0..10_000).for_each(|offset| log.append(offset, chunk(1, &[7; 100]), 0));
        assert!(log.runs.len() <= 10_000 / TAIL_CHUNKS + TAIL_CHUNKS, "{} chunks", log.runs.len());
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
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn the_log_agrees_with_a_plain_list(steps in prop::collection::vec(step(), 1..120)) {
            let (mut log, mut plain, mut end) = (Log::default(), Vec::new(), 0);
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
                    Step::Find { time } => {
                        let expected = plain.iter().find(|held| held.2 >= time);
                        prop_assert_eq!(log.find(time), expected.map(|held| held.0));
                    }
                }
            }
        }
    }
}
