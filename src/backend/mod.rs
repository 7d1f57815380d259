//! What a broker asks of its back end. A request is already checked against the limits, and
//! carries the caller's own reply channel, so routing it needs no task and keeps its order.

use futures::future::LocalBoxFuture;
use tokio::time::Instant;

use crate::actor::Reply;
use crate::lease::{JoinRequest, Source};
use crate::message::read::ReadOptions;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::pending::{PendingBatch, PendingRecord};
use crate::model::position::{MessageId, Position};
use crate::model::record::Records;
use crate::model::report::{Backlog, GroupInfo, TopicInfo};

/// No method may block. Dropping a back end stops it.
pub(crate) trait Backend {
    fn submit(&mut self, request: Request);

    /// Ready once every publish submitted so far is stored or refused.
    fn flush(&self) -> LocalBoxFuture<'static, ()>;

    /// Whether records outlive the process, so that a shutdown need not wait for consumers to
    /// catch up.
    fn is_durable(&self) -> bool;

    /// Refuses a name that is within the limits but that this back end cannot store.
    fn check_topic_name(&self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Stops, joins its threads, and reports what the groups had left.
    fn close(&mut self, deadline: Instant) -> LocalBoxFuture<'static, Result<Vec<Backlog>, Error>>;
}

pub(crate) enum Request {
    CreateTopic(CreateTopic, Reply<bool>),
    DeleteTopic(Name, Reply<()>),
    ListTopics(Reply<Vec<String>>),
    Topic(Name, TopicRequest),
}

pub(crate) enum TopicRequest {
    Publish(PendingRecord, Reply<MessageId>),
    PublishBatch(PendingBatch, Reply<Vec<MessageId>>),
    Fetch(u64, ReadOptions, Reply<Records>),
    Locate(Position, Option<u32>, Reply<Vec<u64>>),
    Describe(Reply<TopicInfo>),
    ListGroups(Reply<Vec<String>>),
    DeleteGroup(Name, Reply<()>),
    Group(Name, GroupRequest),
}

pub(crate) enum GroupRequest {
    Register { hold_back: Option<bool>, reply: Reply<bool> },
    Describe { must_exist: bool, reply: Reply<GroupInfo> },
    Consume(ReadOptions, Reply<Records>),
    Poll(ReadOptions, Reply<Records>),
    Commit { partition: u32, offset: u64, from: Option<u64>, reply: Reply<()> },
    Committed(u32, Reply<u64>),
    Seek(Position, Option<u32>, Reply<()>),
    Join(JoinRequest, Reply<Box<dyn Source>>),
}

notices!(Request, TopicRequest);

impl Request {
    pub fn group(topic: Name, group: Name, request: GroupRequest) -> Self {
        Self::Topic(topic, TopicRequest::Group(group, request))
    }

    /// Whether it can give a consumer that has caught up more to do.
    pub fn makes_work(&self) -> bool {
        use TopicRequest::{Group, Publish, PublishBatch};
        let Self::Topic(_, request) = self else { return false };
        matches!(request, Publish(..) | PublishBatch(..) | Group(_, GroupRequest::Seek(..)))
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::CreateTopic(_, reply) => reply.fail(error),
            Self::DeleteTopic(_, reply) => reply.fail(error),
            Self::ListTopics(reply) => reply.fail(error),
            Self::Topic(_, request) => request.fail(error),
        }
    }
}

impl TopicRequest {
    pub fn fail(self, error: Error) {
        match self {
            Self::Publish(_, reply) => reply.fail(error),
            Self::PublishBatch(_, reply) => reply.fail(error),
            Self::Fetch(_, _, reply) => reply.fail(error),
            Self::Locate(_, _, reply) => reply.fail(error),
            Self::Describe(reply) => reply.fail(error),
            Self::ListGroups(reply) => reply.fail(error),
            Self::DeleteGroup(_, reply) => reply.fail(error),
            Self::Group(_, request) => request.fail(error),
        }
    }
}

impl GroupRequest {
    /// The one partition it concerns, or `None` for all.
    pub fn partition(&self) -> Option<u32> {
        match self {
            Self::Consume(options, _) | Self::Poll(options, _) => Some(options.partition),
            Self::Commit { partition, .. } | Self::Committed(partition, _) => Some(*partition),
            Self::Seek(_, partition, _) => *partition,
            Self::Register { .. } | Self::Describe { .. } | Self::Join(..) => None,
        }
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::Register { reply, .. } => reply.fail(error),
            Self::Describe { reply, .. } => reply.fail(error),
            Self::Consume(_, reply) | Self::Poll(_, reply) => reply.fail(error),
            Self::Commit { reply, .. } | Self::Seek(_, _, reply) => reply.fail(error),
            Self::Committed(_, reply) => reply.fail(error),
            Self::Join(_, reply) => reply.fail(error),
        }
    }
}
