//! Creating, describing and deleting topics.

mod existing;
mod sizes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use self::existing::{retention_budget, share};
pub(super) use self::sizes::SizeRight;
use super::cluster::{Cluster, TopicLayout};
use super::errors::{Action, Code, Right, code, retry};
use super::net::{Address, Lane};
use crate::message::topic::{CreateTopic, millis};
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::limits::check_kafka_name;
use crate::model::position::Bounds;
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::topic_settings::{CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS};
use crate::wire::Request;
use crate::wire::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, NewSetting, NewTopic,
    WantedSettings,
};

const TOMBSTONE_MS: &str = "delete.retention.ms";

/// How long the cluster may take over a change. Its answer must come within a call's time.
const CHANGE_MILLIS: i32 = 9_000;

/// Retention deletes whole segments, so a segment is this part of what is to be kept.
const SEGMENTS: u64 = 8;

/// What partix needs to know of a topic's settings. `None` is no limit, or none that may be seen.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TopicLimits {
    pub batch_bytes: Option<usize>,
    pub is_compacted: Option<bool>,
    pub tombstone_time: Option<Duration>,
    retention_bytes: Option<u64>,
    retention_millis: Option<u64>,
}

impl TopicLimits {
    const SETTINGS: [&str; 5] =
        ["max.message.bytes", RETENTION_BYTES, RETENTION_MS, CLEANUP_POLICY, TOMBSTONE_MS];

    fn read<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Self {
        let [batch_bytes, bytes, millis, policy, tombstone_millis] = Self::SETTINGS.map(value_of);
        let deletes = policy.is_none_or(|policy| policy.contains("delete"));
        let is_compacted = policy.map(|policy| policy.contains("compact"));
        let tombstone_millis = tombstone_millis.filter(|_| is_compacted == Some(true));
        Self {
            batch_bytes: batch_bytes.and_then(|it| it.parse().ok()),
            is_compacted,
            tombstone_time: tombstone_millis
                .and_then(|it| it.parse().ok())
                .map(Duration::from_millis),
            retention_bytes: bytes.filter(|_| deletes).and_then(|it| it.parse().ok()),
            retention_millis: millis.filter(|_| deletes).and_then(|it| it.parse().ok()),
        }
    }
}

type Settings = BTreeMap<String, String>;

impl Cluster {
    pub(super) async fn describe(&self, topic: &str) -> Result<TopicInfo, Error> {
        let layout = self.layout(Action::look_up(topic)).await?;
        let bounds = self.bounds(&layout, 0..layout.partitions()).await?;
        let topics = std::slice::from_ref(&layout);
        let (limits, sizes) = futures::join!(retry(|| self.limits(topics)), self.sizes(topics));
        let limits = limits?.get(topic).copied().unwrap_or_default();
        Ok(TopicInfo { bytes: sizes.get(topic).copied(), ..topic_info(&layout, &bounds, limits) })
    }

    /// Leaves out the topics whose settings this user may not see.
    pub(super) async fn limits(
        &self,
        topics: &[Arc<TopicLayout>],
    ) -> Result<HashMap<Name, TopicLimits>, Error> {
        let wanted = |topic: &Arc<TopicLayout>| WantedSettings {
            name: topic.name.clone(),
            settings: Some(TopicLimits::SETTINGS.map(Name::new).into()),
            ..Default::default()
        };
        let visible = topics.iter().filter(|topic| topic.allows(Right::DescribeConfigs));
        let resources: Vec<_> = visible.map(wanted).collect();
        if resources.is_empty() {
            return Ok(HashMap::new());
        }
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let described = self.brokers().ask_any(&request).await?.1.resources;
        let limits = described.into_iter().filter(|topic| topic.error == 0).map(|topic| {
            let limits = TopicLimits::read(|name| {
                topic.settings.iter().find(|setting| setting.name == name)?.value.as_deref()
            });
            (topic.name, limits)
        });
        Ok(limits.collect())
    }

