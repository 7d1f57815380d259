//! The partition actor. It owns one log's bytes and the reads that wait for more, and stops when
//! its topic closes it. It decides nothing and waits for nothing: the topic's state tells it every
//! offset, and it either answers at once or parks the reader.

use std::time::Duration;

use actix::prelude::*;
use tokio::time::Instant;

use super::Close;
use crate::actor::{Alarm, Alarmed, Reply, SortedWaiters, Waiters};
use crate::embedded::compactor::{CompactionFloors, CompactionStep, Compactor};
use crate::embedded::log::{LedgerChange, Log};
use crate::embedded::state::{AppendPart, GroupId, Read, ReadResult, ReadWait, YoungRecord};
use crate::model::chunk::{ReadSize, Run, Runs};
use crate::model::pending::Appended;
use crate::model::position::MessageId;
use crate::model::time::{Millis, to_millis, wall_clock};
use crate::model::transaction::Isolation;

/// A compacted log can have any number of markers between two records.
const MOST_ENTRIES_READ: usize = 4096;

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
    Note(LedgerChange),
    Reached { end: u64 },
    Redirect { group: GroupId, offset: u64, end: u64 },
    Compact(CompactionFloors, Reply<CompactionStep>),
    Find(Millis, Reply<Option<u64>>),
    FindYoung(Duration, Reply<Option<YoungRecord>>),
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
        let (offset, count) = (part.offset, part.len());
        self.appending_to = offset + count as u64;
        let now = to_millis(wall_clock());
        let mut next = offset;
        for chunk in part.chunks {
            let first = next;
            next += chunk.len() as u64;
            self.log.append(first, chunk, now);
        }
        // First, so that a panic cannot make records that are stored look lost.
        reply.send(Ok(Appended::InARow(MessageId::new(self.number, offset), count)));
        self.wake_readers(next);
    }

    fn read(&mut self, read: Read, reply: Reply<ReadResult>, ctx: &mut Context<Self>) {
        let must_wait = || !has_news(&self.log, &read, read.end);
        match read.wait {
            ReadWait::Forever if must_wait() => self.lease_reads.push(read, reply),
            ReadWait::Until(deadline) if must_wait() => {
                self.long_polls.push(deadline, read, reply);
                self.ring_at(Some(deadline), ctx);
            }
            _ => answer(&self.log, &read, reply),
        }
    }

    /// A reader that waits at a transaction can be overtaken. It gets nothing, so that it asks the
    /// topic again and learns of the gap.
    fn evict(&mut self, below: u64) {
        self.log.evict(below);
        let send_back = |(read, reply): (Read, _)| {
            answer(&self.log, &Read { end: read.offset, ..read }, reply);
        };
        self.lease_reads.take(|read| read.offset < below).for_each(send_back);
        self.long_polls.take(|read| read.offset < below).for_each(send_back);
    }

    /// The first record or marker whose timestamp is less than `age` ago.
    fn find_young(&self, age: Duration) -> Option<YoungRecord> {
        let age = Millis::try_from(age.as_millis()).unwrap_or(Millis::MAX);
        let old_until = to_millis(wall_clock()).saturating_sub(age);
        let offset = self.log.find(old_until.saturating_add(1))?;
        let marker = self.log.ledger.entries_in(offset..offset + 1).find_map(|it| it.ended_at);
        let time = marker.or_else(|| self.log.records(offset).next()?.parts().timestamp)?;
        Some(YoungRecord { offset, time_left: Duration::from_millis(time.abs_diff(old_until)) })
    }

    fn wake_readers(&mut self, end: u64) {
        let end = self.log.ledger.stable_below(end);
        let is_due = |read: &Read| has_news(&self.log, read, end);
        let wake = |(read, reply)| answer(&self.log, &Read { end, ..read }, reply);
        self.lease_reads.take(|read| is_due(read)).for_each(wake);
        if self.long_polls.first_key().is_some() {
            self.long_polls.take(is_due).for_each(wake);
        }
    }
}

/// A group's poll starts at its commit each time, so offsets with no record are no news to it.
fn has_news(log: &Log, read: &Read, end: u64) -> bool {
    let has_record = || {
        let first = Read { end, size: ReadSize::records(1), ..*read };
        !records_for(log, &first).0.is_empty()
    };
    read.offset < end && (read.group.is_none() || has_record())
}

/// The records, and where the reader goes on. If they are all there are, that is past any hole.
fn records_for(log: &Log, read: &Read) -> (Runs, u64) {
    let (mut runs, mut size, offsets) = (Runs::new(), read.size, read.offset..read.end);
    if read.isolation == Isolation::Settled {
        for shown in log.ledger.shown_in(offsets) {
            log.read_into(shown, &mut size, &mut runs);
            if size.is_used_up() {
                break;
            }
        }
    } else {
        log.read_into(offsets, &mut size, &mut runs);
    }
    let cut_at = runs.last().map(Run::end).filter(|_| size.is_used_up());
    (runs, cut_at.unwrap_or(read.end.max(read.offset)))
}

fn answer(log: &Log, read: &Read, reply: Reply<ReadResult>) {
    let (runs, mut next) = records_for(log, read);
    let mut all_entries = log.ledger.entries_in(read.offset..next);
    let entries = all_entries.by_ref().take(MOST_ENTRIES_READ).cloned().collect();
    // A client must be told whose each record is, so it gets none beyond those.
    if let Some(left_out) = all_entries.next().filter(|_| read.isolation != Isolation::Settled) {
        next = left_out.offsets.start;
    }
    reply.send(Ok(ReadResult { runs, entries, next, end: read.end.max(read.offset) }));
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
            PartitionCommand::Evict { below } => self.evict(below),
            PartitionCommand::Note(change) => self.log.ledger.apply(change),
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
            PartitionCommand::FindYoung(age, reply) => reply.send(Ok(self.find_young(age))),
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
