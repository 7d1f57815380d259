//! The broker's part in a publish: it checks the records, and passes them on to their topic.
//!
//! Single publishes that are in its mailbox together go on together. This delays none of them: the back
//! end shares the broker's thread, and cannot run before the broker has ended its turn.

use std::rc::Rc;

use actix::{ActorFutureExt, AsyncContext, Context, fut};

use super::{Broker, BrokerState};
use crate::actor::Reply;
use crate::backend::{Request, SinglePublish, TopicRequest};
use crate::message::publish::{Publish, PublishBatch};
use crate::model::Name;
use crate::model::pending::Appended;
use crate::model::position::MessageId;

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
    pub(super) fn publish(
        self: &Rc<Self>,
        Publish { topic, record }: Publish,
        reply: Reply<MessageId>,
        ctx: &mut Context<Broker>,
    ) {
        let reply = reply.of_publish_to(&topic);
        let record = match record {
            Ok(record) => record,
            Err(not_encoded) => return reply.fail(*not_encoded),
        };
        if let Err(error) = self.limits.check_record(&record.parts()) {
            return reply.fail(error);
        }
        let publish = SinglePublish { record, reply };
        if self.has_had_faults.get() {
            // A fault is for one publish, so a broker that has been given any no longer gathers.
            self.to_topic(topic, publish.into_append());
        } else {
            self.gather(topic, publish, ctx);
        }
    }

    pub(super) fn publish_batch(
        self: &Rc<Self>,
        PublishBatch { topic, batch }: PublishBatch,
        reply: Reply<Vec<MessageId>>,
    ) {
        let reply = reply.of_publish_to(&topic).via(Appended::into_ids);
        match batch.and_then(|batch| batch.checked(&self.limits)) {
            Ok(batch) => self.to_topic(topic, TopicRequest::Append(batch, reply)),
            Err(error) => reply.fail(error),
        }
    }

    fn gather(self: &Rc<Self>, topic: Name, publish: SinglePublish, ctx: &mut Context<Broker>) {
        let mut gathered = self.gathered.borrow_mut();
        if !gathered.is_submit_due {
            gathered.is_submit_due = true;
            ctx.spawn(fut::ready(()).map(|(), broker: &mut Broker, _| broker.state.end_turn()));
        }
        let bytes = publish.record.parts().stored_size();
        if !gathered.can_add(&topic, bytes) {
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
    fn can_add(&self, topic: &Name, bytes: usize) -> bool {
        let has_room = self.publishes.len() < MOST_PUBLISHES && self.bytes + bytes <= MOST_BYTES;
        self.publishes.is_empty() || (self.topic == *topic && has_room)
    }

    /// The list keeps its buffer for the next ones.
    fn take(&mut self) -> Request {
        let request = match self.publishes.len() {
            1 => self.publishes.remove(0).into_append(),
            _ => TopicRequest::AppendEach(self.publishes.split_off(0)),
        };
        self.bytes = 0;
        Request::Topic(std::mem::take(&mut self.topic), request)
    }
}
