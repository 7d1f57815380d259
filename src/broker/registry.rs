//! The producers and consumers that a broker must wait for before it can call itself done.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use actix::prelude::*;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all, try_join_all};
use tokio::sync::{Mutex, watch};

use super::ended::{ConsumerKey, EndedConsumers};
use super::failures::FailedGroups;
use super::outsiders::Outsiders;
use super::{Broker, BrokerPhase, BrokerState};
use crate::actor::{Counters, Deferred};
use crate::backend::Capabilities;
use crate::consumer::{
    AwaitOutputs, BrokerLink, Consumer, EndedConsumer, InputLink, NotedTopics, OutputTopics,
};
use crate::dead_letter::{DeadLetterTarget, DeadLetterWriter, DeadLetters, KnownTargets};
use crate::lease::{FIRST_INPUT, Fence, Input, PerInput, check_same_inputs};
use crate::message::consumer::{DescribeConsumer, ListConsumers};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::ConsumerInfo;

/// A producer's queue, as the broker sees it.
pub(crate) trait Outbox: Send + Sync {
    /// Ready once all that is queued now is stored or refused.
    fn drained(&self) -> BoxFuture<'static, ()>;
}

/// One input of one consumer.
#[derive(Clone)]
pub(super) struct Registration {
    pub input: Input,
    all_inputs: PerInput<Name>,
    /// It also names the consumer's topic and group.
    pub target: DeadLetterTarget,
    pub consumer: Addr<Consumer>,
    pub letters: DeadLetterWriter,
    name: String,
    static_id: Option<String>,
    ended: Arc<OnceLock<EndedConsumer>>,
    set_up_turn: Arc<Mutex<()>>,
    /// Only the first input's are noted.
    output_topics: OutputTopics,
}

impl Registration {
    fn key(&self) -> ConsumerKey {
        (self.target.origin.clone(), self.target.group.clone(), self.name.clone())
    }

    fn note_end_in(&self, failed: &mut FailedGroups) {
        if let Some(ended) = self.ended.get().filter(|_| !self.letters.origin_deleted.is_raised()) {
            failed.note_end(ended, self.static_id.as_ref());
        }
    }

    /// Each consumer has one that is.
    pub fn is_first(&self) -> bool {
        self.input == FIRST_INPUT
    }

    /// Those that it had yet to fire when it ended.
    pub fn timers_left(&self) -> u64 {
        self.ended.get().map_or(0, |ended| ended.timers)
    }

    pub fn has_ended(&self) -> bool {
        self.ended.get().is_some()
    }

    pub fn has_stored_letters(&self) -> bool {
        self.letters.has_stored.load(Ordering::Relaxed)
    }
}

/// The consumer stays in the registry until it drops the reply.
pub(crate) struct RegisterConsumer {
    pub input: Input,
    pub all_inputs: PerInput<Name>,
    pub target: DeadLetterTarget,
    pub name: String,
    pub static_id: Option<String>,
    pub consumer: Addr<Consumer>,
}

/// Asks what a producer, a stream or a table must check its work against and size it by.
pub(crate) struct DescribeBackend;

pub(crate) struct BackendInfo {
    pub limits: Limits,
    pub capabilities: Capabilities,
    pub counters: Arc<Counters>,
    /// `None` if the records are not in this process.
    pub memory_total: Option<usize>,
    #[cfg_attr(not(feature = "kafka-server"), expect(dead_code))]
    pub phase: watch::Receiver<BrokerPhase>,
}

pub(crate) struct RegisterProducer(pub Weak<dyn Outbox>);

/// A topic, a group, and a number that rises with each consumer.
type RegistrationKey = (Name, Name, u64);

struct DeregisterConsumer(RegistrationKey);

replies!(RegisterConsumer => BrokerLink, DescribeBackend => BackendInfo, RegisterProducer => ());
notices!(DeregisterConsumer);

/// Covers a start that is abandoned or fails half-way, as well as a consumer's end.
struct DeregisterOnDrop(Addr<Broker>, RegistrationKey);

impl Drop for DeregisterOnDrop {
    fn drop(&mut self) {
        self.0.do_send(DeregisterConsumer(self.1.clone()));
    }
}

#[derive(Default)]
pub(super) struct Registry {
    consumers: BTreeMap<RegistrationKey, Registration>,
    registered: u64,
    /// Where consumers that have ended left dead letters.
    pub known_targets: KnownTargets,
    ended: EndedConsumers,
    pub failed: FailedGroups,
    pub outsiders: Outsiders,
    outboxes: Vec<Weak<dyn Outbox>>,
}

impl Registry {
    /// In the order they started.
    pub fn consumers(&self) -> Vec<Registration> {
        let mut all = Vec::from_iter(&self.consumers);
        all.sort_by_key(|((.., number), _)| *number);
        all.into_iter().map(|(_, registration)| registration.clone()).collect()
    }

