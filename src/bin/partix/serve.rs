//! `partix serve`

use std::future::pending;
use std::time::Duration;

use actix::Addr;
use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use partix::{Broker, CreateTopic, DescribeTopic, LineServer, Shutdown};
use tokio::net::{TcpListener, lookup_host};

use crate::{logging, signals, stdin};

const SHUTDOWN_TIME: Duration = Duration::from_secs(10);

/// Run a broker until SIGINT or SIGTERM
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).multiple(true))]
pub struct Options {
    /// Create this topic; may be given several times
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = topic)]
    topics: Vec<(String, u32)>,
    /// Serve the line protocol here, such as 127.0.0.1:7070
    #[arg(long, value_name = "ADDR", group = "work")]
    line: Option<String>,
    /// The topic that the line protocol serves [default: the first]
    #[arg(long, value_name = "TOPIC", requires = "line")]
    line_topic: Option<String>,
    /// The group that the line protocol commits for
    #[arg(long, value_name = "GROUP", default_value = "line", requires = "line")]
    line_group: String,
    /// Allow a --line address beyond loopback, although the protocol has no authentication
    #[arg(long, requires = "line")]
    line_allow_remote: bool,
    /// Publish each line of standard input to the first topic
    #[arg(long, requires = "topics", group = "work")]
    stdin: bool,
}

fn topic(text: &str) -> Result<(String, u32), &'static str> {
    let split =
        text.rsplit_once(':').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)));
    split.ok_or("it must be NAME:PARTITIONS, such as orders:4")
}

pub async fn run(options: Options) -> Result<()> {
    let stop = signals::stop_requested()?.shared();
    let broker = Broker::connect("memory://").await?;
    for (name, partitions) in &options.topics {
        broker.send(CreateTopic::new(name, *partitions)).await??;
        let found = broker.send(DescribeTopic::new(name)).await??.partitions.len();
        ensure!(found == *partitions as usize, "topic {name:?} already has {found} partitions");
    }
    let line = open_line(&broker, &options).await?;

    let serving = async {
        match line {
            Some((server, listener)) => server.serve(listener, stop.clone()).await,
            None => stop.clone().await,
        }
    };
    // What was published before a bad line is still served; the failure shows in the exit status.
    let mut input = Ok(());
    let publishing = async {
        if let (true, Some((topic, _))) = (options.stdin, options.topics.first()) {
            input = stdin::publish_lines(&broker, topic).await;
            if options.line.is_none() {
                return;
            }
            input.as_ref().err().inspect(|error| logging::fatal(error));
        }
        pending().await
    };
    tokio::select! {
        () = serving => {}
        () = publishing => {}
    }

    let report = broker.send(Shutdown::within(SHUTDOWN_TIME)).await??;
    report.backlog.iter().for_each(|left| logging::say(format_args!("left unread: {left}")));
    input
}

async fn open_line(
    broker: &Addr<Broker>,
    options: &Options,
) -> Result<Option<(LineServer, TcpListener)>> {
    let Some(address) = &options.line else { return Ok(None) };
    let topic = options.line_topic.as_ref().or(options.topics.first().map(|(name, _)| name));
    let topic = topic.context("--line needs a topic: give --topic or --line-topic")?;
    let addresses: Vec<_> = lookup_host(address)
        .await
        .with_context(|| format!("cannot resolve {address:?}"))?
        .collect();
    ensure!(
        options.line_allow_remote || addresses.iter().all(|address| address.ip().is_loopback()),
        "{address} is beyond loopback, and the line protocol has no authentication; \
         pass --line-allow-remote to serve there anyway"
    );
    let server = LineServer::open(broker, topic, &options.line_group).await?;
    let listener = TcpListener::bind(&*addresses)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    logging::say(format_args!("line protocol on {}", listener.local_addr()?));
    Ok(Some((server, listener)))
}
