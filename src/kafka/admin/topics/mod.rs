//! Creating, describing and deleting topics.

mod existing;
mod own;
mod settings;
mod sizes;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::settings::TopicLimits;
use self::settings::{NO_LIMIT, Settings, needed_settings, segment_settings};
pub(crate) use self::sizes::SizeRight;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, Code, Right, code, retry};
use crate::kafka::net::{Address, Lane};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::limits::check_kafka_name;
use crate::model::position::Bounds;
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::topic_settings::RETENTION_MS;
pub(crate) use crate::model::topic_settings::TOMBSTONE_MS;
use crate::wire::Request;
use crate::wire::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, NewSetting, NewTopic,
    WantedSettings,
};

/// How long the cluster may take over a change. Its answer must come within a call's time.
const CHANGE_MILLIS: i32 = 9_000;

const LIMITS_AGE: Duration = Duration::from_secs(30);

/// By topic and id, with the time that they were asked for.
#[derive(Default)]
pub(crate) struct RecentLimits(Mutex<HashMap<(Name, u128), (TopicLimits, Instant)>>);

impl Cluster {
    pub(crate) async fn describe(&self, topic: &str) -> Result<TopicInfo, Error> {
        self.describe_layout(self.layout(Action::look_up(topic)).await?).await
    }

    /// As [`Self::describe`], with its size.
    pub(crate) async fn measure(&self, topic: &str) -> Result<TopicInfo, Error> {
        let layout = [self.layout(Action::look_up(topic)).await?];
        let (info, sizes) =
            futures::join!(self.describe_layout(layout[0].clone()), self.sizes(&layout));
        Ok(TopicInfo { bytes: sizes.get(topic).copied(), ..info? })
    }

    async fn describe_layout(&self, layout: Arc<TopicLayout>) -> Result<TopicInfo, Error> {
        let bounds = self.bounds(&layout, 0..layout.partitions()).await?;
        let limits = retry(|| self.limits(std::slice::from_ref(&layout))).await?;
        Ok(topic_info(&layout, &bounds, limits.get(&layout.name).copied().unwrap_or_default()))
    }

    /// They may be some seconds old.
    pub(crate) async fn recent_limits(
        &self,
        topic: &Arc<TopicLayout>,
    ) -> Result<TopicLimits, Error> {
        let (recent, key) = (&self.known_limits().0, (topic.name.clone(), topic.id));
        let known = recent.lock().get(&key).copied();
        if let Some((limits, _)) = known.filter(|(_, asked)| asked.elapsed() < LIMITS_AGE) {
            return Ok(limits);
        }
        let all = retry(|| self.limits(std::slice::from_ref(topic))).await?;
        let (limits, mut recent) =
            (all.get(&topic.name).copied().unwrap_or_default(), recent.lock());
        if recent.len() == recent.capacity() {
            recent.retain(|_, (_, asked)| asked.elapsed() < LIMITS_AGE);
        }
        recent.insert(key, (limits, Instant::now()));
        Ok(limits)
    }

    /// Leaves out the topics whose settings this user may not see.
    pub(crate) async fn limits(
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

    pub(crate) async fn create(&self, spec: CreateTopic) -> Result<bool, Error> {
        check_kafka_name(&spec.topic)?;
        // A feed has the budget that it would have in memory, or nothing would ever go.
        let feed_budget = spec.drop_oldest.then_some(self.clients().settings.topic_budget);
        let budget = spec.budget.or(feed_budget);
        let created = self.create_new(&CreateTopic { budget, ..spec.clone() }).await;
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

    /// `false` if the name is taken.
    async fn create_new(&self, spec: &CreateTopic) -> Result<bool, Error> {
        let needed = needed_settings(spec, self.clients().settings.record_bytes);
        let wanted = segment_settings(spec, &needed).into_iter().chain(needed.clone()).collect();
        let created = self.create_with(spec, &wanted).await;
        // Hosted clusters have rules on segments, which are no reason to go without the topic.
        let Err(refusal @ Error::Refused { cause: RefusedFor::Other, .. }) = &created else {
            return created;
        };
        if wanted == needed {
            return created;
        }
        let is_new = self.create_with(spec, &needed).await?;
        let topic = spec.topic.as_str();
        tracing::warn!(topic, %refusal, "with the cluster's own segments, records go late");
        Ok(is_new)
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
            Code::PolicyViolation
                if settings.get(RETENTION_MS).is_some_and(|it| it == NO_LIMIT) =>
            {
                Err(action.refused(RefusedFor::Other, &forbidden(spec, created.error_text)))
            }
            code => Err(action.explain(code, created.error_text.as_deref())),
        }
    }

    pub(crate) async fn delete(&self, topic: &str) -> Result<(), Error> {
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
            let (asked, first) = self.first_opinion(action).await?;
            let others = self.opinions(action, Some(&asked)).await;
            let is_everywhere = others.iter().chain([&first]).all(|seen| shows(seen.as_ref()));
            is_everywhere.then_some(()).ok_or_else(|| action.unanswered())
        };
        let _ = retry(has_spread).await;
        self.forget(topic);
    }
}

pub(crate) fn topic_info(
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
        first_partitions: limits
            .first_partitions
            .filter(|it| (1..=layout.partitions()).contains(it)),
        tombstone_time: limits.tombstone_time(),
        settings: None,
        incarnation: layout.incarnation(),
    }
}

/// A policy does not say which of the settings it objects to, but this is the likely one.
fn forbidden(spec: &CreateTopic, objection: Option<Name>) -> String {
    let remedy = match spec.takes_any_existing {
        true => "create the topic yourself, with a retention that it allows",
        false => "give the topic a max_age that it allows",
    };
    format!(
        "the cluster's policy forbids it: {:?}; partix asks for retention.ms=-1, so that no record \
         is deleted unread, and if that is what is forbidden, {remedy}",
        objection.unwrap_or_default()
    )
}
