//! Filling a worker's schedule from its lease.

use std::task::{Context, Poll};

use tokio::time::Instant;

use super::Worker;
use super::committing::Committing;
use crate::consumer::journal::Lane;
use crate::consumer::schedule::Schedule;
use crate::consumer::settings::OutOfRange;
use crate::consumer::shared::WorkerShared;
use crate::lease::Fetched;
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::outcome::{Fate, NotHandled};
use crate::model::position::Bounds;
use crate::model::time::{Now, to_millis, wall_clock};

/// The most that one fetch takes.
const FETCH_BYTES: usize = 1 << 20;

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    pub(super) fn fetch(&mut self, cx: &mut Context) -> bool {
        if self.is_changing_lane || self.lane() == Lane::Letters {
            return false;
        }
        if self.delay.due().is_some() {
            let is_due = self.next_release().is_some_and(|due| due <= self.turn.now);
            return is_due.then(|| self.release_due()).is_some();
        }
        let window_bytes = self.shared.consumer.window_bytes.get();
        let room = self.schedule.room(window_bytes);
        let is_committing = !matches!(self.committing, Committing::Idle);
        let has_room =
            room > 0 && self.shared.journal.borrow().has_room(window_bytes, is_committing);
        if !has_room || self.is_exhausted || !self.is_working() {
            return false;
        }
        let size = ReadSize { records: room, bytes: window_bytes.min(FETCH_BYTES) };
        let position = self.position();
        match self.lease.poll_fetch(cx, position, size) {
            Poll::Pending => return false,
            Poll::Ready(Ok(Fetched::Records { runs, next, end, passed_over })) => {
                for (offsets, fate) in passed_over {
                    self.shared.journal.borrow_mut().fates.pass_over(offsets, fate);
                }
                if self.delay.is_on() {
                    self.delay.hold(runs, next, end, Instant::now());
                    self.release_due();
                } else {
                    self.take_in(runs, next);
                }
            }
            Poll::Ready(Ok(Fetched::Record(record))) => {
                let run = record.into_run();
                if run.offset() > position {
                    self.skip_to(run.offset(), run.offset());
                }
                let next = run.end();
                self.take_in([run].into(), next);
            }
            Poll::Ready(Ok(Fetched::Refusals(records))) => {
                self.shared.change_journal(|journal| journal.fates.refuse(records));
            }
            Poll::Ready(Ok(Fetched::OutOfRange(bounds))) => self.on_out_of_range(bounds),
            Poll::Ready(Ok(Fetched::End)) => self.is_exhausted = true,
            Poll::Ready(Err(reason)) => self.lease_ended(reason),
        }
        true
    }

    pub(super) fn position(&self) -> u64 {
        self.shared.journal.borrow().position()
    }

    #[inline]
    fn take_in(&mut self, runs: Runs, next: u64) {
        let (journal, now) = (&mut *self.shared.journal.borrow_mut(), Now::default());
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            if journal.gaps.any_ends_within(journal.position(), run.offset()) {
                self.schedule.mark_gap();
            }
            journal.take_records(&run, || to_millis(wall_clock()));
            self.schedule.push(run, &now);
        }
        journal.move_to(next);
    }

    fn release_due(&mut self) {
        let (runs, next) = self.delay.release(Instant::now(), wall_clock());
        self.take_in(runs, next);
    }

    /// A broker that is closing waits for no record that falls due after its deadline.
    pub(super) fn next_release(&self) -> Option<Instant> {
        let closing = self.shared.consumer.closing.get();
        let takes_records =
            self.is_working() && !self.is_changing_lane && self.lane() == Lane::Records;
        self.delay.due().filter(|&due| takes_records && closing.is_none_or(|it| due <= it.deadline))
    }

    fn on_out_of_range(&mut self, bounds: Bounds) {
        let WorkerShared { consumer, partition, .. } = &**self.shared;
        match consumer.settings.out_of_range {
            OutOfRange::Earliest => self.skip_to(bounds.earliest, bounds.earliest),
            OutOfRange::Latest => self.skip_to(bounds.end, bounds.earliest),
            OutOfRange::Fail => {
                self.stop_with_error(Error::out_of_range(
                    &consumer.settings.topic,
                    *partition,
                    self.position(),
                    bounds,
                ));
            }
        }
    }

    /// The log begins at `earliest`.
    #[cold]
    fn skip_to(&mut self, to: u64, earliest: u64) {
        let WorkerShared { consumer, partition, .. } = &**self.shared;
        let (topic, group, from) =
            (&consumer.settings.topic, &consumer.settings.group, self.position());
        tracing::warn!(
            topic = topic.as_str(),
            group = group.as_str(),
            partition,
            from,
            to,
            "the offset is no longer in the log"
        );
        consumer.skipped.update(|skipped| skipped.saturating_add(to.saturating_sub(from)));
        let journal = &mut *self.shared.journal.borrow_mut();
        if to < from {
            journal.gaps.cut_at(to);
        } else {
            journal.gaps.add((from..to).into());
            journal.fates.pass_over(from..earliest, Fate::EVICTED);
            journal.fates.pass_over(earliest.max(from)..to, Fate::Known(NotHandled::Skipped));
        }
        journal.move_to(to);
        self.schedule.mark_gap();
    }
}
