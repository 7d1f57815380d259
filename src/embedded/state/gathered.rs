//! Single publishes that came together. They share one append for each partition where none of them
//! can wait, be refused or be a repeat, and otherwise each is offered alone.

use std::task::{Context, Poll};

use super::TopicState;
use crate::actor::{Reply, Respond};
use crate::backend::{SinglePublish, TopicRequest};
use crate::embedded::memory::MemoryPool;
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::pending::{Appended, PendingBatch, PendingRecord};
use crate::model::position::MessageId;
use crate::model::time::Now;

impl TopicState {
    pub(super) fn offer_each(
        &mut self,
        publishes: Vec<SinglePublish>,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        if self.can_share_appends(&publishes, memory) {
            self.queue_by_partition(publishes);
        } else {
            self.unoffered.extend(publishes.into_iter().map(SinglePublish::into_append));
        }
        self.offer_queued(now, memory);
    }

    pub(super) fn offer_queued(&mut self, now: &Now, memory: &mut MemoryPool) {
        while let Some(append) = self.unoffered.pop_front() {
            self.on_request(append, now, memory);
            self.settle(now, memory);
        }
    }

    fn can_share_appends(&self, publishes: &[SinglePublish], memory: &MemoryPool) -> bool {
        let is_plain = |record: &PendingRecord| {
            record.options.partition.is_none_or(|chosen| chosen < self.spec.partitions)
                && record.parts().repeat_key().is_none()
        };
        let mut records = publishes.iter().map(|it| &it.record);
        let bytes = records.clone().map(|it| it.parts().stored_size()).sum();
        self.waiting.len() == 0
            && !self.spec.is_compacted
            && self.fits(bytes, memory)
            // What a topic must leave free grows with each append.
            && memory.has_room(self.id, self.used_bytes() + bytes, 0)
            && records.all(is_plain)
    }

    fn queue_by_partition(&mut self, mut publishes: Vec<SinglePublish>) {
        let choose = |(nth, SinglePublish { record, .. }): (usize, &SinglePublish)| {
            let by_key = || self.partitioner.place(record.parts().routing_key());
            Place { partition: record.options.partition.unwrap_or_else(by_key), nth }
        };
        let mut places = Vec::from_iter(publishes.iter().enumerate().map(choose));
        places.sort_unstable();
        for together in places.chunk_by(|a, b| a.partition == b.partition) {
            let records = Chunk::of(together.iter().map(|it| publishes[it.nth].record.parts()));
            let batch = PendingBatch::routed(records, together[0].partition, self.spec.partitions);
            let take =
                |it: &Place| std::mem::replace(&mut publishes[it.nth].reply, Reply::Unheard(None));
            let reply = Reply::Mapped(Box::new(EachCaller(together.iter().map(take).collect())));
            self.unoffered.push_back(TopicRequest::Append(batch, reply));
        }
    }
}

/// Where the `nth` of the publishes goes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    partition: u32,
    nth: usize,
}

/// The callers of one append, in the order of its records.
struct EachCaller(Vec<Reply<MessageId>>);

impl Respond<Appended> for EachCaller {
    fn respond(self: Box<Self>, stored: Result<Appended, Error>) -> bool {
        let tell = |is_heard, (nth, reply): (usize, Reply<MessageId>)| {
            reply.deliver(stored.as_ref().map_err(Error::clone).and_then(|it| it.outcome(nth)))
                || is_heard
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
