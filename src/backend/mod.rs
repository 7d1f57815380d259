//! What a broker asks of its back end. A request is already checked against the limits, and
//! carries the caller's own reply channel, so routing it needs no task and keeps its order.

mod clients;
mod faults;
mod request;

use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use futures::future::LocalBoxFuture;
use tokio::time::Instant;

pub(crate) use self::clients::{
    AttachmentId, BatchForm, ClientCommit, ClientCommits, ClientGroupRequest, ClientMember,
    ClientProducer, ClientRead, ClientRequest, CommitStatus, PartitionOffsets, TopicOffsets,
};
pub(crate) use self::faults::Faults;
pub(crate) use self::request::{
    CommitWithOutputs, GroupRequest, OutputsUnderWay, RedriveOrder, RedriveOrdered, Request,
    SinglePublish, TopicRequest,
};
use crate::actor::{Answer, Reply};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::KeyLedger;
use crate::model::report::{Backlog, CursorInfo};

/// No method may block. Dropping a back end stops it.
pub(crate) trait Backend {
    fn capabilities(&self) -> Capabilities;

    fn submit(&mut self, request: Request);

    /// Ready once every publish submitted so far is stored or refused.
    fn flush(&self) -> LocalBoxFuture<'static, ()>;

    /// `None` if the records are not in this process.
    fn memory(&self) -> Option<MemoryUse>;

    fn key_ledger(&self) -> Arc<KeyLedger>;

    /// Stops, and joins its threads by the deadline.
    fn close(&mut self, deadline: Instant) -> LocalBoxFuture<'static, Leftovers>;
}

/// How back ends differ, where the rest of partix must know.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Capabilities {
    /// Records and offsets outlive the process, so a shutdown hands over what it cannot finish.
    pub is_durable: bool,
    /// Each request costs a round trip over a network, so larger batches pay.
    pub is_remote: bool,
    /// A group with no members loses its offsets in time.
    pub forgets_offsets: bool,
    /// How often to look for partitions that were added. `None` if none can be.
    pub new_partitions_check: Option<Duration>,
    /// Refuses a name that is within the limits but that the back end cannot store.
    pub check_topic_name: fn(&str) -> Result<(), Error>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemoryUse {
    pub bytes: usize,
    pub total: usize,
}

/// What a back end had not finished when it closed.
#[derive(Debug, Default)]
pub(crate) struct Leftovers {
    /// What its groups had not committed, if that is now lost.
    pub backlog: Vec<Backlog>,
    /// How many publishes it had neither stored nor refused.
    pub publishes: usize,
}

/// Sends partix's own requests to a broker's back end, from any thread. They are sent at once, in
/// order, and the limits on users' messages do not apply to them.
#[derive(Debug, Clone)]
pub(crate) struct BackendClient(Recipient<Request>);

impl BackendClient {
    pub fn new(broker: Recipient<Request>) -> Self {
        Self(broker)
    }

    pub fn is_connected(&self) -> bool {
        self.0.connected()
    }

    pub fn tell(&self, request: Request) {
        self.0.do_send(request);
    }

    pub fn ask<T: Send + 'static>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Answer<T> {
        let (reply, answer) = Reply::channel();
        self.tell(request(reply));
        answer
    }

    pub fn ask_topic<T: Send + 'static>(
        &self,
        topic: &Name,
        request: impl FnOnce(Reply<T>) -> TopicRequest,
    ) -> Answer<T> {
        self.ask(|reply| Request::Topic(topic.clone(), request(reply)))
    }

    pub fn ask_group<T: Send + 'static>(
        &self,
        topic: &Name,
        group: &Name,
        request: impl FnOnce(Reply<T>) -> GroupRequest,
    ) -> Answer<T> {
        self.ask_topic(topic, |reply| TopicRequest::Group(group.clone(), request(reply)))
    }

    /// Kafka refuses to change a group that has members elsewhere, on any topic. A commit that moves
    /// nothing finds that out before anything has changed.
    pub fn check_can_commit(&self, topic: &Name, group: &Name, cursor: &CursorInfo) -> Answer<()> {
        let (partition, offset) = (cursor.partition, cursor.next_held());
        self.ask_group(topic, group, |reply| GroupRequest::Commit {
            partition,
            offset,
            from: None,
            reply,
        })
    }
}
