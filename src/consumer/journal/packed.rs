//! The outputs that a journal has staged, end to end, and their copies for a commit.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::Name;
use crate::model::chunk::{Chunk, MAX_CHUNK_BYTES, RecordParts};
use crate::model::error::Error;
use crate::model::fingerprint::{Fingerprint, FingerprintSet};
use crate::model::limits::within_size;
use crate::model::pending::{OutputBatches, PendingBatch};

/// No budget counts the room that is made for outputs before they come.
const MOST_EXPECTED_BYTES: usize = 256 << 10;

/// Where the outputs go that lie between the previous destination's `end` and its own.
struct Destination {
    topic: Name,
    partition: Option<u32>,
    end: usize,
}

/// Outputs that follow one another, and go to the same place.
pub(super) struct Stretch<'a> {
    pub topic: &'a Name,
    partition: Option<u32>,
    slots: Range<usize>,
}

#[derive(Default)]
pub(super) struct Packed {
    records: Chunk,
    destinations: Vec<Destination>,
    /// The count and the size to make room for when the first output comes. Growing to it step by
    /// step would copy them several times.
    expected: (usize, usize),
}

impl Packed {
    /// An empty one, which is likely to grow as large as this one.
    pub fn successor(&self) -> Self {
        let expected = Some((self.len(), self.records.stored_size()));
        let expected = expected.filter(|&(_, stored_size)| stored_size <= MOST_EXPECTED_BYTES);
        Self { expected: expected.unwrap_or_default(), ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The most memory that these outputs take.
    #[inline]
    pub fn bytes_of(&self, slots: Range<usize>) -> usize {
        slots.len() * size_of::<Destination>() + self.records.stored_size_of(slots)
    }

    #[inline]
    pub fn push(
        &mut self,
        topic: &Name,
        partition: Option<u32>,
        output: RecordParts<'_>,
    ) -> Result<(), Error> {
        let bytes = self.records.stored_size() + output.stored_size();
        within_size("the outputs' size in bytes", bytes, MAX_CHUNK_BYTES)?;
        self.make_room();
        self.records.push(output);
        self.send_rest_to(topic, partition);
        Ok(())
    }

    pub fn extend_from(&mut self, other: &Self, slots: Range<usize>) {
        self.make_room();
        for Stretch { topic, partition, slots } in other.stretches(slots) {
            self.records.extend_from(&other.records, slots);
            self.send_rest_to(topic, partition);
        }
    }

    pub fn stretches(&self, slots: Range<usize>) -> impl Iterator<Item = Stretch<'_>> {
        let first = self.destinations.partition_point(|it| it.end <= slots.start);
        let mut rest = slots;
        self.destinations[first..].iter().map_while(move |Destination { topic, partition, end }| {
            let slots = rest.start..rest.end.min(*end);
            rest.start = slots.end;
            (!slots.is_empty()).then_some(Stretch { topic, partition: *partition, slots })
        })
    }

    /// Leaves out each output to a topic that `holds_state` if a later one has the same key.
    pub fn without_superseded<'a>(
        &self,
        stretches: Vec<Stretch<'a>>,
        holds_state: impl Fn(&Name) -> bool,
    ) -> Vec<Stretch<'a>> {
        let of_state = stretches.iter().filter(|it| holds_state(it.topic));
        let mut written = FingerprintSet::default();
        written.reserve(of_state.map(|it| it.slots.len()).sum());
        let mut kept = Vec::new();
        for stretch in stretches.into_iter().rev() {
            let mut end = stretch.slots.end;
            let changes = if holds_state(stretch.topic) { stretch.slots.clone() } else { 0..0 };
            for slot in changes.rev() {
                let key = Fingerprint::of(self.records.key(slot).unwrap_or_default());
                // The names of the two such topics differ in length.
                if !written.insert(key.variant(stretch.topic.len() as u32)) {
                    kept.push(Stretch { slots: slot + 1..end, ..stretch });
                    end = slot;
                }
            }
            kept.push(Stretch { slots: stretch.slots.start..end, ..stretch });
        }
        kept.retain(|it| !it.slots.is_empty());
        kept.reverse();
        kept
    }

    /// A batch for each topic, in the order in which they first occur.
    pub fn copy(&self, stretches: Vec<Stretch<'_>>) -> OutputBatches {
        // Each topic's place among the batches, and the count and the size of its outputs.
        let mut plans = BTreeMap::<&Name, (usize, usize, usize)>::new();
        for Stretch { topic, slots, .. } in &stretches {
            let next_place = plans.len();
            let (_, count, stored_size) = plans.entry(topic).or_insert((next_place, 0, 0));
            *count += slots.len();
            *stored_size += self.records.stored_size_of(slots.clone());
        }
        let mut batches = OutputBatches::with_capacity(plans.len());
        for Stretch { topic, partition, slots } in stretches {
            let (place, count, stored_size) = plans[topic];
            if place == batches.len() {
                batches.push((topic.clone(), PendingBatch::with_capacity(count, stored_size)));
            }
            batches[place].1.extend_from(&self.records, slots, partition);
        }
        batches
    }

    #[inline]
    fn make_room(&mut self) {
        if self.records.is_empty() {
            let (count, stored_size) = self.expected;
            self.records = Chunk::with_capacity(count, stored_size);
        }
    }

    /// Gives the outputs that have no destination yet this one.
    #[inline]
    fn send_rest_to(&mut self, topic: &Name, partition: Option<u32>) {
        let end = self.records.len();
        match self.destinations.last_mut() {
            Some(last) if last.topic == *topic && last.partition == partition => last.end = end,
            _ => self.destinations.push(Destination { topic: topic.clone(), partition, end }),
        }
    }
}
