//! What became of each record, and whether `WhenCommitted` told the truth about it.
//!
//! The truth is taken from what handlers did and what topics hold, never from a commit. An output
//! names the record and the call that made it. So a transform has handled a record if its outputs
//! are stored, and a plain handler if it has acknowledged it.

use std::collections::BTreeMap;

use super::calls::CallNumber;
use super::plan::{Plan, Stage, StagePlan};
use crate::simulation::lease_checks::{Checked, require};
use crate::{MessageId, NotHandled};

/// How many stretches of unhandled offsets a commit remembers for a partition.
const REMEMBERED_STRETCHES: usize = 64;

/// What `WhenCommitted` said.
pub(super) type Answer = Result<(), NotHandled>;

/// Where a record is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spot {
    pub stage: Stage,
    pub id: MessageId,
}

#[derive(Debug, Default)]
pub(super) struct Fate {
    /// How many calls it has been in.
    calls: u32,
    acknowledged_by: Vec<CallNumber>,
    /// Whether its last call was for its letter, and succeeded.
    was_last_redriven_well: bool,
    has_failed: bool,
    has_had_letter: bool,
    /// The call that made its output in each target.
    outputs: BTreeMap<Stage, CallNumber>,
    pub may_be_purged: bool,
    /// Whether its letter was handled, and a `Redrive` has replied since.
    is_mended: bool,
    /// Whether it was ever said to be evicted or skipped, which is for good.
    is_told_passed_over: bool,
    is_told_unknown: bool,
}

impl Fate {
    pub fn is_handled(&self, plan: &StagePlan) -> bool {
        match plan.is_transform() {
            true => self.outputs.len() == plan.targets.len(),
            false => !self.acknowledged_by.is_empty(),
        }
    }

    pub fn has_had_letter(&self) -> bool {
        self.has_had_letter
    }

    pub fn is_mended(&self) -> bool {
        self.is_mended
    }
}

#[derive(Default)]
pub(super) struct Fates {
    fates: BTreeMap<Spot, Fate>,
    /// The record that each call of a transform had in each place of its batch.
    inputs: BTreeMap<CallNumber, Vec<Spot>>,
    /// For each partition of the first topic, how far the group may have been moved.
    pub skipped_to: BTreeMap<u32, u64>,
}

impl Fates {
    pub fn of(&mut self, spot: Spot) -> &mut Fate {
        self.fates.entry(spot).or_default()
    }

    pub fn spots(&self) -> impl ExactSizeIterator<Item = Spot> {
        self.fates.keys().copied()
    }

    /// Notes a record that the call made of the `nth` record in its batch.
    pub fn see_output(&mut self, spot: Spot, call: CallNumber, nth: usize) -> Checked {
        if self.fates.contains_key(&spot) {
            return Ok(());
        }
        self.of(spot);
        let input = self.inputs[&call][nth];
        let fate = self.of(input);
        require!(fate.acknowledged_by.contains(&call), "{spot:?} is from a call that failed");
        let is_first = fate.outputs.insert(spot.stage, call).is_none();
        require!(is_first, "{spot:?} is a second output of {input:?}");
        let is_one_call = fate.outputs.values().all(|&other| other == call);
        require!(is_one_call, "the outputs of {input:?} are from different calls");
        Ok(())
    }

    pub fn see_letter(&mut self, spot: Spot) -> Checked {
        let fate = self.of(spot);
        fate.has_had_letter = true;
        require!(fate.has_failed, "{spot:?} is a dead letter, and no call of it has failed");
        Ok(())
    }

    pub fn begin_call(&mut self, call: CallNumber, batch: &[Spot]) -> Checked {
        self.inputs.insert(call, batch.to_vec());
        for &spot in batch {
            let fate = self.of(spot);
            fate.calls += 1;
            (fate.was_last_redriven_well, fate.is_mended) = (false, false);
            require!(fate.outputs.is_empty(), "{spot:?} ran again after its outputs were stored");
        }
        Ok(())
    }

    pub fn acknowledge(&mut self, call: CallNumber, is_redriven: bool) {
        for spot in &self.inputs[&call] {
            let fate = self.fates.entry(*spot).or_default();
            fate.acknowledged_by.push(call);
            fate.was_last_redriven_well = is_redriven;
        }
    }

