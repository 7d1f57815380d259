//! partix on real Kafka, against a hand-written rdkafka loop with the same guarantees: an idempotent
//! producer that waits for all replicas, and a group consumer that commits only what it has handled.
//! The loop does not look at delivery reports; a lost record would show in its count.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use partix::{Broker, CaughtUp, CreateTopic, DeleteTopic, Producer, Shutdown};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer as _, ThreadedProducer};
use rdkafka::{ClientConfig, Message};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::server::Server;
use crate::throughput::{RATE, Reader};
use crate::work::{Tally, Work};

const KEY: &str = "kafka_vs_rdkafka";
const TARGET: Target = Target::AtLeast(1.0);
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const START: &str = r#"
    source tests/kafka/cluster
    fetch_kafka >&2
    start_single_broker
    echo "$PARTIX_KAFKA"
"#;

/// Both sides first move this, so that neither is timed while it connects.
pub const PRIMER: Work = Work { count: 100, size: 100 };

pub fn suite(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            bench.missing(KEY, TARGET, &reason);
            return Ok(());
        }
    };
    let (servers, work) = (&server.address, Work { count: bench.size(1_000_000), size: 100 });
    let [ours, theirs] = bench.interleave([&|| on_new_topic(servers, work, true), &|| {
        on_new_topic(servers, work, false)
    }])?;
    bench.ratio(KEY, TARGET, ours.named("partix", RATE), theirs.named("rdkafka", RATE));
    Ok(())
}

fn on_new_topic(servers: &str, work: Work, is_ours: bool) -> Result<f64> {
    on_new_system(async {
        let (broker, topic) = (
            Broker::connect(format!("kafka://{servers}")).await?,
            format!("bench-{}", fastrand::u64(..)),
        );
        broker.send(CreateTopic::new(&topic, 4)).await??;
        let rate = if is_ours {
            let (reader, producer) =
                (Reader::start(&broker, &topic).await?, Producer::open(&broker, &topic).await?);
            reader.time_producer(&producer, PRIMER).await?;
            reader.time_producer(&producer, work).await?
        } else {
            let clients = ByHand::connect(servers, &topic)?;
            clients.time(&topic, PRIMER)?;
            clients.time(&topic, work)?
        };
        broker.send(CaughtUp).await??;
        broker.send(DeleteTopic::new(&topic)).await??;
        broker.send(Shutdown::within(PATIENCE)).await??;
        Ok(rate)
    })
}

pub fn config(servers: &str) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", servers).clone()
}

pub fn subscribe(servers: &str, topic: &str) -> Result<BaseConsumer> {
    let consumer: BaseConsumer = config(servers)
        .set("group.id", topic)
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        // As partix sets them. With the defaults it would sit idle for a second at a time.
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "100")
        .create()?;
    consumer.subscribe(&[topic])?;
    Ok(consumer)
}

pub struct ByHand {
    producer: ThreadedProducer<DefaultProducerContext>,
    consumer: BaseConsumer,
}

impl ByHand {
    pub fn connect(servers: &str, topic: &str) -> Result<Self> {
        let producer = config(servers).set("enable.idempotence", "true").create()?;
        Ok(Self { producer, consumer: subscribe(servers, topic)? })
    }

    /// The producer has a thread of its own here, which partix's does not.
    pub fn time(&self, topic: &str, work: Work) -> Result<f64> {
        let (tally, began) = (Tally::default(), Instant::now());
        std::thread::scope(|scope| {
            let producing = scope.spawn(|| self.produce(topic, work));
            self.consume(work, &tally)?;
            // Before the join, since a flush returns only in steps of 100 ms.
            let rate = work.rate(began, &[tally]);
            producing.join().map_err(|_| anyhow!("the producer panicked"))?.and(rate)
        })
    }

    fn produce(&self, topic: &str, work: Work) -> Result<()> {
        let mut buffer = work.buffer();
        for first in work.batches() {
            for value in work.fill(&mut buffer, first) {
                while let Err((error, _)) =
                    self.producer.send(BaseRecord::<(), _>::to(topic).payload(value))
                {
                    match error {
                        KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => {
                            std::thread::sleep(Duration::from_millis(1))
                        }
                        error => bail!(error),
                    }
                }
            }
        }
        Ok(self.producer.flush(PATIENCE)?)
    }

    fn consume(&self, work: Work, tally: &Tally) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while tally.count() < work.count {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(message) => tally.add(message?.payload().unwrap_or_default()),
                None if Instant::now() < deadline => continue,
                None => bail!("only {} records came", tally.count()),
            }
            if tally.count().is_multiple_of(10_000) && tally.count() < work.count {
                self.consumer.commit_consumer_state(CommitMode::Async)?;
            }
        }
        Ok(self.consumer.commit_consumer_state(CommitMode::Sync)?)
    }
}
