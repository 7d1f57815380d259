//! The faults that are still to be injected. A broker and its consumers share them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::time::sleep_until;

use crate::message::fault::{Fault, InjectFault, Operation};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::time::from_now;

const MOST_FAULTS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Faults {
    queues: Mutex<BTreeMap<(Name, Operation), VecDeque<InjectFault>>>,
    /// How many are queued, so that no lock is taken while there are none.
    count: AtomicUsize,
}

impl Faults {
    pub fn add(&self, fault: InjectFault) -> Result<(), Error> {
        let (mut queues, key) = (self.queues.lock(), (fault.topic.clone(), fault.operation));
        if fault.times == 0 {
            self.count.fetch_sub(queues.remove(&key).map_or(0, |it| it.len()), Ordering::Relaxed);
        } else if self.count.load(Ordering::Relaxed) < MOST_FAULTS {
            queues.entry(key).or_default().push_back(fault);
            self.count.fetch_add(1, Ordering::Relaxed);
        } else {
            return Err(Error::Busy { what: "faults to be injected", limit: MOST_FAULTS });
        }
        Ok(())
    }

    pub fn take(&self, topic: &Name, operation: Operation) -> Option<Fault> {
        if self.count.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let (mut queues, key) = (self.queues.lock(), (topic.clone(), operation));
        let queue = queues.get_mut(&key)?;
        let first = queue.front_mut()?;
        let fault = first.fault;
        first.times -= 1;
        if queue.pop_front_if(|first| first.times == 0).is_some() {
            self.count.fetch_sub(1, Ordering::Relaxed);
        }
        if queue.is_empty() {
            queues.remove(&key);
        }
        Some(fault)
    }
}

impl Fault {
    /// What comes before the operation.
    pub(crate) async fn before(self, topic: &str) -> Result<(), Error> {
        match self {
            Self::Fail => {
                return Err(Error::Unavailable {
                    reason: format!("an injected fault in topic {topic:?}"),
                });
            }
            Self::Slow(delay) => sleep_until(from_now(delay)).await,
            Self::OutcomeUnknown => {}
        }
        Ok(())
    }

    /// What comes after it has succeeded.
    pub(crate) fn after(self, topic: &str) -> Result<(), Error> {
        match self {
            Self::OutcomeUnknown => Err(Error::OutcomeUnknown {
                topic: topic.into(),
                reason: "an injected fault".into(),
            }),
            _ => Ok(()),
        }
    }
}
