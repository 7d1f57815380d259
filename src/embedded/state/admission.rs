//! How publishes get into a topic: at once if room can be made, or else in order as it is.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::compaction::Effort;
use super::cursors::WaitFor;
use super::{AppendPart, Effect, Reserved, TopicState};
use crate::actor::{Reply, SortedWaiters};
use crate::embedded::memory::{MemoryPool, MemoryRequest, Spare, Usage};
use crate::model::chunk::{Chunk, Chunks};
use crate::model::error::Error;
use crate::model::idempotency::OnReuse;
use crate::model::pending::{Appended, ClientBatch, PendingBatch, Route, split};
use crate::model::time::{Now, later};

/// What a waiting publish takes beyond its records: its reply channel and its place in the queue.
const WAITING_OVERHEAD: usize = 512;

/// An eviction frees at least this fraction of the topic, so that few publishes need one.
const EVICTION_DIVISOR: usize = 64;

/// A publish that is past its deadline while room is being made for it looks again this
/// often, for at most this long.
const RECHECK: Duration = Duration::from_millis(1);
const LONGEST_EVICTION: Duration = Duration::from_secs(1);

/// What a publish gets once there is room for it.
pub(super) enum Admission {
    Store(OnReuse, Reply<Appended>),
    StoreForClient(ClientBatch, Reply<Appended>),
    Reserve(Reply<Reserved>),
}

impl Admission {
    fn fail(self, error: Error) {
        match self {
            Self::Store(_, reply) | Self::StoreForClient(_, reply) => reply.fail(error),
            Self::Reserve(reply) => reply.fail(error),
        }
    }
}

struct WaitingPublish {
    /// Counts the publishes that waited before it.
    number: u64,
    records: Chunk,
    route: Route,
    deadline: Instant,
    reply: Admission,
}

pub(super) struct WaitingPublishes {
    queue: VecDeque<WaitingPublish>,
    bytes: usize,
    next_number: u64,
    /// Each under the number of the first publish that it does not wait for.
    flushes: SortedWaiters<u64, (), Vec<u64>>,
}

impl Default for WaitingPublishes {
    fn default() -> Self {
        let flushes = SortedWaiters::new("callers waiting for this topic's publishes");
        Self { queue: VecDeque::new(), bytes: 0, next_number: 0, flushes }
    }
}

impl WaitingPublishes {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn next_deadline(&self, now: &Now) -> Option<Instant> {
        let deadline = self.queue.front()?.deadline;
        Some(if deadline > now.get() { deadline } else { now.get() + RECHECK })
    }

    pub fn refuse_all(&mut self, error: &Error) {
        while let Some(publish) = self.pop(VecDeque::pop_front) {
            publish.reply.fail(error.clone());
        }
        self.flushes.take(|()| true).for_each(|((), reply)| reply.fail(error.clone()));
    }

    fn push(&mut self, records: Chunk, route: Route, deadline: Instant, reply: Admission) {
        self.bytes += records.stored_size() + WAITING_OVERHEAD;
        self.queue.push_back(WaitingPublish {
            number: self.next_number,
            records,
            route,
            deadline,
            reply,
        });
        self.next_number += 1;
    }

    fn pop(
        &mut self,
        end: fn(&mut VecDeque<WaitingPublish>) -> Option<WaitingPublish>,
    ) -> Option<WaitingPublish> {
        let publish = end(&mut self.queue)?;
        self.bytes -= publish.records.stored_size() + WAITING_OVERHEAD;
        if self.queue.is_empty() {
            self.queue.shrink_to(16);
        }
        Some(publish)
    }
}

/// How much may wait for room in a topic, or a broker, of this size.
fn most_waiting(capacity: usize) -> usize {
    (capacity / 16).max(2 << 20)
}

