//! Dropping repeats, and refusing other requests under their keys. Records are judged at the moment
//! that their publish is stored, so that those which race, wait for room or share a batch are found
//! too, and a refused one leaves no trace.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::topic_log::TopicLog;
use super::under_way::{AppendsUnderWay, Promise};
use crate::actor::Reply;
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::idempotency::{KeyLedger, OnReuse, Refusals, Requests};
use crate::model::pending::{Appended, Route};
use crate::model::position::MessageId;
use crate::model::time::{Millis, Now, later};

/// A repeat comes with the offset of its first.
pub(super) type Standing = crate::model::idempotency::Standing<u64>;

/// What a topic remembers so that what is sent again is stored once.
pub(super) struct SeenKeys {
    /// Each with its first record's offset.
    requests: Requests<u64>,
    /// The appends of those first records.
    firsts: AppendsUnderWay,
    /// Keys' times count from here.
    created: Instant,
    /// Spares the commands of most topics a look at the clock and at `firsts`.
    has_had_keys: bool,
}

/// A batch, with the verdict on each of its records.
struct Judged {
    records: Chunk,
    route: Route,
    standings: Vec<Standing>,
    refusals: Refusals,
}

impl SeenKeys {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        Self {
            requests: Requests::new(ledger),
            firsts: AppendsUnderWay::default(),
            created: Instant::now(),
            has_had_keys: false,
        }
    }

    /// What `records` take without their repeats and reused keys.
    pub fn new_bytes(&self, log: &TopicLog, records: &Chunk, route: &Route, now: &Now) -> usize {
        let unstored = self.judge(log, records, route, now).into_iter().enumerate();
        let unstored = unstored.filter(|(_, it)| it.is_repeat() || it.is_reused());
        let spared: usize = unstored.map(|(slot, _)| records.stored_size_of(slot..slot + 1)).sum();
        records.stored_size() - spared
    }

    pub fn check_room(
        &self,
        log: &TopicLog,
        records: &Chunk,
        route: &Route,
        now: &Now,
    ) -> Result<(), Error> {
        let ledger = self.requests.ledger();
        if !records.has_headers() || ledger.has_room_for(records.len()) {
            return Ok(());
        }
        match self.judge(log, records, route, now).iter().filter(|it| it.is_new()).count() {
            new if new == 0 || ledger.has_room_for(new) => Ok(()),
            _ => {
                let (topic, limit) = (log.name().as_str(), ledger.most_keys);
                tracing::warn!(
                    topic,
                    limit,
                    "a publish is refused; raise the broker's limit idempotency_keys"
                );
                Err(Error::Busy { what: "idempotency keys within their window", limit })
            }
        }
    }

    /// Fails if any record reuses a key. It is empty if none has one.
    pub fn judge_as_one(
        &self,
        log: &TopicLog,
        records: &Chunk,
        route: &Route,
        now: &Now,
    ) -> Result<Vec<Standing>, Error> {
        let standings = self.judge(log, records, route, now);
        OnReuse::RefuseBatch.refusals(log.name(), records, &standings).map(|_| standings)
    }

    /// Stores the records that are no repeats. A repeat is answered with the id of the first, once
    /// that is stored.
    pub fn store_once(
        &mut self,
        log: &mut TopicLog,
        records: Chunk,
        route: Route,
        on_reuse: OnReuse,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let standings = self.judge(log, &records, &route, now);
        match on_reuse.refusals(log.name(), &records, &standings) {
            Ok(refusals) => {
                self.store_judged(log, Judged { records, route, standings, refusals }, reply, now)
            }
            Err(error) => reply.fail(error),
        }
    }

    /// Stores a transform's outputs, whose commit has been made. So one whose key was taken while
    /// its room was reserved can no longer be refused, and is stored beside the other request.
    pub fn store_outputs(
        &mut self,
        log: &mut TopicLog,
        records: Chunk,
        route: Route,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let mut standings = self.judge(log, &records, &route, now);
        standings.iter_mut().filter(|it| it.is_reused()).for_each(|it| *it = Standing::Unkeyed);
        let judged = Judged { records, route, standings, refusals: Refusals::new() };
        self.store_judged(log, judged, reply, now);
    }

    /// For a Kafka client's batch. Its repeats are stored too, since Kafka would show them to its
    /// clients, and are hidden from partix's own readers.
    pub fn store_in_place(
        &mut self,
        log: &mut TopicLog,
        partition: u32,
        records: Chunk,
        standings: &[Standing],
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let route = Route::Whole(partition);
        if standings.is_empty() {
            return log.store(records, route, reply, now);
        }
        let ids = Appended::InARow(log.next_id(partition), records.len());
        let promise = Promise::new(log.name(), reply, ids);
        self.note_repeats(standings, &route, &promise, now);
        log.hide(partition, repeats_among(log.next_id(partition).offset(), standings));
        self.append_firsts(
            log,
            partition,
            records.into_kept_size(),
            standings.iter(),
            &promise,
            now,
        );
        promise.keep();
    }

    /// For a batch from `first` on, whose transaction has just committed. Returns its repeats. One
    /// whose key was taken meanwhile can no longer be refused, and stands beside the other request.
    pub fn note_committed(
        &mut self,
        log: &TopicLog,
        partition: u32,
        first: u64,
        records: &Chunk,
        now: &Now,
    ) -> Vec<Range<u64>> {
        let standings = self.judge(log, records, &Route::Whole(partition), now);
        let time = self.key_time(now);
        self.has_had_keys = true;
        for ((offset, record), standing) in (first..).zip(records.iter()).zip(&standings) {
            match *standing {
                Standing::New(entry) => self.requests.note(entry, &record, partition, time, offset),
                Standing::Repeat(entry, _) => self.requests.renew(entry, time),
                Standing::Unkeyed | Standing::RepeatInBatch(_) | Standing::Reused => {}
            }
        }
        self.requests.report();
        self.requests.ledger().count_repeats(standings.iter().filter(|it| it.is_repeat()).count());
        repeats_among(first, &standings)
    }

    /// Those of lost appends too. That is done only between commands, so that a record which was
    /// given no room for being a repeat is still one when it is stored.
    pub fn forget_old(&mut self, now: &Now) {
        if !self.has_had_keys {
            return;
        }
        let time = self.key_time(now);
        if let Some(lost) = self.firsts.take_lost() {
            self.requests.forget_all(|partition, it| lost.contains(MessageId::new(partition, it)));
        }
        self.requests.sweep_if_due(time);
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        let due = self.requests.next_sweep()?;
        Some(later(self.created, Duration::from_millis(due as u64)))
    }

    fn judge(&self, log: &TopicLog, records: &Chunk, route: &Route, now: &Now) -> Vec<Standing> {
        // Most publishes are spared a look at the clock. In a compacted topic a key can only be a
        // copied header, and the newest record stands, as it does after Kafka's compaction.
        if !records.has_headers() || log.spec().is_compacted {
            return Vec::new();
        }
        self.requests.judge(records, route, self.key_time(now))
    }

    fn store_judged(
        &mut self,
        log: &mut TopicLog,
        judged: Judged,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let Judged { mut records, route, standings, refusals } = judged;
        if !standings.iter().any(Standing::is_keyed) {
            return log.store(records, route, reply, now);
        }
        let (ids, stored) = place(log, &standings, &route);
        let promise = Promise::new(log.name(), reply, Appended::except(ids, refusals));
        self.note_repeats(&standings, &route, &promise, now);
        for (partition, slots) in stored {
            let chunks = if slots.len() == standings.len() {
                std::mem::take(&mut records).into_kept_size()
            } else {
                records.copy_to_kept_size(slots.iter().copied())
            };
            let standings = slots.iter().map(|&slot| &standings[slot]);
            self.append_firsts(log, partition, chunks, standings, &promise, now);
        }
        promise.keep();
    }

    /// Each repeat renews its key, and makes `promise` depend on its first.
    fn note_repeats(
        &mut self,
        standings: &[Standing],
        route: &Route,
        promise: &Promise,
        now: &Now,
    ) {
        let time = self.key_time(now);
        for (slot, standing) in standings.iter().enumerate() {
            if let Standing::Repeat(entry, offset) = *standing {
                self.requests.renew(entry, time);
                self.firsts
                    .share_outcome(MessageId::new(route.partition_of(slot), offset), promise);
            }
        }
        self.requests.ledger().count_repeats(standings.iter().filter(|it| it.is_repeat()).count());
    }

    /// Each chunk is an append of its own. A log stores a chunk whole or not at all, so after a
    /// panic exactly the keys of what is missing are forgotten.
    fn append_firsts<'a>(
        &mut self,
        log: &mut TopicLog,
        partition: u32,
        chunks: impl IntoIterator<Item = Chunk>,
        mut standings: impl Iterator<Item = &'a Standing>,
        promise: &Promise,
        now: &Now,
    ) {
        let time = self.key_time(now);
        self.has_had_keys = true;
        for chunk in chunks {
            let first = log.next_id(partition);
            let reply = self.firsts.watch(first, first.plus(chunk.len() - 1), promise);
            for (slot, standing) in (0..chunk.len()).zip(&mut standings) {
                if let Standing::New(entry) = *standing {
                    let offset = first.plus(slot).offset();
                    self.requests.note(entry, &chunk.parts(slot), partition, time, offset);
                }
            }
            self.requests.report();
            log.store(chunk, Route::Whole(partition), reply, now);
        }
    }

    fn key_time(&self, now: &Now) -> Millis {
        now.get().duration_since(self.created).as_millis() as Millis
    }
}

