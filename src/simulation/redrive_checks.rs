//! The checks on redrives: letters run side by side only as records would, only dead letters are
//! redriven, and in the end all of them.

use std::collections::BTreeSet;

use super::fact::{CallEnding, Member};
use super::lease_checks::{Checked, require};

/// A record's partition and offset.
type Origin = (u32, u64);

/// A call for one or more letters.
pub(super) struct LetterCall {
    pub member: Member,
    /// Whether its member takes several calls at once.
    pub is_concurrent: bool,
    /// That of its first letter. A member that is concurrent takes no batches.
    pub key: Option<u8>,
    pub offsets: Vec<u64>,
}

#[derive(Default)]
pub(super) struct RedriveChecks {
    /// By the origin of the first letter. A record may have several letters.
    running: Vec<(Origin, LetterCall)>,
    began: BTreeSet<Origin>,
    handled: BTreeSet<Origin>,
}

impl RedriveChecks {
    pub fn begin(&mut self, partition: u32, call: LetterCall) -> Checked {
        let first = (partition, call.offsets[0]);
        for (origin, other) in &self.running {
            let shares_key = origin.0 == partition && call.key.is_some() && call.key == other.key;
            let may_overlap = call.is_concurrent && other.is_concurrent && !shares_key;
            require!(may_overlap, "the letters of {origin:?} and {first:?} run at once");
        }
        self.began.extend(call.offsets.iter().map(|&offset| (partition, offset)));
        self.running.push((first, call));
        Ok(())
    }

    pub fn end(&mut self, first: Origin, ending: CallEnding) {
        let ended = self.running.extract_if(.., |(origin, _)| *origin == first).next();
        if let Some((_, call)) = ended.filter(|_| ending == CallEnding::Ack) {
            self.handled.extend(call.offsets.iter().map(|&offset| (first.0, offset)));
        }
    }

    pub fn is_running(&self, member: Member, partition: u32) -> bool {
        self.running.iter().any(|(origin, call)| origin.0 == partition && call.member == member)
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
