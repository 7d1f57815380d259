//! Timestamps, deadlines and backoff.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// Milliseconds since the Unix epoch, which is what Kafka stores.
pub(crate) type Millis = i64;

/// Longer waits are cut to this, so that no duration can overflow the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The time of one step. The clock is read on first use, since most steps do without it.
#[derive(Default)]
pub(crate) struct Now(OnceCell<Instant>);

impl Now {
    #[cfg(test)]
    pub fn at(time: Instant) -> Self {
        Self(time.into())
    }

    pub fn get(&self) -> Instant {
        *self.0.get_or_init(Instant::now)
    }
}

/// The system's time, as far ahead or behind as tokio's clock is. So it stands still while that is
/// paused, and follows the system's, corrections included, while it runs.
pub(crate) fn wall_clock() -> SystemTime {
    thread_local!(static ANCHOR: Cell<ClockAnchor> = Cell::new(ClockAnchor::read()));
    let (now, anchor) = (Instant::now().into_std(), ANCHOR.get());
    let time = anchor.time_at(now);
    if ClockAnchor::agree(time, SystemTime::now()) {
        return time;
    }
    ANCHOR.set(anchor.corrected_by(ClockAnchor::read()));
    ANCHOR.get().time_at(now)
}

/// The system's time at one moment of the monotonic clock. It is kept, since no two readings agree
/// to the nanosecond, and a paused clock would tremble.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct ClockAnchor(std::time::Instant, SystemTime);

impl ClockAnchor {
    const TOLERANCE: Duration = Duration::from_micros(50);

    /// The quickest of a few readings, since the thread may be interrupted in any one.
    fn read() -> Self {
        let read = || {
            let anchor = Self(std::time::Instant::now(), SystemTime::now());
            (anchor.0.elapsed(), anchor)
        };
        [read(), read()].into_iter().fold(read(), |a, b| if a.0 <= b.0 { a } else { b }).1
    }

    fn time_at(&self, moment: std::time::Instant) -> SystemTime {
        let time = match moment.checked_duration_since(self.0) {
            Some(ahead) => self.1.checked_add(ahead),
            None => self.1.checked_sub(self.0 - moment),
        };
        time.unwrap_or(self.1)
    }

    fn agree(one: SystemTime, other: SystemTime) -> bool {
        other.duration_since(one).unwrap_or_else(|it| it.duration()) < Self::TOLERANCE
    }

    fn corrected_by(self, fresh: Self) -> Self {
        if Self::agree(self.time_at(fresh.0), fresh.1) { self } else { fresh }
    }
}

/// Whether `tokio::time::pause` holds for the code that asks. tokio does not say, but its clock
/// then stands still while the system's moves.
pub(crate) fn is_clock_paused() -> bool {
    let (tokios, systems) = (Instant::now(), std::time::Instant::now());
    while std::time::Instant::now() == systems {
        std::hint::spin_loop();
    }
    Instant::now() == tokios
}

/// Any time before the epoch comes out as -1.
pub(crate) fn to_millis(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH)
        .map_or(-1, |since| Millis::try_from(since.as_millis()).unwrap_or(Millis::MAX))
}

pub(crate) fn from_millis(millis: Millis) -> SystemTime {
    let since = Duration::from_millis(u64::try_from(millis).unwrap_or(0));
    UNIX_EPOCH.checked_add(since).unwrap_or(UNIX_EPOCH)
}

pub(crate) fn later(now: Instant, wait: Duration) -> Instant {
    now + wait.min(LONGEST_WAIT)
}

pub(crate) fn from_now(wait: Duration) -> Instant {
    later(Instant::now(), wait)
}

/// A delay that doubles with each failure, up to a cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub cap: Duration,
}

impl Backoff {
    /// The delay after `failures` in a row. `jitter`, from 0 to 1, adds up to a quarter.
    pub fn delay(&self, failures: u32, jitter: f64) -> Duration {
        let doubled = self.first.saturating_mul(1 << failures.saturating_sub(1).min(31));
        let cap = self.cap.min(LONGEST_WAIT);
        let spread = 1.0 + jitter / 4.0;
        // At the cap the jitter goes downwards, or all who fail together would return together.
        if doubled >= cap { cap.div_f64(spread) } else { doubled.mul_f64(spread).min(cap) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap_and_keeps_its_jitter_there() {
        let backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(30) };
        let millis = |failures, jitter| backoff.delay(failures, jitter).as_millis();
        assert_eq!([millis(1, 0.0), millis(2, 0.0), millis(3, 1.0)], [100, 200, 500]);
        assert_eq!([millis(u32::MAX, 0.0), millis(u32::MAX, 1.0)], [30_000, 24_000]);
    }

    #[test]
    fn a_correction_of_the_system_clock_is_followed_but_noise_is_not() {
        let (anchor, hour) = (ClockAnchor::read(), Duration::from_secs(3600));
        let (moment, time) = (anchor.0 + hour, anchor.1 + hour);
        let after = |read| anchor.corrected_by(ClockAnchor(moment, read)).time_at(moment);
        assert_eq!(after(time + Duration::from_micros(1)), time);
        assert_eq!([after(time + hour), after(time - hour)], [time + hour, time - hour]);
    }

    #[test]
    fn the_longest_durations_do_not_overflow() {
        let backoff = Backoff { first: Duration::MAX, cap: Duration::MAX };
        assert_eq!(backoff.delay(9, 0.0), LONGEST_WAIT);
        let now = Instant::now();
        assert_eq!(later(now, Duration::MAX), now + LONGEST_WAIT);
    }
}
