//! Keeps fetched records back until they are due, and lets them go in offset order.
//! It holds one fetch and needs one timer, however many records wait in the log behind it.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::model::chunk::{Run, Runs};
use crate::model::time::{Millis, from_millis, later};

/// Every record below `end` was in the log at this time, whatever its timestamp claims.
#[derive(Clone, Copy)]
struct Sighting {
    end: u64,
    at: Instant,
}

/// The records that have been let go.
pub(in crate::consumer) struct Released {
    pub runs: Runs,
    /// The offset after them.
    pub next: u64,
    /// When the next record is due, if that is what holds it back.
    pub due: Option<Instant>,
}

pub(in crate::consumer) struct Delay {
    length: Duration,
    held: VecDeque<Run>,
    /// Where the fetch that is held goes on.
    next: u64,
    /// The sighting that covers the first record held, and that of the last fetch.
    sightings: Option<(Sighting, Sighting)>,
}

impl Delay {
    pub fn new(length: Duration) -> Self {
        Self { length, held: VecDeque::new(), next: 0, sightings: None }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        !self.length.is_zero()
    }

    /// The offset and the timestamp of the first record that it holds.
    pub fn first(&self) -> Option<(u64, Millis)> {
        let run = self.held.front()?;
        Some((run.offset(), run.parts().next()?.timestamp.unwrap_or(0)))
    }

    /// Takes a fetch that goes on at `next`, from a log that ends at `end`.
    pub fn hold(&mut self, runs: Runs, next: u64, end: u64, now: Instant) {
        let latest = Sighting { end: end.max(next), at: now };
        self.sightings = Some((self.sightings.map_or(latest, |both| both.0), latest));
        self.held.extend(runs.into_iter().filter(|run| !run.is_empty()));
        self.next = next;
    }

    /// Lets records go for as long as they are due and `is_in_turn` takes their offsets and timestamps.
    pub fn release(
        &mut self,
        now: Instant,
        wall_clock: SystemTime,
        is_in_turn: impl Fn(u64, Millis) -> bool,
    ) -> Released {
        let mut runs = Runs::new();
        while let Some(mut run) = self.held.pop_front() {
            let stamps = run.parts().map(|record| record.timestamp.unwrap_or(0));
            let kept = (run.offset()..).zip(stamps).find_map(|(offset, stamp)| {
                if !is_in_turn(offset, stamp) {
                    return Some((offset, None));
                }
                let left = self.time_left(offset, stamp, now, wall_clock);
                (!left.is_zero()).then(|| (offset, Some(later(now, left))))
            });
            let Some((next, due)) = kept else {
                runs.push(run);
                continue;
            };
            let (count, mut rest) = ((next - run.offset()) as usize, run.clone());
            run.truncate(count);
            rest.advance(count);
            runs.extend((count > 0).then_some(run));
            self.held.push_front(rest);
            return Released { runs, next, due };
        }
        Released { runs, next: self.next, due: None }
    }

    fn time_left(
        &mut self,
        offset: u64,
        stamp: Millis,
        now: Instant,
        wall_clock: SystemTime,
    ) -> Duration {
        if !self.is_on() {
            return Duration::ZERO;
        }
        // A timestamp is rounded down, so the record may be up to a millisecond younger.
        let age =
            wall_clock.duration_since(from_millis(stamp.saturating_add(1))).unwrap_or_default();
        self.length.saturating_sub(age.max(self.time_in_sight(offset, now)))
    }

    /// Bounds the wait for a timestamp in the future: all that were seen together wait together.
    fn time_in_sight(&mut self, offset: u64, now: Instant) -> Duration {
        let Some((first, latest)) = &mut self.sightings else { return Duration::ZERO };
        if offset >= first.end {
            *first = *latest;
        }
        now - first.at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::chunk::{Chunk, RecordParts};

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn stamped(offset: u64, stamps: &[i64]) -> Runs {
        let record =
            |it: &i64| RecordParts { timestamp: Some(it * 1000 - 1), ..Default::default() };
        [Run::new(Chunk::of(stamps.iter().map(record)), offset)].into()
    }

    #[test]
    fn a_record_that_is_not_due_holds_back_older_ones_behind_it() {
        let (mut delay, start) = (Delay::new(seconds(10)), Instant::now());
        delay.hold(stamped(0, &[80, 95, 50, 100]), 9, 9, start);
        let mut at = |second| {
            let Released { runs, next, due } = delay.release(
                start + seconds(second),
                from_millis(0) + seconds(100 + second),
                |_, _| true,
            );
            (runs.iter().map(Run::len).sum::<usize>(), next, due.map(|due| due - start))
        };
        assert_eq!(at(0), (1, 1, Some(seconds(5))));
        assert_eq!(at(5), (2, 3, Some(seconds(10))));
        assert_eq!(at(10), (1, 9, None));
    }

    #[test]
    fn future_timestamps_that_were_in_the_log_together_wait_once() {
        let (mut delay, start) = (Delay::new(seconds(10)), Instant::now());
        let (then, wall_clock) = (start + seconds(10), from_millis(0));
        delay.hold(stamped(0, &[900]), 1, 2, start);
        assert_eq!(delay.release(start, wall_clock, |_, _| true).next, 0);
        assert_eq!(delay.release(then, wall_clock, |_, _| true).next, 1);
        delay.hold(stamped(1, &[900, 900]), 3, 3, then);
        let Released { next, due, .. } = delay.release(then, wall_clock, |_, _| true);
        assert_eq!((next, due), (2, Some(then + seconds(10))));
    }
}
