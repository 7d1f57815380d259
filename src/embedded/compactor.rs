//! One partition's compaction. A pass first learns the newest offset of each key that has come since
//! the last, and then goes through the log from its start and removes what those supersede.

use super::log::Log;
use crate::model::chunk::{ReadSize, RecordParts};
use crate::model::fingerprint::{Fingerprint, FingerprintMap};

const STEP: ReadSize = ReadSize { records: 4096, bytes: 256 << 10 };

/// A pass learns no more keys than this, which take about 12 MiB. The rest are for the next.
const MOST_KEYS: usize = 450_000;

/// The offsets below which records may go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CompactionFloors {
    pub superseded: u64,
    pub tombstones: u64,
}

#[derive(Debug, Default)]
pub(super) struct CompactionStep {
    /// The offset and the size of each record that went, in order.
    pub removed: Vec<(u64, usize)>,
    pub is_last: bool,
    /// Whether the pass got as far as it could, but had more keys before it than it could learn.
    pub has_left_keys: bool,
}

#[derive(Default)]
pub(super) struct Compactor {
    /// Below this offset, no key has two records.
    clean_to: u64,
    pass: Option<Pass>,
}

#[derive(Default)]
struct Pass {
    newest: FingerprintMap<u64>,
    learnt_to: u64,
    /// `None` while it is learning.
    removed_to: Option<u64>,
    /// The log's end when it began, so that new records cannot keep it going.
    end: u64,
}

impl Compactor {
    pub fn step(&mut self, log: &mut Log, floors: CompactionFloors) -> CompactionStep {
        let begin = || Pass { learnt_to: self.clean_to, end: log.end(), ..Pass::default() };
        // Taken out, so that a panic ends the pass.
        let mut pass = self.pass.take().unwrap_or_else(begin);
        let mut step = CompactionStep::default();
        match pass.removed_to {
            None => pass.learn(log),
            Some(from) => {
                let floor = floors.superseded.min(pass.learnt_to);
                let reached = log.remove(from, STEP, |offset, record| {
                    let goes = offset < floor && pass.may_go(offset, record, floors);
                    step.removed.extend(goes.then_some((offset, record.stored_size())));
                    goes
                });
                pass.removed_to = reached.filter(|&reached| reached < floor);
                step.is_last = pass.removed_to.is_none();
                if step.is_last {
                    step.has_left_keys = pass.learnt_to < pass.end && floor == pass.learnt_to;
                    self.clean_to = self.clean_to.max(floor);
                }
            }
        }
        self.pass = (!step.is_last).then_some(pass);
        step
    }
}

impl Pass {
    fn learn(&mut self, log: &Log) {
        let runs = log.read(self.learnt_to, STEP);
        for run in &runs {
            let keys = run.parts().map(|record| key_of(&record));
            self.newest.extend(keys.zip(run.offset()..).filter_map(|(key, at)| Some((key?, at))));
        }
        self.learnt_to = runs.last().map_or(self.end.max(self.learnt_to), |last| last.end());
        if self.learnt_to >= self.end || self.newest.len() >= MOST_KEYS {
            self.removed_to = Some(0);
        }
    }

    /// A tombstone goes only after its key's older records, since the pass goes upwards. The last
    /// record stays, so that a log with records never looks empty to a reader that is behind.
    fn may_go(&self, offset: u64, record: &RecordParts<'_>, floors: CompactionFloors) -> bool {
        let is_spent =
            record.value.is_none() && offset < floors.tombstones && offset + 1 < self.end;
        key_of(record).is_some_and(|key| is_spent || self.newest.get(&key) > Some(&offset))
    }
}

/// A record from before the topic was compacted may have none. It stays.
fn key_of(record: &RecordParts<'_>) -> Option<Fingerprint> {
    record.key.map(Fingerprint::of)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::model::chunk::Chunk;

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

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn no_step_changes_a_keys_latest_value_or_passes_its_floor_and_two_passes_leave_one_record_each(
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
                let floors = CompactionFloors { superseded, tombstones: superseded.saturating_sub(further_back) };
                let mut expected = held(&log);
                for (offset, _) in compactor.step(&mut log, floors).removed {
                    let (key, _) = expected.remove(&offset).unwrap();
                    let is_newest = all.range(offset + 1..).all(|(_, later)| later.0 != key);
                    let floor = if is_newest { floors.tombstones } else { superseded };
                    prop_assert!(offset < floor);
                }
                prop_assert_eq!(&held(&log), &expected);
                prop_assert_eq!(latest(&expected), latest(&all));
            }
            let floors = CompactionFloors { superseded: u64::MAX, tombstones: u64::MAX };
            for _ in 0..2 {
                while !compactor.step(&mut log, floors).is_last {}
            }
            let last_tombstone = all.last_key_value().filter(|(_, (_, is_live))| !is_live);
            prop_assert_eq!(held(&log).len(), latest(&all).len() + last_tombstone.iter().len());
        }
    }
}
