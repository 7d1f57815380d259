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

    /// How a topic differs from this in what `CreateTopic` does not compare: the partition count,
    /// and flags that are given as `false`.
    fn difference(&self, info: &TopicInfo) -> Option<String> {
        let found = info.partitions.len();
        if found != self.partitions as usize {
            return Some(format!("{found} partitions, not {}", self.partitions));
        }
        let flags = [
            ("drop_oldest", self.drop_oldest, info.drop_oldest),
            ("compact", self.compact, info.is_compacted == Some(true)),
        ];
        let unwanted = flags.into_iter().find(|&(_, given, is_on)| given == Some(false) && is_on);
        unwanted.map(|(name, ..)| format!("{name} true, not false"))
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
