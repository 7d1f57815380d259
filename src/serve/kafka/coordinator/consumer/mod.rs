//! A group with `group.protocol=consumer`, whose coordinator assigns the partitions. Each change
//! raises its epoch and gives its members new targets, which each reaches by its own heartbeats.

mod assignors;
mod description;
mod heartbeat;
mod member;
mod pattern;
mod subscription;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use self::assignors::{Assignor, Candidate};
use self::heartbeat::AWAY;
pub(in crate::serve::kafka) use self::heartbeat::Heartbeat;
use self::member::{Member, by_topic, bytes_for};
pub(in crate::serve::kafka) use self::pattern::Pattern;
use self::subscription::Partition;
pub(in crate::serve::kafka) use self::subscription::{Interest, Topic};
use super::member::{Caller, MemberRoom};
use crate::actor::room::Room;
use crate::model::Name;
use crate::serve::kafka::code::{Code, Refusal};
use crate::wire::messages::{ConsumerGroupHeartbeatResponse, GrantedPartitions, LeavingMember};

/// Kafka's default `group.consumer.heartbeat.interval.ms`, and ours for a member that is waiting.
const INTERVAL_MS: i32 = 5000;
const WAITING_INTERVAL_MS: i32 = 500;

/// About what a partition takes in its member's target and grants, and in the group.
const PARTITION_BYTES: usize = 192;

/// New targets cost time for each member. So that a crowd's joins do not each pay for all, the
/// assignor rests a millisecond for every this many.
const MEMBERS_FOR_A_REST: usize = 10;

/// The epochs of a group, which outlast its members.
#[derive(Clone, Copy)]
pub(super) struct Epochs {
    group: i32,
    /// The group's epoch when the targets were made.
    targets: i32,
}

#[derive(Default)]
pub(super) struct AssignedGroup {
    pub epochs: Epochs,
    members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    instances: HashMap<Name, Name>,
    /// The partitions that a member may be reading.
    held: HashSet<Partition>,
    /// Those that members read or hold, by their ids.
    topics: HashMap<u128, (Name, Room)>,
    rests_until: Option<Instant>,
}

pub(in crate::serve::kafka) struct Answered {
    pub response: ConsumerGroupHeartbeatResponse,
    /// Whether the member has a deadline that the clock may not know of.
    pub has_new_deadline: bool,
}

impl Default for Epochs {
    fn default() -> Self {
        Self { group: 1, targets: 1 }
    }
}

impl AssignedGroup {
    /// With no members there are no targets to wait for.
    pub fn resuming(epochs: Epochs) -> Self {
        Self { epochs: Epochs { targets: epochs.group, ..epochs }, ..Self::default() }
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// What to look for before [`Self::heartbeat`], and whether its pattern is new with this one.
    pub fn interest_of(&self, beat: &Heartbeat) -> Result<(Interest, bool), Refusal> {
        let known = self.sender_of(beat)?.map(|(_, member)| member.interest.clone());
        let known = known.unwrap_or_default();
        let former_pattern = known.subscription.pattern.clone();
        let mut interest = beat.applied_to(known);
        let pattern = interest.subscription.pattern.clone();
        if interest.awaits_matches() {
            let others = self.members.values().map(|member| &member.interest);
            let mut alike = others.filter(|other| other.subscription.pattern == pattern);
            interest.matches = alike.find_map(|other| other.matches.clone());
        }
        Ok((interest, pattern != former_pattern))
    }

    pub fn heartbeat(
        &mut self,
        beat: &Heartbeat,
        interest: Interest,
        room: &MemberRoom,
        now: Instant,
    ) -> Result<Answered, Refusal> {
        let has_attached = self.hear(beat, interest, room, now)?;
        self.renew_targets(now);
        let Epochs { group: group_epoch, targets: epoch } = self.epochs;
        let member = self.members.get_mut(&beat.member).ok_or_else(|| unknown(&beat.member))?;
        let has_changed = !member.has_reached(epoch)
            && member.reconcile(beat.owned.as_ref(), epoch, &mut self.held, now);
        if has_changed || has_attached {
            member.show_partitions();
        }
        // One that is told of partitions answers as soon as it has acted on them.
        let is_waiting = !member.is_revoking()
            && (!member.has_reached(group_epoch)
                || (member.interest.awaits_matches() && !has_changed));
        let granted = || GrantedPartitions { topics: by_topic(member.assigned.keys()) };
        let response = ConsumerGroupHeartbeatResponse {
            member: Some(beat.member.clone()),
            epoch: member.epoch,
            interval_ms: if is_waiting { WAITING_INTERVAL_MS } else { INTERVAL_MS },
            assignment: (has_changed || beat.is_full()).then(granted),
            ..Default::default()
        };
        let has_new_deadline = beat.is_joining() || (has_changed && member.is_revoking());
        Ok(Answered { response, has_new_deadline })
    }

    pub fn leave(&mut self, beat: &Heartbeat) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        self.find(&beat.member, beat.instance.as_ref())?;
        match self.members.get_mut(&beat.member).filter(|_| beat.epoch == AWAY) {
            Some(member) => member.go_away(&mut self.held),
            None => self.remove(&beat.member),
        }
        let member = Some(beat.member.clone());
        Ok(ConsumerGroupHeartbeatResponse { member, epoch: beat.epoch, ..Default::default() })
    }

