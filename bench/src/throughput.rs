//! Records a second through the embedded broker, from the first publish to the last commit.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Addr};
use anyhow::Result;
use partix::{Batch, Broker, CaughtUp, Consumer, CreateTopic, Delivery, Producer, PublishBatch};

use crate::channels;
use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::work::{BATCH, Tally, Work};

pub const RATE: &str = "M/s";

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(10_000_000), size: 100 };
    let shared = |record: &[u8]| Arc::<[u8]>::from(record);
    let [batch, record, broadcast, actix_broker] = bench.interleave([
        &|| batched(work, 1),
        &|| record_at_a_time(work),
        &|| channels::broadcast(work, 1, shared),
        &|| channels::actix_broker(Work { count: work.count / 10, ..work }),
    ])?;
    let (batch, peer) = (|| batch.named("partix", RATE), || broadcast.named("broadcast", RATE));
    bench.ratio("batch_vs_broadcast", Target::AtLeast(4.0), batch(), peer());
    bench.ratio("record_vs_broadcast", Target::AtLeast(1.5), record.named("partix", RATE), peer());
    bench.ratio(
        "batch_vs_actix_broker",
        Target::None,
        batch(),
        actix_broker.named("actix-broker", RATE),
    );
    Ok(())
}

pub async fn broker_with_topic(partitions: u32) -> Result<Addr<Broker>> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("bench", partitions)).await??;
    Ok(broker)
}

/// Starts a group with a batch handler for each tally.
pub async fn tally_batches(broker: &Addr<Broker>, tallies: &[Tally]) -> Result<()> {
    for (group, tally) in tallies.iter().cloned().enumerate() {
        let handler = move |batch: Batch| {
            batch.values().for_each(|value| tally.add(value));
            async { Ok(()) }
        };
        let builder = Consumer::builder(broker, "bench", format!("group-{group}"));
        builder.start_batched(BATCH as usize, handler).await?;
    }
    Ok(())
}

pub async fn publish_batches(broker: &Addr<Broker>, work: Work) -> Result<()> {
    let mut buffer = work.buffer();
    for first in work.batches() {
        broker.send(PublishBatch::new("bench", work.fill(&mut buffer, first))).await??;
    }
    Ok(())
}

pub fn batched(work: Work, groups: usize) -> Result<f64> {
    on_new_system(async {
        let (broker, tallies) = (broker_with_topic(1).await?, Tally::several(groups));
        tally_batches(&broker, &tallies).await?;
        let began = Instant::now();
        publish_batches(&broker, work).await?;
        broker.send(CaughtUp).await??;
        work.rate(began, &tallies)
    })
}

/// Starts one group with an async handler for each record.
pub async fn tally_records(broker: &Addr<Broker>) -> Result<Tally> {
    let tally = Tally::default();
    let seen = tally.clone();
    let handler = move |delivery: Delivery| {
        let seen = seen.clone();
        async move {
            seen.add(delivery.value());
            Ok(())
        }
    };
    Consumer::builder(broker, "bench", "group").start(handler).await?;
    Ok(tally)
}

/// Times `work` through a producer into a topic that already has its reader.
pub async fn produce(broker: &Addr<Broker>, work: Work, tally: Tally) -> Result<f64> {
    let producer = Producer::open(broker, "bench").await?;
    let (mut buffer, began) = (work.buffer(), Instant::now());
    for first in work.batches() {
        for record in work.fill(&mut buffer, first) {
            producer.enqueue(record).await?;
        }
    }
    producer.flush().await?;
    broker.send(CaughtUp).await??;
    work.rate(began, &[tally])
}

fn record_at_a_time(work: Work) -> Result<f64> {
    on_new_system(async {
        let broker = broker_with_topic(1).await?;
        produce(&broker, work, tally_records(&broker).await?).await
    })
}