    /// Each consumer once, in the order they started.
    pub fn addresses(&self) -> Vec<Addr<Consumer>> {
        self.consumers().into_iter().filter(Registration::is_first).map(|it| it.consumer).collect()
    }

    /// The consumers of one group, or of all groups, on the present topic of this name. Those of a
    /// group come oldest first.
    pub fn consumers_of(&self, topic: &Name, group: Option<&Name>) -> Vec<Registration> {
        self.registered_on(topic, group).cloned().collect()
    }

    fn registered_on(
        &self,
        topic: &Name,
        group: Option<&Name>,
    ) -> impl Iterator<Item = &Registration> {
        let first = (topic.clone(), group.cloned().unwrap_or_default(), 0);
        let is_wanted =
            move |key: &RegistrationKey| key.0 == *topic && group.is_none_or(|it| key.1 == *it);
        let wanted = self.consumers.range(first..).take_while(move |(key, _)| is_wanted(key));
        wanted.map(|(_, it)| it).filter(|it| !it.letters.origin_deleted.is_raised())
    }

    /// With the consumers that have ended, but whose word of that is still on its way.
    pub fn failed_groups(&mut self) -> &FailedGroups {
        self.consumers.values().for_each(|it| it.note_end_in(&mut self.failed));
        &self.failed
    }

    pub fn outboxes(&self) -> Vec<Arc<dyn Outbox>> {
        self.outboxes.iter().filter_map(Weak::upgrade).collect()
    }
}

impl BrokerState {
    /// Better now than when the first dead letter finds that it has nowhere to go.
    fn check_consumer(&self, target: &DeadLetterTarget) -> Result<(), Error> {
        if self.phase.get() != BrokerPhase::Open {
            return Err(Error::Closed);
        }
        self.limits.check_group_name(&target.group)?;
        if target.is_chosen() {
            self.limits.check_topic_name(&target.topic)?;
        }
        let check_name = self.capabilities.check_topic_name;
        check_name(&target.origin).map_err(|_| Error::unknown_topic(&target.origin))?;
        check_name(&target.topic).map_err(|error| {
            Error::invalid(
                "dead-letter topic",
                format!("{error}; choose one with dead_letter_topic"),
            )
        })
    }

    fn check_same_inputs(&self, new: &RegisterConsumer) -> Result<(), Error> {
        let DeadLetterTarget { origin, group, .. } = &new.target;
        let registry = self.registry.borrow();
        let mut members = registry.registered_on(origin, Some(group)).filter(|it| !it.has_ended());
        let check = |it: &Registration| check_same_inputs(group, &new.all_inputs, &it.all_inputs);
        members.next().map_or(Ok(()), check)
    }

    fn register(
        &self,
        RegisterConsumer { input, all_inputs, target, name, static_id, consumer }: RegisterConsumer,
        broker: Addr<Broker>,
    ) -> BrokerLink {
        self.note_consumer_change();
        let registry = &mut *self.registry.borrow_mut();
        registry.registered += 1;
        let key = (target.origin.clone(), target.group.clone(), registry.registered);
        let dead_letters = DeadLetterWriter {
            letters: DeadLetters::new(Broker::client(&broker), target.clone()),
            capabilities: self.capabilities,
            origin_deleted: Fence::default(),
            has_stored: Arc::default(),
            origin_incarnation: Arc::default(),
        };
        let ended = Arc::<OnceLock<_>>::default();
        let other = registry.registered_on(&target.origin, Some(&target.group)).next();
        let set_up_turn = other.map(|it| it.set_up_turn.clone()).unwrap_or_default();
        let output_topics = OutputTopics::default();
        let registration = Registration {
            input,
            all_inputs,
            target,
            consumer,
            letters: dead_letters.clone(),
            name,
            static_id,
            ended: ended.clone(),
            set_up_turn: set_up_turn.clone(),
            output_topics: output_topics.clone(),
        };
        registry.consumers.insert(key.clone(), registration);
        let client = Broker::client(&broker);
        let (limits, watchers) = (self.limits.clone(), broker.clone().recipient());
        BrokerLink {
            client,
            faults: self.faults.clone(),
            limits,
            watchers,
            redrives: broker.clone().recipient(),
            output_room: self.output_room.clone(),
            output_topics: NotedTopics::new(output_topics),
            state_room: self.state_room.clone(),
            set_up_turn,
            inputs: [InputLink {
                dead_letters,
                ended,
                _registration: Box::new(DeregisterOnDrop(broker, key)),
            }]
            .into(),
        }
    }
}

impl Handler<RegisterConsumer> for Broker {
    type Result = Deferred<BrokerLink>;

