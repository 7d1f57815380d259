//! The requests that one topic has been sent within the window, and what that makes of the next.
//!
//! A record is a repeat only in its first's partition, since that is all that a reader of Kafka can
//! see. A different request is told in every partition, unless its key was only copied as a header.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::seen::{KeyLedger, SeenKeys};
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::fingerprint::{Digest, Fingerprint, FingerprintMap};
use crate::model::pending::Route;
use crate::model::time::Millis;

/// `T` is what the owner keeps about the first record of each request.
pub(crate) struct Requests<T> {
    seen: SeenKeys<FirstRecord<T>>,
    /// Whether any key has been in two partitions. Until then a new key costs one look-up.
    has_further_entries: bool,
}

#[derive(Clone, Copy)]
struct FirstRecord<T> {
    content: Digest,
    partition: u32,
    kept: T,
}

/// Where a request is remembered: under its key in the first partition that it came to, and under
/// key and partition in any further one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyEntry {
    fingerprint: Fingerprint,
    is_further: bool,
}

/// What a record of a publish is, beside those that came before it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Standing<T> {
    Unkeyed,
    New(KeyEntry),
    Repeat(KeyEntry, T),
    /// A repeat of the record at this place in its own batch.
    RepeatInBatch(usize),
    /// A different request has its key.
    Reused,
}

impl<T> Standing<T> {
    pub fn is_keyed(&self) -> bool {
        !matches!(self, Self::Unkeyed)
    }

    pub fn is_new(&self) -> bool {
        matches!(self, Self::New(_))
    }

    pub fn is_repeat(&self) -> bool {
        matches!(self, Self::Repeat(..) | Self::RepeatInBatch(_))
    }

    pub fn is_reused(&self) -> bool {
        matches!(self, Self::Reused)
    }
}

/// The record that has used a key.
#[derive(Clone, Copy)]
enum Earlier<T> {
    Noted(FirstRecord<T>),
    InBatch(usize),
}

impl<T: Copy> Requests<T> {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        Self { seen: SeenKeys::new(ledger), has_further_entries: false }
    }

    pub fn ledger(&self) -> &KeyLedger {
        &self.seen.ledger
    }

    /// One for each record, or none if no record has an idempotency key. It changes nothing.
    pub fn judge(&self, records: &Chunk, route: &Route, time: Millis) -> Vec<Standing<T>> {
        if !records.has_headers() {
            return Vec::new();
        }
        // Each key's memory is fetched while the next ones are hashed, which saves an eighth of its time.
        let hash = |record: RecordParts<'_>| {
            record.repeat_key().map(Fingerprint::of).inspect(|&key| self.seen.prefetch(key))
        };
        let keys = Vec::from_iter(records.iter().map(hash));
        if keys.iter().all(Option::is_none) {
            return Vec::new();
        }
        let mut judge =
            BatchJudge { requests: self, records, route, time, new: FingerprintMap::default() };
        judge.new.reserve(keys.len() - 1);
        let standing = |(slot, key): (usize, Option<Fingerprint>)| {
            let standing = key.map_or(Standing::Unkeyed, |key| judge.standing(slot, key));
            if let Standing::New(entry) = standing
                && slot + 1 < records.len()
            {
                judge.new.insert(entry.fingerprint, slot);
            }
            standing
        };
        keys.into_iter().enumerate().map(standing).collect()
    }

    /// Remembers a record that was judged new. Call [`Self::report`] afterwards.
    pub fn note(
        &mut self,
        entry: KeyEntry,
        record: &RecordParts<'_>,
        partition: u32,
        time: Millis,
        kept: T,
    ) {
        self.has_further_entries |= entry.is_further;
        let first = FirstRecord { content: record.content(), partition, kept };
        self.seen.insert(entry.fingerprint, time, first);
    }

    pub fn renew(&mut self, entry: KeyEntry, time: Millis) {
        self.seen.renew(entry.fingerprint, time);
    }

    #[cfg(feature = "kafka")]
    pub fn kept_mut(&mut self, entry: KeyEntry) -> Option<&mut T> {
        self.seen.get_mut(entry.fingerprint).map(|first| &mut first.kept)
    }

    /// Call [`Self::report`] afterwards.
    #[cfg(feature = "kafka")]
    pub fn forget(&mut self, entry: KeyEntry) {
        self.seen.remove(entry.fingerprint);
    }

    /// Looks at every request, by its partition and what is kept about it.
    pub fn forget_all(&mut self, is_gone: impl Fn(u32, T) -> bool) {
        self.seen.retain(|_, first| !is_gone(first.partition, first.kept));
    }

    /// Tells the ledger how many keys there are.
    pub fn report(&mut self) {
        self.seen.report();
    }

    /// `None` once a sweep has left no key.
    pub fn next_sweep(&self) -> Option<Millis> {
        self.seen.next_sweep()
    }

    pub fn sweep_if_due(&mut self, now: Millis) {
        self.seen.sweep_if_due(now);
    }
}

