//! Holding the topics that partix needs for itself to their purpose. A broker that creates topics
//! gives them its own defaults, with which they lose their records after a week.

use super::settings::NO_LIMIT;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::errors::{Action, Code, Right, code, retry};
use crate::model::error::{Error, RefusedFor};
use crate::model::topic_settings::{CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS};
use crate::wire::messages::{
    DescribedSetting, IncrementalAlterConfigsRequest, ResourceToAlter, SettingChange,
};

/// As the source of a setting, and as a kind of resource.
const SET_FOR_TOPIC: i8 = 1;
const TOPIC: i8 = 2;

type Setting = (&'static str, &'static str);

impl Cluster {
    /// Sees to it that a dead-letter topic loses no letter, except by a setting that was given to it.
    /// One that is missing, or that this user may not use, is left for the first letter to find.
    pub(in crate::kafka) async fn keep_letters(&self, topic: &str) -> Result<(), Error> {
        let layout = match self.layout(Action::look_up(topic)).await {
            Err(Error::UnknownTopic { .. } | Error::Refused { cause: RefusedFor::Right, .. }) => {
                return Ok(());
            }
            layout => layout?,
        };
        if !layout.allows(Right::DescribeConfigs) {
            let bounds = self.bounds(&layout, 0..layout.partitions()).await?;
            let action = Action::new("see why letters have gone from", Right::DescribeConfigs);
            return match bounds.iter().all(|held| held.earliest == 0) {
                true => Ok(()),
                false => Err(action.topic(topic).explain(Code::TopicAuthorizationFailed, None)),
            };
        }
        let needed =
            [(CLEANUP_POLICY, "delete"), (RETENTION_MS, NO_LIMIT), (RETENTION_BYTES, NO_LIMIT)];
        let was_chosen = |setting: &DescribedSetting| setting.source == SET_FOR_TOPIC;
        self.mend(&layout, &needed, was_chosen).await
    }

    /// Sees to it that a topic of cursors is compacted, and loses records in no other way.
    pub(in crate::kafka) async fn keep_cursors(&self, topic: &TopicLayout) -> Result<(), Error> {
        if !topic.allows(Right::DescribeConfigs) {
            return Ok(());
        }
        self.mend(topic, &[(CLEANUP_POLICY, "compact")], |_| false).await
    }

    /// Gives the topic what it lacks of `needed`, apart from the settings that `may_differ`.
    async fn mend(
        &self,
        topic: &TopicLayout,
        needed: &[Setting],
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
            Ok(()) => tracing::warn!(topic = name, settings, "a topic that lost records is mended"),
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

    async fn alter(&self, topic: &TopicLayout, settings: &[Setting]) -> Result<(), Error> {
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
