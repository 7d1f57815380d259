//! The one error type.

mod full;
mod text;
mod trouble;

pub(crate) use self::full::FullOf;
pub(crate) use self::trouble::Trouble;
use super::outcome::NotHandled;
use super::position::{Bounds, MessageId};
use super::report::Backlog;

/// What went wrong. Names are quoted and escaped in the text, so it is safe to log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A number or a length is outside its [`Limits`](crate::Limits).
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
        #[doc(hidden)]
        measured: Measured,
    },

    /// An argument or a setting makes no sense.
    #[non_exhaustive]
    Invalid {
        /// Which one.
        input: &'static str,
        /// What is wrong with it.
        reason: String,
        #[doc(hidden)]
        is_of_record: bool,
    },

    /// There is no such topic, or the one that a reader was reading is gone.
    #[non_exhaustive]
    UnknownTopic {
        /// The name asked for.
        topic: String,
        /// Whether another topic has that name now.
        is_replaced: bool,
        #[doc(hidden)]
        can_exist: bool,
    },

    /// [`CreateTopic`](crate::CreateTopic) asked for a setting that the topic of that name lacks.
    /// The topic is untouched.
    #[non_exhaustive]
    TopicDiffers {
        /// The topic.
        topic: String,
        /// What was asked for, and what the topic has.
        difference: String,
    },

    /// The topic has no such partition.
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
    #[non_exhaustive]
    UnknownGroup {
        /// The topic.
        topic: String,
        /// The group asked for.
        group: String,
    },

    /// The offset was evicted, or lies past the end.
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

    /// Kafka has lost records that a reader was past, as after an unclean leader election. Others may
    /// have their offsets now. A group goes on after a [`Seek`](crate::Seek).
    #[non_exhaustive]
    Truncated {
        /// The topic.
        topic: String,
        /// The partition.
        partition: u32,
        /// Where the reader stood.
        offset: u64,
        /// Where the log was cut. Reading from there on misses nothing.
        end: u64,
    },

    /// The group's running consumers own its offsets.
    #[non_exhaustive]
    GroupRunning {
        /// The topic that they read, or the request's if that is not known.
        topic: String,
        /// `false` if a rebalance keeps Kafka from saying which topic they read.
        is_topic_known: bool,
        /// The group.
        group: String,
        /// The message that was refused.
        operation: &'static str,
    },

    /// A [conditional commit](crate::Commit::only_from) found the group somewhere else.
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

    /// A [`Seek`](crate::Seek) or a [`Commit`](crate::Commit) would move back a group that has keyed state.
    /// [`ResetState`](crate::ResetState) starts it again from nothing.
    #[non_exhaustive]
    StatefulRewind {
        /// The topic.
        topic: String,
        /// The group.
        group: String,
    },

    /// The operation needs a running consumer in this process.
    #[non_exhaustive]
    NoConsumer {
        /// The topic.
        topic: String,
        /// The group.
        group: String,
    },

    /// The topic has used its memory budget, or the broker its [total](crate::Limits::memory), and
    /// nothing may be evicted yet. The records were not stored.
    #[non_exhaustive]
    Full {
        /// The topic.
        topic: String,
        /// The group that is furthest behind, if any group is in the way.
        group: Option<String>,
        /// The limit that was reached, in bytes: the topic's budget, or else the broker's total.
        budget: usize,
        /// Set if it is the broker's total that is full: the topic that holds the most that cannot go.
        largest_topic: Option<String>,
        /// Whether the topic is compacted.
        is_compacted: bool,
        #[doc(hidden)]
        of: FullOf,
    },

    /// A record with another key or value has used this
    /// [idempotency key](crate::Publish::idempotency_key) within its window.
    #[non_exhaustive]
    KeyReused {
        /// The topic.
        topic: String,
        /// The idempotency key.
        key: Vec<u8>,
    },

    /// A record or batch could never fit, however empty the topic.
    #[non_exhaustive]
    TooLarge {
        /// The topic.
        topic: String,
        /// The memory the records would take. Against the total, a transform's outputs count
        /// together, whatever their topics, and so may their input.
        bytes: usize,
        /// The limit that they exceed, in bytes.
        budget: usize,
        /// Whether that limit is the broker's [total](crate::Limits::memory), and not the topic's budget.
        is_memory_total: bool,
    },

    /// A queue of waiting requests is at its limit.
    #[non_exhaustive]
    Busy {
        /// What there are too many of.
        what: &'static str,
        /// How many there may be.
        limit: usize,
    },

    /// A typed topic's [`Codec`](crate::Codec) failed.
    #[non_exhaustive]
    Codec {
        /// The topic.
        topic: String,
        /// `"encode"` or `"decode"`.
        action: &'static str,
        /// What the codec said.
        reason: String,
    },

    /// A [`Table`](crate::Table) can no longer be right, and must be opened again.
    #[non_exhaustive]
    TableFailed {
        /// Its topic.
        topic: String,
        /// Why it failed.
        cause: Box<Error>,
    },

    /// A consumer gave up on a record and stopped. Nothing from that record on is committed.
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

    /// The group is past the record that [`WhenCommitted`](crate::WhenCommitted) asked about, and
    /// has not handled it.
    #[non_exhaustive]
    NotHandled {
        /// The topic.
        topic: String,
        /// The group.
        group: String,
        /// The record.
        id: MessageId,
        /// What became of it.
        why: NotHandled,
        /// The error in its dead letter, if it has one that can still be found.
        reason: Option<String>,
    },

    /// A line server kept answering with something that the protocol does not allow.
    #[non_exhaustive]
    Protocol {
        /// The partition that was being read.
        partition: u32,
        /// What it sent, quoted.
        reason: String,
    },

    /// [`Stop`](crate::Stop) or [`Shutdown`](crate::Shutdown) took effect, but left work undone.
    #[non_exhaustive]
    Unfinished {
        /// What is not committed.
        left: Vec<Backlog>,
    },

    /// Something that partix depends on does not answer. Trying again may help.
    #[non_exhaustive]
    Unavailable {
        /// What failed, and how.
        reason: String,
    },

    /// Kafka neither confirmed nor refused a publish, or confirmed only part of a batch. Sending
    /// it again may store records twice. After any other error from a publish, but for
    /// [`Timeout`](Self::Timeout), the records are certainly absent.
    #[non_exhaustive]
    OutcomeUnknown {
        /// The topic.
        topic: String,
        /// What is known.
        reason: String,
    },

    /// Kafka said no, and will again: to a login, for want of a permission, or by its own rules.
    #[non_exhaustive]
    Refused {
        /// What it refused, and why.
        reason: String,
        #[doc(hidden)]
        cause: RefusedFor,
    },

    /// Code panicked outside a handler.
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        reason: String,
    },

    /// The broker or consumer has stopped, or is shutting down.
    Closed,

    /// The caller's own timeout passed. The request may still take effect.
    Timeout,
}

