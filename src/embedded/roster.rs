//! Who should have each partition of a group, who has it now, and the steps from one to the other.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::lease::{Fence, LeaseId};
use crate::model::time::later;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemberId(u64);

#[derive(Debug)]
pub(super) enum Step {
    Grant(LeaseId, Fence),
    Revoke(LeaseId, Instant),
    Expire(LeaseId),
}

struct Holding {
    lease: LeaseId,
    member: MemberId,
    fence: Fence,
    /// Set once it is revoked.
    deadline: Option<Instant>,
}

#[derive(Default)]
struct Seat {
    meant_for: Option<MemberId>,
    holding: Option<Holding>,
}

#[derive(Clone, Copy)]
enum Standing {
    /// It may take this long to release a lease.
    Active(Duration),
    /// It must release its leases by this time.
    Leaving(Instant),
}

pub(super) struct Roster {
    members: BTreeMap<MemberId, Standing>,
    seats: Vec<Seat>,
    joined: u64,
    leases: LeaseId,
}

impl Roster {
    pub fn new(partitions: usize) -> Self {
        let seats = std::iter::repeat_with(Seat::default).take(partitions).collect();
        Self { members: BTreeMap::new(), seats, joined: 0, leases: LeaseId::default() }
    }

    pub fn join(&mut self, handover: Duration) -> MemberId {
        self.joined += 1;
        self.members.insert(MemberId(self.joined), Standing::Active(handover));
        self.balance();
        MemberId(self.joined)
    }

    pub fn leave(&mut self, member: MemberId, deadline: Instant) {
        if self.is_active(member) {
            self.members.insert(member, Standing::Leaving(deadline));
            self.balance();
        }
    }

    pub fn release(&mut self, partition: u32, lease: LeaseId) {
        self.seats[partition as usize].holding.take_if(|holding| holding.lease == lease);
    }

    /// Makes the partition's lease stop counting. It is revoked, and granted anew once released.
    pub fn fence(&mut self, partition: u32) {
        self.holding(partition).inspect(|holding| holding.fence.raise());
    }

    pub fn is_live(&self, partition: u32, lease: LeaseId) -> bool {
        self.holding(partition).is_some_and(|held| held.lease == lease && !held.fence.is_raised())
    }

    pub fn is_active(&self, member: MemberId) -> bool {
        matches!(self.members.get(&member), Some(Standing::Active(_)))
    }

    pub fn holder(&self, partition: u32) -> Option<MemberId> {
        self.holding(partition).map(|holding| holding.member)
    }

    pub fn meant_for(&self, member: MemberId) -> impl Iterator<Item = u32> {
        let seats = (0..).zip(&self.seats);
        seats
            .filter(move |(_, seat)| seat.meant_for == Some(member))
            .map(|(partition, _)| partition)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.seats.iter().filter_map(|seat| seat.holding.as_ref()?.deadline).min()
    }

    /// What to tell the members now. A partition is granted only while nobody holds it.
    pub fn steps(&mut self, now: Instant) -> Vec<(MemberId, u32, Step)> {
        let mut steps = Vec::new();
        for (partition, seat) in (0..).zip(&mut self.seats) {
            if let Some(held) = &mut seat.holding
                && held.deadline.is_none()
                && (seat.meant_for != Some(held.member) || held.fence.is_raised())
            {
                let deadline = match self.members.get(&held.member) {
                    Some(Standing::Active(handover)) => later(now, *handover),
                    Some(Standing::Leaving(deadline)) => *deadline,
                    None => now,
                };
                held.deadline = Some(deadline);
                steps.push((held.member, partition, Step::Revoke(held.lease, deadline)));
            }
            if let Some(late) =
                seat.holding.take_if(|held| held.deadline.is_some_and(|at| at <= now))
            {
                late.fence.raise();
                steps.push((late.member, partition, Step::Expire(late.lease)));
            }
            if let (None, Some(member)) = (&seat.holding, seat.meant_for) {
                let (lease, fence) = (self.leases.draw(), Fence::default());
                seat.holding =
                    Some(Holding { lease, member, fence: fence.clone(), deadline: None });
                steps.push((member, partition, Step::Grant(lease, fence)));
            }
        }
        steps
    }

    /// Removes and returns the members that are leaving and hold nothing any more.
    pub fn take_departed(&mut self) -> Vec<MemberId> {
        let leaving = self.members.keys().copied().filter(|&member| !self.is_active(member));
        let holds_nothing = |member: &MemberId| {
            (0..self.seats.len() as u32).all(|partition| self.holder(partition) != Some(*member))
        };
        let departed: Vec<_> = leaving.filter(holds_nothing).collect();
        departed.iter().for_each(|member| _ = self.members.remove(member));
        departed
    }

