//! Giving the timers that are due their jobs. One that lies beyond the latest record waits until the
//! inputs have been read to ends that were seen after its time.

use std::time::Duration;

use tokio::time::Instant;

use super::Worker;
use crate::consumer::schedule::Schedule;
use crate::model::time::{Millis, Now, from_millis, later, to_millis, wall_clock};

/// The clock may be set, and a machine may sleep, so a long wait is cut into parts.
const SHORTEST_PART: Duration = Duration::from_secs(60);

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    #[inline]
    pub(super) fn wake_keys(&mut self) -> bool {
        self.next_timer().is_some_and(|due| self.wake_keys_if_due(due))
    }

    /// When to look at the timers again, unless something else will come first.
    pub(super) fn next_timer_check(&self) -> Option<Instant> {
        let due = self.next_timer().filter(|&due| due > self.timers_checked_at)?;
        let left =
            from_millis(due.saturating_add(1)).duration_since(wall_clock()).unwrap_or_default();
        Some(later(Instant::now(), left.min(SHORTEST_PART.max(left / 8))))
    }

    #[inline]
    fn next_timer(&self) -> Option<Millis> {
        let due = self.shared.journal.borrow().state.as_ref()?.store.next_due()?;
        let is_owed = self.shared.consumer.closing.get().is_none_or(|closing| due <= closing.began);
        (is_owed && self.takes_records()).then_some(due)
    }

    fn wake_keys_if_due(&mut self, due: Millis) -> bool {
        let shared = self.shared;
        // The last millisecond that is over, so that no record can still be stamped with it.
        let clock = to_millis(wall_clock()) - 1;
        let clock = shared.consumer.closing.get().map_or(clock, |closing| clock.min(closing.began));
        self.timers_checked_at = clock;
        if due > clock {
            return false;
        }
        let read_to = self.intake.read_to(|input| shared.position(input));
        if shared
            .journal
            .borrow_mut()
            .state
            .as_mut()
            .is_some_and(|it| it.horizon_with(read_to) < due)
        {
            return self.intake.needs_look_beyond(due) && self.look_at_ends();
        }
        let Some(wake_ups) = shared.journal.borrow_mut().take_wake_ups(clock, self.finished) else {
            return false;
        };
        wake_ups.label(shared.consumer.settings.topic());
        self.schedule.push(wake_ups, &Now::default());
        true
    }
}
