//! Cutting a commit from the steps that are finished, and going on or back from it.

use std::iter::empty;
use std::ops::Range;

use smallvec::smallvec;

use super::steps::{StepOrder, Taken};
use super::{Cause, Finished, Journal, Lane};
use crate::consumer::schedule::{JobId, JobKind};
use crate::lease::{FIRST_INPUT, Input, PerInput};
use crate::model::chunk::Run;
use crate::model::gap::Place;
use crate::model::outcome::Unhandled;
use crate::model::pending::OutputBatches;
use crate::model::state::StateStamp;

/// One commit, without its outputs.
#[derive(Debug, Default)]
pub(in crate::consumer) struct Cut {
    /// It passes its lane's records before this one.
    pub(super) end: JobId,
    pub places: PerInput<Place>,
    /// The offsets that it passes among the dead letters, if that is its lane.
    pub letters: Option<Range<u64>>,
    /// Whether it must share no transaction, so that a refusal is its own.
    pub is_alone: bool,
    /// Set if it has just one step with outputs, and so cannot be split.
    pub only_step: Option<Cause>,
    pub(super) steps: usize,
    last_step: Option<StepOrder>,
    pub(super) output_bytes: usize,
}

impl Cut {
    pub(super) fn before_any(inputs: usize) -> Self {
        Self { places: smallvec![Place::default(); inputs], ..Self::default() }
    }
}

impl Journal {
    /// Whether there is anything to commit, if the jobs before `finished` are finished.
    pub fn has_unsaved(&self, finished: JobId) -> bool {
        let has_new_stamp = || self.notes.iter().any(|it| it.stored_stamp != self.stamp);
        self.trail().would_move(finished)
            || self.state.is_some()
                && (has_new_stamp() || self.steps.ready(finished).next().is_some())
    }

    /// Makes [`Self::cut`] the next commit, if the jobs before `finished` are finished, and gives its outputs.
    pub fn cut_next(&mut self, finished: JobId) -> OutputBatches {
        let first = self.has_staged().then(|| self.steps.ready(finished).next()).flatten();
        let first = first.map(|step| step.cause);
        let (taken, end, outputs) = match first {
            Some(first) => self.take_steps(first, finished),
            None => (Taken::default(), finished, OutputBatches::new()),
        };
        self.cut_places(end, taken.last);
        let passed =
            || self.letters.committed(FIRST_INPUT)..self.letters.offset_up_to(FIRST_INPUT, end);
        self.cut.letters = (self.lane == Lane::Letters).then(passed);
        self.cut.end = end;
        self.cut.is_alone = self.caution.is_suspect;
        self.cut.only_step = first.filter(|_| taken.count == 1);
        self.cut.steps = taken.count;
        self.cut.last_step = taken.last;
        self.cut.output_bytes = outputs.iter().map(|(_, batch)| batch.chunk.stored_size()).sum();
        outputs
    }

    /// The steps for a commit, the job that it ends before, and their outputs.
    fn take_steps(&self, first: Cause, finished: JobId) -> (Taken, JobId, OutputBatches) {
        // A step that may be blamed goes with no earlier job, which would have to be done again too.
        let must_wait = self.caution.is_suspect && first.first > self.stored();
        let most = if must_wait { 0 } else { self.caution.most_sent };
        let (taken, first_left) = self.steps.take_ready(finished, most);
        let holds_state = self.state.as_ref().map(|state| |topic: &_| state.holds(topic));
        let outputs = self.steps.outputs(&taken, holds_state);
        (taken, first_left.unwrap_or(finished), outputs)
    }

    fn cut_places(&mut self, end: JobId, last_step: Option<StepOrder>) {
        let stamp = self.stamp.zip(self.state.as_ref()).map(|(stamp, state)| StateStamp {
            checksum: stamp.checksum.wrapping_add(state.checksum_up_to(last_step)),
            ..stamp
        });
        let records_end = if self.lane == Lane::Records { end } else { self.records.stored() };
        let next_timer =
            self.state.as_ref().and_then(|_| self.next_timer_after(last_step, records_end));
        for input in 0..self.notes.len() {
            let offset = self.finished_offset(input, end);
            let unhandled = self.unhandled_below(input, offset, end);
            let place = &mut self.cut.places[input];
            place.offset = offset;
            place.untold = self.notes[input].gaps.untold_at(offset);
            place.unhandled = unhandled;
            place.state = stamp;
            place.next_timer = next_timer;
        }
    }

