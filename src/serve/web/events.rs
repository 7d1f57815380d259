//! A topic as server-sent events.

use std::convert::Infallible;

use actix_web::http::Version;
use actix_web::http::header::ContentEncoding;
use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::event_id::EventId;
use super::query::{self, Query};
use super::refusal::{Refusal, RouteResult};
use super::{StreamPermit, Web, json};

use crate::model::error::Error;
use crate::model::position::Position;

use crate::model::time::from_now;
use crate::stream::{RecordStream, StreamItem};

/// Browsers may hold ids from a Kafka topic that do not name its incarnation.
const ANY_LOG: &str = "durable";

const ANOTHER_LOG: &str =
    "the id is from before a restart, or from an earlier topic of this name or shape";

pub(super) async fn follow(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
) -> RouteResult {
    let query = Query::of(&request, &["from", "last_event_id"])?;
    let from = query.text("from")?.map_or(Ok(Position::Latest), query::position)?;
    // A browser reconnects to the URL it began with, so the header is the newer of the two.
    let header = request.headers().get("last-event-id").map(|id| id.as_bytes());
    let last_id = header.or(query.bytes("last_event_id")).filter(|id| !id.is_empty());
    let malformed = || Refusal::bad_request("the last event id is not one that partix sends");
    let last_id = last_id.map(|id| EventId::parse(id).ok_or_else(malformed)).transpose()?;

    let (events, reset) = EventStream::open(web, &topic, from, last_id).await?;
    let first = match reset {
        Some(reason) => events.event(Some("reset"), &json!({ "reason": reason })),
        // A client that is cut off before its first record has an id to resume from, too.
        None => format!("id: {}\n\n", events.id()),
    };
    let rest = stream::unfold(events, |mut events| async { Some((events.next().await?, events)) });
    let events = stream::iter([first]).chain(rest).map(|it| Ok::<_, Infallible>(Bytes::from(it)));
    let mut response = HttpResponse::Ok()
        .content_type("text/event-stream")
        // Both keep what lies between from holding events back: compression, and nginx.
        .insert_header(ContentEncoding::Identity)
        .insert_header(("x-accel-buffering", "no"))
        .force_close()
        .streaming(events);
    // actix-web would send chunks to a client that does not know them.
    response.head_mut().no_chunking(request.version() < Version::HTTP_11);
    Ok(response)
}

/// Reads only when the connection has room, so a slow client costs nothing but its place.
struct EventStream {
    web: Data<Web>,
    records: RecordStream,
    log: String,

    _permit: StreamPermit,
}

impl EventStream {
    /// Also says why, if it starts over instead of going on from `last_id`.
    async fn open(
        web: Data<Web>,
        topic: &str,
        from: Position,
        last_id: Option<EventId<'_>>,
    ) -> Result<(Self, Option<&'static str>), Error> {
        let permit = web.take_permit()?;
        let open = |position| RecordStream::open(&web.broker, topic, position);
        let (records, reset) = match last_id {
            None => (open(from).await?, None),
            Some(id) => match resume(&web, topic, id).await? {
                Some(records) => (records, None),
                None => (open(Position::Earliest).await?, Some(ANOTHER_LOG)),
            },
        };
        Ok((Self { web, log: log_of(&records), records, _permit: permit }, reset))
    }

    async fn next(&mut self) -> Option<String> {
        let item = tokio::select! {
            biased;
            () = self.web.stopping() => return None,
            item = self.records.next() => item?,
            () = sleep_until(from_now(self.web.heartbeat)) => return Some(": heartbeat\n\n".into()),
        };
        Some(match item {
            Ok(StreamItem::Record(record)) => {
                self.event(None, &json::record_with_partition(&record))
            }
            Ok(StreamItem::Gap { partition, offsets }) => {
                let gap =
                    json!({ "partition": partition, "from": offsets.start, "to": offsets.end });
                self.event(Some("gap"), &gap)
            }
            Err(error) => self.event(Some("end"), &json!({ "error": error.to_string() })),
        })
    }

    /// Compact JSON has no line break, so no record can forge a field or an event.
    fn event(&self, name: Option<&str>, data: &Value) -> String {
        let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
        format!("{name}id: {}\ndata: {data}\n\n", self.id())
    }

    fn id(&self) -> EventId<'_> {
        EventId { log: &self.log, offsets: self.records.offsets().to_vec() }
    }
}

/// `None` if the topic is not the one that the id came from.
async fn resume(web: &Web, topic: &str, id: EventId<'_>) -> Result<Option<RecordStream>, Error> {
    match RecordStream::resume(&web.broker, topic, id.offsets).await {
        Err(Error::Invalid { .. } | Error::OffsetOutOfRange { .. }) => Ok(None),
        records => {
            Ok(Some(records?).filter(|records| [&log_of(records), ANY_LOG].contains(&id.log)))
        }
    }
}

fn log_of(records: &RecordStream) -> String {
    format!("{:x}", records.incarnation())
}
