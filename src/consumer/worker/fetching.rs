//! Filling a worker's schedule from its lease.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use tokio::time::{Instant, sleep};

use super::Worker;
use super::committing::Committing;
use crate::backend::TopicRequest;
use crate::consumer::intake::{Moment, Next};
use crate::consumer::journal::Lane;
use crate::consumer::schedule::Schedule;
use crate::consumer::settings::OutOfRange;
use crate::consumer::shared::WorkerShared;
use crate::lease::{Fetched, Input};
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::outcome::{Fate, NotHandled};
use crate::model::position::{Bounds, Position};
use crate::model::time::{Millis, Now, to_millis, wall_clock};

/// The most that one fetch takes.
const FETCH_BYTES: usize = 1 << 20;

const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// A look at where each input ends.
pub(super) struct Look {
    began: Moment,
    ends: LocalBoxFuture<'static, Result<Vec<u64>, Error>>,
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    pub(super) fn fetch(&mut self, cx: &mut Context) -> bool {
        if !self.takes_records() {
            return false;
        }
        let mut has_moved = self.look.is_some() && self.poll_look(cx);
        for input in 0..self.intake.inputs() {
            has_moved |= self.fetch_from(input, cx);
        }
        if !self.intake.is_needless() {
            has_moved |= self.release();
        }
        has_moved
    }

    pub(super) fn takes_records(&self) -> bool {
        self.is_working() && !self.is_changing_lane && self.lane() == Lane::Records
    }

    fn fetch_from(&mut self, input: Input, cx: &mut Context) -> bool {
        let window_bytes = self.shared.consumer.window_bytes.get();
        let room = self.schedule.room(window_bytes);
        let is_committing = !matches!(self.committing, Committing::Idle);
        let has_room =
            room > 0 && self.shared.journal.borrow().has_room(input, window_bytes, is_committing);
        if !has_room || self.is_exhausted || self.intake.holds(input) || !self.is_working() {
            return false;
        }
        let bytes = (window_bytes / self.intake.inputs()).clamp(1, FETCH_BYTES);
        let position = self.shared.position(input);
        match self.lease.poll_fetch(cx, input, position, ReadSize { records: room, bytes }) {
            Poll::Pending => return false,
            Poll::Ready(Ok(Fetched::Records { runs, next, end, passed_over })) => {
                for (offsets, fate) in passed_over {
                    self.shared.journal.borrow_mut().notes[input].fates.pass_over(offsets, fate);
                }
                if self.intake.is_needless() || runs.iter().all(|run| run.is_empty()) {
                    self.take_in(input, runs, next, clock);
                } else {
                    self.intake.hold(input, runs, next, end, Instant::now(), clock());
                }
            }
            Poll::Ready(Ok(Fetched::Record(record))) => {
                let run = record.into_run();
                if run.offset() > position {
                    self.skip_to(input, run.offset(), run.offset());
                }
                let next = run.end();
                self.take_in(input, [run].into(), next, clock);
            }
            Poll::Ready(Ok(Fetched::Refusals(records))) => {
                self.shared.change_journal(|journal| journal.notes[input].fates.refuse(records));
            }
            Poll::Ready(Ok(Fetched::OutOfRange(bounds))) => self.on_out_of_range(input, bounds),
            Poll::Ready(Ok(Fetched::End)) => self.is_exhausted = true,
            Poll::Ready(Err(reason)) => self.lease_ended(reason),
        }
        true
    }

