//! Records on their way to a log. This file has the batch, in which all of them arrive.

mod record;
mod route;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use self::record::{PendingRecord, RecordOptions};
pub(crate) use self::route::{Appended, Route, split};
use super::Name;
use super::chunk::{Chunk, MAX_CHUNK_BYTES, RecordParts};
use super::error::Error;
use super::idempotency::OnReuse;
use super::limits::{Limits, within_size};
use super::partitioner::{Partitioner, check_partition};
use super::time::Millis;
use super::transaction::Transaction;

/// Several records, packed, whose partitions may not be chosen yet.
#[derive(Clone, Default)]
pub(crate) struct PendingBatch {
    pub chunk: Chunk,
    /// The partitions that records chose for themselves; it ends at the last one that did.
    chosen: Vec<Option<u32>>,
    /// The partition of the records that chose none.
    pub partition: Option<u32>,
    /// The partition count that a producer chose by. In a topic that has another, the records are
    /// placed anew, but for those at the `pinned` slots, which named their partition.
    routed_among: Option<u32>,
    pinned: Vec<Range<usize>>,
    /// Whether any record is more than a value, and the longest value. They spare most batches a
    /// check of each record.
    has_options: bool,
    longest: usize,
    pub from_client: Option<Box<ClientBatch>>,
    pub on_reuse: OnReuse,
}

/// What a Kafka client says of its batch.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClientBatch {
    pub partition: u32,
    pub latest_timestamp: Millis,
    /// Its size as it was sent.
    pub wire_bytes: usize,
    pub is_compressed: bool,
    /// Set by an idempotent producer, and so by any in a transaction.
    pub sequence: Option<Sequence>,
    pub transaction: Option<Transaction>,
    /// The topic fills it in before it answers, also where it refuses the batch.
    pub receipt: Arc<OnceLock<Receipt>>,
}

/// What a Kafka client is told of its batch, beside the outcome.
#[derive(Debug)]
#[cfg_attr(not(feature = "kafka-server"), allow(dead_code))]
pub(crate) struct Receipt {
    /// The partition's earliest offset.
    pub earliest: u64,
    /// The time that the topic gave the records. For a repeat, it is the latest that they have.
    pub time: Option<Millis>,
    /// The places of the records that it was refused for.
    pub bad_records: Vec<u32>,
}

/// A batch's place among those of its producer to one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub producer: i64,
    pub epoch: i16,
    /// The number of its first record.
    pub first: i32,
}

impl PendingBatch {
    pub fn of_one(record: PendingRecord) -> Self {
        let (parts, partition) = (record.parts(), record.options.partition);
        let (is_bare, timestamp) = (parts.is_bare(), parts.timestamp);
        let chunk = match record.value {
            Some(value) if is_bare => Chunk::of_value(value, timestamp),
            _ => Chunk::of(std::iter::once(record.parts())),
        };
        Self { chunk, partition, ..Self::default() }
    }

    pub fn with_capacity(count: usize, stored_size: usize) -> Self {
        Self { chunk: Chunk::with_capacity(count, stored_size), ..Self::default() }
    }

    pub fn routed(chunk: Chunk, partition: u32, among: u32) -> Self {
        Self { chunk, partition: Some(partition), routed_among: Some(among), ..Self::default() }
    }

    /// `pinned` is in order.
    pub fn pinning(self, pinned: Vec<Range<usize>>) -> Self {
        Self { pinned, ..self }
    }

    /// The highest partition that it names.
    #[cfg(feature = "kafka")]
    pub fn last_partition(&self) -> Option<u32> {
        self.chosen.iter().copied().max().flatten().max(self.partition)
    }

    /// For the records of many callers: one that reuses an idempotency key is refused alone, which
    /// [`Appended::outcome`] tells.
    pub fn each_alone(self) -> Self {
        Self { on_reuse: OnReuse::RefuseRecord, ..self }
    }

