//! The checks within one lease: order, bounds, and how far its commit may go. They rest on what
//! was fetched and what the handler did, never on the consumer's own reckoning.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::fact::{CallEnding, Delivered};
use super::plan::{HandlerKind, MemberPlan, WINDOW};
use crate::model::gap::Place;
use crate::model::position::Bounds;

/// `Err` says which guarantee was broken.
pub(super) type Checked = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($violation:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($violation)+));
        }
    };
}
pub(super) use require;

/// Records of one scope must finish in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OrderScope {
    Partition,
    Key(u8),
    Alone(u64),
}

pub(super) struct LeaseChecks {
    member_plan: MemberPlan,
    /// The next offset to fetch.
    next: u64,
    /// Every record from the first unfinished one on.
    window: BTreeMap<u64, OrderScope>,
    unfinished: BTreeSet<(OrderScope, u64)>,
    /// The offsets and attempt of each running call, by its first offset.
    calls: BTreeMap<u64, (Vec<u64>, u32)>,
    /// Records that have failed for good. A commit may pass them once their letters are stored.
    pub given_up: BTreeSet<u64>,
    /// Those of them that may be tried again after all: an actor died or hung over each, and the
    /// consumer blames a record for that only if it was alone.
    suspects: BTreeMap<u64, OrderScope>,
    pub gaps: Vec<Range<u64>>,
    /// The gap that came with the lease.
    inherited: Option<Range<u64>>,
    /// The gaps that no delivery has told yet.
    untold: Vec<Range<u64>>,
}

impl LeaseChecks {
    pub fn new(member_plan: MemberPlan, place: Place) -> Self {
        Self {
            member_plan,
            next: place.offset,
            window: BTreeMap::new(),
            unfinished: BTreeSet::new(),
            calls: BTreeMap::new(),
            given_up: BTreeSet::new(),
            suspects: BTreeMap::new(),
            gaps: Vec::new(),
            inherited: place.untold.offsets(),
            untold: Vec::from_iter(place.untold.offsets()),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn first_unfinished(&self) -> u64 {
        self.window.keys().next().copied().unwrap_or(self.next)
    }

    pub fn ask_fetch(&self, offset: u64, max: usize) -> Checked {
        require!(offset == self.next, "a fetch from {offset} should be from {}", self.next);
        let held = self.window.len();
        require!(held + max <= WINDOW, "a fetch of {max} with {held} held overfills the window");
        Ok(())
    }

    pub fn fetch(&mut self, records: &[(u64, Option<u8>)]) -> Checked {
        for &(offset, key) in records {
            require!(offset == self.next, "the log gave {offset} in place of {}", self.next);
            let scope = match self.member_plan.concurrency {
                1 => OrderScope::Partition,
                _ => key.map_or(OrderScope::Alone(offset), OrderScope::Key),
            };
            self.window.insert(offset, scope);
            self.unfinished.insert((scope, offset));
            self.next += 1;
        }
        require!(self.window.len() <= WINDOW, "{} records are held", self.window.len());
        Ok(())
    }

    pub fn skip(&mut self, bounds: Bounds) -> Checked {
        require!(self.next < bounds.earliest, "{} was refused by a log of {bounds:?}", self.next);
        let to = if self.member_plan.skips_to_end { bounds.end } else { bounds.earliest };
        match self.gaps.last_mut() {
            Some(gap) if gap.end == self.next => gap.end = to,
            _ => self.gaps.push(self.next..to),
        }
        self.untold.push(self.next..to);
        self.next = to;
        Ok(())
    }

    pub fn begin(&mut self, delivered: &[Delivered], attempt: u32) -> Checked {
        let first = delivered[0].offset;
        let offsets = delivered.iter().map(|delivered| delivered.offset).collect();
        require!(self.calls.insert(first, (offsets, attempt)).is_none(), "{first} runs twice");
        let MemberPlan { concurrency, batch_size, attempts, .. } = self.member_plan;
        require!(self.calls.len() <= concurrency, "over {concurrency} calls run at once");
        require!(delivered.len() <= batch_size, "a batch is larger than {batch_size}");
        require!(attempt <= attempts, "{first} got attempt {attempt} of {attempts}");

        if let Some(scope) = self.suspects.remove(&first).filter(|_| self.given_up.remove(&first)) {
            self.window.insert(first, scope);
            self.unfinished.insert((scope, first));
        }
        let scope =
            self.window.get(&first).filter(|&&scope| self.unfinished.contains(&(scope, first)));
        let &scope = scope.ok_or_else(|| format!("{first} is finished already, or not fetched"))?;
        self.suspects.retain(|_, other| *other != scope);
        let mut due = self.unfinished.range((scope, 0)..=(scope, u64::MAX)).map(|(_, due)| *due);
        for Delivered { offset, .. } in delivered {
            let due = due.next().ok_or_else(|| format!("{offset} was not fetched"))?;
            require!(due == *offset, "order is broken: {offset} began before {due} had finished");
        }
        delivered.iter().try_for_each(|it| self.check_gap(it.offset, it.gap.clone()))
    }

    /// A delivery tells only of real gaps. One that is next to finish tells all that lie before it,
    /// unless another has.
    fn check_gap(&mut self, offset: u64, told: Option<Range<u64>>) -> Checked {
        if let Some(told) = &told {
            let mut known = self.gaps.iter().chain(&self.inherited);
            let is_real = known.clone().any(|gap| gap.contains(&told.start))
                && known.any(|gap| gap.contains(&(told.end - 1)));
            require!(is_real && told.end <= offset, "{offset} tells of {told:?}, which is no gap");
            self.untold.retain(|gap| gap.start < told.start || gap.end > told.end);
        }
        let is_next = offset == self.first_unfinished() || self.member_plan.concurrency == 1;
        let missed = self.untold.iter().find(|gap| is_next && gap.end <= offset);
        require!(missed.is_none(), "{offset} tells of {told:?}, and not of {missed:?}");
        Ok(())
    }

    /// Returns the offsets that the call acknowledged.
    pub fn end(&mut self, first: u64, ending: CallEnding) -> Vec<u64> {
        let Some((offsets, attempt)) = self.calls.remove(&first) else { return Vec::new() };
        let is_final = match ending {
            CallEnding::Ack => {
                offsets.iter().for_each(|&offset| self.finish(offset));
                return offsets;
            }
            CallEnding::Reject => true,
            CallEnding::Unavailable | CallEnding::Interrupted => false,
            CallEnding::Retry | CallEnding::Panic | CallEnding::Hang => {
                attempt == self.member_plan.attempts
            }
        };
        if is_final && offsets.len() == 1 && !self.member_plan.then_stop {
            if self.member_plan.handler != HandlerKind::Closure
                && matches!(ending, CallEnding::Panic | CallEnding::Hang)
            {
                self.suspects.extend(self.window.get(&first).map(|&scope| (first, scope)));
            }
            self.given_up.insert(first);
            self.finish(first);
        }
        Vec::new()
    }

    fn finish(&mut self, offset: u64) {
        if let Some(&scope) = self.window.get(&offset) {
            self.unfinished.remove(&(scope, offset));
        }
        while let Some((&offset, &scope)) = self.window.first_key_value()
            && !self.unfinished.contains(&(scope, offset))
        {
            self.window.pop_first();
        }
    }
}
