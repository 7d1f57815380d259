//! Reading for clients. A fetch looks at what is there, and if that is too little, waits for an
//! append and looks again. Records are encoded only once it has enough.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::fetched_batches::FetchedBatches;
use super::metadata::id_of_incarnation;
use super::{Call, isolation_of, merged, offsets_in, offsets_of};
use crate::backend::{ClientRead, ClientRequest, PartitionOffsets, TopicOffsets};
use crate::model::Name;
use crate::model::chunk::{ReadSize, Run};
use crate::model::time::from_now;
use crate::model::transaction::Isolation;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::connection::ALLOWANCE;
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

/// Encoding holds the thread, so a response is no larger than this, whatever is asked.
const MOST_BYTES: usize = 4 << 20;

/// From this version on, topics are named by their ids.
const BY_ID: i16 = 13;

/// What one look found in one partition.
struct Found {
    offsets: Option<PartitionOffsets>,
    /// `None` if it was not read, being at its end or beyond the response's size.
    read: Result<Option<ClientRead>, Code>,
}

pub(in crate::serve::kafka) async fn fetch(
    call: &mut Call<'_>,
    mut request: FetchRequest,
) -> FetchResponse {
    if request.session != 0 {
        return FetchResponse { error: Code::FetchSessionNotFound as i16, ..Default::default() };
    }
    let (service, is_by_id) = (call.service, call.header.version >= BY_ID);
    if is_by_id {
        let ids = Vec::from_iter(request.topics.iter().map(|topic| topic.id));
        for (topic, name) in
            request.topics.iter_mut().zip(service.topic_ids.names(service, &ids).await)
        {
            // No topic has such a name, and no other id gives it.
            topic.name = name.unwrap_or_else(|| format!("\0{}", topic.id).into());
        }
    }
    request.topics = merged(request.topics, |it| (&it.name, &mut it.partitions));
    let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let deadline = from_now(wait.min(service.settings.idle_timeout));
    loop {
        // Responses shrink as clients who do not read use up the room.
        let room = ALLOWANCE / 2 + service.response_room.free() / 8;
        let most_bytes = (request.max_bytes.max(1) as usize).min(MOST_BYTES).min(room);
        let (found, is_enough) = look(service, &request, is_by_id, most_bytes).await;
        if is_enough || Instant::now() >= deadline {
            return encode(request, found, most_bytes);
        }
        let _ = timeout_at(deadline, appended(service, &request, found)).await;
    }
}

/// One for each partition of the request, and whether that is worth a response.
async fn look(
    service: &Service,
    request: &FetchRequest,
    is_by_id: bool,
    most_bytes: usize,
) -> (Vec<Found>, bool) {
    let (mut all, mut bytes, mut must_answer) = (Vec::new(), 0, request.min_bytes <= 0);
    let isolation = isolation_of(request.isolation);
    for FetchTopic { name, id, partitions } in &request.topics {
        let topic = find_topic(service, name, is_by_id.then_some(*id)).await;
        for wanted in partitions {
            let offsets = offsets_in(&topic, wanted.partition, wanted.leader_epoch);
            let room = most_bytes.saturating_sub(bytes);
            let read = async { read(service, name, wanted, offsets?, isolation, room).await }.await;
            if let (Ok(Some(ClientRead { runs, next, .. })), Ok(offsets)) = (&read, offsets) {
                bytes += runs.iter().map(Run::stored_size).sum::<usize>().max(1);
                // Waiting would add nothing from a partition that has more than fits.
                must_answer |= *next < offsets.end_for(isolation);
            }
            must_answer |= read.is_err();
            all.push(Found { offsets: offsets.ok(), read });
        }
    }
    let is_enough =
        must_answer || all.is_empty() || bytes >= most_bytes.min(request.min_bytes as usize);
    (all, is_enough)
}

