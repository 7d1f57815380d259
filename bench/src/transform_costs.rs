//! What ten times the work costs a transform in memory, in the shapes that invite a search or a
//! shift for each output. Each figure is the thread's CPU time in milliseconds.

use std::future::ready;
use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::{Context, Result, ensure};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, Fetch, Nack, Pause, Producer, Publish,
    Redrive, Resume,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::measure::{Bench, on_new_system, thread_cpu_nanos};
use crate::report::Target;
use crate::throughput::{Reader, broker_with_topic, enqueue_all};
use crate::work::{Tally, Work};

const PATIENCE: Duration = Duration::from_secs(60);
const RECORD_BYTES: usize = 100;

/// How many calls end before the transform gets a turn.
const ENDING_TOGETHER: usize = 100;
const CALLS_TO_EVERY_TOPIC: u64 = 10;
const PARTITIONS_WITH_LETTERS: u32 = 6;

/// A key, the name of the larger size, that size, and the run.
type Case = (&'static str, &'static str, u64, fn(u64) -> Result<f64>);

const CASES: [Case; 3] = [
    ("out_of_order_at_10x", "50,000 outputs", 50_000, |count| on_new_system(out_of_order(count))),
    ("output_topics_at_10x", "3,000 topics", 3_000, |count| on_new_system(to_every_topic(count))),
    ("redrive_at_10x", "20,000 letters", 20_000, |count| on_new_system(redrive(count))),
];

pub fn suite(bench: &mut Bench) -> Result<()> {
    for (key, name, larger, run) in CASES {
        let larger = bench.size(larger);
        let [large, small] = bench.interleave([&|| run(larger), &|| run(larger / 10)])?;
        let (large, small) = (large.named(name, "ms"), small.named("a tenth", "ms"));
        bench.ratio(key, Target::AtMost(15.0), large, small);
    }
    Ok(())
}

/// All calls run at once, and end in a shuffled order.
async fn out_of_order(count: u64) -> Result<f64> {
    let (broker, work) = (broker_with_topic(1).await?, Work { count, size: RECORD_BYTES });
    broker.send(CreateTopic::new("copies", 1)).await??;
    enqueue_all(&Producer::open(&broker, "bench").await?, work).await?;
    let (calls, mut begun) = mpsc::unbounded_channel();
    let copy_when_told = move |delivery: Delivery| {
        let (end, is_told) = oneshot::channel();
        let _ = calls.send(end);
        async move {
            is_told.await.map_err(Nack::reject)?;
            Ok([Publish::new("copies", delivery.value())])
        }
    };
    let builder = Consumer::builder(&broker, "bench", "bench").concurrency(count as usize);
    let millis = cpu_millis(async {
        let transform = builder.start_transform(copy_when_told).await?;
        let mut ends = Vec::new();
        while ends.len() < count as usize {
            ends.push(begun.recv().await.context("the transform has ended")?);
        }
        fastrand::Rng::with_seed(0).shuffle(&mut ends);
        for (nth, end) in ends.into_iter().enumerate() {
            ensure!(end.send(()).is_ok(), "a call was given up");
            if nth.is_multiple_of(ENDING_TOGETHER) {
                yield_now().await;
            }
        }
        Ok(transform.send(CaughtUp).await??)
    })
    .await?;
    check_copies(&broker, work).await.map(|()| millis)
}

/// Each call gives one output to every topic.
async fn to_every_topic(count: u64) -> Result<f64> {
    let broker = broker_with_topic(1).await?;
    let topics = Vec::from_iter((0..count).map(|nth| format!("copies-{nth:04}")));
    for topic in &topics {
        broker.send(CreateTopic::new(topic, 1)).await??;
    }
    let targets = topics.clone();
    let copy_to_all = move |delivery: Delivery| {
        ready(Ok(Vec::from_iter(targets.iter().map(|it| Publish::new(it, delivery.value())))))
    };
    let transform =
        Consumer::builder(&broker, "bench", "bench").start_transform(copy_to_all).await?;
    transform.send(Pause).await??;
    let work = Work { count: CALLS_TO_EVERY_TOPIC, size: RECORD_BYTES };
    enqueue_all(&Producer::open(&broker, "bench").await?, work).await?;
    let millis = cpu_millis(async {
        transform.send(Resume).await??;
        Ok(transform.send(CaughtUp).await??)
    })
    .await?;
    for topic in topics {
        let (copies, tally) = (broker.send(Fetch::new(topic, 0, 0, 100)).await??, Tally::default());
        copies.iter().for_each(|copy| tally.add(copy.value()));
        work.check(&tally)?;
    }
    Ok(millis)
}

/// No two letters in a row are from the same partition.
async fn redrive(count: u64) -> Result<f64> {
    let broker = broker_with_topic(PARTITIONS_WITH_LETTERS).await?;
    broker.send(CreateTopic::new("copies", 1)).await??;
    let copy_if_redriven = |delivery: Delivery| match delivery.is_redriven() {
        true => ready(Ok([Publish::new("copies", delivery.value())])),
        false => ready(Err(Nack::reject("not yet"))),
    };
    let transform =
        Consumer::builder(&broker, "bench", "bench").start_transform(copy_if_redriven).await?;
    let work = Work { count, size: RECORD_BYTES };
    for (number, partition) in (0..count).zip((0..PARTITIONS_WITH_LETTERS).cycle()) {
        let publish = Publish::new("bench", Work::record(number, RECORD_BYTES));
        broker.send(publish.partition(partition)).await??;
        transform.send(CaughtUp).await??;
    }
    let millis = cpu_millis(async {
        let report = broker.send(Redrive::new("bench", "bench")).await??;
        ensure!(report.handled == count, "a redrive of {count} letters gave {report:?}");
        Ok(())
    })
    .await?;
    check_copies(&broker, work).await.map(|()| millis)
}

pub async fn cpu_millis(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let began = thread_cpu_nanos().await?;
    timeout(PATIENCE, work).await??;
    Ok((thread_cpu_nanos().await? - began) / 1e6)
}

async fn check_copies(broker: &Addr<Broker>, work: Work) -> Result<()> {
    Reader::start(broker, "copies").await?.finish(work, Instant::now()).await.map(drop)
}
