//! What operators and other programs do to a cluster, done with a client that is not partix.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, ConfigResourceResult, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::common::PATIENCE;
use crate::support::until;

/// It changes nothing. A topic that a broker creates when it is asked about has no setting of its own.
const MADE_ON_PURPOSE: (&str, &str) = ("preallocate", "false");

pub struct Other(ClientConfig);

pub type OtherProducer = ThreadedProducer<DefaultProducerContext>;

impl Other {
    pub fn at(servers: impl Into<String>) -> Self {
        // As partix does, in case this client is the process's first.
        openssl::init();
        let config = ClientConfig::new().set("bootstrap.servers", servers).clone();
        Self(config).with("allow.auto.create.topics", "false")
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        Self(self.0.clone().set(name, value).clone())
    }

    pub fn producer(&self) -> OtherProducer {
        self.with("message.max.bytes", "9000000").with("linger.ms", "0").0.create().unwrap()
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        self.with("group.id", group).with("enable.auto.commit", "false").0.create().unwrap()
    }

    pub async fn create(&self, topic: &str, settings: &[(&str, &str)]) {
        let new = NewTopic::new(topic, 1, TopicReplication::Fixed(1));
        let new = new.set(MADE_ON_PURPOSE.0, MADE_ON_PURPOSE.1);
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        self.admin().create_topics([&new], &Default::default()).await.unwrap().remove(0).unwrap();
        self.until_it_has(topic, 1).await;
    }

    /// As a broker does that is allowed to, with its defaults.
    pub async fn create_by_asking(&self, topic: &str) {
        let client = self.with("allow.auto.create.topics", "true").producer();
        client.client().fetch_metadata(Some(topic), PATIENCE).unwrap();
        self.until_it_has(topic, 1).await;
    }

    pub async fn delete(&self, topic: &str) {
        self.admin().delete_topics(&[topic], &Default::default()).await.unwrap().remove(0).unwrap();
        until(async || !self.topics().iter().any(|it| it == topic)).await;
    }

    pub fn topics(&self) -> Vec<String> {
        let metadata = self.producer().client().fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()
    }

    /// For each topic, the settings that it does not take from the cluster.
    pub async fn own_settings(&self, topics: &[String]) -> Vec<BTreeMap<String, String>> {
        let wanted = Vec::from_iter(topics.iter().map(|it| ResourceSpecifier::Topic(it)));
        let described = self.admin().describe_configs(&wanted, &Default::default()).await.unwrap();
        let own = |topic: ConfigResourceResult| {
            let all = topic.unwrap().entries.into_iter();
            let own = all.filter(|it| it.source == ConfigSource::DynamicTopic);
            own.map(|it| (it.name, it.value.unwrap_or_default())).collect()
        };
        described.into_iter().map(own).collect()
    }

    /// Begins a transaction that commits `offset` in partition 0, and leaves it open.
    pub fn commit_in_open_transaction(
        &self,
        topic: &str,
        group: &str,
        offset: i64,
    ) -> OtherProducer {
        let producer = self.with("transactional.id", group).producer();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        let outsider = self.consumer(group).group_metadata().unwrap();
        producer.send_offsets_to_transaction(&at(topic, offset, ""), &outsider, PATIENCE).unwrap();
        producer
    }

    pub async fn add_partitions(&self, topic: &str, count: usize) {
        let more = NewPartitions::new(topic, count);
        self.admin()
            .create_partitions([&more], &Default::default())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        self.until_it_has(topic, count).await;
    }

    pub async fn delete_records(&self, topic: &str, below: i64) {
        self.admin().delete_records(&at(topic, below, ""), &Default::default()).await.unwrap();
    }

    pub fn publish(&self, topic: &str, value: &[u8], headers: &[(&str, &str)]) {
        let add = |all: OwnedHeaders, &(key, value): &(&str, &str)| {
            all.insert(Header { key, value: Some(value) })
        };
        let (producer, headers) = (self.producer(), headers.iter().fold(OwnedHeaders::new(), add));
        producer.send(BaseRecord::to(topic).key("k").payload(value).headers(headers)).unwrap();
        producer.flush(PATIENCE).unwrap();
    }

    pub fn commit(&self, topic: &str, group: &str, offset: i64, note: &str) {
        let client = self.consumer(group);
        // This waits for the coordinator, which a new cluster may still be loading.
        is_committed(&client, topic);
        client.commit(&at(topic, offset, note), CommitMode::Sync).unwrap();
    }

    /// In partition 0.
    pub fn has_commit(&self, topic: &str, group: &str) -> bool {
        is_committed(&self.consumer(group), topic)
    }

    pub async fn until_expired(&self, topic: &str, group: &str) {
        let client = self.consumer(group);
        until(async || !is_committed(&client, topic)).await;
    }

    async fn until_it_has(&self, topic: &str, partitions: usize) {
        let (client, last) = (self.producer(), partitions as i32 - 1);
        until(async || {
            // The client would keep an answer from before the change for minutes.
            let (client, patience) = (client.client(), Duration::from_millis(500));
            client.fetch_metadata(Some(topic), patience).is_ok()
                && client.fetch_watermarks(topic, last, patience).is_ok()
        })
        .await;
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.0.create().unwrap()
    }
}

fn is_committed(client: &BaseConsumer, topic: &str) -> bool {
    client.committed_offsets(at(topic, 0, ""), PATIENCE).unwrap().elements()[0].offset()
        != Offset::Invalid
}

fn at(topic: &str, offset: i64, note: &str) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    let mut entry = list.add_partition(topic, 0);
    entry.set_offset(Offset::Offset(offset)).unwrap();
    if !note.is_empty() {
        entry.set_metadata(note);
    }
    list
}
