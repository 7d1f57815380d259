//! A caller's reply channel as a value, to be passed from actor to actor.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use actix::dev::MessageResponse;
use actix::{Actor, Addr, Handler, Message};
use futures::future::{Either, select};
use tokio::sync::oneshot;

use super::Counters;
use crate::model::error::Error;

/// The way back to whoever asked. Dropping it tells them [`Error::Closed`].
pub(crate) enum Reply<T> {
    Direct(oneshot::Sender<Result<T, Error>>),
    Mapped(Box<dyn Respond<T>>),
    /// The request came by `do_send`.
    Unheard(Option<Arc<Counters>>),
}

pub(crate) trait Respond<T>: Send {
    fn respond(self: Box<Self>, result: Result<T, Error>) -> bool;
    fn is_abandoned(&self) -> bool;
    fn poll_abandoned(&mut self, cx: &mut Context) -> Poll<()>;
}

impl<T: Send + 'static> Reply<T> {
    pub fn channel() -> (Self, Answer<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self::Direct(sender), Answer(receiver))
    }

    pub fn send(self, result: Result<T, Error>) {
        self.deliver(result);
    }

    pub fn fail(self, error: Error) {
        self.send(Err(error));
    }

    /// Sends `result`, and says whether anyone was there to take it.
    pub fn deliver(self, result: Result<T, Error>) -> bool {
        match self {
            Self::Direct(sender) => sender.send(result).is_ok(),
            Self::Mapped(inner) => inner.respond(result),
            Self::Unheard(counters) => {
                if let Err(error) = result {
                    tracing::warn!(%error, "a message sent with do_send failed");
                    if let Some(counters) = counters {
                        counters.unheard_failures.fetch_add(1, Ordering::Relaxed);
                    }
                }
                false
            }
        }
    }

    /// Whether an answer would reach nobody.
    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Direct(sender) => sender.is_closed(),
            Self::Mapped(inner) => inner.is_abandoned(),
            Self::Unheard(_) => true,
        }
    }

    /// A reply that takes a `U`, converts it, and answers this one.
    pub fn via<U>(self, convert: impl FnOnce(U) -> T + Send + 'static) -> Reply<U> {
        Reply::Mapped(Box::new((self, convert)))
    }

    /// Answers from a task of its own, so that the actor goes on with its mailbox.
    pub fn later(self, answer: impl Future<Output = Result<T, Error>> + 'static) {
        actix::spawn(async move { self.send(answer.await) });
    }

    /// As [`Self::later`], for a mere wait: it is given up when the caller goes away.
    pub fn when(mut self, answer: impl Future<Output = Result<T, Error>> + 'static) {
        actix::spawn(async move {
            let abandoned = poll_fn(|cx| self.poll_abandoned(cx));
            if let Either::Left((answer, _)) = select(pin!(answer), abandoned).await {
                self.send(answer);
            }
        });
    }

    pub fn poll_abandoned(&mut self, cx: &mut Context) -> Poll<()> {
        match self {
            Self::Direct(sender) => sender.poll_closed(cx),
            Self::Mapped(inner) => inner.poll_abandoned(cx),
            Self::Unheard(_) => Poll::Ready(()),
        }
    }
}

impl<T: Send + 'static, U, F: FnOnce(U) -> T + Send> Respond<U> for (Reply<T>, F) {
    fn respond(self: Box<Self>, result: Result<U, Error>) -> bool {
        self.0.deliver(result.map(self.1))
    }

    fn is_abandoned(&self) -> bool {
        self.0.is_abandoned()
    }

    fn poll_abandoned(&mut self, cx: &mut Context) -> Poll<()> {
        self.0.poll_abandoned(cx)
    }
}

/// Sends `actor` the message that `make` builds around a reply. It is sent at once.
pub(crate) fn ask<A, M, T>(actor: &Addr<A>, make: impl FnOnce(Reply<T>) -> M) -> Answer<T>
where
    A: Actor<Context = actix::Context<A>> + Handler<M>,
    M: Message<Result = ()> + Send + 'static,
    T: Send + 'static,
{
    let (reply, answer) = Reply::channel();
    actor.do_send(make(reply));
    answer
}

/// The asker's end of [`Reply::channel`].
pub(crate) struct Answer<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Future for Answer<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|sent| sent.unwrap_or(Err(Error::Closed)))
    }
}

/// A handler's result that is given the reply channel, to answer or to keep.
pub struct Deferred<T>(Box<dyn FnOnce(Reply<T>)>);

impl<T: Send + 'static> Deferred<T> {
    pub(crate) fn new(take: impl FnOnce(Reply<T>) + 'static) -> Self {
        Self(Box::new(take))
    }

    pub(crate) fn task(answer: impl Future<Output = Result<T, Error>> + 'static) -> Self {
        Self::new(|reply| reply.later(answer))
    }

    pub(crate) fn wait(answer: impl Future<Output = Result<T, Error>> + 'static) -> Self {
        Self::new(|reply| reply.when(answer))
    }

    pub(crate) fn ready(result: Result<T, Error>) -> Self {
        Self::new(|reply| reply.send(result))
    }
}

impl<A: Actor, M: Message<Result = Result<T, Error>>, T> MessageResponse<A, M> for Deferred<T> {
    fn handle(self, _: &mut A::Context, sender: Option<oneshot::Sender<M::Result>>) {
        (self.0)(sender.map_or(Reply::Unheard(None), Reply::Direct));
    }
}

impl<T> fmt::Debug for Deferred<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deferred").finish_non_exhaustive()
    }
}
