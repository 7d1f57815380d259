//! Carrying out one job, with its panics and hangs contained.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;

use futures::FutureExt;
use tracing::Instrument;

use super::delivery::Attempt;
use super::handler::{Call, Load};
use super::nack::Nack;
use super::schedule::{Job, JobId};
use super::shift::Shift;
use crate::model::dead_letter::DeadLetter;
use crate::model::error::Error;
use crate::model::record::Record;

pub(super) struct Ended {
    pub id: JobId,
    pub offset: u64,
    pub records: usize,
    pub was_burial: bool,
    pub result: Result<(), Nack>,
}

/// `missed` is the size of the gap just before the job's first record.
#[inline]
pub(super) async fn carry_out(handler: &impl Call, shift: &Shift, job: Job, missed: u64) -> Ended {
    let Job { id, first, rest, spent, verdict } = job;
    let (offset, records) = (first.offset(), 1 + rest.len());
    if let Some(reason) = verdict {
        let result = Box::pin(bury(shift, first, spent, reason)).await;
        return Ended { id, offset, records, was_burial: true, result };
    }

    let policy = &shift.common.policy;
    let attempt =
        Attempt { number: spent.saturating_add(1), is_redriven: shift.is_redrive, missed };
    let span = tracing::debug_span!(
        "handle",
        topic = policy.topic.as_str(),
        group = policy.group.as_str(),
        partition = shift.partition,
        offset,
        records,
        attempt = attempt.number,
    );
    let call = handler.call(Load { first, rest, attempt }).instrument(span);
    let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
    // A handler that is done at once pays for no timer.
    let timed = match futures::poll!(&mut call) {
        Poll::Ready(caught) => Ok(caught),
        Poll::Pending => Box::pin(tokio::time::timeout(policy.timeout, call)).await,
    };
    let result = match timed {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(Nack::retry(format!("the handler {}", Error::panicked(&*panic)))),
        Err(_) => Err(Nack::retry(format!("the handler timed out after {:?}", policy.timeout))),
    };
    Ended { id, offset, records, was_burial: false, result }
}

/// However the publish fails, it is tried again: the record may not be passed until it is stored.
async fn bury(shift: &Shift, record: Record, attempts: u32, reason: String) -> Result<(), Nack> {
    let policy = &shift.common.policy;
    let earlier = DeadLetter::of(&record).filter(|_| shift.is_redrive);
    let origin = earlier.map_or(record.id(), |earlier| earlier.origin);
    let letter =
        DeadLetter { topic: &policy.topic, group: &policy.group, origin, attempts, error: &reason };
    let stored = match &shift.host {
        Some(host) => host.bury(letter.attach_to(&record)).await,
        None => Err(Error::Closed),
    };
    stored.map_err(|error| Nack::unavailable(format!("cannot store a dead letter: {error}")))
}
