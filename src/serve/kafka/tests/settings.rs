//! Reading and altering settings, and what they ask of the records that come.

mod extremes;
mod retention;

use super::topics::{creating, looking_up};
use super::*;
use crate::model::time::{to_millis, wall_clock};
use crate::{Fetch, Limits, Publish};

const SET: i8 = 0;
const RESET: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const OF_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

fn now() -> i64 {
    to_millis(wall_clock())
}

fn stamped(time: i64) -> Vec<u8> {
    batch_of(&[RecordParts { timestamp: Some(time), ..record(b"v") }])
}

pub(super) fn altering(
    topic: &str,
    changes: &[(i8, &str, &str)],
) -> IncrementalAlterConfigsRequest {
    let change = |&(operation, name, value): &(i8, &str, &str)| SettingChange {
        name: name.into(),
        operation,
        value: Some(value.into()),
    };
    let changes = changes.iter().map(change).collect();
    let resources = vec![ResourceToAlter { kind: 2, name: topic.into(), changes }];
    IncrementalAlterConfigsRequest { resources, is_dry_run: false }
}

impl Client {
    /// With one partition.
    pub(super) async fn make_topic(&mut self, name: &str, settings: &[(&str, &str)]) {
        let made = self.ask(creating(name, 1, settings)).await.topics.remove(0);
        assert_eq!((made.error, made.error_text), (0, None));
    }

    pub(super) async fn set(&mut self, topic: &str, name: &str, value: &str) {
        let altered = self.ask(altering(topic, &[(SET, name, value)])).await.resources.remove(0);
        assert_eq!((altered.error, altered.error_text), (0, None));
    }

    async fn settings(&mut self, kind: i8, name: &str) -> ResourceSettings {
        let resources = vec![WantedSettings { kind, name: name.into(), settings: None }];
        let request =
            DescribeConfigsRequest { resources, wants_synonyms: true, ..Default::default() };
        self.ask(request).await.resources.remove(0)
    }

    /// Those that are set for the topic itself.
    async fn own_settings(&mut self, topic: &str) -> String {
        let own =
            self.settings(2, topic).await.settings.into_iter().filter(|it| it.source == OF_TOPIC);
        Vec::from_iter(own.map(|it| format!("{}={}", it.name, it.value.unwrap()))).join(" ")
    }
}

impl ResourceSettings {
    fn named(&self, name: &str) -> &DescribedSetting {
        self.settings.iter().find(|it| it.name == name).unwrap()
    }

    fn value(&self, name: &str) -> &str {
        self.named(name).value.as_deref().unwrap()
    }
}

fn batches_in(fetched: &FetchedPartition) -> Vec<&[u8]> {
    let (mut rest, mut batches) = (&fetched.records.as_ref().unwrap()[..], Vec::new());
    while let Some(length) = rest.get(8..12) {
        let length = u32::from_be_bytes(length.try_into().unwrap()) as usize;
        batches.extend(rest.split_off(..12 + length));
    }
    batches
}

#[actix::test]
async fn a_topic_keeps_its_settings_and_describes_all_of_them_as_kafka_does() {
    let mut client = Site::start().await.connect().await;
    let given =
        [("min.cleanable.dirty.ratio", ".00010"), ("preallocate", "TRUE"), ("flush.ms", " +05")];
    let made = client.ask(creating("c", 1, &given)).await.topics.remove(0).settings.unwrap();
    assert_eq!((made.len(), made.iter().filter(|it| it.source == OF_TOPIC).count()), (37, 3));
    assert_eq!(
        client.own_settings("c").await,
        "flush.ms=5 min.cleanable.dirty.ratio=1.0E-4 preallocate=true"
    );

    let all = client.settings(2, "c").await;
    let defaults =
        ["retention.ms", "max.message.bytes", "compression.type"].map(|it| all.value(it));
    assert_eq!((all.settings.len(), defaults), (37, ["604800000", "1048588", "uncompressed"]));
    let DescribedSetting { value_type, synonyms, .. } = all.named("preallocate");
    let synonyms = synonyms.iter().map(|it| (&*it.name, it.value.as_deref().unwrap(), it.source));
    let expected = vec![("preallocate", "true", OF_TOPIC), ("log.preallocate", "false", DEFAULT)];
    assert_eq!((*value_type, Vec::from_iter(synonyms)), (1, expected));
    let errors = [client.settings(2, "none").await.error, client.settings(2, "a b").await.error];
    assert_eq!(errors, [Code::UnknownTopicOrPartition, Code::InvalidTopic].map(|it| it as i16));
}

