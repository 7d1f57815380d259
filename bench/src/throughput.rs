//! Records a second through the embedded broker, from the first publish to the last commit.

use std::time::Instant;

use actix::{Actor, Addr};
use anyhow::Result;
use partix::{
    Batch, Broker, CaughtUp, Consumer, CreateTopic, Delivery, Producer, Publish, PublishBatch,
};

use crate::channels;
use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::work::{BATCH, Tally, Work};

pub const RATE: &str = "M/s";

pub fn suite(bench: &mut Bench) -> Result<()> {
    // Several times what a topic holds, so that most of the run is in the steady state, evicting.
    let work = Work { count: bench.size(10_000_000), size: 100 };
    let tenth = Work { count: work.count / 10, ..work };
    let [batch, record, fanout, broadcast, broadcast4, actix_broker, crossbeam, copy] = bench
        .interleave([
            &|| batched(work, 1),
            &|| record_at_a_time(work),
            &|| batched(work, 4),
            &|| channels::broadcast(work, 1),
            &|| channels::broadcast(work, 4),
            &|| channels::actix_broker(tenth),
            &|| channels::crossbeam(work),
            &|| channels::memory_copy(work),
        ])?;
    let rows = [
        ("batch_vs_broadcast", Target::None, batch, "broadcast", broadcast),
        ("fanout4_vs_broadcast", Target::None, fanout, "broadcast", broadcast4),
        ("record_vs_broadcast", Target::None, record, "broadcast", broadcast),
        ("batch_vs_actix_broker", Target::None, batch, "actix-broker", actix_broker),
        ("batch_vs_crossbeam", Target::None, batch, "crossbeam", crossbeam),
        ("batch_vs_memory_copy", Target::None, batch, "copy", copy),
    ];
    for (key, target, ours, name, theirs) in rows {
        bench.ratio(key, target, ours.named("partix", RATE), theirs.named(name, RATE));
    }
    Ok(())
}

pub fn sizes(bench: &mut Bench) -> Result<()> {
    for (key, size) in [("batch_1kib_vs_broadcast", 1024), ("batch_10kb_vs_broadcast", 10_000)] {
        let work = Work { count: bench.size(1_000_000_000 / size as u64), size };
        let [ours, theirs] =
            bench.interleave([&|| batched(work, 1), &|| channels::broadcast(work, 1)])?;
        bench.ratio(key, Target::None, ours.named("partix", RATE), theirs.named("broadcast", RATE));
    }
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

/// One group with an async handler for each record.
pub struct Reader {
    pub consumer: Addr<Consumer>,
    pub tally: Tally,
}

impl Reader {
    pub async fn start(broker: &Addr<Broker>, topic: &str) -> Result<Self> {
        let tally = Tally::default();
        let seen = tally.clone();
        let handler = move |delivery: Delivery| {
            let seen = seen.clone();
            async move {
                seen.add(delivery.value());
                Ok(())
            }
        };
        Ok(Self { consumer: Consumer::builder(broker, topic, topic).start(handler).await?, tally })
    }

    /// Waits for the last commit, and gives the rate since `began`.
    pub async fn finish(&self, work: Work, began: Instant) -> Result<f64> {
        self.consumer.send(CaughtUp).await??;
        work.rate(began, &[self.tally.take()])
    }

    /// Times `work` through a producer.
    pub async fn time_producer(&self, producer: &Producer, work: Work) -> Result<f64> {
        let began = Instant::now();
        enqueue_all(producer, work).await?;
        self.finish(work, began).await
    }
}

pub async fn enqueue_all(producer: &Producer, work: Work) -> Result<()> {
    let mut buffer = work.buffer();
    for first in work.batches() {
        for record in work.fill(&mut buffer, first) {
            producer.enqueue(record).await?;
        }
    }
    Ok(producer.flush().await?)
}

pub async fn publish_singly(broker: &Addr<Broker>, work: Work) -> Result<()> {
    let mut buffer = work.buffer();
    for first in work.batches() {
        for record in work.fill(&mut buffer, first) {
            broker.send(Publish::new("bench", record)).await??;
        }
    }
    Ok(())
}

fn record_at_a_time(work: Work) -> Result<f64> {
    on_new_system(async {
        let broker = broker_with_topic(1).await?;
        let producer = Producer::open(&broker, "bench").await?;
        Reader::start(&broker, "bench").await?.time_producer(&producer, work).await
    })
}
