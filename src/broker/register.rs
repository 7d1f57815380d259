//! The producers and consumers that a broker must wait for before it can call itself done.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use actix::prelude::*;
use futures::future::{BoxFuture, join_all};

use super::{Broker, State};
use crate::actor::Deferred;
use crate::consumer::Consumer;
use crate::message::consumer::{DescribeConsumer, ListConsumers};
use crate::model::Name;
use crate::model::dead_letter::Graveyard;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::ConsumerInfo;

/// A producer's queue, as the broker sees it.
pub(crate) trait Outbox: Send + Sync {
    /// Ready once all that is queued now is stored or refused.
    fn drained(&self) -> BoxFuture<'static, ()>;

    /// Its topic, if records that it accepted have failed and the caller has not been told.
    fn untold_loss(&self) -> Option<&str>;
}

#[derive(Clone)]
pub(crate) struct Listing {
    pub topic: Name,
    pub group: Name,
    pub graveyard: Graveyard,
    pub consumer: Addr<Consumer>,
}

/// The reply is the number to [`Delist`] with.
pub(crate) struct Enlist(pub Listing);

pub(crate) struct Delist(pub u64);

/// The reply is the limits that the producer must check its records against.
pub(crate) struct Attach(pub Weak<dyn Outbox>);

replies!(Enlist => u64, Attach => Limits);
notices!(Delist);

#[derive(Default)]
pub(super) struct Register {
    consumers: BTreeMap<u64, Listing>,
    enlisted: u64,
    outboxes: Vec<Weak<dyn Outbox>>,
}

impl Register {
    pub fn consumers(&self) -> Vec<Listing> {
        self.consumers.values().cloned().collect()
    }

    /// The oldest, so that a second redrive meets the first.
    pub fn consumer_of(&self, topic: &str, group: &str) -> Option<&Listing> {
        self.consumers.values().find(|listing| listing.topic == topic && listing.group == group)
    }

    pub fn outboxes(&self) -> Vec<Arc<dyn Outbox>> {
        self.outboxes.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Handler<Enlist> for Broker {
    type Result = Result<u64, Error>;

    fn handle(&mut self, Enlist(listing): Enlist, _: &mut Context<Self>) -> Self::Result {
        if self.core.state.get() != State::Open {
            return Err(Error::Closed);
        }
        let limits = &self.core.limits;
        limits.check_group_name(&listing.group)?;
        if listing.graveyard.cursor != listing.group {
            limits.check_topic_name(&listing.graveyard.topic)?;
        }
        // Better now than when the first dead letter finds that it has nowhere to go.
        let backend = self.core.backend.borrow();
        backend
            .check_topic_name(&listing.topic)
            .map_err(|_| Error::unknown_topic(&listing.topic))?;
        backend.check_topic_name(&listing.graveyard.topic).map_err(|error| {
            Error::invalid(
                "dead-letter topic",
                format!("{error}; choose one with dead_letter_topic"),
            )
        })?;
        self.core.stir();
        let register = &mut *self.core.register.borrow_mut();
        register.enlisted += 1;
        register.consumers.insert(register.enlisted, listing);
        Ok(register.enlisted)
    }
}

impl Handler<Delist> for Broker {
    type Result = ();

    fn handle(&mut self, Delist(number): Delist, _: &mut Context<Self>) {
        self.core.stir();
        self.core.register.borrow_mut().consumers.remove(&number);
    }
}

impl Handler<Attach> for Broker {
    type Result = Result<Limits, Error>;

    fn handle(&mut self, Attach(outbox): Attach, _: &mut Context<Self>) -> Self::Result {
        let outboxes = &mut self.core.register.borrow_mut().outboxes;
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
        let listings = self.core.register.borrow().consumers();
        let asked =
            join_all(listings.iter().map(|listing| listing.consumer.send(DescribeConsumer)));
        Deferred::wait(async { Ok(asked.await.into_iter().flatten().flatten().collect()) })
    }
}
