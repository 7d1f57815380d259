//! What the Kafka listener asks of a topic, beyond the usual requests. Only an embedded one answers.
#![cfg_attr(not(feature = "kafka-server"), allow(dead_code))]

use crate::actor::Reply;
use crate::actor::room::RoomPool;
use crate::model::Name;
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::pending::ClientBatch;
use crate::model::position::Bounds;
use crate::model::time::Millis;
use crate::model::topic_settings::Alteration;
use crate::model::transaction::{Isolation, LedgerEntry, Marker, Transaction};

pub(crate) enum ClientRequest {
    Offsets(Reply<TopicOffsets>),
    /// It never waits.
    Read {
        partition: u32,
        offset: u64,
        size: ReadSize,
        isolation: Isolation,
        reply: Reply<ClientRead>,
    },
    /// Waits until, for such a reader, one of these partitions no longer ends at the offset beside it.
    AwaitAppend(Isolation, Vec<(u32, u64)>, Reply<()>),
    /// Evicts a partition's records below this offset, or all, and gives its new earliest offset.
    DeleteRecords {
        partition: u32,
        below: Option<u64>,
        reply: Reply<u64>,
    },
    /// Says that this batch was refused, so that none of its producer overtakes it.
    ExpectAgain(ClientBatch),
    /// Gives the marker an offset in each of these partitions, and lets readers past the transaction.
    EndTransaction(Marker, Vec<u32>, Reply<()>),
    Producers(u32, Reply<Vec<ClientProducer>>),
    Alter(Alteration, Reply<()>),
    /// Gives the bytes that each partition holds.
    Sizes(Reply<Vec<usize>>),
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
        commits: ClientCommits,
        reply: Reply<()>,
    },
    /// Saves or drops the commits that are pending in it.
    EndTransaction(Marker, Reply<()>),
    /// Gives one for each partition.
    Commits(Reply<Vec<CommitStatus>>),
    ForgetCommits(Vec<u32>, Reply<()>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AttachmentId(pub u64);

/// What a topic's settings say of the batches that a partition's records go out in.
#[derive(Debug, Clone, Default)]
pub(crate) struct BatchForm {
    /// Its number in a batch.
    pub codec: i16,
    /// The offsets at which the log began and ceased to give the timestamps, by turns.
    pub switches: Vec<u64>,
}

impl BatchForm {
    pub fn has_append_time(&self, offset: u64) -> bool {
        self.switches.partition_point(|&switch| switch <= offset) % 2 == 1
    }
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

pub(crate) struct ClientCommits {
    pub by_partition: Vec<(u32, ClientCommit)>,
    /// They count only once this has committed.
    pub transaction: Option<Transaction>,
    pub pool: RoomPool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CommitStatus {
    pub last: Option<ClientCommit>,
    /// Whether an open transaction has another.
    pub is_pending: bool,
}

pub(crate) struct TopicOffsets {
    pub incarnation: u64,
    pub partitions: Vec<PartitionOffsets>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PartitionOffsets {
    pub bounds: Bounds,
    /// Where the first open transaction begins, or else the end.
    pub stable_end: u64,
}

impl PartitionOffsets {
    pub fn end_for(&self, isolation: Isolation) -> u64 {
        match isolation {
            Isolation::Settled | Isolation::Stable => self.stable_end,
            Isolation::Uncommitted => self.bounds.end,
        }
    }
}

/// An idempotent producer that has written to a partition.
pub(crate) struct ClientProducer {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: Millis,
    pub has_marker: bool,
    /// Where its open transaction begins.
    pub open_from: Option<u64>,
}

pub(crate) struct ClientRead {
    pub runs: Runs,
    pub form: BatchForm,
    /// Those of its offsets that belong to transactions, in order.
    pub entries: Vec<LedgerEntry>,
    /// Where to go on, which may be past a hole.
    pub next: u64,
}

impl ClientRequest {
    pub fn partition(&self) -> Option<u32> {
        match self {
            Self::ExpectAgain(batch) => Some(batch.partition),
            Self::Read { partition, .. }
            | Self::DeleteRecords { partition, .. }
            | Self::Producers(partition, _) => Some(*partition),
            Self::Offsets(_)
            | Self::EndTransaction(..)
            | Self::AwaitAppend(..)
            | Self::Alter(..)
            | Self::Sizes(_)
            | Self::Group(..) => None,
        }
    }

    pub fn fail(self, error: Error) {
        use ClientGroupRequest::{Attach, Commit, Commits, Detach, EndTransaction, ForgetCommits};
        match self {
            Self::ExpectAgain(_) => {}
            Self::Read { reply, .. } => reply.fail(error),
            Self::Sizes(reply) => reply.fail(error),
            Self::DeleteRecords { reply, .. } => reply.fail(error),
            Self::Offsets(reply) => reply.fail(error),
            Self::Producers(_, reply) => reply.fail(error),
            Self::AwaitAppend(.., reply)
            | Self::EndTransaction(.., reply)
            | Self::Alter(_, reply)
            | Self::Group(
                _,
                Attach { reply, .. }
                | Commit { reply, .. }
                | EndTransaction(_, reply)
                | ForgetCommits(_, reply),
            ) => reply.fail(error),
            Self::Group(_, Commits(reply)) => reply.fail(error),
            Self::Group(_, Detach(_)) => {}
        }
    }
}
