//! Making sure that each key's records are in one partition, since a log has no order between two.
//!
//! A row knows its partition, and so do the latest removed keys. That leaves the tombstones which a
//! table cannot know of: those that it had no room for, and those that compaction removed before it
//! opened. If one of them was for a row in another partition, the row's key has moved, and adding
//! partitions moves a key only away from where an earlier count put it.

use std::collections::BTreeSet;

use super::Rows;
use crate::model::error::Error;
use crate::model::fingerprint::{Fingerprint, FingerprintMap};
use crate::model::partitioner::murmur2;
use crate::model::record::Record;

/// It remembers this many removed keys, or as many as the table has rows.
const LEAST_REMOVED: usize = 14_000;

const REMEDY: &str = "copy the topic into one whose partition count stays, or, if the order of a \
                      key's records does not matter, build the table with allow_moved_keys()";

#[derive(Default)]
pub(super) struct Homes {
    removed: FingerprintMap<u32>,
    /// The partitions whose removed keys it has had to let go.
    forgotten: BTreeSet<u32>,
    /// Whether a key was where no count puts it. Then keys move only if their publisher moves them.
    are_chosen: bool,
}

/// A key's partition, beside its hash.
#[derive(Debug, PartialEq, Eq)]
enum Placement {
    ByHash,
    ByEarlierCount,
    Chosen,
}

impl Placement {
    fn of(key: &[u8], partition: u32, partitions: u32) -> Self {
        let hash = murmur2(key) & 0x7fff_ffff;
        match (partition + 1..=partitions).rfind(|count| hash % count == partition) {
            Some(count) if count == partitions => Self::ByHash,
            Some(_) => Self::ByEarlierCount,
            None => Self::Chosen,
        }
    }
}

impl Homes {
    /// For a record that is about to be applied. `home` is the partition of its key's row.
    #[inline]
    pub fn admit(
        &mut self,
        topic: &str,
        record: &Record,
        home: Option<u32>,
        partitions: u32,
    ) -> Result<(), Error> {
        let (key, partition) = (record.key().unwrap_or_default(), record.partition());
        let last_home = home.or_else(|| self.take_removed(key));
        if let Some(other) = last_home.filter(|&it| it != partition) {
            return Err(in_two_partitions(topic, key, [other, partition]));
        }
        if home.is_some() || record.is_tombstone() || self.are_chosen || partitions == 1 {
            return Ok(());
        }
        match Placement::of(key, partition, partitions) {
            Placement::ByEarlierCount if self.forgotten.iter().any(|&it| it != partition) => {
                return Err(left_behind(topic, key, partition));
            }
            Placement::ByEarlierCount | Placement::ByHash => {}
            Placement::Chosen => self.are_chosen = true,
        }
        Ok(())
    }

    pub fn note_removed(&mut self, key: &[u8], partition: u32, rows: usize) {
        if self.removed.len() >= rows.max(LEAST_REMOVED) {
            self.forgotten.extend(std::mem::take(&mut self.removed).into_values());
        }
        self.removed.insert(Fingerprint::of(key), partition);
    }

    /// For a table that has just read a compacted topic. `holes` has, for each partition, how many
    /// of its offsets had no record.
    pub fn check_opened<V>(&self, topic: &str, rows: &Rows<V>, holes: &[u64]) -> Result<(), Error> {
        let thinned = Vec::from_iter((0..).zip(holes).filter(|it| *it.1 > 0).map(|it| it.0));
        if self.are_chosen || thinned.is_empty() {
            return Ok(());
        }
        for (key, row) in rows.iter().filter(|(_, row)| thinned != [row.partition]) {
            if Placement::of(key, row.partition, holes.len() as u32) != Placement::ByHash {
                return Err(left_behind(topic, key, row.partition));
            }
        }
        Ok(())
    }

    fn take_removed(&mut self, key: &[u8]) -> Option<u32> {
        if self.removed.is_empty() { None } else { self.removed.remove(&Fingerprint::of(key)) }
    }
}

#[cold]
fn in_two_partitions(topic: &str, key: &[u8], mut partitions: [u32; 2]) -> Error {
    partitions.sort_unstable();
    let ([first, second], key) = (partitions, shown(key));
    let reason = format!(
        "key {key:?} is in partitions {first} and {second} of topic {topic:?}, as after partitions \
         are added, and nothing says which of its records is the newest; {REMEDY}"
    );
    Error::invalid("table", reason)
}

#[cold]
fn left_behind(topic: &str, key: &[u8], partition: u32) -> Error {
    let reason = format!(
        "key {:?} is in partition {partition} of topic {topic:?} and hashes to another, as after \
         partitions are added, and it may have been removed there; {REMEDY}",
        shown(key)
    );
    Error::invalid("table", reason)
}

fn shown(key: &[u8]) -> String {
    String::from_utf8_lossy(&key[..key.len().min(100)]).into_owned()
}
