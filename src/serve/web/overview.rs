//! How the broker is doing: the health check, and what the dashboard shows.

use std::cmp::Reverse;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::groups::GroupPath;
use super::query::Query;
use super::refusal::{Refusal, RouteResult};
use super::state::{self, GroupLook, GroupLooks, GroupState, cut};
use super::survey::{BACKEND_TIME, Survey};
use super::transactions::WatchedTransaction;
use super::watch::{Stored, WatchedGroup};
use super::{Web, bookmark, json, keyed};
use crate::message::topic::ListTopics;
use crate::model::error::Error;
use crate::model::report::{ConsumerInfo, CursorInfo, Failure, TopicInfo};
use crate::model::time::to_millis;

const HEALTH_TIME: Duration = Duration::from_secs(5);

/// The most topics, and the most groups, in one reply. A filter reaches the others.
const MOST_ROWS: usize = 2_000;

/// Anyone may ask, so it does not say what is wrong.
pub(super) async fn health(web: Data<Web>) -> RouteResult {
    let is_stopping = *web.shared.is_stopping.borrow();
    match web.broker.send(ListTopics).timeout(HEALTH_TIME).await {
        Ok(Ok(_)) if !is_stopping => Ok(HttpResponse::Ok().json(json!({ "status": "ok" }))),
        _ => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is not serving")),
    }
}

/// A row for each topic and group, with nothing on their partitions.
pub(super) async fn all(web: Data<Web>, request: HttpRequest) -> RouteResult {
    let filter =
        Query::of(&request, &["filter"])?.text("filter")?.unwrap_or_default().to_lowercase();
    let matches = |names: &[&str]| {
        let names = names.join(" ").to_lowercase();
        filter.split_whitespace().all(|word| names.contains(word))
    };
    let survey = web.shared.surveyor.survey(&web.broker, BACKEND_TIME).await?;
    let looks = GroupLooks::new(&survey)?;
    let stored = looks.stored;

    let groups = looks.all().filter(|it| matches(&[&it.group.info.topic, &it.group.info.group]));
    let mut groups = Vec::from_iter(groups.map(GroupRow::new));
    groups.sort_by_cached_key(|it| {
        let info = &it.group.info;
        (!it.state.is_stuck(), !it.is_in_trouble(), Reverse(info.lag()), &info.topic, &info.group)
    });
    let mut topics = Vec::from_iter(stored.topics.iter().filter(|it| matches(&[&it.name])));
    topics.sort_by_key(|it| &it.name);

    let mut reply = json!({
        "started": to_millis(web.shared.started),
        "read_only": web.access.is_read_only,
        "trouble": stored.trouble.as_ref().map(Error::to_string),
        "more_topics": topics.len().saturating_sub(MOST_ROWS),
        "more_groups": groups.len().saturating_sub(MOST_ROWS),
    });
    reply["topics"] = topics.into_iter().take(MOST_ROWS).map(topic).collect();
    reply["groups"] = groups.iter().take(MOST_ROWS).map(GroupRow::json).collect();
    reply["transactions"] = transactions(stored.transactions.iter());
    Ok(dated(reply, &survey, stored))
}

pub(super) async fn group(web: Data<Web>, names: GroupPath) -> RouteResult {
    let survey = web.shared.surveyor.survey(&web.broker, BACKEND_TIME).await?;
    let (looks, (topic, name)) = (GroupLooks::new(&survey)?, &*names);
    let Some(look) = looks.stored.group(topic, name).map(|it| looks.at(it)) else {
        let has_topic = looks.stored.topics.iter().any(|it| it.name == *topic);
        let left = looks.stored.state_left_by(topic, name).filter(|_| has_topic);
        let left = left.ok_or_else(|| Error::unknown_group(topic, name))?;
        return Ok(dated(
            json!({ "inputs": [], "state_left_in": &*left.state }),
            &survey,
            looks.stored,
        ));
    };
    let inputs = looks.inputs_of(look.group.info.built_on(), name);
    let first = inputs.first().unwrap_or(&look);
    let keyed = look.group.keyed.as_ref().map(|topics| {
        json!({
            "state_topic": &*topics.state,
            "timer_topic": &*topics.timers,
            "partitions": keyed::partition_rows(&first.group.info, look.in_first_input),
        })
    });
    let open = look.group.transactions.iter().map(|it| &looks.stored.transactions[it.nth]);

    let mut reply = input(look);
    reply["inputs"] = inputs.iter().copied().map(input).collect();
    reply["keyed"] = keyed.into();
    reply["transactions"] = transactions(open);
    Ok(dated(reply, &survey, looks.stored))
}

