//! What a worker does with a job that has failed.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{error, warn};

use super::Worker;
use crate::consumer::journal::Lane;
use crate::consumer::nack::{Nack, NackKind};
use crate::consumer::retry::RetryState;
use crate::consumer::schedule::{JobId, JobKind, Schedule};
use crate::consumer::shared::{FailedJob, WorkerShared};
use crate::model::error::Error;
use crate::model::report::Failure;
use crate::model::time::{later, wall_clock};
use crate::model::trace::TraceParent;

/// What becomes of a job that has failed.
enum Sequel {
    RetryAfter(Duration),
    /// A batch has been narrowed, to find the record at fault.
    RetryInParts,
    DeadLetter,
    EndConsumer,
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    /// An earlier record that still holds up the commit keeps its place as the partition's failure.
    pub(super) fn note_failure(&self, job: JobId, offset: u64, error: &str) {
        self.shared.consumer.last_error.replace(Some(error.into()));
        let (noted, time) = (&mut *self.shared.failure.borrow_mut(), wall_clock());
        let is_behind_another =
            noted.as_ref().is_some_and(|it| (self.finished..job).contains(&it.job));
        if self.lane() == Lane::Records && !is_behind_another {
            let since =
                noted.as_ref().filter(|it| it.job == job).map_or(time, |it| it.failure.since);
            let journal = self.shared.journal.borrow();
            let timer =
                journal.timer_before(job).map(|(key, (_, name))| (key.into(), name.to_string()));
            let failure = Failure { offset, timer, since, time, error: error.into() };
            *noted = Some(FailedJob { job, input: journal.input_of(job), failure });
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, id: JobId, offset: u64, kind: JobKind, nack: &Nack) {
        if nack.kind() == NackKind::Again {
            *self.schedule.retry_state(id) = RetryState::default();
        }
        if nack.kind() == NackKind::NotStarted {
            // The handler has not heard of the gap, and another record may now begin first.
            self.shared.journal.borrow_mut().hand_on_gap(id, offset);
        }
        if matches!(nack.kind(), NackKind::NotStarted | NackKind::Again) {
            return self.schedule.defer(id, self.turn.now, false);
        }
        let WorkerShared { consumer, partition, .. } = &**self.shared;
        let (partition, error) = (*partition, nack.to_string());
        self.note_failure(id, offset, &error);
        if nack.kind() == NackKind::EndsConsumer {
            let attempts = self.schedule.retry_state(id).spent + 1;
            let wrapped = Error::Handler { partition, offset, attempts, reason: error };
            return self.stop_with_error(nack.own_error().cloned().unwrap_or(wrapped));
        }
        if let Some(time) = nack.asked_hold() {
            self.shared.hold_all_calls(time);
        }

        // Taken first, since narrowing a batch changes its records and its attempts.
        let trace = TraceParent::shared_by(&self.schedule.records(id));
        let backoff = self.count_failure(id, nack);
        let attempts = self.schedule.retry_state(id).spent;
        let sequel = self.choose_sequel(id, nack, backoff);
        self.log_sequel(&sequel, id, offset, attempts, trace.as_ref(), &error);

        let now = Instant::now();
        let asked_until = nack.asked_wait().map(|wait| later(now, wait));
        match sequel {
            Sequel::RetryAfter(delay) => {
                consumer.retries.update(|retries| retries + u64::from(kind == JobKind::Call));
                self.schedule.retry_state(id).asked_until = asked_until;
                self.schedule.defer(id, later(now, delay), nack.kind() == NackKind::Unavailable);
            }
            Sequel::RetryInParts => {
                consumer.retries.update(|retries| retries + 1);
                if let Some(due) = asked_until {
                    self.schedule.retry_state(id).asked_until = asked_until;
                    self.schedule.defer(id, due, false);
                }
            }
            Sequel::DeadLetter => {
                // If the record did not decode, the handler has not heard of a gap before it.
                self.shared.journal.borrow_mut().hand_on_gap(id, offset);
                self.schedule.retry_state(id).give_up(error);
                self.schedule.defer(id, self.turn.now, false);
            }
            Sequel::EndConsumer => {
                self.stop_with_error(Error::Handler { partition, offset, attempts, reason: error });
            }
        }
    }

    /// Gives the policy's delay before the next try, or `None` if it gives up.
    fn count_failure(&mut self, id: JobId, nack: &Nack) -> Option<Duration> {
        let retry_state = self.schedule.retry_state(id);
        retry_state.timer = self.shared.timer_before(id);
        retry_state.fail(nack.kind(), &self.shared.consumer.settings.retry, fastrand::f64())
    }

    fn choose_sequel(&mut self, id: JobId, nack: &Nack, backoff: Option<Duration>) -> Sequel {
        let keeps_letters =
            self.shared.broker.is_some() && !self.shared.consumer.settings.retry.then_stop;
        if let Some(backoff) = backoff {
            Sequel::RetryAfter(nack.asked_wait().unwrap_or(backoff))
        } else if self.schedule.narrow(id) {
            Sequel::RetryInParts
        } else if keeps_letters {
            Sequel::DeadLetter
        } else {
            Sequel::EndConsumer
        }
    }

    fn log_sequel(
        &self,
        sequel: &Sequel,
        id: JobId,
        offset: u64,
        attempts: u32,
        trace: Option<&TraceParent>,
        error: &str,
    ) {
        let WorkerShared { consumer, partition, journal, .. } = &**self.shared;
        let topic = consumer.settings.inputs[journal.borrow().input_of(id)].as_str();
        let group = consumer.settings.group.as_str();
        let traceparent = trace.map(TraceParent::as_str);
        match sequel {
            Sequel::RetryAfter(delay) => {
                warn!(
                    topic,
                    group,
                    partition,
                    offset,
                    attempts,
                    ?delay,
                    traceparent,
                    error,
                    "will retry"
                );
            }
            Sequel::RetryInParts => {
                warn!(
                    topic,
                    group, partition, offset, traceparent, error, "will retry a batch in parts"
                );
            }
            Sequel::DeadLetter => {
                error!(
                    topic,
                    group, partition, offset, attempts, traceparent, error, "dead letter"
                );
            }
            // The consumer logs its own end.
            Sequel::EndConsumer => {}
        }
    }
}
