//! Publishing records, and reading a page of them.

use std::time::Duration;

use actix::{Handler, Message};
use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, ResponseError};
use serde_json::json;

use super::ndjson::{self, NdjsonLine};
use super::query::{self, Query};
use super::refusal::{Refusal, RouteResult};
use super::{Web, body, json};
use crate::broker::Broker;
use crate::message::publish::{Publish, PublishBatch};
use crate::message::read::{Fetch, Locate, ReadOptions};
use crate::model::chunk::ReadSize;
use crate::model::error::{Error, Measured};
use crate::model::idempotency::MOST_KEY_BYTES;
use crate::model::limits::{within, within_size};
use crate::model::payload::NewRecord;
use crate::model::position::Position;
use crate::model::record::Records;
use crate::model::trace::{TRACE_HEADER, TraceParent};

pub(super) const DEFAULT_MAX: usize = 100;

pub(super) async fn publish(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    let query = Query::of(&request, &["key", "partition"])?;
    let (key, partition) = (query.bytes("key"), query.number("partition")?);
    let (once, trace) = (idempotency_key(&request)?, trace(&request));
    let body = body::bytes(&request, body, web.body_bytes).await?;
    if !request.content_type().eq_ignore_ascii_case("application/x-ndjson") {
        let mut publish = Publish::new(&*topic, &body[..]);
        if let Some(key) = key {
            publish = publish.key(key);
        }
        if let Some(partition) = partition {
            publish = publish.partition(partition);
        }
        if let Some(once) = once {
            publish = publish.idempotency_key(once);
        }
        if let Some(trace) = trace {
            publish = publish.header(TRACE_HEADER, trace.as_str());
        }
        let id = web.broker.send(publish).await??;
        let id =
            json!({ "id": id.to_string(), "partition": id.partition(), "offset": id.offset() });
        return Ok(HttpResponse::Created().json(id));
    }

    let lines = ndjson::lines(&body)?;
    // Every record gets a copy of the key, which would otherwise multiply a small request.
    let key_bytes = [key, once]
        .into_iter()
        .flatten()
        .map(<[u8]>::len)
        .sum::<usize>()
        .saturating_mul(lines.len());
    within_size("the repeated key's size in bytes", key_bytes, web.body_bytes)?;
    let records = (1..).zip(&lines).map(|(nth, line): (u32, _)| {
        let record = key.into_iter().fold(NewRecord::new(line.value), NewRecord::key);
        let record = trace.iter().fold(record, |it, trace| it.header(TRACE_HEADER, trace.as_str()));
        let own = once.map(|once| [once, format!("/{nth}").as_bytes()].concat());
        own.into_iter().fold(record, NewRecord::idempotency_key)
    });
    let mut batch = PublishBatch::new(&*topic, records);
    if let Some(partition) = partition {
        batch = batch.partition(partition);
    }
    let ids = web.broker.send(batch).await?.map_err(|error| name_the_line(error, &lines))?;
    let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
    Ok(HttpResponse::Created().json(json!({ "ids": ids })))
}

/// The header's draft standard puts the key in quotes, and most clients do not.
fn idempotency_key(request: &HttpRequest) -> Result<Option<&[u8]>, Refusal> {
    let mut given = request.headers().get_all("idempotency-key").map(|value| value.as_bytes());
    let Some(key) = given.next() else { return Ok(None) };
    if given.next().is_some() {
        return Err(Refusal::bad_request("there is more than one Idempotency-Key header"));
    }
    let key = key.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(key);
    within("the Idempotency-Key's size in bytes", key.len(), 1..=MOST_KEY_BYTES)?;
    Ok(Some(key))
}

/// A span that the application has begun in the request's trace is the nearer parent.
fn trace(request: &HttpRequest) -> Option<TraceParent> {
    let mut given = request.headers().get_all(TRACE_HEADER);
    let only = given.next().filter(|_| given.next().is_none())?;
    let sent = TraceParent::parse(only.as_bytes())?;
    Some(TraceParent::current().filter(|ours| ours.is_in_trace_of(&sent)).unwrap_or(sent))
}

fn name_the_line(error: Error, lines: &[NdjsonLine]) -> Refusal {
    let at_fault = match error {
        Error::OutOfBounds { measured: Measured::Value { record }, .. } => lines.get(record),
        _ => None,
    };
    match at_fault {
        Some(NdjsonLine { number, .. }) => Refusal::new(
            error.status_code(),
            format!("line {number}: {error}; nothing was published"),
        ),
        None => error.into(),
    }
}

pub(super) async fn fetch(
    web: Data<Web>,
    path: Path<(String, String)>,
    request: HttpRequest,
) -> RouteResult {
    let (topic, partition) = (&path.0, query::number("partition", &path.1)?);
    let query = Query::of(&request, &["offset", "max", "wait_ms"])?;
    let offset = match query.number("offset")? {
        Some(offset) => offset,
        None => {
            let locate = Locate::new(topic, Position::Earliest).partition(partition);
            web.broker.send(locate).await??.first().copied().unwrap_or_default()
        }
    };
    let fetch = |size, wait| {
        let fetch = Fetch::new(topic, partition, offset, 0);
        Fetch { options: ReadOptions { size, wait, ..fetch.options }, ..fetch }
    };
    read(&web, &query, fetch).await
}

/// Sends the read that `make` builds from the query's `max` and `wait_ms`, and answers with a page.
pub(super) async fn read<M>(
    web: &Web,
    query: &Query,
    make: impl Fn(ReadSize, Duration) -> M,
) -> RouteResult
where
    M: Message<Result = Result<Records, Error>> + Send + 'static,
    Broker: Handler<M>,
{
    let size =
        ReadSize { records: query.number("max")?.unwrap_or(DEFAULT_MAX), bytes: json::PAGE_BYTES };
    let wait = query.number("wait_ms")?.unwrap_or(0);
    within("wait_ms", wait, 0..=usize::try_from(web.read_wait.as_millis()).unwrap_or(usize::MAX))?;
    let _permit = (wait > 0).then(|| web.take_permit()).transpose()?;
    let records = tokio::select! {
        records = web.broker.send(make(size, Duration::from_millis(wait as u64))) => records,
        () = web.stopping() => web.broker.send(make(size, Duration::ZERO)).await,
    };
    Ok(page(&records??))
}

fn page(records: &Records) -> HttpResponse {
    let mut page = json!({ "next": records.next_offset() });
    page["records"] = records.iter().map(json::record).collect();
    if let Some(gap) = records.gap() {
        page["gap"] = json!({ "from": gap.start, "to": gap.end });
    }
    HttpResponse::Ok().json(page)
}
