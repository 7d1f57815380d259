//! Which of two records in different partitions was stored later, as far as that can be told.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use crate::model::record::Record;
use crate::model::time::{Millis, to_millis};

/// How far a publisher's clock may be ahead of ours, and its timestamps still be believed.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The greater is taken to be the later. Among records of one millisecond this is the order of
/// records that went to each partition in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// Its timestamp, or a later one that lies before it in its partition.
    pub time: Millis,
    /// How many offsets after it have that time too.
    depth: Reverse<u64>,
    pub offset: u64,
}

impl Rank {
    /// `above` is of the next record in the partition.
    pub fn new(time: Millis, offset: u64, above: Option<Self>) -> Self {
        let same_time = above.filter(|above| above.time == time);
        let depth = same_time.map_or(0, |above| above.depth.0 + (above.offset - offset));
        Self { time, depth: Reverse(depth), offset }
    }
}

/// A timestamp after this says nothing of when anything was stored.
#[derive(Debug, Clone, Copy)]
pub(super) struct Horizon(pub Millis);

impl Horizon {
    pub fn new(now: SystemTime) -> Self {
        Self(to_millis(now + CLOCK_SKEW))
    }

    /// The record's timestamp, if it is to be believed.
    pub fn time_of(self, record: &Record) -> Option<Millis> {
        Some(to_millis(record.timestamp())).filter(|&time| time <= self.0)
    }

    /// The time of each of some neighbouring records, oldest first. `latest` is the newest before them.
    pub fn times(self, records: &[Record], mut latest: Option<Millis>) -> Vec<Millis> {
        let time_of = |record: &Record| {
            latest = latest.max(self.time_of(record));
            latest.unwrap_or_else(|| to_millis(record.timestamp()))
        };
        records.iter().map(time_of).collect()
    }
}