    /// For an operator, who may name a static member by its instance alone.
    pub fn expel(
        &mut self,
        LeavingMember { member, instance, .. }: &LeavingMember,
    ) -> Result<(), Code> {
        let by_instance = instance.as_ref().filter(|_| member.is_empty());
        let id = by_instance.and_then(|it| self.instances.get(it)).unwrap_or(member).clone();
        self.find(&id, instance.as_ref()).map_err(|refusal| refusal.code)?;
        self.remove(&id);
        Ok(())
    }

    pub fn has_member(&self, member: &str) -> bool {
        self.members.contains_key(member)
    }

    /// An older epoch passes here, and is left to [`Self::check_ownership`].
    pub fn check_commit(&self, caller: &Caller) -> Result<(), Code> {
        let member = self.members.get(&caller.member).ok_or(Code::UnknownMemberId)?;
        (caller.generation <= member.epoch).then_some(()).ok_or(Code::StaleMemberEpoch)
    }

    /// With an older epoch, a member may commit only what it has held ever since.
    pub fn check_ownership(
        &self,
        caller: &Caller,
        topic: &str,
        mut partitions: impl Iterator<Item = u32>,
    ) -> Result<(), Code> {
        let member = self.members.get(&caller.member);
        let Some(member) = member.filter(|it| it.epoch != caller.generation) else { return Ok(()) };
        // A topic that was deleted and made again has two ids for a while.
        let ids = Vec::from_iter(self.topics.iter().filter(|it| it.1.0 == topic).map(|it| *it.0));
        let has_held = |partition| {
            let mut grants = ids.iter().filter_map(|&id| member.holds_since((id, partition)));
            grants.any(|since| since <= caller.generation)
        };
        partitions.all(has_held).then_some(()).ok_or(Code::StaleMemberEpoch)
    }

    pub fn check_offset_fetch(&self, member: &str, epoch: i32) -> Result<(), Code> {
        let member = self.members.get(member).ok_or(Code::UnknownMemberId)?;
        (epoch == member.epoch).then_some(()).ok_or(Code::StaleMemberEpoch)
    }

