//! Finding a reply that was stored before anyone here waited for it, as that of a repeat's first.

use std::cmp::Reverse;
use std::time::Duration;

use super::recent::Remembered;
use crate::backend::{BackendClient, TopicRequest};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::time::wall_clock;
use crate::reader::PartitionReader;

/// A request is most often repeated soon, so the search begins with short steps.
const FIRST_STEP: u64 = 64;
const LARGEST_STEP: ReadSize = ReadSize { records: 8_192, bytes: 1 << 20 };

/// Among the replies of the last `span`, the first to the latest request that `request_of` takes. It goes
/// through all partitions in turn, from their ends. If it takes the one that is `remembered`, only the unread
/// replies are left to search.
pub(super) async fn find_reply(
    client: &BackendClient,
    topic: &Name,
    span: Duration,
    remembered: Option<Remembered>,
    request_of: impl Fn(&Record) -> Option<u64>,
) -> Result<Option<Record>, Error> {
    let mut unread = client.ask_topic(topic, TopicRequest::Describe).await?.partitions;
    let (mut oldest, mut step) = (wall_clock().checked_sub(span), FIRST_STEP);
    let (mut found, mut hidden) = (None, None);
    if let Some(Remembered { reply, unread: starts }) = remembered {
        let reader = PartitionReader::new(client.clone(), topic.clone(), reply.partition());
        let record = reader.read(reply.offset(), ReadSize::records(1)).await?.into_iter().next();
        found = record.filter(|it| it.id() == reply).and_then(|it| Some((request_of(&it)?, it)));
        for (held, start) in unread.iter_mut().zip(starts).filter(|_| found.is_some()) {
            held.earliest = held.earliest.max(start).min(held.end);
        }
    }
    while !unread.is_empty() {
        for held in &mut unread {
            let reader = PartitionReader::new(client.clone(), topic.clone(), held.partition);
            let start = held.end.saturating_sub(step).max(held.earliest);
            let (mut position, mut earliest) = (start, None);
            while position < held.end {
                let size = ReadSize { records: (held.end - position) as usize, ..LARGEST_STEP };
                let records = reader.read(position, size).await?;
                if records.next_offset() == position {
                    hidden = Some(held.partition);
                    break;
                }
                position = records.next_offset();
                earliest = earliest.or(records.iter().map(Record::timestamp).next());
                let replies = records.into_iter().filter_map(|it| Some((request_of(&it)?, it)));
                found =
                    found.into_iter().chain(replies).min_by_key(|it| (Reverse(it.0), it.1.id()));
            }
            // The reply to a later request cannot be older than the one that is found.
            oldest = found.as_ref().map(|it| it.1.timestamp()).max(oldest);
            held.end = if earliest.is_some() && earliest < oldest { held.earliest } else { start };
        }
        unread.retain(|held| held.end > held.earliest);
        step = (2 * step).min(LARGEST_STEP.records as u64);
    }
    let Some(partition) = hidden.filter(|_| found.is_none()) else {
        return Ok(found.map(|it| it.1));
    };
    let reason =
        format!("an open transaction hides replies in partition {partition} of topic {topic:?}");
    Err(Error::Unavailable { reason })
}
