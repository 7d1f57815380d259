//! What the consumer actor shares with its workers. They are all on one thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::Recipient;
use futures::task::AtomicWaker;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::gaps::Gaps;
use super::handler::Call;
use super::pacing::{Gate, Permit};
use super::settings::ConsumerSettings;
use super::time_slice;
use super::transform::Staging;
use crate::actor::Outputs;
use crate::backend::{BackendClient, Faults, OutputsUnderWay};
use crate::dead_letter::DeadLetterWriter;
use crate::lease::{Fence, Grant};
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::{Backlog, ConsumerInfo, Failure, Wait};
use crate::model::time::{from_now, wall_clock};

/// Records that a worker holds stay in memory after their eviction. So one partition's window has a
/// limit in bytes, and so have all of a consumer's together.
const WINDOW_BYTES: usize = 8 << 20;
const ALL_WINDOWS_BYTES: usize = 32 << 20;

/// What a consumer has of its broker, beyond leases. A line reader has none.
pub(crate) struct BrokerLink {
    pub client: BackendClient,
    pub limits: Limits,
    pub faults: Arc<Faults>,
    pub watchers: Recipient<OutputsUnderWay>,
    pub dead_letters: DeadLetterWriter,
    /// Set before this link is dropped, for the registry to keep.
    pub ended: Arc<OnceLock<EndedConsumer>>,
    /// Keeps the consumer in the broker's registry.
    pub _registration: Box<dyn Send>,
}

#[derive(Debug, Clone)]
pub(crate) struct EndedConsumer {
    pub info: ConsumerInfo,
    /// `None` if it was told to stop, and did.
    #[cfg_attr(not(feature = "web"), expect(dead_code))]
    pub error: Option<String>,
    /// Why it ended, if nobody had told it to.
    pub failure: Option<Error>,
    /// Rises with each consumer that begins to end.
    pub end_number: u64,
}

/// A shutdown of the broker that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Closing {
    pub deadline: Instant,
}

/// What all of a consumer's workers share.
pub(super) struct ConsumerShared {
    pub settings: ConsumerSettings,
    pub is_paused: Cell<bool>,
    pub gate: Rc<Gate>,
    pub closing: Cell<Option<Closing>>,
    /// Tells when a worker's [`Progress::parked_up_to`] changes.
    pub parking: watch::Sender<()>,
    /// The byte limit of each worker's window.
    pub window_bytes: Cell<usize>,
    pub outputs: Rc<Outputs>,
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
        Self {
            gate: Rc::new(Gate::new(settings.rate)),
            settings,
            is_paused: Cell::new(false),
            closing: Cell::new(None),
            parking: watch::Sender::new(()),
            window_bytes: Cell::new(WINDOW_BYTES),
            outputs: Rc::default(),
            calls: Cell::new(0),
            handler_time: Cell::default(),
            handled: Cell::new(0),
            retries: Cell::new(0),
            dead_letters: Cell::new(0),
            skipped: Cell::new(0),
            last_error: RefCell::new(None),
        }
    }

    pub fn share_window_between(&self, workers: usize) {
        self.window_bytes.set((ALL_WINDOWS_BYTES / workers.max(1)).min(WINDOW_BYTES));
    }

    /// Whatever runs the user's handler does so inside this. `run` is given the time.
    pub fn run_handlers<R>(&self, run: impl FnOnce(Instant) -> R) -> R {
        self.outputs.record(|| time_slice::spend(run))
    }

    /// Adds `more` to the consumer's counts, and to a worker's `own`.
    #[inline]
    pub fn count(&self, more: Finished, own: &mut Finished) {
        self.handled.update(|count| count + more.handled);
        self.dead_letters.update(|count| count + more.dead_letters);
        own.handled += more.handled;
        own.dead_letters += more.dead_letters;
    }

    #[inline]
    pub fn add_handler_time(&self, more: Duration) {
        self.handler_time.update(|time| time.saturating_add(more));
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
    pub waiting_for: Option<Wait>,
    /// Set if it will do nothing more before the broker closes, unless the log goes beyond this offset.
    pub parked_up_to: Option<u64>,
}

/// What the consumer actor shares with the worker of one lease.
pub(crate) struct WorkerShared {
    pub(super) consumer: Rc<ConsumerShared>,
    pub(super) broker: Option<Rc<BrokerLink>>,
    pub(super) partition: u32,
    pub(super) is_redrive: bool,
    pub(super) progress: Cell<Progress>,
    pub(super) failure: RefCell<Option<Failure>>,
    pub(super) waker: AtomicWaker,
    pub(super) staging: Staging,
    pub(super) gaps: RefCell<Gaps>,
    /// The uncommitted records that the lease has refused for the handler, by offset.
    pub(super) refusals: RefCell<VecDeque<(u64, Error)>>,
    pub(super) fence: Fence,
    /// For the call that is being made. A handler with a queue takes it along.
    pub(super) permit: Cell<Option<Permit>>,
    /// The end of the hold that its calls have put on the gate, which lasts no longer than its lease.
    pub(super) hold: Cell<Option<Instant>>,
    run_state: Cell<RunState>,
    changed: Notify,
}

