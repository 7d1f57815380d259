//! Which connection has a partition. The newest to ask takes it.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout_at;

use crate::model::time::from_now;

/// One connection's claim on one partition. A later claim has a higher number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Ticket(u64);

#[derive(Debug, Default)]
struct Claims {
    newest: Ticket,
    /// Whose commits count.
    holder: Option<Ticket>,
}

#[derive(Debug, Default)]
pub(super) struct Seat {
    claims: watch::Sender<Claims>,
    /// Held through a commit, so that none lands after the partition has changed hands.
    committing: Mutex<()>,
}

impl Seat {
    /// From now on, every earlier ticket is revoked.
    pub fn claim(&self) -> Ticket {
        let mut ticket = Ticket::default();
        self.claims.send_modify(|claims| {
            ticket = Ticket(claims.newest.0 + 1);
            claims.newest = ticket;
        });
        ticket
    }

    /// Waits for the holder to let go, but no longer than `handover`, and takes its place.
    /// A claim that is overtaken meanwhile takes nothing.
    pub async fn take(&self, ticket: Ticket, handover: Duration) {
        let mut claims = self.claims.subscribe();
        let is_settled =
            claims.wait_for(|claims| claims.holder.is_none() || claims.newest != ticket);
        let _ = timeout_at(from_now(handover), is_settled).await.map(drop);
        let _no_commit = self.committing.lock().await;
        self.claims.send_modify(|claims| {
            if claims.newest == ticket {
                claims.holder = Some(ticket);
            }
        });
    }

    pub fn is_revoked(&self, ticket: Ticket) -> bool {
        self.claims.borrow().newest != ticket
    }

    /// Leave to commit. A connection with no ticket has it only while nobody holds the partition.
    pub async fn leave_to_commit(&self, ticket: Option<Ticket>) -> Option<MutexGuard<'_, ()>> {
        let guard = self.committing.lock().await;
        (self.claims.borrow().holder == ticket).then_some(guard)
    }

    pub fn release(&self, ticket: Ticket) {
        self.claims.send_if_modified(|claims| claims.holder.take_if(|it| *it == ticket).is_some());
    }
}
