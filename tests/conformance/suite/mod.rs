//! What every back end must do. The target that includes this supplies `backend` and `common`.
//!
//! The broker may be remote and shared, so these tests run in real time, take their names from
//! `unique`, and expect one read to return no more than a handful of records.

mod chosen_letters;
mod consumers;
mod dead_letters;
mod failures;
mod faults;
mod groups;
mod handlers;
mod idempotency;
mod inputs;
mod leftovers;
mod ordering;
mod outcomes;
mod pacing;
mod producer;
mod publishing;
mod reading;
mod redrive_owners;
mod refusals;
mod requests;
mod rival_redrives;
mod searching;
mod seeking;
mod service;
mod set_up;
mod settings;
mod shutdown;
mod state;
mod state_refusals;
mod streams;
mod tables;
mod timers;
mod topics;
mod trace_states;
mod traces;
mod transform_tables;
mod transforms;
mod unfinished;
mod worked_examples;

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use actix::dev::ToEnvelope;
use actix::{Actor, Addr, Handler, Message};
use partix::{
    Broker, Committed, Consumer, ConsumerBuilder, CreateTopic, Delivery, DescribeTopic, Error,
    Fetch, PublishBatch, Record, RegisterGroup, Retry, Stop,
};

use crate::backend::{broker, unique};
use crate::common::{Journal, PATIENCE, in_time};

/// The partition and offset of each delivery.
type Seen = Journal<(u32, u64)>;

/// Sends and waits for the reply, which turns a hang into a failure.
async fn ask<A, M, T>(actor: &Addr<A>, message: M) -> Result<T, Error>
where
    A: Actor<Context: ToEnvelope<A, M>> + Handler<M>,
    M: Message<Result = Result<T, Error>> + Send + 'static,
    T: Send,
{
    in_time(actor.send(message)).await?
}

async fn stop(consumer: &Addr<Consumer>) -> Result<(), Error> {
    ask(consumer, Stop::within(PATIENCE / 2)).await
}

/// These tests run in real time, so their retries come soon.
fn quickly(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(Duration::from_millis(1), Duration::from_millis(5))
}

/// A whole second in the recent past. Kafka's retention would remove records dated 1970.
fn a_minute_ago() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap().as_secs() - 60)
}

fn offsets_in(partition: u32, seen: &[(u32, u64)]) -> Vec<u64> {
    seen.iter().filter(|entry| entry.0 == partition).map(|entry| entry.1).collect()
}

/// A new topic, and the name of a group that has not used it yet.
struct Fixture {
    broker: Addr<Broker>,
    topic: String,
    group: String,
    partitions: u32,
}

impl Fixture {
    async fn new(partitions: u32) -> Result<Self, Error> {
        let (broker, topic, group) = (broker().await, unique("topic"), unique("group"));
        assert!(ask(&broker, CreateTopic::new(&topic, partitions)).await?);
        Ok(Self { broker, topic, group, partitions })
    }

    async fn filled(partitions: u32, records_each: u64) -> Result<Self, Error> {
        let fixture = Self::new(partitions).await?;
        fixture.fill(0..records_each).await?;
        Ok(fixture)
    }

    /// Publishes `m<n>` for each of `numbers` to every partition.
    async fn fill(&self, numbers: Range<u64>) -> Result<(), Error> {
        for partition in 0..self.partitions {
            let batch = PublishBatch::new(&self.topic, numbers.clone().map(|n| format!("m{n}")));
            ask(&self.broker, batch.partition(partition)).await?;
        }
        Ok(())
    }

    async fn register(&self) -> Result<bool, Error> {
        ask(&self.broker, RegisterGroup::new(&self.topic, &self.group)).await
    }

    async fn ends(&self) -> Result<Vec<u64>, Error> {
        let info = ask(&self.broker, DescribeTopic::new(&self.topic)).await?;
        Ok(info.partitions.iter().map(|partition| partition.end).collect())
    }

    async fn committed(&self) -> Result<Vec<u64>, Error> {
        let mut offsets = Vec::new();
        for partition in 0..self.partitions {
            let question = Committed::new(&self.topic, &self.group, partition);
            offsets.push(ask(&self.broker, question).await?);
        }
        Ok(offsets)
    }

    /// Everything in a partition, however many reads that takes.
    async fn log(&self, partition: u32) -> Result<Vec<Record>, Error> {
        let end = self.ends().await?[partition as usize];
        let (mut log, mut next) = (Vec::new(), 0);
        while next < end {
            let fetch = Fetch::new(&self.topic, partition, next, 1_000).wait(PATIENCE);
            let records = ask(&self.broker, fetch).await?;
            assert!(!records.is_empty(), "nothing at {next}, though the end is {end}");
            next = records.next_offset();
            log.extend(records);
        }
        Ok(log)
    }

    /// The group's dead letters, redriven and purged ones included.
    async fn letters(&self) -> Result<Vec<Record>, Error> {
        let (broker, group) = (self.broker.clone(), self.group.clone());
        Self { broker, topic: format!("{}.{group}.dlq", self.topic), group, partitions: 1 }
            .log(0)
            .await
    }

    fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.broker, &self.topic, &self.group)
    }

    /// Starts a member of the group that acknowledges everything.
    async fn recorder(&self) -> Result<(Addr<Consumer>, Seen), Error> {
        let seen = Seen::new();
        let journal = seen.clone();
        let start = self.consumer().start(move |delivery: Delivery| {
            journal.push((delivery.partition(), delivery.offset()));
            async { Ok(()) }
        });
        Ok((in_time(start).await?, seen))
    }
}
