//! The broker actor. It owns the back end and the registry of producers and consumers, checks each
//! message against the limits, and routes it. It stops on `Shutdown`, or with its last address.

mod catch_up;
mod command;
mod dead_letters;
mod ended;
mod failures;
mod faults;
mod handover;
mod inspect;
mod leftovers;
mod locks;
mod orphans;
mod outcome;
mod outsiders;
mod own_thread;
mod publish;
mod redrive;
mod registry;
mod reset;
mod shutdown;

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use actix::prelude::*;
use tokio::sync::watch;

use self::catch_up::ActivityWatchers;
use self::faults::DelayedRequests;
use self::inspect::MOST_SEARCHES;
use self::leftovers::UsedGroups;
use self::locks::NamedLocks;
pub(crate) use self::outsiders::{OutsideMembers, RegisterOutsiders};
use self::publish::GatheredPublishes;
use self::redrive::Redrives;
use self::registry::Registry;
pub(crate) use self::registry::{
    BackendInfo, DescribeBackend, Outbox, RegisterConsumer, RegisterProducer,
};
#[cfg(feature = "web")]
pub(crate) use self::registry::{ConsumerSurvey, SurveyConsumers};
use crate::actor::room::RoomPool;
use crate::actor::{Counters, Deferred, Reply, Waiters, can_start_actors, context, supervise};
use crate::backend::{Backend, BackendClient, Capabilities, Faults, Request};
use crate::consumer::SharedRoom;
#[cfg(feature = "web")]
pub(crate) use crate::consumer::{EndedConsumer, memory_of_key, memory_of_timer};
use crate::dead_letter::SearchedLetters;
use crate::embedded::Embedded;
use crate::message::lifecycle::{DescribeBroker, OnBrokerThread};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::{BrokerInfo, ShutdownReport};
use crate::model::time::is_clock_paused;

/// The actor that users hold the address of. Send it [`CreateTopic`](crate::CreateTopic),
/// [`Publish`](crate::Publish) and the other messages, and start producers and consumers on it.
///
/// ```
/// use actix::Actor;
/// use partix::{Broker, Consume, CreateTopic, Publish};
///
/// #[actix::main]
/// async fn main() -> Result<(), partix::Error> {
///     let broker = Broker::default().start();
///     broker.send(CreateTopic::new("orders", 2)).await??;
///
///     let id = broker.send(Publish::new("orders", "o1").partition(0)).await??;
///     assert_eq!(id.to_string(), "p0:0");
///
///     let records = broker.send(Consume::new("orders", "c1", 0, 10)).await??;
///     assert_eq!(records.iter().map(|record| record.value()).collect::<Vec<_>>(), [b"o1"]);
///     Ok(())
/// }
/// ```
///
/// Start it once, outside any `HttpServer::new` closure, and clone the address. Producers and
/// running consumers keep it alive; when they and the last address are gone it stops without
/// draining, so end with [`Shutdown`](crate::Shutdown).
pub struct Broker {
    state: Rc<BrokerState>,
}

/// The broker's state. Its own tasks and message responses share it, all on its thread.
struct BrokerState {
    limits: Limits,
    counters: Arc<Counters>,
    backend: RefCell<Box<dyn Backend>>,
    registry: RefCell<Registry>,
    /// Kept only for a back end that outlives the broker.
    used_groups: RefCell<UsedGroups>,
    capabilities: Capabilities,
    watchers: ActivityWatchers,
    outputs_under_way: RefCell<Vec<Weak<[Name]>>>,
    /// Puts the creations, deletions and new consumers of each topic name in order, so that the old
    /// topic's dead letters and the new one's never mix.
    topic_locks: NamedLocks,
    /// Keeps a purge of a group's dead letters apart from other purges, and from redrives.
    purge_locks: NamedLocks,
    redrives: Redrives,
    searched_letters: SearchedLetters,
    output_room: Arc<SharedRoom>,
    state_room: Arc<SharedRoom>,
    searches: RoomPool,
    faults: Arc<Faults>,
    has_had_faults: Cell<bool>,
    delayed: DelayedRequests,
    gathered: RefCell<GatheredPublishes>,
    phase: Cell<BrokerPhase>,
    /// The same, for other threads.
    announced_phase: watch::Sender<BrokerPhase>,
    shutdowns: RefCell<Waiters<(), ShutdownReport>>,
    shutdown_result: OnceCell<Result<ShutdownReport, Error>>,
    /// Dropped with the broker, which tells a thread of its own to end.
    keeps_thread_alive: Cell<Option<Reply<()>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BrokerPhase {
    Open,
    /// Shutting down, but handlers may still publish.
    Draining,
    /// Takes no more publishes.
    Sealed,
}

impl BrokerState {
    fn enter(&self, phase: BrokerPhase) {
        self.phase.set(phase);
        self.announced_phase.send_replace(phase);
    }

