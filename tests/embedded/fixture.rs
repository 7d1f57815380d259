//! A broker on virtual time with one topic, and shorthand for what tests ask of it.

use std::ops::Range;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, Commit, Committed, Consumer, ConsumerBuilder, CreateTopic, Delivery, DescribeTopic,
    Error, Fetch, MessageId, Publish, PublishBatch, RegisterGroup,
};
use tokio::time::{Instant, sleep};

use crate::common::{Gate, Journal, in_time, text};

pub const TOPIC: &str = "orders";
pub const SECOND: Duration = Duration::from_secs(1);

/// So large that a record's overhead does not decide how many fit.
const VALUE_BYTES: usize = 10_000;

pub fn value(number: u64) -> String {
    format!("{number:0VALUE_BYTES$}")
}

/// A topic whose budget holds exactly `records` values.
pub fn holding(records: usize, partitions: u32) -> CreateTopic {
    CreateTopic::new(TOPIC, partitions).budget(records * VALUE_BYTES + VALUE_BYTES / 2)
}

/// Virtual time moves only when every task is waiting, so this lets all that can happen, happen.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

/// Timers round up to the next millisecond.
#[track_caller]
pub fn assert_took(since: Instant, expected: Duration) {
    let took = since.elapsed();
    assert!((expected..expected + SECOND / 100).contains(&took), "took {took:?}");
}

/// The group that a `Full` names.
#[track_caller]
pub fn blamed<T>(result: Result<T, Error>) -> Option<String> {
    match result.err() {
        Some(Error::Full { group, .. }) => group,
        other => panic!("expected Full, got {other:?}"),
    }
}

pub struct Fixture {
    pub broker: Addr<Broker>,
}

impl Fixture {
    pub async fn new(topic: CreateTopic) -> Self {
        tokio::time::pause();
        let broker = Broker::default().start();
        assert_eq!(broker.send(topic).await, Ok(Ok(true)));
        Self { broker }
    }

    pub async fn with_partitions(count: u32) -> Self {
        Self::new(CreateTopic::new(TOPIC, count)).await
    }

    /// Sends at once, whenever the future is awaited.
    pub fn publish(
        &self,
        partition: u32,
        number: u64,
    ) -> impl Future<Output = Result<MessageId, Error>> + use<> {
        let sent = self.broker.send(Publish::new(TOPIC, value(number)).partition(partition));
        async { in_time(sent).await? }
    }

    pub async fn fill(&self, partition: u32, numbers: Range<u64>) {
        let batch = PublishBatch::new(TOPIC, numbers.map(value)).partition(partition);
        self.broker.send(batch).await.unwrap().unwrap();
    }

    pub async fn register(&self, group: &str) {
        self.broker.send(RegisterGroup::new(TOPIC, group)).await.unwrap().unwrap();
    }

    pub async fn commit(&self, group: &str, partition: u32, offset: u64) {
        self.broker.send(Commit::new(TOPIC, group, partition, offset)).await.unwrap().unwrap();
    }

    pub async fn committed(&self, group: &str, partition: u32) -> u64 {
        self.broker.send(Committed::new(TOPIC, group, partition)).await.unwrap().unwrap()
    }

    pub async fn held(&self, partition: u32) -> Range<u64> {
        let topic = self.broker.send(DescribeTopic::new(TOPIC)).await.unwrap().unwrap();
        let partition = &topic.partitions[partition as usize];
        partition.earliest..partition.end
    }

    /// The numbers in a partition's values, from `offset` on.
    pub async fn numbers(&self, partition: u32, offset: u64) -> Vec<u64> {
        let fetch = Fetch::new(TOPIC, partition, offset, 10_000);
        let records = self.broker.send(fetch).await.unwrap().unwrap();
        records.iter().map(|record| text(record.value()).parse().unwrap()).collect()
    }

    pub fn consumer(&self, group: &str) -> ConsumerBuilder {
        Consumer::builder(&self.broker, TOPIC, group)
    }
}

/// A consumer that notes each call's partition and offset, and acknowledges once its gate is open.
pub struct Member {
    pub consumer: Addr<Consumer>,
    pub calls: Journal<(u32, u64)>,
    pub gate: Gate,
}

impl Member {
    pub async fn gated(builder: ConsumerBuilder) -> Self {
        let (calls, gate) = (Journal::new(), Gate::default());
        let shared = (calls.clone(), gate.clone());
        let handler = move |delivery: Delivery| {
            let (calls, gate) = shared.clone();
            async move {
                calls.push((delivery.partition(), delivery.offset()));
                gate.passed().await;
                Ok(())
            }
        };
        Self { consumer: builder.start(handler).await.unwrap(), calls, gate }
    }

    pub async fn prompt(builder: ConsumerBuilder) -> Self {
        let member = Self::gated(builder).await;
        member.gate.open();
        member
    }

    pub fn offsets(&self, partition: u32) -> Vec<u64> {
        let calls = self.calls.entries().into_iter();
        calls.filter(|call| call.0 == partition).map(|call| call.1).collect()
    }
}