fn input(look: GroupLook) -> Value {
    let GroupLook { group, local, now, .. } = look;
    let leases = local.leases();
    let partition = |(cursor, still): (&CursorInfo, &Duration)| {
        let (mut row, held) = (json::cursor(cursor), leases.get(&cursor.partition));
        row["still_ms"] = (still.as_millis() as u64).into();
        row["stalled"] =
            held.and_then(|(consumer, lease)| state::stall(consumer, lease, now)).is_some().into();
        row["error"] = held.and_then(|(_, lease)| lease.failure.as_ref()).map(failure).into();
        row
    };
    let running = local.running.iter().map(|info| consumer(info, None));
    let is_back = |name| local.running.iter().any(|it| it.name == name);
    let ended = local.ended.iter().rev().filter(|it| !is_back(it.info.name.as_str())).take(10);
    let ended =
        ended.map(|it| consumer(&it.info, Some(it.error.as_deref().unwrap_or("it was stopped"))));

    let mut row = GroupRow::new(look).json();
    row["log"] = bookmark::log(group.incarnation).into();
    row["partitions"] = group.info.partitions.iter().zip(&group.still_for).map(partition).collect();
    row["consumers"] = running.chain(ended).collect();
    row
}

fn transactions<'a>(open: impl Iterator<Item = &'a WatchedTransaction>) -> Value {
    open.filter(|it| it.is_worth_showing()).take(MOST_ROWS).map(WatchedTransaction::json).collect()
}

/// Says how old the figures are, so that the page never shows old ones as live.
fn dated(mut reply: Value, survey: &Survey, stored: &Stored) -> HttpResponse {
    reply["time"] = to_millis(survey.time).into();
    reply["age_ms"] = (stored.at.elapsed().as_millis() as u64).into();
    reply["silence"] = survey.silence.as_ref().map(Error::to_string).into();
    HttpResponse::Ok().json(reply)
}

struct GroupRow<'a> {
    group: &'a WatchedGroup,
    state: GroupState,
    missed: u64,
}

impl<'a> GroupRow<'a> {
    fn new(look: GroupLook<'a>) -> Self {
        let GroupLook { group, local, .. } = look;
        // A consumer that has passed over evicted offsets is the only one that still knows of them.
        let leases = local.leases();
        let position =
            |it: &CursorInfo| leases.get(&it.partition).map_or(0, |(_, lease)| lease.position);
        let ahead = group
            .info
            .partitions
            .iter()
            .map(|it| it.next_held().saturating_sub(it.committed.max(position(it))));
        let missed = ahead.chain(local.running.iter().map(|it| it.skipped)).sum();
        Self { group, state: look.state(), missed }
    }

    fn is_in_trouble(&self) -> bool {
        self.state.is_stuck() || self.missed > 0 || self.group.letters.at_most() > 0
    }

    fn json(&self) -> Value {
        let WatchedGroup { info, letters, .. } = self.group;
        let mut row = json::group_summary(self.group, &self.state);
        row["missed"] = self.missed.into();
        row["members"] = info.members.len().into();
        row["committed"] = self.group.worked.into();
        row["dead_letters_at_most"] = (!letters.is_exact()).into();
        row["in_trouble"] = self.is_in_trouble().into();
        row
    }
}

fn topic(info: &TopicInfo) -> Value {
    let row = json!({
        "name": info.name,
        "log": bookmark::log(info.incarnation),
        "partitions": info.partitions.len(),
        "records": info.partitions.iter().map(|it| it.end.saturating_sub(it.earliest)).sum::<u64>(),
        "end": info.partitions.iter().map(|it| it.end).sum::<u64>(),
    });
    json::with_size(row, info)
}

fn failure(failure: &Failure) -> Value {
    json!({
        "offset": failure.offset,
        "timer": failure.timer.as_ref().map(|(_, name)| name),
        "time": to_millis(failure.time),
        "text": cut(&failure.error),
    })
}

fn consumer(info: &ConsumerInfo, ended: Option<&str>) -> Value {
    json!({
        "name": info.name,
        "running": info.is_running,
        "paused": info.is_paused,
        "waiting_for": info.waiting_for.map(|wait| wait.to_string()),
        "handled": info.handled,
        "retries": info.retries,
        "skipped": info.skipped,
        "ended": ended.map(cut),
    })
}
