//! A process that only counts the records of each key on Kafka, with one output for each record.
//! This is partix's, and streams/Counter.java is its peer. Each reads commands, one to a line, answers
//! each with a line once it is done, and ends when its input does.
//!
//! - `count NAME PARTITIONS` starts the group `NAME`, from the topic `NAME-in` to `NAME-out`. It is
//!   done when the handler has been called in every partition.
//! - `answer NAME PARTITIONS` is the same, and its outputs are replies.
//! - `stop` stops it, and leaves the group.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use actix::Addr;
use anyhow::{Context, Result, bail};
use partix::{Broker, Consumer, Event, Keyed, Publish, Shutdown};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::spawn_blocking;

use crate::counts::topic_of_counts;
use crate::kafka::PATIENCE;
use crate::memory::status_bytes;

/// Either side's process, as the benchmark holds it.
pub struct Service {
    process: Child,
    answers: Receiver<String>,
}

impl Service {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().context("no output")?);
        let (sender, answers) = channel();
        // On a thread of its own, so that the wait for an answer can end.
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { process, answers })
    }

    pub fn tell(&self, command: &str) -> Result<()> {
        writeln!(self.process.stdin.as_ref().context("no input")?, "{command}")?;
        let answer = self.answers.recv_timeout(PATIENCE);
        answer.map(drop).with_context(|| format!("a service did not finish {command:?}"))
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        Ok(status_bytes(&self.process.id().to_string(), "VmHWM:")? / 1e6)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub async fn serve(servers: &str) -> Result<()> {
    let mut running = None;
    while let Some(line) = spawn_blocking(|| stdin().lines().next()).await?.transpose()? {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [verb @ ("count" | "answer"), name, partitions] => {
                running = Some(start(servers, name, partitions.parse()?, verb == "answer").await?);
            }
            ["stop"] => {
                let broker = running.take().context("nothing is running")?;
                broker.send(Shutdown::within(PATIENCE)).await??;
            }
            _ => bail!("{line:?} is not a command"),
        }
        println!("done");
    }
    Ok(())
}

async fn start(servers: &str, name: &str, partitions: u32, replies: bool) -> Result<Addr<Broker>> {
    let broker = Broker::connect(format!("kafka://{servers}")).await?;
    let outputs = topic_of_counts(&format!("{name}-out"), partitions);
    let was_called = vec![Cell::new(false); partitions as usize];
    let (first_call, mut first_calls) = unbounded_channel();
    let count = async move |count: &mut Keyed<u64>, event: Event| {
        let Event::Record(record) = event else { return Ok(()) };
        if !was_called[record.id().partition() as usize].replace(true) {
            let _ = first_call.send(());
        }
        let after = count.get().unwrap_or(&0) + 1;
        count.set(after);
        count.publish(match replies {
            true => record.reply(&outputs, after),
            false => Publish::new(&outputs, after).key(count.key()),
        });
        Ok(())
    };
    let state = topic_of_counts(&format!("{name}-counts"), partitions);
    Consumer::builder(&broker, format!("{name}-in"), name).start_stateful(&state, count).await?;
    for _ in 0..partitions {
        first_calls.recv().await.context("the consumer has ended")?;
    }
    Ok(broker)
}
