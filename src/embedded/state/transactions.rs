//! What the open transactions of Kafka's clients have written to a topic. Their coordinator is the
//! listener's, which says when each ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use super::repeats::SeenKeys;
use super::topic_log::TopicLog;
use crate::actor::Reply;
use crate::embedded::log::LedgerChange;
use crate::model::chunk::Chunk;
use crate::model::pending::{Appended, Sequence};
use crate::model::report::OpenTransaction;
use crate::model::time::{Now, to_millis, wall_clock};
use crate::model::transaction::{LedgerEntry, Marker, Outcome, Transaction};

#[derive(Default)]
pub(super) struct OpenTransactions {
    /// By partition and producer.
    writes: BTreeMap<(u32, i64), Writes>,
    /// The producer of each of those, by its partition and its first offset.
    beginnings: BTreeMap<(u32, u64), i64>,
}

struct Writes {
    transaction: Transaction,
    /// Read off the wall clock once, so that each survey tells the same.
    since: SystemTime,
    began: u64,
    batches: Vec<Range<u64>>,
    /// The batches that have idempotency keys, each with its offset. A key counts only from the
    /// commit on, or else an abort would make its retry a repeat of nothing.
    keyed: Vec<(u64, Chunk)>,
}

impl OpenTransactions {
    /// The first offset of the producer's open transaction in the partition.
    pub fn began(&self, partition: u32, producer: i64) -> Option<u64> {
        Some(self.writes.get(&(partition, producer))?.began)
    }

    /// That of each partition which holds readers back.
    pub fn oldest(&self, log: &TopicLog) -> Vec<OpenTransaction> {
        let first_from = |partition| self.beginnings.range((partition, 0)..).next();
        let firsts = std::iter::successors(first_from(0), |(key, _)| first_from(key.0 + 1));
        let describe = |(&(partition, _), &producer): (&(u32, u64), &i64)| {
            let Writes { transaction, since, .. } = self.writes.get(&(partition, producer))?;
            let offsets = log.offsets(partition);
            let held = offsets.bounds.end - offsets.stable_end;
            (held > 0).then(|| OpenTransaction {
                topic: log.name().to_string(),
                partition,
                offset: offsets.stable_end,
                held,
                producer_id: Some(producer),
                transactional_id: Some(transaction.terms().id.to_string()),
                since: Some(*since),
                timeout: Some(transaction.terms().timeout),
            })
        };
        firsts.filter_map(describe).collect()
    }

    pub fn are_all_of(&self, producer: i64) -> bool {
        self.writes.keys().all(|&(_, writer)| writer == producer)
    }

    pub fn store(
        &mut self,
        log: &mut TopicLog,
        (partition, sequence, transaction): (u32, Sequence, &Transaction),
        records: Chunk,
        has_keys: bool,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let Sequence { producer, epoch, .. } = sequence;
        let first = log.next_id(partition).offset();
        let offsets = first..first + records.len() as u64;
        let new = || Writes {
            transaction: transaction.clone(),
            since: wall_clock() - transaction.terms().began.elapsed(),
            began: first,
            batches: Vec::new(),
            keyed: Vec::new(),
        };
        let writes = self.writes.entry((partition, producer)).or_insert_with(new);
        writes.batches.push(offsets.clone());
        writes.keyed.extend(has_keys.then(|| (first, records.clone())));
        let began = writes.began;
        self.beginnings.insert((partition, began), producer);
        let entry = LedgerEntry {
            offsets,
            producer,
            epoch,
            began: Some(began),
            is_aborted: false,
            ended_at: None,
        };
        log.store_in_transaction(partition, records, entry, reply, now);
    }

    /// Where the transaction wrote nothing and the topic `is_full`, the marker is a mere hole. Or else
    /// empty transactions could take any amount of memory.
    pub fn end(
        &mut self,
        log: &mut TopicLog,
        keys: &mut SeenKeys,
        partition: u32,
        Marker { producer, epoch, outcome }: Marker,
        is_full: bool,
        now: &Now,
    ) {
        let offset = log.next_id(partition).offset();
        let writes = self.writes.remove(&(partition, producer));
        let entry = LedgerEntry {
            offsets: offset..offset + 1,
            producer,
            epoch,
            began: writes.as_ref().map(|it| it.began),
            is_aborted: outcome == Outcome::Aborted,
            ended_at: Some(to_millis(wall_clock())),
        };
        let entry = (writes.is_some() || !is_full).then_some(entry);
        let mut change = LedgerChange { entry, ..LedgerChange::default() };
        if let Some(Writes { began, batches, keyed, .. }) = writes {
            self.beginnings.remove(&(partition, began));
            let repeats = |(first, batch): &(u64, Chunk)| {
                keys.note_committed(log, partition, *first, batch, now)
            };
            change.hidden = match outcome {
                Outcome::Committed => keyed.iter().flat_map(repeats).collect(),
                Outcome::Aborted => batches,
            };
        }
        let next_open = self.beginnings.range((partition, 0)..=(partition, u64::MAX)).next();
        change.open_from = next_open.map(|(&(_, began), _)| began);
        log.end_transaction(partition, change, now);
    }
}
