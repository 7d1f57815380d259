//! A topic's groups: who they are, where they read next, and who waits for their commits. Their
//! offsets are in the log's holdings, since eviction goes by them.

mod members;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::client_groups::ClientSide;
use super::cursors::Counts;
use super::topic_log::TopicLog;
use super::{CountedMember, Effect, GroupId};
use crate::actor::{Reply, SortedWaiters};
use crate::embedded::crash_point;
use crate::lease::Fence;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::limits::within;
use crate::model::outcome::Doubt;
use crate::model::position::{PartitionMove, SeekReport, Starts};
use crate::model::report::{CursorInfo, GroupInfo};

/// Partitions, each with the offset that it must be committed up to.
type Targets = VecDeque<(u32, u64)>;

/// What the state knows of a group besides its offsets.
struct GroupState {
    name: Name,
    members: CountedMember,
    /// Whether its present members have given it a cursor on every partition.
    is_seated: bool,
    /// Set while it exists only for consumers that another input may yet refuse.
    is_tentative: bool,
    clients: ClientSide,
    /// Set if its last members read this topic beside that one.
    first_input: Option<Name>,
    /// Where each partition began when the group first read any by hand. It holds no records back
    /// where it has not read, so this is what shows that it has missed some.
    first_offsets: Vec<u64>,
    /// Its commits, where they saved more than an offset.
    places: BTreeMap<u32, Place>,
    /// The fence of each partition's latest lease, until a seek raises it.
    fences: BTreeMap<u32, Fence>,
    /// Each waits under the first of its targets that is not reached.
    commit_waits: SortedWaiters<(u32, u64), Targets, Option<Doubt>>,
}

pub(super) struct Groups {
    /// The most groups, and the most members of one.
    most: usize,
    ids: BTreeMap<Name, GroupId>,
    states: BTreeMap<GroupId, GroupState>,
}

impl Groups {
    pub fn new(most: usize) -> Self {
        Self { most, ids: BTreeMap::new(), states: BTreeMap::new() }
    }

    pub fn id(&self, name: &str) -> Option<GroupId> {
        self.ids.get(name).copied()
    }

    pub fn name(&self, id: GroupId) -> Option<&Name> {
        Some(&self.states.get(&id)?.name)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, GroupId)> {
        self.ids.iter().map(|(name, &id)| (name, id))
    }

    pub fn clients(&self, id: GroupId) -> Option<&ClientSide> {
        Some(&self.states.get(&id)?.clients)
    }

    pub fn clients_mut(&mut self, id: GroupId) -> Option<&mut ClientSide> {
        Some(&mut self.states.get_mut(&id)?.clients)
    }

    pub fn register(
        &mut self,
        log: &mut TopicLog,
        name: &Name,
        hold_back: Option<bool>,
    ) -> Result<(), Error> {
        let id = self.open_from(log, name, log.all_partitions(), &Starts::default())?;
        self.adopt(log, id);
        if let Some(holds_back) = hold_back {
            log.holdings_mut().set_holds_back(id, holds_back);
        }
        Ok(())
    }

    /// Creates the group if it is new. It then counts on no partition.
    pub fn open(&mut self, log: &mut TopicLog, name: &Name) -> Result<GroupId, Error> {
        let id = self.id(name).map_or_else(|| self.create(log, name), Ok)?;
        self.states.entry(id).and_modify(|group| group.is_tentative = false);
        Ok(id)
    }

    /// As [`Self::open`], for a group that reads `partitions` by hand and so counts on them.
    pub fn open_to_read(
        &mut self,
        log: &mut TopicLog,
        name: &Name,
        partitions: Range<u32>,
    ) -> Result<GroupId, Error> {
        let id = self.open_from(log, name, partitions, &Starts::default())?;
        if let Some(group) = self.states.get_mut(&id)
            && group.first_offsets.is_empty()
        {
            group.first_offsets = log.all_partitions().map(|it| log.bounds(it).earliest).collect();
        }
        Ok(id)
    }

