//! What is left of groups with no members: their kind, and the count that their next members go on from.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::consumer::Epochs;
use crate::model::Name;

/// Beyond this the oldest is forgotten. If it has offsets, it is then shown as a classic group.
pub(super) const MOST_GROUPS: usize = 10_000;
const MOST_PROTOCOL_CHARS: usize = 100;

/// Kafka removes the groups that have neither members nor offsets this often.
pub(super) const SHOWN_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub(super) enum Remains {
    /// A group that has only had commits from outside has no protocol type.
    Classic {
        protocol_type: Name,
        generation: i32,
    },
    Consumer(Epochs),
}

struct Entry {
    remains: Remains,
    since: Instant,
    turn: u64,
}

#[derive(Default)]
pub(super) struct EmptiedGroups {
    groups: HashMap<Name, Entry>,
    by_turn: BTreeMap<u64, Name>,
    turns: u64,
}

impl Remains {
    pub fn classic(protocol_type: &str, generation: i32) -> Self {
        let protocol_type = protocol_type.chars().take(MOST_PROTOCOL_CHARS).collect();
        Self::Classic { protocol_type, generation }
    }
}

impl EmptiedGroups {
    pub fn insert(&mut self, name: &Name, remains: Remains, now: Instant) {
        self.remove(name);
        if self.groups.len() >= MOST_GROUPS
            && let Some((_, oldest)) = self.by_turn.pop_first()
        {
            self.groups.remove(&oldest);
        }
        self.turns += 1;
        self.by_turn.insert(self.turns, name.clone());
        self.groups.insert(name.clone(), Entry { remains, since: now, turn: self.turns });
    }

    pub fn remove(&mut self, name: &str) {
        self.groups.remove(name).map(|entry| self.by_turn.remove(&entry.turn));
    }

    pub fn get(&self, name: &str) -> Option<&Remains> {
        self.groups.get(name).map(|entry| &entry.remains)
    }

    /// Whether it is shown even if it has no offsets.
    pub fn is_recent(&self, name: &str, now: Instant) -> bool {
        self.groups.get(name).is_some_and(|entry| now < entry.since + SHOWN_FOR)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.groups.keys()
    }
}
