//! A topic as server-sent events.

use actix_web::http::header;
use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::bookmark::{self, Bookmark};
use super::query::{self, Query};
use super::refusal::{Refusal, RouteResult};
use super::streaming::stream_reply;
use super::{StreamPermit, Web, json};
use crate::message::topic::DescribeTopic;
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
    let last_id = last_id.map(|id| Bookmark::parse(id).ok_or_else(malformed)).transpose()?;

    let (events, reset) = match EventStream::open(web, &topic, from, last_id).await {
        // Any status but 200 makes an `EventSource` give up for good.
        Err(error) if error.is_transient() && accepts_events(&request) => {
            let data = json!({ "error": error.to_string() });
            return Ok(respond(
                &request,
                stream::iter([format!("retry: 1000\nevent: busy\ndata: {data}\n\n")]),
            ));
        }
        opened => opened?,
    };
    let first = match reset {
        Some(reason) => events.event(Some("reset"), &json!({ "reason": reason })),
        // A client that is cut off before its first record has an id to resume from, too.
        None => format!("id: {}\n\n", events.id()),
    };
    let rest = stream::unfold(events, |mut events| async { Some((events.next().await?, events)) });
    Ok(respond(&request, stream::iter([first]).chain(rest)))
}

fn accepts_events(request: &HttpRequest) -> bool {
    let mut accepted = request.headers().get_all(header::ACCEPT).filter_map(|it| it.to_str().ok());
    accepted.any(|types| types.contains("text/event-stream"))
}

fn respond(request: &HttpRequest, events: impl Stream<Item = String> + 'static) -> HttpResponse {
    stream_reply(request, "text/event-stream", events)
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
        last_id: Option<Bookmark<'_>>,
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

    fn id(&self) -> Bookmark<'_> {
        Bookmark { log: &self.log, offsets: self.records.offsets().to_vec() }
    }
}

/// `None` if the topic is not the one that the id came from.
async fn resume(web: &Web, topic: &str, id: Bookmark<'_>) -> Result<Option<RecordStream>, Error> {
    let (info, mut offsets) = (web.broker.send(DescribeTopic::new(topic)).await??, id.offsets);
    // All that is in partitions that were added since is new to the client.
    if id.log == bookmark::log(info.incarnation) && offsets.len() < info.partitions.len() {
        offsets.resize(info.partitions.len(), 0);
    }
    match RecordStream::resume(&web.broker, topic, offsets).await {
        Err(Error::Invalid { .. } | Error::OffsetOutOfRange { .. }) => Ok(None),
        records => {
            Ok(Some(records?).filter(|records| [&log_of(records), ANY_LOG].contains(&id.log)))
        }
    }
}

fn log_of(records: &RecordStream) -> String {
    bookmark::log(records.incarnation())
}
