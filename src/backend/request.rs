//! The requests that every back end answers.

use std::sync::Weak;

use super::clients::ClientRequest;
use crate::actor::Reply;
use crate::lease::{AtomicCommit, Fence, JoinRequest, PerInput, Source};
use crate::message::read::ReadOptions;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::outcome::Doubt;
use crate::model::pending::{Appended, PendingBatch, PendingRecord};
use crate::model::position::{MessageId, PinId, Position, SeekReport, SeekTarget};
use crate::model::record::Records;
use crate::model::report::{BackendSurvey, GroupInfo, TopicInfo};

pub(crate) enum Request {
    CreateTopic(CreateTopic, Reply<bool>),
    DeleteTopic(Name, Reply<()>),
    ListTopics(Reply<Vec<String>>),
    Survey(Reply<BackendSurvey>),
    /// For a lease that its fence alone guards. The reply is `false` if that is raised, and then nothing is stored.
    CommitWithOutputs(Box<CommitWithOutputs>, Reply<bool>),
    Topic(Name, TopicRequest),
}

pub(crate) struct CommitWithOutputs {
    pub inputs: PerInput<Name>,
    pub group: Name,
    pub partition: u32,
    pub fence: Fence,
    pub commit: AtomicCommit,
}

/// Tells the broker that these topics are about to get a transform's outputs, for as long as it lives.
pub(crate) struct OutputsUnderWay(pub Weak<[Name]>);

/// Tells the broker that another process has given a [`RedriveOrder`].
pub(crate) struct RedriveOrdered {
    pub topic: Name,
    pub group: Name,
}

/// Asks a group's consumers in all processes to redrive its letters, up to `end` in one partition.
#[derive(Debug, Clone)]
pub(crate) struct RedriveOrder {
    pub id: u64,
    /// That of the letters.
    pub topic: Name,
    pub partition: u32,
    pub end: u64,
    /// `false` once it has gone unrenewed for so long that its process must have died.
    pub is_live: bool,
}

impl RedriveOrder {
    pub fn busy() -> Error {
        Error::Busy { what: "redrives of this group under way", limit: 1 }
    }
}

/// Where a partition is optional, `None` means all of them.
pub(crate) enum TopicRequest {
    Append(PendingBatch, Reply<Appended>),
    /// The same as an append for each, in order.
    AppendEach(Vec<SinglePublish>),
    /// Waits until every earlier append is stored or refused, and gives each partition's end.
    Flush(Reply<Vec<u64>>),
    Fetch(u64, ReadOptions, Reply<Records>),
    Locate(Position, Option<u32>, Reply<Vec<u64>>),
    Describe(Reply<TopicInfo>),
    /// As `Describe`, and with the size even where that takes more to learn.
    Measure(Reply<TopicInfo>),
    /// Describes the topic and, where the back end can, keeps all that it holds until it is read.
    Pin(PinId, Reply<TopicInfo>),
    Unpin(PinId, Reply<()>),
    /// Sees to it that this topic, if there is one, lets no dead letter go by a default.
    KeepLetters(Reply<()>),
    ListGroups(Reply<Vec<String>>),
    DeleteGroup(Name, Reply<()>),
    Group(Name, GroupRequest),
    #[cfg_attr(not(feature = "kafka-server"), allow(dead_code))]
    Client(ClientRequest),
}

pub(crate) struct SinglePublish {
    pub record: PendingRecord,
    pub reply: Reply<MessageId>,
}

impl SinglePublish {
    pub fn into_append(self) -> TopicRequest {
        let reply = self.reply.via(|appended: Appended| appended.id(0));
        TopicRequest::Append(PendingBatch::of_one(self.record), reply)
    }
}

