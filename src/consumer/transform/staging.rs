//! The outputs of one lease's finished jobs, in input order, until they are committed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use crate::consumer::nack::Nack;
use crate::dead_letter::format::Extent;
use crate::model::Name;
use crate::model::error::Error;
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
    record: PendingRecord,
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
    fn bytes(&self) -> usize {
        self.record.parts().stored_size() + OUTPUT_OVERHEAD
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

    #[inline]
    pub fn push(
        &self,
        job: JobSpan,
        outputs: impl IntoIterator<Item = (Name, PendingRecord)>,
        is_letter: bool,
    ) {
        let staged = &mut *self.outputs.borrow_mut();
        let first = match staged.back() {
            Some(last) if last.job.offset > job.offset => {
                staged.partition_point(|it| it.job.offset < job.offset)
            }
            _ => staged.len(),
        };
        for (place, (topic, record)) in (first..).zip(outputs) {
            let output = StagedOutput { job, is_letter, topic, record };
            self.bytes.update(|bytes| bytes + output.bytes());
            staged.insert(place, output);
        }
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
        let mut outputs = OutputBatches::new();
        for StagedOutput { topic, record, .. } in staged.range(..count) {
            let nth = outputs.iter().rposition(|(known, _)| known == topic).unwrap_or_else(|| {
                outputs.push((topic.clone(), PendingBatch::default()));
                outputs.len() - 1
            });
            outputs[nth].1.push(record.parts(), record.options.partition)?;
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

    pub(super) fn remove_committed(&self, count: usize) {
        let freed: usize = self.outputs.borrow_mut().drain(..count).map(|it| it.bytes()).sum();
        self.bytes.update(|bytes| bytes - freed);
        self.most_outputs.update(|most| most?.checked_mul(2));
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
        self.outputs.borrow_mut().clear();
        self.bytes.set(0);
        self.most_outputs.set(Some(1));
    }
}
