//! What a worker does with a job that has failed.

use tokio::time::Instant;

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
        if matches!(nack.kind(), NackKind::NotStarted | NackKind::Again) {
            return self.schedule.defer(id, self.turn.now, false);
        }
        let WorkerShared { consumer, partition, broker, .. } = &**self.shared;
        let input = self.shared.journal.borrow().input_of(id);
        let (topic, group) =
            (consumer.settings.inputs[input].as_str(), consumer.settings.group.as_str());
        let (retry, error, now) = (&consumer.settings.retry, nack.to_string(), Instant::now());
        self.note_failure(id, offset, &error);
        if nack.kind() == NackKind::EndsConsumer {
            let (partition, attempts) = (*partition, self.schedule.retry_state(id).spent + 1);
            let wrapped = Error::Handler { partition, offset, attempts, reason: error };
            return self.stop_with_error(nack.own_error().cloned().unwrap_or(wrapped));
        }
        if let Some(time) = nack.asked_hold() {
            self.shared.hold_all_calls(time);
        }
        let trace = TraceParent::shared_by(&self.schedule.records(id));
        let traceparent = trace.as_ref().map(TraceParent::as_str);
        let asked_until = nack.asked_wait().map(|wait| later(now, wait));
        let retry_state = self.schedule.retry_state(id);
        retry_state.timer = self.shared.timer_before(id);
        let backoff = retry_state.fail(nack.kind(), retry, fastrand::f64());
        let attempts = retry_state.spent;

        if let Some(delay) = backoff.map(|backoff| nack.asked_wait().unwrap_or(backoff)) {
            tracing::warn!(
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
            consumer.retries.update(|retries| retries + u64::from(kind == JobKind::Call));
            retry_state.asked_until = asked_until;
            self.schedule.defer(id, later(now, delay), nack.kind() == NackKind::Unavailable);
        } else if self.schedule.narrow(id) {
            tracing::warn!(
                topic,
                group,
                partition,
                offset,
                traceparent,
                error,
                "will retry a batch in parts"
            );
            consumer.retries.update(|retries| retries + 1);
            if let Some(due) = asked_until {
                self.schedule.retry_state(id).asked_until = asked_until;
                self.schedule.defer(id, due, false);
            }
        } else if broker.is_some() && !retry.then_stop {
            tracing::error!(
                topic,
                group,
                partition,
                offset,
                attempts,
                traceparent,
                error,
                "dead letter"
            );
            self.schedule.retry_state(id).give_up(error);
            self.schedule.defer(id, self.turn.now, false);
        } else {
            let partition = *partition;
            self.stop_with_error(Error::Handler { partition, offset, attempts, reason: error });
        }
    }
}
