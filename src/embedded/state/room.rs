//! A topic's room: its own budget, its share of the broker's total, and what is reserved of both.

use super::compaction::Effort;
use super::cursors::WaitFor;
use super::demand::Demand;
use super::groups::Groups;
use super::refusal::{keeps, obstacle};
use super::topic_log::TopicLog;
use crate::embedded::memory::{MemoryPool, MemoryRequest, Need, Spare, TopicId, Usage};
use crate::model::error::Error;

pub(super) struct Room {
    topic: TopicId,
    budget: usize,
    /// What is kept for transforms' outputs.
    reserved: usize,
    /// Whether the pool waits for a compaction that it has asked for.
    is_compacting_for_pool: bool,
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

    /// Whether it fits with nothing evicted, and leaves the whole headroom.
    pub fn fits_easily(&self, log: &TopicLog, demand: Demand, memory: &MemoryPool) -> bool {
        let held = self.used(log) + demand.counted_ahead();
        self.fits_budget(log, demand.of_budget())
            && memory.has_room(self.topic, held, demand.of_total())
    }

    /// What it needs of the broker's total. `None` if the topic's own budget is in its way.
    pub fn need(&self, log: &TopicLog, demand: Demand, memory: &MemoryPool) -> Option<Need> {
        let total = memory.usage().total;
        self.fits_budget(log, demand.of_budget())
            .then(|| demand.least_of_total(log, self.reserved, total))
    }

    /// Whether they fit however they are split into appends. What a topic must leave free of the
    /// total grows with each.
    pub fn fits_in_parts(&self, log: &TopicLog, bytes: usize, memory: &MemoryPool) -> bool {
        self.fits_budget(log, bytes)
            && memory.has_room(self.topic, self.used(log) + bytes, Need::of(0))
    }

    /// Evicts what the topic's own budget calls for, and says whether `demand` now fits that and
    /// the broker's total. Even a topic that drops its oldest gives up committed records first.
    pub fn make(
        &self,
        log: &mut TopicLog,
        demand: Demand,
        is_overdue: bool,
        memory: &MemoryPool,
    ) -> bool {
        let bytes = demand.of_budget();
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
        self.fits_easily(log, demand, memory)
            || self.total_shortfall(log, demand, memory) == Some(0)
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

    /// The error for a write that finds no room.
    pub fn full(
        &self,
        log: &mut TopicLog,
        groups: &Groups,
        demand: Demand,
        memory: &MemoryPool,
    ) -> Error {
        let mut budget = self.budget;
        let mut largest_topic = None;
        let (of, group) = if let Some(shortfall) = self.total_shortfall(log, demand, memory) {
            let other = memory.largest_kept().filter(|(name, _)| *name != log.name());
            budget = memory.usage().total;
            largest_topic = Some(other.as_ref().map_or(log.name(), |(name, _)| name).to_string());
            match other {
                Some((_, obstacle)) => obstacle,
                None => obstacle(log, groups, self.reserved, WaitFor::AllGroups, shortfall),
            }
        } else {
            let shortfall = self.shortfall(log, demand.of_budget());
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

    fn fits_budget(&self, log: &TopicLog, bytes: usize) -> bool {
        self.shortfall(log, bytes) == 0
    }

    /// How far the total is from having room. `None` if the topic's own budget is in the way.
    fn total_shortfall(
        &self,
        log: &TopicLog,
        demand: Demand,
        memory: &MemoryPool,
    ) -> Option<usize> {
        let held = self.used(log) + demand.counted_ahead();
        Some(memory.shortfall(self.topic, held, self.need(log, demand, memory)?))
    }

    /// How far the topic's own budget is from having room for `bytes`.
    fn shortfall(&self, log: &TopicLog, bytes: usize) -> usize {
        bytes.saturating_sub(self.budget.saturating_sub(self.used(log)))
    }
}
