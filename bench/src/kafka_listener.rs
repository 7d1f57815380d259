//! One rdkafka client against partix's Kafka listener and against Apache Kafka. Each server is a
//! process of its own on the same cores.

use std::io::{Read, Write};
use std::iter::repeat_with;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use partix::{Broker, CreateTopic, DeleteTopic, Shutdown};
use rdkafka::Message;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};

use crate::kafka::{ByHand, PATIENCE, PRIMER, config, subscribe};
use crate::kafka_transactions::{Side, TIMED_LOOP, copy};
use crate::measure::{Bench, on_new_system};
use crate::memory::status_bytes;
use crate::report::Target;
use crate::server::Server;
use crate::throughput::RATE;
use crate::work::Work;

/// Each row's key, target and unit.
const STARTING: [(&str, Target, &str); 2] = [
    ("listener_start_vs_kafka", Target::AtMost(0.01), "ms"),
    ("listener_idle_memory_vs_kafka", Target::AtMost(0.05), "MB"),
];
const WORKING: [(&str, Target, &str); 3] = [
    ("listener_rate_vs_kafka", Target::AtLeast(1.5), RATE),
    ("listener_cpu_vs_kafka", Target::AtMost(0.5), "ns"),
    ("listener_p99_vs_kafka", Target::AtMost(0.5), "µs"),
];
const COPYING: [(&str, Target, &str); 2] = [
    ("listener_copy_vs_kafka", Target::AtLeast(1.5), RATE),
    ("listener_small_copy_vs_kafka", Target::None, RATE),
];

/// A transaction for each poll, at the size that Java's consumer polls by default.
const SMALL_LOOP: Side = Side::ByHand { most_in_transaction: 500 };

/// Each prints its address and process id once the process is launched, and not once it listens.
const START_KAFKA: &str = r#"
    source tests/kafka/cluster
    fetch_kafka >&2
    port=$(free_ports 2)
    start_broker 1 "1@127.0.0.1:$((port + 1))" "PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$((port + 1))" \
        <<<"$one_node"$'\n'"$nimble"
    echo "127.0.0.1:$port $(pid_of 1)"
"#;
const START_LISTENER: &str = r#"
    source tests/kafka/cluster
    cargo build --quiet --release --manifest-path bench/Cargo.toml --bin listener
    port=$(free_ports 1)
    "${CARGO_TARGET_DIR:-bench/target}/release/listener" "127.0.0.1:$port" &
    disown
    echo $! >"$scratch/1.pid"
    echo "127.0.0.1:$port $!"
"#;

const API_VERSIONS: &[u8] = b"\0\0\0\x0a\0\x12\0\0\0\0\0\0\xff\xff";

/// The unit of the times in `/proc`.
const TICK_NANOS: f64 = 1e7;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let kafka = match Running::start(START_KAFKA) {
        Ok(kafka) => kafka,
        Err(reason) => {
            STARTING.iter().chain(&WORKING).for_each(|row| bench.missing(row.0, row.1, &reason));
            return Ok(());
        }
    };
    let listener = Running::start(START_LISTENER)?;
    let (work, pings) = (Work { count: bench.size(2_000_000), size: 100 }, bench.size(2_000));
    let samples =
        bench.interleave_several([&|| listener.work(work, pings), &|| kafka.work(work, pings)])?;
    add_rows(bench, WORKING, samples);
    drop((kafka, listener));

    let samples = bench.interleave_several([&|| start_and_rest(START_LISTENER), &|| {
        start_and_rest(START_KAFKA)
    }])?;
    add_rows(bench, STARTING, samples);
    Ok(())
}

pub fn copying(bench: &mut Bench) -> Result<()> {
    let kafka = match Running::start(START_KAFKA) {
        Ok(kafka) => kafka,
        Err(reason) => {
            COPYING.iter().for_each(|row| bench.missing(row.0, row.1, &reason));
            return Ok(());
        }
    };
    let listener = Running::start(START_LISTENER)?;
    let [many, few] = [1_000_000, 50_000].map(|count| Work { count: bench.size(count), size: 100 });
    let rates = |Running { address, .. }: &Running| {
        Ok([copy(address, many, TIMED_LOOP)?, copy(address, few, SMALL_LOOP)?])
    };
    let samples = bench.interleave_several([&|| rates(&listener), &|| rates(&kafka)])?;
    add_rows(bench, COPYING, samples);
    Ok(())
}