    fn submit(self: &Rc<Self>, request: Request) {
        self.submit_gathered();
        self.submit_now(request);
    }

    fn submit_now(self: &Rc<Self>, request: Request) {
        if let Some(topic) = request.makes_work_in() {
            if self.phase.get() == BrokerPhase::Sealed {
                return request.fail(Error::Closed);
            }
            self.note_work_in(topic);
        }
        if self.capabilities.is_durable {
            self.used_groups.borrow_mut().note(&request);
        }
        if self.has_had_faults.get() {
            return self.submit_with_faults(request);
        }
        self.backend.borrow_mut().submit(request);
    }
}

impl Broker {
    pub(crate) fn new(backend: Box<dyn Backend>, limits: Limits, counters: Arc<Counters>) -> Self {
        let state = BrokerState {
            output_room: SharedRoom::for_outputs(&limits),
            state_room: SharedRoom::new(limits.state_memory),
            limits,
            counters,
            capabilities: backend.capabilities(),
            backend: RefCell::new(backend),
            registry: RefCell::default(),
            used_groups: RefCell::default(),
            watchers: ActivityWatchers::default(),
            outputs_under_way: RefCell::default(),
            topic_locks: NamedLocks::default(),
            purge_locks: NamedLocks::default(),
            redrives: Redrives::default(),
            searched_letters: SearchedLetters::default(),
            searches: RoomPool::new("searches under way", MOST_SEARCHES),
            faults: Arc::default(),
            has_had_faults: Cell::new(false),
            delayed: DelayedRequests::default(),
            gathered: RefCell::default(),
            phase: Cell::new(BrokerPhase::Open),
            announced_phase: watch::Sender::new(BrokerPhase::Open),
            shutdowns: RefCell::new(Waiters::new("callers waiting for this shutdown")),
            shutdown_result: OnceCell::new(),
            keeps_thread_alive: Cell::new(None),
        };
        Self { state: Rc::new(state) }
    }

    pub(crate) fn start_here(self) -> Addr<Self> {
        let counters = self.state.counters.clone();
        supervise(context(), self, tracing::error_span!("broker"), counters)
    }

    pub(crate) fn client(broker: &Addr<Self>) -> BackendClient {
        BackendClient::new(broker.clone().recipient())
    }
}

/// An embedded broker with the default [`Limits`].
impl Default for Broker {
    fn default() -> Self {
        let (limits, counters) = (Limits::default(), Arc::<Counters>::default());
        let backend = Embedded::new(limits.clone(), counters.clone(), Vec::new());
        Self::new(Box::new(backend), limits, counters)
    }
}

impl Actor for Broker {
    type Context = Context<Self>;

    /// Outside an actix system, it runs on a [thread of its own](crate::BrokerBuilder::own_thread).
    ///
    /// # Panics
    ///
    /// Where that cannot be had, as under a paused clock. [`Broker::builder`] gives an error instead.
    fn start(self) -> Addr<Self> {
        if can_start_actors() {
            return self.start_here();
        }
        // It cannot leave this thread, but the only broker that users can make is the default.
        Self::start_on_own_thread(|| Ok(Self::default()))
            .unwrap_or_else(|error| panic!("partix cannot start its broker: {error}"))
    }

    /// For a broker that was started some other way, such as `start_in_arbiter`.
    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.set_mailbox_capacity(0);
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.state.end_turn();
    }
}

impl Supervised for Broker {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.state.end_turn();
    }
}

/// For partix's own requests, which the limits do not apply to or were already checked for.
impl Handler<Request> for Broker {
    type Result = ();

    fn handle(&mut self, request: Request, _: &mut Context<Self>) {
        self.state.submit(request);
    }
}

impl Handler<DescribeBroker> for Broker {
    type Result = Result<BrokerInfo, Error>;

    fn handle(&mut self, _: DescribeBroker, _: &mut Context<Self>) -> Self::Result {
        let Counters { unheard_failures, restarts, .. } = &*self.state.counters;
        let memory = self.state.backend.borrow().memory();
        Ok(BrokerInfo {
            memory_bytes: memory.map(|it| it.bytes),
            memory_total: memory.map(|it| it.total),
            unheard_failures: unheard_failures.load(Ordering::Relaxed),
            repeats: self.state.backend.borrow().key_ledger().repeats(),
            restarts: restarts.load(Ordering::Relaxed),
        })
    }
}

impl<R: Send + 'static> Handler<OnBrokerThread<R>> for Broker {
    type Result = Deferred<R>;

    fn handle(&mut self, run: OnBrokerThread<R>, _: &mut Context<Self>) -> Deferred<R> {
        if run.is_from_paused_clock && !is_clock_paused() {
            return Deferred::ready(Err(Error::paused_clock()));
        }
        Deferred::task(async { (run.make)().await })
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("limits", &self.state.limits).finish_non_exhaustive()
    }
}
