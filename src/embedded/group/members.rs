//! How a group actor deals with its running consumers: it carries out what the roster decides.

use std::sync::Arc;

use actix::prelude::*;
use tokio::time::Instant;

use super::Group;
use crate::actor::{Alarmed, Reply};
use crate::embedded::lease::{EmbeddedLease, Membership};
use crate::embedded::roster::{MemberId, Step};
use crate::lease::{Event, Grant, JoinRequest, LeaseId, Source};
use crate::model::error::Error;
use crate::model::limits::within;

pub(super) struct Member {
    pub name: String,
    pub events: Recipient<Event>,
    /// Answered once it has left and its last lease is back.
    farewell: Option<Reply<()>>,
    _membership: Option<Arc<()>>,
}

/// The reply is `false` if the lease is over, and then nothing is saved.
pub(in crate::embedded) struct CommitLease {
    pub partition: u32,
    pub lease: LeaseId,
    pub offset: u64,
    pub reply: Reply<bool>,
}

pub(in crate::embedded) struct Release(pub u32, pub LeaseId);

pub(in crate::embedded) struct Leave(pub MemberId, pub Instant, pub Reply<()>);

/// Waits until the partitions meant for a member are committed up to these offsets.
pub(in crate::embedded) struct AwaitCommits(pub MemberId, pub Vec<u64>, pub Reply<()>);

notices!(CommitLease, Release, Leave, AwaitCommits);

impl Group {
    pub(super) fn join(
        &mut self,
        joining: JoinRequest,
        membership: Option<Arc<()>>,
        ctx: &mut Context<Self>,
    ) -> Result<Box<dyn Source>, Error> {
        within(
            "the number of consumers in the group",
            self.members.len() + 1,
            0..=self.member_limit,
        )?;
        let JoinRequest { name, events, handover } = joining;
        tracing::info!(
            topic = self.topic.as_str(),
            group = self.key.name.as_str(),
            member = name,
            "consumer joined"
        );
        let id = self.roster.join(handover);
        self.members.insert(id, Member { name, events, farewell: None, _membership: membership });
        self.reconcile(ctx);
        Ok(Box::new(Membership { group: ctx.address(), id }))
    }

    /// Brings the leases into line with the members, and answers whoever waited for that.
    pub(super) fn reconcile(&mut self, ctx: &mut Context<Self>) {
        for (member, partition, step) in self.roster.steps(Instant::now()) {
            let event = self.event_for(partition, step, ctx);
            if let Some(member) = self.members.get(&member) {
                member.events.do_send(event);
            }
        }
        for id in self.roster.take_departed() {
            let Some(Member { name, farewell, .. }) = self.members.remove(&id) else { continue };
            tracing::info!(
                topic = self.topic.as_str(),
                group = self.key.name.as_str(),
                member = name,
                "consumer left"
            );
            farewell.into_iter().for_each(|reply| reply.send(Ok(())));
        }
        self.answer_caught_up();
        self.ring_at(self.roster.next_deadline(), ctx);
    }

    fn event_for(&self, partition: u32, step: Step, ctx: &mut Context<Self>) -> Event {
        let (topic, group) = (&self.topic, &self.key.name);
        match step {
            Step::Grant(id, fence) => {
                let position = self.cursors[partition as usize].unwrap_or(0);
                tracing::debug!(
                    topic = topic.as_str(),
                    group = group.as_str(),
                    partition,
                    position,
                    "partition granted"
                );
                let log = self.partitions[partition as usize].clone();
                let lease = EmbeddedLease::new(id, partition, fence, log, ctx.address());
                Event::Assigned(Grant { id, partition, position, lease: Box::new(lease) })
            }
            Step::Revoke(id, deadline) => {
                tracing::debug!(
                    topic = topic.as_str(),
                    group = group.as_str(),
                    partition,
                    "partition revoked"
                );
                Event::Revoked(id, deadline)
            }
            Step::Expire(id) => {
                tracing::warn!(
                    topic = topic.as_str(),
                    group = group.as_str(),
                    partition,
                    "a consumer missed its handover deadline"
                );
                Event::Lost(id)
            }
        }
    }

    fn answer_caught_up(&mut self) {
        let Self { catching_up, roster, cursors, .. } = self;
        let is_done = |(member, ends): &mut (MemberId, Vec<u64>)| {
            let mut theirs = roster.meant_for(*member).map(|partition| partition as usize);
            theirs.all(|partition| cursors[partition].as_ref() >= ends.get(partition))
        };
        for ((member, _), reply) in catching_up.take(is_done) {
            reply.send(if roster.is_active(member) { Ok(()) } else { Err(Error::Closed) });
        }
    }
}

impl Handler<CommitLease> for Group {
    type Result = ();

    fn handle(&mut self, commit: CommitLease, _: &mut Context<Self>) {
        let is_live = self.roster.is_live(commit.partition, commit.lease);
        if is_live {
            self.set_cursor(commit.partition, commit.offset);
        }
        commit.reply.send(Ok(is_live));
        self.answer_caught_up();
    }
}

impl Handler<Release> for Group {
    type Result = ();

    fn handle(&mut self, Release(partition, lease): Release, ctx: &mut Context<Self>) {
        self.roster.release(partition, lease);
        self.reconcile(ctx);
    }
}

impl Handler<Leave> for Group {
    type Result = ();

    fn handle(&mut self, Leave(id, deadline, reply): Leave, ctx: &mut Context<Self>) {
        match self.members.get_mut(&id) {
            Some(member) => _ = member.farewell.get_or_insert(reply),
            None => return reply.send(Ok(())),
        }
        self.roster.leave(id, deadline);
        self.reconcile(ctx);
    }
}

impl Handler<AwaitCommits> for Group {
    type Result = ();

    fn handle(&mut self, AwaitCommits(id, ends, reply): AwaitCommits, _: &mut Context<Self>) {
        self.catching_up.push((id, ends), reply);
        self.answer_caught_up();
    }
}
