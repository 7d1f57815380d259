//! What can be seen to happen. A run's facts, in order, are its trace.

use std::ops::Range;
use std::time::Duration;

use super::plan::MemberPlan;
use crate::lease::LeaseId;
use crate::model::gap::Gap;
use crate::model::position::Bounds;

pub(super) type Trace = Vec<(Duration, Fact)>;

/// A consumer, numbered in the order of joining.
pub(super) type Member = usize;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Fact {
    Joined {
        member: Member,
        member_plan: MemberPlan,
    },
    Paused {
        member: Member,
        is_paused: bool,
    },
    Leaving {
        member: Member,
        within: Duration,
    },
    Left {
        member: Member,
        is_clean: bool,
    },
    /// Records are numbered in the order of this fact.
    Sending {
        backdated: Duration,
    },
    Published {
        partition: u32,
        offset: u64,
        serial: u32,
    },
    /// A publish of one record that nobody waits for.
    SentUnawaited,
    Refused,
    /// A publish that was still waiting when the broker closed.
    Dropped,
    CaughtUp,
    NewGroupStarted {
        after_eviction: bool,
    },
    ShuttingDown,
    ShutDown {
        is_clean: bool,
    },
    Seeking {
        partition: u32,
        offset: u64,
    },
    Sought {
        partition: u32,
        has_moved: bool,
    },
    DeadLettered {
        partition: u32,
        offset: u64,
    },

    // These are seen as the group sends them, before any delay.
    Granted {
        lease: LeaseId,
        member: Member,
        partition: u32,
        position: u64,
        untold: Gap,
        /// A seek came between looking up the position and the grant.
        is_fenced: bool,
        live: usize,
    },
    Revoked {
        lease: LeaseId,
        within: Duration,
    },
    Lost {
        lease: LeaseId,
    },

    // These are seen at the consumer's end of the lease.
    FetchAsked {
        lease: LeaseId,
        offset: u64,
        max: usize,
    },
    Fetched {
        lease: LeaseId,
        records: Vec<(u64, Option<u8>)>,
    },
    Evicted {
        lease: LeaseId,
        bounds: Bounds,
    },
    CommitAsked {
        lease: LeaseId,
        offset: u64,
    },

    // And these at the group's end.
    CommitSent {
        lease: LeaseId,
        offset: u64,
    },
    CommitAnswered {
        lease: LeaseId,
        offset: u64,
        is_saved: bool,
    },

    /// Any call of the handler, for one record or several, redriven or not.
    Called {
        member: Member,
    },
    AskedToWait {
        lease: LeaseId,
        first: u64,
        wait: Duration,
        holds_all: bool,
    },
    Began {
        lease: LeaseId,
        offsets: Vec<Delivered>,
        attempt: u32,
    },
    Ended {
        lease: LeaseId,
        first: u64,
        ending: CallEnding,
    },
    RedrivenBegan {
        member: Member,
        partition: u32,
        key: Option<u8>,
        letters: Vec<Delivered>,
    },
    RedrivenEnded {
        partition: u32,
        first: u64,
        ending: CallEnding,
    },
}

/// One record as a handler got it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Delivered {
    pub offset: u64,
    pub serial: u32,
    pub gap: Option<Range<u64>>,
}

/// How a handler call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CallEnding {
    Ack,
    Retry,
    Reject,
    Unavailable,
    Panic,
    /// It would never have finished.
    Hang,
    /// Through no fault of its own: its lease ended, or its actor died over another record.
    Interrupted,
}
