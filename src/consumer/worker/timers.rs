//! Giving the timers that are due their jobs. One that lies beyond the latest record waits until the
//! input has been read to an end that was seen after its time.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

use super::Worker;
use crate::backend::TopicRequest;
use crate::consumer::journal::Lane;
use crate::consumer::schedule::Schedule;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::time::{Millis, Now, from_millis, later, to_millis, wall_clock};

const ASK_AGAIN: Duration = Duration::from_secs(1);

/// The clock may be set, and a machine may sleep, so a long wait is cut into parts.
const SHORTEST_PART: Duration = Duration::from_secs(60);

/// A look at where the input ends, and when it began.
pub(super) enum EndOfInput {
    NotNeeded,
    Asked(Millis, LocalBoxFuture<'static, Result<u64, Error>>),
    Seen(Millis, u64),
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    #[inline]
    pub(super) fn wake_keys(&mut self, cx: &mut Context) -> bool {
        self.next_timer().is_some_and(|due| self.wake_keys_if_due(due, cx))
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
        let is_steady = self.lane() == Lane::Records && !self.is_changing_lane;
        let is_owed = self.shared.consumer.closing.get().is_none_or(|closing| due <= closing.began);
        (is_steady && is_owed && self.is_working()).then_some(due)
    }

    fn wake_keys_if_due(&mut self, due: Millis, cx: &mut Context) -> bool {
        // The last millisecond that is over, so that no record can still be stamped with it.
        let clock = to_millis(wall_clock()) - 1;
        let clock =
            self.shared.consumer.closing.get().map_or(clock, |closing| clock.min(closing.began));
        self.timers_checked_at = clock;
        if due > clock {
            return false;
        }
        let is_beyond_input =
            self.shared.journal.borrow().state.as_ref().is_some_and(|it| it.is_beyond_input(due));
        if is_beyond_input {
            return self.reach_end_of_input(clock, cx);
        }
        let wake_ups = self.shared.journal.borrow_mut().take_wake_ups(clock, self.finished);
        wake_ups.map(|run| self.schedule.push(run, &Now::default())).is_some()
    }

    fn reach_end_of_input(&mut self, clock: Millis, cx: &mut Context) -> bool {
        self.end_of_input = match &mut self.end_of_input {
            EndOfInput::NotNeeded => EndOfInput::Asked(clock, self.locate_end()),
            EndOfInput::Asked(time, end) => match end.poll_unpin(cx) {
                Poll::Pending => return false,
                Poll::Ready(Ok(end)) => EndOfInput::Seen(*time, end),
                Poll::Ready(Err(error)) => {
                    self.shared.consumer.last_error.replace(Some(format!("timers wait: {error}")));
                    EndOfInput::NotNeeded
                }
            },
            EndOfInput::Seen(time, end) => {
                let journal = &mut *self.shared.journal.borrow_mut();
                if journal.position() < *end {
                    return false;
                }
                journal.state.iter_mut().for_each(|state| state.note_read_to(*time));
                EndOfInput::NotNeeded
            }
        };
        true
    }

    /// A failure is told only after a pause, so that the next try does not follow at once.
    fn locate_end(&self) -> LocalBoxFuture<'static, Result<u64, Error>> {
        let locate =
            |reply| TopicRequest::Locate(Position::Latest, Some(self.shared.partition), reply);
        let topic = &self.shared.consumer.settings.topic;
        let asked =
            self.shared.broker.as_ref().map(|broker| broker.client.ask_topic(topic, locate));
        async move {
            let end = async { asked.ok_or(Error::Closed)?.await?.pop().ok_or(Error::Closed) }.await;
            if end.is_err() {
                sleep(ASK_AGAIN).await;
            }
            end
        }
        .boxed_local()
    }
}
