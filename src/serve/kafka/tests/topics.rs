use std::sync::Arc;

use parking_lot::Mutex;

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
        replication: 1,
        placements: Vec::new(),
        settings,
    };
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}

pub(super) fn looking_up(name: &str, may_create: bool) -> MetadataRequest {
    let topics = Some(vec![WantedTopic { id: 0, name: name.into() }]);
    MetadataRequest { topics, may_create, ..Default::default() }
}

/// The topic `n`, with each placed partition on one broker.
fn placing(partitions: i32, replication: i16, places: &[(u32, i32)]) -> CreateTopicsRequest {
    let mut request = creating("n", partitions as u32, &[]);
    let place = |&(partition, broker)| Placement { partition, brokers: vec![broker] };
    request.topics[0].replication = replication;
    request.topics[0].placements = places.iter().map(place).collect();
    request
}

#[actix::test]
async fn settings_show_as_partixs_own_and_leave_the_budget_as_it_is() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let mut made = async |name, settings| {
        client.make_topic(name, settings).await;
        let topic = site.broker.send(DescribeTopic::new(name)).await.unwrap().unwrap();
        assert_eq!(topic.budget, Some(256 << 20));
        (topic.drop_oldest, topic.is_compacted.unwrap(), topic.max_age.map(|it| it.as_secs()))
    };
    assert_eq!(made("plain", &[("segment.ms", "5")]).await, (false, false, Some(604_800)));
    let table = [("cleanup.policy", "compact"), ("retention.ms", "1")];
    assert_eq!(made("table", &table).await, (false, true, None));
    let both = [
        ("cleanup.policy", "compact, delete"),
        ("retention.ms", "9000"),
        ("retention.bytes", "9000000000"),
    ];
    assert_eq!(made("both", &both).await, (true, true, Some(9)));
}

#[actix::test]
async fn names_that_differ_only_in_dots_and_underscores_collide_until_one_is_deleted() {
    let mut client = Site::start().await.connect().await;
    client.make_topic("c.x", &[]).await;
    let refusal = client.ask(creating("c_x", 1, &[])).await.topics.remove(0);
    assert_eq!(refusal.error, Code::InvalidTopic as i16);
    assert!(refusal.error_text.unwrap().contains("collides with topic \"c.x\""));
    client.ask(DeleteTopicsRequest { topics: vec!["c.x".into()], ..Default::default() }).await;
    client.make_topic("c_x", &[]).await;
}

#[actix::test]
async fn one_node_takes_records_whatever_min_insync_replicas_is_as_kafka_does() {
    let mut client = Site::start().await.connect().await;
    client.make_topic("c", &[("min.insync.replicas", "2")]).await;
    assert_eq!(client.produce("c", batch(&["a"])).await, Ok(0));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[actix::test]
async fn added_partitions_and_share_groups_are_refused_with_the_reason_in_the_log() {
    let log = Log::default();
    let written = log.0.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || log.clone()).finish();
    // With only one subscriber, tracing lets the first thread that comes to a line silence it for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    let _logging = tracing::subscriber::set_default(subscriber);
    let mut client = Site::start().await.connect().await;
    let topics = vec![TopicToGrow { name: "t".into(), partitions: 3, placements: None }];
    let grown = client.ask(CreatePartitionsRequest { topics, ..Default::default() }).await;
    assert_eq!(grown.topics[0].error, Code::InvalidPartitions as i16);
    let found = client.ask(FindCoordinatorRequest { key_type: 2, ..Default::default() }).await;
    assert_eq!(found.error, Code::UnsupportedVersion as i16);
    let text = String::from_utf8(written.lock().clone()).unwrap();
    assert!(text.contains("count never changes") && text.contains("no share groups"), "{text}");
}

#[actix::test]
async fn the_cluster_is_one_broker_whose_folder_has_each_partitions_size() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let cluster = client.ask(DescribeClusterRequest::default()).await;
    assert_eq!(Some(cluster.cluster_id), client.ask(looking_up("t", false)).await.cluster_id);
    assert_eq!((cluster.controller, cluster.brokers[0].port), (1, site.address.port().into()));
    let of_controllers = DescribeClusterRequest { node_kind: CONTROLLERS, ..Default::default() };
    assert_eq!(client.ask(of_controllers).await.error, Code::MismatchedEndpointType as i16);

    client.produce("t", batch(&[&"v".repeat(984)])).await.unwrap();
    let mut sizes = async |topics| {
        let folder = client.ask(DescribeLogDirsRequest { topics }).await.folders.remove(0);
        Vec::from_iter(folder.topics.iter().flat_map(|it| &it.partitions).map(|it| it.bytes))
    };
    let wanted =
        ["t", "none"].map(|it| TopicPartitions { name: it.into(), partitions: vec![0, 9] });
    assert_eq!([sizes(None).await, sizes(Some(wanted.into())).await], [vec![1000, 0], vec![1000]]);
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
        (creating("n", 1, &[("retention.msec", "1")]), Code::InvalidConfig, "retention.msec"),
        (creating("n", 1, &[("min.insync.replicas", "banana")]), Code::InvalidConfig, "banana"),
        (
            creating("n", 1, &[("compression.type", "producer")]),
            Code::InvalidConfig,
            "name a codec",
        ),
        (creating("n", 1, &[("remote.storage.enable", "true")]), Code::InvalidConfig, "tiered"),
        (placing(1, 3, &[]), Code::InvalidReplicationFactor, "1 broker"),
        (placing(0, 0, &[]), Code::InvalidReplicationFactor, "is 0"),
        (placing(-1, -1, &[(0, 2)]), Code::InvalidReplicaAssignment, "broker 1"),
        (placing(-1, -1, &[(1, 1)]), Code::InvalidReplicaAssignment, "from 0"),
        (placing(1, -1, &[(0, 1)]), Code::InvalidRequest, "must be -1"),
    ] {
        let CreatedTopic { error, error_text, .. } = client.ask(request).await.topics.remove(0);
        assert!(
            error == code as i16 && error_text.as_ref().unwrap().contains(reason),
            "{error} {error_text:?}"
        );
    }
    let dry_run = CreateTopicsRequest { is_dry_run: true, ..placing(-1, -1, &[(1, 1), (0, 1)]) };
    assert_eq!(client.ask(dry_run).await.topics[0].partitions, 2);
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
    client.produce("t", batch(&["a", "b"])).await.unwrap();
    client.set("t", "cleanup.policy", "compact").await;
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