    pub fn delete(&mut self, log: &mut TopicLog, name: &str) -> Result<(), Error> {
        let unknown = Error::unknown_group(log.name(), name);
        // As on Kafka, offsets that are pending in a transaction go with it.
        if self.id(name).and_then(|id| self.clients(id)).is_some_and(ClientSide::has_members) {
            return Err(Error::group_running(log.name(), name, "DeleteGroup"));
        }
        self.check_no_consumers(log, name, "DeleteGroup")?;
        let id = self.ids.remove(name).ok_or_else(|| unknown.clone())?;
        log.holdings_mut().remove_group(id);
        self.close(log, id, unknown);
        tracing::info!(topic = log.name().as_str(), group = name, "group deleted");
        Ok(())
    }

    pub fn close_all(&mut self, log: &mut TopicLog, error: &Error) {
        while let Some(&id) = self.states.keys().next() {
            self.close(log, id, error.clone());
        }
    }

    pub fn describe(&self, log: &TopicLog, name: &str) -> GroupInfo {
        let id = self.id(name);
        let cursor = |it| CursorInfo {
            place: id.map(|id| self.saved_place(log, id, it)).unwrap_or_default(),
            ..CursorInfo::new(it, Some(self.position(log, id, it)), log.bounds(it))
        };
        let mut info = GroupInfo {
            topic: log.name().to_string(),
            group: name.into(),
            members: Vec::new(),
            first_input: id
                .and_then(|id| self.states[&id].first_input.as_ref())
                .map(Name::to_string),
            static_ids: Vec::new(),
            state_stamp: id.and_then(|id| {
                self.states[&id].places.values().find_map(|place| Some(place.state?.topics))
            }),
            partitions: log.all_partitions().map(cursor).collect(),
        };
        if let Some(clients) = id.and_then(|id| self.clients(id)) {
            clients.add_members_to(&mut info);
        }
        info
    }

    /// Where a group reads next: where it is known to be, or else at the earliest record.
    pub fn position(&self, log: &TopicLog, id: Option<GroupId>, partition: u32) -> u64 {
        let committed = id.and_then(|id| log.holdings().committed(id, partition));
        let known = committed.or_else(|| self.first_offset(id, partition));
        known.unwrap_or_else(|| log.bounds(partition).earliest)
    }

    pub fn saved_place(&self, log: &TopicLog, id: GroupId, partition: u32) -> Place {
        let offset = self.position(log, Some(id), partition);
        match self.states.get(&id).and_then(|group| group.places.get(&partition)) {
            _ if log.holdings().committed(id, partition).is_none() => Place::starting_at(offset),
            Some(place) => Place { offset, ..place.clone() },
            None => offset.into(),
        }
    }

    pub fn open_leases(
        &mut self,
        log: &TopicLog,
        id: GroupId,
        leases: Vec<(u32, Fence)>,
    ) -> Vec<Place> {
        let places = leases.iter().map(|&(it, _)| self.saved_place(log, id, it)).collect();
        self.states.entry(id).and_modify(|group| group.fences.extend(leases));
        places
    }

    /// For a reader that does not say what it has handled, and so is taken to have handled all that is left.
    pub fn commit_by_hand(&mut self, log: &mut TopicLog, id: GroupId, partition: u32, offset: u64) {
        let place =
            self.saved_place(log, id, partition).read_on_to(offset, log.bounds(partition).earliest);
        self.commit(log, id, partition, place);
    }

    pub fn commit(&mut self, log: &mut TopicLog, id: GroupId, partition: u32, place: Place) {
        let offset = place.offset;
        if let Some(group) = self.states.get_mut(&id) {
            if place == offset.into() {
                group.places.remove(&partition);
            } else {
                group.places.insert(partition, place);
            }
        }
        log.holdings_mut().commit(id, partition, offset);
        let reached = (partition, 0)..=(partition, offset);
        while let Some(group) = self.states.get_mut(&id)
            && let Some((targets, reply)) = group.commit_waits.pop_in(reached.clone())
        {
            self.await_commits(log, id, targets, reply);
        }
    }

