//! One job at a time, in offset order: a single record, or a batch.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::{Job, JobId, JobKind, Schedule, WINDOW_RECORDS, asked_wait, free_window};
use crate::consumer::retry::RetryState;
use crate::model::chunk::Run;
use crate::model::report::Wait;
use crate::model::time::{Now, later};

#[derive(Clone, Copy, PartialEq, Eq)]
enum JobState {
    Ready,
    Running,
    Deferred(Instant),
}

struct HeldRun {
    run: Run,
    /// Its size when it came, which counts until its last record is done.
    stored_size: usize,
    /// How long a batch that begins in it may wait to fill.
    lingers_until: Option<Instant>,
}

pub(in crate::consumer) struct InOrder {
    batch_size: usize,
    linger: Option<Duration>,
    runs: VecDeque<HeldRun>,
    first_id: JobId,
    held: usize,
    held_bytes: usize,
    state: JobState,
    /// The size of the job at the front, which stays the same through its retries; 0 until chosen.
    size: usize,
    batch: Vec<Run>,
    retry_state: Option<RetryState>,
    /// How many records at the front were in a batch that failed for good.
    suspects: usize,
    /// For each gap among the records held, how many of them come before it.
    gaps: VecDeque<usize>,
}

impl InOrder {
    pub fn new(batch_size: usize, linger: Option<Duration>) -> Self {
        Self {
            batch_size,
            linger,
            runs: VecDeque::new(),
            first_id: 0,
            held: 0,
            held_bytes: 0,
            state: JobState::Ready,
            size: 0,
            batch: Vec::new(),
            retry_state: None,
            suspects: 0,
            gaps: VecDeque::new(),
        }
    }

    /// Views of the records of the job at the front.
    fn front(&self) -> Vec<Run> {
        let mut left = self.size;
        let take = |HeldRun { run, .. }: &HeldRun| {
            let mut run = (left > 0).then(|| run.clone())?;
            run.truncate(left);
            left -= run.len();
            Some(run)
        };
        self.runs.iter().map_while(take).collect()
    }

    #[inline(always)]
    fn may_start(&self, now: Instant) -> bool {
        self.state != JobState::Running && self.next_due().is_none_or(|due| due <= now)
    }

    /// Only a new batch lingers, and only one that can still grow.
    #[inline(always)]
    fn lingers_until(&self) -> Option<Instant> {
        self.linger?;
        let can_grow = self.size == 0 && self.held < self.batch_size && self.gaps.is_empty();
        self.runs.front().filter(|_| can_grow)?.lingers_until
    }

    /// A batch narrowed to one record gets all its attempts, since another may have been at fault.
    #[inline]
    fn narrow_to(&mut self, size: usize) {
        self.size = size;
        if size > 1 || self.retry_state.is_some() {
            self.retry_state = (size > 1).then(RetryState::last_chance);
        }
    }
}

impl Schedule for InOrder {
    fn anew(&self, first_id: JobId) -> Self {
        Self { first_id, ..Self::new(self.batch_size, self.linger) }
    }

    fn start_over(&mut self, first: JobId) {
        *self = self.anew(first);
    }

    #[inline]
    fn room(&self, window_bytes: usize) -> usize {
        // Waiting for half of the window keeps fetches large.
        let free = free_window(self.batch_size, self.held, self.held_bytes < window_bytes);
        if free >= WINDOW_RECORDS / 2 || self.held < self.batch_size { free } else { 0 }
    }

    #[inline(always)]
    fn push(&mut self, run: Run, now: &Now) {
        self.held += run.len();
        let stored_size = run.stored_size();
        self.held_bytes += stored_size;
        let lingers_until = self.linger.map(|linger| later(now.get(), linger));
        self.runs.push_back(HeldRun { run, stored_size, lingers_until });
    }

    fn mark_gap(&mut self) {
        if self.batch_size > 1 && self.held > self.gaps.back().copied().unwrap_or(0) {
            self.gaps.push_back(self.held);
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.held == 0
    }

    fn peek(&mut self, now: Instant) -> Option<JobKind> {
        (self.may_start(now) && !self.is_empty()).then(|| JobKind::of(self.retry_state.as_ref()))
    }

    #[inline(always)]
    fn next(&mut self, now: Instant) -> Option<Job<'_>> {
        if !self.may_start(now) || self.is_empty() {
            return None;
        }
        if self.size == 0 {
            self.size = self.batch_size.min(self.gaps.front().copied().unwrap_or(self.held));
        }
        self.state = JobState::Running;
        if self.batch_size > 1 {
            self.batch = self.front();
        }
        let (first, retry_state) = (&self.runs.front()?.run, self.retry_state.as_ref());
        let (id, leads_streak) = (self.first_id, self.batch_size == 1 && retry_state.is_none());
        Some(Job { id, first, batch: &self.batch, size: self.size, retry_state, leads_streak })
    }

    #[inline(always)]
    fn finish(&mut self, _: JobId) -> JobId {
        let mut left = self.size;
        while left > 0
            && let Some(HeldRun { run, stored_size, .. }) = self.runs.front_mut()
        {
            let count = left.min(run.len());
            left -= count;
            if count < run.len() {
                run.advance(count);
            } else {
                self.held_bytes -= *stored_size;
                self.runs.pop_front();
            }
        }
        self.batch.clear();
        self.held -= self.size;
        self.first_id += self.size as u64;
        if !self.gaps.is_empty() {
            self.gaps.iter_mut().for_each(|before| *before -= self.size);
            self.gaps.retain(|&before| before > 0);
        }
        self.suspects = self.suspects.saturating_sub(self.size);
        self.state = JobState::Ready;
        self.narrow_to(self.suspects);
        self.first_id
    }

    fn move_on(&mut self, count: usize) {
        self.runs[0].run.advance(count);
        self.held -= count;
        self.first_id += count as u64;
    }

    fn records(&mut self, _: JobId) -> Vec<Run> {
        self.front()
    }

    fn retry_state(&mut self, _: JobId) -> &mut RetryState {
        self.retry_state.get_or_insert_default()
    }

    fn defer(&mut self, _: JobId, due: Instant, _: bool) {
        self.state = JobState::Deferred(due);
    }

    fn narrow(&mut self, _: JobId) -> bool {
        if self.size == 1 {
            return false;
        }
        self.suspects = self.size;
        self.narrow_to(self.size / 2);
        self.state = JobState::Ready;
        true
    }

    fn stop_lingering(&mut self) {
        self.linger = None;
    }

    #[inline(always)]
    fn next_due(&self) -> Option<Instant> {
        match self.state {
            JobState::Deferred(due) => Some(due),
            JobState::Ready => self.lingers_until(),
            JobState::Running => None,
        }
    }

    fn first_due(&self) -> Option<Instant> {
        self.next_due()
    }

    fn waiting_for(&self, now: Instant) -> Option<Wait> {
        let linger = self.lingers_until().filter(|&until| until > now).map(|_| Wait::Linger);
        linger.or(asked_wait(self.retry_state.as_ref(), now))
    }

    fn is_stalled(&self) -> bool {
        self.retry_state.as_ref().is_some_and(RetryState::is_stalled)
    }
}
