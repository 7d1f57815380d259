//! The member actor. It owns one consumer's place in a Kafka group: it turns assignments into
//! leases, merges their commits, and holds a rebalance until they are released. It stops once it
//! has left the group.

mod commits;
mod lease;
mod partitions;
mod poller;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use tokio::time::{Instant, timeout};

use self::commits::Commits;
use self::lease::{KafkaMembership, MemberContext};
use self::partitions::AssignedPartitions;
use self::poller::{
    GroupClient, LeftGroup, PartitionsAssigned, PartitionsRevoked, Poller, Rebalancer,
};
use super::client::Clients;
use super::cluster::Cluster;
use super::fetch::{FetchClient, PartitionFetcher};
use super::settings::ClientRole;
use crate::actor::{Alarm, Alarmed, Deferred, Reply, Waiters};
use crate::lease::{Event, JoinRequest, LeaseId, Source};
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
    poller: Poller,
    joined: Option<Reply<()>>,
    partitions: AssignedPartitions,
    commits: Commits,
    /// The rebalance that waits for the revoked partitions to be released.
    rebalance: Option<Reply<()>>,
    /// Seeks under way. Nothing is granted during one, and each waits for the commit in flight.
    suspensions: usize,
    suspending: Vec<Reply<()>>,
    is_leaving: bool,
    leave_replies: Vec<Reply<()>>,
    catching_up: Waiters<Vec<u64>, Vec<u32>>,
    alarm: Alarm,
}

/// Ends the consumer with an error.
pub(super) struct EndConsumer(pub Error);

/// Fences the leases on these partitions. They are granted anew when the seek resumes them.
pub(super) struct Suspend(pub Range<u32>);

pub(super) struct Suspension(Addr<KafkaMember>);

struct Unsuspend;
struct Opened(u32, LeaseId, Result<PartitionFetcher, Error>);
struct Release(u32, LeaseId);
struct Leave(Instant, Reply<()>);

/// The reply, once its partitions are committed up to these ends, is which those were.
struct AwaitCommits(Vec<u64>, Reply<Vec<u32>>);

notices!(EndConsumer, Unsuspend, Opened, Release, Leave, AwaitCommits);
replies!(Suspend => Suspension);

impl Suspension {
    /// Has the member take its partitions up again, from the offsets that Kafka now has.
    pub fn resume(self) {
        drop(self);
    }
}

