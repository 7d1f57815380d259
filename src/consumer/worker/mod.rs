//! The task that works one lease: fetch, run the handler, commit what is finished.
//! It carries out what its schedule and its journal decide, and ends when it is told to or when the lease is over.

mod committing;
mod failure;
mod fetching;
mod lanes;
mod timers;
mod waiting;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use futures::future::{Either, select};
use tokio::time::{Instant, Sleep};

use self::committing::Committing;
use self::fetching::Look;
use self::lanes::Redrive;
use super::earlier::InWorker;
use super::handler::{Call, CallHandler};
use super::intake::Intake;
use super::journal::{Cause, Lane};
use super::nack::Nack;
use super::outside::HeldSyncs;
use super::pacing::Entrance;
use super::running::{JobSummary, RunningJobs, Streak};
use super::schedule::{ByKey, InOrder, JobId, JobKind, Schedule};
use super::settings::ConsumerSettings;
use super::shared::{RunState, WorkerOutcome, WorkerShared};
use super::state::restore;
use super::time_slice::{self, SliceWaiter};
use crate::lease::{FIRST_INPUT, Lease, LeaseError};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::Backlog;
use crate::model::time::Millis;

/// A worker lets other tasks run after this many steps, also when its time slice is not over. On a
/// paused clock it never is.
const TURN_STEPS: u32 = 4096;

pub(super) async fn run(
    handler: &impl CallHandler,
    shared: &Rc<WorkerShared>,
    lease: &mut dyn Lease,
) -> WorkerOutcome {
    let ConsumerSettings { concurrency, batch_size, linger, .. } = shared.consumer.settings;
    if let Some(topics) = &shared.consumer.settings.state {
        match select(pin!(restore(shared, topics, lease)), pin!(shared.ends())).await {
            Either::Left((Ok(()), _)) => {}
            Either::Left((Err(error), _)) => {
                return WorkerOutcome { failure: Some(error), ..WorkerOutcome::default() };
            }
            Either::Right(_) => return WorkerOutcome::default(),
        }
    }
    match concurrency {
        1 => run_with(InOrder::new(batch_size, linger), handler, shared, lease).await,
        _ => run_with(ByKey::new(concurrency), handler, shared, lease).await,
    }
}

async fn run_with<H: CallHandler>(
    schedule: impl Schedule,
    handler: &H,
    shared: &Rc<WorkerShared>,
    lease: &mut dyn Lease,
) -> WorkerOutcome {
    let call = |call: Call<'_>| handler.call(call, shared);
    let settings = &shared.consumer.settings;
    let mut worker = Worker {
        shared,
        lease,
        schedule,
        running: RunningJobs::new(shared, call, H::HAS_QUEUE),
        intake: Intake::new(settings.inputs.len(), settings.delay),
        look: None,
        entrance: Entrance::new(shared.consumer.gate.clone()),
        in_flight: 0,
        finished: 0,
        committing: Committing::Idle,
        stalled_commits: 0,
        busy_since: None,
        held_syncs: HeldSyncs::default(),
        redrive: None,
        timers_checked_at: Millis::MIN,
        is_changing_lane: false,
        must_go_back: false,
        is_exhausted: false,
        is_lease_over: false,
        turn: Turn::begin(Instant::now()),
        slice: SliceWaiter::default(),
        timer: None,
        broken: None,
    };
    poll_fn(|cx| shared.consumer.run_handlers(|now| worker.poll(cx, now))).await;
    worker.into_outcome()
}

struct Worker<'a, S, C, F> {
    shared: &'a Rc<WorkerShared>,
    lease: &'a mut dyn Lease,
    /// That of the lane which is being worked on.
    schedule: S,
    running: RunningJobs<'a, C, F>,
    intake: Intake,
    look: Option<Look>,
    entrance: Entrance,
    in_flight: usize,
    /// The first job of that lane that is not finished.
    finished: JobId,
    committing: Committing,
    /// How many commits in a row have stalled.
    stalled_commits: u32,
    /// Since when calls have been running or failing, with no commit.
    busy_since: Option<Instant>,
    held_syncs: HeldSyncs,
    redrive: Option<Box<Redrive<S>>>,
    timers_checked_at: Millis,
    /// These two start no job, and wait for those that run.
    is_changing_lane: bool,
    must_go_back: bool,
    is_exhausted: bool,
    is_lease_over: bool,
    turn: Turn,
    slice: SliceWaiter,
    timer: Option<Pin<Box<Sleep>>>,
    /// Why the lease could not go on.
    broken: Option<Error>,
}

