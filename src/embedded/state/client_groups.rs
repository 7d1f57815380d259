//! Groups that Kafka clients run. Their coordinator is the listener's, and their offsets are the
//! topic's usual ones, so lag and eviction need no second account.

use std::collections::{BTreeMap, BTreeSet};

use super::GroupId;
use super::client_commits::{CommitBook, Written};
use super::cursors::Counts;
use super::groups::Groups;
use super::topic_log::TopicLog;
use crate::actor::room::{Room, RoomPool};
use crate::backend::{
    AttachmentId, ClientCommit, ClientCommits, ClientGroupRequest, ClientMember, CommitStatus,
};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::GroupInfo;
use crate::model::transaction::{Marker, Outcome, Transaction};

/// About what a group, and each partition of it, take.
const GROUP_BYTES: usize = 1024;
const CURSOR_BYTES: usize = 64;

/// What a group has for Kafka clients. It is empty for most groups.
#[derive(Default)]
pub(super) struct ClientSide {
    members: BTreeMap<AttachmentId, ClientMember>,
    /// Set while only clients have used the group. It then frees records only while it has members.
    unregistered: Option<Room>,
    /// Partitions whose cursor is no commit, but keeps records for the members.
    uncommitted: BTreeSet<u32>,
    commits: CommitBook,
}

impl ClientSide {
    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether clients may be about to move its offsets.
    pub fn is_in_use(&self) -> bool {
        self.has_members() || self.commits.pending_partitions().next().is_some()
    }

    /// Makes it an ordinary group. Returns whether only clients had used it.
    pub fn register(&mut self) -> bool {
        self.unregistered.take().is_some()
    }

    pub fn note_commit(&mut self, partition: u32) {
        self.uncommitted.remove(&partition);
    }

    pub fn add_members_to(&self, info: &mut GroupInfo) {
        for ClientMember { name, partitions } in self.members.values() {
            info.members.push(name.to_string());
            for &partition in partitions {
                if let Some(cursor) = info.partitions.get_mut(partition as usize) {
                    cursor.owner = Some(name.to_string());
                }
            }
        }
    }
}

/// The group that a Kafka client names, which may not exist.
pub(super) struct ClientGroup<'a> {
    groups: &'a mut Groups,
    log: &'a mut TopicLog,
    name: &'a Name,
}

impl<'a> ClientGroup<'a> {
    pub fn new(groups: &'a mut Groups, log: &'a mut TopicLog, name: &'a Name) -> Self {
        Self { groups, log, name }
    }

    pub fn answer(mut self, request: ClientGroupRequest) {
        match request {
            ClientGroupRequest::Attach { id, member, pool, reply } => {
                reply.send(self.attach(id, member, &pool));
            }
            ClientGroupRequest::Detach(id) => self.detach(id),
            ClientGroupRequest::Commit { commits, reply } => reply.send(self.commit(commits)),
            ClientGroupRequest::EndTransaction(marker, reply) => {
                self.end_transaction(marker);
                reply.send(Ok(()));
            }
            ClientGroupRequest::Commits(reply) => reply.send(Ok(self.statuses())),
            ClientGroupRequest::ForgetCommits(partitions, reply) => {
                reply.send(self.forget_commits(&partitions));
            }
        }
    }

    fn attach(
        &mut self,
        attachment: AttachmentId,
        member: ClientMember,
        pool: &RoomPool,
    ) -> Result<(), Error> {
        let id = self.open("a Kafka client's join", pool)?;
        let Some(clients) = self.groups.clients_mut(id) else { return Ok(()) };
        let is_first = !clients.has_members();
        clients.members.insert(attachment, member);
        if is_first {
            let is_new = |it: &u32| self.log.holdings().committed(id, *it).is_none();
            let uncommitted = BTreeSet::from_iter(self.log.all_partitions().filter(is_new));
            for &partition in &uncommitted {
                let earliest = self.log.bounds(partition).earliest;
                self.log.holdings_mut().commit(id, partition, earliest);
            }
            if let Some(clients) = self.groups.clients_mut(id) {
                clients.uncommitted.extend(uncommitted);
            }
            if self.counts_while_away() == Counts::OnlyToKeep {
                self.log.holdings_mut().set_counts(id, Counts::Fully);
            }
        }
        Ok(())
    }

    fn detach(&mut self, attachment: AttachmentId) {
        let Some(id) = self.groups.id(self.name) else { return };
        let Some(clients) = self.groups.clients_mut(id) else { return };
        if clients.members.remove(&attachment).is_none() || clients.has_members() {
            return;
        }
        if clients.unregistered.is_none() {
            return clients.uncommitted.clear();
        }
        let counts = self.counts_while_away();
        self.log.holdings_mut().set_counts(id, counts);
        let _ = self.delete_if_unused(id);
    }

    /// On a topic that a client made, Kafka's settings alone say which records stay, with members too.
    fn counts_while_away(&self) -> Counts {
        if self.log.is_made_by_client() { Counts::NotAtAll } else { Counts::OnlyToKeep }
    }

