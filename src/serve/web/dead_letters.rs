//! Listing, redriving and purging a group's dead letters.

use std::sync::atomic::Ordering;

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::groups::GroupPath;
use super::query::Query;
use super::records::DEFAULT_MAX;
use super::refusal::{Refusal, RouteResult};
use super::{Web, body, bookmark, json};
use crate::dead_letter::format::DeadLetter;
use crate::message::dead_letter::{
    LetterChoice, ListDeadLetters, PurgeDeadLetters, Redrive, RedriveReport, RedriveStop,
};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::time::from_now;

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"only": ["p0:4"]}"#)]
struct ChoiceBody {
    log: Option<String>,
    #[serde(default, deserialize_with = "json::present")]
    only: Option<Vec<String>>,
    #[serde(default, deserialize_with = "json::present")]
    through: Option<Vec<String>>,
}

impl ChoiceBody {
    fn into_choice(self) -> Result<LetterChoice, Refusal> {
        let is_through = self.through.is_some();
        let ids = match (self.only, self.through) {
            (Some(_), Some(_)) => {
                return Err(Refusal::bad_request("give `only` or `through`, not both"));
            }
            (None, None) if self.log.is_some() => {
                return Err(Refusal::bad_request("give `only` or `through` with `log`"));
            }
            (only, through) => only.or(through),
        };
        let ids = ids
            .map(|ids| ids.iter().map(|id| id.parse()).collect::<Result<_, Error>>())
            .transpose()?;
        let incarnation = self.log.as_deref().map(bookmark::parse_log).transpose()?;
        Ok(LetterChoice { ids, is_through, incarnation })
    }
}

pub(super) async fn list(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    let query = Query::of(&request, &["max", "dead_letter_topic", "cursor"])?;
    let list = ListDeadLetters {
        max: query.number("max")?.unwrap_or(DEFAULT_MAX),
        dead_letter_topic: query.text("dead_letter_topic")?.map(Name::new),
        resume: query.text("cursor")?.map(parse_cursor).transpose()?,
        ..ListDeadLetters::new(&names.0, &names.1)
    };
    let page = web.broker.send(list).await??;
    let letters = Value::from_iter(page.letters.iter().filter_map(letter));
    let mut reply = json!({ "more": page.next.is_some() });
    reply["dead_letters"] = letters;
    if !page.letters.is_empty() {
        reply["log"] = bookmark::log(page.incarnation).into();
        reply["dead_letter_topic"] = page.dead_letter_topic.into();
    }
    if let Some((incarnation, id)) = page.next.and_then(|next| next.resume) {
        reply["cursor"] =
            bookmark::cursor(incarnation, vec![id.partition().into(), id.offset()]).into();
    }
    Ok(HttpResponse::Ok().json(reply))
}

fn parse_cursor(cursor: &str) -> Result<(u64, MessageId), Refusal> {
    let (incarnation, numbers) = bookmark::parse_cursor(cursor)?;
    let [partition, offset] = numbers[..] else { return Err(bookmark::malformed_cursor()) };
    let partition = partition.try_into().map_err(|_| bookmark::malformed_cursor())?;
    Ok((incarnation, MessageId::new(partition, offset)))
}

pub(super) fn letter(record: &Record) -> Option<Value> {
    let letter = DeadLetter::of(record)?;
    let mut object = json::record_with_partition(record);
    object["id"] = record.id().to_string().into();
    object["origin"] = letter.origin.to_string().into();
    object["attempts"] = letter.attempts.into();
    object["error"] = letter.error.into();
    if letter.is_cut {
        object["cut"] = true.into();
    }
    if let Some(name) = letter.timer {
        object["timer"] = name.into();
    }
    if let Some(incarnation) = letter.incarnation {
        object["origin_log"] = bookmark::log(incarnation).into();
    }
    Some(object)
}

/// A redrive takes as long as its handlers do. One that outlasts the wait goes on unwatched.
pub(super) async fn redrive(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    Query::of(&request, &[])?;
    let chosen: Option<ChoiceBody> = body::optional_command(&web, &request, body).await?;
    let choice = chosen.unwrap_or_default().into_choice()?;
    let (broker, redrive) =
        (web.broker.clone(), Redrive { choice, ..Redrive::new(&names.0, &names.1) });
    // In a task of its own, since the broker skips a request whose sender has left.
    let redriving = actix::spawn(async move { broker.send(redrive).await? });
    let finished = tokio::select! {
        finished = timeout_at(from_now(web.read_wait), redriving) => finished.ok(),
        () = web.stopping() => None,
    };
    let Some(report) = finished else {
        return Ok(HttpResponse::Accepted().json(json!({ "redriven": null })));
    };
    let RedriveReport { handled, failed_again, stopped_by } =
        report.map_err(|_| Error::Closed)??;
    let mut reply = json!({
        "redriven": handled + failed_again,
        "handled": handled,
        "failed_again": failed_again,
    });
    if let Some(cause) = stopped_by {
        reply["stopped_by"] = match cause {
            RedriveStop::Purge => "purge".into(),
            RedriveStop::Shutdown => "shutdown".into(),
        };
    }
    Ok(HttpResponse::Ok().json(reply))
}

pub(super) async fn purge(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    let query = Query::of(&request, &["dead_letter_topic"])?;
    let chosen: Option<ChoiceBody> = body::optional_command(&web, &request, body).await?;
    let purge = PurgeDeadLetters {
        dead_letter_topic: query.text("dead_letter_topic")?.map(Name::new),
        choice: chosen.unwrap_or_default().into_choice()?,
        ..PurgeDeadLetters::new(&names.0, &names.1)
    };
    let has_stopped_redrive = purge.has_stopped_redrive.clone();
    let mut reply = json!({ "purged": web.broker.send(purge).await?? });
    if has_stopped_redrive.load(Ordering::Relaxed) {
        reply["stopped_redrive"] = true.into();
    }
    Ok(HttpResponse::Ok().json(reply))
}
