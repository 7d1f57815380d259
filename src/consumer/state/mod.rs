//! Stateful handlers. Each call gets its key's state from the lease's [journal](super::journal), and
//! stages its changes there. A lease [restores](restore) that state before its first call.

pub(crate) mod keyed;
mod restore;
mod set_up;

use std::cell::RefCell;
use std::rc::Rc;

use self::keyed::{Event, Keyed};
pub(super) use self::restore::restore;
pub(crate) use self::set_up::SetUp;
use super::decoder::Decoder;
use super::delivery::Delivery;
use super::handler::{Call, CallHandler, HandlerInput};
use super::journal::{Bytes, Cause, Changes, Timer, unstorable};
use super::nack::Nack;
use super::schedule::{JobId, JobKind};
use super::shared::WorkerShared;
use super::transform::add_outputs;
use crate::dead_letter::format::DeadLetter;
use crate::model::chunk::RecordParts;
use crate::model::codec::Format;
use crate::model::error::Error;
use crate::model::limits::{Limits, within};
use crate::model::payload::Scratch;
use crate::model::state::MOST_TIMER_NAME_BYTES;

pub(crate) struct StatefulHandler<T, S, F> {
    input: Decoder<T>,
    state: Format<S>,
    handler: F,
    scratch: RefCell<Scratch>,
}

/// A call that is about to be made, and the timer that it fires, if it fires one.
type Prepared<T, S> = (Keyed<S>, Event<T>, Option<Timer>);

impl<T: 'static, S: 'static, F> StatefulHandler<T, S, F> {
    pub fn new(input: Decoder<T>, state: Format<S>, handler: F) -> Self {
        Self { input, state, handler, scratch: RefCell::default() }
    }

    /// `None` for a wake-up whose timer has been moved or cancelled.
    fn prepare(
        &self,
        call: Call<'_>,
        worker: &WorkerShared,
    ) -> Result<Option<Prepared<T, S>>, Nack> {
        let journal = worker.journal.borrow();
        let (Some(state), Some(record)) = (&journal.state, call.first.parts().next()) else {
            return Err(Error::Closed.into());
        };
        let key =
            record.key.ok_or_else(|| Nack::reject("it has no key, which keyed state needs"))?;
        let hashed_key = state.begin_job(call.job, key);
        let fired = state.next_timer(call.job, hashed_key).cloned();
        let letter = call.attempt.is_redriven().then(|| call.first_record());
        let letter = letter.as_ref().and_then(DeadLetter::of);
        let time = letter.and_then(|it| it.time).or(record.timestamp).unwrap_or(0);
        let (time, event) = match (&fired, letter.and_then(|it| it.timer)) {
            (Some((due, name)), _) => (*due, Event::Timer(name.to_string())),
            (None, Some(name)) => (time, Event::Timer(name.into())),
            (None, None) if journal.is_wake_up(call.job) => return Ok(None),
            (None, None) => (time, Event::Record(Delivery::decode(&self.input, call)?)),
        };
        let decoded =
            state.store.value_of(hashed_key).map(|stored| self.state.decode(|| stored)).transpose();
        let decoded = decoded.map_err(|error| Nack::ending(undecodable_state(error, call)))?;
        Ok(Some((Keyed::new(key, time, decoded), event, fired)))
    }

    fn stage(
        &self,
        worker: &WorkerShared,
        job: JobId,
        keyed: Keyed<S>,
        fired: Option<Timer>,
    ) -> Result<(), Nack> {
        let Some(broker) = &worker.broker else { return Err(Error::Closed.into()) };
        let Keyed { key, state, is_changed, outputs, timers, .. } = keyed;
        let cause =
            Cause { first: job, records: usize::from(fired.is_none()), kind: JobKind::Call };
        let bytes = |worker: &WorkerShared| {
            worker.journal.borrow().state.as_ref().map(|it| it.store.bytes())
        };
        let bytes_before = bytes(worker);
        let stage = || {
            for name in timers.keys() {
                within(
                    "the length of a timer's name in bytes",
                    name.len(),
                    1..=MOST_TIMER_NAME_BYTES,
                )?;
            }
            let encode = || state.map(|state| self.encode(&state, &broker.limits)).transpose();
            let value = is_changed.then(encode).transpose()?;
            add_outputs(worker, outputs)?;
            worker.change_journal(|it| it.stage_with(cause, &key, Changes { value, fired, timers }))
        };
        stage().map_err(|error| Nack::reject(unstorable(&error)))?;
        let has_grown = bytes(worker) > bytes_before;
        let journal = worker.journal.borrow();
        if let Some(Err(error)) =
            journal.state.as_ref().filter(|_| has_grown).map(|it| it.store.check_room())
        {
            worker.end_consumer(error);
        }
        let has_more = || !journal.is_wake_up(job) || journal.timer_before(job).is_some();
        if cause.records == 0 && has_more() { Err(Nack::again()) } else { Ok(()) }
    }

    fn encode(&self, state: &S, limits: &Limits) -> Result<Bytes, Error> {
        let scratch = &mut *self.scratch.borrow_mut();
        let value = self.state.encode(state, scratch)?.value.unwrap_or_default();
        limits.check_record(&RecordParts { value: Some(value), ..RecordParts::default() })?;
        // One that cannot be read back, as a NaN in JSON, would end the consumer at the key's next event.
        self.state.decode(|| value)?;
        Ok(Bytes::from_slice(value))
    }
}

impl<T: 'static, S: 'static, F> CallHandler for StatefulHandler<T, S, F>
where
    F: AsyncFn(&mut Keyed<S>, Event<T>) -> Result<(), Nack> + 'static,
{
    fn call<'a>(
        &'a self,
        call: Call<'_>,
        worker: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, T, S, F> {
        let (job, prepared) = (call.job, self.prepare(call, worker));
        if matches!(prepared, Ok(None)) {
            drop(worker.permit.take());
        }
        async move {
            let Some((mut keyed, event, fired)) = prepared? else { return Ok(()) };
            (self.handler)(&mut keyed, event).await?;
            self.stage(worker, job, keyed, fired)
        }
    }
}

/// The key stays out of the error, as any payload does.
fn undecodable_state(mut error: Error, call: Call<'_>) -> Error {
    if let Error::Codec { reason, .. } = &mut error {
        *reason = format!("the stored state of a key in partition {}: {reason}", call.partition);
    }
    error
}