    fn commit(&mut self, commits: ClientCommits) -> Result<(), Error> {
        commits.transaction.as_ref().map_or(Ok(()), Transaction::check_open)?;
        for &(partition, _) in &commits.by_partition {
            self.log.partitions(Some(partition))?;
        }
        let needs = match self.groups.id(self.name).and_then(|id| self.groups.clients(id)) {
            Some(known) => known.commits.room_needed(&commits),
            None => CommitBook::default().room_needed(&commits),
        };
        let mut room = commits.pool.try_take(needs.iter().sum())?;
        let id = self.open("a Kafka client's commit", &commits.pool)?;
        for ((partition, given), need) in commits.by_partition.into_iter().zip(needs) {
            let Some(clients) = self.groups.clients_mut(id) else { break };
            let written = clients.commits.write(given, room.split(need));
            match &commits.transaction {
                Some(transaction) => clients.commits.hold(transaction.producer, partition, written),
                None => self.save(id, partition, written),
            }
        }
        Ok(())
    }

    fn end_transaction(&mut self, marker: Marker) {
        let Some(id) = self.groups.id(self.name) else { return };
        let Some(clients) = self.groups.clients_mut(id) else { return };
        let pending = clients.commits.take_pending(marker.producer);
        if marker.outcome == Outcome::Committed {
            pending.into_iter().for_each(|(partition, it)| self.save(id, partition, it));
        }
    }

    fn save(&mut self, id: GroupId, partition: u32, written: Written) {
        let cursor = (written.given.offset.max(0) as u64).min(self.log.bounds(partition).end);
        if let Some(clients) = self.groups.clients_mut(id)
            && clients.commits.save(partition, written, cursor)
        {
            clients.note_commit(partition);
            self.groups.commit_by_hand(self.log, id, partition, cursor);
        }
    }

    /// One for each partition.
    fn statuses(&self) -> Vec<CommitStatus> {
        let id = self.groups.id(self.name);
        let status = |partition| CommitStatus {
            last: id.and_then(|id| self.last_commit(id, partition)),
            is_pending: false,
        };
        let mut statuses = Vec::from_iter(self.log.all_partitions().map(status));
        if let Some(clients) = id.and_then(|id| self.groups.clients(id)) {
            for partition in clients.commits.pending_partitions() {
                statuses[partition as usize].is_pending = true;
            }
        }
        statuses
    }

    fn last_commit(&self, id: GroupId, partition: u32) -> Option<ClientCommit> {
        let clients = self.groups.clients(id)?;
        let cursor = self.log.holdings().committed(id, partition)?;
        let kept = clients.commits.at(partition, cursor);
        let plain =
            || ClientCommit { offset: cursor as i64, leader_epoch: -1, note: Name::default() };
        let is_commit = clients.unregistered.is_none() || !clients.uncommitted.contains(&partition);
        is_commit.then(|| kept.cloned().unwrap_or_else(plain))
    }

    fn forget_commits(&mut self, partitions: &[u32]) -> Result<(), Error> {
        let Some(id) = self.groups.id(self.name) else { return Ok(()) };
        let operation = "deleting its offsets";
        self.groups.check_no_consumers(self.log, self.name, operation)?;
        let Some(clients) = self.groups.clients_mut(id).filter(|it| !it.has_members()) else {
            return Err(Error::group_running(self.log.name(), self.name, operation));
        };
        let partitions = BTreeSet::from_iter(partitions.iter().copied());
        clients.commits.forget(|partition| partitions.contains(partition));
        self.log.holdings_mut().forget_commits(id, &partitions);
        self.delete_if_unused(id)
    }

    /// A group that is left with no commit is gone from this topic.
    fn delete_if_unused(&mut self, id: GroupId) -> Result<(), Error> {
        if self.log.all_partitions().any(|partition| self.last_commit(id, partition).is_some()) {
            return Ok(());
        }
        let Some(clients) = self.groups.clients_mut(id) else { return Ok(()) };
        let (uncommitted, is_in_use) =
            (std::mem::take(&mut clients.uncommitted), clients.is_in_use());
        self.log.holdings_mut().forget_commits(id, &uncommitted);
        if is_in_use { Ok(()) } else { self.groups.delete(self.log, self.name) }
    }

    /// Creates the group if it is new, and refuses one that partix consumers are running.
    fn open(&mut self, operation: &'static str, pool: &RoomPool) -> Result<GroupId, Error> {
        self.groups.check_no_consumers(self.log, self.name, operation)?;
        if let Some(id) = self.groups.id(self.name) {
            return Ok(id);
        }
        let room =
            pool.try_take(GROUP_BYTES + CURSOR_BYTES * self.log.spec().partitions as usize)?;
        let id = self.groups.open(self.log, self.name)?;
        let counts = self.counts_while_away();
        self.log.holdings_mut().set_counts(id, counts);
        if let Some(clients) = self.groups.clients_mut(id) {
            clients.unregistered = Some(room);
        }
        Ok(id)
    }
}
