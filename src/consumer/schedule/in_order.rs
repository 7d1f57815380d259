//! One job at a time, in offset order: a single record, or a batch.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{Job, JobId, Schedule, WINDOW_RECORDS, free_window};
use crate::consumer::retry::RetryState;
use crate::model::chunk::Run;

#[derive(Clone, Copy, PartialEq, Eq)]
enum JobState {
    Ready,
    Running,
    Deferred(Instant),
}

pub(in crate::consumer) struct InOrder {
    partition: u32,
    batch_size: usize,
    /// Each run with its size when it came, which counts until its last record is done.
    runs: VecDeque<(Run, usize)>,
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
    pub fn new(partition: u32, batch_size: usize) -> Self {
        Self {
            partition,
            batch_size,
            runs: VecDeque::new(),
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
        let take = |(run, _): &(Run, usize)| {
            let mut run = (left > 0).then(|| run.clone())?;
            run.truncate(left);
            left -= run.len();
            Some(run)
        };
        self.runs.iter().map_while(take).collect()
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
    #[inline]
    fn room(&self, window_bytes: usize) -> usize {
        // Waiting for half of the window keeps fetches large.
        let free = free_window(self.batch_size, self.held, self.held_bytes < window_bytes);
        if free >= WINDOW_RECORDS / 2 || self.held < self.batch_size { free } else { 0 }
    }

    #[inline(always)]
    fn push(&mut self, run: Run) {
        self.held += run.len();
        let stored_size = run.stored_size();
        self.held_bytes += stored_size;
        self.runs.push_back((run, stored_size));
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

    #[inline(always)]
    fn next(&mut self, now: Instant) -> Option<Job> {
        match self.state {
            JobState::Running => return None,
            JobState::Deferred(due) if due > now => return None,
            JobState::Ready | JobState::Deferred(_) => {}
        }
        let first = self.runs.front()?.0.record(self.partition, 0);
        if self.size == 0 {
            self.size = self.batch_size.min(self.gaps.front().copied().unwrap_or(self.held));
        }
        self.state = JobState::Running;
        if self.batch_size > 1 {
            self.batch = self.front();
        }
        Some(Job::new(first.offset(), first, self.size, self.retry_state.as_ref()))
    }

    #[inline]
    fn batch(&self) -> &[Run] {
        &self.batch
    }

    #[inline(always)]
    fn finish(&mut self, _: JobId) -> Option<u64> {
        let (mut left, mut point) = (self.size, None);
        while left > 0
            && let Some((run, stored_size)) = self.runs.front_mut()
        {
            let count = left.min(run.len());
            run.advance(count);
            left -= count;

            point = Some(run.offset());
            if run.is_empty() {
                self.held_bytes -= *stored_size;
                self.runs.pop_front();
            }
        }
        self.batch.clear();
        self.held -= self.size;
        if !self.gaps.is_empty() {
            self.gaps.iter_mut().for_each(|before| *before -= self.size);
            self.gaps.retain(|&before| before > 0);
        }
        self.suspects = self.suspects.saturating_sub(self.size);
        self.state = JobState::Ready;
        self.narrow_to(self.suspects);
        point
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

    fn next_due(&self) -> Option<Instant> {
        match self.state {
            JobState::Deferred(due) => Some(due),
            JobState::Ready | JobState::Running => None,
        }
    }

    fn is_stalled(&self) -> bool {
        self.retry_state.as_ref().is_some_and(RetryState::has_failed)
    }
}
