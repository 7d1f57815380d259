//! The one error type.

use std::fmt::Write;

use super::position::Bounds;
use super::report::Backlog;

/// What went wrong. Names are quoted and escaped in the text, so it is safe to log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A number or a length is outside its [`Limits`](crate::Limits).
    #[error("{input} is {given}, but must be from {min} to {max}")]
    #[non_exhaustive]
    OutOfBounds {
        /// What was measured.
        input: &'static str,
        /// The value given.
        given: u64,
        /// The least allowed.
        min: u64,
        /// The most allowed.
        max: u64,
    },

    /// An argument or a setting makes no sense.
    #[error("invalid {input}: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// Which one.
        input: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// There is no such topic.
    #[error("topic {topic:?} does not exist; create it with CreateTopic")]
    #[non_exhaustive]
    UnknownTopic {
        /// The name asked for.
        topic: String,
    },

    /// The topic has no such partition.
    #[error("topic {topic:?} has no partition {partition}; it has 0 to {}", partitions - 1)]
    #[non_exhaustive]
    UnknownPartition {
        /// The topic.
        topic: String,
        /// The partition asked for.
        partition: u32,
        /// How many the topic has.
        partitions: u32,
    },

    /// The group has never used the topic.
    #[error("topic {topic:?} has no group {group:?}")]
    #[non_exhaustive]
    UnknownGroup {
        /// The topic.
        topic: String,
        /// The group asked for.
        group: String,
    },

    /// The offset was evicted, or lies past the end.
    #[error(
        "offset {offset} {} partition {partition} of topic {topic:?}; \
         positions run from {earliest} to {end}",
        if offset > end { "is past the end of" } else { "was evicted from" }
    )]
    #[non_exhaustive]
    OffsetOutOfRange {
        /// The topic.
        topic: String,
        /// The partition.
        partition: u32,
        /// The offset asked for.
        offset: u64,
        /// The oldest offset still held.
        earliest: u64,
        /// The offset the next record will get.
        end: u64,
    },

    /// The group's running consumers own its offsets.
    #[error(
        "group {group:?} has running consumers on topic {topic:?}, so {operation} is refused; \
         stop them first"
    )]
    #[non_exhaustive]
    GroupRunning {
        /// The topic.
        topic: String,
        /// The group.
        group: String,
        /// The message that was refused.
        operation: &'static str,
    },

    /// A [conditional commit](crate::Commit::only_from) found the group somewhere else.
    #[error(
        "group {group:?} has moved to offset {offset} in partition {partition} of topic {topic:?}"
    )]
    #[non_exhaustive]
    Moved {
        /// The topic.
        topic: String,
        /// The group.
        group: String,
        /// The partition.
        partition: u32,
        /// Where the group stands.
        offset: u64,
    },

    /// The operation needs a running consumer in this process.
    #[error("group {group:?} has no running consumer on topic {topic:?} here; start one first")]
    #[non_exhaustive]
    NoConsumer {
        /// The topic.
        topic: String,
        /// The group.
        group: String,
    },

    /// The topic has used its memory budget, and nothing in it may be evicted yet.
    /// The records were not stored.
    #[error("topic {topic:?} has filled its budget of {budget} bytes: {}", remedy(group.as_deref()))]
    #[non_exhaustive]
    Full {
        /// The topic.
        topic: String,
        /// The group that is furthest behind, if any group is in the way.
        group: Option<String>,
        /// The topic's budget in bytes.
        budget: usize,
    },

    /// A record or batch could never fit, however empty the topic.
    #[error(
        "{bytes} bytes cannot fit the {budget}-byte budget of topic {topic:?}; \
         publish less at a time or raise the budget"
    )]
    #[non_exhaustive]
    TooLarge {
        /// The topic.
        topic: String,
        /// The memory the records would take.
        bytes: usize,
        /// The topic's budget in bytes.
        budget: usize,
    },

    /// A queue of waiting requests is at its limit.
    #[error("there are already {limit} {what}; try again later")]
    #[non_exhaustive]
    Busy {
        /// What there are too many of.
        what: &'static str,
        /// How many there may be.
        limit: usize,
    },

    /// A typed topic's [`Codec`](crate::Codec) failed.
    #[error("cannot {action} a value of topic {topic:?}: {reason}")]
    #[non_exhaustive]
    Codec {
        /// The topic.
        topic: String,
        /// `"encode"` or `"decode"`.
        action: &'static str,
        /// What the codec said.
        reason: String,
    },

    /// A consumer gave up on a record and stopped. Nothing from that record on is committed.
    #[error("gave up on offset {offset} of partition {partition} at attempt {attempts}: {reason}")]
    #[non_exhaustive]
    Handler {
        /// The record's partition.
        partition: u32,
        /// The record's offset.
        offset: u64,
        /// How often the handler was called for it.
        attempts: u32,
        /// The last failure.
        reason: String,
    },

    /// A line server kept answering with something that the protocol does not allow.
    #[error("partition {partition}: {reason}")]
    #[non_exhaustive]
    Protocol {
        /// The partition that was being read.
        partition: u32,
        /// What it sent, quoted.
        reason: String,
    },

    /// [`Stop`](crate::Stop) or [`Shutdown`](crate::Shutdown) took effect, but left work undone.
    #[error("stopped with work left undone: {}", list(left))]
    #[non_exhaustive]
    Unfinished {
        /// What is not committed.
        left: Vec<Backlog>,
    },

    /// Something that partix depends on does not answer. Trying again may help.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What failed, and how.
        reason: String,
    },

    /// Kafka neither confirmed nor refused a publish, or confirmed only part of a batch. Sending
    /// it again may store records twice. After any other error from a publish, but for
    /// [`Timeout`](Self::Timeout), the records are certainly absent.
    #[error("a publish to topic {topic:?} may or may not be stored: {reason}")]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The topic.
        topic: String,
        /// What is known.
        reason: String,
    },

    /// Kafka said no, and will again: to a login, for want of a permission, or by its own rules.
    #[error("{reason}")]
    #[non_exhaustive]
    Refused {
        /// What it refused, and why.
        reason: String,
    },

    /// Code panicked outside a handler.
    #[error("panicked: {reason}")]
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        reason: String,
    },

    /// The broker or consumer has stopped, or is shutting down.
    #[error("the broker or consumer has stopped, or dropped the request")]
    Closed,

    /// The caller's own timeout passed. The request may still take effect.
    #[error("no reply came in time, so the outcome is unknown")]
    Timeout,
}

