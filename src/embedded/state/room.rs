//! A topic's room: its own budget, its share of the broker's total, and what is reserved of both.

use super::compaction::Effort;
use super::cursors::WaitFor;
use super::demand::Demand;
use super::groups::Groups;
use super::loan::Loan;
use super::refusal::{keeps, obstacle};
use super::topic_log::TopicLog;
use crate::embedded::memory::{MemoryPool, MemoryRequest, Need, Spare, TopicId, Usage};
use crate::model::Name;
use crate::model::error::{Error, FullOf};
use crate::model::time::Now;

/// The commits of a cycle may fill a topic to this many times its budget.
const CYCLE_BUDGETS: usize = 4;

pub(super) struct Room {
    topic: TopicId,
    budget: usize,
    /// What is kept for transforms' outputs.
    reserved: usize,
    loan: Loan,
    /// Whether the pool waits for a compaction that it has asked for.
    is_compacting_for_pool: bool,
}

impl Room {
    pub fn new(topic: TopicId, budget: usize) -> Self {
        Self { topic, budget, reserved: 0, loan: Loan::default(), is_compacting_for_pool: false }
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
        let held = self.counted(log) + demand.counted_ahead();
        self.fits_budget(log, demand.of_budget())
            && memory.has_room(self.topic, held, demand.of_total())
    }

    /// What it needs of the broker's total. `None` if the topic's own budget is in its way.
    pub fn need(&self, log: &TopicLog, demand: Demand, memory: &MemoryPool) -> Option<Need> {
        let total = memory.usage().total;
        self.budget_allows(log, demand).then(|| demand.least_of_total(log, self.reserved, total))
    }

    /// Whether they fit however they are split into appends. What a topic must leave free of the
    /// total grows with each.
    pub fn fits_in_parts(&self, log: &TopicLog, bytes: usize, memory: &MemoryPool) -> bool {
        self.fits_budget(log, bytes)
            && memory.has_room(self.topic, self.counted(log) + bytes, Need::of(0))
    }

    /// Evicts what the topic's own budget calls for, and says whether `demand` now fits that and
    /// the broker's total. Even a topic that drops its oldest gives up committed records first.
    ///
    /// It may borrow for the demand, so that must then be admitted.
    pub fn make(
        &mut self,
        log: &mut TopicLog,
        demand: Demand,
        is_overdue: bool,
        now: &Now,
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
            || (self.loan.is_open(now) && self.borrow(log, demand, memory))
    }

    /// For a write that has waited in vain. Says whether it is worth another try.
    pub fn open_loan(&mut self, log: &TopicLog, demand: Demand, now: &Now) -> bool {
        let is_news = !self.loan.is_open(now) && self.may_borrow(log, demand);
        if is_news {
            self.loan.open(now);
        }
        is_news
    }

    /// Beyond its budget or the total, a topic keeps nothing for replay.
    pub fn repay(&mut self, log: &mut TopicLog, memory: &MemoryPool) {
        let over_budget = log.holdings().bytes().saturating_sub(self.budget);
        if over_budget == 0 && self.loan.bytes() == 0 {
            return;
        }
        self.loan.repay(self.used(log));
        let debts =
            [(WaitFor::GroupsThatHoldBack, over_budget), (WaitFor::AllGroups, self.loan.bytes())];
        for (wait_for, bytes) in debts {
            if bytes > 0 && log.evicts_for_room() && log.holdings().can_evict(wait_for) {
                log.evict(wait_for, bytes);
            }
        }
        self.loan.repay(self.used(log));
        if memory.can_absorb(self.topic, self.used(log)) {
            self.loan.end();
        }
    }

    /// The group that would make room for `demand` here, if it went on.
    pub fn holder(&self, log: &mut TopicLog, groups: &Groups, demand: Demand) -> Option<Name> {
        let bytes = demand.of_budget();
        let (wait_for, shortfall) = match self.shortfall(log, bytes) {
            0 => (WaitFor::AllGroups, bytes),
            shortfall => (WaitFor::GroupsThatHoldBack, shortfall),
        };
        // Room that is only reserved will be filled, and then wait for the same group.
        obstacle(log, groups, 0, wait_for, shortfall).1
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
        let bytes = self.counted(log);
        let borrowed = self.used(log) - bytes;
        Usage { bytes, borrowed, spare, keeps: keeps(log, self.reserved), ..Usage::default() }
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
        let is_beyond_loans = !memory.can_lend(self.topic, self.loan.bytes() + demand.bytes());
        let has_outgrown = demand.is_in_cycle() && (largest_topic.is_none() || is_beyond_loans);
        Error::Full {
            topic: log.name().to_string(),
            group: group.map(String::from),
            budget,
            largest_topic,
            is_compacted: log.spec().is_compacted,
            of: if has_outgrown { FullOf::GrowingCycle } else { of },
        }
    }

    fn used(&self, log: &TopicLog) -> usize {
        log.holdings().bytes() + self.reserved
    }

    /// The part of that which counts against the total.
    fn counted(&self, log: &TopicLog) -> usize {
        self.used(log).saturating_sub(self.loan.bytes())
    }

    /// While the topic's readers have a backlog they can make room themselves, unless they wait for
    /// this very commit.
    fn may_borrow(&self, log: &TopicLog, demand: Demand) -> bool {
        self.budget_allows(log, demand)
            && (demand.drains_cycle() || (demand.is_one_call() && self.is_settled(log)))
    }

    /// Whether all that it was given earlier is read, and so paid back.
    fn is_settled(&self, log: &TopicLog) -> bool {
        if log.evicts_for_room() {
            self.reserved == 0 && log.holdings().is_read_to_end()
        } else {
            // Readers free nothing here, but the inputs that the last commit has passed may have.
            self.loan.bytes() == 0 && log.holdings().backlog_bytes(1) == 0
        }
    }

    fn borrow(&mut self, log: &TopicLog, demand: Demand, memory: &MemoryPool) -> bool {
        let is_lent = self.may_borrow(log, demand)
            && memory.can_lend(self.topic, self.loan.bytes() + demand.bytes());
        if is_lent {
            self.loan.take(demand.bytes(), self.used(log));
        }
        is_lent
    }

    fn budget_allows(&self, log: &TopicLog, demand: Demand) -> bool {
        let budgets = if demand.is_in_cycle() { CYCLE_BUDGETS } else { 1 };
        demand.of_budget() <= self.budget.saturating_mul(budgets).saturating_sub(self.used(log))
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
        let held = self.counted(log) + demand.counted_ahead();
        Some(memory.shortfall(self.topic, held, self.need(log, demand, memory)?))
    }

    /// How far the topic's own budget is from having room for `bytes`.
    fn shortfall(&self, log: &TopicLog, bytes: usize) -> usize {
        bytes.saturating_sub(self.budget.saturating_sub(self.used(log)))
    }
}
