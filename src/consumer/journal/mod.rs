//! One lease's journal: all that lies between a call and its commit. It does no I/O.
//!
//! Work comes in two lanes, the partition's records and those of its dead letters that are redriven.
//! A job that ends is a step. The journal stages the step's outputs, cuts the next commit from the
//! steps that are finished, and then learns that it was stored, or [was not](setback).
//!
//! Only one lane has uncommitted outputs at a time. So they are stored in the order in which their
//! calls were made, and a call that waits for the earlier ones misses none.

mod fates;
mod gaps;
mod room;
mod setback;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod trail;

use std::ops::Range;

use self::fates::Fates;
use self::gaps::Gaps;
pub(crate) use self::room::OutputRoom;
use self::room::Share;
use self::setback::Caution;
pub(super) use self::setback::Reaction;
use self::state::KeyedState;
pub(super) use self::state::{Bytes, Changes, Store, Timer};
pub(crate) use self::state::{StateRoom, StateTopics};
pub(super) use self::steps::Cause;
use self::steps::Steps;
use self::trail::Trail;
use super::schedule::{JobId, JobKind};
use crate::dead_letter::Letter;
use crate::model::Name;
use crate::model::chunk::Run;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::pending::{OutputBatches, PendingRecord};
use crate::model::state::StateStamp;
use crate::model::time::Millis;

/// Letters are numbered from here, so that no job of theirs is taken for a record's.
const FIRST_LETTER: JobId = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Records,
    Letters,
}

impl Lane {
    #[inline]
    pub fn of(job: JobId) -> Self {
        if job < FIRST_LETTER { Self::Records } else { Self::Letters }
    }
}

/// Counts of records, by how they ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Finished {
    pub handled: u64,
    pub dead_letters: u64,
}

/// One commit, without its outputs.
#[derive(Debug)]
pub(super) struct Cut {
    /// It passes its lane's records before this one.
    end: JobId,
    pub place: Place,
    /// The offsets that it passes among the dead letters, if that is its lane.
    pub letters: Option<Range<u64>>,
    /// Whether it must share no transaction, so that a refusal is its own.
    pub is_alone: bool,
    /// Set if it has just one step with outputs, and so cannot be split.
    pub only_step: Option<Cause>,
    steps: usize,
    output_bytes: usize,
}

pub(super) struct Journal {
    lane: Lane,
    records: Trail,
    letters: Trail,
    /// The offset that each of those letters first had, from the first that is not committed. A timer's
    /// has none.
    origins: Vec<Option<u64>>,
    steps: Steps,
    /// `None` for a handler with no outputs. Its calls are never made again, so nothing is held for them.
    share: Option<Share>,
    caution: Caution,
    pub gaps: Gaps,
    pub fates: Fates,
    pub state: Option<Box<KeyedState>>,
    /// What its commits are to say of the state, and what the last one said.
    stamp: Option<StateStamp>,
    stored_stamp: Option<StateStamp>,
}

impl Journal {
    pub fn new(place: Place, share: Option<Share>) -> Self {
        let mut gaps = Gaps::default();
        gaps.add(place.untold);
        Self {
            lane: Lane::Records,
            records: Trail::new(0, place.offset, share.is_some()),
            letters: Trail::new(FIRST_LETTER, 0, false),
            origins: Vec::new(),
            steps: Steps::default(),
            share,
            caution: Caution::NONE,
            gaps,
            fates: Fates::new(place.unhandled),
            state: None,
            stamp: None,
            stored_stamp: place.state,
        }
    }

    /// Whether what a job makes is stored with its commit.
    pub fn takes_outputs(&self) -> bool {
        self.share.is_some()
    }

    /// The next offset to fetch.
    pub fn position(&self) -> u64 {
        self.records.position
    }

    pub fn committed(&self) -> u64 {
        self.records.committed()
    }

    /// The offset below which all records are finished, if the jobs before `finished` are.
    pub fn finished_offset(&self, finished: JobId) -> u64 {
        match self.lane {
            Lane::Records => self.records.offset_up_to(finished),
            Lane::Letters => self.records.committed(),
        }
    }

    /// The first job of the present lane that is not committed.
    pub fn stored(&self) -> JobId {
        self.trail().stored()
    }

