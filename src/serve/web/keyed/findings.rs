//! The reply of a route that reads whole topics: one object at the end, or with `?progress` a line for
//! each part as it is found.

use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use futures::stream;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::group::KeyedGroup;
use crate::model::error::Error;
use crate::serve::web::Web;
use crate::serve::web::groups::GroupPath;
use crate::serve::web::query::Query;
use crate::serve::web::refusal::{Refusal, RouteResult};
use crate::serve::web::streaming::stream_reply;

pub(in crate::serve::web) const MOST_AT_ONCE: usize = 8;

/// A line is also how the server learns that its client has left.
const LINE_EVERY: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(10 * 60);

/// The fields that the client has yet to get, and how far the work has come.
#[derive(Clone, Default)]
pub(super) struct Findings(Rc<RefCell<Unsent>>);

#[derive(Default)]
struct Unsent {
    fields: Map<String, Value>,
    stage: &'static str,
    read: u64,
    all: u64,
}

impl Findings {
    /// `fields` is an object.
    pub fn add(&self, fields: Value) {
        if let Value::Object(fields) = fields {
            self.0.borrow_mut().fields.extend(fields);
        }
    }

    pub fn begin(&self, stage: &'static str, all: u64) {
        let unsent = &mut *self.0.borrow_mut();
        (unsent.stage, unsent.read, unsent.all) = (stage, 0, all);
    }

    pub fn advance(&self, offsets: u64) {
        let unsent = &mut *self.0.borrow_mut();
        unsent.read = unsent.all.min(unsent.read + offsets);
    }

    fn take(&self) -> Value {
        std::mem::take(&mut self.0.borrow_mut().fields).into()
    }

    fn take_with_progress(&self) -> Value {
        let (mut line, unsent) = (self.take(), self.0.borrow());
        line["progress"] = json!({ "stage": unsent.stage, "read": unsent.read, "all": unsent.all });
        line
    }
}

pub(super) async fn reply(
    web: Data<Web>,
    names: GroupPath,
    request: &HttpRequest,
    query: &Query,
    work: impl AsyncFnOnce(&Web, &KeyedGroup, &Findings) -> Result<(), Refusal> + 'static,
) -> RouteResult {
    let (place, findings) = (web.shared.readings.try_take(1)?, Findings::default());
    findings.begin("state", 0);
    let found = findings.clone();
    let work = async move {
        let find_and_work =
            async { work(&web, &KeyedGroup::find(&web, &names.0, &names.1).await?, &found).await };
        tokio::select! {
            result = find_and_work => result,
            () = web.stopping() => Err(Error::Closed.into()),
        }
    };
    if query.bytes("progress").is_none() {
        work.await?;
        return Ok(HttpResponse::Ok().json(findings.take()));
    }
    // A body is not polled while its client reads nothing, and the work keeps topics from being compacted.
    let (finish, outcome) = oneshot::channel();
    let task = actix::spawn(async move {
        let until_read = async {
            let _ = finish.send(work.await);
            pending::<()>().await
        };
        let _ = timeout(LONGEST, until_read).await;
        drop(place);
    });
    let lines = Lines { findings, outcome: Some(outcome), task };
    let lines = stream::unfold(lines, |mut lines| async { Some((lines.next().await?, lines)) });
    Ok(stream_reply(request, "application/x-ndjson", lines))
}

struct Lines {
    findings: Findings,
    /// `None` after the last line.
    outcome: Option<oneshot::Receiver<Result<(), Refusal>>>,
    task: JoinHandle<()>,
}

impl Lines {
    async fn next(&mut self) -> Option<String> {
        let Ok(outcome) = timeout(LINE_EVERY, self.outcome.as_mut()?).await else {
            return Some(format!("{}\n", self.findings.take_with_progress()));
        };
        self.outcome = None;
        let last = match outcome.unwrap_or_else(|_| Err(Error::Timeout.into())) {
            Ok(()) => json!({ "done": true }),
            Err(it) => json!({ "error": it.to_string(), "status": it.status_code().as_u16() }),
        };
        Some(format!("{}\n{last}\n", self.findings.take()))
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.task.abort();
    }
}
