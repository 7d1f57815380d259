//! The group actor. It owns one group's running consumers and their leases, and no offsets: it asks
//! each input where a lease starts. It stops when its topic closes it, and tells its members.

mod joining;
mod opening;

use std::collections::BTreeMap;
use std::ops::Range;

use actix::WeakAddr;
use actix::prelude::*;
use tokio::sync::watch;
use tokio::time::Instant;

use super::membership::{GroupLink, Membership, TopicLink};
use super::{Close, TopicSupervisor};
use crate::actor::{Alarm, Alarmed, Reply};
use crate::embedded::assignments::{Assignments, MemberId, Move};
use crate::embedded::crash_point;
use crate::embedded::state::{CountedMember, GroupId};
use crate::lease::{Event, JoinRequest, LeaseEntry, LeaseId, LeaseTable, Source};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::GroupInfo;
use crate::model::time::from_now;

pub(in crate::embedded) struct Group {
    id: GroupId,
    topic: Name,
    name: Name,
    supervisor: WeakAddr<TopicSupervisor>,
    members: BTreeMap<MemberId, Member>,
    last_member: u64,
    assignments: Assignments,
    leases: LeaseTable<MemberId>,
    /// A join that is answered once its first leases are on their way.
    joined: Option<(Reply<Box<dyn Source>>, Membership)>,
    alarm: Alarm,
}

struct Member {
    joining: JoinRequest,
    share_changed: watch::Sender<()>,
    /// Set once it is leaving: when its leases must be back.
    deadline: Option<Instant>,
    /// Answered once it has left.
    leave_replies: Vec<Reply<()>>,
    /// One for each input.
    counted: Vec<CountedMember>,
    /// Its inputs after the first.
    also: Vec<TopicLink>,
}

impl Member {
    fn reads_beside(&self, topic: &str) -> bool {
        self.joining.also.iter().any(|(input, _)| input == topic)
    }
}

pub(super) enum GroupCommand {
    Join {
        joining: JoinRequest,
        counted: CountedMember,
        /// The supervisors of its other inputs.
        also: Vec<Addr<TopicSupervisor>>,
        reply: Reply<Box<dyn Source>>,
    },
    /// A topic that members read beside this one is gone, or their group in it.
    InputClosed(Name, GroupId, Error),
    /// The reply comes once the member's last lease is back.
    Leave(MemberId, Instant, Reply<()>),
    Release(u32, LeaseId),
    /// A seek has raised the fences of these partitions.
    Fenced(Range<u32>),
    /// Adds the members and the owners to what the topic knows.
    Describe(GroupInfo, Reply<GroupInfo>),
    /// The partitions assigned to a member, and a way to hear when that changes.
    Share(MemberId, Reply<(Vec<u32>, watch::Receiver<()>)>),
}

notices!(GroupCommand);

impl Group {
    pub fn new(
        id: GroupId,
        topic: Name,
        name: Name,
        partitions: u32,
        supervisor: WeakAddr<TopicSupervisor>,
    ) -> Self {
        Self {
            id,
            topic,
            name,
            supervisor,
            members: BTreeMap::new(),
            last_member: 0,
            assignments: Assignments::new(partitions),
            leases: LeaseTable::new(),
            joined: None,
            alarm: Alarm::default(),
        }
    }

    fn first_input(&self) -> Option<TopicLink> {
        let supervisor = self.supervisor.upgrade().filter(Addr::connected)?;
        Some(TopicLink { id: self.id, supervisor })
    }

    fn link(&self, first: &TopicLink, member: &Member, ctx: &mut Context<Self>) -> GroupLink {
        let inputs = [first].into_iter().chain(&member.also).cloned().collect();
        GroupLink { name: self.name.clone(), group: ctx.address(), inputs }
    }

    /// Ends the consumers that read `topic` as the group `input`. They get no more leases meanwhile.
    fn close_input(&mut self, topic: &str, input: GroupId, error: &Error) {
        let is_closed =
            |((name, _), link): (&(Name, _), &TopicLink)| name == topic && link.id == input;
        let is_reader =
            |member: &Member| member.joining.also.iter().zip(&member.also).any(is_closed);
        let readers = self.members.iter().filter(|(_, member)| is_reader(member));
        for (id, handover) in Vec::from_iter(readers.map(|(&id, it)| (id, it.joining.handover))) {
            self.tell(id, Event::Closed(Err(error.clone())));
            self.leave(id, from_now(handover), Reply::Unheard(None));
        }
    }

