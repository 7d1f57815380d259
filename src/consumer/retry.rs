//! What follows a failure.

use std::time::Duration;

use tokio::time::Instant;

use super::journal::Timer;
use super::nack::NackKind;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::time::Backoff;

/// How often a failed record is tried, how long apart, and what happens when that is not enough.
///
/// By default it gets 5 attempts and then goes to the dead-letter topic.
///
/// ```
/// use std::time::Duration;
/// use partix::Retry;
///
/// let patient = Retry::forever().backoff(Duration::from_secs(1), Duration::from_secs(60));
/// let strict = Retry::attempts(3).then_stop();
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Retry {
    attempts: Option<u32>,
    backoff: Backoff,
    pub(super) then_stop: bool,
}

impl Default for Retry {
    fn default() -> Self {
        Self::attempts(5)
    }
}

impl Retry {
    /// Calls the handler at most this many times for one record, the first included.
    pub fn attempts(attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..Self::forever() }
    }

    /// Gives up only on a record that the handler [rejects](crate::Nack::reject).
    pub fn forever() -> Self {
        let backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(30) };
        Self { attempts: None, backoff, then_stop: false }
    }

    /// Waits `first` after the first failure and twice as long after each further one, with some
    /// jitter, but never longer than `cap`. The defaults are 100 ms and 30 s.
    pub fn backoff(self, first: Duration, cap: Duration) -> Self {
        Self { backoff: Backoff { first, cap }, ..self }
    }

    /// On giving up, stops the consumer with [`Error::Handler`] instead of making a dead letter.
    pub fn then_stop(self) -> Self {
        Self { then_stop: true, ..self }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        within(
            "the number of attempts",
            self.attempts.unwrap_or(1) as usize,
            1..=u32::MAX as usize,
        )?;
        let Backoff { first, cap } = self.backoff;
        // With no delay at all, an outage would spin the thread.
        if first.is_zero() || cap < first {
            let reason =
                format!("{first:?} up to {cap:?}; it must start above zero and within its cap");
            return Err(Error::invalid("backoff", reason));
        }
        Ok(())
    }
}

/// The failures of one job so far.
#[derive(Debug, Clone, Default)]
pub(super) struct RetryState {
    /// Attempts that failed and count.
    pub spent: u32,
    /// Failures of any kind, which set the delay.
    failures: u32,
    /// A part of a batch that already had its attempts gets only one more.
    pub is_last_chance: bool,
    /// Why it was given up on. All that is left then is to store its dead letter.
    pub give_up_reason: Option<String>,
    /// Set if the handler chose the time of the next try.
    pub asked_until: Option<Instant>,
    /// Set if what failed is a timer that the job fires first.
    pub timer: Option<Timer>,
}

impl RetryState {
    pub fn last_chance() -> Self {
        Self { is_last_chance: true, ..Self::default() }
    }

    pub fn is_about_other_than(&self, timer: Option<Timer>) -> bool {
        (self.failures > 0 || self.give_up_reason.is_some()) && self.timer != timer
    }

    pub fn is_stalled(&self) -> bool {
        (self.failures > 0 && self.asked_until.is_none()) || self.give_up_reason.is_some()
    }

    /// Notes a failure, and returns the delay before the next try; `None` is to give up.
    pub fn fail(&mut self, kind: NackKind, retry: &Retry, jitter: f64) -> Option<Duration> {
        self.failures = self.failures.saturating_add(1);
        if kind != NackKind::Unavailable {
            self.spent = self.spent.saturating_add(1);
            let is_spent =
                retry.attempts.is_some_and(|most| self.is_last_chance || self.spent >= most);
            if kind == NackKind::Reject || is_spent {
                return None;
            }
        }
        Some(retry.backoff.delay(self.failures, jitter))
    }

    pub fn give_up(&mut self, reason: String) {
        (self.failures, self.asked_until, self.give_up_reason) = (0, None, Some(reason));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(mut state: RetryState, kinds: &[NackKind]) -> Vec<Option<u128>> {
        let fail = |&kind| state.fail(kind, &Retry::attempts(3), 0.0).map(|it| it.as_millis());
        kinds.iter().map(fail).collect()
    }

    #[test]
    fn an_outage_lengthens_the_delay_and_spends_no_attempt() {
        let kinds = [NackKind::Retry, NackKind::Unavailable, NackKind::Retry, NackKind::Retry];
        assert_eq!(delays(RetryState::default(), &kinds), [Some(100), Some(200), Some(400), None]);
    }

    #[test]
    fn a_rejection_or_a_failed_last_chance_gives_up_at_once() {
        assert_eq!(delays(RetryState::default(), &[NackKind::Reject]), [None]);
        let kinds = [NackKind::Unavailable, NackKind::Retry];
        assert_eq!(delays(RetryState::last_chance(), &kinds), [Some(100), None]);
    }
}