impl TopicState {
    pub(super) fn offer(
        &mut self,
        batch: PendingBatch,
        reply: Admission,
        may_wait: bool,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        let route = match batch.route(&self.spec.topic, &mut self.partitioner) {
            Ok(route) => route,
            Err(error) => return reply.fail(error),
        };
        let bytes = batch.chunk.stored_size();
        let count = batch.chunk.len();
        if batch.from_client.and_then(|it| self.find_sent_again(it, count, memory)).is_some() {
            return self.admit(batch.chunk, route, 0, reply, now, memory);
        }
        if let (0, Admission::Store(..)) = (bytes, &reply) {
            return self.admit(batch.chunk, Route::Split(Vec::new()), 0, reply, now, memory);
        }
        let has_keys = if self.spec.is_compacted { batch.check_keys(self.name()) } else { Ok(()) };
        if let Err(error) = has_keys.and_then(|()| self.check_size(bytes, memory)) {
            return reply.fail(error);
        }
        let is_first = self.waiting.queue.is_empty();
        let kept = self.room_kept_for_compaction(&batch.chunk);
        if is_first && self.fits(bytes + kept, memory) {
            return self.admit(batch.chunk, route, bytes, reply, now, memory);
        }
        let bytes = self.new_bytes(&batch.chunk, &route, now);
        if bytes == 0 || (is_first && self.make_room(bytes + kept, false, memory)) {
            return self.admit(batch.chunk, route, bytes, reply, now, memory);
        }
        if !may_wait {
            return reply.fail(self.full(self.first_room().unwrap_or(bytes + kept), memory));
        }
        let (number, others_wait) = (self.waiting.next_number, memory.waiting_bytes() > 0);
        self.waiting.push(batch.chunk, route, later(now.get(), self.full_wait), reply);
        self.settle(now, memory);

        let is_waiting = self.waiting.queue.back().is_some_and(|last| last.number == number);
        let is_over_own = self.waiting.len() > 1 && self.waiting.bytes > most_waiting(self.budget);
        let is_over_sum =
            others_wait && memory.waiting_bytes() > most_waiting(memory.usage().total);
        // While room is being made the queue is about to move, so it takes all comers.
        if is_waiting && (is_over_own || is_over_sum) && !self.is_room_coming(memory) {
            let error = self.full(self.first_room().unwrap_or(bytes + kept), memory);
            if let Some(newest) = self.waiting.pop(VecDeque::pop_back) {
                newest.reply.fail(error);
            }
        }
    }

    /// It is answered by the [`Self::settle`] that follows every command.
    pub(super) fn flush(&mut self, reply: Reply<Vec<u64>>) {
        self.waiting.flushes.push(self.waiting.next_number, (), reply);
    }

    pub(super) fn expire(&mut self, now: &Now) {
        while let Some((partition, below)) =
            self.expiry.as_mut().and_then(|it| it.expire_next(now.get()))
        {
            self.holdings.evict_from(partition, below, usize::MAX);
            self.push_eviction(partition);
        }
    }

    pub(super) fn on_memory_request(&mut self, request: MemoryRequest, memory: &mut MemoryPool) {
        // The pool would go on to records that are wanted, so it waits for compaction to end.
        self.is_compacting_for_pool = match request {
            MemoryRequest::Evict(_, Spare::Superseded) => self.compact(self.effort_for_total()),
            MemoryRequest::Evict(_, Spare::FewSuperseded) => self.compact(Effort::LearnAll),
            _ => false,
        };
        match request {
            MemoryRequest::Evict(bytes, Spare::Committed) => self.evict(WaitFor::AllGroups, bytes),
            MemoryRequest::Evict(bytes, Spare::Unread) => self.evict(WaitFor::Nobody, bytes),
            MemoryRequest::Explain(bytes) => {
                memory.explain(self.id, self.obstacle(WaitFor::AllGroups, bytes));
            }
            _ => {}
        }
        if !self.is_compacting_for_pool {
            memory.request_done(self.id);
        }
    }

