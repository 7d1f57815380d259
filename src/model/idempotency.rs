//! Idempotency keys: their stored form, and the memory of those that were seen lately.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::SystemTime;

use super::chunk::RecordParts;
use super::fingerprint::{Fingerprint, FingerprintMap};
use super::headers;
use super::limits::Limits;
use super::time::{Millis, to_millis};

/// Users have these stored, so the names may not change. The second is only on Kafka, on a record
/// whose publisher chose its timestamp: it has the time of the publish, in decimal milliseconds.
pub(crate) const KEY_HEADER: &str = "partix.idempotency-key";
pub(crate) const TIME_HEADER: &str = "partix.idempotency-time";

pub(crate) const MOST_KEY_BYTES: usize = 255;

/// Keys are forgotten together, this many times in a window.
const SWEEPS: Millis = 8;

impl<'a> RecordParts<'a> {
    #[inline]
    pub(crate) fn idempotency_key(&self) -> Option<&'a [u8]> {
        headers::last(self.headers, KEY_HEADER)
    }

    /// The key by which it can be a repeat. A dead letter never is one.
    #[inline]
    pub(crate) fn repeat_key(&self) -> Option<&'a [u8]> {
        let mut key = None;
        for (name, value) in headers::raw(self.headers) {
            if name == headers::LETTER_GROUP.as_bytes() {
                return None;
            }
            key = (name == KEY_HEADER.as_bytes()).then_some(value).or(key);
        }
        key
    }

    /// What chooses its partition.
    #[inline(always)]
    pub(crate) fn routing_key(&self) -> Option<&'a [u8]> {
        if self.key.is_some() { self.key } else { headers::last(self.headers, KEY_HEADER) }
    }

    pub(crate) fn publish_time(&self) -> Millis {
        let noted = || str::from_utf8(headers::last(self.headers, TIME_HEADER)?).ok()?.parse().ok();
        noted().or(self.timestamp).unwrap_or(0)
    }
}

/// What all of a broker's [`SeenKeys`] share.
#[derive(Debug)]
pub(crate) struct KeyLedger {
    pub window: Millis,
    pub most_keys: usize,
    keys: AtomicUsize,
    repeats: AtomicU64,
}

impl KeyLedger {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let window = Millis::try_from(limits.idempotency_window.as_millis().max(1));
        let (keys, repeats) = Default::default();
        let (window, most_keys) = (window.unwrap_or(Millis::MAX), limits.idempotency_keys);
        Arc::new(Self { window, most_keys, keys, repeats })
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
}

/// Each key with the time that it was last seen, and what it was first seen with.
pub(crate) struct SeenKeys<T> {
    pub ledger: Arc<KeyLedger>,
    seen: FingerprintMap<(Millis, T)>,
    /// How many of them the ledger has been told of.
    reported: usize,
    next_sweep: Option<Millis>,
}

impl<T: Copy> SeenKeys<T> {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        Self { ledger, seen: FingerprintMap::default(), reported: 0, next_sweep: None }
    }

    /// What the key was first seen with, if it is a repeat at this time.
    pub fn find(&self, key: Fingerprint, time: Millis) -> Option<T> {
        let &(last, first) = self.seen.get(&key)?;
        (time.saturating_sub(last) <= self.ledger.window).then_some(first)
    }

    /// As [`Self::find`], and the key's window begins anew. Call [`Self::report`] afterwards.
    #[inline]
    pub fn note(&mut self, key: Fingerprint, time: Millis, value: T) -> Option<T> {
        let window = self.ledger.window;
        self.next_sweep.get_or_insert(time.saturating_add(window));
        match self.seen.entry(key) {
            Entry::Occupied(mut seen) if time.saturating_sub(seen.get().0) <= window => {
                seen.get_mut().0 = time.max(seen.get().0);
                return Some(seen.get().1);
            }
            Entry::Occupied(mut expired) => _ = expired.insert((time, value)),
            Entry::Vacant(unseen) => _ = unseen.insert((time, value)),
        }
        None
    }

    /// Tells the ledger how many keys there are. Done for each key, this would keep the processor
    /// from waiting for several keys' memory at once.
    pub fn report(&mut self) {
        let before = std::mem::replace(&mut self.reported, self.seen.len());
        self.ledger.keys.fetch_add(self.reported.wrapping_sub(before), Ordering::Relaxed);
    }

    pub fn next_sweep(&self) -> Option<Millis> {
        self.next_sweep
    }

    pub fn sweep_if_due(&mut self, now: Millis) {
        if self.next_sweep.is_some_and(|due| due <= now) {
            self.forget_before(now.saturating_sub(self.ledger.window));
            let next = now.saturating_add(self.ledger.window / SWEEPS + 1);
            self.next_sweep = (!self.seen.is_empty()).then_some(next);
        }
    }

    fn forget_before(&mut self, time: Millis) {
        self.seen.retain(|_, (last, _)| *last >= time);
        self.seen.shrink_to(2 * self.seen.len());
        self.report();
    }
}

