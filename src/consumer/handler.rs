//! The closure forms of a handler, behind one trait.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::{Either, Ready, ready};

use super::delivery::Attempt;
use super::nack::Nack;
use super::shared::WorkerShared;
use crate::model::chunk::Run;
use crate::model::codec::Format;
use crate::model::record::Record;

/// The worker contains a panic in the call as well as in its future.
pub(crate) trait CallHandler: 'static {
    /// Whether calls wait in a queue before they begin. The handler then counts and times them
    /// itself, and ends one with [`Nack::not_started`] if its worker may start no more.
    const HAS_QUEUE: bool = false;

    /// `batch` is empty, or has all the records of the call, `first` included.
    fn call<'a>(
        &'a self,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
        worker: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, Self>;
}

/// What a handler is given: one record, or a batch.
pub(crate) trait HandlerInput: Sized + 'static {
    type Payload: 'static;

    /// A record that does not decode never will, so it is rejected.
    fn decode(
        format: &Format<Self::Payload>,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
    ) -> Result<Self, Nack>;
}

pub(crate) struct ClosureHandler<I: HandlerInput, F>(Format<I::Payload>, RefCell<F>);

impl<I: HandlerInput, F> ClosureHandler<I, F> {
    pub fn new(format: Format<I::Payload>, handler: F) -> Self {
        Self(format, RefCell::new(handler))
    }

    #[inline(always)]
    pub(super) fn run<Done, Output>(
        &self,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
    ) -> Either<Done, Ready<Result<Output, Nack>>>
    where
        F: FnMut(I) -> Done,
    {
        match I::decode(&self.0, first, batch, attempt) {
            Ok(input) => Either::Left(self.1.borrow_mut()(input)),
            Err(nack) => Either::Right(ready(Err(nack))),
        }
    }
}

impl<I: HandlerInput, F, Done> CallHandler for ClosureHandler<I, F>
where
    F: FnMut(I) -> Done + 'static,
    Done: Future<Output = Result<(), Nack>>,
{
    #[inline(always)]
    fn call<'a>(
        &'a self,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
        _: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, I, F, Done> {
        self.run(first, batch, attempt)
    }
}
