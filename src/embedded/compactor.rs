//! One partition's compaction. A pass learns the newest offset of each key that has come since the
//! last, and then goes through the whole log and marks what those supersede. Marked records and
//! tombstones are removed as the readers pass them, with no new pass.

use super::log::{ENTRY_BYTES, HeldRecord, Log};
use crate::model::chunk::ReadSize;
use crate::model::fingerprint::{Fingerprint, FingerprintMap};

const STEP: ReadSize = ReadSize { records: 4096, bytes: 256 << 10 };

/// How far a step may go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CompactionFloors {
    /// The offsets below which records may be removed.
    pub superseded: u64,
    pub tombstones: u64,
    /// The offset below which keys are to be learnt.
    pub learn_to: u64,
    /// What the whole topic holds, which limits how many keys a pass learns.
    pub topic_bytes: usize,
}

/// The bytes that are known to go once the readers have passed them. Until the next pass it includes
/// those that have been evicted.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Waste {
    pub superseded: usize,
    pub tombstones: usize,
}

impl Waste {
    pub fn bytes(&self) -> usize {
        self.superseded + self.tombstones
    }
}

#[derive(Debug, Default)]
pub(super) struct CompactionStep {
    /// The offset and the size of each record that went.
    pub removed: Vec<(u64, usize)>,
    pub waste: Waste,
    /// Whether all is done that its floors allow.
    pub is_last: bool,
}

#[derive(Default)]
pub(super) struct Compactor {
    /// All that the records below this offset supersede is marked.
    learnt_to: u64,
    /// No marked record is left below the first of these, and no tombstone below the second.
    superseded_from: u64,
    tombstones_from: u64,
    waste: Waste,
    pass: Option<Pass>,
}

struct Pass {
    newest: FingerprintMap<u64>,
    /// Which of the learnt records a later one has replaced in `newest`. So none is hashed again.
    replaced: OffsetSet,
    most_keys: usize,
    learnt_to: u64,
    /// Where it stops learning, so that new records cannot keep it going.
    end: u64,
    marked_to: u64,
    waste: Waste,
}

impl Compactor {
    pub fn step(&mut self, log: &mut Log, floors: CompactionFloors) -> CompactionStep {
        // A record of an open transaction supersedes nothing yet.
        let floors =
            CompactionFloors { learn_to: log.ledger.stable_below(floors.learn_to), ..floors };
        let (mut removed, mut is_last) = (Vec::new(), false);
        // Taken out, so that a panic ends the pass.
        if let Some(pass) = self.pass.take().filter(|pass| pass.end <= floors.learn_to) {
            self.go_on(pass, log);
        } else if self.remove_superseded(log, floors, &mut removed)
            && self.remove_tombstones(log, floors, &mut removed)
        {
            is_last = self.learnt_to >= floors.learn_to;
            self.pass = (!is_last).then(|| Pass::new(self.learnt_to, floors, log));
        }
        CompactionStep { removed, waste: self.waste, is_last }
    }

    fn go_on(&mut self, mut pass: Pass, log: &mut Log) {
        if pass.learnt_to < pass.end {
            pass.learn(log);
        } else {
            pass.mark(log, &mut self.superseded_from);
        }
        if pass.marked_to < pass.end {
            self.pass = Some(pass);
        } else {
            (self.learnt_to, self.waste) = (pass.end, pass.waste);
            self.waste.superseded += ENTRY_BYTES * log.ledger.count_below(self.last_learnt());
        }
    }

    /// A marker there stays, so that a log seldom ends in a hole.
    fn last_learnt(&self) -> u64 {
        self.learnt_to.saturating_sub(1)
    }

    /// Takes a step, and returns whether no more can go.
    fn remove_superseded(
        &mut self,
        log: &mut Log,
        floors: CompactionFloors,
        removed: &mut Vec<(u64, usize)>,
    ) -> bool {
        let floor = floors.superseded.min(self.learnt_to);
        if self.superseded_from < floor {
            let goes = |record: &HeldRecord<'_>| record.is_superseded;
            self.superseded_from = log.remove(self.superseded_from..floor, STEP, goes, removed);
            // All that is left below here is committed, so no reader needs to know whose it was.
            let settled = self.superseded_from.min(self.last_learnt());
            log.ledger.forget_below(settled, |it| removed.push((it, ENTRY_BYTES)));
            self.waste.superseded = self.waste.superseded.saturating_sub(size_of_all(removed));
        }
        self.superseded_from >= floor
    }

