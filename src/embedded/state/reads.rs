//! Checking a read or a position against a partition's bounds.

use std::ops::Range;

use super::topic_log::TopicLog;
use super::{Effect, GroupId, Read, ReadResult, ReadWait, TimeSearch};
use crate::actor::Reply;
use crate::message::read::ReadOptions;
use crate::model::chunk::{ReadSize, Run};
use crate::model::error::Error;
use crate::model::position::{IfEvicted, Position};
use crate::model::record::Records;
use crate::model::time::{Now, later, to_millis};
use crate::model::transaction::Isolation;

/// What a position means, as far as the state can tell by itself.
pub(super) enum Located {
    Offsets(Vec<u64>),
    NeedsSearch(TimeSearch),
}

pub(super) fn read(
    log: &mut TopicLog,
    asked: u64,
    options: ReadOptions,
    group: Option<GroupId>,
    reply: Reply<Records>,
    now: &Now,
) {
    let ReadOptions { partition, size, wait, if_evicted, pin, .. } = options;
    if let Some(expected) = options.log
        && let Err(error) = log.check_incarnation(expected.incarnation)
    {
        return reply.fail(error);
    }
    if let Some(pin) = pin {
        log.holdings_mut().move_pin(pin, partition, asked);
    }
    let bounds = log.bounds(partition);
    let offset = match bounds.start_read(log.name(), partition, asked, if_evicted) {
        Ok(offset) => offset,
        Err(error) => return reply.fail(error),
    };
    let wait = if wait.is_zero() { ReadWait::No } else { ReadWait::Until(later(now.get(), wait)) };
    let reply = reply.via(move |ReadResult { runs, next, .. }| {
        let mut records = Vec::with_capacity(runs.iter().map(Run::len).sum());
        runs.iter().for_each(|run| records.extend(run.records(partition)));
        Records::new(records, next).with_gap(asked..offset)
    });
    let (end, isolation) = (log.holdings().stable_end(partition), Isolation::Settled);
    let read = Read { offset, end, isolation, size, wait, group };
    log.push_effect(Effect::Read { partition, read, reply });
}

/// An evicted offset is an error here: a consumer has a setting for what follows, and so has a
/// Kafka client.
pub(super) fn read_exactly(
    log: &mut TopicLog,
    partition: u32,
    offset: u64,
    size: ReadSize,
    wait: ReadWait,
    isolation: Isolation,
    reply: Reply<ReadResult>,
) {
    let offsets = log.offsets(partition);
    if let Err(error) = offsets.bounds.start_read(log.name(), partition, offset, IfEvicted::Fail) {
        return reply.fail(error);
    }
    let read = Read { offset, end: offsets.end_for(isolation), isolation, size, wait, group: None };
    log.push_effect(Effect::Read { partition, read, reply });
}

pub(super) fn locate(
    log: &mut TopicLog,
    position: Position,
    partitions: Range<u32>,
    reply: Reply<Vec<u64>>,
) {
    match offsets_at(log, position, partitions) {
        Ok(Located::Offsets(offsets)) => reply.send(Ok(offsets)),
        Ok(Located::NeedsSearch(search)) => log.push_effect(Effect::Locate { search, reply }),
        Err(error) => reply.fail(error),
    }
}

pub(super) fn offsets_at(
    log: &TopicLog,
    position: Position,
    partitions: Range<u32>,
) -> Result<Located, Error> {
    let offset = |it| log.bounds(it).offset_at(log.name(), it, position);
    let offsets = partitions.clone().map(offset).collect::<Result<_, _>>()?;
    Ok(match position {
        Position::Time(time) => {
            Located::NeedsSearch(TimeSearch { time: to_millis(time), partitions, ends: offsets })
        }
        _ => Located::Offsets(offsets),
    })
}
