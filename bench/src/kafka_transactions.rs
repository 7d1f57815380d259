//! A transform on real Kafka, against a hand-written rdkafka loop that copies a topic in transactions.
//! Each side is paused while the input is published. It is timed from its first record until all are
//! committed, since librdkafka may lie idle for a second after it is resumed.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::{Context, Result, ensure};
use partix::{
    Broker, CaughtUp, CreateTopic, DeleteTopic, Delivery, Pause, Producer, Publish, Resume,
    Shutdown,
};
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use crate::kafka::{PATIENCE, PRIMER, START, config, subscribe};
use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::server::Server;
use crate::throughput::{RATE, Reader, enqueue_all};
use crate::work::Work;

const KEY: &str = "kafka_transform_vs_rdkafka";
const TARGET: Target = Target::AtLeast(0.8);

/// How long the hand-written loop keeps a transaction open, as Kafka Streams does.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// Who copies.
#[derive(Debug, Clone, Copy)]
pub enum Side {
    Transform,
    /// It commits after this many records, or after [`COMMIT_INTERVAL`].
    ByHand {
        most_in_transaction: u64,
    },
}

pub const TIMED_LOOP: Side = Side::ByHand { most_in_transaction: u64::MAX };

pub fn suite(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            bench.missing(KEY, TARGET, &reason);
            return Ok(());
        }
    };
    let (servers, work) = (&server.address, Work { count: bench.size(1_000_000), size: 100 });
    let [ours, theirs] = bench.interleave([&|| copy(servers, work, Side::Transform), &|| {
        copy(servers, work, TIMED_LOOP)
    }])?;
    bench.ratio(KEY, TARGET, ours.named("partix", RATE), theirs.named("rdkafka", RATE));
    Ok(())
}

/// Gives the rate, once a `read_committed` reader has found each record in the copy, and only once.
pub fn copy(servers: &str, work: Work, side: Side) -> Result<f64> {
    on_new_system(async {
        let broker = Broker::connect(format!("kafka://{servers}")).await?;
        let [from, to] = [(); 2].map(|()| format!("bench-{}", fastrand::u64(..)));
        for topic in [&from, &to] {
            broker.send(CreateTopic::new(topic, 4)).await??;
        }
        let clock = Clock::default();
        let copier = match side {
            Side::Transform => {
                Copier::Ours(start_transform(&broker, &from, &to, clock.clone()).await?)
            }
            Side::ByHand { most_in_transaction } => {
                Copier::ByHand(ByHand::connect(servers, &from, &to, most_in_transaction)?)
            }
        };
        let (input, output) =
            (Producer::open(&broker, &from).await?, Reader::start(&broker, &to).await?);
        let mut rate = 0.0;
        for work in [PRIMER, work] {
            output.consumer.send(Pause).await??;
            copier.pause().await?;
            enqueue_all(&input, work).await?;
            copier.copy(work, &clock).await?;
            rate = work.rate(clock.take_start()?, &[])?;
            output.consumer.send(Resume).await??;
            output.finish_with_all(work).await?;
        }
        drop(copier);
        for topic in [from, to] {
            broker.send(DeleteTopic::new(topic)).await??;
        }
        broker.send(Shutdown::within(PATIENCE)).await??;
        Ok(rate)
    })
}

#[derive(Clone, Default)]
struct Clock(Rc<Cell<Option<Instant>>>);

impl Clock {
    fn start_unless_running(&self) {
        self.0.set(self.0.get().or_else(|| Some(Instant::now())));
    }

    fn take_start(&self) -> Result<Instant> {
        self.0.take().context("nothing was copied")
    }
}

async fn start_transform(
    broker: &Addr<Broker>,
    from: &str,
    to: &str,
    clock: Clock,
) -> Result<Addr<partix::Consumer>> {
    let to = to.to_owned();
    let copy = move |delivery: Delivery| {
        clock.start_unless_running();
        ready(Ok([Publish::new(&to, delivery.value())]))
    };
    Ok(partix::Consumer::builder(broker, from, from).start_transform(copy).await?)
}

impl Reader {
    /// A transaction's records show a moment after its commit is answered.
    pub async fn finish_with_all(&self, work: Work) -> Result<()> {
        let began = Instant::now();
        while self.tally.count() < work.count && began.elapsed() < PATIENCE {
            self.consumer.send(CaughtUp).await??;
        }
        self.finish(work, began).await.map(drop)
    }
}

enum Copier {
    Ours(Addr<partix::Consumer>),
    ByHand(ByHand),
}

impl Copier {
    async fn pause(&self) -> Result<()> {
        match self {
            Self::Ours(transform) => transform.send(Pause).await??,
            Self::ByHand(ByHand { consumer, .. }) => consumer.pause(&consumer.assignment()?)?,
        }
        Ok(())
    }

    async fn copy(&self, work: Work, clock: &Clock) -> Result<()> {
        match self {
            Self::Ours(transform) => {
                transform.send(Resume).await??;
                Ok(transform.send(CaughtUp).await??)
            }
            Self::ByHand(clients) => clients.copy(work.count, clock),
        }
    }
}

struct ByHand {
    producer: BaseProducer,
    consumer: BaseConsumer,
    target: String,
    most_in_transaction: u64,
}

impl ByHand {
    fn connect(servers: &str, from: &str, to: &str, most_in_transaction: u64) -> Result<Self> {
        let producer: BaseProducer = config(servers)
            .set("transactional.id", from)
            .set("queue.buffering.max.messages", "0")
            .create()?;
        producer.init_transactions(PATIENCE)?;
        Ok(Self {
            producer,
            consumer: subscribe(servers, from)?,
            target: to.into(),
            most_in_transaction,
        })
    }

    fn copy(&self, mut left: u64, clock: &Clock) -> Result<()> {
        let Self { producer, consumer, target, most_in_transaction } = self;
        let deadline = Instant::now() + PATIENCE;
        consumer.resume(&consumer.assignment()?)?;
        while left > 0 {
            ensure!(Instant::now() < deadline, "{left} records did not come");
            let (before, began) = (left, Instant::now());
            let left_when_full = left.saturating_sub(*most_in_transaction);
            producer.begin_transaction()?;
            while left > left_when_full && (left == before || began.elapsed() < COMMIT_INTERVAL) {
                let Some(message) = consumer.poll(COMMIT_INTERVAL).transpose()? else { break };
                clock.start_unless_running();
                let copy = BaseRecord::<(), _>::to(target);
                producer
                    .send(copy.payload(message.payload().unwrap_or_default()))
                    .map_err(|it| it.0)?;
                left -= 1;
            }
            let membership = consumer.group_metadata().context("it is in no group")?;
            producer.send_offsets_to_transaction(&consumer.position()?, &membership, PATIENCE)?;
            // The commit's own flush would wait in steps of 100 ms.
            while producer.in_flight_count() > 0 {
                producer.poll(Duration::from_millis(1));
            }
            producer.commit_transaction(PATIENCE)?;
        }
        Ok(())
    }
}
