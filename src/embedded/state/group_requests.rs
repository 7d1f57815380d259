//! Requests about one of a topic's groups. A request that is refused changes nothing.

use std::ops::Range;

use super::Effect;
use super::groups::Groups;
use super::reads::{Located, offsets_at, read};
use super::topic_log::TopicLog;
use crate::actor::Reply;
use crate::backend::GroupRequest;
use crate::lease::{JoinRequest, Source};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::{Gap, Place};
use crate::model::position::{SeekReport, SeekTarget};
use crate::model::record::Records;
use crate::model::report::GroupInfo;
use crate::model::time::Now;

/// The group that a request names, which may not exist.
pub(super) struct NamedGroup<'a> {
    groups: &'a mut Groups,
    log: &'a mut TopicLog,
    name: Name,
}

impl<'a> NamedGroup<'a> {
    pub fn new(groups: &'a mut Groups, log: &'a mut TopicLog, name: Name) -> Self {
        Self { groups, log, name }
    }

    /// `partitions` are those that the request is about.
    pub fn answer(self, request: GroupRequest, partitions: Range<u32>, now: &Now) {
        let id = self.groups.id(&self.name);
        match request {
            GroupRequest::Describe { must_exist: true, .. } | GroupRequest::Seek { .. }
                if id.is_none() =>
            {
                request.fail(self.unknown());
            }
            GroupRequest::Register { hold_back, reply } => {
                let registered = self.groups.register(self.log, &self.name, hold_back);
                reply.send(registered.map(|()| id.is_none()));
            }
            GroupRequest::Describe { reply, .. } => self.describe(reply),
            GroupRequest::Consume(options, reply) => self.consume(options, reply, now),
            GroupRequest::Poll(options, reply) => self.poll(options, partitions, reply, now),
            GroupRequest::Commit { partition, offset, from, reply } => {
                reply.send(self.commit(partition, offset, from));
            }
            GroupRequest::AwaitCommit(record, reply) => {
                let Some(id) = id else { return reply.fail(self.unknown()) };
                let target = (record.partition(), record.offset().saturating_add(1));
                self.groups.await_commits(self.log, id, [target].into(), reply);
            }
            GroupRequest::FindOrder(reply) => reply.send(Ok(None)),
            GroupRequest::SwapOrder { reply, .. } => reply.send(Ok(false)),
            GroupRequest::Committed(partition, reply) => {
                reply.send(Ok(self.groups.position(self.log, id, partition)));
            }
            GroupRequest::Seek { to, reply, .. } => self.seek(to, partitions, reply),
            GroupRequest::Join(joining, reply) => self.join(joining, reply),
            GroupRequest::CheckJoin(_, reply) => reply.send(Ok(())),
        }
    }

    fn unknown(&self) -> Error {
        Error::unknown_group(self.log.name(), &self.name)
    }

    fn describe(self, reply: Reply<GroupInfo>) {
        let Self { groups, log, name } = self;
        let info = groups.describe(log, &name);
        match groups.id(&name).filter(|&id| groups.member_count(id) > 0) {
            Some(group) => log.push_effect(Effect::DescribeMembers { group, info, reply }),
            None => reply.send(Ok(info)),
        }
    }

    fn poll(self, options: ReadOptions, partitions: Range<u32>, reply: Reply<Records>, now: &Now) {
        let Self { groups, log, name } = self;
        let id = match groups.open_to_read(log, &name, partitions) {
            Ok(id) => id,
            Err(error) => return reply.fail(error),
        };
        let Place { offset, untold, .. } = groups.saved_place(log, id, options.partition);
        read(log, offset, options, Some(id), telling(untold, reply), now);
    }

    /// The cursor moves in the same step as the read is decided, so no two get the same records.
    fn consume(self, options: ReadOptions, reply: Reply<Records>, now: &Now) {
        let Self { groups, log, name } = self;
        let partition = options.partition;
        let idle = groups.check_idle(log, &name, "Consume");
        let id = match idle.and_then(|()| groups.open_to_read(log, &name, partition..partition + 1))
        {
            Ok(id) => id,
            Err(error) => return reply.fail(error),
        };
        if reply.is_abandoned() {
            return;
        }
        let Place { offset, untold, .. } = groups.saved_place(log, id, partition);
        let reply = telling(untold, reply);
        // Only the partition knows where compaction and Kafka's clients have left holes.
        if log.may_have_holes() {
            let (inner, answer) = Reply::channel();
            read(log, offset, options, None, inner, now);
            return log.push_effect(Effect::CommitRead {
                group: id,
                partition,
                read: answer,
                reply,
            });
        }
        let bounds = log.bounds(partition);
        let next = offset.max(bounds.earliest).saturating_add(options.size.records as u64);
        let next = next.min(bounds.end);
        let reply = reply.via(move |records: Records| records.ending_at(next));
        read(log, offset, options, None, reply, now);
        groups.commit_by_hand(log, id, partition, next);
    }

    fn commit(self, partition: u32, offset: u64, from: Option<u64>) -> Result<(), Error> {
        let Self { groups, log, name } = self;
        let bounds = log.bounds(partition);
        if offset > bounds.end {
            return Err(Error::out_of_range(log.name(), partition, offset, bounds));
        }
        groups.check_idle(log, &name, "Commit")?;
        let position = groups.position(log, groups.id(&name), partition);
        if from.is_some_and(|from| from != position) {
            return Err(Error::moved(log.name(), &name, partition, position));
        }
        let id = groups.open(log, &name)?;
        groups.saved_place(log, id, partition).check_move(offset, log.name(), &name)?;
        groups.commit_by_hand(log, id, partition, offset);
        Ok(())
    }

    fn seek(self, to: SeekTarget, partitions: Range<u32>, reply: Reply<SeekReport>) {
        match self.locate(to, partitions.clone()) {
            Ok(Located::Offsets(offsets)) => {
                reply.send(self.groups.seek(self.log, &self.name, partitions, offsets));
            }
            Ok(Located::NeedsSearch(search)) => {
                self.log.push_effect(Effect::Seek { search, group: self.name, reply });
            }
            Err(error) => reply.fail(error),
        }
    }

    fn locate(&self, to: SeekTarget, partitions: Range<u32>) -> Result<Located, Error> {
        let log = &*self.log;
        match to {
            SeekTarget::Position(position) => offsets_at(log, position, partitions),
            SeekTarget::Previewed { incarnation, moves, .. } => {
                log.check_incarnation(incarnation)?;
                let id = self.groups.id(&self.name);
                let committed = |partition| log.holdings().committed(id?, partition);
                let present = partitions.clone().map(|it| (log.bounds(it), committed(it)));
                SeekTarget::fit(log.name(), &moves, partitions, present).map(Located::Offsets)
            }
        }
    }

    fn join(self, joining: JoinRequest, reply: Reply<Box<dyn Source>>) {
        let Self { groups, log, name } = self;
        match groups.admit(log, &name, &joining.starts) {
            Ok((group, counted)) => {
                if joining.also.is_empty() {
                    groups.seat(log, group, &joining.starts, None);
                }
                log.push_effect(Effect::Join { group, name, joining, counted, reply });
            }
            Err(error) => reply.fail(error),
        }
    }
}

fn telling(gap: Gap, reply: Reply<Records>) -> Reply<Records> {
    if gap.is_empty() { reply } else { reply.via(move |read: Records| read.with_gap(gap)) }
}
