//! Single publishes that came together. They share one append for each partition where none of them
//! can wait or be refused, and otherwise each is offered alone.

use std::task::{Context, Poll};

use super::TopicState;
use crate::actor::{Reply, Respond};
use crate::backend::SinglePublish;
use crate::embedded::memory::MemoryPool;
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::pending::{Appended, Route};
use crate::model::position::MessageId;
use crate::model::time::Now;

impl TopicState {
    pub(super) fn offer_each(
        &mut self,
        publishes: Vec<SinglePublish>,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        if self.admits_at_once(&publishes, memory) {
            return self.store_together(publishes, now);
        }
        for publish in publishes {
            self.on_request(publish.into_append(), now, memory);
            self.settle(now, memory);
        }
    }

    fn admits_at_once(&self, publishes: &[SinglePublish], memory: &MemoryPool) -> bool {
        let mut records = publishes.iter().map(|it| &it.record);
        let bytes = records.clone().map(|it| it.parts().stored_size()).sum();
        self.waiting.len() == 0
            && !self.spec.is_compacted
            && self.fits(bytes, memory)
            && self.seen_keys.ledger.has_room_for(publishes.len())
            && records.all(|it| it.options.partition < Some(self.spec.partitions))
    }

    fn store_together(&mut self, mut publishes: Vec<SinglePublish>, now: &Now) {
        let choose = |(nth, SinglePublish { record, .. }): (usize, &SinglePublish)| {
            let chosen = record.options.partition;
            (chosen.unwrap_or_else(|| self.partitioner.place(record.parts().routing_key())), nth)
        };
        let mut places = Vec::from_iter(publishes.iter().enumerate().map(choose));
        places.sort_unstable();
        for together in places.chunk_by(|a, b| a.0 == b.0) {
            let records = Chunk::of(together.iter().map(|it| publishes[it.1].record.parts()));
            let take = |it: &(u32, usize)| {
                std::mem::replace(&mut publishes[it.1].reply, Reply::Unheard(None))
            };
            let reply = Reply::Mapped(Box::new(EachCaller(together.iter().map(take).collect())));
            self.store_once(records, Route::Whole(together[0].0), reply, now);
        }
    }
}

/// The callers of one append, in the order of its records.
struct EachCaller(Vec<Reply<MessageId>>);

impl Respond<Appended> for EachCaller {
    fn respond(self: Box<Self>, stored: Result<Appended, Error>) -> bool {
        let tell = |is_heard, (nth, reply): (usize, Reply<MessageId>)| {
            reply.deliver(stored.as_ref().map(|it| it.id(nth)).map_err(Error::clone)) || is_heard
        };
        self.0.into_iter().enumerate().fold(false, tell)
    }

    fn is_abandoned(&self) -> bool {
        self.0.iter().all(Reply::is_abandoned)
    }

    fn poll_abandoned(&mut self, cx: &mut Context) -> Poll<()> {
        let is_abandoned = self.0.iter_mut().all(|reply| reply.poll_abandoned(cx).is_ready());
        if is_abandoned { Poll::Ready(()) } else { Poll::Pending }
    }
}
