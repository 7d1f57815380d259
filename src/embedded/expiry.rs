//! When a partition's records reach the topic's age limit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::time::later;

/// Appends are grouped into periods of a sixteenth of the age, so this takes constant memory.
/// A record is never evicted early, and at most one period late.
pub(super) struct Expiry {
    age: Duration,
    /// When each period expires, and the offset after its last record.
    periods: VecDeque<(Instant, u64)>,
}

impl Expiry {
    pub fn new(age: Duration) -> Self {
        Self { age, periods: VecDeque::new() }
    }

    pub fn appended(&mut self, end: u64, now: Instant) {
        let expires = later(now, self.age);
        match self.periods.back_mut() {
            Some(period) if period.0 >= expires => period.1 = end,
            _ => self.periods.push_back((later(expires, self.age / 16), end)),
        }
    }

    /// The offset below which records have just expired.
    pub fn expire(&mut self, now: Instant) -> Option<u64> {
        let due = self.periods.partition_point(|period| period.0 <= now);
        self.periods.drain(..due).next_back().map(|period| period.1)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.periods.front().map(|period| period.0)
    }
}
