//! What a topic's partitions hold, how far its groups have read, and so what may be evicted.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::cursors::{Counts, Cursors, GroupId, WaitFor};
use super::pins::Pins;
use super::sizes::Sizes;
use crate::embedded::compactor::CompactionFloors;
use crate::embedded::crash_point;
use crate::model::chunk::Chunk;
use crate::model::position::{Bounds, PinId};

/// One span of each partition comes to about this fraction of what the topic may hold. That is how
/// much committed data can be stuck in a span with records that are not committed.
const SPAN_DIVISOR: usize = 1024;
const LARGEST_SPAN: usize = 32 << 10;

/// Where there are many partitions, smaller spans would take much memory beside small records.
const SMALL_SPAN: usize = 2 << 10;

/// Who keeps records from going.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Nobody,
    Table,
    Transaction,
    Group(GroupId),
}

/// When a partition's oldest records may go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    /// If so, not until a table has read them, or a transaction has ended.
    is_pinned: bool,
    /// The strictest under which the groups let them go.
    wait_for: WaitFor,
}

/// The offsets below which records are old enough for compaction to remove them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct AgeFloors {
    pub superseded: u64,
    pub tombstones: u64,
}

impl AgeFloors {
    pub const NONE: Self = Self { superseded: u64::MAX, tombstones: u64::MAX };
}

pub(super) struct Holdings {
    sizes: Vec<Sizes>,
    cursors: Cursors,
    pins: Pins,
    /// Where the first open transaction begins, in the partitions that have one.
    open_from: BTreeMap<u32, u64>,
    /// Only for the partitions that have any.
    age_floors: BTreeMap<u32, AgeFloors>,
    // The rest is derived from those, to keep each step's cost apart from the topic's size.
    bytes: usize,
    /// For each partition with records.
    rules: Vec<Option<Rule>>,
    by_rule: BTreeSet<(Rule, u32)>,
    /// The last answer of [`Self::blocker`], while it holds.
    blocker: Option<(WaitFor, Holder)>,
    /// The partitions whose size or floors may have changed, if anyone watches that.
    changed: Option<BTreeSet<u32>>,
}

impl Holdings {
    /// `capacity` is the most bytes that the topic may hold.
    pub fn new(partitions: u32, capacity: usize) -> Self {
        let share = capacity / partitions as usize;
        let least = SMALL_SPAN.min(capacity / SPAN_DIVISOR).min(share / 32);
        let span_bytes = (share / SPAN_DIVISOR).max(least).clamp(1, LARGEST_SPAN);
        Self {
            sizes: (0..partitions).map(|_| Sizes::new(span_bytes)).collect(),
            cursors: Cursors::new(partitions),
            pins: Pins::new(partitions),
            open_from: BTreeMap::new(),
            age_floors: BTreeMap::new(),
            bytes: 0,
            rules: vec![None; partitions as usize],
            by_rule: BTreeSet::new(),
            blocker: None,
            changed: None,
        }
    }

    /// At first every partition counts as changed.
    pub fn watch_changes(&mut self) {
        self.changed = Some((0..self.sizes.len() as u32).collect());
    }

