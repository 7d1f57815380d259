//! The closure forms of a handler, behind one trait.

use std::cell::RefCell;

use super::delivery::{Attempt, Delivery};
use super::nack::Nack;
use crate::model::codec::Format;
use crate::model::dead_letter::DeadLetter;
use crate::model::record::Record;

/// The records of one call. `rest` is empty unless the handler takes batches.
pub(crate) struct Load {
    pub(super) first: Record,
    pub(super) rest: Vec<Record>,
    pub(super) attempt: Attempt,
}

/// All of the user's code runs inside the future, where the worker contains its panics.
pub(crate) trait Call: 'static {
    fn call(&self, load: Load) -> impl Future<Output = Result<(), Nack>>;
}

/// A record that does not decode never will, so it is rejected.
#[inline]
pub(super) fn deliver<T: 'static>(
    format: &Format<T>,
    record: Record,
    attempt: Attempt,
) -> Result<Delivery<T>, Nack> {
    let payload = format.decode(&record).map_err(Nack::reject)?;
    let origin = attempt.is_redriven.then(|| DeadLetter::of(&record)).flatten();
    let record = match origin.map(|letter| letter.origin) {
        Some(origin) => record.moved_to(origin),
        None => record,
    };
    Ok(Delivery::new(record, payload, attempt))
}

pub(crate) struct EachRecord<T, F>(Format<T>, RefCell<F>);

impl<T, F> EachRecord<T, F> {
    pub fn new(format: Format<T>, handler: F) -> Self {
        Self(format, RefCell::new(handler))
    }
}

impl<T: 'static, F, Done> Call for EachRecord<T, F>
where
    F: FnMut(Delivery<T>) -> Done + 'static,
    Done: Future<Output = Result<(), Nack>>,
{
    #[inline]
    async fn call(&self, load: Load) -> Result<(), Nack> {
        let delivery = deliver(&self.0, load.first, load.attempt)?;
        let done = self.1.borrow_mut()(delivery);
        done.await
    }
}

pub(crate) struct EachBatch<T, F>(Format<T>, RefCell<F>);

impl<T, F> EachBatch<T, F> {
    pub fn new(format: Format<T>, handler: F) -> Self {
        Self(format, RefCell::new(handler))
    }
}

impl<T: 'static, F, Done> Call for EachBatch<T, F>
where
    F: FnMut(Vec<Delivery<T>>) -> Done + 'static,
    Done: Future<Output = Result<(), Nack>>,
{
    async fn call(&self, Load { first, rest, attempt }: Load) -> Result<(), Nack> {
        let mut batch = Vec::with_capacity(1 + rest.len());
        batch.push(deliver(&self.0, first, attempt)?);
        for record in rest {
            batch.push(deliver(&self.0, record, Attempt { missed: 0, ..attempt })?);
        }
        let done = self.1.borrow_mut()(batch);
        done.await
    }
}
