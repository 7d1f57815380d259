//! Which of two records in different partitions was stored later, as far as that can be told.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

/// How far a publisher's clock may be ahead of ours, and its timestamps still be believed.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The greater is taken to be the later. Among records of one millisecond this is the order of
/// records that went to each partition in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// Its timestamp, or a later one that lies before it in its partition.
    pub time: SystemTime,
    /// How many offsets after it have that time too.
    depth: Reverse<u64>,
    offset: u64,
}

impl Rank {
    /// `above` is of the next record in the partition.
    pub fn new(time: SystemTime, offset: u64, above: Option<Self>) -> Self {
        let same_time = above.filter(|above| above.time == time);
        let depth = same_time.map_or(0, |above| above.depth.0 + (above.offset - offset));
        Self { time, depth: Reverse(depth), offset }
    }
}

/// Timestamps that are known to lie in one partition. No record after one was stored before it.
#[derive(Debug, Clone)]
pub(super) struct Landmarks {
    /// Both the offsets and the times rise.
    known: Vec<(u64, SystemTime)>,
    /// A timestamp after this says nothing of when anything was stored.
    horizon: SystemTime,
}

impl Landmarks {
    pub fn new(now: SystemTime) -> Self {
        Self { known: Vec::new(), horizon: now + CLOCK_SKEW }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn set(&mut self, mut timestamps: Vec<(u64, SystemTime)>) {
        timestamps.retain(|&(_, time)| time <= self.horizon);
        timestamps.sort_unstable();
        timestamps.dedup_by(|next, kept| next.1 <= kept.1);
        self.known = timestamps;
    }

    /// The time of each of some neighbouring records, given oldest first by offset and timestamp.
    pub fn times(&self, records: impl Iterator<Item = (u64, SystemTime)>) -> Vec<SystemTime> {
        let mut latest = None;
        let time_of = |(offset, timestamp): (u64, SystemTime)| {
            let passed = &self.known[..self.known.partition_point(|&(at, _)| at <= offset)];
            let own = Some(timestamp).filter(|&time| time <= self.horizon);
            latest = latest.max(own).max(passed.last().map(|&(_, time)| time));
            latest.unwrap_or(timestamp)
        };
        records.map(time_of).collect()
    }
}
