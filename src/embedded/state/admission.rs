//! How publishes get into a topic: at once if room can be made, or else in order as it is.

use std::time::Duration;

use super::clients::ClientPublish;
use super::compaction::Effort;
use super::demand::Demand;
use super::gathered::{are_plain, by_partition};
use super::waiting::Offer;
use super::{Effect, Reserved, TopicState};
use crate::actor::Reply;
use crate::backend::SinglePublish;
use crate::embedded::memory::{MemoryPool, Need, Usage};
use crate::model::chunk::Chunk;
use crate::model::error::{Error, FullOf};
use crate::model::pending::{Appended, ClientBatch, PendingBatch, Receipt, Route};
use crate::model::time::{Millis, Now};

/// A publish waits this long past its deadline, while room is being made for it.
const LONGEST_EVICTION: Duration = Duration::from_secs(1);

/// How much may wait for room in a topic, or a broker, of this size.
fn most_waiting(capacity: usize) -> usize {
    (capacity / 16).max(2 << 20)
}

impl TopicState {
    pub(super) fn publish(
        &mut self,
        mut batch: PendingBatch,
        reply: Reply<Appended>,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        let route = match batch.route(self.log.name(), &mut self.partitioner) {
            Ok(_) if batch.chunk.is_empty() && batch.from_client.is_none() => Route::NOWHERE,
            Ok(route) => route,
            Err(error) => return reply.fail(error),
        };
        let needs_no_room = self.adds_nothing(&batch, memory);
        let checked = if needs_no_room { Ok(()) } else { self.check_storable(&batch, memory) };
        let append_time = self.rules.stamp(&mut batch.chunk);
        if let Some(sent) = &mut batch.from_client {
            self.write_receipt(sent, &batch.chunk, checked.as_ref().err(), append_time, memory);
        }
        if let Err(error) = checked {
            return reply.fail(error);
        }
        let PendingBatch { chunk: records, from_client, on_reuse, .. } = batch;
        let offer = match from_client {
            Some(batch) => Offer::StoreForClient(ClientPublish { batch, records, reply }),
            None => Offer::Store { records, on_reuse, reply },
        };
        if needs_no_room {
            return self.admit(offer, route, 0, now, memory);
        }
        match self.find_room(&offer, &route, self.waiting.is_empty(), now, memory) {
            Some(bytes) => self.admit(offer, route, bytes, now, memory),
            None => self.wait_for_room(offer, route, now, memory),
        }
    }

    /// Whether the batch is empty, or is one that a Kafka client has sent again.
    fn adds_nothing(&self, batch: &PendingBatch, memory: &MemoryPool) -> bool {
        let Some(sent) = &batch.from_client else { return batch.chunk.is_empty() };
        self.client_batches.find_sent_again(sent, batch.chunk.len(), &memory.sequences).is_some()
    }

    /// Single publishes that came together share appends, if none of them can wait, be refused or
    /// be a repeat.
    pub(super) fn publish_each(
        &mut self,
        publishes: Vec<SinglePublish>,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        let bytes = publishes.iter().map(|it| it.record.parts().stored_size()).sum();
        let can_share = self.waiting.is_empty()
            && !self.log.spec().is_compacted
            && !self.rules.concerns_partix()
            && self.room.fits_in_parts(&self.log, bytes, memory)
            && are_plain(&publishes, self.log.spec().partitions);
        if can_share {
            by_partition(publishes, &mut self.partitioner, &mut self.unoffered);
        } else {
            self.unoffered.extend(publishes.into_iter().map(SinglePublish::into_append));
        }
        self.offer_queued(now, memory);
    }

    pub(super) fn offer_queued(&mut self, now: &Now, memory: &mut MemoryPool) {
        while let Some(append) = self.unoffered.pop_front() {
            self.on_request(append, now, memory);
            self.settle(now, memory);
        }
    }

