//! Creating, listing, describing and deleting topics.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::json;

use super::query::Query;
use super::refusal::{Refusal, RouteResult};
use super::{Web, body, json};
use crate::message::topic::{CreateTopic, DeleteTopic, DescribeTopic, ListTopics};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"partitions": 4}"#)]
struct TopicBody {
    partitions: u32,
}

pub(super) async fn create(
    web: Data<Web>,
    topic: Path<String>,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    let TopicBody { partitions } = body::command(&request, body).await?;
    let is_new = web.broker.send(CreateTopic::new(&*topic, partitions)).await??;
    let info = web.broker.send(DescribeTopic::new(&*topic)).await??;
    let found = info.partitions.len();
    if found != partitions as usize {
        let reason = format!("topic {:?} exists with {found} partitions, not {partitions}", *topic);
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
