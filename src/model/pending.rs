//! Records on their way to a log.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use smallvec::SmallVec;

use super::Name;
use super::chunk::{Chunk, Chunks, MAX_CHUNK_BYTES, RecordParts};
use super::error::Error;
use super::headers;
use super::idempotency::{KEY_HEADER, OnReuse, Refusals};
use super::limits::{Limits, within_size};
use super::partitioner::{Partitioner, check_partition};
use super::position::MessageId;
use super::time::{Millis, to_millis};
use super::trace::{STATE_HEADER, TRACE_HEADER, Trace};
use super::transaction::Transaction;

/// How the names of the headers for an idempotency key and for its time begin.
const IDEMPOTENCY_PREFIX: &str = "partix.idempotency-";

const FIRST_HEADER_ROOM: usize = 128;

/// All that a publisher can say about a record besides its value.
#[derive(Clone, Default)]
pub(crate) struct RecordOptions {
    key: Option<SmallVec<[u8; 16]>>,
    pub partition: Option<u32>,
    rare: Option<Box<RareOptions>>,
}

/// Kept apart, since a record is moved several times on its way, and most have none of these.
#[derive(Clone, Default)]
struct RareOptions {
    headers: Vec<u8>,
    timestamp: Option<Millis>,
    is_trace_inherited: bool,
    is_state_inherited: bool,
    /// Whether the first idempotency key among the headers was set as one.
    has_own_idempotency_key: bool,
}

impl RareOptions {
    /// Takes out the headers of this name, and leaves room for one with this value.
    fn make_way_for(&mut self, name: &str, value: &[u8]) {
        let room = self.headers.len() + name.len() + value.len() + 8;
        let before = std::mem::replace(&mut self.headers, Vec::with_capacity(room));
        headers::push_all_but(&mut self.headers, &before, name);
    }
}

impl RecordOptions {
    /// Through `&mut self` the options would go through memory, which costs an eighth of an enqueue.
    #[inline(always)]
    pub fn with_key(self, key: &[u8]) -> Self {
        Self { key: Some(owned_key(key)), ..self }
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        let rare = self.rare.get_or_insert_default();
        // An inherited state belongs to the inherited parent, and goes with it.
        if matches!(name, TRACE_HEADER | STATE_HEADER)
            && std::mem::take(&mut rare.is_state_inherited)
        {
            rare.make_way_for(STATE_HEADER, value);
        }
        if name == TRACE_HEADER && std::mem::take(&mut rare.is_trace_inherited) {
            rare.make_way_for(name, value);
        }
        // Or else it would grow several times for its first header alone.
        rare.headers.reserve(if rare.headers.is_empty() { FIRST_HEADER_ROOM } else { 0 });
        headers::push(&mut rare.headers, name, Some(value));
    }

    /// It takes the place of any that was set before. The mark tells it from a copied header.
    pub fn set_idempotency_key(&mut self, key: &[u8]) {
        let rare = self.rare.get_or_insert_default();
        rare.make_way_for(KEY_HEADER, key);
        headers::push_marked(&mut rare.headers, KEY_HEADER, Some(key));
        rare.has_own_idempotency_key = true;
    }

    /// Takes out the idempotency headers that came as plain headers. A key that was set as one stays.
    pub fn drop_copied_idempotency_headers(&mut self) {
        let Some(rare) = &mut self.rare else { return };
        let names = headers::raw(&rare.headers).map(|(name, _)| name);
        let count = names.filter(|name| name.starts_with(IDEMPOTENCY_PREFIX.as_bytes())).count();
        if count == usize::from(rare.has_own_idempotency_key) {
            return;
        }
        let mut is_own_key_next = rare.has_own_idempotency_key;
        for (name, value) in headers::iter(&std::mem::take(&mut rare.headers)) {
            if name == KEY_HEADER && std::mem::take(&mut is_own_key_next) {
                headers::push_marked(&mut rare.headers, name, value);
            } else if !name.starts_with(IDEMPOTENCY_PREFIX) {
                headers::push(&mut rare.headers, name, value);
            }
        }
    }

