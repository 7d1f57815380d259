//! Cutting a commit from the steps that are finished, and going on or back from it.

use std::ops::Range;

use smallvec::smallvec;

use super::{Cause, Finished, Journal, Lane, Notes};
use crate::consumer::schedule::{JobId, JobKind};
use crate::lease::{FIRST_INPUT, Input, PerInput};
use crate::model::chunk::Run;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::pending::OutputBatches;
use crate::model::state::StateStamp;

/// One commit, without its outputs.
#[derive(Debug)]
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
    pub(super) output_bytes: usize,
}

impl Journal {
    /// Whether there is anything to commit, if the jobs before `finished` are finished.
    pub fn has_unsaved(&self, finished: JobId) -> bool {
        let has_new_stamp = || self.notes.iter().any(|it| it.stored_stamp != self.stamp);
        self.trail().would_move(finished)
            || self.state.is_some()
                && (has_new_stamp() || self.steps.ready(finished).next().is_some())
    }

    /// The next commit, if the jobs before `finished` are finished.
    pub fn cut(&self, finished: JobId) -> Result<(Cut, OutputBatches), Error> {
        let first = self.steps.ready(finished).next().map(|step| step.cause);
        // A step that may be blamed goes with no earlier job, which would have to be done again too.
        let is_behind_others = first.is_some_and(|cause| cause.first > self.stored());
        let most =
            if self.caution.is_suspect && is_behind_others { 0 } else { self.caution.most_sent };
        let end = self.steps.ready(finished).nth(most).map_or(finished, |step| step.cause.first);
        let steps = self.steps.ready(finished).take(most).count();
        let outputs =
            self.steps.outputs(steps, self.state.as_ref().map(|state| |it: &_| state.holds(it)))?;
        let passed =
            || self.letters.committed(FIRST_INPUT)..self.letters.offset_up_to(FIRST_INPUT, end);
        let last = || self.steps.ready(finished).take(steps).last().map(|step| step.order());
        let stamp = self.stamp.zip(self.state.as_ref()).map(|(stamp, state)| StateStamp {
            checksum: stamp.checksum.wrapping_add(state.checksum_up_to(last())),
            ..stamp
        });
        let records_end = if self.lane == Lane::Records { end } else { self.records.stored() };
        let next_timer =
            self.state.as_ref().and_then(|_| self.next_timer_after(last(), records_end));
        let cut = Cut {
            end,
            places: (0..self.notes.len())
                .map(|input| Place { state: stamp, next_timer, ..self.place_after(input, end) })
                .collect(),
            letters: (self.lane == Lane::Letters).then(passed),
            is_alone: self.caution.is_suspect,
            only_step: first.filter(|_| steps == 1),
            steps,
            output_bytes: outputs.iter().map(|(_, batch)| batch.chunk.stored_size()).sum(),
        };
        Ok((cut, outputs))
    }

    /// Gives the counts of the records that it has passed.
    pub fn note_stored(&mut self, cut: Cut) -> PerInput<Finished> {
        let Cut { end, places, letters, steps, .. } = cut;
        let mut counts = match letters {
            Some(passed) => self.note_letters_stored(end, passed.end),
            None => self.records.note_stored(end, places.iter().map(|place| place.offset)),
        };
        if self.state.is_some() {
            let causes = self.steps.ready(end).take(steps).map(|step| step.cause);
            let is_timers_letter =
                |it: &Cause| it.records == 0 && it.kind == JobKind::StoreDeadLetter;
            counts[FIRST_INPUT].dead_letters += causes.filter(is_timers_letter).count() as u64;
        }
        let last = self.steps.remove(steps);
        if last.is_some() {
            self.caution.ease();
            self.report_bytes();
        }
        if let Some(state) = &mut self.state {
            state.note_stored(last, self.records.stored(), self.steps.len() > 0);
        }
        let stored = self.stored();
        self.caution.refused.take_if(|(cause, _)| cause.first < stored);
        self.stamp = places[FIRST_INPUT].state;
        for (notes, place) in self.notes.iter_mut().zip(places) {
            notes.stored_stamp = place.state;
            notes.gaps.forget_told_below(place.offset);
            notes.fates.note_stored(place.offset, place.unhandled);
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
        self.steps.remove(usize::MAX);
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

    fn place_after(&self, input: Input, end: JobId) -> Place {
        let (Notes { gaps, fates, .. }, offset) =
            (&self.notes[input], self.finished_offset(input, end));
        let unhandled = match self.lane {
            Lane::Records => fates.up_to(offset, self.records.given_up_in(input, end)),
            Lane::Letters => fates
                .without_letters(self.handled_origins(end).filter(|_| input == self.letters_input)),
        };
        Place { offset, untold: gaps.untold_at(offset), unhandled, ..Place::default() }
    }

    /// The first offsets of the letters before `end` that the handler has acknowledged.
    fn handled_origins(&self, end: JobId) -> impl Iterator<Item = u64> {
        let letters = (self.letters.stored()..end).zip(&self.origins);
        let handled = letters.filter(|(letter, _)| !self.letters.given_up.contains(letter));
        handled.filter_map(|(_, &origin)| origin)
    }
}
