//! What the consumer actor shares with its workers. They are all on one thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::Recipient;
use futures::task::AtomicWaker;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::earlier::EarlierWaits;
use super::journal::{Finished, Journal, SharedRoom, Timer};
use super::outside::{NotedTopics, OutsideSync};
use super::pacing::{Gate, Permit};
use super::redrive::Round;
use super::schedule::JobId;
use super::settings::ConsumerSettings;
use super::time_slice;
use crate::actor::Outputs;
use crate::backend::{BackendClient, Faults, OutputsUnderWay, RedriveOrdered};
use crate::dead_letter::DeadLetterWriter;
use crate::lease::{Fence, Grant, Input, PerInput};
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::{Backlog, ConsumerInfo, Failure, StateInfo, Wait};
use crate::model::state::GroupHash;
use crate::model::time::{Millis, from_now};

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
    pub redrives: Recipient<RedriveOrdered>,
    pub output_room: Arc<SharedRoom>,
    pub output_topics: NotedTopics,
    pub state_room: Arc<SharedRoom>,
    /// Shared by the group's consumers on this broker, so that none takes up topics that another's
    /// refused start is about to delete.
    pub set_up_turn: Arc<tokio::sync::Mutex<()>>,
    pub inputs: PerInput<InputLink>,
}

/// The broker knows a consumer once for each of its inputs.
pub(crate) struct InputLink {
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
    /// Those that its partitions had yet to fire.
    pub timers: u64,
}

/// A shutdown of the broker that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Closing {
    pub deadline: Instant,
    /// Timers that are due after this get no job of their own, or there might be no end of them.
    pub began: Millis,
}

/// What all of a consumer's workers share.
pub(super) struct ConsumerShared {
    pub settings: ConsumerSettings,
    pub group_hash: GroupHash,
    pub is_paused: Cell<bool>,
    pub gate: Rc<Gate>,
    pub closing: Cell<Option<Closing>>,
    /// Tells when a worker's [`Progress::parked`] changes.
    pub parking: watch::Sender<()>,
    /// The same for its [`Progress::settled_before`].
    pub firing: watch::Sender<()>,
    /// The byte limit of each worker's window.
    pub window_bytes: Cell<usize>,
    pub outputs: Rc<Outputs>,
    pub calls: Cell<u64>,
    pub handler_time: Cell<Duration>,
    pub retries: Cell<u64>,
    pub counts: PerInput<Counts>,
    pub last_error: RefCell<Option<String>>,
}

/// What has become of one input's records.
#[derive(Default)]
pub(super) struct Counts {
    pub handled: Cell<u64>,
    pub dead_letters: Cell<u64>,
    pub skipped: Cell<u64>,
}

impl Counts {
    pub fn add(&self, more: Finished) {
        self.handled.update(|count| count + more.handled);
        self.dead_letters.update(|count| count + more.dead_letters);
    }
}

