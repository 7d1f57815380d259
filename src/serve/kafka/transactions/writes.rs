//! Where one transaction has written, or has said that it will.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Name;
use crate::model::transaction::Marker;

/// About what a name and a partition take in these maps.
const NAME_BYTES: usize = 128;
const PARTITION_BYTES: usize = 16;

/// A transaction that has ended, of which its topics have yet to hear.
pub(super) struct Ending {
    pub marker: Marker,
    pub writes: Writes,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::serve::kafka) enum Place<'a> {
    Partition {
        topic: &'a Name,
        partition: u32,
    },
    Group(&'a Name),
    /// A topic in which a group has offsets pending.
    Offsets {
        group: &'a Name,
        topic: &'a Name,
    },
}

#[derive(Default)]
pub(super) struct Writes {
    partitions: BTreeMap<Name, BTreeSet<u32>>,
    /// The topics of each group's offsets.
    groups: BTreeMap<Name, BTreeSet<Name>>,
    bytes: usize,
}

impl Writes {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has(&self, place: Place<'_>) -> bool {
        match place {
            Place::Partition { topic, partition } => {
                self.partitions.get(topic).is_some_and(|all| all.contains(&partition))
            }
            Place::Group(group) => self.groups.contains_key(group),
            Place::Offsets { group, topic } => {
                self.groups.get(group).is_some_and(|topics| topics.contains(topic))
            }
        }
    }

    /// What adding the place would take.
    pub fn bytes_for(&self, place: Place<'_>) -> usize {
        match place {
            _ if self.has(place) => 0,
            Place::Partition { topic, .. } if self.partitions.contains_key(topic) => {
                PARTITION_BYTES
            }
            Place::Partition { topic: name, .. }
            | Place::Group(name)
            | Place::Offsets { topic: name, .. } => NAME_BYTES + name.len(),
        }
    }

    pub fn add(&mut self, place: Place<'_>) {
        self.bytes += self.bytes_for(place);
        match place {
            Place::Partition { topic, partition } => {
                self.partitions.entry(topic.clone()).or_default().insert(partition);
            }
            Place::Group(group) => _ = self.groups.entry(group.clone()).or_default(),
            Place::Offsets { group, topic } => {
                self.groups.entry(group.clone()).or_default().insert(topic.clone());
            }
        }
    }

    pub fn partitions(&self) -> &BTreeMap<Name, BTreeSet<u32>> {
        &self.partitions
    }

    /// Each group, with each topic in which it has offsets pending.
    pub fn commits(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.groups.iter().flat_map(|(group, topics)| topics.iter().map(move |it| (group, it)))
    }
}
