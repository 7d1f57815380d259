//! Keyed state in memory, against the task with a `HashMap` that an app would otherwise write.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use actix::Addr;
use anyhow::{Context, Result, anyhow, ensure};
use partix::{
    Broker, CaughtUp, Consumer, Event, Keyed, NewRecord, Producer, Requester, Table, Topic,
};
use tokio::sync::{mpsc, oneshot};

use crate::counts::{key_of, topic_of_bytes, topic_of_counts};
use crate::keyed::{self, CHANNEL_CAPACITY, from_callers};
use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::throughput::{RATE, broker_with_topic};
use crate::transform_costs::cpu_millis;
use crate::work::{BATCH, Tally, Work};

const PARTITIONS: u32 = 8;
const RECORD_BYTES: usize = 100;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(2_000_000), size: RECORD_BYTES };
    let keys = keys(bench.size(100_000));
    let [ours, theirs] = bench.interleave([&|| on_new_system(counted(work, &keys)), &|| {
        on_new_system(counted_in_map(work, &keys))
    }])?;
    let (ours, theirs) = (ours.named("partix", RATE), theirs.named("mpsc", RATE));
    bench.ratio("state_vs_mpsc_and_map", Target::AtLeast(0.4), ours, theirs);

    let work = Work { count: bench.size(320_000), size: RECORD_BYTES };
    let [ours, theirs] = bench
        .interleave([&|| on_new_system(asked(work)), &|| on_new_system(asked_by_oneshot(work))])?;
    let (ours, theirs) = (ours.named("partix", RATE), theirs.named("mpsc", RATE));
    bench.ratio("ask_vs_mpsc_and_oneshot", Target::AtLeast(0.25), ours, theirs);

    at_ten_times(bench)
}

fn at_ten_times(bench: &mut Bench) -> Result<()> {
    let (most_keys, most_timers) = (bench.size(1_000_000), bench.size(500_000));
    let keys_with_timers = keys(bench.size(10_000));
    let [many_keys, few_keys, many_timers, few_timers] = bench.interleave([
        &|| on_new_system(cost_of_keys(most_keys)),
        &|| on_new_system(cost_of_keys(most_keys / 10)),
        &|| on_new_system(cost_of_timers(most_timers, &keys_with_timers)),
        &|| on_new_system(cost_of_timers(most_timers / 10, &keys_with_timers)),
    ])?;
    let mut pairs =
        [("a million keys", many_keys, few_keys), ("500,000 timers", many_timers, few_timers)];
    pairs.sort_by(|a, b| (b.1.median / b.2.median).total_cmp(&(a.1.median / a.2.median)));
    let [(large, small), (other_large, other_small)] =
        pairs.map(|(name, large, small)| (large.named(name, "ms"), small.named("a tenth", "ms")));
    bench.ratio("state_at_10x", Target::AtMost(15.0), large, small);
    bench.also_show(other_large);
    bench.also_show(other_small);
    Ok(())
}

fn keys(count: u64) -> Vec<String> {
    (0..count).map(key_of).collect()
}

fn state_topic() -> Topic<u64> {
    topic_of_counts("counts", PARTITIONS)
}

async fn start_counter(broker: &Addr<Broker>, tally: &Tally) -> Result<Addr<Consumer>> {
    let seen = tally.clone();
    let count = async move |count: &mut Keyed<u64>, event: Event| {
        if let Event::Record(record) = event {
            seen.add(record.value());
            *count.get_or_default() += 1;
        }
        Ok(())
    };
    Ok(Consumer::builder(broker, "bench", "bench").start_stateful(&state_topic(), count).await?)
}

/// The keys take turns.
async fn enqueue_keyed(producer: &Producer, work: Work, keys: &[String]) -> Result<()> {
    let (mut buffer, mut keys) = (work.buffer(), keys.iter().cycle());
    for first in work.batches() {
        for (value, key) in work.fill(&mut buffer, first).zip(&mut keys) {
            producer.enqueue(NewRecord::new(value).key(key)).await?;
        }
    }
    Ok(producer.flush().await?)
}

async fn stored_counts(broker: &Addr<Broker>) -> Result<HashMap<Vec<u8>, u64>> {
    Ok(Table::latest(broker, &state_topic()).await?.snapshot()?)
}

fn check_counts(counts: &HashMap<Vec<u8>, u64>, work: Work, keys: &[String]) -> Result<()> {
    let each = work.count / keys.len() as u64;
    let right = keys.iter().filter(|key| counts.get(key.as_bytes()) == Some(&each)).count();
    ensure!(right == keys.len(), "only {right} of {} keys have counted {each}", keys.len());
    Ok(())
}

async fn counted(work: Work, keys: &[String]) -> Result<f64> {
    let (broker, tally) = (broker_with_topic(PARTITIONS).await?, Tally::default());
    let counter = start_counter(&broker, &tally).await?;
    let producer = Producer::open(&broker, "bench").await?;
    let began = Instant::now();
    enqueue_keyed(&producer, work, keys).await?;
    counter.send(CaughtUp).await??;
    let rate = work.rate(began, &[tally])?;
    check_counts(&stored_counts(&broker).await?, work, keys).map(|()| rate)
}

