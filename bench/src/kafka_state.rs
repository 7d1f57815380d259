//! Keyed state on real Kafka, against Kafka Streams. Each side is one process for all the rows, so
//! the JVM keeps what it has compiled.

use std::cell::RefCell;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use partix::{Broker, NewRecord, Requester, Shutdown};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};

use crate::counter_client::{Client, PARTITIONS, RECORD_BYTES, producer_config};
use crate::counter_service::Service;
use crate::counts::{key_of, topic_of_bytes, topic_of_counts};
use crate::kafka::PATIENCE;
use crate::measure::{Bench, Samples};
use crate::report::Target;
use crate::server::Server;
use crate::work::Work;

/// A key, its target and its unit.
type Row = (&'static str, Target, &'static str);

const RATE: Row = ("state_vs_kafka_streams", Target::AtLeast(1.5), "k/s");
const MEMORY: Row = ("state_memory_vs_kafka_streams", Target::AtMost(0.25), "MB");
const RESTORE: Row = ("restore_time_vs_kafka_streams", Target::AtMost(0.5), "ms");
const ASK: Row = ("ask_time_vs_kafka_streams", Target::AtMost(0.5), "ms");

const ROUNDS: usize = 5;

/// On two busy cores the JVM may take more than the usual one round to compile what Streams runs.
const MORE_WARM_UPS: usize = 2;

const CALLERS: usize = 32;
const KEYS_OF_A_CALLER: usize = 32;
const ASK_ROUND_MILLIS: u64 = 2_000;

/// The broker is slow until its JVM has compiled what a small transaction runs.
const ASK_WARM_UP_MILLIS: u64 = 10_000;

/// Prints the broker's address, a directory that has the peer's classes, and one with its jars.
/// A new group would by default wait 3 s for more members, which would swamp a restore.
const START: &str = r#"
    source tests/kafka/cluster
    fetch_kafka >&2
    jars="$tools_cache/kafka-streams-$kafka_version"
    if [ ! -e "$jars/complete" ]; then
        need mvn maven >&2
        mvn -q -B -f bench/streams/pom.xml -Dkafka.version="$kafka_version" \
            dependency:copy-dependencies -DoutputDirectory="$jars" >&2
        touch "$jars/complete"
    fi
    javac -cp "$jars/*" -d "$scratch/streams" bench/streams/Counter.java >&2
    port=$(free_ports 2)
    start_broker 1 "1@127.0.0.1:$((port + 1))" "PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$((port + 1))" \
        <<<"$one_node"$'\n'group.initial.rebalance.delay.ms=0
    await_broker 1 "$port"
    printf '%s\t%s\t%s\n' "127.0.0.1:$port" "$scratch/streams" "$jars"
"#;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            for (key, target, _) in [RATE, MEMORY, RESTORE, ASK] {
                bench.missing(key, target, &reason);
            }
            return Ok(());
        }
    };
    let printed = Vec::from_iter(server.address.split('\t'));
    let [servers, classes, jars] = printed[..].try_into().context("the script's line is wrong")?;
    let sides = Sides {
        servers,
        ours: Service::spawn(Command::new(std::env::current_exe()?).args(["--counter", servers]))?,
        theirs: Service::spawn(
            Command::new("java")
                // Streams keeps its lock files there.
                .arg(format!("-Djava.io.tmpdir={classes}"))
                .args(["-cp", &format!("{classes}:{jars}/*"), "Counter", servers]),
        )?,
    };
    // Memory is read first, before the processes have done any other work.
    sides.rate_and_memory(bench)?;
    sides.restore_time(bench)?;
    sides.ask_time(bench)
}

struct Sides<'a> {
    servers: &'a str,
    ours: Service,
    theirs: Service,
}

