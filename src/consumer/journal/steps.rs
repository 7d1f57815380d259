//! The steps that have outputs, in the order of their records, until they are committed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::packed::Packed;
use crate::consumer::schedule::{JobId, JobKind};
use crate::model::Name;
use crate::model::chunk::RecordParts;
use crate::model::error::Error;
use crate::model::pending::OutputBatches;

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

/// The first steps, which one commit takes.
#[derive(Debug, Default)]
pub(super) struct Taken {
    pub count: usize,
    pub last: Option<StepOrder>,
    /// Where their outputs are among the packed ones, until the next step begins.
    slots: Vec<Range<usize>>,
}

#[derive(Default)]
pub(super) struct Steps {
    /// Their outputs in the order that they came, among others that are committed or were never staged.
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
    #[inline]
    pub fn len(&self) -> usize {
        self.in_order.len() + self.overtaken.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Begins a step, and drops the outputs of one that was begun and never ended.
    #[inline]
    pub fn begin(&mut self) {
        if self.open != self.packed.len() {
            self.free_unused();
        }
    }

    #[inline]
    pub fn add(
        &mut self,
        topic: &Name,
        output: RecordParts<'_>,
        partition: Option<u32>,
    ) -> Result<(), Error> {
        self.packed.push(topic, partition, output)
    }

    #[inline]
    pub fn end(&mut self, cause: Cause) -> StepOrder {
        self.ended += 1;
        let slots = std::mem::replace(&mut self.open, self.packed.len())..self.packed.len();
        let step = Step { cause, serial: self.ended, slots };
        let order = step.order();
        if step.slots.is_empty() {
            return order;
        }
        self.bytes += self.packed.bytes_of(step.slots.clone());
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

    /// At most `most` of those that are [ready](Self::ready), and the job of the first that is left.
    pub fn take_ready(&self, finished: JobId, most: usize) -> (Taken, Option<JobId>) {
        let mut taken = Taken::default();
        for step in self.ready(finished) {
            if taken.count == most {
                return (taken, Some(step.cause.first));
            }
            taken.count += 1;
            taken.last = Some(step.order());
            match taken.slots.last_mut() {
                Some(slots) if slots.end == step.slots.start => slots.end = step.slots.end,
                _ => taken.slots.push(step.slots.clone()),
            }
        }
        (taken, None)
    }

    pub fn writes_to(&self, topic: &str, finished: JobId) -> bool {
        self.ready(finished).any(|step| self.has_output_for(step, topic))
    }

    pub fn writers_to(&self, topic: &str) -> impl Iterator<Item = JobId> {
        let steps = self.ready(JobId::MAX).filter(|step| self.has_output_for(step, topic));
        steps.map(|step| step.cause.first)
    }

    fn has_output_for(&self, step: &Step, topic: &str) -> bool {
        self.packed.stretches(step.slots.clone()).any(|stretch| stretch.topic == topic)
    }

    /// Copies of their outputs, as a batch for each topic. Of those to a topic that `holds_state`, only
    /// each key's last is taken.
    pub fn outputs(
        &self,
        taken: &Taken,
        holds_state: Option<impl Fn(&Name) -> bool>,
    ) -> OutputBatches {
        let stretches = taken.slots.iter().flat_map(|slots| self.packed.stretches(slots.clone()));
        self.packed.copy(match holds_state.filter(|_| taken.count > 1) {
            Some(holds_state) => self.packed.without_superseded(stretches.collect(), holds_state),
            None => stretches.collect(),
        })
    }

    pub fn remove_up_to(&mut self, last: StepOrder) {
        let count = self.in_order.partition_point(|step| step.order() <= last);
        if count == self.len() {
            return self.clear();
        }
        let overtaken = self.overtaken.extract_if(..=last, |_, _| true).map(|(_, step)| step);
        let removed = self.in_order.drain(..count).chain(overtaken);
        self.bytes -= removed.map(|step| self.packed.bytes_of(step.slots)).sum::<usize>();
        self.free_unused();
    }

    pub fn clear(&mut self) {
        self.in_order.clear();
        self.overtaken.clear();
        self.bytes = 0;
        self.free_unused();
    }

    /// Packs the outputs anew once half of them are of no step. No step is being put together.
    fn free_unused(&mut self) {
        if self.packed.bytes_of(0..self.packed.len()) > 2 * self.bytes {
            let new = self.packed.successor();
            let old = std::mem::replace(&mut self.packed, new);
            for Step { slots, .. } in self.in_order.iter_mut().chain(self.overtaken.values_mut()) {
                let first = self.packed.len();
                self.packed.extend_from(&old, slots.clone());
                *slots = first..self.packed.len();
            }
        }
        self.open = self.packed.len();
    }
}
