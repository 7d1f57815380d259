//! Which partitions a batch's records go to, and the ids that they get there.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::chunk::{Chunk, Chunks};
use crate::model::error::Error;
use crate::model::idempotency::Refusals;
use crate::model::position::MessageId;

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::chunk::RecordParts;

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
