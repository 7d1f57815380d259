//! Kafka's classic groups, whose members assign the partitions themselves. The coordinator is a plain
//! struct that is handed the time. It keeps no offsets, and forgets a group once nobody is in it.

mod group;
mod member;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use tokio::time::Instant;

use self::group::Group;
pub(super) use self::member::{Applicant, Caller};
use self::member::{Joined, MemberRoom, Synced, Waiting};
use super::code::Code;
use crate::actor::room::RoomPool;
use crate::model::Name;
use crate::wire::messages::{ClassicGroup, LeavingMember, SyncGroupRequest};

/// The protocol type of consumers. Others, such as Kafka Connect's, say nothing about topics.
pub(super) const CONSUMER_PROTOCOL: &str = "consumer";

pub(super) struct Coordinator {
    groups: HashMap<Name, Group>,
    room: MemberRoom,
}

impl Coordinator {
    pub fn new(places: RoomPool, bytes: RoomPool) -> Self {
        Self { groups: HashMap::new(), room: MemberRoom { places, bytes } }
    }

    /// Gives an id to join with. So a client that gives up on a join and tries again is one member.
    pub fn invite(
        &mut self,
        group: &Name,
        applicant: &Applicant,
        now: Instant,
    ) -> Result<Name, Code> {
        self.groups.entry(group.clone()).or_default().invite(applicant, &self.room, now)
    }

    pub fn join(
        &mut self,
        group: &Name,
        applicant: Applicant,
        now: Instant,
    ) -> Result<Waiting<Joined>, Code> {
        self.groups.entry(group.clone()).or_default().join(applicant, &self.room, now)
    }

    pub fn sync(
        &mut self,
        request: SyncGroupRequest,
        now: Instant,
    ) -> Result<Waiting<Synced>, Code> {
        self.groups
            .get_mut(&request.group)
            .ok_or(Code::UnknownMemberId)?
            .sync(request, &self.room, now)
    }

    pub fn heartbeat(&mut self, group: &str, caller: &Caller, now: Instant) -> Result<(), Code> {
        self.groups.get_mut(group).ok_or(Code::UnknownMemberId)?.heartbeat(caller, now)
    }

    /// One result for each member.
    pub fn leave(
        &mut self,
        group: &str,
        members: &[LeavingMember],
        now: Instant,
    ) -> Vec<Result<(), Code>> {
        match self.groups.get_mut(group) {
            Some(group) => group.leave(members, now),
            None => vec![Err(Code::UnknownMemberId); members.len()],
        }
    }

    /// A group with members takes commits only from them, and one with none from anyone outside.
    pub fn check_commit(&mut self, group: &str, caller: &Caller, now: Instant) -> Result<(), Code> {
        match self.groups.get_mut(group).filter(|group| group.has_members()) {
            Some(group) => group.check_commit(caller, now),
            None if caller.generation < 0 => Ok(()),
            None => Err(Code::UnknownMemberId),
        }
    }

    /// An old producer names no member, and only its epoch fences it. A rebalance refuses none.
    pub fn check_commit_in_transaction(
        &mut self,
        group: &str,
        caller: &Caller,
        now: Instant,
    ) -> Result<(), Code> {
        if caller.generation < 0 && caller.member.is_empty() && caller.instance.is_none() {
            return Ok(());
        }
        match self.check_commit(group, caller, now) {
            Err(Code::RebalanceInProgress) => Ok(()),
            checked => checked,
        }
    }

    /// For an OffsetFetch, which names its member from version 9 on.
    pub fn check_offset_fetch(
        &self,
        _group: &str,
        _member: Option<&str>,
        _epoch: i32,
    ) -> Result<(), Code> {
        Ok(())
    }

    /// Acts on the deadlines that have passed, and gives the next. It is due after every change.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        let next = self.groups.values_mut().filter_map(|group| group.tick(now)).min();
        self.groups.retain(|_, group| !group.is_deserted());
        next
    }

    pub fn has_members(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(Group::has_members)
    }

    /// Each group that has members, with its protocol type and state.
    pub fn list(&self) -> impl Iterator<Item = (Name, (Name, &'static str))> {
        let running = self.groups.iter().filter(|(_, group)| group.has_members());
        running.map(|(name, group)| (name.clone(), (group.protocol_type.clone(), group.state())))
    }

    pub fn describe(&self, name: &Name) -> Option<ClassicGroup> {
        self.groups.get(name).filter(|it| it.has_members()).map(|group| group.describe(name))
    }
}
