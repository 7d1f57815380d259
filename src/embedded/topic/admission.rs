//! How publishes get into a topic: at once if they fit, or else in order as room is made.

use std::collections::{BTreeMap, VecDeque};

use actix::prelude::*;
use futures::future::try_join_all;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::TopicSupervisor;
use crate::actor::{Alarmed, Deferred, Reply, Waiters};
use crate::embedded::budget::{Shrinkage, Victim};
use crate::embedded::partition::{Append, Evict, Load};
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::pending::{PendingBatch, PendingRecord, Route};
use crate::model::position::MessageId;
use crate::model::time::from_now;

/// What a waiting publish takes beyond its records: its reply channel and its place in the queue.
const WAITING_OVERHEAD: usize = 512;

/// A partition's report after it evicted or restarted.
pub(in crate::embedded) struct Shrunk(pub u32, pub Shrinkage);

/// Waits until the publishes that are now waiting for room are admitted or refused.
pub(in crate::embedded) struct Flush;

notices!(Shrunk);
replies!(Flush => ());

/// The appends of one publish, which are admitted together or not at all.
type Appends = SmallVec<[(u32, Append); 1]>;

struct Waiting {
    appends: Appends,
    cost: usize,
    until: Instant,
}

pub(super) struct WaitingRoom {
    queue: VecDeque<Waiting>,
    cost: usize,
    /// How many publishes have left the queue, and for how many each flush waits.
    departed: u64,
    flushes: Waiters<u64, ()>,
    /// The partition that was asked to evict and has not reported yet.
    pub evicting: Option<u32>,
}

impl Default for WaitingRoom {
    fn default() -> Self {
        let flushes = Waiters::new("flushes waiting on this topic");
        Self { queue: VecDeque::new(), cost: 0, departed: 0, flushes, evicting: None }
    }
}

impl WaitingRoom {
    pub fn refuse_all(&mut self, error: &Error) {
        self.queue.drain(..).for_each(|waiting| refuse(waiting.appends, error));
    }

    fn pop_if(&mut self, is_due: impl FnOnce(&Waiting) -> bool) -> Option<Appends> {
        self.queue.front().filter(|first| is_due(first))?;
        let first = self.queue.pop_front()?;
        self.cost -= first.cost;
        self.departed += 1;
        Some(first.appends)
    }

    fn memory(&self) -> usize {
        self.cost + self.queue.len() * WAITING_OVERHEAD
    }
}

fn refuse(appends: Appends, error: &Error) {
    appends.into_iter().for_each(|(_, Append(_, reply))| reply.fail(error.clone()));
}

impl TopicSupervisor {
    pub(super) fn publish(
        &mut self,
        draft: PendingRecord,
        reply: Reply<MessageId>,
        ctx: &mut Context<Self>,
    ) {
        let parts = draft.parts();
        let cost = parts.cost();
        match self.partitioner.choose(&self.spec.topic, draft.labels.partition, parts.key) {
            Ok(partition) if self.has_room_for(cost) => {
                self.append(partition, Append(Load::One(draft), reply));
            }
            Ok(partition) => {
                self.offer(smallvec![(partition, Append(Load::One(draft), reply))], cost, ctx);
            }
            Err(error) => reply.fail(error),
        }
    }

    pub(super) fn publish_batch(
        &mut self,
        batch: PendingBatch,
        reply: Reply<Vec<MessageId>>,
        ctx: &mut Context<Self>,
    ) {
        let (count, cost) = (batch.chunk.len(), batch.chunk.cost());
        let appends = match batch.route(&self.spec.topic, &mut self.partitioner) {
            Err(error) => return reply.fail(error),
            Ok(_) if count == 0 => return reply.send(Ok(Vec::new())),
            Ok(Route::Whole(partition)) => {
                let reply =
                    reply.via(move |first: MessageId| (0..count).map(|n| first.plus(n)).collect());
                smallvec![(partition, Append(Load::Many(batch.chunk), reply))]
            }
            Ok(Route::Split(route)) => split(&batch.chunk, route, reply),
        };
        self.offer(appends, cost, ctx);
    }

    fn has_room_for(&self, cost: usize) -> bool {
        self.waiting.queue.is_empty() && cost <= self.budget.free()
    }

    fn append(&mut self, partition: u32, append: Append) {
        self.budget.charge(partition, append.0.tally());
        self.partitions[partition as usize].do_send(append);
    }