impl WorkerShared {
    pub(super) fn new(
        consumer: Rc<ConsumerShared>,
        broker: Option<Rc<BrokerLink>>,
        grant: &Grant,
        is_redrive: bool,
    ) -> Self {
        let (Grant { partition, position, .. }, fence) = (grant, grant.fence.clone());
        let progress =
            Progress { position: *position, committed: *position, ..Progress::default() };
        let mut gaps = Gaps::default();
        gaps.add(grant.untold);
        Self {
            consumer,
            broker,
            gaps: RefCell::new(gaps),
            refusals: RefCell::default(),
            partition: *partition,
            is_redrive,
            progress: Cell::new(progress),
            failure: RefCell::new(None),
            waker: AtomicWaker::new(),
            staging: Staging::default(),
            fence,
            permit: Cell::new(None),
            hold: Cell::new(None),
            run_state: Cell::new(RunState::Running),
            changed: Notify::new(),
        }
    }

    #[inline]
    pub(super) fn run_state(&self) -> RunState {
        self.run_state.get()
    }

    /// Whether a handler call may begin now.
    #[inline]
    pub(super) fn may_start(&self) -> bool {
        self.run_state() == RunState::Running
            && !self.consumer.is_paused.get()
            && !self.fence.is_raised()
    }

    /// Its worker then starts only the job that holds the commit up, and that only when nothing
    /// else moves.
    #[inline]
    pub(super) fn has_full_staging(&self) -> bool {
        self.staging.is_full(self.consumer.window_bytes.get())
    }

    #[inline]
    pub(super) fn refusal_of(&self, call: Call<'_>) -> Option<Error> {
        let refusals = Some(self.refusals.borrow()).filter(|it| !it.is_empty())?;
        let (first, end) = (call.first.offset(), call.batch.last().map(|run| run.end()));
        let (offset, error) = refusals.get(refusals.partition_point(|it| it.0 < first))?;
        (*offset < end.unwrap_or(first + 1)).then(|| error.clone())
    }

    /// Drops what was kept for the records below this offset.
    #[inline]
    pub(super) fn note_committed(&self, offset: u64) {
        self.gaps.borrow_mut().forget_told_below(offset);
        while self.refusals.borrow_mut().pop_front_if(|it| it.0 < offset).is_some() {}
    }

    /// Whether a call that has passed the gate, and then waited in a queue, may still begin.
    pub(super) fn may_start_queued(&self) -> bool {
        self.may_start() && self.consumer.gate.held_until().is_none()
    }

    pub(super) fn hold_all_calls(&self, time: Duration) {
        let (gate, until) = (&self.consumer.gate, Some(from_now(time)));
        self.hold.update(|hold| hold.max(until));
        gate.set_hold(gate.held_until().max(until));
    }

    /// An earlier record that still holds up the commit keeps its place as the partition's failure.
    pub(super) fn note_failure(&self, offset: u64, committed: u64, error: &str) {
        self.consumer.last_error.replace(Some(error.into()));
        let (noted, time) = (&mut *self.failure.borrow_mut(), wall_clock());
        if noted.as_ref().is_none_or(|it| !(committed..offset).contains(&it.offset)) {
            let since = noted.as_ref().filter(|it| it.offset == offset).map_or(time, |it| it.since);
            *noted = Some(Failure { offset, since, time, error: error.into() });
        }
    }

    pub(super) fn report(&self, progress: Progress) {
        if self.progress.replace(progress).parked_up_to != progress.parked_up_to {
            self.consumer.parking.send_replace(());
        }
    }

    /// Ready once it is paused or told to end.
    pub(super) async fn stops_starting(&self) {
        while self.may_start() {
            self.changed.notified().await;
        }
    }

    /// Moves to a more urgent state or an earlier deadline, and never back.
    pub(super) fn escalate(&self, to: RunState) {
        self.run_state.set(match (self.run_state(), to) {
            (RunState::Draining(earlier), RunState::Draining(later)) => {
                RunState::Draining(earlier.min(later))
            }
            (RunState::Cancelled, _) | (_, RunState::Running) => self.run_state(),
            _ => to,
        });
        self.wake();
    }

    pub(super) fn wake(&self) {
        self.waker.wake();
        self.changed.notify_waiters();
    }
}

/// Counts of records, by how they ended.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Finished {
    pub handled: u64,
    pub dead_letters: u64,
}

/// How a worker ended.
#[derive(Debug, Default)]
pub(super) struct WorkerOutcome {
    pub finished: Finished,
    /// Work that was begun or done, and is not known to be committed.
    pub unsaved: Option<Backlog>,
    /// Why the lease could not go on. Its source decides what follows.
    pub broken: Option<Error>,
    /// Why the whole consumer cannot go on.
    pub failure: Option<Error>,
    /// Where the next worker on this lease is to begin.
    pub go_back_to: Option<u64>,
}