    #[cfg(feature = "kafka-server")]
    pub fn for_client(chunk: Chunk, batch: ClientBatch) -> Self {
        Self {
            chunk,
            partition: Some(batch.partition),
            from_client: Some(Box::new(batch)),
            ..Self::default()
        }
    }

    /// Reserves room for `count` records of this size, within reason: it is only a guess.
    pub fn expect(&mut self, count: usize, stored_size: usize) {
        let count = count.min((1 << 20) / stored_size);
        self.chunk = Chunk::with_capacity(count, count * stored_size);
    }

    #[inline(always)]
    pub fn push(&mut self, parts: RecordParts<'_>, partition: Option<u32>) -> Result<(), Error> {
        within_size(
            "the batch's size in bytes",
            self.chunk.stored_size() + parts.stored_size(),
            MAX_CHUNK_BYTES,
        )?;
        if partition.is_some() {
            self.chosen.resize(self.chunk.len(), None);
            self.chosen.push(partition);
        }
        self.has_options |= !parts.is_bare() || parts.timestamp.is_some();
        self.longest = self.longest.max(parts.value.map_or(0, <[u8]>::len));
        self.chunk.push(parts);
        Ok(())
    }

    /// As [`Self::push`], for records that are packed, and that are known to fit.
    pub fn extend_from(&mut self, records: &Chunk, slots: Range<usize>, partition: Option<u32>) {
        if partition.is_some() {
            self.chosen.resize(self.chunk.len(), None);
            self.chosen.resize(self.chunk.len() + slots.len(), partition);
        }
        self.has_options = true;
        self.chunk.extend_from(records, slots);
    }

    pub fn checked(self, limits: &Limits) -> Result<Self, Error> {
        if self.has_options || !limits.accepts_any_value_up_to(self.longest) {
            self.chunk.iter().try_for_each(|record| limits.check_record(&record))?;
        }
        Ok(self)
    }

    /// For a compacted topic.
    pub fn check_keys(&self, topic: &str) -> Result<(), Error> {
        self.chunk.iter().try_for_each(|record| record.check_for_compaction(topic))
    }

    pub fn route(&self, topic: &str, partitioner: &mut Partitioner) -> Result<Route, Error> {
        let partitions = partitioner.partitions();
        let is_outdated = self.routed_among.is_some_and(|among| among != partitions);
        if self.chosen.is_empty() && !is_outdated && (self.partition.is_some() || partitions == 1) {
            return partitioner.choose(topic, self.partition, None).map(Route::Whole);
        }
        let is_pinned = |slot| {
            let next = self.pinned.get(self.pinned.partition_point(|it| it.end <= slot));
            next.is_some_and(|it| it.contains(&slot))
        };
        let mut choose = |slot: usize| {
            let shared = self.partition.filter(|_| !is_outdated || is_pinned(slot));
            match self.chosen.get(slot).copied().flatten().or(shared) {
                Some(named) => check_partition(topic, named, partitions),
                None => Ok(partitioner.place(self.chunk.parts(slot).routing_key())),
            }
        };
        if self.chunk.is_empty() {
            return Ok(Route::NOWHERE);
        }
        let first = choose(0)?;
        for slot in 1..self.chunk.len() {
            let partition = choose(slot)?;
            if partition != first {
                let so_far = std::iter::repeat_n(first, slot).chain([partition]).map(Ok);
                let all = so_far.chain((slot + 1..self.chunk.len()).map(choose));
                return all.collect::<Result<_, _>>().map(Route::Split);
            }
        }
        // As a commit's outputs often are. The log can then keep the chunk as it is.
        Ok(Route::Whole(first))
    }
}

/// What a transform publishes with one commit, by topic.
pub(crate) type OutputBatches = Vec<(Name, PendingBatch)>;

impl fmt::Debug for PendingBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingBatch").field("records", &self.chunk.len()).finish_non_exhaustive()
    }
}
