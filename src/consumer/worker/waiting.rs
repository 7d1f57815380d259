//! What a worker waits for when it cannot go on, and what it says of that.

use std::task::{Context, Poll};

use tokio::time::{Instant, sleep_until};

use super::Worker;
use crate::consumer::journal::Lane;
use crate::consumer::schedule::{JobKind, Schedule};
use crate::consumer::shared::{Parked, Progress, RunState};
use crate::model::report::Wait;

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    /// Whether the next job may pass the gate. A dead letter is no call, and always may.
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
            _ => [
                self.next_start(),
                self.next_release(),
                self.next_letter(),
                self.next_timer_check(),
            ]
            .into_iter()
            .flatten()
            .min(),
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
        let due = if self.entrance.is_in_line() {
            self.entrance.due()
        } else if self.waits_for_first_job() {
            self.schedule.first_due()
        } else {
            self.schedule.next_due()
        };
        due.filter(|_| self.may_start())
    }

    /// When a letter that waits for its retry takes the lane back.
    fn next_letter(&self) -> Option<Instant> {
        let letters = self.redrive.as_ref()?;
        let is_steady = !(self.is_lease_over || self.is_changing_lane || self.must_go_back);
        letters
            .next_due()
            .filter(|_| self.lane() == Lane::Records && is_steady && self.shared.may_start())
    }

    /// Answers the calls that [wait for earlier outputs](crate::consumer::earlier). Dropping a reply
    /// fails its wait.
    #[inline]
    pub(super) fn answer_earlier_waits(&self) {
        let waits = &mut *self.shared.earlier_waits.borrow_mut();
        if waits.is_empty() {
            return;
        }
        let journal = self.shared.journal.borrow();
        waits
            .extract_if(..=self.finished, |&call, topics| {
                let stored = topics.extract_if(.., |(topic, _)| !journal.writes_to(topic, call));
                stored.for_each(|(_, reply)| reply.send(Ok(())));
                topics.is_empty()
            })
            .for_each(drop);
        if self.is_lease_over || self.must_go_back || self.stalled_commits > 0 {
            return waits.clear();
        }
        // If they all wait for a job that cannot start beside them, the last one gives way.
        let all_wait = waits.len() >= self.running.len() && !waits.contains_key(&self.finished);
        if all_wait
            && (!self.may_start() || waits.len() >= self.shared.consumer.settings.concurrency)
        {
            waits.pop_last();
        }
    }

    /// Has the running calls hold the syncs that have come [from outside](crate::consumer::outside).
    pub(super) fn hold_outside_syncs(&mut self) {
        let do_calls_overlap = self.shared.consumer.settings.concurrency > 1;
        for sync in self.shared.outside_syncs.take() {
            let journal = self.shared.journal.borrow();
            self.held_syncs.hold(&sync, self.running.ids(), &journal, do_calls_overlap);
        }
    }

    pub(super) fn report_progress(&mut self) {
        let other_lane = self.redrive.as_ref().map(|redrive| &redrive.other_schedule);
        let is_stalled = self.stalled_commits > 0
            || self.redrive.as_ref().is_some_and(|redrive| redrive.stalls > 0)
            || self.schedule.is_stalled()
            || other_lane.is_some_and(S::is_stalled);
        let other_wait = other_lane.and_then(|schedule| schedule.waiting_for(self.turn.now));
        let parked = self.parked();
        let waiting_for = self.waiting_for().or(other_wait);
        let in_flight = self.records_in_flight();
        let is_busy = in_flight > 0 || is_stalled;
        self.busy_since = is_busy.then(|| self.busy_since.unwrap_or(self.turn.now));
        let journal = self.shared.journal.borrow();
        let progress = Progress {
            finished: self.finished,
            in_flight,
            is_stalled,
            busy_since: self.busy_since,
            waiting_for,
            parked,
            state: None,
            settled_before: journal.state.as_ref().map(|state| state.settled_before()),
        };
        self.shared.report(progress);
    }

    fn waiting_for(&mut self) -> Option<Wait> {
        let shared = self.shared;
        let wait = match self.schedule.is_empty() {
            true if self.intake.due().is_some() => Some(Wait::Delay),
            true => self.intake.awaits_end(|input| shared.position(input)).then_some(Wait::Input),
            false if self.entrance.is_in_line() => Some(Wait::RateLimit),
            false => self.schedule.waiting_for(self.turn.now),
        };
        wait.filter(|_| self.shared.may_start())
    }

    /// Whether the next job is put off on purpose until after `deadline`.
    fn waits_beyond(&mut self, deadline: Instant) -> bool {
        if self.schedule.is_stalled() {
            return false;
        }
        let is_held = self.shared.consumer.gate.held_until() > Some(deadline);
        match self.schedule.peek(self.turn.now) {
            Some(JobKind::StoreDeadLetter) => false,
            Some(JobKind::Call) if !self.shared.has_full_journal() => is_held,
            _ => is_held || self.schedule.next_due() > Some(deadline),
        }
    }

    fn parked(&mut self) -> Option<Parked> {
        let consumer = &self.shared.consumer;
        let deadline =
            consumer.closing.get().filter(|_| self.is_idle() && self.redrive.is_none())?.deadline;
        let is_delayed = self.intake.due().is_some() && self.next_release().is_none();
        let must_wait =
            if self.schedule.is_empty() { is_delayed } else { self.waits_beyond(deadline) };
        let takes_no_more =
            is_delayed || self.is_exhausted || self.schedule.room(consumer.window_bytes.get()) == 0;
        let positions = (0..self.intake.inputs()).map(|input| self.shared.position(input));
        let read = positions.fold(0, u64::wrapping_add);
        must_wait.then_some(if takes_no_more {
            Parked::ForGood
        } else {
            Parked::UntilMoreComes { read }
        })
    }
}
