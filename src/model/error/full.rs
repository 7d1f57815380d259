//! What [`Error::Full`](super::Error::Full) says is in the way, and what to do about it.

use std::fmt::{self, Formatter};

use crate::model::letter_topic::owner_of_cursor;

/// What keeps a topic from making room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FullOf {
    #[default]
    UncommittedRecords,
    UncommittedTombstones,
    RecordsThatATableNeeds,
    OpenTransaction,
    OwnTransaction,
    RecordsKeptForever,
    RetainedRecords,
    RecordsAboutToExpire,
    RecordsTooYoungToCompact,
    LiveKeys,
    UncompactedRecords,
    ReservedRoom,
    GrowingCycle,
}

impl FullOf {
    /// Whether it stays however readers get on, and for longer than a producer would try.
    pub(crate) fn lasts(self) -> bool {
        matches!(
            self,
            Self::OwnTransaction
                | Self::RecordsKeptForever
                | Self::RetainedRecords
                | Self::RecordsTooYoungToCompact
                | Self::LiveKeys
        )
    }
}

pub(super) fn topic(
    f: &mut Formatter<'_>,
    topic: &str,
    group: Option<&str>,
    budget: usize,
    of: FullOf,
) -> fmt::Result {
    write!(f, "topic {topic:?} has filled its budget of {budget} bytes")?;
    if of == FullOf::LiveKeys {
        return f.write_str(" with the newest records of its keys; create it with a larger budget");
    }
    f.write_str(": ")?;
    match (of, group) {
        (FullOf::UncommittedRecords, None) => {
            f.write_str(
                "no group reads it, so every record is kept, up to any max_age. Start a consumer",
            )?;
        }
        _ => obstacle(f, of, topic, group)?,
    }
    if matches!(of, FullOf::RetainedRecords | FullOf::RecordsAboutToExpire) {
        return f.write_str(", or raise the broker's limit topic_budget (--topic-budget)");
    }
    f.write_str(", or create the topic with a larger budget")?;
    let holds_letters = group.is_some_and(|group| owner_of_cursor(topic, group).is_some());
    let may_drop = of == FullOf::UncommittedRecords && !holds_letters;
    f.write_str(if may_drop { " or drop_oldest" } else { "" })
}

pub(super) fn broker(
    f: &mut Formatter<'_>,
    topic: &str,
    largest: &str,
    group: Option<&str>,
    total: usize,
    of: FullOf,
) -> fmt::Result {
    write!(
        f,
        "the broker's memory total of {total} bytes has no room for topic {topic:?}: \
         topic {largest:?} holds the most, and "
    )?;
    obstacle(f, of, largest, group)?;
    f.write_str(", or raise the broker's memory limit (--memory)")
}

/// What is in the way in `topic`, and then what would clear it.
fn obstacle(f: &mut Formatter<'_>, of: FullOf, topic: &str, group: Option<&str>) -> fmt::Result {
    if let Some((origin, group)) = group.and_then(|group| owner_of_cursor(topic, group)) {
        return write!(
            f,
            "the dead letters of group {group:?} on topic {origin:?} are waiting. \
             Redrive or purge the oldest of them"
        );
    }
    if let Some(group) = group.filter(|_| of != FullOf::GrowingCycle) {
        let records = match of {
            FullOf::UncommittedTombstones => "its tombstones, which stay until every group has",
            _ => "its oldest records",
        };
        return write!(
            f,
            "group {group:?} has not committed {records}. \
             To seek it forward or delete it would skip them for good. \
             See what holds it up, and let it catch up"
        );
    }
    f.write_str(match of {
        FullOf::UncommittedRecords | FullOf::UncommittedTombstones => {
            "its records are not committed. Have them consumed"
        }
        FullOf::RecordsThatATableNeeds => {
            "an open table has not read its oldest records. Let the table catch up or drop it"
        }
        FullOf::OpenTransaction => {
            "a Kafka client's transaction is open, and no record from its first on can go. Have \
             it end, or wait for its timeout"
        }
        FullOf::OwnTransaction => {
            "this producer's transaction is open, and no record from its first on can go. End \
             transactions sooner"
        }
        FullOf::RecordsKeptForever => {
            "it was created with keep_forever, so no record is evicted. Use Kafka for such a history"
        }
        FullOf::RetainedRecords => {
            "a Kafka client made it, so no record goes before its retention ends. Lower its \
             retention.ms or retention.bytes"
        }
        FullOf::RecordsAboutToExpire => "its records have not yet reached retention.ms. Try again",
        FullOf::RecordsTooYoungToCompact => {
            "its delete.retention.ms or min.compaction.lag.ms keeps records from compaction. \
             Lower that setting"
        }
        FullOf::LiveKeys => "those are the newest records of its keys. Remove some keys",
        FullOf::UncompactedRecords => {
            "compaction has not yet removed its older records. Try again once any readers have \
             caught up"
        }
        FullOf::GrowingCycle => {
            "a consumer's outputs lead back to its input, in a cycle that writes more than it \
             reads and has used all the room that it may borrow. Make the cycle end or write less"
        }
        FullOf::ReservedRoom => {
            "its room is reserved for the outputs of transforms that have not yet committed. \
             Try again"
        }
    })
}