    /// A tombstone goes only after its key's older records. The last record stays, so that a log
    /// with records never looks empty to a reader that is behind.
    fn remove_tombstones(
        &mut self,
        log: &mut Log,
        floors: CompactionFloors,
        removed: &mut Vec<(u64, usize)>,
    ) -> bool {
        let floor = floors.tombstones.min(self.superseded_from).min(log.end().saturating_sub(1));
        if self.tombstones_from < floor {
            let (offsets, earlier) = (self.tombstones_from..floor, removed.len());
            self.tombstones_from = log.remove(offsets, STEP, is_tombstone, removed);
            let freed = size_of_all(&removed[earlier..]);
            self.waste.tombstones = self.waste.tombstones.saturating_sub(freed);
        }
        self.tombstones_from >= floor
    }
}

impl Pass {
    fn new(learnt_to: u64, floors: CompactionFloors, log: &Log) -> Self {
        let first_new = log.records(learnt_to).next().map_or(learnt_to, |record| record.offset);
        Self {
            newest: FingerprintMap::default(),
            replaced: OffsetSet { first: first_new, bits: Vec::new() },
            most_keys: most_keys(floors.topic_bytes),
            learnt_to,
            end: floors.learn_to,
            marked_to: 0,
            waste: Waste::default(),
        }
    }

    /// If there are too many keys, it leaves the rest for the next pass.
    fn learn(&mut self, log: &Log) {
        let mut bytes = 0;
        for (nth, record) in log.records(self.learnt_to).enumerate() {
            if self.newest.len() == self.most_keys {
                self.end = self.end.min(record.offset);
            }
            if record.offset >= self.end {
                break;
            }
            if nth == STEP.records || bytes >= STEP.bytes {
                self.learnt_to = record.offset;
                return;
            }
            if let Some(key) = key_of(&record).filter(|_| !log.ledger.is_hidden(record.offset))
                && let Some(older) = self.newest.insert(key, record.offset)
            {
                self.replaced.insert(older);
            }
            bytes += record.stored_size();
        }
        self.learnt_to = self.end;
    }

    /// `lowest` is lowered to each offset that it marks.
    fn mark(&mut self, log: &mut Log, lowest: &mut u64) {
        self.marked_to = log.mark(self.marked_to..self.end, STEP, |record| {
            let is_superseded = record.is_superseded || self.supersedes(record);
            if is_superseded {
                *lowest = record.offset.min(*lowest);
                self.waste.superseded += record.stored_size();
            } else if is_tombstone(record) {
                self.waste.tombstones += record.stored_size();
            }
            is_superseded
        });
    }

    /// Whether it has learnt of a later record with this one's key.
    fn supersedes(&self, record: &HeldRecord<'_>) -> bool {
        if record.offset >= self.replaced.first {
            return self.replaced.contains(record.offset);
        }
        key_of(record).is_some_and(|key| self.newest.contains_key(&key))
    }
}

/// A bit for each offset from `first` on, as far as any is set.
struct OffsetSet {
    first: u64,
    bits: Vec<u8>,
}

impl OffsetSet {
    fn insert(&mut self, offset: u64) {
        let nth = (offset - self.first) as usize;
        self.bits.resize(self.bits.len().max(nth / 8 + 1), 0);
        self.bits[nth / 8] |= 1 << (nth % 8);
    }

    fn contains(&self, offset: u64) -> bool {
        let nth = (offset - self.first) as usize;
        self.bits.get(nth / 8).is_some_and(|bits| bits & (1 << (nth % 8)) != 0)
    }
}

/// As many as fill a hash table that takes at most a tenth of what the topic does, whose partitions
/// are compacted one at a time. No budget counts the table, and a fixed size would make the number of
/// passes grow with the log.
fn most_keys(topic_bytes: usize) -> usize {
    let places = (topic_bytes / 10 / size_of::<(Fingerprint, u64)>()).max(1024);
    (1 << places.ilog2()) / 8 * 7
}

