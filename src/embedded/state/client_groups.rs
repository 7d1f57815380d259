//! Groups that Kafka clients run. Their coordinator is the listener's, and their offsets are the
//! topic's usual ones, so lag and eviction need no second account.

use std::collections::{BTreeMap, BTreeSet};

use super::GroupId;
use super::groups::Groups;
use super::topic_log::TopicLog;
use crate::actor::room::{Room, RoomPool};
use crate::backend::{AttachmentId, ClientCommit, ClientGroupRequest, ClientMember};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::GroupInfo;

/// About what a group, each partition of it, and a commit take beside its note.
const GROUP_BYTES: usize = 1024;
const CURSOR_BYTES: usize = 64;
const COMMIT_BYTES: usize = 96;

/// What a group has for Kafka clients. It is empty for most groups.
#[derive(Default)]
pub(super) struct ClientSide {
    members: BTreeMap<AttachmentId, ClientMember>,
    /// Set while only clients have used the group. It then holds records back only while it has members.
    unregistered: Option<Room>,
    /// Partitions whose cursor is no commit, but keeps records for the members.
    uncommitted: BTreeSet<u32>,
    commits: BTreeMap<u32, KeptCommit>,
}

struct KeptCommit {
    given: ClientCommit,
    /// Where it put the cursor. If that has moved since, this is out of date.
    cursor: u64,
    room: Room,
}

impl ClientSide {
    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Makes it an ordinary group. Returns whether only clients had used it.
    pub fn register(&mut self) -> bool {
        self.unregistered.take().is_some()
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
            ClientGroupRequest::Commit { commits, pool, reply } => {
                reply.send(self.commit(commits, &pool));
            }
            ClientGroupRequest::Commits(reply) => {
                let id = self.groups.id(self.name);
                let commit = |partition| self.last_commit(id?, partition);
                reply.send(Ok(self.log.all_partitions().map(commit).collect()));
            }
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
            self.log.holdings_mut().set_counts(id, true);
        }
        Ok(())
    }

    fn detach(&mut self, attachment: AttachmentId) {
        let Some(id) = self.groups.id(self.name) else { return };
        let Some(clients) = self.groups.clients_mut(id) else { return };
        if clients.members.remove(&attachment).is_none() || clients.has_members() {
            return;
        }
        let uncommitted = Vec::from_iter(std::mem::take(&mut clients.uncommitted));
        if clients.unregistered.is_some() {
            self.log.holdings_mut().set_counts(id, false);
            let _ = self.forget_commits(&uncommitted);
        }
    }

    fn commit(&mut self, commits: Vec<(u32, ClientCommit)>, pool: &RoomPool) -> Result<(), Error> {
        for &(partition, _) in &commits {
            self.log.partitions(Some(partition))?;
        }
        let known = self.groups.id(self.name).and_then(|id| self.groups.clients(id));
        // A commit that takes the place of one as large needs no room, so running groups go on
        // when the pool is full.
        let more_bytes = |(partition, commit): &(u32, ClientCommit)| {
            let had = known.and_then(|it| it.commits.get(partition));
            (COMMIT_BYTES + commit.note.len()).saturating_sub(had.map_or(0, |it| it.room.amount()))
        };
        let needs = Vec::from_iter(commits.iter().map(more_bytes));
        let mut room = pool.try_take(needs.iter().sum())?;
        let id = self.open("a Kafka client's commit", pool)?;
        for ((partition, given), need) in commits.into_iter().zip(needs) {
            let cursor = (given.offset.max(0) as u64).min(self.log.bounds(partition).end);
            if let Some(clients) = self.groups.clients_mut(id) {
                let mut kept = room.split(need);
                kept.add(clients.commits.remove(&partition).map(|it| it.room).unwrap_or_default());
                clients.commits.insert(partition, KeptCommit { given, cursor, room: kept });
                clients.uncommitted.remove(&partition);
            }
            self.groups.commit_by_hand(self.log, id, partition, cursor);
        }
        Ok(())
    }

    fn last_commit(&self, id: GroupId, partition: u32) -> Option<ClientCommit> {
        let clients = self.groups.clients(id)?;
        let cursor = self.log.holdings().committed(id, partition)?;
        let kept = clients.commits.get(&partition).filter(|kept| kept.cursor == cursor);
        let plain =
            || ClientCommit { offset: cursor as i64, leader_epoch: -1, note: Name::default() };
        let is_commit = clients.unregistered.is_none() || !clients.uncommitted.contains(&partition);
        is_commit.then(|| kept.map_or_else(plain, |kept| kept.given.clone()))
    }

    /// A group that is left with none is gone from this topic.
    fn forget_commits(&mut self, partitions: &[u32]) -> Result<(), Error> {
        self.groups.check_idle(self.log, self.name, "deleting its offsets")?;
        let Some(id) = self.groups.id(self.name) else { return Ok(()) };
        let partitions = BTreeSet::from_iter(partitions.iter().copied());
        self.log.holdings_mut().forget_commits(id, &partitions);
        if let Some(clients) = self.groups.clients_mut(id) {
            clients.commits.retain(|partition, _| !partitions.contains(partition));
        }
        if self.log.all_partitions().all(|it| self.log.holdings().committed(id, it).is_none()) {
            self.groups.delete(self.log, self.name)?;
        }
        Ok(())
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
        self.log.holdings_mut().set_counts(id, false);
        if let Some(clients) = self.groups.clients_mut(id) {
            clients.unregistered = Some(room);
        }
        Ok(id)
    }
}
