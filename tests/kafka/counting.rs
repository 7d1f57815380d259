//! A stateful group that counts each key's records, for the tests of what it restores.

use actix::Addr;
use partix::{
    Broker, Consumer, ConsumerInfo, CreateTopic, DescribeConsumer, Error, Event, Keyed, NewRecord,
    PublishBatch, Stop, Table, Topic,
};

use crate::backend::unique;
use crate::common::{PATIENCE, in_time};
use crate::support::{caught_up, connect};

pub struct Counting {
    pub broker: Addr<Broker>,
    pub input: String,
    pub group: String,
    pub counts: Topic<u64>,
}

impl Counting {
    pub async fn new(servers: String, partitions: u32) -> Result<Self, Error> {
        let (broker, input) = (connect(servers).await, unique("topic"));
        broker.send(CreateTopic::new(&input, partitions)).await??;
        let counts = Topic::json(unique("counts"), partitions);
        Ok(Self { broker, input, group: unique("group"), counts })
    }

    /// The value `remove` removes its key's count.
    pub async fn start(&self, broker: &Addr<Broker>) -> Result<Addr<Consumer>, Error> {
        let count = async |count: &mut Keyed<u64>, event: Event| {
            match event {
                Event::Record(record) if record.value() == b"remove" => _ = count.remove(),
                _ => *count.get_or_default() += 1,
            }
            Ok(())
        };
        let builder = Consumer::builder(broker, &self.input, &self.group);
        in_time(builder.start_stateful(&self.counts, count)).await
    }

    pub async fn send(&self, keys: &[&str], value: &str) -> Result<(), Error> {
        let records = keys.iter().map(|key| NewRecord::new(value).key(key));
        self.broker.send(PublishBatch::new(&self.input, records)).await?.map(drop)
    }

    /// Starts a member, which restores the state, handles all that there is, and stops.
    pub async fn run(&self) -> Result<(), Error> {
        let consumer = self.start(&self.broker).await?;
        caught_up(&consumer).await?;
        consumer.send(Stop::within(PATIENCE)).await?
    }

    pub async fn count_of(&self, key: &str) -> Result<Option<u64>, Error> {
        in_time(Table::latest(&self.broker, &self.counts)).await?.get(key)
    }
}

pub async fn describe(consumer: &Addr<Consumer>) -> ConsumerInfo {
    consumer.send(DescribeConsumer).await.unwrap().unwrap()
}
