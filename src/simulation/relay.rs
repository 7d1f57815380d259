//! Stands between a group and one consumer as a network would: it sees all that passes, and can
//! hold any of it up, but loses and reorders nothing. It is for consumers with one input.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use actix::{Actor, Handler, Recipient};
use futures::channel::mpsc;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use send_wrapper::SendWrapper;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::fact::{Fact, Member};
use crate::lease::{
    Event, FIRST_INPUT, Fence, Fetched, Grant, Input, Lease, LeaseError, LeaseId, SentLease,
};
use crate::model::chunk::ReadSize;
use crate::model::gap::Place;

/// Where a message can be held up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Leg {
    Event,
    FetchReply,
    CommitRequest,
    CommitReply,
}

pub(super) trait Network: 'static {
    /// Ready when the message may go on.
    fn hold(self: Rc<Self>, leg: Leg) -> LocalBoxFuture<'static, ()>;

    fn note(self: Rc<Self>, fact: Fact);
}

type SharedLease = Rc<RefCell<Box<dyn SentLease>>>;

/// The leases that have passed through some relays, and their partitions.
#[derive(Clone, Default)]
pub(super) struct GrantedLeases(Rc<RefCell<Vec<(u32, Fence)>>>);

impl GrantedLeases {
    /// Returns how many leases on the partition are now neither released nor fenced.
    fn add(&self, partition: u32, fence: &Fence) -> usize {
        let mut leases = self.0.borrow_mut();
        leases.push((partition, fence.clone()));
        leases.retain(|(_, fence)| !fence.is_raised());
        leases.iter().filter(|(other, _)| *other == partition).count()
    }
}

pub(super) struct Relay {
    network: Rc<dyn Network>,
    member: Member,
    granted: GrantedLeases,
    queue: mpsc::UnboundedSender<(LocalBoxFuture<'static, ()>, Event)>,
}

impl Relay {
    pub fn before(
        consumer: Recipient<Event>,
        network: Rc<dyn Network>,
        member: Member,
        granted: GrantedLeases,
    ) -> Recipient<Event> {
        let (queue, mut queued) = mpsc::unbounded();
        let relay = Self { network, member, granted, queue };
        actix::spawn(async move {
            while let Some((hold, event)) = queued.next().await {
                hold.await;
                consumer.do_send(event);
            }
        });
        relay.start().recipient()
    }

    fn wrap(&self, Grant { id, partition, places, fence, lease }: Grant) -> Grant {
        let (network, inner) = (self.network.clone(), Rc::new(RefCell::new(lease)));
        let (member, live) = (self.member, self.granted.add(partition, &fence));
        let is_fenced = fence.is_raised();
        network.clone().note(Fact::Granted {
            lease: id,
            member,
            partition,
            position: places[FIRST_INPUT].offset,
            untold: places[FIRST_INPUT].untold,
            is_fenced,
            live,
        });
        let relayed = RelayedLease { id, network, inner, fetching: None, committing: None };
        Grant { id, partition, places, fence, lease: Box::new(SendWrapper::new(relayed)) }
    }
}

impl Actor for Relay {
    type Context = actix::Context<Self>;
}

impl Handler<Event> for Relay {
    type Result = ();

    fn handle(&mut self, mut event: Event, _: &mut Self::Context) {
        match event {
            Event::Assigned(grant) => event = Event::Assigned(self.wrap(grant)),
            Event::Revoked { lease, deadline, .. } => {
                self.network
                    .clone()
                    .note(Fact::Revoked { lease, within: deadline - Instant::now() });
            }
            Event::Lost { lease, .. } => self.network.clone().note(Fact::Lost { lease }),
            Event::RedriveOrdered(_) | Event::Closed(_) => {}
        }
        _ = self.queue.unbounded_send((self.network.clone().hold(Leg::Event), event));
    }
}

struct RelayedLease {
    id: LeaseId,
    network: Rc<dyn Network>,
    inner: SharedLease,
    fetching: Option<LocalBoxFuture<'static, Result<Fetched, LeaseError>>>,
    committing: Option<JoinHandle<Result<(), LeaseError>>>,
}

impl RelayedLease {
    fn fetch(
        &self,
        offset: u64,
        size: ReadSize,
    ) -> LocalBoxFuture<'static, Result<Fetched, LeaseError>> {
        let (network, inner) = (self.network.clone(), self.inner.clone());
        network.clone().note(Fact::FetchAsked { lease: self.id, offset, max: size.records });
        Box::pin(async move {
            let fetched =
                poll_fn(|cx| inner.borrow_mut().open().poll_fetch(cx, FIRST_INPUT, offset, size))
                    .await;
            network.hold(Leg::FetchReply).await;
            fetched
        })
    }

    /// A task of its own, so that a held commit still arrives after the consumer has given up on
    /// it. The release follows it, as it would on a connection.
    fn commit(&self, places: Vec<Place>) -> JoinHandle<Result<(), LeaseError>> {
        let offset = places[FIRST_INPUT].offset;
        let (lease, network, inner) = (self.id, self.network.clone(), self.inner.clone());
        network.clone().note(Fact::CommitAsked { lease, offset });
        actix::spawn(async move {
            network.clone().hold(Leg::CommitRequest).await;
            network.clone().note(Fact::CommitSent { lease, offset });
            let result =
                poll_fn(move |cx| inner.borrow_mut().open().poll_commit(cx, &places)).await;
            network.clone().note(Fact::CommitAnswered { lease, offset, is_saved: result.is_ok() });
            network.hold(Leg::CommitReply).await;
            result
        })
    }

    fn note_fetched(&self, fetched: &Fetched) {
        let lease = self.id;
        self.network.clone().note(match fetched {
            Fetched::Records { runs, .. } => {
                let records = runs.iter().flat_map(|run| (run.offset()..).zip(run.parts()));
                let keys = records.map(|(offset, parts)| (offset, parts.key.map(|key| key[0])));
                Fact::Fetched { lease, records: keys.collect() }
            }
            Fetched::OutOfRange(bounds) => Fact::Evicted { lease, bounds: *bounds },
            Fetched::Record(_) | Fetched::Refusals(_) | Fetched::End => {
                unreachable!("an embedded group's lease gives none of these")
            }
        });
    }
}

impl Lease for RelayedLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        _: Input,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        let fetching = self.fetching.take().unwrap_or_else(|| self.fetch(offset, size));
        let fetched = ready!(self.fetching.insert(fetching).poll_unpin(cx));
        self.fetching = None;
        Poll::Ready(fetched.inspect(|fetched| self.note_fetched(fetched)))
    }

    fn poll_commit(&mut self, cx: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>> {
        let committing = self.committing.take().unwrap_or_else(|| self.commit(places.into()));
        let result = ready!(self.committing.insert(committing).poll_unpin(cx));
        self.committing = None;
        Poll::Ready(result.expect("the commit's task panicked"))
    }
}