    /// Does all that the last change has made possible: lets in what fits, has room made in the
    /// broker's total, and refuses what has waited in vain.
    pub(super) fn settle(&mut self, now: &Now, memory: &mut MemoryPool) {
        if self.is_compacting_for_pool && !self.is_compacting() {
            self.is_compacting_for_pool = false;
            memory.request_done(self.id);
        }
        loop {
            while let Some(first) = self.waiting.queue.front()
                && let bytes = self.new_bytes(&first.records, &first.route, now)
                && let room = bytes + self.room_kept_for_compaction(&first.records)
                && (bytes == 0
                    || self.make_room(
                        room,
                        later(first.deadline, LONGEST_EVICTION) <= now.get(),
                        memory,
                    ))
                && let Some(first) = self.waiting.pop(VecDeque::pop_front)
            {
                self.admit(first.records, first.route, bytes, first.reply, now, memory);
            }
            let is_late = self.waiting.queue.front().map(|first| first.deadline <= now.get());
            self.compact(
                is_late.map_or(Effort::Routine, |is_late| self.effort_for_publish(is_late)),
            );
            memory.report(self.id, self.usage(is_late == Some(true)));
            match memory.next_request() {
                Some((topic, request)) if topic == self.id => {
                    self.on_memory_request(request, memory)
                }
                Some((topic, request)) => self.effects.push_back(Effect::AskTopic(topic, request)),
                None if self.refuse_first_if_late(now, memory) => {}
                None => break,
            }
        }
        let first_waiting = self.waiting.queue.front().map_or(u64::MAX, |first| first.number);
        while let Some(((), reply)) = self.waiting.flushes.pop_in(0..=first_waiting) {
            reply.send(Ok(self.ends(self.all_partitions())));
        }
    }

    pub(super) fn push_eviction(&mut self, partition: u32) {
        let below = self.holdings.bounds(partition).earliest;
        self.effects.push_back(Effect::Evict { partition, below });
    }

    /// Refuses what could never fit.
    fn check_size(&self, bytes: usize, memory: &MemoryPool) -> Result<(), Error> {
        let budget = self.capacity(memory);
        if bytes <= budget {
            return Ok(());
        }
        let is_memory_total = budget < self.budget;
        Err(Error::TooLarge { topic: self.name().to_string(), bytes, budget, is_memory_total })
    }

    /// How far the topic's own budget is from having room for `bytes`.
    pub(super) fn shortfall(&self, bytes: usize) -> usize {
        bytes.saturating_sub(self.budget.saturating_sub(self.used_bytes()))
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.holdings.bytes() + self.reserved_bytes
    }

    /// Evicts what the topic's own budget calls for, and says whether `bytes` now fit that and the
    /// broker's total. Even a topic that drops its oldest gives up committed records first.
    fn make_room(&mut self, bytes: usize, is_late: bool, memory: &MemoryPool) -> bool {
        // Evicting could take live keys, so compaction has its chance first.
        let may_drop = self.shortfall(bytes) > 0 && self.spec.drop_oldest;
        if may_drop && !is_late && self.compact(Effort::LearnAll) {
            return false;
        }
        if self.shortfall(bytes) > 0 && self.evicts_for_room() {
            self.evict(WaitFor::GroupsThatHoldBack, self.shortfall(bytes));
        }
        if self.shortfall(bytes) > 0 && self.spec.drop_oldest {
            self.evict(WaitFor::Nobody, self.shortfall(bytes));
        }
        self.fits(bytes, memory)
    }

    pub(super) fn fits(&self, bytes: usize, memory: &MemoryPool) -> bool {
        self.shortfall(bytes) == 0 && memory.has_room(self.id, self.used_bytes(), bytes)
    }

    /// A compacted topic's oldest records may be live, whoever has committed them.
    fn evicts_for_room(&self) -> bool {
        self.spec.drop_oldest || !(self.spec.is_compacted || self.spec.keeps_forever)
    }

    fn evict(&mut self, wait_for: WaitFor, bytes: usize) {
        let wanted = bytes.max(self.holdings.bytes() / EVICTION_DIVISOR);
        for partition in self.holdings.evict(wait_for, wanted) {
            self.push_eviction(partition);
        }
    }

