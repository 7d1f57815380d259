//! How far each open table has read a topic.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::position::PinId;

pub(super) struct Pins {
    /// For each, the offset in each partition from which nothing may go.
    offsets: BTreeMap<PinId, Vec<u64>>,
    /// An index of those for each partition, so that no read has to look at every table.
    rankings: Vec<BTreeSet<(u64, PinId)>>,
}

impl Pins {
    pub fn new(partitions: u32) -> Self {
        Self { offsets: BTreeMap::new(), rankings: vec![BTreeSet::new(); partitions as usize] }
    }

    /// `offsets` has one for each partition.
    pub fn add(&mut self, pin: PinId, offsets: Vec<u64>) {
        self.remove(pin);
        for (ranking, &offset) in self.rankings.iter_mut().zip(&offsets) {
            ranking.insert((offset, pin));
        }
        self.offsets.insert(pin, offsets);
    }

    /// Returns whether that has changed the partition's floor.
    pub fn set(&mut self, pin: PinId, partition: u32, offset: u64) -> bool {
        let floor = self.floor(partition);
        let Some(offsets) = self.offsets.get_mut(&pin) else { return false };
        let old = std::mem::replace(&mut offsets[partition as usize], offset);
        if old != offset {
            let ranking = &mut self.rankings[partition as usize];
            ranking.remove(&(old, pin));
            ranking.insert((offset, pin));
        }
        self.floor(partition) != floor
    }

    pub fn remove(&mut self, pin: PinId) {
        let offsets = self.offsets.remove(&pin).unwrap_or_default();
        for (ranking, offset) in self.rankings.iter_mut().zip(offsets) {
            ranking.remove(&(offset, pin));
        }
    }

    /// The offset below which every table has read.
    pub fn floor(&self, partition: u32) -> u64 {
        self.rankings[partition as usize].first().map_or(u64::MAX, |&(offset, _)| offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partitions_floor_moves_only_with_the_last_of_its_slowest_tables() {
        let (mut pins, [first, second]) = (Pins::new(2), [(); 2].map(|()| PinId::new()));
        [first, second].into_iter().for_each(|pin| pins.add(pin, vec![0, 3]));
        assert_eq!([pins.set(first, 0, 9), pins.set(second, 0, 5)], [false, true]);
        assert_eq!([pins.floor(0), pins.floor(1)], [5, 3]);
        pins.remove(second);
        assert!(!pins.set(second, 0, 1));
        assert_eq!(pins.floor(0), 9);
    }
}
