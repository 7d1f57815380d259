//! Changing between a partition's records and its redriven letters, and going back within either.
//!
//! Letters are older than any record in the window, so they go first whenever one is due. The lane
//! changes only while no call runs and nothing is staged. What cannot be committed by then is rolled
//! back, so a redrive also gets past a stall that it alone can end, as on a full dead-letter topic. Letters
//! that cannot be committed are rolled back alike, and let the records go on meanwhile.

use std::ops::Range;
use std::task::Context;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Worker;
use super::committing::Committing;
use crate::consumer::journal::{Finished, Journal, Lane};
use crate::consumer::redrive::{Round, RoundReport};
use crate::consumer::schedule::{JobKind, Schedule};
use crate::lease::{Cursor, CursorMove, Input};
use crate::model::error::Error;
use crate::model::time::{Backoff, Now, later};

const AFTER_STALL: Backoff =
    Backoff { first: Duration::from_millis(10), cap: Duration::from_secs(5) };

/// The round of letters that a worker has in hand.
pub(super) struct Redrive<S> {
    /// That of the lane which is not being worked on.
    pub other_schedule: S,
    /// How many of its commits in a row have stalled.
    pub stalls: u32,
    /// After a roll-back, its letters wait until this time.
    resumes_at: Option<Instant>,
    input: Input,
    partition: u32,
    cursor: Cursor,
    reports: mpsc::UnboundedSender<RoundReport>,
    /// `None` once no more of its letters are to be started.
    cancelled: Option<LocalBoxFuture<'static, ()>>,
}

impl<S: Schedule> Redrive<S> {
    /// When its letters may take the lane back.
    pub fn next_due(&self) -> Option<Instant> {
        self.resumes_at.or(self.other_schedule.next_due())
    }

    pub fn move_over(&self, passed: Range<u64>) -> CursorMove {
        CursorMove {
            cursor: Cursor { offset: passed.start, ..self.cursor.clone() },
            to: passed.end,
        }
    }

    pub fn report_done(&mut self, end: u64, counts: &[Finished], has_moved_cursor: bool) {
        self.stalls = 0;
        let (partition, counts) = (self.partition, counts[self.input]);
        let _ = self.reports.send(RoundReport::Done { partition, end, counts, has_moved_cursor });
    }

    pub fn fail(&mut self, error: Error) {
        self.stop(RoundReport::Failed(error));
    }

    fn stop(&mut self, report: RoundReport) {
        if self.cancelled.take().is_some() {
            let _ = self.reports.send(report);
        }
    }
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    pub(super) fn lane(&self) -> Lane {
        Lane::of(self.finished)
    }

    #[inline]
    pub(super) fn steer(&mut self, cx: &mut Context) -> bool {
        let has_letters = self.redrive.is_some() || self.shared.next_round.borrow().is_some();
        (has_letters || self.must_go_back) && !self.is_lease_over && self.change_course(cx)
    }

    #[cold]
    fn change_course(&mut self, cx: &mut Context) -> bool {
        if self.must_go_back {
            return self.running.is_empty().then(|| self.go_back()).is_some();
        }
        if self.redrive.is_none() {
            self.take_round();
        }
        let (wanted, is_over) = self.wanted_lane(cx);
        self.is_changing_lane = wanted != self.lane();
        if self.is_changing_lane && self.has_settled() {
            self.change_lane(wanted);
            return true;
        }
        if is_over && self.lane() == Lane::Records {
            self.redrive = None;
            self.shared.change_journal(Journal::drop_letters);
            return true;
        }
        false
    }

    fn take_round(&mut self) {
        let Some(round) = self.shared.next_round.take() else { return };
        let Round { input, partition, letters, cursor, reports, mut is_cancelled, .. } = *round;
        let first =
            self.shared.change_journal(|it| it.take_letters(input, &letters, cursor.offset));
        let mut schedule = self.schedule.anew(first);
        // They have waited once already, and no more of them will come.
        schedule.stop_lingering();
        letters.into_iter().for_each(|letter| schedule.push(letter.run, &Now::default()));
        let cancelled = async move { _ = is_cancelled.wait_for(|&it| it).await };
        self.redrive = Some(Box::new(Redrive {
            other_schedule: schedule,
            stalls: 0,
            resumes_at: None,
            input,
            partition,
            cursor,
            reports,
            cancelled: Some(cancelled.boxed_local()),
        }));
    }

