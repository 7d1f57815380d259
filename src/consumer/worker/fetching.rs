//! Filling a worker's schedule from its lease.

use std::task::{Context, Poll};

use tokio::time::Instant;

use super::Worker;
use crate::consumer::schedule::Schedule;
use crate::consumer::settings::OutOfRange;
use crate::consumer::shared::WorkerShared;
use crate::lease::Fetched;
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::position::Bounds;
use crate::model::time::{Now, wall_clock};

/// The most that one fetch takes.
const FETCH_BYTES: usize = 1 << 20;

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    pub(super) fn fetch(&mut self, cx: &mut Context) -> bool {
        if self.delay.due().is_some() {
            let is_due = self.next_release().is_some_and(|due| due <= self.turn.now);
            return is_due.then(|| self.release_due()).is_some();
        }
        let window_bytes = self.shared.consumer.window_bytes.get();
        let room = self.schedule.room(window_bytes);
        if room == 0 || self.is_exhausted || !self.is_working() {
            return false;
        }
        let size = ReadSize { records: room, bytes: window_bytes.min(FETCH_BYTES) };
        match self.lease.poll_fetch(cx, self.position, size) {
            Poll::Pending => return false,
            Poll::Ready(Ok(Fetched::Records { runs, next, end })) if self.delay.is_on() => {
                self.delay.hold(runs, next, end, Instant::now());
                self.release_due();
            }
            Poll::Ready(Ok(Fetched::Records { runs, next, .. })) => self.take_in(runs, next),
            Poll::Ready(Ok(Fetched::Record(record))) => {
                let run = record.into_run();
                if run.offset() > self.position {
                    self.skip_to(run.offset());
                }
                self.position = run.end();
                self.schedule.push(run, &Now::default());
            }
            Poll::Ready(Ok(Fetched::Refusals(more))) => {
                self.shared.refusals.borrow_mut().extend(more)
            }
            Poll::Ready(Ok(Fetched::OutOfRange(bounds))) => self.on_out_of_range(bounds),
            Poll::Ready(Ok(Fetched::End)) => self.is_exhausted = true,
            Poll::Ready(Err(reason)) => self.lease_ended(reason),
        }
        true
    }

    #[inline]
    fn take_in(&mut self, runs: Runs, next: u64) {
        let now = Now::default();
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            if self.shared.gaps.borrow().any_ends_within(self.position, run.offset()) {
                self.schedule.mark_gap();
            }
            self.position = run.end();
            self.schedule.push(run, &now);
        }
        self.position = next;
    }

    fn release_due(&mut self) {
        let (runs, next) = self.delay.release(Instant::now(), wall_clock());
        self.take_in(runs, next);
    }

    /// A broker that is closing waits for no record that falls due after its deadline.
    pub(super) fn next_release(&self) -> Option<Instant> {
        let closing = self.shared.consumer.closing.get();
        self.delay
            .due()
            .filter(|&due| self.is_working() && closing.is_none_or(|it| due <= it.deadline))
    }

    fn on_out_of_range(&mut self, bounds: Bounds) {
        let WorkerShared { consumer, partition, .. } = self.shared;
        match consumer.settings.out_of_range {
            OutOfRange::Earliest => self.skip_to(bounds.earliest),
            OutOfRange::Latest => self.skip_to(bounds.end),
            OutOfRange::Fail => {
                self.stop_with_error(Error::out_of_range(
                    &consumer.settings.topic,
                    *partition,
                    self.position,
                    bounds,
                ));
            }
        }
    }

    #[cold]
    fn skip_to(&mut self, to: u64) {
        let WorkerShared { consumer, partition, .. } = self.shared;
        let (topic, group, from) =
            (&consumer.settings.topic, &consumer.settings.group, self.position);
        tracing::warn!(
            topic = topic.as_str(),
            group = group.as_str(),
            partition,
            from,
            to,
            "the offset is no longer in the log"
        );
        consumer.skipped.update(|skipped| skipped.saturating_add(to.saturating_sub(from)));
        if to < from {
            self.shared.gaps.borrow_mut().cut_at(to);
        } else {
            self.shared.gaps.borrow_mut().add((from..to).into());
        }
        self.schedule.mark_gap();
        self.position = to;
    }
}