    pub fn take_records(&mut self, run: &Run, clock: impl FnOnce() -> Millis) {
        if let Some(state) = &mut self.state {
            state.take_records(run, clock());
        }
        self.records.take(run);
    }

    pub fn move_to(&mut self, position: u64) {
        self.records.position = position;
    }

    /// Whether it can take more records. A schedule's window has only what is unfinished, and a journal's
    /// goes back to the commit. With none under way, a batch may need more records to make one.
    pub fn has_room(&self, window_bytes: usize, is_committing: bool) -> bool {
        let holds_too_much = is_committing && self.records.held_bytes() >= 2 * window_bytes;
        !holds_too_much && (!self.fates.is_full() || self.records.is_all_stored())
    }

    /// Takes these in place of any earlier letters, and gives the number of the first.
    pub fn take_letters(&mut self, letters: &[Letter], cursor: u64) -> JobId {
        let first = self.letters.stored() + self.origins.len() as u64;
        self.letters = Trail::new(first, cursor, self.takes_outputs());
        letters.iter().for_each(|letter| self.letters.take(&letter.run));
        self.origins = letters.iter().map(|letter| letter.record_offset()).collect();
        first
    }

    pub fn has_letters_left(&self) -> bool {
        !self.letters.is_all_stored()
    }

    /// Lets go of the letters, in the lane of the records.
    pub fn drop_letters(&mut self) {
        self.take_letters(&[], 0);
    }

    /// Nothing may be staged.
    pub fn enter(&mut self, lane: Lane) {
        debug_assert!(!self.has_staged());
        self.lane = lane;
    }

    /// Whether [`Self::refusal`] may have anything to say.
    pub fn has_refusals(&self) -> bool {
        self.caution.refused.is_some() || self.fates.has_refusals()
    }

    /// Why the handler must not be called for these records. A batch is refused until it has been
    /// narrowed to less than the one whose outputs were.
    pub fn refusal(&self, first: JobId, records: usize) -> Option<String> {
        let is_timer = self.timer_before(first).is_some();
        if let Some((cause, error)) = &self.caution.refused
            && cause.first == first
            && (cause.records == 0) == is_timer
            && cause.records <= records
        {
            return Some(unstorable(error));
        }
        let is_of_records = self.lane == Lane::Records && !is_timer && !self.is_wake_up(first);
        let offset = |nth| self.records.offset_of(first + nth as u64);
        let offsets = is_of_records.then(|| offset(0)..offset(records - 1) + 1)?;
        self.fates.refusal_among(offsets).map(Error::to_string)
    }

    /// Outputs count only once their step is [staged](Self::stage).
    pub fn begin_step(&mut self) {
        self.steps.begin();
    }

    pub fn add_output(&mut self, topic: Name, output: &PendingRecord) -> Result<(), Error> {
        if self.state.as_ref().is_some_and(|state| state.holds(&topic)) {
            let reason = format!(
                "topic {topic:?} holds this group's state, which only set and remove may change"
            );
            return Err(Error::invalid_record("output", reason));
        }
        self.steps.add(topic, output.parts(), output.options.partition)
    }

    pub fn stage(&mut self, cause: Cause) {
        self.steps.end(cause);
        self.report_bytes();
    }

    /// Gives what is to be counted now. What can be rolled back is counted when it is stored.
    #[inline]
    pub fn note_finished(&mut self, Cause { first, records, kind }: Cause) -> Finished {
        if kind == JobKind::StoreDeadLetter {
            self.trail_mut().given_up.insert(first);
        }
        match kind {
            _ if self.takes_outputs() => Finished::default(),
            JobKind::Call => Finished { handled: records as u64, dead_letters: 0 },
            JobKind::StoreDeadLetter => Finished { handled: 0, dead_letters: 1 },
        }
    }

    pub fn has_staged(&self) -> bool {
        self.steps.len() > 0
    }

    /// Whether it should be given no step but the one that holds the commit up.
    pub fn is_full(&self, window_bytes: usize) -> bool {
        self.has_staged()
            && (self.steps.bytes() >= window_bytes
                || self.steps.len() >= self.caution.most_staged
                || self.share.as_ref().is_some_and(Share::is_used_up))
    }

