//! Reading for clients. A fetch looks at what is there, and if that is too little, waits for an
//! append and looks again. Records are encoded only once it has enough.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::{Call, bounds_in, merged};
use crate::backend::{ClientRead, ClientRequest};
use crate::model::Name;
use crate::model::chunk::{ReadSize, Run};
use crate::model::position::Bounds;
use crate::model::time::from_now;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::connection::ALLOWANCE;
use crate::serve::kafka::service::Service;
use crate::wire::batch_writer::BatchWriter;
use crate::wire::messages::*;

/// Encoding holds the thread, so a response is no larger than this, whatever is asked.
const MOST_BYTES: usize = 4 << 20;

/// What one look found in one partition.
struct Found {
    bounds: Option<Bounds>,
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
    request.topics = merged(request.topics, |it| (&it.name, &mut it.partitions));
    let service = call.service;
    let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let deadline = from_now(wait.min(service.settings.idle_timeout));
    loop {
        // Responses shrink as clients who do not read use up the room.
        let room = ALLOWANCE / 2 + service.response_room.free() / 8;
        let most_bytes = (request.max_bytes.max(1) as usize).min(MOST_BYTES).min(room);
        let (found, is_enough) = look(service, &request, most_bytes).await;
        if is_enough || Instant::now() >= deadline {
            return encode(request, found, most_bytes);
        }
        let _ = timeout_at(deadline, appended(service, &request, found)).await;
    }
}

/// One for each partition of the request, and whether that is worth a response.
async fn look(service: &Service, request: &FetchRequest, most_bytes: usize) -> (Vec<Found>, bool) {
    let (mut all, mut bytes, mut must_answer) = (Vec::new(), 0, request.min_bytes <= 0);
    for FetchTopic { name, partitions, .. } in &request.topics {
        let topic = service.describe(name).await;
        for wanted in partitions {
            let (bounds, room) =
                (bounds_in(&topic, wanted.partition), most_bytes.saturating_sub(bytes));
            let read = async { read(service, name, wanted, bounds?, room).await }.await;
            if let (Ok(Some(ClientRead { runs, next })), Ok(bounds)) = (&read, bounds) {
                bytes += runs.iter().map(Run::stored_size).sum::<usize>().max(1);
                // Waiting would add nothing from a partition that has more than fits.
                must_answer |= *next < bounds.end;
            }
            must_answer |= read.is_err();
            all.push(Found { bounds: bounds.ok(), read });
        }
    }
    let is_enough =
        must_answer || all.is_empty() || bytes >= most_bytes.min(request.min_bytes as usize);
    (all, is_enough)
}

async fn read(
    service: &Service,
    topic: &Name,
    wanted: &FetchPartition,
    bounds: Bounds,
    room: usize,
) -> Result<Option<ClientRead>, Code> {
    let offset = u64::try_from(wanted.offset).ok().filter(|&offset| bounds.admits(offset));
    let (partition, offset) = (wanted.partition, offset.ok_or(Code::OffsetOutOfRange)?);
    if offset == bounds.end || room == 0 {
        return Ok(None);
    }
    let size = ReadSize { records: usize::MAX, bytes: room.min(wanted.max_bytes.max(1) as usize) };
    let read =
        service.ask_topic(topic, |reply| ClientRequest::Read { partition, offset, size, reply });
    read.await.map(Some).map_err(|error| Code::of(&error))
}

/// Ready when a partition has changed since it was `found`.
fn appended(
    service: &Service,
    request: &FetchRequest,
    found: Vec<Found>,
) -> impl Future<Output = ()> + use<> {
    let mut ends = found.into_iter().map(|it| it.bounds.unwrap_or_default().end);
    let wait = |topic: &FetchTopic| {
        let seen = topic.partitions.iter().map(|it| it.partition).zip(&mut ends).collect();
        service.ask_topic(&topic.name, |reply| ClientRequest::AwaitAppend(seen, reply))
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
    let (mut found, mut bytes) = (found.into_iter(), 0);
    let mut partition = |(wanted, Found { bounds, read }): (FetchPartition, Found)| {
        let (error, read) = (number(&read), read.ok().flatten());
        // An append may have come between the two looks.
        let end = bounds.map_or(-1, |it| it.end.max(read.as_ref().map_or(0, |it| it.next)) as i64);
        let room = most_bytes.saturating_sub(bytes).min(wanted.max_bytes.max(0) as usize);
        let batch = read.and_then(|read| to_batch(wanted.offset as u64, &read, room, bytes == 0));
        bytes += batch.as_ref().map_or(0, Vec::len);
        FetchedPartition {
            partition: wanted.partition,
            error,
            end,
            stable_end: end,
            earliest: bounds.map_or(-1, |it| it.earliest as i64),
            aborted: Some(Vec::new()),
            records: Some(Bytes::from(batch.unwrap_or_default())),
            ..Default::default()
        }
    };
    let topic = |FetchTopic { name, id, partitions }| {
        let partitions = partitions.into_iter().zip(&mut found).map(&mut partition).collect();
        FetchedTopic { name, id, partitions }
    };
    FetchResponse { topics: request.topics.into_iter().map(topic).collect(), ..Default::default() }
}

/// The response's first record goes in whatever its size, so that no record can block a reader.
fn to_batch(from: u64, read: &ClientRead, room: usize, is_first: bool) -> Option<Vec<u8>> {
    let Some(first) = read.runs.first().map(Run::offset) else {
        let hole = BatchWriter::new(from, 0);
        let end = read.next.min(hole.reach().end);
        return (end > from).then(|| hole.finish(end));
    };
    let expected = read.runs.iter().map(Run::stored_size).sum::<usize>();
    let (mut batch, mut end) = (BatchWriter::new(first, expected.min(room)), first);
    'runs: for run in &read.runs {
        for (offset, record) in (run.offset()..batch.reach().end).zip(run.parts()) {
            let room = if is_first && batch.is_empty() { usize::MAX } else { room };
            if !batch.try_push(offset, record, room) {
                break 'runs;
            }
            end = offset + 1;
        }
    }
    (!batch.is_empty()).then(|| batch.finish(end))
}
