//! The closure forms of a handler, behind one trait.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::{Either, Ready, ready};

use super::decoder::Decoder;
use super::delivery::Attempt;
use super::nack::Nack;
use super::schedule::JobId;
use super::shared::WorkerShared;
use crate::model::chunk::Run;
use crate::model::record::Record;

/// What one call is about. It borrows, so that the record is made only once, where the handler gets
/// it: moving one that was just made stalls the processor.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub job: JobId,
    pub partition: u32,
    /// It begins with the call's first record.
    pub first: &'a Run,
    /// Empty, or all the records of the call.
    pub batch: &'a [Run],
    pub attempt: Attempt,
}

impl Call<'_> {
    #[inline(always)]
    pub fn first_record(&self) -> Record {
        self.first.record(self.partition, 0)
    }

    #[inline]
    pub fn records(&self) -> usize {
        self.batch.iter().map(Run::len).sum::<usize>().max(1)
    }
}

/// The worker contains a panic in the call as well as in its future.
pub(crate) trait CallHandler: 'static {
    /// Whether calls wait in a queue before they begin. The handler then counts and times them
    /// itself, and ends one with [`Nack::not_started`] if its worker may start no more.
    const HAS_QUEUE: bool = false;

    fn call<'a>(
        &'a self,
        call: Call<'_>,
        worker: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, Self>;
}

/// What a handler is given: one record, or a batch.
pub(crate) trait HandlerInput: Sized + 'static {
    type Payload: 'static;

    /// A record that does not decode never will, so it is rejected.
    fn decode(decoder: &Decoder<Self::Payload>, call: Call<'_>) -> Result<Self, Nack>;
}

pub(crate) struct ClosureHandler<I: HandlerInput, F>(Decoder<I::Payload>, RefCell<F>);

impl<I: HandlerInput, F> ClosureHandler<I, F> {
    pub fn new(decoder: Decoder<I::Payload>, handler: F) -> Self {
        Self(decoder, RefCell::new(handler))
    }

    #[inline(always)]
    pub(super) fn run<Done, Output>(
        &self,
        call: Call<'_>,
    ) -> Either<Done, Ready<Result<Output, Nack>>>
    where
        F: FnMut(I) -> Done,
    {
        // A borrow can panic. Done first, it has no input to drop, which then stays in registers.
        let mut handler = self.1.borrow_mut();
        match I::decode(&self.0, call) {
            Ok(input) => Either::Left(handler(input)),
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
        call: Call<'_>,
        _: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, I, F, Done> {
        self.run(call)
    }
}
