//! Kafka's groups: the classic ones, whose members assign the partitions themselves, and those with
//! `group.protocol=consumer`. The coordinator is a plain struct that is handed the time. It keeps no
//! offsets. A group has members of one kind at a time.

mod consumer;
mod emptied;
mod group;
mod member;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use tokio::time::Instant;

use self::consumer::{Answered, AssignedGroup};
pub(super) use self::consumer::{Heartbeat, Interest, Pattern, Topic};
use self::emptied::{EmptiedGroups, Remains};
use self::group::Group;
pub(super) use self::member::{Applicant, Caller};
use self::member::{Joined, MemberRoom, Synced, Waiting};
use super::code::{Code, Refusal};
use crate::actor::room::RoomPool;
use crate::model::Name;
use crate::wire::messages::*;

/// The protocol type of consumers. Others, such as Kafka Connect's, say nothing about topics.
pub(super) const CONSUMER_PROTOCOL: &str = "consumer";

const ONE_KIND: &str = "partix's Kafka listener does not mix classic members with those of \
    group.protocol=consumer in one group; stop the others first";

pub(super) struct Coordinator {
    classic: HashMap<Name, Group>,
    /// Each of these has members.
    assigned: HashMap<Name, AssignedGroup>,
    emptied: EmptiedGroups,
    room: MemberRoom,
}

/// A group of either kind, as the request for that kind describes it.
pub(super) enum Described {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// The requests of classic members.
impl Coordinator {
    /// Gives an id to join with. So a client that gives up on a join and tries again is one member.
    pub fn invite(
        &mut self,
        group: &Name,
        applicant: &Applicant,
        now: Instant,
    ) -> Result<Name, Code> {
        let (group, room) = self.open_classic(group)?;
        group.invite(applicant, room, now)
    }

    pub fn join(
        &mut self,
        group: &Name,
        applicant: Applicant,
        now: Instant,
    ) -> Result<Waiting<Joined>, Code> {
        let (group, room) = self.open_classic(group)?;
        group.join(applicant, room, now)
    }

    pub fn sync(
        &mut self,
        request: SyncGroupRequest,
        now: Instant,
    ) -> Result<Waiting<Synced>, Code> {
        self.classic
            .get_mut(&request.group)
            .ok_or(Code::UnknownMemberId)?
            .sync(request, &self.room, now)
    }

    pub fn heartbeat(&mut self, group: &str, caller: &Caller, now: Instant) -> Result<(), Code> {
        self.classic.get_mut(group).ok_or(Code::UnknownMemberId)?.heartbeat(caller, now)
    }

    /// One result for each member. Operators remove members of either kind with this.
    pub fn leave(
        &mut self,
        name: &Name,
        members: &[LeavingMember],
        now: Instant,
    ) -> Vec<Result<(), Code>> {
        if let Some(group) = self.assigned.get_mut(name) {
            let results = members.iter().map(|member| group.expel(member)).collect();
            self.retire_if_empty(name, now);
            return results;
        }
        let Some(group) = self.classic.get_mut(name) else {
            return vec![Err(Code::UnknownMemberId); members.len()];
        };
        let results = group.leave(members, now);
        if let Some(remains) = group.take_remains() {
            self.emptied.insert(name, remains, now);
        }
        results
    }

    fn open_classic(&mut self, name: &Name) -> Result<(&mut Group, &MemberRoom), Code> {
        if self.assigned.contains_key(name) {
            tracing::warn!(group = name.as_str(), reason = ONE_KIND, "a Kafka client may not join");
            return Err(Code::InconsistentGroupProtocol);
        }
        let resumed = || match self.emptied.get(name) {
            Some(Remains::Classic { generation, .. }) => Group::resuming(*generation),
            Some(Remains::Consumer(_)) | None => Group::default(),
        };
        Ok((self.classic.entry(name.clone()).or_insert_with(resumed), &self.room))
    }
}

/// The requests of members with `group.protocol=consumer`.
impl Coordinator {
    /// What to look for before [`Self::consumer_heartbeat`], and whether its pattern is new.
    pub fn interest_of(&self, beat: &Heartbeat) -> Result<(Interest, bool), Refusal> {
        self.check_open_to(beat)?;
        match self.assigned.get(&beat.group) {
            Some(group) => group.interest_of(beat),
            None => AssignedGroup::default().interest_of(beat),
        }
    }

