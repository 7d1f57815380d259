//! A classic group. A rebalance has two rounds: all members join, and then the leader among them
//! hands in an assignment, which each collects.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::emptied::Remains;
use super::member::{Applicant, Caller, Joined, Member, MemberRoom, Synced, Waiting};
use crate::actor::room::Room;
use crate::model::Name;
use crate::serve::kafka::code::Code;
use crate::wire::messages::*;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Stable,
    /// Each of these ends at this time, without the members who are late.
    Joining(Instant),
    Syncing(Instant),
}

#[derive(Default)]
pub(super) struct Group {
    phase: Phase,
    generation: i32,
    pub protocol_type: Name,
    assignor: Name,
    leader: Name,
    members: BTreeMap<Name, Member>,
    /// The member id of each static member.
    instances: HashMap<Name, Name>,
    /// Ids that were given out and have not joined yet, each until its session is over.
    invited: HashMap<Name, (Instant, Room)>,
    assignments_room: Room,
}

impl Group {
    pub fn resuming(generation: i32) -> Self {
        Self { generation, ..Self::default() }
    }

    /// Gives them once, when its last member has gone. As on Kafka, that takes a generation.
    pub fn take_remains(&mut self) -> Option<Remains> {
        if self.has_members() || self.protocol_type.is_empty() {
            return None;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        Some(Remains::classic(&std::mem::take(&mut self.protocol_type), self.generation))
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn is_deserted(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    pub fn invite(
        &mut self,
        applicant: &Applicant,
        room: &MemberRoom,
        now: Instant,
    ) -> Result<Name, Code> {
        self.check_fits(applicant, None)?;
        let (id, place) = (applicant.new_id(), MemberRoom::take(&room.places, 1)?);
        self.invited.insert(id.clone(), (now + applicant.session, place));
        Ok(id)
    }

    pub fn join(
        &mut self,
        mut applicant: Applicant,
        room: &MemberRoom,
        now: Instant,
    ) -> Result<Waiting<Joined>, Code> {
        let former_id = match &applicant.instance {
            Some(instance) if applicant.id.is_empty() => self.instances.get(instance).cloned(),
            None if applicant.id.is_empty() || self.invited.contains_key(&applicant.id) => None,
            instance => {
                self.find(&applicant.id, instance.as_ref()).map(|_| Some(applicant.id.clone()))?
            }
        };
        self.check_fits(&applicant, former_id.as_ref())?;
        let details_room = MemberRoom::take(&room.bytes, applicant.bytes())?;
        let mut former = former_id.as_ref().and_then(|id| self.members.remove(id));
        let place = match (&mut former, self.invited.remove(&applicant.id)) {
            (Some(former), _) => std::mem::take(&mut former.place),
            (None, Some((_, place))) => place,
            (None, None) => MemberRoom::take(&room.places, 1)?,
        };
        let is_restart = former.is_some() && applicant.id.is_empty();
        let was_leader = former_id.as_ref() == Some(&self.leader);
        let changes_nothing = former.as_ref().is_some_and(|former| match self.phase {
            Phase::Joining(_) => false,
            // Its subscription may differ in what it owned, which a restart has made it forget.
            _ if is_restart => {
                self.phase == Phase::Stable
                    && applicant.subscription(&self.assignor).is_some()
                    && applicant.reads_same_topics_as(&former.details)
            }
            // A leader joins again when it has seen the topics change.
            phase => {
                applicant.assignors == former.details.assignors
                    && !(was_leader && phase == Phase::Stable)
            }
        });
        if let Some(former) = &mut former {
            former.refuse_waits(if is_restart {
                Code::FencedInstanceId
            } else {
                Code::RebalanceInProgress
            });
        }
        if applicant.id.is_empty() {
            applicant.id = applicant.new_id();
        }
        let (id, version, (responder, joined)) =
            (applicant.id.clone(), applicant.version, oneshot::channel());
        // A static member stays one, also if a later request leaves its instance out.
        applicant.instance =
            applicant.instance.or_else(|| former.as_ref()?.details.instance.clone());
        self.instances.extend(applicant.instance.clone().map(|instance| (instance, id.clone())));
        self.protocol_type = applicant.protocol_type.clone();
        let member = Member {
            assignment: former.map(|former| former.assignment).unwrap_or_default(),
            expires: now + applicant.session,
            details: applicant,
            joining: Some(responder),
            syncing: None,
            place,
            _details_room: details_room,
        };
        self.members.insert(id.clone(), member);
        let former_leader = self.leader.clone();
        if was_leader {
            self.leader = id.clone();
        }
        if !changes_nothing {
            self.rebalance(now);
            return Ok(joined);
        }
        let mut response = self.joined(&id);
        // A restarted leader must not assign anew. One too old to be told so is told that another leads.
        match (is_restart && was_leader, version) {
            (true, 9..) => response.must_not_assign = true,
            (true, _) => (response.leader, response.members) = (former_leader, Vec::new()),
            (false, _) => {}
        }
        self.answer_join(&id, response, now);
        Ok(joined)
    }

    pub fn sync(
        &mut self,
        request: SyncGroupRequest,
        room: &MemberRoom,
        now: Instant,
    ) -> Result<Waiting<Synced>, Code> {
        let SyncGroupRequest {
            generation,
            member,
            instance,
            protocol_type,
            assignor,
            assignments,
            ..
        } = request;
        let caller = Caller { member, instance, generation };
        self.hear_from(&caller, now)?;
        if protocol_type.is_some_and(|it| it != self.protocol_type)
            || assignor.is_some_and(|it| it != self.assignor)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        if let Phase::Joining(_) = self.phase {
            return Err(Code::RebalanceInProgress);
        }
        if matches!(self.phase, Phase::Syncing(_)) && caller.member == self.leader {
            let bytes = assignments.iter().map(|it| it.assignment.len()).sum();
            // The old ones go first, so that a group can rebalance when the pool is full.
            self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
            self.assignments_room = Room::default();
            self.assignments_room = MemberRoom::take(&room.bytes, bytes)?;
            for GivenAssignment { member, assignment } in assignments {
                self.members
                    .entry(member)
                    .and_modify(|it| it.assignment = Bytes::copy_from_slice(&assignment));
            }
            self.phase = Phase::Stable;
        }
        let (responder, synced) = oneshot::channel();
        self.members.entry(caller.member).and_modify(|it| it.syncing = Some(responder));
        if self.phase == Phase::Stable {
            self.answer_syncs(now);
        }
        Ok(synced)
    }

    pub fn heartbeat(&mut self, caller: &Caller, now: Instant) -> Result<(), Code> {
        self.hear_from(caller, now)?;
        if let Phase::Joining(_) = self.phase { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// Members commit before they join again. After that, nobody knows yet what is theirs.
    pub fn check_commit(&mut self, caller: &Caller, now: Instant) -> Result<(), Code> {
        self.hear_from(caller, now)?;
        if let Phase::Syncing(_) = self.phase { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    pub fn leave(&mut self, leaving: &[LeavingMember], now: Instant) -> Vec<Result<(), Code>> {
        let before = self.members.len();
        let results =
            Vec::from_iter(leaving.iter().map(|LeavingMember { member, instance, .. }| {
                if self.invited.remove(member).is_some() {
                    return Ok(());
                }
                // An operator removes a static member by its instance alone.
                let by_instance = instance
                    .as_ref()
                    .filter(|_| member.is_empty())
                    .and_then(|it| self.instances.get(it));
                let id = by_instance.unwrap_or(member).clone();
                self.find(&id, instance.as_ref())?;
                self.remove(&id);
                Ok(())
            }));
        if self.members.len() < before {
            self.rebalance(now);
        }
        results
    }

    /// Acts on the deadlines that have passed, and gives the next.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.invited.retain(|_, (expires, _)| *expires > now);
        let is_late = |member: &Member| match self.phase {
            _ if member.is_waiting() => false,
            _ if member.expires <= now => true,
            // A static member keeps its place for its whole session.
            Phase::Joining(deadline) => deadline <= now && member.details.instance.is_none(),
            Phase::Syncing(deadline) => deadline <= now,
            Phase::Stable => false,
        };
        let late =
            Vec::from_iter(self.members.iter().filter(|it| is_late(it.1)).map(|it| it.0.clone()));
        for id in &late {
            tracing::warn!(member = id.as_str(), "a member of a Kafka group has timed out");
            self.remove(id);
        }
        if !late.is_empty() || matches!(self.phase, Phase::Joining(_)) {
            self.rebalance(now);
        }
        let sessions = self.members.values().filter(|it| !it.is_waiting()).map(|it| it.expires);
        let round = match self.phase {
            Phase::Joining(deadline) | Phase::Syncing(deadline) => {
                Some(deadline).filter(|&it| it > now)
            }
            Phase::Stable => None,
        };
        sessions.chain(self.invited.values().map(|it| it.0)).chain(round).min()
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Stable => "Stable",
            Phase::Joining(_) => "PreparingRebalance",
            Phase::Syncing(_) => "CompletingRebalance",
        }
    }

    /// As on Kafka, who reads what is told only when that is settled.
    pub fn describe(&self, name: &Name) -> ClassicGroup {
        let is_stable = self.phase == Phase::Stable;
        let if_stable =
            |bytes: Option<&Bytes>| bytes.filter(|_| is_stable).cloned().unwrap_or_default();
        let member = |Member { details, assignment, .. }: &Member| ClassicMember {
            member: details.id.clone(),
            instance: details.instance.clone(),
            client: details.client.clone(),
            host: details.host.clone(),
            subscription: if_stable(details.subscription(&self.assignor)),
            assignment: assignment.clone(),
        };
        ClassicGroup {
            group: name.clone(),
            state: self.state().into(),
            protocol_type: self.protocol_type.clone(),
            assignor: if is_stable { self.assignor.clone() } else { Name::default() },
            members: self.members.values().map(member).collect(),
            ..Default::default()
        }
    }

    fn find(&mut self, id: &Name, instance: Option<&Name>) -> Result<&mut Member, Code> {
        match instance.map(|instance| self.instances.get(instance)) {
            Some(Some(current)) if current != id => Err(Code::FencedInstanceId),
            Some(None) => Err(Code::UnknownMemberId),
            _ => self.members.get_mut(id).ok_or(Code::UnknownMemberId),
        }
    }

    fn hear_from(&mut self, caller: &Caller, now: Instant) -> Result<(), Code> {
        let is_current = caller.generation == self.generation;
        let member = self.find(&caller.member, caller.instance.as_ref())?;
        is_current.then(|| member.note_alive(now)).ok_or(Code::IllegalGeneration)
    }

    /// Whether the others speak its protocol, and all have one of its assignors.
    fn check_fits(&self, applicant: &Applicant, former_id: Option<&Name>) -> Result<(), Code> {
        let others =
            || self.members.values().map(|it| &it.details).filter(|it| Some(&it.id) != former_id);
        let is_shared =
            |offer: &OfferedAssignor| others().all(|it| it.subscription(&offer.name).is_some());
        let fits =
            others().next().is_none_or(|other| other.protocol_type == applicant.protocol_type)
                && applicant.assignors.iter().any(is_shared);
        fits.then_some(()).ok_or(Code::InconsistentGroupProtocol)
    }

    fn remove(&mut self, id: &Name) {
        if let Some(mut member) = self.members.remove(id) {
            member.refuse_waits(Code::UnknownMemberId);
            member.details.instance.map(|instance| self.instances.remove(&instance));
        }
    }

    /// Begins the first round unless it is under way, and ends it if nobody is left to wait for.
    fn rebalance(&mut self, now: Instant) {
        let deadline = match self.phase {
            Phase::Joining(deadline) => deadline,
            _ => self.round_deadline(now),
        };
        self.phase = Phase::Joining(deadline);
        for member in self.members.values_mut() {
            if let Some(responder) = member.syncing.take() {
                let _ = responder.send(Err(Code::RebalanceInProgress));
                member.note_alive(now);
            }
        }
        let is_awaited =
            |it: &Member| it.joining.is_none() && (now < deadline || it.details.instance.is_none());
        if self.members.values().any(is_awaited) || (now < deadline && !self.invited.is_empty()) {
            return;
        }
        let has_joined = |id: &&Name| self.members.get(*id).is_some_and(|it| it.joining.is_some());
        let leader = std::iter::once(&self.leader).chain(self.members.keys()).find(has_joined);
        match leader.cloned() {
            Some(leader) => self.begin_generation(leader, now),
            None if self.members.is_empty() => self.phase = Phase::Stable,
            None => self.phase = Phase::Joining(self.round_deadline(now)),
        }
    }

    fn round_deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|it| it.details.rebalance_time).max().unwrap_or_default()
    }

    fn begin_generation(&mut self, leader: Name, now: Instant) {
        (self.leader, self.assignor) = (leader, self.elect_assignor());
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.phase = Phase::Syncing(self.round_deadline(now));
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.answer_join(&id, self.joined(&id), now);
        }
    }

    /// Each member votes for its first choice among those that all have.
    fn elect_assignor(&self) -> Name {
        let all = || self.members.values().map(|member| &member.details);
        let offered = all().take(1).flat_map(|first| &first.assignors).map(|offer| &offer.name);
        let shared = offered.filter(|name| all().all(|it| it.subscription(name).is_some()));
        let mut votes = BTreeMap::from_iter(shared.map(|name| (name, 0)));
        for member in all() {
            if let Some(choice) = member.assignors.iter().find(|it| votes.contains_key(&it.name)) {
                *votes.entry(&choice.name).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|it| it.0.clone()).unwrap_or_default()
    }

    fn joined(&self, id: &Name) -> Joined {
        let listed = |Member { details, .. }: &Member| JoinedMember {
            member: details.id.clone(),
            instance: details.instance.clone(),
            subscription: details.subscription(&self.assignor).cloned().unwrap_or_default(),
        };
        JoinGroupResponse {
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            assignor: Some(self.assignor.clone()),
            leader: self.leader.clone(),
            member: id.clone(),
            members: if *id == self.leader {
                self.members.values().map(listed).collect()
            } else {
                Vec::new()
            },
            ..Default::default()
        }
    }

    fn answer_join(&mut self, id: &Name, response: Joined, now: Instant) {
        if let Some(member) = self.members.get_mut(id)
            && let Some(responder) = member.joining.take()
        {
            let _ = responder.send(Ok(response));
            member.note_alive(now);
        }
    }

    fn answer_syncs(&mut self, now: Instant) {
        for member in self.members.values_mut() {
            let Some(responder) = member.syncing.take() else { continue };
            let response = SyncGroupResponse {
                protocol_type: Some(self.protocol_type.clone()),
                assignor: Some(self.assignor.clone()),
                assignment: member.assignment.clone(),
                ..Default::default()
            };
            let _ = responder.send(Ok((response, member.details.attachments.clone())));
            member.note_alive(now);
        }
    }
}
