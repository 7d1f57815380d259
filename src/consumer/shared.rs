//! What the consumer actor shares with the worker of one lease. Both are on one thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::task::AtomicWaker;
use tokio::time::Instant;

use super::settings::ConsumerSettings;
use crate::lease::Grant;
use crate::model::error::Error;
use crate::model::pending::PendingRecord;
use crate::model::report::Backlog;

/// What a consumer needs of its broker, beyond leases. A line reader has none.
pub(crate) trait Host {
    /// The end of each partition, after every publish that was sent to the broker before now.
    fn ends(&self) -> LocalBoxFuture<'static, Result<Vec<u64>, Error>>;

    /// Ready once the dead letter is stored.
    fn store_dead_letter(
        &self,
        letter: PendingRecord,
    ) -> LocalBoxFuture<'static, Result<(), Error>>;

    /// Leases on the group's dead letters, each of which ends at the present end.
    fn redrive_leases(&self) -> LocalBoxFuture<'static, Result<Vec<Grant>, Error>>;
}

/// What all of a consumer's workers share.
pub(super) struct ConsumerShared {
    pub settings: ConsumerSettings,
    pub is_paused: Cell<bool>,
    pub calls: Cell<u64>,
    pub handler_time: Cell<Duration>,
    pub handled: Cell<u64>,
    pub retries: Cell<u64>,
    pub dead_letters: Cell<u64>,
    pub skipped: Cell<u64>,
    pub last_error: RefCell<Option<String>>,
}

impl ConsumerShared {
    pub fn new(settings: ConsumerSettings) -> Self {
        let (is_paused, handled, retries, dead_letters, skipped, last_error) = Default::default();
        let (calls, handler_time) = Default::default();
        Self {
            settings,
            is_paused,
            calls,
            handler_time,
            handled,
            retries,
            dead_letters,
            skipped,
            last_error,
        }
    }
}

/// From the mildest to the most urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RunState {
    Running,
    /// Start nothing, finish what runs, commit and end; but be done by this time.
    Draining(Instant),
    Cancelled,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    pub position: u64,
    pub committed: u64,
    pub in_flight: usize,
    pub is_stalled: bool,
}

/// What the consumer actor shares with the worker of one lease.
pub(super) struct WorkerShared {
    pub consumer: Rc<ConsumerShared>,
    pub host: Option<Rc<dyn Host>>,
    pub partition: u32,
    pub is_redrive: bool,
    pub progress: Cell<Progress>,
    pub waker: AtomicWaker,
    run_state: Cell<RunState>,
}

impl WorkerShared {
    pub fn new(
        consumer: Rc<ConsumerShared>,
        host: Option<Rc<dyn Host>>,
        grant: &Grant,
        is_redrive: bool,
    ) -> Self {
        let Grant { partition, position, .. } = *grant;
        let progress = Cell::new(Progress { position, committed: position, ..Progress::default() });
        let (waker, run_state) = (AtomicWaker::new(), Cell::new(RunState::Running));
        Self { consumer, host, partition, is_redrive, progress, waker, run_state }
    }

    #[inline]
    pub fn run_state(&self) -> RunState {
        self.run_state.get()
    }

    /// An order never undoes or delays an earlier one.
    pub fn command(&self, run_state: RunState) {
        self.run_state.set(match (self.run_state(), run_state) {
            (RunState::Draining(earlier), RunState::Draining(later)) => {
                RunState::Draining(earlier.min(later))
            }
            (RunState::Cancelled, _) | (_, RunState::Running) => self.run_state(),
            _ => run_state,
        });
        self.waker.wake();
    }
}

/// How a worker ended.
#[derive(Debug, Default)]
pub(super) struct WorkerOutcome {
    /// Records that were finished, by the handler or as dead letters.
    pub finished: u64,
    /// Work that was begun or done, and is not known to be committed.
    pub unsaved: Option<Backlog>,
    /// Why the lease could not go on, if its source will see to that.
    pub broken: Option<Error>,
    /// Why the whole consumer cannot go on.
    pub failure: Option<Error>,
}
