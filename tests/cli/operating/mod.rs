//! The operator's subcommands. tests/kafka includes these tests too, with a `target` of its own.

mod dead_letters;
mod groups;
mod publish;
pub mod state;
mod tail;
mod topics;
#[cfg(feature = "kafka")]
mod transactions;

use std::future::ready;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Commit, Committed, Consumer, ConsumerBuilder, CreateTopic, Delivery, Fetch,
    Nack, PublishBatch, Record, Stop,
};
use serde_json::Value;
use tokio::sync::Notify;

use super::process::{Ended, Partix};
use super::target;
use super::terminal::Terminal;
use crate::common::{PATIENCE, in_time, text};

pub const TOKEN: &str = "sesame";

/// A URL for the command, and a broker on the same log to prepare and check it with.
pub struct Site {
    pub broker: Addr<Broker>,
    pub url: String,
}

pub fn unique(name: &str) -> String {
    format!("{name}-{:012x}", fastrand::u64(..1 << 48))
}

/// The lines of a table, with one space between cells.
pub fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

pub fn objects(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// It is removed when it is dropped.
pub struct ScratchFile(PathBuf);

impl ScratchFile {
    pub fn new(extension: &str, content: impl AsRef<[u8]>) -> Self {
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(unique("input"));
        let file = Self(path.with_extension(extension));
        std::fs::write(&file.0, content).unwrap();
        file
    }

    pub fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Site {
    pub fn new(broker: Addr<Broker>, url: String) -> Self {
        Self { broker, url }
    }

    pub fn start(&self, arguments: &[&str]) -> Partix {
        let arguments = [arguments, &["--url", &self.url]].concat();
        Partix::with_env(&[("PARTIX_TOKEN", TOKEN)], &arguments)
    }

    pub fn on_terminal(&self, arguments: &[&str]) -> Terminal {
        Terminal::start(&[("PARTIX_TOKEN", TOKEN), ("PARTIX_URL", &self.url)], arguments)
    }

    pub async fn run(&self, arguments: &[&str]) -> Ended {
        self.start(arguments).ended().await
    }

    pub async fn pipe(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> Ended {
        let mut partix = self.start(arguments);
        partix.feed(input.as_ref()).await;
        partix.ended().await
    }

    pub async fn json(&self, arguments: &[&str]) -> Vec<Value> {
        objects(&self.run(&[arguments, &["--json"]].concat()).await.success())
    }

    pub async fn topic(&self, partitions: u32) -> String {
        let topic = unique("topic");
        self.broker.send(CreateTopic::new(&topic, partitions)).await.unwrap().unwrap();
        topic
    }

    pub async fn publish(&self, topic: &str, partition: u32, values: &[&str]) {
        let batch = PublishBatch::new(topic, values.iter().map(|value| value.to_string()));
        self.broker.send(batch.partition(partition)).await.unwrap().unwrap();
    }

    pub async fn records(&self, topic: &str, partition: u32) -> Vec<Record> {
        let mut all = Vec::new();
        loop {
            let fetch = Fetch::new(topic, partition, all.len() as u64, 10_000);
            match self.broker.send(fetch).await.unwrap().unwrap() {
                records if records.is_empty() => return all,
                records => all.extend(records),
            }
        }
    }

    /// Those of partition 0.
    pub async fn values(&self, topic: &str) -> Vec<String> {
        self.records(topic, 0).await.iter().map(|record| text(record.value())).collect()
    }

    /// A topic of one partition, and a group that has committed this far.
    pub async fn topic_with_group(&self, values: &[&str], committed: u64) -> (String, String) {
        let (topic, group) = (self.topic(1).await, unique("group"));
        self.publish(&topic, 0, values).await;
        self.commit(&topic, &group, 0, committed).await;
        (topic, group)
    }

    pub async fn commit(&self, topic: &str, group: &str, partition: u32, offset: u64) {
        self.broker.send(Commit::new(topic, group, partition, offset)).await.unwrap().unwrap();
    }

    pub async fn committed(&self, topic: &str, group: &str, partition: u32) -> u64 {
        self.broker.send(Committed::new(topic, group, partition)).await.unwrap().unwrap()
    }

    pub async fn topic_with_letters(&self, values: &[&str]) -> (String, String) {
        let (topic, group) = (self.topic(1).await, unique("group"));
        self.add_letters(&topic, &group, values).await;
        (topic, group)
    }

    pub async fn add_letters(&self, topic: &str, group: &str, values: &[&str]) {
        self.publish(topic, 0, values).await;
        reject_all(Consumer::builder(&self.broker, topic, group)).await;
    }

    pub async fn letter_values(&self, topic: &str, group: &str) -> Vec<String> {
        let letters = self.json(&["dead-letters", topic, group]).await;
        letters.iter().map(|letter| letter["value"].as_str().unwrap().into()).collect()
    }
}

/// Runs a consumer until it has made a dead letter of every record.
pub async fn reject_all(builder: ConsumerBuilder) {
    let called = Rc::new(Notify::new());
    let calls = called.clone();
    let reject = move |it: Delivery| {
        called.notify_one();
        ready(Err(Nack::reject(format!("no {}", text(it.value())))))
    };
    let consumer = in_time(builder.concurrency(1).start(reject)).await.unwrap();
    let mut caught_up = pin!(consumer.send(CaughtUp));
    // Each letter is a round trip to Kafka, so the patience is for one and not for a thousand.
    loop {
        tokio::select! {
            reply = &mut caught_up => break reply.unwrap().unwrap(),
            () = in_time(calls.notified()) => {}
        }
    }
    in_time(consumer.send(Stop::within(PATIENCE))).await.unwrap().unwrap();
}
