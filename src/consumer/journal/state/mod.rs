//! The journal's part for a stateful handler. A step's changes are outputs like any other, to the topics
//! of the state and of the timers. They are applied to the [`Store`] at once, and undone by a roll-back.

mod keys;
mod next_timer;
mod queue;
mod store;
mod timeline;
mod timers;

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use self::keys::JobKeys;
pub(in crate::consumer) use self::store::{Bytes, Key, Store};
#[cfg(feature = "web")]
pub(crate) use self::store::{memory_of_key, memory_of_timer};
use self::timeline::Timeline;
use self::timers::KeyTimers;
pub(in crate::consumer) use self::timers::Timer;
use super::steps::StepOrder;
use super::{Cause, Journal, Lane};
use crate::consumer::schedule::JobId;
use crate::lease::FIRST_INPUT;
use crate::model::Name;
use crate::model::chunk::{Chunk, RecordParts, Run};
use crate::model::error::Error;
use crate::model::limits::within_size;
use crate::model::report::StateInfo;
use crate::model::state::{
    MOST_TIMERS_OF_A_KEY, StateStamp, checksum_of_timer, checksum_of_value, timer_key,
};
use crate::model::time::{Millis, from_millis, to_millis, wall_clock};

/// The wake-ups that are made at one time hold about this much in keys.
const WAKE_UP_BYTES: usize = 64 << 10;

/// Where a group keeps its state.
#[derive(Debug, Clone)]
pub(crate) struct StateTopics {
    pub state: Name,
    pub timers: Name,
    /// Whether to take state that the group's commits do not vouch for.
    pub adopts: bool,
}

/// What a step does to its key.
#[derive(Default)]
pub(in crate::consumer) struct Changes {
    /// `Some(None)` removes the state.
    pub value: Option<Option<Bytes>>,
    /// The timer that it was made for.
    pub fired: Option<Timer>,
    /// `None` cancels one.
    pub timers: BTreeMap<Name, Option<Millis>>,
}

enum Before {
    Value(Option<Bytes>),
    Timer(Name, Option<Millis>),
}

/// One change that a staged step has made to the store.
struct Applied {
    step: StepOrder,
    key: Bytes,
    before: Before,
    /// What it has added to the store's checksum.
    to_checksum: u32,
}

pub(in crate::consumer) struct KeyedState {
    pub store: Store,
    topics: StateTopics,
    partition: u32,
    timeline: Timeline,
    keys: JobKeys,
    /// What the staged steps have replaced, in the order in which they came.
    undo: VecDeque<Applied>,
    /// Those of them up to this one are committed.
    last_stored: Option<StepOrder>,
    /// When the first timer was due that an uncommitted job is for, or has fired.
    first_unsaved: Option<Millis>,
    /// When it was restored, or last committed.
    moved_at: SystemTime,
}

impl KeyedState {
    pub(super) fn holds(&self, topic: &Name) -> bool {
        *topic == self.topics.state || *topic == self.topics.timers
    }

    pub(super) fn take_records(&mut self, run: &Run, clock: Millis) {
        self.timeline.take_records(run, clock);
        (0..run.len()).for_each(|nth| self.keys.push_record(run.key(nth).unwrap_or_default()));
    }

