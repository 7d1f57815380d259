//! A topic's part in serving Kafka clients: their batches, reads and waits.

use super::compaction::Compaction;
use super::{Effect, Read, ReadResult, ReadWait, TopicState};
use crate::actor::Reply;
use crate::backend::{CleanupPolicy, ClientRead, ClientRequest};
use crate::embedded::memory::MemoryPool;
use crate::embedded::sequences::SequencedBatch;
use crate::model::chunk::{Chunk, ReadSize};
use crate::model::error::Error;
use crate::model::pending::{Appended, ClientBatch, Route};
use crate::model::position::{IfEvicted, MessageId};
use crate::model::time::Now;

impl TopicState {
    pub(super) fn on_client_request(&mut self, request: ClientRequest, memory: &mut MemoryPool) {
        match request {
            ClientRequest::Read { partition, offset, size, reply } => {
                self.read_for_client(partition, offset, size, reply);
            }
            ClientRequest::AwaitAppend(ends, reply) => {
                self.append_waits.push(ends, reply);
                self.answer_append_waits();
            }
            ClientRequest::DeleteRecords { partition, below, reply } => {
                reply.send(self.delete_records(partition, below));
            }
            ClientRequest::ExpectAgain(batch) => {
                self.sequenced(batch, 0)
                    .into_iter()
                    .for_each(|it| memory.sequences.expect_again(it));
            }
            ClientRequest::SetCleanup(policy, reply) => {
                self.set_cleanup(policy, memory);
                reply.send(Ok(()));
            }
            ClientRequest::Group(name, request) => self.on_client_group_request(&name, request),
        }
    }

    #[inline]
    pub(super) fn answer_append_waits(&mut self) {
        let (holdings, partitions) = (&self.holdings, self.spec.partitions);
        let has_moved =
            |&(it, end): &(u32, u64)| it >= partitions || holdings.bounds(it).end != end;
        let due = self.append_waits.take(|ends| ends.iter().any(has_moved));
        due.for_each(|(_, reply)| reply.send(Ok(())));
    }

    /// The ids that a batch got when it was sent before.
    pub(super) fn find_sent_again(
        &self,
        batch: ClientBatch,
        count: usize,
        memory: &MemoryPool,
    ) -> Option<Appended> {
        let offset = memory.sequences.find(self.sequenced(batch, count)?)?;
        Some(Appended::InARow(MessageId::new(batch.partition, offset), count))
    }

    pub(super) fn store_for_client(
        &mut self,
        (batch, records): (ClientBatch, Chunk),
        reply: Reply<Appended>,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        let (partition, count) = (batch.partition, records.len());
        if let Some(ids) = self.find_sent_again(batch, count, memory) {
            return self.answer_again(ids, reply);
        }
        let standings = match self.judge_as_one(&records, &Route::Whole(partition), now) {
            Ok(standings) => standings,
            Err(error) => return reply.fail(error),
        };
        let first = self.holdings.bounds(partition).end;
        if let Some(Err(error)) =
            self.sequenced(batch, count).map(|it| memory.sequences.admit(it, first))
        {
            return reply.fail(error);
        }
        self.store_in_place((batch, records), &standings, reply, now);
    }

    fn sequenced(&self, batch: ClientBatch, count: usize) -> Option<SequencedBatch> {
        let (topic, partition) = (self.id, batch.partition);
        Some(SequencedBatch { topic, partition, sequence: batch.sequence?, count })
    }

    fn read_for_client(
        &mut self,
        partition: u32,
        offset: u64,
        size: ReadSize,
        reply: Reply<ClientRead>,
    ) {
        let bounds = self.holdings.bounds(partition);
        if let Err(error) = bounds.start_read(self.name(), partition, offset, IfEvicted::Fail) {
            return reply.fail(error);
        }
        let read = Read { offset, end: bounds.end, size, wait: ReadWait::No, group: None };
        let reply = reply.via(|ReadResult { runs, next, .. }| ClientRead { runs, next });
        self.effects.push_back(Effect::Read { partition, read, reply });
    }

    /// A topic that held its records back for its groups goes on doing so.
    fn set_cleanup(
        &mut self,
        CleanupPolicy { compacts, deletes }: CleanupPolicy,
        memory: &MemoryPool,
    ) {
        if !deletes {
            (self.spec.drop_oldest, self.spec.max_age, self.expiry) = (false, None, None);
        } else if self.spec.is_compacted && self.spec.max_age.is_none() && !self.spec.keeps_forever
        {
            self.spec.drop_oldest = true;
        }
        self.spec.is_compacted = compacts;
        if compacts && self.compaction.is_none() {
            let capacity = self.capacity(memory);
            self.compaction =
                Some(Compaction::new(self.spec.partitions, capacity, &mut self.holdings));
        }
        tracing::info!(topic = self.name().as_str(), compacts, deletes, "cleanup policy changed");
    }

    fn delete_records(&mut self, partition: u32, below: Option<u64>) -> Result<u64, Error> {
        let bounds = self.holdings.bounds(partition);
        let below = below.unwrap_or(bounds.end);
        if below > bounds.end {
            return Err(Error::out_of_range(self.name(), partition, below, bounds));
        }
        self.holdings.evict_exactly(partition, below);
        self.push_eviction(partition);
        Ok(below.max(bounds.earliest))
    }
}
