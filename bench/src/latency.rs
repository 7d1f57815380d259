//! What one record waits for: a hop between threads, and its key's turn.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures::StreamExt;
use partix::{CaughtUp, Consumer, Delivery, NewRecord, Producer};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::throughput::broker_with_topic;
use crate::work::{Tally, Work};

const INTERVAL: Duration = Duration::from_micros(100);
const HANDLER_TIME: Duration = Duration::from_millis(5);
const CONCURRENCY: usize = 100;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let work = Work { count: bench.size(10_000), size: 100 };
    let [ours, theirs] = bench.interleave([&|| p99_of_partix(work), &|| p99_of_mpsc(work)])?;
    bench.ratio(
        "p99_vs_mpsc",
        Target::AtMost(2.0),
        ours.named("partix", "µs"),
        theirs.named("mpsc", "µs"),
    );

    let [ours, ideal] = bench.interleave([&|| keyed(work), &|| unordered(work)])?;
    bench.ratio(
        "keyed_vs_ideal",
        Target::AtLeast(0.9),
        ours.named("partix", "k/s"),
        ideal.named("ideal", "k/s"),
    );
    Ok(())
}

/// How long each record took, from the time of sending that it carries.
#[derive(Clone)]
struct Delays {
    epoch: Instant,
    tally: Tally,
    micros: Rc<RefCell<Vec<f64>>>,
}

impl Delays {
    fn new(work: Work) -> Self {
        let micros = Rc::new(RefCell::new(Vec::with_capacity(work.count as usize)));
        Self { epoch: Instant::now(), tally: Tally::default(), micros }
    }

    /// Sends at an even pace from a thread of its own.
    async fn feed(
        &self,
        work: Work,
        mut send: impl FnMut(&[u8]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (epoch, (done, result)) = (self.epoch, oneshot::channel());
        std::thread::spawn(move || {
            let (mut buffer, mut due) = (work.buffer(), Instant::now());
            let mut send_one = |record: &[u8]| {
                let mut record = record.to_vec();
                due += INTERVAL;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                record[8..16].copy_from_slice(&epoch.elapsed().as_secs_f64().to_le_bytes());
                send(&record)
            };
            done.send(
                work.batches().try_for_each(|first| {
                    work.fill(&mut buffer, first).try_for_each(&mut send_one)
                }),
            )
        });
        result.await?
    }

    fn note(&self, record: &[u8]) {
        let sent = record[8..].first_chunk().map_or(0.0, |bytes| f64::from_le_bytes(*bytes));
        self.micros.borrow_mut().push((self.epoch.elapsed().as_secs_f64() - sent) * 1e6);
        self.tally.add(record);
    }

    fn p99(self, work: Work) -> Result<f64> {
        work.rate(self.epoch, &[self.tally])?;
        let mut micros = self.micros.take();
        micros.sort_by(f64::total_cmp);
        Ok(micros[micros.len() * 99 / 100])
    }
}

fn p99_of_partix(work: Work) -> Result<f64> {
    on_new_system(async {
        let (broker, delays) = (broker_with_topic(1).await?, Delays::new(work));
        let noted = delays.clone();
        let handler = move |delivery: Delivery| {
            noted.note(delivery.value());
            async { Ok(()) }
        };
        Consumer::builder(&broker, "bench", "group").start(handler).await?;
        let producer = Producer::open(&broker, "bench").await?;
        delays
            .feed(work, move |record| Ok(futures::executor::block_on(producer.enqueue(record))?))
            .await?;
        broker.send(CaughtUp).await??;
        delays.p99(work)
    })
}

fn p99_of_mpsc(work: Work) -> Result<f64> {
    on_new_system(async {
        let ((sender, mut receiver), delays) =
            (mpsc::channel::<Box<[u8]>>(1024), Delays::new(work));
        let noted = delays.clone();
        let receiving = actix::spawn(async move {
            while let Some(record) = receiver.recv().await {
                noted.note(&record);
            }
        });
        delays
            .feed(work, move |record| {
                sender.blocking_send(record.into()).map_err(|_| anyhow!("closed"))
            })
            .await?;
        receiving.await?;
        delays.p99(work)
    })
}

/// Keys are drawn at random, so some records do have to wait for their key.
fn keyed(work: Work) -> Result<f64> {
    on_new_system(async {
        let (broker, tally) = (broker_with_topic(1).await?, Tally::default());
        let seen = tally.clone();
        let handler = move |delivery: Delivery| {
            let seen = seen.clone();
            async move {
                sleep(HANDLER_TIME).await;
                seen.add(delivery.value());
                Ok(())
            }
        };
        Consumer::builder(&broker, "bench", "group")
            .concurrency(CONCURRENCY)
            .start(handler)
            .await?;
        let (producer, mut keys) =
            (Producer::open(&broker, "bench").await?, fastrand::Rng::with_seed(1));
        let (mut buffer, began) = (work.buffer(), Instant::now());
        for first in work.batches() {
            for record in work.fill(&mut buffer, first) {
                producer
                    .enqueue(NewRecord::new(record).key(keys.u16(..1000).to_le_bytes()))
                    .await?;
            }
        }
        broker.send(CaughtUp).await??;
        Ok(work.rate(began, &[tally])? * 1e3)
    })
}

fn unordered(work: Work) -> Result<f64> {
    on_new_system(async {
        let began = Instant::now();
        let sleeps = futures::stream::iter(0..work.count).map(|_| sleep(HANDLER_TIME));
        let done = sleeps.buffer_unordered(CONCURRENCY).count().await;
        ensure!(done as u64 == work.count, "only {done} sleeps ended");
        Ok(done as f64 / began.elapsed().as_secs_f64() / 1e3)
    })
}