impl Error {
    /// Whether the same request may succeed later with no change on the caller's side.
    ///
    /// In a handler, `?` turns such an error into [`Nack::unavailable`](crate::Nack::unavailable).
    pub fn is_transient(&self) -> bool {
        use Error::{Busy, Closed, Full, OutcomeUnknown, Timeout, Unavailable};
        matches!(
            self,
            Full { .. }
                | Busy { .. }
                | Unavailable { .. }
                | OutcomeUnknown { .. }
                | Closed
                | Timeout
        )
    }

    pub(crate) fn invalid(input: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { input, reason: reason.into() }
    }

    pub(crate) fn unknown_topic(topic: &str) -> Self {
        Self::UnknownTopic { topic: topic.into() }
    }

    pub(crate) fn group_running(topic: &str, group: &str, operation: &'static str) -> Self {
        Self::GroupRunning { topic: topic.into(), group: group.into(), operation }
    }

    pub(crate) fn moved(topic: &str, group: &str, partition: u32, offset: u64) -> Self {
        Self::Moved { topic: topic.into(), group: group.into(), partition, offset }
    }

    pub(crate) fn out_of_range(topic: &str, partition: u32, offset: u64, bounds: Bounds) -> Self {
        let Bounds { earliest, end } = bounds;
        Self::OffsetOutOfRange { topic: topic.into(), partition, offset, earliest, end }
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::Unavailable { reason: format!("cannot start a thread: {error}") }
    }

    pub(crate) fn panicked(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::Panicked { reason: text.unwrap_or("no message").into() }
    }
}

fn remedy(group: Option<&str>) -> String {
    let cause = match group {
        Some(group) => format!(
            "group {group:?} has not committed its oldest records. \
             Let it catch up, seek it forward or delete it"
        ),
        None => "no group reads it, so every record is kept. Start a consumer".into(),
    };
    format!("{cause}, or create the topic with a larger budget or drop_oldest")
}

fn list(left: &[Backlog]) -> String {
    const SHOWN: usize = 8;
    let total: u64 = left.iter().map(|backlog| backlog.records).sum();
    let mut text = format!("{total} records are not committed");
    for backlog in left.iter().take(SHOWN) {
        let _ = write!(text, "; {backlog}");
    }
    if left.len() > SHOWN {
        let _ = write!(text, "; and {} more partitions", left.len() - SHOWN);
    }
    text
}
