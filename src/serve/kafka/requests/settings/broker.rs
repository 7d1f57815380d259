//! Those of a Kafka broker's settings that say something true of the listener.

use super::ValueType::{self, Boolean, Int, List, Long, Short};
use super::{Source, fallbacks, synonym};
use crate::model::Name;
use crate::model::topic_settings::{
    BrokerName, Maker, TOPIC_SETTINGS, TopicSetting, TopicSettings,
};
use crate::serve::kafka::code::{Code, Refusal};
use crate::serve::kafka::service::{NODE, Service};
use crate::wire::messages::DescribedSetting;

const MOST_INT: &str = "2147483647";

/// With no name, it is those that are set for the whole cluster.
pub(super) fn settings(service: &Service, name: &str) -> Result<Vec<DescribedSetting>, Refusal> {
    let defaults = TopicSettings::defaults(Maker::KafkaClient, &service.limits);
    let for_topics = TOPIC_SETTINGS.iter().filter_map(|it| topic_default(it, &defaults));
    if name.is_empty() {
        let mut settings =
            Vec::from_iter(for_topics.filter(|it| it.source == Source::Cluster as i8));
        settings.iter_mut().for_each(|it| it.synonyms.truncate(1));
        return Ok(settings);
    }
    if name.parse() != Ok(NODE) {
        let reason = format!("the only broker is {NODE}, and {name:?} was asked for");
        return Err(Code::InvalidRequest.because(reason));
    }
    Ok(for_topics.chain(fixed()).chain(chosen(service)).collect())
}

fn topic_default(setting: &TopicSetting, defaults: &TopicSettings) -> Option<DescribedSetting> {
    let mut described = DescribedSetting {
        source: Source::Default as i8,
        value_type: ValueType::from(setting.values) as i8,
        synonyms: fallbacks(setting, defaults),
        ..Default::default()
    };
    if let BrokerName::Unset(name) = setting.broker_name {
        described.name = Name::new_static(name);
    } else {
        let first = described.synonyms.first()?.clone();
        (described.name, described.value, described.source) =
            (first.name, first.value, first.source);
    }
    Some(described)
}

/// Those that are the same on every listener.
fn fixed() -> impl Iterator<Item = DescribedSetting> {
    let as_on_kafka = [
        ("default.replication.factor", Int, "1"),
        ("delete.topic.enable", Boolean, "true"),
        ("group.consumer.assignors", List, "uniform,range"),
        ("group.consumer.session.timeout.ms", Int, "45000"),
        ("group.max.session.timeout.ms", Int, "1800000"),
        ("log.cleaner.backoff.ms", Long, "15000"),
        ("log.retention.check.interval.ms", Long, "300000"),
        ("log.retention.hours", Int, "168"),
        ("log.roll.hours", Int, "168"),
        ("offset.metadata.max.bytes", Int, "4096"),
        ("transaction.max.timeout.ms", Int, "900000"),
    ];
    let others = [
        ("fetch.max.bytes", Int, "4194304"),
        ("group.coordinator.rebalance.protocols", List, "classic,consumer"),
        ("group.initial.rebalance.delay.ms", Int, "0"),
        ("group.min.session.timeout.ms", Int, "6000"),
        ("offsets.retention.minutes", Int, MOST_INT),
        ("offsets.topic.replication.factor", Short, "1"),
        ("transaction.state.log.min.isr", Int, "1"),
        ("transaction.state.log.replication.factor", Short, "1"),
    ];
    let from = |source| move |(name, kind, value)| read_only(name, kind, value, source);
    let as_on_kafka = as_on_kafka.into_iter().map(from(Source::Default));
    as_on_kafka.chain(others.into_iter().map(from(Source::BrokerStart)))
}

/// Those that follow the listener's own settings.
fn chosen(service: &Service) -> impl Iterator<Item = DescribedSetting> {
    let listener = &service.settings;
    let int = |count: usize| count.min(i32::MAX as usize).to_string();
    let idle_millis = listener.idle_timeout.as_millis().min(i64::MAX as u128);
    [
        ("auto.create.topics.enable", Boolean, listener.auto_create.is_some().to_string()),
        ("broker.id", Int, NODE.to_string()),
        ("connections.max.idle.ms", Long, idle_millis.to_string()),
        ("group.max.size", Int, int(listener.members)),
        ("max.connections", Int, int(listener.connections)),
        ("node.id", Int, NODE.to_string()),
        ("num.partitions", Int, listener.auto_create.unwrap_or(1).to_string()),
        ("socket.request.max.bytes", Int, int(listener.request_bytes)),
    ]
    .into_iter()
    .map(|(name, kind, value)| read_only(name, kind, &value, Source::BrokerStart))
}

fn read_only(name: &'static str, kind: ValueType, value: &str, source: Source) -> DescribedSetting {
    DescribedSetting {
        name: Name::new_static(name),
        value: Some(value.into()),
        is_read_only: true,
        source: source as i8,
        synonyms: vec![synonym(name, value, source)],
        value_type: kind as i8,
        ..Default::default()
    }
}
