//! A topic's account of its partitions and its groups: what is held, and what may be evicted.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::model::Name;
use crate::model::position::Bounds;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub records: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

/// How a log falls short of all that was ever sent to it. The figures are running totals, so they
/// hold whatever appends are still in its mailbox, and a lost report is made good by the next.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shrinkage {
    pub earliest: u64,
    /// Records whose append panicked.
    pub missing_records: u64,
    pub freed_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Account {
    sent: Tally,
    shrinkage: Shrinkage,
}

impl Account {
    fn bytes(&self) -> usize {
        (self.sent.bytes - self.shrinkage.freed_bytes) as usize
    }
}

/// A group's claim on a partition: keep everything from this offset on. `None` means that the
/// group does not count there.
pub(super) type Claim = Option<u64>;

/// The claim of a group that counts as a reader but holds nothing back.
pub(super) const HOLDS_NOTHING: u64 = u64::MAX;

/// Where to evict next: this partition, below this offset.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Victim {
    pub partition: u32,
    pub floor: u64,
}

pub(super) struct Budget {
    limit: usize,
    used: usize,
    drop_oldest: bool,
    accounts: Vec<Account>,
    claims: BTreeMap<Name, Vec<Claim>>,
}

impl Budget {
    pub fn new(limit: usize, partitions: u32, drop_oldest: bool) -> Self {
        let accounts = vec![Account::default(); partitions as usize];
        Self { limit, used: 0, drop_oldest, accounts, claims: BTreeMap::new() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    /// Counts the appends on their way to the partition, which any later read will follow.
    pub fn bounds(&self, partition: u32) -> Bounds {
        let Account { sent, shrinkage } = self.accounts[partition as usize];
        Bounds { earliest: shrinkage.earliest, end: sent.records - shrinkage.missing_records }
    }

    pub fn charge(&mut self, partition: u32, tally: Tally) {
        self.accounts[partition as usize].sent += tally;
        self.used += tally.bytes as usize;
    }

    pub fn shrink(&mut self, partition: u32, shrinkage: Shrinkage) {
        let account = &mut self.accounts[partition as usize];
        self.used -= account.bytes();
        account.shrinkage = shrinkage;
        self.used += account.bytes();
    }

    pub fn claim(&mut self, group: &Name, partition: u32, claim: Claim) {
        let unclaimed = || vec![None; self.accounts.len()];
        self.claims.entry(group.clone()).or_insert_with(unclaimed)[partition as usize] = claim;
    }

    pub fn forget(&mut self, group: &str) {
        self.claims.remove(group);
    }

    /// The largest partition that has something to give, so that quiet ones keep their history.
    /// Even a feed gives up committed records before any others.
    pub fn victim(&self) -> Option<Victim> {
        let committed = |partition| self.strictest(partition).map_or(0, |(floor, _)| floor);
        let anything = || self.drop_oldest.then(|| self.largest_below(|_| u64::MAX)).flatten();
        self.largest_below(committed).or_else(anything)
    }

    /// The group that holds back the most bytes; `None` if partitions with no group hold more.
    pub fn blocker(&self) -> Option<&Name> {
        let mut held = BTreeMap::<Option<&Name>, usize>::new();
        for partition in self.partitions() {
            let group = self.strictest(partition).map(|(_, group)| group);
            *held.entry(group).or_default() += self.accounts[partition as usize].bytes();
        }
        held.into_iter().max_by_key(|(_, bytes)| *bytes)?.0
    }

    fn largest_below(&self, floor: impl Fn(u32) -> u64) -> Option<Victim> {
        self.partitions()
            .map(|partition| Victim { partition, floor: floor(partition) })
            .filter(|victim| {
                let bounds = self.bounds(victim.partition);
                bounds.earliest < victim.floor.min(bounds.end)
            })
            .max_by_key(|victim| self.accounts[victim.partition as usize].bytes())
    }

    fn strictest(&self, partition: u32) -> Option<(u64, &Name)> {
        let claims = self.claims.iter();
        claims.filter_map(|(group, claims)| Some((claims[partition as usize]?, group))).min()
    }

    fn partitions(&self) -> impl Iterator<Item = u32> + use<> {
        0..self.accounts.len() as u32
    }
}
