//! From a fetch's batches to records, without transaction markers and aborted records.

use std::collections::HashSet;
use std::ops::Range;

use super::keys::{Mark, Stretch, Verdict};
use crate::lease::PassedOver;
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run};
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::outcome::Fate;
use crate::wire::Malformed;
use crate::wire::batch::RecordBatch;
use crate::wire::messages::FetchedPartition;

const CHUNK_BYTES: usize = 128 << 10;

/// A compressed fetch can be many times its size, so the batches beyond this are left for the next.
const ENOUGH_BYTES: usize = 2 << 20;

/// All the records from the offset that was fetched up to `next`.
#[derive(Default)]
pub(crate) struct FetchedRuns {
    runs: Vec<Run>,
    pub next: u64,
    /// How far the log could be read at that time.
    pub stable_end: u64,
    pub bytes: usize,
    /// The offsets that compaction has removed, in order. Markers and aborted records are not among them.
    removed: Vec<Range<u64>>,
    /// The records that are a different request under a used idempotency key.
    pub refusals: Vec<(u64, Error)>,
    /// The repeats, and what compaction has removed.
    pub passed_over: PassedOver,
}

impl FetchedRuns {
    pub fn stretch(&self, offsets: Range<u64>) -> Stretch<'_> {
        Stretch { offsets, runs: &self.runs }
    }

    /// The first of these offsets that compaction has removed.
    pub fn first_removed(&self, among: Range<u64>) -> Option<u64> {
        let next = self.removed.get(self.removed.partition_point(|it| it.end <= among.start))?;
        Some(next.start.max(among.start)).filter(|first| among.contains(first))
    }

    /// Leaves holes for the marked records that are not to be shown.
    pub fn pass_over(&mut self, marks: &[Mark], shown: Shown) {
        if marks.is_empty() {
            return;
        }
        let is_shown = |offset| match verdict_at(marks, offset) {
            Verdict::New => true,
            Verdict::Repeat(_) => shown == Shown::AllStored,
            Verdict::DifferentRequest => shown != Shown::FirstRequestOfEachKey,
        };
        for run in std::mem::take(&mut self.runs) {
            run.kept(|offset, _| is_shown(offset), &mut self.runs);
        }
    }

    /// Notes what a handler will not get.
    pub fn note_verdicts(&mut self, marks: &[Mark], topic: &str) {
        self.passed_over = self.removed.iter().map(|gone| (gone.clone(), Fate::EVICTED)).collect();
        if marks.is_empty() {
            return;
        }
        let records = self.stretch(0..self.next).keyed();
        let refused = records.filter(|&(at, _)| verdict_at(marks, at) == Verdict::DifferentRequest);
        self.refusals = refused.map(|(at, record)| (at, record.key_reused(topic))).collect();
        let as_repeats = |mark: &Mark| match mark.verdict {
            Verdict::Repeat(first) => Some((mark.offsets.clone(), Fate::RepeatOf(first))),
            Verdict::New | Verdict::DifferentRequest => None,
        };
        self.passed_over.extend(marks.iter().filter_map(as_repeats));
        self.passed_over.sort_by_key(|(offsets, _)| offsets.start);
    }

    /// Gives `take` the records from `offset` on, counts them against `size`, and returns where to
    /// go on.
    pub fn copy(&self, offset: u64, size: &mut ReadSize, mut take: impl FnMut(Run)) -> u64 {
        for whole in &self.runs[self.runs.partition_point(|run| run.end() <= offset)..] {
            let mut run = whole.clone();
            run.advance(offset.saturating_sub(run.offset()) as usize);
            if size.is_used_up() {
                return run.offset();
            }
            size.take_from(&mut run);
            let end = run.end();
            take(run);
            if end < whole.end() {
                return end;
            }
        }
        self.next
    }
}

fn verdict_at(marks: &[Mark], offset: u64) -> Verdict {
    let next = marks.get(marks.partition_point(|mark| mark.offsets.end <= offset));
    next.filter(|mark| mark.offsets.start <= offset).map_or(Verdict::New, |mark| mark.verdict)
}

