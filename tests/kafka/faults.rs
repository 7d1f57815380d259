//! The fault run, which `./faults` starts. This program is the publisher and the judge, and with
//! the argument `consume` it is also each consumer process.

use std::collections::HashSet;
use std::error::Error;
use std::fs::OpenOptions;
use std::io::Write;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs};

use actix::Addr;
use partix::{
    Broker, Consumer, CreateTopic, Delivery, DescribeGroup, Lag, NewRecord, Producer, WhenEnded,
};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tokio::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TOPIC: &str = "faults";
const GROUP: &str = "workers";
const RECORDS: u64 = 100_000;
const KEYS: u64 = 1_000;
const STEP: u64 = 250;
const SESSION: Duration = Duration::from_secs(6);

#[actix::main]
async fn main() -> Result {
    let url =
        format!("kafka://{}?session.timeout.ms={}", env::var("PARTIX_KAFKA")?, SESSION.as_millis());
    let broker = Broker::connect(url).await?;
    match env::args().nth(1).as_deref() {
        Some("consume") => consume(&broker).await,
        _ => timeout(Duration::from_secs(400), run(&broker)).await?,
    }
}

/// Every process appends to one file, so the file has the deliveries in the order they happened.
async fn consume(broker: &Addr<Broker>) -> Result {
    let mut journal =
        OpenOptions::new().create(true).append(true).open(env::var("PARTIX_JOURNAL")?)?;
    let handler = move |delivery: Delivery| {
        let written = journal.write_all(&[delivery.value(), b"\n"].concat());
        async {
            sleep(Duration::from_millis(fastrand::u64(1..8))).await;
            Ok(written?)
        }
    };
    let consumer = Consumer::builder(broker, TOPIC, GROUP).concurrency(16).start(handler).await?;
    Err(format!("a consumer ended: {:?}", consumer.send(WhenEnded).await).into())
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn signal(name: &str, pid: impl std::fmt::Display) -> Result {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status()?;
    status.success().then_some(()).ok_or_else(|| format!("cannot signal {pid}").into())
}

fn leader_pid() -> Result<String> {
    let client: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", env::var("PARTIX_KAFKA")?).create()?;
    let leader = client.fetch_metadata(Some(TOPIC), SESSION)?.topics()[0].partitions()[0].leader();
    Ok(env::var("PARTIX_KAFKA_PIDS")?
        .split(' ')
        .nth(leader as usize - 1)
        .ok_or("no leader")?
        .into())
}

async fn await_owners(broker: &Addr<Broker>, count: usize) {
    loop {
        if let Ok(Ok(group)) = broker.send(DescribeGroup::new(TOPIC, GROUP)).await {
            let owners: Option<HashSet<_>> =
                group.partitions.into_iter().map(|it| it.owner).collect();
            if owners.is_some_and(|owners| owners.len() == count) {
                return;
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Publishes until each step is acknowledged. Returns how many steps had to be sent again.
async fn publish(producer: &Producer, percents: std::ops::Range<u64>) -> u64 {
    let mut resent = 0;
    for first in
        (percents.start * RECORDS / 100..percents.end * RECORDS / 100).step_by(STEP as usize)
    {
        let step = async || {
            for number in first..first + STEP {
                producer
                    .enqueue(NewRecord::new(number.to_string()).key((number % KEYS).to_string()))
                    .await?;
            }
            producer.flush().await
        };
        while let Err(error) = step().await {
            println!("sending again from {first}: {error}");
            resent += 1;
        }
        sleep(Duration::from_millis(25)).await;
    }
    resent
}

async fn run(broker: &Addr<Broker>) -> Result {
    while let Err(error) = broker.send(CreateTopic::new(TOPIC, 6).replication(3)).await? {
        println!("waiting for three brokers: {error}");
        sleep(Duration::from_secs(1)).await;
    }
    let start = || {
        Ok::<_, Box<dyn Error>>(Process(Command::new(env::current_exe()?).arg("consume").spawn()?))
    };
    let (killed, frozen, _spared) = (start()?, start()?, start()?);
    await_owners(broker, 3).await;
    let (producer, began) = (Producer::open(broker, TOPIC).await?, Instant::now());

    let mut resent = publish(&producer, 0..20).await;
    println!("kill -9 a consumer");
    drop(killed);
    resent += publish(&producer, 20..30).await;
    await_owners(broker, 2).await;
    resent += publish(&producer, 30..45).await;
    println!("freeze another until the group has gone on without it");
    signal("STOP", frozen.0.id())?;
    resent += publish(&producer, 45..55).await;
    await_owners(broker, 1).await;
    signal("CONT", frozen.0.id())?;
    resent += publish(&producer, 55..65).await;
    await_owners(broker, 2).await;
    resent += publish(&producer, 65..75).await;
    println!("kill -9 the leader of partition 0");
    signal("KILL", leader_pid()?)?;
    resent += publish(&producer, 75..100).await;
    while broker.send(Lag::new(TOPIC, GROUP)).await? != Ok(0) {
        sleep(Duration::from_millis(200)).await;
    }

    let (mut seen, mut repeats, mut out_of_order) = (HashSet::new(), 0, 0);
    for line in fs::read_to_string(env::var("PARTIX_JOURNAL")?)?.lines() {
        let number: u64 = line.parse()?;
        let is_first = seen.insert(number);
        repeats += u64::from(!is_first);
        out_of_order += u64::from(is_first && number >= KEYS && !seen.contains(&(number - KEYS)));
    }
    let (missing, took) = (RECORDS - seen.len() as u64, began.elapsed());
    println!(
        "acknowledged={RECORDS} missing={missing} out_of_order={out_of_order} repeats={repeats} resent_steps={resent} in {took:.0?}"
    );
    assert_eq!((missing, out_of_order), (0, 0));
    Ok(())
}
