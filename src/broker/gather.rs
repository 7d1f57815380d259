//! Publishes that are in the broker's mailbox together go on to their topic together.
//!
//! This delays none of them: the back end shares the broker's thread, and cannot run before the
//! broker has ended its turn.

use std::rc::Rc;

use actix::{ActorFutureExt, AsyncContext, Context, fut};

use super::{Broker, BrokerState};
use crate::backend::{Request, SinglePublish, TopicRequest};
use crate::model::Name;

/// Beyond these, gathering saves no more, and what is gathered leaves the processor's cache.
const MOST_PUBLISHES: usize = 256;
const MOST_BYTES: usize = 128 << 10;

/// Publishes to one topic, with no other request between them.
#[derive(Default)]
pub(super) struct GatheredPublishes {
    topic: Name,
    publishes: Vec<SinglePublish>,
    bytes: usize,
    /// Whether the broker is to submit them as its turn ends. Each future that it spawns lengthens
    /// that turn, so with one for every gathering a busy broker would never yield.
    is_submit_due: bool,
}

impl BrokerState {
    pub(super) fn gather(
        self: &Rc<Self>,
        topic: Name,
        publish: SinglePublish,
        ctx: &mut Context<Broker>,
    ) {
        // A fault is for one publish, so a broker that has been given any no longer gathers.
        if self.has_had_faults.get() {
            return self.submit(Request::Topic(topic, publish.into_append()));
        }
        let mut gathered = self.gathered.borrow_mut();
        let bytes = publish.record.parts().stored_size();
        if !std::mem::replace(&mut gathered.is_submit_due, true) {
            ctx.spawn(fut::ready(()).map(|(), broker: &mut Broker, _| broker.state.end_turn()));
        }
        let is_joining = gathered.topic == topic
            && gathered.publishes.len() < MOST_PUBLISHES
            && gathered.bytes + bytes <= MOST_BYTES;
        if !is_joining && !gathered.publishes.is_empty() {
            self.submit_now(gathered.take());
        }
        gathered.topic = topic;
        gathered.bytes += bytes;
        gathered.publishes.push(publish);
    }

    /// Also for when the broker stops or restarts, which drops the futures that it has spawned.
    pub(super) fn end_turn(self: &Rc<Self>) {
        self.gathered.borrow_mut().is_submit_due = false;
        self.submit_gathered();
    }

    pub(super) fn submit_gathered(self: &Rc<Self>) {
        let mut gathered = self.gathered.borrow_mut();
        if !gathered.publishes.is_empty() {
            self.submit_now(gathered.take());
        }
    }
}

impl GatheredPublishes {
    /// The list keeps its buffer for the next ones.
    fn take(&mut self) -> Request {
        let is_alone = self.publishes.len() == 1;
        let request = match self.publishes.pop_if(|_| is_alone) {
            Some(publish) => publish.into_append(),
            None => TopicRequest::AppendEach(self.publishes.split_off(0)),
        };
        self.bytes = 0;
        Request::Topic(std::mem::take(&mut self.topic), request)
    }
}
