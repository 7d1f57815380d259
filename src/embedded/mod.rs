//! The in-memory back end.
//!
//! ```text
//! Embedded ──▶ topic supervisor ──▶ partition actors: one log each
//!                     └───────────▶ group actors: offsets, members, leases
//! ```
//!
//! Parents hold their children's addresses and close them explicitly; children hold weak ones.
//! Every actor here outlives its panics with its state.

mod budget;
mod expiry;
mod group;
mod lease;
mod log;
mod partition;
mod roster;
mod topic;

#[cfg(test)]
mod crash_tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, Addr, Arbiter, ArbiterHandle};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::time::{Instant, timeout_at};

use self::topic::{DescribeGroups, Flush, TopicSupervisor};
use crate::actor::Counters;
use crate::backend::{Backend, Request};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::{Limits, check_kafka_name, within};
use crate::model::report::{Backlog, GroupInfo};

/// Stops an actor and its children. Whoever is waiting on them gets this error.
struct Close {
    error: Error,
    /// actix discards the rest of a long mailbox once the actor's last address is dropped, so the
    /// message keeps one until it is handled.
    _address: Box<dyn Send>,
}

notices!(Close);

impl Close {
    fn new<A: Actor>(actor: &Addr<A>, error: Error) -> Self {
        Self { error, _address: Box::new(actor.clone()) }
    }
}

pub(crate) struct Embedded {
    topics: BTreeMap<Name, Addr<TopicSupervisor>>,
    limits: Limits,
    counters: Arc<Counters>,
    /// Where partitions run. With none, they share the broker's arbiter.
    arbiters: Vec<Arbiter>,
    /// Carried from topic to topic, so that topics of one partition are spread too.
    next_arbiter: usize,
    has_warned_of_name: bool,
}

impl Embedded {
    pub fn new(limits: Limits, counters: Arc<Counters>, arbiters: Vec<Arbiter>) -> Self {
        Self {
            topics: BTreeMap::new(),
            limits,
            counters,
            arbiters,
            next_arbiter: 0,
            has_warned_of_name: false,
        }
    }

    fn create(&mut self, spec: CreateTopic) -> Result<bool, Error> {
        if self.topics.contains_key(&spec.topic) {
            return Ok(false);
        }
        within("the number of topics", self.topics.len() + 1, 0..=self.limits.topics)?;
        if let Err(error) = check_kafka_name(&spec.topic)
            && !std::mem::replace(&mut self.has_warned_of_name, true)
        {
            tracing::warn!(topic = spec.topic.as_str(), %error, "this topic could not move to Kafka");
        }
        let homes = (0..spec.partitions).map(|_| self.next_home()).collect();
        tracing::info!(topic = spec.topic.as_str(), partitions = spec.partitions, "topic created");
        let name = spec.topic.clone();
        let topic =
            TopicSupervisor::launch(spec, homes, self.limits.clone(), self.counters.clone());
        self.topics.insert(name, topic);
        Ok(true)
    }

    fn next_home(&mut self) -> Option<ArbiterHandle> {
        let turn = self.next_arbiter.checked_rem(self.arbiters.len())?;
        self.next_arbiter = turn + 1;
        Some(self.arbiters[turn].handle())
    }

    fn delete(&mut self, name: &str) -> Result<(), Error> {
        let topic = self.topics.remove(name).ok_or_else(|| Error::unknown_topic(name))?;
        topic.do_send(Close::new(&topic, Error::unknown_topic(name)));
        tracing::info!(topic = name, "topic deleted");
        Ok(())
    }
}

impl Backend for Embedded {
    fn submit(&mut self, request: Request) {
        match request {
            Request::Topic(name, request) => match self.topics.get(&name) {
                Some(topic) => topic.do_send(request),
                None => request.fail(Error::unknown_topic(&name)),
            },
            Request::CreateTopic(spec, reply) => reply.send(self.create(spec)),
            Request::DeleteTopic(name, reply) => reply.send(self.delete(&name)),
            Request::ListTopics(reply) => {
                reply.send(Ok(self.topics.keys().map(Name::to_string).collect()));
            }
        }
    }

    fn flush(&self) -> LocalBoxFuture<'static, ()> {
        join_all(self.topics.values().map(|topic| topic.send(Flush))).map(drop).boxed_local()
    }

    fn is_durable(&self) -> bool {
        false
    }

    fn close(&mut self, deadline: Instant) -> LocalBoxFuture<'static, Result<Vec<Backlog>, Error>> {
        let topics = std::mem::take(&mut self.topics);
        let arbiters = std::mem::take(&mut self.arbiters);
        async move {
            let mut backlog = Vec::new();
            for topic in topics.values() {
                let groups = topic.send(DescribeGroups).await;
                backlog.extend(groups.into_iter().flatten().flatten().flat_map(backlog_of));
                let _ = topic.send(Close::new(topic, Error::Closed)).await;
            }
            if !arbiters.is_empty() {
                arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
                let join = || arbiters.into_iter().for_each(|arbiter| _ = arbiter.join());
                let _ = timeout_at(deadline, tokio::task::spawn_blocking(join)).await;
            }
            Ok(backlog)
        }
        .boxed_local()
    }
}

fn backlog_of(group: GroupInfo) -> Vec<Backlog> {
    group.backlog().collect()
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.topics.values().for_each(|topic| topic.do_send(Close::new(topic, Error::Closed)));
        self.arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
    }
}
