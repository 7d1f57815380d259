//! Groups whose consumer has failed. Until another member takes over, the broker has not done their
//! work, however quiet it is.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::{Instant, timeout_at};

use super::BrokerState;
use super::registry::Registration;
use crate::consumer::EndedConsumer;
use crate::model::Name;
use crate::model::error::Error;

/// By topic and group.
#[derive(Default)]
pub(super) struct FailedGroups(BTreeMap<(Name, Name), GroupEnds>);

#[derive(Clone, Default)]
struct GroupEnds {
    /// The last member to begin its end, if that failed, with its end's number.
    failure: Option<(u64, Error)>,
    /// Static members stay in their Kafka group after their end, and take nothing over.
    static_ids: BTreeSet<String>,
}

impl FailedGroups {
    /// A member that was told to stop after the failure had taken over until then.
    pub fn note_end(&mut self, ended: &EndedConsumer, static_id: Option<&String>) {
        let EndedConsumer { info, end_number, failure, .. } = ended;
        let key = (Name::new(&info.topic), Name::new(&info.group));
        let ends = self.0.entry(key.clone()).or_default();
        ends.static_ids.extend(static_id.cloned());
        if ends.failure.as_ref().is_none_or(|(known, _)| known <= end_number) {
            ends.failure = failure.clone().map(|error| (*end_number, error));
        }
        if ends.failure.is_none() && ends.static_ids.is_empty() {
            self.0.remove(&key);
        }
    }

    pub fn forget_group(&mut self, topic: &Name, group: &Name) {
        self.0.remove(&(topic.clone(), group.clone()));
    }

    pub fn forget_topic(&mut self, topic: &Name) {
        let theirs = self.0.range((topic.clone(), Name::default())..).map(|(key, _)| key);
        let keys = Vec::from_iter(theirs.take_while(|key| key.0 == *topic).cloned());
        keys.iter().for_each(|key| _ = self.0.remove(key));
    }
}

impl BrokerState {
    /// Fails with the error of a consumer that has left work, unless another member is seen to do it
    /// by the deadline.
    pub(super) async fn check_failed_groups(&self, deadline: Instant) -> Result<(), Error> {
        let groups = self.registry.borrow_mut().failed_groups().0.clone();
        for ((topic, group), GroupEnds { failure, static_ids }) in groups {
            let Some((_, error)) = failure else { continue };
            let members_here = self.registry.borrow().consumers_of(&topic, Some(&group));
            let is_looked_after = self.is_looked_after(topic, group, &static_ids);
            if members_here.iter().all(Registration::has_ended)
                && timeout_at(deadline, is_looked_after).await != Ok(true)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Whether the group has a member in another process, or nothing left to do.
    async fn is_looked_after(&self, topic: Name, group: Name, ended: &BTreeSet<String>) -> bool {
        match self.describe_group(topic, group).await {
            Ok(group) => {
                let gone = group.static_ids.iter().filter(|&id| ended.contains(id)).count();
                group.members.len() > gone
                    || group.partitions.iter().all(|it| it.committed >= it.end)
            }
            Err(error) => matches!(error, Error::UnknownTopic { .. } | Error::UnknownGroup { .. }),
        }
    }
}
