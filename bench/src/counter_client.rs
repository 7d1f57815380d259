//! Feeds a counter on Kafka, watches its commits and checks its outputs. It uses plain rdkafka
//! clients, so partix and Kafka Streams are driven and timed in the same way.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use partix::{Broker, CreateTopic, Shutdown};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::counter_service::Service;
use crate::counts::{key_of, number_of};
use crate::kafka::{PATIENCE, PRIMER, config};
use crate::measure::on_new_system;
use crate::work::Work;

pub const PARTITIONS: u32 = 4;
pub const RECORD_BYTES: usize = 100;

const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

pub struct Client<'a> {
    pub service: &'a Service,
    servers: &'a str,
    /// The group's name, which the names of its topics begin with.
    pub name: String,
    pub input: String,
    pub output: String,
    producer: BaseProducer,
    /// It reads the group's commits, and never joins.
    observer: BaseConsumer,
    /// Each key's count, as the outputs that are checked have left it.
    counts: Vec<u64>,
    checked_to: TopicPartitionList,
}

impl<'a> Client<'a> {
    /// Creates the topics of a new counter.
    pub fn new(service: &'a Service, servers: &'a str, keys: u64) -> Result<Self> {
        let name = format!("bench-{}", fastrand::u64(..));
        let (input, output) = (format!("{name}-in"), format!("{name}-out"));
        on_new_system(async {
            let broker = Broker::connect(format!("kafka://{servers}")).await?;
            for topic in [&input, &output] {
                broker.send(CreateTopic::new(topic, PARTITIONS)).await??;
            }
            Ok(broker.send(Shutdown::within(PATIENCE)).await??)
        })?;
        let producer: BaseProducer = producer_config(servers)
            .set("transactional.id", &input)
            .set("queue.buffering.max.messages", "0")
            .create()?;
        producer.init_transactions(PATIENCE)?;
        let observer = config(servers)
            .set("group.id", &name)
            // Otherwise a look at the commits would back off while a transaction is open.
            .set("isolation.level", "read_uncommitted")
            .create()?;
        let (counts, checked_to) = (vec![0; keys as usize], from_beginning(&output)?);
        Ok(Self { service, servers, name, input, output, producer, observer, counts, checked_to })
    }

    /// Starts the counter with records waiting, and gives the time until each partition's first call.
    pub fn start(&mut self, verb: &str) -> Result<Duration> {
        self.stage(PRIMER.count)?;
        self.producer.commit_transaction(PATIENCE)?;
        let began = Instant::now();
        self.service.tell(&format!("{verb} {} {PARTITIONS}", self.name))?;
        let time = began.elapsed();
        self.check_outputs(PRIMER.count).map(|()| time)
    }

    /// Shows the running counter all the records at once, and gives the time until it has committed them.
    pub fn count(&mut self, records: u64) -> Result<Duration> {
        self.stage(records)?;
        let ends = self.input_ends()?;
        let began = Instant::now();
        self.producer.commit_transaction(PATIENCE)?;
        while !self.has_committed(&ends)? {
            ensure!(began.elapsed() < PATIENCE, "{records} records were not committed in time");
            sleep(BETWEEN_LOOKS);
        }
        let time = began.elapsed();
        self.check_outputs(records).map(|()| time)
    }

    /// Stores records in a transaction that stays open, which hides them. The keys take turns.
    fn stage(&self, records: u64) -> Result<()> {
        self.producer.begin_transaction()?;
        for number in 0..records {
            let key = key_of(number % self.counts.len() as u64);
            let value = Work::record(number, RECORD_BYTES);
            let record = BaseRecord::to(&self.input).key(&key).payload(&value);
            self.producer.send(record).map_err(|it| it.0)?;
        }
        Ok(self.producer.flush(PATIENCE)?)
    }

    fn input_ends(&self) -> Result<Vec<i64>> {
        let end =
            |partition| Ok(self.observer.fetch_watermarks(&self.input, partition, PATIENCE)?.1);
        (0..PARTITIONS as i32).map(end).collect()
    }

    fn has_committed(&self, ends: &[i64]) -> Result<bool> {
        let commits = self.observer.committed_offsets(from_beginning(&self.input)?, PATIENCE)?;
        Ok(commits.elements().iter().all(|commit| {
            commit.offset().to_raw().is_some_and(|it| it >= ends[commit.partition() as usize])
        }))
    }

    /// Each of the records that were staged has one output.
    fn check_outputs(&mut self, records: u64) -> Result<()> {
        let mut expected = self.counts.clone();
        (0..records as usize).for_each(|number| expected[number % self.counts.len()] += 1);
        let reader = self.open_reader()?;
        for _ in 0..records {
            self.check_next(&reader)?;
        }
        ensure!(self.counts == expected, "some keys have the outputs of others");
        self.close_reader(reader)
    }

    /// It reads the committed outputs that are not yet checked. None is kept open, since it would
    /// fetch while a counter is timed.
    pub fn open_reader(&self) -> Result<BaseConsumer> {
        let reader: BaseConsumer = config(self.servers)
            .set("group.id", &self.output)
            .set("enable.auto.commit", "false")
            // As partix sets them.
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.wait.max.ms", "100")
            .create()?;
        reader.assign(&self.checked_to)?;
        Ok(reader)
    }

    pub fn close_reader(&mut self, reader: BaseConsumer) -> Result<()> {
        for read in reader.position()?.elements() {
            if let Offset::Offset(_) = read.offset() {
                self.checked_to.set_partition_offset(
                    &self.output,
                    read.partition(),
                    read.offset(),
                )?;
            }
        }
        Ok(())
    }

    /// Waits for the next output, and gives the number of its key.
    pub fn check_next(&mut self, reader: &BaseConsumer) -> Result<usize> {
        let Some(output) = reader.poll(PATIENCE).transpose()? else {
            bail!("an output is missing")
        };
        let key = number_of(output.key().unwrap_or_default())?;
        self.check(key, u64::from_be_bytes(output.payload().unwrap_or_default().try_into()?))?;
        Ok(key)
    }

    /// A key's outputs go up by one.
    pub fn check(&mut self, key: usize, output: u64) -> Result<()> {
        let count = self.counts.get_mut(key).context("an output has a key that was not sent")?;
        *count += 1;
        ensure!(output == *count, "key {key} has counted {output}, not {count}");
        Ok(())
    }
}

/// It puts a key in the partition that Java and partix do.
pub fn producer_config(servers: &str) -> ClientConfig {
    config(servers).set("enable.idempotence", "true").set("partitioner", "murmur2").clone()
}

fn from_beginning(topic: &str) -> Result<TopicPartitionList> {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, PARTITIONS as i32 - 1);
    partitions.set_all_offsets(Offset::Beginning)?;
    Ok(partitions)
}
