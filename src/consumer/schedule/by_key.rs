//! Several records at a time, oldest first, but one at a time for each key.
//!
//! Keys matter only while a job is unfinished. So records are taken into the window only when
//! another is wanted beside it, and a handler that is done at once pays for none of this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, RandomState};

use tokio::time::Instant;

use super::{Job, JobId, JobKind, Schedule, WINDOW_RECORDS, asked_wait, free_window};
use crate::consumer::retry::RetryState;
use crate::model::chunk::Run;
use crate::model::fingerprint::AlreadyHashed;
use crate::model::report::Wait;
use crate::model::time::Now;

struct HeldRecord {
    record: Run,
    /// Two keys with the same hash are handled in order as if they were one, which is harmless.
    key_hash: Option<u64>,
    /// The next record with this key, which waits for this one to finish, retries and all.
    successor: Option<JobId>,
    retry: Option<Box<Retrying>>,
    is_done: bool,
}

#[derive(Default)]
struct Retrying {
    state: RetryState,
    /// Set while it is deferred, or is to be.
    due: Option<Instant>,
}

pub(in crate::consumer) struct ByKey {
    concurrency: usize,
    /// The records from the commit point on. A job's id counts the records before it.
    window: VecDeque<HeldRecord>,
    first_id: JobId,
    /// Those that follow the window.
    waiting: VecDeque<Run>,
    /// Whether the first of those is running, with the window empty.
    is_running_alone: bool,
    held: usize,
    held_bytes: usize,
    hasher: RandomState,
    /// The last unfinished record of each key in the window.
    last_of_key: HashMap<u64, JobId, BuildHasherDefault<AlreadyHashed>>,
    ready: BinaryHeap<Reverse<JobId>>,
    deferred: BinaryHeap<Reverse<(Instant, JobId, bool)>>,
    busy: usize,
    /// Those of records that are to come into the window again.
    earlier_retries: BTreeMap<JobId, Box<Retrying>>,
}

impl ByKey {
    pub fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            window: VecDeque::new(),
            first_id: 0,
            waiting: VecDeque::new(),
            is_running_alone: false,
            held: 0,
            held_bytes: 0,
            hasher: RandomState::new(),
            last_of_key: HashMap::default(),
            ready: BinaryHeap::new(),
            deferred: BinaryHeap::new(),
            busy: 0,
            earlier_retries: BTreeMap::new(),
        }
    }

    /// Takes the next waiting record into the window. `None` if there is none.
    fn widen(&mut self) -> Option<()> {
        let record = self.waiting.front_mut()?.take_first();
        self.waiting.pop_front_if(|run| run.is_empty());
        let id = self.first_id + self.window.len() as u64;
        let key_hash = record.first_key().map(|key| self.hasher.hash_one(key));
        let retry = self.earlier_retries.remove(&id);
        self.window.push_back(HeldRecord {
            record,
            key_hash,
            successor: None,
            retry,
            is_done: false,
        });
        match key_hash.and_then(|key_hash| self.last_of_key.insert(key_hash, id)) {
            Some(predecessor) => self.slot(predecessor).successor = Some(id),
            None if std::mem::take(&mut self.is_running_alone) => {}
            None => self.give_turn(id),
        }
        Some(())
    }

    /// For a job that no earlier one of its key holds back.
    fn give_turn(&mut self, id: JobId) {
        match self.slot(id).retry.as_ref().and_then(|retry| retry.due) {
            Some(due) => self.deferred.push(Reverse((due, id, false))),
            None => self.ready.push(Reverse(id)),
        }
    }

    /// For a job that has not ended at once.
    fn keep_running_job(&mut self) {
        if self.is_running_alone {
            self.widen();
        }
    }

    fn finish_in_window(&mut self, id: JobId) {
        let slot = self.slot(id);
        slot.is_done = true;
        match (slot.successor, slot.key_hash) {
            (Some(successor), _) => self.give_turn(successor),
            (None, Some(key_hash)) => _ = self.last_of_key.remove(&key_hash),
            (None, None) => {}
        }
        while let Some(HeldRecord { record, .. }) = self.window.pop_front_if(|first| first.is_done)
        {
            (self.held, self.held_bytes) = (self.held - 1, self.held_bytes - record.stored_size());
            self.first_id += 1;
        }
    }

    fn slot(&mut self, id: JobId) -> &mut HeldRecord {
        &mut self.window[(id - self.first_id) as usize]
    }

    /// `None` also if no more may run at once.
    fn oldest_ready(&mut self, now: Instant) -> Option<JobId> {
        loop {
            while let Some(&Reverse((due, id, kept_slot))) = self.deferred.peek()
                && due <= now
            {
                self.deferred.pop();
                self.busy -= usize::from(kept_slot);
                self.slot(id).retry.get_or_insert_default().due = None;
                self.ready.push(Reverse(id));
            }
            if self.busy >= self.concurrency {
                return None;
            }
            if !self.ready.is_empty() {
                break;
            }
            self.widen()?;
        }
        self.ready.peek().map(|oldest| oldest.0)
    }

    fn oldest_retry_state(&self) -> Option<&RetryState> {
        Some(&self.window.front()?.retry.as_ref()?.state)
    }
}

