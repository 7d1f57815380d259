//! Which member of a group should have each partition. Shares are even, and a change moves as few
//! partitions as that allows, at a cost that depends only on how many move.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemberId(pub u64);

/// A partition that changed hands, and the member that it was assigned to before.
pub(super) type Move = (u32, Option<MemberId>);

pub(super) struct Assignments {
    owners: Vec<Option<MemberId>>,
    shares: BTreeMap<MemberId, BTreeSet<u32>>,
    /// The members by the size of their share.
    by_size: BTreeSet<(usize, MemberId)>,
}

impl Assignments {
    pub fn new(partitions: u32) -> Self {
        let owners = vec![None; partitions as usize];
        Self { owners, shares: BTreeMap::new(), by_size: BTreeSet::new() }
    }

    pub fn partitions(&self) -> std::ops::Range<u32> {
        0..self.owners.len() as u32
    }

    pub fn owner(&self, partition: u32) -> Option<MemberId> {
        self.owners[partition as usize]
    }

    /// `None` if it is not a member.
    pub fn share(&self, member: MemberId) -> Option<&BTreeSet<u32>> {
        self.shares.get(&member)
    }

    pub fn join(&mut self, member: MemberId) -> Vec<Move> {
        let is_first = self.shares.is_empty();
        self.shares.insert(member, BTreeSet::new());
        self.by_size.insert((0, member));
        if is_first {
            return self.partitions().map(|partition| self.give(partition, Some(member))).collect();
        }
        let mut moves = Vec::new();
        while let Some(&(largest, giver)) = self.by_size.last()
            && largest > moves.len() + 1
            && let Some(&partition) = self.shares[&giver].last()
        {
            moves.push(self.give(partition, Some(member)));
        }
        moves
    }

    pub fn leave(&mut self, member: MemberId) -> Vec<Move> {
        let share = self.shares.remove(&member).unwrap_or_default();
        self.by_size.remove(&(share.len(), member));
        let give_to_smallest =
            |partition| self.give(partition, self.by_size.first().map(|&(_, taker)| taker));
        share.into_iter().map(give_to_smallest).collect()
    }

    fn give(&mut self, partition: u32, taker: Option<MemberId>) -> Move {
        let giver = std::mem::replace(&mut self.owners[partition as usize], taker);
        self.change_share(giver, |share| share.remove(&partition));
        self.change_share(taker, |share| share.insert(partition));
        (partition, giver)
    }

    fn change_share(
        &mut self,
        member: Option<MemberId>,
        change: impl Fn(&mut BTreeSet<u32>) -> bool,
    ) {
        let Some(member) = member else { return };
        let Some(share) = self.shares.get_mut(&member) else { return };
        self.by_size.remove(&(share.len(), member));
        change(share);
        self.by_size.insert((share.len(), member));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn shares_stay_even_and_only_the_joiner_or_leaver_gains_or_loses(
            partitions in 1..40u32,
            changes in prop::collection::vec(prop::option::of(0..50usize), 1..30),
        ) {
            let (mut assignments, mut members) = (Assignments::new(partitions), Vec::new());
            for (number, leaver) in (0..).zip(changes) {
                let before = assignments.owners.clone();
                let (changed, mut moves) = match leaver.filter(|nth| nth % 2 == 0 && !members.is_empty()) {
                    Some(nth) => {
                        let member = members.remove(nth / 2 % members.len());
                        (member, assignments.leave(member))
                    }
                    None => {
                        members.push(MemberId(number));
                        (MemberId(number), assignments.join(MemberId(number)))
                    }
                };
                let differences = (0..).zip(before).filter(|&(it, was)| was != assignments.owner(it));
                moves.sort();
                prop_assert_eq!(&moves, &Vec::from_iter(differences));
                for (partition, was) in moves {
                    prop_assert!(was == Some(changed) || assignments.owner(partition) == Some(changed));
                }
                let sizes = Vec::from_iter(members.iter().map(|&it| assignments.share(it).unwrap().len()));
                prop_assert!(sizes.is_empty() || sizes.iter().sum::<usize>() == partitions as usize);
                prop_assert!(sizes.iter().max().copied() <= sizes.iter().min().map(|least| least + 1));
            }
        }
    }
}
