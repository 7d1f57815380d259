//! Plain Kafka clients, which stand for other services. The dashboard knows of them only what the
//! back end tells it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use actix::Addr;
use partix::Broker;
use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Group, Result};

const PATIENCE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

/// How a client reaches the back end at `url`, if this build has a way.
pub async fn config(broker: &Addr<Broker>, url: &str) -> Result<Option<ClientConfig>> {
    let cluster = url.strip_prefix("kafka://").map(str::to_owned);
    let Some(address) = (if cluster.is_some() { cluster } else { listen(broker).await? }) else {
        return Ok(None);
    };
    let (servers, settings) = address.split_once('?').unwrap_or((&address, ""));
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers.trim_end_matches('/'));
    for (name, value) in settings.split('&').filter_map(|it| it.split_once('=')) {
        config.set(name, percent_decode_str(value).decode_utf8()?);
    }
    Ok(Some(config))
}

#[cfg(feature = "kafka-server")]
async fn listen(broker: &Addr<Broker>) -> Result<Option<String>> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    actix::spawn(partix::KafkaServer::new(broker).run_until(listener, std::future::pending()));
    Ok(Some(address))
}

#[cfg(not(feature = "kafka-server"))]
async fn listen(_: &Addr<Broker>) -> Result<Option<String>> {
    Ok(None)
}

/// Reads as a member of the group, and leaves before the dashboard would call that "not moving".
pub fn never_commit(mut config: ClientConfig, group: &Group, is_stopping: &AtomicBool) -> Result {
    config.set("group.id", group.name).set("enable.auto.commit", "false");
    while !is_stopping.load(Ordering::Relaxed) {
        let consumer: BaseConsumer = config.create()?;
        consumer.subscribe(&[&group.topic])?;
        repeat_for(Duration::from_secs(8), is_stopping, || drop(consumer.poll(TICK)));
        drop(consumer);
        repeat_for(Duration::from_secs(2), is_stopping, || sleep(TICK));
    }
    Ok(())
}

/// Writes to the group's topic in transactions that stay open for a minute.
pub fn commit_late(mut config: ClientConfig, group: &Group, is_stopping: &AtomicBool) -> Result {
    config.set("transactional.id", "slow-importer").set("transaction.timeout.ms", "120000");
    let producer: BaseProducer = config.create()?;
    producer.init_transactions(PATIENCE)?;
    while !is_stopping.load(Ordering::Relaxed) {
        producer.begin_transaction()?;
        let record = BaseRecord::<(), _>::to(&group.topic).payload("imported");
        producer.send(record).map_err(|(error, _)| error)?;
        producer.flush(PATIENCE)?;
        repeat_for(Duration::from_mins(1), is_stopping, || sleep(TICK));
        producer.commit_transaction(PATIENCE)?;
    }
    Ok(())
}

fn repeat_for(time: Duration, is_stopping: &AtomicBool, step: impl Fn()) {
    let started = Instant::now();
    while started.elapsed() < time && !is_stopping.load(Ordering::Relaxed) {
        step();
    }
}
