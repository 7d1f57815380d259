//! The topic supervisor. It owns the topic's state, gives it each command in turn, and carries out
//! the effects on the partitions and groups that it has started. It stops when it is closed, and
//! closes them too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::WeakAddr;
use actix::prelude::*;
use futures::future::{join_all, try_join_all};

use super::Close;
use super::group::{Group, GroupCommand};
use super::partition::{Partition, PartitionCommand};
use crate::actor::{
    Alarm, Alarmed, Answer, Counters, Reply, ask, context, supervise, supervise_on,
};
use crate::embedded::atomic::Reservations;
use crate::embedded::compactor::CompactionStep;
use crate::embedded::crash_point;
use crate::embedded::memory::{MemoryPool, TopicId};
use crate::embedded::state::{
    AgeSearch, AppendPart, Effect, GroupId, TimeSearch, TopicCommand, TopicState, YoungRecord,
};
use crate::lease::Fence;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::pending::Appended;
use crate::model::position::SeekReport;
use crate::model::record::Records;
use crate::model::time::Now;

notices!(TopicCommand);

/// What a broker's topic supervisors share. They all run on the broker's thread.
pub(in crate::embedded) struct SharedMemory {
    pub pool: RefCell<MemoryPool>,
    supervisors: RefCell<BTreeMap<TopicId, WeakAddr<TopicSupervisor>>>,
    /// The newest topic of each name.
    ids: RefCell<BTreeMap<Name, TopicId>>,
}

impl SharedMemory {
    pub fn new(pool: MemoryPool) -> Rc<Self> {
        Rc::new(Self {
            pool: RefCell::new(pool),
            supervisors: RefCell::default(),
            ids: RefCell::default(),
        })
    }

    fn supervisor(&self, topic: TopicId) -> Option<Addr<TopicSupervisor>> {
        self.supervisors.borrow().get(&topic)?.upgrade()
    }

    fn supervisor_of(&self, topic: &Name) -> Result<Addr<TopicSupervisor>, Error> {
        let id = self.ids.borrow().get(topic).copied();
        id.and_then(|id| self.supervisor(id)).ok_or_else(|| Error::unknown_topic(topic))
    }
}

pub(in crate::embedded) struct TopicSupervisor {
    state: TopicState,
    memory: Rc<SharedMemory>,
    counters: Arc<Counters>,
    partitions: Vec<Addr<Partition>>,
    /// Only a group that has had a consumer has an actor.
    groups: BTreeMap<GroupId, Addr<Group>>,
    /// For a group that reads this topic beside another, the actor that it has there.
    followed: BTreeMap<GroupId, Addr<Group>>,
    alarm: Alarm,
}

impl TopicSupervisor {
    /// `arbiters` has one for each partition; `None` is this one.
    pub fn launch(
        spec: CreateTopic,
        arbiters: Vec<Option<ArbiterHandle>>,
        limits: &Limits,
        memory: Rc<SharedMemory>,
        counters: Arc<Counters>,
    ) -> Addr<Self> {
        let topic = spec.topic.as_str();
        let start = |(partition, arbiter): (u32, Option<ArbiterHandle>)| {
            let span = tracing::error_span!("partition", topic, partition);
            let (actor, counters) = (Partition::new(partition), counters.clone());
            match arbiter {
                Some(arbiter) => supervise_on(&arbiter, actor, span, counters),
                None => supervise(context(), actor, span, counters),
            }
        };
        let partitions = (0..).zip(arbiters).map(start).collect();
        let (ctx, span) = (context::<Self>(), tracing::error_span!("topic", topic));
        let state = TopicState::new(spec, limits, &mut memory.pool.borrow_mut());
        memory.supervisors.borrow_mut().insert(state.id(), ctx.address().downgrade());
        memory.ids.borrow_mut().insert(state.name().clone(), state.id());
        let supervisor = Self {
            state,
            memory,
            counters: counters.clone(),
            partitions,
            groups: BTreeMap::new(),
            followed: BTreeMap::new(),
            alarm: Alarm::default(),
        };
        supervise(ctx, supervisor, span, counters)
    }

