//! One lease's journal: all that lies between a call and its commit. It does no I/O.
//!
//! Work comes in two lanes, the partition's records and those of its dead letters that are redriven.
//! A job that ends is a step. The journal stages the step's outputs, [cuts the next commit](commits) from the
//! steps that are finished, and then learns that it was stored, or [was not](setback).
//!
//! Only one lane has uncommitted outputs at a time. So they are stored in the order in which their
//! calls were made, and a call that waits for the earlier ones misses none.

mod commits;
mod fates;
mod gaps;
mod packed;
mod room;
mod setback;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod trail;

use self::commits::Cut;
use self::fates::Fates;
use self::gaps::Gaps;
use self::room::Share;
pub(crate) use self::room::SharedRoom;
use self::setback::Caution;
pub(super) use self::setback::Reaction;
use self::state::KeyedState;
pub(crate) use self::state::StateTopics;
pub(super) use self::state::{Bytes, Changes, Key, Store, Timer};
#[cfg(feature = "web")]
pub(crate) use self::state::{memory_of_key, memory_of_timer};
pub(super) use self::steps::Cause;
use self::steps::Steps;
use self::trail::Trail;
use super::schedule::{JobId, JobKind};
use crate::dead_letter::Letter;
use crate::lease::{FIRST_INPUT, Input, PerInput};
use crate::model::Name;
use crate::model::chunk::{RecordParts, Run};
use crate::model::error::Error;
use crate::model::gap::{Gap, Place};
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

/// What one input's commits carry besides their offset.
pub(super) struct Notes {
    pub gaps: Gaps,
    pub fates: Fates,
    /// What the last commit said of the group's state.
    pub stored_stamp: Option<StateStamp>,
}

pub(super) struct Journal {
    lane: Lane,
    records: Trail,
    /// Their offsets are those in the topic of the letters, which is its one input.
    letters: Trail,
    /// The input that those letters came from.
    letters_input: Input,
    /// The offset that each of those letters first had, from the first that is not committed. A timer's
    /// has none.
    origins: Vec<Option<u64>>,
    steps: Steps,
    /// `None` for a handler with no outputs. Its calls are never made again, so nothing is held for them.
    share: Option<Share>,
    caution: Caution,
    /// The commit that is under way, or else the last. One is cut in its place, since a consumer that
    /// commits each record would spend a tenth of its time moving them.
    pub cut: Cut,
    pub notes: PerInput<Notes>,
    pub state: Option<Box<KeyedState>>,
    /// What goes with the state that is committed.
    stamp: Option<StateStamp>,
}

impl Journal {
    pub fn new(places: &[Place], share: Option<Share>) -> Self {
        let notes = |place: &Place| {
            let mut gaps = Gaps::default();
            gaps.add(place.untold);
            Notes { gaps, fates: Fates::new(place.unhandled.clone()), stored_stamp: place.state }
        };
        Self {
            lane: Lane::Records,
            records: Trail::new(0, places.iter().map(|place| place.offset), share.is_some()),
            letters: Trail::new(FIRST_LETTER, [0], false),
            letters_input: FIRST_INPUT,
            origins: Vec::new(),
            steps: Steps::default(),
            share,
            caution: Caution::NONE,
            cut: Cut::before_any(places.len()),
            notes: places.iter().map(notes).collect(),
            state: None,
            stamp: None,
        }
    }

    /// Whether what a job makes is stored with its commit.
    pub fn takes_outputs(&self) -> bool {
        self.share.is_some()
    }

    /// The next offset to fetch.
    pub fn position(&self, input: Input) -> u64 {
        self.records.position(input)
    }

    pub fn committed(&self, input: Input) -> u64 {
        self.records.committed(input)
    }

    /// The offset below which all records are finished, if the jobs before `finished` are.
    pub fn finished_offset(&self, input: Input, finished: JobId) -> u64 {
        match self.lane {
            Lane::Records => self.records.offset_up_to(input, finished),
            Lane::Letters => self.records.committed(input),
        }
    }

    /// The first job of the present lane that is not committed.
    pub fn stored(&self) -> JobId {
        self.trail().stored()
    }

    /// The input of a job's first record. Timers count with the first input.
    #[inline]
    pub fn input_of(&self, job: JobId) -> Input {
        if self.notes.len() == 1 {
            return FIRST_INPUT;
        }
        match Lane::of(job) {
            Lane::Records => self.records.input_of(job).unwrap_or(FIRST_INPUT),
            Lane::Letters => self.letters_input,
        }
    }

    /// The gap that the job which begins at `offset` is to tell its handler of.
    #[inline]
    pub fn tell_gap(&mut self, job: JobId, offset: u64) -> Gap {
        self.gaps_for(job).map_or(Gap::default(), |gaps| gaps.tell_with(offset))
    }

    /// Leaves that gap for another job to tell.
    pub fn hand_on_gap(&mut self, job: JobId, offset: u64) {
        if let Some(gaps) = self.gaps_for(job) {
            gaps.hand_on(|told_by| told_by == offset);
        }
    }

    /// A letter or a wake-up tells of none.
    #[inline]
    fn gaps_for(&mut self, job: JobId) -> Option<&mut Gaps> {
        let is_record = Lane::of(job) == Lane::Records && !self.is_wake_up(job);
        let input = is_record.then(|| self.input_of(job))?;
        Some(&mut self.notes[input].gaps)
    }