    pub fn consumer_heartbeat(
        &mut self,
        beat: &Heartbeat,
        interest: Interest,
        now: Instant,
    ) -> Result<Answered, Refusal> {
        self.check_open_to(beat)?;
        if let Some(group) = self.assigned.get_mut(&beat.group) {
            return group.heartbeat(beat, interest, &self.room, now);
        }
        let mut group = self.emptied_consumer_group(&beat.group).unwrap_or_default();
        let answered = group.heartbeat(beat, interest, &self.room, now)?;
        self.assigned.insert(beat.group.clone(), group);
        Ok(answered)
    }

    pub fn consumer_leave(
        &mut self,
        beat: &Heartbeat,
        now: Instant,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        self.check_open_to(beat)?;
        let left = match self.assigned.get_mut(&beat.group) {
            Some(group) => group.leave(beat),
            None => AssignedGroup::default().leave(beat),
        };
        self.retire_if_empty(&beat.group, now);
        left
    }

    fn check_open_to(&self, beat: &Heartbeat) -> Result<(), Refusal> {
        let is_classic = self.running_classic(&beat.group).is_some();
        if is_classic && beat.is_joining() {
            // Every client gives up on this code, and shows its reason.
            return Err(Code::InvalidRequest.because(ONE_KIND));
        }
        if is_classic || !(beat.is_joining() || self.is_consumer_group(&beat.group)) {
            return Err(Code::GroupIdNotFound.because("there is no such consumer group"));
        }
        Ok(())
    }

    fn retire_if_empty(&mut self, name: &Name, now: Instant) {
        if let Some(group) = self.assigned.get(name).filter(|group| !group.has_members()) {
            self.emptied.insert(name, Remains::Consumer(group.epochs), now);
            self.assigned.remove(name);
        }
    }

    fn emptied_consumer_group(&self, name: &str) -> Option<AssignedGroup> {
        match self.emptied.get(name)? {
            Remains::Consumer(epochs) => Some(AssignedGroup::resuming(*epochs)),
            Remains::Classic { .. } => None,
        }
    }

    fn is_consumer_group(&self, name: &str) -> bool {
        let was_one = matches!(self.emptied.get(name), Some(Remains::Consumer(_)));
        self.assigned.contains_key(name) || (was_one && self.running_classic(name).is_none())
    }
}

impl Coordinator {
    pub fn new(places: RoomPool, bytes: RoomPool) -> Self {
        Self {
            classic: HashMap::new(),
            assigned: HashMap::new(),
            emptied: EmptiedGroups::default(),
            room: MemberRoom { places, bytes },
        }
    }

    /// A group with members takes commits only from them, and one with none from anyone outside.
    /// Clients before OffsetCommit 9 must get `IllegalGeneration` in place of `GroupIdNotFound`.
    pub fn check_commit(&mut self, group: &str, caller: &Caller, now: Instant) -> Result<(), Code> {
        if let Some(group) = self.assigned.get(group) {
            return group.check_commit(caller);
        }
        match self.classic.get_mut(group).filter(|group| group.has_members()) {
            Some(group) => group.check_commit(caller, now),
            None if caller.generation < 0 => {
                if self.emptied.get(group).is_none() {
                    self.emptied.insert(&group.into(), Remains::classic("", 0), now);
                }
                Ok(())
            }
            None if self.emptied.get(group).is_some() => Err(Code::UnknownMemberId),
            None => Err(Code::GroupIdNotFound),
        }
    }

    /// An old producer names no member, and only its epoch fences it. A rebalance refuses none.
    pub fn check_commit_in_transaction(
        &mut self,
        group: &str,
        caller: &Caller,
        now: Instant,
    ) -> Result<(), Code> {
        let is_nameless =
            caller.generation < 0 && caller.member.is_empty() && caller.instance.is_none();
        if is_nameless && self.has_members(group) {
            return Ok(());
        }
        match self.check_commit(group, caller, now) {
            Err(Code::RebalanceInProgress) => Ok(()),
            // Producers know only the classic code.
            Err(Code::StaleMemberEpoch | Code::GroupIdNotFound) => Err(Code::IllegalGeneration),
            checked => checked,
        }
    }