/// A seek that fails or is abandoned must not leave the member suspended.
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
        let handover = joining.handover;
        let join = move |clients: &Clients| {
            let (topic, group, name) = &names;
            let rebalancer =
                Rebalancer { log_context: clients.log_context(), member: address.downgrade() };
            let client: Arc<GroupClient> =
                Arc::new(clients.detach(
                    clients.make(ClientRole::Member { group, name, handover }, rebalancer)?,
                ));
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
            poller,
            joined: Some(joined),
            partitions: AssignedPartitions::new(),
            commits: Commits::default(),
            rebalance: None,
            suspensions: 0,
            suspending: Vec::new(),
            is_leaving: false,
            leave_replies: Vec::new(),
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
    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.start_commit(ctx);
        let (may_open, commits) = (!self.is_leaving && self.suspensions == 0, &self.commits);
        // A commit of the last lease that is still in flight would move the position.
        for lease in self.partitions.leases.open(|it| may_open && !commits.is_sending(it)) {
            actix::spawn(self.context.clone().open(lease.partition, lease.id, lease.fence));
        }
        if self.partitions.finish_revoking(|partition| commits.is_sending(partition))
            && let Some(rebalance) = self.rebalance.take()
        {
            rebalance.send(Ok(()));
        }
        if self.commits.is_idle() {
            self.suspending.drain(..).for_each(|seek| seek.send(Ok(())));
        }
        if self.is_leaving && !self.partitions.has_leases() {
            self.poller.leave_group();
        }
        self.answer_caught_up();
        self.ring_at(self.partitions.leases.next_deadline(), ctx);
    }

    fn answer_caught_up(&mut self) {
        let Self { catching_up, partitions, .. } = self;
        for (_, reply) in catching_up.take(|ends| partitions.is_committed_to(ends)) {
            reply.send(Ok(partitions.all()));
        }
    }

    /// Asks for the partition's lease back. The partition stays assigned.
    fn revoke_lease(&mut self, partition: u32, deadline: Instant) {
        if let Some(lease) = self.partitions.leases.revoke(partition, deadline) {
            self.joining.events.do_send(lease.revoked(deadline));
        }
    }

    fn fence(&self, partition: u32) {
        if let Some(lease) = self.partitions.leases.get(partition) {
            lease.fence.raise();
        }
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
        while let Some(late) = self.partitions.leases.expire_next(Instant::now()) {
            let (topic, group) = (self.context.topic.as_str(), self.context.group.as_str());
            let partition = late.partition;
            tracing::warn!(
                topic,
                group,
                partition,
                "a consumer lost a partition with work in hand"
            );
            self.joining.events.do_send(late.lost());
        }
        self.advance(ctx);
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
        partitions.into_iter().for_each(|partition| self.partitions.add(partition));
        self.joined.take().into_iter().for_each(|joined| joined.send(Ok(())));
        self.advance(ctx);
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
            if let Some(lease) = self.partitions.revoke(partition, deadline) {
                self.joining.events.do_send(lease.revoked(deadline));
            }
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
        match fetcher {
            Ok(fetcher) => {
                if let Some(lease) = self.partitions.leases.lend(partition, id) {
                    let position = fetcher.next();
                    self.partitions.set_committed(partition, Some(position));
                    let lent = self.context.lease(partition, id, lease.fence.clone(), fetcher);
                    self.joining.events.do_send(lease.assigned(position, lent));
                }
            }
            Err(error) if self.partitions.is_live(partition, id) => {
                self.joining.events.do_send(Event::Closed(Err(error)));
            }
            Err(_) => {}
        }
        self.advance(ctx);
    }
}

impl Handler<Release> for KafkaMember {
    type Result = ();

    fn handle(&mut self, Release(partition, lease): Release, ctx: &mut Context<Self>) {
        self.partitions.leases.release(partition, lease);
        self.advance(ctx);
    }
}

impl Handler<Suspend> for KafkaMember {
    type Result = Deferred<Suspension>;

    fn handle(&mut self, Suspend(scope): Suspend, ctx: &mut Context<Self>) -> Self::Result {
        self.suspensions += 1;
        for partition in scope {
            self.fence(partition);
            self.partitions.set_committed(partition, None);
            self.revoke_lease(partition, from_now(self.joining.handover));
        }
        let (quiet, is_quiet) = Reply::channel();
        self.suspending.push(quiet);
        self.advance(ctx);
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
        self.advance(ctx);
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
            self.partitions.all().into_iter().for_each(|partition| self.fence(partition));
        }
        self.joined.take().into_iter().for_each(|joined| joined.fail(error.clone()));
        self.joining.events.do_send(Event::Closed(Err(error)));
    }
}

impl Handler<Leave> for KafkaMember {
    type Result = ();

    fn handle(&mut self, Leave(deadline, reply): Leave, ctx: &mut Context<Self>) {
        self.is_leaving = true;
        self.leave_replies.retain(|earlier| !earlier.is_abandoned());
        self.leave_replies.push(reply);
        self.catching_up.answer_all(&Err(Error::Closed));
        self.partitions
            .all()
            .into_iter()
            .for_each(|partition| self.revoke_lease(partition, deadline));
        self.advance(ctx);
    }
}

impl Handler<LeftGroup> for KafkaMember {
    type Result = ();

    /// Stopping ends the waits for its leave, so nobody hears of it while the mailbox is open.
    fn handle(&mut self, _: LeftGroup, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
