//! Publishes that are in the broker's mailbox together go on to their topic together.
//!
//! This delays none of them: the back end shares the broker's thread, and cannot run before the
//! mailbox is empty.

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
}

impl BrokerState {
    #[inline]
    pub(super) fn gather(
        self: &Rc<Self>,
        topic: Name,
        publish: SinglePublish,
        ctx: &mut Context<Broker>,
    ) {
        // A fault is for one publish.
        if self.has_had_faults.get() {
            return self.submit(Request::Topic(topic, publish.into_append()));
        }
        let mut gathered = self.gathered.borrow_mut();
        let bytes = publish.record.parts().stored_size();
        if gathered.publishes.is_empty() {
            // actix runs this as soon as the mailbox is empty.
            ctx.spawn(
                fut::ready(()).map(|(), broker: &mut Broker, _| broker.state.submit_gathered()),
            );
        } else if gathered.topic != topic
            || gathered.publishes.len() == MOST_PUBLISHES
            || gathered.bytes + bytes > MOST_BYTES
        {
            self.submit_now(gathered.take());
        }
        gathered.topic = topic;
        gathered.bytes += bytes;
        gathered.publishes.push(publish);
    }

    #[inline]
    pub(super) fn submit_gathered(self: &Rc<Self>) {
        let mut gathered = self.gathered.borrow_mut();
        if !gathered.publishes.is_empty() {
            self.submit_now(gathered.take());
        }
    }
}

impl GatheredPublishes {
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
