//! Keeping the [copies](crate::kafka::admin::cursors) of a member's commits up with them.
//!
//! A transaction stores its own, so no output is ever made twice. The other commits are copied
//! within a second, and before their partitions go.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::membership::MemberContext;
use super::state::Command;
use crate::kafka::admin::offsets::NewOffsets;
use crate::model::error::Error;
use crate::model::pending::OutputBatches;

const BETWEEN_COPIES: Duration = Duration::from_secs(1);

/// A handover waits no longer for the last copies. The next owner makes them anew.
const LAST_COPY_TIME: Duration = Duration::from_secs(2);

pub(super) struct Copier {
    context: MemberContext,
    /// The partitions whose copies may be older than their commits.
    behind: RefCell<BTreeSet<u32>>,
    /// Held while copies are stored, so that an older one never follows a newer.
    storing: Mutex<()>,
}

impl Copier {
    pub fn start(context: MemberContext) -> Rc<Self> {
        let copier = Rc::new(Self { context, behind: RefCell::default(), storing: Mutex::new(()) });
        let weak = Rc::downgrade(&copier);
        actix::spawn(async move {
            loop {
                sleep(BETWEEN_COPIES).await;
                let Some(copier) = weak.upgrade() else { return };
                copier.copy().await;
            }
        });
        copier
    }

    pub fn note(&self, partitions: impl IntoIterator<Item = u32>) {
        self.behind.borrow_mut().extend(partitions);
    }

    /// Runs `transaction`, with the copies of `offsets` among its outputs.
    pub async fn with_copies(
        &self,
        offsets: &NewOffsets,
        mut outputs: OutputBatches,
        transaction: impl AsyncFnOnce(OutputBatches) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let MemberContext { cluster, inputs, group, .. } = &self.context;
        let _storing = self.storing.lock().await;
        for (input, (_, offsets)) in inputs.iter().zip(offsets) {
            if let Some(copies) = cluster.cursors(&input.layout).prepare(group, offsets).await? {
                copies.add_to(&mut outputs);
            }
        }
        transaction(outputs).await
    }

    /// Makes the last copies of partitions that are about to go. It leaves the rest for later.
    pub async fn let_go(&self, is_going: impl Fn(u32) -> bool) {
        let _ = timeout(LAST_COPY_TIME, self.copy()).await;
        self.behind.borrow_mut().retain(|&partition| !is_going(partition));
    }

    async fn copy(&self) {
        let _storing = self.storing.lock().await;
        let mut taken = Taken { copier: self, partitions: Vec::from_iter(self.behind.take()) };
        if taken.partitions.is_empty() {
            return;
        }
        let MemberContext { cluster, group, member, .. } = &self.context;
        let renew = async {
            for layout in self.context.layouts_now().await? {
                cluster.cursors(&layout).renew(group, &taken.partitions).await?;
            }
            Ok::<_, Error>(())
        };
        match renew.await {
            Err(error) if error.is_transient() => return,
            Err(error) => member.do_send(Command::End(error)),
            Ok(()) => {}
        }
        taken.partitions.clear();
    }
}

/// Partitions that are being copied. If that fails or is given up, they are behind again.
struct Taken<'a> {
    copier: &'a Copier,
    partitions: Vec<u32>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.copier.note(self.partitions.drain(..));
    }
}
