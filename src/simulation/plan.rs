//! What a seed fixes for its whole run. Each fault is off in some runs, so that one cannot always
//! hide another.

use std::time::Duration;

pub(super) const TOPIC: &str = "orders";
pub(super) const GROUP: &str = "billing";
pub(super) const DEAD_LETTERS: &str = "orders.billing.dlq";

/// The most that a consumer may hold of one partition, counted from its first unfinished record.
pub(super) const WINDOW: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) struct Plan {
    pub partitions: u32,
    pub keys: u8,
    pub steps: u32,
    pub budget: usize,
    pub is_feed: bool,
    pub holds_back: bool,
    pub has_small_dead_letter_topic: bool,
    /// Whether it starts with more than a window of records, the first of which is slow to succeed.
    pub is_flood: bool,
    pub has_seeks: bool,
    /// The percentage of handler calls that fail.
    pub failures: u8,
    /// The percentage of messages that are delayed.
    pub delays: u8,
}

impl Plan {
    pub fn draw() -> Self {
        let is_flood = chance(1);
        Self {
            partitions: fastrand::u32(1..=4),
            keys: pick([1, 3, 10]),
            steps: fastrand::u32(20..80),
            budget: if is_flood { 1 << 20 } else { pick([600, 2000, 1 << 20]) },
            is_feed: chance(25),
            holds_back: chance(80),
            has_small_dead_letter_topic: chance(25),
            is_flood,
            has_seeks: chance(60),
            failures: pick([0, 5, 20, 50]),
            delays: pick([0, 10, 50]),
        }
    }

    /// Whether records may be evicted before the group has read them.
    pub fn is_lossy(&self) -> bool {
        self.is_feed || !self.holds_back
    }
}

/// One consumer's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct MemberPlan {
    pub concurrency: usize,
    pub batch_size: usize,
    pub attempts: u32,
    pub then_stop: bool,
    pub skips_to_end: bool,
    pub timeout: Duration,
    pub handover: Duration,
}

impl MemberPlan {
    pub fn draw() -> Self {
        let several = fastrand::usize(2..=8);
        let (concurrency, batch_size) = pick([(1, 1), (several, 1), (1, several)]);
        Self {
            concurrency,
            batch_size,
            attempts: fastrand::u32(1..=4),
            then_stop: chance(8),
            skips_to_end: chance(15),
            timeout: Duration::from_millis(pick([100, 500])),
            handover: Duration::from_millis(pick([0, 10, 100, 2000])),
        }
    }
}

pub(super) fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}

pub(super) fn pick<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[fastrand::usize(..N)]
}

/// Mostly short, so that many things fall on the same instant.
pub(super) fn a_while(longest_millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=pick([2, 20, longest_millis])))
}
