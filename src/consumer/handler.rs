//! The closure forms of a handler, behind one trait.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::{Either, ready};

use super::batch::Batch;
use super::delivery::{Attempt, Delivery};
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

/// A record that does not decode never will, so it is rejected.
#[inline(always)]
pub(super) fn deliver<T: 'static>(
    format: &Format<T>,
    record: Record,
    attempt: Attempt,
) -> Result<Delivery<T>, Nack> {
    let payload = format.decode(|| record.value()).map_err(Nack::reject)?;
    Ok(Delivery::new(attempt.place(record), payload, attempt))
}

pub(crate) struct RecordHandler<T, F>(Format<T>, RefCell<F>);

impl<T, F> RecordHandler<T, F> {
    pub fn new(format: Format<T>, handler: F) -> Self {
        Self(format, RefCell::new(handler))
    }
}

impl<T: 'static, F, Done> CallHandler for RecordHandler<T, F>
where
    F: FnMut(Delivery<T>) -> Done + 'static,
    Done: Future<Output = Result<(), Nack>>,
{
    #[inline(always)]
    fn call<'a>(
        &'a self,
        first: Record,
        _: &[Run],
        attempt: Attempt,
        _: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, T, F, Done> {
        match deliver(&self.0, first, attempt) {
            Ok(delivery) => Either::Left(self.1.borrow_mut()(delivery)),
            Err(nack) => Either::Right(ready(Err(nack))),
        }
    }
}

pub(crate) struct BatchHandler<T, F>(Format<T>, RefCell<F>);

impl<T, F> BatchHandler<T, F> {
    pub fn new(format: Format<T>, handler: F) -> Self {
        Self(format, RefCell::new(handler))
    }
}

impl<T: 'static, F, Done> CallHandler for BatchHandler<T, F>
where
    F: FnMut(Batch<T>) -> Done + 'static,
    Done: Future<Output = Result<(), Nack>>,
{
    fn call<'a>(
        &'a self,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
        _: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, T, F, Done> {
        match Batch::of_job(&self.0, first, batch, attempt) {
            Ok(batch) => Either::Left(self.1.borrow_mut()(batch)),
            Err(nack) => Either::Right(ready(Err(nack))),
        }
    }
}