impl Schedule for ByKey {
    fn anew(&self, first_id: JobId) -> Self {
        Self { first_id, ..Self::new(self.concurrency) }
    }

    fn start_over(&mut self, first: JobId) {
        let old = std::mem::replace(self, self.anew(first));
        let unfinished = (old.first_id..).zip(old.window).filter(|(_, held)| !held.is_done);
        self.earlier_retries = old.earlier_retries;
        self.earlier_retries.extend(unfinished.filter_map(|(id, held)| Some((id, held.retry?))));
    }

    fn room(&self, window_bytes: usize) -> usize {
        let free = free_window(self.concurrency, self.held, self.held_bytes < window_bytes);
        let has_work = !self.ready.is_empty() || !self.waiting.is_empty();
        if free >= WINDOW_RECORDS / 4 || !has_work { free } else { 0 }
    }

    fn push(&mut self, run: Run, _: &Now) {
        (self.held, self.held_bytes) = (self.held + run.len(), self.held_bytes + run.stored_size());
        self.waiting.push_back(run);
    }

    fn is_empty(&self) -> bool {
        self.held == 0
    }

    fn peek(&mut self, now: Instant) -> Option<JobKind> {
        let id = self.oldest_ready(now)?;
        Some(JobKind::of(self.slot(id).retry.as_ref().map(|retry| &retry.state)))
    }

    #[inline(always)]
    fn next(&mut self, now: Instant) -> Option<Job<'_>> {
        if self.busy == 0 && self.window.is_empty() && self.earlier_retries.is_empty() {
            let first = self.waiting.front()?;
            (self.busy, self.is_running_alone) = (1, true);
            let id = self.first_id;
            return Some(Job {
                id,
                first,
                batch: &[],
                size: 1,
                retry_state: None,
                leads_streak: true,
            });
        }
        let id = self.oldest_ready(now)?;
        self.ready.pop();
        self.busy += 1;
        let HeldRecord { record, retry, .. } = self.slot(id);
        let retry_state = retry.as_ref().map(|retry| &retry.state);
        Some(Job { id, first: record, batch: &[], size: 1, retry_state, leads_streak: false })
    }

    #[inline(always)]
    fn finish(&mut self, id: JobId) -> JobId {
        self.busy -= 1;
        if std::mem::take(&mut self.is_running_alone) {
            self.move_on(1);
            self.waiting.pop_front_if(|run| run.is_empty());
        } else {
            self.finish_in_window(id);
        }
        self.first_id
    }

    fn move_on(&mut self, count: usize) {
        let run = &mut self.waiting[0];
        let size_before = run.stored_size();
        run.advance(count);
        self.held -= count;
        self.held_bytes -= size_before - run.stored_size();
        self.first_id += count as u64;
    }

    fn records(&mut self, id: JobId) -> Vec<Run> {
        self.keep_running_job();
        vec![self.slot(id).record.clone()]
    }

    fn retry_state(&mut self, id: JobId) -> &mut RetryState {
        self.keep_running_job();
        &mut self.slot(id).retry.get_or_insert_default().state
    }

    fn defer(&mut self, id: JobId, due: Instant, keeps_slot: bool) {
        self.keep_running_job();
        self.busy -= usize::from(!keeps_slot);
        self.slot(id).retry.get_or_insert_default().due = Some(due);
        self.deferred.push(Reverse((due, id, keeps_slot)));
    }

    fn narrow(&mut self, _: JobId) -> bool {
        false
    }

    fn next_due(&self) -> Option<Instant> {
        self.deferred.peek().map(|Reverse((due, ..))| *due)
    }

    fn first_due(&self) -> Option<Instant> {
        self.window.front()?.retry.as_ref()?.due
    }

    fn waiting_for(&self, now: Instant) -> Option<Wait> {
        asked_wait(self.oldest_retry_state(), now)
    }

    fn is_stalled(&self) -> bool {
        self.oldest_retry_state().is_some_and(RetryState::is_stalled)
    }
}
