//! What earlier releases stored still opens. The data is written by the programs in `writers/`,
//! which `build-writers` builds against those releases.

mod both;
mod two;

use std::process::Stdio;

use actix::Addr;
use partix::{Broker, Consumer, ConsumerBuilder, Error, ListDeadLetters, Record, Redrive};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer as _;
use tokio::process::{Child, Command};

use crate::backend::{broker, servers, setting, unique};
use crate::common::{Journal, PATIENCE, in_time, text};
use crate::others::Other;
use crate::support::caught_up;

/// A topic and a group for a writer to use, and a broker of the present code.
struct Stored {
    broker: Addr<Broker>,
    topic: String,
    group: String,
}

impl Stored {
    async fn new() -> Self {
        Self { broker: broker().await, topic: unique("released"), group: unique("group") }
    }

    async fn by(writer: &str, scene: &str) -> Self {
        let stored = Self::new().await;
        until_written(stored.start_writer(writer, scene, &servers())).await;
        stored
    }

    fn start_writer(&self, writer: &str, scene: &str, servers: &str) -> Child {
        let mut command = Command::new(format!("{}/{writer}", setting("PARTIX_FORMAT_WRITERS")));
        command.args([scene, servers, &self.topic, &self.group]).kill_on_drop(true);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.broker, &self.topic, &self.group)
    }

    /// The metadata of the group's commit, as another client sees it.
    fn note(&self) -> String {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(&self.topic, 0);
        let client = Other::at(servers()).consumer(&self.group);
        client.committed_offsets(partitions, PATIENCE).unwrap().elements()[0].metadata().into()
    }

    async fn letters(&self) -> Result<Vec<Record>, Error> {
        Ok(self.broker.send(ListDeadLetters::new(&self.topic, &self.group)).await??.letters)
    }

    /// All that a new consumer is given, up to the end of a redrive.
    async fn redriven(&self) -> Result<Vec<String>, Error> {
        let seen = Journal::new();
        let journal = seen.clone();
        let handler = move |it: partix::Delivery| {
            journal.push(text(it.value()));
            std::future::ready(Ok(()))
        };
        caught_up(&in_time(self.consumer().start(handler)).await?).await?;
        in_time(self.broker.send(Redrive::new(&self.topic, &self.group))).await??;
        Ok(seen.entries())
    }
}

async fn until_written(writer: Child) {
    // It joins a group up to twice, so it gets longer than one step would.
    let ended =
        tokio::time::timeout(2 * PATIENCE, writer.wait_with_output()).await.unwrap().unwrap();
    assert!(ended.status.success(), "the writer failed: {}", text(&ended.stderr));
}
