//! What [`Error::Full`](super::Error::Full) says is in the way, and what to do about it.

use std::fmt::{self, Formatter};

/// What keeps a topic from making room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FullOf {
    UncommittedRecords,
    LiveKeys,
}

pub(super) fn topic(
    f: &mut Formatter<'_>,
    topic: &str,
    group: Option<&str>,
    budget: usize,
    of: FullOf,
) -> fmt::Result {
    if of == FullOf::LiveKeys {
        return write!(
            f,
            "topic {topic:?} has filled its budget of {budget} bytes with the newest records of \
             its keys; create it with a larger budget"
        );
    }
    write!(f, "topic {topic:?} has filled its budget of {budget} bytes: ")?;
    match group {
        Some(group) => write!(
            f,
            "group {group:?} has not committed its oldest records. \
             Let it catch up, seek it forward or delete it"
        )?,
        None => f.write_str("no group reads it, so every record is kept. Start a consumer")?,
    }
    f.write_str(", or create the topic with a larger budget or drop_oldest")
}

pub(super) fn broker(
    f: &mut Formatter<'_>,
    topic: &str,
    largest: &str,
    group: Option<&str>,
    total: usize,
) -> fmt::Result {
    write!(
        f,
        "the broker's memory total of {total} bytes has no room for topic {topic:?}: \
         topic {largest:?} holds the most records that "
    )?;
    match group {
        Some(group) => write!(f, "group {group:?} has not committed")?,
        None => f.write_str("are not committed")?,
    }
    f.write_str(". Have them consumed, or raise the total")
}
