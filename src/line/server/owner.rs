//! Which connection has a partition. The newest to ask takes it.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout_at;

use crate::model::time::from_now;

/// One connection's claim on one partition. A later claim has a higher number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ClaimId(u64);

#[derive(Debug, Default)]
struct Claims {
    newest: ClaimId,
    /// Whose commits count.
    holder: Option<ClaimId>,
    /// The name of the last to take it.
    taken_by: String,
}

#[derive(Debug, Default)]
pub(super) struct PartitionOwner {
    claims: watch::Sender<Claims>,
    /// Held through a commit, so that none lands after the partition has changed hands.
    committing: Mutex<()>,
}

impl PartitionOwner {
    /// From now on, every earlier claim is revoked.
    pub fn claim(&self) -> ClaimId {
        let mut claim_id = ClaimId::default();
        self.claims.send_modify(|claims| {
            claim_id = ClaimId(claims.newest.0 + 1);
            claims.newest = claim_id;
        });
        claim_id
    }

    /// Waits for the holder to let go, but no longer than `handover`, and takes its place.
    /// A claim that is overtaken meanwhile takes nothing.
    pub async fn take(&self, claim_id: ClaimId, name: &str, handover: Duration) {
        let mut claims = self.claims.subscribe();
        let is_settled =
            claims.wait_for(|claims| claims.holder.is_none() || claims.newest != claim_id);
        let _ = timeout_at(from_now(handover), is_settled).await.map(drop);
        let _no_commit = self.committing.lock().await;
        self.claims.send_modify(|claims| {
            if claims.newest == claim_id {
                claims.holder = Some(claim_id);
                claims.taken_by = name.into();
            }
        });
    }

    pub fn holder_name(&self) -> Option<String> {
        let claims = self.claims.borrow();
        claims.holder.map(|_| claims.taken_by.clone())
    }

    pub fn is_revoked(&self, claim_id: ClaimId) -> bool {
        self.claims.borrow().newest != claim_id
    }

    /// The right to commit. A connection with no claim has it only while nobody holds the partition.
    pub async fn permit_commit(&self, claim_id: Option<ClaimId>) -> Option<MutexGuard<'_, ()>> {
        let guard = self.committing.lock().await;
        (self.claims.borrow().holder == claim_id).then_some(guard)
    }

    pub fn release(&self, claim_id: ClaimId) {
        self.claims
            .send_if_modified(|claims| claims.holder.take_if(|it| *it == claim_id).is_some());
    }
}
