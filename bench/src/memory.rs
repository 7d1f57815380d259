//! Resident memory. Each reading is taken in a fresh process, whose heap has no holes to reuse.

use std::process::Command;
use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use partix::{Broker, CreateTopic, Error, Limits, Producer, RegisterGroup};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::throughput::{Reader, broker_with_topic, publish_batches, publish_singly};
use crate::work::Work;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Probe {
    Batched,
    Singly,
    Stalled,
}

pub fn suite(bench: &mut Bench) -> Result<()> {
    let take = |probe: &str| {
        let mut child = Command::new(std::env::current_exe()?);
        let output =
            child.args(["--probe", probe]).args(bench.is_brief.then_some("--brief")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    };
    let [batched, singly, stalled] =
        bench.interleave([&|| take("batched"), &|| take("singly"), &|| take("stalled")])?;
    let worse = match batched.median > singly.median {
        true => batched.named("batched", "B/B"),
        false => singly.named("published singly", "B/B"),
    };
    bench.single("bytes_per_payload_byte", Target::AtMost(1.25), worse);
    bench.single("stalled_memory_vs_budget", Target::AtMost(1.3), stalled.named("peak", "B/B"));
    Ok(())
}

pub fn print_reading(probe: Probe, bench: &Bench) -> Result<()> {
    let work = Work { count: bench.size(1_000_000), size: 100 };
    let reading = on_new_system(async {
        match probe {
            Probe::Batched | Probe::Singly => per_payload_byte(probe, work).await,
            Probe::Stalled => stalled(bench.size(256 << 20) as usize).await,
        }
    })?;
    println!("{reading}");
    Ok(())
}

/// What the process grows by, to hold `work` under a live reader.
async fn per_payload_byte(probe: Probe, work: Work) -> Result<f64> {
    let broker = broker_with_topic(1).await?;
    let reader = Reader::start(&broker, "bench").await?;
    let (before, began) = (status_bytes("VmRSS:")?, Instant::now());
    match probe {
        Probe::Batched => publish_batches(&broker, work).await?,
        _ => publish_singly(&broker, work).await?,
    }
    reader.finish(work, began).await?;
    Ok((status_bytes("VmRSS:")? - before) / (work.count as f64 * work.size as f64))
}

/// The whole process's peak, with a group that never commits and eight producers that go on until
/// each has been refused twenty times. The wait for room is shortened so that they press harder.
async fn stalled(budget: usize) -> Result<f64> {
    let limits = Limits::default().full_wait(Duration::from_millis(20));
    let broker = Broker::builder().limits(limits).start()?;
    broker.send(CreateTopic::new("bench", 8).budget(budget)).await??;
    broker.send(RegisterGroup::new("bench", "stalled")).await??;
    futures::future::try_join_all((0..8).map(|_| press(&broker))).await?;
    Ok(status_bytes("VmHWM:")? / budget as f64)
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

fn status_bytes(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
