//! The connection actor. It owns the life of one link for each partition: it dials, lends the link
//! to the consumer, and decides what follows when it comes back. It stops when the consumer leaves.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::prelude::*;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use send_wrapper::SendWrapper;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::census::Census;
use super::lease::LineLease;
use super::link::{ByteStream, Link, LinkFault, LinkLimits};
use crate::actor::{Reply, Waiters, ask, context};
use crate::lease::{Event, Fence, Grant, LeaseId, Source};
use crate::line::codec::{LineReply, LineRequest};
use crate::model::error::Error;
use crate::model::report::Ending;
use crate::model::time::Backoff;

const REDIAL: Backoff = Backoff { first: Duration::from_millis(10), cap: Duration::from_secs(5) };

/// A server that makes no sense this often, with no progress between, will not get better.
const MOST_GARBLED: u32 = 5;

/// How often a follower of all partitions asks whether there are more.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(10);
const RECOUNT_PAUSE: Duration = Duration::from_secs(1);

pub(crate) type Dial =
    Box<dyn FnMut() -> LocalBoxFuture<'static, io::Result<Pin<Box<dyn ByteStream>>>>>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LineSettings {
    pub partitions: u32,
    pub asks_for_partitions: bool,
    pub follows: bool,
    pub dial_attempts: Option<u32>,
    pub link: LinkLimits,
}

#[derive(Debug, Default)]
pub(crate) struct LineCounts {
    pub fetched: AtomicU64,
    pub committed: AtomicU64,
    /// Counts requests to catch up. An `EMPTY` answers those made before its fetch was sent.
    pub(super) rounds: AtomicU64,
}

