//! The settings that a new topic is given, and what partix makes of those that a topic has.

use std::collections::BTreeMap;
use std::time::Duration;

use super::existing::share;
use crate::message::topic::{CreateTopic, millis};
use crate::model::topic_settings::{
    BATCH_BYTES, CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS, TOMBSTONE_MS,
};

/// Kafka does not say whether a topic has grown, which its tables must know, and a topic can have no
/// setting of ours. So each has its first partition count in this, where a few
/// milliseconds change nothing. Users have it stored.
const FIRST_PARTITIONS: &str = "segment.jitter.ms";

/// As the value of a retention.
pub(super) const NO_LIMIT: &str = "-1";

/// Retention deletes whole segments, so a segment is this part of what is to be kept.
const SEGMENTS_KEPT: u64 = 8;

/// Compaction leaves the newest segment alone, and a table reads all of it. But a broker has files
/// open for each segment, so they grow with the topic's budget, of which each is this part.
const SEGMENTS_COMPACTED: u64 = 256;
const DAY_MILLIS: u64 = 86_400_000;

pub(super) type Settings = BTreeMap<String, String>;

/// What partix needs to know of a topic's settings. `None` is no limit, or none that may be seen.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TopicLimits {
    pub batch_bytes: Option<usize>,
    pub is_compacted: Option<bool>,
    tombstone_millis: Option<u64>,
    pub(super) first_partitions: Option<u32>,
    pub(super) retention_bytes: Option<u64>,
    pub(super) retention_millis: Option<u64>,
}

impl TopicLimits {
    pub(super) const SETTINGS: [&str; 6] = [
        BATCH_BYTES,
        FIRST_PARTITIONS,
        RETENTION_BYTES,
        RETENTION_MS,
        CLEANUP_POLICY,
        TOMBSTONE_MS,
    ];

    pub(super) fn read<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Self {
        let number = |name| value_of(name).and_then(|value| value.parse::<u64>().ok());
        let policy = value_of(CLEANUP_POLICY);
        let deletes = policy.is_none_or(|policy| policy.contains("delete"));
        let is_compacted = policy.map(|policy| policy.contains("compact"));
        Self {
            batch_bytes: number(BATCH_BYTES).map(|bytes| bytes as usize),
            is_compacted,
            tombstone_millis: number(TOMBSTONE_MS),
            first_partitions: number(FIRST_PARTITIONS).and_then(|it| it.try_into().ok()),
            retention_bytes: number(RETENTION_BYTES).filter(|_| deletes),
            retention_millis: number(RETENTION_MS).filter(|_| deletes),
        }
    }

    /// `None` if it is not compacted. One whose settings may not be seen is taken to have Kafka's default.
    pub fn tombstone_time(&self) -> Option<Duration> {
        let time = Duration::from_millis(self.tombstone_millis.unwrap_or(DAY_MILLIS));
        (self.is_compacted != Some(false)).then_some(time)
    }
}

/// Which records go is never left to the cluster's defaults, which delete unread ones after a week.
pub(super) fn needed_settings(spec: &CreateTopic, record_bytes: usize) -> Settings {
    let policy = match (spec.is_compacted, spec.deletes()) {
        (true, true) => "compact,delete",
        (true, false) => "compact",
        (false, _) => "delete",
    };
    let age = spec.max_age.and_then(millis);
    let size = spec.budget.filter(|_| spec.drop_oldest).and_then(|it| share(it, spec.partitions));
    let limit = |limit: Option<i64>| limit.map_or(NO_LIMIT.into(), |it| it.to_string());
    let mut ours = vec![(BATCH_BYTES, record_bytes.to_string()), (CLEANUP_POLICY, policy.into())];
    // Otherwise a retention has no effect, and a cluster's policy may forbid an endless one.
    if spec.policy().deletes {
        ours.extend([(RETENTION_MS, limit(age)), (RETENTION_BYTES, limit(size))]);
    }
    let ours = ours.into_iter().map(|(name, value)| (name.to_owned(), value));
    ours.chain(spec.kafka_settings.iter().cloned()).collect()
}

/// Segments that roll often enough for retention and compaction, which leave the newest one alone.
/// Kafka's own roll at a week or 1 GiB.
pub(super) fn segment_settings(spec: &CreateTopic, needed: &Settings) -> Settings {
    let number = |name| needed.get(name).and_then(|value| value.parse::<u64>().ok());
    let part_kept = |name| number(name).map(|kept| kept / SEGMENTS_KEPT);
    let (mut millis, mut bytes) = (part_kept(RETENTION_MS), part_kept(RETENTION_BYTES));
    if spec.policy().compacts {
        let part = spec.budget.unwrap_or(0) as u64 / SEGMENTS_COMPACTED;
        millis = Some(millis.map_or(DAY_MILLIS, |it| it.min(DAY_MILLIS)));
        bytes = Some(bytes.map_or(part, |it| it.min(part)));
    }
    // Kafka takes no segment under 1 MiB, and no batch that is larger than a segment.
    let least_bytes = number(BATCH_BYTES).unwrap_or(0).max(1 << 20);
    let millis = millis.map(|it| it.max(1_000)).filter(|&it| it < 7 * DAY_MILLIS);
    let bytes = bytes.map(|it| it.max(least_bytes)).filter(|&it| it < 1 << 30);
    let rolls = [
        ("segment.ms", millis),
        ("segment.bytes", bytes),
        (FIRST_PARTITIONS, Some(spec.partitions.into())),
    ]
    .into_iter();
    rolls.filter_map(|(name, value)| Some((name.into(), value?.to_string()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic() -> CreateTopic {
        CreateTopic::new("t", 2)
    }

    /// The policy, the two retentions, and the segments' size, jitter and time.
    fn settings(spec: CreateTopic) -> String {
        let needed = needed_settings(&spec, 1_200_000);
        let mut all: Settings =
            segment_settings(&spec, &needed).into_iter().chain(needed).collect();
        all.remove(BATCH_BYTES);
        Vec::from_iter(all.into_values()).join(" ")
    }

    #[test]
    fn a_topic_keeps_everything_unless_it_is_told_what_to_let_go() {
        assert_eq!(settings(topic()), "delete -1 -1 2");
        assert_eq!(settings(topic().budget(4_000_000)), "delete -1 -1 2");
        assert_eq!(settings(topic().keep_forever()), "delete -1 -1 2");
    }

    #[test]
    fn segments_are_a_part_of_the_retention_and_hold_the_largest_record() {
        let aging = || topic().max_age(Duration::from_secs(80));
        assert_eq!(
            settings(aging().budget(4_000_000).drop_oldest()),
            "delete 2000000 80000 1200000 2 10000"
        );
        assert_eq!(settings(aging().kafka_setting("segment.ms", "5")), "delete -1 80000 2 5");
    }

    #[test]
    fn a_compacted_topics_segments_are_small_and_grow_with_its_budget() {
        assert_eq!(settings(topic().compact()), "compact 1200000 2 86400000");
        assert_eq!(settings(topic().compact().budget(1 << 32)), "compact 16777216 2 86400000");
    }
}