/// A record from before the topic was compacted may have none. It stays.
fn key_of(record: &HeldRecord<'_>) -> Option<Fingerprint> {
    record.key().map(Fingerprint::of)
}

fn is_tombstone(record: &HeldRecord<'_>) -> bool {
    let parts = record.parts();
    parts.key.is_some() && parts.value.is_none()
}

fn size_of_all(removed: &[(u64, usize)]) -> usize {
    removed.iter().map(|&(_, bytes)| bytes).sum()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::model::chunk::{Chunk, RecordParts};

    /// Each offset's key, and whether it has a value.
    fn held(log: &Log) -> BTreeMap<u64, (u8, bool)> {
        let runs = log.read(0, ReadSize::records(usize::MAX));
        let records = runs.iter().flat_map(|run| (run.offset()..).zip(run.parts()));
        records.map(|(offset, it)| (offset, (it.key.unwrap()[0], it.value.is_some()))).collect()
    }

    fn latest(records: &BTreeMap<u64, (u8, bool)>) -> BTreeMap<u8, u64> {
        let newest =
            BTreeMap::from_iter(records.iter().map(|(&at, &(key, is_live))| (key, (at, is_live))));
        newest
            .into_iter()
            .filter(|(_, (_, is_live))| *is_live)
            .map(|(key, (at, _))| (key, at))
            .collect()
    }

    #[test]
    fn more_keys_than_a_pass_can_learn_are_left_for_the_next() {
        let (mut log, mut compactor) = (Log::default(), Compactor::default());
        for offset in 0..10_000u64 {
            let key = (offset % 5_000).to_le_bytes();
            let record = RecordParts { key: Some(&key), value: Some(b"v"), ..Default::default() };
            log.append(offset, Chunk::of(std::iter::once(record)), 0);
        }
        let topic_bytes = log.count_bytes();
        assert!(most_keys(topic_bytes) < 5_000);
        let floors =
            CompactionFloors { superseded: 10_000, tombstones: 0, learn_to: 10_000, topic_bytes };
        while !compactor.step(&mut log, floors).is_last {}
        assert!(log.records(0).map(|record| record.offset).eq(5_000..10_000));
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn no_step_changes_a_keys_latest_value_or_passes_its_floor_and_the_last_leaves_one_record_each(
            rounds in prop::collection::vec(
                (prop::collection::vec((0..12u8, prop::bool::weighted(0.8)), 0..12), 0..30u64, 0..30u64),
                1..60,
            ),
        ) {
            let (mut log, mut compactor, mut all) = (Log::default(), Compactor::default(), BTreeMap::new());
            let value = vec![0; 30_000];
            for (records, back, further_back) in rounds {
                for (key, is_live) in records {
                    let record = RecordParts { key: Some(&[key]), value: is_live.then_some(&value), ..Default::default() };
                    log.append(all.len() as u64, Chunk::of(std::iter::once(record)), 0);
                    all.insert(all.len() as u64, (key, is_live));
                }
                let superseded = (all.len() as u64).saturating_sub(back);
                let floors = CompactionFloors { superseded, tombstones: superseded.saturating_sub(further_back), learn_to: log.end(), topic_bytes: 0 };
                let mut expected = held(&log);
                for (offset, _) in (0..3).flat_map(|_| compactor.step(&mut log, floors).removed) {
                    let (key, _) = expected.remove(&offset).unwrap();
                    let is_newest = all.range(offset + 1..).all(|(_, later)| later.0 != key);
                    let floor = if is_newest { floors.tombstones } else { superseded };
                    prop_assert!(offset < floor);
                }
                prop_assert_eq!(&held(&log), &expected);
                prop_assert_eq!(latest(&expected), latest(&all));
            }
            let floors = CompactionFloors { superseded: u64::MAX, tombstones: u64::MAX, learn_to: log.end(), topic_bytes: 0 };
            while !compactor.step(&mut log, floors).is_last {}
            let last_tombstone = all.last_key_value().filter(|(_, (_, is_live))| !is_live);
            prop_assert_eq!(held(&log).len(), latest(&all).len() + last_tombstone.iter().len());
        }
    }
}