fn add_rows<const N: usize>(
    bench: &mut Bench,
    rows: [(&'static str, Target, &'static str); N],
    [ours, theirs]: [[crate::measure::Samples; N]; 2],
) {
    for (nth, (key, target, unit)) in rows.into_iter().enumerate() {
        bench.ratio(key, target, ours[nth].named("partix", unit), theirs[nth].named("Kafka", unit));
    }
}

struct Running {
    _server: Server,
    address: String,
    pid: String,
    first_answer: Duration,
}

impl Running {
    fn start(script: &str) -> Result<Self> {
        let (server, began) = (Server::start(script)?, Instant::now());
        let (address, pid) = server.address.split_once(' ').context("no process id")?;
        let ask = || {
            let mut stream = TcpStream::connect(address)?;
            stream.write_all(API_VERSIONS).and_then(|()| stream.read_exact(&mut [0; 4]))
        };
        while ask().is_err() {
            ensure!(began.elapsed() < PATIENCE, "the server at {address} does not answer");
            sleep(Duration::from_micros(200).max(began.elapsed() / 100));
        }
        Ok(Self {
            address: address.into(),
            pid: pid.into(),
            first_answer: began.elapsed(),
            _server: server,
        })
    }

    /// The rate, the server's time for each record, and the 99th percentile from produce to fetch.
    fn work(&self, work: Work, pings: u64) -> Result<[f64; 3]> {
        let [rate, cpu] = self.on_new_topic(|topic| {
            let clients = ByHand::connect(&self.address, topic)?;
            clients.time(topic, PRIMER)?;
            let (before, rate) = (self.cpu_nanos()?, clients.time(topic, work)?);
            Ok([rate, (self.cpu_nanos()? - before) / work.count as f64])
        })?;
        Ok([rate, cpu, self.on_new_topic(|topic| self.p99(topic, pings))?])
    }

    /// One record at a time, each sent a millisecond after the last has arrived.
    fn p99(&self, topic: &str, pings: u64) -> Result<f64> {
        let mut settings = config(&self.address);
        settings.set("enable.idempotence", "true").set("linger.ms", "0");
        let producer: ThreadedProducer<DefaultProducerContext> = settings.create()?;
        let (consumer, mut times) = (subscribe(&self.address, topic)?, Vec::new());
        for ping in 0..PRIMER.count + pings {
            let (value, sent) = (format!("{ping:100}"), Instant::now());
            producer
                .send(BaseRecord::<(), _>::to(topic).payload(&value))
                .map_err(|it| anyhow!(it.0))?;
            // A poll also returns early, with nothing, when it has served a rebalance.
            let mut polls = repeat_with(|| consumer.poll(PATIENCE));
            let received = polls.find(|it| it.is_some() || sent.elapsed() >= PATIENCE);
            let received = received.flatten().context("a record did not come")??;
            times.extend((ping >= PRIMER.count).then(|| sent.elapsed()));
            ensure!(received.payload() == Some(value.as_bytes()), "another record came");
            sleep(Duration::from_millis(1));
        }
        times.sort();
        Ok(times[times.len() * 99 / 100].as_secs_f64() * 1e6)
    }

    fn on_new_topic<T>(&self, run: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        on_new_system(async {
            let broker = Broker::connect(format!("kafka://{}", self.address)).await?;
            let topic = format!("bench-{}", fastrand::u64(..));
            broker.send(CreateTopic::new(&topic, 4)).await??;
            let result = run(&topic);
            broker.send(DeleteTopic::new(&topic)).await??;
            broker.send(Shutdown::within(PATIENCE)).await??;
            result
        })
    }

    fn cpu_nanos(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let after_name = status.rsplit_once(") ").context("no process name")?.1;
        let user_and_system = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
        Ok(user_and_system.sum::<Result<f64, _>>()? * TICK_NANOS)
    }
}

/// The time to the first answer, and the resident memory a second after one topic was made.
fn start_and_rest(script: &str) -> Result<[f64; 2]> {
    let server = Running::start(script)?;
    let resident = server.on_new_topic(|_| {
        sleep(Duration::from_secs(1));
        status_bytes(&server.pid, "VmRSS:")
    })?;
    Ok([server.first_answer.as_secs_f64() * 1e3, resident / 1e6])
}
