//! A broker on virtual time with one topic and one group, and shorthand for asking about them.

use std::future::ready;
use std::ops::Range;
use std::time::Duration;

use actix::dev::ToEnvelope;
use actix::{Actor, Addr, Handler, Message};
use partix::{
    Broker, Committed, Consumer, ConsumerBuilder, ConsumerInfo, CreateTopic, DeadLetter, Delivery,
    DescribeConsumer, Error, Fetch, Limits, Locate, Nack, NewRecord, Position, PublishBatch,
    Record,
};
use tokio::time::{sleep, timeout};

use crate::common::Journal;

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
pub const LETTERS: &str = "orders.billing.dlq";
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

/// Sends and waits for the reply, for longer than any backoff that a test goes through.
pub async fn ask<A, M, T>(actor: &Addr<A>, message: M) -> Result<T, Error>
where
    A: Actor<Context: ToEnvelope<A, M>> + Handler<M>,
    M: Message<Result = Result<T, Error>> + Send + 'static,
    T: Send,
{
    timeout(60 * MINUTE, actor.send(message)).await.expect("the request hung")?
}

/// Virtual time moves only when every task is waiting, so this lets all that can happen, happen.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub async fn describe(consumer: &Addr<Consumer>) -> ConsumerInfo {
    ask(consumer, DescribeConsumer).await.unwrap()
}

/// Starts a consumer that answers as `verdict` says, and notes each call's offset.
pub async fn judge(
    builder: ConsumerBuilder,
    mut verdict: impl FnMut(&Delivery) -> Result<(), Nack> + 'static,
) -> (Addr<Consumer>, Journal<u64>) {
    let calls = Journal::new();
    let journal = calls.clone();
    let start = builder.start(move |delivery: Delivery| {
        journal.push(delivery.offset());
        ready(verdict(&delivery))
    });
    (start.await.unwrap(), calls)
}

pub fn fail_if(fails: bool, nack: fn(&'static str) -> Nack) -> Result<(), Nack> {
    if fails { Err(nack("refused")) } else { Ok(()) }
}

pub struct Fixture {
    pub broker: Addr<Broker>,
}

impl Fixture {
    pub async fn with_limits(limits: Limits, topic: CreateTopic) -> Self {
        crate::span::install_recorder();
        tokio::time::pause();
        let broker = Broker::builder().limits(limits).start().unwrap();
        assert_eq!(ask(&broker, topic).await, Ok(true));
        Self { broker }
    }

    pub async fn new(topic: CreateTopic) -> Self {
        Self::with_limits(Limits::default(), topic).await
    }

    /// One partition with this many records.
    pub async fn filled(records: u64) -> Self {
        let fixture = Self::new(CreateTopic::new(TOPIC, 1)).await;
        fixture.fill(0, 0..records).await;
        fixture
    }

    pub async fn fill(&self, partition: u32, numbers: Range<u64>) {
        let batch = PublishBatch::new(TOPIC, numbers.map(|n| n.to_string())).partition(partition);
        ask(&self.broker, batch).await.unwrap();
    }

    pub async fn fill_keys(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let records = keys.into_iter().map(|key| NewRecord::new("v").key(key));
        ask(&self.broker, PublishBatch::new(TOPIC, records)).await.unwrap();
    }

    pub fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.broker, TOPIC, GROUP)
    }

    pub async fn committed(&self) -> u64 {
        ask(&self.broker, Committed::new(TOPIC, GROUP, 0)).await.unwrap()
    }

    /// All that partition 0 of `topic` holds; nothing if there is no such topic.
    pub async fn log(&self, topic: &str) -> Vec<Record> {
        let Ok(earliest) = ask(&self.broker, Locate::new(topic, Position::Earliest)).await else {
            return Vec::new();
        };
        Vec::from_iter(ask(&self.broker, Fetch::new(topic, 0, earliest[0], 10_000)).await.unwrap())
    }

    /// The offset that each of the group's dead letters first had.
    pub async fn dead(&self) -> Vec<u64> {
        let letters = self.log(LETTERS).await;
        letters.iter().map(|record| DeadLetter::of(record).unwrap().origin.offset()).collect()
    }
}
