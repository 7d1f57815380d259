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

use super::event_id::{EventId, Landmark};
use super::query::{self, Query};
use super::refusal::{Answer, Refusal};
use super::{Place, Web, json};
use crate::message::read::Fetch;
use crate::message::topic::DescribeTopic;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::report::TopicInfo;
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
    let malformed = || Refusal::bad_request("the last event id is not one that partix sends");
    let last_id = last_id.map(|id| EventId::parse(id).ok_or_else(malformed)).transpose()?;

    let (feed, reset) = Feed::open(web, &topic, from, last_id).await?;
    let first = match reset {
        Some(reason) => feed.event(Some("reset"), &json!({ "reason": reason })),
        // A client that is cut off before its first record has an id to resume from, too.
        None => format!("id: {}\n\n", feed.id()),
    };
    let rest = stream::unfold(feed, |mut feed| async { Some((feed.next().await?, feed)) });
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
struct Feed {
    web: Data<Web>,
    records: RecordStream,
    log: String,
    landmark: Option<Landmark>,
    _place: Place,
}

impl Feed {
    /// Also says why, if it starts over instead of going on from `last_id`.
    async fn open(
        web: Data<Web>,
        topic: &str,
        from: Position,
        last_id: Option<EventId<'_>>,
    ) -> Result<(Self, Option<&'static str>), Error> {
        let place = web.take_place()?;
        let info = web.broker.send(DescribeTopic::new(topic)).await??;
        let is_embedded = info.budget.is_some();
        let log = if is_embedded { format!("{:x}", web.shared.epoch) } else { DURABLE.into() };
        let open = |position| RecordStream::open(&web.broker, topic, position);
        let start_over = async |reason| open(Position::Earliest).await.map(|it| (it, Some(reason)));
        let (records, reset) = match last_id {
            None => (open(from).await?, None),
            Some(id) if id.log != log => start_over("the id is from before a restart").await?,
            Some(id) => match resume(&web, topic, id).await? {
                Some(records) => (records, None),
                None => start_over("the id is from an earlier topic of this name").await?,
            },
        };
        let landmark = if is_embedded { newest_landmark(&web, &info).await? } else { None };
        Ok((Self { web, records, log, landmark, _place: place }, reset))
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
                self.landmark = (self.log != DURABLE).then(|| Landmark::of(&record));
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
        EventId {
            log: &self.log,
            offsets: self.records.offsets().to_vec(),
            landmark: self.landmark,
        }
    }
}

/// `None` if the topic is not the one that the id came from.
async fn resume(web: &Web, topic: &str, id: EventId<'_>) -> Result<Option<RecordStream>, Error> {
    let records = match RecordStream::resume(&web.broker, topic, id.offsets).await {
        Err(Error::Invalid { .. } | Error::OffsetOutOfRange { .. }) => return Ok(None),
        records => records?,
    };
    let Some(landmark) = id.landmark else { return Ok(Some(records)) };
    let fetch = Fetch::new(topic, landmark.partition, landmark.offset, 1);
    let is_same = match web.broker.send(fetch).await? {
        // An evicted landmark proves nothing.
        Err(Error::OffsetOutOfRange { offset, earliest, .. }) => offset < earliest,
        found => found?.iter().next().map(Landmark::of) == Some(landmark),
    };
    Ok(is_same.then_some(records))
}

async fn newest_landmark(web: &Web, topic: &TopicInfo) -> Result<Option<Landmark>, Error> {
    let Some(held) = topic.partitions.iter().find(|it| it.end > it.earliest) else {
        return Ok(None);
    };
    let found = web.broker.send(Fetch::new(&topic.name, held.partition, held.end - 1, 1)).await?;
    Ok(found.ok().and_then(|records| records.iter().next().map(Landmark::of)))
}
