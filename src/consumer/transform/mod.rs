//! Transforms: handlers whose outputs are stored together with their commit.
//!
//! A call that succeeds only [stages](staging) its outputs. The worker is the usual one, over a
//! [`lease`] that sends what is staged with each commit.

mod lease;
mod staging;

use std::cell::RefCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{Either, ready};
use smallvec::SmallVec;

pub(super) use self::lease::TransformLease;
pub(super) use self::staging::{JobSpan, Staging};
use super::batch::Batch;
use super::delivery::{Attempt, Delivery};
use super::handler::{CallHandler, deliver};
use super::nack::Nack;
use super::shared::WorkerShared;
use crate::message::publish::Publish;
use crate::model::chunk::Run;
use crate::model::codec::Format;
use crate::model::error::Error;
use crate::model::record::Record;

/// What a transform is given: one record, or a batch.
pub(crate) trait TransformInput: Sized + 'static {
    type Payload: 'static;

    fn decode(
        format: &Format<Self::Payload>,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
    ) -> Result<Self, Nack>;
}

impl<T: 'static> TransformInput for Delivery<T> {
    type Payload = T;

    #[inline]
    fn decode(
        format: &Format<T>,
        first: Record,
        _: &[Run],
        attempt: Attempt,
    ) -> Result<Self, Nack> {
        deliver(format, first, attempt)
    }
}

impl<T: 'static> TransformInput for Batch<T> {
    type Payload = T;

    fn decode(
        format: &Format<T>,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
    ) -> Result<Self, Nack> {
        Batch::of_job(format, first, batch, attempt)
    }
}

pub(crate) struct TransformHandler<I: TransformInput, F>(Format<I::Payload>, RefCell<F>);

impl<I: TransformInput, F> TransformHandler<I, F> {
    pub fn new(format: Format<I::Payload>, transform: F) -> Self {
        Self(format, RefCell::new(transform))
    }
}

impl<I: TransformInput, F, Done, Outputs> CallHandler for TransformHandler<I, F>
where
    F: FnMut(I) -> Done + 'static,
    Done: Future<Output = Result<Outputs, Nack>>,
    Outputs: IntoIterator<Item = Publish>,
{
    #[inline]
    fn call<'a>(
        &'a self,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
        worker: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, I, F, Done, Outputs> {
        let job = JobSpan {
            offset: first.offset(),
            records: batch.iter().map(Run::len).sum::<usize>().max(1),
        };
        match worker
            .staging
            .check_refusal(job)
            .and_then(|()| I::decode(&self.0, first, batch, attempt))
        {
            Ok(input) => Either::Left(
                self.1.borrow_mut()(input).map(move |outputs| worker.stage(job, outputs?)),
            ),
            Err(nack) => Either::Right(ready(Err(nack))),
        }
    }
}

impl WorkerShared {
    /// Stages all of them or none.
    #[inline]
    fn stage(&self, job: JobSpan, outputs: impl IntoIterator<Item = Publish>) -> Result<(), Nack> {
        let checked = |Publish { topic, record }| match &self.broker {
            Some(broker) => Ok((topic, record?.checked(&broker.limits)?)),
            None => Err(Error::Closed),
        };
        let outputs: Result<SmallVec<[_; 2]>, _> = outputs.into_iter().map(checked).collect();
        self.staging.push(job, outputs.map_err(|error| staging::unstorable(&error))?, false);
        Ok(())
    }
}
