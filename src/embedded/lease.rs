//! What a group actor hands a consumer: its membership, and a lease for each partition.

use std::task::{Context, Poll, ready};

use actix::Addr;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::Instant;

use super::group::{AwaitCommits, CommitLease, Group, Leave, Release};
use super::partition::{Ask, Partition, Read, Reading};
use super::roster::MemberId;
use crate::actor::{Answer, Reply};
use crate::lease::{Fence, Fetched, Lease, LeaseError, LeaseId, Source};
use crate::model::error::Error;

pub(super) struct Membership {
    pub group: Addr<Group>,
    pub id: MemberId,
}

impl Source for Membership {
    fn caught_up(&self, ends: Vec<u64>) -> LocalBoxFuture<'static, Result<(), Error>> {
        let (reply, answer) = Reply::channel();
        self.group.do_send(AwaitCommits(self.id, ends, reply));
        answer.boxed_local()
    }

    fn leave(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        let (reply, answer) = Reply::channel();
        self.group.do_send(Leave(self.id, deadline, reply));
        answer.map(drop).boxed_local()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.group.do_send(Leave(self.id, Instant::now(), Reply::Unheard(None)));
    }
}

/// Asks the partition actor once for each batch, and the group actor once for each commit.
pub(super) struct EmbeddedLease {
    id: LeaseId,
    partition: u32,
    fence: Fence,
    log: Addr<Partition>,
    group: Addr<Group>,
    fetching: Option<Answer<Reading>>,
    committing: Option<Answer<bool>>,
}

impl EmbeddedLease {
    pub fn new(
        id: LeaseId,
        partition: u32,
        fence: Fence,
        log: Addr<Partition>,
        group: Addr<Group>,
    ) -> Self {
        Self { id, partition, fence, log, group, fetching: None, committing: None }
    }
}

/// Drives one request. `send` says whether the actor is still there; if it is and drops the
/// request, it panicked, and is asked again.
fn poll_request<T: Send + 'static>(
    pending: &mut Option<Answer<T>>,
    cx: &mut Context,
    send: impl Fn(Reply<T>) -> bool,
) -> Poll<Result<T, LeaseError>> {
    loop {
        if let Some(answer) = pending {
            let answer = ready!(answer.poll_unpin(cx));
            *pending = None;
            if let Ok(answer) = answer {
                return Poll::Ready(Ok(answer));
            }
        }
        let (reply, answer) = Reply::channel();
        if !send(reply) {
            return Poll::Ready(Err(LeaseError::Fenced));
        }
        *pending = Some(answer);
    }
}

impl Lease for EmbeddedLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        offset: u64,
        max: usize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        let ask = |reply| self.log.try_send(Ask(Read::for_lease(offset, max), reply)).is_ok();
        let reading = ready!(poll_request(&mut self.fetching, cx, ask))?;
        Poll::Ready(Ok(if reading.bounds.admits(offset) {
            Fetched::Records { next: reading.next(), runs: reading.runs }
        } else {
            Fetched::OutOfRange(reading.bounds)
        }))
    }

    fn poll_commit(&mut self, cx: &mut Context, offset: u64) -> Poll<Result<(), LeaseError>> {
        let (partition, lease) = (self.partition, self.id);
        let ask =
            |reply| self.group.try_send(CommitLease { partition, lease, offset, reply }).is_ok();
        let is_saved = ready!(poll_request(&mut self.committing, cx, ask))?;
        Poll::Ready(if is_saved { Ok(()) } else { Err(LeaseError::Fenced) })
    }

    #[inline]
    fn is_live(&self) -> bool {
        !self.fence.is_raised()
    }
}

impl Drop for EmbeddedLease {
    fn drop(&mut self) {
        self.group.do_send(Release(self.partition, self.id));
    }
}
