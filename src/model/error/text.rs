//! What each error says: what happened, to which topic, partition or group, and what to do.
//!
//! Operators read these on the dashboard and from the command, so they name no Rust item.

use std::fmt::{self, Display, Formatter};

use super::{Error, full};
use crate::model::outcome::NotHandled;
use crate::model::report::Backlog;

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfBounds { input, given, min, max, .. } => {
                write!(f, "{input} is {given}, but must be from {min} to {max}")
            }
            Self::Invalid { input, reason, .. } => write!(f, "invalid {input}: {reason}"),
            Self::UnknownTopic { topic, is_replaced: true, .. } => write!(
                f,
                "topic {topic:?} was deleted and made again, so offsets from before no longer \
                 count; start anew"
            ),
            Self::UnknownTopic { topic, can_exist: false, .. } => {
                write!(f, "topic {topic:?} does not exist, and no topic may have that name")
            }
            Self::UnknownTopic { topic, .. } => {
                write!(f, "topic {topic:?} does not exist; create it first")
            }
            Self::UnknownPartition { topic, partition, partitions } => {
                let last = partitions - 1;
                write!(f, "topic {topic:?} has no partition {partition}; it has 0 to {last}")
            }
            Self::UnknownGroup { topic, group } => {
                write!(f, "topic {topic:?} has no group {group:?}")
            }
            Self::OffsetOutOfRange { topic, partition, offset, earliest, end } => write!(
                f,
                "offset {offset} {} partition {partition} of topic {topic:?}; \
                 positions run from {earliest} to {end}",
                if offset > end { "is past the end of" } else { "was evicted from" }
            ),
            Self::Truncated { topic, partition, offset, end } => write!(
                f,
                "Kafka cut partition {partition} of topic {topic:?} back to offset {end}, and this \
                 reader was at {offset}; what lay between is lost, and \
                 a group goes on after a seek to {end}"
            ),
            Self::GroupRunning { topic, is_topic_known, group, operation } => write!(
                f,
                "group {group:?} has running consumers on {}, so {} is refused; {}",
                where_running(is_topic_known.then_some(topic)),
                in_words(operation),
                way_past_consumers(operation)
            ),
            Self::StatefulRewind { .. } => write!(f, "{}, with ResetState", self.for_operators()),
            Self::Moved { topic, group, partition, offset } => write!(
                f,
                "group {group:?} has moved to offset {offset} in partition {partition} of topic \
                 {topic:?}"
            ),
            Self::NoConsumer { topic, group } => write!(
                f,
                "group {group:?} has no running consumer on topic {topic:?} here; start one first"
            ),
            Self::Full { topic, group, budget, largest_topic: None, of, .. } => {
                full::topic(f, topic, group.as_deref(), *budget, *of)
            }
            Self::Full { topic, group, budget, largest_topic: Some(largest), of, .. } => {
                full::broker(f, topic, largest, group.as_deref(), *budget, *of)
            }
            Self::NotHandled { topic, group, id, why, reason } => {
                let (verb, cause) = unhandled_words(*why);
                write!(f, "group {group:?} {verb} record {id} of topic {topic:?}: {cause}")?;
                reason.iter().try_for_each(|reason| write!(f, ", with the error {reason:?}"))
            }
            Self::KeyReused { topic, key } => write!(
                f,
                "idempotency key {:?} was used in topic {topic:?} for a record with another key or \
                 value; give each request an idempotency key of its own",
                String::from_utf8_lossy(key)
            ),
            Self::TopicDiffers { topic, difference } => write!(
                f,
                "topic {topic:?} exists with other settings: {difference}; change or delete that \
                 topic, or ask for what it has"
            ),
            Self::TableFailed { topic, cause } => {
                write!(f, "the table of topic {topic:?} has failed: {cause}")
            }
            Self::TooLarge { topic, bytes, budget, is_memory_total: false } => write!(
                f,
                "{bytes} bytes cannot fit the {budget}-byte budget of topic {topic:?}; \
                 publish less at a time or raise the budget"
            ),
            Self::TooLarge { topic, bytes, budget, is_memory_total: true } => write!(
                f,
                "a write to topic {topic:?} needs {bytes} bytes at once, which cannot fit the \
                 broker's memory total of {budget} bytes; publish less at a time or raise the total"
            ),
            Self::Busy { what, limit } => {
                write!(f, "there are already {limit} {what}; try again later")
            }
            Self::Codec { topic, action, reason } => {
                write!(f, "cannot {action} a value of topic {topic:?}: {reason}")
            }
            Self::Handler { partition, offset, attempts, reason } => write!(
                f,
                "gave up on offset {offset} of partition {partition} at attempt {attempts}: {reason}"
            ),
            Self::Protocol { partition, reason } => write!(f, "partition {partition}: {reason}"),
            Self::Unfinished { left } => unfinished(f, left),
            Self::Unavailable { reason } | Self::Refused { reason, .. } => f.write_str(reason),
            Self::OutcomeUnknown { topic, reason } => {
                write!(f, "a publish to topic {topic:?} may or may not be stored: {reason}")
            }
            Self::Panicked { reason } => write!(f, "panicked: {reason}"),
            Self::Closed => {
                f.write_str("the broker or consumer has stopped, or dropped the request")
            }
            Self::Timeout => f.write_str("no reply came in time, so the outcome is unknown"),
        }
    }
}

