//! The librdkafka client that keeps a member in its group and makes its commits. It is assigned no
//! partitions and fetches nothing. A task polls it, also while a rebalance waits for handlers.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::WeakAddr;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer as _, ConsumerContext, ConsumerGroupMetadata,
};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::KafkaMember;
use super::membership::MemberContext;
use super::state::Command;
use crate::actor::{Answer, Reply};
use crate::kafka::admin::description::rack_for;
use crate::kafka::admin::offsets::{NewOffsets, offset_list};
use crate::kafka::net::client::{Clients, Detached, LogContext, client_context};
use crate::kafka::net::errors::{Action, Code, Right, code_of, is_final};
use crate::kafka::net::settings::ClientRole;
use crate::lease::FIRST_INPUT;
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};

/// librdkafka signals only the first of several events, so the task also looks this often.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

type Client = Detached<BaseConsumer<Rebalancer>>;

/// It does not keep the member in its group.
#[derive(Clone)]
pub(crate) struct GroupClient {
    client: Weak<Client>,
    clients: Clients,
    group: Name,
}

/// Keeps the member in its group, until it is told to leave or is dropped.
pub(super) struct Poller(oneshot::Sender<()>);

/// The member is out of the group.
pub(super) struct LeftGroup;

notices!(LeftGroup);

struct Rebalancer {
    log_context: LogContext,
    member: WeakAddr<KafkaMember>,
    topic: Name,
    /// Set when it is assigned partitions of another topic, as a static member is that read that
    /// one before.
    has_strays: AtomicBool,
    /// Answered when the partitions that were revoked may go.
    released: Mutex<Option<Answer<()>>>,
    is_closing: AtomicBool,
}

impl GroupClient {
    pub(super) async fn join(
        context: MemberContext,
        handover: Duration,
    ) -> Result<(Self, Poller), Error> {
        let (clients, group) = (context.cluster.clients().clone(), context.group.clone());
        let (leave, must_leave) = oneshot::channel();
        let join = move |clients: &Clients| {
            let MemberContext { group, name, instance, member, session, .. } = &context;
            let rebalancer = Rebalancer {
                log_context: clients.log_context(),
                member: member.downgrade(),
                topic: context.topic().clone(),
                released: Mutex::default(),
                has_strays: AtomicBool::new(false),
                is_closing: AtomicBool::new(false),
            };
            let rack = rack_for(&context.input_names());
            let role = ClientRole::Member {
                group,
                name,
                instance: instance.as_deref(),
                rack: rack.as_deref(),
                handover,
                session: *session,
            };
            let mut client: BaseConsumer<_> = clients.make(role, rebalancer)?;
            let has_events = Arc::new(Notify::new());
            let wake = has_events.clone();
            client.set_nonempty_callback(move || wake.notify_one());
            let client = Arc::new(clients.detach(client));
            clients
                .io
                .spawn(PollTask { client: client.clone(), context }.run(has_events, must_leave));
            Ok(Arc::downgrade(&client))
        };
        Ok((Self { client: clients.call(join).await?, clients, group }, Poller(leave)))
    }

    /// Its generation and its id in the group. This blocks.
    pub fn membership(&self) -> Result<ConsumerGroupMetadata, Error> {
        self.client.upgrade().and_then(|client| client.group_metadata()).ok_or(Error::Closed)
    }

    /// It waits for Kafka's answer, since a commit that does not reports no result.
    pub async fn commit(&self, offsets: NewOffsets) -> Result<(), Error> {
        let (client, group) = (self.client.upgrade().ok_or(Error::Closed)?, self.group.clone());
        let commit = move |clients: &Clients| {
            let topic = offsets[FIRST_INPUT].0.clone();
            let list = offset_list(offsets);
            let saved = list.and_then(|list| client.commit(&list, CommitMode::Sync));
            saved.map_err(|error| clients.explain(Action::commit(&topic, &group), &error))
        };
        self.clients.call(commit).await
    }
}