    /// Does all that the last change has made possible: lets in what fits, has room made in the
    /// broker's total, and refuses what has waited in vain.
    pub(super) fn settle(&mut self, now: &Now, memory: &mut MemoryPool) {
        self.room.release_pool(&self.log, memory);
        loop {
            self.room.repay(&mut self.log, memory);
            self.admit_waiting(now, memory);
            let is_late = self.waiting.first().is_some_and(|it| it.is_late_by(Duration::ZERO, now));
            self.log.compact(self.effort(is_late));
            memory.report(self.id, self.usage(is_late, memory));
            match memory.next_request() {
                Some((topic, request)) if topic == self.id => {
                    self.room.on_pool_request(&mut self.log, &self.groups, request, memory);
                }
                Some((topic, request)) => self.log.push_effect(Effect::AskTopic(topic, request)),
                None if self.has_waited_in_vain(now, memory) => self.end_first_wait(now, memory),
                None => break,
            }
        }
        self.waiting.answer_flushes(&self.log);
    }

    fn write_receipt(
        &self,
        sent: &mut ClientBatch,
        records: &Chunk,
        refusal: Option<&Error>,
        append_time: Option<Millis>,
        memory: &MemoryPool,
    ) {
        let earliest = self.log.bounds(sent.partition).earliest;
        let time =
            self.client_batches.time_of(sent, records.len(), &memory.sequences).or(append_time);
        let bad_records = match refusal {
            Some(Error::Invalid { .. }) => {
                self.rules.bad_records(records, self.log.spec().is_compacted)
            }
            _ => Vec::new(),
        };
        sent.latest_timestamp = append_time.unwrap_or(sent.latest_timestamp);
        let _ = sent.receipt.set(Receipt { earliest, time, bad_records });
    }

    /// Refuses what no amount of waiting would let in.
    pub(super) fn check_storable(
        &self,
        batch: &PendingBatch,
        memory: &MemoryPool,
    ) -> Result<(), Error> {
        self.rules.check(batch)?;
        if self.log.spec().is_compacted {
            batch.check_keys(self.log.name())?;
        }
        self.room.check_size(&self.log, batch.chunk.stored_size(), memory)
    }

    /// The bytes that the offer takes, if it can go in now. Only repeats can, unless it `is_next`.
    pub(super) fn find_room(
        &mut self,
        offer: &Offer,
        route: &Route,
        is_next: bool,
        now: &Now,
        memory: &MemoryPool,
    ) -> Option<usize> {
        let Self { log, room, keys, .. } = self;
        if is_next && room.fits_easily(log, offer.whole_demand(log), memory) {
            return Some(offer.records().stored_size());
        }
        let bytes = offer.new_bytes(log, keys, route, now);
        let demand = offer.demand(log, bytes);
        (bytes == 0 || (is_next && room.make(log, demand, false, now, memory))).then_some(bytes)
    }

    fn wait_for_room(&mut self, offer: Offer, route: Route, now: &Now, memory: &mut MemoryPool) {
        let others_wait = memory.waiting_bytes() > 0;
        self.waiting.push(offer, route, now);
        self.settle(now, memory);

        let is_over_own =
            self.waiting.len() > 1 && self.waiting.bytes() > most_waiting(self.room.budget());
        let is_over_sum =
            others_wait && memory.waiting_bytes() > most_waiting(memory.usage().total);
        // While room is being made the queue is about to move, so it takes all comers.
        if self.waiting.holds_newest()
            && (is_over_own || is_over_sum)
            && !self.is_room_coming(memory)
            && let Some(error) = self.why_first_waits(memory)
            && let Some(newest) = self.waiting.pop_newest()
        {
            newest.offer.fail(error);
        }
    }

    fn admit_waiting(&mut self, now: &Now, memory: &mut MemoryPool) {
        while let Some(first) = self.waiting.first() {
            let bytes = first.offer.new_bytes(&self.log, &self.keys, &first.route, now);
            let demand = first.offer.demand(&self.log, bytes);
            let is_overdue = first.is_late_by(LONGEST_EVICTION, now);
            if bytes > 0 && !self.room.make(&mut self.log, demand, is_overdue, now, memory) {
                return;
            }
            if let Some(first) = self.waiting.pop_first() {
                self.admit(first.offer, first.route, bytes, now, memory);
            }
        }
    }

