//! What only Kafka's clients need of a topic: fetches that wait, and batches that are sent again or
//! belong to a transaction.

use super::repeats::SeenKeys;
use super::topic_log::TopicLog;
use super::transactions::OpenTransactions;
use super::under_way::{AppendsUnderWay, Promise};
use crate::actor::{Reply, Waiters};
use crate::backend::ClientProducer;
use crate::embedded::memory::TopicId;
use crate::embedded::sequences::{SequencedBatch, Sequences};
use crate::model::chunk::Chunk;
use crate::model::error::{Error, RefusedFor};
use crate::model::pending::{Appended, ClientBatch, Route};
use crate::model::position::MessageId;
use crate::model::report::OpenTransaction;
use crate::model::time::{Millis, Now, to_millis, wall_clock};
use crate::model::transaction::{Isolation, Marker};

/// Fetches that wait for an append, each with the partitions' ends that it has seen.
pub(super) struct ClientFetches(Waiters<SeenEnds, ()>);

type SeenEnds = (Isolation, Vec<(u32, u64)>);

impl ClientFetches {
    pub fn new() -> Self {
        Self(Waiters::new("fetches waiting on this topic"))
    }

    pub fn await_append(&mut self, log: &TopicLog, ends: SeenEnds, reply: Reply<()>) {
        self.0.push(ends, reply);
        self.answer_due(log);
    }

    pub fn answer_due(&mut self, log: &TopicLog) {
        let has_moved = |isolation, &(partition, end): &(u32, u64)| {
            partition >= log.spec().partitions || log.offsets(partition).end_for(isolation) != end
        };
        let is_due =
            |(isolation, ends): &mut SeenEnds| ends.iter().any(|it| has_moved(*isolation, it));
        for (_, reply) in self.0.take(is_due) {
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
    transactions: OpenTransactions,
}

impl ClientBatches {
    pub fn new(topic: TopicId) -> Self {
        Self {
            topic,
            under_way: AppendsUnderWay::default(),
            transactions: OpenTransactions::default(),
        }
    }

    pub fn expect_again(&self, batch: &ClientBatch, sequences: &mut Sequences) {
        if let Some(batch) = self.sequenced(batch, 0) {
            sequences.expect_again(batch);
        }
    }

    /// The ids that a batch got when it was sent before.
    pub fn find_sent_again(
        &self,
        batch: &ClientBatch,
        count: usize,
        sequences: &Sequences,
    ) -> Option<Appended> {
        let offset = sequences.find(self.sequenced(batch, count)?)?;
        Some(Appended::InARow(MessageId::new(batch.partition, offset), count))
    }

    /// The latest timestamp that a batch was stored with, if it was sent before.
    pub fn time_of(
        &self,
        batch: &ClientBatch,
        count: usize,
        sequences: &Sequences,
    ) -> Option<Millis> {
        sequences.time_of(self.sequenced(batch, count)?)
    }

    pub fn store(
        &mut self,
        log: &mut TopicLog,
        keys: &mut SeenKeys,
        sequences: &mut Sequences,
        publish: ClientPublish,
        now: &Now,
    ) {
        let ClientPublish { batch, records, mut reply } = publish;
        let (partition, count) = (batch.partition, records.len());
        if let Some(ids) = self.find_sent_again(&batch, count, sequences) {
            return self.answer_again(log, ids, reply);
        }
        let judged = keys.judge_as_one(log, &records, &Route::Whole(partition), now);
        let standings = match self.check_transaction(&batch).and(judged) {
            Ok(standings) => standings,
            Err(error) => return reply.fail(error),
        };
        if let Some(sequenced) = self.sequenced(&batch, count) {
            let first = log.next_id(partition);
            if let Err(error) = sequences.admit(sequenced, first.offset()) {
                return reply.fail(error);
            }
            let promise = Promise::new(log.name(), reply, Appended::InARow(first, count));
            reply = self.under_way.watch(first, first, &promise);
            promise.keep();
        }
        match batch.sequence.zip(batch.transaction.as_ref()) {
            Some((sequence, transaction)) => {
                let (from, has_keys) = ((partition, sequence, transaction), !standings.is_empty());
                self.transactions.store(log, from, records, has_keys, reply, now);
            }
            None => keys.store_in_place(log, partition, records, &standings, reply, now),
        }
    }

    /// A partition that the topic lacks belonged to an earlier topic of its name.
    pub fn end_transaction(
        &mut self,
        log: &mut TopicLog,
        keys: &mut SeenKeys,
        sequences: &mut Sequences,
        (marker, partitions): (Marker, Vec<u32>),
        is_full: bool,
        now: &Now,
    ) {
        let existing = log.all_partitions();
        for partition in partitions.into_iter().filter(|it| existing.contains(it)) {
            sequences.note_marker(self.topic, partition, marker, to_millis(wall_clock()));
            self.transactions.end(log, keys, partition, marker, is_full, now);
        }
    }

    pub fn producers(&self, partition: u32, sequences: &Sequences) -> Vec<ClientProducer> {
        let mut producers = sequences.producers(self.topic, partition);
        for producer in &mut producers {
            producer.open_from = self.transactions.began(partition, producer.id);
        }
        producers
    }

    pub fn oldest_transactions(&self, log: &TopicLog) -> Vec<OpenTransaction> {
        self.transactions.oldest(log)
    }

    /// Whether no transaction is open in the topic but the one that the batch is in.
    pub fn is_in_only_transaction(&self, batch: &ClientBatch) -> bool {
        batch.transaction.as_ref().is_some_and(|it| self.transactions.are_all_of(it.producer))
    }

    fn check_transaction(&self, batch: &ClientBatch) -> Result<(), Error> {
        if let Some(transaction) = &batch.transaction {
            return transaction.check_open();
        }
        let producer = batch.sequence.map(|it| it.producer);
        match producer.filter(|&it| self.transactions.began(batch.partition, it).is_some()) {
            Some(producer) => Err(Error::Refused {
                reason: format!(
                    "producer {producer} has a transaction open, and this batch is not in it"
                ),
                cause: RefusedFor::Transaction,
            }),
            None => Ok(()),
        }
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

    fn sequenced(&self, batch: &ClientBatch, count: usize) -> Option<SequencedBatch> {
        let ClientBatch { partition, latest_timestamp, sequence, .. } = *batch;
        Some(SequencedBatch {
            topic: self.topic,
            partition,
            sequence: sequence?,
            count,
            latest_timestamp,
        })
    }
}

pub(super) struct ClientPublish {
    pub batch: Box<ClientBatch>,
    pub records: Chunk,
    pub reply: Reply<Appended>,
}
