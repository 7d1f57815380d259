//! What a topic's log does for its Kafka settings.

use std::sync::Arc;
use std::time::Duration;

use super::TopicLog;
use crate::embedded::state::Effect;
use crate::embedded::state::holdings::AgeFloors;
use crate::embedded::state::lifetimes::{AgeSearch, Due, YoungRecord};
use crate::model::time::Now;
use crate::model::topic_settings::{Maker, Policy, TopicSettings};

/// Kafka deletes whole segments, so it keeps at least this much more than the smallest retention.
pub(in crate::embedded) const LEAST_SEGMENT_BYTES: usize = 1 << 20;

impl TopicLog {
    pub fn settings(&self) -> Option<&TopicSettings> {
        self.spec.settings.as_deref()
    }

    pub fn is_made_by_client(&self) -> bool {
        self.settings().is_some_and(|settings| settings.maker == Maker::KafkaClient)
    }

    /// The age at which records go, by partix's rule or by Kafka's.
    pub fn max_age(&self) -> Option<Duration> {
        self.spec.max_age.or(self.retention_time)
    }

    /// Where a setting that stands for one of partix's own rules changes, Kafka's rule takes over.
    pub fn alter(&mut self, new: TopicSettings, capacity: usize, now: &Now) {
        let Policy { compacts, deletes } = new.policy();
        let old = self.spec.settings.take();
        if !deletes || old.as_ref().is_none_or(|old| old.retention_bytes() != new.retention_bytes())
        {
            self.spec.drop_oldest = false;
            self.overdue.clear();
        }
        if !deletes || old.is_none_or(|old| old.retention_time() != new.retention_time()) {
            (self.spec.max_age, self.expiry) = (None, None);
            self.overdue.clear();
        }
        self.spec.is_compacted = compacts;
        self.spec.keeps_forever |= !compacts && !deletes;
        self.spec.settings = Some(Arc::new(new));
        if compacts && self.compaction.is_none() {
            self.start_compaction_anew(capacity);
        }
        self.follow_settings(capacity, now);
        tracing::info!(topic = self.name().as_str(), "settings altered");
    }

    pub(super) fn follow_settings(&mut self, capacity: usize, now: &Now) {
        self.retention_time = self.settings().and_then(TopicSettings::retention_time);
        self.trims = self.settings().and_then(TopicSettings::retention_bytes).is_some();
        self.trim_slack = LEAST_SEGMENT_BYTES.min(capacity / 4 / self.spec.partitions as usize);
        let old = self.lifetimes.take().unwrap_or_default();
        self.lifetimes = old.renewed(&self.spec, &self.ends(), now.get()).map(Box::new);
        if let Some(compaction) = &mut self.compaction {
            compaction.follow_settings(&self.spec, capacity);
            self.all_partitions().for_each(|partition| self.carry_out(Due::NewFloors(partition)));
        }
    }

    pub(super) fn end_lifetimes(&mut self, now: &Now) {
        while let Some(due) = self.lifetimes.as_mut().and_then(|it| it.pop_due(now.get())) {
            self.carry_out(due);
        }
    }

    pub fn on_age_found(&mut self, search: AgeSearch, found: Option<YoungRecord>, now: &Now) {
        let due = self.lifetimes.as_mut().and_then(|it| it.on_found(search, found, now.get()));
        if let Some(due) = due {
            self.carry_out(due);
        }
    }

    fn carry_out(&mut self, due: Due) {
        match due {
            Due::Search(search) => self.push_effect(Effect::FindByAge(search)),
            Due::Eviction { partition, below } => self.expire_if_held(partition, below),
            Due::Trim { partition, bytes } => {
                let kept = bytes.saturating_add(self.trim_slack).max(1);
                self.expire_if_held(partition, self.holdings.start_of_last(partition, kept));
            }
            Due::NewFloors(partition) => {
                let floors = self.lifetimes.as_ref().map(|it| it.floors(partition));
                self.holdings.set_age_floors(partition, floors.unwrap_or(AgeFloors::NONE));
            }
            Due::Compaction(partition) => {
                if let Some(compaction) = &mut self.compaction {
                    compaction.hurry(partition, &self.holdings, &self.spec);
                }
            }
        }
    }

    fn expire_if_held(&mut self, partition: u32, below: u64) {
        if below > self.bounds(partition).earliest {
            self.expire_below(partition, below);
        }
    }
}
