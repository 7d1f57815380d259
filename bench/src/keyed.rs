//! An app's own work: keyed records over several partitions, against the channel it would otherwise use.

use std::time::Instant;

use actix::{Actor, Addr};
use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use partix::{
    Batch, Broker, CaughtUp, Consumer, CreateTopic, Delivery, NewRecord, Producer, Publish,
};
use tokio::sync::{mpsc, oneshot};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::work::{BATCH, Tally, Work};

pub const KEYS: u64 = 1_000;
pub const PARTITIONS: u32 = 8;
const CALLERS: u64 = 64;
pub const CHANNEL_CAPACITY: usize = 4_096;

#[derive(Clone, Copy)]
pub enum Handler {
    Batches,
    Records { concurrency: usize },
}

pub const IN_ORDER: Handler = Handler::Records { concurrency: 1 };

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(4_000_000), size: 100 };
    let [batch, record, concurrent, hundred, channel, awaited, answered] = bench.interleave([
        &|| enqueued(work, PARTITIONS, Handler::Batches),
        &|| enqueued(work, PARTITIONS, IN_ORDER),
        &|| enqueued(work, PARTITIONS, Handler::Records { concurrency: 64 }),
        &|| enqueued(work, 100, IN_ORDER),
        &|| channel(work),
        &|| awaited(work),
        &|| answered_channel(work),
    ])?;
    for (key, least, ours, theirs) in [
        ("keyed_batch_vs_mpsc", 1.6, batch, channel),
        ("keyed_record_vs_mpsc", 1.3, record, channel),
        ("concurrent_record_vs_mpsc", 1.2, concurrent, channel),
        ("hundred_partitions_vs_mpsc", 1.0, hundred, channel),
        ("awaited_across_threads_vs_mpsc", 0.9, awaited, answered),
    ] {
        bench.ratio(
            key,
            Target::AtLeast(least),
            ours.named("partix", "M/s"),
            theirs.named("mpsc", "M/s"),
        );
    }
    Ok(())
}

/// Twelve bytes each. Record `n` has key `n % KEYS`.
pub fn keys() -> Vec<String> {
    (0..KEYS).map(|key| format!("account-{key:04}")).collect()
}

/// A record whose key is not its own counts as an empty one, which spoils the checksum.
#[inline]
pub fn read(tally: &Tally, key: Option<&[u8]>, value: &[u8]) {
    // The first byte of a value is that of its number, which is odd where the key's last digit is.
    let is_own = key.is_some_and(|key| key.len() == 12 && (key[11] ^ value[0]) & 1 == 0);
    tally.add(if is_own { value } else { &[] });
}

pub async fn start(partitions: u32, handler: Handler) -> Result<(Addr<Broker>, Tally)> {
    let (broker, tally) = (Broker::default().start(), Tally::default());
    broker.send(CreateTopic::new("bench", partitions)).await??;
    let (builder, seen) = (Consumer::builder(&broker, "bench", "bench"), tally.clone());
    match handler {
        Handler::Batches => {
            let handler = move |batch: Batch| {
                batch.keys_and_values().for_each(|(key, value)| read(&seen, key, value));
                async { Ok(()) }
            };
            builder.start_batched(BATCH as usize, handler).await?
        }
        Handler::Records { concurrency } => {
            let handler = move |delivery: Delivery| {
                let seen = seen.clone();
                async move {
                    read(&seen, delivery.key(), delivery.value());
                    Ok(())
                }
            };
            builder.concurrency(concurrency).start(handler).await?
        }
    };
    Ok((broker, tally))
}

pub fn enqueued(work: Work, partitions: u32, handler: Handler) -> Result<f64> {
    on_new_system(async {
        let (broker, tally) = start(partitions, handler).await?;
        let producer = Producer::open(&broker, "bench").await?;
        let began = Instant::now();
        enqueue_all(&producer, work).await?;
        broker.send(CaughtUp).await??;
        work.rate(began, &[tally])
    })
}