impl Error {
    /// Its text, without a remedy that only a program can use.
    pub(crate) fn for_operators(&self) -> String {
        match self {
            Self::StatefulRewind { topic, group } => format!(
                "group {group:?} has applied the records of topic {topic:?} to its state, and moving it \
                 back would apply them twice; start it again from nothing instead"
            ),
            _ => self.to_string(),
        }
    }
}

fn where_running(topic: Option<&str>) -> String {
    match topic {
        None => "a topic that is not known (as during a rebalance)".into(),
        Some(topic) => format!("topic {topic:?}"),
    }
}

fn way_past_consumers(operation: &str) -> &'static str {
    match operation {
        "PurgeDeadLetters" => "purge in a process that runs one, or stop them first",
        _ => "stop them first",
    }
}

/// `operation` is the name of a message, which a remark may follow after a comma.
fn in_words(operation: &str) -> String {
    let (message, remark) = operation.split_at(operation.find(',').unwrap_or(operation.len()));
    let words = match message {
        "Seek" => "a seek",
        "Commit" => "a commit by hand",
        "Consume" => "consuming by hand",
        "DeleteGroup" => "deleting the group",
        "PurgeDeadLetters" => "a purge from this process",
        "ResetState" => "a reset",
        "RegisterGroup" => "registering the group",
        words => words,
    };
    format!("{words}{remark}")
}

fn unfinished(f: &mut Formatter<'_>, left: &[Backlog]) -> fmt::Result {
    const SHOWN: usize = 8;
    let total: u64 = left.iter().map(|backlog| backlog.records).sum();
    write!(f, "stopped with work left undone: {total} records are not committed")?;
    left.iter().take(SHOWN).try_for_each(|backlog| write!(f, "; {backlog}"))?;
    if left.len() > SHOWN {
        write!(f, "; and {} more partitions", left.len() - SHOWN)?;
    }
    Ok(())
}

fn unhandled_words(why: NotHandled) -> (&'static str, &'static str) {
    let cause = match why {
        NotHandled::DeadLetter => "it became a dead letter",
        NotHandled::KeyReused => "a different request had used its idempotency key",
        NotHandled::Evicted => "it had left the log before the group came to it",
        NotHandled::Skipped => "the group began after it, or a seek passed it",
        NotHandled::Unknown => {
            return ("may not have handled", "its commits no longer tell");
        }
    };
    ("has not handled", cause)
}
