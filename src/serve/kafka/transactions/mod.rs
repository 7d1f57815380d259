//! Transactions. The [`coordinator`] decides how each ends, and this tells the topics, which keep its
//! records and offsets.

mod coordinator;
#[cfg(test)]
mod tests;
mod writes;

use std::convert::Infallible;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub(super) use self::coordinator::{Coordinator, Identity, Producer, State};
use self::writes::Ending;
pub(super) use self::writes::Place;
use super::service::random_id;
use crate::actor::Answer;
use crate::backend::{BackendClient, ClientGroupRequest, ClientRequest, TopicRequest};

/// Dropping it aborts all that are open, since nobody could end them any more.
pub(super) struct Transactions {
    coordinator: Mutex<Coordinator>,
    client: BackendClient,
    deadline_is_nearer: Notify,
}

impl Transactions {
    pub fn new(client: BackendClient, most_open: usize) -> Self {
        // A producer may outlive this listener, and must not share its id with one of the next.
        // With 52 bits it is still exact as a number in JavaScript.
        let first_producer = (random_id() >> 76) as i64;
        let coordinator = Mutex::new(Coordinator::new(most_open, first_producer));
        Self { coordinator, client, deadline_is_nearer: Notify::new() }
    }

    /// For what neither begins nor ends a transaction.
    pub fn coordinator(&self) -> MutexGuard<'_, Coordinator> {
        self.coordinator.lock()
    }

    /// Any transaction that `change` ends has ended in every topic once this is ready.
    pub async fn change<T>(&self, change: impl FnOnce(&mut Coordinator, Instant) -> T) -> T {
        let (result, told) = self.change_and_tell(change);
        for answer in told {
            // A topic that fails is gone, with all that was written to it.
            let _ = answer.await;
        }
        result
    }

    pub async fn run_clock(&self) -> Infallible {
        loop {
            let (next, _) = self.change_and_tell(Coordinator::tick);
            match next {
                Some(next) => _ = timeout_at(next, self.deadline_is_nearer.notified()).await,
                None => self.deadline_is_nearer.notified().await,
            }
        }
    }

    /// The topics are told under the lock, so that a producer's next transaction cannot overtake it.
    fn change_and_tell<T>(
        &self,
        change: impl FnOnce(&mut Coordinator, Instant) -> T,
    ) -> (T, Vec<Answer<()>>) {
        let mut coordinator = self.coordinator();
        let result = change(&mut coordinator, Instant::now());
        if coordinator.take_is_tick_needed() {
            self.deadline_is_nearer.notify_one();
        }
        let told = coordinator.take_endings().into_iter().flat_map(|it| self.tell(it)).collect();
        (result, told)
    }

    /// The offsets go last, so that whoever sees them finds the records too.
    fn tell(&self, Ending { marker, writes }: Ending) -> Vec<Answer<()>> {
        let mut told = Vec::new();
        for (topic, partitions) in writes.partitions() {
            let partitions = partitions.iter().copied().collect();
            let end = |reply| ClientRequest::EndTransaction(marker, partitions, reply);
            told.push(self.client.ask_topic(topic, |reply| TopicRequest::Client(end(reply))));
        }
        for (group, topic) in writes.commits() {
            let end = |reply| ClientGroupRequest::EndTransaction(marker, reply);
            let end = |reply| ClientRequest::Group(group.clone(), end(reply));
            told.push(self.client.ask_topic(topic, |reply| TopicRequest::Client(end(reply))));
        }
        told
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        self.change_and_tell(Coordinator::abort_all);
    }
}
