//! A topic as server-sent events.
//!
//! An id is `<log>:<offset>,<offset>,…`: the next offset of every partition, after a word that
//! says which log they count in. So the server remembers nothing about a client that has left.

use std::convert::Infallible;
use std::fmt::Write;

use actix_web::http::header::ContentEncoding;
use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::query::{self, Query};
use super::refusal::{Answer, Refusal};
use super::{Place, Web, json};
use crate::message::topic::DescribeTopic;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::time::from_now;
use crate::stream::{RecordStream, StreamItem};

/// The log of a back end whose offsets outlive the process.
const DURABLE: &str = "durable";

pub(super) async fn follow(web: Data<Web>, topic: Path<String>, request: HttpRequest) -> Answer {
    let query = Query::of(&request, &["from", "last_event_id"])?;
    let from = query.text("from")?.map_or(Ok(Position::Latest), query::position)?;
    // A browser reconnects to the URL it began with, so the header is the newer of the two.
    let header = request.headers().get("last-event-id").map(|id| id.as_bytes());
    let last_id = header.or(query.bytes("last_event_id")).filter(|id| !id.is_empty());
    let last_id = last_id.map(parse_id).transpose()?;

    let place = web.take_place()?;
    let is_embedded = web.broker.send(DescribeTopic::new(&*topic)).await??.budget.is_some();
    let log = if is_embedded { format!("{:x}", web.shared.epoch) } else { DURABLE.into() };
    let open = |position| RecordStream::open(&web.broker, &*topic, position);
    let (records, reset) = match last_id {
        None => (open(from).await?, None),
        Some((theirs, _)) if theirs != log => {
            (open(Position::Earliest).await?, Some("the id is from before a restart"))
        }
        Some((_, offsets)) => match RecordStream::resume(&web.broker, &*topic, offsets).await {
            Err(Error::Invalid { .. } | Error::OffsetOutOfRange { .. }) => (
                open(Position::Earliest).await?,
                Some("the id is from an earlier topic of this name"),
            ),
            resumed => (resumed?, None),
        },
    };

    let feed = Feed { web, records, log, _place: place };
    let first = match reset {
        Some(reason) => feed.event(Some("reset"), &json!({ "reason": reason })),
        // A client that is cut off before its first record has an id to resume from, too.
        None => format!("{}\n", feed.id_line()),
    };
    let rest = stream::unfold(feed, |mut feed| async { Some((feed.next().await?, feed)) });
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        // Both keep what lies between from holding events back: compression, and nginx.
        .insert_header(ContentEncoding::Identity)
        .insert_header(("x-accel-buffering", "no"))
        .force_close()
        .streaming(
            stream::iter([first]).chain(rest).map(|it| Ok::<_, Infallible>(Bytes::from(it))),
        ))
}

fn parse_id(id: &[u8]) -> Result<(&str, Vec<u64>), Refusal> {
    let parts = std::str::from_utf8(id).ok().and_then(|id| id.split_once(':'));
    let parsed = parts.and_then(|(log, offsets)| {
        Some((log, offsets.split(',').map(|offset| offset.parse().ok()).collect::<Option<_>>()?))
    });
    parsed.ok_or_else(|| Refusal::bad_request("the last event id is not one that partix sends"))
}

/// Reads only when the connection has room, so a slow client costs nothing but its place.
struct Feed {
    web: Data<Web>,
    records: RecordStream,
    log: String,
    _place: Place,
}

impl Feed {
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
        format!("{name}{}data: {data}\n\n", self.id_line())
    }

    fn id_line(&self) -> String {
        let mut line = format!("id: {}", self.log);
        for (partition, offset) in self.records.offsets().iter().enumerate() {
            let _ = write!(line, "{}{offset}", if partition == 0 { ':' } else { ',' });
        }
        line + "\n"
    }
}
