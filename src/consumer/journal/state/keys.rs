//! The keys of a lease's jobs. Each is hashed once, as its job is taken in, so the store can be told
//! which keys are about to come.

use std::collections::VecDeque;

use super::store::{Key, Store};
use crate::consumer::schedule::JobId;

/// How many jobs it takes for memory to arrive.
const LEAD: JobId = 4;

/// How many of its key's timers are fetched for a job. A wake-up fires one and looks at the next. A
/// record may set one, and then all are searched for its name.
const TIMERS_OF_A_WAKE_UP: usize = 2;
const TIMERS_OF_A_RECORD: usize = 64;

struct JobKey {
    hash: u32,
    is_wake_up: bool,
}

#[derive(Default)]
pub(super) struct JobKeys {
    /// For each job from `first` on.
    keys: VecDeque<JobKey>,
    first: JobId,
}

impl JobKeys {
    pub fn push_record(&mut self, key: &[u8]) {
        self.keys.push_back(JobKey { hash: Key::new(key).hash, is_wake_up: false });
    }

    pub fn push_wake_up(&mut self, key: &[u8]) {
        self.keys.push_back(JobKey { hash: Key::new(key).hash, is_wake_up: true });
    }

    /// `bytes` is the job's key. That of a redriven letter has not been hashed yet.
    pub fn key_of<'a>(&self, job: JobId, bytes: &'a [u8]) -> Key<'a> {
        let hash = self.get(job).map_or_else(|| Key::new(bytes).hash, |key| key.hash);
        debug_assert_eq!(hash, Key::new(bytes).hash);
        Key { bytes, hash }
    }

    /// A slot leads to its entry and that to its timers, so each is fetched some jobs before the next.
    /// That saves about a sixth of a job's time.
    pub fn prefetch_after(&self, job: JobId, store: &Store) {
        if let Some(key) = self.get(job + 3 * LEAD) {
            store.prefetch_slot(key.hash);
        }
        if let Some(key) = self.get(job + 2 * LEAD) {
            store.prefetch_entry(key.hash);
        }
        if let Some(key) = self.get(job + LEAD) {
            let count = if key.is_wake_up { TIMERS_OF_A_WAKE_UP } else { TIMERS_OF_A_RECORD };
            store.prefetch_timers(key.hash, count);
        }
    }

    pub fn note_stored(&mut self, end: JobId) {
        self.keys.drain(..(end - self.first) as usize);
        self.first = end;
    }

    fn get(&self, job: JobId) -> Option<&JobKey> {
        self.keys.get(usize::try_from(job.checked_sub(self.first)?).ok()?)
    }
}