struct BatchJudge<'a, T> {
    requests: &'a Requests<T>,
    records: &'a Chunk,
    route: &'a Route,
    time: Millis,
    /// The places of the batch's new requests so far.
    new: FingerprintMap<usize>,
}

impl<T: Copy> BatchJudge<'_, T> {
    fn standing(&self, slot: usize, key: Fingerprint) -> Standing<T> {
        let partition = self.route.partition_of(slot);
        let entry = KeyEntry { fingerprint: key, is_further: false };
        let first = self.find(entry);
        if let Some(first) = first.filter(|&first| self.partition_of(first) == partition) {
            return self.repeat_or_reused(slot, entry, first);
        }
        let further = KeyEntry { fingerprint: key.variant(partition), is_further: true };
        if (first.is_some() || self.requests.has_further_entries)
            && let Some(first_here) = self.find(further)
        {
            return self.repeat_or_reused(slot, further, first_here);
        }
        let Some(elsewhere) = first else { return Standing::New(entry) };
        if self.records.parts(slot).names_a_request() && !self.is_alike(slot, elsewhere) {
            return Standing::Reused;
        }
        Standing::New(further)
    }

    fn repeat_or_reused(&self, slot: usize, entry: KeyEntry, first: Earlier<T>) -> Standing<T> {
        if !self.is_alike(slot, first) {
            return Standing::Reused;
        }
        match first {
            Earlier::Noted(first) => Standing::Repeat(entry, first.kept),
            Earlier::InBatch(first) => Standing::RepeatInBatch(first),
        }
    }

    fn find(&self, KeyEntry { fingerprint, .. }: KeyEntry) -> Option<Earlier<T>> {
        let noted = self.requests.seen.find(fingerprint, self.time).map(Earlier::Noted);
        noted.or_else(|| self.new.get(&fingerprint).copied().map(Earlier::InBatch))
    }

    fn partition_of(&self, earlier: Earlier<T>) -> u32 {
        match earlier {
            Earlier::Noted(first) => first.partition,
            Earlier::InBatch(slot) => self.route.partition_of(slot),
        }
    }

    fn is_alike(&self, slot: usize, earlier: Earlier<T>) -> bool {
        let record = self.records.parts(slot);
        match earlier {
            Earlier::Noted(first) => first.content == record.content(),
            Earlier::InBatch(first) => {
                let first = self.records.parts(first);
                (first.key, first.value) == (record.key, record.value)
            }
        }
    }
}

/// What a record with a reused key takes with it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OnReuse {
    #[default]
    RefuseBatch,
    RefuseRecord,
}

/// The records of a batch that are refused, by their places.
pub(crate) type Refusals = BTreeMap<usize, Error>;

impl OnReuse {
    /// An error refuses the whole batch.
    pub fn refusals<T>(
        self,
        topic: &str,
        records: &Chunk,
        standings: &[Standing<T>],
    ) -> Result<Refusals, Error> {
        let mut refusals = Refusals::new();
        for slot in (0..standings.len()).filter(|&slot| standings[slot].is_reused()) {
            let error = records.parts(slot).key_reused(topic);
            match self {
                Self::RefuseBatch => return Err(error),
                Self::RefuseRecord => refusals.insert(slot, error),
            };
        }
        Ok(refusals)
    }
}
