//! Carrying out jobs, with their panics and hangs contained.
//!
//! The path of one record is inlined by force. Passing its small structs through memory stalls the
//! processor, and took most of the time.

use std::borrow::Cow;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::delivery::Attempt;
use super::giving_up::store_dead_letter;
use super::handler::Call;
use super::journal::Lane;
use super::nack::Nack;
use super::schedule::{Job, JobId, JobKind};
use super::scope::CallScope;
use super::shared::WorkerShared;
use super::time_slice;
use crate::actor::Caller;
use crate::model::error::Error;
use crate::model::gap::Gap;
use crate::model::time::later;

/// For a call this quick, reading the clock costs too much, so most such calls are not timed.
const QUICK: Duration = Duration::from_micros(5);
const UNTIMED_CALLS: u32 = 63;

/// What a worker must know of a job when it ends.
#[derive(Clone, Copy)]
pub(super) struct JobSummary {
    pub id: JobId,
    pub offset: u64,
    pub records: usize,
}

impl JobSummary {
    #[inline(always)]
    pub fn of(job: &Job<'_>) -> Self {
        Self { id: job.id, offset: job.first.offset(), records: job.size }
    }
}

/// Calls that were made one after another. Telling the schedule of them together saves more than
/// a quick call takes.
pub(super) struct Streak {
    /// How many were acknowledged before the last.
    pub passed: usize,
    pub last: JobSummary,
    pub polled: Poll<Result<(), Nack>>,
}

pub(super) type EndedJob = (JobSummary, JobKind, Result<(), Nack>);

/// A job that did not end at once.
struct WaitingJob<'a> {
    id: JobId,
    ended: LocalBoxFuture<'a, EndedJob>,
}

impl Future for WaitingJob<'_> {
    type Output = EndedJob;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<EndedJob> {
        self.ended.poll_unpin(cx)
    }
}

/// The jobs that a worker has in progress. A call is first polled in a slot that is reused, so a
/// handler that is done at once pays for no allocation and no timer.
pub(super) struct RunningJobs<'a, C, F> {
    worker: &'a WorkerShared,
    call: C,
    /// As [`CallHandler::HAS_QUEUE`](super::handler::CallHandler::HAS_QUEUE).
    has_queue: bool,
    slot: Pin<Box<Option<F>>>,
    waiting: FuturesUnordered<WaitingJob<'a>>,
    /// How many more calls go untimed.
    untimed_calls: u32,
    /// What the last timed call took, which each of those is taken to cost.
    call_time: Duration,
}

impl<C, F> RunningJobs<'_, C, F> {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.waiting.iter().map(|job| job.id)
    }
}

