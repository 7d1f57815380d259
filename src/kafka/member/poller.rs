//! The thread that keeps a member in its group. Its client is assigned no partitions and fetches
//! nothing, so a rebalance that waits for one partition's handlers holds up no other's records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::{Addr, WeakAddr};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::{EndConsumer, KafkaMember};
use crate::actor::Reply;
use crate::kafka::client::{Clients, Detached, LogContext, code_of, is_final, spawn};
use crate::model::error::Error;

pub(in crate::kafka) type GroupClient = Detached<BaseConsumer<Rebalancer>>;

pub(super) struct PartitionsAssigned(pub Vec<u32>);

/// The partitions go when `released` is answered. If they `are_lost`, they have gone already.
pub(super) struct PartitionsRevoked {
    pub partitions: Vec<u32>,
    pub are_lost: bool,
    pub released: Reply<()>,
}

/// The member is out of the group.
pub(super) struct LeftGroup;

notices!(PartitionsAssigned, PartitionsRevoked, LeftGroup);

pub(in crate::kafka) struct Rebalancer {
    pub(super) log_context: LogContext,
    pub(super) member: WeakAddr<KafkaMember>,
}

impl ClientContext for Rebalancer {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log_context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log_context.error(error, reason);
    }
}

impl ConsumerContext for Rebalancer {
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        change: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let partitions = list.elements().iter().map(|it| it.partition() as u32).collect();
        let (member, nothing) = (self.member.upgrade(), TopicPartitionList::new());
        // librdkafka goes on with the rebalance when it is told of an assignment, even an empty one.
        let acknowledged = if change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            member.inspect(|member| member.do_send(PartitionsAssigned(partitions)));
            client.incremental_assign(&nothing)
        } else {
            let (released, is_released) = Reply::channel();
            let taken =
                PartitionsRevoked { partitions, are_lost: client.assignment_lost(), released };
            match member {
                Some(member) => member.do_send(taken),
                None => drop(taken),
            }
            is_released.wait();
            client.incremental_unassign(&nothing)
        };
        if let Err(error) = acknowledged {
            tracing::debug!(%error, "a rebalance was overtaken");
        }
    }
}

/// Tells the thread to leave the group, at the latest when it is dropped.
pub(super) struct Poller(Arc<AtomicBool>);

impl Poller {
    pub fn start(
        clients: Clients,
        client: Arc<GroupClient>,
        topic: &str,
        member: &Addr<KafkaMember>,
    ) -> Result<Self, Error> {
        client.subscribe(&[topic]).map_err(|error| clients.explain("join a group", &error))?;
        let (must_leave, member) = (Arc::new(AtomicBool::new(false)), member.downgrade());
        let poller = Self(must_leave.clone());
        spawn("partix-kafka-group", move || {
            while !must_leave.load(Ordering::Acquire) {
                if let Some(Err(error)) = client.poll(Duration::from_millis(100))
                    && (is_final(code_of(&error))
                        || matches!(error, KafkaError::MessageConsumptionFatal(_)))
                    && let Some(member) = member.upgrade()
                {
                    member.do_send(EndConsumer(clients.explain("take part in a group", &error)));
                }
            }
            if client.close_queue().is_ok() {
                while !client.closed() {
                    client.poll(Duration::from_millis(10));
                }
            }
            member.upgrade().inspect(|member| member.do_send(LeftGroup));
        })?;
        Ok(poller)
    }

    pub fn leave_group(&self) {
        self.0.store(true, Ordering::Release);
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.leave_group();
    }
}