impl<T> Drop for SeenKeys<T> {
    fn drop(&mut self) {
        self.ledger.keys.fetch_sub(self.reported, Ordering::Relaxed);
    }
}

/// Finds the repeats in a log that stores them. It goes by the records' own times, so it finds the
/// same ones whenever they are read.
pub(crate) struct RepeatFilter {
    keys: SeenKeys<()>,
    /// Once set, a repeat may get through.
    pub has_forgotten_early: bool,
}

impl RepeatFilter {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        Self { keys: SeenKeys::new(ledger), has_forgotten_early: false }
    }

    /// As [`Self::learn`], and a repeat is counted.
    pub fn drops(&mut self, topic: &str, partition: u32, record: &RecordParts<'_>) -> bool {
        let is_repeat = self.learn(topic, partition, record);
        if is_repeat {
            self.keys.ledger.count_repeats(1);
        }
        is_repeat
    }

    /// Notes the record's key, and says whether it is a repeat.
    pub fn learn(&mut self, topic: &str, partition: u32, record: &RecordParts<'_>) -> bool {
        let Some(key) = record.repeat_key().map(Fingerprint::of) else { return false };
        let time = record.publish_time();
        if self.keys.next_sweep.is_some_and(|due| due <= time) {
            // One publisher's clock may be far ahead.
            self.keys.sweep_if_due(time.min(to_millis(SystemTime::now())));
        }
        if self.keys.find(key, time).is_none() && !self.keys.ledger.has_room_for(1) {
            self.forget_older_half(topic, partition);
        }
        let is_repeat = self.keys.note(key, time, ()).is_some();
        self.keys.report();
        is_repeat
    }

    /// A reader cannot refuse what is stored, and waiting would free nothing.
    fn forget_older_half(&mut self, topic: &str, partition: u32) {
        let mut times = Vec::from_iter(self.keys.seen.values().map(|&(time, ())| time));
        let Some(middle) = times.len().checked_sub(1).map(|last| last / 2) else { return };
        self.keys.forget_before(times.select_nth_unstable(middle).1.saturating_add(1));
        if !std::mem::replace(&mut self.has_forgotten_early, true) || times.len() > 1_000 {
            tracing::error!(
                topic,
                partition,
                limit = self.keys.ledger.most_keys,
                "idempotency keys are forgotten early, so repeats may be handled; raise Limits::idempotency_keys"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn ledger(most: usize) -> Arc<KeyLedger> {
        KeyLedger::new(
            &Limits::default().idempotency_window(Duration::from_secs(8)).idempotency_keys(most),
        )
    }

    #[test]
    fn a_repeat_renews_the_window_and_a_sweep_gives_back_the_room_of_the_rest() {
        let (mut keys, [a, b]) = (SeenKeys::new(ledger(2)), [&b"a"[..], b"b"].map(Fingerprint::of));
        assert_eq!([keys.note(a, 0, 'x'), keys.note(b, 0, 'y')], [None, None]);
        assert_eq!(keys.note(a, 8_000, 'z'), Some('x'));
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

    #[test]
    fn a_filter_that_is_out_of_room_forgets_its_oldest_keys_and_a_clock_far_ahead_forgets_none() {
        let (mut filter, now) = (RepeatFilter::new(ledger(4)), to_millis(SystemTime::now()));
        let mut drops = |key: &str, time| {
            let mut packed = Vec::new();
            headers::push(&mut packed, KEY_HEADER, Some(key.as_bytes()));
            let record =
                RecordParts { headers: &packed, timestamp: Some(time), ..Default::default() };
            filter.drops("t", 0, &record)
        };
        assert_eq!(
            [drops("a", now), drops("skewed", Millis::MAX), drops("a", now)],
            [false, false, true]
        );
        assert_eq!([drops("b", now + 1), drops("c", now + 2), drops("d", now + 3)], [false; 3]);
        assert_eq!([drops("c", now + 4), drops("a", now + 4)], [true, false]);
    }
}