    /// For a commit that the first input has saved already. A seek that has come in between counts as the
    /// later of the two, unless it would then have moved a stateful group back.
    pub fn commit_beside(
        &mut self,
        log: &mut TopicLog,
        name: &str,
        partition: u32,
        place: Place,
        fence: &Fence,
    ) {
        let Some(id) = self.id(name) else { return };
        let is_unmoved = self.states[&id].fences.get(&partition).is_some_and(|it| it.is(fence));
        let would_go_back =
            place.state.is_some() && self.position(log, Some(id), partition) < place.offset;
        if is_unmoved || would_go_back {
            self.commit(log, id, partition, place);
        }
    }

    /// A target that is reached goes to the back and not away, since a seek can undo it. The reply
    /// is about the record before the first target.
    pub fn await_commits(
        &mut self,
        log: &TopicLog,
        id: GroupId,
        mut targets: Targets,
        reply: Reply<Option<Doubt>>,
    ) {
        let is_ahead =
            |&(partition, offset): &(u32, u64)| offset > self.position(log, Some(id), partition);
        let Some(nth) = targets.iter().position(is_ahead) else {
            let doubt = |&(partition, end): &(u32, u64)| {
                self.saved_place(log, id, partition).unhandled.doubt_about(end.checked_sub(1)?)
            };
            return reply.send(Ok(targets.front().and_then(doubt)));
        };
        targets.rotate_left(nth);
        if let Some(group) = self.states.get_mut(&id) {
            group.commit_waits.push(targets[0], targets, reply);
        }
    }

    /// Fences the group's leases on `partitions`, and has it go on from an offset in each.
    pub fn seek(
        &mut self,
        log: &mut TopicLog,
        name: &Name,
        partitions: Range<u32>,
        offsets: Vec<u64>,
    ) -> Result<SeekReport, Error> {
        self.check_no_clients(log, name, "Seek, while they are Kafka clients,")?;
        let id = self.open(log, name)?;
        let mut moves = Vec::new();
        for (partition, offset) in partitions.clone().zip(offsets) {
            let (before, held) = (self.saved_place(log, id, partition), log.bounds(partition));
            before.check_move(offset, log.name(), name)?;
            moves.push(PartitionMove::among_held(partition, before.offset, offset, held.earliest));
        }
        if self.member_count(id) > 0 {
            log.push_effect(Effect::Fenced { group: id, partitions });
        }
        for &PartitionMove { partition, to: offset, .. } in &moves {
            if let Some(fence) =
                self.states.get_mut(&id).and_then(|it| it.fences.remove(&partition))
            {
                fence.raise();
            }
            crash_point("in the middle of a seek");
            self.clients_mut(id).into_iter().for_each(|clients| clients.note_commit(partition));
            let place = self.saved_place(log, id, partition).sought_to(offset);
            self.commit(log, id, partition, place);
            let end = log.holdings().stable_end(partition);
            log.push_effect(Effect::Redirect { partition, group: id, offset, end });
        }
        let (topic, group) = (log.name().as_str(), name.as_str());
        for &PartitionMove { partition, to: offset, .. } in &moves {
            tracing::info!(topic, group, partition, offset, "group moved");
        }
        Ok(SeekReport { partitions: moves })
    }

    /// A panic may have come between a commit and the answer to those who wait for it.
    pub fn recover(&mut self, log: &TopicLog) {
        for id in Vec::from_iter(self.states.keys().copied()) {
            let Some(group) = self.states.get_mut(&id) else { continue };
            for (targets, reply) in Vec::from_iter(group.commit_waits.take(|_| true)) {
                self.await_commits(log, id, targets, reply);
            }
        }
    }