    /// Gives the key of a job that is about to run, and has the state of the next ones fetched.
    pub fn begin_job<'a>(&self, job: JobId, key: &'a [u8]) -> Key<'a> {
        self.keys.prefetch_after(job, &self.store);
        self.keys.key_of(job, key)
    }

    pub fn describe(&self) -> StateInfo {
        let next_timer = Some(self.settled_before()).filter(|&due| due < Millis::MAX);
        StateInfo {
            overdue_timers: self.store.count_due(to_millis(wall_clock()) - 1) as u64,
            next_timer: next_timer.map(from_millis),
            moved_at: Some(self.moved_at),
            ..self.store.describe()
        }
    }

    /// All timers that were due before this time have fired, and that is committed.
    pub fn settled_before(&self) -> Millis {
        self.store.next_due().into_iter().chain(self.first_unsaved).min().unwrap_or(Millis::MAX)
    }

    /// The time up to which timers wait for no record, now that the inputs are read up to `read_to`.
    pub fn horizon_with(&mut self, read_to: Millis) -> Millis {
        self.timeline.note_read_to(read_to);
        self.timeline.horizon()
    }

    /// The timer that comes before the job's own record, or that its wake-up is for.
    pub fn next_timer(&self, job: JobId, key: Key<'_>) -> Option<&Timer> {
        self.timeline.next_timer(job, self.store.timers_of(key)?)
    }

    /// What a commit of the steps up to `last` adds to the checksum.
    pub(super) fn checksum_up_to(&self, last: Option<StepOrder>) -> u32 {
        let taken =
            self.undo.iter().filter(|it| self.last_stored < Some(it.step) && Some(it.step) <= last);
        taken.map(|it| it.to_checksum).fold(0, u32::wrapping_add)
    }

    /// `last` is the last step that the commit had, and `end` the first record job that it has not passed.
    pub(super) fn note_stored(&mut self, last: Option<StepOrder>, end: JobId, has_staged: bool) {
        self.last_stored = last.or(self.last_stored).filter(|_| has_staged);
        while self
            .undo
            .pop_front_if(|it| !has_staged || Some(it.step) <= self.last_stored)
            .is_some()
        {}
        self.timeline.note_stored(end);
        self.keys.note_stored(end);
        self.moved_at = wall_clock();
        let unsaved = self.undo.iter().filter(|it| Some(it.step) > self.last_stored);
        let replaced = unsaved.filter_map(|it| match it.before {
            Before::Timer(_, due) => due,
            Before::Value(_) => None,
        });
        self.first_unsaved = replaced.chain(self.timeline.first_wake_up()).min();
    }

    pub(super) fn roll_back(&mut self) {
        let last_stored = self.last_stored.take();
        for Applied { key, before, .. } in
            self.undo.drain(..).rev().filter(|it| Some(it.step) > last_stored)
        {
            match before {
                Before::Value(value) => _ = self.store.set_value(Key::new(&key), value),
                Before::Timer(name, due) => _ = self.store.set_timer(Key::new(&key), &name, due),
            }
        }
        self.timeline.roll_back();
        self.first_unsaved = self.timeline.first_wake_up();
    }

    fn set_value(&mut self, step: StepOrder, key: Key<'_>, value: Option<Bytes>) {
        let added = checksum_of_value(key.bytes, value.as_deref());
        let before = self.store.set_value(key, value);
        let to_checksum = added.wrapping_sub(checksum_of_value(key.bytes, before.as_deref()));
        let (key, before) = (Bytes::from_slice(key.bytes), Before::Value(before));
        self.undo.push_back(Applied { step, key, before, to_checksum });
    }

    fn set_timer(&mut self, step: StepOrder, key: Key<'_>, name: Name, due: Option<Millis>) {
        let before = self.store.set_timer(key, &name, due);
        self.note_unsaved(before);
        let checksum = |due| checksum_of_timer(key.bytes, &name, due);
        let to_checksum = checksum(due).wrapping_sub(checksum(before));
        let (key, before) = (Bytes::from_slice(key.bytes), Before::Timer(name, before));
        self.undo.push_back(Applied { step, key, before, to_checksum });
    }

    fn note_unsaved(&mut self, due: Option<Millis>) {
        self.first_unsaved = self.first_unsaved.into_iter().chain(due).min();
    }

    /// Leaves out the changes that change nothing, and refuses too many timers.
    fn settle(&self, key: Key<'_>, changes: &mut Changes) -> Result<(), Error> {
        if let Some((_, name)) = &changes.fired {
            changes.timers.entry(name.clone()).or_insert(None);
        }
        changes.value.take_if(|value| value.is_none() && self.store.value_of(key).is_none());
        if changes.timers.is_empty() {
            return Ok(());
        }
        let (timers, fired) = (self.store.timers_of(key), changes.fired.as_ref().map(|it| &it.1));
        let mut count = timers.map_or(0, KeyTimers::len);
        changes.timers.retain(|name, due| {
            let before = timers.and_then(|timers| timers.due_of(name));
            count = count + usize::from(due.is_some()) - usize::from(before.is_some());
            // One that has fired is set anew even for the same time, since it needs a new job.
            before != *due || fired == Some(name)
        });
        within_size("the number of a key's timers", count, MOST_TIMERS_OF_A_KEY)
    }
}

