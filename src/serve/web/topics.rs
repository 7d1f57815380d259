//! Creating, listing, describing and deleting topics.

use std::collections::BTreeMap;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::json;

use super::query::Query;
use super::refusal::{Refusal, RouteResult};
use super::{Web, body, json};
use crate::message::topic::{CreateTopic, DeleteTopic, DescribeTopic, ListTopics};
use crate::model::report::TopicInfo;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"partitions": 4}"#)]
struct TopicBody {
    partitions: u32,
    budget: Option<usize>,
    max_age_ms: Option<u64>,
    replication: Option<u32>,
    drop_oldest: Option<bool>,
    compact: Option<bool>,
    keep_forever: Option<bool>,
    #[serde(default)]
    kafka_settings: BTreeMap<String, String>,
}

impl TopicBody {
    fn spec(&self, name: &str) -> CreateTopic {
        CreateTopic {
            budget: self.budget,
            max_age: self.max_age_ms.map(Duration::from_millis),
            replication: self.replication,
            drop_oldest: self.drop_oldest.unwrap_or_default(),
            is_compacted: self.compact.unwrap_or_default(),
            keeps_forever: self.keep_forever.unwrap_or_default(),
            kafka_settings: self.kafka_settings.clone().into_iter().collect(),
            ..CreateTopic::new(name, self.partitions)
        }
    }

    /// How a topic differs from this, in what is given here and what the back end says of it.
    fn difference(&self, info: &TopicInfo) -> Option<String> {
        fn differ<T: PartialEq + ToString>(
            name: &str,
            found: Option<T>,
            given: Option<T>,
        ) -> Option<String> {
            let (found, given) = found.zip(given).filter(|(found, given)| found != given)?;
            Some(format!("{name} {}, not {}", found.to_string(), given.to_string()))
        }
        let found = info.partitions.len();
        if found != self.partitions as usize {
            return Some(format!("{found} partitions, not {}", self.partitions));
        }
        // Kafka hides all of a topic's settings or none, and drops by size only given a budget.
        let (is_shown, is_embedded) = (info.is_compacted.is_some(), info.budget.is_some());
        let age = info.max_age.map_or("none".into(), |age| age.as_millis().to_string());
        let drops = self.drop_oldest.filter(|_| is_embedded || self.budget.is_some());
        differ("budget", info.budget, self.budget)
            .or(differ(
                "max_age_ms",
                is_shown.then_some(age),
                self.max_age_ms.map(|it| it.to_string()),
            ))
            .or(differ(
                "keep_forever",
                is_shown.then_some(info.max_age.is_none()),
                self.keep_forever.filter(|it| *it),
            ))
            .or(differ("drop_oldest", is_shown.then_some(info.drop_oldest), drops))
            .or(differ("compact", info.is_compacted, self.compact))
            .or(differ("replication", info.replication, self.replication))
    }
}

pub(super) async fn create(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    let wanted: TopicBody = body::command(&web, &request, body).await?;
    let is_new = web.broker.send(wanted.spec(&topic)).await??;
    let info = web.broker.send(DescribeTopic::new(&*topic)).await??;
    if let Some(difference) = wanted.difference(&info).filter(|_| !is_new) {
        let reason = format!("topic {:?} exists with {difference}", *topic);
        return Err(Refusal::new(StatusCode::CONFLICT, reason));
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok(HttpResponse::build(status).json(json::topic(&info)))
}

pub(super) async fn list(web: Data<Web>) -> RouteResult {
    let topics = web.broker.send(ListTopics).await??;
    Ok(HttpResponse::Ok().json(json!({ "topics": topics })))
}

pub(super) async fn describe(web: Data<Web>, topic: Path<String>) -> RouteResult {
    let info = web.broker.send(DescribeTopic::new(&*topic)).await??;
    Ok(HttpResponse::Ok().json(json::topic(&info)))
}

pub(super) async fn delete(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
) -> RouteResult {
    // Ignoring `?partition=0` would delete far more than was meant.
    Query::of(&request, &[])?;
    web.broker.send(DeleteTopic::new(&*topic)).await??;
    Ok(HttpResponse::NoContent().finish())
}
