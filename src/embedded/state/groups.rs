//! Requests about a topic's groups. A request that is refused changes nothing.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::client_groups::ClientSide;
use super::reads::Located;
use super::{CountedMember, Effect, GroupId, TopicState};
use crate::actor::{Reply, SortedWaiters};
use crate::backend::GroupRequest;
use crate::embedded::crash_point;
use crate::lease::{Fence, JoinRequest, Source};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::{Gap, Place};
use crate::model::limits::within;
use crate::model::position::{SeekTarget, Starts};
use crate::model::record::Records;
use crate::model::report::{CursorInfo, GroupInfo};
use crate::model::time::Now;

/// Partitions, each with the offset that it must be committed up to.
type Targets = VecDeque<(u32, u64)>;

/// What the state knows of a group besides its offsets.
pub(super) struct GroupState {
    pub name: Name,
    members: CountedMember,
    pub clients: ClientSide,
    /// Where each partition began when the group first read any by hand. It holds no records back
    /// where it has not read, so this is what shows that it has missed some.
    first_offsets: Vec<u64>,
    /// The gaps that were saved with its commits.
    untold: BTreeMap<u32, Gap>,
    /// The fence of each partition's latest lease.
    fences: BTreeMap<u32, Fence>,
    /// Each waits under the first of its targets that is not reached.
    commit_waits: SortedWaiters<(u32, u64), Targets, ()>,
}

impl GroupState {
    fn member_count(&self) -> usize {
        Arc::strong_count(&self.members) - 1
    }
}

impl TopicState {
    pub(super) fn on_group_request(
        &mut self,
        name: Name,
        request: GroupRequest,
        partitions: Range<u32>,
        now: &Now,
    ) {
        let id = self.group_ids.get(&name).copied();
        match request {
            GroupRequest::Describe { must_exist: true, .. } | GroupRequest::Seek { .. }
                if id.is_none() =>
            {
                request.fail(Error::unknown_group(self.name(), &name));
            }
            GroupRequest::Register { hold_back, reply } => {
                reply.send(self.register(&name, hold_back).map(|_| id.is_none()));
            }
            GroupRequest::Describe { reply, .. } => {
                let info = self.describe_group(&name, id);
                match id.filter(|&id| self.member_count(id) > 0) {
                    Some(group) => {
                        self.effects.push_back(Effect::DescribeMembers { group, info, reply })
                    }
                    None => reply.send(Ok(info)),
                }
            }
            GroupRequest::Consume(options, reply) => self.consume(&name, options, reply, now),
            GroupRequest::Poll(options, reply) => match self.use_group_to_read(&name, partitions) {
                Ok(id) => {
                    let Place { offset, untold } = self.saved_place(id, options.partition);
                    self.read(offset, options, Some(id), telling(untold, reply), now);
                }
                Err(error) => reply.fail(error),
            },
            GroupRequest::Commit { partition, offset, from, reply } => {
                reply.send(self.commit(&name, partition, offset, from));
            }
            GroupRequest::AwaitCommit(record, reply) => match id {
                Some(id) => self.await_commits(
                    id,
                    [(record.partition(), record.offset() + 1)].into(),
                    reply,
                ),
                None => reply.fail(Error::unknown_group(self.name(), &name)),
            },
            GroupRequest::Committed(partition, reply) => {
                reply.send(Ok(self.position(id, partition)))
            }
            GroupRequest::Seek { to, reply, .. } => self.seek(name, to, partitions, reply),
            GroupRequest::Join(joining, reply) => self.join(name, joining, reply),
        }
    }

    pub(super) fn describe_group(&self, name: &str, id: Option<GroupId>) -> GroupInfo {
        let cursor =
            |it| CursorInfo::new(it, Some(self.position(id, it)), self.holdings.bounds(it));
        let mut info = GroupInfo {
            topic: self.name().to_string(),
            group: name.into(),
            members: Vec::new(),
            static_ids: Vec::new(),
            partitions: self.all_partitions().map(cursor).collect(),
        };
        id.and_then(|id| self.groups.get(&id)).inspect(|it| it.clients.add_members_to(&mut info));
        info
    }

