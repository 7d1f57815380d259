//! The steps that have outputs, in the order of their records, until they are committed.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;

use crate::consumer::schedule::{JobId, JobKind};
use crate::model::Name;
use crate::model::chunk::{Chunk, MAX_CHUNK_BYTES, RecordParts};
use crate::model::error::Error;
use crate::model::limits::within_size;
use crate::model::pending::{OutputBatches, PendingBatch};

/// The job that made a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::consumer) struct Cause {
    pub first: JobId,
    /// None for a timer that the job fires first.
    pub records: usize,
    pub kind: JobKind,
}

/// A step's job, and then how many steps came before it.
pub(super) type StepOrder = (JobId, u64);

pub(super) struct Step {
    pub cause: Cause,
    serial: u64,
    /// Where its outputs are among the packed ones.
    slots: Range<usize>,
}

impl Step {
    pub fn order(&self) -> StepOrder {
        (self.cause.first, self.serial)
    }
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
    overtaken: BTreeMap<StepOrder, Step>,
    ended: u64,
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

    pub fn add(
        &mut self,
        topic: Name,
        output: RecordParts<'_>,
        partition: Option<u32>,
    ) -> Result<(), Error> {
        let Packed { records, destinations } = &mut self.packed;
        let bytes = records.stored_size() + output.stored_size();
        within_size("the outputs' size in bytes", bytes, MAX_CHUNK_BYTES)?;
        records.push(output);
        destinations.push((topic, partition));
        Ok(())
    }

    pub fn end(&mut self, cause: Cause) -> StepOrder {
        self.ended += 1;
        let step = Step { cause, serial: self.ended, slots: self.open..self.packed.records.len() };
        let order = step.order();
        self.bytes += self.packed.bytes_of(step.slots.clone());
        if step.slots.is_empty() {
            return order;
        }
        if self.in_order.back().is_some_and(|last| last.order() > order) {
            self.overtaken.insert(order, step);
        } else {
            self.in_order.push_back(step);
        }
        order
    }

    /// Those that can be committed if the jobs before `finished` are. That job may have fired timers.
    pub fn ready(&self, finished: JobId) -> impl Iterator<Item = &Step> {
        let mut in_order = self.in_order.iter().peekable();
        let mut overtaken = self.overtaken.values().peekable();
        let merged = std::iter::from_fn(move || match overtaken.peek().map(|it| it.order()) {
            Some(limit) => in_order.next_if(|it| it.order() < limit).or_else(|| overtaken.next()),
            None => in_order.next(),
        });
        merged.take_while(move |step| step.cause.first <= finished)
    }

    pub fn writes_to(&self, topic: &str, finished: JobId) -> bool {
        self.ready(finished).any(|step| self.has_output_for(step, topic))
    }

    pub fn writers_to(&self, topic: &str) -> impl Iterator<Item = JobId> {
        let steps = self.ready(JobId::MAX).filter(|step| self.has_output_for(step, topic));
        steps.map(|step| step.cause.first)
    }

    fn has_output_for(&self, step: &Step, topic: &str) -> bool {
        self.packed.destinations[step.slots.clone()].iter().any(|(name, _)| name == topic)
    }

    /// Copies of the outputs of the first steps, as a batch for each topic. Of those to a topic that
    /// `holds_state`, only each key's last is taken.
    pub fn outputs(
        &self,
        steps: usize,
        holds_state: Option<impl Fn(&Name) -> bool>,
    ) -> Result<OutputBatches, Error> {
        if steps == 0 {
            return Ok(OutputBatches::new());
        }
        let Packed { records, destinations } = &self.packed;
        let mut slots =
            Vec::from_iter(self.ready(JobId::MAX).take(steps).flat_map(|it| it.slots.clone()));
        if let Some(holds_state) = holds_state.filter(|_| steps > 1) {
            let mut written = HashSet::with_capacity(steps);
            slots.reverse();
            slots.retain(|&slot| {
                let topic = &destinations[slot].0;
                // The names of the two such topics differ in length.
                !holds_state(topic) || written.insert((topic.len(), records.key(slot)))
            });
            slots.reverse();
        }
        let (mut batches, mut places, mut last) = (OutputBatches::new(), HashMap::new(), 0);
        for slot in slots {
            let ((topic, partition), record) = (&destinations[slot], records.parts(slot));
            if batches.get(last).is_none_or(|(known, _)| known != topic) {
                last = *places.entry(topic).or_insert(batches.len());
            }
            if last == batches.len() {
                let mut batch = PendingBatch::default();
                batch.expect(if last == 0 { steps } else { 0 }, record.stored_size());
                batches.push((topic.clone(), batch));
            }
            batches[last].1.push(record, *partition)?;
        }
        Ok(batches)
    }

    /// Removes the first steps, and gives the order of the last of those.
    pub fn remove(&mut self, steps: usize) -> Option<StepOrder> {
        let last = self.ready(JobId::MAX).take(steps).last()?.order();
        let count = self.in_order.partition_point(|step| step.order() <= last);
        let overtaken = self.overtaken.extract_if(..=last, |_, _| true).map(|(_, step)| step);
        let removed = self.in_order.drain(..count).chain(overtaken);
        self.bytes -= removed.map(|step| self.packed.bytes_of(step.slots)).sum::<usize>();
        self.free_unused();
        Some(last)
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
