//! Resident memory. Each reading is taken in a fresh process, whose heap has no holes to reuse.

use std::process::Command;
use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures::StreamExt;
use futures::future::try_join_all;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeBroker, DescribeConsumer, Error,
    Limits, NewRecord, Position, Producer, PublishBatch, RecordStream, RegisterGroup,
};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::throughput::{Reader, broker_with_topic, publish_batches, publish_singly};
use crate::work::Work;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Probe {
    Batched,
    Singly,
    Stalled,
    Total,
    Sparse,
    SparseAndWide,
}

pub fn suite(bench: &mut Bench) -> Result<()> {
    let take = |probe: &str| {
        let mut child = Command::new(std::env::current_exe()?);
        let output =
            child.args(["--probe", probe]).args(bench.is_brief.then_some("--brief")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    };
    let [batched, singly, stalled, total, sparse, wide] = bench.interleave([
        &|| take("batched"),
        &|| take("singly"),
        &|| take("stalled"),
        &|| take("total"),
        &|| take("sparse"),
        &|| take("sparse-and-wide"),
    ])?;
    let worse = match batched.median > singly.median {
        true => batched.named("batched", "B/B"),
        false => singly.named("published singly", "B/B"),
    };
    bench.single("bytes_per_payload_byte", Target::AtMost(1.25), worse);
    bench.single("stalled_memory_vs_budget", Target::AtMost(1.3), stalled.named("peak", "B/B"));
    bench.single("memory_vs_total", Target::AtMost(1.3), total.named("peak", "B/B"));
    bench.single("sparse_memory_vs_total", Target::AtMost(1.3), sparse.named("peak", "B/B"));
    bench.single("wide_sparse_memory_vs_total", Target::AtMost(1.3), wide.named("peak", "B/B"));
    Ok(())
}

pub fn print_reading(probe: Probe, bench: &Bench) -> Result<()> {
    let work = Work { count: bench.size(1_000_000), size: 100 };
    let reading = on_new_system(async {
        match probe {
            Probe::Batched | Probe::Singly => per_payload_byte(probe, work).await,
            Probe::Stalled => stalled(bench.size(256 << 20) as usize).await,
            Probe::Total => many_topics(bench).await,
            Probe::Sparse => sparse(bench.size(64 << 20) as usize).await,
            Probe::SparseAndWide => sparse_and_wide(bench.size(64 << 20) as usize).await,
        }
    })?;
    println!("{reading}");
    Ok(())
}

/// What the process grows by, to hold `work` under a live reader.
async fn per_payload_byte(probe: Probe, work: Work) -> Result<f64> {
    let broker = broker_with_topic(1).await?;
    let reader = Reader::start(&broker, "bench").await?;
    let (before, began) = (status_bytes("self", "VmRSS:")?, Instant::now());
    match probe {
        Probe::Batched => publish_batches(&broker, work).await?,
        _ => publish_singly(&broker, work).await?,
    }
    reader.finish(work, began).await?;
    Ok((status_bytes("self", "VmRSS:")? - before) / (work.count as f64 * work.size as f64))
}

/// The whole process's peak, with a group that never commits and eight producers that go on until
/// each has been refused twenty times. The wait for room is shortened so that they press harder.
async fn stalled(budget: usize) -> Result<f64> {
    let limits = Limits::default().full_wait(Duration::from_millis(20));
    let broker = Broker::builder().limits(limits).start()?;
    broker.send(CreateTopic::new("bench", 8).budget(budget)).await??;
    broker.send(RegisterGroup::new("bench", "stalled")).await??;
    try_join_all((0..8).map(|_| press(&broker))).await?;
    Ok(status_bytes("self", "VmHWM:")? / budget as f64)
}

async fn press(broker: &Addr<Broker>) -> Result<()> {
    let producer = Producer::open(broker, "bench").await?;
    let mut refusals = 0;
    while refusals < 20 {
        match producer.enqueue([b'x'; 100]).await {
            Err(Error::Full { .. }) => refusals += 1,
            other => other?,
        }
    }
    Ok(())
}

/// The whole process's peak over the broker's total, while twenty default topics are written and
/// consumed at once. Four of them have a stream open that stops reading after one record.
async fn many_topics(bench: &Bench) -> Result<f64> {
    // A brief run keeps the total: a smaller one would not let all twenty publishes wait for room.
    let (total, each) = (256 << 20, bench.size(100 << 20) as usize);
    let broker = Broker::builder().limits(Limits::default().memory(total)).start()?;
    let sizes = [100, 1_000, 10_000, 1_000_000].into_iter().cycle();
    let fill = |(nth, size)| fill_and_consume(&broker, format!("t{nth}"), size, each, nth < 4);
    let _stalled_streams = try_join_all((0..20).zip(sizes).map(fill)).await?;
    Ok(status_bytes("self", "VmHWM:")? / total as f64)
}

async fn fill_and_consume(
    broker: &Addr<Broker>,
    topic: String,
    size: usize,
    bytes: usize,
    has_stream: bool,
) -> Result<Option<RecordStream>> {
    broker.send(CreateTopic::new(&topic, 4)).await??;
    let consumer =
        Consumer::builder(broker, &topic, "bench").start(|_: Delivery| async { Ok(()) }).await?;
    let (value, batch) = (vec![b'x'; size], (100_000 / size).max(1));
    let (batches, mut stream) = (bytes.div_ceil(batch * size), None);
    for _ in 0..batches {
        broker.send(PublishBatch::new(&topic, std::iter::repeat_n(&value[..], batch))).await??;
        if has_stream && stream.is_none() {
            let open = stream.insert(RecordStream::open(broker, &topic, Position::Earliest).await?);
            open.next().await.context("the stream ended")??;
        }
    }
    consumer.send(CaughtUp).await??;
    let handled = consumer.send(DescribeConsumer).await??.handled;
    ensure!(handled == (batches * batch) as u64, "{handled} records of {topic} were handled");
    Ok(stream)
}

/// The whole process's peak over the broker's total, while a compacted topic fills with small
/// records. Every second one has a key of its own, so each that stays lies between two holes.
async fn sparse(total: usize) -> Result<f64> {
    let broker = Broker::builder().limits(Limits::default().memory(total)).start()?;
    broker.send(CreateTopic::new("bench", 1).compact()).await??;
    let key = |number: u64| if number.is_multiple_of(2) { number } else { 1 };
    let record = |number| NewRecord::new([b'x'; 8]).key(key(number).to_le_bytes());
    for first in (0..).step_by(500) {
        match broker.send(PublishBatch::new("bench", (first..first + 500).map(record))).await? {
            Err(Error::Full { .. }) => break,
            stored => _ = stored?,
        }
    }
    let held = broker.send(DescribeBroker).await??.memory_bytes;
    ensure!(held > Some(total / 4 * 3), "it was refused at {held:?} bytes");
    Ok(status_bytes("self", "VmHWM:")? / total as f64)
}

/// The same through a producer and 100 partitions, whose batches leave small holes in the heap.
async fn sparse_and_wide(total: usize) -> Result<f64> {
    let broker = Broker::builder().limits(Limits::default().memory(total)).start()?;
    broker.send(CreateTopic::new("bench", 100).compact()).await??;
    let producer = Producer::open(&broker, "bench").await?;
    for number in 0u64.. {
        let key = if number.is_multiple_of(2) { number } else { number % 2_000 };
        match producer.enqueue(NewRecord::new([b'x'; 100]).key(key.to_le_bytes())).await {
            Err(Error::Full { .. }) => break,
            stored => stored?,
        }
    }
    let held = broker.send(DescribeBroker).await??.memory_bytes;
    ensure!(held > Some(total / 4 * 3), "it was refused at {held:?} bytes");
    Ok(status_bytes("self", "VmHWM:")? / total as f64)
}

pub fn status_bytes(process: &str, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