    pub(super) fn delete_group(&mut self, name: &str) -> Result<(), Error> {
        let unknown = Error::unknown_group(self.name(), name);
        self.check_idle(name, "DeleteGroup")?;
        let id = self.group_ids.remove(name).ok_or_else(|| unknown.clone())?;
        self.holdings.remove_group(id);
        self.close_group(id, unknown);
        tracing::info!(topic = self.name().as_str(), group = name, "group deleted");
        Ok(())
    }

    pub(super) fn close_groups(&mut self, error: &Error) {
        while let Some(&id) = self.groups.keys().next() {
            self.close_group(id, error.clone());
        }
    }

    pub(super) fn open_leases(&mut self, id: GroupId, leases: Vec<(u32, Fence)>) -> Vec<Place> {
        let places = leases.iter().map(|&(partition, _)| self.saved_place(id, partition)).collect();
        self.groups.entry(id).and_modify(|group| group.fences.extend(leases));
        places
    }

    pub(super) fn set_committed(&mut self, id: GroupId, partition: u32, place: impl Into<Place>) {
        let Place { offset, untold } = place.into();
        if let Some(group) = self.groups.get_mut(&id) {
            match untold.is_empty() {
                true => group.untold.remove(&partition),
                false => group.untold.insert(partition, untold),
            };
        }
        self.holdings.commit(id, partition, offset);
        let reached = (partition, 0)..=(partition, offset);
        while let Some(group) = self.groups.get_mut(&id)
            && let Some((targets, reply)) = group.commit_waits.pop_in(reached.clone())
        {
            self.await_commits(id, targets, reply);
        }
    }

    /// A target that is reached goes to the back and not away, since a seek can undo it.
    pub(super) fn await_commits(&mut self, id: GroupId, mut targets: Targets, reply: Reply<()>) {
        let is_ahead =
            |&(partition, offset): &(u32, u64)| offset > self.position(Some(id), partition);
        let Some(nth) = targets.iter().position(is_ahead) else { return reply.send(Ok(())) };
        targets.rotate_left(nth);
        if let Some(group) = self.groups.get_mut(&id) {
            group.commit_waits.push(targets[0], targets, reply);
        }
    }

    pub(super) fn move_group(
        &mut self,
        name: &Name,
        partitions: Range<u32>,
        offsets: Vec<u64>,
    ) -> Result<(), Error> {
        self.check_no_clients(name, "Seek, while they are Kafka clients,")?;
        let id = self.use_group(name, 0..0)?;
        if self.member_count(id) > 0 {
            self.effects.push_back(Effect::Fenced { group: id, partitions: partitions.clone() });
        }
        for (partition, offset) in partitions.clone().zip(&offsets) {
            let bounds = self.holdings.bounds(partition);
            let offset = bounds.earliest.max(*offset);
            self.groups[&id].fences.get(&partition).inspect(|fence| fence.raise());
            crash_point("in the middle of a seek");
            self.set_committed(id, partition, offset);
            self.effects.push_back(Effect::Redirect {
                partition,
                group: id,
                offset,
                end: bounds.end,
            });
        }
        let (topic, group) = (self.name().as_str(), name.as_str());
        for (partition, offset) in partitions.zip(offsets) {
            tracing::info!(topic, group, partition, offset, "group moved");
        }
        Ok(())
    }

    /// A panic may have come between a commit and the answer to those who wait for it.
    pub(super) fn recover_groups(&mut self) {
        let mut waits = Vec::new();
        for (&id, group) in &mut self.groups {
            waits.extend(group.commit_waits.take(|_| true).map(|wait| (id, wait)));
        }
        for (id, (targets, reply)) in waits {
            self.await_commits(id, targets, reply);
        }
    }

    /// Where a group reads next: where it is known to be, or else at the earliest record.
    fn position(&self, id: Option<GroupId>, partition: u32) -> u64 {
        let committed = id.and_then(|id| self.holdings.committed(id, partition));
        let known = committed.or_else(|| self.first_offset(id, partition));
        known.unwrap_or_else(|| self.holdings.bounds(partition).earliest)
    }

