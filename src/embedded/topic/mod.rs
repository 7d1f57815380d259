//! The topic supervisor. It starts a topic's partitions and groups, routes to them in the order
//! it was asked, and keeps the byte budget. It stops when it is closed, and closes them too.

mod admission;
mod groups;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use actix::prelude::*;

use self::admission::WaitingRoom;
pub(super) use self::admission::{Flush, Shrunk};
use self::groups::GroupEntry;
pub(super) use self::groups::{Claimed, DescribeGroups};
use super::Close;
use super::budget::Budget;
use super::partition::{Ask, Partition, Read, Reader, Reading, locate};
use crate::actor::{Alarm, Alarmed, Counters, context, supervise, supervise_on};
use crate::backend::TopicRequest;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::partitioner::{Partitioner, check_partition};
use crate::model::position::Bounds;
use crate::model::report::{PartitionInfo, TopicInfo};

pub(super) struct TopicSupervisor {
    spec: CreateTopic,
    incarnation: u64,
    limits: Limits,
    counters: Arc<Counters>,
    pub(super) partitions: Arc<[Addr<Partition>]>,
    partitioner: Partitioner,
    pub(super) groups: BTreeMap<Name, GroupEntry>,
    groups_started: u64,
    budget: Budget,
    waiting: WaitingRoom,
    alarm: Alarm,
}

impl TopicSupervisor {
    /// `homes` has an arbiter for each partition; `None` is this one.
    pub fn launch(
        spec: CreateTopic,
        homes: Vec<Option<ArbiterHandle>>,
        limits: Limits,
        counters: Arc<Counters>,
    ) -> Addr<Self> {
        let ctx = context::<Self>();
        let start = |(number, home): (u32, Option<ArbiterHandle>)| {
            let supervisor = ctx.address().downgrade();
            let partition = Partition::new(spec.topic.clone(), number, spec.max_age, supervisor);
            let span =
                tracing::error_span!("partition", topic = spec.topic.as_str(), partition = number);
            match home {
                Some(arbiter) => supervise_on(&arbiter, partition, span, counters.clone()),
                None => supervise(context(), partition, span, counters.clone()),
            }
        };
        let partitions = (0..).zip(homes).map(start).collect();
        let span = tracing::error_span!("topic", topic = spec.topic.as_str());
        let limit = spec.budget.unwrap_or(limits.topic_budget);
        let supervisor = Self {
            // Not from `fastrand`, which an app may have seeded.
            incarnation: RandomState::new().hash_one(&spec.topic),
            limits,
            counters: counters.clone(),
            partitions,
            partitioner: Partitioner::new(spec.partitions, 0),
            groups: BTreeMap::new(),
            groups_started: 0,
            budget: Budget::new(limit, spec.partitions, spec.drop_oldest),
            waiting: WaitingRoom::default(),
            alarm: Alarm::default(),
            spec,
        };
        supervise(ctx, supervisor, span, counters)
    }

    /// One partition, checked, or all of them.
    fn scope(&self, partition: Option<u32>) -> Result<Range<u32>, Error> {
        let Some(partition) = partition else { return Ok(0..self.spec.partitions) };
        check_partition(&self.spec.topic, partition, self.spec.partitions)?;
        Ok(partition..partition + 1)
    }

    fn describe(&self) -> TopicInfo {
        let partition = |partition| {
            let Bounds { earliest, end } = self.budget.bounds(partition);
            PartitionInfo { partition, earliest, end }
        };
        TopicInfo {
            name: self.spec.topic.to_string(),
            partitions: (0..self.spec.partitions).map(partition).collect(),
            bytes: Some(self.budget.used()),
            budget: Some(self.budget.limit()),
            drop_oldest: self.spec.drop_oldest,
            max_age: self.spec.max_age,
            replication: None,
            incarnation: Some(self.incarnation),
        }
    }
}

impl Actor for TopicSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ring_now(ctx);
    }
}

impl Supervised for TopicSupervisor {
    /// The message that panicked may have been the answer to an eviction.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.waiting.evicting = None;
    }
}

impl Alarmed for TopicSupervisor {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.admit_waiting(ctx);
    }
}

impl Handler<TopicRequest> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, request: TopicRequest, ctx: &mut Context<Self>) {
        match request {
            TopicRequest::Publish(draft, reply) => self.publish(draft, reply, ctx),
            TopicRequest::PublishBatch(batch, reply) => self.publish_batch(batch, reply, ctx),
            TopicRequest::Fetch(_, options, reply)
                if options.incarnation.is_some_and(|it| it != self.incarnation) =>
            {
                reply.fail(Error::unknown_topic(&self.spec.topic));
            }
            TopicRequest::Fetch(offset, options, reply) => {
                match self.scope(Some(options.partition)) {
                    Ok(_) => {
                        let reply =
                            reply.via(move |read: Reading| read.into_records(options.partition));
                        let read = Read::new(offset, options, Reader::Anonymous);
                        self.partitions[options.partition as usize].do_send(Ask(read, reply));
                    }
                    Err(error) => reply.fail(error),
                }
            }
            TopicRequest::Locate(position, partition, reply) => match self.scope(partition) {
                Ok(scope) => reply.later(locate(&self.partitions, scope, position)),
                Err(error) => reply.fail(error),
            },
            TopicRequest::Describe(reply) => reply.send(Ok(self.describe())),
            TopicRequest::ListGroups(reply) => {
                reply.send(Ok(self.groups.keys().map(Name::to_string).collect()));
            }
            TopicRequest::DeleteGroup(group, reply) => reply.send(self.delete_group(&group, ctx)),
            TopicRequest::Group(group, request) => self.route_to_group(group, request, ctx),
        }
    }
}

impl Handler<Close> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, Close { error, .. }: Close, ctx: &mut Context<Self>) {
        self.waiting.refuse_all(&error);
        for GroupEntry { address, .. } in self.groups.values() {
            address.do_send(Close::new(address, error.clone()));
        }
        for partition in self.partitions.iter() {
            partition.do_send(Close::new(partition, error.clone()));
        }
        ctx.stop();
    }
}