/// Only the reader's thread writes a meter, so this needs no atomic addition.
pub(super) fn count(counts: &AtomicU64) {
    counts.store(counts.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
}

pub(crate) struct Connection {
    dial: Rc<RefCell<Dial>>,
    settings: LineSettings,
    counts: Arc<LineCounts>,
    consumer: Recipient<Event>,
    census: Rc<Census>,
    partitions: Vec<PartitionLink>,
    /// The partitions that are not done with, each under the last round in which it was empty.
    open: BTreeSet<(u64, u32)>,
    was_revoked: bool,
    leases: LeaseId,
    catching_up: Waiters<u64, ()>,
}

#[derive(Default)]
struct PartitionLink {
    /// Dialling, or repeating the last commit.
    task: Option<AbortHandle>,
    /// Counted since the last commit or `EMPTY`, so that a link that opens and dies backs off too.
    failures: u32,
    garbled: u32,
    drained_round: u64,
}

pub(super) enum ReturnReason {
    /// The consumer let it go.
    Released,
    Empty,
    LinkFault(LinkFault),
}

pub(super) struct Returned {
    pub partition: u32,
    pub link: Option<SendWrapper<Link>>,
    pub saved: u64,
    pub has_served: bool,
    pub has_committed: bool,
    pub why: ReturnReason,
}

/// A follower found the end of a partition during this round.
pub(super) struct Drained(pub u32, pub u64);

struct Dialled(u32, Result<(SendWrapper<Link>, u64), LinkFault>);
struct HandedOver(u32);
struct AwaitEmpty(Reply<()>);
struct HangUp;

notices!(Returned, Drained, Dialled, HandedOver, AwaitEmpty, HangUp);

impl Connection {
    pub fn launch(
        dial: Dial,
        settings: LineSettings,
        counts: Arc<LineCounts>,
        consumer: Recipient<Event>,
    ) -> Box<dyn Source> {
        let connection = Self {
            dial: Rc::new(dial.into()),
            settings,
            counts,
            consumer,
            census: Rc::new(Census::new(settings.partitions, settings.asks_for_partitions)),
            partitions: Vec::new(),
            open: BTreeSet::new(),
            was_revoked: false,
            leases: LeaseId::default(),
            catching_up: Waiters::new("callers waiting for this reader to catch up"),
        };
        Box::new(LineSource(context().run(connection)))
    }

    fn dial_new_partitions(&mut self, ctx: &mut Context<Self>) {
        for partition in self.partitions.len() as u32..self.census.partitions() {
            self.partitions.push(PartitionLink::default());
            self.open.insert((0, partition));
            self.dial(partition, Duration::ZERO, ctx);
        }
    }

    /// It dials when it is first polled.
    fn new_link(&self) -> impl Future<Output = Result<Link, LinkFault>> + use<> {
        let (dial, limits) = (self.dial.clone(), self.settings.link);
        let open = async move {
            let dialling = dial.borrow_mut()();
            let late =
                |_| LinkFault::Broken(format!("no connection within {:?}", limits.reply_timeout));
            Ok(Link::new(timeout(limits.reply_timeout, dialling).await.map_err(late)??, limits))
        };
        let panicked =
            |panic: Box<_>| Err(LinkFault::Garbled(format!("dial {}", Error::panicked(&*panic))));
        AssertUnwindSafe(open).catch_unwind().map(move |opened| opened.unwrap_or_else(panicked))
    }

    /// Takes up any partitions that were added. It asks on a link of its own, since any partition's
    /// may be busy or gone.
    fn recount(&self) -> impl ActorFuture<Self, Output = Result<(), LinkFault>> + use<> {
        let (link, census) = (self.new_link(), self.census.clone());
        let counted = async move { census.ask_again(&mut link.await?).await };
        counted.into_actor(self).map(|counted, connection, ctx| {
            connection.dial_new_partitions(ctx);
            counted
        })
    }

    fn recount_later(&self, ctx: &mut Context<Self>) {
        ctx.run_later(RECOUNT_INTERVAL, |connection, ctx| {
            if !connection.census.is_answered() {
                return connection.recount_later(ctx);
            }
            // The partitions' own links tell of a server that fails.
            ctx.spawn(connection.recount().map(|_, connection, ctx| connection.recount_later(ctx)));
        });
    }

    fn dial(&mut self, partition: u32, delay: Duration, ctx: &mut Context<Self>) {
        let (link, census, connection) = (self.new_link(), self.census.clone(), ctx.address());
        let open = async move {
            let mut link = link.await?;
            let position = |answer: LineReply| {
                if let LineReply::Position(saved) = answer { Some(saved) } else { None }
            };
            let saved = link.ask(LineRequest::Committed { partition }, position).await?;
            census.ask_if_due(partition, &mut link).await?;
            Ok((SendWrapper::new(link), saved))
        };
        let task = actix::spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            connection.do_send(Dialled(partition, open.await));
        });
        self.partitions[partition as usize].task = Some(task.abort_handle());
    }

    /// The one place where a fault is sorted into a reaction.
    fn recover(&mut self, partition: u32, fault: LinkFault, ctx: &mut Context<Self>) {
        let fault = self.census.note_fault(partition, fault);
        self.dial_new_partitions(ctx);
        let state = &mut self.partitions[partition as usize];
        match fault {
            LinkFault::Revoked => return self.finish(partition, Ending::Revoked),
            LinkFault::Garbled(_) | LinkFault::StrayCount(_) => state.garbled += 1,
            LinkFault::Broken(_) | LinkFault::Unavailable(_) => {}
        }
        state.failures = state.failures.saturating_add(1);
        // What a server sent may hold a payload, so only the caller is shown it.
        let why = if let LinkFault::Broken(why) | LinkFault::Unavailable(why) = &fault {
            why.clone()
        } else {
            "a reply broke the protocol".into()
        };
        let is_spent = self.settings.dial_attempts.is_some_and(|most| state.failures >= most);
        if is_spent || state.garbled >= MOST_GARBLED {
            return self.consumer.do_send(Event::Closed(Err(fault.into_error(partition))));
        }
        let delay = REDIAL.delay(state.failures, fastrand::f64());
        tracing::warn!(partition, why, ?delay, "will dial again");
        self.dial(partition, delay, ctx);
    }

    /// The repeated commit tells the server that the next reader may begin. It was saved already,
    /// so nothing is lost if it fails.
    fn hand_over(&mut self, partition: u32, mut link: Link, offset: u64, ctx: &mut Context<Self>) {
        let (counts, connection) = (self.counts.clone(), ctx.address());
        let task = actix::spawn(async move {
            let commit = LineRequest::Commit { partition, offset };
            match link.ask(commit, |answer| (answer == LineReply::Ok).then_some(())).await {
                Ok(()) => count(&counts.committed),
                Err(_) => {
                    tracing::debug!(partition, "the last commit was not repeated")
                }
            }
            connection.do_send(HandedOver(partition));
        });
        self.partitions[partition as usize].task = Some(task.abort_handle());
    }

    fn finish(&mut self, partition: u32, ending: Ending) {
        tracing::info!(partition, ?ending, "done with the partition");
        self.open.remove(&(self.partitions[partition as usize].drained_round, partition));
        self.was_revoked |= ending == Ending::Revoked;
        self.answer_caught_up();
        if self.open.is_empty() {
            let ending = if self.was_revoked { Ending::Revoked } else { Ending::CaughtUp };
            self.consumer.do_send(Event::Closed(Ok(ending)));
        }
    }

    fn await_empty(&mut self, reply: Reply<()>) {
        self.catching_up.push(self.counts.rounds.fetch_add(1, Ordering::Relaxed) + 1, reply);
        self.answer_caught_up();
    }

    fn answer_caught_up(&mut self) {
        let drained = self.open.first().map_or(u64::MAX, |&(round, _)| round);
        self.catching_up.take(|round| *round <= drained).for_each(|(_, reply)| reply.send(Ok(())));
    }
}

