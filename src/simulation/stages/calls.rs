//! The calls that run now. A letter never runs beside a record of its partition, nor beside another
//! letter of its key.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::plan::{Stage, StagePlan};
use crate::simulation::fact::Member;
use crate::simulation::lease_checks::{Checked, require};

/// Calls are numbered in the order in which they begin.
pub(super) type CallNumber = u32;

#[derive(Debug)]
pub(super) struct Call {
    pub stage: Stage,
    pub member: Member,
    pub partition: u32,
    /// That of its first record. A stage with concurrency takes no batches.
    pub key: u8,
    pub is_redriven: bool,
}

impl Call {
    fn may_run_beside(&self, other: &Self, plan: &StagePlan) -> bool {
        let shares_partition = self.partition == other.partition;
        match (self.is_redriven, other.is_redriven) {
            (true, true) if shares_partition => plan.concurrency > 1 && self.key != other.key,
            (true, true) => plan.redrives_side_by_side(),
            (true, false) | (false, true) => !shares_partition,
            (false, false) => !shares_partition || (plan.concurrency > 1 && self.key != other.key),
        }
    }
}

#[derive(Default)]
pub(super) struct Calls {
    running: BTreeMap<CallNumber, Call>,
    /// When a call that still ran gave way to one of another member. A partition that is taken from
    /// its owner moves in the instant that the owner's calls are cancelled, in either order.
    overtaken: BTreeMap<CallNumber, Instant>,
    last_number: CallNumber,
}

impl Calls {
    pub fn next_number(&mut self) -> CallNumber {
        self.last_number += 1;
        self.last_number
    }

    pub fn begin(&mut self, number: CallNumber, call: Call, plan: &StagePlan) -> Checked {
        for (&other_number, other) in &self.running {
            if other.stage == call.stage && !call.may_run_beside(other, plan) {
                require!(other.member != call.member, "{call:?} began beside {other:?}");
                self.overtaken.entry(other_number).or_insert_with(Instant::now);
            }
        }
        self.running.insert(number, call);
        Ok(())
    }

    pub fn end(&mut self, number: CallNumber) -> Checked {
        let call = self.running.remove(&number);
        let is_in_time = self.overtaken.remove(&number).is_none_or(|at| at == Instant::now());
        require!(is_in_time, "{call:?} ran on beside a call of another member");
        Ok(())
    }
}
