//! Each topic setting: its values, its default, its name among a broker's, and what it comes to in memory.

use BrokerName::{Absent, Own, Same, Unset};
use InMemory::{Applies, AppliesBut, NoMeaning};

use super::values::Values::{
    self, Boolean, GzipLevel, Int, Long, OneOf, Policies, Ratio, Replicas,
};

pub(crate) const BATCH_BYTES: &str = "max.message.bytes";
pub(crate) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(crate) const COMPRESSION: &str = "compression.type";
pub(crate) const DECOMPRESSED_BYTES: &str = "max.decompressed.message.bytes";
pub(crate) const IN_SYNC_REPLICAS: &str = "min.insync.replicas";
pub(crate) const LEAST_COMPACTION_LAG: &str = "min.compaction.lag.ms";
pub(crate) const MOST_COMPACTION_LAG: &str = "max.compaction.lag.ms";
pub(crate) const RETENTION_BYTES: &str = "retention.bytes";
pub(crate) const RETENTION_MS: &str = "retention.ms";
pub(crate) const SEGMENT_BYTES: &str = "segment.bytes";
pub(crate) const SEGMENT_MS: &str = "segment.ms";
pub(crate) const TIMESTAMP_AFTER: &str = "message.timestamp.after.max.ms";
pub(crate) const TIMESTAMP_BEFORE: &str = "message.timestamp.before.max.ms";
pub(crate) const TIMESTAMP_TYPE: &str = "message.timestamp.type";
pub(crate) const TOMBSTONE_MS: &str = "delete.retention.ms";

pub(crate) const LONGEST: &str = "9223372036854775807";
const WEEK: &str = "604800000";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

/// In the order of their names. The defaults are Kafka's, but for that of `compression.type`.
#[rustfmt::skip]
pub(crate) static TOPIC_SETTINGS: [TopicSetting; 37] = [
    setting(CLEANUP_POLICY, Policies, "delete", Own("log.cleanup.policy"), Applies),
    setting("compression.gzip.level", GzipLevel, "-1", Same, NoMeaning),
    setting("compression.lz4.level", Int(1, 17), "9", Same, NoMeaning),
    setting(COMPRESSION, OneOf(CODECS), "uncompressed", Same,
        AppliesBut("producer", "does not keep a producer's batches; name a codec, or leave it out")),
    setting("compression.zstd.level", Int(-131_072, 22), "3", Same, NoMeaning),
    setting(TOMBSTONE_MS, Long(0), "86400000", Own("log.cleaner.delete.retention.ms"), Applies),
    setting("errors.deadletterqueue.group.enable", Boolean, "false", Absent, NoMeaning),
    setting("file.delete.delay.ms", Long(0), "60000", Own("log.segment.delete.delay.ms"), NoMeaning),
    setting("flush.messages", Long(1), LONGEST, Own("log.flush.interval.messages"), NoMeaning),
    setting("flush.ms", Long(0), LONGEST, Unset("log.flush.interval.ms"), NoMeaning),
    setting("follower.replication.throttled.replicas", Replicas, "", Absent, NoMeaning),
    setting("index.interval.bytes", int_from(0), "4096", Own("log.index.interval.bytes"), NoMeaning),
    setting("leader.replication.throttled.replicas", Replicas, "", Absent, NoMeaning),
    setting("local.retention.bytes", Long(-2), "-2", Own("log.local.retention.bytes"), NoMeaning),
    setting("local.retention.ms", Long(-2), "-2", Own("log.local.retention.ms"), NoMeaning),
    setting(MOST_COMPACTION_LAG, Long(1), LONGEST, Own("log.cleaner.max.compaction.lag.ms"), Applies),
    setting(DECOMPRESSED_BYTES, Int(1, 2_147_483_639), "2147483639", Same, Applies),
    setting(BATCH_BYTES, int_from(0), "1048588", Own("message.max.bytes"), Applies),
    setting(TIMESTAMP_AFTER, Long(0), "3600000", Own("log.message.timestamp.after.max.ms"), Applies),
    setting(TIMESTAMP_BEFORE, Long(0), LONGEST, Own("log.message.timestamp.before.max.ms"), Applies),
    setting(TIMESTAMP_TYPE, OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        Own("log.message.timestamp.type"), Applies),
    setting("min.cleanable.dirty.ratio", Ratio, "0.5", Own("log.cleaner.min.cleanable.ratio"), NoMeaning),
    setting(LEAST_COMPACTION_LAG, Long(0), "0", Own("log.cleaner.min.compaction.lag.ms"), Applies),
    // Kafka asks for no more replicas in sync than a topic has.
    setting(IN_SYNC_REPLICAS, int_from(1), "1", Same, NoMeaning),
    setting("preallocate", Boolean, "false", Own("log.preallocate"), NoMeaning),
    setting("remote.copy.lag.bytes", Long(-1), "-1", Own("log.remote.copy.lag.bytes"), NoMeaning),
    setting("remote.copy.lag.ms", Long(-1), "0", Own("log.remote.copy.lag.ms"), NoMeaning),
    setting("remote.log.copy.disable", Boolean, "false", Absent, NoMeaning),
    setting("remote.log.delete.on.disable", Boolean, "false", Absent, NoMeaning),
    setting("remote.storage.enable", Boolean, "false", Absent,
        AppliesBut("true", "has no tiered storage; leave it out")),
    setting(RETENTION_BYTES, Long(i64::MIN), "-1", Own("log.retention.bytes"), Applies),
    setting(RETENTION_MS, Long(-1), WEEK, Unset("log.retention.ms"), Applies),
    // It is how far a compacted partition grows before it is compacted.
    setting(SEGMENT_BYTES, int_from(1 << 20), "1073741824", Own("log.segment.bytes"), Applies),
    setting("segment.index.bytes", int_from(4), "10485760", Own("log.index.size.max.bytes"), NoMeaning),
    setting("segment.jitter.ms", Long(0), "0", Unset("log.roll.jitter.ms"), NoMeaning),
    // It is how soon a compacted topic is compacted.
    setting(SEGMENT_MS, Long(1), WEEK, Unset("log.roll.ms"), Applies),
    setting("unclean.leader.election.enable", Boolean, "false", Same, NoMeaning),
];

