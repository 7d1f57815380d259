//! `partix serve`

use std::future::pending;
use std::time::Duration;

use actix::Addr;
use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use partix::{Broker, CreateTopic, DescribeBroker, DescribeTopic, Limits, LineServer, Shutdown};
use tokio::net::TcpListener;

use crate::http::Http;
use crate::kafka::KafkaArguments;
use crate::values::size;
use crate::{listen, logging, signals, stdin};

const SHUTDOWN_TIME: Duration = Duration::from_secs(10);

/// Run a broker until SIGINT or SIGTERM
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).multiple(true))]
pub struct ServeArguments {
    /// Create this topic; may be given several times
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = topic)]
    topics: Vec<(String, u32)>,
    /// Where the log is kept
    // The help must not show the variable's value, which may hold a password.
    #[arg(long, value_name = "URL", env = "PARTIX_URL", hide_env_values = true)]
    #[arg(default_value = "memory://")]
    backend: String,
    /// The most memory for the records of all topics, such as 256MiB. Past it, publishes wait and
    /// then fail [default: half of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    /// The most memory for the records of one topic [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    topic_budget: Option<usize>,
    /// Serve the HTTP API and the dashboard here, such as 127.0.0.1:8080. Beyond loopback,
    /// PARTIX_TOKEN must hold the bearer token that clients will send
    #[arg(long, value_name = "ADDR", group = "work")]
    http: Option<String>,
    /// Refuse every HTTP request that would change something
    #[arg(long, requires = "http")]
    read_only: bool,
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
    #[command(flatten)]
    kafka: KafkaArguments,
    /// Publish each line of standard input to the first topic
    #[arg(long, requires = "topics", group = "work")]
    stdin: bool,
}

fn topic(text: &str) -> Result<(String, u32), &'static str> {
    let split =
        text.rsplit_once(':').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)));
    split.ok_or("it must be NAME:PARTITIONS, such as orders:4")
}

/// `Ok(false)` is a failure that has already been reported.
pub async fn run(options: ServeArguments) -> Result<bool> {
    let stop = signals::stop_requested()?.shared();
    let limits = options.memory.into_iter().fold(options.kafka.limits(), Limits::memory);
    let limits = options.topic_budget.into_iter().fold(limits, Limits::topic_budget);
    ensure!(
        !options.backend.starts_with("http://"),
        "--backend or PARTIX_URL names an app, not a back end; pass --backend memory://"
    );
    let broker = Broker::builder().limits(limits).connect(&options.backend).await?;
    let is_in_memory = broker.send(DescribeBroker).await??.memory_total.is_some();
    ensure!(
        is_in_memory || options.memory.or(options.topic_budget).is_none(),
        "--topic-budget or --memory is only for the back end memory://"
    );
    ensure!(is_in_memory || !options.kafka.is_on(), "--kafka is only for the back end memory://");
    let http = match &options.http {
        Some(address) => Some(Http::open(&broker, address, options.read_only).await?),
        None => None,
    };
    for (name, partitions) in &options.topics {
        broker.send(CreateTopic::new(name, *partitions)).await??;
        let found = broker.send(DescribeTopic::new(name)).await??.partitions.len();
        // On Kafka, partitions may have been added since the last start with these options.
        let has_grown = !is_in_memory && found > *partitions as usize;
        ensure!(
            found == *partitions as usize || has_grown,
            "topic {name:?} already has {found} partitions"
        );
    }
    let line = open_line(&broker, &options).await?;
    let kafka = options.kafka.start(&broker).await?;

    let serving = async {
        match line {
            Some((server, listener)) => server.run_until(listener, stop.clone()).await,
            None => stop.clone().map(Ok).await,
        }
    };
    // What was published before a bad line is still served; the failure shows in the exit status.
    let mut is_input_ok = true;
    let publishing = async {
        if let (true, Some((topic, _))) = (options.stdin, options.topics.first()) {
            let published = stdin::publish_lines(&broker, topic).await;
            is_input_ok = published.inspect_err(logging::fatal).is_ok();
            if options.line.is_none() && options.http.is_none() && !options.kafka.is_on() {
                return;
            }
        }
        pending().await
    };
    let mut served = Ok(());
    let intake = async {
        tokio::select! {
            result = serving => served = result,
            () = publishing => {}
            result = kafka => served = result,
        }
    };

    let report = match http {
        Some(http) => http.run_until(intake, SHUTDOWN_TIME).await?,
        None => {
            intake.await;
            broker.send(Shutdown::within(SHUTDOWN_TIME)).await??
        }
    };
    report.backlog.iter().for_each(|left| logging::say(format_args!("left unread: {left}")));
    served?;
    Ok(is_input_ok)
}

async fn open_line(
    broker: &Addr<Broker>,
    options: &ServeArguments,
) -> Result<Option<(LineServer, TcpListener)>> {
    let Some(address) = &options.line else { return Ok(None) };
    let topic = options.line_topic.as_ref().or(options.topics.first().map(|(name, _)| name));
    let topic = topic.context("--line needs a topic: give --topic or --line-topic")?;
    let addresses = listen::resolve(address).await?;
    ensure!(
        options.line_allow_remote || listen::is_loopback(&addresses),
        "{address} is beyond loopback, and the line protocol has no authentication; \
         pass --line-allow-remote to serve there anyway"
    );
    let server = LineServer::open(broker, topic, &options.line_group).await?;
    let listener = listen::bind(address, &addresses).await?;
    logging::say(format_args!("line protocol on {}", listener.local_addr()?));
    Ok(Some((server, listener)))
}
