//! A topic's state: its offsets, bounds, committed offsets, budget, and the publishes that wait.
//! Nothing else has a copy of these.
//!
//! It is a plain struct. It takes a [`TopicCommand`] and the time, answers what it can by itself, and
//! queues an [`Effect`] for whatever needs a partition, a group's members or another topic.
//!
//! [`TopicState`] only hands each command to its parts. This file has the commands, and [`admission`]
//! has the way of a publish, which concerns most parts.

mod admission;
mod claims;
mod client_commits;
mod client_groups;
mod clients;
mod command;
mod compaction;
mod cursors;
mod demand;
mod expiry;
mod gathered;
mod group_requests;
mod groups;
mod holdings;
mod lifetimes;
mod loan;
mod pins;
mod reads;
mod record_rules;
mod refusal;
mod repeats;
mod room;
mod sizes;
#[cfg(test)]
mod tests;
mod topic_log;
mod transactions;
mod under_way;
mod waiting;

use std::collections::VecDeque;

use tokio::time::Instant;

use self::client_groups::ClientGroup;
use self::clients::{ClientBatches, ClientFetches};
pub(super) use self::command::{
    AppendPart, Claim, CountedMember, Effect, Read, ReadResult, ReadWait, Reserved, TimeSearch,
    TopicCommand, Turn,
};
pub(super) use self::cursors::GroupId;
use self::group_requests::NamedGroup;
use self::groups::Groups;
pub(super) use self::lifetimes::{AgeSearch, YoungRecord};
use self::record_rules::RecordRules;
use self::repeats::SeenKeys;
use self::room::Room;
pub(super) use self::topic_log::LEAST_SEGMENT_BYTES;
use self::topic_log::TopicLog;
use self::waiting::WaitingPublishes;
use super::log::ENTRY_BYTES;
use super::memory::{MemoryPool, TopicId};
use crate::backend::{ClientRead, ClientRequest, Leftovers, TopicRequest};
use crate::lease::CursorMove;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::partitioner::Partitioner;
use crate::model::time::Now;
use crate::model::topic_settings::Alteration;
use crate::model::transaction::Isolation;

pub(super) struct TopicState {
    id: TopicId,
    log: TopicLog,
    groups: Groups,
    room: Room,
    rules: RecordRules,
    partitioner: Partitioner,
    keys: SeenKeys,
    waiting: WaitingPublishes,
    /// The appends that one command holds. A panic in one leaves the rest for the next command.
    unoffered: VecDeque<TopicRequest>,
    client_batches: ClientBatches,
    client_fetches: ClientFetches,
    closed: Option<Error>,
}

impl TopicState {
    pub fn new(spec: CreateTopic, limits: &Limits, memory: &mut MemoryPool) -> Self {
        let id = memory.add_topic(spec.topic.clone());
        let room = Room::new(id, spec.budget.unwrap_or(limits.topic_budget));
        let mut rules = RecordRules::new(limits);
        if let Some(settings) = &spec.settings {
            rules.follow(settings, &vec![0; spec.partitions as usize]);
        }
        Self {
            id,
            rules,
            partitioner: Partitioner::new(spec.partitions, 0),
            log: TopicLog::new(spec, room.capacity(memory)),
            groups: Groups::new(limits.groups),
            room,
            keys: SeenKeys::new(memory.key_ledger.clone()),
            waiting: WaitingPublishes::new(limits.full_wait),
            unoffered: VecDeque::new(),
            client_batches: ClientBatches::new(id),
            client_fetches: ClientFetches::new(),
            closed: None,
        }
    }

    pub fn id(&self) -> TopicId {
        self.id
    }

    pub fn name(&self) -> &Name {
        self.log.name()
    }