    #[inline]
    fn take_in(&mut self, input: Input, runs: Runs, next: u64, fetched_at: impl Fn() -> Millis) {
        let (journal, now) = (&mut *self.shared.journal.borrow_mut(), Now::default());
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            if journal.notes[input].gaps.any_ends_within(journal.position(input), run.offset()) {
                self.schedule.mark_gap();
            }
            run.label(&self.shared.consumer.settings.inputs[input]);
            journal.take_records(input, &run, &fetched_at);
            self.schedule.push(run, &now);
        }
        journal.move_to(input, next);
    }

    /// Schedules the records that wait for neither the delay nor another input.
    fn release(&mut self) -> bool {
        let is_delayed = self.intake.due().is_some()
            && self.next_release().is_none_or(|due| due > self.turn.now);
        if is_delayed || !(0..self.intake.inputs()).any(|input| self.intake.holds(input)) {
            return false;
        }
        let (shared, now, wall_clock) = (self.shared, Instant::now(), wall_clock());
        let mut has_moved = false;
        loop {
            match self.intake.next(|input| shared.position(input), now, wall_clock) {
                Next::Take { input, runs, next, fetched_at } => {
                    self.take_in(input, runs, next, || fetched_at);
                    has_moved = true;
                }
                Next::LookAtEnds => return self.look_at_ends() || has_moved,
                Next::Wait => return has_moved,
            }
        }
    }

    /// A broker that is closing waits for no record that falls due after its deadline.
    pub(super) fn next_release(&self) -> Option<Instant> {
        let (due, closing) = (self.intake.due()?, self.shared.consumer.closing.get());
        (self.takes_records() && closing.is_none_or(|it| due <= it.deadline)).then_some(due)
    }

    /// Begins a look, unless one is under way. A failure is told only after a pause, so that the next try
    /// does not follow at once.
    pub(super) fn look_at_ends(&mut self) -> bool {
        let (None, Some(broker)) = (&self.look, &self.shared.broker) else { return false };
        let began = self.intake.moment(clock());
        let locate =
            |reply| TopicRequest::Locate(Position::Latest, Some(self.shared.partition), reply);
        let inputs = self.shared.consumer.settings.inputs.iter();
        let asked = try_join_all(inputs.map(|topic| broker.client.ask_topic(topic, locate)));
        let ends = async move {
            let ends = asked.await;
            if ends.is_err() {
                sleep(LOOK_AGAIN).await;
            }
            Ok(ends?.concat())
        };
        self.look = Some(Look { began, ends: ends.boxed_local() });
        true
    }

    fn poll_look(&mut self, cx: &mut Context) -> bool {
        let Some(Look { began, ends }) = &mut self.look else { return false };
        match ends.poll_unpin(cx) {
            Poll::Pending => return false,
            Poll::Ready(Ok(ends)) => self.intake.note_ends(*began, ends),
            Poll::Ready(Err(error)) => {
                let error = format!("cannot see where the input ends: {error}");
                self.shared.consumer.last_error.replace(Some(error));
            }
        }
        self.look = None;
        true
    }

    fn on_out_of_range(&mut self, input: Input, bounds: Bounds) {
        let WorkerShared { consumer, partition, .. } = &**self.shared;
        self.intake.forget_ends(input);
        match consumer.settings.out_of_range {
            OutOfRange::Earliest => self.skip_to(input, bounds.earliest, bounds.earliest),
            OutOfRange::Latest => self.skip_to(input, bounds.end, bounds.earliest),
            OutOfRange::Fail => {
                let (topic, position) =
                    (&consumer.settings.inputs[input], self.shared.position(input));
                self.stop_with_error(Error::out_of_range(topic, *partition, position, bounds));
            }
        }
    }

    /// The log begins at `earliest`.
    #[cold]
    fn skip_to(&mut self, input: Input, to: u64, earliest: u64) {
        let WorkerShared { consumer, partition, .. } = &**self.shared;
        let (topic, group) =
            (consumer.settings.inputs[input].as_str(), consumer.settings.group.as_str());
        let from = self.shared.position(input);
        tracing::warn!(topic, group, partition, from, to, "the offset is no longer in the log");
        consumer.counts[input].skipped.update(|sum| sum.saturating_add(to.saturating_sub(from)));
        let journal = &mut *self.shared.journal.borrow_mut();
        let notes = &mut journal.notes[input];
        if to < from {
            notes.gaps.cut_at(to);
        } else {
            notes.gaps.add((from..to).into());
            notes.fates.pass_over(from..earliest, Fate::EVICTED);
            notes.fates.pass_over(earliest.max(from)..to, Fate::Known(NotHandled::Skipped));
        }
        journal.move_to(input, to);
        self.schedule.mark_gap();
    }
}

fn clock() -> Millis {
    to_millis(wall_clock())
}