pub(crate) struct TopicSetting {
    pub name: &'static str,
    pub values: Values,
    pub default: &'static str,
    pub broker_name: BrokerName,
    pub in_memory: InMemory,
}

/// The broker's setting that gives a topic's its default.
#[derive(Clone, Copy)]
pub(crate) enum BrokerName {
    Same,
    Own(&'static str),
    /// It has no value, and the default comes from elsewhere.
    Unset(&'static str),
    Absent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InMemory {
    Applies,
    /// It is about disks, replicas or share groups. It is kept, and reads back.
    NoMeaning,
    /// A Kafka client is refused this value, with these words about the listener. partix's own
    /// readers could not tell the difference, so from a `CreateTopic` it has no meaning.
    AppliesBut(&'static str, &'static str),
}

const fn setting(
    name: &'static str,
    values: Values,
    default: &'static str,
    broker_name: BrokerName,
    in_memory: InMemory,
) -> TopicSetting {
    TopicSetting { name, values, default, broker_name, in_memory }
}

const fn int_from(least: i32) -> Values {
    Int(least, i32::MAX)
}

impl TopicSetting {
    pub fn named(name: &str) -> Option<&'static Self> {
        let place = TOPIC_SETTINGS.binary_search_by_key(&name, |setting| setting.name);
        place.ok().map(|place| &TOPIC_SETTINGS[place])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_found_by_its_name_and_takes_its_own_default() {
        for TopicSetting { name, values, default, .. } in &TOPIC_SETTINGS {
            assert_eq!(TopicSetting::named(name).map(|found| found.name), Some(*name));
            assert!(values.include(default) && values.tidy(default) == *default, "{name}");
        }
    }
}