    pub fn has_newer_member(&self, group: &str, member: &str) -> bool {
        self.assigned.get(group).is_some_and(|group| group.has_member(member))
    }

    /// For a commit that has passed one of those checks, which let a member's older epoch through.
    pub fn check_ownership(
        &self,
        group: &str,
        caller: &Caller,
        topic: &str,
        partitions: impl IntoIterator<Item = u32>,
    ) -> Result<(), Code> {
        let group = self.assigned.get(group);
        group.map_or(Ok(()), |it| it.check_ownership(caller, topic, partitions.into_iter()))
    }

    /// For an OffsetFetch, which names its member from version 9 on. A classic group answers anyone.
    pub fn check_offset_fetch(
        &self,
        group: &str,
        member: Option<&str>,
        epoch: i32,
    ) -> Result<(), Code> {
        if (member.is_none() && epoch < 0) || !self.is_consumer_group(group) {
            return Ok(());
        }
        let group = self.assigned.get(group).ok_or(Code::UnknownMemberId)?;
        group.check_offset_fetch(member.unwrap_or_default(), epoch)
    }

    /// Acts on the deadlines that have passed, and gives the next. It is due after every change.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        let mut deadlines = Vec::new();
        self.classic.retain(|name, group| {
            deadlines.extend(group.tick(now));
            if let Some(remains) = group.take_remains() {
                self.emptied.insert(name, remains, now);
            }
            !group.is_deserted()
        });
        self.assigned.retain(|name, group| {
            deadlines.extend(group.tick(now));
            if !group.has_members() {
                self.emptied.insert(name, Remains::Consumer(group.epochs), now);
            }
            group.has_members()
        });
        deadlines.into_iter().min()
    }

    pub fn has_members(&self, group: &str) -> bool {
        self.assigned.contains_key(group) || self.running_classic(group).is_some()
    }

    /// Whether the group exists even if it has no offsets.
    pub fn remembers(&self, group: &str, now: Instant) -> bool {
        self.has_members(group) || self.emptied.is_recent(group, now)
    }

    /// For a group that is deleted, which has no members.
    pub fn forget(&mut self, group: &str) {
        self.emptied.remove(group);
        if self.classic.get(group).is_some_and(Group::is_deserted) {
            self.classic.remove(group);
        }
    }

    /// All that it may know something of. Some come twice.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.classic.keys().chain(self.assigned.keys()).chain(self.emptied.names())
    }

    /// A group that has members, or has had them.
    pub fn list(&self, name: &Name) -> Option<ListedGroup> {
        let consumer = || Name::new_static(CONSUMER_PROTOCOL);
        let (kind, protocol_type, state) = if let Some(group) = self.assigned.get(name) {
            ("consumer", consumer(), group.state())
        } else if let Some(group) = self.running_classic(name) {
            ("classic", group.protocol_type.clone(), group.state())
        } else {
            match self.emptied.get(name)? {
                Remains::Consumer(_) => ("consumer", consumer(), "Empty"),
                Remains::Classic { protocol_type, .. } => {
                    ("classic", protocol_type.clone(), "Empty")
                }
            }
        };
        Some(ListedGroup {
            group: name.clone(),
            protocol_type,
            state: state.into(),
            kind: kind.into(),
        })
    }

    /// A group that has members, or has had them.
    pub fn describe(&self, name: &Name) -> Option<Described> {
        if let Some(group) = self.assigned.get(name) {
            return Some(Described::Consumer(group.describe(name)));
        }
        if let Some(group) = self.running_classic(name) {
            return Some(Described::Classic(group.describe(name)));
        }
        Some(match self.emptied.get(name)? {
            Remains::Consumer(epochs) => {
                Described::Consumer(AssignedGroup::resuming(*epochs).describe(name))
            }
            Remains::Classic { protocol_type, .. } => Described::Classic(ClassicGroup {
                group: name.clone(),
                state: "Empty".into(),
                protocol_type: protocol_type.clone(),
                ..Default::default()
            }),
        })
    }

    fn running_classic(&self, name: &str) -> Option<&Group> {
        self.classic.get(name).filter(|group| group.has_members())
    }
}
