//! What the consumer actor shares with the worker of one lease. Both are on one thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::task::AtomicWaker;
use tokio::time::Instant;

use super::policy::Policy;
use crate::model::draft::Draft;
use crate::model::error::Error;
use crate::model::report::Backlog;
use crate::source::Grant;

/// What a consumer needs of its broker, beyond leases. A line reader has none.
pub(crate) trait Host {
    /// The end of each partition, after every publish that was sent to the broker before now.
    fn ends(&self) -> LocalBoxFuture<'static, Result<Vec<u64>, Error>>;

    /// Ready once the dead letter is stored.
    fn bury(&self, letter: Draft) -> LocalBoxFuture<'static, Result<(), Error>>;

    /// Leases on the group's dead letters, each of which ends at the present end.
    fn exhume(&self) -> LocalBoxFuture<'static, Result<Vec<Grant>, Error>>;
}

/// What all of a consumer's workers share.
pub(super) struct Common {
    pub policy: Policy,
    pub is_paused: Cell<bool>,
    pub calls: Cell<u64>,
    pub handler_time: Cell<Duration>,
    pub handled: Cell<u64>,
    pub retries: Cell<u64>,
    pub dead_letters: Cell<u64>,
    pub skipped: Cell<u64>,
    pub last_error: RefCell<Option<String>>,
}

impl Common {
    pub fn new(policy: Policy) -> Self {
        let (is_paused, handled, retries, dead_letters, skipped, last_error) = Default::default();
        let (calls, handler_time) = Default::default();
        Self {
            policy,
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
pub(super) enum Order {
    Work,
    /// Start nothing, finish what runs, commit and end; but be done by this time.
    Drain(Instant),
    Cancel,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    pub position: u64,
    pub committed: u64,
    pub in_flight: usize,
    pub is_stalled: bool,
}

/// One worker's time on one lease.
pub(super) struct Shift {
    pub common: Rc<Common>,
    pub host: Option<Rc<dyn Host>>,
    pub partition: u32,
    pub is_redrive: bool,
    pub progress: Cell<Progress>,
    pub waker: AtomicWaker,
    order: Cell<Order>,
}

impl Shift {
    pub fn new(
        common: Rc<Common>,
        host: Option<Rc<dyn Host>>,
        grant: &Grant,
        is_redrive: bool,
    ) -> Self {
        let Grant { partition, position, .. } = *grant;
        let progress = Cell::new(Progress { position, committed: position, ..Progress::default() });
        let (waker, order) = (AtomicWaker::new(), Cell::new(Order::Work));
        Self { common, host, partition, is_redrive, progress, waker, order }
    }

    #[inline]
    pub fn order(&self) -> Order {
        self.order.get()
    }

    /// An order never undoes or delays an earlier one.
    pub fn command(&self, order: Order) {
        self.order.set(match (self.order(), order) {
            (Order::Drain(earlier), Order::Drain(later)) => Order::Drain(earlier.min(later)),
            (Order::Cancel, _) | (_, Order::Work) => self.order(),
            _ => order,
        });
        self.waker.wake();
    }
}

/// How a shift ended.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// Records that were finished, by the handler or as dead letters.
    pub finished: u64,
    /// Work that was begun or done, and is not known to be committed.
    pub unsaved: Option<Backlog>,
    /// Why the lease could not go on, if its source will see to that.
    pub broken: Option<Error>,
    /// Why the whole consumer cannot go on.
    pub failure: Option<Error>,
}
