//! Publishing: one record, lines of JSON, or records that each have their own key and headers.

use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, ResponseError};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::query::Query;
use super::refusal::{Refusal, RouteResult};
use super::{Web, body, json, ndjson};
use crate::broker::DescribeBackend;
use crate::message::publish::{Publish, PublishBatch};
use crate::model::chunk::RecordParts;
use crate::model::idempotency::MOST_KEY_BYTES;
use crate::model::limits::{within, within_size};
use crate::model::pending::{PendingBatch, PendingRecord};
use crate::model::trace::{STATE_HEADER, TRACE_HEADER, Trace, TraceParent, TraceState};

/// Bounds the reply, which for the shortest records is several times the size of the body.
pub(super) const MOST_RECORDS: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"records": [{"value": "tea"}]}"#)]
struct BatchBody<'a> {
    #[serde(borrow)]
    records: Vec<&'a RawValue>,
}

/// What a request's headers add to each of its records.
struct RequestMarks<'a> {
    idempotency_key: Option<&'a [u8]>,
    trace: Option<Trace>,
}

pub(super) async fn records(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    let query = Query::of(&request, &["key", "partition"])?;
    let (key, partition) = (query.bytes("key"), query.number("partition")?);
    let marks = RequestMarks::of(&request)?;
    let body = body::of_publish(&web, &request, body).await?;
    let record = |value| {
        PendingRecord::new(RecordParts { key, value: Some(value), ..Default::default() }, partition)
    };
    if ndjson::is_media_type(request.content_type()) {
        let lines = ndjson::lines(&body)?;
        let records = lines.iter().map(|line| (line.number, Ok(record(line.value))));
        return publish_all(&web, &topic, marks, key, "line", records).await;
    }
    let publish =
        Publish { topic: topic.as_str().into(), record: Ok(marks.put_on(record(&body), None)) };
    let id = web.broker.send(publish).await??;
    let mut reply =
        json!({ "id": id.to_string(), "partition": id.partition(), "offset": id.offset() });
    if id.is_repeat() {
        reply["repeat"] = true.into();
    }
    Ok(HttpResponse::Created().json(reply))
}

pub(super) async fn batch(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    Query::of(&request, &[])?;
    let mut marks = RequestMarks::of(&request)?;
    // These records are whole, as in a copy of a topic, so they get no trace unless one was sent.
    marks.trace = marks.trace.filter(|_| request.headers().contains_key(TRACE_HEADER));
    let body = body::of_publish(&web, &request, body).await?;
    let BatchBody { records } = body.json()?;
    within_size("the number of records", records.len(), MOST_RECORDS)?;
    let records =
        records.into_iter().enumerate().map(|(nth, it)| (nth + 1, json::parse_record(it.get())));
    publish_all(&web, &topic, marks, None, "record", records).await
}

/// Each record comes with the number by which the client knows it, as a `unit` of the body.
async fn publish_all(
    web: &Web,
    topic: &str,
    mut marks: RequestMarks<'_>,
    shared_key: Option<&[u8]>,
    unit: &str,
    records: impl ExactSizeIterator<Item = (usize, Result<PendingRecord, Refusal>)>,
) -> RouteResult {
    // Every record gets a copy of the keys, which would otherwise multiply a small request.
    let key_bytes: usize =
        [shared_key, marks.idempotency_key].into_iter().flatten().map(<[u8]>::len).sum();
    within_size(
        "the repeated key's size in bytes",
        key_bytes.saturating_mul(records.len()),
        web.body_bytes,
    )?;
    // So would the trace's state, but no request may fail for its trace.
    if let Some(Trace { state, .. }) = &mut marks.trace {
        *state = state.as_ref().and_then(|it| it.cut_to(web.body_bytes / records.len().max(1)));
    }
    let (limits, mut batch) =
        (web.broker.send(DescribeBackend).await??.limits, PendingBatch::default());
    for (nth, (number, record)) in (1..).zip(records) {
        let added = record.and_then(|record| {
            let record = marks.put_on(record, Some(nth));
            limits.check_record(&record.parts())?;
            Ok(batch.push(record.parts(), record.options.partition)?)
        });
        added.map_err(|it| {
            Refusal::new(it.status_code(), format!("{unit} {number}: {it}; nothing was published"))
        })?;
    }
    let ids = web.broker.send(PublishBatch { topic: topic.into(), batch: Ok(batch) }).await??;
    let mut reply = json!({ "ids": Vec::from_iter(ids.iter().map(ToString::to_string)) });
    let repeats = Vec::from_iter((0..ids.len()).filter(|&nth| ids[nth].is_repeat()));
    if !repeats.is_empty() {
        reply["repeats"] = repeats.into();
    }
    Ok(HttpResponse::Created().json(reply))
}

impl<'a> RequestMarks<'a> {
    fn of(request: &'a HttpRequest) -> Result<Self, Refusal> {
        Ok(Self { idempotency_key: idempotency_key(request)?, trace: trace(request) })
    }

    /// `nth` is its place, if the request has several. What a record has of its own stays.
    fn put_on(&self, mut record: PendingRecord, nth: Option<usize>) -> PendingRecord {
        if let Some(key) =
            self.idempotency_key.filter(|_| record.parts().idempotency_key().is_none())
        {
            let suffix = nth.map(|nth| format!("/{nth}")).unwrap_or_default();
            record.options.set_idempotency_key(&[key, suffix.as_bytes()].concat());
        }
        if let Some(trace) = &self.trace {
            for (name, value) in trace.headers_for(record.parts().headers) {
                record.options.add_header(name, value);
            }
        }
        record
    }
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
fn trace(request: &HttpRequest) -> Option<Trace> {
    match (Trace::current(), sent_trace(request)) {
        (Some(ours), Some(sent)) if ours.parent.is_in_trace_of(&sent.parent) => {
            Some(Trace { parent: ours.parent, state: ours.state.or(sent.state) })
        }
        (ours, sent) => sent.or(ours),
    }
}

fn sent_trace(request: &HttpRequest) -> Option<Trace> {
    let values = |name| request.headers().get_all(name).map(|value| value.as_bytes());
    let mut parents = values(TRACE_HEADER);
    let parent = TraceParent::parse(parents.next().filter(|_| parents.next().is_none())?)?;
    Some(Trace { parent, state: TraceState::parse(values(STATE_HEADER)) })
}
