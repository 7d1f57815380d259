//! One partition's records: a deque of shared chunks, and an open one at the tail.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::lease::Runs;
use crate::model::chunk::{Chunk, Parts, Run};
use crate::model::position::Bounds;
use crate::model::time::Millis;

/// A batch of this size becomes a chunk as it is. A smaller one would cost too much overhead,
/// and a larger one would keep too much memory alive while it is evicted in part.
const ADOPTED_BYTES: std::ops::RangeInclusive<usize> = 8 << 10..=256 << 10;

/// The tail is packed into one chunk when it has this many bytes, or this many pieces.
const TAIL_BYTES: usize = 32 << 10;
const TAIL_PIECES: usize = 256;

struct Stored {
    run: Run,
    /// Lets a search by time skip the chunk.
    latest: Millis,
}

/// The tail has two parts. Appends gather in `open`. A read must share them, so it freezes `open`
/// into a small piece at the back of `stored`; the pieces are packed together later, so a live
/// reader does not leave a chunk for each record.
#[derive(Default)]
pub(super) struct Log {
    stored: VecDeque<Stored>,
    open: Chunk,
    pieces: usize,
    piece_bytes: usize,
    bounds: Bounds,
    cost: usize,
}

impl Log {
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// The memory that the records take.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Returns the record's offset.
    pub fn append(&mut self, mut record: Parts<'_>, now: Millis) -> u64 {
        record.timestamp.get_or_insert(now);
        self.open.push(record);
        self.bounds.end += 1;
        self.cost += record.cost();
        if self.piece_bytes + self.open.cost() >= TAIL_BYTES {
            self.pack();
        }
        self.bounds.end - 1
    }

    /// Returns the first record's offset.
    pub fn append_all(&mut self, mut chunk: Chunk, now: Millis) -> u64 {
        let first = self.bounds.end;
        if ADOPTED_BYTES.contains(&chunk.cost()) {
            self.pack();
            chunk.shrink_to_fit();
            self.bounds.end += chunk.len() as u64;
            self.cost += chunk.cost();
            self.store(chunk, now);
        } else {
            chunk.iter().for_each(|record| _ = self.append(record, now));
        }
        first
    }

    /// Views of up to `max` records from `offset`, or from the earliest if that is later. It stops
    /// after the record that brings their cost to `max_cost`.
    pub fn read(&mut self, offset: u64, mut max: usize, mut max_cost: usize) -> Runs {
        let offset = offset.max(self.bounds.earliest);
        if offset.saturating_add(max as u64) > self.bounds.end - self.open.len() as u64 {
            self.freeze();
        }
        let first = self.stored.partition_point(|stored| stored.run.end() <= offset);
        let mut runs = Runs::new();
        for stored in self.stored.range(first..) {
            if max == 0 || max_cost == 0 {
                break;
            }
            let mut run = stored.run.clone();
            run.advance(offset.saturating_sub(run.offset()) as usize);
            run.truncate(max);
            if run.cost() > max_cost {
                run.truncate(run.count_costing(max_cost));
            }
            max -= run.len();
            max_cost = max_cost.saturating_sub(run.cost());
            runs.push(run);
        }
        runs
    }

    /// The first offset whose timestamp is at or after `time`, or else the end.
    pub fn find(&mut self, time: Millis) -> u64 {
        self.freeze();
        let mut candidates = self.stored.iter().filter(|stored| stored.latest >= time);
        let found = candidates.find_map(|Stored { run, .. }| {
            let nth = run.parts().position(|record| record.timestamp >= Some(time))?;
            Some(run.offset() + nth as u64)
        });
        found.unwrap_or(self.bounds.end)
    }

    /// Drops the oldest records until `wanted` bytes are freed, but none from `floor` on.
    pub fn evict(&mut self, floor: u64, wanted: usize) {
        self.freeze();
        let target = self.cost.saturating_sub(wanted);
        while self.cost > target
            && self.bounds.earliest < floor
            && let Some(Stored { run, .. }) = self.stored.front_mut()
        {
            let allowed = usize::try_from(floor - run.offset()).unwrap_or(usize::MAX);
            let before = run.cost();
            run.advance(run.count_costing(self.cost - target).min(allowed));
            self.cost -= before - run.cost();
            self.bounds.earliest = run.offset();
            if run.is_empty() {
                self.stored.pop_front();
            }
        }
        self.pieces = self.pieces.min(self.stored.len());
    }

    fn freeze(&mut self) {
        if self.open.is_empty() {
            return;
        }
        if self.pieces + 1 >= TAIL_PIECES {
            return self.pack();
        }
        let piece = std::mem::take(&mut self.open);
        self.pieces += 1;
        self.piece_bytes += piece.cost();
        self.store(piece, 0);
    }

