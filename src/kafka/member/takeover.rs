//! Ending the transaction that a partition's last owner has left open. Until it ends, the new owner
//! cannot learn where to go on, and nobody can read the outputs past it. Kafka would wait out its
//! timeout, and up to 10 s more.
//!
//! So a transform's commits name its [`WriterId`], which also tells which member of the group it is.

use tokio::sync::Mutex;

use super::membership::MemberContext;
use crate::kafka::cluster::TopicLayout;
use crate::kafka::net::errors::Right;
use crate::kafka::publish::transaction::{Transactor, WriterId};
use crate::model::error::Error;

/// What a member that runs a transform has besides.
pub(super) struct Writer {
    pub transactor: Transactor,
    /// The last that it has fenced, since several partitions come from one.
    fenced: Mutex<Option<WriterId>>,
}

impl Writer {
    pub fn new(transactor: Transactor) -> Self {
        Self { transactor, fenced: Mutex::default() }
    }

    /// Called before the lease's start is read. It never fences a writer that is still in the group.
    pub async fn take_over(
        &self,
        context: &MemberContext,
        layout: &TopicLayout,
        partition: u32,
    ) -> Result<(), Error> {
        let MemberContext { cluster, group, name, instance, .. } = context;
        let commits = cluster.finished_commits(layout, group, Right::Read).await?;
        // After the commits, so that it lists whoever made them and is still there.
        let description = match cluster.describe_group(group).await {
            // Members of other programs may read topics that this user cannot see.
            Err(error) if !error.is_transient() => return Ok(()),
            description => description?,
        };
        let own = description.find(name, instance.as_deref(), &layout.name, partition);
        if own.is_some() || self.transactor.writer().has_left(description.member_ids()) {
            self.transactor.write_as(own.map(|own| &*own.id));
        }
        let is_gone = |last: &WriterId| {
            *last != self.transactor.writer() && last.has_left(description.member_ids())
        };
        let last =
            commits[partition as usize].as_ref().and_then(|commit| commit.writer).filter(is_gone);
        let mut fenced = self.fenced.lock().await;
        // If this fails, Kafka's own timeout is left.
        if let Some(last) = last.filter(|&last| *fenced != Some(last))
            && self.transactor.fence(last).await.is_ok()
        {
            *fenced = Some(last);
        }
        Ok(())
    }
}