impl Actor for Connection {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.dial_new_partitions(ctx);
        if self.settings.follows && self.settings.asks_for_partitions {
            self.recount_later(ctx);
        }
    }
}

impl Handler<Dialled> for Connection {
    type Result = ();

    fn handle(&mut self, Dialled(partition, opened): Dialled, ctx: &mut Context<Self>) {
        let (link, position) = match opened {
            Ok(opened) => opened,
            Err(fault) => return self.recover(partition, fault, ctx),
        };
        tracing::info!(partition, position, "connected");
        self.dial_new_partitions(ctx);
        let (counts, follows) = (self.counts.clone(), self.settings.follows);
        let lease =
            LineLease::new(link.take(), ctx.address(), counts, (partition, position), follows);
        // The stream need not be `Send`: both actors are on the thread that started the reader.
        let lease = Box::new(SendWrapper::new(lease));
        self.consumer.do_send(Event::Assigned(Grant {
            id: self.leases.draw(),
            partition,
            places: [position.into()].into(),
            fence: Fence::default(),
            lease,
        }));
    }
}

impl Handler<Returned> for Connection {
    type Result = ();

    fn handle(&mut self, returned: Returned, ctx: &mut Context<Self>) {
        let Returned { partition, link, saved, has_served, has_committed, why } = returned;
        let is_empty_at_once = matches!(why, ReturnReason::Empty) && !has_committed;
        if is_empty_at_once && self.census.awaits_answer(partition) {
            let doubt = "EMPTY may have been the late answer to PARTITIONS".into();
            return self.recover(partition, LinkFault::Broken(doubt), ctx);
        }
        if has_served {
            self.census.note_served(partition);
            let state = &mut self.partitions[partition as usize];
            (state.failures, state.garbled) = (0, 0);
        }
        match (why, link) {
            (ReturnReason::Released, _) => {}
            (ReturnReason::Empty, _) => self.finish(partition, Ending::CaughtUp),
            (ReturnReason::LinkFault(LinkFault::Revoked), Some(link)) => {
                self.hand_over(partition, link.take(), saved, ctx)
            }
            (ReturnReason::LinkFault(fault), _) => self.recover(partition, fault, ctx),
        }
    }
}

impl Handler<HandedOver> for Connection {
    type Result = ();

    fn handle(&mut self, HandedOver(partition): HandedOver, _: &mut Context<Self>) {
        self.finish(partition, Ending::Revoked);
    }
}

impl Handler<Drained> for Connection {
    type Result = ();

    fn handle(&mut self, Drained(partition, round): Drained, _: &mut Context<Self>) {
        let earlier =
            std::mem::replace(&mut self.partitions[partition as usize].drained_round, round);
        if self.open.remove(&(earlier, partition)) {
            self.open.insert((round, partition));
        }
        self.answer_caught_up();
    }
}

impl Handler<AwaitEmpty> for Connection {
    type Result = ();

    fn handle(&mut self, AwaitEmpty(reply): AwaitEmpty, ctx: &mut Context<Self>) {
        if !(self.settings.follows && self.census.is_answered()) {
            return self.await_empty(reply);
        }
        // Partitions that were added count too. The wait outlasts an outage, as the reader does.
        ctx.spawn(self.recount().map(|counted, connection, ctx| match counted {
            // A server with no connection to spare could not serve another partition either.
            Ok(()) | Err(LinkFault::Unavailable(_)) => connection.await_empty(reply),
            Err(LinkFault::Broken(_)) => {
                ctx.notify_later(AwaitEmpty(reply), RECOUNT_PAUSE);
            }
            Err(fault) => reply.fail(fault.into_error(0)),
        }));
    }
}

impl Handler<HangUp> for Connection {
    type Result = ();

    /// Links that are lent out stay open, so their last commits still go through.
    fn handle(&mut self, _: HangUp, ctx: &mut Context<Self>) {
        self.partitions
            .iter()
            .filter_map(|partition| partition.task.as_ref())
            .for_each(AbortHandle::abort);
        ctx.stop();
    }
}

struct LineSource(Addr<Connection>);

impl Source for LineSource {
    fn caught_up(&self, _: Vec<Vec<u64>>) -> LocalBoxFuture<'static, Result<Vec<u32>, Error>> {
        let answer = ask(&self.0, AwaitEmpty);
        Box::pin(async { answer.await.map(|()| Vec::new()) })
    }

    fn leave(&self, _: Instant) -> LocalBoxFuture<'static, ()> {
        let hung_up = self.0.send(HangUp);
        Box::pin(async { _ = hung_up.await })
    }
}

impl Drop for LineSource {
    fn drop(&mut self) {
        self.0.do_send(HangUp);
    }
}