    fn run(&mut self, command: TopicCommand, ctx: &mut Context<Self>) {
        let now = &Now::default();
        self.state.apply(command, now, &mut self.memory.pool.borrow_mut());
        while let Some(effect) = self.state.next_effect() {
            self.carry_out(effect, ctx);
            crash_point("between two effects");
        }
        self.ring_at(self.state.next_deadline(now), ctx);
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        match effect {
            Effect::Append { partition, part, reply } => {
                self.tell_partition(partition, PartitionCommand::Append(part, reply));
            }
            Effect::AppendToEach { parts, ids, reply } => self.append_to_each(parts, ids, reply),
            Effect::Read { partition, read, reply } => {
                self.tell_partition(partition, PartitionCommand::Read(read, reply));
            }
            Effect::Evict { partition, below } => {
                self.tell_partition(partition, PartitionCommand::Evict { below });
            }
            Effect::Note { partition, change } => {
                self.tell_partition(partition, PartitionCommand::Note(change));
            }
            Effect::Reached { partition, end } => {
                self.tell_partition(partition, PartitionCommand::Reached { end });
            }
            Effect::Redirect { partition, group, offset, end } => {
                self.tell_partition(partition, PartitionCommand::Redirect { group, offset, end });
            }
            Effect::StoreOutputs(outputs) => outputs.store(),
            Effect::Compact { partition, floors } => {
                let step =
                    self.ask_partition(partition, |reply| PartitionCommand::Compact(floors, reply));
                let topic = ctx.address();
                actix::spawn(async move {
                    let step = step
                        .await
                        .unwrap_or(CompactionStep { is_last: true, ..Default::default() });
                    topic.do_send(TopicCommand::Compacted(partition, step));
                });
            }
            Effect::FindByAge(search) => self.find_by_age(search, ctx),
            Effect::CommitRead { group, partition, read, reply } => {
                self.commit_read(group, partition, read, reply, ctx);
            }
            Effect::Locate { search, reply } => reply.later(self.search(search)),
            Effect::Seek { search, group, reply } => self.seek(search, group, reply, ctx),
            Effect::Join { group, name, joining, counted, reply } => {
                self.followed.remove(&group);
                self.start_group(group, name, ctx);
                match joining
                    .also
                    .iter()
                    .map(|(topic, _)| self.memory.supervisor_of(topic))
                    .collect()
                {
                    Ok(also) => {
                        self.tell_group(group, GroupCommand::Join { joining, counted, also, reply })
                    }
                    Err(error) => {
                        ctx.address().do_send(TopicCommand::Withdraw { group, counted });
                        reply.fail(error);
                    }
                }
            }
            Effect::Follow { group, actor } => _ = self.followed.insert(group, actor),
            Effect::DescribeMembers { group, info, reply } => {
                self.tell_group(group, GroupCommand::Describe(info, reply));
            }
            Effect::Fenced { group, partitions } => {
                self.tell_group(group, GroupCommand::Fenced(partitions));
            }
            Effect::CloseGroup { group, error } => {
                if let Some(followed) = self.followed.remove(&group) {
                    followed.do_send(GroupCommand::InputClosed(
                        self.state.name().clone(),
                        group,
                        error.clone(),
                    ));
                }
                if let Some(group) = self.groups.remove(&group) {
                    group.do_send(Close::to(&group, error));
                }
            }
            Effect::AskTopic(topic, request) => {
                // A topic that is gone has left the pool, which ended any request to it.
                if let Some(topic) = self.memory.supervisor(topic) {
                    topic.do_send(TopicCommand::Memory(request));
                }
            }
        }
    }

    fn tell_partition(&self, partition: u32, command: PartitionCommand) {
        self.partitions[partition as usize].do_send(command);
    }