pub async fn enqueue_all(producer: &Producer, work: Work) -> Result<()> {
    let (keys, mut buffer) = (keys(), work.buffer());
    let mut keys = keys.iter().cycle();
    for first in work.batches() {
        for (value, key) in work.fill(&mut buffer, first).zip(&mut keys) {
            producer.enqueue(NewRecord::new(value).key(key)).await?;
        }
    }
    Ok(producer.flush().await?)
}

pub fn channel(work: Work) -> Result<f64> {
    on_new_system(async {
        let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
        let receiving = actix::spawn(tally_all(receiver));
        let began = Instant::now();
        send_all(sender, work).await?;
        work.rate(began, &[receiving.await?])
    })
}

pub async fn send_all(sender: mpsc::Sender<(Vec<u8>, Vec<u8>)>, work: Work) -> Result<()> {
    let (keys, mut buffer) = (keys(), work.buffer());
    let mut keys = keys.iter().cycle();
    for first in work.batches() {
        for (value, key) in work.fill(&mut buffer, first).zip(&mut keys) {
            sender.send((key.as_bytes().to_vec(), value.to_vec())).await?;
        }
    }
    Ok(())
}

pub async fn tally_all(mut receiver: mpsc::Receiver<(Vec<u8>, Vec<u8>)>) -> Tally {
    let (tally, mut taken) = (Tally::default(), Vec::new());
    while receiver.recv_many(&mut taken, BATCH as usize).await > 0 {
        taken.drain(..).for_each(|(key, value)| read(&tally, Some(&key), &value));
    }
    tally
}

/// Shares the work between callers on another thread, each of which waits for every `send`.
pub async fn from_callers(
    work: Work,
    send: impl AsyncFn(&str, &[u8]) -> Result<()> + Send + 'static,
) -> Result<()> {
    let calling = tokio::task::spawn_blocking(move || {
        let (keys, send) = (&keys(), &send);
        let caller = |nth: u64| async move {
            let mut buffer = work.buffer();
            for first in work.batches().skip(nth as usize).step_by(CALLERS as usize) {
                for (number, value) in (first..).zip(work.fill(&mut buffer, first)) {
                    send(&keys[(number % KEYS) as usize], value).await?;
                }
            }
            Ok(())
        };
        on_new_system(try_join_all((0..CALLERS).map(caller)))
    });
    calling.await?.map(drop)
}

pub fn awaited(work: Work) -> Result<f64> {
    on_new_system(async {
        let (broker, tally) = start(PARTITIONS, IN_ORDER).await?;
        let (address, began) = (broker.clone(), Instant::now());
        from_callers(work, async move |key, value| {
            address.send(Publish::new("bench", value).key(key)).await??;
            Ok(())
        })
        .await?;
        broker.send(CaughtUp).await??;
        work.rate(began, &[tally])
    })
}

pub fn answered_channel(work: Work) -> Result<f64> {
    on_new_system(async {
        let (sender, mut receiver) =
            mpsc::channel::<(Vec<u8>, Vec<u8>, oneshot::Sender<u64>)>(CHANNEL_CAPACITY);
        let receiving = actix::spawn(async move {
            let (tally, mut taken) = (Tally::default(), Vec::new());
            while receiver.recv_many(&mut taken, BATCH as usize).await > 0 {
                for (key, value, reply) in taken.drain(..) {
                    read(&tally, Some(&key), &value);
                    let _ = reply.send(tally.count());
                }
            }
            tally
        });
        let began = Instant::now();
        from_callers(work, async move |key, value| {
            let (reply, answer) = oneshot::channel();
            let request = (key.as_bytes().to_vec(), value.to_vec(), reply);
            sender.send(request).await.map_err(|_| anyhow!("the receiver is gone"))?;
            answer.await.map(drop).context("no answer came")
        })
        .await?;
        work.rate(began, &[receiving.await?])
    })
}
