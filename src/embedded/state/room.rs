//! A topic's room: its own budget, its share of the broker's total, and what is reserved of both.

use super::compaction::Effort;
use super::cursors::WaitFor;
use super::groups::Groups;
use super::refusal::{keeps, obstacle};
use super::topic_log::TopicLog;
use crate::embedded::memory::{MemoryPool, MemoryRequest, Spare, TopicId, Usage};
use crate::model::chunk::Chunk;
use crate::model::error::Error;

pub(super) struct Room {
    topic: TopicId,
    budget: usize,
    /// What is kept for transforms' outputs.
    reserved: usize,
    /// Whether the pool waits for a compaction that it has asked for.
    is_compacting_for_pool: bool,
}

/// The room that a publish needs: its `bytes`, and what compaction keeps free beside `records`.
pub(super) fn needed_for(log: &TopicLog, records: &Chunk, bytes: usize) -> usize {
    let held = log.holdings().bytes();
    bytes + log.compaction().map_or(0, |it| it.room_kept(records, held, log.spec()))
}

impl Room {
    pub fn new(topic: TopicId, budget: usize) -> Self {
        Self { topic, budget, reserved: 0, is_compacting_for_pool: false }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The most bytes that the topic could ever hold.
    pub fn capacity(&self, memory: &MemoryPool) -> usize {
        self.budget.min(memory.largest_total())
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.reserved += bytes;
    }

    pub fn unreserve(&mut self, bytes: usize) {
        self.reserved -= bytes;
    }

    /// Refuses what could never fit.
    pub fn check_size(
        &self,
        log: &TopicLog,
        bytes: usize,
        memory: &MemoryPool,
    ) -> Result<(), Error> {
        let budget = self.capacity(memory);
        if bytes <= budget {
            return Ok(());
        }
        let is_memory_total = budget < self.budget;
        Err(Error::TooLarge { topic: log.name().to_string(), bytes, budget, is_memory_total })
    }

    pub fn fits_budget(&self, log: &TopicLog, bytes: usize) -> bool {
        self.shortfall(log, bytes) == 0
    }

    pub fn fits(&self, log: &TopicLog, bytes: usize, memory: &MemoryPool) -> bool {
        self.fits_budget(log, bytes) && memory.has_room(self.topic, self.used(log), bytes)
    }

    /// Whether they fit however they are split into appends. What a topic must leave free of the
    /// total grows with each.
    pub fn fits_in_parts(&self, log: &TopicLog, bytes: usize, memory: &MemoryPool) -> bool {
        self.fits_budget(log, bytes) && memory.has_room(self.topic, self.used(log) + bytes, 0)
    }

    /// Evicts what the topic's own budget calls for, and says whether `bytes` now fit that and the
    /// broker's total. Even a topic that drops its oldest gives up committed records first.
    pub fn make(
        &self,
        log: &mut TopicLog,
        bytes: usize,
        is_overdue: bool,
        memory: &MemoryPool,
    ) -> bool {
        let drops_oldest = log.spec().drop_oldest;
        // Evicting could take live keys, so compaction has its chance first.
        let may_drop = drops_oldest && !self.fits_budget(log, bytes);
        if may_drop && !is_overdue && log.compact(Effort::LearnAll) {
            return false;
        }
        if !self.fits_budget(log, bytes) && log.evicts_for_room() {
            log.evict(WaitFor::GroupsThatHoldBack, self.shortfall(log, bytes));
        }
        if !self.fits_budget(log, bytes) && drops_oldest {
            log.evict(WaitFor::Nobody, self.shortfall(log, bytes));
        }
        self.fits(log, bytes, memory)
    }

    pub fn on_pool_request(
        &mut self,
        log: &mut TopicLog,
        groups: &Groups,
        request: MemoryRequest,
        memory: &mut MemoryPool,
    ) {
        self.is_compacting_for_pool = false;
        match request {
            MemoryRequest::Evict(_, Spare::Superseded) => {
                self.is_compacting_for_pool = log.compact(Effort::for_total(log.spec()));
            }
            MemoryRequest::Evict(_, Spare::FewSuperseded) => {
                self.is_compacting_for_pool = log.compact(Effort::LearnAll);
            }
            MemoryRequest::Evict(bytes, Spare::Committed) => log.evict(WaitFor::AllGroups, bytes),
            MemoryRequest::Evict(bytes, Spare::Unread) => log.evict(WaitFor::Nobody, bytes),
            MemoryRequest::Explain(bytes) => {
                let found = obstacle(log, groups, self.reserved, WaitFor::AllGroups, bytes);
                memory.explain(self.topic, found);
            }
            MemoryRequest::Evict(_, Spare::Nothing) | MemoryRequest::Retry => {}
        }
        // The pool would go on to records that are wanted, so it waits for compaction to end.
        if !self.is_compacting_for_pool {
            memory.request_done(self.topic);
        }
    }

    /// Lets the pool go on, if the compaction that it waits for has ended.
    pub fn release_pool(&mut self, log: &TopicLog, memory: &mut MemoryPool) {
        if self.is_compacting_for_pool && !log.is_compacting() {
            self.is_compacting_for_pool = false;
            memory.request_done(self.topic);
        }
    }

    /// What the topic holds and could give up. It says nothing of publishes that wait.
    pub fn usage(&self, log: &TopicLog) -> Usage {
        let spare = if log.is_compacting() || log.can_compact(Effort::for_total(log.spec())) {
            Spare::Superseded
        } else if log.evicts_for_room() && log.holdings().can_evict(WaitFor::AllGroups) {
            Spare::Committed
        } else if log.spec().drop_oldest && log.holdings().can_evict(WaitFor::Nobody) {
            Spare::Unread
        } else if log.can_compact(Effort::LearnAll) {
            Spare::FewSuperseded
        } else {
            Spare::Nothing
        };
        Usage { bytes: self.used(log), spare, keeps: keeps(log, self.reserved), ..Usage::default() }
    }

    /// The error for a publish that finds no room for `bytes`.
    pub fn full(
        &self,
        log: &mut TopicLog,
        groups: &Groups,
        bytes: usize,
        memory: &MemoryPool,
    ) -> Error {
        let mut budget = self.budget;
        let mut largest_topic = None;
        let (of, group) = if self.fits_budget(log, bytes) {
            let other = memory.largest_kept().filter(|(name, _)| *name != log.name());
            budget = memory.usage().total;
            largest_topic = Some(other.as_ref().map_or(log.name(), |(name, _)| name).to_string());
            match other {
                Some((_, obstacle)) => obstacle,
                None => {
                    let shortfall = memory.shortfall(self.topic, self.used(log), bytes);
                    obstacle(log, groups, self.reserved, WaitFor::AllGroups, shortfall)
                }
            }
        } else {
            let shortfall = self.shortfall(log, bytes);
            obstacle(log, groups, self.reserved, WaitFor::GroupsThatHoldBack, shortfall)
        };
        Error::Full {
            topic: log.name().to_string(),
            group: group.map(String::from),
            budget,
            largest_topic,
            is_compacted: log.spec().is_compacted,
            of,
        }
    }

    fn used(&self, log: &TopicLog) -> usize {
        log.holdings().bytes() + self.reserved
    }

    /// How far the topic's own budget is from having room for `bytes`.
    fn shortfall(&self, log: &TopicLog, bytes: usize) -> usize {
        bytes.saturating_sub(self.budget.saturating_sub(self.used(log)))
    }
}
