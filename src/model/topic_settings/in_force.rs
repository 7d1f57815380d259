//! The settings that a topic in memory has, and how they change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::table::*;
use super::values::{Policy, items_of};
use crate::model::Name;
use crate::model::limits::Limits;

/// Only a list of replicas can be longer, and every topic may have two.
const MOST_VALUE_BYTES: usize = 1024;

/// Kafka's default for a batch is a MiB and the bytes before its length is known.
const LEAST_DEFAULT_BATCH_BYTES: usize = 1 << 20;
const BATCH_PREFIX_BYTES: usize = 12;

/// Who made a topic, or asks for a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    Partix,
    KafkaClient,
}

/// Every value in it is one that its setting takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicSettings {
    pub maker: Maker,
    given: BTreeMap<&'static str, Name>,
    /// The one default that follows the broker's limits.
    default_batch_bytes: Name,
}

/// What a Kafka client asks of a topic that exists.
#[derive(Debug, Clone)]
pub(crate) struct Alteration {
    pub changes: Vec<Change>,
    /// Whether the settings that it does not name go back to their defaults.
    pub resets_others: bool,
    pub is_dry_run: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub name: Name,
    pub operation: Operation,
    pub value: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Set,
    Reset,
    Append,
    Subtract,
}

impl TopicSettings {
    pub fn defaults(maker: Maker, limits: &Limits) -> Self {
        let bytes = limits.value_bytes.clamp(LEAST_DEFAULT_BATCH_BYTES, 1 << 30);
        let default_batch_bytes = (bytes + BATCH_PREFIX_BYTES).to_string().into();
        Self { maker, given: BTreeMap::new(), default_batch_bytes }
    }

    /// These settings and the `given` ones, or why one is refused. Of two for one name, the last counts.
    pub fn with<'a>(
        mut self,
        given: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        for (name, value) in BTreeMap::from_iter(given) {
            self.set(name, value, self.maker)?;
        }
        self.checked()
    }

    pub fn altered(&self, alteration: &Alteration) -> Result<Self, String> {
        let mut new = self.clone();
        if alteration.resets_others {
            new.given.clear();
        }
        for Change { name, operation, value } in &alteration.changes {
            let value = match operation {
                Operation::Set => value.to_string(),
                Operation::Append => {
                    Vec::from_iter(new.list(name)?.chain(items_of(value))).join(",")
                }
                Operation::Subtract => {
                    let unwanted = BTreeSet::from_iter(items_of(value));
                    Vec::from_iter(new.list(name)?.filter(|it| !unwanted.contains(it))).join(",")
                }
                Operation::Reset => {
                    new.given.remove(name.as_str());
                    continue;
                }
            };
            new.set(name, &value, Maker::KafkaClient)?;
        }
        new.checked()
    }

    /// `None` if it has the default.
    pub fn given(&self, name: &str) -> Option<&Name> {
        self.given.get(name)
    }

    pub fn default_of(&self, setting: &TopicSetting) -> &str {
        if setting.name == BATCH_BYTES { &self.default_batch_bytes } else { setting.default }
    }

    /// It is empty for a name that is no setting's.
    pub fn value(&self, name: &str) -> &str {
        let default = || TopicSetting::named(name).map_or("", |setting| self.default_of(setting));
        self.given(name).map_or_else(default, Name::as_str)
    }

    /// `None` is no limit, which Kafka writes as a negative number or as the largest.
    pub fn limit(&self, name: &str) -> Option<u64> {
        self.value(name).parse().ok().filter(|&limit| limit < i64::MAX as u64)
    }

    /// `None` if it is negative.
    pub fn time(&self, name: &str) -> Option<Duration> {
        self.value(name).parse().ok().map(Duration::from_millis)
    }

    pub fn policy(&self) -> Policy {
        Policy::parse(self.value(CLEANUP_POLICY)).unwrap_or_default()
    }

    /// `retention.ms`, which counts only if the policy deletes.
    pub fn retention_time(&self) -> Option<Duration> {
        self.limit(RETENTION_MS).filter(|_| self.policy().deletes).map(Duration::from_millis)
    }

    /// The same for `retention.bytes`, which is for each partition.
    pub fn retention_bytes(&self) -> Option<usize> {
        self.limit(RETENTION_BYTES).filter(|_| self.policy().deletes)?.try_into().ok()
    }

    pub fn uses_append_time(&self) -> bool {
        self.value(TIMESTAMP_TYPE) == "LogAppendTime"
    }

    fn list(&self, name: &str) -> Result<impl Iterator<Item = &str>, String> {
        if !TopicSetting::named(name).is_some_and(|setting| setting.values.is_list()) {
            return Err(format!("{name:?} is no list, so nothing can be appended or subtracted"));
        }
        Ok(items_of(self.value(name)))
    }

    fn set(&mut self, name: &str, value: &str, asker: Maker) -> Result<(), String> {
        let Some(TopicSetting { name, values, in_memory, .. }) = TopicSetting::named(name) else {
            return Err(format!(
                "Kafka 4.4 has no topic setting {name:?}; check its spelling, or give it only when \
                 the broker is on a cluster that has it"
            ));
        };
        if !values.include(value) {
            return Err(format!("{name} must be {values}, not {:?}", value.trim()));
        }
        let value = values.tidy(value);
        if value.len() > MOST_VALUE_BYTES {
            return Err(format!("{name} may have at most {MOST_VALUE_BYTES} bytes in memory"));
        }
        match *in_memory {
            InMemory::AppliesBut(refused, why) if value == refused => {
                if asker == Maker::KafkaClient {
                    return Err(format!("{name}={value} is refused: partix's listener {why}"));
                }
            }
            _ => _ = self.given.insert(name, value.into()),
        }
        Ok(())
    }

    fn checked(self) -> Result<Self, String> {
        let lag = |name| self.limit(name).unwrap_or(u64::MAX);
        if lag(LEAST_COMPACTION_LAG) > lag(MOST_COMPACTION_LAG) {
            return Err(format!("{LEAST_COMPACTION_LAG} must not be over {MOST_COMPACTION_LAG}"));
        }
        Ok(self)
    }
}
