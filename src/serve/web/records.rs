//! Reading and searching records.

use std::time::Duration;

use actix::{Handler, Message};
use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use serde_json::json;

use super::query::{self, Query};
use super::refusal::{Refusal, RouteResult};
use super::{Web, bookmark, json};
use crate::broker::Broker;
use crate::message::read::{Fetch, Locate, ReadOptions};
use crate::message::search::Search;
use crate::message::topic::DescribeTopic;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::position::Position;
use crate::model::record::Records;

pub(super) const DEFAULT_MAX: usize = 100;

pub(super) async fn locate(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
) -> RouteResult {
    let query = Query::of(&request, &["at"])?;
    let at = query.text("at")?.ok_or_else(|| Refusal::bad_request("give a position as ?at="))?;
    let locate = Locate::new(&*topic, query::position(at)?);
    let log = bookmark::log(web.broker.send(DescribeTopic::new(&*topic)).await??.incarnation);
    Ok(HttpResponse::Ok().json(json!({ "log": log, "offsets": web.broker.send(locate).await?? })))
}

pub(super) async fn search(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
) -> RouteResult {
    let known = ["key", "text", "partition", "before", "max", "cursor", "since"];
    let query = Query::of(&request, &known)?;
    let search = Search {
        key: query.bytes("key").map(Vec::from),
        text: query.bytes("text").map(Vec::from),
        partition: query.number("partition")?,
        before: query.number("before")?,
        max: query.number("max")?.unwrap_or(DEFAULT_MAX),
        resume: query.text("cursor")?.map(bookmark::parse_cursor).transpose()?,
        since: query.text("since")?.map(bookmark::parse_cursor).transpose()?,
        ..Search::new(&*topic)
    };
    let found = web.broker.send(search).await??;
    let cursor = found
        .next
        .and_then(|next| next.resume)
        .map(|(log, offsets)| bookmark::cursor(log, offsets));
    let mut reply = json!({ "searched": found.searched, "cursor": cursor, "log": bookmark::log(found.incarnation) });
    let held = |(partition, offset)| json!({ "partition": partition, "offset": offset });
    reply["disordered"] = found.is_disordered.into();
    reply["held_back"] = found.held_back.into_iter().map(held).collect();
    reply["records"] = found.records.iter().map(json::record_with_partition).collect();
    Ok(HttpResponse::Ok().json(reply))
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
