//! What a member knows of the partitions that Kafka has assigned to it. It is a plain struct.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::lease::{LeaseEntry, LeaseId, LeaseTable};

pub(super) struct AssignedPartitions {
    pub leases: LeaseTable<()>,
    /// Each partition, with the last offset that is known to be committed.
    committed: BTreeMap<u32, Option<u64>>,
    /// Those that a rebalance is waiting for.
    revoked: BTreeSet<u32>,
}

impl AssignedPartitions {
    pub fn new() -> Self {
        Self { leases: LeaseTable::new(), committed: BTreeMap::new(), revoked: BTreeSet::new() }
    }

    pub fn all(&self) -> Vec<u32> {
        self.committed.keys().copied().collect()
    }

    pub fn has_leases(&self) -> bool {
        self.leases.held_by(()).next().is_some()
    }

    pub fn is_live(&self, partition: u32, id: LeaseId) -> bool {
        self.leases.get(partition).is_some_and(|lease| lease.id == id && !lease.fence.is_raised())
    }

    pub fn is_committed_to(&self, ends: &[u64]) -> bool {
        self.committed.iter().all(|(&it, offset)| offset.as_ref() >= ends.get(it as usize))
    }

    pub fn add(&mut self, partition: u32) {
        self.committed.entry(partition).or_default();
        self.leases.assign(partition, Some(()));
    }

    pub fn set_committed(&mut self, partition: u32, offset: Option<u64>) {
        self.committed.entry(partition).and_modify(|known| *known = offset);
    }

    /// Begins to give the partition up. Returns its lease if the consumer must be told.
    pub fn revoke(&mut self, partition: u32, deadline: Instant) -> Option<LeaseEntry<()>> {
        self.revoked.insert(partition);
        self.leases.assign(partition, None);
        self.leases.revoke(partition, deadline)
    }

    /// Forgets the revoked partitions that have no lease and no commit in flight. Returns whether
    /// that was all of them, so that the rebalance may go on.
    pub fn finish_revoking(&mut self, is_committing: impl Fn(u32) -> bool) -> bool {
        let is_free =
            |&partition: &u32| self.leases.get(partition).is_none() && !is_committing(partition);
        for partition in self.revoked.extract_if(.., is_free) {
            self.committed.remove(&partition);
        }
        self.revoked.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lent(partitions: u32) -> (AssignedPartitions, Vec<LeaseId>) {
        let mut assigned = AssignedPartitions::new();
        (0..partitions).for_each(|partition| assigned.add(partition));
        let opened = assigned.leases.open(|_| true);
        opened.iter().for_each(|lease| _ = assigned.leases.lend(lease.partition, lease.id));
        (assigned, opened.iter().map(|lease| lease.id).collect())
    }

    #[test]
    fn a_rebalance_waits_for_the_lease_and_then_for_its_commit_in_flight() {
        let (mut assigned, ids) = lent(2);
        assert!(assigned.revoke(1, Instant::now()).is_some());
        assert!(!assigned.finish_revoking(|_| false) && assigned.is_live(1, ids[1]));
        assigned.leases.release(1, ids[1]);
        assert!(!assigned.finish_revoking(|partition| partition == 1));
        assert!(assigned.finish_revoking(|partition| partition == 0));
        assert_eq!(assigned.all(), [0]);
        assert!(assigned.leases.open(|_| true).is_empty());
    }

    #[test]
    fn a_partition_whose_commit_is_unknown_has_not_caught_up() {
        let (mut assigned, _) = lent(2);
        assigned.set_committed(0, Some(5));
        assert!(!assigned.is_committed_to(&[5, 0]));
        assigned.set_committed(1, Some(0));
        assert!(assigned.is_committed_to(&[5, 0]) && !assigned.is_committed_to(&[6, 0]));
    }
}
