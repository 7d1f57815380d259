//! The member actor. It owns one consumer's place in a Kafka group, and carries out what its
//! [`state`] decides. It stops once it has left the group.

mod allowance;
mod client;
mod company;
mod copier;
mod lease;
mod membership;
mod reached;
mod redrive;
mod restore;
mod state;
mod takeover;
mod watch;

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use tokio::time::{Instant, timeout};

use self::client::{GroupClient, LeftGroup, Poller};
use self::company::Admission;
use self::copier::Copier;
use self::membership::{KafkaMembership, MemberContext, MemberInput};
use self::state::{Command, Effect, MemberState};
use self::takeover::Writer;
use super::admin::offsets::{NewOffset, NewOffsets};
use super::cluster::{Cluster, TopicLayout};
use super::net::errors::CALL_TIME;
use super::net::settings::LONGEST_HANDOVER;
use super::publish::transaction::{GroupOffsets, Transactor};
use crate::actor::{Alarm, Alarmed, Deferred, Reply};
use crate::lease::{CursorMove, Event, FIRST_INPUT, JoinRequest, PerInput, Source};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::pending::OutputBatches;
use crate::model::position::Starts;

/// A join may have to wait out another member's handover, or a dead one's session.
const JOIN_TIME: Duration = Duration::from_secs(90);

/// How the back end reaches a member in its process.
#[derive(Clone)]
pub(crate) struct MemberHandle {
    pub inputs: Vec<Name>,
    pub name: String,
    pub instance: Option<String>,
    pub address: Addr<KafkaMember>,
    pub client: GroupClient,
}

pub(crate) struct KafkaMember {
    context: MemberContext,
    state: MemberState,
    events: Recipient<Event>,
    client: GroupClient,
    copier: Rc<Copier>,
    /// `None` until Kafka has taken it in.
    admission: Option<Admission>,
    /// Taken to leave the group.
    poller: Option<Poller>,
    alarm: Alarm,
}

/// Ends the consumer with an error.
pub(crate) struct EndConsumer(pub Error);

/// Fences the leases on these partitions. They are granted anew when the seek resumes them.
pub(crate) struct Suspend(pub Range<u32>);

pub(crate) struct Suspension(Addr<KafkaMember>);

notices!(Command, EndConsumer);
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
        self.0.do_send(Command::Resume);
    }
}

impl KafkaMember {
    /// Returns at once. The future is ready when the consumer may start: as a rule, once Kafka has
    /// given the member its first assignment.
    pub async fn launch(
        cluster: Cluster,
        inputs: Vec<(Arc<TopicLayout>, Starts)>,
        group: Name,
        mut joining: JoinRequest,
    ) -> Result<(MemberHandle, impl Future<Output = Result<Box<dyn Source>, Error>>), Error> {
        joining.handover = joining.handover.min(LONGEST_HANDOVER);
        let ctx = crate::actor::context::<Self>();
        let names = Vec::from_iter(inputs.iter().map(|(layout, _)| layout.name.clone()));
        let transactor =
            || Transactor::new(cluster.clone(), names[FIRST_INPUT].clone(), group.clone());
        let context = MemberContext {
            writer: joining.is_transform.then(|| Arc::new(Writer::new(transactor()))),
            session: cluster.clients().settings.session(joining.is_transform),
            name: joining.name.clone(),
            instance: joining.instance.clone(),
            inputs: inputs
                .into_iter()
                .map(|(layout, starts)| MemberInput { layout, starts })
                .collect(),
            has_company: Arc::default(),
            member: ctx.address(),
            cluster,
            group,
        };
        let (client, poller) = GroupClient::join(context.clone(), joining.handover).await?;
        let handle = MemberHandle {
            inputs: names,
            name: joining.name,
            instance: joining.instance,
            address: ctx.address(),
            client: client.clone(),
        };
        let (membership, (joined, has_joined)) =
            (KafkaMembership(context.clone()), Reply::channel());
        ctx.run(Self {
            copier: Copier::start(context.clone()),
            context,
            state: MemberState::new(joining.handover, joined),
            events: joining.events,
            client,
            admission: None,
            poller: Some(poller),
            alarm: Alarm::default(),
        });
        Ok((handle, async move {
            let late = |_| Error::Unavailable {
                reason: format!("the Kafka group gave no assignment within {JOIN_TIME:?}"),
            };
            if !joining.is_in_background
                && let Err(error) = timeout(JOIN_TIME, has_joined).await.map_err(late).flatten()
            {
                // While it is there, its group counts as running.
                let _ = timeout(CALL_TIME, membership.leave(Instant::now())).await;
                return Err(error);
            }
            Ok(Box::new(membership) as Box<dyn Source>)
        }))
    }

