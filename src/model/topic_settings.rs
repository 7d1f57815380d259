//! Kafka 4.4's topic settings: the values that each takes, and what it comes to in memory.
//!
//! It imports nothing of partix's, so that a test can include it and hold it to a real broker.

use std::fmt;

use InMemory::{Applies, NoMeaning, Only, OnlyIfCompacted, SizeLimit};
use Values::{Boolean, OneOf, Policies, Ratio, Replicas};

pub(crate) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(crate) const RETENTION_BYTES: &str = "retention.bytes";
pub(crate) const RETENTION_MS: &str = "retention.ms";
pub(crate) const TIMESTAMP_TYPE: &str = "message.timestamp.type";

const NO_LIMIT: &str = "9223372036854775807";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

const ANY_TIMESTAMP: InMemory = Only(NO_LIMIT, "takes any timestamp");

#[rustfmt::skip]
pub(crate) const TOPIC_SETTINGS: [TopicSetting; 37] = [
    setting(CLEANUP_POLICY, Policies, Applies),
    setting("compression.gzip.level", Values::GzipLevel, NoMeaning),
    setting("compression.lz4.level", Values::Whole(1, 17), NoMeaning),
    setting("compression.type", OneOf(CODECS), NoMeaning),
    setting("compression.zstd.level", Values::Whole(-131_072, 22), NoMeaning),
    setting("delete.retention.ms", long_from(0),
        OnlyIfCompacted("0", "keeps a tombstone only until the groups and tables have passed it")),
    setting("errors.deadletterqueue.group.enable", Boolean, NoMeaning),
    setting("file.delete.delay.ms", long_from(0), NoMeaning),
    setting("flush.messages", long_from(1), NoMeaning),
    setting("flush.ms", long_from(0), NoMeaning),
    setting("follower.replication.throttled.replicas", Replicas, NoMeaning),
    setting("index.interval.bytes", int_from(0), NoMeaning),
    setting("leader.replication.throttled.replicas", Replicas, NoMeaning),
    setting("local.retention.bytes", long_from(-2), NoMeaning),
    setting("local.retention.ms", long_from(-2), NoMeaning),
    setting("max.compaction.lag.ms", long_from(1),
        OnlyIfCompacted(NO_LIMIT, "compacts as a topic grows, and not by the clock")),
    setting("max.decompressed.message.bytes", Values::Whole(1, 2_147_483_639), SizeLimit),
    setting("max.message.bytes", int_from(0), SizeLimit),
    setting("message.timestamp.after.max.ms", long_from(0), ANY_TIMESTAMP),
    setting("message.timestamp.before.max.ms", long_from(0), ANY_TIMESTAMP),
    setting(TIMESTAMP_TYPE, OneOf(&["CreateTime", "LogAppendTime"]),
        Only("CreateTime", "keeps the timestamp that a record comes with")),
    setting("min.cleanable.dirty.ratio", Ratio, NoMeaning),
    setting("min.compaction.lag.ms", long_from(0),
        OnlyIfCompacted("0", "may compact a record once the groups and tables have passed it")),
    setting("min.insync.replicas", int_from(1), NoMeaning),
    setting("preallocate", Boolean, NoMeaning),
    setting("remote.copy.lag.bytes", long_from(-1), NoMeaning),
    setting("remote.copy.lag.ms", long_from(-1), NoMeaning),
    setting("remote.log.copy.disable", Boolean, NoMeaning),
    setting("remote.log.delete.on.disable", Boolean, NoMeaning),
    setting("remote.storage.enable", Boolean, NoMeaning),
    setting(RETENTION_BYTES, long_from(i64::MIN), Applies),
    setting(RETENTION_MS, long_from(-1), Applies),
    setting("segment.bytes", int_from(1 << 20), NoMeaning),
    setting("segment.index.bytes", int_from(4), NoMeaning),
    setting("segment.jitter.ms", long_from(0), NoMeaning),
    setting("segment.ms", long_from(1), NoMeaning),
    setting("unclean.leader.election.enable", Boolean, NoMeaning),
];

pub(crate) struct TopicSetting {
    pub name: &'static str,
    pub values: Values,
    in_memory: InMemory,
}

#[derive(Clone, Copy)]
pub(crate) enum Values {
    Boolean,
    /// From the first to the second.
    Whole(i64, i64),
    GzipLevel,
    Ratio,
    OneOf(&'static [&'static str]),
    Policies,
    Replicas,
}

#[derive(Clone, Copy)]
enum InMemory {
    /// It is a part of [`Cleanup`].
    Applies,
    /// It is about disks, replicas or share groups.
    NoMeaning,
    /// The one value that says what the embedded broker does, and that in words.
    Only(&'static str, &'static str),
    /// As `Only` on a compacted topic. On any other, Kafka does not use it either.
    OnlyIfCompacted(&'static str, &'static str),
    /// The broker's own limit on a value must meet it.
    SizeLimit,
}

const fn setting(name: &'static str, values: Values, in_memory: InMemory) -> TopicSetting {
    TopicSetting { name, values, in_memory }
}

const fn int_from(least: i64) -> Values {
    Values::Whole(least, i32::MAX as i64)
}

const fn long_from(least: i64) -> Values {
    Values::Whole(least, i64::MAX)
}

impl TopicSetting {
    pub fn named(name: &str) -> Option<&'static Self> {
        TOPIC_SETTINGS.iter().find(|setting| setting.name == name)
    }
}

