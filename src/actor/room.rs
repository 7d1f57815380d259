//! A limit on the sum of something, such as bytes, of which each holder keeps a share until it drops it.
#![cfg_attr(not(feature = "kafka-server"), allow(dead_code))]

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::error::Error;

#[derive(Debug, Clone)]
pub(crate) struct RoomPool {
    free: Arc<Semaphore>,
    /// Names what is counted, in the error for one too many.
    what: &'static str,
    limit: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Room(Option<OwnedSemaphorePermit>);

impl RoomPool {
    pub fn new(what: &'static str, limit: usize) -> Self {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(limit)), what, limit }
    }

    #[cfg(feature = "web")]
    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn free(&self) -> usize {
        self.free.available_permits()
    }

    pub fn try_take(&self, amount: usize) -> Result<Room, Error> {
        let taken = self.free.clone().try_acquire_many_owned(self.count(amount)?);
        taken.map(|permit| Room(Some(permit))).map_err(|_| self.full())
    }

    /// Waits its turn.
    pub async fn take(&self, amount: usize) -> Result<Room, Error> {
        let taken = self.free.clone().acquire_many_owned(self.count(amount)?).await;
        taken.map(|permit| Room(Some(permit))).map_err(|_| self.full())
    }

    pub fn full(&self) -> Error {
        Error::Busy { what: self.what, limit: self.limit }
    }

    fn count(&self, amount: usize) -> Result<u32, Error> {
        u32::try_from(amount).ok().filter(|_| amount <= self.limit).ok_or_else(|| self.full())
    }
}

impl Room {
    pub fn amount(&self) -> usize {
        self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    /// `more` is from the same pool.
    pub fn add(&mut self, more: Self) {
        match (&mut self.0, more.0) {
            (Some(own), Some(more)) => own.merge(more),
            (own, more) => *own = own.take().or(more),
        }
    }

    /// Splits off this much, if it has it.
    pub fn split(&mut self, amount: usize) -> Self {
        Self(self.0.as_mut().and_then(|permit| permit.split(amount)))
    }
}
