//! When a topic's records reach its age limit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::time::later;

/// The appends to one partition within a sixteenth of the age, which expire together.
struct Period {
    due: Instant,
    partition: u32,
    /// The offset after its last record.
    end: u64,
}

/// It keeps at most 17 periods for each partition. A record is never evicted early, and at most one
/// period late.
pub(super) struct Expiry {
    age: Duration,
    /// In the order they fall due.
    periods: VecDeque<Period>,
    /// How many periods have been removed from the front.
    expired: usize,
    /// Each partition's latest period, counted from the first that there ever was.
    latest: Vec<Option<usize>>,
}

impl Expiry {
    pub fn new(age: Duration, partitions: u32) -> Self {
        Self { age, periods: VecDeque::new(), expired: 0, latest: vec![None; partitions as usize] }
    }

    /// Notes an append that brings the partition to `end`. Returns whether it begins a period.
    pub fn note_append(&mut self, partition: u32, end: u64, now: Instant) -> bool {
        let (expires, latest) = (later(now, self.age), &mut self.latest[partition as usize]);
        let period = latest.and_then(|nth| self.periods.get_mut(nth.checked_sub(self.expired)?));
        if let Some(period) = period.filter(|period| period.due >= expires) {
            period.end = end;
            return false;
        }
        *latest = Some(self.expired + self.periods.len());
        self.periods.push_back(Period { due: later(expires, self.age / 16), partition, end });
        true
    }

    /// A partition whose records have expired, and the offset below which they have.
    pub fn expire_next(&mut self, now: Instant) -> Option<(u32, u64)> {
        let period = self.periods.pop_front_if(|first| first.due <= now)?;
        self.expired += 1;
        Some((period.partition, period.end))
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.periods.front().map(|period| period.due)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn a_record_goes_no_sooner_than_its_age_and_at_most_a_sixteenth_later(
            appends in prop::collection::vec((0..3u32, 0..30u64), 1..200),
        ) {
            let age = Duration::from_secs(160);
            let (mut expiry, mut now) = (Expiry::new(age, 3), Instant::now());
            let (mut appended, mut earliest) = ([const { Vec::new() }; 3], [0; 3]);
            for (partition, seconds) in appends {
                now += Duration::from_secs(seconds);
                while let Some((partition, below)) = expiry.expire_next(now) {
                    earliest[partition as usize] = below as usize;
                }
                for (times, earliest) in appended.iter().zip(earliest) {
                    let (gone, held) = times.split_at(earliest);
                    prop_assert!(gone.iter().all(|&time| now - time >= age));
                    prop_assert!(held.iter().all(|&time| now - time < age + age / 16));
                }
                appended[partition as usize].push(now);
                expiry.note_append(partition, appended[partition as usize].len() as u64, now);
                prop_assert!(expiry.periods.len() <= 3 * 17);
            }
        }
    }
}
