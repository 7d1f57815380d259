//! How a consumer gets partitions to work on: a [`Source`] lends it leases.
//!
//! A lease is one unbroken ownership of one partition, in each of its inputs, by one consumer. Every fetch, handler
//! result, retry and commit belongs to a lease and is dropped with it. That one rule covers
//! rebalance, reconnect and rewind.

mod table;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use actix::Recipient;
use futures::future::{BoxFuture, LocalBoxFuture};
use send_wrapper::SendWrapper;
use smallvec::SmallVec;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use self::table::{LeaseEntry, LeaseTable};
use crate::model::Name;
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::outcome::Fate;
use crate::model::pending::OutputBatches;
use crate::model::position::{Bounds, Starts};
use crate::model::record::Record;
use crate::model::report::{Ending, Restore};

/// One of the topics that a consumer reads, by its place among them.
pub(crate) type Input = usize;

/// The one that a consumer is built on. Its partitions are what a group shares out.
pub(crate) const FIRST_INPUT: Input = 0;

pub(crate) type PerInput<T> = SmallVec<[T; 1]>;

/// Fails unless all of these inputs have as many partitions as the first.
pub(crate) fn check_equal_counts<'a>(
    inputs: impl IntoIterator<Item = (&'a Name, u32)>,
) -> Result<(), Error> {
    let mut inputs = inputs.into_iter();
    let Some((first, count)) = inputs.next() else { return Ok(()) };
    let Some((other, its)) = inputs.find(|(_, its)| *its != count) else { return Ok(()) };
    let reason = format!(
        "topic {other:?} has {its} partitions and topic {first:?} has {count}, so a key's records would \
         not meet"
    );
    Err(Error::invalid("input", reason))
}

/// Members that share a topic must have the same inputs. Otherwise one would leave its partitions of
/// another topic unread, or both would read the same.
pub(crate) fn check_same_inputs(group: &str, ours: &[Name], theirs: &[Name]) -> Result<(), Error> {
    if ours == theirs || !ours.iter().any(|topic| theirs.contains(topic)) {
        return Ok(());
    }
    let reason = format!(
        "group {group:?} has consumers that read {theirs:?}, and this one reads {ours:?}; stop those \
         first, or use another group"
    );
    Err(Error::invalid("input", reason))
}

/// Never reused by its source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseId(u64);

