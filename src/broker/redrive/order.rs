//! Telling other processes of a redrive, since some of its letters may be their consumers' to handle.
//! A group has one order at a time, which also keeps a second redrive out.

use std::future::pending;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::actor::Answer;
use crate::backend::{GroupRequest, RedriveOrder};
use crate::dead_letter::{DeadLetters, Stretch};
use crate::model::error::Error;

pub(super) const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// A third of the time for which an order counts.
const RENEW_AFTER: Duration = Duration::from_secs(10);

/// The time that other processes get to see that an order is gone.
const WINDING_UP: Duration = Duration::from_secs(1);

/// An order that this process has given.
pub(super) struct OwnOrder {
    letters: DeadLetters,
    /// `None` if the back end has no other process to tell, or no way to.
    id: Option<u64>,
    /// Locked while it is being stored, so that an older form never follows a newer.
    order: Mutex<RedriveOrder>,
}

impl OwnOrder {
    /// It fails if the group has another. It orders no letter yet.
    pub async fn claim(letters: DeadLetters) -> Result<Self, Error> {
        let (id, topic) = (RandomState::new().hash_one(()), letters.target().topic.clone());
        let order = RedriveOrder { id, topic, partition: 0, end: 0, is_live: true };
        let is_posted = swap(&letters, None, Some(order.clone())).await?;
        Ok(Self { letters, id: is_posted.then_some(id), order: Mutex::new(order) })
    }

    /// It is `false` if a purge has withdrawn it.
    pub async fn extend_to(&self, stretch: &Stretch) -> Result<bool, Error> {
        let mut order = self.order.lock().await;
        (order.partition, order.end) = (stretch.partition, stretch.offsets.end);
        match self.post(&order).await {
            Err(Error::Busy { .. }) if find(&self.letters).await?.is_none() => Ok(false),
            posted => posted.map(|()| true),
        }
    }

    /// Keeps it up. It is ready if a purge has withdrawn it, or another has taken its place.
    pub async fn until_gone(&self) -> Result<(), Error> {
        let Some(id) = self.id else { return pending().await };
        let mut renewed = Instant::now();
        loop {
            sleep(BETWEEN_LOOKS).await;
            match find(&self.letters).await {
                Ok(None) => return Ok(()),
                Ok(Some(order)) if order.id != id => return Err(RedriveOrder::busy()),
                _ if renewed.elapsed() >= RENEW_AFTER
                    && self.post(&*self.order.lock().await).await.is_ok() =>
                {
                    renewed = Instant::now();
                }
                _ => {}
            }
        }
    }

    /// If this fails, the order runs out by itself.
    pub async fn withdraw(self, is_cut_short: bool) {
        if let Some(id) = self.id {
            let _ = swap(&self.letters, Some(id), None).await;
            if is_cut_short {
                sleep(WINDING_UP).await;
            }
        }
    }

    async fn post(&self, order: &RedriveOrder) -> Result<(), Error> {
        match self.id {
            Some(id) => swap(&self.letters, Some(id), Some(order.clone())).await.map(drop),
            None => Ok(()),
        }
    }
}

/// The group's order, if it still counts and is about these letters.
pub(super) async fn find_live(letters: &DeadLetters) -> Result<Option<RedriveOrder>, Error> {
    Ok(find(letters).await?.filter(|order| order.is_live && order.topic == letters.target().topic))
}

/// Ends the redrive that another process has begun, if there is one and this user may, and says if it has.
pub(in crate::broker) async fn call_off(letters: &DeadLetters) -> bool {
    let Ok(Some(order)) = find_live(letters).await else { return false };
    let is_withdrawn = swap(letters, Some(order.id), None).await.is_ok();
    if is_withdrawn {
        sleep(WINDING_UP).await;
    }
    is_withdrawn
}

fn find(letters: &DeadLetters) -> Answer<Option<RedriveOrder>> {
    let target = letters.target();
    letters.client().ask_group(&target.origin, &target.group, GroupRequest::FindOrder)
}

fn swap(letters: &DeadLetters, old: Option<u64>, new: Option<RedriveOrder>) -> Answer<bool> {
    let (target, request) = (letters.target(), |reply| GroupRequest::SwapOrder { old, new, reply });
    letters.client().ask_group(&target.origin, &target.group, request)
}
