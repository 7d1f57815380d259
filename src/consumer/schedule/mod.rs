//! Which of a lease's records to work on next, and how far that lets the commit go.
//! A schedule is handed the time and runs nothing itself.

mod by_key;
mod in_order;

use tokio::time::Instant;

pub(super) use self::by_key::ByKey;
pub(super) use self::in_order::InOrder;
use super::retry::RetryState;
use crate::model::chunk::Run;
use crate::model::report::Wait;
use crate::model::time::Now;

/// A schedule holds at most this many records, counted from the commit point, unless its
/// concurrency or batch size calls for more.
const WINDOW_RECORDS: usize = 4096;

/// The number of a job's first record. A schedule counts its records one by one, whatever their offsets.
pub(super) type JobId = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JobKind {
    Call,
    StoreDeadLetter,
}

impl JobKind {
    fn of(retry_state: Option<&RetryState>) -> Self {
        retry_state
            .and_then(|it| it.give_up_reason.as_ref())
            .map_or(Self::Call, |_| Self::StoreDeadLetter)
    }
}

/// One call of the handler, or one dead letter to store.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub id: JobId,
    /// It begins with the job's first record.
    pub first: &'a Run,
    /// All of its records, if the handler takes batches.
    pub batch: &'a [Run],
    pub size: usize,
    pub retry_state: Option<&'a RetryState>,
    /// Whether each further record of `first` would be the next job, if the one before it ended.
    pub leads_streak: bool,
}

impl Job<'_> {
    #[inline(always)]
    pub fn spent(&self) -> u32 {
        self.retry_state.map_or(0, |retry_state| retry_state.spent)
    }
}

pub(super) trait Schedule {
    /// An empty one of its kind, whose first record will have this number.
    fn anew(&self, first: JobId) -> Self;

    /// Empties it, for the records from `first` on to be pushed again. A job that was waiting for its
    /// retry beside others goes on waiting.
    fn start_over(&mut self, first: JobId);

    /// How many records to fetch now. It takes no more than `window_bytes`, provided that it can
    /// keep its handlers busy.
    fn room(&self, window_bytes: usize) -> usize;

    /// `run` is not empty.
    fn push(&mut self, run: Run, now: &Now);

    /// Makes the next record pushed the first of its job, since only that one can report a gap.
    fn mark_gap(&mut self) {}

    /// Whether every record pushed is finished.
    fn is_empty(&self) -> bool;

    /// The job that [`next`](Self::next) would start.
    fn peek(&mut self, now: Instant) -> Option<JobKind>;

    /// Starts the oldest job that may run.
    fn next(&mut self, now: Instant) -> Option<Job<'_>>;

    /// Ends a job for good. Returns the first record that is unfinished.
    fn finish(&mut self, id: JobId) -> JobId;

    /// Passes the first `count` records of a streak, which are acknowledged. The running job is
    /// then the next record's, with an id that is `count` higher, and that is the commit point.
    fn move_on(&mut self, count: usize);

    fn records(&mut self, id: JobId) -> Vec<Run>;

    fn retry_state(&mut self, id: JobId) -> &mut RetryState;

    /// Puts a failed job back in its place until `due`. If it `keeps_slot`, it still counts
    /// against the concurrency, which spares a service that is down the rest of the window.
    fn defer(&mut self, id: JobId, due: Instant, keeps_slot: bool);

    /// Puts back a job that failed for good, to be tried in parts. `false` if it is one record.
    fn narrow(&mut self, id: JobId) -> bool;

    fn stop_lingering(&mut self) {}

    fn next_due(&self) -> Option<Instant>;

    /// When the job at the commit point is to be tried again.
    fn first_due(&self) -> Option<Instant>;

    /// What the job at the commit point is waiting for, if that is on purpose.
    fn waiting_for(&self, now: Instant) -> Option<Wait>;

    /// Whether the commit point is held by a job that has failed.
    fn is_stalled(&self) -> bool;
}

fn asked_wait(retry_state: Option<&RetryState>, now: Instant) -> Option<Wait> {
    (retry_state?.asked_until? > now).then_some(Wait::RetryAfter)
}

