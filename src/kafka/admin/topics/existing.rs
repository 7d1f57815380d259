//! Holding a topic that exists to what a `CreateTopic` asks for.

use std::collections::HashMap;

use super::{TopicLimits, topic_info};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, Code, Right, retry};
use crate::message::topic::{CreateTopic, Differences};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::topic_settings::{TopicSetting, are_same};
use crate::wire::messages::{DescribeConfigsRequest, DescribedSetting, WantedSettings};

/// A secret one has no value.
type SettingsInForce = HashMap<Name, DescribedSetting>;

impl Cluster {
    /// The reply to `spec`, whose name is taken. It takes only the rights to see what was asked for.
    pub(super) async fn compare_existing(&self, spec: &CreateTopic) -> Result<bool, Error> {
        let asks_for_settings = spec.keeps_forever
            || spec.is_compacted
            || spec.max_age.is_some()
            || retention_budget(spec).is_some()
            || !spec.kafka_settings.is_empty();
        if spec.takes_any_existing || (!asks_for_settings && spec.replication.is_none()) {
            return Ok(false);
        }
        let layout = self.layout(Action::look_up(&spec.topic)).await?;
        let mut differences = Differences::default();
        if asks_for_settings {
            let settings = retry(|| self.settings_in_force(&layout)).await?;
            differences = differences_in_settings(spec, &layout, &settings);
        }
        if let Some(copies) = spec.replication.filter(|&copies| copies > layout.replication) {
            differences.add(format!("replication {copies}"), format!("has {}", layout.replication));
        }
        differences.into_reply(&spec.topic)
    }

    pub(super) async fn settings_in_force(
        &self,
        topic: &TopicLayout,
    ) -> Result<SettingsInForce, Error> {
        let verb = "confirm the settings that are asked of the existing";
        let action = Action::new(verb, Right::DescribeConfigs).topic(&topic.name);
        // Asking would be logged as a denial.
        if !topic.allows(Right::DescribeConfigs) {
            return Err(action.explain(Code::TopicAuthorizationFailed, None));
        }
        let wanted = WantedSettings { name: topic.name.clone(), ..Default::default() };
        let request = DescribeConfigsRequest { resources: vec![wanted], ..Default::default() };
        let mut response = self.brokers().ask_any(&request).await?.1;
        let described = response.resources.pop().ok_or_else(|| action.unanswered())?;
        action.check(described.error)?;
        Ok(described.settings.into_iter().map(|it| (it.name.clone(), it)).collect())
    }
}

/// Kafka is never full, so either of the two means nothing without the other.
fn retention_budget(spec: &CreateTopic) -> Option<usize> {
    spec.budget.filter(|_| spec.drop_oldest)
}

fn differences_in_settings(
    spec: &CreateTopic,
    layout: &TopicLayout,
    settings: &SettingsInForce,
) -> Differences {
    let limits = TopicLimits::read(|name| settings.get(name)?.value.as_deref());
    let mut differences = Differences::in_retention(spec, &topic_info(layout, &[], limits), false);
    if let Some(budget) = retention_budget(spec) {
        // Partitions may have been added, or the topic made with another count.
        let shares = [spec.partitions, layout.partitions()].map(|count| share(budget, count));
        let asked = format!("drop_oldest with a budget of {budget} bytes");
        match limits.retention_bytes {
            has if shares.contains(&has.and_then(|it| it.try_into().ok())) => {}
            Some(has) => differences.add(asked, format!("keeps {has} in each partition")),
            None => differences.add(asked, "has no limit on its size"),
        }
    }
    for (name, value) in spec.last_kafka_settings() {
        let asked = format!("{name}={value}");
        match settings.get(name).map(|it| &it.value) {
            Some(Some(has)) if !gives(name, value, has) => {
                differences.add(asked, format!("has {has:?}"))
            }
            // A cluster that is not Apache's may take one of Kafka's settings and have no use for it.
            None if TopicSetting::named(name).is_none() => {
                differences.add(asked, "has no such setting")
            }
            _ => {}
        }
    }
    differences
}

/// One partition's part of a budget. One that is too large for Kafka is no limit.
pub(super) fn share(budget: usize, partitions: u32) -> Option<i64> {
    budget.checked_div(partitions as usize)?.try_into().ok()
}

fn gives(name: &str, asked: &str, has: &str) -> bool {
    match (name, asked.trim().parse::<u32>(), has.parse::<u32>()) {
        ("min.insync.replicas", Ok(asked), Ok(has)) => has >= asked,
        _ => are_same(asked, has),
    }
}