    /// `bytes` is the room that was found for them.
    fn admit(
        &mut self,
        records: Chunk,
        route: Route,
        bytes: usize,
        reply: Admission,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        if let Err(error) = self.check_room_for_keys(&records, &route, now) {
            return reply.fail(error);
        }
        match reply {
            Admission::Store(on_reuse, reply) => {
                self.store_once(records, route, on_reuse, reply, now)
            }
            Admission::StoreForClient(batch, reply) => {
                self.store_for_client((batch, records), reply, now, memory);
            }
            Admission::Reserve(reply) => {
                if let Err(error) = self.judge_as_one(&records, &route, now) {
                    return reply.fail(error);
                }
                let is_taken = reply.deliver(Ok(Reserved { records, route, bytes }));
                self.reserved_bytes += if is_taken { bytes } else { 0 };
            }
        }
    }

    /// Gives the records their offsets, and has them sent to their partitions.
    pub(super) fn store(
        &mut self,
        records: Chunk,
        route: Route,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let effect = match route {
            Route::Whole(partition) => {
                let part = self.give_offsets(partition, records.into_kept_size(), now);
                Effect::Append { partition, part, reply }
            }
            Route::Split(partitions) => {
                let place = |(it, chunks)| (it, self.give_offsets(it, chunks, now));
                let parts = Vec::from_iter(split(&records, &partitions).map(place));
                let ids = Appended::of_split(
                    &partitions,
                    parts.iter().map(|(it, part)| (*it, part.offset)),
                );
                Effect::AppendToEach { parts, ids, reply }
            }
        };
        self.effects.push_back(effect);
    }

    pub(super) fn give_offsets(&mut self, partition: u32, chunks: Chunks, now: &Now) -> AppendPart {
        self.has_appended = true;
        let part = AppendPart { offset: self.holdings.bounds(partition).end, chunks };
        if let Some(expiry) = &mut self.expiry
            && expiry.note_append(partition, part.offset + part.len() as u64, now.get())
        {
            self.holdings.end_span(partition);
        }
        part.chunks.iter().for_each(|chunk| self.holdings.append(partition, chunk));
        if let Some(compaction) = &mut self.compaction {
            compaction.note_append(partition, part.chunks.iter().map(Chunk::stored_size).sum());
        }
        part
    }

    /// The room that the first waiting publish needs.
    fn first_room(&self) -> Option<usize> {
        let first = &self.waiting.queue.front()?.records;
        Some(first.stored_size() + self.room_kept_for_compaction(first))
    }

    /// That room, if only the broker's total is in its way.
    fn blocked_by_total(&self) -> Option<usize> {
        self.first_room().filter(|&bytes| self.shortfall(bytes) == 0)
    }

    fn is_room_coming(&self, memory: &MemoryPool) -> bool {
        (self.blocked_by_total().is_some() && memory.is_making_room())
            || (self.spec.drop_oldest && self.is_compacting())
    }

    fn usage(&self, is_late: bool) -> Usage {
        let spare = if self.is_compacting() || self.can_compact(self.effort_for_total()) {
            Spare::Superseded
        } else if self.evicts_for_room() && self.holdings.can_evict(WaitFor::AllGroups) {
            Spare::Committed
        } else if self.spec.drop_oldest && self.holdings.can_evict(WaitFor::Nobody) {
            Spare::Unread
        } else if self.can_compact(Effort::LearnAll) {
            Spare::FewSuperseded
        } else {
            Spare::Nothing
        };
        Usage {
            bytes: self.used_bytes(),
            spare,
            keeps: self.keeps(),
            waiting_bytes: self.waiting.bytes,
            blocked_bytes: self.blocked_by_total(),
            is_late,
        }
    }

    fn refuse_first_if_late(&mut self, now: &Now, memory: &MemoryPool) -> bool {
        let Some(first) = self.waiting.queue.front() else { return false };
        let grace = if self.is_compacting() || self.is_room_coming(memory) {
            LONGEST_EVICTION
        } else {
            Duration::ZERO
        };
        if later(first.deadline, grace) > now.get() {
            return false;
        }
        let error = self.full(self.first_room().unwrap_or_default(), memory);
        if let Some(first) = self.waiting.pop(VecDeque::pop_front) {
            first.reply.fail(error.clone());
        }
        if let Error::Full { group, .. } = &error {
            tracing::warn!(topic = self.name().as_str(), group, %error, "a publish found no room");
        }
        true
    }
}
