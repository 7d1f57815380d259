//! What a topic's state is told, and what it asks its supervisor to do in return.

use std::ops::Range;
use std::sync::Arc;

use actix::Addr;
use tokio::time::Instant;

use super::cursors::GroupId;
use super::lifetimes::{AgeSearch, YoungRecord};
use crate::actor::{Answer, Reply};
use crate::backend::{Leftovers, TopicRequest};
use crate::embedded::actors::Group;
use crate::embedded::atomic::Reservations;
use crate::embedded::compactor::{CompactionFloors, CompactionStep};
use crate::embedded::log::LedgerChange;
use crate::embedded::memory::{Claimant, MemoryRequest, TopicId};
use crate::lease::{CursorMove, Fence, JoinRequest, Source};
use crate::model::Name;
use crate::model::chunk::{Chunk, Chunks, ReadSize, Runs};
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::pending::{Appended, PendingBatch, Route};
use crate::model::position::{SeekReport, Starts};
use crate::model::record::Records;
use crate::model::report::{GroupInfo, OpenTransaction, TopicInfo};
use crate::model::time::Millis;
use crate::model::transaction::{Isolation, LedgerEntry};

pub(in crate::embedded) enum TopicCommand {
    Request(TopicRequest),
    /// Describes the topic, and the transactions at which its readers wait.
    Survey(Reply<(TopicInfo, Vec<OpenTransaction>)>),

    /// Admits a consumer that reads this topic beside its first, whose group's actor then serves both.
    Follow {
        group: Name,
        starts: Starts,
        actor: Addr<Group>,
        reply: Reply<(GroupId, CountedMember)>,
    },
    /// All of a consumer's inputs have admitted it.
    Seat {
        group: GroupId,
        starts: Starts,
        first_input: Option<Name>,
    },
    /// Another input has refused a consumer that this one has admitted.
    Withdraw {
        group: GroupId,
        counted: CountedMember,
    },
    /// Gives the position of each new lease, and keeps its fence for a seek to raise.
    OpenLeases {
        group: GroupId,
        leases: Vec<(u32, Fence)>,
        reply: Reply<Vec<Place>>,
    },
    /// Waits for records for as long as it takes.
    ReadForLease {
        partition: u32,
        offset: u64,
        size: ReadSize,
        reply: Reply<ReadResult>,
    },
    /// The reply is `false` if the fence is raised, and then nothing is saved.
    CommitForLease {
        group: GroupId,
        partition: u32,
        place: Place,
        fence: Fence,
        elsewhere: Reservations,
        reply: Reply<bool>,
    },
    /// As `CommitForLease`, and the outputs are stored if the commit is.
    CommitWithOutputs {
        group: Name,
        partition: u32,
        place: Place,
        fence: Fence,
        outputs: Reservations,
        reply: Reply<bool>,
    },
    /// The parts of such commits that lie in other topics than the first input.
    MoveCursor(CursorMove),
    CommitBeside {
        group: Name,
        partition: u32,
        place: Place,
        fence: Fence,
    },
    /// Admits the batch as a publish, but only keeps its room, until one of the next two.
    Reserve(Claim, Reply<Reserved>),
    StoreReserved(Reserved, Chunk, Reply<Appended>),
    Unreserve(usize),
    /// Waits until the group has committed each partition up to the offset beside it.
    AwaitCommits {
        group: GroupId,
        targets: Vec<(u32, u64)>,
        reply: Reply<()>,
    },

    /// The second step of a seek by time: an offset for each of the partitions.
    MoveGroup {
        group: Name,
        partitions: Range<u32>,
        offsets: Vec<u64>,
        reply: Reply<SeekReport>,
    },
    Compacted(u32, CompactionStep),
    FoundByAge(AgeSearch, Option<YoungRecord>),
    Memory(MemoryRequest),
    /// Only the time has changed.
    Tick,
    /// Closes it and says what that loses, in one step, so that no publish gets in uncounted.
    ShutDown(Reply<Leftovers>),
    /// Fails whoever waits, and every later request, with this error.
    Close(Error),
}