impl Journal {
    /// Comes before any record is taken.
    pub fn keep_state(
        &mut self,
        store: Store,
        topics: StateTopics,
        partition: u32,
        stamp: StateStamp,
    ) {
        self.stamp = Some(stamp);
        self.state = Some(Box::new(KeyedState {
            store,
            topics,
            partition,
            timeline: Timeline::new(),
            keys: JobKeys::default(),
            undo: VecDeque::new(),
            last_stored: None,
            first_unsaved: None,
            moved_at: wall_clock(),
        }));
    }

    pub fn is_wake_up(&self, job: JobId) -> bool {
        self.state.as_ref().is_some_and(|state| state.timeline.is_wake_up(job))
    }

    /// The key of a job, and the timer that it is to fire next, if it has one.
    pub fn timer_before(&self, job: JobId) -> Option<(&[u8], &Timer)> {
        let state = self.state.as_ref().filter(|_| Lane::of(job) == Lane::Records)?;
        let key = self.records.key_of(job)?;
        Some((key, state.next_timer(job, state.keys.key_of(job, key))?))
    }

    /// Makes jobs for timers that are due by the `clock` and wait for no record.
    pub fn take_wake_ups(&mut self, clock: Millis, finished: JobId) -> Option<Run> {
        let state = self.state.as_mut()?;
        let (room, time) =
            (state.timeline.room_for_wake_ups(finished), clock.min(state.timeline.horizon()));
        let mut keys = Chunk::default();
        while keys.len() < room
            && keys.stored_size() < WAKE_UP_BYTES
            && let Some((due, key)) = state.store.take_due(time)
        {
            keys.push(RecordParts {
                key: Some(&key),
                timestamp: Some(due),
                ..RecordParts::default()
            });
            state.timeline.take_wake_up(due);
            state.keys.push_wake_up(&key);
            state.note_unsaved(Some(due));
        }
        let run = (!keys.is_empty()).then(|| Run::new(keys, self.position(FIRST_INPUT)))?;
        self.records.take_wake_ups(&run);
        Some(run)
    }

    /// As [`Self::stage`], for a step that makes these changes too. After an error it has made none.
    pub fn stage_with(
        &mut self,
        cause: Cause,
        key: &[u8],
        mut changes: Changes,
    ) -> Result<(), Error> {
        let Some(state) = &mut self.state else { return Err(Error::Closed) };
        let key = state.keys.key_of(cause.first, key);
        state.settle(key, &mut changes)?;
        let (StateTopics { state: values, timers, .. }, partition) =
            (&state.topics, Some(state.partition));
        let record = |key, value| RecordParts { key: Some(key), value, ..RecordParts::default() };
        if let Some(value) = &changes.value {
            self.steps.add(values, record(key.bytes, value.as_deref()), partition)?;
        }
        for (name, due) in &changes.timers {
            let (key, due) = (timer_key(key.bytes, name), due.map(|due| due.to_string()));
            let record = RecordParts {
                key: Some(&key),
                value: due.as_ref().map(String::as_bytes),
                ..RecordParts::default()
            };
            self.steps.add(timers, record, partition)?;
        }
        let step = self.steps.end(cause);
        if let Some(value) = changes.value {
            state.set_value(step, key, value);
        }
        for (name, due) in changes.timers {
            state.set_timer(step, key, name, due);
        }
        if let Some(timer) = changes.fired {
            state.timeline.note_fired(cause.first, timer);
            // What was held against this timer is not held against the job's next event.
            self.caution
                .refused
                .take_if(|(refused, _)| refused.first == cause.first && refused.records == 0);
        }
        self.report_bytes();
        Ok(())
    }
}
