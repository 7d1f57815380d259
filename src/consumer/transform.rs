//! Transforms: handlers whose outputs are stored together with their commit. A call that succeeds
//! only stages them in its lease's [journal](super::journal).

use std::rc::Rc;

use super::handler::{Call, CallHandler, ClosureHandler, HandlerInput};
use super::journal::{Cause, unstorable};
use super::nack::Nack;
use super::schedule::JobKind;
use super::shared::WorkerShared;
use crate::message::publish::Publish;
use crate::model::error::Error;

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
        let cause = Cause { first: call.job, records: call.records(), kind: JobKind::Call };
        let called = self.0.run(call);
        async move {
            let outputs = called.await?;
            add_outputs(worker, outputs).map_err(|error| Nack::reject(unstorable(&error)))?;
            worker.change_journal(|journal| journal.stage(cause));
            Ok(())
        }
    }
}

/// Begins a step with these outputs.
pub(super) fn add_outputs(
    worker: &WorkerShared,
    outputs: impl IntoIterator<Item = Publish>,
) -> Result<(), Error> {
    let Some(broker) = &worker.broker else { return Err(Error::Closed) };
    worker.journal.borrow_mut().begin_step();
    for mut output in outputs {
        let record = output.record.as_mut().map_err(|error| (**error).clone())?;
        // It may have been made on another task or thread.
        record.options.inherit_trace();
        // Outputs are stored once anyway, and under their input's key all but one would be refused.
        record.options.drop_copied_idempotency_headers();
        let parts = record.parts();
        broker.limits.check_record(&parts)?;
        broker.output_topics.note(&output.topic);
        worker.journal.borrow_mut().add_output(&output.topic, parts, record.options.partition)?;
    }
    Ok(())
}
