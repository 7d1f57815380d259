//! How long `/metrics` takes on Kafka with many groups, and while the broker is frozen.

use std::process::Command;
use std::time::Instant;

use actix_web::{App, HttpServer};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use partix::{Access, Broker, Consumer, CreateTopic, Delivery, RegisterGroup, Web};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::measure::Bench;
use crate::report::Target;
use crate::server::Server;

const ROWS: [(&str, Target); 2] = [
    ("kafka_metrics_seconds", Target::AtMost(2.0)),
    ("kafka_frozen_metrics_seconds", Target::AtMost(3.0)),
];

const START: &str = r#"
    source tests/kafka/cluster
    fetch_kafka >&2
    start_single_broker
    echo "$PARTIX_KAFKA $PARTIX_KAFKA_PID"
"#;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            ROWS.into_iter().for_each(|(key, target)| bench.missing(key, target, &reason));
            return Ok(());
        }
    };
    let (servers, pid) = server.address.split_once(' ').context("no process id")?;
    let (system, topics, groups) = (actix::System::new(), bench.size(50), bench.size(100));
    let web = system.block_on(serve(servers, topics, groups))?;
    for ((key, target), is_frozen) in ROWS.into_iter().zip([false, true]) {
        if is_frozen {
            ensure!(
                Command::new("sh").args(["-c", &format!("kill -STOP {pid}")]).status()?.success()
            );
        }
        let scrape = || {
            let began = Instant::now();
            let page = system.block_on(get_metrics(&web))?;
            let lags = page.lines().filter(|line| line.starts_with("partix_group_lag")).count();
            ensure!(lags as u64 == topics * groups * 4, "only {lags} lags came");
            ensure!(page.contains("\npartix_survey_complete 0") == is_frozen, "it misreports");
            Ok(began.elapsed().as_secs_f64())
        };
        let [seconds] = bench.interleave([&scrape])?;
        bench.single(key, target, seconds.named("scrape", "s"));
    }
    Ok(())
}

/// Every group has commits in every topic, and one consumer runs. Returns the web server's address.
async fn serve(servers: &str, topics: u64, groups: u64) -> Result<String> {
    let broker = Broker::connect(format!("kafka://{servers}")).await?;
    for topic in (0..topics).map(|nth| format!("topic-{nth}")) {
        broker.send(CreateTopic::new(&topic, 4)).await??;
        let register = |nth| broker.send(RegisterGroup::new(&topic, format!("group-{nth}")));
        try_join_all((0..groups).map(register))
            .await?
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
    }
    Consumer::builder(&broker, "topic-0", "group-0").start(|_: Delivery| async { Ok(()) }).await?;
    let web = Web::new(&broker, Access::loopback());
    let server = HttpServer::new(move || App::new().service(web.scope("")));
    let server = server.workers(1).disable_signals().bind("127.0.0.1:0")?;
    let address = server.addrs()[0].to_string();
    actix::spawn(server.run());
    Ok(address)
}

async fn get_metrics(address: &str) -> Result<String> {
    let (mut socket, mut page) = (TcpStream::connect(address).await?, String::new());
    let request = format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await?;
    socket.read_to_string(&mut page).await?;
    Ok(page)
}
