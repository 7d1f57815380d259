//! What the Kafka listener asks of a topic, beyond the usual requests. Only an embedded one answers.
#![cfg_attr(not(feature = "kafka-server"), allow(dead_code))]

use crate::actor::Reply;
use crate::actor::room::RoomPool;
use crate::model::Name;
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::pending::ClientBatch;

pub(crate) enum ClientRequest {
    /// It never waits.
    Read {
        partition: u32,
        offset: u64,
        size: ReadSize,
        reply: Reply<ClientRead>,
    },
    /// Waits until one of these partitions no longer ends at the offset beside it.
    AwaitAppend(Vec<(u32, u64)>, Reply<()>),
    /// Evicts a partition's records below this offset, or all, and gives its new earliest offset.
    DeleteRecords {
        partition: u32,
        below: Option<u64>,
        reply: Reply<u64>,
    },
    /// Says that this batch was refused, so that none of its producer overtakes it.
    ExpectAgain(ClientBatch),
    SetCleanup(CleanupPolicy, Reply<()>),
    Group(Name, ClientGroupRequest),
}

/// Whatever the topic keeps for these takes room from their pool.
pub(crate) enum ClientGroupRequest {
    /// Counts a client among the group's members until it is detached. Sent again, it updates it.
    Attach {
        id: AttachmentId,
        member: ClientMember,
        pool: RoomPool,
        reply: Reply<()>,
    },
    Detach(AttachmentId),
    /// The coordinator has checked the committer. Its partitions exist.
    Commit {
        commits: Vec<(u32, ClientCommit)>,
        pool: RoomPool,
        reply: Reply<()>,
    },
    /// Gives one for each partition.
    Commits(Reply<Vec<Option<ClientCommit>>>),
    ForgetCommits(Vec<u32>, Reply<()>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AttachmentId(pub u64);

/// Kafka's `cleanup.policy`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct CleanupPolicy {
    pub compacts: bool,
    pub deletes: bool,
}

pub(crate) struct ClientMember {
    pub name: Name,
    pub partitions: Vec<u32>,
}

/// A commit as a client gave it. Kafka takes any offset, also one outside the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClientCommit {
    pub offset: i64,
    pub leader_epoch: i32,
    pub note: Name,
}

pub(crate) struct ClientRead {
    pub runs: Runs,
    /// Where to go on, which may be past a hole.
    pub next: u64,
}

impl ClientRequest {
    pub fn partition(&self) -> Option<u32> {
        match self {
            Self::ExpectAgain(batch) => Some(batch.partition),
            Self::Read { partition, .. } | Self::DeleteRecords { partition, .. } => {
                Some(*partition)
            }
            Self::AwaitAppend(..) | Self::SetCleanup(..) | Self::Group(..) => None,
        }
    }

    pub fn fail(self, error: Error) {
        use ClientGroupRequest::{Attach, Commit, Commits, Detach, ForgetCommits};
        match self {
            Self::ExpectAgain(_) => {}
            Self::Read { reply, .. } => reply.fail(error),
            Self::DeleteRecords { reply, .. } => reply.fail(error),
            Self::AwaitAppend(_, reply)
            | Self::SetCleanup(_, reply)
            | Self::Group(
                _,
                Attach { reply, .. } | Commit { reply, .. } | ForgetCommits(_, reply),
            ) => reply.fail(error),
            Self::Group(_, Commits(reply)) => reply.fail(error),
            Self::Group(_, Detach(_)) => {}
        }
    }
}
