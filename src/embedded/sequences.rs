//! The last batches of Kafka's idempotent producers, so that one that is sent again is stored once,
//! and none overtakes one that failed.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::memory::TopicId;
use crate::backend::ClientProducer;
use crate::model::error::{Error, RefusedFor};
use crate::model::pending::Sequence;
use crate::model::time::Millis;
use crate::model::transaction::Marker;

/// A producer has at most this many batches under way to one partition.
const BATCHES_KEPT: usize = 5;

/// At least the last this many pairs of producer and partition are remembered, and at most twice that.
const GENERATION: usize = 50_000;

type ProducerKey = (TopicId, u32, i64);

struct StoredBatch {
    first: i32,
    count: usize,
    offset: u64,
    latest_timestamp: Millis,
}

struct ProducerHistory {
    epoch: i16,
    /// The sequence that its next batch must have.
    next: i32,
    last_timestamp: Millis,
    has_marker: bool,
    batches: SmallVec<[StoredBatch; BATCHES_KEPT]>,
}

impl ProducerHistory {
    /// If not, it only says which refused batch is to come first.
    fn has_written(&self) -> bool {
        self.has_marker || !self.batches.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Sequences {
    recent: BTreeMap<ProducerKey, ProducerHistory>,
    older: BTreeMap<ProducerKey, ProducerHistory>,
}

/// `count` records for one partition.
#[derive(Clone, Copy)]
pub(super) struct SequencedBatch {
    pub topic: TopicId,
    pub partition: u32,
    pub sequence: Sequence,
    pub count: usize,
    pub latest_timestamp: Millis,
}

impl SequencedBatch {
    fn key(&self) -> ProducerKey {
        (self.topic, self.partition, self.sequence.producer)
    }
}

impl Sequences {
    /// The offset that the batch has, if it is stored already.
    pub fn find(&self, batch: SequencedBatch) -> Option<u64> {
        self.stored(batch).map(|stored| stored.offset)
    }

    /// The latest timestamp that it was stored with.
    pub fn time_of(&self, batch: SequencedBatch) -> Option<Millis> {
        self.stored(batch).map(|stored| stored.latest_timestamp)
    }

    fn stored(&self, batch: SequencedBatch) -> Option<&StoredBatch> {
        let history = self.history(batch).filter(|it| it.epoch == batch.sequence.epoch)?;
        let is_same =
            |it: &&StoredBatch| (it.first, it.count) == (batch.sequence.first, batch.count);
        history.batches.iter().find(is_same)
    }

    /// Notes a batch that is about to be stored, if it is its producer's next. As on Kafka, a
    /// producer that is not remembered may begin anywhere.
    pub fn admit(&mut self, batch: SequencedBatch, offset: u64) -> Result<(), Error> {
        let Sequence { producer, epoch, first } = batch.sequence;
        let refusal = |cause, reason| Err(Error::Refused { reason, cause });
        let expected = match self.history(batch) {
            Some(history) if epoch < history.epoch => {
                let reason = format!("producer {producer} has had a later epoch than {epoch}");
                return refusal(RefusedFor::Epoch, reason);
            }
            Some(history) if epoch == history.epoch => Some(history.next),
            history => history.map(|_| 0),
        };
        if let Some(expected) = expected.filter(|&expected| expected != first) {
            let reason =
                format!("producer {producer} sent sequence {first} in place of {expected}");
            return refusal(RefusedFor::Sequence, reason);
        }
        let key = batch.key();
        let known = self.take(key);
        let has_marker = known.as_ref().is_some_and(|it| it.has_marker);
        let mut batches =
            known.filter(|it| it.epoch == epoch).map(|it| it.batches).unwrap_or_default();
        if batches.len() == BATCHES_KEPT {
            batches.remove(0);
        }
        batches.push(StoredBatch {
            first,
            count: batch.count,
            offset,
            latest_timestamp: batch.latest_timestamp,
        });
        // Sequences go round from the largest `i32` to 0.
        let next = first.wrapping_add(batch.count as i32) & i32::MAX;
        self.remember(
            key,
            ProducerHistory {
                epoch,
                next,
                last_timestamp: batch.latest_timestamp,
                has_marker,
                batches,
            },
        );
        Ok(())
    }

    /// Notes a batch that was refused. If it was its producer's first, the one sent behind it would
    /// otherwise be taken, and the producer would count both as stored.
    pub fn expect_again(&mut self, batch: SequencedBatch) {
        let Sequence { epoch, first, .. } = batch.sequence;
        if self.history(batch).is_none() {
            self.remember(
                batch.key(),
                ProducerHistory {
                    epoch,
                    next: first,
                    last_timestamp: -1,
                    has_marker: false,
                    batches: SmallVec::new(),
                },
            );
        }
    }

    /// A marker of a later epoch fences the producer's earlier one here too.
    pub fn note_marker(&mut self, topic: TopicId, partition: u32, marker: Marker, time: Millis) {
        let (key, epoch) = ((topic, partition, marker.producer), marker.epoch);
        let history = match self.take(key) {
            Some(known) if known.epoch >= epoch => {
                ProducerHistory { last_timestamp: time, has_marker: true, ..known }
            }
            _ => ProducerHistory {
                epoch,
                next: 0,
                last_timestamp: time,
                has_marker: true,
                batches: SmallVec::new(),
            },
        };
        self.remember(key, history);
    }

    /// Those that are remembered for a partition. It knows of no transaction.
    pub fn producers(&self, topic: TopicId, partition: u32) -> Vec<ClientProducer> {
        let keys = (topic, partition, i64::MIN)..=(topic, partition, i64::MAX);
        let described = |(&(.., id), history): (&ProducerKey, &ProducerHistory)| ClientProducer {
            id,
            epoch: history.epoch,
            last_sequence: history
                .batches
                .last()
                .map_or(-1, |_| history.next.wrapping_sub(1) & i32::MAX),
            last_timestamp: history.last_timestamp,
            has_marker: history.has_marker,
            open_from: None,
        };
        let all = self.older.range(keys.clone()).chain(self.recent.range(keys));
        all.filter(|(_, it)| it.has_written()).map(described).collect()
    }

    fn take(&mut self, key: ProducerKey) -> Option<ProducerHistory> {
        self.recent.remove(&key).or_else(|| self.older.remove(&key))
    }

    fn remember(&mut self, key: ProducerKey, history: ProducerHistory) {
        self.older.remove(&key);
        if self.recent.len() == GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(key, history);
    }

    fn history(&self, batch: SequencedBatch) -> Option<&ProducerHistory> {
        let known = self.recent.get(&batch.key()).or_else(|| self.older.get(&batch.key()));
        known.filter(|it| it.has_written() || it.epoch == batch.sequence.epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::embedded::memory::MemoryPool;

    fn batch(producer: i64, epoch: i16, first: i32) -> SequencedBatch {
        let topic = MemoryPool::with_total(1).add_topic("t".into());
        SequencedBatch {
            topic,
            partition: 0,
            sequence: Sequence { producer, epoch, first },
            count: 2,
            latest_timestamp: 0,
        }
    }

    fn cause(admitted: Result<(), Error>) -> Option<RefusedFor> {
        admitted.err().map(|error| match error {
            Error::Refused { cause, .. } => cause,
            other => panic!("{other}"),
        })
    }

    #[test]
    fn the_last_five_batches_are_known_and_only_the_next_is_admitted() {
        let mut sequences = Sequences::default();
        (0..6).for_each(|nth| sequences.admit(batch(7, 1, 2 * nth), 100 + nth as u64).unwrap());
        assert_eq!(
            [0, 2, 10, 12].map(|it| sequences.find(batch(7, 1, it))),
            [None, Some(101), Some(105), None]
        );
        let mut admit = |epoch, first| cause(sequences.admit(batch(7, epoch, first), 0));
        let (sequence, epoch) = (Some(RefusedFor::Sequence), Some(RefusedFor::Epoch));
        assert_eq!(
            [admit(1, 0), admit(1, 14), admit(0, 12), admit(2, 12)],
            [sequence, sequence, epoch, sequence]
        );
        assert_eq!([admit(1, 12), admit(2, 0)], [None, None]);
    }

    #[test]
    fn a_refused_first_batch_binds_only_its_own_epoch() {
        let mut sequences = Sequences::default();
        sequences.expect_again(batch(7, 0, 0));
        assert_eq!(cause(sequences.admit(batch(7, 0, 2), 0)), Some(RefusedFor::Sequence));
        assert_eq!(cause(sequences.admit(batch(7, 1, 2), 0)), None);
    }

    #[test]
    fn sequences_go_round_and_old_producers_are_forgotten() {
        let mut sequences = Sequences::default();
        let start = batch(-7, 0, i32::MAX);
        assert_eq!(sequences.admit(start, 0).and(sequences.admit(batch(-7, 0, 1), 2)), Ok(()));
        for producer in 0..2 * GENERATION as i64 {
            assert!(producer > GENERATION as i64 || sequences.find(start).is_some());
            sequences
                .admit(
                    SequencedBatch { sequence: Sequence { producer, ..start.sequence }, ..start },
                    0,
                )
                .unwrap();
        }
        assert_eq!(sequences.find(start), None);
    }
}