/// The free part of the window of a schedule that works on `at_once` records at a time.
#[inline]
fn free_window(at_once: usize, held: usize, has_bytes_left: bool) -> usize {
    let most = if has_bytes_left { WINDOW_RECORDS.max(4 * at_once) } else { at_once };
    most.saturating_sub(held)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::chunk::{Chunk, RecordParts};

    /// A record for each character, which is its key.
    fn holding<S: Schedule>(mut schedule: S, keys: &str) -> S {
        let record = |key| RecordParts { key: Some(key), ..RecordParts::default() };
        let chunk = Chunk::of(keys.as_bytes().chunks(1).map(record));
        schedule.push(Run::new(chunk, 0), &Now::default());
        schedule
    }

    fn start_all(schedule: &mut impl Schedule, now: Instant) -> Vec<u64> {
        std::iter::from_fn(|| schedule.next(now).map(|job| job.first.offset())).collect()
    }

    #[test]
    fn a_key_waits_through_its_retry_while_others_go_on_and_the_commit_waits_too() {
        let (mut schedule, now) = (holding(ByKey::new(2), "aabc"), Instant::now());
        let due = now + Duration::from_secs(1);
        assert_eq!(start_all(&mut schedule, now), [0, 2]);
        schedule.defer(0, due, false);
        assert_eq!(start_all(&mut schedule, now), [3]);
        assert_eq!([schedule.finish(2), schedule.finish(3)], [0, 0]);

        assert_eq!((schedule.next_due(), start_all(&mut schedule, due)), (Some(due), vec![0]));
        assert_eq!((schedule.finish(0), start_all(&mut schedule, due)), (1, vec![1]));
        assert_eq!(schedule.finish(1), 4);
    }

    #[test]
    fn jobs_that_end_at_once_and_jobs_that_do_not_keep_the_order_of_a_key() {
        let (mut schedule, now) = (holding(ByKey::new(4), "abbcb"), Instant::now());
        let start_and_end = |schedule: &mut ByKey| {
            let id = schedule.next(now).unwrap().id;
            schedule.finish(id)
        };
        assert_eq!(start_and_end(&mut schedule), 1);
        assert_eq!(start_all(&mut schedule, now), [1, 3]);
        assert_eq!([schedule.finish(3), schedule.finish(1)], [1, 2]);
        assert_eq!([start_and_end(&mut schedule), start_and_end(&mut schedule)], [4, 5]);
        assert!(schedule.is_empty());
    }

    #[test]
    fn the_record_that_ends_a_streak_is_retried_alone_and_the_commit_follows_it() {
        fn check(mut schedule: impl Schedule) {
            let now = Instant::now();
            assert!(schedule.next(now).is_some_and(|job| job.id == 0 && job.leads_streak));
            schedule.move_on(2);
            assert_eq!(schedule.records(2)[0].offset(), 2);
            schedule.retry_state(2).spent = 1;
            schedule.defer(2, now, false);
            let job = schedule.next(now).unwrap();
            assert_eq!((job.id, job.spent(), job.leads_streak), (2, 1, false));
            assert_eq!((schedule.finish(2), start_all(&mut schedule, now)), (3, vec![3]));
            assert_eq!((schedule.finish(3), schedule.is_empty()), (4, true));
        }
        check(holding(InOrder::new(1, None), "aaaa"));
        check(holding(ByKey::new(4), "aaaa"));
    }

    #[test]
    fn a_job_keeps_its_attempts_and_its_wait_when_the_jobs_around_it_are_done_again() {
        let (mut schedule, now) = (holding(ByKey::new(4), "aab"), Instant::now());
        let due = now + Duration::from_secs(1);
        assert_eq!((start_all(&mut schedule, now), schedule.finish(0)), (vec![0, 2], 1));
        assert_eq!((start_all(&mut schedule, now), schedule.finish(2)), (vec![1], 1));
        schedule.retry_state(1).spent = 2;
        schedule.defer(1, due, false);

        schedule.start_over(0);
        let mut schedule = holding(schedule, "aab");
        assert_eq!((start_all(&mut schedule, now), schedule.finish(0)), (vec![0, 2], 1));
        assert_eq!((start_all(&mut schedule, now), schedule.first_due()), (vec![], Some(due)));
        assert_eq!(schedule.next(due).map(|job| (job.id, job.spent())), Some((1, 2)));
    }

    #[test]
    fn a_failed_batch_is_halved_until_the_record_at_fault_is_alone() {
        let (mut schedule, mut jobs) = (holding(InOrder::new(4, None), "aaaaaa"), Vec::new());
        while let Some(Job { id, first, size, .. }) = schedule.next(Instant::now()) {
            let offsets = first.offset()..first.offset() + size as u64;
            if !(offsets.contains(&2) && schedule.narrow(id)) {
                assert_eq!(schedule.finish(id), offsets.end);
            }
            jobs.push(offsets);
        }
        assert_eq!(jobs, [0..4, 0..2, 2..4, 2..3, 3..4, 4..6]);
    }

    #[test]
    fn a_window_that_is_full_of_bytes_takes_only_enough_to_keep_its_handlers_busy() {
        assert_eq!(holding(InOrder::new(5, None), "abc").room(1), 2);
        assert_eq!(holding(InOrder::new(1, None), "abc").room(1), 0);
        assert_eq!(holding(InOrder::new(1, None), "abc").room(1 << 20), WINDOW_RECORDS - 3);
    }
}