#[actix::test]
async fn a_topic_that_was_made_in_partix_describes_its_own_rules() {
    let site = Site::start().await;
    let feed = CreateTopic::new("feed", 2).budget(8_000_000).drop_oldest();
    site.broker.send(feed.compact().max_age(Duration::from_secs(9))).await.unwrap().unwrap();
    let mut client = site.connect().await;
    let shared = "max.message.bytes=1196032 message.timestamp.after.max.ms=9223372036854775807";
    assert_eq!(client.own_settings("t").await, format!("{shared} retention.ms=-1"));
    assert_eq!(
        client.own_settings("feed").await,
        format!(
            "cleanup.policy=compact,delete delete.retention.ms=0 {shared} retention.bytes=4000000 \
             retention.ms=9000"
        )
    );
}

#[actix::test]
async fn the_brokers_settings_are_the_listeners_own_and_cannot_be_altered() {
    let site = Site::with(Broker::default().start(), |it| it.auto_create(3)).await;
    let mut client = site.connect().await;
    let all = client.settings(4, "1").await;
    for (name, value) in [
        ("num.partitions", "3"),
        ("auto.create.topics.enable", "true"),
        ("message.max.bytes", "1048588"),
        ("log.cleaner.delete.retention.ms", "86400000"),
        ("transaction.max.timeout.ms", "900000"),
    ] {
        assert_eq!(all.value(name), value, "{name}");
    }
    assert_eq!(client.settings(4, "2").await.error, Code::InvalidRequest as i16);
    let mut request = altering("1", &[(SET, "message.max.bytes", "1")]);
    request.resources[0].kind = 4;
    assert_eq!(client.ask(request).await.resources[0].error, Code::InvalidRequest as i16);
}

#[actix::test]
async fn settings_are_altered_all_together_or_not_at_all() {
    let mut client = Site::start().await.connect().await;
    client.make_topic("c", &[("segment.ms", "5")]).await;
    let policy = "cleanup.policy";
    for (changes, own) in [
        (&[(APPEND, policy, "compact,delete")][..], "cleanup.policy=delete,compact segment.ms=5"),
        (&[(SUBTRACT, policy, "delete"), (RESET, "segment.ms", "")], "cleanup.policy=compact"),
        (&[(RESET, policy, ""), (SET, "max.compaction.lag.ms", "4")], "max.compaction.lag.ms=4"),
    ] {
        assert_eq!(client.ask(altering("c", changes)).await.resources[0].error, 0);
        assert_eq!(client.own_settings("c").await, own);
    }
    let (good, replicas) =
        ((SET, "retention.ms", "1"), "0:1,".repeat(2) + &"7".repeat(2000) + ":1");
    for (bad, code, words) in [
        ((SET, "retention.msec", "1"), Code::InvalidConfig, "retention.msec"),
        ((SET, "min.insync.replicas", "banana"), Code::InvalidConfig, "banana"),
        ((SET, "min.compaction.lag.ms", "5"), Code::InvalidConfig, "must not be over"),
        ((SET, "leader.replication.throttled.replicas", &replicas), Code::InvalidConfig, "1024"),
        ((APPEND, "segment.ms", "1"), Code::InvalidConfig, "no list"),
        ((9, "segment.ms", "1"), Code::InvalidRequest, "unknown operation"),
        (good, Code::InvalidRequest, "twice"),
    ] {
        let answer = client.ask(altering("c", &[good, bad])).await.resources.remove(0);
        assert!(
            answer.error == code as i16 && answer.error_text.unwrap().contains(words),
            "{words}"
        );
    }
    let dry_run = IncrementalAlterConfigsRequest { is_dry_run: true, ..altering("c", &[good]) };
    assert_eq!(client.ask(dry_run).await.resources[0].error, 0);
    assert_eq!(client.own_settings("c").await, "max.compaction.lag.ms=4");

    let settings = vec![NewSetting { name: "flush.ms".into(), value: Some("7".into()) }];
    let resources = vec![ResourceToReplace { kind: 2, name: "c".into(), settings }];
    client.ask(AlterConfigsRequest { resources, is_dry_run: false }).await;
    assert_eq!(client.own_settings("c").await, "flush.ms=7");
}

