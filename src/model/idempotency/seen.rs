//! The keys that were seen within a window, and the limit that a broker's sets of them share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::model::fingerprint::Fingerprint;
use crate::model::hashed_list::{Hashed, HashedList, MOST_ITEMS};
use crate::model::limits::Limits;
use crate::model::time::Millis;

/// Keys are forgotten together, this many times in a window.
const SWEEPS: Millis = 8;

/// What all of a broker's [`SeenKeys`] share.
pub(crate) struct KeyLedger {
    pub window: Millis,
    pub most_keys: usize,
    keys: AtomicUsize,
    repeats: AtomicU64,
}

impl KeyLedger {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let window = Millis::try_from(limits.idempotency_window.as_millis().max(1));
        Self::with_limits(window.unwrap_or(Millis::MAX), limits.idempotency_keys)
    }

    pub fn with_limits(window: Millis, most_keys: usize) -> Arc<Self> {
        let most_keys = most_keys.min(MOST_ITEMS);
        Arc::new(Self { window, most_keys, keys: AtomicUsize::new(0), repeats: AtomicU64::new(0) })
    }

    pub fn has_room_for(&self, keys: usize) -> bool {
        self.keys.load(Ordering::Relaxed).saturating_add(keys) <= self.most_keys
    }

    pub fn count_repeats(&self, more: usize) {
        self.repeats.fetch_add(more as u64, Ordering::Relaxed);
    }

    pub fn repeats(&self) -> u64 {
        self.repeats.load(Ordering::Relaxed)
    }

    pub fn time_between_sweeps(&self) -> Millis {
        self.window / SWEEPS + 1
    }
}

impl fmt::Debug for KeyLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyLedger").field("keys", &self.keys).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
struct Seen<T> {
    key: Fingerprint,
    last_time: Millis,
    /// What it was first seen with.
    first: T,
}

impl<T> Hashed for Seen<T> {
    fn hash(&self) -> u32 {
        self.key.short()
    }
}

pub(crate) struct SeenKeys<T> {
    pub ledger: Arc<KeyLedger>,
    seen: HashedList<Seen<T>>,
    /// How many of them the ledger has been told of.
    reported: usize,
    next_sweep: Option<Millis>,
}

impl<T: Copy> SeenKeys<T> {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        Self { ledger, seen: HashedList::new(), reported: 0, next_sweep: None }
    }

    pub fn len(&self) -> usize {
        self.seen.items().len()
    }

    /// Spares a later [`Self::find`] of the key its wait for memory.
    pub fn prefetch(&self, key: Fingerprint) {
        self.seen.prefetch_slot(key.short());
    }

    /// What the key was first seen with, if its window is open at this time.
    pub fn find(&self, key: Fingerprint, time: Millis) -> Option<T> {
        let seen = &self.seen.items()[self.place_of(key)?];
        (time.saturating_sub(seen.last_time) <= self.ledger.window).then_some(seen.first)
    }

    /// Call [`Self::report`] afterwards.
    pub fn insert(&mut self, key: Fingerprint, time: Millis, first: T) {
        self.next_sweep.get_or_insert(time.saturating_add(self.ledger.window));
        let seen = Seen { key, last_time: time, first };
        let place = self.seen.find_or_add(key.short(), |it| it.key == key, || seen);
        // One whose window has closed may still be there.
        *self.seen.item_mut(place) = seen;
    }

    /// The key's window begins anew.
    pub fn renew(&mut self, key: Fingerprint, time: Millis) {
        if let Some(place) = self.place_of(key) {
            let seen = self.seen.item_mut(place);
            seen.last_time = time.max(seen.last_time);
        }
    }

    #[cfg(feature = "kafka")]
    pub fn get_mut(&mut self, key: Fingerprint) -> Option<&mut T> {
        self.place_of(key).map(|place| &mut self.seen.item_mut(place).first)
    }

    /// Call [`Self::report`] afterwards.
    #[cfg(feature = "kafka")]
    pub fn remove(&mut self, key: Fingerprint) {
        if let Some(place) = self.place_of(key) {
            self.seen.remove(place);
        }
    }

    /// `keep` is given the time that each key was last seen, and what it was first seen with.
    pub fn retain(&mut self, mut keep: impl FnMut(Millis, &T) -> bool) {
        self.seen.retain(|seen| keep(seen.last_time, &seen.first));
        self.report();
    }

    /// Tells the ledger how many keys there are. Done for each key, this would keep the processor
    /// from waiting for several keys' memory at once.
    pub fn report(&mut self) {
        let keys = self.len();
        let before = std::mem::replace(&mut self.reported, keys);
        self.ledger.keys.fetch_add(keys.wrapping_sub(before), Ordering::Relaxed);
    }

    pub fn next_sweep(&self) -> Option<Millis> {
        self.next_sweep
    }

    pub fn sweep_if_due(&mut self, now: Millis) {
        if self.next_sweep.is_some_and(|due| due <= now) {
            let window_start = now.saturating_sub(self.ledger.window);
            self.retain(|last, _| last >= window_start);
            let next = now.saturating_add(self.ledger.time_between_sweeps());
            self.next_sweep = (self.len() > 0).then_some(next);
        }
    }

    fn place_of(&self, key: Fingerprint) -> Option<usize> {
        self.seen.find(key.short(), |seen| seen.key == key)
    }
}

impl<T> Drop for SeenKeys<T> {
    fn drop(&mut self) {
        self.ledger.keys.fetch_sub(self.reported, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_renews_the_window_and_a_sweep_gives_back_the_room_of_the_rest() {
        let mut keys = SeenKeys::new(KeyLedger::with_limits(8_000, 2));
        let [a, b] = [&b"a"[..], b"b"].map(Fingerprint::of);
        keys.insert(a, 0, 'x');
        keys.insert(b, 0, 'y');
        keys.renew(a, 8_000);
        assert_eq!(
            [keys.find(a, 16_000), keys.find(a, 16_001), keys.find(b, 8_001)],
            [Some('x'), None, None]
        );
        keys.report();
        assert!(!keys.ledger.has_room_for(1));
        keys.sweep_if_due(9_000);
        assert!(keys.ledger.has_room_for(1) && !keys.ledger.has_room_for(2));
        let ledger = keys.ledger.clone();
        drop(keys);
        assert!(ledger.has_room_for(2));
    }
}
