//! What a worker waits for when it cannot go on, and what it says of that.

use std::task::{Context, Poll};

use tokio::time::{Instant, sleep_until};

use super::Worker;
use crate::consumer::schedule::{JobKind, Schedule};
use crate::consumer::shared::{Progress, RunState};
use crate::model::report::Wait;

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    /// Whether the next job may pass the gate. A dead letter is no call, and always may.
    #[inline(never)]
    pub(super) fn passes_gate(&mut self, cx: &mut Context) -> bool {
        if self.schedule.peek(self.turn.now) != Some(JobKind::Call) {
            self.entrance.leave();
            return true;
        }
        self.entrance.try_pass(cx).map(|permit| self.shared.permit.set(Some(permit))).is_some()
    }

    /// Waits for the drain's deadline, or else for the next job or record that falls due.
    pub(super) fn poll_timer(&mut self, cx: &mut Context) -> Poll<()> {
        let due = match self.shared.run_state() {
            RunState::Draining(deadline) => Some(deadline),
            _ => self.next_start().into_iter().chain(self.next_release()).min(),
        };
        let Some(due) = due else {
            self.timer = None;
            return Poll::Pending;
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
        if timer.deadline() != due {
            timer.as_mut().reset(due);
        }
        timer.as_mut().poll(cx).map(|()| self.turn.now = Instant::now())
    }

    fn next_start(&self) -> Option<Instant> {
        let due =
            if self.entrance.is_in_line() { self.entrance.due() } else { self.schedule.next_due() };
        due.filter(|_| self.may_start())
    }

    pub(super) fn report_progress(&mut self) {
        let progress = self.progress();
        // Its letters stay where they are, as when a redrive is cut short.
        if self.shared.is_redrive && progress.parked_up_to == Some(u64::MAX) {
            self.shared.escalate(RunState::Draining(self.turn.now));
        }
        self.shared.report(progress);
    }

    fn progress(&mut self) -> Progress {
        let Self { position, committed, in_flight, .. } = *self;
        let is_stalled = self.schedule.is_stalled() || self.shared.staging.is_stalled.get();
        let (waiting_for, parked_up_to) = (self.waiting_for(), self.parked_up_to());
        Progress { position, committed, in_flight, is_stalled, waiting_for, parked_up_to }
    }

    fn waiting_for(&self) -> Option<Wait> {
        let wait = match self.schedule.is_empty() {
            true => self.delay.due().map(|_| Wait::Delay),
            false if self.entrance.is_in_line() => Some(Wait::RateLimit),
            false => self.schedule.waiting_for(self.turn.now),
        };
        wait.filter(|_| self.shared.may_start())
    }

    fn parked_up_to(&mut self) -> Option<u64> {
        let consumer = &self.shared.consumer;
        let deadline = consumer.closing.get().filter(|_| self.is_idle())?.deadline;
        let is_delayed = self.delay.due().is_some() && self.next_release().is_none();
        let is_held = consumer.gate.held_until() > Some(deadline);
        let must_wait = match self.schedule.peek(self.turn.now) {
            _ if self.schedule.is_empty() => is_delayed,
            _ if self.schedule.is_stalled() => false,
            Some(JobKind::StoreDeadLetter) => false,
            Some(JobKind::Call) if !self.shared.has_full_staging() => is_held,
            _ => is_held || self.schedule.next_due() > Some(deadline),
        };
        let takes_no_more =
            is_delayed || self.is_exhausted || self.schedule.room(consumer.window_bytes.get()) == 0;
        must_wait.then_some(if takes_no_more { u64::MAX } else { self.position })
    }
}
