//! The keys of a lease's jobs. Each is hashed once, as its job is taken in, so the store can be told
//! which keys are about to come.

use std::collections::VecDeque;

use super::store::{Key, Store};
use crate::consumer::schedule::JobId;

/// How many jobs it takes for memory to arrive.
const LEAD: JobId = 4;

#[derive(Default)]
pub(super) struct JobKeys {
    /// For each job from `first` on.
    hashes: VecDeque<u32>,
    first: JobId,
}

impl JobKeys {
    pub fn push(&mut self, key: &[u8]) {
        self.hashes.push_back(Key::new(key).hash);
    }

    /// `bytes` is the job's key. That of a redriven letter has not been hashed yet.
    pub fn key_of<'a>(&self, job: JobId, bytes: &'a [u8]) -> Key<'a> {
        let hash = self.hash_of(job).unwrap_or_else(|| Key::new(bytes).hash);
        debug_assert_eq!(hash, Key::new(bytes).hash);
        Key { bytes, hash }
    }

    /// A slot leads to its entry and that to its timers, so each is fetched some jobs before the next.
    pub fn prefetch_after(&self, job: JobId, store: &Store) {
        if let Some(hash) = self.hash_of(job + 3 * LEAD) {
            store.prefetch_slot(hash);
        }
        if let Some(hash) = self.hash_of(job + 2 * LEAD) {
            store.prefetch_entry(hash);
        }
        if let Some(hash) = self.hash_of(job + LEAD) {
            store.prefetch_timers(hash);
        }
    }

    pub fn note_stored(&mut self, end: JobId) {
        self.hashes.drain(..(end - self.first) as usize);
        self.first = end;
    }

    fn hash_of(&self, job: JobId) -> Option<u32> {
        self.hashes.get(usize::try_from(job.checked_sub(self.first)?).ok()?).copied()
    }
}