/// What an [`Error::OutOfBounds`] is about, so that no code has to go by its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measured {
    Argument,
    /// A size of what is published.
    Size,
    /// The size of a record's idempotency key.
    IdempotencyKey,
}

/// What an [`Error::Refused`] is for, so that no code has to go by its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusedFor {
    Right,
    Size,
    /// Anything else about a record, such as its timestamp.
    Content,
    /// These three are the listener's, to a Kafka producer.
    Sequence,
    Epoch,
    Transaction,
    Other,
}

impl Error {
    /// Whether the same request may succeed later with no change on the caller's side.
    ///
    /// In a handler, `?` turns such an error into [`Nack::unavailable`](crate::Nack::unavailable).
    pub fn is_transient(&self) -> bool {
        self.trouble() == Trouble::Passing
    }

    pub(crate) fn invalid(input: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { input, reason: reason.into(), is_of_record: false }
    }

    /// As [`Self::invalid`], where another record would do.
    pub(crate) fn invalid_record(input: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { input, reason: reason.into(), is_of_record: true }
    }

    pub(crate) fn unknown_topic(topic: &str) -> Self {
        Self::UnknownTopic { topic: topic.into(), is_replaced: false, can_exist: true }
    }

    /// For a name that is not allowed.
    pub(crate) fn impossible_topic(topic: &str) -> Self {
        Self::UnknownTopic { topic: topic.into(), is_replaced: false, can_exist: false }
    }

    pub(crate) fn replaced_topic(topic: &str) -> Self {
        Self::UnknownTopic { topic: topic.into(), is_replaced: true, can_exist: true }
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn truncated(topic: &str, partition: u32, offset: u64, end: u64) -> Self {
        Self::Truncated { topic: topic.into(), partition, offset, end }
    }

    pub(crate) fn beyond_total(topic: &str, bytes: usize, total: usize) -> Self {
        Self::TooLarge { topic: topic.into(), bytes, budget: total, is_memory_total: true }
    }

    /// Whether a publish failed because its records can never fit.
    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::Refused { cause: RefusedFor::Size, .. })
    }

    pub(crate) fn no_key(topic: &str) -> Self {
        Self::invalid_record(
            "record",
            format!("topic {topic:?} is compacted, so each record needs a key"),
        )
    }

    pub(crate) fn unknown_group(topic: &str, group: &str) -> Self {
        Self::UnknownGroup { topic: topic.into(), group: group.into() }
    }

    pub(crate) fn group_running(topic: &str, group: &str, operation: &'static str) -> Self {
        Self::GroupRunning {
            topic: topic.into(),
            is_topic_known: true,
            group: group.into(),
            operation,
        }
    }

    /// For a request about `topic`, when it is not known what the consumers read.
    pub(crate) fn group_running_somewhere(
        topic: &str,
        group: &str,
        operation: &'static str,
    ) -> Self {
        Self::GroupRunning {
            topic: topic.into(),
            is_topic_known: false,
            group: group.into(),
            operation,
        }
    }

    /// Names the message that the user sent, if running consumers have refused one of its steps.
    pub(crate) fn in_step_of(mut self, message: &'static str) -> Self {
        if let Self::GroupRunning { operation, .. } = &mut self {
            *operation = message;
        }
        self
    }

    pub(crate) fn moved(topic: &str, group: &str, partition: u32, offset: u64) -> Self {
        Self::Moved { topic: topic.into(), group: group.into(), partition, offset }
    }

    pub(crate) fn out_of_range(topic: &str, partition: u32, offset: u64, bounds: Bounds) -> Self {
        let Bounds { earliest, end } = bounds;
        Self::OffsetOutOfRange { topic: topic.into(), partition, offset, earliest, end }
    }

    pub(crate) fn paused_clock() -> Self {
        let reason = "tokio's clock is paused here, but not on other threads, so their delays and \
            timeouts would not follow it; use #[actix::test] with tokio::time::pause(), and start \
            an embedded broker in it with neither own_thread() nor arbiters()";
        Self::invalid("runtime", reason)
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