    /// Replaces the whole tail with one chunk of exactly its size.
    fn pack(&mut self) {
        let first_piece = self.stored.len() - self.pieces;
        let pieces = || self.stored.range(first_piece..).map(|stored| &stored.run);
        let records = pieces().map(Run::len).sum::<usize>() + self.open.len();
        let cost = pieces().map(Run::cost).sum::<usize>() + self.open.cost();
        let mut packed = Chunk::with_capacity(records, cost);
        pieces()
            .flat_map(Run::parts)
            .chain(self.open.iter())
            .for_each(|record| packed.push(record));

        self.stored.truncate(first_piece);
        (self.open, self.pieces, self.piece_bytes) = (Chunk::default(), 0, 0);
        if !packed.is_empty() {
            self.store(packed, 0);
        }
    }

    /// Adds `chunk`, whose records are the last before the end.
    fn store(&mut self, mut chunk: Chunk, now: Millis) {
        let latest = chunk.stamp(now);
        let offset = self.bounds.end - chunk.len() as u64;
        self.stored.push_back(Stored { run: Run::new(Arc::new(chunk), offset), latest });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(value: &[u8]) -> Parts<'_> {
        Parts { value: Some(value), ..Parts::default() }
    }

    fn read(log: &mut Log, offset: u64, max: usize) -> Vec<(u64, Vec<u8>)> {
        let runs = log.read(offset, max, usize::MAX);
        let records = runs.iter().flat_map(|run| run.records(0));
        records.map(|record| (record.offset(), record.value().to_vec())).collect()
    }

    #[test]
    fn a_live_reader_does_not_leave_a_chunk_for_each_record() {
        let mut log = Log::default();
        for offset in 0..10_000 {
            log.append(record(&[7; 100]), 0);
            assert_eq!(read(&mut log, offset, 10).len(), 1);
        }
        assert!(log.stored.len() < 10_000 / 200 + TAIL_PIECES, "{} chunks", log.stored.len());
    }

    #[test]
    fn a_read_hands_out_the_very_bytes_that_the_producer_packed() {
        let mut chunk = Chunk::with_capacity(500, 500 * record(&[7; 100]).cost());
        (0..500).for_each(|_| chunk.push(record(&[7; 100])));
        let packed_at = chunk.value(3).as_ptr();
        let mut log = Log::default();
        log.append_all(chunk, 0);
        let runs = log.read(3, 1, usize::MAX);
        assert_eq!(runs[0].records(0).next().unwrap().value().as_ptr(), packed_at);
    }

    #[derive(Debug, Clone)]
    enum Step {
        Append { count: usize, size: usize },
        Read { back: u64, max: usize },
        Evict { back: u64, wanted: usize },
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            (1..3usize, 0..300usize).prop_map(|(count, size)| Step::Append { count, size }),
            (1..400usize, 0..900usize).prop_map(|(count, size)| Step::Append { count, size }),
            (0..500u64, 1..300usize).prop_map(|(back, max)| Step::Read { back, max }),
            (0..500u64, 0..90_000usize).prop_map(|(back, wanted)| Step::Evict { back, wanted }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn the_log_agrees_with_a_plain_queue(steps in prop::collection::vec(step(), 1..60)) {
            let (mut log, mut plain, mut end) = (Log::default(), VecDeque::new(), 0);
            for step in steps {
                match step {
                    Step::Append { count, size } => {
                        let mut chunk = Chunk::default();
                        for offset in end..end + count as u64 {
                            plain.push_back((offset, vec![offset as u8; size]));
                            chunk.push(record(&vec![offset as u8; size]));
                        }
                        prop_assert_eq!(log.append_all(chunk, 0), end);
                        end += count as u64;
                    }
                    Step::Read { back, max } => {
                        let from = end.saturating_sub(back);
                        let expected = plain.iter().filter(|held| held.0 >= from).take(max);
                        prop_assert!(read(&mut log, from, max).iter().eq(expected));
                    }
                    Step::Evict { back, mut wanted } => {
                        let floor = end.saturating_sub(back);
                        log.evict(floor, wanted);
                        while wanted > 0 && plain.front().is_some_and(|held| held.0 < floor) {
                            wanted = wanted.saturating_sub(record(&plain[0].1).cost());
                            plain.pop_front();
                        }
                    }
                }
                let earliest = end - plain.len() as u64;
                prop_assert_eq!(log.bounds(), Bounds { earliest, end });
                prop_assert_eq!(log.cost(), plain.iter().map(|held| record(&held.1).cost()).sum::<usize>());
            }
        }
    }
}