    /// The [cut](Self::cut) is stored. Gives the counts of the records that it has passed.
    pub fn note_stored(&mut self) -> PerInput<Finished> {
        let Cut { end, steps, last_step, .. } = self.cut;
        let mut counts = match &self.cut.letters {
            Some(passed) => self.note_letters_stored(end, passed.end),
            None => self.records.note_stored(end, self.cut.places.iter().map(|it| it.offset)),
        };
        if self.state.is_some() {
            let causes = self.steps.ready(end).take(steps).map(|step| step.cause);
            let is_timers_letter =
                |it: &Cause| it.records == 0 && it.kind == JobKind::StoreDeadLetter;
            counts[FIRST_INPUT].dead_letters += causes.filter(is_timers_letter).count() as u64;
        }
        if let Some(last) = last_step {
            self.steps.remove_up_to(last);
            self.caution.ease();
            self.report_bytes();
        }
        if let Some(state) = &mut self.state {
            state.note_stored(last_step, self.records.stored(), self.steps.len() > 0);
        }
        let stored = self.stored();
        self.caution.refused.take_if(|(cause, _)| cause.first < stored);
        self.stamp = self.cut.places[FIRST_INPUT].state;
        for (notes, place) in self.notes.iter_mut().zip(&self.cut.places) {
            notes.stored_stamp = place.state;
            notes.gaps.forget_told_below(place.offset);
            notes.fates.note_stored(place.offset, &place.unhandled);
        }
        counts
    }

    fn note_letters_stored(&mut self, end: JobId, cursor: u64) -> PerInput<Finished> {
        let (input, committed) = (self.letters_input, self.committed(self.letters_input));
        let ahead = self.handled_origins(end).filter(|&origin| origin >= committed).collect();
        self.notes[input].fates.note_redriven_early(ahead);
        self.origins.drain(..(end - self.letters.stored()) as usize);
        let mut counts: PerInput<_> = smallvec![Finished::default(); self.notes.len()];
        counts[input] = self.letters.note_stored(end, [cursor])[FIRST_INPUT];
        counts
    }

    /// Forgets the steps of the present lane that are not committed. Gives their records, whose jobs
    /// are to be done again, each run with whether a gap comes before it.
    pub fn roll_back(&mut self) -> Vec<(Run, bool)> {
        self.steps.clear();
        self.state.iter_mut().for_each(|state| state.roll_back());
        self.report_bytes();
        self.trail_mut().given_up.clear();
        self.caution.most_staged = 1;
        if self.lane == Lane::Letters {
            return self.letters.runs().map(|(_, run)| (run.clone(), false)).collect();
        }
        let mut froms = Vec::from_iter((0..self.notes.len()).map(|input| self.committed(input)));
        for (notes, &from) in self.notes.iter_mut().zip(&froms) {
            notes.gaps.hand_on(|by| by >= from);
        }
        let again = |(input, run): (Option<Input>, &Run)| {
            let follows_gap = input.is_some_and(|input| {
                let from = std::mem::replace(&mut froms[input], run.end());
                self.notes[input].gaps.any_ends_within(from, run.offset())
            });
            (run.clone(), follows_gap)
        };
        self.records.runs().map(again).collect()
    }

    /// What a commit of `offset` says of the records below it, if it passes the jobs before `end`.
    fn unhandled_below(&self, input: Input, offset: u64, end: JobId) -> Unhandled {
        let fates = &self.notes[input].fates;
        match self.lane {
            Lane::Records if self.records.given_up.is_empty() => fates.up_to(offset, empty()),
            Lane::Records => fates.up_to(offset, self.records.given_up_in(input, end)),
            Lane::Letters => fates
                .without_letters(self.handled_origins(end).filter(|_| input == self.letters_input)),
        }
    }

    /// The first offsets of the letters before `end` that the handler has acknowledged.
    fn handled_origins(&self, end: JobId) -> impl Iterator<Item = u64> {
        let letters = (self.letters.stored()..end).zip(&self.origins);
        let handled = letters.filter(|(letter, _)| !self.letters.given_up.contains(letter));
        handled.filter_map(|(_, &origin)| origin)
    }
}
