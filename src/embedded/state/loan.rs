//! What a topic holds beyond the broker's total, for commits that nothing else would make room for.
//!
//! A loan takes none of the headroom, so those who must pay it back can still write.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::time::{Now, later};

/// After a commit has waited in vain, the next ones borrow at once for this long. Or else a backlog
/// would drain by one call for each wait.
const OPEN_FOR: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Loan {
    bytes: usize,
    /// What the topic used in all at the last look.
    last_used: usize,
    open_until: Option<Instant>,
}

impl Loan {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_open(&self, now: &Now) -> bool {
        self.open_until.is_some_and(|until| now.get() < until)
    }

    pub fn open(&mut self, now: &Now) {
        self.open_until = Some(later(now.get(), OPEN_FOR));
    }

    /// `used` is what the topic uses before it stores these bytes.
    pub fn take(&mut self, bytes: usize, used: usize) {
        self.repay(used);
        self.bytes += bytes;
        self.last_used += bytes;
    }

    /// From now on its bytes count against the total.
    pub fn end(&mut self) {
        self.bytes = 0;
    }

    /// Whatever the topic has freed goes to the loan first.
    pub fn repay(&mut self, used: usize) {
        self.bytes = self.bytes.saturating_sub(self.last_used.saturating_sub(used)).min(used);
        self.last_used = used;
    }
}
