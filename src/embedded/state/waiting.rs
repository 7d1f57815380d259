//! The publishes that wait for room in a topic, in order, and the flushes that wait for them.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::clients::ClientPublish;
use super::demand::{Demand, Writer};
use super::repeats::SeenKeys;
use super::topic_log::TopicLog;
use super::{Claim, Reserved, Turn};
use crate::actor::{Reply, SortedWaiters};
use crate::model::chunk::Chunk;
use crate::model::error::Error;
use crate::model::idempotency::OnReuse;
use crate::model::pending::{Appended, Route};
use crate::model::time::{Now, later};

/// What a waiting publish takes beyond its records: its reply channel and its place in the queue.
const WAITING_OVERHEAD: usize = 512;

/// A publish that is past its deadline while room is being made for it looks again this often.
const RECHECK: Duration = Duration::from_millis(1);

/// Records that ask for room, and what becomes of them once there is some.
pub(super) enum Offer {
    Store { records: Chunk, on_reuse: OnReuse, reply: Reply<Appended> },
    StoreForClient(ClientPublish),
    Reserve { claim: Claim, is_in_cycle: bool, drains_cycle: bool, reply: Reply<Reserved> },
}

impl Offer {
    pub fn records(&self) -> &Chunk {
        match self {
            Self::Store { records, .. } => records,
            Self::StoreForClient(publish) => &publish.records,
            Self::Reserve { claim, .. } => &claim.batch.chunk,
        }
    }

    /// What its records will take. Only a Kafka client's repeats are stored.
    pub fn new_bytes(&self, log: &TopicLog, keys: &SeenKeys, route: &Route, now: &Now) -> usize {
        match self {
            Self::StoreForClient(publish) => publish.records.stored_size(),
            _ => keys.new_bytes(log, self.records(), route, now),
        }
    }

    /// The room that it needs to store `bytes` of its records.
    pub fn demand(&self, log: &TopicLog, bytes: usize) -> Demand {
        let writer = match self {
            Self::Store { records, .. }
                if records.len() == 1 && records.parts(0).is_dead_letter() =>
            {
                Writer::DeadLetter
            }
            Self::Store { .. } | Self::StoreForClient(_) => Writer::Publisher,
            Self::Reserve { claim, is_in_cycle, drains_cycle, .. } => Writer::Transform {
                elsewhere: match claim.turn {
                    Turn::InLine { elsewhere, .. } => elsewhere,
                    Turn::First | Turn::Last => 0,
                },
                can_split: claim.can_split,
                is_reader: claim.claimant.inputs.contains(log.name()),
                is_in_cycle: *is_in_cycle,
                drains_cycle: *drains_cycle,
            },
        };
        Demand::new(log, self.records(), bytes, writer)
    }

    pub fn whole_demand(&self, log: &TopicLog) -> Demand {
        self.demand(log, self.records().stored_size())
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::Store { reply, .. } => reply.fail(error),
            Self::StoreForClient(publish) => publish.reply.fail(error),
            Self::Reserve { reply, .. } => reply.fail(error),
        }
    }

    fn waiting_bytes(&self) -> usize {
        match self {
            // Its transform holds the records whether it waits here or not.
            Self::Reserve { .. } => WAITING_OVERHEAD,
            _ => self.records().stored_size() + WAITING_OVERHEAD,
        }
    }
}

pub(super) struct WaitingPublish {
    pub offer: Offer,
    pub route: Route,
    deadline: Instant,
    /// Counts the publishes that waited before it.
    number: u64,
}

impl WaitingPublish {
    /// Whether its deadline passed at least `grace` ago.
    pub fn is_late_by(&self, grace: Duration, now: &Now) -> bool {
        later(self.deadline, grace) <= now.get()
    }
}

pub(super) struct WaitingPublishes {
    longest_wait: Duration,
    queue: VecDeque<WaitingPublish>,
    bytes: usize,
    next_number: u64,
    /// Each under the number of the first publish that it does not wait for.
    flushes: SortedWaiters<u64, (), Vec<u64>>,
}

impl WaitingPublishes {
    pub fn new(longest_wait: Duration) -> Self {
        Self {
            longest_wait,
            queue: VecDeque::new(),
            bytes: 0,
            next_number: 0,
            flushes: SortedWaiters::new("callers waiting for this topic's publishes"),
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn first(&self) -> Option<&WaitingPublish> {
        self.queue.front()
    }

    /// Whether the one that was pushed last has been neither let in nor refused.
    pub fn holds_newest(&self) -> bool {
        self.queue.back().is_some_and(|last| last.number + 1 == self.next_number)
    }

    pub fn next_deadline(&self, now: &Now) -> Option<Instant> {
        let deadline = self.first()?.deadline;
        Some(if deadline > now.get() { deadline } else { now.get() + RECHECK })
    }

    pub fn push(&mut self, offer: Offer, route: Route, now: &Now) {
        self.push_until(offer, route, later(now.get(), self.longest_wait));
    }

    pub fn push_until(&mut self, offer: Offer, route: Route, deadline: Instant) {
        self.bytes += offer.waiting_bytes();
        self.queue.push_back(WaitingPublish { offer, route, deadline, number: self.next_number });
        self.next_number += 1;
    }

    pub fn pop_first(&mut self) -> Option<WaitingPublish> {
        self.queue.pop_front().inspect(|publish| self.note_gone(publish))
    }

    pub fn pop_newest(&mut self) -> Option<WaitingPublish> {
        self.queue.pop_back().inspect(|publish| self.note_gone(publish))
    }

    /// [`Self::answer_flushes`] answers it, once those that wait now have gone.
    pub fn push_flush(&mut self, reply: Reply<Vec<u64>>) {
        self.flushes.push(self.next_number, (), reply);
    }

    pub fn answer_flushes(&mut self, log: &TopicLog) {
        let first_waiting = self.first().map_or(u64::MAX, |first| first.number);
        while let Some(((), reply)) = self.flushes.pop_in(0..=first_waiting) {
            reply.send(Ok(log.ends()));
        }
    }

    pub fn refuse_all(&mut self, error: &Error) {
        while let Some(publish) = self.pop_first() {
            publish.offer.fail(error.clone());
        }
        self.flushes.take(|()| true).for_each(|((), reply)| reply.fail(error.clone()));
    }

    fn note_gone(&mut self, publish: &WaitingPublish) {
        self.bytes -= publish.offer.waiting_bytes();
        if self.queue.is_empty() {
            self.queue.shrink_to(16);
        }
    }
}
