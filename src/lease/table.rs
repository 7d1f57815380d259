//! Who holds each partition's lease, and when it must be back. The embedded group and the Kafka
//! member each keep one. It is handed the time and sends nothing.
//!
//! ```text
//! vacant ──open──▶ opening ──lend──▶ lent ──revoke──▶ revoked ──release, expire──▶ vacant
//! ```
//!
//! A lease is "opening" while its position is looked up. Its consumer does not know of it yet.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{Event, Fence, Grant, LeaseId, PerInput, SentLease};
use crate::model::gap::Place;

/// One lease. `M` names the member that holds it.
#[derive(Debug, Clone)]
pub(crate) struct LeaseEntry<M> {
    pub id: LeaseId,
    pub partition: u32,
    pub member: M,
    pub fence: Fence,
    is_lent: bool,
    /// Set once it is revoked.
    deadline: Option<Instant>,
}

impl<M> LeaseEntry<M> {
    pub fn assigned(&self, places: PerInput<Place>, lease: Box<dyn SentLease>) -> Event {
        let (id, partition, fence) = (self.id, self.partition, self.fence.clone());
        Event::Assigned(Grant { id, partition, places, fence, lease })
    }

    pub fn revoked(&self, deadline: Instant) -> Event {
        Event::Revoked { partition: self.partition, lease: self.id, deadline }
    }

    pub fn lost(&self) -> Event {
        Event::Lost { partition: self.partition, lease: self.id }
    }
}

/// No step looks at a partition or member that it does not concern.
pub(crate) struct LeaseTable<M> {
    /// Who is to get each partition's next lease.
    assignees: BTreeMap<u32, M>,
    leases: BTreeMap<u32, LeaseEntry<M>>,
    /// The partitions with an assignee and no lease.
    vacant: BTreeSet<u32>,
    by_member: BTreeSet<(M, u32)>,
    by_deadline: BTreeSet<(Instant, u32)>,
    last_id: LeaseId,
}

impl<M: Copy + Ord> LeaseTable<M> {
    pub fn new() -> Self {
        Self {
            assignees: BTreeMap::new(),
            leases: BTreeMap::new(),
            vacant: BTreeSet::new(),
            by_member: BTreeSet::new(),
            by_deadline: BTreeSet::new(),
            last_id: LeaseId::default(),
        }
    }

    pub fn get(&self, partition: u32) -> Option<&LeaseEntry<M>> {
        self.leases.get(&partition)
    }