pub(crate) enum GroupRequest {
    Register {
        hold_back: Option<bool>,
        reply: Reply<bool>,
    },
    Describe {
        must_exist: bool,
        reply: Reply<GroupInfo>,
    },
    Consume(ReadOptions, Reply<Records>),
    Poll(ReadOptions, Reply<Records>),
    Commit {
        partition: u32,
        offset: u64,
        from: Option<u64>,
        reply: Reply<()>,
    },
    Committed(u32, Reply<u64>),
    /// Waits until the group has committed past this record. The reply is `None` if it was handled.
    AwaitCommit(MessageId, Reply<Option<Doubt>>),
    FindOrder(Reply<Option<RedriveOrder>>),
    /// Replaces the order with the id `old`, and fails if the group has any other. The reply is `false`
    /// if no other process could see it.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    SwapOrder {
        old: Option<u64>,
        new: Option<RedriveOrder>,
        reply: Reply<bool>,
    },
    Seek {
        to: SeekTarget,
        partition: Option<u32>,
        reply: Reply<SeekReport>,
    },
    Join(JoinRequest, Reply<Box<dyn Source>>),
    /// Stores nothing, and fails if a durable back end can already tell that it would refuse the join.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    CheckJoin(JoinRequest, Reply<()>),
}

notices!(Request, OutputsUnderWay, RedriveOrdered);

impl Request {
    /// The topic whose consumers it can give more to do, after they have caught up.
    pub fn makes_work_in(&self) -> Option<&Name> {
        match self {
            Self::Topic(topic, TopicRequest::Append(..) | TopicRequest::AppendEach(_))
            | Self::Topic(topic, TopicRequest::Group(_, GroupRequest::Seek { .. })) => Some(topic),
            _ => None,
        }
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::CreateTopic(_, reply) => reply.fail(error),
            Self::DeleteTopic(_, reply) => reply.fail(error),
            Self::ListTopics(reply) => reply.fail(error),
            Self::CommitWithOutputs(_, reply) => reply.fail(error),
            Self::Survey(reply) => reply.fail(error),
            Self::Topic(_, request) => request.fail(error),
        }
    }
}

impl TopicRequest {
    /// The one partition that it reads or moves, if there is just one.
    pub fn partition(&self) -> Option<u32> {
        use GroupRequest::{Commit, Committed, Consume, Poll, Seek};
        match self {
            Self::Fetch(_, options, _) | Self::Group(_, Consume(options, _) | Poll(options, _)) => {
                Some(options.partition)
            }
            Self::Group(_, Commit { partition, .. } | Committed(partition, _)) => Some(*partition),
            Self::Locate(_, partition, _) | Self::Group(_, Seek { partition, .. }) => *partition,
            Self::Group(_, GroupRequest::AwaitCommit(id, _)) => Some(id.partition()),
            Self::Client(request) => request.partition(),
            _ => None,
        }
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::Append(_, reply) => reply.fail(error),
            Self::AppendEach(all) => all.into_iter().for_each(|it| it.reply.fail(error.clone())),
            Self::Fetch(_, _, reply) => reply.fail(error),
            Self::Flush(reply) | Self::Locate(_, _, reply) => reply.fail(error),
            Self::Describe(reply) | Self::Measure(reply) | Self::Pin(_, reply) => reply.fail(error),
            Self::ListGroups(reply) => reply.fail(error),
            Self::DeleteGroup(_, reply) | Self::Unpin(_, reply) | Self::KeepLetters(reply) => {
                reply.fail(error)
            }
            Self::Group(_, request) => request.fail(error),
            Self::Client(request) => request.fail(error),
        }
    }
}

impl GroupRequest {
    pub fn fail(self, error: Error) {
        match self {
            Self::Register { reply, .. } | Self::SwapOrder { reply, .. } => reply.fail(error),
            Self::FindOrder(reply) => reply.fail(error),
            Self::Describe { reply, .. } => reply.fail(error),
            Self::Consume(_, reply) | Self::Poll(_, reply) => reply.fail(error),
            Self::Commit { reply, .. } | Self::CheckJoin(_, reply) => reply.fail(error),
            Self::Seek { reply, .. } => reply.fail(error),
            Self::AwaitCommit(_, reply) => reply.fail(error),
            Self::Committed(_, reply) => reply.fail(error),
            Self::Join(_, reply) => reply.fail(error),
        }
    }
}
