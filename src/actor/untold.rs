//! Records that were accepted and then lost, while nobody was waiting to hear of it. The broker
//! tells of them when it is asked whether all is done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::{Counters, Reply, Respond};
use crate::model::Name;
use crate::model::error::Error;

/// One broker's losses that no caller has been told of.
#[derive(Debug, Default)]
pub(crate) struct UntoldLosses(Mutex<Ledger>);

#[derive(Debug, Default)]
struct Ledger {
    /// By a number that rises with each loss.
    losses: BTreeMap<u64, (Name, Arc<Error>)>,
    last_number: u64,
    /// Of the losses whose callers are gone, the latest stands for all.
    abandoned: Option<u64>,
}

/// Keeps a loss in the ledger: until it is [told](Self::told), or for good if this is dropped.
#[derive(Debug)]
pub(crate) struct Untold(Option<(Arc<Counters>, u64)>);

impl UntoldLosses {
    /// Fails with the latest of them.
    pub fn check(&self) -> Result<(), Error> {
        let ledger = self.0.lock();
        let Some((_, (topic, cause))) = ledger.losses.last_key_value() else { return Ok(()) };
        let is_unknown = matches!(**cause, Error::OutcomeUnknown { .. });
        let fate = if is_unknown { "may be lost" } else { "were not stored" };
        let reason =
            format!("records for topic {topic:?} {fate}, and their publisher never heard: {cause}");
        Err(Error::Unavailable { reason })
    }
}

impl Untold {
    pub fn note(counters: &Arc<Counters>, topic: &Name, cause: Arc<Error>) -> Self {
        let ledger = &mut *counters.untold_losses.0.lock();
        ledger.last_number += 1;
        ledger.losses.insert(ledger.last_number, (topic.clone(), cause));
        Self(Some((counters.clone(), ledger.last_number)))
    }

    pub fn told(mut self) {
        if let Some((counters, number)) = self.0.take() {
            counters.untold_losses.0.lock().losses.remove(&number);
        }
    }
}

impl Drop for Untold {
    fn drop(&mut self) {
        let Some((counters, number)) = self.0.take() else { return };
        let Ledger { losses, abandoned, .. } = &mut *counters.untold_losses.0.lock();
        if let Some(other) = *abandoned {
            losses.remove(&other.min(number));
        }
        *abandoned = Some(number).max(*abandoned);
    }
}

/// Stands in for the caller of a publish that came by `do_send`.
struct UnawaitedPublish {
    counters: Arc<Counters>,
    topic: Name,
    /// Until it is answered, as for any reply that is dropped.
    failure: Option<Error>,
}

impl<T: Send + 'static> Reply<T> {
    /// If nobody waits for this reply to a publish, its failure becomes an untold loss.
    pub fn of_publish_to(self, topic: &Name) -> Self {
        let Self::Unheard(Some(counters)) = self else { return self };
        let (topic, failure) = (topic.clone(), Some(Error::Closed));
        Self::Mapped(Box::new(UnawaitedPublish { counters, topic, failure }))
    }
}

impl<T> Respond<T> for UnawaitedPublish {
    fn respond(mut self: Box<Self>, result: Result<T, Error>) -> bool {
        self.failure = result.err();
        false
    }

    fn is_abandoned(&self) -> bool {
        true
    }

    fn poll_abandoned(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }
}

impl Drop for UnawaitedPublish {
    fn drop(&mut self) {
        let Some(error) = self.failure.take() else { return };
        tracing::warn!(%error, "a message sent with do_send failed");
        self.counters.unheard_failures.fetch_add(1, Ordering::Relaxed);
        drop(Untold::note(&self.counters, &self.topic, Arc::new(error)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_stays_until_it_is_told_and_abandoned_ones_take_no_more_room() {
        let (counters, topic) = (Arc::<Counters>::default(), Name::new("t"));
        let lose = || Untold::note(&counters, &topic, Arc::new(Error::Timeout));
        let kept = || Vec::from_iter(counters.untold_losses.0.lock().losses.keys().copied());
        let (first, second) = (lose(), lose());
        second.told();
        assert_eq!(kept(), [1]);
        (0..100).for_each(|_| drop(lose()));
        drop(first);
        assert_eq!(kept(), [102]);
    }
}
