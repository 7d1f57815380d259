//! The in-memory back end.
//!
//! ```text
//! Embedded ──▶ topic supervisor ──▶ partition actors: the bytes, and reads that wait
//!              (the topic's state) └──▶ group actors: members and their leases
//! ```
//!
//! The plain structs decide: [`state`], [`log`], [`compactor`], [`assignments`] and [`memory`]. The [`actors`]
//! run them.

mod actors;
mod assignments;
mod atomic;
mod compactor;
mod log;
mod memory;
mod new_topic;
mod sequences;
mod state;
mod survey;

#[cfg(test)]
pub(crate) mod crash_tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Addr, Arbiter, ArbiterHandle};
use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use self::actors::{Close, SharedMemory, TopicSupervisor};
#[cfg(test)]
use self::crash_tests::crash_point;
use self::memory::MemoryPool;
use self::state::TopicCommand;
use self::survey::survey;
use crate::actor::{ASKED_AT_ONCE, Counters, Reply, ask};
use crate::backend::{Backend, Capabilities, Leftovers, MemoryUse, Request, TopicRequest};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::KeyLedger;
use crate::model::limits::{Limits, check_kafka_name, within};
use crate::model::topic_settings::Maker;

/// Marks a place in the middle of a change, where the crash tests panic.
#[cfg(not(test))]
fn crash_point(_: &str) {}

pub(crate) struct Embedded {
    topics: BTreeMap<Name, Addr<TopicSupervisor>>,
    /// Those that were made with `keep_forever`, which a topic's description does not say.
    kept_forever: BTreeSet<Name>,
    /// Each name that has a dot or an underscore, after its [`metric_name`].
    by_metric_name: BTreeSet<(Name, Name)>,
    /// Each topic's count, and their sum.
    partitions: BTreeMap<Name, usize>,
    all_partitions: usize,
    limits: Limits,
    memory: Rc<SharedMemory>,
    counters: Arc<Counters>,
    /// Where partitions run. With none, they share the broker's arbiter.
    arbiters: Vec<Arbiter>,
    /// Carried from topic to topic, so that topics of one partition are spread too.
    next_arbiter: usize,
    has_warned_of_name: bool,
    is_closed: bool,
}

impl Embedded {
    pub fn new(limits: Limits, counters: Arc<Counters>, arbiters: Vec<Arbiter>) -> Self {
        Self {
            topics: BTreeMap::new(),
            partitions: BTreeMap::new(),
            all_partitions: 0,
            kept_forever: BTreeSet::new(),
            by_metric_name: BTreeSet::new(),
            memory: SharedMemory::new(MemoryPool::new(&limits)),
            limits,
            counters,
            arbiters,
            next_arbiter: 0,
            has_warned_of_name: false,
            is_closed: false,
        }
    }

    fn create(&mut self, spec: CreateTopic, reply: Reply<bool>) {
        let spec = match new_topic::apply_kafka_settings(spec, &self.limits) {
            Ok(spec) => spec,
            Err(error) => return reply.fail(error),
        };
        match self.topics.get(&spec.topic) {
            None => reply.send(self.launch(spec).map(|()| true)),
            Some(_) if spec.takes_any_existing => reply.send(Ok(false)),
            Some(topic) => {
                // The topic is asked, since a Kafka client may have changed its policy.
                let described = ask(topic, |it| TopicCommand::Request(TopicRequest::Describe(it)));
                let keeps_forever = self.kept_forever.contains(&spec.topic);
                reply.when(described.map(move |topic| {
                    new_topic::differences(&spec, &topic?, keeps_forever).into_reply(&spec.topic)
                }));
            }
        }
    }

    fn launch(&mut self, spec: CreateTopic) -> Result<(), Error> {
        within("the number of topics", self.topics.len() + 1, 0..=self.limits.topics)?;
        let partitions = self.all_partitions + spec.partitions as usize;
        let most = self.memory.pool.borrow().most_partitions;
        within("the number of partitions in all topics", partitions, 0..=most)?;
        if spec.settings.as_ref().is_some_and(|it| it.maker == Maker::KafkaClient) {
            self.check_no_collision(&spec.topic)?;
        }
        if spec.is_dry_run {
            return Ok(());
        }
        self.by_metric_name.extend(metric_name(&spec.topic).map(|it| (it, spec.topic.clone())));
        if let Err(error) = check_kafka_name(&spec.topic)
            && !std::mem::replace(&mut self.has_warned_of_name, true)
        {
            tracing::warn!(topic = spec.topic.as_str(), %error, "this topic could not move to Kafka");
        }
        let arbiters = (0..spec.partitions).map(|_| self.choose_arbiter()).collect();
        tracing::info!(topic = spec.topic.as_str(), partitions = spec.partitions, "topic created");
        self.partitions.insert(spec.topic.clone(), spec.partitions as usize);
        self.all_partitions = partitions;
        self.kept_forever.extend(spec.keeps_forever.then(|| spec.topic.clone()));
        let (name, memory, counters) =
            (spec.topic.clone(), self.memory.clone(), self.counters.clone());
        let topic = TopicSupervisor::launch(spec, arbiters, &self.limits, memory, counters);
        self.topics.insert(name, topic);
        Ok(())
    }