async fn find_topic(
    service: &Service,
    name: &Name,
    id: Option<u128>,
) -> Result<TopicOffsets, Code> {
    let found = offsets_of(service, name).await;
    let Some(id) = id else { return found };
    match found {
        Ok(topic) if id_of_incarnation(topic.incarnation) == id => Ok(topic),
        Ok(_) | Err(Code::UnknownTopicOrPartition) => Err(Code::UnknownTopicId),
        Err(code) => Err(code),
    }
}

async fn read(
    service: &Service,
    topic: &Name,
    wanted: &FetchPartition,
    offsets: PartitionOffsets,
    isolation: Isolation,
    room: usize,
) -> Result<Option<ClientRead>, Code> {
    let offset = u64::try_from(wanted.offset).ok().filter(|&offset| offsets.bounds.admits(offset));
    let (partition, offset) = (wanted.partition, offset.ok_or(Code::OffsetOutOfRange)?);
    if offset >= offsets.end_for(isolation) || room == 0 {
        return Ok(None);
    }
    let size = ReadSize { records: usize::MAX, bytes: room.min(wanted.max_bytes.max(1) as usize) };
    let read = service.ask_topic(topic, |reply| ClientRequest::Read {
        partition,
        offset,
        size,
        isolation,
        reply,
    });
    read.await.map(Some).map_err(|error| Code::of(&error))
}

/// Ready when a partition has changed since it was `found`.
fn appended(
    service: &Service,
    request: &FetchRequest,
    found: Vec<Found>,
) -> impl Future<Output = ()> + use<> {
    let isolation = isolation_of(request.isolation);
    let mut ends = found.into_iter().map(|it| it.offsets.unwrap_or_default().end_for(isolation));
    let wait = |topic: &FetchTopic| {
        let seen = topic.partitions.iter().map(|it| it.partition).zip(&mut ends).collect();
        service.ask_topic(&topic.name, |reply| ClientRequest::AwaitAppend(isolation, seen, reply))
    };
    let mut waits = FuturesUnordered::from_iter(request.topics.iter().map(wait));
    async move {
        // If too many wait already, this one sits out its time and does not spin.
        if waits.next().await.is_some_and(|woken| woken.is_err_and(|it| it.is_transient())) {
            std::future::pending().await
        }
    }
}

fn encode(request: FetchRequest, found: Vec<Found>, most_bytes: usize) -> FetchResponse {
    let is_stable = isolation_of(request.isolation) == Isolation::Stable;
    let (mut found, mut bytes) = (found.into_iter(), 0);
    let mut partition = |(wanted, Found { offsets, read }): (FetchPartition, Found)| {
        let (partition, error) = (wanted.partition, number(&read));
        let (Some(PartitionOffsets { bounds, stable_end }), Ok(read)) = (offsets, read) else {
            let records = Some(Bytes::new());
            return FetchedPartition {
                partition,
                error,
                end: -1,
                stable_end: -1,
                records,
                ..Default::default()
            };
        };
        let room = most_bytes.saturating_sub(bytes).min(wanted.max_bytes.max(0) as usize);
        let batches =
            read.as_ref().map(|it| FetchedBatches::of(it, wanted.offset as u64, room, bytes == 0));
        let FetchedBatches { packed, aborted } = batches.unwrap_or_default();
        bytes += packed.len();
        // An append may have come between the two looks.
        let reached = read.map_or(0, |it| it.next);
        FetchedPartition {
            partition,
            end: bounds.end.max(reached) as i64,
            stable_end: stable_end.max(if is_stable { reached } else { 0 }) as i64,
            earliest: bounds.earliest as i64,
            aborted: is_stable.then_some(aborted),
            records: Some(packed.into()),
            ..Default::default()
        }
    };
    let topic = |FetchTopic { name, id, partitions }| {
        let partitions = partitions.into_iter().zip(&mut found).map(&mut partition).collect();
        FetchedTopic { name, id, partitions }
    };
    FetchResponse { topics: request.topics.into_iter().map(topic).collect(), ..Default::default() }
}
