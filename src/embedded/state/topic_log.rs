//! A topic's partitions as its state knows them: which offsets they hold, and the effects that
//! tell them of each change.

mod by_settings;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

pub(in crate::embedded) use self::by_settings::LEAST_SEGMENT_BYTES;
use super::compaction::{Compaction, Effort};
use super::cursors::WaitFor;
use super::expiry::Expiry;
use super::holdings::Holdings;
use super::lifetimes::Lifetimes;
use super::{AppendPart, Effect};
use crate::actor::Reply;
use crate::backend::{PartitionOffsets, TopicOffsets};
use crate::embedded::compactor::CompactionStep;
use crate::embedded::log::{ENTRY_BYTES, LedgerChange};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::chunk::{Chunk, Chunks};
use crate::model::error::Error;
use crate::model::partitioner::check_partition;
use crate::model::pending::{Appended, Route, split};
use crate::model::position::{Bounds, MessageId};
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::time::Now;
use crate::model::transaction::LedgerEntry;

/// An eviction frees at least this fraction of the topic, so that few publishes need one.
const EVICTION_DIVISOR: usize = 64;

pub(super) struct TopicLog {
    spec: CreateTopic,
    incarnation: u64,
    holdings: Holdings,
    expiry: Option<Expiry>,
    lifetimes: Option<Box<Lifetimes>>,
    /// What its settings say, for those who ask often.
    retention_time: Option<Duration>,
    trims: bool,
    /// What a partition keeps beyond `retention.bytes`.
    trim_slack: usize,
    /// It stays if a Kafka client turns compaction off, since the holes stay too.
    compaction: Option<Compaction>,
    /// For a partition whose expired records an open transaction keeps, the offset after them.
    overdue: BTreeMap<u32, u64>,
    has_appended: bool,
    has_used_ledgers: bool,
    /// They stay here until taken, so that a panic loses none that were decided before it.
    effects: VecDeque<Effect>,
}

impl TopicLog {
    /// `capacity` is the most bytes that the topic may hold.
    pub fn new(spec: CreateTopic, capacity: usize) -> Self {
        let mut holdings = Holdings::new(spec.partitions, capacity);
        let compaction = spec.is_compacted.then(|| Compaction::new(&spec, capacity, &mut holdings));
        let mut log = Self {
            // Not from `fastrand`, which an app may have seeded.
            incarnation: RandomState::new().hash_one(&spec.topic),
            holdings,
            expiry: spec.max_age.map(|age| Expiry::new(age, spec.partitions)),
            compaction,
            overdue: BTreeMap::new(),
            has_appended: false,
            has_used_ledgers: false,
            effects: VecDeque::new(),
            lifetimes: None,
            retention_time: None,
            trims: false,
            trim_slack: 0,
            spec,
        };
        log.follow_settings(capacity, &Now::default());
        log
    }

    pub fn name(&self) -> &Name {
        &self.spec.topic
    }

    pub fn spec(&self) -> &CreateTopic {
        &self.spec
    }

    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// For moving groups and tables. Records come and go through the methods here.
    pub fn holdings_mut(&mut self) -> &mut Holdings {
        &mut self.holdings
    }

