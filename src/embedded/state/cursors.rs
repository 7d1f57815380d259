//! Every group's committed offsets on one topic, and which group is slowest on each partition.

use std::collections::{BTreeMap, BTreeSet};

use crate::embedded::crash_point;

/// Never reused by a topic, so it tells a group from a deleted one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::embedded) struct GroupId(u64);

/// Whose commits an eviction must wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WaitFor {
    AllGroups,
    /// Those that were not registered with `hold_back(false)`.
    GroupsThatHoldBack,
    Nobody,
}

/// What a group's offsets mean to eviction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Counts {
    Fully,
    /// It keeps what it has not read, but what it has read goes only if another group counts fully.
    OnlyToKeep,
    NotAtAll,
}

struct GroupCursors {
    holds_back: bool,
    counts: Counts,
    /// The next offset to read, on each partition that the group has used.
    offsets: Vec<Option<u64>>,
}

/// The groups that count on one partition, slowest first.
#[derive(Default)]
struct Ranking {
    holding_back: BTreeSet<(u64, GroupId)>,
    others: BTreeSet<(u64, GroupId)>,
    /// Those of them that count only to keep.
    keepers: BTreeSet<GroupId>,
}

impl Ranking {
    fn of(&mut self, holds_back: bool) -> &mut BTreeSet<(u64, GroupId)> {
        if holds_back { &mut self.holding_back } else { &mut self.others }
    }
}

pub(super) struct Cursors {
    groups: BTreeMap<GroupId, GroupCursors>,
    /// An index of `groups`, so that no commit or eviction has to look at every group.
    rankings: Vec<Ranking>,
    last_id: u64,
}

impl Cursors {
    pub fn new(partitions: u32) -> Self {
        let rankings = (0..partitions).map(|_| Ranking::default()).collect();
        Self { groups: BTreeMap::new(), rankings, last_id: 0 }
    }

    /// A new group, which counts on no partition yet.
    pub fn add_group(&mut self) -> GroupId {
        self.last_id += 1;
        let group = GroupCursors {
            holds_back: true,
            counts: Counts::Fully,
            offsets: vec![None; self.rankings.len()],
        };
        self.groups.insert(GroupId(self.last_id), group);
        GroupId(self.last_id)
    }

    pub fn remove_group(&mut self, id: GroupId) {
        self.unrank(id);
        self.groups.remove(&id);
    }

    pub fn set_holds_back(&mut self, id: GroupId, holds_back: bool) {
        self.change(id, |group| group.holds_back = holds_back);
    }

    pub fn set_counts(&mut self, id: GroupId, counts: Counts) {
        self.change(id, |group| group.counts = counts);
    }

    pub fn forget(&mut self, id: GroupId, partitions: &BTreeSet<u32>) {
        self.change(id, |group| {
            let offsets = (0..).zip(&mut group.offsets);
            offsets
                .filter(|(it, _)| partitions.contains(it))
                .for_each(|(_, offset)| *offset = None);
        });
    }

    pub fn get(&self, id: GroupId, partition: u32) -> Option<u64> {
        self.groups.get(&id)?.offsets[partition as usize]
    }

    /// Returns whether that can have changed the partition's floor or its slowest group.
    pub fn set(&mut self, id: GroupId, partition: u32, offset: u64) -> bool {
        let Some(group) = self.groups.get_mut(&id) else { return false };
        let old = group.offsets[partition as usize].replace(offset);
        crash_point("between a commit and its ranking");
        match group.counts {
            Counts::Fully => {}
            Counts::OnlyToKeep => _ = self.rankings[partition as usize].keepers.insert(id),
            Counts::NotAtAll => return false,
        }
        let ranking = self.rankings[partition as usize].of(group.holds_back);
        let slowest = ranking.first().copied();
        if let Some(old) = old {
            ranking.remove(&(old, id));
        }
        ranking.insert((offset, id));
        // A group that is new here may be the first that counts fully.
        ranking.first().copied() != slowest || old.is_none()
    }