impl LeaseId {
    /// Uses `self` as a counter and draws the next id from it.
    pub fn draw(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Raised when a lease stops counting. All its clones see that at once, from any thread.
#[derive(Debug, Clone, Default)]
pub(crate) struct Fence(Arc<AtomicBool>);

impl Fence {
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    pub fn raise(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What a source tells a consumer, through its mailbox.
pub(crate) enum Event {
    /// Start here, once the handlers of the earlier lease on this partition have ended.
    Assigned(Grant),
    /// Start nothing new, let running handlers finish, commit, and release by the deadline.
    Revoked { partition: u32, lease: LeaseId, deadline: Instant },
    /// Cancel the handlers and commit nothing.
    Lost { partition: u32, lease: LeaseId },
    /// Another process redrives the group's dead letters of this topic, and some may be this consumer's to handle.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    RedriveOrdered(Name),
    /// There will be no more leases.
    Closed(Result<Ending, Error>),
}

notices!(Event);

pub(crate) struct Grant {
    pub id: LeaseId,
    pub partition: u32,
    /// What was last saved, where reading starts.
    pub places: PerInput<Place>,
    /// Checked before each handler call, since the event that ends a lease takes time to arrive.
    pub fence: Fence,
    pub lease: Box<dyn SentLease>,
}

/// A lease that can go through a mailbox. One that is bound to its thread goes in a [`SendWrapper`],
/// whose check is then made once and not for each record.
pub(crate) trait SentLease: Send {
    fn open(&mut self) -> &mut dyn Lease;
}

impl<L: Lease + Send> SentLease for L {
    fn open(&mut self) -> &mut dyn Lease {
        self
    }
}

impl<L: Lease> SentLease for SendWrapper<L> {
    fn open(&mut self) -> &mut dyn Lease {
        &mut **self
    }
}

/// The data path. One task drives it, so no record crosses the consumer's mailbox.
/// The partition is released when it is dropped, so that not even a panic can keep one.
///
/// After `Pending`, a call is repeated with the same offset until it is ready or the lease drops.
pub(crate) trait Lease {
    /// Waits for records from `offset` on. Offsets may have holes.
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        input: Input,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>>;

    /// Saves where to go on in each input. A source that cannot keep a gap saves only the offset.
    fn poll_commit(&mut self, cx: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>>;

    /// `None` if its fence is all that guards its commits, so that the broker can make them.
    fn atomic_committer(&mut self) -> Option<AtomicCommitter> {
        None
    }

    /// Takes the progress of reading the partition's state back, which is over once this is dropped.
    /// `None` if no other process could ask about it.
    fn begin_restore(&mut self) -> Option<watch::Sender<Restore>> {
        None
    }
}

/// Makes one commit. The answer is `false` if the lease is over.
pub(crate) type AtomicCommitter =
    Box<dyn FnOnce(AtomicCommit) -> BoxFuture<'static, Result<bool, Error>>>;

/// A commit and outputs that are stored together, or not at all.
pub(crate) struct AtomicCommit {
    pub places: PerInput<Place>,
    /// Set if the outputs are those of redriven letters.
    pub cursor: Option<CursorMove>,
    pub outputs: OutputBatches,
    /// Whether it may wait for room. One that can be split does not.
    pub may_wait: bool,
    /// Whether it must share no transaction, so that a refusal is its own.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub is_alone: bool,
}

/// Where a group stands in a partition that its lease is not on.
#[derive(Debug, Clone)]
pub(crate) struct Cursor {
    pub topic: Name,
    pub incarnation: u64,
    pub group: Name,
    pub partition: u32,
    pub offset: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct CursorMove {
    pub cursor: Cursor,
    pub to: u64,
}

/// Offsets that had a record which the handler will not get, in order. They may lie beyond the fetch.
pub(crate) type PassedOver = Vec<(Range<u64>, Fate)>;

pub(crate) enum Fetched {
    /// `next` is where to go on. It may lie beyond the last record, past offsets that hold none.
    /// The log is known to reach `end`.
    Records { runs: Runs, next: u64, end: u64, passed_over: PassedOver },
    /// Records that are about to come, and must not reach the handler, each with the reason. The
    /// same offset is to be fetched again.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    Refusals(Vec<(u64, Error)>),
    /// The line protocol's answer. If it begins later than was asked, the offsets between are gone.
    Record(Record),
    /// The offset asked for is outside these bounds.
    OutOfRange(Bounds),
    /// The lease has given all that it was to give.
    End,
}

/// Why a lease can do no more.
pub(crate) enum LeaseError {
    /// Its work no longer counts: the partition has moved on, to another owner or position.
    Fenced,
    /// Its work still counts, but cannot be saved.
    Broken(Error),
    /// As `Broken`, and no other lease would do better, so the consumer ends.
    Fatal(Error),
}

/// A consumer's membership of whatever lends it leases. It leaves at the latest when dropped.
pub(crate) trait Source: Send {
    /// Waits until this member's partitions are committed up to `ends`, which has for each input an offset
    /// for each partition. A source that has no offsets to offer is given none, and finds its own end.
    /// It gives those partitions.
    fn caught_up(&self, ends: Vec<Vec<u64>>) -> LocalBoxFuture<'static, Result<Vec<u32>, Error>>;

    /// Stops lending at once. The future is ready when every lease is back and the member is gone.
    fn leave(&self, deadline: Instant) -> LocalBoxFuture<'static, ()>;
}

/// A consumer that asks to join a group.
#[derive(Clone)]
pub(crate) struct JoinRequest {
    pub name: String,
    pub events: Recipient<Event>,
    pub starts: Starts,
    /// Its other inputs.
    pub also: Vec<(Name, Starts)>,
    /// How long it may take to release a revoked lease.
    pub handover: Duration,
    /// Its id as a static member of a Kafka group.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub instance: Option<String>,
    /// Whether its commits may have outputs.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub is_transform: bool,
    /// Whether the answer may come before a Kafka group has taken it in.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub is_in_background: bool,
}
