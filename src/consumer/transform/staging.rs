//! The outputs of one lease's finished jobs, in input order, until they are committed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use crate::consumer::nack::Nack;
use crate::dead_letter::format::Extent;
use crate::model::Name;
use crate::model::chunk::{Chunk, MAX_CHUNK_BYTES};
use crate::model::error::Error;
use crate::model::limits::within_size;
use crate::model::pending::{OutputBatches, PendingBatch, PendingRecord};

/// What an output takes here besides its bytes.
const OUTPUT_OVERHEAD: usize = size_of::<StagedOutput>();

/// One call's input: where it begins, and how many records it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::consumer) struct JobSpan {
    pub offset: u64,
    pub records: usize,
}

struct StagedOutput {
    job: JobSpan,
    is_letter: bool,
    topic: Name,
    partition: Option<u32>,
    /// Its place among the packed records.
    slot: usize,
}

/// Whole jobs from the front, as one commit.
pub(super) struct Slice {
    pub outputs: OutputBatches,
    pub count: usize,
    /// How far the commit goes with them.
    pub offset: u64,
    /// Set if they are of one job alone, with whether that is a dead letter.
    pub only_job: Option<(JobSpan, bool)>,
}

/// Only a transform puts anything in it.
#[derive(Default)]
pub(in crate::consumer) struct Staging {
    outputs: RefCell<VecDeque<StagedOutput>>,
    /// Their records as they came, among others that are committed or withdrawn.
    records: RefCell<Chunk>,
    bytes: Cell<usize>,
    /// A refusal costs all the work that was done beyond it, so after one the outputs that may be
    /// staged begin at one, and double with each commit.
    most_outputs: Cell<Option<usize>>,
    /// A job whose outputs were refused. It is rejected when it comes again.
    refused: RefCell<Option<(JobSpan, Error)>>,
    /// A dead letter that was too large, and how much of it to try next.
    cut: Cell<Option<(u64, Extent)>>,
    pub is_stalled: Cell<bool>,
    /// How far a commit that is being made in parts has got, until the worker takes note.
    pub committed_part: Cell<Option<u64>>,
}

pub(super) fn unstorable(error: &Error) -> Nack {
    Nack::reject(format!("an output cannot be stored: {error}"))
}

impl StagedOutput {
    #[inline]
    fn bytes(&self, records: &Chunk) -> usize {
        records.stored_size_of(self.slot..self.slot + 1) + OUTPUT_OVERHEAD
    }
}

impl Staging {
    #[inline]
    pub fn is_full(&self, window_bytes: usize) -> bool {
        let bytes = self.bytes.get();
        bytes > 0
            && (bytes >= window_bytes
                || self.most_outputs.get().is_some_and(|most| self.outputs.borrow().len() >= most))
    }

    /// Takes back whatever the job has staged, since it failed part of the way.
    #[cold]
    pub fn withdraw(&self, job: JobSpan) {
        let staged = self.outputs.borrow();
        let first = staged.partition_point(|it| it.job.offset < job.offset);
        let end = staged.partition_point(|it| it.job.offset <= job.offset);
        drop(staged);
        self.remove(first..end);
    }

    #[inline]
    pub fn push(
        &self,
        job: JobSpan,
        topic: Name,
        record: &PendingRecord,
        is_letter: bool,
    ) -> Result<(), Error> {
        let (staged, records) = (&mut *self.outputs.borrow_mut(), &mut *self.records.borrow_mut());
        let (parts, partition) = (record.parts(), record.options.partition);
        let all_bytes = records.stored_size() + parts.stored_size();
        within_size("the outputs' size in bytes", all_bytes, MAX_CHUNK_BYTES)?;
        let output = StagedOutput { job, is_letter, topic, partition, slot: records.len() };
        records.push(parts);
        self.bytes.update(|bytes| bytes + output.bytes(records));
        if staged.back().is_some_and(|last| last.job.offset > job.offset) {
            staged.insert(staged.partition_point(|it| it.job.offset <= job.offset), output);
        } else {
            staged.push_back(output);
        }
        Ok(())
    }

    /// A batch is rejected until it has been narrowed to less than the one that was refused.
    #[inline]
    pub(super) fn check_refusal(&self, job: JobSpan) -> Result<(), Nack> {
        match &*self.refused.borrow() {
            Some((refused, error))
                if refused.offset == job.offset && refused.records <= job.records =>
            {
                Err(unstorable(error))
            }
            _ => Ok(()),
        }
    }

    pub fn letter_extent(&self, offset: u64) -> Extent {
        self.cut.get().filter(|cut| cut.0 == offset).map_or(Extent::Whole, |cut| cut.1)
    }

    /// The outputs of the first jobs below `target`: `most` of them, and then the rest of that job's.
    pub(super) fn slice(&self, target: u64, most: usize) -> Result<Slice, Error> {
        let staged = self.outputs.borrow();
        let due = staged.partition_point(|it| it.job.offset < target);
        let last = due.min(most).checked_sub(1).map(|last| &staged[last]);
        let count =
            last.map_or(0, |last| staged.partition_point(|it| it.job.offset <= last.job.offset));
        let (mut outputs, records) = (OutputBatches::new(), self.records.borrow());
        for StagedOutput { topic, partition, slot, .. } in staged.range(..count) {
            let record = records.parts(*slot);
            let nth = outputs.iter().rposition(|(known, _)| known == topic).unwrap_or_else(|| {
                let mut batch = PendingBatch::default();
                batch.expect(if outputs.is_empty() { count } else { 0 }, record.stored_size());
                outputs.push((topic.clone(), batch));
                outputs.len() - 1
            });
            outputs[nth].1.push(record, *partition)?;
        }
        Ok(Slice {
            outputs,
            count,
            offset: staged.get(count).map_or(target, |next| next.job.offset.min(target)),
            only_job: last
                .filter(|last| last.job == staged[0].job)
                .map(|it| (it.job, it.is_letter)),
        })
    }

    /// Says how many of them were dead letters.
    pub(super) fn remove_committed(&self, count: usize) -> u64 {
        let letters = self.outputs.borrow().range(..count).filter(|it| it.is_letter).count();
        self.remove(0..count);
        self.most_outputs.update(|most| most?.checked_mul(2));
        letters as u64
    }

    fn remove(&self, places: Range<usize>) {
        let (staged, records) = (&mut *self.outputs.borrow_mut(), &mut *self.records.borrow_mut());
        let freed: usize = staged.drain(places).map(|it| it.bytes(records)).sum();
        self.bytes.update(|bytes| bytes - freed);
        if records.stored_size() > 2 * self.bytes.get() {
            *records = Chunk::of(staged.iter().map(|it| records.parts(it.slot)));
            staged.iter_mut().enumerate().for_each(|(slot, it)| it.slot = slot);
        }
    }

    pub(super) fn refuse(&self, job: JobSpan, error: Error) {
        self.refused.replace(Some((job, error)));
    }

    /// `false` if the letter can be cut no further.
    pub(super) fn cut_letter(&self, offset: u64) -> bool {
        let smaller = self.letter_extent(offset).smaller();
        self.cut.set(smaller.map(|extent| (offset, extent)));
        smaller.is_some()
    }

    /// Forgets all that is not committed, which is to be done again.
    pub fn start_over(&self) {
        let count = self.outputs.borrow().len();
        self.remove(0..count);
        self.most_outputs.set(Some(1));
    }
}