/// A batch that cannot be read is an error only when it comes first, so that the records before it
/// are not lost with it. `most_bytes` limits one batch.
pub(crate) fn unpack(
    fetched: FetchedPartition,
    offset: u64,
    most_bytes: usize,
) -> Result<FetchedRuns, Malformed> {
    let mut aborted = fetched.aborted.unwrap_or_default();
    aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
    let (mut rest, mut aborting) = (fetched.records.as_deref().unwrap_or_default(), HashSet::new());
    let mut packer = RunPacker { next: offset, ..Default::default() };
    let mut unpack_all = || {
        while packer.bytes < ENOUGH_BYTES
            && let Some(batch) = RecordBatch::take(&mut rest)?
        {
            while let Some(begun) = aborted.pop_if(|it| it.first_offset < batch.end as i64) {
                aborting.insert(begun.producer);
            }
            packer.note_removed_below(batch.first_offset);
            if batch.is_marker() {
                aborting.remove(&batch.producer);
            } else if !(batch.is_transactional() && aborting.contains(&batch.producer)) {
                batch.read(most_bytes, |offset, parts| packer.push(offset, parts))?;
                packer.note_removed_below(batch.end);
            }
            packer.next = packer.next.max(batch.end);
        }
        Ok(())
    };
    if let Err(why) = unpack_all()
        && packer.next == offset
    {
        return Err(why);
    }
    packer.seal();
    let RunPacker { runs, next, bytes, removed, .. } = packer;
    let stable_end = fetched.stable_end.max(0) as u64;
    Ok(FetchedRuns { runs, next, bytes, stable_end, removed, ..FetchedRuns::default() })
}

/// Copies records out of the response, which one small record could otherwise keep alive.
#[derive(Default)]
struct RunPacker {
    runs: Vec<Run>,
    open: Chunk,
    open_end: u64,
    next: u64,
    bytes: usize,
    removed: Vec<Range<u64>>,
}

impl RunPacker {
    fn note_removed_below(&mut self, offset: u64) {
        if self.next < offset {
            self.removed.push(self.next..offset);
            self.next = offset;
        }
    }

    fn push(&mut self, offset: u64, parts: RecordParts<'_>) {
        // A fetch may begin in the middle of a batch.
        if offset < self.next {
            return;
        }
        self.note_removed_below(offset);
        if offset != self.open_end || self.open.stored_size() >= CHUNK_BYTES {
            self.seal();
        }
        self.open.push(parts);
        self.bytes += parts.stored_size();
        (self.open_end, self.next) = (offset + 1, offset + 1);
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let first = self.open_end - self.open.len() as u64;
            self.runs.push(Run::new(std::mem::take(&mut self.open), first));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::batch::sample;
    use crate::wire::messages::AbortedTransaction;

    fn offsets(batches: &[Vec<u8>], from: u64) -> Result<(Vec<u64>, u64), Malformed> {
        let aborted = Some(vec![AbortedTransaction { producer: 7, first_offset: 2 }]);
        let records = Some(batches.concat().into());
        let fetched =
            unpack(FetchedPartition { records, aborted, ..Default::default() }, from, 99)?;
        let mut offsets = Vec::new();
        let take = |run: Run| offsets.extend(run.offset()..run.end());
        let next = fetched.copy(from, &mut ReadSize::records(100), take);
        Ok((offsets, next))
    }

    #[test]
    fn only_the_aborted_transaction_of_a_producer_is_left_out_and_markers_are_stepped_over() {
        let (record, marker) = (false, true);
        let log = [
            (7, record),
            (7, marker),
            (7, record),
            (8, record),
            (7, marker),
            (7, record),
            (7, marker),
        ];
        let batch = |(offset, (producer, kind))| sample(offset, Some(producer), kind, b"h");
        let batches = Vec::from_iter((0..).zip(log).map(batch));
        assert_eq!(offsets(&batches, 0), Ok((vec![0, 3, 5], 7)));
        assert_eq!(offsets(&batches, 4), Ok((vec![5], 7)));
    }

    #[test]
    fn the_records_before_a_damaged_batch_are_read_and_then_it_is_an_error() {
        let mut batches = [0, 1, 2].map(|offset| sample(offset, None, false, b"h"));
        *batches[1].last_mut().unwrap() ^= 1;
        assert_eq!(offsets(&batches, 0), Ok((vec![0], 1)));
        assert_eq!(offsets(&batches[1..], 1), Err(Malformed("its checksum is wrong")));
    }
}
