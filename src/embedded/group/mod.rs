//! The group actor. It owns one group's offsets on one topic, its members and their leases.
//! It stops when its topic closes it, which it passes on to its members.

mod members;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::WeakAddr;
use actix::prelude::*;
use smallvec::SmallVec;

use self::members::Member;
pub(super) use self::members::{AwaitCommits, CommitLease, Leave, Release};
use super::Close;
use super::budget::{Claim, HOLDS_NOTHING};
use super::partition::{Ask, Partition, Read, Reader, Reading, Redirect, locate};
use super::roster::{MemberId, Roster};
use super::topic::{Claimed, TopicSupervisor};
use crate::actor::{Alarm, Alarmed, Reply, Waiters};
use crate::backend::GroupRequest;
use crate::lease::Event;
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::{Bounds, Position};
use crate::model::record::Records;
use crate::model::report::{CursorInfo, GroupInfo};

/// Tells a group from an earlier, deleted one of the same name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct GroupKey {
    pub name: Name,
    pub serial: u64,
}

/// The partitions that a request concerns, with what they held when the topic routed it.
pub(super) type View = SmallVec<[(u32, Bounds); 1]>;

pub(super) struct Routed {
    pub request: GroupRequest,
    pub view: View,
    /// Whether this request is what started the group.
    pub is_new: bool,
    pub membership: Option<Arc<()>>,
}

notices!(Routed);

pub(super) struct Group {
    topic: Name,
    key: GroupKey,
    supervisor: WeakAddr<TopicSupervisor>,
    partitions: Arc<[Addr<Partition>]>,
    /// The next offset to read, on each partition where the group counts.
    cursors: Vec<Option<u64>>,
    holds_back: bool,
    members: BTreeMap<MemberId, Member>,
    member_limit: usize,
    roster: Roster,
    catching_up: Waiters<(MemberId, Vec<u64>), ()>,
    alarm: Alarm,
}

impl Group {
    pub fn new(
        topic: Name,
        key: GroupKey,
        supervisor: WeakAddr<TopicSupervisor>,
        partitions: Arc<[Addr<Partition>]>,
        member_limit: usize,
    ) -> Self {
        Self {
            topic,
            key,
            supervisor,
            cursors: vec![None; partitions.len()],
            holds_back: true,
            members: BTreeMap::new(),
            member_limit,
            roster: Roster::new(partitions.len()),
            catching_up: Waiters::new("callers waiting for this group to catch up"),
            alarm: Alarm::default(),
            partitions,
        }
    }

    /// Tells the topic where the group stands. Doing so before any reply means that the caller's
    /// next publish finds the room that its commit made.
    fn claim(&self, partitions: impl IntoIterator<Item = u32>) {
        let claim = |partition: u32| -> (u32, Claim) {
            let cursor = self.cursors[partition as usize];
            (partition, cursor.map(|cursor| if self.holds_back { cursor } else { HOLDS_NOTHING }))
        };
        if let Some(supervisor) = self.supervisor.upgrade() {
            supervisor
                .do_send(Claimed(self.key.clone(), partitions.into_iter().map(claim).collect()));
        }
    }

    fn set_cursor(&mut self, partition: u32, offset: u64) {
        self.cursors[partition as usize] = Some(offset);
        self.claim([partition]);
    }

    /// Makes the group count on `view`, from the earliest record where it did not count before.
    fn count_on(&mut self, view: &View) {
        for (partition, bounds) in view {
            self.cursors[*partition as usize].get_or_insert(bounds.earliest);
        }
        self.claim(view.iter().map(|(partition, _)| *partition));
    }

    fn read(&mut self, options: ReadOptions, view: &View, reply: Reply<Reading>) {
        let partition = options.partition as usize;
        if self.cursors[partition].is_none() {
            self.count_on(view);
        }
        let reader = Reader::Group(self.key.name.clone());
        let read = Read::new(self.cursors[partition].unwrap_or(0), options, reader);
        self.partitions[partition].do_send(Ask(read, reply));
    }

    /// Holds the mailbox for one round trip to the partition, which never waits. That is what
    /// keeps two consumes from reading the same records.
    fn consume(
        &mut self,
        options: ReadOptions,
        view: &View,
        reply: Reply<Records>,
        ctx: &mut Context<Self>,
    ) {
        let (ask, reading) = Reply::channel();
        self.read(options, view, ask);
        ctx.wait(reading.into_actor(self).map(move |reading, group, _| {
            let before = group.cursors[options.partition as usize].unwrap_or(0);
            group.set_cursor(options.partition, reading.as_ref().map_or(before, Reading::next));
            if !reply.deliver(reading.map(|reading| reading.into_records(options.partition))) {
                group.set_cursor(options.partition, before);
            }
        }));
    }