    pub(super) async fn create(&self, spec: CreateTopic) -> Result<bool, Error> {
        check_kafka_name(&spec.topic)?;
        let chosen = chosen_settings(&spec, self.clients().settings.record_bytes);
        let with_segments = segment_settings(&chosen).into_iter().chain(chosen.clone()).collect();
        let mut created = self.create_with(&spec, &with_segments).await;
        // Hosted clusters have rules on segments, which are no reason to go without the topic.
        if let Err(refusal @ Error::Refused { cause: RefusedFor::Other, .. }) = created.clone()
            && with_segments != chosen
        {
            created = self.create_with(&spec, &chosen).await;
            if created == Ok(true) {
                let topic = spec.topic.as_str();
                tracing::warn!(topic, %refusal, "with the cluster's own segments, eviction comes late");
            }
        }
        let is_new = match created {
            // Kafka refuses a user with no right to create before it looks at the name.
            Err(Error::Refused { .. })
                if self.layout(Action::look_up(&spec.topic)).await.is_ok() =>
            {
                false
            }
            created => created?,
        };
        let is_ready =
            |topic: &TopicLayout| (0..topic.partitions()).all(|it| topic.leader(it).is_ok());
        self.wait_until_all(&spec.topic, |seen| seen.is_some_and(|it| !is_new || is_ready(it)))
            .await;
        if is_new { Ok(true) } else { self.compare_existing(&spec).await }
    }

    async fn create_with(&self, spec: &CreateTopic, settings: &Settings) -> Result<bool, Error> {
        let action = Action::new("create", Right::Create).topic(&spec.topic);
        let setting = |(name, value): (&String, &String)| NewSetting {
            name: name.into(),
            value: Some(value.into()),
        };
        let topic = NewTopic {
            name: spec.topic.clone(),
            partitions: spec.partitions,
            replication: spec.replication.map_or(-1, |copies| copies as i16),
            placements: Vec::new(),
            settings: settings.iter().map(setting).collect(),
        };
        let request = CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: CHANGE_MILLIS,
            is_dry_run: false,
        };
        let created =
            self.change(&request).await?.topics.pop().ok_or_else(|| action.unanswered())?;
        match code(created.error) {
            Code::NoError => Ok(true),
            Code::TopicAlreadyExists => Ok(false),
            code => Err(action.explain(code, created.error_text.as_deref())),
        }
    }

    pub(super) async fn delete(&self, topic: &str) -> Result<(), Error> {
        let action = Action::new("delete", Right::Delete).topic(topic);
        let old = self.layout(action).await?;
        let request = DeleteTopicsRequest {
            topics: vec![topic.into()],
            timeout_ms: CHANGE_MILLIS,
            ..Default::default()
        };
        let deleted =
            self.change(&request).await?.topics.pop().ok_or_else(|| action.unanswered())?;
        match code(deleted.error) {
            Code::NoError => {}
            Code::UnknownTopicOrPartition => return Err(Error::unknown_topic(topic)),
            code => return Err(action.explain(code, deleted.error_text.as_deref())),
        }
        self.wait_until_all(topic, |seen| seen.is_none_or(|it| it.id != old.id)).await;
        Ok(())
    }

    /// Sent once, since a second try would find the first one's work and give the wrong answer.
    async fn change<R: Request>(&self, request: &R) -> Result<R::Response, Error> {
        let (asked, metadata) = retry(|| self.metadata(Some(Vec::new()))).await?;
        let controller = metadata.brokers.iter().find(|it| it.node == metadata.controller);
        self.brokers().ask(&controller.map_or(asked, Address::of), Lane::Change, request).await
    }

    /// Waits for a change to show on every broker, so that any client's next request finds it.
    async fn wait_until_all(&self, topic: &str, shows: impl Fn(Option<&TopicLayout>) -> bool) {
        let action = Action::look_up(topic);
        let has_spread = || async {
            let opinions = self.opinions(action, None).await;
            let is_everywhere = opinions.iter().all(|seen| shows(seen.as_ref()));
            is_everywhere.then_some(()).ok_or_else(|| action.unanswered())
        };
        let _ = retry(has_spread).await;
        self.forget(topic);
    }
}