    fn offer(&mut self, appends: Appends, cost: usize, ctx: &mut Context<Self>) {
        let budget = self.budget.limit();
        // While an eviction is under way the queue is about to move, so it takes all comers.
        let is_stuck = self.waiting.evicting.is_none() && !self.waiting.queue.is_empty();
        if self.has_room_for(cost) {
            appends.into_iter().for_each(|(partition, append)| self.append(partition, append));
        } else if cost > budget {
            let topic = self.spec.topic.to_string();
            refuse(appends, &Error::TooLarge { topic, bytes: cost, budget });
        } else if is_stuck && self.waiting.memory() + cost > (budget / 16).max(2 << 20) {
            refuse(appends, &self.full());
        } else {
            let until = from_now(self.limits.full_wait);
            self.waiting.queue.push_back(Waiting { appends, cost, until });
            self.waiting.cost += cost;
            if !is_stuck {
                self.admit_waiting(ctx);
            }
        }
    }

    /// Lets in what now fits, makes room for the rest, and refuses what has waited in vain.
    pub(super) fn admit_waiting(&mut self, ctx: &mut Context<Self>) {
        while !self.waiting.queue.is_empty() {
            let free = self.budget.free();
            if let Some(appends) = self.waiting.pop_if(|first| first.cost <= free) {
                appends.into_iter().for_each(|(partition, append)| self.append(partition, append));
            } else if self.waiting.evicting.is_some() || self.start_eviction() {
                break;
            } else if let Some(appends) = self.waiting.pop_if(|first| first.until <= Instant::now())
            {
                let error = self.full();
                let group = self.budget.blocker().map(tracing::field::debug);
                tracing::warn!(topic = self.spec.topic.as_str(), group, %error, "a publish found no room");
                refuse(appends, &error);
            } else {
                self.ring_at(self.waiting.queue.front().map(|first| first.until), ctx);
                break;
            }
        }
        let WaitingRoom { flushes, departed, .. } = &mut self.waiting;
        flushes.take(|wanted| *wanted <= *departed).for_each(|(_, reply)| reply.send(Ok(())));
    }

    fn start_eviction(&mut self) -> bool {
        let Some(Victim { partition, floor }) = self.budget.victim() else { return false };
        // Freeing a little extra spares the next publishes a round trip each.
        let wanted = (self.waiting.cost - self.budget.free()).max(self.budget.limit() / 64);
        self.partitions[partition as usize].do_send(Evict { floor, wanted });
        self.waiting.evicting = Some(partition);
        true
    }

    fn full(&self) -> Error {
        let group = self.budget.blocker().map(ToString::to_string);
        Error::Full { topic: self.spec.topic.to_string(), group, budget: self.budget.limit() }
    }
}

/// Repacks a batch into a chunk for each partition, and gathers their ids in the batch's order.
fn split(batch: &Chunk, route: Vec<u32>, reply: Reply<Vec<MessageId>>) -> Appends {
    let mut chunks = BTreeMap::<u32, Chunk>::new();
    for (record, &partition) in batch.iter().zip(&route) {
        chunks.entry(partition).or_default().push(record);
    }
    let (appends, answers): (Appends, Vec<_>) = chunks
        .into_iter()
        .map(|(partition, chunk)| {
            let (reply, answer) = Reply::channel();
            ((partition, Append(Load::Many(chunk), reply)), answer)
        })
        .unzip();
    reply.later(async move {
        let mut next = try_join_all(answers).await?;
        let take_id = |partition: &u32| {
            let place = next.partition_point(|id| id.partition() < *partition);
            let id = next[place];
            next[place] = id.plus(1);
            id
        };
        Ok(route.iter().map(take_id).collect())
    });
    appends
}

impl Handler<Shrunk> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, Shrunk(partition, shrinkage): Shrunk, ctx: &mut Context<Self>) {
        self.budget.shrink(partition, shrinkage);
        self.waiting.evicting.take_if(|asked| *asked == partition);
        self.admit_waiting(ctx);
    }
}

impl Handler<Flush> for TopicSupervisor {
    type Result = Deferred<()>;

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) -> Deferred<()> {
        let (reply, answer) = Reply::channel();
        match self.waiting.queue.len() as u64 {
            0 => reply.send(Ok(())),
            queued => self.waiting.flushes.push(self.waiting.departed + queued, reply),
        }
        Deferred::task(answer)
    }
}
