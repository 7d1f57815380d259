//! The member actor. It owns one consumer's place in a Kafka group: it turns assignments into
//! leases, merges their commits, and holds a rebalance until they are released. It stops once it
//! has left the group.

mod commits;
mod lease;
mod poller;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use tokio::time::{Instant, timeout};

use self::commits::Commits;
use self::lease::{KafkaMembership, MemberContext};
use self::poller::{
    GroupClient, LeftGroup, PartitionsAssigned, PartitionsRevoked, Poller, Rebalancer,
};
use super::client::Clients;
use super::cluster::Cluster;
use super::fetch::{FetchClient, PartitionFetcher};
use super::settings::Role;
use crate::actor::{Alarm, Alarmed, Deferred, Reply, Waiters};
use crate::lease::{Event, Fence, Grant, JoinRequest, LeaseId, Source};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::time::from_now;

/// A join may have to wait out another member's handover, or a dead one's session.
const JOIN_TIME: Duration = Duration::from_secs(90);

/// How the back end reaches a member in its process.
#[derive(Clone)]
pub(super) struct MemberHandle {
    pub topic: Name,
    pub address: Addr<KafkaMember>,
    pub client: Arc<GroupClient>,
}

pub(super) struct KafkaMember {
    context: MemberContext,
    joining: JoinRequest,
    poller: Option<Poller>,
    joined: Option<Reply<()>>,
    seats: BTreeMap<u32, Seat>,
    leases: LeaseId,
    commits: Commits,
    /// The rebalance that waits for the seats that are being taken.
    rebalance: Option<Reply<()>>,
    /// Seeks under way. Nothing is granted during one, and each waits for the commit in flight.
    suspensions: usize,
    suspending: Vec<Reply<()>>,
    is_leaving: bool,
    farewells: Vec<Reply<()>>,
    catching_up: Waiters<Vec<u64>, Vec<u32>>,
    alarm: Alarm,
}

/// A partition that Kafka has assigned to this member.
#[derive(Default)]
struct Seat {
    holding: Option<Holding>,
    /// The last offset known to be committed.
    saved: Option<u64>,
    is_taken: bool,
}

struct Holding {
    lease: LeaseId,
    fence: Fence,
    /// `false` while its position is being looked up.
    is_lent: bool,
    deadline: Option<Instant>,
}

/// Ends the consumer with an error.
pub(super) struct EndConsumer(pub Error);

/// Fences the leases on these partitions. They are granted anew when the reply is dropped.
pub(super) struct Suspend(pub Range<u32>);

pub(super) struct Suspension(Addr<KafkaMember>);

struct Unsuspend;
struct Opened(u32, LeaseId, Result<PartitionFetcher, Error>);
struct Release(u32, LeaseId);
struct Leave(Instant, Reply<()>);

/// The reply, once every seat is committed up to these ends, is which seats those were.
struct AwaitCommits(Vec<u64>, Reply<Vec<u32>>);

notices!(EndConsumer, Unsuspend, Opened, Release, Leave, AwaitCommits);
replies!(Suspend => Suspension);

impl Drop for Suspension {
    fn drop(&mut self) {
        self.0.do_send(Unsuspend);
    }
}

impl KafkaMember {
    /// Returns at once. The future is ready when Kafka has given the member its first assignment.
    pub async fn launch(
        cluster: Cluster,
        topic: Name,
        group: Name,
        joining: JoinRequest,
    ) -> Result<(MemberHandle, impl Future<Output = Result<Box<dyn Source>, Error>>), Error> {
        let (ctx, clients) = (crate::actor::context::<Self>(), cluster.clients().clone());
        let fetch_client = FetchClient::new(&clients, &group).await?;
        let (address, names) =
            (ctx.address(), (topic.clone(), group.clone(), joining.name.clone()));
        let join = move |clients: &Clients| {
            let (topic, group, name) = &names;
            let rebalancer =
                Rebalancer { log_context: clients.log_context(), member: address.downgrade() };
            let client: Arc<GroupClient> =
                Arc::new(clients.detach(clients.make(Role::Member { group, name }, rebalancer)?));
            Ok((Poller::start(clients.clone(), client.clone(), topic, &address)?, client))
        };
        let (poller, client) = clients.call(join).await?;

        let handle =
            MemberHandle { topic: topic.clone(), address: ctx.address(), client: client.clone() };
        let (name, member) = (joining.name.clone(), ctx.address());
        let context = MemberContext { cluster, topic, group, name, client, fetch_client, member };
        let membership = KafkaMembership(context.clone());
        let (joined, has_joined) = Reply::channel();
        ctx.run(Self {
            context,
            joining,
            poller: Some(poller),
            joined: Some(joined),
            seats: BTreeMap::new(),
            leases: LeaseId::default(),
            commits: Commits::default(),
            rebalance: None,
            suspensions: 0,
            suspending: Vec::new(),
            is_leaving: false,
            farewells: Vec::new(),
            catching_up: Waiters::new("callers waiting for this consumer to catch up"),
            alarm: Alarm::default(),
        });
        Ok((handle, async move {
            let late = |_| Error::Unavailable {
                reason: format!("the Kafka group gave no assignment within {JOIN_TIME:?}"),
            };
            timeout(JOIN_TIME, has_joined).await.map_err(late)??;
            Ok(Box::new(membership) as Box<dyn Source>)
        }))
    }

