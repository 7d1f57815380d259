//! The consumer actor. It owns a [`worker`] for each lease that its source lends it. A worker's
//! [`schedule`] chooses the next record, [`running`] calls the handler, and [`retry`] says what
//! follows a failure. Its [`journal`] holds all that lies between a call and its commit. [`pacing`] has the waits that the user asked for.
//!
//! It ends on `Stop`, on a failure, or when the source closes. After that it still answers
//! questions, for as long as someone holds its address.

pub(crate) mod actor_handler;
pub(crate) mod batch;
mod catching_up;
mod control;
pub(crate) mod decoder;
pub(crate) mod delivery;
mod earlier;
mod faulty_lease;
mod giving_up;
pub(crate) mod handler;
mod intake;
mod journal;
pub(crate) mod nack;
mod outside;
pub(crate) mod pacing;
mod redrive;
pub(crate) mod retry;
mod running;
mod schedule;
mod scope;
pub(crate) mod settings;
mod shared;
pub(crate) mod state;
mod time_slice;
pub(crate) mod transform;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::prelude::*;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::catching_up::CatchUpOrPark;
pub(crate) use self::control::{IsRunning, ListOutputs, Snapshot};
pub(crate) use self::earlier::earlier_outputs;
use self::faulty_lease::FaultyLease;
use self::handler::CallHandler;
pub(crate) use self::journal::{SharedRoom, StateTopics};
#[cfg(feature = "web")]
pub(crate) use self::journal::{memory_of_key, memory_of_timer};
pub(crate) use self::outside::{AwaitOutputs, NotedTopics, OutputTopics};
pub(crate) use self::redrive::{ListLeases, Round, RoundReport};
use self::settings::ConsumerSettings;
pub(crate) use self::shared::{BrokerLink, Closing, EndedConsumer, InputLink};
use self::shared::{ConsumerShared, Progress, RunState, WorkerOutcome, WorkerShared};
use crate::actor::Waiters;
use crate::backend::RedriveOrdered;
use crate::lease::{Event, Grant, LeaseId, SentLease, Source};
use crate::model::error::Error;
use crate::model::report::{Backlog, Ending};
use crate::model::time::from_now;

/// Runs a handler over a group's share of a topic, and commits each record only after the handler
/// has acknowledged it. Start one with [`Consumer::builder`].
///
/// | Message | Effect |
/// |---|---|
/// | [`CaughtUp`](crate::CaughtUp) | waits until all published so far is committed |
/// | [`Pause`](crate::Pause), [`Resume`](crate::Resume) | holds and releases new work |
/// | [`DescribeConsumer`](crate::DescribeConsumer) | says what it is doing |
/// | [`Stop`](crate::Stop) | finishes running handlers, commits and leaves |
/// | [`WhenEnded`](crate::WhenEnded) | waits for its end and says why it ended |
///
/// Dropping its address does not stop it.
pub struct Consumer {
    shared: Rc<ConsumerShared>,
    /// These three are dropped at the end.
    source: Option<Box<dyn Source>>,
    broker: Option<Rc<BrokerLink>>,
    run_worker: Option<Box<RunWorker>>,
    workers: BTreeMap<u32, WorkerSlot>,
    /// Work that its lease could not commit, until the partition is assigned again.
    unsaved: BTreeMap<u32, Vec<Backlog>>,
    /// The timers of the partitions that it has let go since it began to end.
    timers_left: u64,
    phase: ConsumerPhase,
    watchers: Waiters<(), Ending>,
}

/// Runs a worker, with the handler's type erased. It hands the lease back unreleased.
type RunWorker = dyn Fn(
    Rc<WorkerShared>,
    Box<dyn SentLease>,
) -> LocalBoxFuture<'static, (WorkerOutcome, Box<dyn SentLease>)>;

/// A worker, and the lease that waits for it to end.
struct WorkerSlot {
    lease: LeaseId,
    worker: Rc<WorkerShared>,
    next: Option<Grant>,
}

enum ConsumerPhase {
    Running,
    Leaving { result: Result<Ending, Error>, has_left: bool, end_number: u64 },
    Ended(Result<Ending, Error>),
}

/// Carries the lease, so that it is released only after the actor has seen why the worker ended.
struct WorkerEnded(u32, WorkerOutcome, Box<dyn SentLease>);

struct Left;

notices!(WorkerEnded, Left);

