//! One group's commits as Kafka's clients gave them, and those that are pending in transactions.

use std::collections::BTreeMap;

use crate::actor::room::Room;
use crate::backend::{ClientCommit, ClientCommits};

/// About what a commit takes beside its note.
const COMMIT_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct CommitBook {
    saved: BTreeMap<u32, SavedCommit>,
    /// By producer and partition.
    pending: BTreeMap<(i64, u32), Written>,
    last_number: u64,
}

/// A commit that has been taken, and has its room.
pub(super) struct Written {
    pub given: ClientCommit,
    /// As on Kafka, the one that was sent last wins, whenever its transaction ends.
    number: u64,
    room: Room,
}

struct SavedCommit {
    written: Written,
    /// Where it put the cursor. If that has moved since, this is out of date.
    cursor: u64,
}

impl CommitBook {
    /// The room that each needs. A commit that takes the place of one as large needs none, so
    /// running groups go on when the pool is full.
    pub fn room_needed(&self, commits: &ClientCommits) -> Vec<usize> {
        let replaced = |partition: u32| match &commits.transaction {
            Some(transaction) => self.pending.get(&(transaction.producer, partition)),
            None => self.saved.get(&partition).map(|it| &it.written),
        };
        let more_bytes = |(partition, commit): &(u32, ClientCommit)| {
            let had = replaced(*partition).map_or(0, |it| it.room.amount());
            (COMMIT_BYTES + commit.note.len()).saturating_sub(had)
        };
        commits.by_partition.iter().map(more_bytes).collect()
    }

    pub fn write(&mut self, given: ClientCommit, room: Room) -> Written {
        self.last_number += 1;
        Written { given, number: self.last_number, room }
    }

    /// Returns whether it is saved, which it is not if one that was sent later is.
    pub fn save(&mut self, partition: u32, mut written: Written, cursor: u64) -> bool {
        if self.saved.get(&partition).is_some_and(|it| it.written.number > written.number) {
            return false;
        }
        written.take_over(self.saved.remove(&partition).map(|it| it.written));
        self.saved.insert(partition, SavedCommit { written, cursor });
        true
    }

    pub fn hold(&mut self, producer: i64, partition: u32, mut written: Written) {
        written.take_over(self.pending.remove(&(producer, partition)));
        self.pending.insert((producer, partition), written);
    }

    pub fn take_pending(&mut self, producer: i64) -> Vec<(u32, Written)> {
        let own = self.pending.extract_if((producer, 0)..=(producer, u32::MAX), |_, _| true);
        own.map(|((_, partition), written)| (partition, written)).collect()
    }

    pub fn pending_partitions(&self) -> impl Iterator<Item = u32> {
        self.pending.keys().map(|&(_, partition)| partition)
    }

    /// The last commit of the partition, if it is what put the cursor there.
    pub fn at(&self, partition: u32, cursor: u64) -> Option<&ClientCommit> {
        self.saved.get(&partition).filter(|it| it.cursor == cursor).map(|it| &it.written.given)
    }

    pub fn forget(&mut self, is_forgotten: impl Fn(&u32) -> bool) {
        self.saved.retain(|partition, _| !is_forgotten(partition));
        self.pending.retain(|(_, partition), _| !is_forgotten(partition));
    }
}

impl Written {
    /// Takes what it lacks from the room of the one that it replaces.
    fn take_over(&mut self, old: Option<Self>) {
        let lacking = (COMMIT_BYTES + self.given.note.len()).saturating_sub(self.room.amount());
        if let Some(Self { mut room, .. }) = old {
            self.room.add(room.split(lacking.min(room.amount())));
        }
    }
}
