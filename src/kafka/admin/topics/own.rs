//! Holding the topics that partix needs for itself to their purpose. A broker that creates topics
//! gives them its own defaults, with which they lose their records after a week.

use std::sync::Arc;

use super::settings::{NO_LIMIT, needed_settings, segment_settings};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, Code, Right, code, retry};
use crate::message::topic::CreateTopic;
use crate::model::error::{Error, RefusedFor};
use crate::model::topic_settings::{CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS};
use crate::wire::messages::{
    DescribedSetting, IncrementalAlterConfigsRequest, ResourceToAlter, SettingChange,
};

/// As the source of a setting, and as a kind of resource.
const SET_FOR_TOPIC: i8 = 1;
const TOPIC: i8 = 2;

type Setting<'a> = (&'a str, &'a str);

fn was_chosen(setting: &DescribedSetting) -> bool {
    setting.source == SET_FOR_TOPIC
}

impl Cluster {
    /// Sees to it that a dead-letter topic loses no letter, except by a setting that was given to it.
    /// One that is missing, or that this user may not use, is left for the first letter to find.
    pub(crate) async fn keep_letters(&self, topic: &str) -> Result<(), Error> {
        let layout = match self.layout(Action::look_up(topic)).await {
            Err(Error::UnknownTopic { .. } | Error::Refused { cause: RefusedFor::Right, .. }) => {
                return Ok(());
            }
            layout => layout?,
        };
        if !layout.allows(Right::DescribeConfigs) {
            return self.check_nothing_gone(&layout).await;
        }
        let needed =
            [(CLEANUP_POLICY, "delete"), (RETENTION_MS, NO_LIMIT), (RETENTION_BYTES, NO_LIMIT)];
        self.mend(&layout, &needed, was_chosen).await
    }

    /// Sees to it that a topic of cursors is compacted, and loses records in no other way.
    /// `spec` is what it would have been made with.
    pub(crate) async fn keep_cursors(
        &self,
        topic: &Arc<TopicLayout>,
        spec: &CreateTopic,
    ) -> Result<(), Error> {
        if !topic.allows(Right::DescribeConfigs) {
            return self.check_nothing_gone(topic).await;
        }
        self.mend(topic, &[(CLEANUP_POLICY, "compact")], |_| false).await?;
        // These only keep it short, and so are no reason to fail.
        if topic.allows(Right::AlterConfigs) {
            let needed = needed_settings(spec, self.clients().settings.record_bytes);
            let all = Vec::from_iter(segment_settings(spec, &needed).into_iter().chain(needed));
            let all = Vec::from_iter(all.iter().map(|(name, value)| (&**name, &**value)));
            let _ = self.mend(topic, &all, was_chosen).await;
        }
        Ok(())
    }

    /// For a topic whose settings may not be seen. Compaction never moves a partition's start.
    async fn check_nothing_gone(&self, topic: &Arc<TopicLayout>) -> Result<(), Error> {
        if self.bounds(topic, 0..topic.partitions()).await?.iter().all(|held| held.earliest == 0) {
            return Ok(());
        }
        let action = Action::new("see why records have gone from", Right::DescribeConfigs);
        Err(action.topic(&topic.name).explain(Code::TopicAuthorizationFailed, None))
    }

    /// Gives the topic what it lacks of `needed`, apart from the settings that `may_differ`.
    async fn mend(
        &self,
        topic: &TopicLayout,
        needed: &[Setting<'_>],
        may_differ: impl Fn(&DescribedSetting) -> bool,
    ) -> Result<(), Error> {
        let in_force = retry(|| self.settings_in_force(topic)).await?;
        let is_lacking = |&(name, value): &Setting| {
            let has = in_force.get(name);
            has.is_some_and(|has| has.value.as_deref() != Some(value) && !may_differ(has))
        };
        let lacking = Vec::from_iter(needed.iter().copied().filter(is_lacking));
        if lacking.is_empty() {
            return Ok(());
        }
        let list = Vec::from_iter(lacking.iter().map(|(name, value)| format!("{name}={value}")));
        let (name, settings) = (topic.name.as_str(), list.join(","));
        match retry(|| self.alter(topic, &lacking)).await {
            Ok(()) => tracing::warn!(topic = name, settings, "one of partix's topics is mended"),
            Err(Error::Refused { reason, cause }) => {
                let reason = format!(
                    "{reason}; as it is, the topic loses what partix keeps in it, so have this run: \
                     kafka-configs.sh --alter --topic {name} --add-config {settings}"
                );
                return Err(Error::Refused { reason, cause });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn alter(&self, topic: &TopicLayout, settings: &[Setting<'_>]) -> Result<(), Error> {
        let action = Action::new("mend", Right::AlterConfigs).topic(&topic.name);
        // Asking would be logged as a denial.
        if !topic.allows(Right::AlterConfigs) {
            return Err(action.explain(Code::TopicAuthorizationFailed, None));
        }
        let set = |&(name, value): &Setting| SettingChange {
            name: name.into(),
            operation: 0,
            value: Some(value.into()),
        };
        let changes = settings.iter().map(set).collect();
        let resources = vec![ResourceToAlter { kind: TOPIC, name: topic.name.clone(), changes }];
        let request = IncrementalAlterConfigsRequest { resources, is_dry_run: false };
        let altered = self.change(&request).await?.resources.pop();
        let altered = altered.ok_or_else(|| action.unanswered())?;
        match code(altered.error) {
            Code::NoError => Ok(()),
            code => Err(action.explain(code, altered.error_text.as_deref())),
        }
    }
}