    fn handle(&mut self, request: RegisterConsumer, ctx: &mut Context<Self>) -> Self::Result {
        let (state, broker) = (self.state.clone(), ctx.address());
        Deferred::task(async move {
            let origin = request.target.origin.clone();
            let register = async {
                state.check_consumer(&request.target)?;
                state.check_same_inputs(&request)?;
                Ok(state.register(request, broker))
            };
            state.topic_locks.in_order(&origin, register).await
        })
    }
}

impl Handler<DeregisterConsumer> for Broker {
    type Result = ();

    fn handle(&mut self, DeregisterConsumer(key): DeregisterConsumer, _: &mut Context<Self>) {
        self.state.note_consumer_change();
        let Registry { consumers, known_targets, ended, failed, .. } =
            &mut *self.state.registry.borrow_mut();
        let Some(gone) = consumers.remove(&key) else { return };
        gone.note_end_in(failed);
        if gone.has_stored_letters() && !gone.letters.origin_deleted.is_raised() {
            known_targets.insert(&gone.target);
        }
        if let Some(last) = gone.ended.get() {
            ended.add(gone.key(), last.clone(), || {
                consumers.values().map(Registration::key).collect()
            });
        }
    }
}

impl Handler<DescribeBackend> for Broker {
    type Result = Result<BackendInfo, Error>;

    fn handle(&mut self, _: DescribeBackend, _: &mut Context<Self>) -> Self::Result {
        let BrokerState { limits, capabilities, backend, .. } = &*self.state;
        Ok(BackendInfo {
            limits: limits.clone(),
            capabilities: *capabilities,
            counters: self.state.counters.clone(),
            memory_total: backend.borrow().memory().map(|memory| memory.total),
            phase: self.state.announced_phase.subscribe(),
        })
    }
}

impl Handler<RegisterProducer> for Broker {
    type Result = Result<(), Error>;

    fn handle(&mut self, producer: RegisterProducer, _: &mut Context<Self>) -> Self::Result {
        let outboxes = &mut self.state.registry.borrow_mut().outboxes;
        if outboxes.len() == outboxes.capacity() {
            outboxes.retain(|outbox| outbox.strong_count() > 0);
            // Leaves the next look as far off as this one was costly.
            outboxes.reserve(outboxes.len());
        }
        outboxes.push(producer.0);
        Ok(())
    }
}

impl Handler<ListConsumers> for Broker {
    type Result = Deferred<Vec<ConsumerInfo>>;

    fn handle(&mut self, _: ListConsumers, _: &mut Context<Self>) -> Self::Result {
        let all = self.state.registry.borrow().addresses();
        let asked = join_all(all.iter().map(|it| it.send(DescribeConsumer)));
        Deferred::wait(async { Ok(asked.await.into_iter().flatten().flatten().collect()) })
    }
}

impl Handler<AwaitOutputs> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, AwaitOutputs(topic): AwaitOutputs, _: &mut Context<Self>) -> Deferred<()> {
        let registry = self.state.registry.borrow();
        let writers = registry.consumers.values().filter(|it| it.output_topics.may_include(&topic));
        let asked = writers.map(|it| it.consumer.send(AwaitOutputs(topic.clone())));
        // A consumer that is gone has no running call.
        let answers = try_join_all(asked.map(|it| it.map(|sent| sent.unwrap_or(Ok(())))));
        Deferred::wait(answers.map(|all| all.map(drop)))
    }
}

/// Asks for the consumers that run and those that have ended. Each is in just one of the two.
#[cfg(feature = "web")]
pub(crate) struct SurveyConsumers;

#[cfg(feature = "web")]
pub(crate) struct ConsumerSurvey {
    /// One for each input. Their lags are not known.
    pub running: Vec<ConsumerInfo>,
    /// The counts of each name are summed. The last to end comes last.
    pub ended: Vec<EndedConsumer>,
}

#[cfg(feature = "web")]
replies!(SurveyConsumers => ConsumerSurvey);

#[cfg(feature = "web")]
impl Handler<SurveyConsumers> for Broker {
    type Result = Deferred<ConsumerSurvey>;

    fn handle(&mut self, _: SurveyConsumers, _: &mut Context<Self>) -> Self::Result {
        let registry = self.state.registry.borrow();
        let (all, ended) = (registry.addresses(), registry.ended.all());
        Deferred::wait(async move {
            let ask = |it: &Addr<Consumer>| it.send(crate::consumer::Snapshot(Vec::new()));
            let answers = join_all(all.iter().map(ask)).await.into_iter().flatten().flatten();
            let running = answers.flat_map(ConsumerInfo::by_input).collect();
            Ok(ConsumerSurvey { running, ended })
        })
    }
}
