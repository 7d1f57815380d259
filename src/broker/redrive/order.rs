//! Telling other processes of a redrive, since some of its letters may be their consumers' to handle.
//! A group has one order at a time, which also keeps a second redrive out.

use std::cell::RefCell;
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
    posted: RefCell<Option<RedriveOrder>>,
    /// Keeps an older form of it from being stored after a newer.
    renewing: Mutex<()>,
}

impl OwnOrder {
    /// It fails if the group has another. It orders no letter yet.
    pub async fn claim(letters: DeadLetters) -> Result<Self, Error> {
        let (id, topic) = (RandomState::new().hash_one(()), letters.target().topic.clone());
        let order = RedriveOrder { id, topic, partition: 0, end: 0, is_live: true };
        let is_posted = swap(&letters, None, Some(order.clone())).await?;
        Ok(Self {
            letters,
            posted: RefCell::new(is_posted.then_some(order)),
            renewing: Mutex::new(()),
        })
    }

    pub async fn extend_to(&self, stretch: &Stretch) -> Result<(), Error> {
        if let Some(order) = &mut *self.posted.borrow_mut() {
            (order.partition, order.end) = (stretch.partition, stretch.offsets.end);
        }
        self.renew().await
    }

    /// Keeps it up. It is ready if a purge has withdrawn it, or another has taken its place.
    pub async fn until_gone(&self) -> Result<(), Error> {
        let Some(id) = self.id() else { return pending().await };
        let mut renewed = Instant::now();
        loop {
            sleep(BETWEEN_LOOKS).await;
            match find(&self.letters).await {
                Ok(None) => return Ok(()),
                Ok(Some(order)) if order.id != id => return Err(RedriveOrder::busy()),
                _ if renewed.elapsed() >= RENEW_AFTER && self.renew().await.is_ok() => {
                    renewed = Instant::now();
                }
                _ => {}
            }
        }
    }

    /// If this fails, the order runs out by itself.
    pub async fn withdraw(self, is_cut_short: bool) {
        if let Some(id) = self.id() {
            let _ = swap(&self.letters, Some(id), None).await;
            if is_cut_short {
                sleep(WINDING_UP).await;
            }
        }
    }

    fn id(&self) -> Option<u64> {
        self.posted.borrow().as_ref().map(|order| order.id)
    }

    async fn renew(&self) -> Result<(), Error> {
        let _renewing = self.renewing.lock().await;
        let Some(order) = self.posted.borrow().clone() else { return Ok(()) };
        swap(&self.letters, Some(order.id), Some(order)).await.map(drop)
    }
}

/// The group's order, if it still counts and is about these letters.
pub(super) async fn find_live(letters: &DeadLetters) -> Result<Option<RedriveOrder>, Error> {
    Ok(find(letters).await?.filter(|order| order.is_live && order.topic == letters.target().topic))
}

/// Ends the redrive that another process has begun, if there is one and this user may.
pub(in crate::broker) async fn call_off(letters: &DeadLetters) {
    if let Ok(Some(order)) = find_live(letters).await
        && swap(letters, Some(order.id), None).await.is_ok()
    {
        sleep(WINDING_UP).await;
    }
}

fn find(letters: &DeadLetters) -> Answer<Option<RedriveOrder>> {
    let target = letters.target();
    letters.client().ask_group(&target.origin, &target.group, GroupRequest::FindOrder)
}

fn swap(letters: &DeadLetters, old: Option<u64>, new: Option<RedriveOrder>) -> Answer<bool> {
    let (target, request) = (letters.target(), |reply| GroupRequest::SwapOrder { old, new, reply });
    letters.client().ask_group(&target.origin, &target.group, request)
}
