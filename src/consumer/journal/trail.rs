//! The records that one lane has taken in and not yet committed. Each has a number, which counts
//! the records before it, so that neither a hole in the offsets nor a change of input is a case of its own anywhere else.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use smallvec::smallvec;

use super::Finished;
use crate::consumer::schedule::JobId;
use crate::lease::{FIRST_INPUT, Input, PerInput};
use crate::model::chunk::Run;

/// Records of one input with consecutive offsets, or wake-ups, which have neither.
struct Stretch {
    jobs: Range<JobId>,
    input: Option<Input>,
    offset: u64,
    /// Only a lane that may have to go back holds the records themselves.
    run: Option<Run>,
}

impl Stretch {
    /// The offset of one of its jobs, or that after its last.
    fn offset_at(&self, job: JobId) -> u64 {
        self.offset + (job - self.jobs.start)
    }
}

/// How far one input has come.
struct Reading {
    /// The next offset to take in.
    position: u64,
    committed: u64,
    /// The number after that of its last record.
    taken: JobId,
}

pub(super) struct Trail {
    holds_records: bool,
    stretches: VecDeque<Stretch>,
    held_bytes: usize,
    /// The number of the next record to come.
    taken: JobId,
    /// The number of the first that is not committed.
    stored: JobId,
    inputs: PerInput<Reading>,
    /// Those that have ended as dead letters.
    pub given_up: BTreeSet<JobId>,
}

impl Trail {
    /// `offsets` has the commit of each input.
    pub fn new(first: JobId, offsets: impl IntoIterator<Item = u64>, holds_records: bool) -> Self {
        let reading = |offset| Reading { position: offset, committed: offset, taken: first };
        Self {
            holds_records,
            stretches: VecDeque::new(),
            held_bytes: 0,
            taken: first,
            stored: first,
            inputs: offsets.into_iter().map(reading).collect(),
            given_up: BTreeSet::new(),
        }
    }

    pub fn stored(&self) -> JobId {
        self.stored
    }

    pub fn position(&self, input: Input) -> u64 {
        self.inputs[input].position
    }

    pub fn committed(&self, input: Input) -> u64 {
        self.inputs[input].committed
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_all_stored(&self) -> bool {
        self.stored == self.taken
    }

    pub fn take(&mut self, input: Input, run: &Run) {
        self.push(Some(input), run);
        self.inputs[input].position = run.end();
        self.inputs[input].taken = self.taken;
    }

    pub fn take_wake_ups(&mut self, run: &Run) {
        self.push(None, run);
    }

    pub fn move_to(&mut self, input: Input, position: u64) {
        self.inputs[input].position = position;
    }

    fn push(&mut self, input: Option<Input>, run: &Run) {
        let jobs = self.taken..self.taken + run.len() as u64;
        let held = self.holds_records.then(|| run.clone());
        self.taken = jobs.end;
        self.held_bytes += held.as_ref().map_or(0, Run::stored_size);
        let goes_on = |last: &&mut Stretch| {
            held.is_none() && last.input == input && last.offset_at(last.jobs.end) == run.offset()
        };
        match self.stretches.back_mut().filter(goes_on) {
            Some(last) => last.jobs.end = jobs.end,
            None => {
                self.stretches.push_back(Stretch { jobs, input, offset: run.offset(), run: held })
            }
        }
    }

    /// `None` for a wake-up, and for a job that is committed or has not come.
    pub fn input_of(&self, job: JobId) -> Option<Input> {
        self.stretch_of(job)?.input
    }

    pub fn key_of(&self, job: JobId) -> Option<&[u8]> {
        let Stretch { jobs, run, .. } = self.stretch_of(job)?;
        run.as_ref()?.key((job - jobs.start) as usize)
    }

    /// The records that these jobs are about.
    pub fn offsets_of(&self, jobs: Range<JobId>) -> impl Iterator<Item = (Input, Range<u64>)> {
        let from = self.stretches.partition_point(|it| it.jobs.end <= jobs.start);
        let among = self.stretches.range(from..).take_while(move |it| it.jobs.start < jobs.end);
        among.filter_map(move |it| {
            let (start, end) = (jobs.start.max(it.jobs.start), jobs.end.min(it.jobs.end));
            Some((it.input?, it.offset_at(start)..it.offset_at(end)))
        })
    }

    /// The offsets in `input` of the dead letters before `end`.
    pub fn given_up_in(&self, input: Input, end: JobId) -> impl Iterator<Item = u64> {
        self.given_up.range(..end).filter_map(move |&job| {
            self.stretch_of(job).filter(|it| it.input == Some(input)).map(|it| it.offset_at(job))
        })
    }

    fn stretch_of(&self, job: JobId) -> Option<&Stretch> {
        let at = self.stretches.partition_point(|it| it.jobs.end <= job);
        self.stretches.get(at).filter(|it| it.jobs.start <= job)
    }

    /// What to commit in `input` once all records before `end` are finished.
    pub fn offset_up_to(&self, input: Input, end: JobId) -> u64 {
        let Reading { position, committed, taken } = self.inputs[input];
        if taken <= end {
            return position;
        }
        let begun =
            self.stretches.range(..self.stretches.partition_point(|it| it.jobs.start < end));
        let last = begun.rev().find(|it| it.input == Some(input));
        last.map_or(committed, |it| it.offset_at(end.min(it.jobs.end)))
    }

    /// Whether a commit of the jobs before `end` would change anything.
    pub fn would_move(&self, end: JobId) -> bool {
        end != self.stored
            || self.inputs.iter().any(|it| it.taken <= end && it.position != it.committed)
    }

    /// Those that it holds, from the first that is not committed, each with its input.
    pub fn runs(&self) -> impl Iterator<Item = (Option<Input>, &Run)> {
        self.stretches.iter().filter_map(|stretch| Some((stretch.input, stretch.run.as_ref()?)))
    }

    /// `offsets` has the new commit of each input. Says how its records before `end` have fared.
    pub fn note_stored(
        &mut self,
        end: JobId,
        offsets: impl IntoIterator<Item = u64>,
    ) -> PerInput<Finished> {
        let mut counts: PerInput<_> = smallvec![Finished::default(); self.inputs.len()];
        while let Some(stretch) = self.stretches.front_mut().filter(|it| it.jobs.start < end) {
            let first = end.min(stretch.jobs.end);
            let count = first - stretch.jobs.start;
            let mut dead_letters = 0;
            while self.given_up.first().is_some_and(|&job| job < first) {
                self.given_up.pop_first();
                dead_letters += 1;
            }
            let counted = &mut counts[stretch.input.unwrap_or(FIRST_INPUT)];
            counted.handled += stretch.input.map_or(0, |_| count - dead_letters);
            counted.dead_letters += dead_letters;
            stretch.offset += count;
            stretch.jobs.start = first;
            if let Some(run) = &mut stretch.run {
                self.held_bytes -= run.stored_size();
                run.advance(count as usize);
                self.held_bytes += run.stored_size();
            }
            self.stretches.pop_front_if(|it| it.jobs.is_empty());
        }
        self.stored = end;
        self.inputs.iter_mut().zip(offsets).for_each(|(input, offset)| input.committed = offset);
        counts
    }
}