impl Sides<'_> {
    /// Starts a new counter on each side.
    fn start(&self, verb: &str, keys: u64) -> Result<[RefCell<Client<'_>>; 2]> {
        let start = |service| {
            let mut client = Client::new(service, self.servers, keys)?;
            client.start(verb).map(|_| RefCell::new(client))
        };
        Ok([start(&self.ours)?, start(&self.theirs)?])
    }

    fn stop(&self) -> Result<()> {
        self.ours.tell("stop")?;
        self.theirs.tell("stop")
    }

    fn rate_and_memory(&self, bench: &mut Bench) -> Result<()> {
        let [ours, theirs] = self.start("count", bench.size(100_000))?;
        let records = bench.size(1_000_000);
        let run = |client: &mut Client| {
            let seconds = client.count(records)?.as_secs_f64();
            anyhow::Ok([records as f64 / seconds / 1e3, client.service.peak_megabytes()?])
        };
        for _ in 0..if bench.is_brief { 0 } else { MORE_WARM_UPS } {
            run(&mut ours.borrow_mut())?;
            run(&mut theirs.borrow_mut())?;
        }
        let [[our_rate, our_memory], [their_rate, their_memory]] = bench.interleave_rounds(
            ROUNDS,
            [&|| run(&mut ours.borrow_mut()), &|| run(&mut theirs.borrow_mut())],
        )?;
        add_row(bench, RATE, our_rate, their_rate);
        add_row(bench, MEMORY, our_memory, their_memory);
        self.stop()
    }

    fn restore_time(&self, bench: &mut Bench) -> Result<()> {
        let keys = bench.size(1_000_000);
        let [ours, theirs] = self.start("count", keys)?;
        let count_every_key =
            || [&ours, &theirs].iter().try_for_each(|it| it.borrow_mut().count(keys).map(drop));
        let restart = |client: &mut Client| {
            client.service.tell("stop")?;
            Ok([client.start("count")?.as_secs_f64() * 1e3])
        };
        count_every_key()?;
        let [[our_time], [their_time]] = bench.interleave_rounds(
            ROUNDS,
            [&|| restart(&mut ours.borrow_mut()), &|| restart(&mut theirs.borrow_mut())],
        )?;
        // This shows that the last restore left no key out.
        count_every_key()?;
        add_row(bench, RESTORE, our_time, their_time);
        self.stop()
    }

    fn ask_time(&self, bench: &mut Bench) -> Result<()> {
        let [ours, theirs] = self.start("answer", (CALLERS * KEYS_OF_A_CALLER) as u64)?;
        let system = actix::System::new();
        let broker = system.block_on(Broker::connect(format!("kafka://{}", self.servers)))?;
        let requester = {
            let Client { name, input, output, .. } = &*ours.borrow();
            let requests = topic_of_bytes(input, PARTITIONS);
            let replies = topic_of_counts(output, PARTITIONS);
            system.block_on(Requester::open(&broker, &requests, name, &replies))?
        };
        // It lingers as long as partix does.
        let producer = producer_config(self.servers).set("linger.ms", "1").create()?;
        let ask_ours = |span| system.block_on(ask_by_requester(&requester, &ours, span));
        let ask_theirs = |span| ask_by_hand(&producer, &mut theirs.borrow_mut(), span);

        let [round, warm_up] = [ASK_ROUND_MILLIS, ASK_WARM_UP_MILLIS]
            .map(|millis| Duration::from_millis(bench.size(millis)));
        ask_ours(warm_up)?;
        ask_theirs(warm_up)?;
        let [[our_time], [their_time]] = bench.interleave_rounds(
            ROUNDS,
            [&|| ask_ours(round).map(median_millis), &|| ask_theirs(round).map(median_millis)],
        )?;
        add_row(bench, ASK, our_time, their_time);
        system.block_on(broker.send(Shutdown::within(PATIENCE)))??;
        self.stop()
    }
}

fn add_row(bench: &mut Bench, (key, target, unit): Row, ours: Samples, theirs: Samples) {
    bench.ratio(key, target, ours.named("partix", unit), theirs.named("Streams", unit));
}

fn median_millis(mut times: Vec<Duration>) -> [f64; 1] {
    times.sort();
    [times[times.len() / 2].as_secs_f64() * 1e3]
}

/// No two callers share a key, so an output's key says whose answer it is.
fn any_key_of(caller: usize) -> usize {
    caller + CALLERS * fastrand::usize(..KEYS_OF_A_CALLER)
}

async fn ask_by_requester(
    requester: &Requester<Vec<u8>, u64>,
    client: &RefCell<Client<'_>>,
    span: Duration,
) -> Result<Vec<Duration>> {
    let began = Instant::now();
    let keep_asking = async |caller| {
        let mut times = Vec::new();
        while times.is_empty() || began.elapsed() < span {
            let (key, asked) = (any_key_of(caller), Instant::now());
            let request = NewRecord::new(Work::record(0, RECORD_BYTES)).key(key_of(key as u64));
            let answer = requester.ask(request).await?;
            times.push(asked.elapsed());
            client.borrow_mut().check(key, answer)?;
        }
        anyhow::Ok(times)
    };
    Ok(try_join_all((0..CALLERS).map(keep_asking)).await?.concat())
}

/// Streams has no requester, so its callers publish and then read the committed outputs.
fn ask_by_hand(
    producer: &ThreadedProducer<DefaultProducerContext>,
    client: &mut Client,
    span: Duration,
) -> Result<Vec<Duration>> {
    let (reader, input) = (client.open_reader()?, client.input.clone());
    let ask = |caller| {
        let (key, asked) = (key_of(any_key_of(caller) as u64), Instant::now());
        let request = Work::record(0, RECORD_BYTES);
        producer.send(BaseRecord::to(&input).key(&key).payload(&request)).map_err(|it| it.0)?;
        anyhow::Ok(Some(asked))
    };
    let (began, mut times) = (Instant::now(), Vec::new());
    let mut waiting_since = (0..CALLERS).map(ask).collect::<Result<Vec<_>>>()?;
    while waiting_since.iter().any(Option::is_some) {
        let caller = client.check_next(&reader)? % CALLERS;
        times.push(waiting_since[caller].take().context("an answer came twice")?.elapsed());
        if began.elapsed() < span {
            waiting_since[caller] = ask(caller)?;
        }
    }
    client.close_reader(reader).map(|()| times)
}
