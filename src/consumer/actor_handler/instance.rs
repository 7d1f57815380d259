//! One life of a handler actor, and the queue that feeds it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{self, Poll};

use actix::{Actor, ActorFuture, AsyncContext, Context, Handler};
use futures::FutureExt;
use futures::task::AtomicWaker;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, LocalSet};
use tokio::time::Instant;

use super::scoping::ActorScope;
use crate::actor::context;
use crate::consumer::delivery::Delivery;
use crate::consumer::nack::Nack;
use crate::consumer::pacing::Permit;
use crate::consumer::scope::CallScope;
use crate::consumer::shared::{ConsumerShared, WorkerShared};
use crate::consumer::time_slice::{self, SliceWaiter};

/// A delivery that waits for the actor. It stays here if the actor dies first.
pub(super) struct Offer<T> {
    delivery: Cell<Option<Delivery<T>>>,
    permit: Cell<Option<Permit>>,
    scope: CallScope,
    worker: Rc<WorkerShared>,
}

impl<T> Offer<T> {
    /// Made in the first step of its call, from which it takes the scope and the permit.
    pub fn new(delivery: Delivery<T>, worker: Rc<WorkerShared>) -> Rc<Self> {
        let (delivery, permit) = (Cell::new(Some(delivery)), Cell::new(worker.permit.take()));
        Rc::new(Self { delivery, permit, scope: CallScope::current(), worker })
    }
}

/// The actor's answer to one call. The feeder may look at it before the call's worker has run.
struct AnswerSlot {
    channel: RefCell<oneshot::Receiver<Result<(), Nack>>>,
    arrived: RefCell<Option<Result<(), Nack>>>,
    worker: Rc<WorkerShared>,
}

impl AnswerSlot {
    fn has_arrived(&self) -> bool {
        let mut arrived = self.arrived.borrow_mut();
        *arrived = arrived.take().or_else(|| self.channel.borrow_mut().try_recv().ok());
        arrived.is_some()
    }

    /// The next delivery would otherwise be with the actor before the worker knows of the hold.
    fn apply_hold(&self) {
        if self.has_arrived()
            && let Some(Err(nack)) = &*self.arrived.borrow()
            && let Some(time) = nack.asked_hold()
        {
            self.worker.hold_all_calls(time);
        }
    }

    fn poll(&self, cx: &mut task::Context) -> Poll<Option<Result<(), Nack>>> {
        match self.arrived.take() {
            Some(answer) => Poll::Ready(Some(answer)),
            None if self.channel.borrow().is_terminated() => Poll::Ready(None),
            None => self.channel.borrow_mut().poll_unpin(cx).map(Result::ok),
        }
    }
}

/// The sender is dropped if the offer is not taken.
type QueuedOffer<T> = (Weak<Offer<T>>, oneshot::Sender<TakenCall<T>>);

pub(super) struct Instance<T> {
    queue: RefCell<VecDeque<QueuedOffer<T>>>,
    feeder: AtomicWaker,
    task: AbortHandle,
    /// How many deliveries it has taken up, and how many of them it has answered.
    taken: Cell<u64>,
    answered: Cell<u64>,
    is_dead: Cell<bool>,
}

impl<T: 'static> Instance<T> {
    pub fn start<A>(actor: A, consumer: Rc<ConsumerShared>) -> Rc<Self>
    where
        A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
    {
        Rc::new_cyclic(|instance| {
            let mut ctx = context::<A>();
            let scope = Rc::<ActorScope>::default();
            ctx.spawn(Feeder {
                instance: instance.clone(),
                slice: SliceWaiter::default(),
                scope: scope.clone(),
                last_answer: Weak::new(),
            });
            // actix runs a `ResponseFuture` as a task apart. In a set of their own, all end together.
            let mut tasks = LocalSet::new();
            let mut life = ctx.into_future(actor);
            tasks.spawn_local(poll_fn(move |cx| scope.resume(|| life.poll_unpin(cx))));
            let run = poll_fn(move |cx| consumer.run_handlers(|_| tasks.poll_unpin(cx)));
            let task = actix::spawn(run).abort_handle();
            Self {
                queue: RefCell::default(),
                feeder: AtomicWaker::new(),
                task,
                taken: Cell::new(0),
                answered: Cell::new(0),
                is_dead: Cell::new(false),
            }
        })
    }
}