    /// Joins the trace of the running code, unless it has or gets a `traceparent` of its own.
    #[inline]
    pub fn inherit_trace(&mut self) {
        if let Some(trace) = Trace::current() {
            self.inherit(&trace);
        }
    }

    fn inherit(&mut self, trace: &Trace) {
        let rare = self.rare.get_or_insert_default();
        for (name, value) in trace.headers_for(&rare.headers) {
            headers::push(&mut rare.headers, name, Some(value));
            rare.is_trace_inherited = true;
            rare.is_state_inherited = name == STATE_HEADER;
        }
    }

    pub fn set_timestamp(&mut self, time: SystemTime) {
        self.rare.get_or_insert_default().timestamp = Some(to_millis(time));
    }

    /// `record`, with whatever is set here taking precedence.
    #[inline]
    pub fn over<'a>(&'a self, mut record: RecordParts<'a>) -> RecordParts<'a> {
        record.key = self.key.as_deref().or(record.key);
        if let Some(RareOptions { headers, timestamp, .. }) = self.rare.as_deref() {
            record.headers = if headers.is_empty() { record.headers } else { headers };
            record.timestamp = timestamp.or(record.timestamp);
        }
        record
    }
}

/// A key of the usual size is put together in registers. If it were copied, the next move of its
/// record would stall the processor until that copy is in the cache.
#[inline(always)]
fn owned_key(key: &[u8]) -> SmallVec<[u8; 16]> {
    let (Some(head), Some(tail), ..=16) = (key.first_chunk(), key.last_chunk(), key.len()) else {
        return SmallVec::from_slice(key);
    };
    let [head, tail] = [head, tail].map(|word| u128::from(u64::from_le_bytes(*word)));
    SmallVec::from_buf_and_len((head | tail << (8 * (key.len() - 8))).to_le_bytes(), key.len())
}

/// One record, owned.
#[derive(Clone)]
pub(crate) struct PendingRecord {
    value: Option<Vec<u8>>,
    pub options: RecordOptions,
}

impl PendingRecord {
    #[inline]
    pub fn new(parts: RecordParts<'_>, partition: Option<u32>) -> Self {
        let RecordParts { headers, timestamp, .. } = parts;
        let rare = (!headers.is_empty() || timestamp.is_some()).then(|| {
            Box::new(RareOptions { headers: headers.to_vec(), timestamp, ..RareOptions::default() })
        });
        let options = RecordOptions { key: parts.key.map(owned_key), partition, rare };
        Self { value: parts.value.map(<[u8]>::to_vec), options }
    }

    #[inline]
    pub fn with_key(self, key: &[u8]) -> Self {
        Self { options: self.options.with_key(key), ..self }
    }

    pub fn checked(self, limits: &Limits) -> Result<Self, Error> {
        limits.check_record(&self.parts())?;
        Ok(self)
    }

    #[inline]
    pub fn parts(&self) -> RecordParts<'_> {
        self.options.over(RecordParts { value: self.value.as_deref(), ..RecordParts::default() })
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

/// Where the records of a batch go.
pub(crate) enum Route {
    Whole(u32),
    /// A partition for each record, in order.
    Split(Vec<u32>),
}

impl Route {
    /// That of no records.
    pub const NOWHERE: Self = Self::Split(Vec::new());

    /// The places of a batch of `count` records, in order, in stretches that share a partition.
    pub fn stretches(&self, count: usize) -> impl Iterator<Item = (u32, Range<usize>)> {
        let step = if matches!(self, Self::Whole(_)) { count.max(1) } else { 1 };
        (0..count).step_by(step).map(move |first| (self.partition_of(first), first..first + step))
    }