#[actix::test]
async fn max_message_bytes_limits_a_batch_as_it_is_sent_below_the_brokers_default_or_above() {
    let mut client = Site::start().await.connect().await;
    let (small, large) = (batch(&[&"v".repeat(5_000)]), batch(&[&"v".repeat(2_000_000)]));
    let too_large = refused(Code::MessageTooLarge);
    client.make_topic("c", &[]).await;
    for topic in ["c", "t"] {
        assert_eq!(client.produce(topic, large.clone()).await, too_large);
        client.set(topic, "max.message.bytes", "10000000").await;
        assert_eq!(client.produce(topic, large.clone()).await, Ok(0));
        assert_eq!(offsets_in(&client.fetch(fetching(topic, &[0])).await[0]).0, [0]);
        client.set(topic, "max.message.bytes", &small.len().to_string()).await;
        assert_eq!(client.produce(topic, small.clone()).await, Ok(1));
        client.set(topic, "max.message.bytes", &(small.len() - 1).to_string()).await;
        assert_eq!(client.produce(topic, small.clone()).await, too_large);
        assert_eq!(client.produce(topic, compressed(small.clone(), 1)).await, Ok(2));
    }
    client.set("c", "max.decompressed.message.bytes", "1000").await;
    assert_eq!(client.produce("c", compressed(small, 1)).await, refused(Code::InvalidRecord));
}

#[actix::test]
async fn an_apps_lower_limit_on_values_holds_on_a_topic_that_a_client_made() {
    let broker = Broker::builder().limits(Limits::default().value_bytes(3)).start().unwrap();
    let mut client = Site::with(broker, |it| it).await.connect().await;
    client.make_topic("c", &[]).await;
    assert_eq!(client.produce("c", batch(&["four"])).await, refused(Code::MessageTooLarge));
}

#[actix::test]
async fn a_timestamp_that_is_too_far_from_the_brokers_time_is_refused() {
    let mut client = Site::start().await.connect().await;
    client.make_topic("c", &[]).await;
    let bad = refused(Code::InvalidTimestamp);
    assert_eq!(client.produce("c", stamped(now() * 1000)).await, bad);
    assert_eq!(client.produce("c", stamped(now() + 3_500_000)).await, Ok(0));
    assert_eq!(client.produce("c", stamped(1)).await, Ok(1));
    client.set("c", "message.timestamp.before.max.ms", "600000").await;
    assert_eq!(client.produce("c", stamped(now() - 700_000)).await, bad);
    assert_eq!(client.produce("c", stamped(now() - 500_000)).await, Ok(2));

    let records =
        [now(), 1, now()].map(|time| RecordParts { timestamp: Some(time), ..record(b"v") });
    let answer = client
        .ask(producing("c", [batch_of(&records)]))
        .await
        .topics
        .remove(0)
        .partitions
        .remove(0);
    assert_eq!(
        (answer.earliest, answer.bad_records),
        (0, vec![BadRecord { place: 1, error_text: None }])
    );
}

