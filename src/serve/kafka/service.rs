//! What all of a listener's connections share.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use actix::Addr;
use base64::prelude::*;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, timeout_at};

use super::coordinator::Coordinator;
use super::gate::GateSettings;
use super::topic_ids::TopicIds;
use super::transactions::Transactions;
use crate::actor::room::{Room, RoomPool};
use crate::actor::{Answer, Reply};
use crate::backend::{BackendClient, ClientGroupRequest, ClientRequest, TopicRequest};
use crate::broker::{BackendInfo, Broker, BrokerPhase};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::TopicInfo;

/// The id of the only node.
pub(super) const NODE: i32 = 1;

/// For what members say of themselves, and again for commits and the groups that have them.
const GROUP_STATE_BYTES: usize = 64 << 20;

/// Each partition is an actor, and a few bytes of a request can ask for a thousand.
const MOST_CREATED_PARTITIONS: usize = 20_000;

/// These take far more memory than their requests before it can be counted, so few run at a time.
const MOST_DECOMPRESSIONS: usize = 4;
const MOST_SURVEYS: usize = 2;

#[derive(Debug)]
pub(super) struct ListenerSettings {
    pub advertised: Option<(Name, u16)>,
    pub auto_create: Option<u32>,
    pub connections: usize,
    pub request_bytes: usize,
    pub bytes_under_way: usize,
    pub members: usize,
    pub transactions: usize,
    pub idle_timeout: Duration,
    pub gate: GateSettings,
}

pub(super) struct Service {
    pub settings: ListenerSettings,
    pub broker: Addr<Broker>,
    pub client: BackendClient,
    pub limits: Limits,
    pub phase: watch::Receiver<BrokerPhase>,
    pub cluster_id: Name,
    /// These two are apart, so that clients who do not read cannot keep others from producing.
    pub request_room: RoomPool,
    pub response_room: RoomPool,
    pub commit_room: RoomPool,
    pub partition_room: RoomPool,
    pub decompressions: Semaphore,
    pub surveys: Semaphore,
    /// The topics that clients have created, with their share of that.
    pub created_topics: Mutex<HashMap<Name, Room>>,
    pub topic_ids: TopicIds,
    pub transactions: Transactions,
    coordinator: Mutex<Coordinator>,
    deadlines_changed: Notify,
}

impl Service {
    pub fn new(broker: Addr<Broker>, backend: BackendInfo, settings: ListenerSettings) -> Self {
        let members = RoomPool::new("members of Kafka groups", settings.members);
        let member_bytes =
            RoomPool::new("bytes kept for members of Kafka groups", GROUP_STATE_BYTES);
        Self {
            transactions: Transactions::new(Broker::client(&broker), settings.transactions),
            client: Broker::client(&broker),
            broker,
            limits: backend.limits,
            phase: backend.phase,
            cluster_id: BASE64_URL_SAFE_NO_PAD.encode(random_id().to_be_bytes()).into(),
            request_room: RoomPool::new("bytes of requests under way", settings.bytes_under_way),
            response_room: RoomPool::new("bytes of responses under way", settings.bytes_under_way),
            commit_room: RoomPool::new("bytes kept for Kafka clients' commits", GROUP_STATE_BYTES),
            partition_room: RoomPool::new(
                "partitions made by Kafka clients",
                MOST_CREATED_PARTITIONS,
            ),
            decompressions: Semaphore::new(MOST_DECOMPRESSIONS),
            surveys: Semaphore::new(MOST_SURVEYS),
            created_topics: Mutex::default(),
            topic_ids: TopicIds::default(),
            coordinator: Mutex::new(Coordinator::new(members, member_bytes)),
            deadlines_changed: Notify::new(),
            settings,
        }
    }

    pub fn describe(&self, topic: &Name) -> Answer<TopicInfo> {
        self.client.ask_topic(topic, TopicRequest::Describe)
    }

    pub fn ask_topic<T: Send + 'static>(
        &self,
        topic: &Name,
        request: impl FnOnce(Reply<T>) -> ClientRequest,
    ) -> Answer<T> {
        self.client.ask_topic(topic, |reply| TopicRequest::Client(request(reply)))
    }

    pub fn ask_group<T: Send + 'static>(
        &self,
        topic: &Name,
        group: &Name,
        request: impl FnOnce(Reply<T>) -> ClientGroupRequest,
    ) -> Answer<T> {
        self.ask_topic(topic, |reply| ClientRequest::Group(group.clone(), request(reply)))
    }

    pub fn check_open(&self) -> Result<(), Error> {
        (*self.phase.borrow() == BrokerPhase::Open).then_some(()).ok_or(Error::Closed)
    }

    /// For what brings no deadline nearer.
    pub fn coordinator(&self) -> parking_lot::MutexGuard<'_, Coordinator> {
        self.coordinator.lock()
    }

    pub fn change_groups<T>(&self, change: impl FnOnce(&mut Coordinator, Instant) -> T) -> T {
        let result = change(&mut self.coordinator(), Instant::now());
        self.deadlines_changed.notify_one();
        result
    }

    /// Acts on the deadlines of groups and of transactions, and on a shutdown.
    pub async fn run_clocks(&self) -> Infallible {
        let clocks = (self.run_group_clock(), self.transactions.run_clock());
        tokio::join!(clocks.0, clocks.1, self.abort_on_shutdown()).0
    }

    /// A transaction that can take no more records may never end, and what lies behind it would be lost.
    async fn abort_on_shutdown(&self) {
        _ = self.phase.clone().wait_for(|phase| *phase != BrokerPhase::Open).await;
        self.transactions.change(|coordinator, now| coordinator.abort_all(now)).await;
    }

    async fn run_group_clock(&self) -> Infallible {
        loop {
            let next = self.coordinator().tick(Instant::now());
            match next {
                Some(next) => _ = timeout_at(next, self.deadlines_changed.notified()).await,
                None => self.deadlines_changed.notified().await,
            }
        }
    }
}

/// Not from `fastrand`, which an app may have seeded.
pub(super) fn random_id() -> u128 {
    let random = RandomState::new();
    u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1))
}
