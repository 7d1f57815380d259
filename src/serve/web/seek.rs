//! Previewing a seek, and making it.

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::groups::GroupPath;
use super::query::{self, Query};
use super::refusal::{Refusal, RouteResult};
use super::{Web, body, bookmark};
use crate::message::seek::Seek;
use crate::model::position::PartitionMove;

/// A position, or else a preview as it was sent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"to": "earliest"}"#)]
struct SeekBody {
    to: Option<Value>,
    partition: Option<u32>,
    log: Option<String>,
    partitions: Option<Vec<PreviewedPartition>>,
    #[serde(rename = "replayed")]
    _replayed: Option<IgnoredAny>,
    #[serde(rename = "skipped")]
    _skipped: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct PreviewedPartition {
    partition: u32,
    from: u64,
    to: u64,
}

pub(super) async fn preview(web: Data<Web>, names: GroupPath, request: HttpRequest) -> RouteResult {
    let query = Query::of(&request, &["to", "partition"])?;
    let to =
        query.text("to")?.ok_or_else(|| Refusal::bad_request("give ?to= to preview a seek"))?;
    let seek = Seek {
        partition: query.number("partition")?,
        ..Seek::new(&names.0, &names.1, query::position(to)?)
    };
    let preview = web.broker.send(seek.preview()).await??;
    let mut reply = moves(&preview.partitions);
    reply["log"] = bookmark::log(preview.incarnation).into();
    Ok(HttpResponse::Ok().json(reply))
}

fn moves(partitions: &[PartitionMove]) -> Value {
    let partition = |it: &PartitionMove| {
        json!({
            "partition": it.partition,
            "from": it.from,
            "to": it.to,
            "replayed": it.replayed(),
            "skipped": it.skipped(),
        })
    };
    json!({
        "replayed": partitions.iter().map(PartitionMove::replayed).sum::<u64>(),
        "skipped": partitions.iter().map(PartitionMove::skipped).sum::<u64>(),
        "partitions": partitions.iter().map(partition).collect::<Value>(),
    })
}

pub(super) async fn seek(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    // Ignoring a `?partition=` would move every partition.
    Query::of(&request, &[])?;
    let seek = match body::command(&web, &request, body).await? {
        SeekBody { to: Some(to), partition, log: None, partitions: None, .. } => {
            let position =
                query::position(&to.as_str().map_or_else(|| to.to_string(), Into::into))?;
            Seek { partition, ..Seek::new(&names.0, &names.1, position) }
        }
        SeekBody {
            to: None,
            partition: None,
            log: Some(log),
            partitions: Some(partitions),
            ..
        } => {
            let moved =
                |PreviewedPartition { partition, from, to }| PartitionMove { partition, from, to };
            let moves = partitions.into_iter().map(moved).collect();
            Seek::exact(&names.0, &names.1, bookmark::parse_log(&log)?, moves)
        }
        _ => {
            return Err(Refusal::bad_request(
                "give the field `to`, or else the `log` and `partitions` of a preview",
            ));
        }
    };
    let report = web.broker.send(seek).await??;
    Ok(HttpResponse::Ok().json(moves(&report.partitions)))
}