    /// `bytes` is the room that was found for it.
    pub(super) fn admit(
        &mut self,
        offer: Offer,
        route: Route,
        bytes: usize,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        let Self { log, keys, .. } = self;
        if let Err(error) = keys.check_room(log, offer.records(), &route, now) {
            return offer.fail(error);
        }
        match offer {
            Offer::Store { records, on_reuse, reply } => {
                keys.store_once(log, records, route, on_reuse, reply, now);
            }
            Offer::StoreForClient(publish) => {
                self.client_batches.store(log, keys, &mut memory.sequences, publish, now);
            }
            Offer::Reserve { claim, reply, .. } => {
                memory.stalls.end(&claim.claimant, log.name());
                if let Err(error) = keys.judge_as_one(log, &claim.batch.chunk, &route, now) {
                    return reply.fail(error);
                }
                if reply.deliver(Ok(Reserved { route, bytes })) {
                    self.room.reserve(bytes);
                }
            }
        }
    }

    /// How much compaction is worth now.
    fn effort(&self, is_late: bool) -> Effort {
        match self.log.compaction() {
            Some(compaction) if !self.waiting.is_empty() => {
                compaction.effort_for_publish(is_late, self.log.spec())
            }
            _ => Effort::Routine,
        }
    }

    fn usage(&self, is_late: bool, memory: &MemoryPool) -> Usage {
        Usage {
            waiting_bytes: self.waiting.bytes(),
            blocked: self.blocked_by_total(memory),
            is_late,
            ..self.room.usage(&self.log)
        }
    }

    pub(super) fn first_demand(&self) -> Option<Demand> {
        Some(self.waiting.first()?.offer.whole_demand(&self.log))
    }

    /// What the first waiting publish needs, if only the broker's total is in its way.
    fn blocked_by_total(&self, memory: &MemoryPool) -> Option<Need> {
        self.room.need(&self.log, self.first_demand()?, memory)
    }

    fn is_room_coming(&self, memory: &MemoryPool) -> bool {
        (memory.is_making_room() && self.blocked_by_total(memory).is_some())
            || (self.log.spec().drop_oldest && self.log.is_compacting())
    }

    fn has_waited_in_vain(&mut self, now: &Now, memory: &MemoryPool) -> bool {
        let Some(first) = self.waiting.first() else { return false };
        let has_hope = self.log.is_compacting() || self.is_room_coming(memory);
        let is_from_client = matches!(first.offer, Offer::StoreForClient(_));
        first.is_late_by(if has_hope { LONGEST_EVICTION } else { Duration::ZERO }, now)
            || (is_from_client && !has_hope && self.stays_full(memory))
    }

    /// A client sends its batches one after another, so a wait for each would add up to minutes.
    fn stays_full(&mut self, memory: &MemoryPool) -> bool {
        if self.log.evicts_for_room() || self.log.can_compact(Effort::LearnAll) {
            return false;
        }
        let Some(Error::Full { of, topic, largest_topic, .. }) = self.why_first_waits(memory)
        else {
            return false;
        };
        of.lasts() && largest_topic.is_none_or(|largest| largest == topic)
    }

    /// Refuses the first that waits, unless that may now borrow.
    fn end_first_wait(&mut self, now: &Now, memory: &MemoryPool) {
        if self.first_demand().is_some_and(|it| self.room.open_loan(&self.log, it, now)) {
            return;
        }
        let Some(error) = self.why_first_waits(memory) else { return };
        if let Some(first) = self.waiting.pop_first() {
            first.offer.fail(error.clone());
        }
        if let Error::Full { group, .. } = &error {
            tracing::warn!(topic = self.name().as_str(), group, %error, "a publish found no room");
        }
    }

    fn why_first_waits(&mut self, memory: &MemoryPool) -> Option<Error> {
        let demand = self.first_demand()?;
        let mut error = self.room.full(&mut self.log, &self.groups, demand, memory);
        // A transaction cannot end while its own batch waits.
        if let Error::Full { of: of @ FullOf::OpenTransaction, topic, largest_topic, .. } =
            &mut error
            && largest_topic.as_ref().is_none_or(|largest| largest == topic)
            && let Offer::StoreForClient(publish) = &self.waiting.first()?.offer
            && self.client_batches.is_in_only_transaction(&publish.batch)
        {
            *of = FullOf::OwnTransaction;
        }
        Some(error)
    }
}
