//! Watching the cluster and its groups, and harming their processes.

use std::collections::HashSet;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs};

use actix::Addr;
use partix::{Broker, DescribeGroup};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tokio::time::sleep;

use crate::Result;

const SESSION: Duration = Duration::from_secs(6);

pub fn url() -> Result<String> {
    Ok(format!("kafka://{}?session.timeout.ms={}", env::var("PARTIX_KAFKA")?, SESSION.as_millis()))
}

pub async fn await_three_brokers() -> Result {
    let client: BaseConsumer = config()?.create()?;
    while !client.fetch_metadata(None, SESSION).is_ok_and(|it| it.brokers().len() == 3) {
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn signal(name: &str, pid: impl std::fmt::Display) -> Result {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status()?;
    status.success().then_some(()).ok_or_else(|| format!("cannot signal {pid}").into())
}

pub fn config() -> Result<ClientConfig> {
    // As partix does, in case this client is the process's first.
    openssl::init();
    Ok(ClientConfig::new().set("bootstrap.servers", env::var("PARTIX_KAFKA")?).clone())
}

/// The leader of partition 0, and whether every replica of the topic is in sync.
pub fn replicas(topic: &str) -> Result<(i32, bool)> {
    let metadata = config()?.create::<BaseConsumer>()?.fetch_metadata(Some(topic), SESSION)?;
    let partitions = metadata.topics()[0].partitions();
    Ok((partitions[0].leader(), partitions.iter().all(|it| it.isr().len() == 3)))
}

/// The path of a broker's files, to which `.pid` and `.start` are added.
pub fn files_of(broker: i32) -> Result<String> {
    Ok(format!("{}/{broker}", env::var("PARTIX_KAFKA_FILES")?))
}

pub fn kill_leader(topic: &str) -> Result<i32> {
    let (leader, _) = replicas(topic)?;
    signal("KILL", fs::read_to_string(files_of(leader)? + ".pid")?.trim()).map(|()| leader)
}

pub async fn await_owners(broker: &Addr<Broker>, topic: &str, group: &str, count: usize) {
    loop {
        if let Ok(Ok(group)) = broker.send(DescribeGroup::new(topic, group)).await {
            let owners: Option<HashSet<_>> =
                group.partitions.into_iter().map(|it| it.owner).collect();
            if owners.is_some_and(|owners| owners.len() == count) {
                return;
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}
