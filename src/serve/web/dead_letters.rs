//! Listing, redriving and purging a group's dead letters.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::groups::GroupPath;
use super::query::Query;
use super::records::DEFAULT_MAX;
use super::refusal::RouteResult;
use super::{Web, json};
use crate::broker::Broker;
use crate::dead_letter::format::DeadLetter;
use crate::dead_letter::{DeadLetterTarget, DeadLetters};
use crate::message::consumer::{PurgeDeadLetters, Redrive};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::record::Record;
use crate::model::time::from_now;

const MOST_LETTERS: usize = 1_000;

/// The oldest letters that are neither redriven nor purged.
pub(super) async fn list(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    let (topic, group) = &*names;
    let query = Query::of(&request, &["max", "dead_letter_topic"])?;
    let max = query.number("max")?.unwrap_or(DEFAULT_MAX);
    within("max", max, 1..=MOST_LETTERS)?;
    let chosen = query.text("dead_letter_topic")?.map(Name::new);
    let letters =
        DeadLetters::new(Broker::client(&web.broker), DeadLetterTarget::new(topic, group, chosen));
    let page = letters.list(ReadSize { records: max, bytes: json::PAGE_BYTES }).await?;
    let shown = Value::from_iter(page.letters.iter().filter_map(letter));
    Ok(HttpResponse::Ok().json(json!({ "dead_letters": shown, "more": page.has_more })))
}

fn letter(record: &Record) -> Option<Value> {
    let letter = DeadLetter::of(record)?;
    let mut object = json::record_with_partition(record);
    object["origin"] = letter.origin.to_string().into();
    object["attempts"] = letter.attempts.into();
    object["error"] = letter.error.into();
    if letter.is_cut {
        object["cut"] = true.into();
    }
    Some(object)
}

/// A redrive takes as long as its handlers do. One that outlasts the wait goes on unwatched.
pub(super) async fn redrive(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    Query::of(&request, &[])?;
    let broker = web.broker.clone();
    // In a task of its own, since the broker skips a request whose sender has left.
    let redrive = Redrive::new(&names.0, &names.1);
    let redriving = actix::spawn(async move { broker.send(redrive).await? });
    let finished = tokio::select! {
        finished = timeout_at(from_now(web.read_wait), redriving) => finished.ok(),
        () = web.stopping() => None,
    };
    Ok(match finished {
        Some(count) => {
            let count = count.map_err(|_| Error::Closed)??;
            HttpResponse::Ok().json(json!({ "redriven": count }))
        }
        None => HttpResponse::Accepted().json(json!({ "redriven": null })),
    })
}

pub(super) async fn purge(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    let mut purge = PurgeDeadLetters::new(&names.0, &names.1);
    if let Some(chosen) = Query::of(&request, &["dead_letter_topic"])?.text("dead_letter_topic")? {
        purge = purge.dead_letter_topic(chosen);
    }
    let count = web.broker.send(purge).await??;
    Ok(HttpResponse::Ok().json(json!({ "purged": count })))
}