    fn holding(&self, partition: u32) -> Option<&Holding> {
        self.seats[partition as usize].holding.as_ref()
    }

    /// Shares the seats evenly and moves as few as that allows: the spare seats of an uneven
    /// split go to the members who have the most already.
    fn balance(&mut self) {
        let active = self.members.keys().copied().filter(|&member| self.is_active(member));
        let mut quotas: BTreeMap<MemberId, usize> = active.map(|member| (member, 0)).collect();
        for member in self.seats.iter().filter_map(|seat| seat.meant_for) {
            quotas.entry(member).and_modify(|seats| *seats += 1);
        }
        let (seats, members) = (self.seats.len(), quotas.len());
        let mut ranked: Vec<_> = quotas.values_mut().collect();
        ranked.sort_by_key(|seats| Reverse(**seats));
        for (rank, quota) in ranked.into_iter().enumerate() {
            *quota = seats / members + usize::from(rank < seats % members);
        }

        for seat in &mut self.seats {
            match seat.meant_for.and_then(|member| quotas.get_mut(&member)) {
                Some(quota @ 1..) => *quota -= 1,
                _ => seat.meant_for = None,
            }
        }
        let mut takers =
            quotas.into_iter().flat_map(|(member, left)| std::iter::repeat_n(member, left));
        for seat in self.seats.iter_mut().filter(|seat| seat.meant_for.is_none()) {
            seat.meant_for = takers.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HANDOVER: Duration = Duration::from_secs(10);

    /// Two partitions, and a second member that is owed partition 1, which the first still holds.
    fn contested(now: Instant) -> (Roster, MemberId, LeaseId) {
        let mut roster = Roster::new(2);
        roster.join(HANDOVER);
        roster.steps(now);
        let second = roster.join(HANDOVER);
        let [(_, 1, Step::Revoke(lease, _))] = roster.steps(now)[..] else { panic!("no revoke") };
        (roster, second, lease)
    }

    #[test]
    fn a_partition_is_granted_only_after_its_owner_releases_it() {
        let now = Instant::now();
        let (mut roster, second, lease) = contested(now);
        assert!(roster.steps(now).is_empty());
        assert!(roster.is_live(1, lease), "a revoked lease may still commit");
        roster.release(1, lease);
        assert!(matches!(roster.steps(now)[..], [(to, 1, Step::Grant(..))] if to == second));
    }

    #[test]
    fn an_owner_that_misses_the_deadline_is_fenced_and_its_late_release_ignored() {
        let now = Instant::now();
        let (mut roster, second, lease) = contested(now);
        let steps = roster.steps(now + HANDOVER);
        assert!(matches!(steps[..], [(_, 1, Step::Expire(_)), (_, 1, Step::Grant(..))]));
        assert!(!roster.is_live(1, lease));
        roster.release(1, lease);
        assert_eq!(roster.holder(1), Some(second));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn shares_stay_even_and_only_the_joiner_or_leaver_changes_seats(
            partitions in 1..40usize,
            changes in prop::collection::vec(prop::option::of(0..50usize), 1..30),
        ) {
            let (mut roster, mut members) = (Roster::new(partitions), Vec::new());
            for leaver in changes {
                let before: Vec<_> = roster.seats.iter().map(|seat| seat.meant_for).collect();
                let changed = match leaver.filter(|&nth| nth % 2 == 0 && !members.is_empty()) {
                    Some(nth) => {
                        let member = members.remove(nth / 2 % members.len());
                        roster.leave(member, Instant::now());
                        member
                    }
                    None => {
                        members.push(roster.join(HANDOVER));
                        members[members.len() - 1]
                    }
                };
                for (was, seat) in before.into_iter().zip(&roster.seats) {
                    let is = seat.meant_for;
                    prop_assert!(was == is || was == Some(changed) || is == Some(changed));
                    prop_assert_eq!(is.is_some(), !members.is_empty());
                }
                let shares: Vec<_> = members.iter().map(|&id| roster.meant_for(id).count()).collect();
                prop_assert!(shares.iter().all(|share| share.abs_diff(partitions / shares.len()) <= 1));
                prop_assert!(shares.iter().max().copied() <= shares.iter().min().map(|least| least + 1));
            }
        }
    }
}
