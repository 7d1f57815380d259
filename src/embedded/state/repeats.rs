//! Dropping repeats. They are looked for at the moment that their publish is stored, so that those
//! which race, wait for room or share a batch are found too, and a refused one leaves no trace.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::TopicState;
use crate::actor::Reply;
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::fingerprint::{Fingerprint, FingerprintMap};
use crate::model::pending::{Appended, Route};
use crate::model::position::MessageId;
use crate::model::time::{Millis, Now, later};

impl TopicState {
    /// What `records` take without their repeats.
    pub(super) fn new_bytes(&self, records: &Chunk, route: &Route, now: &Now) -> usize {
        if !records.has_headers() {
            return records.stored_size();
        }
        self.new_slots(&keys_of(records, route), now)
            .map(|it| records.stored_size_of(it..it + 1))
            .sum()
    }

    pub(super) fn check_room_for_keys(
        &self,
        records: &Chunk,
        route: &Route,
        now: &Now,
    ) -> Result<(), Error> {
        let ledger = &self.seen_keys.ledger;
        if !records.has_headers() || ledger.has_room_for(records.len()) {
            return Ok(());
        }
        let keys = keys_of(records, route);
        match self.new_slots(&keys, now).filter(|&slot| keys[slot].is_some()).count() {
            new if new == 0 || ledger.has_room_for(new) => Ok(()),
            _ => {
                let (topic, limit) = (self.name().as_str(), ledger.most_keys);
                tracing::warn!(
                    topic,
                    limit,
                    "a publish is refused; raise Limits::idempotency_keys"
                );
                Err(Error::Busy { what: "idempotency keys within their window", limit })
            }
        }
    }

    /// Stores the records that are no repeats. A repeat is answered with the id of the first.
    pub(super) fn store_once(
        &mut self,
        records: Chunk,
        route: Route,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let keys = if records.has_headers() { keys_of(&records, &route) } else { Vec::new() };
        if keys.iter().all(Option::is_none) {
            return self.store(records, route, reply, now);
        }
        let time = self.key_time(now);
        let (mut ends, mut repeats) = (BTreeMap::new(), BTreeMap::new());
        for (partition, slots) in route.stretches(records.len()) {
            let end = ends.entry(partition).or_insert_with(|| self.holdings.bounds(partition).end);
            for slot in slots {
                match keys[slot].and_then(|key| self.seen_keys.note(key, time, *end)) {
                    Some(first) => _ = repeats.insert(slot, MessageId::new(partition, first)),
                    None => *end += 1,
                }
            }
        }
        self.seen_keys.report();
        if repeats.is_empty() {
            return self.store(records, route, reply, now);
        }
        self.seen_keys.ledger.count_repeats(repeats.len());
        let kept = Vec::from_iter((0..keys.len()).filter(|slot| !repeats.contains_key(slot)));
        let route = Route::Split(kept.iter().map(|&slot| route.partition_of(slot)).collect());
        let records = Chunk::of(kept.iter().map(|&slot| records.parts(slot)));
        let with_repeats = move |stored: Appended| {
            let mut stored = stored.into_ids().into_iter();
            let id = |slot| repeats.get(&slot).copied().or_else(|| stored.next());
            Appended::Each((0..keys.len()).filter_map(id).collect())
        };
        self.store(records, route, reply.via(with_repeats), now);
    }

    /// Says which records are repeats, where each record is to take the next offset all the same.
    /// It is empty if none can be.
    pub(super) fn note_keys_in_place(
        &mut self,
        records: &Chunk,
        partition: u32,
        now: &Now,
    ) -> Vec<bool> {
        if !records.has_headers() {
            return Vec::new();
        }
        let (time, end) = (self.key_time(now), self.holdings.bounds(partition).end);
        let keys = keys_of(records, &Route::Whole(partition)).into_iter().zip(end..);
        let note = |(key, offset): (Option<_>, u64)| self.seen_keys.note(key?, time, offset);
        let is_repeat = Vec::from_iter(keys.map(note).map(|first| first.is_some()));
        self.seen_keys.report();
        self.seen_keys.ledger.count_repeats(is_repeat.iter().filter(|&&it| it).count());
        is_repeat
    }

    pub(super) fn forget_old_keys(&mut self, now: &Now) {
        if self.seen_keys.next_sweep().is_some() {
            self.seen_keys.sweep_if_due(self.key_time(now));
        }
    }

    pub(super) fn next_key_sweep(&self) -> Option<Instant> {
        let due = self.seen_keys.next_sweep()?;
        Some(later(self.created, std::time::Duration::from_millis(due as u64)))
    }

    fn new_slots(&self, keys: &[Option<Fingerprint>], now: &Now) -> impl Iterator<Item = usize> {
        let (time, mut in_batch) = (self.key_time(now), FingerprintMap::default());
        let mut is_new = move |key| {
            self.seen_keys.find(key, time).is_none() && in_batch.insert(key, ()).is_none()
        };
        (0..keys.len()).filter(move |&slot| keys[slot].is_none_or(&mut is_new))
    }

    fn key_time(&self, now: &Now) -> Millis {
        now.get().duration_since(self.created).as_millis() as Millis
    }
}

fn keys_of(records: &Chunk, route: &Route) -> Vec<Option<Fingerprint>> {
    let key = |slot| {
        let key = Fingerprint::of(records.parts(slot).repeat_key()?);
        Some(key.in_partition(route.partition_of(slot)))
    };
    (0..records.len()).map(key).collect()
}