impl Poller {
    pub fn leave_group(self) {
        let _ = self.0.send(());
    }
}

struct PollTask {
    client: Arc<Client>,
    context: MemberContext,
}

impl PollTask {
    /// Dropping the client is what leaves the group.
    async fn run(self, has_events: Arc<Notify>, mut must_leave: oneshot::Receiver<()>) {
        let (rebalancer, mut released, mut must_subscribe) = (self.client.context(), None, true);
        let mut out_of_step = pin!(self.context.until_out_of_step());
        loop {
            for _ in 0..16 {
                if let Some(Err(error)) = self.client.poll(Duration::ZERO) {
                    self.end_if_final(&error);
                }
            }
            // librdkafka puts off an unsubscribe during a rebalance, and a subscribe would cancel it.
            if must_subscribe && self.client.subscription().is_ok_and(|it| it.count() == 0) {
                must_subscribe = self.client.subscribe(&[self.context.topic()]).is_err();
            }
            released = rebalancer.released.lock().take().or(released);
            let is_rebalancing = released.is_some();
            let must_rejoin = tokio::select! {
                Some(_) = OptionFuture::from(released.as_mut()) => {
                    released = None;
                    acknowledge(self.client.incremental_unassign(&TopicPartitionList::new()));
                    false
                }
                _ = &mut must_leave, if !is_rebalancing => break,
                () = &mut out_of_step => {
                    out_of_step.set(self.context.until_out_of_step());
                    true
                }
                _ = timeout(POLL_INTERVAL, has_events.notified()) => false,
            };
            if rebalancer.has_strays.swap(false, Ordering::Relaxed) || must_rejoin {
                self.client.unsubscribe();
                must_subscribe = true;
            }
        }
        rebalancer.is_closing.store(true, Ordering::Release);
    }

    fn end_if_final(&self, error: &KafkaError) {
        let action = Action::new("consume", Right::Read)
            .topic(self.context.topic())
            .group(&self.context.group);
        let error = match self.client.client().fatal_error() {
            Some((Code::FencedInstanceId, _)) => {
                action.refused(RefusedFor::Other, "another consumer has taken its static member id")
            }
            Some((code, _)) => action.refused(RefusedFor::Other, &code.to_string()),
            None if code_of(error) == Code::InconsistentGroupProtocol => action.refused(
                RefusedFor::Other,
                "its other members do not offer the cooperative-sticky assignor",
            ),
            None if is_final(code_of(error)) => action.explain(code_of(error), None),
            None => return,
        };
        self.client.context().tell(Command::End(error));
    }
}

impl Rebalancer {
    fn tell(&self, command: Command) {
        if let Some(member) = self.member.upgrade() {
            member.do_send(command);
        }
    }
}

/// librdkafka goes on with a rebalance when it is told of an assignment, even an empty one.
fn acknowledge(assigned: KafkaResult<()>) {
    if let Err(error) = assigned {
        tracing::debug!(%error, "a rebalance was overtaken");
    }
}

impl ConsumerContext for Rebalancer {
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        change: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let ours = list.elements_for_topic(&self.topic);
        let partitions = Vec::from_iter(ours.iter().map(|it| it.partition() as u32));
        if change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.has_strays.fetch_or(partitions.len() < list.count(), Ordering::Relaxed);
            self.tell(Command::Assigned(partitions));
            acknowledge(client.incremental_assign(&TopicPartitionList::new()));
        } else if self.is_closing.load(Ordering::Acquire) {
            acknowledge(client.incremental_unassign(&TopicPartitionList::new()));
        } else {
            let (released, is_released) = Reply::channel();
            *self.released.lock() = Some(is_released);
            self.tell(Command::Revoked {
                partitions,
                are_lost: client.assignment_lost(),
                released,
            });
        }
    }
}

client_context!(Rebalancer, log_context);

/// It is the last part of its client to go.
impl Drop for Rebalancer {
    fn drop(&mut self) {
        self.member.upgrade().inspect(|member| member.do_send(LeftGroup));
    }
}
