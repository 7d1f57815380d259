//! Which offsets one partition holds, and how much memory they take.

use std::collections::VecDeque;

use crate::model::chunk::Chunk;
use crate::model::position::Bounds;

/// A joined span may be as large as this many new ones, so that a join at least halves their number.
const JOINED_SPANS: usize = 4;

/// Neighbouring records, which are evicted together.
#[derive(Clone, Copy)]
struct SizeSpan {
    /// The offset after its last record.
    end: u64,
    bytes: usize,
}

/// Lets the topic decide an eviction without asking the partition. Counting by span and not by
/// record keeps it a tiny part of what it counts.
pub(super) struct Sizes {
    earliest: u64,
    spans: VecDeque<SizeSpan>,
    bytes: usize,
    /// A span takes records until it has this many bytes.
    span_bytes: usize,
    /// What the last span may still take.
    room: usize,
    /// The offsets at which an eviction must be able to stop, in order.
    stops: VecDeque<u64>,
}

impl Sizes {
    pub fn new(span_bytes: usize) -> Self {
        Self {
            earliest: 0,
            spans: VecDeque::new(),
            bytes: 0,
            span_bytes,
            room: 0,
            stops: VecDeque::new(),
        }
    }

    pub fn bounds(&self) -> Bounds {
        let end = self.spans.back().map_or(self.earliest, |last| last.end);
        Bounds { earliest: self.earliest, end }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The sizes of the spans that have records from `offset` on, newest first.
    pub fn spans_from(&self, offset: u64) -> impl Iterator<Item = usize> {
        self.spans.iter().rev().take_while(move |span| span.end > offset).map(|span| span.bytes)
    }

    /// Where the fewest of the newest spans begin that have `bytes` together.
    pub fn start_of_last(&self, bytes: usize) -> u64 {
        let mut spare = self.bytes.saturating_sub(bytes);
        let is_spare =
            |span: &&SizeSpan| spare.checked_sub(span.bytes).map(|left| spare = left).is_some();
        self.spans.iter().take_while(is_spare).last().map_or(self.earliest, |span| span.end)
    }

    /// The lowest offset that an eviction can reach. `None` if there are no records.
    pub fn first_span_end(&self) -> Option<u64> {
        self.spans.front().map(|first| first.end)
    }

    /// Gives the chunk's records the next offsets.
    pub fn append(&mut self, chunk: &Chunk) {
        let mut slot = 0;
        while slot < chunk.len() {
            self.open_span();
            let count = chunk.count_to_reach(slot..chunk.len(), self.room);
            self.grow_last_span(count as u64, chunk.stored_size_of(slot..slot + count));
            slot += count;
        }
    }

    /// Takes the next `offsets` without records, if any, and counts `bytes` at the last one taken.
    pub fn append_overhead(&mut self, offsets: u64, bytes: usize) {
        if offsets > 0 {
            self.open_span();
        }
        self.grow_last_span(offsets, bytes);
    }

    fn open_span(&mut self) {
        if self.room == 0 || self.spans.is_empty() {
            self.spans.push_back(SizeSpan { end: self.bounds().end, bytes: 0 });
            self.room = self.span_bytes;
        }
    }

    fn grow_last_span(&mut self, offsets: u64, bytes: usize) {
        let Some(last) = self.spans.back_mut() else { return };
        last.end += offsets;
        last.bytes += bytes;
        self.room = self.room.saturating_sub(bytes);
        self.bytes += bytes;
    }

    /// Makes the present end a place where an eviction can stop.
    pub fn end_span(&mut self) {
        self.room = 0;
        self.stops.push_back(self.bounds().end);
    }

    /// Notes that compaction has taken a record out, and returns how many counted bytes that was.
    pub fn remove(&mut self, offset: u64, bytes: usize) -> usize {
        let nth = self.spans.partition_point(|span| span.end <= offset);
        let Some(span) = self.spans.get_mut(nth).filter(|_| offset >= self.earliest) else {
            return 0;
        };
        span.bytes -= bytes;
        self.bytes -= bytes;
        bytes
    }

    /// Joins the spans that compaction has thinned out, once there are enough to pay for the look.
    /// The last stays, since it has the partition's end and its room.
    pub fn join_thin_spans(&mut self) {
        let end = self.bounds().end;
        while self.spans.pop_front_if(|first| first.bytes == 0 && first.end < end).is_some() {}
        if self.spans.len() <= self.bytes / self.span_bytes + 4 * (self.stops.len() + 1) {
            return;
        }
        let mut joined = VecDeque::<SizeSpan>::new();
        for span in self.spans.iter().filter(|span| span.bytes > 0 || span.end == end) {
            // A stop can lie in the empty spans after a span, as well as at its end.
            let next_stop = |from| self.stops.get(self.stops.partition_point(|&stop| stop < from));
            match joined.back_mut() {
                Some(last)
                    if last.bytes + span.bytes <= JOINED_SPANS * self.span_bytes
                        && span.end < end
                        && next_stop(last.end).is_none_or(|&stop| stop >= span.end) =>
                {
                    *last = SizeSpan { end: span.end, bytes: last.bytes + span.bytes };
                }
                _ => joined.push_back(*span),
            }
        }
        self.spans = joined;
    }

    /// Drops the oldest records until `wanted` bytes are freed, but none from `floor` on.
    /// Returns how many bytes that was.
    pub fn evict(&mut self, floor: u64, wanted: usize) -> usize {
        let mut freed = 0;
        while let Some(span) = self.spans.pop_front_if(|first| freed < wanted && first.end <= floor)
        {
            freed += span.bytes;
            self.bytes -= span.bytes;
            self.earliest = span.end;
        }
        self.stops.drain(..self.stops.partition_point(|&stop| stop <= self.earliest));
        if self.spans.capacity() > 4 * (self.spans.len() + 1) {
            self.spans.shrink_to(2 * self.spans.len());
        }
        freed
    }

    /// Makes `offset` the earliest, inside the first span. That counts in full until it goes.
    pub fn begin_at(&mut self, offset: u64) {
        self.earliest = self.earliest.max(offset);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::chunk::RecordParts;

    #[test]
    fn thin_spans_are_joined_but_not_across_a_stop() {
        let record = RecordParts { value: Some(&[0; 84]), ..RecordParts::default() };
        let mut sizes = Sizes::new(10_000);
        for _ in 0..2 {
            sizes.append(&Chunk::of(std::iter::repeat_n(record, 5_000)));
            sizes.end_span();
        }
        (0..10_000).filter(|offset| offset % 100 != 0).for_each(|it| _ = sizes.remove(it, 100));
        sizes.join_thin_spans();
        assert_eq!(sizes.spans.len(), 3);
        assert_eq!((sizes.evict(5_000, usize::MAX), sizes.bounds().earliest), (5_000, 5_000));
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn it_counts_exactly_and_stops_within_a_span_of_where_it_was_asked_to(
            span_bytes in 1..2_000usize,
            steps in prop::collection::vec(
                (prop::collection::vec(0..400usize, 0..30), 0..40u64, 0..8_000usize),
                1..30,
            ),
        ) {
            let (mut sizes, mut costs) = (Sizes::new(span_bytes), Vec::new());
            for (lengths, back, wanted) in steps {
                let value = |&length| RecordParts { value: Some(&[0; 400][..length]), ..RecordParts::default() };
                sizes.append(&Chunk::of(lengths.iter().map(value)));
                costs.extend(lengths.iter().map(|length| value(length).stored_size()));
                let sum = |from: u64, to: u64| costs[from as usize..to as usize].iter().sum::<usize>();

                let before = sizes.bounds().earliest;
                let floor = (costs.len() as u64).saturating_sub(back).max(before);
                let freed = sizes.evict(floor, wanted);
                let Bounds { earliest, end } = sizes.bounds();
                prop_assert!(earliest <= floor && end == costs.len() as u64);
                prop_assert_eq!((freed, sizes.bytes()), (sum(before, earliest), sum(earliest, end)));
                prop_assert!(freed >= wanted || sum(earliest, floor) < span_bytes);
                prop_assert!(freed < wanted + span_bytes + 416);
            }
        }
    }
}
