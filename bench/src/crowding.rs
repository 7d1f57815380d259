//! What ten times the work costs where a compacted topic is full, or many tables follow one topic.

use std::ops::Range;
use std::time::Duration;

use actix::{Actor, Addr};
use anyhow::{Result, ensure};
use partix::{
    Broker, Commit, CreateTopic, Error, Limits, NewRecord, Poll, PublishBatch, RegisterGroup,
    Table, Topic,
};

use crate::measure::{Bench, on_new_system, thread_cpu_nanos};
use crate::report::Target;

const BATCH: u64 = 50;
const VALUE_BYTES: usize = 100;
const BUSY_KEYS: u64 = 100;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let budget = bench.size(64 << 20);
    let under_slow_consumer = |budget| on_new_system(full_under_slow_consumer(budget));
    let [large, small] = bench
        .interleave([&|| under_slow_consumer(budget), &|| under_slow_consumer(budget / 10)])?;
    let (large, small) = (large.named("64 MiB", "ms"), small.named("a tenth", "ms"));
    bench.ratio("full_compacted_at_10x", Target::AtMost(15.0), large, small);

    let tables = bench.size(1_000);
    for (key, publishes, batch) in [("tables_at_10x", 20, 500), ("tables_singly_at_10x", 100, 1)] {
        let followed = |tables| on_new_system(followed_by(tables, publishes, batch));
        let [many, few] = bench.interleave([&|| followed(tables), &|| followed(tables / 10)])?;
        let (many, few) = (many.named("1,000 tables", "ms"), few.named("a tenth", "ms"));
        bench.ratio(key, Target::AtMost(15.0), many, few);
    }
    Ok(())
}

/// Half of the topic is keys that never change, and the rest is updates that the group has not
/// read. Each publish gets its room from one commit, until the group has read the topic twice over.
async fn full_under_slow_consumer(budget: u64) -> Result<f64> {
    let limits = Limits::default().full_wait(Duration::from_millis(20));
    let broker = Broker::builder().limits(limits).start()?;
    broker.send(CreateTopic::new("bench", 1).compact().budget(budget as usize)).await??;
    broker.send(RegisterGroup::new("bench", "slow")).await??;
    let quiet_keys = budget / 2 / (VALUE_BYTES as u64 + 29);
    let key = |number| if number < quiet_keys { BUSY_KEYS + number } else { number % BUSY_KEYS };

    let (began, mut end) = (thread_cpu_nanos().await?, 0);
    loop {
        match publish(&broker, end..end + BATCH, key).await {
            Err(Error::Full { .. }) => break,
            stored => stored?,
        }
        end += BATCH;
    }
    broker.send(Commit::new("bench", "slow", 0, quiet_keys)).await??;
    for round in 0..2 * end / BATCH {
        let read = broker.send(Poll::new("bench", "slow", 0, BATCH as usize)).await??;
        let next = read.next_offset();
        ensure!(next == quiet_keys + (round + 1) * BATCH, "an unread update is gone before {next}");
        broker.send(Commit::new("bench", "slow", 0, next)).await??;
        let first = end + round * BATCH;
        publish(&broker, first..first + BATCH, key).await?;
    }
    Ok((thread_cpu_nanos().await? - began) / 1e6)
}

async fn publish(
    broker: &Addr<Broker>,
    numbers: Range<u64>,
    key: impl Fn(u64) -> u64,
) -> Result<(), Error> {
    let record = |number| NewRecord::new([b'x'; VALUE_BYTES]).key(key(number).to_le_bytes());
    broker.send(PublishBatch::new("bench", numbers.map(record))).await?.map(drop)
}

/// Opens the tables, and has each follow the publishes as they come.
async fn followed_by(count: u64, publishes: u64, batch: u64) -> Result<f64> {
    let (broker, topic) = (Broker::default().start(), Topic::<u64>::json("bench", 4));
    broker.send(CreateTopic::from(&topic)).await??;
    let (began, mut tables) = (thread_cpu_nanos().await?, Vec::new());
    for _ in 0..count {
        tables.push(Table::fold(&broker, &topic, |sum: &mut u64, more| *sum += more).await?);
    }
    let records = publishes * batch;
    let record = |number: u64| NewRecord::new(1).key((number % BUSY_KEYS).to_le_bytes());
    for first in (0..records).step_by(batch as usize) {
        broker.send(PublishBatch::new(&topic, (first..first + batch).map(record))).await??;
    }
    for table in tables {
        table.sync().await?;
        let sum: u64 = table.snapshot()?.values().sum();
        ensure!(sum == records, "a table has {sum} of {records} records");
    }
    Ok((thread_cpu_nanos().await? - began) / 1e6)
}
