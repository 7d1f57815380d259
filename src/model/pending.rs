//! Records on their way to a log.

use std::fmt;
use std::time::SystemTime;

use smallvec::SmallVec;

use super::chunk::{Chunk, MAX_CHUNK_BYTES, Parts};
use super::error::Error;
use super::headers;
use super::limits::{Limits, within};
use super::partitioner::Partitioner;
use super::time::{Millis, to_millis};

/// All that a publisher can say about a record besides its value.
#[derive(Clone, Default)]
pub(crate) struct RecordOptions {
    key: Option<SmallVec<[u8; 16]>>,
    headers: Vec<u8>,
    timestamp: Option<Millis>,
    pub partition: Option<u32>,
}

impl RecordOptions {
    #[inline]
    pub fn set_key(&mut self, key: &[u8]) {
        self.key = Some(SmallVec::from_slice(key));
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        headers::push(&mut self.headers, name, Some(value));
    }

    pub fn set_timestamp(&mut self, time: SystemTime) {
        self.timestamp = Some(to_millis(time));
    }

    /// `record`, with whatever is set here taking precedence.
    #[inline]
    pub fn over<'a>(&'a self, record: Parts<'a>) -> Parts<'a> {
        Parts {
            key: self.key.as_deref().or(record.key),
            value: record.value,
            headers: if self.headers.is_empty() { record.headers } else { &self.headers },
            timestamp: self.timestamp.or(record.timestamp),
        }
    }
}

/// One record, owned.
#[derive(Clone)]
pub(crate) struct PendingRecord {
    value: Option<Box<[u8]>>,
    pub labels: RecordOptions,
}

impl PendingRecord {
    pub fn new(parts: Parts<'_>, partition: Option<u32>) -> Self {
        let labels = RecordOptions {
            key: parts.key.map(SmallVec::from_slice),
            headers: parts.headers.to_vec(),
            timestamp: parts.timestamp,
            partition,
        };
        Self { value: parts.value.map(Box::from), labels }
    }

    #[inline]
    pub fn checked(self, limits: &Limits) -> Result<Self, Error> {
        limits.check_record(&self.parts())?;
        Ok(self)
    }

    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        self.labels.over(Parts { value: self.value.as_deref(), ..Parts::default() })
    }
}

/// Several records, packed, whose partitions may not be chosen yet.
#[derive(Clone, Default)]
pub(crate) struct PendingBatch {
    pub chunk: Chunk,
    /// The partitions that records chose for themselves; it ends at the last one that did.
    chosen: Vec<Option<u32>>,
    /// The partition of the records that chose none.
    pub partition: Option<u32>,
    /// The partition count that a producer chose by.
    routed_among: Option<u32>,
    /// Whether any record is more than a value, and the longest value. They spare most batches a
    /// check of each record.
    has_labels: bool,
    longest: usize,
}

impl PendingBatch {
    pub fn routed(chunk: Chunk, partition: u32, among: u32) -> Self {
        Self { chunk, partition: Some(partition), routed_among: Some(among), ..Self::default() }
    }

    /// Reserves room for `count` records of this cost, within reason: it is only a guess.
    pub fn expect(&mut self, count: usize, cost: usize) {
        let count = count.min((1 << 20) / cost);
        self.chunk = Chunk::with_capacity(count, count * cost);
    }

    #[inline(always)]
    pub fn push(&mut self, parts: Parts<'_>, partition: Option<u32>) -> Result<(), Error> {
        within("the batch's size in bytes", self.chunk.cost() + parts.cost(), 0..=MAX_CHUNK_BYTES)?;
        if partition.is_some() {
            self.chosen.resize(self.chunk.len(), None);
            self.chosen.push(partition);
        }
        self.has_labels |= !parts.is_bare() || parts.timestamp.is_some();
        self.longest = self.longest.max(parts.value.map_or(0, <[u8]>::len));
        self.chunk.push(parts);
        Ok(())
    }

    pub fn checked(self, limits: &Limits) -> Result<Self, Error> {
        if self.has_labels || !limits.accepts_any_value_up_to(self.longest) {
            self.chunk.iter().try_for_each(|record| limits.check_record(&record))?;
        }
        Ok(self)
    }

    pub fn route(&self, topic: &str, partitioner: &mut Partitioner) -> Result<Route, Error> {
        let partitions = partitioner.partitions();
        if self.routed_among.is_some_and(|among| among != partitions) {
            let reason = format!("topic {topic:?} has another partition count now; open a new one");
            return Err(Error::invalid("producer", reason));
        }
        if self.chosen.is_empty() && (self.partition.is_some() || partitions == 1) {
            return partitioner.choose(topic, self.partition, None).map(Route::Whole);
        }
        let choose = |(slot, parts): (usize, Parts<'_>)| {
            let explicit = self.chosen.get(slot).copied().flatten().or(self.partition);
            partitioner.choose(topic, explicit, parts.key)
        };
        self.chunk.iter().enumerate().map(choose).collect::<Result<_, _>>().map(Route::Split)
    }
}

/// Where the records of a batch go.
pub(crate) enum Route {
    Whole(u32),
    /// A partition for each record, in order.
    Split(Vec<u32>),
}

impl fmt::Debug for PendingRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft").field("bytes", &self.parts().cost()).finish_non_exhaustive()
    }
}

impl fmt::Debug for PendingBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drafts").field("records", &self.chunk.len()).finish_non_exhaustive()
    }
}