/// Effects are carried out in order, and each actor takes its messages in order. So a read that the
/// state has checked finds every earlier append, and no later eviction.
pub(in crate::embedded) enum Effect {
    Append {
        partition: u32,
        part: AppendPart,
        reply: Reply<Appended>,
    },
    /// A batch for several partitions. The reply waits until every part is stored.
    AppendToEach {
        parts: Vec<(u32, AppendPart)>,
        ids: Appended,
        reply: Reply<Appended>,
    },
    Read {
        partition: u32,
        read: Read,
        reply: Reply<ReadResult>,
    },
    Evict {
        partition: u32,
        below: u64,
    },
    /// It comes before the append of any record that it is about.
    Note {
        partition: u32,
        change: LedgerChange,
    },
    /// Says that the partition's end is here, although its last offsets may have no records.
    Reached {
        partition: u32,
        end: u64,
    },
    /// Has a group's waiting polls read from `offset`, after a seek.
    Redirect {
        partition: u32,
        group: GroupId,
        offset: u64,
        end: u64,
    },
    /// They reach their topics before any request of someone who has seen the commit.
    StoreOutputs(Reservations),
    /// Has the partition search, and gives [`TopicCommand::FoundByAge`].
    FindByAge(AgeSearch),
    /// Has the partition take one step, and gives [`TopicCommand::Compacted`].
    Compact {
        partition: u32,
        floors: CompactionFloors,
    },
    /// Moves the group past what `read` gives before any other command, and then answers with it.
    CommitRead {
        group: GroupId,
        partition: u32,
        read: Answer<Records>,
        reply: Reply<Records>,
    },
    Locate {
        search: TimeSearch,
        reply: Reply<Vec<u64>>,
    },
    /// Does the search, and gives [`TopicCommand::MoveGroup`] before any other command.
    Seek {
        search: TimeSearch,
        group: Name,
        reply: Reply<SeekReport>,
    },

    /// Passes a consumer on to its group's actor, which is started for the first.
    Join {
        group: GroupId,
        name: Name,
        joining: JoinRequest,
        counted: CountedMember,
        reply: Reply<Box<dyn Source>>,
    },
    /// From now on the group's actor is that of its first input.
    Follow {
        group: GroupId,
        actor: Addr<Group>,
    },
    /// Has the group's actor add its members, and then answer.
    DescribeMembers {
        group: GroupId,
        info: GroupInfo,
        reply: Reply<GroupInfo>,
    },
    /// Tells the group's actor that the leases on these partitions may have been fenced.
    Fenced {
        group: GroupId,
        partitions: Range<u32>,
    },
    CloseGroup {
        group: GroupId,
        error: Error,
    },

    AskTopic(TopicId, MemoryRequest),
}

/// A transform's request for room in one of its commit's targets.
pub(in crate::embedded) struct Claim {
    /// The transform keeps them, since it may have to give the room back and ask again.
    pub batch: Arc<PendingBatch>,
    pub turn: Turn,
    /// Whether the commit is of several calls, and so could be made in parts.
    pub can_split: bool,
    pub claimant: Arc<Claimant>,
}

/// Where a claim stands among the publishes that wait.
#[derive(Clone, Copy)]
pub(in crate::embedded) enum Turn {
    /// It gets room at once, and only if nobody waits.
    Last,
    /// It waits in line, until the total also has room for the bytes that go `elsewhere`.
    InLine { until: Instant, elsewhere: usize },
    /// It gets room at once or not at all, and has waited its turn in another topic.
    First,
}

/// The room that a topic keeps for a claim.
pub(in crate::embedded) struct Reserved {
    pub(super) route: Route,
    pub bytes: usize,
}

/// The records of one publish that go to one partition.
pub(in crate::embedded) struct AppendPart {
    pub offset: u64,
    pub chunks: Chunks,
}

impl AppendPart {
    pub fn len(&self) -> usize {
        self.chunks.iter().map(Chunk::len).sum()
    }
}

pub(in crate::embedded) struct Read {
    pub offset: u64,
    /// Where the partition ended for such a reader when the read was asked for.
    pub end: u64,
    pub isolation: Isolation,
    pub size: ReadSize,
    pub wait: ReadWait,
    /// The group that polls, whose seek moves the read.
    pub group: Option<GroupId>,
}

/// How long a read at the end of the log waits for the next append.
#[derive(Clone, Copy)]
pub(in crate::embedded) enum ReadWait {
    No,
    Until(Instant),
    Forever,
}

pub(in crate::embedded) struct ReadResult {
    pub runs: Runs,
    pub entries: Vec<LedgerEntry>,
    /// Where to go on.
    pub next: u64,
    /// Where the log ended.
    pub end: u64,
}

/// Finds the first record at or after a time, which only the partitions know.
pub(in crate::embedded) struct TimeSearch {
    pub time: Millis,
    pub partitions: Range<u32>,
    /// The answer for each partition that has no such record.
    pub ends: Vec<u64>,
}

/// A member holds one from the moment its join is accepted until it has left. So the state knows,
/// in order with its other commands, whether a group is running, and keeps no list of its own.
pub(in crate::embedded) type CountedMember = Arc<()>;