    fn ask_partition<T: Send + 'static>(
        &self,
        partition: u32,
        command: impl FnOnce(Reply<T>) -> PartitionCommand,
    ) -> Answer<T> {
        ask(&self.partitions[partition as usize], command)
    }

    fn tell_group(&self, group: GroupId, command: GroupCommand) {
        if let Some(group) = self.followed.get(&group).or(self.groups.get(&group)) {
            group.do_send(command);
        }
    }

    fn append_to_each(&self, parts: Vec<(u32, AppendPart)>, ids: Appended, reply: Reply<Appended>) {
        let send = |(partition, part)| {
            self.ask_partition(partition, |it| PartitionCommand::Append(part, it))
        };
        let (stored, topic) = (join_all(parts.into_iter().map(send)), self.state.name().clone());
        reply.later(async move {
            if stored.await.iter().all(Result::is_ok) {
                return Ok(ids);
            }
            let reason = "a partition failed while it stored its part of the batch".into();
            Err(Error::OutcomeUnknown { topic: topic.into(), reason })
        });
    }

    fn search(&self, search: TimeSearch) -> impl Future<Output = Result<Vec<u64>, Error>> + use<> {
        let TimeSearch { time, partitions, ends } = search;
        try_join_all(partitions.zip(ends).map(|(partition, end)| {
            let found = self.ask_partition(partition, |reply| PartitionCommand::Find(time, reply));
            async move { Ok(found.await?.unwrap_or(end)) }
        }))
    }

    fn find_by_age(&self, search: AgeSearch, ctx: &mut Context<Self>) {
        let find = |reply| PartitionCommand::FindYoung(search.age, reply);
        let (found, topic) = (self.ask_partition(search.partition, find), ctx.address());
        actix::spawn(async move {
            // If the search fails, nothing goes and it is made again.
            let unknown = YoungRecord { offset: 0, time_left: Duration::ZERO };
            topic.do_send(TopicCommand::FoundByAge(search, found.await.unwrap_or(Some(unknown))));
        });
    }

    /// Holds the mailbox for one round trip to the partitions, which never wait. So nothing is
    /// evicted or committed between finding the offsets and moving the group there.
    fn seek(
        &mut self,
        search: TimeSearch,
        group: Name,
        reply: Reply<SeekReport>,
        ctx: &mut Context<Self>,
    ) {
        let partitions = search.partitions.clone();
        ctx.wait(self.search(search).into_actor(self).map(|found, topic, ctx| match found {
            Ok(offsets) => {
                topic.run(TopicCommand::MoveGroup { group, partitions, offsets, reply }, ctx)
            }
            Err(error) => reply.fail(error),
        }));
    }

    /// Holds the mailbox for one round trip, so that no other request comes between the two.
    fn commit_read(
        &mut self,
        group: GroupId,
        partition: u32,
        read: Answer<Records>,
        reply: Reply<Records>,
        ctx: &mut Context<Self>,
    ) {
        ctx.wait(read.into_actor(self).map(move |read, topic, ctx| {
            if let Ok(offset) = read.as_ref().map(Records::next_offset) {
                let (fence, reply) = (Fence::default(), Reply::Unheard(None));
                topic.run(
                    TopicCommand::CommitForLease {
                        group,
                        partition,
                        place: offset.into(),
                        fence,
                        elsewhere: Reservations::default(),
                        reply,
                    },
                    ctx,
                );
            }
            reply.send(read);
        }));
    }

    fn start_group(&mut self, id: GroupId, name: Name, ctx: &mut Context<Self>) {
        self.groups.entry(id).or_insert_with(|| {
            let topic = self.state.name().clone();
            let span = tracing::error_span!("group", topic = topic.as_str(), group = name.as_str());
            let (partitions, supervisor) =
                (self.partitions.len() as u32, ctx.address().downgrade());
            let group = Group::new(id, topic, name, partitions, supervisor);
            supervise(context(), group, span, self.counters.clone())
        });
    }
}

impl Actor for TopicSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ring_now(ctx);
    }
}

impl Supervised for TopicSupervisor {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.state.recover(&mut self.memory.pool.borrow_mut());
    }
}

impl Alarmed for TopicSupervisor {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.run(TopicCommand::Tick, ctx);
    }
}

impl Handler<TopicCommand> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, command: TopicCommand, ctx: &mut Context<Self>) {
        self.run(command, ctx);
    }
}

impl Handler<Close> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, Close { error, .. }: Close, ctx: &mut Context<Self>) {
        self.memory.supervisors.borrow_mut().remove(&self.state.id());
        let name = self.state.name();
        self.memory
            .ids
            .borrow_mut()
            .extract_if(name..=name, |_, id| *id == self.state.id())
            .for_each(drop);
        self.run(TopicCommand::Close(error.clone()), ctx);
        for partition in &self.partitions {
            partition.do_send(Close::to(partition, error.clone()));
        }
        ctx.stop();
    }
}
