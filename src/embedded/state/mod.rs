//! A topic's state: its offsets, bounds, committed offsets, budget, and the publishes that wait.
//! Nothing else has a copy of these.
//!
//! It is a plain struct. It takes a [`TopicCommand`] and the time, answers what it can by itself, and
//! queues an [`Effect`] for whatever needs a partition, a group's members or another topic.

mod admission;
mod client_groups;
mod clients;
mod command;
mod compaction;
mod cursors;
mod expiry;
mod gathered;
mod groups;
mod holdings;
mod pins;
mod reads;
mod refusal;
mod repeats;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use self::admission::{Admission, WaitingPublishes};
pub(super) use self::command::{
    AppendPart, CountedMember, Effect, Read, ReadResult, ReadWait, Reserved, TimeSearch,
    TopicCommand,
};
use self::compaction::Compaction;
pub(super) use self::cursors::GroupId;
use self::expiry::Expiry;
use self::groups::GroupState;
use self::holdings::Holdings;
use self::repeats::SeenKeys;
use super::memory::{MemoryPool, TopicId};
use crate::actor::Waiters;
use crate::backend::{Leftovers, TopicRequest};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::partitioner::{Partitioner, check_partition};
use crate::model::position::Bounds;
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::time::Now;

pub(super) struct TopicState {
    id: TopicId,
    spec: CreateTopic,
    budget: usize,
    full_wait: Duration,
    /// The most groups, and the most members of one.
    most_groups: usize,
    incarnation: u64,
    partitioner: Partitioner,
    holdings: Holdings,
    expiry: Option<Expiry>,
    compaction: Option<Compaction>,
    seen_keys: SeenKeys,
    created: Instant,
    /// The appends that one command holds. A panic in one leaves the rest for the next command.
    unoffered: VecDeque<TopicRequest>,
    waiting: WaitingPublishes,
    /// Kafka clients' fetches, each with the ends that it has seen.
    append_waits: Waiters<Vec<(u32, u64)>, ()>,
    has_appended: bool,
    is_compacting_for_pool: bool,
    /// Room that is kept for transforms' outputs.
    reserved_bytes: usize,
    group_ids: BTreeMap<Name, GroupId>,
    groups: BTreeMap<GroupId, GroupState>,
    /// They stay here until taken, so that a panic loses none that were decided before it.
    effects: VecDeque<Effect>,
    closed: Option<Error>,
}

impl TopicState {
    pub fn new(spec: CreateTopic, limits: &Limits, memory: &mut MemoryPool) -> Self {
        let budget = spec.budget.unwrap_or(limits.topic_budget);
        let capacity = budget.min(memory.largest_total());
        let mut holdings = Holdings::new(spec.partitions, capacity);
        let compaction =
            spec.is_compacted.then(|| Compaction::new(spec.partitions, capacity, &mut holdings));
        Self {
            id: memory.add_topic(spec.topic.clone()),
            budget,
            full_wait: limits.full_wait,
            most_groups: limits.groups,
            // Not from `fastrand`, which an app may have seeded.
            incarnation: RandomState::new().hash_one(&spec.topic),
            partitioner: Partitioner::new(spec.partitions, 0),
            holdings,
            expiry: spec.max_age.map(|age| Expiry::new(age, spec.partitions)),
            compaction,
            seen_keys: SeenKeys::new(memory.key_ledger.clone()),
            created: Instant::now(),
            unoffered: VecDeque::new(),
            waiting: WaitingPublishes::default(),
            append_waits: Waiters::new("fetches waiting on this topic"),
            has_appended: false,
            is_compacting_for_pool: false,
            reserved_bytes: 0,
            group_ids: BTreeMap::new(),
            groups: BTreeMap::new(),
            effects: VecDeque::new(),
            closed: None,
            spec,
        }
    }

    pub fn id(&self) -> TopicId {
        self.id
    }

    pub fn name(&self) -> &Name {
        &self.spec.topic
    }