    fn first_offset(&self, id: Option<GroupId>, partition: u32) -> Option<u64> {
        self.groups.get(&id?)?.first_offsets.get(partition as usize).copied()
    }

    fn saved_place(&self, id: GroupId, partition: u32) -> Place {
        let untold = self.groups.get(&id).and_then(|group| group.untold.get(&partition));
        Place {
            offset: self.position(Some(id), partition),
            untold: untold.copied().unwrap_or_default(),
        }
    }

    pub(super) fn member_count(&self, id: GroupId) -> usize {
        self.groups.get(&id).map_or(0, GroupState::member_count)
    }

    /// Kafka clients cannot be told to give way, as partix's own consumers can.
    fn check_no_clients(&self, name: &str, operation: &'static str) -> Result<(), Error> {
        match self.group_ids.get(name).and_then(|id| self.groups.get(id)) {
            Some(group) if group.clients.has_members() => {
                Err(Error::group_running(self.name(), name, operation))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_idle(&self, name: &str, operation: &'static str) -> Result<(), Error> {
        self.check_no_clients(name, operation)?;
        match self.group_ids.get(name).map_or(0, |&id| self.member_count(id)) {
            0 => Ok(()),
            _ => Err(Error::group_running(self.name(), name, operation)),
        }
    }

    /// Creates the group if it is new, and makes it count on `partitions`.
    fn use_group(&mut self, name: &Name, partitions: Range<u32>) -> Result<GroupId, Error> {
        self.use_group_from(name, partitions, &Starts::default())
    }

    fn use_group_to_read(&mut self, name: &Name, partitions: Range<u32>) -> Result<GroupId, Error> {
        let id = self.use_group(name, partitions)?;
        let earliest = self.all_partitions().map(|it| self.holdings.bounds(it).earliest);
        if let Some(group) = self.groups.get_mut(&id).filter(|it| it.first_offsets.is_empty()) {
            group.first_offsets = earliest.collect();
        }
        Ok(id)
    }

    fn use_group_from(
        &mut self,
        name: &Name,
        partitions: Range<u32>,
        starts: &Starts,
    ) -> Result<GroupId, Error> {
        let known = self.group_ids.get(name).copied();
        let is_new = |it: &u32| known.and_then(|id| self.holdings.committed(id, *it)).is_none();
        let start = |it| {
            let chosen = || starts.in_partition(self.name(), it, self.holdings.bounds(it));
            Ok((it, self.first_offset(known, it).map_or_else(chosen, Ok)?))
        };
        let new = partitions.filter(is_new).map(start).collect::<Result<Vec<_>, Error>>()?;
        let id = known.map_or_else(|| self.create_group(name), Ok)?;
        new.into_iter().for_each(|(partition, start)| self.holdings.commit(id, partition, start));
        Ok(id)
    }

    pub(super) fn create_group(&mut self, name: &Name) -> Result<GroupId, Error> {
        within("the number of groups", self.groups.len() + 1, 0..=self.most_groups)?;
        let group = GroupState {
            name: name.clone(),
            members: Arc::default(),
            clients: ClientSide::default(),
            first_offsets: Vec::new(),
            untold: BTreeMap::new(),
            fences: BTreeMap::new(),
            commit_waits: SortedWaiters::new("callers waiting for this group to catch up"),
        };
        let id = self.holdings.add_group();
        self.groups.insert(id, group);
        self.group_ids.insert(name.clone(), id);
        tracing::info!(topic = self.name().as_str(), group = name.as_str(), "group created");
        Ok(id)
    }

    fn close_group(&mut self, id: GroupId, error: Error) {
        let Some(mut group) = self.groups.remove(&id) else { return };
        group.fences.values().for_each(Fence::raise);
        self.effects.push_back(Effect::CloseGroup { group: id, error: error.clone() });
        group.commit_waits.take(|_| true).for_each(|(_, reply)| reply.fail(error.clone()));
    }

    fn register(&mut self, name: &Name, hold_back: Option<bool>) -> Result<GroupId, Error> {
        let id = self.use_group(name, self.all_partitions())?;
        self.adopt_group(id);
        if let Some(holds_back) = hold_back {
            self.holdings.set_holds_back(id, holds_back);
        }
        Ok(id)
    }

    /// The cursor moves in the same step as the read is decided, so no two get the same records.
    fn consume(&mut self, name: &Name, options: ReadOptions, reply: Reply<Records>, now: &Now) {
        let partition = options.partition;
        let idle = self.check_idle(name, "Consume");
        let id = match idle.and_then(|()| self.use_group_to_read(name, partition..partition + 1)) {
            Ok(id) => id,
            Err(error) => return reply.fail(error),
        };
        if reply.is_abandoned() {
            return;
        }
        let Place { offset, untold } = self.saved_place(id, partition);
        let (bounds, reply) = (self.holdings.bounds(partition), telling(untold, reply));
        // Only the partition knows where compaction has left holes.
        if self.compaction.is_some() {
            let (inner, read) = Reply::channel();
            self.read(offset, options, None, inner, now);
            return self.effects.push_back(Effect::CommitRead {
                group: id,
                partition,
                read,
                reply,
            });
        }
        let next = offset.max(bounds.earliest).saturating_add(options.size.records as u64);
        let next = next.min(bounds.end);
        self.read(offset, options, None, reply.via(move |read: Records| read.ending_at(next)), now);
        self.set_committed(id, partition, next);
    }

    fn commit(
        &mut self,
        name: &Name,
        partition: u32,
        offset: u64,
        from: Option<u64>,
    ) -> Result<(), Error> {
        let bounds = self.holdings.bounds(partition);
        if offset > bounds.end {
            return Err(Error::out_of_range(self.name(), partition, offset, bounds));
        }
        self.check_idle(name, "Commit")?;
        let position = self.position(self.group_ids.get(name).copied(), partition);
        if from.is_some_and(|from| from != position) {
            return Err(Error::moved(self.name(), name, partition, position));
        }
        let id = self.use_group(name, 0..0)?;
        self.set_committed(id, partition, offset);
        Ok(())
    }

    fn seek(&mut self, group: Name, to: SeekTarget, partitions: Range<u32>, reply: Reply<()>) {
        let located = match to {
            SeekTarget::Position(position) => self.offsets_at(position, partitions.clone()),
            SeekTarget::Previewed { incarnation, .. } if incarnation != self.incarnation => {
                Err(Error::replaced_topic(self.name()))
            }
            SeekTarget::Previewed { moves, .. } => {
                let id = self.group_ids.get(&group).copied();
                let now = |it| {
                    (self.holdings.bounds(it), id.and_then(|id| self.holdings.committed(id, it)))
                };
                SeekTarget::fit(
                    self.name(),
                    &moves,
                    partitions.clone(),
                    partitions.clone().map(now),
                )
                .map(Located::Offsets)
            }
        };
        match located {
            Ok(Located::Offsets(offsets)) => {
                reply.send(self.move_group(&group, partitions, offsets))
            }
            Ok(Located::NeedsSearch(search)) => {
                self.effects.push_back(Effect::Seek { search, group, reply });
            }
            Err(error) => reply.fail(error),
        }
    }

    fn join(&mut self, name: Name, joining: JoinRequest, reply: Reply<Box<dyn Source>>) {
        let members = self.group_ids.get(&name).map_or(0, |&id| self.member_count(id));
        let room =
            within("the number of consumers in the group", members + 1, 0..=self.most_groups)
                .and_then(|()| {
                    self.check_no_clients(&name, "a partix consumer beside those Kafka clients")
                });
        // While it has members, a group counts on every partition already.
        let partitions = if members == 0 { self.all_partitions() } else { 0..0 };
        match room.and_then(|()| self.use_group_from(&name, partitions, &joining.starts)) {
            Ok(group) => {
                self.adopt_group(group);
                let counted = self.groups[&group].members.clone();
                self.effects.push_back(Effect::Join { group, name, joining, counted, reply });
            }
            Err(error) => reply.fail(error),
        }
    }
}

fn telling(gap: Gap, reply: Reply<Records>) -> Reply<Records> {
    if gap.is_empty() { reply } else { reply.via(move |read: Records| read.with_gap(gap)) }
}
