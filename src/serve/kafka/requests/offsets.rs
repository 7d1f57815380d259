//! A partition's offsets: its bounds, the one at a time, and moving its start.

use super::{Call, LEADER_EPOCH, isolation_of, merged, offsets_in, offsets_of, without_repeats};
use crate::backend::{ClientRequest, PartitionOffsets, TopicRequest};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::time::{Millis, from_millis};
use crate::model::topic_settings::Policy;
use crate::model::transaction::Isolation;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

/// An offset and its record's timestamp.
type Listed = (i64, Millis);

const NOT_FOUND: Listed = (-1, -1);

/// The first version that can ask for it.
const LATEST_TIMESTAMP_FROM: i16 = 7;

const ONLY_COMPACTED: Policy = Policy { compacts: true, deletes: false };

pub(in crate::serve::kafka) async fn list(
    call: &mut Call<'_>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let (mut response, isolation) =
        (ListOffsetsResponse::default(), isolation_of(request.isolation));
    for ListOffsetsTopic { name, partitions: wanted } in
        merged(request.topics, |it| (&it.name, &mut it.partitions))
    {
        let (topic, mut partitions) = (offsets_of(call.service, &name).await, Vec::new());
        for ListOffsetsPartition { partition, timestamp, leader_epoch } in
            without_repeats(wanted, |it| it.partition)
        {
            let log = Log { service: call.service, topic: &name, partition, isolation };
            let offsets = offsets_in(&topic, partition, leader_epoch);
            let listed = match timestamp {
                LATEST_TIMESTAMP if call.header.version < LATEST_TIMESTAMP_FROM => {
                    Err(Code::UnsupportedVersion)
                }
                _ => async { log.list(timestamp, offsets?).await }.await,
            };
            let (error, (offset, timestamp)) = (number(&listed), listed.unwrap_or(NOT_FOUND));
            let leader_epoch = if offset < 0 { -1 } else { LEADER_EPOCH };
            partitions.push(ListedOffset { partition, error, timestamp, offset, leader_epoch });
        }
        response.topics.push(ListedTopic { name, partitions });
    }
    response
}

struct Log<'a> {
    service: &'a Service,
    topic: &'a Name,
    partition: u32,
    isolation: Isolation,
}

impl Log<'_> {
    async fn list(&self, time: Millis, offsets: PartitionOffsets) -> Result<Listed, Code> {
        let found = match time {
            EARLIEST => return Ok((offsets.bounds.earliest as i64, -1)),
            LATEST => return Ok((offsets.end_for(self.isolation) as i64, -1)),
            LATEST_TIMESTAMP => self.latest_record().await,
            0.. => self.first_record_from(time).await,
            _ => return Err(Code::UnsupportedVersion),
        };
        let is_readable = |found: &Listed| (found.0 as u64) < offsets.end_for(self.isolation);
        Ok(found.map_err(|error| Code::of(&error))?.filter(is_readable).unwrap_or(NOT_FOUND))
    }

    async fn first_record_from(&self, time: Millis) -> Result<Option<Listed>, Error> {
        let Self { service, topic, partition, .. } = *self;
        let position = Position::Time(from_millis(time));
        loop {
            let locate = |reply| TopicRequest::Locate(position, Some(partition), reply);
            let offset = service.client.ask_topic(topic, locate).await?[0];
            let size = ReadSize::records(1);
            let read = service.ask_topic(topic, |reply| ClientRequest::Read {
                partition,
                offset,
                size,
                isolation: Isolation::Uncommitted,
                reply,
            });
            let read = match read.await {
                // It was evicted just now.
                Err(Error::OffsetOutOfRange { .. }) => continue,
                read => read?,
            };
            let marker = read.entries.first().filter(|it| it.offsets.start == offset);
            let marker = marker.and_then(|it| Some((offset as i64, it.ended_at?)));
            let record = read.runs.first();
            let record =
                record.and_then(|it| Some((it.offset() as i64, it.parts().next()?.timestamp?)));
            let found = marker.or(record);
            return Ok(found.filter(|found| found.1 >= time));
        }
    }

    /// The log can only say whether it has a record from some time on, so this bisects the times.
    async fn latest_record(&self) -> Result<Option<Listed>, Error> {
        let (mut latest, mut times) = (None, 0..=Millis::MAX);
        while !times.is_empty() {
            let middle = times.start().midpoint(*times.end());
            let Some(found) = self.first_record_from(middle).await? else {
                times = *times.start()..=middle - 1;
                continue;
            };
            latest = Some(found);
            let Some(later) = found.1.checked_add(1) else { break };
            times = later..=*times.end();
        }
        Ok(latest)
    }
}

/// The only epoch ends where the log does.
pub(in crate::serve::kafka) async fn end_of_epoch(
    call: &mut Call<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for EpochTopic { name, partitions } in request.topics {
        let topic = offsets_of(call.service, &name).await;
        let end = |EpochPartition { partition, leader_epoch, wanted_epoch }| {
            let bounds = offsets_in(&topic, partition, leader_epoch).map(|it| it.bounds);
            let (epoch, end) = match bounds {
                Ok(bounds) if wanted_epoch == LEADER_EPOCH => (LEADER_EPOCH, bounds.end as i64),
                _ => (-1, -1),
            };
            EpochEnd { error: number(&bounds), partition, epoch, end }
        };
        response
            .topics
            .push(EpochEnds { name, partitions: partitions.into_iter().map(end).collect() });
    }
    response
}

pub(in crate::serve::kafka) async fn delete_records(
    call: &mut Call<'_>,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let mut response = DeleteRecordsResponse::default();
    for TopicToTrim { name, partitions: wanted } in request.topics {
        let (topic, mut partitions) = (call.service.describe(&name).await, Vec::new());
        // As on Kafka: its oldest records may be live.
        let only_compacted = topic.ok().filter(|topic| {
            topic.settings.as_ref().is_some_and(|it| it.policy() == ONLY_COMPACTED)
        });
        for PartitionToTrim { partition, below } in wanted {
            let trimmed = match below {
                _ if only_compacted.as_ref().is_some_and(|it| it.partition(partition).is_ok()) => {
                    Err(Code::PolicyViolation)
                }
                LATEST.. => {
                    let below = u64::try_from(below).ok();
                    let delete = |reply| ClientRequest::DeleteRecords { partition, below, reply };
                    call.service.ask_topic(&name, delete).await.map_err(|error| Code::of(&error))
                }
                _ => Err(Code::OffsetOutOfRange),
            };
            let earliest = trimmed.map_or(-1, |earliest| earliest as i64);
            partitions.push(TrimmedPartition { partition, earliest, error: number(&trimmed) });
        }
        response.topics.push(TrimmedTopic { name, partitions });
    }
    response
}
