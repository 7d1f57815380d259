//! The producers and consumers that a broker must wait for before it can call itself done.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use actix::prelude::*;
use futures::future::{BoxFuture, join_all};

use super::{Broker, Phase};
use crate::actor::Deferred;
use crate::consumer::Consumer;
use crate::message::consumer::{DescribeConsumer, ListConsumers};
use crate::model::Name;
use crate::model::dead_letter::DeadLetterTarget;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::ConsumerInfo;

/// A producer's queue, as the broker sees it.
pub(crate) trait Outbox: Send + Sync {
    /// Ready once all that is queued now is stored or refused.
    fn drained(&self) -> BoxFuture<'static, ()>;

    /// Its topic, if records that it accepted have failed and the caller has not been told.
    fn unreported_loss(&self) -> Option<&str>;
}

#[derive(Clone)]
pub(crate) struct Registration {
    pub topic: Name,
    pub group: Name,
    pub target: DeadLetterTarget,
    pub consumer: Addr<Consumer>,
}

/// The reply is the number to [`DeregisterConsumer`] with.
pub(crate) struct RegisterConsumer(pub Registration);

pub(crate) struct DeregisterConsumer(pub u64);

/// The reply is the limits that the producer must check its records against.
pub(crate) struct RegisterProducer(pub Weak<dyn Outbox>);

replies!(RegisterConsumer => u64, RegisterProducer => Limits);
notices!(DeregisterConsumer);

#[derive(Default)]
pub(super) struct Registry {
    consumers: BTreeMap<u64, Registration>,
    registered: u64,
    outboxes: Vec<Weak<dyn Outbox>>,
}

impl Registry {
    pub fn consumers(&self) -> Vec<Registration> {
        self.consumers.values().cloned().collect()
    }

    /// The oldest, so that a second redrive meets the first.
    pub fn consumer_of(&self, topic: &str, group: &str) -> Option<&Registration> {
        self.consumers
            .values()
            .find(|registration| registration.topic == topic && registration.group == group)
    }

    pub fn outboxes(&self) -> Vec<Arc<dyn Outbox>> {
        self.outboxes.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Handler<RegisterConsumer> for Broker {
    type Result = Result<u64, Error>;

    fn handle(
        &mut self,
        RegisterConsumer(registration): RegisterConsumer,
        _: &mut Context<Self>,
    ) -> Self::Result {
        if self.core.state.get() != Phase::Open {
            return Err(Error::Closed);
        }
        let limits = &self.core.limits;
        limits.check_group_name(&registration.group)?;
        if registration.target.cursor != registration.group {
            limits.check_topic_name(&registration.target.topic)?;
        }
        // Better now than when the first dead letter finds that it has nowhere to go.
        let backend = self.core.backend.borrow();
        backend
            .check_topic_name(&registration.topic)
            .map_err(|_| Error::unknown_topic(&registration.topic))?;
        backend.check_topic_name(&registration.target.topic).map_err(|error| {
            Error::invalid(
                "dead-letter topic",
                format!("{error}; choose one with dead_letter_topic"),
            )
        })?;
        self.core.note_activity();
        let registry = &mut *self.core.registry.borrow_mut();
        registry.registered += 1;
        registry.consumers.insert(registry.registered, registration);
        Ok(registry.registered)
    }
}

impl Handler<DeregisterConsumer> for Broker {
    type Result = ();

    fn handle(&mut self, DeregisterConsumer(number): DeregisterConsumer, _: &mut Context<Self>) {
        self.core.note_activity();
        self.core.registry.borrow_mut().consumers.remove(&number);
    }
}

impl Handler<RegisterProducer> for Broker {
    type Result = Result<Limits, Error>;

    fn handle(
        &mut self,
        RegisterProducer(outbox): RegisterProducer,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let outboxes = &mut self.core.registry.borrow_mut().outboxes;
        if outboxes.len() == outboxes.capacity() {
            outboxes.retain(|outbox| outbox.strong_count() > 0);
        }
        outboxes.push(outbox);
        Ok(self.core.limits.clone())
    }
}

impl Handler<ListConsumers> for Broker {
    type Result = Deferred<Vec<ConsumerInfo>>;

    fn handle(&mut self, _: ListConsumers, _: &mut Context<Self>) -> Self::Result {
        let registrations = self.core.registry.borrow().consumers();
        let asked = join_all(
            registrations.iter().map(|registration| registration.consumer.send(DescribeConsumer)),
        );
        Deferred::wait(async { Ok(asked.await.into_iter().flatten().flatten().collect()) })
    }
}
