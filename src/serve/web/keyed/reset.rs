//! Starting a stateful group again from nothing, and looking first at what would go.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::count::count;
use super::findings::{self, Findings};
use super::group::KeyedGroup;
use crate::message::state::ResetState;
use crate::message::topic::DescribeTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::serve::web::groups::GroupPath;
use crate::serve::web::query::Query;
use crate::serve::web::refusal::{Refusal, RouteResult};
use crate::serve::web::watch::WatchedGroup;
use crate::serve::web::{Web, body, bookmark};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"log": "…"}, from the preview"#)]
struct ResetBody {
    log: String,
}

pub(in crate::serve::web) async fn preview_reset(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
) -> RouteResult {
    findings::reply(web, names, &request, &Query::of(&request, &["progress"])?, preview).await
}

async fn preview(web: &Web, group: &KeyedGroup, findings: &Findings) -> Result<(), Refusal> {
    let (inputs, mut commits) = (group.inputs(), Vec::new());
    for input in &inputs {
        commits.push(commit_row(web, input).await?);
    }
    let members = inputs.iter().map(|it| &it.info.members).max_by_key(|it| it.len());
    findings.add(json!({ "members": members.unwrap_or(&Vec::new()), "commits": commits }));
    count(web, group, findings).await
}

async fn commit_row(web: &Web, input: &WatchedGroup) -> Result<Value, Error> {
    let topic = web.broker.send(DescribeTopic::new(&input.info.topic)).await??;
    let pairs = || input.info.partitions.iter().zip(&topic.partitions);
    let replayed = pairs().map(|(cursor, held)| cursor.committed.saturating_sub(held.earliest));
    let gone = pairs().map(|(cursor, held)| cursor.committed.min(held.earliest));
    Ok(json!({
        "topic": topic.name,
        "replayed": replayed.sum::<u64>(),
        "gone": gone.sum::<u64>(),
        "dead_letters": input.letters.at_most(),
        "dead_letters_at_most": !input.letters.is_exact(),
    }))
}

pub(in crate::serve::web) async fn reset(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    Query::of(&request, &[])?;
    let ResetBody { log } = body::command(&web, &request, body).await?;
    let previewed = bookmark::parse_log(&log)?;
    let group = KeyedGroup::find(&web, &names.0, &names.1).await?;
    if group.topics.incarnation != previewed {
        let reason = "the group's state is not the one that was previewed; preview it again";
        return Err(Refusal::new(StatusCode::CONFLICT, reason));
    }
    let inputs = group.inputs();
    let found_in =
        |it: &&WatchedGroup| Some((Name::new(&it.info.topic), it.letters.topic.clone()?));
    let names = Vec::from_iter(inputs.iter().map(|it| it.info.topic.clone()));
    let reset = ResetState {
        letter_topics: inputs.iter().filter_map(found_in).collect(),
        surveyed: group.stored.trouble.is_none().then_some(names),
        ..ResetState::new(&group.first_input, &group.name, &*group.topics.state)
    };
    // In a task of its own, since the broker skips a request whose sender has left.
    let broker = web.broker.clone();
    let result = actix::spawn(async move { broker.send(reset).await? }).await;
    // A step that had no effect may have come after others that did.
    result
        .map_err(|_| Error::Closed)?
        .map_err(|it| Refusal::new(it.status_code(), it.for_operators()))?;
    Ok(HttpResponse::NoContent().finish())
}