    pub fn push_effect(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Fails if the caller means an earlier topic of this name.
    pub fn check_incarnation(&self, expected: u64) -> Result<(), Error> {
        if expected == self.incarnation { Ok(()) } else { Err(Error::replaced_topic(self.name())) }
    }

    pub fn all_partitions(&self) -> Range<u32> {
        0..self.spec.partitions
    }

    /// One partition, checked, or all of them.
    pub fn partitions(&self, partition: Option<u32>) -> Result<Range<u32>, Error> {
        let Some(partition) = partition else { return Ok(self.all_partitions()) };
        check_partition(self.name(), partition, self.spec.partitions)?;
        Ok(partition..partition + 1)
    }

    pub fn bounds(&self, partition: u32) -> Bounds {
        self.holdings.bounds(partition)
    }

    pub fn offsets(&self, partition: u32) -> PartitionOffsets {
        let stable_end = self.holdings.stable_end(partition);
        PartitionOffsets { bounds: self.bounds(partition), stable_end }
    }

    pub fn all_offsets(&self) -> TopicOffsets {
        let partitions = self.all_partitions().map(|partition| self.offsets(partition)).collect();
        TopicOffsets { incarnation: self.incarnation, partitions }
    }

    pub fn ends(&self) -> Vec<u64> {
        self.all_partitions().map(|partition| self.bounds(partition).end).collect()
    }

    /// The id that the partition's next record gets.
    pub fn next_id(&self, partition: u32) -> MessageId {
        MessageId::new(partition, self.bounds(partition).end)
    }

    pub fn describe(&self, budget: usize) -> TopicInfo {
        let partition = |partition| {
            let Bounds { earliest, end } = self.holdings.bounds(partition);
            PartitionInfo { partition, earliest, end }
        };
        TopicInfo {
            name: self.name().to_string(),
            partitions: self.all_partitions().map(partition).collect(),
            bytes: Some(self.holdings.bytes()),
            budget: Some(budget),
            drop_oldest: self.spec.drop_oldest || self.trims,
            max_age: self.max_age(),
            is_compacted: Some(self.spec.is_compacted),
            replication: None,
            first_partitions: Some(self.spec.partitions),
            tombstone_time: None,
            settings: self.spec.settings.clone(),
            incarnation: self.incarnation,
        }
    }

    /// Gives the records their offsets, and has them sent to their partitions.
    pub fn store(&mut self, records: Chunk, route: Route, reply: Reply<Appended>, now: &Now) {
        let effect = match route {
            Route::Whole(partition) => {
                let part = self.give_offsets(partition, records.into_kept_size(), now);
                Effect::Append { partition, part, reply }
            }
            Route::Split(partitions) => {
                let place = |(it, chunks)| (it, self.give_offsets(it, chunks, now));
                let parts = Vec::from_iter(split(&records, &partitions).map(place));
                let ids = Appended::of_split(
                    &partitions,
                    parts.iter().map(|(it, part)| (*it, part.offset)),
                );
                Effect::AppendToEach { parts, ids, reply }
            }
        };
        self.effects.push_back(effect);
    }

    fn give_offsets(&mut self, partition: u32, chunks: Chunks, now: &Now) -> AppendPart {
        let part = AppendPart { offset: self.holdings.bounds(partition).end, chunks };
        self.prepare_append(partition, part.len() as u64, now);
        part.chunks.iter().for_each(|chunk| self.holdings.append(partition, chunk));
        if let Some(compaction) = &mut self.compaction {
            compaction.note_append(partition, part.chunks.iter().map(Chunk::stored_size).sum());
        }
        part
    }

    fn prepare_append(&mut self, partition: u32, offsets: u64, now: &Now) {
        self.has_appended = true;
        if let Some(lifetimes) = &mut self.lifetimes {
            let end = self.holdings.bounds(partition).end + offsets;
            lifetimes.note_append(partition, end, now.get());
        }
        if let Some(expiry) = &mut self.expiry
            && expiry.note_append(
                partition,
                self.holdings.bounds(partition).end + offsets,
                now.get(),
            )
        {
            self.holdings.end_span(partition);
        }
    }

    /// Stores a batch of a transaction, at the offsets that `entry` names.
    pub fn store_in_transaction(
        &mut self,
        partition: u32,
        records: Chunk,
        entry: LedgerEntry,
        reply: Reply<Appended>,
        now: &Now,
    ) {
        let open_from = self.holdings.open_from(partition).or(entry.began);
        self.note(partition, LedgerChange { entry: Some(entry), hidden: Vec::new(), open_from });
        self.store(records, Route::Whole(partition), reply, now);
        self.count_overhead(partition, 0, ENTRY_BYTES);
    }

    /// Gives a marker the next offset. It waits for no room, since only it can let records go again.
    pub fn end_transaction(&mut self, partition: u32, change: LedgerChange, now: &Now) {
        self.prepare_append(partition, 1, now);
        self.count_overhead(partition, 1, if change.entry.is_some() { ENTRY_BYTES } else { 0 });
        self.note(partition, change);
        // First, so that the readers who have waited for this end get a read before anything goes.
        let end = self.bounds(partition).end;
        self.push_effect(Effect::Reached { partition, end });
        if let Some(below) = self.overdue.remove(&partition) {
            self.expire_below(partition, below);
        }
    }

    /// Keeps the records that are about to get these offsets from partix's own readers.
    pub fn hide(&mut self, partition: u32, hidden: Vec<Range<u64>>) {
        if !hidden.is_empty() {
            let open_from = self.holdings.open_from(partition);
            self.note(partition, LedgerChange { entry: None, hidden, open_from });
        }
    }

    fn note(&mut self, partition: u32, change: LedgerChange) {
        self.has_used_ledgers = true;
        self.holdings.set_open_from(partition, change.open_from);
        self.push_effect(Effect::Note { partition, change });
    }

    fn count_overhead(&mut self, partition: u32, offsets: u64, bytes: usize) {
        self.holdings.append_overhead(partition, offsets, bytes);
        if let Some(compaction) = &mut self.compaction {
            compaction.note_append(partition, bytes);
        }
    }

    /// Whether any record has been given an offset since the last call.
    pub fn take_has_appended(&mut self) -> bool {
        std::mem::take(&mut self.has_appended)
    }

    /// A compacted topic's oldest records may be live, whoever has committed them.
    pub fn evicts_for_room(&self) -> bool {
        self.spec.drop_oldest || !(self.spec.is_compacted || self.spec.keeps_forever)
    }

    pub fn evict(&mut self, wait_for: WaitFor, bytes: usize) {
        let wanted = bytes.max(self.holdings.bytes() / EVICTION_DIVISOR);
        for partition in self.holdings.evict(wait_for, wanted) {
            self.push_eviction(partition);
        }
    }

    pub fn expire(&mut self, now: &Now) {
        while let Some((partition, below)) =
            self.expiry.as_mut().and_then(|it| it.expire_next(now.get()))
        {
            self.expire_below(partition, below);
        }
        if self.lifetimes.is_some() {
            self.end_lifetimes(now);
        }
    }

    fn expire_below(&mut self, partition: u32, below: u64) {
        let stable_end = self.holdings.stable_end(partition);
        if stable_end < below {
            self.overdue.insert(partition, below);
        }
        self.holdings.evict_exactly(partition, below.min(stable_end));
        self.push_eviction(partition);
    }

    /// Whether records would have gone, but for an open transaction.
    pub fn has_overdue_records(&self) -> bool {
        !self.overdue.is_empty()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        let by_arrival = self.expiry.as_ref().and_then(Expiry::next_due);
        let Some(lifetimes) = &self.lifetimes else { return by_arrival };
        by_arrival.into_iter().chain(lifetimes.next_due()).min()
    }

    pub fn stop_expiry(&mut self) {
        (self.expiry, self.lifetimes) = (None, None);
        self.overdue.clear();
    }

    /// Returns the partition's new earliest offset.
    pub fn delete_records(&mut self, partition: u32, below: Option<u64>) -> Result<u64, Error> {
        let bounds = self.holdings.bounds(partition);
        let below = below.unwrap_or(bounds.end);
        if below > bounds.end {
            return Err(Error::out_of_range(self.name(), partition, below, bounds));
        }
        self.holdings.evict_exactly(partition, below);
        self.push_eviction(partition);
        Ok(below.max(bounds.earliest))
    }

    /// Its compaction, while that is turned on.
    pub fn compaction(&self) -> Option<&Compaction> {
        self.compaction.as_ref().filter(|_| self.spec.is_compacted)
    }

    /// Whether a reader of partix's may find offsets with no record for it.
    pub fn may_have_holes(&self) -> bool {
        self.compaction.is_some() || self.has_used_ledgers
    }

    pub fn is_compacting(&self) -> bool {
        self.compaction.as_ref().is_some_and(Compaction::is_running)
    }

    /// Whether `effort` would have found work at the last call of [`Self::compact`].
    pub fn can_compact(&self, effort: Effort) -> bool {
        self.compaction().is_some_and(|compaction| compaction.has_work(effort))
    }

    /// Begins on a partition, if none is under way and `effort` finds work. Returns whether one is
    /// under way now.
    pub fn compact(&mut self, effort: Effort) -> bool {
        let Some(compaction) = &mut self.compaction else { return false };
        self.effects.extend(compaction.begin(effort, &mut self.holdings, &self.spec));
        compaction.is_running()
    }

    pub fn on_compaction_step(&mut self, partition: u32, step: CompactionStep) {
        self.holdings.remove(partition, &step.removed);
        if let Some(compaction) = &mut self.compaction {
            self.effects.extend(compaction.go_on(partition, &step, &self.holdings, &self.spec));
        }
    }

    /// After a panic, derives anew what is derived, and tells each partition its bounds again.
    pub fn recover(&mut self, capacity: usize) {
        self.holdings.rebuild_index();
        for partition in self.all_partitions() {
            self.push_eviction(partition);
            if self.has_used_ledgers {
                let open_from = self.holdings.open_from(partition);
                self.note(partition, LedgerChange { open_from, ..LedgerChange::default() });
            }
            self.push_effect(Effect::Reached { partition, end: self.bounds(partition).end });
        }
        // The step in hand may never be answered.
        if self.compaction.is_some() {
            self.start_compaction_anew(capacity);
        }
    }

    fn start_compaction_anew(&mut self, capacity: usize) {
        self.compaction = Some(Compaction::new(&self.spec, capacity, &mut self.holdings));
    }

    fn push_eviction(&mut self, partition: u32) {
        self.push_effect(Effect::Evict { partition, below: self.bounds(partition).earliest });
    }
}