pub(super) fn topic_info(
    layout: &TopicLayout,
    bounds: &[Bounds],
    limits: TopicLimits,
) -> TopicInfo {
    let partition =
        |(partition, &Bounds { earliest, end })| PartitionInfo { partition, earliest, end };
    TopicInfo {
        name: layout.name.to_string(),
        partitions: (0..).zip(bounds).map(partition).collect(),
        bytes: None,
        budget: limits
            .retention_bytes
            .map(|each| (each as usize).saturating_mul(layout.partitions() as usize)),
        drop_oldest: limits.retention_bytes.is_some(),
        max_age: limits.retention_millis.map(Duration::from_millis),
        is_compacted: limits.is_compacted,
        replication: Some(layout.replication),
        tombstone_time: limits.tombstone_time,
        incarnation: layout.incarnation(),
    }
}

fn chosen_settings(spec: &CreateTopic, record_bytes: usize) -> Settings {
    let policy =
        spec.is_compacted.then_some(if spec.deletes() { "compact,delete" } else { "compact" });
    let for_ever = (spec.keeps_forever || spec.is_compacted).then_some(-1);
    let age = spec.max_age.map(|age| millis(age).unwrap_or(-1));
    let size = retention_budget(spec).map(|budget| share(budget, spec.partitions).unwrap_or(-1));
    let ours = [
        ("max.message.bytes", Some(record_bytes as i64)),
        (RETENTION_MS, age.or(for_ever)),
        (RETENTION_BYTES, size.or(for_ever)),
    ];
    let ours = ours.into_iter().filter_map(|(name, value)| Some((name.into(), value?.to_string())));
    let policy = policy.map(|policy| (CLEANUP_POLICY.into(), policy.into()));
    ours.chain(policy).chain(spec.kafka_settings.iter().cloned()).collect()
}

/// Segments that roll often enough for the chosen retention to be met. Kafka's own roll at a week
/// or 1 GiB.
fn segment_settings(chosen: &Settings) -> Settings {
    let number = |name| chosen.get(name).and_then(|value| value.parse::<u64>().ok());
    // Kafka takes no segment under 1 MiB, and no batch that is larger than a segment.
    let least_bytes = number("max.message.bytes").unwrap_or(0).max(1 << 20);
    let rolls = [
        ("segment.ms", number(RETENTION_MS), 1_000, 7 * 86_400_000),
        ("segment.bytes", number(RETENTION_BYTES), least_bytes, 1 << 30),
    ];
    let roll = |(name, kept, least, usual): (&str, Option<u64>, u64, u64)| {
        let each = Some((kept? / SEGMENTS).max(least)).filter(|&each| each < usual)?;
        Some((name.into(), each.to_string()))
    };
    rolls.into_iter().filter_map(roll).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(spec: CreateTopic) -> Vec<String> {
        let chosen = chosen_settings(&spec, 1_200_000);
        let all: Settings = segment_settings(&chosen).into_iter().chain(chosen).collect();
        all.iter().skip(1).map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn segments_are_a_part_of_the_retention_and_hold_the_largest_record() {
        let topic = || CreateTopic::new("t", 2);
        assert_eq!(settings(topic()), [""; 0]);
        assert_eq!(settings(topic().keep_forever()), ["retention.bytes=-1", "retention.ms=-1"]);
        assert_eq!(
            settings(topic().max_age(Duration::from_secs(80)).budget(4_000_000).drop_oldest()),
            [
                "retention.bytes=2000000",
                "retention.ms=80000",
                "segment.bytes=1200000",
                "segment.ms=10000"
            ]
        );
        let own_segments =
            topic().max_age(Duration::from_secs(80)).kafka_setting("segment.ms", "5");
        assert_eq!(settings(own_segments), ["retention.ms=80000", "segment.ms=5"]);
    }
}