    /// Whether a job before `end` has an output for `topic` that is not stored.
    pub fn writes_to(&self, topic: &str, end: JobId) -> bool {
        self.steps.writes_to(topic, end)
    }

    /// Whether there is anything to commit, if the jobs before `finished` are finished.
    pub fn has_unsaved(&self, finished: JobId) -> bool {
        let trail = self.trail();
        finished != trail.stored()
            || trail.offset_up_to(finished) != trail.committed()
            || self.state.is_some()
                && (self.stamp != self.stored_stamp || self.steps.ready(finished).next().is_some())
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
        let passed = self.letters.committed()..self.trail().offset_up_to(end);
        let cut = Cut {
            end,
            place: self.place_after(end),
            letters: (self.lane == Lane::Letters).then_some(passed),
            is_alone: self.caution.is_suspect,
            only_step: first.filter(|_| steps == 1),
            steps,
            output_bytes: outputs.iter().map(|(_, batch)| batch.chunk.stored_size()).sum(),
        };
        Ok((cut, outputs))
    }

    /// Gives the counts of the records that it has passed.
    pub fn note_stored(&mut self, cut: Cut) -> Finished {
        let Cut { end, place, letters, steps, .. } = cut;
        if self.lane == Lane::Letters {
            let ahead = self.handled_origins(end).filter(|&origin| origin >= place.offset);
            self.fates.note_redriven_early(ahead.collect());
            self.origins.drain(..(end - self.letters.stored()) as usize);
        }
        let offset = letters.map_or(place.offset, |letters| letters.end);
        let mut counts = self.trail_mut().note_stored(end, offset);
        if self.state.is_some() {
            let causes = self.steps.ready(end).take(steps).map(|step| step.cause);
            let is_timers_letter =
                |it: &Cause| it.records == 0 && it.kind == JobKind::StoreDeadLetter;
            counts.dead_letters += causes.filter(is_timers_letter).count() as u64;
        }
        let last = self.steps.remove(steps);
        if last.is_some() {
            self.caution.ease();
            self.report_bytes();
        }
        if let Some(state) = &mut self.state {
            state.note_stored(last, self.records.stored(), self.steps.len() > 0);
        }
        self.stored_stamp = place.state;
        let stored = self.stored();
        self.caution.refused.take_if(|(cause, _)| cause.first < stored);
        self.gaps.forget_told_below(place.offset);
        self.fates.note_stored(place.offset, place.unhandled);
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
        let (is_of_records, mut from) = (self.lane == Lane::Records, self.records.committed());
        if is_of_records {
            self.gaps.hand_on(|by| by >= from);
        }
        let again = |run: &Run| {
            let from = std::mem::replace(&mut from, run.end());
            (run.clone(), is_of_records && self.gaps.any_ends_within(from, run.offset()))
        };
        self.trail().runs().map(again).collect()
    }

    fn place_after(&self, end: JobId) -> Place {
        let (trail, offset) = (self.trail(), self.finished_offset(end));
        let unhandled = match self.lane {
            Lane::Records => {
                self.fates.up_to(offset, trail.given_up.range(..end).map(|&it| trail.offset_of(it)))
            }
            Lane::Letters => self.fates.without_letters(self.handled_origins(end)),
        };
        Place { offset, untold: self.gaps.untold_at(offset), unhandled, state: self.stamp }
    }

    /// The first offsets of the letters before `end` that the handler has acknowledged.
    fn handled_origins(&self, end: JobId) -> impl Iterator<Item = u64> {
        let letters = (self.letters.stored()..end).zip(&self.origins);
        let handled = letters.filter(|(letter, _)| !self.letters.given_up.contains(letter));
        handled.filter_map(|(_, &origin)| origin)
    }

    fn trail(&self) -> &Trail {
        match self.lane {
            Lane::Records => &self.records,
            Lane::Letters => &self.letters,
        }
    }

    fn trail_mut(&mut self) -> &mut Trail {
        match self.lane {
            Lane::Records => &mut self.records,
            Lane::Letters => &mut self.letters,
        }
    }

    fn report_bytes(&mut self) {
        if let Some(share) = &mut self.share {
            share.resize(self.steps.bytes());
        }
    }
}

pub(super) fn unstorable(error: &Error) -> String {
    format!("an output cannot be stored: {error}")
}