/// Says why the embedded broker refuses a setting, if it does. `value_bytes` is its limit on a value.
pub(crate) fn check_in_memory(
    name: &str,
    value: &str,
    is_compacted: bool,
    value_bytes: usize,
) -> Result<(), String> {
    let Some(TopicSetting { values, in_memory, .. }) = TopicSetting::named(name) else {
        return Err(format!(
            "Kafka 4.4 has no topic setting {name:?}; check its spelling, or give it only when \
             the broker is on a cluster that has it"
        ));
    };
    let value = value.trim();
    if !values.include(value) {
        return Err(format!("{name} must be {values}, not {value:?}"));
    }
    let (behaviour, remedy) = match *in_memory {
        Applies | NoMeaning => return Ok(()),
        OnlyIfCompacted(..) if !is_compacted => return Ok(()),
        Only(only, _) | OnlyIfCompacted(only, _) if are_same(value, only) => return Ok(()),
        Only(_, behaviour) | OnlyIfCompacted(_, behaviour) => (behaviour.into(), "leave it out"),
        SizeLimit if value.parse().is_ok_and(|most: usize| most >= value_bytes) => return Ok(()),
        SizeLimit => (
            format!("takes values of up to {value_bytes} bytes in every topic"),
            "lower Limits::value_bytes",
        ),
    };
    Err(format!(
        "{name}={value} cannot be had in memory, where the broker {behaviour}; {remedy}, or give \
         the setting only when the broker is on Kafka"
    ))
}

/// Whether two texts are one value, such as `compact,delete` and `delete, compact`.
pub(crate) fn are_same(first: &str, second: &str) -> bool {
    let items = |list: &str| {
        let plain = |item: &str| match (item.parse::<i64>(), decimal(item)) {
            (Ok(whole), _) => whole.to_string(),
            (_, Some(decimal)) => decimal.to_string(),
            _ => item.to_ascii_lowercase(),
        };
        std::collections::BTreeSet::from_iter(items_of(list).map(plain))
    };
    items(first) == items(second)
}

fn items_of(list: &str) -> impl Iterator<Item = &str> {
    let is_empty = list.trim().is_empty();
    list.split(',').map(str::trim).filter(move |_| !is_empty)
}

/// Java allows a letter for the type at the end.
fn decimal(text: &str) -> Option<f64> {
    text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok()
}

impl Values {
    pub fn include(self, value: &str) -> bool {
        let value = value.trim();
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let is_replica = |item: &str| {
            item.is_empty()
                || item.split_once(':').is_some_and(|it| is_number(it.0) && is_number(it.1))
        };
        match self {
            Boolean => ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(value)),
            Self::Whole(least, most) => value.parse().is_ok_and(|it| (least..=most).contains(&it)),
            Self::GzipLevel => matches!(value.parse(), Ok(-1 | 1..=9_i32)),
            Ratio => decimal(value).is_some_and(|it| (0.0..=1.0).contains(&it)),
            OneOf(words) => words.contains(&value),
            Policies => Policy::parse(value).is_some(),
            Replicas => value == "*" || items_of(value).all(is_replica),
        }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Boolean => write!(f, "true or false"),
            Self::Whole(i64::MIN, i64::MAX) => write!(f, "a whole number"),
            Self::Whole(least, i64::MAX) => write!(f, "a whole number of at least {least}"),
            Self::Whole(least, most) => write!(f, "a whole number from {least} to {most}"),
            Self::GzipLevel => write!(f, "a whole number from 1 to 9, or -1"),
            Ratio => write!(f, "a number from 0 to 1"),
            OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Policies => write!(f, "delete, compact or both"),
            Replicas => write!(f, "* or a list of PARTITION:BROKER"),
        }
    }
}

/// A value of `cleanup.policy`. With neither part, Kafka keeps every record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub compacts: bool,
    pub deletes: bool,
}

impl Policy {
    pub fn parse(list: &str) -> Option<Self> {
        items_of(list).try_fold(Self::default(), |policy, word| match word {
            "delete" => Some(Self { deletes: true, ..policy }),
            "compact" => Some(Self { compacts: true, ..policy }),
            _ => None,
        })
    }
}

/// A value of `retention.ms` or `retention.bytes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    NotGiven,
    Unlimited,
    UpTo(u64),
}

impl Retention {
    pub fn limit(self) -> Option<u64> {
        match self {
            Self::UpTo(limit) => Some(limit),
            Self::NotGiven | Self::Unlimited => None,
        }
    }
}

/// The settings that say which records go. The two limits count only if the policy deletes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cleanup {
    pub policy: Option<Policy>,
    pub millis: Retention,
    /// For each partition.
    pub bytes: Retention,
}

impl Cleanup {
    /// `given` finds a setting's value by its name.
    pub fn read<'a>(given: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let retention = |name| match given(name).map(|value| value.trim().parse::<i64>()) {
            None => Ok(Retention::NotGiven),
            Some(Ok(number)) => Ok(number.try_into().map_or(Retention::Unlimited, Retention::UpTo)),
            Some(Err(_)) => Err(format!("{name} must be a whole number")),
        };
        let policy = given(CLEANUP_POLICY).map(|list| {
            Policy::parse(list).ok_or_else(|| format!("{CLEANUP_POLICY} must be {Policies}"))
        });
        Ok(Self {
            policy: policy.transpose()?,
            millis: retention(RETENTION_MS)?,
            bytes: retention(RETENTION_BYTES)?,
        })
    }
}