/// The offsets of the repeats in a batch that begins at `next`.
fn repeats_among(mut next: u64, standings: &[Standing]) -> Vec<Range<u64>> {
    let mut repeats = Vec::new();
    for alike in standings.chunk_by(|a, b| a.is_repeat() == b.is_repeat()) {
        let offsets = next..next + alike.len() as u64;
        next = offsets.end;
        repeats.extend(alike[0].is_repeat().then_some(offsets));
    }
    repeats
}

/// Each record's id, and for each partition the places of those that it is to store.
fn place(
    log: &TopicLog,
    standings: &[Standing],
    route: &Route,
) -> (Vec<MessageId>, BTreeMap<u32, Vec<usize>>) {
    let mut ids = Vec::<MessageId>::with_capacity(standings.len());
    let mut stored = BTreeMap::<u32, Vec<usize>>::new();
    for (partition, slots) in route.stretches(standings.len()) {
        let (first, stored) = (log.next_id(partition), stored.entry(partition).or_default());
        for slot in slots {
            let next = first.plus(stored.len());
            ids.push(match standings[slot] {
                Standing::Repeat(_, offset) => MessageId::new(partition, offset).repeated(),
                Standing::RepeatInBatch(earlier) => ids[earlier].repeated(),
                Standing::Reused => next,
                Standing::Unkeyed | Standing::New(_) => {
                    stored.push(slot);
                    next
                }
            });
        }
    }
    (ids, stored)
}
