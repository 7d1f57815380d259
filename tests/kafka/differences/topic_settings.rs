//! Topic settings beside a real broker: partix's table of them, and what only Kafka's topics have.

#[allow(dead_code)]
#[path = "../../../src/model/topic_settings/table.rs"]
mod table;
#[allow(dead_code)]
#[path = "../../../src/model/topic_settings/values.rs"]
mod values;

use std::collections::BTreeMap;

use partix::{Broker, CreateTopic, Error};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;

use self::table::{COMPRESSION, TOPIC_SETTINGS};
use self::values::Values;
use crate::backend::{broker, servers, topic, unique};
use crate::others::Other;

fn admin() -> AdminClient<DefaultClientContext> {
    ClientConfig::new().set("bootstrap.servers", servers()).create().unwrap()
}

#[actix::test]
async fn the_table_has_kafkas_names_and_defaults() {
    let (admin, topic) = (admin(), unique("plain"));
    let plain = [NewTopic::new(&topic, 1, TopicReplication::Fixed(1))];
    admin.create_topics(&plain, &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    // partix's own request waits until the topic shows.
    broker().await.send(CreateTopic::new(&topic, 1)).await.unwrap().unwrap();
    let wanted = [ResourceSpecifier::Topic(&topic)];
    let mut described = admin.describe_configs(&wanted, &AdminOptions::new()).await.unwrap();
    let entries = described.remove(0).unwrap().entries;
    // With no setting of its own, it would be taken for one that a look-up has made.
    admin.delete_topics(&[&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let mut ours = BTreeMap::from_iter(TOPIC_SETTINGS.iter().map(|it| (it.name, Some(it.default))));
    ours.insert(COMPRESSION, Some("producer"));
    assert_eq!(
        BTreeMap::from_iter(entries.iter().map(|it| (&*it.name, it.value.as_deref()))),
        ours
    );
}

/// Values of every type, and those on either side of this one's bounds.
fn probes(values: Values) -> Vec<String> {
    let usual = ["", "banana", "FALSE", "-1", "0", " 1 ", "10", "0.5", "*", "0:1, 1:2", "delete,"];
    let mut probes = Vec::from(usual.map(String::from));
    let around =
        |least: i128, most: i128| [least - 1, least, most, most + 1].map(|it| it.to_string());
    match values {
        Values::Int(least, most) => probes.extend(around(least.into(), most.into())),
        Values::Long(least) => probes.extend(around(least.into(), i64::MAX.into())),
        Values::OneOf(words) => {
            probes.extend(words.iter().flat_map(|word| [word.to_string(), word.to_uppercase()]));
        }
        _ => probes.push("compact, delete".into()),
    }
    probes
}

#[actix::test]
async fn the_table_takes_the_values_that_kafka_takes() {
    let (admin, dry_run, mut wrong) =
        (admin(), AdminOptions::new().validate_only(true), Vec::new());
    for setting in &TOPIC_SETTINGS {
        let probes =
            Vec::from_iter(probes(setting.values).into_iter().map(|it| (unique("dry"), it)));
        let topics = Vec::from_iter(probes.iter().map(|(name, value)| {
            NewTopic::new(name, 1, TopicReplication::Fixed(1)).set(setting.name, value)
        }));
        let verdicts = admin.create_topics(&topics, &dry_run).await.unwrap();
        for (name, value) in &probes {
            let is_taken = verdicts.contains(&Ok(name.clone()));
            if is_taken != setting.values.include(value) {
                wrong.push(format!("{}={value:?}; Kafka takes it: {is_taken}", setting.name));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[actix::test]
async fn what_is_refused_in_memory_for_its_name_or_value_is_refused_on_kafka() -> Result<(), Error>
{
    let (kafka, memory) = (broker().await, Broker::connect("memory://").await?);
    let topic = || CreateTopic::new(unique("topic"), 1);
    let lags = topic()
        .kafka_setting("min.compaction.lag.ms", "5")
        .kafka_setting("max.compaction.lag.ms", "4");
    for (spec, name) in [
        (topic().kafka_setting("retention.msec", "1"), "retention.msec"),
        (topic().kafka_setting("min.insync.replicas", "banana"), "min.insync.replicas"),
        (lags, "min.compaction.lag.ms"),
    ] {
        for broker in [&kafka, &memory] {
            let error = broker.send(spec.clone()).await?.unwrap_err().to_string();
            assert!(error.contains(name), "{error}");
        }
    }
    Ok(())
}

#[actix::test]
async fn replication_and_any_setting_are_compared_with_the_existing_topics() -> Result<(), Error> {
    let (broker, name) = topic(1).await;
    let spec = CreateTopic::new(&name, 1).replication(3).kafka_setting("segment.ms", "5");
    let error = broker.send(spec.kafka_setting("retention.msec", "1")).await?.unwrap_err();
    for clause in [
        "replication 3 was asked for, but it has 1",
        "segment.ms=5 was asked for, but it has \"604800000\"",
        "retention.msec=1 was asked for, but it has no such setting",
    ] {
        assert!(error.to_string().contains(clause), "{error}");
    }
    Ok(())
}

#[actix::test]
async fn a_feed_is_the_same_once_partitions_are_added() -> Result<(), Error> {
    let (broker, name) = (broker().await, unique("topic"));
    let feed = CreateTopic::new(&name, 2).budget(8 << 20).drop_oldest();
    assert!(broker.send(feed.clone()).await??);
    Other::at(servers()).add_partitions(&name, 3).await;
    assert!(!broker.send(feed).await??);
    Ok(())
}
