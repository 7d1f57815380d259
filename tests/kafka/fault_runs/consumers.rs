//! Three consumer processes, and a publisher that judges what they handled.

use std::collections::HashSet;
use std::error::Error;
use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use actix::Addr;
use partix::{
    Broker, Consumer, CreateTopic, Delivery, DescribeTopic, Lag, NewRecord, Producer, WhenEnded,
};
use rdkafka::admin::{AdminClient, NewPartitions};
use tokio::time::sleep;

use crate::Result;
use crate::cluster::{Process, await_owners, config, files_of, kill_leader, replicas, signal};

const TOPIC: &str = "faults";
const GROUP: &str = "workers";
const RECORDS: u64 = 100_000;
const KEYS: u64 = 1_000;
const PARTITIONS: u32 = 6;
const STEP: u64 = 250;
/// How far the run has come, in percent, when a partition is added.
const ADDED_AT: u64 = 20;

/// Every process appends to one file, so the file has the deliveries in the order they happened.
pub async fn consume(broker: &Addr<Broker>) -> Result {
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

async fn add_partition(broker: &Addr<Broker>) -> Result {
    let more = NewPartitions::new(TOPIC, PARTITIONS as usize + 1);
    let added = config()?
        .create::<AdminClient<_>>()?
        .create_partitions([&more], &Default::default())
        .await?;
    added.into_iter().try_for_each(|it| it.map(drop).map_err(|(_, code)| code))?;
    // Until every broker knows, a producer that is opened may get the old count.
    for _ in 0..10 {
        while broker.send(DescribeTopic::new(TOPIC)).await??.partitions.len() == PARTITIONS as usize
        {
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// Kafka moves keys when a partition is added, which breaks their order for any client. So each key
/// keeps its partition here, and the added one gets a tenth of the numbers under keys of their own.
fn key_and_partition(number: u64) -> (u64, u32) {
    match number % KEYS {
        key if number >= ADDED_AT * RECORDS / 100 && key % 10 == 0 => (KEYS + key, PARTITIONS),
        key => (key, key as u32 % PARTITIONS),
    }
}

/// Publishes until each step is acknowledged. Returns how many steps had to be sent again.
async fn publish(broker: &Addr<Broker>, percents: std::ops::Range<u64>) -> Result<u64> {
    let mut opened = Producer::open(broker, TOPIC).await;
    // A leader that was just killed is replaced only when its session with the cluster is over.
    while opened.as_ref().is_err_and(partix::Error::is_transient) {
        opened = Producer::open(broker, TOPIC).await;
    }
    let (producer, mut resent) = (opened?, 0);
    for first in
        (percents.start * RECORDS / 100..percents.end * RECORDS / 100).step_by(STEP as usize)
    {
        let step = async || {
            for number in first..first + STEP {
                let (key, partition) = key_and_partition(number);
                let record = NewRecord::new(number.to_string()).key(key.to_string());
                producer.enqueue(record.partition(partition)).await?;
            }
            producer.flush().await
        };
        while let Err(error) = step().await {
            println!("sending again from {first}: {error}");
            resent += 1;
        }
        sleep(Duration::from_millis(25)).await;
    }
    Ok(resent)
}

pub async fn run(broker: &Addr<Broker>) -> Result {
    broker.send(CreateTopic::new(TOPIC, PARTITIONS)).await??;
    let start = || {
        Ok::<_, Box<dyn Error>>(Process(Command::new(env::current_exe()?).arg("consume").spawn()?))
    };
    let (killed, frozen, _spared) = (start()?, start()?, start()?);
    await_owners(broker, TOPIC, GROUP, 3).await;
    let began = Instant::now();

    let mut resent = publish(broker, 0..ADDED_AT).await?;
    println!("add a partition");
    add_partition(broker).await?;
    resent += publish(broker, ADDED_AT..25).await?;
    await_owners(broker, TOPIC, GROUP, 3).await;
    resent += publish(broker, 25..30).await?;
    println!("kill -9 a consumer");
    drop(killed);
    resent += publish(broker, 30..35).await?;
    await_owners(broker, TOPIC, GROUP, 2).await;
    resent += publish(broker, 35..45).await?;
    println!("freeze another until the group has gone on without it");
    signal("STOP", frozen.0.id())?;
    resent += publish(broker, 45..55).await?;
    await_owners(broker, TOPIC, GROUP, 1).await;
    signal("CONT", frozen.0.id())?;
    resent += publish(broker, 55..60).await?;
    await_owners(broker, TOPIC, GROUP, 2).await;
    resent += publish(broker, 60..65).await?;
    println!("kill -9 the leader of partition 0");
    let killed = kill_leader(TOPIC)?;
    resent += publish(broker, 65..75).await?;
    println!("start it again, and kill -9 the next leader once it has caught up");
    Command::new("bash").arg(files_of(killed)? + ".start").status()?;
    resent += publish(broker, 75..85).await?;
    while !replicas(TOPIC).is_ok_and(|(_, are_in_sync)| are_in_sync) {
        sleep(Duration::from_millis(500)).await;
    }
    kill_leader(TOPIC)?;
    resent += publish(broker, 85..100).await?;
    while broker.send(Lag::new(TOPIC, GROUP)).await? != Ok(0) {
        sleep(Duration::from_millis(200)).await;
    }

    let (mut seen, mut repeats, mut out_of_order) = (HashSet::new(), 0, 0);
    for line in fs::read_to_string(env::var("PARTIX_JOURNAL")?)?.lines() {
        let number: u64 = line.parse()?;
        let is_first = seen.insert(number);
        repeats += u64::from(!is_first);
        let is_same_key = |&before: &u64| key_and_partition(before) == key_and_partition(number);
        let before = number.checked_sub(KEYS).filter(is_same_key);
        out_of_order += u64::from(is_first && before.is_some_and(|it| !seen.contains(&it)));
    }
    let (missing, took) = (RECORDS - seen.len() as u64, began.elapsed());
    println!(
        "acknowledged={RECORDS} missing={missing} out_of_order={out_of_order} repeats={repeats} resent_steps={resent} in {took:.0?}"
    );
    assert_eq!((missing, out_of_order), (0, 0));
    Ok(())
}
