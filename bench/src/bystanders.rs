//! What an operation costs with ten times the groups, members, topics or partitions.

use std::time::{Duration, Instant};

use actix::{Actor, Addr};
use anyhow::{Context, Result, ensure};
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, Delivery, Error, Limits, PublishBatch,
    RegisterGroup, Shutdown, Stop,
};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;

const PATIENCE: Duration = Duration::from_secs(60);
const BUDGET: usize = 1 << 20;

/// How many commits are timed.
const REPEATS: u64 = 10_000;

/// Each topic has that many groups, and each group that many members.
#[derive(Clone, Copy)]
struct Shape {
    topics: u64,
    groups: u64,
    members: u64,
    partitions: u64,
}

const SMALLEST: Shape = Shape { topics: 1, groups: 1, members: 1, partitions: 4 };

/// A name, the larger size, and the shape of a size.
type Dimension = (&'static str, u64, fn(u64) -> Shape);

/// The smaller count of partitions is the most that a topic may have by default.
const DIMENSIONS: [Dimension; 4] = [
    ("5,000 groups", 5_000, |groups| Shape { groups, ..SMALLEST }),
    ("5,000 members", 5_000, |members| Shape { members, ..SMALLEST }),
    ("5,000 topics", 5_000, |topics| Shape { topics, ..SMALLEST }),
    ("1,000 partitions", 1_000, |partitions| Shape { partitions, ..SMALLEST }),
];

#[derive(Clone, Copy)]
enum Operation {
    Join,
    Stop,
    Rebalance,
    Shutdown,
    Commit,
}

const ROWS: [(&str, Operation, f64); 5] = [
    ("join_at_10x", Operation::Join, 15.0),
    ("stop_at_10x", Operation::Stop, 15.0),
    ("rebalance_at_10x", Operation::Rebalance, 15.0),
    ("shutdown_at_10x", Operation::Shutdown, 15.0),
    ("commit_at_10x", Operation::Commit, 1.5),
];

/// Each row shows the dimension in which its operation does worst.
pub fn suite(bench: &mut Bench) -> Result<()> {
    for (key, operation, most) in ROWS {
        let mut all = Vec::new();
        for (name, larger, shape) in DIMENSIONS {
            let millis = |size| on_new_system(time(operation, shape(bench.size(size))));
            let [large, small] = bench.interleave([&|| millis(larger), &|| millis(larger / 10)])?;
            all.push((large.median / small.median, name, large, small));
        }
        let (_, name, large, small) =
            all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).context("no figures")?;
        bench.ratio(
            key,
            Target::AtMost(most),
            large.named(name, "ms"),
            small.named("a tenth", "ms"),
        );
    }
    let [busy] = bench.interleave([&|| on_new_system(shut_down_busy())])?;
    bench.single("busy_shutdown_ms", Target::AtMost(300.0), busy.named("given 100 ms", "ms"));
    Ok(())
}

async fn time(operation: Operation, shape: Shape) -> Result<f64> {
    let limits = Limits::default().partitions(1_000);
    let broker = Broker::builder().limits(limits).start()?;
    for topic in 0..shape.topics {
        let topic = CreateTopic::new(format!("t{topic}"), shape.partitions as u32);
        broker.send(topic.budget(BUDGET)).await??;
    }
    let began = Instant::now();
    let consumers = join(&broker, shape).await?;
    let joined = began.elapsed();
    let took = match operation {
        Operation::Join => joined,
        Operation::Stop => timed(stop(&consumers)).await?,
        Operation::Rebalance => {
            let one_more = Shape { members: 1, ..shape };
            timed(async { stop(&join(&broker, one_more).await?).await }).await?
        }
        Operation::Shutdown => {
            timed(async { Ok(broker.send(Shutdown::within(PATIENCE)).await?.map(drop)?) }).await?
        }
        Operation::Commit => commit(&broker).await?,
    };
    Ok(took.as_secs_f64() * 1e3)
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|()| began.elapsed())
}

/// Starts the consumers one after another, and waits until all are at work.
async fn join(broker: &Addr<Broker>, shape: Shape) -> Result<Vec<Addr<Consumer>>> {
    let mut consumers = Vec::new();
    for (topic, group) in
        (0..shape.topics).flat_map(|it| (0..shape.groups).map(move |group| (it, group)))
    {
        for _ in 0..shape.members {
            let builder = Consumer::builder(broker, format!("t{topic}"), format!("g{group}"));
            consumers.push(builder.start(|_: Delivery| async { Ok(()) }).await?);
        }
    }
    broker.send(CaughtUp).await??;
    Ok(consumers)
}

async fn stop(consumers: &[Addr<Consumer>]) -> Result<()> {
    for consumer in consumers {
        consumer.send(Stop::within(PATIENCE)).await??;
    }
    Ok(())
}

/// The slowest group commits record by record, so that each commit frees one.
async fn commit(broker: &Addr<Broker>) -> Result<Duration> {
    broker.send(RegisterGroup::new("t0", "slow")).await??;
    broker.send(PublishBatch::new("t0", (0..REPEATS).map(|_| "x")).partition(0)).await??;
    broker.send(CaughtUp).await??;
    timed(async {
        for offset in 1..=REPEATS {
            broker.send(Commit::new("t0", "slow", 0, offset)).await??;
        }
        Ok(())
    })
    .await
}

/// A hundred partitions, whose handler computes for 5 ms a call.
async fn shut_down_busy() -> Result<f64> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("busy", 100)).await??;
    broker.send(PublishBatch::new("busy", (0..10_000).map(|_| "x"))).await??;
    let compute = |_: Delivery| async {
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(5) {}
        Ok(())
    };
    Consumer::builder(&broker, "busy", "bench").start(compute).await?;
    let began = Instant::now();
    let result = broker.send(Shutdown::within(Duration::from_millis(100))).await?;
    ensure!(matches!(result, Err(Error::Unfinished { .. })), "the shutdown gave {result:?}");
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
