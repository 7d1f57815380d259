//! Telling other processes how far a lease has read its state back.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::membership::MemberContext;
use crate::kafka::publish::transaction::WriterId;
use crate::lease::{FIRST_INPUT, LeaseEntry};
use crate::model::report::Restore;

/// A restore that is over sooner stores nothing.
const BETWEEN_NOTICES: Duration = Duration::from_secs(2);

impl MemberContext {
    /// Runs until the restore has dropped its end of `progress`. A last word that comes after the next
    /// owner's first hides that one only until it is renewed.
    pub async fn tell_of_restore(
        self,
        lease: LeaseEntry<()>,
        mut progress: watch::Receiver<Restore>,
    ) {
        let mut has_told = false;
        while timeout(BETWEEN_NOTICES, progress.wait_for(|_| false)).await.is_err()
            && !lease.fence.is_raised()
        {
            let so_far = *progress.borrow();
            self.tell(lease.partition, self.writer_id().map(|writer| (so_far, writer))).await;
            has_told = true;
        }
        if has_told {
            self.tell(lease.partition, None).await;
        }
    }

    /// The restore does not depend on it.
    async fn tell(&self, partition: u32, restore: Option<(Restore, WriterId)>) {
        let cursors = self.cluster.cursors(&self.inputs[FIRST_INPUT].layout);
        if let Err(error) = cursors.tell_restore(&self.group, partition, restore).await {
            let (topic, group) = (self.topic().as_str(), self.group.as_str());
            tracing::debug!(topic, group, partition, %error, "cannot tell of a restore");
        }
    }
}