    /// Acts on the deadlines that have passed, and gives the next.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        let late = self.members.iter().filter(|(_, member)| member.deadline() <= now);
        for id in Vec::from_iter(late.map(|(id, _)| id.clone())) {
            tracing::warn!(member = id.as_str(), "a member of a Kafka group has timed out");
            self.remove(&id);
        }
        self.members.values().map(Member::deadline).min()
    }

    fn find(&self, id: &Name, instance: Option<&Name>) -> Result<&Member, Refusal> {
        match instance.map(|instance| (instance, self.instances.get(instance))) {
            Some((instance, Some(owner))) if owner != id => Err(Code::FencedInstanceId
                .because(format!("the instance id {instance} is now that of member {owner}"))),
            Some((_, None)) => Err(unknown(id)),
            _ => self.members.get(id).ok_or_else(|| unknown(id)),
        }
    }

    /// The member that this is from, with the id that it has had so far. `None` if it is new.
    fn sender_of(&self, beat: &Heartbeat) -> Result<Option<(&Name, &Member)>, Refusal> {
        if !beat.is_joining() {
            self.find(&beat.member, beat.instance.as_ref())?.check_epoch(beat)?;
            return Ok(self.members.get_key_value(&beat.member));
        }
        let owner = beat.instance.as_ref().and_then(|instance| self.instances.get(instance));
        match owner.and_then(|owner| self.members.get_key_value(owner)) {
            Some((owner, member)) if member.epoch != AWAY => Err(Code::UnreleasedInstanceId
                .because(format!("member {owner} has this instance id, and has not left"))),
            Some(away) => Ok(Some(away)),
            None => Ok(self.members.get_key_value(&beat.member)),
        }
    }

    /// Takes in what a heartbeat says, or refuses it for want of room and changes nothing.
    /// Returns whether the member has attached to other topics.
    fn hear(
        &mut self,
        beat: &Heartbeat,
        mut interest: Interest,
        room: &MemberRoom,
        now: Instant,
    ) -> Result<bool, Refusal> {
        let former_id = self.sender_of(beat)?.map(|(id, _)| id.clone());
        let former_assignor = beat.assignor.map(|_| self.assignor());
        let new_topics = self.room_for(&interest.topics, room)?;
        let mut member = self.take_member(former_id.as_ref(), beat, &interest, room, now)?;
        // A newcomer has news for the others only if it has found a topic that the group lacks.
        let may_have_news = former_id.is_some() || !new_topics.is_empty();
        self.topics.extend(new_topics);
        // A static member may come back under an id that another has, which it then replaces.
        self.remove(&beat.member);
        member.instance.as_ref().map(|instance| self.instances.remove(instance));
        member.hear(beat, now);
        self.instances.extend(member.instance.clone().map(|it| (it, beat.member.clone())));

        let known = &member.interest;
        if known.subscription == interest.subscription && known.as_of > interest.as_of {
            // Another member's look began later, and has ended sooner.
            (interest.topics, interest.as_of) = (known.topics.clone(), known.as_of);
        }
        let has_other_topics = known.topics != interest.topics;
        let has_other_names = known.subscription.names != interest.subscription.names;
        let has_attached = !known.attachments.keys().eq(interest.attachments.keys());
        if has_other_topics && may_have_news && !interest.awaits_matches() {
            self.share_topics(&interest, room);
        }
        member.interest = interest;
        self.members.insert(beat.member.clone(), member);
        let has_other_assignor = former_assignor.is_some_and(|former| former != self.assignor());
        if has_other_topics || has_other_names || has_other_assignor {
            self.raise_epoch();
        }
        Ok(has_attached)
    }

    /// Takes the member out of the group, or makes a new one, with room for what it now says.
    fn take_member(
        &mut self,
        id: Option<&Name>,
        beat: &Heartbeat,
        interest: &Interest,
        room: &MemberRoom,
        now: Instant,
    ) -> Result<Member, Refusal> {
        let (id, mut member) = match id.and_then(|id| self.members.remove_entry(id)) {
            Some((id, member)) => (Some(id), member),
            None => (None, Member::new(room.places.try_take(1).map_err(full)?, now)),
        };
        let bytes = member.name_bytes_after(beat) + bytes_for(interest);
        if let Err(error) = room.resize(&mut member.room, bytes) {
            self.members.extend(id.map(|id| (id, member)));
            return Err(full(error));
        }
        Ok(member)
    }

    /// Room for those of these that are new to the group.
    fn room_for(
        &self,
        topics: &[Topic],
        room: &MemberRoom,
    ) -> Result<HashMap<u128, (Name, Room)>, Refusal> {
        let take = |topic: &Topic| {
            let bytes = topic.name.len() + PARTITION_BYTES * topic.partitions as usize;
            Ok((topic.id, (topic.name.clone(), room.bytes.try_take(bytes).map_err(full)?)))
        };
        topics.iter().filter(|topic| !self.topics.contains_key(&topic.id)).map(take).collect()
    }

    /// So a new topic is shared out once, and does not first go whole to the member that found it.
    fn share_topics(&mut self, found: &Interest, room: &MemberRoom) {
        let bytes = bytes_for(found);
        for other in self.members.values_mut() {
            let known = &mut other.interest;
            if known.subscription == found.subscription
                && known.as_of <= found.as_of
                && room.resize(&mut other.room, other.name_bytes + bytes).is_ok()
            {
                (known.topics, known.as_of) = (found.topics.clone(), found.as_of);
                known.matches = found.matches.clone();
            }
        }
    }

    fn remove(&mut self, id: &Name) {
        if let Some(member) = self.members.remove(id) {
            member.instance.as_ref().map(|instance| self.instances.remove(instance));
            member.release_all(&mut self.held);
            self.raise_epoch();
        }
    }

    fn raise_epoch(&mut self) {
        self.epochs.group = self.epochs.group.checked_add(1).unwrap_or(1);
    }

    /// The one that most members name.
    fn assignor(&self) -> Assignor {
        let votes = |name| self.members.values().filter(|it| it.assignor == Some(name)).count();
        let prefers_range = votes(Assignor::Range) > votes(Assignor::Uniform);
        if prefers_range { Assignor::Range } else { Assignor::Uniform }
    }

    fn renew_targets(&mut self, now: Instant) {
        if self.epochs.targets == self.epochs.group || self.rests_until > Some(now) {
            return;
        }
        let assignor = self.assignor();
        let mut members = Vec::from_iter(self.members.values_mut());
        // A static member keeps its place in the order when its member id changes.
        members.sort_by_key(|member| (member.instance.is_none(), member.instance.clone()));
        let candidates = Vec::from_iter(
            members
                .iter()
                .map(|it| Candidate { topics: &it.interest.topics, previous: &it.target }),
        );
        let read = candidates.iter().flat_map(|it| it.topics).map(|topic| topic.id);
        let in_use = HashSet::<_>::from_iter(read.chain(self.held.iter().map(|it| it.0)));
        self.topics.retain(|id, _| in_use.contains(id));
        let targets = assignor.assign(&candidates);
        members.into_iter().zip(targets).for_each(|(member, target)| member.target = target);
        self.epochs.targets = self.epochs.group;
        let rest = Duration::from_millis((self.members.len() / MEMBERS_FOR_A_REST) as u64);
        self.rests_until = Some(now + rest);
    }
}

fn unknown(member: &str) -> Refusal {
    Code::UnknownMemberId.because(format!("the group has no member {member}"))
}

fn full(error: crate::model::error::Error) -> Refusal {
    Code::GroupMaxSizeReached.because(error)
}
