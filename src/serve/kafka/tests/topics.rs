use super::*;
use crate::{Limits, ListTopics};

pub(super) fn creating(
    name: &str,
    partitions: u32,
    settings: &[(&str, &str)],
) -> CreateTopicsRequest {
    let setting = |(name, value): &(&str, &str)| NewSetting {
        name: (*name).into(),
        value: Some((*value).into()),
    };
    let settings = settings.iter().map(setting).collect();
    let topic = NewTopic {
        name: name.into(),
        partitions,
        replication: 3,
        placements: Vec::new(),
        settings,
    };
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}

fn looking_up(name: &str, may_create: bool) -> MetadataRequest {
    let topics = Some(vec![WantedTopic { id: 0, name: name.into() }]);
    MetadataRequest { topics, may_create, ..Default::default() }
}

#[actix::test]
async fn settings_become_partixs_own_and_cannot_raise_the_budget() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let mut made = async |name, settings| {
        assert_eq!(client.ask(creating(name, 2, settings)).await.topics[0].error, 0);
        let topic = site.broker.send(DescribeTopic::new(name)).await.unwrap().unwrap();
        (
            topic.drop_oldest,
            topic.is_compacted.unwrap(),
            topic.max_age.map(|it| it.as_secs()),
            topic.budget.unwrap() >> 20,
        )
    };
    assert_eq!(made("plain", &[("segment.ms", "5")]).await, (true, false, None, 256));
    assert_eq!(
        made("table", &[("cleanup.policy", "compact"), ("retention.ms", "1")]).await,
        (false, true, None, 256)
    );
    let both = [
        ("cleanup.policy", "compact, delete"),
        ("retention.ms", "9000"),
        ("retention.bytes", "8388608"),
    ];
    assert_eq!(made("both", &both).await, (true, true, Some(9), 16));
    assert_eq!(made("huge", &[("retention.bytes", "9223372036854775807")]).await.3, 256);
}

#[actix::test]
async fn a_topic_that_cannot_be_made_is_refused_with_the_reason() {
    let limits = Limits::default().partitions(100_000);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let mut client = site.connect().await;
    for (request, code, reason) in [
        (creating("t", 1, &[]), Code::TopicAlreadyExists, "already exists"),
        (creating("a b", 1, &[]), Code::InvalidTopic, "ASCII letters"),
        (creating("n", 0, &[]), Code::InvalidPartitions, "partition count"),
        (creating("n", 20_001, &[]), Code::PolicyViolation, "20000"),
        (creating("n", 1, &[("retention.ms", "soon")]), Code::InvalidConfig, "retention.ms"),
        (creating("n", 1, &[("cleanup.policy", "never")]), Code::InvalidConfig, "cleanup.policy"),
    ] {
        let CreatedTopic { error, error_text, .. } = client.ask(request).await.topics.remove(0);
        assert!(
            error == code as i16 && error_text.as_ref().unwrap().contains(reason),
            "{error} {error_text:?}"
        );
    }
    let dry_run = CreateTopicsRequest { is_dry_run: true, ..creating("n", 1, &[]) };
    assert_eq!(client.ask(dry_run).await.topics[0].error, 0);
    assert_eq!(site.broker.send(ListTopics).await.unwrap().unwrap(), ["t"]);
}

#[actix::test]
async fn a_topic_is_auto_created_only_if_both_sides_allow_it_and_the_address_is_as_told() {
    let (plain, told) =
        (Site::start().await, |it: KafkaServer| it.auto_create(3).advertise("kafka.local", 9));
    let answer = plain.connect().await.ask(looking_up("new", true)).await;
    assert_eq!(answer.topics[0].error, Code::UnknownTopicOrPartition as i16);
    assert_eq!(
        format!("{}:{}", answer.brokers[0].host, answer.brokers[0].port),
        plain.address.to_string()
    );

    let mut client = Site::with(Broker::default().start(), told).await.connect().await;
    assert_eq!(client.ask(looking_up("new", false)).await.topics[0].partitions.len(), 0);
    let answer = client.ask(looking_up("new", true)).await;
    assert_eq!(
        (answer.topics[0].partitions.len(), &*answer.brokers[0].host, answer.brokers[0].port),
        (3, "kafka.local", 9)
    );
}

#[actix::test]
async fn deleted_records_end_exactly_where_asked() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.produce("t", batch(&["a", "b", "c"])).await.unwrap();
    for (below, expected) in [(2, (0, 2)), (1, (0, 2)), (4, (1, -1)), (LATEST, (0, 3))] {
        let topics = vec![TopicToTrim {
            name: "t".into(),
            partitions: vec![PartitionToTrim { partition: 0, below }],
        }];
        let trimmed =
            client.ask(DeleteRecordsRequest { topics, timeout_ms: 0 }).await.topics.remove(0);
        assert_eq!((trimmed.partitions[0].error, trimmed.partitions[0].earliest), expected);
        assert_eq!(client.fetch(fetching("t", &[1])).await[0].error, Code::OffsetOutOfRange as i16);
    }
    assert_eq!(client.produce("t", batch(&["d"])).await, Ok(3));
    assert_eq!(offsets_in(&client.fetch(fetching("t", &[3])).await[0]).0, [3]);
}

#[actix::test]
async fn compaction_that_is_turned_on_later_keeps_keyless_records_and_names_new_ones() {
    let limits = Limits::default().topic_budget(1000);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let (mut client, keyed) =
        (site.connect().await, RecordParts { key: Some(b""), ..record(&[7; 100]) });
    let altering = |name: &str, operation, value: &str| {
        let changes =
            vec![SettingChange { name: name.into(), operation, value: Some(value.into()) }];
        let resources = vec![ResourceToAlter { kind: 2, name: "t".into(), changes }];
        IncrementalAlterConfigsRequest { resources, is_dry_run: false }
    };
    client.produce("t", batch(&["a", "b"])).await.unwrap();
    for (request, error) in [
        (altering("retention.ms", 0, "1"), Code::InvalidConfig as i16),
        (altering("cleanup.policy", 3, "delete"), Code::InvalidConfig as i16),
        (altering("cleanup.policy", 0, "compact"), 0),
    ] {
        assert_eq!(client.ask(request).await.resources[0].error, error);
    }
    let answer = client.ask(producing("t", [batch_of(&[keyed, record(b"v"), keyed])])).await;
    assert_eq!(
        answer.topics[0].partitions[0].bad_records,
        [BadRecord { place: 1, error_text: None }]
    );
    for _ in 0..30 {
        client.produce("t", batch_of(&[keyed])).await.unwrap();
    }
    let (offsets, _) = offsets_in(&client.fetch(fetching("t", &[0])).await[0]);
    assert!(
        offsets.starts_with(&[0, 1]) && offsets.ends_with(&[31]) && offsets.len() < 11,
        "{offsets:?}"
    );
}