#[actix::test]
async fn log_append_time_is_in_the_answer_and_in_the_batches_of_the_records_that_got_it() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.make_topic("c", &[]).await;
    let (before, mut times) = (now(), Vec::new());
    for kind in ["CreateTime", "LogAppendTime", "LogAppendTime", "CreateTime"] {
        client.set("c", "message.timestamp.type", kind).await;
        let answer = client.ask(producing("c", [batch(&["a", "b"])])).await;
        times.push(answer.topics[0].partitions[0].append_time);
        site.let_pass(Duration::from_secs(1)).await;
    }
    assert!(
        times[0] == -1 && before < times[1] && times[1] < times[2] && times[3] == -1,
        "{times:?}"
    );

    let fetched = client.fetch(fetching("c", &[0])).await.remove(0);
    let append_time = |batch: &[u8]| match batch[22] & 8 {
        0 => -1,
        _ => i64::from_be_bytes(batch[35..43].try_into().unwrap()),
    };
    assert_eq!(Vec::from_iter(batches_in(&fetched).into_iter().map(append_time)), times);
    let stored = site.broker.send(Fetch::new("c", 0, 3, 1)).await.unwrap().unwrap();
    assert_eq!(stored.iter().next().unwrap().parts().timestamp, Some(times[1]));
}

#[actix::test]
async fn a_batch_that_is_sent_again_is_told_its_first_append_time() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.make_topic("c", &[("message.timestamp.type", "LogAppendTime")]).await;
    let request = producing("c", [in_sequence(batch(&["a"]), 0)]);
    let first = client.ask(request.clone()).await;
    site.let_pass(Duration::from_secs(1)).await;
    assert_eq!(client.ask(request).await, first);
}

#[actix::test]
async fn fetches_come_in_the_topics_codec() {
    let mut client = Site::start().await.connect().await;
    client.make_topic("c", &[]).await;
    client.produce("c", compressed(batch(&["a", "b"]), 1)).await.unwrap();
    for (codec, name) in (0..).zip(["uncompressed", "gzip", "snappy", "lz4", "zstd"]) {
        client.set("c", "compression.type", name).await;
        let (packed, mut values) =
            (client.fetch(fetching("c", &[0])).await.remove(0).records.unwrap(), Vec::new());
        let batch = RecordBatch::take(&mut &packed[..]).unwrap().unwrap();
        batch.read(100, |_, record| values.extend(record.value.unwrap())).unwrap();
        assert_eq!((packed[22], &values[..]), (codec, &b"ab"[..]));
    }
}

#[cfg(feature = "kafka")]
#[actix::test]
async fn partixs_own_kafka_client_says_that_the_listener_is_full() {
    let broker = Broker::builder().limits(Limits::default().topic_budget(1000)).start().unwrap();
    let site = Site::with(broker, |it| it).await;
    let remote = Broker::connect(&format!("kafka://{}", site.address)).await.unwrap();
    remote.send(CreateTopic::new("c", 1)).await.unwrap().unwrap();
    let publish = async || remote.send(Publish::new("c", [7; 600])).await.unwrap();
    publish().await.unwrap();
    let error = publish().await.unwrap_err();
    assert!(
        matches!(error, Error::Refused { .. }) && error.to_string().contains("is full"),
        "{error}"
    );
    remote.send(crate::Shutdown::within(PATIENCE)).await.unwrap().ok();
}

#[actix::test]
async fn partixs_own_publishes_meet_a_clients_settings() {
    let site = Site::start().await;
    site.connect().await.make_topic("c", &[("max.message.bytes", "1000")]).await;
    let publish = async |size| site.broker.send(Publish::new("c", vec![7; size])).await.unwrap();
    let (small, large) = tokio::join!(publish(900), publish(1000));
    assert!(small.is_ok() && large.unwrap_err().to_string().contains("max.message.bytes"));
}
