//! A transactional producer for the tests, and what readers see of its work.

use std::collections::{BTreeSet, HashMap};

use super::*;
use crate::Fetch;

/// It writes to partition 0 of one topic.
pub(super) struct Writer {
    pub client: Client,
    pub topic: &'static str,
    pub name: &'static str,
    pub producer: i64,
    pub epoch: i16,
    sequences: HashMap<&'static str, i32>,
}

impl Writer {
    pub async fn start(site: &Site, name: &'static str) -> Self {
        Self::with_timeout(site, name, 900_000).await
    }

    pub async fn with_timeout(
        site: &Site,
        name: &'static str,
        transaction_timeout_ms: i32,
    ) -> Self {
        let (mut client, transaction) = (site.connect().await, Some(name.into()));
        let request =
            InitProducerIdRequest { transaction, transaction_timeout_ms, ..Default::default() };
        let InitProducerIdResponse { error, producer, epoch, .. } = client.ask(request).await;
        assert_eq!(error, 0);
        Self { client, topic: "t", name, producer, epoch, sequences: HashMap::new() }
    }

    /// The error for each partition.
    pub async fn add(&mut self, partitions: &[u32]) -> Vec<i16> {
        let Self { name, producer, epoch, topic, .. } = *self;
        let topics = vec![TopicPartitions { name: topic.into(), partitions: partitions.to_vec() }];
        let request =
            AddPartitionsToTxnRequest { transaction: name.into(), producer, epoch, topics };
        self.client.ask(request).await.topics[0].partitions.iter().map(|it| it.error).collect()
    }

    pub async fn write(&mut self, values: &[&str]) -> Result<i64, i16> {
        self.write_records(&Vec::from_iter(values.iter().map(|it| record(it.as_bytes())))).await
    }

    pub async fn write_records(&mut self, records: &[RecordParts<'_>]) -> Result<i64, i16> {
        self.add(&[0]).await;
        self.write_unannounced(records).await
    }

    pub async fn write_unannounced(&mut self, records: &[RecordParts<'_>]) -> Result<i64, i16> {
        let request = self.producing(records);
        let produced = self.client.ask(request).await.topics.remove(0).partitions.remove(0);
        if produced.error != 0 {
            return Err(produced.error);
        }
        *self.sequences.entry(self.topic).or_default() += records.len() as i32;
        Ok(produced.first_offset)
    }

    pub fn producing(&self, records: &[RecordParts<'_>]) -> ProduceRequest {
        let first = self.sequences.get(self.topic).copied().unwrap_or(0);
        let batch = in_transaction(batch_of(records), self.producer, self.epoch, first);
        ProduceRequest { transaction: Some(self.name.into()), ..producing(self.topic, [batch]) }
    }

    /// Sends an offset of the group `g` for partition 0.
    pub async fn send_offset(&mut self, offset: i64) -> i16 {
        let Self { name, producer, epoch, .. } = *self;
        let group = "g".into();
        self.client
            .ask(AddOffsetsToTxnRequest { transaction: name.into(), producer, epoch, group })
            .await;
        let request = committing_in(name, producer, epoch, offset);
        self.client.ask(request).await.topics[0].partitions[0].error
    }

    pub async fn commit(&mut self) -> i16 {
        self.end(true).await
    }

    pub async fn abort(&mut self) -> i16 {
        self.end(false).await
    }

    async fn end(&mut self, commits: bool) -> i16 {
        let Self { name, producer, epoch, .. } = *self;
        self.client
            .ask(EndTxnRequest { transaction: name.into(), producer, epoch, commits })
            .await
            .error
    }
}

pub(super) fn committing_in(
    name: &str,
    producer: i64,
    epoch: i16,
    offset: i64,
) -> TxnOffsetCommitRequest {
    let partitions = vec![PendingCommitPartition { offset, ..Default::default() }];
    let topics = vec![PendingCommitTopic { name: "t".into(), partitions }];
    let (transaction, group) = (name.into(), "g".into());
    TxnOffsetCommitRequest { transaction, group, producer, epoch, topics, ..Default::default() }
}

pub(super) fn in_transaction(mut batch: Vec<u8>, producer: i64, epoch: i16, first: i32) -> Vec<u8> {
    batch[22] |= 1 << 4;
    batch[43..57].copy_from_slice(
        &[&producer.to_be_bytes()[..], &epoch.to_be_bytes(), &first.to_be_bytes()].concat(),
    );
    sealed(batch)
}

pub(super) fn fetching_committed(topic: &str, offset: i64) -> FetchRequest {
    FetchRequest { isolation: READ_COMMITTED, ..fetching(topic, &[offset]) }
}

/// The values that a Kafka client takes from a fetch, and where it goes on.
pub(super) fn shown_by(fetched: &FetchedPartition) -> (Vec<String>, Option<u64>) {
    let mut listed = fetched.aborted.iter().flatten().peekable();
    let (mut bytes, mut aborted) = (&**fetched.records.as_ref().unwrap(), BTreeSet::new());
    let (mut values, mut next) = (Vec::new(), None);
    while let Some(batch) = RecordBatch::take(&mut bytes).unwrap() {
        while let Some(begun) = listed.next_if(|it| (it.first_offset as u64) < batch.end) {
            aborted.insert(begun.producer);
        }
        if batch.is_marker() {
            aborted.remove(&batch.producer);
        } else if !(batch.is_transactional() && aborted.contains(&batch.producer)) {
            let text = |record: RecordParts<'_>| {
                String::from_utf8_lossy(record.value.unwrap_or_default()).into()
            };
            batch.read(0, |_, record| values.push(text(record))).unwrap();
        }
        next = Some(batch.end);
    }
    (values, next)
}

impl Client {
    /// All that it is shown, in fetches like `first`.
    pub(super) async fn read_on(&mut self, mut request: FetchRequest) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let fetched = self.fetch(request.clone()).await.remove(0);
            assert_eq!(fetched.error, 0);
            let (values, Some(next)) = shown_by(&fetched) else { return all };
            all.extend(values);
            request.topics[0].partitions[0].offset = next as i64;
        }
    }
}

impl Site {
    /// What partix's own readers get from partition 0, a few records at a time.
    pub(super) async fn settled(&self, topic: &str) -> Vec<String> {
        let (mut all, mut next) = (Vec::new(), 0);
        loop {
            let read = self.broker.send(Fetch::new(topic, 0, next, 3)).await.unwrap().unwrap();
            if read.is_empty() {
                return all;
            }
            all.extend(read.iter().map(|it| String::from_utf8_lossy(it.value()).into_owned()));
            next = read.next_offset();
        }
    }
}