    fn check_no_collision(&self, name: &str) -> Result<(), Error> {
        let Some(metric) = metric_name(name) else { return Ok(()) };
        match self.by_metric_name.range((metric.clone(), Name::default())..).next() {
            Some((same, other)) if *same == metric => Err(Error::invalid(
                "topic name",
                format!("{name:?} collides with topic {other:?}, since Kafka takes '.' for '_'"),
            )),
            _ => Ok(()),
        }
    }

    fn choose_arbiter(&mut self) -> Option<ArbiterHandle> {
        let chosen = self.next_arbiter.checked_rem(self.arbiters.len())?;
        self.next_arbiter = chosen + 1;
        Some(self.arbiters[chosen].handle())
    }

    fn delete(&mut self, name: &str) -> Result<(), Error> {
        let topic = self.topics.remove(name).ok_or_else(|| Error::unknown_topic(name))?;
        self.kept_forever.remove(name);
        if let Some(metric) = metric_name(name) {
            self.by_metric_name.remove(&(metric, name.into()));
        }
        self.all_partitions -= self.partitions.remove(name).unwrap_or(0);
        topic.do_send(Close::to(&topic, Error::unknown_topic(name)));
        tracing::info!(topic = name, "topic deleted");
        Ok(())
    }
}

/// Kafka allows no two topics that its metrics would name alike. `None` if no other can be.
fn metric_name(topic: &str) -> Option<Name> {
    topic.contains(['.', '_']).then(|| topic.replace('.', "_").into())
}

impl Backend for Embedded {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_durable: false,
            is_remote: false,
            forgets_offsets: false,
            new_partitions_check: None,
            check_topic_name: |_| Ok(()),
        }
    }

    fn submit(&mut self, request: Request) {
        match request {
            _ if self.is_closed => request.fail(Error::Closed),
            Request::Topic(name, request) => match self.topics.get(&name) {
                Some(topic) => topic.do_send(TopicCommand::Request(request)),
                None => request.fail(self.limits.missing_topic(&name)),
            },
            Request::CreateTopic(spec, reply) => self.create(spec, reply),
            Request::DeleteTopic(name, reply) => reply.send(self.delete(&name)),
            Request::ListTopics(reply) => {
                reply.send(Ok(self.topics.keys().map(Name::to_string).collect()));
            }
            Request::CommitWithOutputs(request, reply) => {
                let total = self.memory.pool.borrow().largest_total();
                atomic::commit(*request, &self.topics, &self.limits, total, &self.counters, reply);
            }
            Request::Survey(reply) => {
                reply.when(survey(self.topics.values().cloned().collect()).map(Ok))
            }
        }
    }

    fn flush(&self) -> LocalBoxFuture<'static, ()> {
        let flush = |topic| ask(topic, |reply| TopicCommand::Request(TopicRequest::Flush(reply)));
        join_all(self.topics.values().map(flush)).map(drop).boxed_local()
    }

    fn memory(&self) -> Option<MemoryUse> {
        Some(self.memory.pool.borrow().usage())
    }

    fn key_ledger(&self) -> Arc<KeyLedger> {
        self.memory.pool.borrow().key_ledger.clone()
    }

    fn close(&mut self, deadline: Instant) -> LocalBoxFuture<'static, Leftovers> {
        self.is_closed = true;
        let close = async |topic: Addr<TopicSupervisor>| {
            let counted = ask(&topic, TopicCommand::ShutDown);
            let _ = topic.send(Close::to(&topic, Error::Closed)).await;
            counted.await.unwrap_or_default()
        };
        let topics = std::mem::take(&mut self.topics).into_values();
        let mut closed = stream::iter(topics).map(close).buffered(ASKED_AT_ONCE);
        let arbiters = std::mem::take(&mut self.arbiters);
        async move {
            let mut all = Leftovers::default();
            while let Some(Leftovers { backlog, publishes }) = closed.next().await {
                all.backlog.extend(backlog);
                all.publishes += publishes;
            }
            if !arbiters.is_empty() {
                arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
                let join = || arbiters.into_iter().for_each(|arbiter| _ = arbiter.join());
                let _ = timeout_at(deadline, tokio::task::spawn_blocking(join)).await;
            }
            all
        }
        .boxed_local()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.topics.values().for_each(|topic| topic.do_send(Close::to(topic, Error::Closed)));
        self.arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
    }
}
