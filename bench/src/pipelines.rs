//! What idempotency keys, compaction and tables cost in memory.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::RwLock;
use std::time::Instant;

use actix::Actor;
use anyhow::{Result, ensure};
use partix::{
    Broker, CreateTopic, DescribeTopic, NewRecord, Producer, Publish, PublishBatch, Table, Topic,
};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::throughput::{RATE, Reader, broker_with_topic};
use crate::work::Work;

const KEYS: u64 = 1_000;
const COMPACTED_BYTES: usize = 16 << 20;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(200_000), size: 100 };
    let [keyed, plain] = bench.interleave([&|| awaited(work, true), &|| awaited(work, false)])?;
    let (keyed, plain) = (keyed.named("keys", RATE), plain.named("plain", RATE));
    bench.ratio("idempotent_send_vs_plain", Target::AtLeast(0.5), keyed, plain);

    let [long, short] =
        [10_000_000, 1_000_000].map(|count| Work { count: bench.size(count), ..work });
    let [long, short] = bench.interleave([&|| compacted(long), &|| compacted(short)])?;
    let (long, short) = (long.named("10 million", "ns"), short.named("1 million", "ns"));
    bench.ratio("compaction_cost_at_10x", Target::AtMost(1.2), long, short);

    let gets = bench.size(10_000_000);
    let [table, map] = bench.interleave([&|| table_gets(gets), &|| map_gets(gets)])?;
    let (table, map) = (table.named("table", "ns"), map.named("map", "ns"));
    bench.ratio("table_get_vs_locked_map", Target::AtMost(3.0), table, map);
    Ok(())
}

/// One awaited `Publish` at a time, as a request's handler sends it.
fn awaited(work: Work, has_keys: bool) -> Result<f64> {
    on_new_system(async {
        let broker = broker_with_topic(1).await?;
        let (reader, mut buffer) = (Reader::start(&broker, "bench").await?, work.buffer());
        let began = Instant::now();
        for first in work.batches() {
            for value in work.fill(&mut buffer, first) {
                let publish = Publish::new("bench", value);
                let publish =
                    if has_keys { publish.idempotency_key(&value[..16]) } else { publish };
                broker.send(publish).await??;
            }
        }
        reader.finish(work, began).await
    })
}

fn keys() -> Vec<String> {
    (0..KEYS).map(|key| format!("account-{key:04}")).collect()
}

/// Nanoseconds for each update.
fn compacted(work: Work) -> Result<f64> {
    on_new_system(async {
        let (broker, keys, mut buffer) = (Broker::default().start(), keys(), work.buffer());
        broker.send(CreateTopic::new("bench", 1).compact().budget(COMPACTED_BYTES)).await??;
        let (producer, began) = (Producer::open(&broker, "bench").await?, Instant::now());
        for first in work.batches() {
            for (number, value) in (first..).zip(work.fill(&mut buffer, first)) {
                producer
                    .enqueue(NewRecord::new(value).key(&keys[(number % KEYS) as usize]))
                    .await?;
            }
        }
        producer.flush().await?;
        let cost = 1e3 / work.rate(began, &[])?;

        let held = broker.send(DescribeTopic::new("bench")).await??.bytes;
        ensure!(held.is_some_and(|bytes| bytes <= COMPACTED_BYTES), "the topic holds {held:?}");
        let latest = Table::builder(&broker, "bench").latest_bytes().await?;
        for (key, number) in keys.iter().zip(work.count - KEYS..) {
            let is_newest = |value: Vec<u8>| value.starts_with(&number.to_le_bytes());
            ensure!(latest.get(key)?.is_some_and(is_newest), "{key} has lost its newest value");
        }
        Ok(cost)
    })
}

fn table_gets(count: u64) -> Result<f64> {
    on_new_system(async {
        let (broker, topic) = (Broker::default().start(), Topic::<u64>::json("bench", 1));
        broker.send(CreateTopic::from(&topic)).await??;
        let rows = keys().into_iter().zip(0..).map(|(key, value)| NewRecord::new(value).key(key));
        broker.send(PublishBatch::new(&topic, rows)).await??;
        let table = Table::latest(&broker, &topic).await?;
        time_gets(count, |key| table.get(key).ok()?)
    })
}

fn map_gets(count: u64) -> Result<f64> {
    let map = RwLock::new(HashMap::<_, u64>::from_iter(keys().into_iter().zip(0..)));
    time_gets(count, |key| map.read().ok()?.get(key).copied())
}

/// Nanoseconds for each.
fn time_gets(count: u64, get: impl Fn(&str) -> Option<u64>) -> Result<f64> {
    let (keys, began) = (keys(), Instant::now());
    let gets = keys.iter().cycle().take(count as usize).map(|key| get(black_box(key)));
    let sum: Option<u64> = gets.sum();
    let cost = began.elapsed().as_secs_f64() * 1e9 / count as f64;
    ensure!(sum == Some(count * (KEYS - 1) / 2), "the values sum to {sum:?}");
    Ok(cost)
}