    pub fn held_by(&self, member: M) -> impl Iterator<Item = u32> {
        self.by_member.range((member, 0)..=(member, u32::MAX)).map(|&(_, partition)| partition)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    /// Says who gets the partition's next lease. A present one stays until it is revoked.
    pub fn assign(&mut self, partition: u32, member: Option<M>) {
        match member {
            Some(member) => self.assignees.insert(partition, member),
            None => self.assignees.remove(&partition),
        };
        self.update_vacancy(partition);
    }

    /// Begins a lease on each assigned partition that has none, where `may_open` agrees.
    pub fn open(&mut self, may_open: impl Fn(u32) -> bool) -> Vec<LeaseEntry<M>> {
        let partitions: Vec<_> = self.vacant.extract_if(.., |&it| may_open(it)).collect();
        let open = |partition| {
            let (id, member, fence) =
                (self.last_id.draw(), self.assignees[&partition], Fence::default());
            let lease = LeaseEntry { id, partition, member, fence, is_lent: false, deadline: None };
            self.by_member.insert((member, partition));
            self.leases.insert(partition, lease.clone());
            lease
        };
        partitions.into_iter().map(open).collect()
    }

    /// Notes that the lease goes to its consumer now. `None` if it ended while it was opening.
    pub fn lend(&mut self, partition: u32, id: LeaseId) -> Option<LeaseEntry<M>> {
        let lease = self.leases.get_mut(&partition).filter(|lease| lease.id == id)?;
        lease.is_lent = true;
        Some(lease.clone())
    }

    /// Asks for the partition's lease back, and returns it if its consumer must be told: when it is
    /// first revoked, and when its deadline comes forward. It may still commit until then.
    pub fn revoke(&mut self, partition: u32, deadline: Instant) -> Option<LeaseEntry<M>> {
        self.cancel_opening(partition);
        let lease = self.leases.get_mut(&partition)?;
        if lease.deadline.is_some_and(|earlier| earlier <= deadline) {
            return None;
        }
        if let Some(later) = lease.deadline.replace(deadline) {
            self.by_deadline.remove(&(later, partition));
        }
        self.by_deadline.insert((deadline, partition));
        Some(lease.clone())
    }

    /// Ends the partition's lease if its consumer does not know of it yet.
    pub fn cancel_opening(&mut self, partition: u32) {
        if self.get(partition).is_some_and(|lease| !lease.is_lent) {
            self.end(partition);
        }
    }

    /// Ends a lease that its consumer has given back. `None` if it had expired already.
    pub fn release(&mut self, partition: u32, id: LeaseId) -> Option<LeaseEntry<M>> {
        self.get(partition).filter(|lease| lease.id == id)?;
        self.end(partition)
    }

    /// Ends and returns a lease that has missed its deadline, if there is one.
    pub fn expire_next(&mut self, now: Instant) -> Option<LeaseEntry<M>> {
        let &(_, partition) = self.by_deadline.first().filter(|(deadline, _)| *deadline <= now)?;
        self.end(partition)
    }

    fn end(&mut self, partition: u32) -> Option<LeaseEntry<M>> {
        let lease = self.leases.remove(&partition)?;
        lease.fence.raise();
        self.by_member.remove(&(lease.member, partition));
        if let Some(deadline) = lease.deadline {
            self.by_deadline.remove(&(deadline, partition));
        }
        self.update_vacancy(partition);
        Some(lease)
    }

    fn update_vacancy(&mut self, partition: u32) {
        if self.assignees.contains_key(&partition) && !self.leases.contains_key(&partition) {
            self.vacant.insert(partition);
        } else {
            self.vacant.remove(&partition);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Member 'a' holds partition 0, which is assigned to 'b' and due back at `deadline`.
    fn contested(deadline: Instant) -> (LeaseTable<char>, LeaseEntry<char>) {
        let mut table = LeaseTable::new();
        table.assign(0, Some('a'));
        let id = table.open(|_| true)[0].id;
        table.lend(0, id);
        table.assign(0, Some('b'));
        let lease = table.revoke(0, deadline).unwrap();
        (table, lease)
    }

    fn openers(table: &mut LeaseTable<char>) -> Vec<char> {
        table.open(|_| true).iter().map(|lease| lease.member).collect()
    }

    #[test]
    fn a_partition_opens_for_its_next_owner_only_after_the_last_releases_it() {
        let (mut table, lease) = contested(Instant::now() + SECOND);
        assert!(openers(&mut table).is_empty());
        assert!(!lease.fence.is_raised(), "a revoked lease may still commit");
        table.release(0, lease.id);
        assert_eq!((openers(&mut table), table.next_deadline()), (vec!['b'], None));
    }

    #[test]
    fn an_owner_that_misses_the_deadline_is_fenced_and_its_late_release_ignored() {
        let deadline = Instant::now() + SECOND;
        let (mut table, lease) = contested(deadline);
        assert!(table.expire_next(deadline - SECOND).is_none());
        assert_eq!(table.expire_next(deadline).unwrap().id, lease.id);
        assert!(lease.fence.is_raised());
        assert_eq!(openers(&mut table), ['b']);
        assert!(table.release(0, lease.id).is_none());
        assert_eq!(Vec::from_iter(table.held_by('b')), [0]);
    }

    #[test]
    fn a_deadline_can_come_forward_but_not_be_put_off() {
        let now = Instant::now();
        let (mut table, _) = contested(now + SECOND);
        assert!(table.revoke(0, now + 2 * SECOND).is_none());
        assert_eq!(table.next_deadline(), Some(now + SECOND));
        assert!(table.revoke(0, now).is_some());
        assert_eq!(table.next_deadline(), Some(now));
    }

    #[test]
    fn a_lease_revoked_while_it_opens_is_never_lent_and_nobody_is_told() {
        let mut table = LeaseTable::new();
        table.assign(0, Some('a'));
        assert!(table.open(|_| false).is_empty());
        let lease = table.open(|_| true).remove(0);
        assert!(table.revoke(0, Instant::now()).is_none());
        assert!(table.lend(0, lease.id).is_none() && lease.fence.is_raised());
        assert_eq!(openers(&mut table), ['a']);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_partition_never_has_two_leases_that_count(
            steps in prop::collection::vec((0..6u8, 0..3u32, 0..4u32), 1..80),
        ) {
            let (mut table, mut all, start) = (LeaseTable::new(), Vec::new(), Instant::now());
            for (step, partition, number) in steps {
                let some = all.iter().rev().nth(number as usize).map(|it: &LeaseEntry<u32>| it.id);
                let (some, time) = (some.unwrap_or_default(), start + number * SECOND);
                match step {
                    0 => table.assign(partition, number.checked_sub(1)),
                    1 => all.extend(table.open(|_| true)),
                    2 => _ = table.lend(partition, some),
                    3 => _ = table.revoke(partition, time),
                    4 => _ = table.release(partition, some),
                    _ => _ = table.expire_next(time),
                }
                let counting = all.iter().filter(|lease| !lease.fence.is_raised());
                let counting = BTreeSet::from_iter(counting.map(|it| (it.member, it.partition, it.id)));
                let held = (0..3).flat_map(|member| table.held_by(member).map(move |it| (member, it)));
                let held = held.map(|(member, it)| (member, it, table.get(it).unwrap().id));
                prop_assert_eq!(counting, BTreeSet::from_iter(held));
            }
        }
    }
}
