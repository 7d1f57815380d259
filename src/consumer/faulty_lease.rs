//! Injecting faults into a lease's commits. One that fails is made again, as a real lease would.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::backend::Faults;
use crate::lease::{AtomicCommitter, Fetched, Input, Lease, LeaseError, PerInput, SentLease};
use crate::message::fault::{Fault, Operation};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::gap::Place;
use crate::model::report::Restore;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct FaultyLease {
    inner: Box<dyn SentLease>,
    faults: Arc<Faults>,
    inputs: PerInput<Name>,
    step: Step,
}

enum Step {
    Idle,
    /// Gives the step that follows.
    Waiting(BoxFuture<'static, Step>),
    Committing(Option<(Fault, Name)>),
}

impl FaultyLease {
    pub fn around(
        inner: Box<dyn SentLease>,
        faults: Arc<Faults>,
        inputs: PerInput<Name>,
    ) -> Box<dyn SentLease> {
        Box::new(Self { inner, faults, inputs, step: Step::Idle })
    }
}

fn retry_later() -> Step {
    Step::Waiting(sleep(RETRY_PAUSE).map(|()| Step::Idle).boxed())
}

async fn begin(fault: Fault, topic: Name) -> Step {
    fault
        .before(&topic)
        .await
        .map_or_else(|_| retry_later(), |()| Step::Committing(Some((fault, topic))))
}

impl Lease for FaultyLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        input: Input,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        self.inner.open().poll_fetch(cx, input, offset, size)
    }

    fn poll_commit(&mut self, cx: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>> {
        loop {
            self.step = match &mut self.step {
                Step::Idle => {
                    let take = |topic: &Name| {
                        Some((self.faults.take(topic, Operation::Commit)?, topic.clone()))
                    };
                    match self.inputs.iter().find_map(take) {
                        Some((fault, topic)) => Step::Waiting(begin(fault, topic).boxed()),
                        None => Step::Committing(None),
                    }
                }
                Step::Waiting(next) => ready!(next.poll_unpin(cx)),
                Step::Committing(fault) => {
                    let saved = ready!(self.inner.open().poll_commit(cx, places));
                    if saved.is_err()
                        || fault.as_ref().is_none_or(|(it, topic)| it.after(topic).is_ok())
                    {
                        self.step = Step::Idle;
                        return Poll::Ready(saved);
                    }
                    retry_later()
                }
            };
        }
    }

    fn atomic_committer(&mut self) -> Option<AtomicCommitter> {
        self.inner.open().atomic_committer()
    }

    fn begin_restore(&mut self) -> Option<watch::Sender<Restore>> {
        self.inner.open().begin_restore()
    }
}
