//! Groups: their lag, and reading and committing for them.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::json;

use super::query::Query;
use super::refusal::{Refusal, RouteResult};
use super::state::GroupLooks;
use super::{Web, body, json, records};
use crate::broker::SurveyConsumers;
use crate::message::group::{Commit, DeleteGroup, DescribeGroup, ListGroups, RegisterGroup};
use crate::message::read::{Poll, ReadOptions};
use crate::model::time::wall_clock;

/// A topic and a group.
pub(super) type GroupPath = Path<(String, String)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"partition": 0, "offset": 12}"#)]
struct CommitBody {
    partition: u32,
    offset: u64,
}

pub(super) async fn list_all(web: Data<Web>, request: HttpRequest) -> RouteResult {
    let query = Query::of(&request, &["group"])?;
    let name = query.text("group")?;
    let stored = web.shared.surveyor.up_to_date(&web.broker).await?;
    let consumers = web.broker.send(SurveyConsumers).await??;
    let looks = GroupLooks::of(&stored, &consumers, wall_clock());
    let groups = looks.all().filter(|it| name.is_none_or(|name| it.group.info.group == name));
    let mut reply = json!({ "trouble": stored.trouble.as_ref().map(ToString::to_string) });
    reply["groups"] = groups.map(|it| json::group_summary(it.group, &it.state())).collect();
    Ok(HttpResponse::Ok().json(reply))
}

pub(super) async fn list(web: Data<Web>, topic: Path<String>) -> RouteResult {
    let groups = web.broker.send(ListGroups::new(&*topic)).await??;
    Ok(HttpResponse::Ok().json(json!({ "groups": groups })))
}

pub(super) async fn register(web: Data<Web>, names: GroupPath) -> RouteResult {
    let is_new = web.broker.send(RegisterGroup::new(&names.0, &names.1)).await??;
    Ok(HttpResponse::new(if is_new { StatusCode::CREATED } else { StatusCode::OK }))
}

pub(super) async fn describe(web: Data<Web>, names: GroupPath) -> RouteResult {
    let info = web.broker.send(DescribeGroup::new(&names.0, &names.1)).await??;
    Ok(HttpResponse::Ok().json(json::group(&info)))
}

pub(super) async fn delete(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    Query::of(&request, &[])?;
    web.broker.send(DeleteGroup::new(&names.0, &names.1)).await??;
    Ok(HttpResponse::NoContent().finish())
}

/// A `POST`, because a poll creates its group, which then holds records back.
pub(super) async fn poll(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    let query = Query::of(&request, &["partition", "max", "wait_ms"])?;
    let partition = query.number("partition")?;
    let partition = partition.ok_or_else(|| Refusal::bad_request("give ?partition= to poll"))?;
    let poll = |size, wait| {
        let poll = Poll::new(&names.0, &names.1, partition, 0);
        Poll { options: ReadOptions { size, wait, ..poll.options }, ..poll }
    };
    records::read(&web, &query, poll).await
}

pub(super) async fn commit(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    Query::of(&request, &[])?;
    let CommitBody { partition, offset } = body::command(&web, &request, body).await?;
    web.broker.send(Commit::new(&names.0, &names.1, partition, offset)).await??;
    Ok(HttpResponse::NoContent().finish())
}
