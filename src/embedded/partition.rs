//! The partition actor. It owns one log and the reads that wait on it, and stops when its topic
//! closes it. It waits for nothing, so it always answers at once or parks the reader.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use actix::WeakAddr;
use actix::prelude::*;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::Close;
use super::budget::{Shrinkage, Tally};
use super::expiry::Expiry;
use super::log::Log;
use super::topic::{Shrunk, TopicSupervisor};
use crate::actor::{Alarm, Alarmed, Reply, Waiters};
use crate::lease::Runs;
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::chunk::{Chunk, Run};
use crate::model::error::Error;
use crate::model::pending::PendingRecord;
use crate::model::position::{Bounds, MessageId, Position};
use crate::model::record::Records;
use crate::model::time::{from_now, to_millis};

/// A lease's views keep evicted records alive, so it takes only this much at a time.
const LEASE_READ_BYTES: usize = 1 << 20;

pub(super) struct Partition {
    topic: Name,
    number: u32,
    supervisor: WeakAddr<TopicSupervisor>,
    log: Log,
    /// All that the supervisor has sent, whether or not it reached the log.
    received: Tally,
    expiry: Option<Expiry>,
    long_polls: Waiters<Read, Reading>,
    /// Kept apart so that long polls cannot crowd consumers out. There is one for each group.
    leases: Waiters<Read, Reading>,
    alarm: Alarm,
}

pub(super) enum Load {
    One(PendingRecord),
    Many(Chunk),
}

impl Load {
    pub fn tally(&self) -> Tally {
        match self {
            Self::One(draft) => Tally { records: 1, bytes: draft.parts().cost() as u64 },
            Self::Many(chunk) => Tally { records: chunk.len() as u64, bytes: chunk.cost() as u64 },
        }
    }
}

/// The reply is the id of the first record.
pub(super) struct Append(pub Load, pub Reply<MessageId>);

/// Frees up to `wanted` bytes below `floor`. The supervisor is told the result.
pub(super) struct Evict {
    pub floor: u64,
    pub wanted: usize,
}

/// Moves a group's long polls, after a seek.
pub(super) struct Redirect {
    pub group: Name,
    pub offset: u64,
}

pub(super) struct Find(Position);

pub(super) struct Read {
    offset: u64,
    max: usize,
    reader: Reader,
    until: Option<Instant>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Reader {
    /// Needs exactly its offset.
    Anonymous,
    /// Goes on from the earliest record if its own was evicted.
    Group(Name),
    /// Waits with no deadline.
    Lease,
}

pub(super) struct Ask(pub Read, pub Reply<Reading>);

#[derive(Clone)]
pub(super) struct Reading {
    pub asked: u64,
    pub runs: Runs,
    pub bounds: Bounds,
}

replies!(Find => u64);
notices!(Append, Evict, Redirect, Ask);

impl Read {
    pub fn new(offset: u64, options: ReadOptions, reader: Reader) -> Self {
        let until = (!options.wait.is_zero()).then(|| from_now(options.wait));
        Self { offset, max: options.max, reader, until }
    }

    pub fn for_lease(offset: u64, max: usize) -> Self {
        Self { offset, max, reader: Reader::Lease, until: None }
    }
}

impl Reading {
    pub fn next(&self) -> u64 {
        self.runs.last().map_or(self.asked.max(self.bounds.earliest), Run::end)
    }

    pub fn into_records(self, partition: u32) -> Records {
        let mut records = Vec::with_capacity(self.runs.iter().map(Run::len).sum());
        self.runs.iter().for_each(|run| records.extend(run.records(partition)));
        Records::new(records, self.next()).with_gap(self.asked..self.bounds.earliest)
    }
}

/// The offset that `position` means in each of `scope`.
pub(super) fn locate(
    partitions: &[Addr<Partition>],
    scope: Range<u32>,
    position: Position,
) -> impl Future<Output = Result<Vec<u64>, Error>> + use<> {
    try_join_all(scope.map(|number| {
        let found = partitions[number as usize].send(Find(position));
        async { found.await? }
    }))
}

impl Partition {
    pub fn new(
        topic: Name,
        number: u32,
        max_age: Option<Duration>,
        supervisor: WeakAddr<TopicSupervisor>,
    ) -> Self {
        Self {
            topic,
            number,
            supervisor,
            log: Log::default(),
            received: Tally::default(),
            expiry: max_age.map(Expiry::new),
            long_polls: Waiters::new("reads waiting on this partition"),
            leases: Waiters::with_limit("consumers waiting on this partition", usize::MAX),
            alarm: Alarm::default(),
        }
    }

    fn answer(log: &mut Log, read: &Read, reply: Reply<Reading>) {
        let max_cost = if read.reader == Reader::Lease { LEASE_READ_BYTES } else { usize::MAX };
        let runs = log.read(read.offset, read.max, max_cost);
        reply.send(Ok(Reading { asked: read.offset, runs, bounds: log.bounds() }));
    }