    fn leave(&mut self, id: MemberId, deadline: Instant, reply: Reply<()>) {
        let Some(member) = self.members.get_mut(&id) else { return reply.send(Ok(())) };
        member.deadline = Some(member.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        member.leave_replies.retain(|earlier| !earlier.is_abandoned());
        member.leave_replies.push(reply);
        member.share_changed.send_replace(());
        let moves = self.assignments.leave(id);
        self.apply_moves(moves);
        for partition in Vec::from_iter(self.leases.held_by(id)) {
            self.update_lease(partition);
        }
        self.remove_if_left(id);
    }

    fn apply_moves(&mut self, moves: Vec<Move>) {
        for (partition, giver) in moves {
            crash_point("in the middle of a rebalance");
            self.update_lease(partition);
            let concerned = [giver, self.assignments.owner(partition)].into_iter().flatten();
            for member in concerned.filter_map(|id| self.members.get(&id)) {
                member.share_changed.send_replace(());
            }
        }
    }

    /// Passes the partition's assignment on to the lease table, and asks for its lease back if that
    /// is with another member, or fenced.
    fn update_lease(&mut self, partition: u32) {
        let owner = self.assignments.owner(partition);
        self.leases.assign(partition, owner);
        let must_end =
            |lease: &&LeaseEntry<_>| Some(lease.member) != owner || lease.fence.is_raised();
        let Some(lease) = self.leases.get(partition).filter(must_end) else { return };
        let Some(holder) = self.members.get(&lease.member) else { return };
        let deadline = holder.deadline.unwrap_or_else(|| from_now(holder.joining.handover));
        if let Some(lease) = self.leases.revoke(partition, deadline) {
            holder.joining.events.do_send(lease.revoked(deadline));
            let (topic, group) = (self.topic.as_str(), self.name.as_str());
            tracing::debug!(topic, group, partition, "partition revoked");
        }
    }

    fn remove_if_left(&mut self, id: MemberId) {
        let is_leaving = self.members.get(&id).is_some_and(|member| member.deadline.is_some());
        if is_leaving
            && self.leases.held_by(id).next().is_none()
            && let Some(Member { joining, leave_replies, counted, .. }) = self.members.remove(&id)
        {
            // Whoever hears that it has left must find the group idle.
            drop(counted);
            leave_replies.into_iter().for_each(|reply| reply.send(Ok(())));
            let (topic, group) = (self.topic.as_str(), self.name.as_str());
            tracing::info!(topic, group, member = joining.name, "consumer left");
        }
    }

    /// Ends the leases that are overdue, and opens those that can begin.
    fn advance_leases(&mut self, ctx: &mut Context<Self>) {
        while let Some(late) = self.leases.expire_next(Instant::now()) {
            self.tell(late.member, late.lost());
            self.remove_if_left(late.member);
            let (topic, group, partition) =
                (self.topic.as_str(), self.name.as_str(), late.partition);
            tracing::warn!(topic, group, partition, "a consumer missed its handover deadline");
        }
        let first = self.first_input();
        let opening = self.leases.open(|_| first.is_some());
        if let Some(first) = first.filter(|_| !opening.is_empty()) {
            return self.look_up_positions(opening, first, ctx);
        }
        if let Some((reply, membership)) = self.joined.take() {
            reply.send(Ok(Box::new(membership)));
        }
        self.ring_at(self.leases.next_deadline(), ctx);
    }

    fn tell(&self, member: MemberId, event: Event) {
        if let Some(member) = self.members.get(&member) {
            member.joining.events.do_send(event);
        }
    }

    fn describe(&self, mut info: GroupInfo) -> GroupInfo {
        let is_reader = |it: &&Member| info.topic == self.topic || it.reads_beside(&info.topic);
        let names = self.members.values().filter(is_reader).map(|it| it.joining.name.clone());
        info.members = names.collect();
        for cursor in &mut info.partitions {
            let holder =
                self.leases.get(cursor.partition).and_then(|it| self.members.get(&it.member));
            cursor.owner = holder.filter(is_reader).map(|member| member.joining.name.clone());
        }
        info
    }

    fn share(&self, id: MemberId) -> Option<(Vec<u32>, watch::Receiver<()>)> {
        let partitions = self.assignments.share(id)?.iter().copied().collect();
        Some((partitions, self.members.get(&id)?.share_changed.subscribe()))
    }
}

impl Actor for Group {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ring_now(ctx);
    }
}

impl Supervised for Group {
    /// The panic may have come between a change of the assignments and its consequences.
    fn restarting(&mut self, _: &mut Context<Self>) {
        for partition in self.assignments.partitions() {
            self.leases.cancel_opening(partition);
            self.update_lease(partition);
        }
        for id in Vec::from_iter(self.members.keys().copied()) {
            self.members[&id].share_changed.send_replace(());
            self.remove_if_left(id);
        }
    }
}

impl Alarmed for Group {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.advance_leases(ctx);
    }
}

impl Handler<GroupCommand> for Group {
    type Result = ();

    fn handle(&mut self, command: GroupCommand, ctx: &mut Context<Self>) {
        match command {
            GroupCommand::Join { joining, counted, also, reply } => {
                let member = Member {
                    joining,
                    share_changed: watch::Sender::new(()),
                    deadline: None,
                    leave_replies: Vec::new(),
                    counted: vec![counted],
                    also: Vec::new(),
                };
                return self.begin_join(member, also, reply, ctx);
            }
            GroupCommand::InputClosed(topic, id, error) => self.close_input(&topic, id, &error),
            GroupCommand::Leave(id, deadline, reply) => self.leave(id, deadline, reply),
            GroupCommand::Release(partition, lease) => {
                if let Some(released) = self.leases.release(partition, lease) {
                    self.remove_if_left(released.member);
                }
            }
            GroupCommand::Fenced(partitions) => partitions.for_each(|it| self.update_lease(it)),
            GroupCommand::Describe(info, reply) => reply.send(Ok(self.describe(info))),
            GroupCommand::Share(id, reply) => reply.send(self.share(id).ok_or(Error::Closed)),
        }
        self.advance_leases(ctx);
    }
}

impl Handler<Close> for Group {
    type Result = ();

    fn handle(&mut self, Close { error, .. }: Close, ctx: &mut Context<Self>) {
        for member in self.members.values() {
            member.joining.events.do_send(Event::Closed(Err(error.clone())));
        }
        ctx.stop();
    }
}
