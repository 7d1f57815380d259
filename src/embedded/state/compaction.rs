//! When a compacted topic's partitions are gone through. One is at a time, a step at a time, and
//! each step is told anew how far the groups allow it to go.

use std::collections::BTreeSet;

use super::{Effect, TopicState};
use crate::embedded::compactor::{CompactionFloors, CompactionStep};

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

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }
}

impl TopicState {
    /// Begins a pass if one is due, or if a publish waits for room and one may free some.
    pub(super) fn compact_if_due(&mut self, needs_room: bool) {
        let Some(compaction @ Compaction { running: None, .. }) =
            self.compaction.as_mut().filter(|_| self.spec.is_compacted)
        else {
            return;
        };
        let Compaction { last_passes, grown, next, .. } = compaction;
        let now_at = |it| (self.holdings.bounds(it).end, self.holdings.compaction_floors(it));
        let may_free = |&it: &u32| {
            let (end, floors) = now_at(it);
            (end, floors) != last_passes[it as usize].began_at
                && floors.superseded > self.holdings.bounds(it).earliest
        };
        let in_turn = (*next..self.spec.partitions).chain(0..*next).take_while(|_| needs_room);
        let Some(partition) =
            std::iter::from_fn(|| grown.pop_first()).chain(in_turn).find(may_free)
        else {
            return;
        };
        last_passes[partition as usize].began_at = now_at(partition);
        (compaction.running, compaction.next) = (Some(partition), partition + 1);
        self.take_compaction_step(partition);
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