    fn wake_readers(&mut self) {
        for (read, reply) in self.leases.take(|_| true).chain(self.long_polls.take(|_| true)) {
            Self::answer(&mut self.log, &read, reply);
        }
    }

    fn report(&self) {
        let Bounds { earliest, end } = self.log.bounds();
        let shrinkage = Shrinkage {
            earliest,
            missing_records: self.received.records - end,
            freed_bytes: self.received.bytes - self.log.cost() as u64,
        };
        if let Some(supervisor) = self.supervisor.upgrade() {
            supervisor.do_send(Shrunk(self.number, shrinkage));
        }
    }

    fn out_of_range(&self, offset: u64) -> Error {
        Error::out_of_range(&self.topic, self.number, offset, self.log.bounds())
    }
}

impl Actor for Partition {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ring_now(ctx);
    }
}

impl Supervised for Partition {
    /// The message that panicked may have been an append or an eviction that others count on.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.report();
        let end = self.log.bounds().end;
        let is_behind = |read: &mut Read| read.offset < end;
        for (read, reply) in self.leases.take(is_behind).chain(self.long_polls.take(is_behind)) {
            Self::answer(&mut self.log, &read, reply);
        }
    }
}

impl Alarmed for Partition {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        for (read, reply) in self.long_polls.take(|read| read.until <= Some(now)) {
            Self::answer(&mut self.log, &read, reply);
        }
        if let Some(floor) = self.expiry.as_mut().and_then(|expiry| expiry.expire(now)) {
            self.log.evict(floor, usize::MAX);
            self.report();
        }
        let expires = self.expiry.as_ref().and_then(Expiry::next_due);
        let next = self.long_polls.wishes().filter_map(|read| read.until).chain(expires).min();
        self.ring_at(next, ctx);
    }
}

impl Handler<Append> for Partition {
    type Result = ();

    fn handle(&mut self, Append(load, reply): Append, ctx: &mut Context<Self>) {
        self.received += load.tally();
        let now = to_millis(SystemTime::now());
        let first = match load {
            Load::One(draft) => self.log.append(draft.parts(), now),
            Load::Many(chunk) => self.log.append_all(chunk, now),
        };
        if let Some(expiry) = &mut self.expiry {
            expiry.appended(self.log.bounds().end, Instant::now());
            let due = expiry.next_due();
            self.ring_at(due, ctx);
        }
        if !(self.leases.is_empty() && self.long_polls.is_empty()) {
            self.wake_readers();
        }
        reply.send(Ok(MessageId::new(self.number, first)));
    }
}

impl Handler<Ask> for Partition {
    type Result = ();

    fn handle(&mut self, Ask(read, reply): Ask, ctx: &mut Context<Self>) {
        let bounds = self.log.bounds();
        let at_end = read.offset == bounds.end;
        if read.reader == Reader::Anonymous && !bounds.admits(read.offset) {
            reply.fail(self.out_of_range(read.offset));
        } else if at_end && read.reader == Reader::Lease {
            self.leases.push(read, reply);
        } else if at_end && read.until.is_some() {
            self.ring_at(read.until, ctx);
            self.long_polls.push(read, reply);
        } else {
            Self::answer(&mut self.log, &read, reply);
        }
    }
}

impl Handler<Redirect> for Partition {
    type Result = ();

    fn handle(&mut self, Redirect { group, offset }: Redirect, ctx: &mut Context<Self>) {
        let group = Reader::Group(group);
        let moved: Vec<_> = self.long_polls.take(|read| read.reader == group).collect();
        for (read, reply) in moved {
            self.handle(Ask(Read { offset, ..read }, reply), ctx);
        }
    }
}

impl Handler<Find> for Partition {
    type Result = Result<u64, Error>;

    fn handle(&mut self, Find(position): Find, _: &mut Context<Self>) -> Self::Result {
        let bounds = self.log.bounds();
        match position {
            Position::Earliest => Ok(bounds.earliest),
            Position::Latest => Ok(bounds.end),
            Position::Time(time) => Ok(self.log.find(to_millis(time))),
            Position::Offset(offset) if bounds.admits(offset) => Ok(offset),
            Position::Offset(offset) => Err(self.out_of_range(offset)),
        }
    }
}

impl Handler<Evict> for Partition {
    type Result = ();

    fn handle(&mut self, Evict { floor, wanted }: Evict, _: &mut Context<Self>) {
        self.log.evict(floor, wanted);
        self.report();
    }
}

impl Handler<Close> for Partition {
    type Result = ();

    fn handle(&mut self, Close { error, .. }: Close, ctx: &mut Context<Self>) {
        self.long_polls.answer_all(&Err(error));
        ctx.stop();
    }
}
