//! Checking a read or a position against a partition's bounds.

use std::ops::Range;

use super::{Effect, GroupId, Read, ReadResult, ReadWait, TimeSearch, TopicState};
use crate::actor::Reply;
use crate::message::read::ReadOptions;
use crate::model::chunk::{ReadSize, Run};
use crate::model::error::Error;
use crate::model::position::{IfEvicted, Position};
use crate::model::record::Records;
use crate::model::time::{Now, later, to_millis};

/// What a position means, as far as the state can tell by itself.
pub(super) enum Located {
    Offsets(Vec<u64>),
    NeedsSearch(TimeSearch),
}

impl TopicState {
    pub(super) fn read(
        &mut self,
        asked: u64,
        options: ReadOptions,
        group: Option<GroupId>,
        reply: Reply<Records>,
        now: &Now,
    ) {
        let ReadOptions { partition, size, wait, if_evicted, log, pin, .. } = options;
        if log.is_some_and(|expected| expected.incarnation != self.incarnation) {
            return reply.fail(Error::replaced_topic(self.name()));
        }
        if let Some(pin) = pin {
            self.holdings.move_pin(pin, partition, asked);
        }
        let bounds = self.holdings.bounds(partition);
        let offset = match bounds.start_read(self.name(), partition, asked, if_evicted) {
            Ok(offset) => offset,
            Err(error) => return reply.fail(error),
        };
        let wait =
            if wait.is_zero() { ReadWait::No } else { ReadWait::Until(later(now.get(), wait)) };
        let reply = reply.via(move |ReadResult { runs, next, .. }| {
            let mut records = Vec::with_capacity(runs.iter().map(Run::len).sum());
            runs.iter().for_each(|run| records.extend(run.records(partition)));
            Records::new(records, next).with_gap(asked..offset)
        });
        let read = Read { offset, end: bounds.end, size, wait, group };
        self.effects.push_back(Effect::Read { partition, read, reply });
    }

    /// An evicted offset is an error here, since the consumer has a setting for what follows.
    pub(super) fn read_for_lease(
        &mut self,
        partition: u32,
        offset: u64,
        size: ReadSize,
        reply: Reply<ReadResult>,
    ) {
        let bounds = self.holdings.bounds(partition);
        if let Err(error) = bounds.start_read(self.name(), partition, offset, IfEvicted::Fail) {
            return reply.fail(error);
        }
        let read = Read { offset, end: bounds.end, size, wait: ReadWait::Forever, group: None };
        self.effects.push_back(Effect::Read { partition, read, reply });
    }

    pub(super) fn locate(
        &mut self,
        position: Position,
        partitions: Range<u32>,
        reply: Reply<Vec<u64>>,
    ) {
        match self.offsets_at(position, partitions) {
            Ok(Located::Offsets(offsets)) => reply.send(Ok(offsets)),
            Ok(Located::NeedsSearch(search)) => {
                self.effects.push_back(Effect::Locate { search, reply })
            }
            Err(error) => reply.fail(error),
        }
    }

    pub(super) fn offsets_at(
        &self,
        position: Position,
        partitions: Range<u32>,
    ) -> Result<Located, Error> {
        let offset = |it| self.holdings.bounds(it).offset_at(self.name(), it, position);
        let offsets = partitions.clone().map(offset).collect::<Result<_, _>>()?;
        Ok(match position {
            Position::Time(time) => Located::NeedsSearch(TimeSearch {
                time: to_millis(time),
                partitions,
                ends: offsets,
            }),
            _ => Located::Offsets(offsets),
        })
    }
}