impl Consumer {
    pub(crate) fn new(
        settings: ConsumerSettings,
        handler: impl CallHandler,
        source: Box<dyn Source>,
        broker: Option<BrokerLink>,
    ) -> Self {
        if let Some((topics, broker)) = settings.state.as_ref().zip(broker.as_ref()) {
            broker.output_topics.note(&topics.state);
        }
        let handler = Rc::new(handler);
        let run_worker = move |worker: Rc<WorkerShared>, mut lease: Box<dyn SentLease>| {
            let handler = handler.clone();
            async move {
                let running = AssertUnwindSafe(worker::run(&*handler, &worker, lease.open()));
                // Users' code can still panic outside a call, in a `Drop` or a `Display`.
                let outcome = running.catch_unwind().await.unwrap_or_else(|panic| WorkerOutcome {
                    failure: Some(Error::panicked(&*panic)),
                    ..WorkerOutcome::default()
                });
                (outcome, lease)
            }
            .boxed_local()
        };
        Self {
            shared: Rc::new(ConsumerShared::new(settings)),
            source: Some(source),
            broker: broker.map(Rc::new),
            run_worker: Some(Box::new(run_worker)),
            workers: BTreeMap::new(),
            unsaved: BTreeMap::new(),
            timers_left: 0,
            phase: ConsumerPhase::Running,
            watchers: Waiters::new("callers waiting for this consumer to end"),
        }
    }

    fn assign(&mut self, grant: Grant, ctx: &mut Context<Self>) {
        let (ConsumerPhase::Running, Some(run_worker)) = (&self.phase, &self.run_worker) else {
            return;
        };
        let partition = grant.partition;
        if let Some(slot) = self.workers.get_mut(&partition) {
            slot.next = Some(grant);
            return;
        }
        self.unsaved.remove(&partition);
        let worker = Rc::new(WorkerShared::new(self.shared.clone(), self.broker.clone(), &grant));
        let (task, consumer) = (run_worker(worker.clone(), grant.lease), ctx.address());
        actix::spawn(
            task.map(move |(outcome, lease)| {
                consumer.do_send(WorkerEnded(partition, outcome, lease))
            }),
        );
        self.workers.insert(partition, WorkerSlot { lease: grant.id, worker, next: None });
        self.shared.share_window_between(self.workers.len());
    }

    fn end_lease(&mut self, partition: u32, lease: LeaseId, run_state: RunState) {
        if let Some(slot) = self.workers.get_mut(&partition) {
            slot.next.take_if(|next| next.id == lease);
            if slot.lease == lease {
                slot.worker.escalate(run_state);
            }
        }
    }

    /// Begins to end, or hurries an end that has begun. A failure outranks any other reason.
    fn end(&mut self, reason: Result<Ending, Error>, deadline: Instant, ctx: &mut Context<Self>) {
        match &mut self.phase {
            ConsumerPhase::Running => {
                static ENDS: AtomicU64 = AtomicU64::new(0);
                let end_number = ENDS.fetch_add(1, Ordering::Relaxed);
                self.phase = ConsumerPhase::Leaving { result: reason, has_left: false, end_number };
            }
            ConsumerPhase::Leaving { result: result @ Ok(_), .. } if reason.is_err() => {
                *result = reason
            }
            ConsumerPhase::Leaving { .. } => {}
            ConsumerPhase::Ended(_) => return,
        }
        if let Some(source) = &self.source {
            let (left, consumer) = (timeout_at(deadline, source.leave(deadline)), ctx.address());
            actix::spawn(left.map(move |_| consumer.do_send(Left)));
        }
        for slot in self.workers.values_mut() {
            slot.next = None;
            slot.worker.escalate(RunState::Draining(deadline));
        }
    }

    fn end_if_idle(&mut self) {
        let ConsumerPhase::Leaving { result, has_left: true, end_number } = &self.phase else {
            return;
        };
        if !self.workers.is_empty() {
            return;
        }
        let (failure, end_number) = (result.clone().err(), *end_number);
        let left: Vec<_> = std::mem::take(&mut self.unsaved).into_values().flatten().collect();
        let unfinished =
            |ending| if left.is_empty() { Ok(ending) } else { Err(Error::Unfinished { left }) };
        let result = result.clone().and_then(unfinished);
        let settings = &self.shared.settings;
        let (topic, group, name) = (settings.topic(), &settings.group, &settings.name);
        match &result {
            Ok(ending) => tracing::info!(
                topic = topic.as_str(),
                group = group.as_str(),
                member = name,
                ?ending,
                "consumer ended"
            ),
            // What the server sent may hold a payload, so only the caller sees it.
            Err(Error::Protocol { partition, .. }) => {
                tracing::error!(partition, "the line server keeps breaking the protocol");
            }
            Err(error) => {
                tracing::error!(topic = topic.as_str(), group = group.as_str(), member = name, %error, "consumer failed")
            }
        }
        if let Some(broker) = &self.broker {
            for (link, info) in broker.inputs.iter().zip(self.snapshot(&[]).by_input()) {
                let _ = link.ended.set(EndedConsumer {
                    info,
                    error: result.as_ref().err().map(Error::to_string),
                    failure: failure.clone(),
                    end_number,
                    timers: std::mem::take(&mut self.timers_left),
                });
            }
        }
        (self.source, self.broker, self.run_worker) = (None, None, None);
        self.watchers.answer_all(&result);
        self.phase = ConsumerPhase::Ended(result);
    }