    /// Claims everything first, so that nothing is evicted between finding an offset and holding
    /// it. The mailbox waits meanwhile, so no commit comes between either.
    fn seek(&mut self, position: Position, view: &View, reply: Reply<()>, ctx: &mut Context<Self>) {
        let scope = view[0].0..view[0].0 + view.len() as u32;
        let everything = Claimed(self.key.clone(), scope.clone().map(|p| (p, Some(0))).collect());
        let (supervisor, partitions) = (self.supervisor.upgrade(), self.partitions.clone());
        let located = {
            let scope = scope.clone();
            async move {
                supervisor.ok_or(Error::Closed)?.send(everything).await?;
                locate(&partitions, scope, position).await
            }
        };
        ctx.wait(located.into_actor(self).map(
            move |located: Result<Vec<u64>, Error>, group, ctx| {
                for (partition, &offset) in scope.clone().zip(located.iter().flatten()) {
                    let name = group.key.name.clone();
                    tracing::info!(
                        topic = group.topic.as_str(),
                        group = name.as_str(),
                        partition,
                        offset,
                        "group moved"
                    );
                    group.cursors[partition as usize] = Some(offset);
                    group.roster.fence(partition);
                    group.partitions[partition as usize].do_send(Redirect { group: name, offset });
                }
                group.claim(scope);
                group.reconcile(ctx);
                reply.send(located.map(drop));
            },
        ));
    }

    fn describe(&self, view: &View) -> GroupInfo {
        let cursor = |&(partition, bounds): &(u32, Bounds)| {
            let holder = self.roster.holder(partition).and_then(|id| self.members.get(&id));
            let owner = holder.map(|member| member.name.clone());
            CursorInfo {
                owner,
                ..CursorInfo::new(partition, self.cursors[partition as usize], bounds)
            }
        };
        GroupInfo {
            topic: self.topic.to_string(),
            group: self.key.name.to_string(),
            members: self.members.values().map(|member| member.name.clone()).collect(),
            partitions: view.iter().map(cursor).collect(),
        }
    }

    fn running(&self, operation: &'static str) -> Error {
        Error::group_running(&self.topic, &self.key.name, operation)
    }
}

impl Actor for Group {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ring_now(ctx);
    }
}

impl Supervised for Group {
    /// The panic may have come between a move and its claim, or in the middle of a seek.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.claim(0..self.cursors.len() as u32);
    }
}

impl Alarmed for Group {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.reconcile(ctx);
    }
}

impl Handler<Routed> for Group {
    type Result = ();

    fn handle(&mut self, routed: Routed, ctx: &mut Context<Self>) {
        let Routed { request, view, is_new, membership } = routed;
        let is_running = !self.members.is_empty();
        match request {
            GroupRequest::Register { hold_back, reply } => {
                self.holds_back = hold_back.unwrap_or(self.holds_back);
                self.count_on(&view);
                reply.send(Ok(is_new));
            }
            GroupRequest::Describe { reply, .. } => reply.send(Ok(self.describe(&view))),
            GroupRequest::Consume(_, reply) if is_running => reply.fail(self.running("Consume")),
            GroupRequest::Consume(options, reply) => self.consume(options, &view, reply, ctx),
            GroupRequest::Poll(options, reply) => {
                let reply =
                    reply.via(move |reading: Reading| reading.into_records(options.partition));
                self.read(options, &view, reply);
            }
            GroupRequest::Commit { reply, .. } if is_running => reply.fail(self.running("Commit")),
            GroupRequest::Commit { partition, offset, from, reply } => {
                let cursor = self.cursors[partition as usize].unwrap_or(view[0].1.earliest);
                if from.is_some_and(|from| from != cursor) {
                    return reply.fail(Error::moved(
                        &self.topic,
                        &self.key.name,
                        partition,
                        cursor,
                    ));
                }
                self.set_cursor(partition, offset);
                reply.send(Ok(()));
            }
            GroupRequest::Committed(partition, reply) => {
                reply.send(Ok(self.cursors[partition as usize].unwrap_or(view[0].1.earliest)));
            }
            GroupRequest::Seek(position, _, reply) => self.seek(position, &view, reply, ctx),
            GroupRequest::Join(joining, reply) => {
                self.count_on(&view);
                reply.send(self.join(joining, membership, ctx));
            }
        }
    }
}

impl Handler<Close> for Group {
    type Result = ();

    fn handle(&mut self, Close { error, .. }: Close, ctx: &mut Context<Self>) {
        (0..self.cursors.len() as u32).for_each(|partition| self.roster.fence(partition));
        for member in self.members.values() {
            member.events.do_send(Event::Closed(Err(error.clone())));
        }
        self.catching_up.answer_all(&Err(error));
        ctx.stop();
    }
}