    pub fn fail_call(&mut self, call: CallNumber) {
        for spot in &self.inputs[&call] {
            self.fates.entry(*spot).or_default().has_failed = true;
        }
    }

    /// The records whose letters have just been handled, each with its count of calls.
    pub fn redriven_well(&self, stage: Stage) -> Vec<(Spot, u32)> {
        let fates = self.fates.iter().filter(|(spot, _)| spot.stage == stage);
        let redriven = fates.filter(|(_, fate)| fate.was_last_redriven_well);
        redriven.map(|(spot, fate)| (*spot, fate.calls)).collect()
    }

    /// For one of [those](Self::redriven_well) that has no letter left.
    pub fn mend(&mut self, spot: Spot, calls: u32) {
        let fate = self.of(spot);
        fate.is_mended |= fate.calls == calls && !fate.may_be_purged;
    }

    /// `was_mended` is as it was when the question was asked.
    pub fn check_answer(
        &mut self,
        plan: &Plan,
        spot: Spot,
        was_mended: bool,
        answer: Answer,
    ) -> Checked {
        let is_first = spot.stage == 0;
        let may_be_skipped =
            is_first && self.skipped_to.get(&spot.id.partition()) > Some(&spot.id.offset());
        let fate = self.of(spot);
        let is_true = match answer {
            Ok(()) => fate.is_handled(&plan.stages[spot.stage]),
            Err(NotHandled::DeadLetter) => fate.has_had_letter && !(was_mended && fate.is_mended),
            Err(NotHandled::Evicted) => is_first && plan.loss.is_some(),
            Err(NotHandled::Skipped) => may_be_skipped,
            // Only the end of the run shows how many stretches there were.
            Err(NotHandled::Unknown) => true,
            Err(_) => false,
        };
        require!(is_true, "WhenCommitted said {answer:?} of {spot:?}, which has {fate:?}");
        fate.is_told_passed_over |=
            matches!(answer, Err(NotHandled::Evicted | NotHandled::Skipped));
        fate.is_told_unknown |= answer == Err(NotHandled::Unknown);
        Ok(())
    }

    /// Checks a run that has drained, in which every record has been asked about, and no letter is
    /// left. `stored` is how many records each topic has ever taken.
    pub fn check_end(&self, plan: &Plan, stored: &[u64]) -> Checked {
        for (stage, &stored) in stored.iter().enumerate() {
            let known = self.spots().filter(|spot| spot.stage == stage).count() as u64;
            require!(known == stored, "stage {stage} has {stored} records, and {known} were seen");
        }
        for (spot, fate) in &self.fates {
            let is_handled = fate.is_handled(&plan.stages[spot.stage]);
            require!(is_handled || fate.outputs.is_empty(), "{spot:?} lacks an output: {fate:?}");
            if fate.is_told_passed_over {
                let was_taken_up = is_handled || fate.has_had_letter;
                require!(!was_taken_up, "{spot:?} was said to be passed over, and has {fate:?}");
            }
            if fate.is_told_unknown {
                let may_be_forgotten = self.most_stretches(plan, *spot) > REMEMBERED_STRETCHES;
                require!(may_be_forgotten, "the outcome of {spot:?} was said to be unknown");
            }
            let may_be_lost = spot.stage == 0 && (plan.loss.is_some() || plan.skips);
            let is_passed_over = fate.is_told_passed_over
                || (fate.is_told_unknown && may_be_lost && !fate.has_had_letter);
            require!(
                is_handled || fate.may_be_purged || is_passed_over,
                "{spot:?} is lost, with {fate:?}"
            );
        }
        Ok(())
    }

    /// The most stretches of unhandled offsets that the record's partition can have had.
    fn most_stretches(&self, plan: &Plan, of: Spot) -> usize {
        let is_beside =
            |spot: &Spot| spot.stage == of.stage && spot.id.partition() == of.id.partition();
        let fates = self.fates.iter().filter(|(spot, _)| is_beside(spot)).map(|(_, fate)| fate);
        fates.filter(|fate| fate.has_had_letter || !fate.is_handled(&plan.stages[of.stage])).count()
    }
}
