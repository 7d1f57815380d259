//! When a compacted topic's partitions are gone through. One is at a time, a step at a time, and
//! each step is told anew how far the groups allow it to go.

use std::collections::BTreeSet;

use super::{Effect, TopicState};
use crate::embedded::compactor::{CompactionFloors, CompactionStep};
use crate::model::chunk::Chunk;

/// A pass costs the whole partition, so it waits until that has doubled, and grown by this much or
/// by a quarter of its share of the topic.
const WORTHWHILE_BYTES: usize = 1 << 20;

pub(super) struct Compaction {
    least_growth: usize,
    last_passes: Vec<LastPass>,
    grown: BTreeSet<u32>,
    running: Option<u32>,
    /// Where the search for the next begins, so that partitions take turns.
    next: u32,
}

#[derive(Clone, Copy, Default)]
struct LastPass {
    /// The partition's end and floors when it began.
    began_at: (u64, CompactionFloors),
    left_bytes: usize,
}

impl Compaction {
    /// `capacity` is the most bytes that the topic may hold.
    pub fn new(partitions: u32, capacity: usize) -> Self {
        Self {
            least_growth: (capacity / 4 / partitions as usize).min(WORTHWHILE_BYTES),
            last_passes: vec![LastPass::default(); partitions as usize],
            grown: BTreeSet::new(),
            running: None,
            next: 0,
        }
    }

    pub fn note_size(&mut self, partition: u32, bytes: usize) {
        let left = self.last_passes[partition as usize].left_bytes;
        if bytes >= left + left.max(self.least_growth) {
            self.grown.insert(partition);
        }
    }

    fn is_running(&self) -> bool {
        self.running.is_some()
    }
}

impl TopicState {
    /// Begins a pass if one is due, or if a publish waits for room and one may free some.
    pub(super) fn compact_if_due(&mut self, needs_room: bool) {
        let Some(Compaction { running: None, last_passes, grown, next, .. }) = &self.compaction
        else {
            return;
        };
        let in_turn = (*next..self.spec.partitions).chain(0..*next).take_while(|_| needs_room);
        let mut candidates = grown.iter().copied().chain(in_turn);
        let due = candidates.find(|&it| self.pass_may_free(it, last_passes));
        let due = due.map(|partition| (partition, self.pass_start(partition)));
        let Some(compaction) = &mut self.compaction else { return };
        let Some((partition, start)) = due else { return compaction.grown.clear() };
        compaction.last_passes[partition as usize].began_at = start;
        (compaction.running, compaction.next) = (Some(partition), partition + 1);
        self.take_compaction_step(partition);
    }

    pub(super) fn is_compacting(&self) -> bool {
        self.compaction.as_ref().is_some_and(Compaction::is_running)
    }

    /// Whether a pass that began now might free something.
    pub(super) fn can_compact(&self) -> bool {
        let idle = self.compaction.as_ref().filter(|it| !it.is_running());
        idle.is_some_and(|it| self.all_partitions().any(|p| self.pass_may_free(p, &it.last_passes)))
    }

    /// Values leave some room, or else a topic that is full of live keys could never lose one.
    pub(super) fn room_kept_for_tombstones(&self, records: &Chunk) -> usize {
        let has_values = || (0..records.len()).any(|slot| records.parts(slot).value.is_some());
        if !self.evicts_for_room() && has_values() { self.holdings.bytes() / 16 } else { 0 }
    }

    fn pass_start(&self, partition: u32) -> (u64, CompactionFloors) {
        (self.holdings.bounds(partition).end, self.holdings.compaction_floors(partition))
    }

    fn pass_may_free(&self, partition: u32, last_passes: &[LastPass]) -> bool {
        let (end, floors) = self.pass_start(partition);
        self.spec.is_compacted
            && (end, floors) != last_passes[partition as usize].began_at
            && floors.superseded > self.holdings.bounds(partition).earliest
    }

    pub(super) fn on_compaction_step(&mut self, partition: u32, step: CompactionStep) {
        self.holdings.remove(partition, &step.removed, step.is_last);
        if !step.is_last {
            return self.take_compaction_step(partition);
        }
        if let Some(compaction) = &mut self.compaction {
            let pass = &mut compaction.last_passes[partition as usize];
            pass.left_bytes = self.holdings.bytes_in(partition);
            if step.has_left_keys {
                pass.began_at = Default::default();
            }
            compaction.grown.remove(&partition);
            compaction.running = None;
        }
    }

    /// After a panic, the step in hand may never be answered.
    pub(super) fn recover_compaction(&mut self) {
        if let Some(compaction) = &mut self.compaction {
            compaction.last_passes.fill(LastPass::default());
            compaction.running = None;
        }
    }

    fn take_compaction_step(&mut self, partition: u32) {
        // If compaction has been turned off meanwhile, floors of 0 end the pass.
        let floors = self.spec.is_compacted.then(|| self.holdings.compaction_floors(partition));
        let floors = floors.unwrap_or_default();
        self.effects.push_back(Effect::Compact { partition, floors });
    }
}
