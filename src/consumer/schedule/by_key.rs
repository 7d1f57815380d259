//! Several records at a time, oldest first, but one at a time for each key.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::hash::BuildHasher;

use tokio::time::Instant;

use super::{Job, JobId, JobKind, Schedule, WINDOW_RECORDS, asked_wait, free_window};
use crate::consumer::retry::RetryState;
use crate::model::chunk::Run;
use crate::model::record::Record;
use crate::model::report::Wait;
use crate::model::time::Now;

struct HeldRecord {
    record: Record,
    /// Two keys with the same hash are handled in order as if they were one, which is harmless.
    key_hash: Option<u64>,
    /// The next record with this key, which waits for this one to finish, retries and all.
    successor: Option<JobId>,
    retry_state: Option<Box<RetryState>>,
    is_done: bool,
}

pub(in crate::consumer) struct ByKey {
    partition: u32,
    concurrency: usize,
    /// Every record from the commit point on. A job's id counts the records before it.
    window: VecDeque<HeldRecord>,
    first_id: JobId,
    held_bytes: usize,
    /// The last unfinished record of each key.
    last_of_key: HashMap<u64, JobId>,
    ready: BinaryHeap<Reverse<JobId>>,
    deferred: BinaryHeap<Reverse<(Instant, JobId, bool)>>,
    busy: usize,
}

impl ByKey {
    pub fn new(partition: u32, concurrency: usize) -> Self {
        Self {
            partition,
            concurrency,
            window: VecDeque::new(),
            first_id: 0,
            held_bytes: 0,
            last_of_key: HashMap::new(),
            ready: BinaryHeap::new(),
            deferred: BinaryHeap::new(),
            busy: 0,
        }
    }

    fn slot(&mut self, id: JobId) -> &mut HeldRecord {
        &mut self.window[(id - self.first_id) as usize]
    }

    /// `None` also if no more may run at once.
    fn oldest_ready(&mut self, now: Instant) -> Option<JobId> {
        while let Some(&Reverse((due, id, kept_slot))) = self.deferred.peek()
            && due <= now
        {
            self.deferred.pop();
            self.busy -= usize::from(kept_slot);
            self.ready.push(Reverse(id));
        }
        self.ready.peek().filter(|_| self.busy < self.concurrency).map(|oldest| oldest.0)
    }

    fn oldest_retry_state(&self) -> Option<&RetryState> {
        self.window.front()?.retry_state.as_deref()
    }
}

impl Schedule for ByKey {
    fn room(&self, window_bytes: usize) -> usize {
        let free = free_window(self.concurrency, self.window.len(), self.held_bytes < window_bytes);
        if free >= WINDOW_RECORDS / 4 || self.ready.is_empty() { free } else { 0 }
    }

    fn push(&mut self, run: Run, _: &Now) {
        self.held_bytes += run.stored_size();
        for record in run.records(self.partition) {
            let id = self.first_id + self.window.len() as u64;
            let key_hash = record.key().map(|key| self.last_of_key.hasher().hash_one(key));
            match key_hash.and_then(|key_hash| self.last_of_key.insert(key_hash, id)) {
                Some(predecessor) => self.slot(predecessor).successor = Some(id),
                None => self.ready.push(Reverse(id)),
            }
            self.window.push_back(HeldRecord {
                record,
                key_hash,
                successor: None,
                retry_state: None,
                is_done: false,
            });
        }
    }

    fn is_empty(&self) -> bool {
        self.window.is_empty()
    }

    fn peek(&mut self, now: Instant) -> Option<JobKind> {
        let id = self.oldest_ready(now)?;
        Some(JobKind::of(self.slot(id).retry_state.as_deref()))
    }

    fn next(&mut self, now: Instant) -> Option<Job> {
        let id = self.oldest_ready(now)?;
        self.ready.pop();
        self.busy += 1;
        let slot = self.slot(id);
        Some(Job::new(id, slot.record.clone(), 1, slot.retry_state.as_deref()))
    }

    fn finish(&mut self, id: JobId) -> Option<u64> {
        self.busy -= 1;
        let slot = self.slot(id);
        slot.is_done = true;
        match (slot.successor, slot.key_hash) {
            (Some(successor), _) => self.ready.push(Reverse(successor)),
            (None, Some(key_hash)) => _ = self.last_of_key.remove(&key_hash),
            (None, None) => {}
        }
        let mut point = None;
        while let Some(HeldRecord { record, is_done: true, .. }) = self.window.front() {
            point = Some(record.offset() + 1);
            self.held_bytes -= record.parts().stored_size();
            self.window.pop_front();
            self.first_id += 1;
        }
        point
    }

    fn records(&self, id: JobId) -> Vec<Run> {
        vec![self.window[(id - self.first_id) as usize].record.clone().into_run()]
    }

    fn retry_state(&mut self, id: JobId) -> &mut RetryState {
        self.slot(id).retry_state.get_or_insert_default()
    }

    fn defer(&mut self, id: JobId, due: Instant, keeps_slot: bool) {
        self.busy -= usize::from(!keeps_slot);
        self.deferred.push(Reverse((due, id, keeps_slot)));
    }

    fn narrow(&mut self, _: JobId) -> bool {
        false
    }

    fn next_due(&self) -> Option<Instant> {
        self.deferred.peek().map(|Reverse((due, ..))| *due)
    }

    fn waiting_for(&self, now: Instant) -> Option<Wait> {
        asked_wait(self.oldest_retry_state(), now)
    }

    fn is_stalled(&self) -> bool {
        self.oldest_retry_state().is_some_and(RetryState::is_stalled)
    }
}