    fn wake_workers(&self) {
        self.workers.values().for_each(|slot| slot.worker.wake());
    }

    fn running_source(&self) -> Option<&dyn Source> {
        self.source.as_deref().filter(|_| matches!(self.phase, ConsumerPhase::Running))
    }

    fn handover_deadline(&self) -> Instant {
        from_now(self.shared.settings.handover())
    }

    /// Why it takes no more work, if it does not.
    fn why_not_running(&self) -> Option<Error> {
        match &self.phase {
            ConsumerPhase::Running => None,
            ConsumerPhase::Leaving { result, .. } | ConsumerPhase::Ended(result) => {
                Some(result.clone().err().unwrap_or(Error::Closed))
            }
        }
    }
}

impl Actor for Consumer {
    type Context = Context<Self>;
}

impl Handler<Event> for Consumer {
    type Result = ();

    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) {
        match event {
            Event::Assigned(mut grant) => {
                if let Some(broker) = &self.broker {
                    let inputs = self.shared.settings.inputs.clone();
                    grant.lease = FaultyLease::around(grant.lease, broker.faults.clone(), inputs);
                    for (place, input) in grant.places.iter_mut().zip(&broker.inputs) {
                        place.unhandled.send_letters_to(input.dead_letters.letters.target().tag());
                    }
                }
                self.assign(grant, ctx);
            }
            Event::Revoked { partition, lease, deadline } => {
                self.end_lease(partition, lease, RunState::Draining(deadline))
            }
            Event::Lost { partition, lease } => {
                let news = format!(
                    "partition {partition} was lost: its group was out of reach, or a handover took too long"
                );
                self.shared.last_error.replace(Some(news));
                self.end_lease(partition, lease, RunState::Cancelled)
            }
            Event::RedriveOrdered(topic) => {
                let ordered = RedriveOrdered { topic, group: self.shared.settings.group.clone() };
                self.broker.as_ref().inspect(|broker| broker.redrives.do_send(ordered));
            }
            Event::Closed(reason) => self.end(reason, self.handover_deadline(), ctx),
        }
    }
}

impl Handler<WorkerEnded> for Consumer {
    type Result = ();

    fn handle(
        &mut self,
        WorkerEnded(partition, outcome, lease): WorkerEnded,
        ctx: &mut Context<Self>,
    ) {
        let next = self.workers.remove(&partition).and_then(|slot| {
            slot.worker.next_round.take();
            slot.worker.report(Progress::default());
            if slot.worker.hold.get().is_some() {
                let holds = self.workers.values().filter_map(|other| other.worker.hold.get());
                self.shared.gate.set_hold(holds.max());
            }
            slot.next
        });
        self.shared.share_window_between(self.workers.len());
        if let Some(failure) = &outcome.failure {
            self.end(Err(failure.clone()), self.handover_deadline(), ctx);
        }
        drop(lease);
        // After a mere handover, the next owner does the work again and nothing is owed.
        if outcome.broken.is_some() || self.why_not_running().is_some() {
            self.unsaved.insert(partition, outcome.unsaved);
        }
        if self.why_not_running().is_some() {
            self.timers_left += outcome.timers;
        }
        if let Some(next) = next {
            self.assign(next, ctx);
        }
        self.end_if_idle();
    }
}

impl Handler<Left> for Consumer {
    type Result = ();

    fn handle(&mut self, _: Left, _: &mut Context<Self>) {
        if let ConsumerPhase::Leaving { has_left, .. } = &mut self.phase {
            *has_left = true;
        }
        self.end_if_idle();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("settings", &self.shared.settings).finish_non_exhaustive()
    }
}