impl ConsumerShared {
    pub fn new(settings: ConsumerSettings) -> Self {
        Self {
            gate: Rc::new(Gate::new(settings.rate)),
            group_hash: GroupHash::of(&settings.group),
            counts: settings.inputs.iter().map(|_| Counts::default()).collect(),
            settings,
            is_paused: Cell::new(false),
            closing: Cell::new(None),
            parking: watch::Sender::new(()),
            firing: watch::Sender::new(()),
            window_bytes: Cell::new(WINDOW_BYTES),
            outputs: Rc::default(),
            calls: Cell::new(0),
            handler_time: Cell::default(),
            retries: Cell::new(0),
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

/// A worker that will do nothing more before the broker closes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Parked {
    ForGood,
    /// Unless an input goes beyond its position. `read` changes with those.
    UntilMoreComes {
        read: u64,
    },
}

pub(super) struct FailedJob {
    pub job: JobId,
    pub input: Input,
    pub failure: Failure,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    /// Its first job that is not finished.
    pub finished: JobId,
    pub in_flight: usize,
    pub is_stalled: bool,
    pub busy_since: Option<Instant>,
    pub waiting_for: Option<Wait>,
    pub parked: Option<Parked>,
    /// What a restore has read so far.
    pub state: Option<StateInfo>,
    /// Set once its state is restored. The timers before this time have fired, and that is committed.
    pub settled_before: Option<Millis>,
}

/// What the consumer actor shares with the worker of one lease.
pub(crate) struct WorkerShared {
    pub(super) consumer: Rc<ConsumerShared>,
    pub(super) broker: Option<Rc<BrokerLink>>,
    pub(super) partition: u32,
    pub(super) progress: Cell<Progress>,
    pub(super) failure: RefCell<Option<FailedJob>>,
    pub(super) fatal_error: RefCell<Option<Error>>,
    pub(super) waker: AtomicWaker,
    /// Calls stage their outputs in it. See [`Self::change_journal`].
    pub(super) journal: RefCell<Journal>,
    /// What each call must know of the journal, at no cost to a handler that stages nothing.
    has_full_journal: Cell<bool>,
    has_refusals: Cell<bool>,
    pub(super) earlier_waits: RefCell<EarlierWaits>,
    /// Those that the worker has yet to look at.
    pub(super) outside_syncs: RefCell<Vec<OutsideSync>>,
    pub(super) next_round: RefCell<Option<Box<Round>>>,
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
    ) -> Self {
        let Grant { partition, places, fence, .. } = grant;
        let room = broker.as_ref().filter(|_| consumer.settings.is_transform);
        let journal = Journal::new(places, room.map(|broker| broker.output_room.share()));
        Self {
            consumer,
            broker,
            partition: *partition,
            progress: Cell::default(),
            failure: RefCell::new(None),
            fatal_error: RefCell::new(None),
            waker: AtomicWaker::new(),
            journal: RefCell::new(journal),
            has_full_journal: Cell::new(false),
            has_refusals: Cell::new(false),
            earlier_waits: RefCell::default(),
            outside_syncs: RefCell::default(),
            next_round: RefCell::new(None),
            fence: fence.clone(),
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

    /// The next offset to take in.
    #[inline]
    pub(super) fn position(&self, input: Input) -> u64 {
        self.journal.borrow().position(input)
    }

    /// Whether a handler call may begin now.
    #[inline]
    pub(super) fn may_start(&self) -> bool {
        self.run_state() == RunState::Running
            && !self.consumer.is_paused.get()
            && !self.fence.is_raised()
    }

    /// Makes a change that may bear on which calls can be made.
    #[inline]
    pub(super) fn change_journal<R>(&self, change: impl FnOnce(&mut Journal) -> R) -> R {
        let journal = &mut *self.journal.borrow_mut();
        let result = change(journal);
        self.has_full_journal.set(journal.is_full(self.consumer.window_bytes.get()));
        self.has_refusals.set(journal.has_refusals());
        result
    }

    /// Its worker then starts only the job that holds the commit up, and that only when nothing
    /// else moves.
    #[inline]
    pub(super) fn has_full_journal(&self) -> bool {
        self.has_full_journal.get()
    }

    #[inline]
    pub(super) fn has_refusals(&self) -> bool {
        self.has_refusals.get()
    }

    #[inline]
    pub(super) fn refusal_of(&self, job: JobId, records: usize) -> Option<String> {
        self.has_refusals().then(|| self.journal.borrow().refusal(job, records))?
    }

    pub(super) fn timer_before(&self, job: JobId) -> Option<Timer> {
        self.journal.borrow().timer_before(job).map(|(_, timer)| timer.clone())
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

    pub(super) fn report(&self, progress: Progress) {
        let before = self.progress.replace(progress);
        if before.parked != progress.parked {
            self.consumer.parking.send_replace(());
        }
        if before.settled_before != progress.settled_before {
            self.consumer.firing.send_replace(());
        }
    }

    /// Lets what is running finish and be committed, and then ends the whole consumer with this error.
    pub(super) fn end_consumer(&self, error: Error) {
        self.fatal_error.borrow_mut().get_or_insert(error);
        self.escalate(RunState::Draining(from_now(self.consumer.settings.handover())));
    }

    /// Ready once it is told to end.
    pub(super) async fn ends(&self) {
        while self.run_state() == RunState::Running {
            self.changed.notified().await;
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

/// How a worker ended.
#[derive(Debug, Default)]
pub(super) struct WorkerOutcome {
    /// Work that was begun or done, and is not known to be committed.
    pub unsaved: Vec<Backlog>,
    /// Why the lease could not go on. Its source decides what follows.
    pub broken: Option<Error>,
    /// Why the whole consumer cannot go on.
    pub failure: Option<Error>,
    pub timers: u64,
}