    fn run(&mut self, command: Command, ctx: &mut Context<Self>) {
        for effect in self.state.handle(command, Instant::now()) {
            match effect {
                Effect::Open(lease) => {
                    actix::spawn(self.context.clone().open(lease, self.admission.clone()));
                }
                Effect::Tell(event) => self.tell(event),
                Effect::Commit(offsets, outputs, cursor) => {
                    let (commit, member) = (self.commit(offsets, outputs, cursor), ctx.address());
                    actix::spawn(
                        async move { member.do_send(Command::CommitFinished(commit.await)) },
                    );
                }
                Effect::LeaveGroup => {
                    let Some(poller) = self.poller.take() else { continue };
                    let copier = self.copier.clone();
                    actix::spawn(async move {
                        copier.let_go(|_| true).await;
                        poller.leave_group();
                    });
                }
            }
        }
        self.ring_at(self.state.next_deadline(), ctx);
    }

    fn commit(
        &self,
        offsets: PerInput<Vec<NewOffset>>,
        mut outputs: OutputBatches,
        cursor: Option<CursorMove>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let partitions = Vec::from_iter(offsets[FIRST_INPUT].iter().map(|it| it.partition));
        let topics = self.context.inputs.iter().map(|input| input.layout.name.clone());
        let (client, offsets) = (self.client.clone(), NewOffsets::from_iter(topics.zip(offsets)));
        let (context, copier) = (self.context.clone(), self.copier.clone());
        async move {
            let is_transaction = !outputs.is_empty() || cursor.is_some();
            let Some(writer) = context.writer.as_ref().filter(|_| is_transaction) else {
                let committed = client.commit(offsets).await;
                // Even one that failed may have taken effect.
                copier.note(partitions);
                return committed;
            };
            let mut commits = Vec::new();
            if let Some(cursor) = cursor {
                commits.push(context.prepare_move(cursor, &mut outputs).await?);
            }
            // Last, so that all the others are pending once Kafka has found the member in its group.
            commits.push(GroupOffsets { group: context.group.clone(), offsets: offsets.clone() });
            let membership = move |_: &_| client.membership();
            let transaction = async |all| writer.transactor.commit(membership, commits, all).await;
            let stored = copier.with_copies(&offsets, outputs, transaction).await;
            if let Some(error) = writer.transactor.ruled_out() {
                context.member.do_send(Command::End(error));
            }
            stored
        }
    }

    /// Gives a reply that answers `released` once the last commits of these partitions are copied.
    fn after_copying(&self, partitions: Vec<u32>, released: Reply<()>) -> Reply<()> {
        let ((committed, is_committed), copier) = (Reply::channel(), self.copier.clone());
        actix::spawn(async move {
            let ended = is_committed.await;
            copier.let_go(|partition| partitions.contains(&partition)).await;
            released.send(ended);
        });
        committed
    }

    fn tell(&self, event: Event) {
        if let Event::Lost { partition, .. } = event {
            let (topic, group) = (self.context.topic().as_str(), self.context.group.as_str());
            tracing::warn!(
                topic,
                group,
                partition,
                "a consumer lost a partition with work in hand"
            );
        }
        self.events.do_send(event);
    }
}

impl Actor for KafkaMember {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(self.context.clone().watch_for_orders(self.events.clone()).into_actor(self));
    }
}

impl Alarmed for KafkaMember {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.run(Command::Tick, ctx);
    }
}

impl Handler<Command> for KafkaMember {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        let MemberContext { group, name: member, .. } = &self.context;
        let (topic, group) = (self.context.topic().as_str(), group.as_str());
        let command = match command {
            Command::Assigned(ref partitions) => {
                tracing::info!(topic, group, member, ?partitions, "partitions assigned");
                // With no partition, it may have been out of the group while others took it over.
                let is_back = !partitions.is_empty() && !self.state.has_partitions();
                if self.admission.is_none() || is_back {
                    self.admission = Some(self.context.seek_admission());
                }
                command
            }
            Command::Revoked { partitions, are_lost, released } => {
                tracing::info!(topic, group, member, ?partitions, are_lost, "partitions revoked");
                // Kafka tells a member that its topic is gone only by taking the partitions away.
                actix::spawn(self.context.clone().check_topic());
                let released = self.after_copying(partitions.clone(), released);
                Command::Revoked { partitions, are_lost, released }
            }
            // Its last owner may have died with a commit that it had not copied.
            Command::Opened(partition, _, Ok(_)) => {
                self.copier.note([partition]);
                command
            }
            _ => command,
        };
        self.run(command, ctx);
    }
}

impl Handler<Suspend> for KafkaMember {
    type Result = Deferred<Suspension>;

    fn handle(&mut self, Suspend(scope): Suspend, ctx: &mut Context<Self>) -> Self::Result {
        let ((quiet, is_quiet), suspension) = (Reply::channel(), Suspension(ctx.address()));
        let quiet = self.after_copying(scope.clone().collect(), quiet);
        self.run(Command::Suspend(scope, quiet), ctx);
        Deferred::task(async {
            let _ = is_quiet.await;
            Ok(suspension)
        })
    }
}

impl Handler<EndConsumer> for KafkaMember {
    type Result = ();

    fn handle(&mut self, EndConsumer(error): EndConsumer, ctx: &mut Context<Self>) {
        self.run(Command::End(error), ctx);
    }
}

impl Handler<LeftGroup> for KafkaMember {
    type Result = ();

    /// Stopping ends the waits for its leave, so nobody hears of it while the mailbox is open.
    fn handle(&mut self, _: LeftGroup, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
