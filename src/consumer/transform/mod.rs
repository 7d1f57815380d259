//! Transforms: handlers whose outputs are stored together with their commit.
//!
//! A call that succeeds only [stages](staging) its outputs. The worker is the usual one, over a
//! [`lease`] that sends what is staged with each commit.

mod lease;
mod staging;

use std::rc::Rc;

use futures::FutureExt;
use futures::future::{Either, ready};

pub(super) use self::lease::TransformLease;
pub(super) use self::staging::{JobSpan, Staging};
use super::handler::{Call, CallHandler, ClosureHandler, HandlerInput};
use super::nack::Nack;
use super::shared::WorkerShared;
use crate::message::publish::Publish;
use crate::model::error::Error;
use crate::model::pending::PendingRecord;

pub(crate) struct TransformHandler<I: HandlerInput, F>(pub ClosureHandler<I, F>);

impl<I: HandlerInput, F, Done, Outputs> CallHandler for TransformHandler<I, F>
where
    F: FnMut(I) -> Done + 'static,
    Done: Future<Output = Result<Outputs, Nack>>,
    Outputs: IntoIterator<Item = Publish>,
{
    #[inline]
    fn call<'a>(
        &'a self,
        call: Call<'_>,
        worker: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, I, F, Done, Outputs> {
        let job = JobSpan { offset: call.first.offset(), records: call.records() };
        match worker.staging.check_refusal(job) {
            Ok(()) => {
                Either::Left(self.0.run(call).map(move |outputs| worker.stage(job, outputs?)))
            }
            Err(nack) => Either::Right(ready(Err(nack))),
        }
    }
}

impl WorkerShared {
    /// Stages all of them or none.
    #[inline]
    fn stage(&self, job: JobSpan, outputs: impl IntoIterator<Item = Publish>) -> Result<(), Nack> {
        let unfinished = WithdrawOnDrop(&self.staging, job);
        for Publish { topic, mut record } in outputs {
            let stage = |record: &PendingRecord| {
                let Some(broker) = &self.broker else { return Err(Error::Closed) };
                broker.limits.check_record(&record.parts())?;
                self.staging.push(job, topic, record, false)
            };
            let record = record.as_mut().map_err(|error| staging::unstorable(error))?;
            // It may have been made on another task or thread.
            record.options.inherit_trace();
            // Outputs are stored once anyway, and under their input's key all but one would be refused.
            record.options.drop_copied_idempotency_headers();
            stage(record).map_err(|error| staging::unstorable(&error))?;
        }
        std::mem::forget(unfinished);
        Ok(())
    }
}

/// The user's iterator may panic between two outputs.
struct WithdrawOnDrop<'a>(&'a Staging, JobSpan);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.0.withdraw(self.1);
    }
}
