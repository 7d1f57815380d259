//! What only Kafka's clients need of a topic: fetches that wait, and batches that are sent again.

use super::repeats::SeenKeys;
use super::topic_log::TopicLog;
use super::under_way::{AppendsUnderWay, Promise};
use crate::actor::{Reply, Waiters};
use crate::embedded::memory::TopicId;
use crate::embedded::sequences::{SequencedBatch, Sequences};
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::pending::{Appended, ClientBatch, Route};
use crate::model::position::MessageId;
use crate::model::time::Now;

/// Fetches that wait for an append, each with the partitions' ends that it has seen.
pub(super) struct ClientFetches(Waiters<Vec<(u32, u64)>, ()>);

impl ClientFetches {
    pub fn new() -> Self {
        Self(Waiters::new("fetches waiting on this topic"))
    }

    pub fn await_append(&mut self, log: &TopicLog, ends: Vec<(u32, u64)>, reply: Reply<()>) {
        self.0.push(ends, reply);
        self.answer_due(log);
    }

    pub fn answer_due(&mut self, log: &TopicLog) {
        let has_moved = |&(partition, end): &(u32, u64)| {
            partition >= log.spec().partitions || log.bounds(partition).end != end
        };
        for (_, reply) in self.0.take(|ends| ends.iter().any(has_moved)) {
            reply.send(Ok(()));
        }
    }

    pub fn refuse_all(&mut self, error: &Error) {
        self.0.answer_all(&Err(error.clone()));
    }
}

/// Stores each batch of an idempotent producer once.
pub(super) struct ClientBatches {
    topic: TopicId,
    /// Each by its first record alone.
    under_way: AppendsUnderWay,
}

impl ClientBatches {
    pub fn new(topic: TopicId) -> Self {
        Self { topic, under_way: AppendsUnderWay::default() }
    }

    pub fn expect_again(&self, batch: ClientBatch, sequences: &mut Sequences) {
        if let Some(batch) = self.sequenced(batch, 0) {
            sequences.expect_again(batch);
        }
    }

    /// The ids that a batch got when it was sent before.
    pub fn find_sent_again(
        &self,
        batch: ClientBatch,
        count: usize,
        sequences: &Sequences,
    ) -> Option<Appended> {
        let offset = sequences.find(self.sequenced(batch, count)?)?;
        Some(Appended::InARow(MessageId::new(batch.partition, offset), count))
    }

    pub fn store(
        &self,
        log: &mut TopicLog,
        keys: &mut SeenKeys,
        sequences: &mut Sequences,
        publish: ClientPublish,
        now: &Now,
    ) {
        let ClientPublish { batch, records, mut reply } = publish;
        let (partition, count) = (batch.partition, records.len());
        if let Some(ids) = self.find_sent_again(batch, count, sequences) {
            return self.answer_again(log, ids, reply);
        }
        let standings = match keys.judge_as_one(log, &records, &Route::Whole(partition), now) {
            Ok(standings) => standings,
            Err(error) => return reply.fail(error),
        };
        if let Some(sequenced) = self.sequenced(batch, count) {
            let first = log.next_id(partition);
            if let Err(error) = sequences.admit(sequenced, first.offset()) {
                return reply.fail(error);
            }
            let promise = Promise::new(log.name(), reply, Appended::InARow(first, count));
            reply = self.under_way.watch(first, first, &promise);
            promise.keep();
        }
        keys.store_in_place(log, partition, records, &standings, reply, now);
    }

    /// For a batch that a Kafka producer has sent before, and that then got these `ids`.
    fn answer_again(&self, log: &TopicLog, ids: Appended, reply: Reply<Appended>) {
        let first = ids.id(0);
        // Its producer's later batches may be stored, so it cannot take its place any more.
        if self.under_way.is_lost(first) {
            let topic = log.name();
            let reason = format!("a batch for topic {topic:?} was lost; send its records anew");
            return reply.fail(Error::Panicked { reason });
        }
        let promise = Promise::new(log.name(), reply, ids);
        self.under_way.share_outcome(first, &promise);
        promise.keep();
    }

    fn sequenced(&self, batch: ClientBatch, count: usize) -> Option<SequencedBatch> {
        let ClientBatch { partition, sequence } = batch;
        Some(SequencedBatch { topic: self.topic, partition, sequence: sequence?, count })
    }
}

pub(super) struct ClientPublish {
    pub batch: ClientBatch,
    pub records: Chunk,
    pub reply: Reply<Appended>,
}
