//! Groups that Kafka clients run. Their coordinator is the listener's, and their offsets are the
//! topic's usual ones, so lag and eviction need no second account.

use std::collections::{BTreeMap, BTreeSet};

use super::{GroupId, TopicState};
use crate::backend::{AttachmentId, ClientCommit, ClientGroupRequest, ClientMember};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::GroupInfo;
use crate::model::room::{Room, RoomPool};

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

impl TopicState {
    pub(super) fn on_client_group_request(&mut self, name: &Name, request: ClientGroupRequest) {
        match request {
            ClientGroupRequest::Attach { id, member, pool, reply } => {
                reply.send(self.attach(name, id, member, &pool));
            }
            ClientGroupRequest::Detach(id) => self.detach(name, id),
            ClientGroupRequest::Commit { commits, pool, reply } => {
                reply.send(self.commit_for_client(name, commits, &pool));
            }
            ClientGroupRequest::Commits(reply) => {
                let id = self.group_ids.get(name);
                let commit = |partition| self.client_commit(*id?, partition);
                reply.send(Ok(self.all_partitions().map(commit).collect()));
            }
            ClientGroupRequest::ForgetCommits(partitions, reply) => {
                reply.send(self.forget_commits(name, &partitions));
            }
        }
    }

    /// partix has registered the group or joined it, so it is an ordinary one from now on.
    pub(super) fn adopt_group(&mut self, id: GroupId) {
        if let Some(clients) = self.clients_of(id)
            && clients.unregistered.take().is_some()
        {
            self.holdings.set_counts(id, true);
        }
    }

    fn attach(
        &mut self,
        name: &Name,
        attachment: AttachmentId,
        member: ClientMember,
        pool: &RoomPool,
    ) -> Result<(), Error> {
        let id = self.group_for_client(name, "a Kafka client's join", pool)?;
        let Some(clients) = self.clients_of(id) else { return Ok(()) };
        let is_first = !clients.has_members();
        clients.members.insert(attachment, member);
        if is_first {
            let is_new = |it: &u32| self.holdings.committed(id, *it).is_none();
            let uncommitted = BTreeSet::from_iter(self.all_partitions().filter(is_new));
            for &partition in &uncommitted {
                self.holdings.commit(id, partition, self.holdings.bounds(partition).earliest);
            }
            self.clients_of(id).into_iter().for_each(|it| it.uncommitted.extend(&uncommitted));
            self.holdings.set_counts(id, true);
        }
        Ok(())
    }

    fn detach(&mut self, name: &Name, attachment: AttachmentId) {
        let Some(&id) = self.group_ids.get(name) else { return };
        let Some(clients) = self.clients_of(id) else { return };
        if clients.members.remove(&attachment).is_none() || clients.has_members() {
            return;
        }
        let uncommitted = Vec::from_iter(std::mem::take(&mut clients.uncommitted));
        if clients.unregistered.is_some() {
            self.holdings.set_counts(id, false);
            let _ = self.forget_commits(name, &uncommitted);
        }
    }

    fn commit_for_client(
        &mut self,
        name: &Name,
        commits: Vec<(u32, ClientCommit)>,
        pool: &RoomPool,
    ) -> Result<(), Error> {
        commits
            .iter()
            .try_for_each(|(partition, _)| self.partitions(Some(*partition)).map(drop))?;
        let known = self.group_ids.get(name).and_then(|id| self.groups.get(id));
        // A commit that takes the place of one as large needs no room, so running groups go on
        // when the pool is full.
        let more_bytes = |(partition, commit): &(u32, ClientCommit)| {
            let had = known.and_then(|it| it.clients.commits.get(partition));
            (COMMIT_BYTES + commit.note.len()).saturating_sub(had.map_or(0, |it| it.room.amount()))
        };
        let needs = Vec::from_iter(commits.iter().map(more_bytes));
        let mut room = pool.try_take(needs.iter().sum())?;
        let id = self.group_for_client(name, "a Kafka client's commit", pool)?;
        for ((partition, given), need) in commits.into_iter().zip(needs) {
            let cursor = (given.offset.max(0) as u64).min(self.holdings.bounds(partition).end);
            if let Some(clients) = self.clients_of(id) {
                let mut kept = room.split(need);
                kept.add(clients.commits.remove(&partition).map(|it| it.room).unwrap_or_default());
                clients.commits.insert(partition, KeptCommit { given, cursor, room: kept });
                clients.uncommitted.remove(&partition);
            }
            self.set_committed(id, partition, cursor);
        }
        Ok(())
    }

    fn client_commit(&self, id: GroupId, partition: u32) -> Option<ClientCommit> {
        let clients = &self.groups.get(&id)?.clients;
        let cursor = self.holdings.committed(id, partition)?;
        let kept = clients.commits.get(&partition).filter(|kept| kept.cursor == cursor);
        let plain =
            || ClientCommit { offset: cursor as i64, leader_epoch: -1, note: Name::default() };
        let is_commit = clients.unregistered.is_none() || !clients.uncommitted.contains(&partition);
        is_commit.then(|| kept.map_or_else(plain, |kept| kept.given.clone()))
    }

    /// A group that is left with none is gone from this topic.
    fn forget_commits(&mut self, name: &Name, partitions: &[u32]) -> Result<(), Error> {
        self.check_idle(name, "deleting its offsets")?;
        let Some(&id) = self.group_ids.get(name) else { return Ok(()) };
        let partitions = BTreeSet::from_iter(partitions.iter().copied());
        self.holdings.forget_commits(id, &partitions);
        self.clients_of(id)
            .into_iter()
            .for_each(|it| it.commits.retain(|it, _| !partitions.contains(it)));
        if self.all_partitions().all(|it| self.holdings.committed(id, it).is_none()) {
            self.delete_group(name)?;
        }
        Ok(())
    }

    /// Creates the group if it is new, and refuses one that partix consumers are running.
    fn group_for_client(
        &mut self,
        name: &Name,
        operation: &'static str,
        pool: &RoomPool,
    ) -> Result<GroupId, Error> {
        if let Some(&id) = self.group_ids.get(name) {
            let is_free = self.member_count(id) == 0;
            return is_free
                .then_some(id)
                .ok_or_else(|| Error::group_running(self.name(), name, operation));
        }
        let room = pool.try_take(GROUP_BYTES + CURSOR_BYTES * self.spec.partitions as usize)?;
        let id = self.create_group(name)?;
        self.holdings.set_counts(id, false);
        if let Some(clients) = self.clients_of(id) {
            clients.unregistered = Some(room);
        }
        Ok(id)
    }

    fn clients_of(&mut self, id: GroupId) -> Option<&mut ClientSide> {
        self.groups.get_mut(&id).map(|group| &mut group.clients)
    }
}
