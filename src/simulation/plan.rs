//! What a seed fixes for its whole run. Each fault is off in some runs, so that one cannot always
//! hide another.

use std::time::Duration;

pub(super) const TOPIC: &str = "orders";
pub(super) const GROUP: &str = "billing";
pub(super) const DEAD_LETTERS: &str = "orders.billing.dlq";

/// The most that a consumer may hold of one partition, counted from its first unfinished record.
pub(super) const WINDOW: usize = 4096;

/// What becomes of a run's dead letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Letters {
    Purged,
    /// Until the next purge, the full topic stalls whoever has a letter for it.
    PurgedFromSmallTopic,
    Redriven,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Plan {
    pub partitions: u32,
    pub keys: u8,
    pub steps: u32,
    pub budget: usize,
    /// The broker's total. It always leaves room for some dead letters.
    pub memory: Option<usize>,
    pub max_age: Option<Duration>,
    pub is_feed: bool,
    pub holds_back: bool,
    pub letters: Letters,
    /// Whether it starts with more than a window of records, the first of which is slow to succeed.
    pub is_flood: bool,
    pub has_seeks: bool,
    /// Whether members and handlers may ask for waits, and records have timestamps of their own.
    pub is_paced: bool,
    /// Set if the broker is shut down in the middle of the faults: the time it is given.
    pub shutdown: Option<Duration>,
    /// The percentage of handler calls that fail.
    pub failures: u8,
    /// The percentage of messages that are delayed.
    pub delays: u8,
}

impl Plan {
    pub fn draw() -> Self {
        let is_flood = chance(1);
        let budget = if is_flood { 1 << 20 } else { pick([600, 2000, 1 << 20]) };
        let letters = pick([Letters::Purged, Letters::PurgedFromSmallTopic, Letters::Redriven]);
        Self {
            partitions: fastrand::u32(1..=4),
            keys: pick([1, 3, 10]),
            steps: fastrand::u32(20..80),
            budget,
            memory: (letters != Letters::Redriven && chance(30)).then_some(budget + 800),
            max_age: chance(20).then(|| Duration::from_millis(pick([30, 300, 3000]))),
            is_feed: chance(25),
            holds_back: chance(80),
            letters,
            is_flood,
            has_seeks: chance(60),
            is_paced: chance(50),
            shutdown: chance(20).then(|| Duration::from_millis(pick([0, 50, 3000, 60_000]))),
            failures: pick([0, 5, 20, 50]),
            delays: pick([0, 10, 50]),
        }
    }

    /// Whether records may be evicted for their room before the group has read them.
    pub fn is_lossy(&self) -> bool {
        self.is_feed || !self.holds_back
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HandlerKind {
    Closure,
    /// An actor that finishes one delivery before it takes the next.
    SerialActor,
    ConcurrentActor,
}

/// One consumer's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct MemberPlan {
    pub handler: HandlerKind,
    pub concurrency: usize,
    pub batch_size: usize,
    pub attempts: u32,
    pub then_stop: bool,
    pub skips_to_end: bool,
    pub timeout: Duration,
    pub handover: Duration,
    pub delay: Duration,
    pub rate: Option<(u32, Duration)>,
    pub linger: Option<Duration>,
}

impl MemberPlan {
    pub fn draw(plan: &Plan) -> Self {
        let (millis, is_set) = (Duration::from_millis, || plan.is_paced && chance(50));
        let several = fastrand::usize(2..=8);
        let (concurrency, batch_size) = pick([(1, 1), (several, 1), (1, several)]);
        let actor = pick([HandlerKind::SerialActor, HandlerKind::ConcurrentActor]);
        Self {
            handler: if batch_size == 1 && chance(40) { actor } else { HandlerKind::Closure },
            concurrency,
            batch_size,
            attempts: fastrand::u32(1..=4),
            then_stop: chance(8),
            skips_to_end: chance(15),
            timeout: Duration::from_millis(pick([100, 500])),
            handover: Duration::from_millis(pick([0, 10, 100, 2000])),
            delay: (is_set().then(|| millis(pick([1, 30, 300, 2000]))))
                .filter(|&delay| plan.max_age.is_none_or(|age| delay < age))
                .unwrap_or_default(),
            rate: is_set().then(|| pick([(1, millis(20)), (3, millis(100)), (10, millis(500))])),
            linger: (batch_size > 1 && is_set()).then(|| millis(pick([5, 100, 1000]))),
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
