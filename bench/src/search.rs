//! A search for one key among a million records, and what it does to publishes meanwhile.

use std::cell::Cell;
use std::time::{Duration, Instant};

use actix::{Actor, Addr};
use anyhow::{Result, ensure};
use partix::{Broker, CreateTopic, NewRecord, Producer, Publish, Search};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::work::Work;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(1_000_000), size: 100 };
    let [[search, publish]] = bench.interleave_several([&|| on_new_system(measure(work))])?;
    bench.single("search_seconds", Target::AtMost(1.0), search.named("one key", "s"));
    bench.single("publish_during_search_ms", Target::AtMost(10.0), publish.named("slowest", "ms"));
    Ok(())
}

async fn measure(work: Work) -> Result<[f64; 2]> {
    let (broker, mut buffer) = (Broker::default().start(), work.buffer());
    broker.send(CreateTopic::new("bench", 8)).await??;
    let producer = Producer::open(&broker, "bench").await?;
    for first in work.batches() {
        for (number, value) in (first..).zip(work.fill(&mut buffer, first)) {
            producer.enqueue(NewRecord::new(value).key(format!("order-{number}"))).await?;
        }
    }
    producer.flush().await?;

    let is_done = Cell::new(false);
    let search = async {
        let time = find_oldest(&broker, work.count).await;
        is_done.set(true);
        time
    };
    let publish = async {
        let mut slowest = Duration::ZERO;
        while !is_done.get() {
            let sent = Instant::now();
            broker.send(Publish::new("bench", "meanwhile")).await??;
            slowest = slowest.max(sent.elapsed());
        }
        Ok(slowest)
    };
    let (search, slowest) = futures::try_join!(search, publish)?;
    Ok([search.as_secs_f64(), slowest.as_secs_f64() * 1e3])
}

/// It goes through the whole topic.
async fn find_oldest(broker: &Addr<Broker>, count: u64) -> Result<Duration> {
    let (began, mut next) = (Instant::now(), Some(Search::new("bench").key("order-0")));
    let (mut matches, mut searched) = (0, 0);
    while let Some(search) = next {
        let found = broker.send(search).await??;
        (matches, searched) = (matches + found.records.len(), searched + found.searched);
        next = found.next;
    }
    ensure!(matches == 1 && searched >= count, "it found {matches} among {searched}");
    Ok(began.elapsed())
}
