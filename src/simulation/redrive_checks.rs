//! The checks on redrives: one member at a time, only dead letters, and in the end all of them.

use std::collections::BTreeSet;

use super::fact::{CallEnding, Member};
use super::lease_checks::{Checked, require};

/// A record's partition and offset.
type Origin = (u32, u64);

#[derive(Default)]
pub(super) struct RedriveChecks {
    /// The member of the last redriven call, and how many of its calls are running.
    running: (Member, usize),
    began: BTreeSet<Origin>,
    handled: BTreeSet<Origin>,
}

impl RedriveChecks {
    pub fn begin(&mut self, member: Member, origin: Origin) -> Checked {
        let (last, calls) = self.running;
        self.running = (member, calls + 1);
        self.began.insert(origin);
        require!(calls == 0 || last == member, "members {last} and {member} redrive at once");
        Ok(())
    }

    pub fn end(&mut self, origin: Origin, ending: CallEnding) {
        self.running.1 -= 1;
        self.handled.extend((ending == CallEnding::Ack).then_some(origin));
    }

    /// Checks a run that has ended with a redrive in which nothing failed.
    pub fn check_all_handled(&self, letters: &[Origin]) -> Checked {
        let letters = BTreeSet::from_iter(letters.iter().copied());
        let stray = self.began.difference(&letters).next();
        require!(stray.is_none(), "{stray:?} was redriven, and has no dead letter");
        let missed = letters.difference(&self.handled).next();
        require!(missed.is_none(), "the dead letter of {missed:?} was never handled");
        Ok(())
    }
}