    pub fn pop_changed(&mut self) -> Option<u32> {
        self.changed.as_mut()?.pop_first()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn bytes_in(&self, partition: u32) -> usize {
        self.sizes[partition as usize].bytes()
    }

    pub fn bounds(&self, partition: u32) -> Bounds {
        self.sizes[partition as usize].bounds()
    }

    pub fn open_from(&self, partition: u32) -> Option<u64> {
        self.open_from.get(&partition).copied()
    }

    pub fn has_open_transaction(&self) -> bool {
        !self.open_from.is_empty()
    }

    /// About how many bytes lie at and behind the starts of open transactions.
    pub fn unstable_bytes(&self) -> usize {
        let spans = |(&partition, &first)| self.sizes[partition as usize].spans_from(first);
        self.open_from.iter().flat_map(spans).sum()
    }

    /// Where the first open transaction begins, or else the end.
    pub fn stable_end(&self, partition: u32) -> u64 {
        let Bounds { earliest, end } = self.bounds(partition);
        self.open_from(partition).map_or(end, |first| first.max(earliest))
    }

    pub fn set_open_from(&mut self, partition: u32, first: Option<u64>) {
        match first {
            Some(first) => self.open_from.insert(partition, first),
            None => self.open_from.remove(&partition),
        };
        self.update_index(partition);
    }

    pub fn start_of_last(&self, partition: u32, bytes: usize) -> u64 {
        self.sizes[partition as usize].start_of_last(bytes)
    }

    pub fn set_age_floors(&mut self, partition: u32, floors: AgeFloors) {
        match floors {
            AgeFloors::NONE => self.age_floors.remove(&partition),
            _ => self.age_floors.insert(partition, floors),
        };
        self.note_change(partition);
    }

    pub fn committed(&self, group: GroupId, partition: u32) -> Option<u64> {
        self.cursors.get(group, partition)
    }

    /// About how many bytes some group or table has yet to pass. It stops counting at `enough`.
    pub fn backlog_bytes(&self, enough: usize) -> usize {
        let mut backlog = 0;
        for &(_, partition) in &self.by_rule {
            let slowest = self.cursors.slowest(partition, WaitFor::AllGroups);
            let offset =
                slowest.map_or(u64::MAX, |(offset, _)| offset).min(self.pinned_from(partition));
            for bytes in self.sizes[partition as usize].spans_from(offset) {
                backlog += bytes;
                if backlog >= enough {
                    return enough;
                }
            }
        }
        backlog
    }

    /// Whether a group reads each partition, and has nothing left to read.
    pub fn is_read_to_end(&self) -> bool {
        (0..self.sizes.len() as u32).all(|partition| {
            let slowest = self.cursors.slowest(partition, WaitFor::AllGroups);
            slowest.is_some_and(|(offset, _)| offset >= self.bounds(partition).end)
        })
    }

    pub fn can_evict(&self, wait_for: WaitFor) -> bool {
        self.by_rule.first().is_some_and(|&(rule, _)| rule <= Rule { is_pinned: false, wait_for })
    }

    /// Whether a table or a transaction keeps records that `wait_for` would let go.
    pub fn is_pinned(&self, wait_for: WaitFor) -> bool {
        let pinned = |wait_for| Rule { is_pinned: true, wait_for };
        let partitions = (pinned(WaitFor::AllGroups), 0)..=(pinned(wait_for), u32::MAX);
        self.by_rule.range(partitions).next().is_some()
    }

    pub fn append(&mut self, partition: u32, chunk: &Chunk) {
        let sizes = &mut self.sizes[partition as usize];
        let first_span_end = sizes.first_span_end();
        sizes.append(chunk);
        crash_point("between an append's offsets and its bytes");
        self.bytes += chunk.stored_size();
        if sizes.first_span_end() == first_span_end {
            self.note_change(partition);
        } else {
            self.update_index(partition);
        }
    }

    /// See [`Sizes::append_overhead`].
    pub fn append_overhead(&mut self, partition: u32, offsets: u64, bytes: usize) {
        self.sizes[partition as usize].append_overhead(offsets, bytes);
        self.bytes += bytes;
        self.update_index(partition);
    }

    pub fn end_span(&mut self, partition: u32) {
        self.sizes[partition as usize].end_span();
    }

    pub fn commit(&mut self, group: GroupId, partition: u32, offset: u64) {
        if self.cursors.set(group, partition, offset) {
            self.update_index(partition);
        }
    }

    pub fn add_group(&mut self) -> GroupId {
        self.cursors.add_group()
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.cursors.remove_group(group);
        self.update_whole_index();
    }

    pub fn set_holds_back(&mut self, group: GroupId, holds_back: bool) {
        self.cursors.set_holds_back(group, holds_back);
        self.update_whole_index();
    }

    pub fn set_counts(&mut self, group: GroupId, counts: Counts) {
        self.cursors.set_counts(group, counts);
        self.update_whole_index();
    }

    pub fn forget_commits(&mut self, group: GroupId, partitions: &BTreeSet<u32>) {
        self.cursors.forget(group, partitions);
        self.update_whole_index();
    }

    /// It begins at each partition's earliest record.
    pub fn pin(&mut self, pin: PinId) {
        self.pins.add(pin, self.sizes.iter().map(|it| it.bounds().earliest).collect());
        self.update_whole_index();
    }

    pub fn move_pin(&mut self, pin: PinId, partition: u32, offset: u64) {
        if self.pins.set(pin, partition, offset) {
            self.update_index(partition);
        }
    }

    pub fn unpin(&mut self, pin: PinId) {
        self.pins.remove(pin);
        self.update_whole_index();
    }

    /// Unlike eviction, compaction goes on where there is no group: what it takes is superseded.
    pub fn compaction_floors(&self, partition: u32) -> CompactionFloors {
        let most = self.bounds(partition).end.min(self.pinned_from(partition));
        let floor =
            |rule| self.cursors.slowest(partition, rule).map_or(most, |(at, _)| at.min(most));
        let old = self.age_floors.get(&partition).unwrap_or(&AgeFloors::NONE);
        CompactionFloors {
            superseded: floor(WaitFor::GroupsThatHoldBack).min(old.superseded),
            tombstones: floor(WaitFor::AllGroups).min(old.superseded).min(old.tombstones),
            learn_to: 0,
            topic_bytes: self.bytes(),
        }
    }

    /// Who is furthest from the partition's end, of the tables and the groups that `wait_for` names.
    pub fn last_reader(&self, partition: u32, wait_for: WaitFor) -> Holder {
        let (end, pinned_from) = (self.bounds(partition).end, self.pinned_from(partition));
        match self.cursors.slowest(partition, wait_for) {
            Some((offset, group)) if offset < end && offset <= pinned_from => Holder::Group(group),
            _ if pinned_from < end => self.pin_holder(partition),
            _ => Holder::Nobody,
        }
    }

    /// Notes the offsets and sizes that a step of compaction has removed.
    pub fn remove(&mut self, partition: u32, records: &[(u64, usize)]) {
        let sizes = &mut self.sizes[partition as usize];
        self.bytes -=
            records.iter().map(|&(offset, bytes)| sizes.remove(offset, bytes)).sum::<usize>();
        sizes.join_thin_spans();
        self.update_index(partition);
    }

    /// Frees `wanted` bytes, or all that `wait_for` allows, and returns the partitions that gave.
    /// The largest give first, so that quiet ones keep their history.
    pub fn evict(&mut self, wait_for: WaitFor, wanted: usize) -> Vec<u32> {
        let candidates = self.by_rule.range(..=(Rule { is_pinned: false, wait_for }, u32::MAX));
        let mut by_size: BinaryHeap<_> =
            candidates.map(|&(_, it)| (self.sizes[it as usize].bytes(), it)).collect();
        let (target, mut givers) = (self.bytes.saturating_sub(wanted), Vec::new());
        while self.bytes > target
            && let Some((_, partition)) = by_size.pop()
        {
            let floor = self.floor(partition, wait_for);
            self.evict_from(partition, floor, self.bytes - target);
            givers.push(partition);
        }
        givers
    }

    pub fn evict_from(&mut self, partition: u32, floor: u64, wanted: usize) {
        let freed = self.sizes[partition as usize].evict(floor, wanted);
        crash_point("between an eviction's offsets and its bytes");
        self.bytes -= freed;
        self.update_index(partition);
    }

    pub fn evict_exactly(&mut self, partition: u32, below: u64) {
        self.evict_from(partition, below, usize::MAX);
        self.sizes[partition as usize].begin_at(below);
    }

    /// Who holds back the most bytes. A partition with no group is held by nobody.
    pub fn blocker(&mut self, wait_for: WaitFor) -> Holder {
        if let Some((_, known)) = self.blocker.filter(|(asked, _)| *asked == wait_for) {
            return known;
        }
        let mut held = BTreeMap::<Holder, usize>::new();
        for &(rule, partition) in &self.by_rule {
            let holder = if rule.is_pinned && rule.wait_for <= wait_for {
                self.pin_holder(partition)
            } else {
                let slowest = self.cursors.slowest(partition, wait_for);
                slowest.map_or(Holder::Nobody, |(_, group)| Holder::Group(group))
            };
            *held.entry(holder).or_default() += self.sizes[partition as usize].bytes();
        }
        let most = held.into_iter().max_by_key(|&(_, bytes)| bytes);
        let blocker = most.map_or(Holder::Nobody, |(holder, _)| holder);
        self.blocker = Some((wait_for, blocker));
        blocker
    }

    /// Derives all that is derived anew, after a panic.
    pub fn rebuild_index(&mut self) {
        self.cursors.rebuild_index();
        self.bytes = self.sizes.iter().map(Sizes::bytes).sum();
        self.update_whole_index();
    }

    fn floor(&self, partition: u32, wait_for: WaitFor) -> u64 {
        self.cursors.floor(partition, wait_for).min(self.pinned_from(partition))
    }

    /// The offset from which tables and open transactions keep every record.
    fn pinned_from(&self, partition: u32) -> u64 {
        self.pins.floor(partition).min(self.open_from(partition).unwrap_or(u64::MAX))
    }

    fn pin_holder(&self, partition: u32) -> Holder {
        let is_transaction = self.open_from(partition) == Some(self.pinned_from(partition));
        if is_transaction { Holder::Transaction } else { Holder::Table }
    }

    fn note_change(&mut self, partition: u32) {
        self.blocker = None;
        if let Some(changed) = &mut self.changed {
            changed.insert(partition);
        }
    }

    fn update_whole_index(&mut self) {
        (0..self.sizes.len() as u32).for_each(|partition| self.update_index(partition));
    }

    fn update_index(&mut self, partition: u32) {
        self.note_change(partition);
        let rule = self.sizes[partition as usize].first_span_end().and_then(|end| {
            let rules = [WaitFor::AllGroups, WaitFor::GroupsThatHoldBack, WaitFor::Nobody];
            let wait_for =
                rules.into_iter().find(|&it| end <= self.cursors.floor(partition, it))?;
            Some(Rule { is_pinned: end > self.pinned_from(partition), wait_for })
        });
        let old = std::mem::replace(&mut self.rules[partition as usize], rule);
        if old != rule {
            if let Some(old) = old {
                self.by_rule.remove(&(old, partition));
            }
            self.by_rule.extend(rule.map(|rule| (rule, partition)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::chunk::RecordParts;

    /// Each record takes 100 bytes.
    fn holding(records: [usize; 3]) -> Holdings {
        let mut holdings = Holdings::new(3, 1_000);
        let record = RecordParts { value: Some(&[0; 84]), ..RecordParts::default() };
        for (partition, count) in (0..).zip(records) {
            holdings.append(partition, &Chunk::of(std::iter::repeat_n(record, count)));
        }
        holdings
    }

    fn earliest(holdings: &Holdings) -> [u64; 3] {
        [0, 1, 2].map(|partition| holdings.bounds(partition).earliest)
    }

    #[test]
    fn the_largest_partition_gives_first_and_none_gives_past_its_slowest_group() {
        let mut holdings = holding([2, 4, 9]);
        let group = holdings.add_group();
        holdings.commit(group, 0, 2);
        holdings.commit(group, 1, 3);
        assert_eq!(holdings.evict(WaitFor::AllGroups, 301), [1, 0]);
        assert_eq!((earliest(&holdings), holdings.bytes()), ([1, 3, 0], 1_100));

        holdings.evict(WaitFor::GroupsThatHoldBack, usize::MAX);
        assert_eq!(earliest(&holdings), [2, 3, 0]);
        assert!(
            !holdings.can_evict(WaitFor::GroupsThatHoldBack) && holdings.can_evict(WaitFor::Nobody)
        );
    }

    #[test]
    fn a_group_that_does_not_hold_back_still_counts_among_all_groups() {
        let mut holdings = holding([2, 0, 0]);
        let group = holdings.add_group();
        holdings.commit(group, 0, 0);
        holdings.set_holds_back(group, false);
        assert!(!holdings.can_evict(WaitFor::AllGroups));
        assert!(holdings.can_evict(WaitFor::GroupsThatHoldBack));
    }

    #[test]
    fn the_blocker_is_whoever_holds_back_the_most_now() {
        let mut holdings = holding([2, 2, 3]);
        let [first, second] = [(); 2].map(|()| holdings.add_group());
        assert_eq!(holdings.blocker(WaitFor::AllGroups), Holder::Nobody);
        (0..2).for_each(|partition| holdings.commit(first, partition, 1));
        assert_eq!(holdings.blocker(WaitFor::AllGroups), Holder::Group(first));
        (1..3).for_each(|partition| holdings.commit(second, partition, 0));
        assert_eq!(holdings.blocker(WaitFor::AllGroups), Holder::Group(second));
        holdings.remove_group(second);
        assert_eq!(holdings.blocker(WaitFor::AllGroups), Holder::Group(first));
    }
}
