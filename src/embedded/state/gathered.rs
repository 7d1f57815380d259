//! Single publishes that came together, and share one append for each partition.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use crate::actor::{Reply, Respond};
use crate::backend::{SinglePublish, TopicRequest};
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::partitioner::Partitioner;
use crate::model::pending::{Appended, PendingBatch};
use crate::model::position::MessageId;

/// Whether each has a partition to go to, and none can be a repeat.
pub(super) fn are_plain(publishes: &[SinglePublish], partitions: u32) -> bool {
    publishes.iter().all(|SinglePublish { record, .. }| {
        record.options.partition.is_none_or(|chosen| chosen < partitions)
            && record.parts().repeat_key().is_none()
    })
}

/// Adds one append for each partition to `appends`.
pub(super) fn by_partition(
    mut publishes: Vec<SinglePublish>,
    partitioner: &mut Partitioner,
    appends: &mut VecDeque<TopicRequest>,
) {
    let choose = |(nth, SinglePublish { record, .. }): (usize, &SinglePublish)| {
        let by_key = || partitioner.place(record.parts().routing_key());
        Place { partition: record.options.partition.unwrap_or_else(by_key), nth }
    };
    let mut places = Vec::from_iter(publishes.iter().enumerate().map(choose));
    places.sort_unstable();
    for together in places.chunk_by(|a, b| a.partition == b.partition) {
        let records = Chunk::of(together.iter().map(|it| publishes[it.nth].record.parts()));
        let batch = PendingBatch::routed(records, together[0].partition, partitioner.partitions());
        let take =
            |it: &Place| std::mem::replace(&mut publishes[it.nth].reply, Reply::Unheard(None));
        let reply = Reply::Mapped(Box::new(EachCaller(together.iter().map(take).collect())));
        appends.push_back(TopicRequest::Append(batch, reply));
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
        let mut is_heard = false;
        for (nth, reply) in self.0.into_iter().enumerate() {
            let outcome = stored.as_ref().map_err(Error::clone).and_then(|ids| ids.outcome(nth));
            is_heard |= reply.deliver(outcome);
        }
        is_heard
    }

    fn is_abandoned(&self) -> bool {
        self.0.iter().all(Reply::is_abandoned)
    }

    fn poll_abandoned(&mut self, cx: &mut Context) -> Poll<()> {
        let is_abandoned = self.0.iter_mut().all(|reply| reply.poll_abandoned(cx).is_ready());
        if is_abandoned { Poll::Ready(()) } else { Poll::Pending }
    }
}
