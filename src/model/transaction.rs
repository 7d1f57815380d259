//! Kafka clients' transactions, as an embedded topic knows them.
#![cfg_attr(not(feature = "kafka-server"), allow(dead_code))]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::Name;
use super::error::{Error, RefusedFor};
use super::time::Millis;

/// One transaction. Each write in it carries a clone, so that one which has had to wait cannot
/// land after the end, or in its producer's next transaction.
#[derive(Debug, Clone)]
pub(crate) struct Transaction {
    pub producer: i64,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    terms: Terms,
    is_over: AtomicBool,
}

/// What a transaction's coordinator knows of it from the start.
#[derive(Debug)]
pub(crate) struct Terms {
    /// Its producer's transactional id.
    pub id: Name,
    pub began: Instant,
    pub timeout: Duration,
}

impl Transaction {
    pub fn begin(producer: i64, terms: Terms) -> Self {
        Self { producer, shared: Arc::new(Shared { terms, is_over: AtomicBool::new(false) }) }
    }

    pub fn terms(&self) -> &Terms {
        &self.shared.terms
    }

    /// Call this before any topic is told of the end.
    pub fn take_no_more(&self) {
        self.shared.is_over.store(true, Ordering::Release);
    }

    pub fn check_open(&self) -> Result<(), Error> {
        if !self.shared.is_over.load(Ordering::Acquire) {
            return Ok(());
        }
        let reason = format!("the transaction of producer {} has ended", self.producer);
        Err(Error::Refused { reason, cause: RefusedFor::Transaction })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Committed,
    Aborted,
}

/// How a producer's transaction ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marker {
    pub producer: i64,
    pub epoch: i16,
    pub outcome: Outcome,
}

/// Offsets of one partition that belong to a transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LedgerEntry {
    pub offsets: Range<u64>,
    pub producer: i64,
    pub epoch: i16,
    /// The transaction's first offset in this partition, if it has written there.
    pub began: Option<u64>,
    pub is_aborted: bool,
    /// Set if it is the marker, which has one offset and no record.
    pub ended_at: Option<Millis>,
}

/// What a read is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// For partix's own readers: the records below the stable end, without aborted ones and repeats.
    Settled,
    /// All below the stable end, for a Kafka client that leaves the aborted ones out by itself.
    Stable,
    Uncommitted,
}