    /// The partition of the record at this place in the batch.
    pub fn partition_of(&self, nth: usize) -> u32 {
        match self {
            Self::Whole(partition) => *partition,
            Self::Split(partitions) => partitions[nth],
        }
    }
}

/// Each partition's records, in chunks that a log can keep. `partitions` has one for each record.
pub(crate) fn split(records: &Chunk, partitions: &[u32]) -> impl Iterator<Item = (u32, Chunks)> {
    let mut slots = BTreeMap::<u32, Vec<u32>>::new();
    (0..).zip(partitions).for_each(|(slot, it)| slots.entry(*it).or_default().push(slot));
    let copy = |slots: Vec<u32>| records.copy_to_kept_size(slots.iter().map(|&it| it as usize));
    slots.into_iter().map(move |(partition, slots)| (partition, copy(slots)))
}

/// The ids of a batch's records, in its order.
#[derive(Debug, Clone)]
pub(crate) enum Appended {
    /// The first id, and how many there are. Most callers never need the list.
    InARow(MessageId, usize),
    Each(Vec<MessageId>),
    /// Only for a batch whose records [stand alone](PendingBatch::each_alone).
    Partly(Box<(Vec<MessageId>, Refusals)>),
}

impl Appended {
    /// `ids` has one for each record. That of a refused one means nothing.
    pub fn except(ids: Vec<MessageId>, refusals: Refusals) -> Self {
        if refusals.is_empty() { Self::Each(ids) } else { Self::Partly(Box::new((ids, refusals))) }
    }

    /// For records that went to `partitions`, given the offset of each partition's first.
    pub fn of_split(partitions: &[u32], firsts: impl Iterator<Item = (u32, u64)>) -> Self {
        let mut next = BTreeMap::from_iter(firsts);
        let id = |&partition| {
            let next = next.entry(partition).or_default();
            MessageId::new(partition, std::mem::replace(next, *next + 1))
        };
        Self::Each(partitions.iter().map(id).collect())
    }

    pub fn outcome(&self, nth: usize) -> Result<MessageId, Error> {
        let refusal = self.refusals().and_then(|refusals| refusals.get(&nth));
        refusal.map_or_else(|| Ok(self.id(nth)), |error| Err(error.clone()))
    }

    /// `None` if no record was refused.
    pub fn refusals(&self) -> Option<&Refusals> {
        match self {
            Self::InARow(..) | Self::Each(_) => None,
            Self::Partly(partly) => Some(&partly.1),
        }
    }

    /// For a record that was not refused.
    pub fn id(&self, nth: usize) -> MessageId {
        match self {
            Self::InARow(first, _) => first.plus(nth),
            Self::Each(ids) => ids[nth],
            Self::Partly(partly) => partly.0[nth],
        }
    }

    pub fn into_ids(self) -> Vec<MessageId> {
        match self {
            Self::InARow(first, count) => (0..count).map(|nth| first.plus(nth)).collect(),
            Self::Each(ids) => ids,
            Self::Partly(partly) => partly.0,
        }
    }
}

impl fmt::Debug for PendingRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingRecord")
            .field("bytes", &self.parts().stored_size())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for PendingBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingBatch").field("records", &self.chunk.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_key_of_any_length_is_kept_as_it_is() {
        let bytes = Vec::from_iter(1..=20);
        (0..=20).for_each(|length| assert_eq!(owned_key(&bytes[..length])[..], bytes[..length]));
    }

    proptest! {
        #![proptest_config(crate::seeded(32))]

        #[test]
        fn each_record_of_a_split_batch_is_where_its_id_says(
            records in prop::collection::vec((0..3u32, 0..60_000usize), 1..40),
        ) {
            let values = Vec::from_iter((0..).zip(&records).map(|(nth, it)| vec![nth; it.1]));
            let chunk = Chunk::of(values.iter().map(|it| RecordParts { value: Some(it), ..RecordParts::default() }));
            let partitions = Vec::from_iter(records.iter().map(|it| it.0));
            let parts = BTreeMap::from_iter(split(&chunk, &partitions));
            prop_assert!(parts.values().flatten().all(|chunk| chunk.stored_size() <= 256 << 10));
            let ids = Appended::of_split(&partitions, parts.keys().map(|&it| (it, 100))).into_ids();
            for (id, value) in ids.iter().zip(&values) {
                let mut stored = parts[&id.partition()].iter().flat_map(Chunk::iter);
                prop_assert_eq!(stored.nth(id.offset() as usize - 100).unwrap().value, Some(&value[..]));
            }
        }
    }
}
