//! How the broker is doing: all that the dashboard shows, and the health check.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Data;
use serde_json::{Value, json};

use super::refusal::{Refusal, RouteResult};
use super::survey::SURVEY_TIME;
use super::{Web, json};
use crate::dead_letter::list::GroupWithLetters;
use crate::message::topic::ListTopics;
use crate::model::error::Error;
use crate::model::report::ConsumerInfo;
use crate::model::time::to_millis;

const HEALTH_TIME: Duration = Duration::from_secs(5);

/// Anyone may ask, so it does not say what is wrong.
pub(super) async fn health(web: Data<Web>) -> RouteResult {
    let is_stopping = *web.shared.is_stopping.borrow();
    match web.broker.send(ListTopics).timeout(HEALTH_TIME).await {
        Ok(Ok(_)) if !is_stopping => Ok(HttpResponse::Ok().json(json!({ "status": "ok" }))),
        _ => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is not serving")),
    }
}

pub(super) async fn overview(web: Data<Web>) -> RouteResult {
    let survey = web.shared.surveyor.survey(&web.broker, SURVEY_TIME).await?;
    // The page would otherwise show old figures as live, or say that there are no topics yet.
    let (Some(stored), None) = (&survey.stored, &survey.silence) else {
        return Err(survey.silence.unwrap_or(Error::Timeout).into());
    };
    Ok(HttpResponse::Ok().json(json!({
        "time": to_millis(survey.time),
        "read_only": web.access.is_read_only,
        "topics": stored.topics.iter().map(json::topic).collect::<Value>(),
        "groups": stored.groups.iter().map(group).collect::<Value>(),
        "consumers": survey.consumers.iter().map(consumer).collect::<Value>(),
    })))
}

fn group(group: &GroupWithLetters) -> Value {
    let mut object = json::group(&group.info);
    object["dead_letters"] = group.dead_letters.into();
    object["dead_letter_topic"] = group.dead_letter_topic.clone().into();
    object
}

fn consumer(info: &ConsumerInfo) -> Value {
    json!({
        "name": info.name,
        "topic": info.topic,
        "group": info.group,
        "paused": info.is_paused,
        "stalled": info.is_stalled,
        "waiting_for": info.waiting_for.map(|wait| wait.to_string()),
        "handled": info.handled,
        "retries": info.retries,
        "last_error": info.last_error,
    })
}
