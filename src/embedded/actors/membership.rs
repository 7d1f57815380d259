//! What a group actor hands a consumer: its membership, and a lease for each partition.

use std::ops::Range;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use actix::Addr;
use futures::FutureExt;
use futures::future::{Either, LocalBoxFuture, select, try_join_all};
use tokio::time::Instant;

use super::TopicSupervisor;
use super::group::{Group, GroupCommand};
use crate::actor::{Answer, Reply, ask};
use crate::embedded::assignments::MemberId;
use crate::embedded::atomic::Reservations;
use crate::embedded::state::{GroupId, ReadResult, TopicCommand};
use crate::lease::{
    FIRST_INPUT, Fence, Fetched, Input, Lease, LeaseEntry, LeaseError, LeaseId, PassedOver,
    PerInput, Source,
};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::outcome::Fate;
use crate::model::position::Bounds;

/// The actors that a member talks to: the group for leases, and each input for records and offsets.
#[derive(Clone)]
pub(super) struct GroupLink {
    pub name: Name,
    pub group: Addr<Group>,
    pub inputs: PerInput<TopicLink>,
}

#[derive(Clone)]
pub(super) struct TopicLink {
    /// The group's, in that topic.
    pub id: GroupId,
    pub supervisor: Addr<TopicSupervisor>,
}

pub(super) struct Membership {
    pub link: GroupLink,
    pub id: MemberId,
}

impl Source for Membership {
    /// Begins again whenever the member's share changes.
    fn caught_up(&self, ends: Vec<Vec<u64>>) -> LocalBoxFuture<'static, Result<Vec<u32>, Error>> {
        let (link, member) = (self.link.clone(), self.id);
        Box::pin(async move {
            loop {
                let share = ask(&link.group, |reply| GroupCommand::Share(member, reply));
                let (partitions, mut share) = share.await?;
                let wait = |(input, ends): (&TopicLink, &Vec<u64>)| {
                    let target = |it: u32| Some((it, *ends.get(it as usize)?));
                    let targets = partitions.iter().copied().filter_map(target).collect();
                    ask(&input.supervisor, |reply| TopicCommand::AwaitCommits {
                        group: input.id,
                        targets,
                        reply,
                    })
                };
                let committed = try_join_all(link.inputs.iter().zip(&ends).map(wait));
                if let Either::Left((result, _)) = select(committed, pin!(share.changed())).await {
                    return result.map(|_| partitions);
                }
            }
        })
    }

    fn leave(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        let leave = |reply| GroupCommand::Leave(self.id, deadline, reply);
        ask(&self.link.group, leave).map(drop).boxed_local()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.link.group.do_send(GroupCommand::Leave(self.id, Instant::now(), Reply::Unheard(None)));
    }
}

/// Asks the topic once for each batch, and once for each commit.
pub(super) struct EmbeddedLease {
    id: LeaseId,
    partition: u32,
    fence: Fence,
    link: GroupLink,
    fetching: PerInput<Option<Answer<ReadResult>>>,
    committing: Option<Answer<bool>>,
}

impl EmbeddedLease {
    pub fn new(lease: &LeaseEntry<MemberId>, link: GroupLink) -> Self {
        let (id, partition, fence) = (lease.id, lease.partition, lease.fence.clone());
        let fetching = link.inputs.iter().map(|_| None).collect();
        Self { id, partition, fence, link, fetching, committing: None }
    }
}

/// Drives one command, and is [`Error::Closed`] once the topic is gone. An actor that is still
/// there and drops the command has panicked, and is asked again.
fn poll_command<T: Send + 'static>(
    pending: &mut Option<Answer<T>>,
    cx: &mut Context,
    supervisor: &Addr<TopicSupervisor>,
    command: impl Fn(Reply<T>) -> TopicCommand,
) -> Poll<Result<T, Error>> {
    loop {
        if let Some(answer) = pending {
            let answer = ready!(answer.poll_unpin(cx));
            *pending = None;
            if !matches!(answer, Err(Error::Closed)) {
                return Poll::Ready(answer);
            }
        }
        let (reply, answer) = Reply::channel();
        if supervisor.try_send(command(reply)).is_err() {
            return Poll::Ready(Err(Error::Closed));
        }
        *pending = Some(answer);
    }
}

/// The records from `offset` on that the reader does not get. A transaction's marker is none.
fn holes(offset: u64, read: &ReadResult) -> PassedOver {
    let mut passed_over = PassedOver::default();
    let mut reached = offset;
    let mut go_past = |taken: Range<u64>| {
        if reached < taken.start {
            passed_over.push((reached..taken.start, Fate::EVICTED));
        }
        reached = taken.end;
    };
    let mut markers = read.entries.iter().filter(|entry| entry.ended_at.is_some()).peekable();
    let runs = read.runs.iter().filter(|run| !run.is_empty()).map(|run| run.offset()..run.end());
    for records in runs.chain(std::iter::once(read.next..read.next)) {
        while let Some(marker) = markers.next_if(|it| it.offsets.start < records.start) {
            go_past(marker.offsets.clone());
        }
        go_past(records);
    }
    passed_over
}

impl Lease for EmbeddedLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        input: Input,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        let read =
            |reply| TopicCommand::ReadForLease { partition: self.partition, offset, size, reply };
        let topic = &self.link.inputs[input].supervisor;
        Poll::Ready(match ready!(poll_command(&mut self.fetching[input], cx, topic, read)) {
            Ok(read) => Ok(Fetched::Records {
                passed_over: holes(offset, &read),
                runs: read.runs,
                next: read.next,
                end: read.end,
            }),
            Err(Error::OffsetOutOfRange { earliest, end, .. }) => {
                Ok(Fetched::OutOfRange(Bounds { earliest, end }))
            }
            Err(_) => Err(LeaseError::Fenced),
        })
    }

    fn poll_commit(&mut self, cx: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>> {
        let Self { link, partition, fence, .. } = self;
        let first = &link.inputs[FIRST_INPUT];
        let commit = |reply| {
            let others = link.inputs.iter().zip(places).skip(1);
            let others = others.map(|(input, place)| (input.supervisor.clone(), place.clone()));
            TopicCommand::CommitForLease {
                group: first.id,
                partition: *partition,
                place: places[FIRST_INPUT].clone(),
                fence: fence.clone(),
                elsewhere: Reservations::of_commits(others, &link.name, *partition, fence),
                reply,
            }
        };
        let is_saved = ready!(poll_command(&mut self.committing, cx, &first.supervisor, commit));
        Poll::Ready(if matches!(is_saved, Ok(true)) { Ok(()) } else { Err(LeaseError::Fenced) })
    }
}

impl Drop for EmbeddedLease {
    fn drop(&mut self) {
        self.link.group.do_send(GroupCommand::Release(self.partition, self.id));
    }
}