async fn counted_in_map(work: Work, keys: &[String]) -> Result<f64> {
    let (sender, mut receiver) = mpsc::channel::<(Vec<u8>, Vec<u8>)>(CHANNEL_CAPACITY);
    let counting = actix::spawn(async move {
        let (tally, mut counts, mut taken) = (Tally::default(), HashMap::new(), Vec::new());
        while receiver.recv_many(&mut taken, BATCH as usize).await > 0 {
            for (key, value) in taken.drain(..) {
                tally.add(&value);
                *counts.entry(key).or_default() += 1;
            }
        }
        (tally, counts)
    });
    let (mut buffer, mut turns, began) = (work.buffer(), keys.iter().cycle(), Instant::now());
    for first in work.batches() {
        for (value, key) in work.fill(&mut buffer, first).zip(&mut turns) {
            sender.send((key.as_bytes().to_vec(), value.to_vec())).await?;
        }
    }
    drop(sender);
    let (tally, counts) = counting.await?;
    let rate = work.rate(began, &[tally])?;
    check_counts(&counts, work, keys).map(|()| rate)
}

async fn asked(work: Work) -> Result<f64> {
    let (broker, tally) = (broker_with_topic(PARTITIONS).await?, Tally::default());
    let requests = topic_of_bytes("bench", PARTITIONS);
    let replies = topic_of_counts("replies", PARTITIONS);
    let requester = Requester::open(&broker, &requests, "bench", &replies).await?;
    let seen = tally.clone();
    let answer = async move |count: &mut Keyed<u64>, event: Event| {
        if let Event::Record(request) = event {
            seen.add(request.value());
            let after = count.get().unwrap_or(&0) + 1;
            count.set(after);
            count.publish(request.reply(&replies, after));
        }
        Ok(())
    };
    Consumer::builder(&broker, "bench", "bench").start_stateful(&state_topic(), answer).await?;
    let began = Instant::now();
    ask_all(work, async move |key, value| {
        Ok(requester.ask(NewRecord::new(value.to_vec()).key(key)).await?)
    })
    .await?;
    work.rate(began, &[tally])
}

async fn asked_by_oneshot(work: Work) -> Result<f64> {
    let (sender, mut receiver) =
        mpsc::channel::<(Vec<u8>, Vec<u8>, oneshot::Sender<u64>)>(CHANNEL_CAPACITY);
    let tally = Tally::default();
    let seen = tally.clone();
    actix::spawn(async move {
        let (mut counts, mut taken) = (HashMap::<_, u64>::new(), Vec::new());
        while receiver.recv_many(&mut taken, BATCH as usize).await > 0 {
            for (key, value, reply) in taken.drain(..) {
                seen.add(&value);
                let count = counts.entry(key).or_default();
                *count += 1;
                let _ = reply.send(*count);
            }
        }
    });
    let began = Instant::now();
    ask_all(work, async move |key, value| {
        let (reply, answer) = oneshot::channel();
        let request = (key.as_bytes().to_vec(), value.to_vec(), reply);
        sender.send(request).await.map_err(|_| anyhow!("the receiver is gone"))?;
        answer.await.context("no answer came")
    })
    .await?;
    work.rate(began, &[tally])
}

/// Checks the sum of the answers, each of which is its key's count.
async fn ask_all(
    work: Work,
    ask: impl AsyncFn(&str, &[u8]) -> Result<u64> + Send + 'static,
) -> Result<()> {
    let sum = Arc::new(AtomicU64::new(0));
    let answers = sum.clone();
    from_callers(work, async move |key, value| {
        answers.fetch_add(ask(key, value).await?, Ordering::Relaxed);
        Ok(())
    })
    .await?;
    let sum = sum.load(Ordering::Relaxed);
    let expected: u64 = (0..work.count).map(|number| number / keyed::KEYS + 1).sum();
    ensure!(sum == expected, "the answers add up to {sum}, not {expected}");
    Ok(())
}

/// Each key has one record.
async fn cost_of_keys(count: u64) -> Result<f64> {
    let (broker, tally) = (broker_with_topic(PARTITIONS).await?, Tally::default());
    let (work, keys) = (Work { count, size: RECORD_BYTES }, keys(count));
    let counter = start_counter(&broker, &tally).await?;
    let producer = Producer::open(&broker, "bench").await?;
    let millis = cpu_millis(async {
        enqueue_keyed(&producer, work, &keys).await?;
        Ok(counter.send(CaughtUp).await??)
    })
    .await?;
    work.check(&tally)?;
    check_counts(&stored_counts(&broker).await?, work, &keys).map(|()| millis)
}

/// Each record sets a timer, which counts when it fires. The records are an hour old and the timers
/// are due after the last of them, so all are set before the first fires and none is waited for.
async fn cost_of_timers(count: u64, keys: &[String]) -> Result<f64> {
    let broker = broker_with_topic(PARTITIONS).await?;
    let work = Work { count, size: RECORD_BYTES };
    let producer = Producer::open(&broker, "bench").await?;
    let published = SystemTime::now() - Duration::from_secs(3_600);
    for (number, key) in (0..count).zip(keys.iter().cycle()) {
        let record = NewRecord::new(Work::record(number, RECORD_BYTES));
        producer.enqueue(record.key(key).timestamp(published)).await?;
    }
    producer.flush().await?;

    let tally = Tally::default();
    let seen = tally.clone();
    let count_later = async move |fired: &mut Keyed<u64>, event: Event| {
        match event {
            Event::Record(record) => {
                let due = fired.time() + Duration::from_millis(fastrand::u64(1..600_000));
                fired.set_timer(itoa::Buffer::new().format(seen.count()), due);
                seen.add(record.value());
            }
            Event::Timer(_) => *fired.get_or_default() += 1,
        }
        Ok(())
    };
    let builder = Consumer::builder(&broker, "bench", "bench");
    let millis = cpu_millis(async {
        let consumer = builder.start_stateful(&state_topic(), count_later).await?;
        Ok(consumer.send(CaughtUp).await??)
    })
    .await?;
    work.check(&tally)?;
    check_counts(&stored_counts(&broker).await?, work, keys).map(|()| millis)
}