    /// Does whatever the last change has made possible.
    fn reconcile(&mut self, ctx: &mut Context<Self>) {
        self.start_commit(ctx);
        let may_grant = !self.is_leaving && self.suspensions == 0;
        for (&partition, seat) in &mut self.seats {
            // A commit of the last lease that is still in flight would move the position.
            if may_grant
                && !seat.is_taken
                && seat.holding.is_none()
                && !self.commits.is_sending(partition)
            {
                let (lease, fence) = (self.leases.draw(), Fence::default());
                actix::spawn(self.context.clone().open(partition, lease, fence.clone()));
                seat.holding = Some(Holding { lease, fence, is_lent: false, deadline: None });
            }
        }
        let commits = &self.commits;
        self.seats
            .retain(|&p, seat| !seat.is_taken || seat.holding.is_some() || commits.is_sending(p));
        if self.seats.values().all(|seat| !seat.is_taken) {
            self.rebalance = None;
        }
        if self.commits.is_idle() {
            self.suspending.clear();
        }
        if self.is_leaving && self.seats.values().all(|seat| seat.holding.is_none()) {
            self.poller = None;
        }
        self.answer_caught_up();
        let deadlines = self.seats.values().filter_map(|seat| seat.holding.as_ref()?.deadline);
        self.ring_at(deadlines.min(), ctx);
    }

    fn answer_caught_up(&mut self) {
        let Self { catching_up, seats, .. } = self;
        let is_done = |ends: &mut Vec<u64>| {
            seats.iter().all(|(&p, seat)| seat.saved.as_ref() >= ends.get(p as usize))
        };
        for (_, reply) in catching_up.take(is_done) {
            reply.send(Ok(seats.keys().copied().collect()));
        }
    }

    /// Asks for the partition's lease back.
    fn revoke(&mut self, partition: u32, deadline: Instant) {
        let Some(seat) = self.seats.get_mut(&partition) else { return };
        if let Some(unlent) = seat.holding.take_if(|held| !held.is_lent) {
            unlent.fence.raise();
        }
        if let Some(held) = &mut seat.holding {
            held.deadline = Some(held.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
            self.joining.events.do_send(Event::Revoked(held.lease, deadline));
        }
    }

    fn is_live(&self, partition: u32, lease: LeaseId) -> bool {
        let holding = self.seats.get(&partition).and_then(|seat| seat.holding.as_ref());
        holding.is_some_and(|held| held.lease == lease && !held.fence.is_raised())
    }
}

impl Actor for KafkaMember {
    type Context = Context<Self>;
}

impl Alarmed for KafkaMember {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        let is_late = |held: &mut Holding| held.deadline.is_some_and(|at| at <= Instant::now());
        for (partition, seat) in &mut self.seats {
            if let Some(late) = seat.holding.take_if(is_late) {
                let (topic, group) = (self.context.topic.as_str(), self.context.group.as_str());
                tracing::warn!(
                    topic,
                    group,
                    partition,
                    "a consumer lost a partition with work in hand"
                );
                late.fence.raise();
                self.joining.events.do_send(Event::Lost(late.lease));
            }
        }
        self.reconcile(ctx);
    }
}

impl Handler<PartitionsAssigned> for KafkaMember {
    type Result = ();

    fn handle(
        &mut self,
        PartitionsAssigned(partitions): PartitionsAssigned,
        ctx: &mut Context<Self>,
    ) {
        let (topic, group) = (self.context.topic.as_str(), self.context.group.as_str());
        tracing::info!(
            topic,
            group,
            member = self.context.name,
            ?partitions,
            "partitions assigned"
        );
        partitions.into_iter().for_each(|partition| _ = self.seats.entry(partition).or_default());
        self.joined.take().into_iter().for_each(|joined| joined.send(Ok(())));
        self.reconcile(ctx);
    }
}

impl Handler<PartitionsRevoked> for KafkaMember {
    type Result = ();