    /// The slowest of the groups that `wait_for` names, with its offset.
    pub fn slowest(&self, partition: u32, wait_for: WaitFor) -> Option<(u64, GroupId)> {
        let Ranking { holding_back, others, .. } = &self.rankings[partition as usize];
        match wait_for {
            WaitFor::AllGroups => holding_back.first().into_iter().chain(others.first()).min(),
            WaitFor::GroupsThatHoldBack => holding_back.first(),
            WaitFor::Nobody => None,
        }
        .copied()
    }

    /// The offset below which records may be evicted. A partition with no group keeps everything.
    pub fn floor(&self, partition: u32, wait_for: WaitFor) -> u64 {
        let Ranking { holding_back, others, keepers } = &self.rankings[partition as usize];
        if wait_for != WaitFor::Nobody && holding_back.len() + others.len() == keepers.len() {
            return 0;
        }
        self.slowest(partition, wait_for).map_or(u64::MAX, |(offset, _)| offset)
    }

    /// Builds the index anew, after a panic may have left it behind the offsets.
    pub fn rebuild_index(&mut self) {
        self.rankings.fill_with(Ranking::default);
        Vec::from_iter(self.groups.keys().copied()).into_iter().for_each(|id| self.rank(id));
    }

    fn change(&mut self, id: GroupId, change: impl FnOnce(&mut GroupCursors)) {
        self.unrank(id);
        self.groups.entry(id).and_modify(change);
        self.rank(id);
    }

    fn rank(&mut self, id: GroupId) {
        self.for_each_cursor(id, |ranking, group, offset| {
            ranking.of(group.holds_back).insert((offset, id));
            ranking.keepers.extend((group.counts == Counts::OnlyToKeep).then_some(id));
        });
    }

    fn unrank(&mut self, id: GroupId) {
        self.for_each_cursor(id, |ranking, group, offset| {
            ranking.of(group.holds_back).remove(&(offset, id));
            ranking.keepers.remove(&id);
        });
    }

    fn for_each_cursor(&mut self, id: GroupId, change: impl Fn(&mut Ranking, &GroupCursors, u64)) {
        let Some(group) = self.groups.get(&id).filter(|it| it.counts != Counts::NotAtAll) else {
            return;
        };
        for (ranking, offset) in self.rankings.iter_mut().zip(&group.offsets) {
            if let Some(offset) = *offset {
                change(ranking, group, offset);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn floors(cursors: &Cursors, partition: u32) -> [u64; 2] {
        [WaitFor::AllGroups, WaitFor::GroupsThatHoldBack].map(|it| cursors.floor(partition, it))
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_floors_agree_with_a_look_at_every_group(
            steps in prop::collection::vec((0..8u8, 0..4usize, 0..2u32, 0..20u64), 1..60),
        ) {
            let mut cursors = Cursors::new(2);
            let mut groups = [(); 4].map(|()| (cursors.add_group(), true, [None; 2]));
            for (step, nth, partition, offset) in steps {
                let (before, group) = (floors(&cursors, partition), &mut groups[nth]);
                match step {
                    0 => {
                        cursors.remove_group(group.0);
                        *group = (cursors.add_group(), true, [None; 2]);
                    }
                    1 => {
                        group.1 = !group.1;
                        cursors.set_holds_back(group.0, group.1);
                    }
                    2 => cursors.rebuild_index(),
                    _ => {
                        group.2[partition as usize] = Some(offset);
                        let may_have_moved = cursors.set(group.0, partition, offset);
                        prop_assert!(may_have_moved || floors(&cursors, partition) == before);
                    }
                }
                let counting = groups.iter().filter_map(|it| Some((it.2[partition as usize]?, it.1)));
                let all = counting.clone().map(|(offset, _)| offset).min();
                let held = counting.map(|(offset, holds)| if holds { offset } else { u64::MAX }).min();
                prop_assert_eq!(floors(&cursors, partition), [all.unwrap_or(0), held.unwrap_or(0)]);
            }
        }
    }
}
