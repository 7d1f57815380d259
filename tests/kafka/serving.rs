//! `partix serve --backend`, and with it the web scope on Kafka.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::backend::{servers, unique};
use crate::client::Client;
use crate::common::in_time;

async fn serve() -> (Child, Client) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_partix"));
    command.args([
        "serve",
        "--http",
        "127.0.0.1:0",
        "--backend",
        &format!("kafka://{}", servers()),
    ]);
    let mut child =
        command.env("RUST_LOG", "off").stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let line = in_time(lines.next_line()).await.unwrap().unwrap();
    let address = line.split("http://").nth(1).unwrap_or_else(|| panic!("{line}"));
    (child, Client::new(address.trim_end_matches('/'), ""))
}

#[actix::test]
async fn records_commits_and_event_ids_outlive_the_server() {
    let (topic, group) = (format!("/topics/{}", unique("topic")), unique("group"));
    let (mut first, http) = serve().await;
    http.send(&format!("PUT {topic}"), r#"{"partitions": 1}"#).await.text(201).await;
    for value in ["a", "b"] {
        http.send(&format!("POST {topic}/records"), value).await.text(201).await;
    }
    let commit = r#"{"partition": 0, "offset": 1}"#;
    http.send(&format!("POST {topic}/groups/{group}/commit"), commit).await.text(204).await;
    let seen = http.get(&format!("{topic}/events?from=earliest")).await.message().await;
    assert_eq!(seen.data["value"], "a");
    first.kill().await.unwrap();

    let (_second, http) = serve().await;
    let mut resumed = http.with("Last-Event-ID", &seen.id).get(&format!("{topic}/events")).await;
    assert_eq!(resumed.message().await.data["value"], "b");
    assert_eq!(http.get(&format!("{topic}/groups/{group}")).await.json(200).await["lag"], 1);
}

#[actix::test]
async fn a_line_reader_with_no_connection_to_spare_catches_up_and_passes_a_last_repeat()
-> Result<(), partix::Error> {
    use crate::common::in_time;
    let ((broker, topic), group) =
        (crate::backend::topic(1).await, crate::backend::unique("group"));
    let request = partix::Publish::new(&topic, "a").idempotency_key("req");
    broker.send(request.clone()).await??;
    let repeat = broker.send(request).await??;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let reader =
        partix::LineReader::tcp(listener.local_addr().unwrap(), 1).all_partitions().follow();
    let server = partix::LineServer::open(&broker, &topic, &group).await?.connections(1);
    actix::spawn(server.run_until(listener, std::future::pending()));
    let reader = reader.start(|_: partix::Delivery| std::future::ready(Ok(()))).await?;
    in_time(broker.send(partix::WhenCommitted::new(&topic, &group, repeat))).await??;
    in_time(reader.consumer().send(partix::CaughtUp)).await?
}
