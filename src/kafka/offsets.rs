//! A group's committed offsets in Kafka. These calls block.

use std::ops::Range;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};

use super::client::CALL_TIME;
use super::cluster::{list, number};

/// The client cannot delete a group's offsets on one topic alone, so a commit with this note stands
/// for none. Users have these stored: the text may never change.
const DELETED: &str = "partix:deleted";

/// An offset for each of some partitions.
pub(super) type Offsets = Vec<(u32, u64)>;

pub(super) fn read<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    scope: Range<u32>,
) -> Result<Vec<Option<u64>>, KafkaError> {
    read_list(client, list(topic, scope.map(|partition| (partition, Offset::Invalid)))?)
}

pub(super) fn has_any<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topics: &[(String, u32)],
) -> Result<bool, KafkaError> {
    let mut all = TopicPartitionList::new();
    for (topic, partitions) in topics {
        (0..*partitions).for_each(|partition| _ = all.add_partition(topic, partition as i32));
    }
    Ok(all.count() > 0 && read_list(client, all)?.iter().any(Option::is_some))
}

fn read_list<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    wanted: TopicPartitionList,
) -> Result<Vec<Option<u64>>, KafkaError> {
    let found = client.committed_offsets(wanted, CALL_TIME)?;
    let offsets = found.elements().into_iter().map(|it| {
        it.error()?;
        Ok(number(it.offset()).filter(|_| it.metadata() != DELETED))
    });
    offsets.collect()
}

/// Synchronous, since an asynchronous commit reports no result.
pub(super) fn write<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    offsets: &Offsets,
    is_deletion: bool,
) -> Result<(), KafkaError> {
    let list = list(
        topic,
        offsets.iter().map(|&(partition, offset)| (partition, Offset::Offset(offset as i64))),
    )?;
    if is_deletion {
        list.elements().iter_mut().for_each(|it| it.set_metadata(DELETED));
    }
    client.commit(&list, CommitMode::Sync)
}