    /// Takes one command. Carry out its effects before giving the next.
    pub fn apply(&mut self, command: TopicCommand, now: &Now, memory: &mut MemoryPool) {
        if let Some(error) = &self.closed {
            if let TopicCommand::Request(request) = command {
                request.fail(error.clone());
            }
            return;
        }
        self.log.expire(now);
        self.keys.forget_old(now);
        self.offer_queued(now, memory);
        self.on_command(command, now, memory);
        self.settle(now, memory);
        if self.log.take_has_appended() {
            self.client_fetches.answer_due(&self.log);
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.log.next_effect()
    }

    /// When it must be given [`TopicCommand::Tick`], if no other command comes first.
    pub fn next_deadline(&self, now: &Now) -> Option<Instant> {
        let deadlines =
            [self.log.next_expiry(), self.waiting.next_deadline(now), self.keys.next_sweep()];
        deadlines.into_iter().flatten().min()
    }

    /// Makes the state whole after a panic in the middle of a command. Sizes and committed offsets
    /// change in one step each; all else is derived from them again, or told again.
    pub fn recover(&mut self, memory: &mut MemoryPool) {
        memory.request_done(self.id);
        self.log.recover(self.room.capacity(memory));
        self.groups.recover(&self.log);
    }

    fn on_command(&mut self, command: TopicCommand, now: &Now, memory: &mut MemoryPool) {
        let Self { log, groups, room, .. } = self;
        match command {
            TopicCommand::Request(request) => self.on_request(request, now, memory),
            TopicCommand::Survey(reply) => {
                let transactions = self.client_batches.oldest_transactions(log);
                reply.send(Ok((log.describe(room.budget()), transactions)));
            }
            TopicCommand::Follow { group, starts, actor, reply } => {
                let added = groups.admit(log, &group, &starts);
                reply.send(
                    added.inspect(|&(group, _)| log.push_effect(Effect::Follow { group, actor })),
                );
            }
            TopicCommand::Seat { group, starts, first_input } => {
                groups.seat(log, group, &starts, first_input);
            }
            TopicCommand::Withdraw { group, counted } => groups.withdraw(log, group, counted),
            TopicCommand::OpenLeases { group, leases, reply } => {
                reply.send(Ok(groups.open_leases(log, group, leases)));
            }
            TopicCommand::ReadForLease { partition, offset, size, reply } => {
                let (wait, isolation) = (ReadWait::Forever, Isolation::Settled);
                reads::read_exactly(log, partition, offset, size, wait, isolation, reply);
            }
            TopicCommand::CommitForLease { group, partition, place, fence, elsewhere, reply } => {
                let is_live = !fence.is_raised();
                if is_live {
                    if !elsewhere.is_empty() {
                        log.push_effect(Effect::StoreOutputs(elsewhere));
                    }
                    groups.commit(log, group, partition, place);
                }
                reply.send(Ok(is_live));
            }
            TopicCommand::CommitWithOutputs { group, partition, place, fence, outputs, reply } => {
                let id = groups.id(&group).filter(|_| !fence.is_raised());
                if let Some(id) = id {
                    // First, so that a panic cannot leave the commit without them.
                    log.push_effect(Effect::StoreOutputs(outputs));
                    groups.commit(log, id, partition, place);
                }
                reply.send(Ok(id.is_some()));
            }
            TopicCommand::MoveCursor(CursorMove { cursor, to }) => {
                // A purge may have gone further.
                if let Some(id) = groups.id(&cursor.group)
                    && log.check_incarnation(cursor.incarnation).is_ok()
                    && groups.position(log, Some(id), cursor.partition) < to
                {
                    groups.commit(log, id, cursor.partition, to.into());
                }
            }
            TopicCommand::CommitBeside { group, partition, place, fence } => {
                groups.commit_beside(log, &group, partition, place, &fence);
            }
            TopicCommand::Reserve(claim, reply) => self.reserve(claim, reply, now, memory),
            TopicCommand::StoreReserved(Reserved { route, bytes }, mut records, reply) => {
                room.unreserve(bytes);
                self.rules.stamp(&mut records);
                self.keys.store_outputs(log, records, route, reply, now);
            }
            TopicCommand::Unreserve(bytes) => room.unreserve(bytes),
            TopicCommand::AwaitCommits { group, targets, reply } => {
                groups.await_commits(log, group, targets.into(), reply.via(drop));
            }
            TopicCommand::MoveGroup { group, partitions, offsets, reply } => {
                reply.send(groups.seek(log, &group, partitions, offsets));
            }
            TopicCommand::Compacted(partition, step) => log.on_compaction_step(partition, step),
            TopicCommand::FoundByAge(search, found) => log.on_age_found(search, found, now),
            TopicCommand::Memory(request) => room.on_pool_request(log, groups, request, memory),
            TopicCommand::Tick => {}
            TopicCommand::ShutDown(reply) => {
                reply.send(Ok(self.leftovers()));
                self.close(Error::Closed, memory);
            }
            TopicCommand::Close(error) => self.close(error, memory),
        }
    }

    fn on_request(&mut self, request: TopicRequest, now: &Now, memory: &mut MemoryPool) {
        let Self { log, groups, room, .. } = self;
        let partitions = match log.partitions(request.partition()) {
            Ok(partitions) => partitions,
            Err(error) => return request.fail(error),
        };
        match request {
            TopicRequest::Append(batch, reply) => self.publish(batch, reply, now, memory),
            TopicRequest::AppendEach(publishes) => self.publish_each(publishes, now, memory),
            TopicRequest::Flush(reply) => self.waiting.push_flush(reply),
            TopicRequest::Fetch(offset, options, reply) => {
                reads::read(log, offset, options, None, reply, now);
            }
            TopicRequest::Locate(position, _, reply) => {
                reads::locate(log, position, partitions, reply)
            }
            TopicRequest::Describe(reply) | TopicRequest::Measure(reply) => {
                reply.send(Ok(log.describe(room.budget())))
            }
            TopicRequest::Pin(pin, reply) => {
                log.holdings_mut().pin(pin);
                reply.send(Ok(log.describe(room.budget())));
            }
            TopicRequest::KeepLetters(reply) => reply.send(Ok(())),
            TopicRequest::Unpin(pin, reply) => {
                log.holdings_mut().unpin(pin);
                reply.send(Ok(()));
            }
            TopicRequest::ListGroups(reply) => {
                reply.send(Ok(groups.iter().map(|(name, _)| name.to_string()).collect()));
            }
            TopicRequest::DeleteGroup(name, reply) => reply.send(groups.delete(log, &name)),
            TopicRequest::Group(name, request) => {
                NamedGroup::new(groups, log, name).answer(request, partitions, now);
            }
            TopicRequest::Client(request) => self.on_client_request(request, now, memory),
        }
    }

    fn on_client_request(&mut self, request: ClientRequest, now: &Now, memory: &mut MemoryPool) {
        let log = &mut self.log;
        match request {
            ClientRequest::Offsets(reply) => reply.send(Ok(log.all_offsets())),
            ClientRequest::Read { partition, offset, size, isolation, reply } => {
                let form = self.rules.batch_form(partition);
                let reply = reply.via(move |ReadResult { runs, entries, next, .. }| ClientRead {
                    form,
                    runs,
                    entries,
                    next,
                });
                reads::read_exactly(log, partition, offset, size, ReadWait::No, isolation, reply);
            }
            ClientRequest::AwaitAppend(isolation, ends, reply) => {
                self.client_fetches.await_append(log, (isolation, ends), reply)
            }
            ClientRequest::EndTransaction(marker, partitions, reply) => {
                let is_full = !self.room.fits_in_parts(log, partitions.len() * ENTRY_BYTES, memory);
                let (keys, sequences) = (&mut self.keys, &mut memory.sequences);
                self.client_batches.end_transaction(
                    log,
                    keys,
                    sequences,
                    (marker, partitions),
                    is_full,
                    now,
                );
                reply.send(Ok(()));
            }
            ClientRequest::Producers(partition, reply) => {
                reply.send(Ok(self.client_batches.producers(partition, &memory.sequences)));
            }
            ClientRequest::DeleteRecords { partition, below, reply } => {
                reply.send(log.delete_records(partition, below));
            }
            ClientRequest::ExpectAgain(batch) => {
                self.client_batches.expect_again(&batch, &mut memory.sequences);
            }
            ClientRequest::Alter(change, reply) => reply.send(self.alter(&change, now, memory)),
            ClientRequest::Sizes(reply) => {
                reply
                    .send(Ok(log.all_partitions().map(|it| log.holdings().bytes_in(it)).collect()));
            }
            ClientRequest::Group(name, request) => {
                ClientGroup::new(&mut self.groups, log, &name).answer(request);
            }
        }
    }

    fn alter(&mut self, change: &Alteration, now: &Now, memory: &MemoryPool) -> Result<(), Error> {
        let old = self.log.settings().ok_or(Error::Closed)?;
        let new = old.altered(change).map_err(|reason| self.log.spec().invalid_setting(reason))?;
        if !change.is_dry_run {
            self.rules.follow(&new, &self.log.ends());
            self.log.alter(new, self.room.capacity(memory), now);
            self.log.expire(now);
        }
        Ok(())
    }

    fn leftovers(&self) -> Leftovers {
        let mut backlog = Vec::new();
        for (name, _) in self.groups.iter() {
            backlog.extend(self.groups.describe(&self.log, name).backlog());
        }
        Leftovers { backlog, publishes: self.waiting.len() }
    }

    fn close(&mut self, error: Error, memory: &mut MemoryPool) {
        self.closed = Some(error.clone());
        self.log.stop_expiry();
        self.keys = SeenKeys::new(memory.key_ledger.clone());
        memory.remove_topic(self.id);
        self.waiting.refuse_all(&error);
        self.client_fetches.refuse_all(&error);
        self.groups.close_all(&mut self.log, &error);
    }
}
