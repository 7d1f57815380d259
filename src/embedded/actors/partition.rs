//! The partition actor. It owns one log's bytes and the reads that wait for more, and stops when
//! its topic closes it. It decides nothing and waits for nothing: the topic's state tells it every
//! offset, and it either answers at once or parks the reader.

use actix::prelude::*;
use tokio::time::Instant;

use super::Close;
use crate::actor::{Alarm, Alarmed, Reply, SortedWaiters, Waiters};
use crate::embedded::compactor::{CompactionFloors, CompactionStep, Compactor};
use crate::embedded::log::Log;
use crate::embedded::state::{AppendPart, GroupId, Read, ReadResult, ReadWait};
use crate::model::chunk::Run;
use crate::model::pending::Appended;
use crate::model::position::MessageId;
use crate::model::time::{Millis, to_millis, wall_clock};

pub(super) struct Partition {
    number: u32,
    log: Log,
    compactor: Compactor,
    long_polls: SortedWaiters<Instant, Read, ReadResult>,
    /// Kept apart so that long polls cannot crowd consumers out. There is one for each group.
    lease_reads: Waiters<Read, ReadResult>,
    /// Where the append in hand ends. If it panics, the parked readers must learn of the hole.
    appending_to: u64,
    alarm: Alarm,
}

/// Each is the partition's side of the [`Effect`](crate::embedded::state::Effect) of its name.
pub(super) enum PartitionCommand {
    Append(AppendPart, Reply<Appended>),
    Read(Read, Reply<ReadResult>),
    Evict { below: u64 },
    Reached { end: u64 },
    Redirect { group: GroupId, offset: u64, end: u64 },
    Compact(CompactionFloors, Reply<CompactionStep>),
    Find(Millis, Reply<Option<u64>>),
}

notices!(PartitionCommand);

impl Partition {
    pub fn new(number: u32) -> Self {
        Self {
            number,
            log: Log::default(),
            compactor: Compactor::default(),
            long_polls: SortedWaiters::new("reads waiting on this partition"),
            lease_reads: Waiters::with_limit("consumers waiting on this partition", usize::MAX),
            appending_to: 0,
            alarm: Alarm::default(),
        }
    }

    fn append(&mut self, part: AppendPart, reply: Reply<Appended>) {
        let (count, AppendPart { offset, chunks }) = (part.len(), part);
        self.appending_to = offset + count as u64;
        let (now, mut next) = (to_millis(wall_clock()), offset);
        for chunk in chunks {
            let first = next;
            next += chunk.len() as u64;
            self.log.append(first, chunk, now);
        }
        // First, so that a panic cannot make records that are stored look lost.
        reply.send(Ok(Appended::InARow(MessageId::new(self.number, offset), count)));
        self.wake_readers(next);
    }

    fn read(&mut self, read: Read, reply: Reply<ReadResult>, ctx: &mut Context<Self>) {
        match read.wait {
            ReadWait::Forever if read.offset == read.end => self.lease_reads.push(read, reply),
            ReadWait::Until(deadline) if read.offset == read.end => {
                self.long_polls.push(deadline, read, reply);
                self.ring_at(Some(deadline), ctx);
            }
            _ => answer(&self.log, &read, reply),
        }
    }

    fn wake_readers(&mut self, end: u64) {
        let wake = |(read, reply)| answer(&self.log, &Read { end, ..read }, reply);
        self.lease_reads.take(|read| read.offset < end).for_each(wake);
        if self.long_polls.first_key().is_some() {
            self.long_polls.take(|read| read.offset < end).for_each(wake);
        }
    }
}

fn answer(log: &Log, read: &Read, reply: Reply<ReadResult>) {
    let runs = log.read(read.offset, read.size);
    // With no record left before the end, the offsets up to it are a hole.
    let next = runs.last().map_or(read.end, Run::end);
    reply.send(Ok(ReadResult { runs, next, end: read.end }));
}

impl Actor for Partition {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ring_now(ctx);
    }
}

impl Supervised for Partition {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.wake_readers(self.appending_to);
    }
}

impl Alarmed for Partition {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        while let Some(deadline) = self.long_polls.first_key().filter(|&first| first <= now)
            && let Some((read, reply)) = self.long_polls.pop_in(deadline..=now)
        {
            answer(&self.log, &read, reply);
        }
        self.ring_at(self.long_polls.first_key(), ctx);
    }
}

impl Handler<PartitionCommand> for Partition {
    type Result = ();

    fn handle(&mut self, command: PartitionCommand, ctx: &mut Context<Self>) {
        match command {
            PartitionCommand::Append(part, reply) => self.append(part, reply),
            PartitionCommand::Read(read, reply) => self.read(read, reply, ctx),
            PartitionCommand::Evict { below } => self.log.evict(below),
            PartitionCommand::Reached { end } => self.wake_readers(end),
            PartitionCommand::Redirect { group, offset, end } => {
                let moved: Vec<_> =
                    self.long_polls.take(|read| read.group == Some(group)).collect();
                for (read, reply) in moved {
                    self.read(Read { offset, end, ..read }, reply, ctx);
                }
            }
            PartitionCommand::Compact(floors, reply) => {
                reply.send(Ok(self.compactor.step(&mut self.log, floors)))
            }
            PartitionCommand::Find(time, reply) => reply.send(Ok(self.log.find(time))),
        }
    }
}

impl Handler<Close> for Partition {
    type Result = ();

    fn handle(&mut self, Close { error, .. }: Close, ctx: &mut Context<Self>) {
        self.long_polls.take(|_| true).for_each(|(_, reply)| reply.fail(error.clone()));
        ctx.stop();
    }
}