    /// How many of the `count` records from job `first` on are of this input.
    pub fn share_of(&self, input: Input, first: JobId, count: usize) -> usize {
        let offsets = self.records.offsets_of(first..first + count as u64);
        let theirs = offsets.filter(|(its, _)| *its == input).map(|(_, offsets)| offsets.count());
        if self.notes.len() == 1 { count } else { theirs.sum() }
    }

    /// `fetched_at` is asked for only if there are timers to go by it.
    pub fn take_records(&mut self, input: Input, run: &Run, fetched_at: impl FnOnce() -> Millis) {
        if let Some(state) = &mut self.state {
            state.take_records(run, fetched_at());
        }
        self.records.take(input, run);
    }

    pub fn move_to(&mut self, input: Input, position: u64) {
        self.records.move_to(input, position);
    }

    /// Whether it can take more records. A schedule's window has only what is unfinished, and a journal's
    /// goes back to the commit. With none under way, a batch may need more records to make one.
    pub fn has_room(&self, input: Input, window_bytes: usize, is_committing: bool) -> bool {
        let holds_too_much = is_committing && self.records.held_bytes() >= 2 * window_bytes;
        !holds_too_much && (!self.notes[input].fates.is_full() || self.records.is_all_stored())
    }

    /// Takes these in place of any earlier letters, and gives the number of the first.
    pub fn take_letters(&mut self, input: Input, letters: &[Letter], cursor: u64) -> JobId {
        let first = self.letters.stored() + self.origins.len() as u64;
        self.letters = Trail::new(first, [cursor], self.takes_outputs());
        letters.iter().for_each(|letter| self.letters.take(FIRST_INPUT, &letter.run));
        self.letters_input = input;
        self.origins = letters.iter().map(|letter| letter.record_offset()).collect();
        first
    }

    pub fn has_letters_left(&self) -> bool {
        !self.letters.is_all_stored()
    }

    /// Lets go of the letters, in the lane of the records.
    pub fn drop_letters(&mut self) {
        self.take_letters(FIRST_INPUT, &[], 0);
    }

    /// Nothing may be staged.
    pub fn enter(&mut self, lane: Lane) {
        debug_assert!(!self.has_staged());
        self.lane = lane;
    }

    /// Whether [`Self::refusal`] may have anything to say.
    #[inline]
    pub fn has_refusals(&self) -> bool {
        self.caution.refused.is_some() || self.notes.iter().any(|it| it.fates.has_refusals())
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
        let jobs =
            (self.lane == Lane::Records && !is_timer).then(|| first..first + records as u64)?;
        let refusal = |(input, offsets): (Input, _)| self.notes[input].fates.refusal_among(offsets);
        self.records.offsets_of(jobs).find_map(refusal).map(Error::to_string)
    }

    /// Outputs count only once their step is [staged](Self::stage).
    #[inline]
    pub fn begin_step(&mut self) {
        self.steps.begin();
    }

    #[inline]
    pub fn add_output(
        &mut self,
        topic: &Name,
        output: RecordParts<'_>,
        partition: Option<u32>,
    ) -> Result<(), Error> {
        if self.state.as_ref().is_some_and(|state| state.holds(topic)) {
            return Err(not_an_output(topic));
        }
        self.steps.add(topic, output, partition)
    }

    #[inline]
    pub fn stage(&mut self, cause: Cause) {
        self.steps.end(cause);
        self.report_bytes();
    }

    /// Whether records are counted when they are stored, and not when their job ends. That is needed if they
    /// can be rolled back, or if a job may have some of several inputs.
    pub fn counts_when_stored(&self) -> bool {
        self.takes_outputs() || self.notes.len() > 1
    }

    /// Gives what is to be counted now.
    #[inline]
    pub fn note_finished(&mut self, Cause { first, records, kind }: Cause) -> Finished {
        if kind == JobKind::StoreDeadLetter {
            self.trail_mut().given_up.insert(first);
        }
        if self.counts_when_stored() {
            return Finished::default();
        }
        match kind {
            JobKind::Call => Finished { handled: records as u64, dead_letters: 0 },
            JobKind::StoreDeadLetter => Finished { handled: 0, dead_letters: 1 },
        }
    }

    #[inline]
    pub fn has_staged(&self) -> bool {
        self.steps.len() > 0
    }

    /// Whether it should be given no step but the one that holds the commit up.
    #[inline]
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

    /// The jobs that have such an output, in order.
    pub fn writers_to(&self, topic: &str) -> impl Iterator<Item = JobId> {
        self.steps.writers_to(topic)
    }

    /// For a job of the present lane, if the handler has outputs.
    pub fn key_of(&self, job: JobId) -> Option<&[u8]> {
        self.trail().key_of(job)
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

    #[inline]
    fn report_bytes(&mut self) {
        if let Some(share) = &mut self.share {
            share.resize(self.steps.bytes());
        }
    }
}

pub(super) fn unstorable(error: &Error) -> String {
    format!("an output cannot be stored: {error}")
}

fn not_an_output(topic: &Name) -> Error {
    let reason =
        format!("topic {topic:?} holds this group's state, which only set and remove may change");
    Error::invalid_record("output", reason)
}
