//! The task that works one lease: fetch, run the handler, commit what is finished.
//! It owns the lease's cursor, and ends when it is told to or when the lease is over.

mod failure;
mod fetching;
mod waiting;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::handler::{Call, CallHandler};
use super::nack::Nack;
use super::pacing::{Delay, Entrance};
use super::running::{JobSummary, RunningJobs, Streak};
use super::schedule::{ByKey, InOrder, JobKind, Schedule};
use super::settings::ConsumerSettings;
use super::shared::{Finished, Progress, RunState, WorkerOutcome, WorkerShared};
use super::time_slice::{self, SliceWaiter};
use super::transform::TransformLease;
use crate::lease::{Lease, LeaseError};
use crate::model::error::Error;
use crate::model::report::Backlog;
use crate::model::time::later;

/// A worker lets other tasks run after this many steps, also when its time slice is not over. On a
/// paused clock it never is.
const TURN_STEPS: u32 = 4096;

pub(super) async fn run(
    handler: &impl CallHandler,
    shared: &Rc<WorkerShared>,
    lease: &mut dyn Lease,
) -> WorkerOutcome {
    let Some(broker) = shared.broker.clone().filter(|_| shared.consumer.settings.is_transform)
    else {
        return run_once(handler, shared, lease).await;
    };
    let mut lease = TransformLease::new(lease, shared.clone(), broker);
    loop {
        let outcome = run_once(handler, shared, &mut lease).await;
        let Some(position) = outcome.go_back_to.filter(|_| shared.run_state() == RunState::Running)
        else {
            return WorkerOutcome { finished: lease.finished, ..outcome };
        };
        shared.staging.start_over();
        shared.gaps.borrow_mut().hand_on(|by| by >= position);
        shared.progress.update(|progress| Progress { position, in_flight: 0, ..progress });
    }
}

async fn run_once(
    handler: &impl CallHandler,
    shared: &Rc<WorkerShared>,
    lease: &mut dyn Lease,
) -> WorkerOutcome {
    let ConsumerSettings { concurrency, batch_size, linger, .. } = shared.consumer.settings;
    // Dead letters have waited once already, and no more of them will come.
    let linger = linger.filter(|_| !shared.is_redrive);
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
    let position = shared.progress.get().position;
    let call = |call: Call<'_>| handler.call(call, shared);
    let mut worker = Worker {
        shared,
        lease,
        schedule,
        running: RunningJobs::new(shared, call, H::HAS_QUEUE),
        delay: Delay::new(if shared.is_redrive {
            Duration::ZERO
        } else {
            shared.consumer.settings.delay
        }),
        entrance: Entrance::new(shared.consumer.gate.clone()),
        in_flight: 0,
        position,
        finished_to: position,
        committing: None,
        committed: position,
        is_exhausted: false,
        is_lease_over: false,
        turn: Turn::begin(Instant::now()),
        slice: SliceWaiter::default(),
        timer: None,
        outcome: WorkerOutcome::default(),
    };
    poll_fn(|cx| shared.consumer.run_handlers(|now| worker.poll(cx, now))).await;
    worker.into_outcome()
}