    /// The lane to be in, and whether the round is over.
    fn wanted_lane(&mut self, cx: &mut Context) -> (Lane, bool) {
        let (lane, now, consumer) = (self.lane(), self.turn.now, &self.shared.consumer);
        let (is_blocked, has_unsaved) = (self.waits_for_first_job(), self.has_unsaved());
        let Some(redrive) = &mut self.redrive else { return (Lane::Records, true) };
        redrive.resumes_at.take_if(|&mut time| time <= now);
        let letters = match lane {
            Lane::Letters => &mut self.schedule,
            Lane::Records => &mut redrive.other_schedule,
        };
        let next = letters.peek(now);
        let is_parked = consumer.closing.get().is_some_and(|closing| match next {
            Some(JobKind::StoreDeadLetter) => false,
            Some(JobKind::Call) => consumer.gate.held_until() > Some(closing.deadline),
            None => !letters.is_stalled() && letters.next_due() > Some(closing.deadline),
        });
        if is_parked && (lane == Lane::Records || self.running.is_empty()) {
            redrive.stop(RoundReport::Parked);
        }
        redrive.cancelled.take_if(|cancelled| cancelled.poll_unpin(cx).is_ready());
        let journal = self.shared.journal.borrow();
        let is_over = redrive.cancelled.is_none() || !journal.has_letters_left();
        let has_letter_work = match (lane, &self.committing) {
            (Lane::Records, _) => {
                next.is_some() && redrive.resumes_at.is_none() && self.shared.may_start()
            }
            (Lane::Letters, Committing::Pausing(_)) => false,
            (Lane::Letters, _) => {
                (next.is_some() && !is_blocked) || !self.running.is_empty() || has_unsaved
            }
        };
        (if has_letter_work && !is_over { Lane::Letters } else { Lane::Records }, is_over)
    }

    /// Whether no call runs, and all that can be committed is.
    fn has_settled(&self) -> bool {
        self.running.is_empty()
            && match self.committing {
                Committing::Idle => !self.has_unsaved(),
                Committing::Pausing(_) => true,
                Committing::Place | Committing::Atomic(_) => false,
            }
    }

    fn change_lane(&mut self, lane: Lane) {
        if self.shared.journal.borrow().has_staged() || self.has_unsaved() {
            if lane == Lane::Records {
                self.put_letters_off();
            }
            self.go_back();
        }
        if let Some(redrive) = &mut self.redrive {
            std::mem::swap(&mut self.schedule, &mut redrive.other_schedule);
        }
        self.shared.change_journal(|journal| journal.enter(lane));
        self.finished = self.shared.journal.borrow().stored();
        self.is_changing_lane = false;
    }

    /// Until what keeps them from their commit may have passed.
    fn put_letters_off(&mut self) {
        let Some(redrive) = &mut self.redrive else { return };
        redrive.resumes_at = self.schedule.first_due();
        if matches!(self.committing, Committing::Pausing(_)) {
            redrive.stalls = redrive.stalls.saturating_add(1);
            redrive.resumes_at =
                Some(later(Instant::now(), AFTER_STALL.delay(redrive.stalls, fastrand::f64())));
        }
    }

    /// Has the present lane do again all that is not committed. No call may be running.
    fn go_back(&mut self) {
        let again = self.shared.change_journal(Journal::roll_back);
        self.finished = self.shared.journal.borrow().stored();
        self.schedule.start_over(self.finished);
        let now = Now::default();
        for (run, follows_gap) in again {
            if follows_gap {
                self.schedule.mark_gap();
            }
            self.schedule.push(run, &now);
        }
        self.committing = Committing::Idle;
        self.stalled_commits = 0;
        self.must_go_back = false;
    }
}
