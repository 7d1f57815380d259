//! What a `CreateTopic` comes to in memory, for a new topic and for one that exists.

use std::time::Duration;

use crate::message::topic::{CreateTopic, Differences};
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::TopicInfo;
use crate::model::topic_settings::{
    CLEANUP_POLICY, Cleanup, Policy, RETENTION_BYTES, RETENTION_MS, Retention, check_in_memory,
};

/// Kafka deletes whole segments, so it keeps this much more than the smallest retention.
const LEAST_SEGMENT_BYTES: usize = 1 << 20;

/// Checks Kafka's settings, and turns those that apply into the fields that a topic goes by.
pub(super) fn apply_kafka_settings(
    mut spec: CreateTopic,
    limits: &Limits,
) -> Result<CreateTopic, Error> {
    let Cleanup { millis, bytes, .. } = check_kafka_settings(&spec, limits)?;
    let Policy { compacts, deletes } = spec.policy();
    spec.is_compacted = compacts;
    if !deletes {
        spec.keeps_forever |= !compacts;
        return Ok(spec);
    }
    if let Some(millis) = millis.limit() {
        spec.max_age = Some(Duration::from_millis(millis.max(1)));
    }
    if let Some(each) = bytes.limit() {
        let all =
            usize::try_from(each).unwrap_or(usize::MAX).saturating_mul(spec.partitions as usize);
        // Kafka takes a record however small the retention.
        let kept = all.max(limits.value_bytes.saturating_add(LEAST_SEGMENT_BYTES));
        // A smaller budget is full before anything may be dropped.
        if spec.budget.is_none_or(|budget| all <= budget) {
            spec.budget = Some(spec.budget.map_or(kept, |budget| budget.min(kept)));
            spec.drop_oldest = true;
        }
    }
    spec.keeps_forever |=
        millis == Retention::Unlimited && bytes.limit().is_none() && !spec.deletes();
    Ok(spec)
}

fn check_kafka_settings(spec: &CreateTopic, limits: &Limits) -> Result<Cleanup, Error> {
    let invalid = |reason| spec.invalid_setting(reason);
    let cleanup = spec.cleanup().map_err(invalid)?;
    let is_compacted = spec.policy().compacts;
    for (name, value) in spec.last_kafka_settings() {
        check_in_memory(name, value, is_compacted, limits.value_bytes).map_err(invalid)?;
    }
    let lag = |name| spec.given(name).and_then(|value| value.trim().parse::<i64>().ok());
    match (lag("min.compaction.lag.ms"), lag("max.compaction.lag.ms")) {
        (Some(least), Some(most)) if least > most => {
            Err(invalid("min.compaction.lag.ms must not be over max.compaction.lag.ms".into()))
        }
        _ => Ok(cleanup),
    }
}

/// `asked` has had its Kafka settings applied. `keeps_forever` is how `topic` was made.
pub(super) fn differences(
    asked: &CreateTopic,
    topic: &TopicInfo,
    keeps_forever: bool,
) -> Differences {
    let is_compacted = topic.is_compacted == Some(true);
    let mut differences = Differences::in_retention(asked, topic, !keeps_forever && !is_compacted);
    if asked.drop_oldest && !topic.drop_oldest {
        differences.add("drop_oldest", "drops no record to make room for another");
    }
    if let Some((wanted, has)) =
        asked.budget.zip(topic.budget).filter(|(wanted, has)| wanted != has)
    {
        differences.add(format!("a budget of {wanted} bytes"), format!("has one of {has}"));
    }

    // Unlike the fields, Kafka's settings can also ask that something be off.
    let Ok(Cleanup { policy, millis, bytes }) = asked.cleanup() else { return differences };
    let mut forbids = |name, has: &str| {
        differences.add(format!("{name}={}", asked.given(name).unwrap_or_default()), has);
    };
    if policy.is_some_and(|policy| !policy.compacts) && is_compacted {
        forbids(CLEANUP_POLICY, "is compacted");
    }
    if let (Retention::Unlimited, Some(age)) = (millis, topic.max_age) {
        forbids(RETENTION_MS, &format!("has max_age {age:?}"));
    }
    if bytes == Retention::Unlimited && topic.drop_oldest && !asked.drop_oldest {
        forbids(RETENTION_BYTES, "drops its oldest records");
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(spec: CreateTopic, name: &str, value: &str) -> Result<CreateTopic, Error> {
        apply_kafka_settings(spec.kafka_setting(name, value), &Limits::default())
    }

    fn topic() -> CreateTopic {
        CreateTopic::new("t", 2)
    }

    #[test]
    fn a_setting_is_taken_where_the_broker_behaves_so_and_otherwise_says_what_to_do() {
        let most = "9223372036854775807";
        for (name, met, unmet) in [
            ("max.message.bytes", "10000000", "1000"),
            ("message.timestamp.type", "CreateTime", "LogAppendTime"),
            ("message.timestamp.after.max.ms", most, "1000"),
            ("min.compaction.lag.ms", "0", "1000"),
            ("max.compaction.lag.ms", most, "1000"),
            ("delete.retention.ms", "0", "1000"),
        ] {
            applied(topic().compact(), name, met).map(drop).unwrap();
            let error = applied(topic().compact(), name, unmet).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains("only when the broker is on Kafka"));
        }
        assert!(applied(topic(), "delete.retention.ms", "1000").is_ok());
    }

    #[test]
    fn an_unknown_name_or_a_bad_value_is_refused_though_it_would_have_no_meaning() {
        for (name, value, words) in [
            ("retention.msec", "1", "no topic setting \"retention.msec\""),
            ("segment.bytes", "1000", "from 1048576 to 2147483647, not \"1000\""),
            ("compression.type", "zip", "one of uncompressed, zstd"),
        ] {
            let error = applied(topic(), name, value).unwrap_err().to_string();
            assert!(error.contains(words) && error.contains("topic \"t\""), "{error}");
        }
    }

    #[test]
    fn a_retention_size_holds_the_largest_value_and_drops_nothing_under_a_smaller_budget() {
        let room = |spec, each| {
            let spec = applied(spec, RETENTION_BYTES, each).unwrap();
            (spec.budget, spec.drop_oldest)
        };
        assert_eq!(room(topic(), "0"), (Some(2 << 20), true));
        assert_eq!(room(topic(), "-1"), (None, false));
        assert_eq!(room(topic().budget(9_000_000), "4000000"), (Some(8_000_000), true));
        assert_eq!(room(topic().budget(7_000_000), "4000000"), (Some(7_000_000), false));
    }
}