impl<'a, C, F> RunningJobs<'a, C, F>
where
    C: Fn(Call<'_>) -> F,
    F: Future<Output = Result<(), Nack>> + 'a,
{
    pub fn new(worker: &'a WorkerShared, call: C, has_queue: bool) -> Self {
        Self {
            worker,
            call,
            has_queue,
            slot: Box::pin(None),
            waiting: FuturesUnordered::new(),
            untimed_calls: 0,
            call_time: Duration::ZERO,
        }
    }

    /// Starts `job`. If it leads a streak, the records after it follow for as long as each is
    /// acknowledged at once and `may_go_on`. `gap` is for the job to tell.
    #[inline(always)]
    pub fn start(
        &mut self,
        job: Job<'_>,
        gap: Gap,
        mut may_go_on: impl FnMut() -> bool,
        cx: &mut Context,
    ) -> Streak {
        let mut last = JobSummary::of(&job);
        let number = job.spent().saturating_add(1);
        let is_redriven = Lane::of(job.id) == Lane::Letters;
        let mut attempt = Attempt::new(number, self.worker.consumer.group_hash, is_redriven, gap);
        if let Some(refusal) = self.worker.refusal_of(job.id, job.size) {
            drop(self.worker.permit.take());
            return Streak { passed: 0, last, polled: Poll::Ready(Err(Nack::reject(refusal))) };
        }
        // Only the worker adds refusals, so none comes during a streak.
        let leads_streak = job.leads_streak && !self.worker.has_refusals();
        let (partition, batch) = (self.worker.partition, job.batch);
        let mut records = Cow::Borrowed(job.first);
        let mut passed = 0;
        loop {
            let call = Call { job: last.id, partition, first: &records, batch, attempt };
            let polled = self.begin_call(call, last, cx);
            let is_acknowledged = matches!(polled, Poll::Ready(Ok(())));
            if !(leads_streak && is_acknowledged && records.len() > 1 && may_go_on()) {
                return Streak { passed, last, polled };
            }
            records.to_mut().advance(1);
            last.id += 1;
            last.offset += 1;
            attempt.gap = Gap::default();
            passed += 1;
        }
    }

    /// Returns the call's result, if that came at once.
    #[inline(always)]
    fn begin_call(
        &mut self,
        call: Call<'_>,
        summary: JobSummary,
        cx: &mut Context,
    ) -> Poll<Result<(), Nack>> {
        let scope = CallScope::new(self.worker, call);
        let began = (self.untimed_calls == 0).then(Instant::now);
        let first_poll = AssertUnwindSafe(|| {
            let (_entered, _caller) = (scope.enter(), Caller::enter_call(summary.id));
            self.slot.set(Some((self.call)(call)));
            poll_slot(&mut self.slot, cx)
        });
        let polled = catch_unwind(first_poll);
        if !self.has_queue {
            self.count_call(began);
        }
        if let Some(permit) = self.worker.permit.take() {
            drop(permit.begin());
        }
        let result = match polled {
            Ok(Poll::Ready(result)) => result,
            Ok(Poll::Pending) => {
                self.keep_running(summary, scope);
                return Poll::Pending;
            }
            Err(panic) => {
                self.slot.set(None);
                Err(panicked(&*panic))
            }
        };
        scope.note_result(&result);
        Poll::Ready(result)
    }

    pub fn store_dead_letter(&mut self, job: Job<'_>, reason: String) {
        self.wait_for(
            JobSummary::of(&job),
            JobKind::StoreDeadLetter,
            store_dead_letter(
                self.worker,
                job.id,
                job.first.record(self.worker.partition, 0),
                job.spent(),
                reason,
            ),
        );
    }

    pub fn poll_ended(&mut self, cx: &mut Context) -> Option<EndedJob> {
        if self.is_empty() {
            return None;
        }
        match self.waiting.poll_next_unpin(cx) {
            Poll::Ready(ended) => ended,
            Poll::Pending => None,
        }
    }

    #[inline]
    fn count_call(&mut self, began: Option<Instant>) {
        match began {
            Some(began) => {
                self.call_time = began.elapsed();
                self.untimed_calls = if self.call_time < QUICK { UNTIMED_CALLS } else { 0 };
            }
            None => self.untimed_calls -= 1,
        }
        self.worker.consumer.calls.update(|calls| calls + 1);
        self.worker.consumer.add_handler_time(self.call_time);
    }

    fn keep_running(&mut self, summary: JobSummary, scope: CallScope) {
        let (mut slot, own) = (std::mem::replace(&mut self.slot, Box::pin(None)), scope.clone());
        let step = poll_fn(move |cx| {
            let (_entered, _caller) = (own.enter(), Caller::enter_call(summary.id));
            poll_slot(&mut slot, cx)
        });
        let call = AssertUnwindSafe(step).catch_unwind();
        let call = call.map(|ended| ended.unwrap_or_else(|it| Err(panicked(&*it))));
        let note = move |result: &_| scope.note_result(result);
        if self.has_queue {
            return self.wait_for(summary, JobKind::Call, call.inspect(note));
        }
        let (consumer, began) = (&*self.worker.consumer, Instant::now());
        let timeout = consumer.settings.timeout;
        let timed = timeout_at(later(began, timeout), call).map(move |timed| {
            consumer.add_handler_time(began.elapsed());
            timed.unwrap_or_else(|_| {
                Err(Nack::retry(format!("the handler timed out after {timeout:?}")))
            })
        });
        self.wait_for(summary, JobKind::Call, timed.inspect(note));
    }

    fn wait_for(
        &mut self,
        summary: JobSummary,
        kind: JobKind,
        result: impl Future<Output = Result<(), Nack>> + 'a,
    ) {
        let ended = Box::pin(async move {
            let mut result = pin!(result);
            // Many calls may be ready to go on, and each may compute for long.
            let within_slice = poll_fn(|cx| {
                if time_slice::is_over(Instant::now()) {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                result.as_mut().poll(cx)
            });
            (summary, kind, within_slice.await)
        });
        self.waiting.push(WaitingJob { id: summary.id, ended });
    }
}

/// Empties the slot when the call ends, so that its delivery is dropped before it is committed.
#[inline(always)]
fn poll_slot<F: Future>(slot: &mut Pin<Box<Option<F>>>, cx: &mut Context) -> Poll<F::Output> {
    let polled = slot.as_mut().as_pin_mut().map_or(Poll::Pending, |call| call.poll(cx));
    if polled.is_ready() {
        slot.set(None);
    }
    polled
}

fn panicked(panic: &(dyn std::any::Any + Send)) -> Nack {
    Nack::retry(format!("the handler {}", Error::panicked(panic)))
}
