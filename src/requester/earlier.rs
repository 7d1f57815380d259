//! Finding a reply that was stored before anyone here waited for it, as that of a repeat's first.

use std::time::Duration;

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

/// The newest record that `is_wanted`, among those of the last `span`. It takes all partitions in turn, from their ends.
pub(super) async fn find_reply(
    client: &BackendClient,
    topic: &Name,
    span: Duration,
    is_wanted: impl Fn(&Record) -> bool,
) -> Result<Option<Record>, Error> {
    let mut unread = client.ask_topic(topic, TopicRequest::Describe).await?.partitions;
    let (oldest, mut step, mut hidden) = (wall_clock().checked_sub(span), FIRST_STEP, None);
    while !unread.is_empty() {
        for held in &mut unread {
            let reader = PartitionReader::new(client.clone(), topic.clone(), held.partition);
            let start = held.end.saturating_sub(step).max(held.earliest);
            let (mut position, mut found, mut newest) = (start, None, None);
            while position < held.end {
                let size = ReadSize { records: (held.end - position) as usize, ..LARGEST_STEP };
                let records = reader.read(position, size).await?;
                if records.next_offset() == position {
                    hidden = Some(held.partition);
                    break;
                }
                position = records.next_offset();
                newest = records.iter().map(Record::timestamp).max().max(newest);
                found = records.into_iter().rfind(&is_wanted).or(found);
            }
            if found.is_some() {
                return Ok(found);
            }
            held.end = if newest.is_some() && newest < oldest { held.earliest } else { start };
        }
        unread.retain(|held| held.end > held.earliest);
        step = (2 * step).min(LARGEST_STEP.records as u64);
    }
    let Some(partition) = hidden else { return Ok(None) };
    let reason =
        format!("an open transaction hides replies in partition {partition} of topic {topic:?}");
    Err(Error::Unavailable { reason })
}
