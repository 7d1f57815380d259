//! How far in time a partition's input has been read, and so which timers come before each job.
//!
//! Keys share nothing, so a timer need only be in order with its own key's events. Each job therefore
//! first fires those of its key's timers that are due before it. A timer whose key has no such job gets a
//! *wake-up*: a job with no record, behind all the records that were read when the timer fell due.

use std::collections::{BTreeMap, VecDeque};

use super::timers::{KeyTimers, Timer};
use crate::consumer::schedule::JobId;
use crate::model::chunk::Run;
use crate::model::time::Millis;

/// Beyond this many unfinished wake-ups, timers wait. That leaves most of the window to records.
const MOST_WAKE_UPS: usize = 1_024;

/// After this many timers that take it no further, a job goes on only with later ones. So a timer that sets
/// itself in the past for ever goes to the back again and again, and lets others have their turn.
const MOST_STEPS_BACK: u32 = 1_000;

/// The timers that one job has fired.
struct Fired {
    latest: Timer,
    /// How many were not after that, since its time was reached.
    steps_back: u32,
}

pub(super) struct Timeline {
    /// For each job from `first` on, the time before which its key's timers come first.
    bounds: VecDeque<Millis>,
    first: JobId,
    /// The uncommitted wake-ups, each with when its timer was due.
    wake_ups: VecDeque<(JobId, Millis)>,
    /// The latest timestamp among the records so far.
    latest: Millis,
    /// The input was read to an end that was seen at this time.
    read_to: Millis,
    fired: BTreeMap<JobId, Fired>,
}

impl Timeline {
    pub fn new() -> Self {
        Self {
            bounds: VecDeque::new(),
            first: 0,
            wake_ups: VecDeque::new(),
            latest: Millis::MIN,
            read_to: Millis::MIN,
            fired: BTreeMap::new(),
        }
    }

    /// A timestamp ahead of the `clock` moves nothing forward.
    pub fn take_records(&mut self, run: &Run, clock: Millis) {
        for timestamp in run.parts().map(|record| record.timestamp.unwrap_or(0)) {
            if timestamp <= clock {
                self.latest = self.latest.max(timestamp);
            }
            self.bounds.push_back(self.latest);
        }
    }

    pub fn take_wake_up(&mut self, due: Millis) {
        self.wake_ups.push_back((self.first + self.bounds.len() as u64, due));
        self.bounds.push_back(due.saturating_add(1));
    }

    pub fn is_wake_up(&self, job: JobId) -> bool {
        self.wake_ups.binary_search_by_key(&job, |it| it.0).is_ok()
    }

    pub fn room_for_wake_ups(&self, finished: JobId) -> usize {
        let unfinished = self.wake_ups.len() - self.wake_ups.partition_point(|it| it.0 < finished);
        MOST_WAKE_UPS.saturating_sub(unfinished)
    }

    pub fn note_read_to(&mut self, time: Millis) {
        self.read_to = self.read_to.max(time);
    }

    /// Timers up to this time wait for no record.
    pub fn horizon(&self) -> Millis {
        self.read_to.max(self.latest.saturating_sub(1))
    }

    /// Which of its key's `timers` the job is to fire next.
    pub fn next_timer<'a>(&self, job: JobId, timers: &'a KeyTimers) -> Option<&'a Timer> {
        let bound = *self.bounds.get(usize::try_from(job.checked_sub(self.first)?).ok()?)?;
        let is_due = |timer: &&Timer| timer.0 < bound;
        let first = timers.first().filter(is_due)?;
        let Some(fired) = self.fired.get(&job) else { return Some(first) };
        let later = timers.first_after(&fired.latest).filter(is_due);
        // A wake-up with nothing more to do overtakes no timer, and leaves the rest to their own.
        let has_more = later.is_some() || !self.is_wake_up(job);
        if has_more && fired.steps_back < MOST_STEPS_BACK { Some(first) } else { later }
    }

    pub fn note_fired(&mut self, job: JobId, timer: Timer) {
        match self.fired.get_mut(&job) {
            Some(fired) if timer <= fired.latest => fired.steps_back += 1,
            Some(fired) if timer.0 == fired.latest.0 => fired.latest = timer,
            _ => _ = self.fired.insert(job, Fired { latest: timer, steps_back: 0 }),
        }
    }

    /// When the first timer was due that has an uncommitted wake-up.
    pub fn first_wake_up(&self) -> Option<Millis> {
        self.wake_ups.iter().map(|it| it.1).min()
    }

    /// Those from this job on, each with when its timer was due.
    pub fn wake_ups_from(&self, job: JobId) -> impl Iterator<Item = (JobId, Millis)> {
        self.wake_ups.range(self.wake_ups.partition_point(|it| it.0 < job)..).copied()
    }

    pub fn note_stored(&mut self, end: JobId) {
        self.bounds.drain(..(end - self.first) as usize);
        self.first = end;
        while self.wake_ups.pop_front_if(|it| it.0 < end).is_some() {}
        self.fired.extract_if(..end, |_, _| true).for_each(drop);
    }

    pub fn roll_back(&mut self) {
        self.fired.clear();
    }
}
