//! The records that one lane has taken in and not yet committed. Each has a number, which counts
//! the records before it, so that a hole in the offsets is no case of its own anywhere else.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use super::Finished;
use crate::consumer::schedule::JobId;
use crate::model::chunk::Run;

/// Records with consecutive offsets, or wake-ups, which have none and all stand before one offset.
struct Stretch {
    jobs: Range<JobId>,
    offset: u64,
    is_of_wake_ups: bool,
    /// Only a lane that may have to go back holds the records themselves.
    run: Option<Run>,
}

impl Stretch {
    /// The offset of one of its jobs, or that after its last.
    fn offset_at(&self, job: JobId) -> u64 {
        self.offset + if self.is_of_wake_ups { 0 } else { job - self.jobs.start }
    }
}

pub(super) struct Trail {
    holds_records: bool,
    stretches: VecDeque<Stretch>,
    held_bytes: usize,
    /// The number of the next record to come.
    taken: JobId,
    /// The number of the first that is not committed.
    stored: JobId,
    /// The next offset to take in.
    pub position: u64,
    committed: u64,
    /// Those that have ended as dead letters.
    pub given_up: BTreeSet<JobId>,
}

impl Trail {
    pub fn new(first: JobId, offset: u64, holds_records: bool) -> Self {
        Self {
            holds_records,
            stretches: VecDeque::new(),
            held_bytes: 0,
            taken: first,
            stored: first,
            position: offset,
            committed: offset,
            given_up: BTreeSet::new(),
        }
    }

    pub fn stored(&self) -> JobId {
        self.stored
    }

    pub fn committed(&self) -> u64 {
        self.committed
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_all_stored(&self) -> bool {
        self.stored == self.taken
    }

    pub fn take(&mut self, run: &Run) {
        self.push(run, false);
        self.position = run.end();
    }

    pub fn take_wake_ups(&mut self, run: &Run) {
        self.push(run, true);
    }

    fn push(&mut self, run: &Run, is_of_wake_ups: bool) {
        let (jobs, held) =
            (self.taken..self.taken + run.len() as u64, self.holds_records.then(|| run.clone()));
        self.taken = jobs.end;
        self.held_bytes += held.as_ref().map_or(0, Run::stored_size);
        match self.stretches.back_mut() {
            Some(last) if held.is_none() && last.offset_at(last.jobs.end) == run.offset() => {
                last.jobs.end = jobs.end;
            }
            _ => self.stretches.push_back(Stretch {
                jobs,
                offset: run.offset(),
                is_of_wake_ups,
                run: held,
            }),
        }
    }

    /// These three are about a job that is not committed.
    pub fn offset_of(&self, job: JobId) -> u64 {
        self.stretch_of(job).offset_at(job)
    }

    pub fn is_wake_up(&self, job: JobId) -> bool {
        self.stretch_of(job).is_of_wake_ups
    }

    pub fn key_of(&self, job: JobId) -> Option<&[u8]> {
        let Stretch { jobs, run, .. } = self.stretch_of(job);
        run.as_ref()?.key((job - jobs.start) as usize)
    }

    fn stretch_of(&self, job: JobId) -> &Stretch {
        &self.stretches[self.stretches.partition_point(|it| it.jobs.end <= job)]
    }

    /// What to commit once all records before `end` are finished.
    pub fn offset_up_to(&self, end: JobId) -> u64 {
        if end == self.taken {
            self.position
        } else if end == self.stored {
            self.committed
        } else {
            self.stretch_of(end - 1).offset_at(end)
        }
    }

    /// Those that it holds, from the first that is not committed.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.stretches.iter().filter_map(|stretch| stretch.run.as_ref())
    }

    /// Says how the records before `end` have fared.
    pub fn note_stored(&mut self, end: JobId, offset: u64) -> Finished {
        let mut records = 0;
        while let Some(stretch) = self.stretches.front_mut().filter(|it| it.jobs.start < end) {
            let first = end.min(stretch.jobs.end);
            let count = first - stretch.jobs.start;
            records += stretch.offset_at(first) - stretch.offset;
            stretch.offset = stretch.offset_at(first);
            stretch.jobs.start = first;
            if let Some(run) = &mut stretch.run {
                self.held_bytes -= run.stored_size();
                run.advance(count as usize);
                self.held_bytes += run.stored_size();
            }
            self.stretches.pop_front_if(|it| it.jobs.is_empty());
        }
        (self.stored, self.committed) = (end, offset);
        let dead_letters = self.given_up.extract_if(..end, |_| true).count() as u64;
        Finished { handled: records - dead_letters, dead_letters }
    }
}