    /// Refuses `operation` while the group has members of any kind.
    pub fn check_idle(
        &self,
        log: &TopicLog,
        name: &str,
        operation: &'static str,
    ) -> Result<(), Error> {
        self.check_no_clients(log, name, operation)?;
        self.check_no_consumers(log, name, operation)
    }

    pub fn check_no_consumers(
        &self,
        log: &TopicLog,
        name: &str,
        operation: &'static str,
    ) -> Result<(), Error> {
        if self.id(name).is_some_and(|id| self.member_count(id) > 0) {
            return Err(Error::group_running(log.name(), name, operation));
        }
        Ok(())
    }

    /// Kafka clients cannot be told to give way, as partix's own consumers can.
    fn check_no_clients(
        &self,
        log: &TopicLog,
        name: &str,
        operation: &'static str,
    ) -> Result<(), Error> {
        if self.id(name).and_then(|id| self.clients(id)).is_some_and(ClientSide::is_in_use) {
            return Err(Error::group_running(log.name(), name, operation));
        }
        Ok(())
    }

    fn first_offset(&self, id: Option<GroupId>, partition: u32) -> Option<u64> {
        self.states.get(&id?)?.first_offsets.get(partition as usize).copied()
    }

    /// Creates the group if it is new, and makes it count on `partitions`.
    fn open_from(
        &mut self,
        log: &mut TopicLog,
        name: &Name,
        partitions: Range<u32>,
        starts: &Starts,
    ) -> Result<GroupId, Error> {
        let new_cursors = self.new_cursors(log, self.id(name), partitions, starts)?;
        let id = self.open(log, name)?;
        for (partition, start) in new_cursors {
            self.commit(log, id, partition, Place::starting_at(start));
        }
        Ok(id)
    }

    /// Where the group would begin in those of `partitions` that it does not count on.
    fn new_cursors(
        &self,
        log: &TopicLog,
        known: Option<GroupId>,
        partitions: Range<u32>,
        starts: &Starts,
    ) -> Result<Vec<(u32, u64)>, Error> {
        let mut new_cursors = Vec::new();
        for partition in partitions {
            if known.is_some_and(|id| log.holdings().committed(id, partition).is_some()) {
                continue;
            }
            let start = match self.first_offset(known, partition) {
                Some(first) => first,
                None => starts.in_partition(log.name(), partition, log.bounds(partition))?,
            };
            new_cursors.push((partition, start));
        }
        Ok(new_cursors)
    }

    fn create(&mut self, log: &mut TopicLog, name: &Name) -> Result<GroupId, Error> {
        within("the number of groups", self.states.len() + 1, 0..=self.most)?;
        let group = GroupState {
            name: name.clone(),
            members: Arc::default(),
            is_seated: false,
            is_tentative: false,
            clients: ClientSide::default(),
            first_input: None,
            first_offsets: Vec::new(),
            places: BTreeMap::new(),
            fences: BTreeMap::new(),
            commit_waits: SortedWaiters::new("callers waiting for this group to catch up"),
        };
        let id = log.holdings_mut().add_group();
        self.states.insert(id, group);
        self.ids.insert(name.clone(), id);
        tracing::info!(topic = log.name().as_str(), group = name.as_str(), "group created");
        Ok(id)
    }

    fn close(&mut self, log: &mut TopicLog, id: GroupId, error: Error) {
        let Some(mut group) = self.states.remove(&id) else { return };
        group.fences.values().for_each(Fence::raise);
        log.push_effect(Effect::CloseGroup { group: id, error: error.clone() });
        group.commit_waits.take(|_| true).for_each(|(_, reply)| reply.fail(error.clone()));
    }

    /// partix has registered the group or joined it, so it is an ordinary one from now on.
    fn adopt(&mut self, log: &mut TopicLog, id: GroupId) {
        if self.clients_mut(id).is_some_and(ClientSide::register) {
            log.holdings_mut().set_counts(id, Counts::Fully);
        }
    }
}
