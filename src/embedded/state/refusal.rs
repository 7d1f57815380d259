//! Finding out what keeps a topic, or the broker's total, full.

use std::collections::BTreeMap;

use super::TopicState;
use super::compaction::Compaction;
use super::cursors::WaitFor;
use super::holdings::Holder;
use crate::embedded::memory::{MemoryPool, Obstacle};
use crate::model::error::{Error, FullOf};

impl TopicState {
    /// The error for a publish that finds no `room`.
    pub(super) fn full(&mut self, room: usize, memory: &MemoryPool) -> Error {
        let (mut budget, mut largest_topic) = (self.budget, None);
        let (of, group) = if self.shortfall(room) > 0 {
            self.obstacle(WaitFor::GroupsThatHoldBack, self.shortfall(room))
        } else {
            let other = memory.largest_kept().filter(|(name, _)| *name != self.name());
            budget = memory.usage().total;
            largest_topic = Some(other.as_ref().map_or(self.name(), |(name, _)| name).to_string());
            match other {
                Some((_, obstacle)) => obstacle,
                None => {
                    let shortfall = memory.shortfall(self.id, self.used_bytes(), room);
                    self.obstacle(WaitFor::AllGroups, shortfall)
                }
            }
        };
        let group = group.map(String::from);
        let (topic, is_compacted) = (self.name().to_string(), self.spec.is_compacted);
        Error::Full { topic, group, budget, largest_topic, is_compacted, of }
    }

    /// Why it gives up no more for the broker's total, as far as can be told with no search.
    pub(super) fn keeps(&self) -> FullOf {
        let held = self.holdings.bytes();
        if self.reserved_bytes > held {
            FullOf::ReservedRoom
        } else if let Some(compaction) = self.only_compaction() {
            if compaction.live_bytes(held) >= held / 2 {
                FullOf::LiveKeys
            } else {
                FullOf::UncompactedRecords
            }
        } else if self.spec.keeps_forever {
            FullOf::RecordsKeptForever
        } else if self.holdings.is_pinned(self.eviction_rule(WaitFor::AllGroups)) {
            FullOf::RecordsThatATableNeeds
        } else {
            FullOf::UncommittedRecords
        }
    }

    /// What keeps it from freeing `shortfall` bytes, and who.
    pub(super) fn obstacle(&mut self, wait_for: WaitFor, shortfall: usize) -> Obstacle {
        let keeps = self.keeps();
        let (of, holder) = if keeps == FullOf::ReservedRoom {
            (keeps, Holder::Nobody)
        } else if let Some(compaction) = self.only_compaction() {
            self.obstacle_to_compaction(compaction, shortfall)
        } else if self.spec.keeps_forever {
            (keeps, Holder::Nobody)
        } else {
            (FullOf::UncommittedRecords, self.holdings.blocker(self.eviction_rule(wait_for)))
        };
        match holder {
            Holder::Group(id) => (of, self.groups.get(&id).map(|group| group.name.clone())),
            Holder::Table => (FullOf::RecordsThatATableNeeds, None),
            Holder::Nobody => (of, None),
        }
    }

    /// A reader is blamed only if there could be room once the readers had caught up.
    fn obstacle_to_compaction(
        &self,
        compaction: &Compaction,
        shortfall: usize,
    ) -> (FullOf, Holder) {
        let mut held = BTreeMap::<(FullOf, Holder), usize>::new();
        for partition in self.all_partitions() {
            let known = compaction.knowledge(partition);
            let mut add = |of, wait_for, bytes| match self.holdings.last_reader(partition, wait_for)
            {
                Holder::Nobody => {
                    *held.entry((FullOf::UncompactedRecords, Holder::Nobody)).or_default() += bytes;
                }
                reader => *held.entry((of, reader)).or_default() += bytes,
            };
            let may_be_superseded = known.waste.superseded + known.new_bytes;
            add(FullOf::UncommittedRecords, WaitFor::GroupsThatHoldBack, may_be_superseded);
            add(FullOf::UncommittedTombstones, WaitFor::AllGroups, known.waste.tombstones);
        }
        let is_enough = held.values().sum::<usize>() >= shortfall;
        let most = held.into_iter().max_by_key(|&(_, bytes)| bytes).filter(|_| is_enough);
        most.map_or((FullOf::LiveKeys, Holder::Nobody), |(obstacle, _)| obstacle)
    }

    /// Its compaction, if it has no other way to make room.
    fn only_compaction(&self) -> Option<&Compaction> {
        self.compaction.as_ref().filter(|_| self.spec.is_compacted && !self.spec.drop_oldest)
    }

    fn eviction_rule(&self, wait_for: WaitFor) -> WaitFor {
        if self.spec.drop_oldest { WaitFor::Nobody } else { wait_for }
    }
}