impl<T> Instance<T> {
    pub fn offer(&self, offer: &Rc<Offer<T>>) -> oneshot::Receiver<TakenCall<T>> {
        let (sender, taken) = oneshot::channel();
        self.queue.borrow_mut().push_back((Rc::downgrade(offer), sender));
        self.feeder.wake();
        taken
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.get()
    }

    /// Whether it died before its first delivery, so that no other can be to blame.
    pub fn died_unused(&self) -> bool {
        self.is_dead() && self.taken.get() == 0
    }

    /// Rises whenever it takes or answers a delivery.
    pub fn progress(&self) -> u64 {
        self.taken.get() + self.answered.get()
    }

    pub fn is_idle_since(&self, progress: u64) -> bool {
        self.progress() == progress && self.taken == self.answered
    }

    /// It still gets its `stopped` call.
    pub fn kill(&self) {
        self.task.abort();
        self.mark_dead();
    }

    fn mark_dead(&self) {
        self.is_dead.set(true);
        self.queue.take();
    }
}

/// Its own timers would keep the actor alive for ever.
impl<T> Drop for Instance<T> {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A delivery that the actor has taken up.
pub(super) struct TakenCall<T> {
    instance: Rc<Instance<T>>,
    pub began: Instant,
    answer: Rc<AnswerSlot>,
    /// How many deliveries the actor had taken, with this one, if it had no other in hand.
    alone_at: Option<u64>,
    is_answered: bool,
}

impl<T> TakenCall<T> {
    /// `None` if the actor died.
    pub async fn answer(&mut self) -> Option<Result<(), Nack>> {
        let answer = poll_fn(|cx| self.answer.poll(cx)).await?;
        self.is_answered = true;
        self.instance.answered.update(|count| count + 1);
        Some(answer)
    }

    /// Being the only one left is not enough: the actor may have stopped on answering another.
    pub fn was_alone(&self) -> bool {
        self.alone_at == Some(self.instance.taken.get())
    }
}

/// If a call is given up, by timeout or cancellation, the actor would otherwise go on with its record
/// while the retry, or the next owner, has already begun.
impl<T> Drop for TakenCall<T> {
    fn drop(&mut self) {
        if !self.is_answered && !self.answer.has_arrived() {
            self.instance.kill();
        } else if !self.is_answered {
            self.instance.answered.update(|count| count + 1);
        }
    }
}

/// Runs in the actor's context, which polls it only when the actor could take a message.
struct Feeder<T> {
    instance: Weak<Instance<T>>,
    slice: SliceWaiter,
    scope: Rc<ActorScope>,
    last_answer: Weak<AnswerSlot>,
}

impl<T: 'static, A> ActorFuture<A> for Feeder<T>
where
    A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
{
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut Context<A>,
        cx: &mut task::Context,
    ) -> Poll<()> {
        let Some(instance) = self.instance.upgrade() else { return Poll::Ready(()) };
        instance.feeder.register(cx.waker());
        while !ctx.waiting() && !instance.queue.borrow().is_empty() {
            let began = Instant::now();
            if time_slice::is_over(began) {
                self.slice.wake_in_turn(cx);
                break;
            }
            let Some((offer, taken)) = instance.queue.borrow_mut().pop_front() else { break };
            std::mem::take(&mut self.last_answer).upgrade().inspect(|last| last.apply_hold());
            let offer = offer.upgrade().filter(|offer| offer.worker.may_start_queued());
            let Some((delivery, offer)) = offer.and_then(|it| Some((it.delivery.take()?, it)))
            else {
                continue;
            };
            let was_idle = instance.taken == instance.answered;
            instance.taken.update(|count| count + 1);
            offer.worker.consumer.calls.update(|calls| calls + 1);
            let ((sender, channel), alone_at) =
                (oneshot::channel(), was_idle.then(|| instance.taken.get()));
            let (channel, worker) = (RefCell::new(channel), offer.worker.clone());
            let answer = Rc::new(AnswerSlot { channel, arrived: RefCell::default(), worker });
            self.last_answer = Rc::downgrade(&answer);
            let _ = taken.send(TakenCall {
                instance: instance.clone(),
                began,
                answer,
                alone_at,
                is_answered: false,
            });
            let _counted_when_begun = offer.permit.take().map(Permit::begin);
            self.scope.deliver(&offer.scope, (actor, ctx), delivery, sender);
        }
        Poll::Pending
    }
}

/// It is dropped when the actor stops or panics.
impl<T> Drop for Feeder<T> {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.upgrade() {
            instance.mark_dead();
        }
    }
}
