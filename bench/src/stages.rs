//! The keyed work through a second stage, and with idempotency keys, against the channels that would do it.

use std::collections::HashSet;
use std::future::ready;
use std::time::Instant;

use anyhow::Result;
use partix::{CaughtUp, Consumer, CreateTopic, Delivery, NewRecord, Producer, Publish};
use tokio::sync::mpsc;

use crate::keyed::{
    CHANNEL_CAPACITY, IN_ORDER, PARTITIONS, enqueue_all, keys, read, send_all, start, tally_all,
};
use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::work::{BATCH, Tally, Work};

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(2_000_000), size: 100 };
    let [stages, channels, idempotent, set] = bench.interleave([
        &|| on_new_system(two_stages(work)),
        &|| on_new_system(two_channels(work)),
        &|| on_new_system(idempotent(work)),
        &|| on_new_system(channel_and_set(work)),
    ])?;
    for (key, least, ours, theirs) in [
        ("two_stages_vs_mpsc", 1.2, stages, channels),
        ("idempotent_vs_mpsc_and_set", 2.0, idempotent, set),
    ] {
        let (ours, theirs) = (ours.named("partix", "M/s"), theirs.named("mpsc", "M/s"));
        bench.ratio(key, Target::AtLeast(least), ours, theirs);
    }
    Ok(())
}

pub async fn two_stages(work: Work) -> Result<f64> {
    let (broker, tally) = start(PARTITIONS, IN_ORDER).await?;
    broker.send(CreateTopic::new("first", PARTITIONS)).await??;
    let copy = |record: Delivery| {
        let key = record.key().unwrap_or_default();
        ready(Ok([Publish::new("bench", record.value()).key(key)]))
    };
    Consumer::builder(&broker, "first", "copier").start_transform(copy).await?;
    let producer = Producer::open(&broker, "first").await?;
    let began = Instant::now();
    enqueue_all(&producer, work).await?;
    broker.send(CaughtUp).await??;
    work.rate(began, &[tally])
}

pub async fn two_channels(work: Work) -> Result<f64> {
    let (first, mut to_copy) = mpsc::channel::<(Vec<u8>, Vec<u8>)>(CHANNEL_CAPACITY);
    let (second, copies) = mpsc::channel(CHANNEL_CAPACITY);
    let copying = actix::spawn(async move {
        let mut taken = Vec::new();
        while to_copy.recv_many(&mut taken, BATCH as usize).await > 0 {
            for record in taken.drain(..) {
                second.send(record.clone()).await?;
            }
        }
        anyhow::Ok(())
    });
    let receiving = actix::spawn(tally_all(copies));
    let began = Instant::now();
    send_all(first, work).await?;
    copying.await??;
    work.rate(began, &[receiving.await?])
}

pub async fn idempotent(work: Work) -> Result<f64> {
    let (broker, tally) = start(PARTITIONS, IN_ORDER).await?;
    let producer = Producer::open(&broker, "bench").await?;
    let (keys, requests, mut buffer) = (keys(), request_ids(work), work.buffer());
    let mut labels = keys.iter().cycle().zip(&requests);
    let began = Instant::now();
    for first in work.batches() {
        for (value, (key, request)) in work.fill(&mut buffer, first).zip(&mut labels) {
            producer.enqueue(NewRecord::new(value).key(key).idempotency_key(request)).await?;
        }
    }
    producer.flush().await?;
    broker.send(CaughtUp).await??;
    work.rate(began, &[tally])
}

pub async fn channel_and_set(work: Work) -> Result<f64> {
    let (sender, mut receiver) = mpsc::channel::<(Vec<u8>, Vec<u8>, String)>(CHANNEL_CAPACITY);
    let receiving = actix::spawn(async move {
        let (tally, mut seen, mut taken) = (Tally::default(), HashSet::new(), Vec::new());
        while receiver.recv_many(&mut taken, BATCH as usize).await > 0 {
            for (key, value, request) in taken.drain(..) {
                if seen.insert(request) {
                    read(&tally, Some(&key), &value);
                }
            }
        }
        // The set is freed after the timing, as the broker's is.
        (tally, seen)
    });
    let (keys, requests, mut buffer) = (keys(), request_ids(work), work.buffer());
    let mut labels = keys.iter().cycle().zip(&requests);
    let began = Instant::now();
    for first in work.batches() {
        for (value, (key, request)) in work.fill(&mut buffer, first).zip(&mut labels) {
            sender.send((key.as_bytes().to_vec(), value.to_vec(), request.clone())).await?;
        }
    }
    drop(sender);
    let (tally, _seen) = receiving.await?;
    work.rate(began, &[tally])
}

/// Sixteen bytes each.
fn request_ids(work: Work) -> Vec<String> {
    (0..work.count).map(|number| format!("request-{number:08}")).collect()
}