    fn handle(
        &mut self,
        PartitionsRevoked { partitions, are_lost, released }: PartitionsRevoked,
        ctx: &mut Context<Self>,
    ) {
        let (topic, group) = (self.context.topic.as_str(), self.context.group.as_str());
        tracing::info!(
            topic,
            group,
            member = self.context.name,
            ?partitions,
            are_lost,
            "partitions revoked"
        );
        let deadline = if are_lost { Instant::now() } else { from_now(self.joining.handover) };
        for partition in partitions {
            self.seats.entry(partition).and_modify(|seat| seat.is_taken = true);
            self.revoke(partition, deadline);
        }
        self.rebalance = Some(released);
        self.ring(ctx);
        // Kafka tells a member that its topic is gone only by taking the partitions away.
        if !self.is_leaving {
            actix::spawn(self.context.clone().check_topic());
        }
    }
}

impl Handler<Opened> for KafkaMember {
    type Result = ();

    fn handle(&mut self, Opened(partition, id, fetcher): Opened, ctx: &mut Context<Self>) {
        let Some(Seat { holding: Some(held), saved, .. }) = self.seats.get_mut(&partition) else {
            return;
        };
        match fetcher {
            _ if held.lease != id => {}
            Ok(fetcher) => {
                let position = fetcher.next();
                (held.is_lent, *saved) = (true, Some(position));
                let lease = self.context.lease(partition, id, held.fence.clone(), fetcher);
                self.joining.events.do_send(Event::Assigned(Grant {
                    id,
                    partition,
                    position,
                    lease,
                }));
            }
            Err(error) => self.joining.events.do_send(Event::Closed(Err(error))),
        }
        self.reconcile(ctx);
    }
}

impl Handler<Release> for KafkaMember {
    type Result = ();

    fn handle(&mut self, Release(partition, lease): Release, ctx: &mut Context<Self>) {
        self.seats
            .entry(partition)
            .and_modify(|seat| _ = seat.holding.take_if(|held| held.lease == lease));
        self.reconcile(ctx);
    }
}

impl Handler<Suspend> for KafkaMember {
    type Result = Deferred<Suspension>;

    fn handle(&mut self, Suspend(scope): Suspend, ctx: &mut Context<Self>) -> Self::Result {
        self.suspensions += 1;
        for partition in scope {
            if let Some(seat) = self.seats.get_mut(&partition) {
                seat.holding.iter().for_each(|held| held.fence.raise());
                seat.saved = None;
            }
            self.revoke(partition, from_now(self.joining.handover));
        }
        let (quiet, is_quiet) = Reply::channel();
        self.suspending.push(quiet);
        self.reconcile(ctx);
        let suspension = Suspension(ctx.address());
        Deferred::task(async {
            let _ = is_quiet.await;
            Ok(suspension)
        })
    }
}

impl Handler<Unsuspend> for KafkaMember {
    type Result = ();

    fn handle(&mut self, _: Unsuspend, ctx: &mut Context<Self>) {
        self.suspensions -= 1;
        self.reconcile(ctx);
    }
}

impl Handler<AwaitCommits> for KafkaMember {
    type Result = ();

    fn handle(&mut self, AwaitCommits(ends, reply): AwaitCommits, _: &mut Context<Self>) {
        if !self.is_leaving {
            self.catching_up.push(ends, reply);
            self.answer_caught_up();
        }
    }
}

impl Handler<EndConsumer> for KafkaMember {
    type Result = ();

    fn handle(&mut self, EndConsumer(error): EndConsumer, _: &mut Context<Self>) {
        if let Error::UnknownTopic { .. } = error {
            self.seats
                .values()
                .filter_map(|seat| seat.holding.as_ref())
                .for_each(|held| held.fence.raise());
        }
        self.joined.take().into_iter().for_each(|joined| joined.fail(error.clone()));
        self.joining.events.do_send(Event::Closed(Err(error)));
    }
}

impl Handler<Leave> for KafkaMember {
    type Result = ();

    fn handle(&mut self, Leave(deadline, reply): Leave, ctx: &mut Context<Self>) {
        self.is_leaving = true;
        self.farewells.retain(|earlier| !earlier.is_abandoned());
        self.farewells.push(reply);
        self.catching_up.answer_all(&Err(Error::Closed));
        let partitions: Vec<_> = self.seats.keys().copied().collect();
        partitions.into_iter().for_each(|partition| self.revoke(partition, deadline));
        self.reconcile(ctx);
    }
}

impl Handler<LeftGroup> for KafkaMember {
    type Result = ();

    /// Stopping drops the farewells, so nobody hears of the departure while the mailbox is open.
    fn handle(&mut self, _: LeftGroup, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
