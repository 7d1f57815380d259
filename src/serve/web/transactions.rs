//! The open transactions, which hold back all who read only what is committed.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::Web;
use super::query::Query;
use super::refusal::RouteResult;
use crate::message::topic::DescribeTopic;
use crate::model::report::OpenTransaction;
use crate::model::time::{to_millis, wall_clock};

/// A transform at work always has a younger one open.
const WORTH_SHOWING: Duration = Duration::from_secs(2);

pub(super) struct WatchedTransaction {
    pub info: OpenTransaction,
    /// As of the survey. Where the back end does not say when it began, it is the time since it was first seen.
    pub age: Duration,
}

impl WatchedTransaction {
    /// The oldest comes first.
    pub fn all(open: Vec<OpenTransaction>, earlier: &[Self], passed: Duration) -> Vec<Self> {
        let place = |it: &OpenTransaction| (it.topic.clone(), it.partition, it.offset);
        let ages: HashMap<_, _> = earlier.iter().map(|it| (place(&it.info), it.age)).collect();
        let now = wall_clock();
        let watch = |info: OpenTransaction| {
            let told =
                info.since.map(|since: SystemTime| now.duration_since(since).unwrap_or_default());
            let seen = || ages.get(&place(&info)).map_or(Duration::ZERO, |age| *age + passed);
            Self { age: told.unwrap_or_else(seen), info }
        };
        let mut all = Vec::from_iter(open.into_iter().map(watch));
        all.sort_by_key(|it| std::cmp::Reverse(it.age));
        all
    }

    pub fn is_worth_showing(&self) -> bool {
        self.age >= WORTH_SHOWING
    }

    pub fn json(&self) -> Value {
        let OpenTransaction { topic, partition, offset, held, .. } = &self.info;
        let is_age_known = self.info.since.is_some() || !self.age.is_zero();
        json!({
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "held": held,
            "producer_id": self.info.producer_id,
            "transactional_id": self.info.transactional_id,
            "since": self.info.since.map(to_millis),
            "age_ms": is_age_known.then_some(self.age.as_millis() as u64),
            "timeout_ms": self.info.timeout.map(|it| it.as_millis() as u64),
        })
    }

    pub fn reason(&self) -> String {
        let OpenTransaction { topic, partition, transactional_id, producer_id, .. } = &self.info;
        let whose = match (transactional_id, producer_id) {
            (Some(id), _) => format!("transaction {id:?}"),
            (None, Some(id)) => format!("a transaction of producer {id}"),
            (None, None) => "a transaction".into(),
        };
        let seconds = self.age.as_secs();
        format!("{whose} has been open for {seconds} s in partition {partition} of topic {topic:?}")
    }
}

pub(super) async fn list(web: Data<Web>, request: HttpRequest) -> RouteResult {
    let query = Query::of(&request, &["topic"])?;
    let topic = query.text("topic")?;
    if let Some(topic) = topic {
        web.broker.send(DescribeTopic::new(topic)).await??;
    }
    let stored = web.shared.surveyor.up_to_date(&web.broker).await?;
    let open =
        stored.transactions.iter().filter(|it| topic.is_none_or(|name| it.info.topic == name));
    Ok(HttpResponse::Ok().json(json!({
        "transactions": Value::from_iter(open.map(WatchedTransaction::json)),
        "trouble": stored.trouble.as_ref().map(ToString::to_string),
    })))
}
