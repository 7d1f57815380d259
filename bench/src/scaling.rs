//! What grows with the size of a broker, and what it costs when idle.

use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::Result;
use partix::{Broker, CaughtUp, Consumer, CreateTopic, Delivery, Poll, Producer};

use crate::measure::{Bench, on_new_system, thread_cpu_nanos};
use crate::report::Target;
use crate::throughput::{RATE, Reader, broker_with_topic, publish_batches, tally_batches};
use crate::work::{Tally, Work};

#[derive(Clone, Copy)]
struct Setting {
    records: u64,
    /// Records that are in the log, and read, before the timing begins.
    backlog: u64,
    idle_consumers: usize,
}

pub fn suite(bench: &mut Bench) -> Result<()> {
    let short = bench.size(200_000);
    let plain = Setting { records: 5 * short, backlog: 0, idle_consumers: 0 };
    let on_top = Setting { records: short / 10, ..plain };
    let pairs = [
        (
            "cost_at_10x_log",
            Setting { backlog: short, ..on_top },
            Setting { backlog: 10 * short, ..on_top },
        ),
        (
            "cost_at_10x_idle_consumers",
            Setting { idle_consumers: 100, ..plain },
            Setting { idle_consumers: 1000, ..plain },
        ),
    ];
    for (key, small, large) in pairs {
        let [small, large] = bench.interleave([&|| nanos(small), &|| nanos(large)])?;
        let (large, small) = (large.named("at 10×", "ns"), small.named("at 1×", "ns"));
        bench.ratio(key, Target::AtMost(1.2), large, small);
    }

    let work = Work { count: bench.size(5_000_000), size: 100 };
    let [two, one] = bench.interleave([&|| on_arbiters(work, 2), &|| on_arbiters(work, 1)])?;
    bench.ratio(
        "two_arbiters_vs_one",
        Target::None,
        two.named("two", RATE),
        one.named("one", RATE),
    );

    let quiet = Duration::from_millis(bench.size(500));
    let [idle] = bench.interleave([&|| idle_percent(quiet)])?;
    bench.single("idle_cpu_percent", Target::None, idle.named("1,000 consumers", "%"));
    Ok(())
}

/// Each is a group of its own, waiting on a topic that nothing is published to.
async fn start_idle(broker: &Addr<Broker>, consumers: usize) -> Result<()> {
    broker.send(CreateTopic::new("quiet", 1)).await??;
    for number in 0..consumers {
        let builder = Consumer::builder(broker, "quiet", format!("idle-{number}"));
        builder.start(|_: Delivery| async { Ok(()) }).await?;
    }
    Ok(broker.send(CaughtUp).await??)
}

/// The time for each record, through a producer and a handler for each record.
fn nanos(setting: Setting) -> Result<f64> {
    let work = Work { count: setting.records, size: 100 };
    on_new_system(async {
        let broker = broker_with_topic(1).await?;
        start_idle(&broker, setting.idle_consumers).await?;
        let (reader, producer) =
            (Reader::start(&broker, "bench").await?, Producer::open(&broker, "bench").await?);
        if setting.backlog > 0 {
            reader.time_producer(&producer, Work { count: setting.backlog, ..work }).await?;
        }
        Ok(1e3 / reader.time_producer(&producer, work).await?)
    })
}

/// Four partitions on that many arbiters. The publisher and the consumer stay with the broker.
fn on_arbiters(work: Work, arbiters: usize) -> Result<f64> {
    on_new_system(async {
        let (broker, tallies) = (Broker::builder().arbiters(arbiters).start()?, Tally::several(1));
        broker.send(CreateTopic::new("bench", 4)).await??;
        tally_batches(&broker, &tallies).await?;
        let began = Instant::now();
        publish_batches(&broker, work).await?;
        broker.send(CaughtUp).await??;
        work.rate(began, &tallies)
    })
}

fn idle_percent(quiet: Duration) -> Result<f64> {
    on_new_system(async {
        let broker = broker_with_topic(100).await?;
        start_idle(&broker, 1000).await?;
        let before = thread_cpu_nanos().await?;
        broker.send(Poll::new("bench", "waiting", 0, 1).wait(quiet)).await??;
        Ok(100.0 * (thread_cpu_nanos().await? - before) / quiet.as_nanos() as f64)
    })
}
