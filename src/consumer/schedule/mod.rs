//! Which of a lease's records to work on next, and how far that lets the commit go.
//! A schedule is handed the time and runs nothing itself.

mod by_key;
mod in_order;

use tokio::time::Instant;

pub(super) use self::by_key::ByKey;
pub(super) use self::in_order::InOrder;
use super::retry::RetryState;
use crate::model::chunk::Run;
use crate::model::record::Record;

/// A schedule holds at most this many records, counted from the commit point, unless its
/// concurrency or batch size calls for more.
const WINDOW_RECORDS: usize = 4096;

pub(super) type JobId = u64;

/// One call of the handler, or one dead letter to store.
pub(super) struct Job {
    pub id: JobId,
    pub first: Record,
    pub size: usize,
    pub spent: u32,
}

impl Job {
    #[inline(always)]
    fn new(id: JobId, first: Record, size: usize, retry_state: Option<&RetryState>) -> Self {
        Self { id, first, size, spent: retry_state.map_or(0, |retry_state| retry_state.spent) }
    }
}

pub(super) trait Schedule {
    /// How many records to fetch now. It takes no more than `window_bytes`, provided that it can
    /// keep its handlers busy.
    fn room(&self, window_bytes: usize) -> usize;

    /// `run` is not empty.
    fn push(&mut self, run: Run);

    /// Makes the next record pushed the first of its job, since only that one can report a gap.
    fn mark_gap(&mut self) {}

    /// Whether every record pushed is finished.
    fn is_empty(&self) -> bool;

    /// Starts the oldest job that may run.
    fn next(&mut self, now: Instant) -> Option<Job>;

    /// All the records of the job just started, if the handler takes batches.
    fn batch(&self) -> &[Run] {
        &[]
    }

    /// Ends a job for good. Returns the new commit point, if it has moved.
    fn finish(&mut self, id: JobId) -> Option<u64>;

    fn retry_state(&mut self, id: JobId) -> &mut RetryState;

    /// Puts a failed job back in its place until `due`. If it `keeps_slot`, it still counts
    /// against the concurrency, which spares a service that is down the rest of the window.
    fn defer(&mut self, id: JobId, due: Instant, keeps_slot: bool);

    /// Puts back a job that failed for good, to be tried in parts. `false` if it is one record.
    fn narrow(&mut self, id: JobId) -> bool;

    fn next_due(&self) -> Option<Instant>;

    /// Whether the commit point is held by a job that has failed.
    fn is_stalled(&self) -> bool;
}

/// The free part of the window of a schedule that works on `at_once` records at a time.
#[inline]
fn free_window(at_once: usize, held: usize, has_bytes_left: bool) -> usize {
    let most = if has_bytes_left { WINDOW_RECORDS.max(4 * at_once) } else { at_once };
    most.saturating_sub(held)
}