struct Worker<'a, S, C, F> {
    shared: &'a WorkerShared,
    lease: &'a mut dyn Lease,
    schedule: S,
    running: RunningJobs<'a, C, F>,
    delay: Delay,
    entrance: Entrance,
    in_flight: usize,
    /// The next offset for the schedule.
    position: u64,
    /// Everything below this offset is finished.
    finished_to: u64,
    committing: Option<u64>,
    committed: u64,
    is_exhausted: bool,
    is_lease_over: bool,
    turn: Turn,
    slice: SliceWaiter,
    timer: Option<Pin<Box<Sleep>>>,
    outcome: WorkerOutcome,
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
        if self.shared.consumer.closing.get().is_some() {
            self.schedule.stop_lingering();
        }
        while self.shared.run_state() != RunState::Cancelled {
            // Not `||`: each of these must run every time round.
            let has_moved = self.collect(cx) | self.start(cx) | self.commit(cx) | self.fetch(cx);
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
            self.in_flight += job.size;
            if let Some(reason) = job.retry_state.and_then(|it| it.give_up_reason.as_ref()) {
                // If the record did not decode, the handler has not heard of a gap before it.
                self.shared.gaps.borrow_mut().hand_on(|by| by == job.first.offset());
                self.running.store_dead_letter(job, reason.clone());
                self.turn.step();
                continue;
            }
            let gap = self.shared.gaps.borrow_mut().tell_with(job.first.offset());
            let Self { turn, entrance, shared, .. } = self;
            let may_go_on = || {
                turn.step();
                !turn.is_over
                    && shared.may_start()
                    && entrance.is_free()
                    && !shared.has_full_staging()
            };
            let Streak { passed, last, polled } = self.running.start(job, gap, may_go_on, cx);
            if passed > 0 {
                self.schedule.move_on(passed);
                self.finished_to = last.offset;
                self.count(JobKind::Call, passed);
            }
            if let Poll::Ready(result) = polled {
                self.finish_job(last, JobKind::Call, result);
            }
            self.turn.step();
        }
        if self.entrance.is_in_line() && !self.is_ready_for_job() {
            self.entrance.leave();
        }
        self.turn.steps != before
    }

    #[inline(always)]
    fn finish_job(&mut self, ended: JobSummary, kind: JobKind, result: Result<(), Nack>) {
        self.in_flight -= ended.records;
        if let Err(nack) = result {
            return self.fail(ended.id, ended.offset, kind, &nack);
        }
        self.count(kind, ended.records);
        self.finished_to = self.schedule.finish(ended.id).unwrap_or(self.finished_to);
    }

    /// A transform's records count when they are committed.
    #[inline(always)]
    fn count(&mut self, kind: JobKind, records: usize) {
        let (consumer, records) = (&self.shared.consumer, records as u64);
        if !consumer.settings.is_transform {
            let more = match kind {
                JobKind::Call => Finished { handled: records, dead_letters: 0 },
                JobKind::StoreDeadLetter => Finished { handled: 0, dead_letters: records },
            };
            consumer.count(more, &mut self.outcome.finished);
        }
    }

    /// One commit is under way at a time, so a busy worker's commits merge.
    fn commit(&mut self, cx: &mut Context) -> bool {
        if self.schedule.is_empty() {
            self.finished_to = self.position;
        }
        if self.is_lease_over || (self.committing.is_none() && self.finished_to == self.committed) {
            return false;
        }
        let offset = *self.committing.get_or_insert(self.finished_to);
        let place = self.shared.gaps.borrow().place_at(offset);
        let saved = self.lease.poll_commit(cx, place);
        self.committed = self.shared.staging.committed_part.take().unwrap_or(self.committed);
        match saved {
            Poll::Pending => return false,
            Poll::Ready(Ok(())) => (self.committing, self.committed) = (None, offset),
            Poll::Ready(Err(reason)) => self.lease_ended(reason),
        }
        self.shared.note_committed(self.committed);
        true
    }

    fn into_outcome(self) -> WorkerOutcome {
        let was_fenced = self.is_lease_over && self.outcome.broken.is_none();
        let finished = if was_fenced { 0 } else { self.finished_to.saturating_sub(self.committed) };
        let records = finished + self.in_flight as u64;
        let settings = &self.shared.consumer.settings;
        let unsaved = (records > 0).then(|| Backlog {
            topic: settings.topic.to_string(),
            group: settings.group.to_string(),
            partition: self.shared.partition,
            committed: self.committed,
            records,
        });
        WorkerOutcome { unsaved, ..self.outcome }
    }
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    fn is_working(&self) -> bool {
        self.shared.run_state() == RunState::Running && !self.is_lease_over
    }

    #[inline]
    fn may_start(&self) -> bool {
        !self.is_lease_over
            && self.shared.may_start()
            && (!self.shared.has_full_staging() || self.is_idle())
    }

    #[inline(always)]
    fn is_ready_for_job(&self) -> bool {
        self.may_start()
            && !(self.shared.has_full_staging() && self.schedule.next_due() > Some(self.turn.now))
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.committed == self.finished_to
    }

    fn is_done(&self) -> bool {
        let has_no_more = !self.is_working() || (self.is_exhausted && self.schedule.is_empty());
        let is_saved =
            self.is_lease_over || (self.committing.is_none() && self.committed == self.finished_to);
        let is_late = matches!(self.shared.run_state(), RunState::Draining(deadline) if deadline <= self.turn.now);
        is_late || (has_no_more && self.running.is_empty() && is_saved)
    }

    fn stop_with_error(&mut self, error: Error) {
        self.outcome.failure.get_or_insert(error);
        self.shared.escalate(RunState::Draining(later(
            Instant::now(),
            self.shared.consumer.settings.handover(),
        )));
    }

    #[cold]
    fn lease_ended(&mut self, reason: LeaseError) {
        self.is_lease_over = true;
        let error = match reason {
            LeaseError::Fenced => return,
            LeaseError::GoBack(offset) => return self.outcome.go_back_to = Some(offset),
            LeaseError::Broken(error) => error,
            LeaseError::Fatal(error) => self.outcome.failure.insert(error).clone(),
        };
        self.shared.consumer.last_error.replace(Some(error.to_string()));
        self.outcome.broken = Some(error);
    }
}