/// One poll of the worker's task.
struct Turn {
    now: Instant,
    steps: u32,
    is_over: bool,
}

impl Turn {
    fn begin(now: Instant) -> Self {
        Self { now, steps: 0, is_over: time_slice::is_over(now) }
    }

    /// Reads the clock often at first, in case the handler is slow, and rarely once it is not.
    #[inline]
    fn step(&mut self) {
        self.steps += 1;
        if self.steps.is_power_of_two() || self.steps.is_multiple_of(128) {
            self.now = Instant::now();
            self.is_over = self.steps >= TURN_STEPS || time_slice::is_over(self.now);
        }
    }
}

impl<'a, S, C, F> Worker<'a, S, C, F>
where
    S: Schedule,
    C: Fn(Call<'_>) -> F,
    F: Future<Output = Result<(), Nack>> + 'a,
{
    fn poll(&mut self, cx: &mut Context, now: Instant) -> Poll<()> {
        self.shared.waker.register(cx.waker());
        self.turn = Turn::begin(now);
        let _entered =
            self.shared.journal.borrow().takes_outputs().then(|| InWorker::enter(self.shared));
        if self.shared.consumer.closing.get().is_some() {
            self.schedule.stop_lingering();
        }
        self.hold_outside_syncs();
        while self.shared.run_state() != RunState::Cancelled {
            // Not `||`: each of these must run every time round.
            let has_moved = self.collect(cx)
                | self.steer(cx)
                | self.start(cx)
                | self.commit(cx)
                | self.fetch(cx)
                | self.wake_keys();
            self.answer_earlier_waits();
            if self.is_done() {
                break;
            }
            let has_moved = has_moved || self.poll_timer(cx).is_ready();
            if has_moved {
                self.turn.step();
            }
            if self.turn.is_over {
                self.slice.wake_in_turn(cx);
                // A drain's deadline holds, however long the queue for the thread is.
                if self.shared.run_state() != RunState::Running && self.poll_timer(cx).is_ready() {
                    break;
                }
            } else if has_moved {
                continue;
            }
            self.report_progress();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn collect(&mut self, cx: &mut Context) -> bool {
        let before = self.in_flight;
        while !self.turn.is_over
            && let Some((summary, kind, result)) = self.running.poll_ended(cx)
        {
            self.held_syncs.note_ended(summary.id);
            self.finish_job(summary, kind, result);
        }
        self.in_flight != before
    }

    fn start(&mut self, cx: &mut Context) -> bool {
        let before = self.turn.steps;
        while !self.turn.is_over
            && self.is_ready_for_job()
            && (self.entrance.is_free() || self.passes_gate(cx))
            && let Some(job) = self.schedule.next(self.turn.now)
        {
            let (shared, first) = (self.shared, job.id);
            // A redriven letter or a roll-back may have changed which event of its key comes next.
            if job.retry_state.is_some_and(|it| it.is_about_other_than(shared.timer_before(first)))
            {
                self.fail(first, 0, JobKind::Call, &Nack::again());
            } else if let Some(reason) = job.retry_state.and_then(|it| it.give_up_reason.clone()) {
                self.in_flight += job.size;
                self.running.store_dead_letter(job, reason);
            } else {
                self.in_flight += job.size;
                let gap = shared.journal.borrow_mut().tell_gap(first, job.first.offset());
                let may_go_on = || {
                    self.turn.step();
                    !self.turn.is_over
                        && shared.may_start()
                        && self.entrance.is_free()
                        && !shared.has_full_journal()
                };
                let streak = self.running.start(job, gap, may_go_on, cx);
                self.note_streak(first, streak);
            }
            self.turn.step();
        }
        if self.entrance.is_in_line() && !self.is_ready_for_job() {
            self.entrance.leave();
        }
        self.turn.steps != before
    }

    #[inline(always)]
    fn note_streak(&mut self, first: JobId, Streak { passed, last, polled }: Streak) {
        if passed > 0 {
            self.schedule.move_on(passed);
            self.finished = last.id;
            self.count(Cause { first, records: passed, kind: JobKind::Call });
        }
        if let Poll::Ready(result) = polled {
            self.finish_job(last, JobKind::Call, result);
        }
    }

    #[inline(always)]
    fn finish_job(&mut self, ended: JobSummary, kind: JobKind, result: Result<(), Nack>) {
        self.in_flight -= ended.records;
        if let Err(nack) = result {
            return self.fail(ended.id, ended.offset, kind, &nack);
        }
        self.count(Cause { first: ended.id, records: ended.records, kind });
        self.finished = self.schedule.finish(ended.id);
    }

    #[inline(always)]
    fn count(&self, job: Cause) {
        let finished = self.shared.journal.borrow_mut().note_finished(job);
        self.shared.consumer.counts[FIRST_INPUT].add(finished);
    }

    fn into_outcome(self) -> WorkerOutcome {
        let (journal, settings) = (self.shared.journal.borrow(), &self.shared.consumer.settings);
        let was_fenced = self.is_lease_over && self.broken.is_none();
        let left_in = |(input, topic): (usize, &Name)| {
            let committed = journal.committed(input);
            let finished = journal.finished_offset(input, self.finished).saturating_sub(committed);
            let in_flight = journal.share_of(input, self.finished, self.records_in_flight());
            let records = if was_fenced { 0 } else { finished } + in_flight as u64;
            (records > 0).then(|| Backlog {
                topic: topic.to_string(),
                group: settings.group.to_string(),
                partition: self.shared.partition,
                committed,
                records,
            })
        };
        let unsaved = settings.inputs.iter().enumerate().filter_map(left_in).collect();
        let timers = journal.state.as_ref().map_or(0, |state| state.store.describe().timers);
        WorkerOutcome {
            unsaved,
            broken: self.broken,
            failure: self.shared.fatal_error.take(),
            timers,
        }
    }
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    fn is_working(&self) -> bool {
        self.shared.run_state() == RunState::Running && !self.is_lease_over
    }

    fn records_in_flight(&self) -> usize {
        if self.lane() == Lane::Records { self.in_flight } else { 0 }
    }

    #[inline]
    fn may_start(&self) -> bool {
        !(self.is_lease_over || self.is_changing_lane || self.must_go_back)
            && self.shared.may_start()
            && (!self.shared.has_full_journal() || self.is_idle())
    }

    #[inline(always)]
    fn is_ready_for_job(&self) -> bool {
        self.may_start() && !self.waits_for_first_job()
    }

    /// With a full journal, no job but the first may start.
    #[inline(always)]
    fn waits_for_first_job(&self) -> bool {
        self.shared.has_full_journal() && self.schedule.first_due() > Some(self.turn.now)
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty()
            && matches!(self.committing, Committing::Idle)
            && !self.has_unsaved()
    }

    fn is_done(&self) -> bool {
        let has_no_more = !self.is_working() || (self.is_exhausted && self.schedule.is_empty());
        let is_late = matches!(self.shared.run_state(), RunState::Draining(deadline) if deadline <= self.turn.now);
        is_late || (has_no_more && self.is_idle())
    }

    fn stop_with_error(&mut self, error: Error) {
        // The partition's next owner would only fail at the same letter.
        if let (Lane::Letters, Some(redrive)) = (self.lane(), &mut self.redrive) {
            redrive.fail(error.clone());
        }
        self.shared.end_consumer(error);
    }

    #[cold]
    fn lease_ended(&mut self, reason: LeaseError) {
        self.is_lease_over = true;
        self.committing = Committing::Idle;
        let error = match reason {
            LeaseError::Fenced => return,
            LeaseError::Broken(error) => error,
            LeaseError::Fatal(error) => self.shared.fatal_error.borrow_mut().insert(error).clone(),
        };
        self.shared.consumer.last_error.replace(Some(error.to_string()));
        self.broken = Some(error);
    }
}
