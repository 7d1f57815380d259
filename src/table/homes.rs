//! Making sure that each key's records are in one partition, since a log has no order between two.
//!
//! A row knows its partition, and so do the latest removed keys. That leaves the tombstones which a
//! table cannot know of: those that it had no room for, and those that compaction removed before it
//! opened. If one of them was for a row in another partition, the row's key has moved, and adding
//! partitions moves a key only away from where an earlier count put it. A topic that is known not to
//! have grown has had no such count.

use std::collections::BTreeSet;

use super::{Row, Rows};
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
    /// The count that the topic was created with, if that is known.
    first_partitions: Option<u32>,
    /// The partitions from which compaction had removed records when the table opened.
    thinned: BTreeSet<u32>,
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
        let hash = hash_of(key);
        match (partition + 1..=partitions).rfind(|count| hash % count == partition) {
            Some(count) if count == partitions => Self::ByHash,
            Some(_) => Self::ByEarlierCount,
            None => Self::Chosen,
        }
    }
}

impl Homes {
    pub fn new(first_partitions: Option<u32>) -> Self {
        Self { first_partitions, ..Self::default() }
    }

    /// For a record that is about to be applied. `home` is the partition of its key's row.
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
        if home.is_some() || record.is_tombstone() || !self.may_have_moved_keys(partitions) {
            return Ok(());
        }
        if Placement::of(key, partition, partitions) == Placement::Chosen {
            self.are_chosen = true;
        } else if self.may_be_removed(key, partition, partitions, &self.forgotten) {
            return Err(left_behind(topic, key, partition));
        }
        Ok(())
    }

    pub fn note_thinned(&mut self, partitions: BTreeSet<u32>) {
        self.thinned.extend(partitions);
    }

    pub fn note_removed(&mut self, key: &[u8], partition: u32, rows: usize) {
        if self.removed.len() >= rows.max(LEAST_REMOVED) {
            self.forgotten.extend(std::mem::take(&mut self.removed).into_values());
        }
        self.removed.insert(Fingerprint::of(key), partition);
    }

    /// For a table that has just read a compacted topic.
    pub fn check_opened<V>(
        &self,
        topic: &str,
        rows: &Rows<V>,
        partitions: u32,
    ) -> Result<(), Error> {
        if !self.may_have_moved_keys(partitions) {
            return Ok(());
        }
        let is_doubtful = |(key, row): &(&Vec<u8>, &Row<V>)| {
            self.may_be_removed(key, row.partition, partitions, &self.thinned)
        };
        rows.iter()
            .find(is_doubtful)
            .map_or(Ok(()), |(key, row)| Err(left_behind(topic, key, row.partition)))
    }

    fn may_have_moved_keys(&self, partitions: u32) -> bool {
        !self.are_chosen && partitions > self.first_partitions.unwrap_or(1)
    }

    /// Whether the key, which is in `home`, may have had a tombstone in one of the `doubtful` partitions.
    fn may_be_removed(
        &self,
        key: &[u8],
        home: u32,
        partitions: u32,
        doubtful: &BTreeSet<u32>,
    ) -> bool {
        let is_doubtful = |partition| partition != home && doubtful.contains(&partition);
        match self.first_partitions {
            _ if doubtful.is_empty() => false,
            // It may have grown in steps, and the key may have gone away and come back.
            Some(first) => (first..=partitions).map(|count| hash_of(key) % count).any(is_doubtful),
            None => {
                Placement::of(key, home, partitions) != Placement::ByHash
                    && doubtful.iter().copied().any(is_doubtful)
            }
        }
    }

    fn take_removed(&mut self, key: &[u8]) -> Option<u32> {
        if self.removed.is_empty() { None } else { self.removed.remove(&Fingerprint::of(key)) }
    }
}

fn hash_of(key: &[u8]) -> u32 {
    murmur2(key) & 0x7fff_ffff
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
        "key {:?} is in partition {partition} of topic {topic:?} and would hash to another with some \
         count of partitions that the topic may have had, and it may have been removed there; {REMEDY}",
        shown(key)
    );
    Error::invalid("table", reason)
}

fn shown(key: &[u8]) -> String {
    String::from_utf8_lossy(&key[..key.len().min(100)]).into_owned()
}
