//! The steps that have outputs, in the order of their records, until they are committed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use crate::consumer::schedule::{JobId, JobKind};
use crate::model::Name;
use crate::model::chunk::{Chunk, MAX_CHUNK_BYTES};
use crate::model::error::Error;
use crate::model::limits::within_size;
use crate::model::pending::{OutputBatches, PendingBatch, PendingRecord};

/// The job that made a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::consumer) struct Cause {
    pub first: JobId,
    pub records: usize,
    pub kind: JobKind,
}

pub(super) struct Step {
    pub cause: Cause,
    /// Where its outputs are among the packed ones.
    slots: Range<usize>,
}

/// Outputs in the order that they came, among others that are committed or were never staged.
#[derive(Default)]
struct Packed {
    records: Chunk,
    destinations: Vec<(Name, Option<u32>)>,
}

impl Packed {
    fn bytes_of(&self, slots: Range<usize>) -> usize {
        slots.len() * size_of::<(Name, Option<u32>)>() + self.records.stored_size_of(slots)
    }
}

#[derive(Default)]
pub(super) struct Steps {
    packed: Packed,
    /// The first output of the step that is being put together.
    open: usize,
    /// Most steps come after all the others, and need no tree.
    in_order: VecDeque<Step>,
    overtaken: BTreeMap<JobId, Step>,
    bytes: usize,
}

impl Steps {
    pub fn len(&self) -> usize {
        self.in_order.len() + self.overtaken.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Begins a step, and drops the outputs of one that was begun and never ended.
    pub fn begin(&mut self) {
        self.free_unused();
        self.open = self.packed.records.len();
    }

    pub fn add(&mut self, topic: Name, output: &PendingRecord) -> Result<(), Error> {
        let (Packed { records, destinations }, parts) = (&mut self.packed, output.parts());
        let bytes = records.stored_size() + parts.stored_size();
        within_size("the outputs' size in bytes", bytes, MAX_CHUNK_BYTES)?;
        records.push(parts);
        destinations.push((topic, output.options.partition));
        Ok(())
    }

    pub fn end(&mut self, cause: Cause) {
        let step = Step { cause, slots: self.open..self.packed.records.len() };
        if step.slots.is_empty() {
            return;
        }
        self.bytes += self.packed.bytes_of(step.slots.clone());
        match self.in_order.back() {
            Some(last) if last.cause.first > cause.first => {
                self.overtaken.insert(cause.first, step);
            }
            _ => self.in_order.push_back(step),
        }
    }

    /// Those of the records before `end`.
    pub fn before(&self, end: JobId) -> impl Iterator<Item = &Step> {
        let mut in_order = self.in_order.iter().peekable();
        let mut overtaken = self.overtaken.values().peekable();
        let merged = std::iter::from_fn(move || {
            let limit = overtaken.peek().map_or(JobId::MAX, |it| it.cause.first);
            in_order.next_if(|it| it.cause.first < limit).or_else(|| overtaken.next())
        });
        merged.take_while(move |step| step.cause.first < end)
    }

    pub fn writes_to(&self, topic: &str, end: JobId) -> bool {
        let destinations = |step: &Step| &self.packed.destinations[step.slots.clone()];
        self.before(end).flat_map(destinations).any(|(name, _)| name == topic)
    }

    /// Copies of the outputs of the steps before `end`, as a batch for each topic.
    pub fn outputs_before(&self, end: JobId) -> Result<OutputBatches, Error> {
        let (mut batches, mut places, mut last) = (OutputBatches::new(), HashMap::new(), 0);
        for slot in self.before(end).flat_map(|step| step.slots.clone()) {
            let (topic, partition) = &self.packed.destinations[slot];
            let record = self.packed.records.parts(slot);
            if batches.get(last).is_none_or(|(known, _)| known != topic) {
                last = *places.entry(topic).or_insert(batches.len());
            }
            if last == batches.len() {
                let mut batch = PendingBatch::default();
                if last == 0 {
                    batch.expect(self.before(end).count(), record.stored_size());
                }
                batches.push((topic.clone(), batch));
            }
            batches[last].1.push(record, *partition)?;
        }
        Ok(batches)
    }

    pub fn remove_before(&mut self, end: JobId) {
        let count = self.in_order.partition_point(|step| step.cause.first < end);
        let overtaken = self.overtaken.extract_if(..end, |_, _| true).map(|(_, step)| step);
        let removed = self.in_order.drain(..count).chain(overtaken);
        self.bytes -= removed.map(|step| self.packed.bytes_of(step.slots)).sum::<usize>();
        self.free_unused();
    }

    /// Packs the outputs anew once half of them are of no step.
    fn free_unused(&mut self) {
        if self.packed.bytes_of(0..self.packed.records.len()) <= 2 * self.bytes {
            return;
        }
        let old = std::mem::take(&mut self.packed);
        let Packed { records, destinations } = &mut self.packed;
        for Step { slots, .. } in self.in_order.iter_mut().chain(self.overtaken.values_mut()) {
            let first = records.len();
            slots.clone().for_each(|slot| records.push(old.records.parts(slot)));
            destinations.extend_from_slice(&old.destinations[slots.clone()]);
            *slots = first..records.len();
        }
    }
}
