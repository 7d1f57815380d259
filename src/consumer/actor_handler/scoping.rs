//! Keeps an actor's work on a delivery inside that call's scope, also where actix runs it later.

use std::any::Any;
use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};

use actix::dev::MessageResponse;
use actix::{
    Actor, ActorFuture, AsyncContext, Context, Handler, ResponseActFuture, ResponseFuture, fut,
};
use tokio::sync::oneshot;

use crate::consumer::delivery::Delivery;
use crate::consumer::nack::Nack;
use crate::consumer::scope::{CallScope, Entered};

type Verdict = Result<(), Nack>;

/// The scope of the call that has the actor to itself: in `handle`, and then for as long as an
/// `AtomicResponse` or a `ctx.wait` of its runs.
#[derive(Default)]
pub(super) struct ActorScope {
    scope: RefCell<CallScope>,
    entered: RefCell<Option<Entered>>,
}

impl ActorScope {
    /// Every poll of the actor goes through this.
    pub fn resume<R>(&self, poll: impl FnOnce() -> R) -> R {
        struct LeaveOnDrop<'a>(&'a ActorScope);

        impl Drop for LeaveOnDrop<'_> {
            fn drop(&mut self) {
                self.0.entered.take();
            }
        }

        let _leave = LeaveOnDrop(self);
        self.entered.replace(Some(self.scope.borrow().enter()));
        poll()
    }

    fn switch_to(&self, scope: CallScope) {
        self.entered.take();
        self.entered.replace(Some(scope.enter()));
        self.scope.replace(scope);
    }

    pub fn deliver<A, T>(
        self: &Rc<Self>,
        scope: &CallScope,
        (actor, ctx): (&mut A, &mut Context<A>),
        delivery: Delivery<T>,
        answer: oneshot::Sender<Verdict>,
    ) where
        A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
        T: 'static,
    {
        if scope.is_empty() {
            return actor.handle(delivery, ctx).handle(ctx, Some(answer));
        }
        // actix runs the latest wait first, so this one runs when those of the handler are over.
        let this = self.clone();
        ctx.wait(fut::wrap_future(async move { this.switch_to(CallScope::default()) }));
        self.switch_to(scope.clone());
        let mut response = Some(actor.handle(delivery, ctx));
        let any: &mut dyn Any = &mut response;
        if let Some(slot) = any.downcast_mut::<Option<ResponseFuture<Verdict>>>() {
            *slot = slot.take().map(|future| Box::pin(scope.clone().around(future)) as _);
        } else if let Some(slot) = any.downcast_mut::<Option<ResponseActFuture<A, Verdict>>>() {
            *slot = slot.take().map(|future| Box::pin(InScope(scope.clone(), future)) as _);
        }
        response.into_iter().zip([answer]).for_each(|(it, answer)| it.handle(ctx, Some(answer)));
    }
}

struct InScope<A>(CallScope, ResponseActFuture<A, Verdict>);

impl<A: Actor> ActorFuture<A> for InScope<A> {
    type Output = Verdict;

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        cx: &mut task::Context,
    ) -> Poll<Verdict> {
        let _entered = self.0.enter();
        self.1.as_mut().poll(actor, ctx, cx)
    }
}
