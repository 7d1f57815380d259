//! What a `CreateTopic` comes to in memory, for a new topic and for one that exists.

use std::sync::Arc;

use super::state::LEAST_SEGMENT_BYTES;
use crate::message::topic::{CreateTopic, Differences, millis};
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::report::TopicInfo;
use crate::model::topic_settings::{
    BATCH_BYTES, CLEANUP_POLICY, Cleanup, InMemory, LONGEST, Maker, Policy, RETENTION_BYTES,
    RETENTION_MS, Retention, TIMESTAMP_AFTER, TOMBSTONE_MS, TopicSetting, TopicSettings,
};

/// Checks Kafka's settings, and makes them and partix's own fields say the same.
pub(super) fn apply_kafka_settings(
    mut spec: CreateTopic,
    limits: &Limits,
) -> Result<CreateTopic, Error> {
    if let Some(settings) = &spec.settings {
        // Kafka lets no record go because it has been read, or for room.
        (spec.is_compacted, spec.keeps_forever) = (settings.policy().compacts, true);
        return Ok(spec);
    }
    let own = own_rules(&spec, limits);
    let own = own.iter().map(|(name, value)| (*name, value.as_str()));
    let settings = TopicSettings::defaults(Maker::Partix, limits)
        .with(own.chain(spec.last_kafka_settings()))
        .map_err(|reason| spec.invalid_setting(reason))?;
    spec.settings = Some(Arc::new(settings));
    let Cleanup { millis, bytes, .. } = spec.cleanup().map_err(|it| spec.invalid_setting(it))?;
    let Policy { compacts, deletes } = spec.policy();
    spec.is_compacted = compacts;
    if !deletes {
        spec.keeps_forever |= !compacts;
        return Ok(spec);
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

/// partix's own rules as settings, where they are not Kafka's defaults.
fn own_rules(spec: &CreateTopic, limits: &Limits) -> Vec<(&'static str, String)> {
    let budget = spec.drop_oldest.then(|| spec.budget.unwrap_or(limits.topic_budget));
    let share = budget.and_then(|it| i64::try_from(it.checked_div(spec.partitions as usize)?).ok());
    let mut rules = vec![
        (BATCH_BYTES, limits.record_bytes().to_string()),
        (RETENTION_MS, spec.max_age.and_then(millis).unwrap_or(-1).to_string()),
        (TIMESTAMP_AFTER, LONGEST.into()),
    ];
    rules.extend(share.map(|share| (RETENTION_BYTES, share.to_string())));
    if spec.policy().compacts {
        // A tombstone stays only until the groups and tables have passed it.
        rules.extend([(CLEANUP_POLICY, spec.policy().to_string()), (TOMBSTONE_MS, "0".into())]);
    }
    rules
}

/// `asked` has had its Kafka settings applied. `keeps_forever` is how `topic` was made.
pub(super) fn differences(
    asked: &CreateTopic,
    topic: &TopicInfo,
    keeps_forever: bool,
) -> Differences {
    let is_compacted = topic.is_compacted == Some(true);
    let max_age = asked.max_age.or(asked.settings.as_ref().and_then(|it| it.retention_time()));
    let mut differences = Differences::in_retention(
        &CreateTopic { max_age, ..asked.clone() },
        topic,
        !keeps_forever && !is_compacted,
    );
    add_other_settings(&mut differences, asked, topic);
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

/// Those that have an effect, apart from the three that stand for partix's own rules.
fn add_other_settings(differences: &mut Differences, asked: &CreateTopic, topic: &TopicInfo) {
    let (Some(wanted), Some(has)) = (&asked.settings, &topic.settings) else { return };
    for (name, value) in asked.last_kafka_settings() {
        let applies = TopicSetting::named(name).is_some_and(|it| it.in_memory == InMemory::Applies);
        let is_cleanup = [CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS].contains(&name);
        if applies && !is_cleanup && wanted.value(name) != has.value(name) {
            differences.add(format!("{name}={value}"), format!("has {:?}", has.value(name)));
        }
    }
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
    fn a_value_that_only_kafkas_clients_are_refused_has_no_meaning_from_partix() {
        for (name, value) in [("compression.type", "producer"), ("remote.storage.enable", "true")] {
            let settings = applied(topic(), name, value).unwrap().settings.unwrap();
            assert_eq!(settings.given(name), None);
        }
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
