//! How long a caller waits on real Kafka from its publish until a transform has committed it, among
//! 32 callers and alone. Each caller publishes again as soon as it has its answer.

use std::cell::Cell;
use std::future::ready;
use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::Result;
use futures::future::try_join_all;
use partix::{Broker, Consumer, CreateTopic, Delivery, Publish, Shutdown, WhenCommitted};

use crate::kafka::{PATIENCE, START};
use crate::measure::Bench;
use crate::report::Target;
use crate::server::Server;
use crate::throughput::Reader;
use crate::work::Work;

const ROWS: [(&str, u32); 2] =
    [("kafka_callers_6_partitions", 6), ("kafka_callers_24_partitions", 24)];
const TARGET: Target = Target::AtMost(2.0);

const CALLERS: usize = 32;
const KEYS: u64 = 1_000;
const RECORD_BYTES: usize = 100;
const ROUND_MILLIS: u64 = 2_000;

/// A new broker is slow until its JVM has compiled what a transaction runs.
const WARM_UP_MILLIS: u64 = 20_000;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            ROWS.iter().for_each(|(key, _)| bench.missing(key, TARGET, &reason));
            return Ok(());
        }
    };
    let [round, warm_up] =
        [ROUND_MILLIS, WARM_UP_MILLIS].map(|millis| Duration::from_millis(bench.size(millis)));
    for (key, partitions) in ROWS {
        // All rounds share one transform, since a new group takes seconds to form.
        let system = actix::System::new();
        let service = system.block_on(Service::start(&server.address, partitions))?;
        let call = |callers, span| system.block_on(service.call_for(callers, span));
        call(CALLERS, warm_up)?;
        let [[crowded, rate], [alone, _]] =
            bench.interleave_several([&|| call(CALLERS, round), &|| call(1, round)])?;
        system.block_on(service.check_and_stop())?;
        bench.ratio(key, TARGET, crowded.named("32 callers", "ms"), alone.named("one", "ms"));
        bench.also_show(rate.named("the 32 make", "calls/s"));
    }
    Ok(())
}

/// A transform that copies each request, with its key, to a topic of as many partitions.
struct Service {
    broker: Addr<Broker>,
    /// Also the name of the transform's group.
    requests: String,
    copies: String,
    published: Cell<u64>,
}

impl Service {
    async fn start(servers: &str, partitions: u32) -> Result<Self> {
        let broker = Broker::connect(format!("kafka://{servers}")).await?;
        let [requests, copies] = [(); 2].map(|()| format!("bench-{}", fastrand::u64(..)));
        for topic in [&requests, &copies] {
            broker.send(CreateTopic::new(topic, partitions)).await??;
        }
        let target = copies.clone();
        let copy = move |request: Delivery| {
            let key = request.key().unwrap_or_default();
            ready(Ok([Publish::new(&target, request.value()).key(key)]))
        };
        Consumer::builder(&broker, &requests, &requests).start_transform(copy).await?;
        Ok(Self { broker, requests, copies, published: Cell::new(0) })
    }

    /// Gives the median milliseconds of a call, and the calls a second.
    async fn call_for(&self, callers: usize, span: Duration) -> Result<[f64; 2]> {
        let began = Instant::now();
        let keep_calling = async |_| {
            let mut times = vec![self.call().await?];
            while began.elapsed() < span {
                times.push(self.call().await?);
            }
            anyhow::Ok(times)
        };
        let mut times = try_join_all((0..callers).map(keep_calling)).await?.concat();
        let rate = times.len() as f64 / began.elapsed().as_secs_f64();
        times.sort();
        Ok([times[times.len() / 2].as_secs_f64() * 1e3, rate])
    }

    async fn call(&self) -> Result<Duration> {
        let Self { broker, requests, published, .. } = self;
        let value = Work::record(published.replace(published.get() + 1), RECORD_BYTES);
        let key = format!("account-{:04}", fastrand::u64(..KEYS));
        let began = Instant::now();
        let id = broker.send(Publish::new(requests, value).key(key)).await??;
        broker.send(WhenCommitted::new(requests, requests, id)).timeout(PATIENCE).await??;
        Ok(began.elapsed())
    }

    async fn check_and_stop(&self) -> Result<()> {
        let work = Work { count: self.published.get(), size: RECORD_BYTES };
        Reader::start(&self.broker, &self.copies).await?.finish_with_all(work).await?;
        self.broker.send(Shutdown::within(PATIENCE)).await??;
        Ok(())
    }
}