    /// Takes one command. Carry out its effects before giving the next.
    pub fn apply(&mut self, command: TopicCommand, now: &Now, memory: &mut MemoryPool) {
        if let Some(error) = &self.closed {
            if let TopicCommand::Request(request) = command {
                request.fail(error.clone());
            }
            return;
        }
        self.expire(now);
        self.forget_old_keys(now);
        self.offer_queued(now, memory);
        match command {
            TopicCommand::Request(request) => self.on_request(request, now, memory),
            TopicCommand::OpenLeases { group, leases, reply } => {
                reply.send(Ok(self.open_leases(group, leases)));
            }
            TopicCommand::ReadForLease { partition, offset, size, reply } => {
                self.read_for_lease(partition, offset, size, reply);
            }
            TopicCommand::CommitForLease { group, partition, place, fence, reply } => {
                let is_live = !fence.is_raised();
                if is_live {
                    self.set_committed(group, partition, place);
                }
                reply.send(Ok(is_live));
            }
            TopicCommand::CommitWithOutputs { group, partition, place, fence, outputs, reply } => {
                let id = self.group_ids.get(&group).copied().filter(|_| !fence.is_raised());
                if let Some(id) = id {
                    // First, so that a panic cannot leave the commit without them.
                    self.effects.push_back(Effect::StoreOutputs(outputs));
                    self.set_committed(id, partition, place);
                }
                reply.send(Ok(id.is_some()));
            }
            TopicCommand::Reserve { batch, may_wait, reply } => {
                self.offer(batch, Admission::Reserve(reply), may_wait, now, memory);
            }
            TopicCommand::StoreReserved(Reserved { records, route, bytes }, reply) => {
                self.reserved_bytes -= bytes;
                self.store_outputs(records, route, reply, now);
            }
            TopicCommand::Unreserve(bytes) => self.reserved_bytes -= bytes,
            TopicCommand::AwaitCommits { group, targets, reply } => {
                self.await_commits(group, targets.into(), reply);
            }
            TopicCommand::MoveGroup { group, partitions, offsets, reply } => {
                reply.send(self.move_group(&group, partitions, offsets));
            }
            TopicCommand::Compacted(partition, step) => self.on_compaction_step(partition, step),
            TopicCommand::Memory(request) => self.on_memory_request(request, memory),
            TopicCommand::Tick => {}
            TopicCommand::ShutDown(reply) => {
                reply.send(Ok(self.leftovers()));
                self.close(Error::Closed, memory);
            }
            TopicCommand::Close(error) => self.close(error, memory),
        }
        self.settle(now, memory);
        if std::mem::take(&mut self.has_appended) {
            self.answer_append_waits();
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When it must be given [`TopicCommand::Tick`], if no other command comes first.
    pub fn next_deadline(&self, now: &Now) -> Option<Instant> {
        let expires = self.expiry.as_ref().and_then(Expiry::next_due);
        expires
            .into_iter()
            .chain(self.waiting.next_deadline(now))
            .chain(self.next_key_sweep())
            .min()
    }

    /// Makes the state whole after a panic in the middle of a command. Sizes and committed offsets
    /// change in one step each; all else is derived from them again, or told again.
    pub fn recover(&mut self, memory: &mut MemoryPool) {
        self.holdings.rebuild_index();
        memory.request_done(self.id);
        for partition in self.all_partitions() {
            self.push_eviction(partition);
            let Bounds { end, .. } = self.holdings.bounds(partition);
            self.effects.push_back(Effect::Reached { partition, end });
        }
        self.recover_compaction(self.capacity(memory));
        self.recover_groups();
    }

    fn on_request(&mut self, request: TopicRequest, now: &Now, memory: &mut MemoryPool) {
        let partitions = match self.partitions(request.partition()) {
            Ok(partitions) => partitions,
            Err(error) => return request.fail(error),
        };
        match request {
            TopicRequest::Append(batch, reply) => {
                let admission = match batch.from_client {
                    Some(client_batch) => Admission::StoreForClient(client_batch, reply),
                    None => Admission::Store(batch.on_reuse, reply),
                };
                self.offer(batch, admission, true, now, memory);
            }
            TopicRequest::AppendEach(publishes) => self.offer_each(publishes, now, memory),
            TopicRequest::Flush(reply) => self.flush(reply),
            TopicRequest::Fetch(offset, options, reply) => {
                self.read(offset, options, None, reply, now);
            }
            TopicRequest::Locate(position, _, reply) => self.locate(position, partitions, reply),
            TopicRequest::Describe(reply) | TopicRequest::Measure(reply) => {
                reply.send(Ok(self.describe()))
            }
            TopicRequest::Pin(pin, reply) => {
                self.holdings.pin(pin);
                reply.send(Ok(self.describe()));
            }
            TopicRequest::KeepLetters(reply) => reply.send(Ok(())),
            TopicRequest::Unpin(pin, reply) => {
                self.holdings.unpin(pin);
                reply.send(Ok(()));
            }
            TopicRequest::ListGroups(reply) => {
                reply.send(Ok(self.group_ids.keys().map(Name::to_string).collect()));
            }
            TopicRequest::DeleteGroup(group, reply) => reply.send(self.delete_group(&group)),
            TopicRequest::Group(group, request) => {
                self.on_group_request(group, request, partitions, now);
            }
            TopicRequest::Client(request) => self.on_client_request(request, memory),
        }
    }

    /// The most bytes that it could ever hold.
    fn capacity(&self, memory: &MemoryPool) -> usize {
        self.budget.min(memory.largest_total())
    }

    fn all_partitions(&self) -> Range<u32> {
        0..self.spec.partitions
    }

    /// One partition, checked, or all of them.
    fn partitions(&self, partition: Option<u32>) -> Result<Range<u32>, Error> {
        let Some(partition) = partition else { return Ok(self.all_partitions()) };
        check_partition(self.name(), partition, self.spec.partitions)?;
        Ok(partition..partition + 1)
    }

    fn ends(&self, partitions: Range<u32>) -> Vec<u64> {
        partitions.map(|partition| self.holdings.bounds(partition).end).collect()
    }

    fn describe(&self) -> TopicInfo {
        let partition = |partition| {
            let Bounds { earliest, end } = self.holdings.bounds(partition);
            PartitionInfo { partition, earliest, end }
        };
        TopicInfo {
            name: self.name().to_string(),
            partitions: self.all_partitions().map(partition).collect(),
            bytes: Some(self.holdings.bytes()),
            budget: Some(self.budget),
            drop_oldest: self.spec.drop_oldest,
            max_age: self.spec.max_age,
            is_compacted: Some(self.spec.is_compacted),
            replication: None,
            first_partitions: Some(self.spec.partitions),
            tombstone_time: None,
            incarnation: self.incarnation,
        }
    }

    fn leftovers(&self) -> Leftovers {
        let mut backlog = Vec::new();
        for (name, &id) in &self.group_ids {
            backlog.extend(self.describe_group(name, Some(id)).backlog());
        }
        Leftovers { backlog, publishes: self.waiting.len() }
    }

    fn close(&mut self, error: Error, memory: &mut MemoryPool) {
        self.closed = Some(error.clone());
        self.expiry = None;
        self.seen_keys = SeenKeys::new(memory.key_ledger.clone());
        memory.remove_topic(self.id);
        self.waiting.refuse_all(&error);
        self.append_waits.answer_all(&Err(error.clone()));
        self.close_groups(&error);
    }
}
