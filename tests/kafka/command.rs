//! The tests of the operator's subcommands, with `--url kafka://…`, and what only that URL has.

#[path = "../cli/operating/mod.rs"]
mod operating;
#[allow(dead_code, reason = "the tests of `serve` and `read` use the rest")]
#[path = "../cli/process.rs"]
pub mod process;
#[path = "../cli/terminal.rs"]
mod terminal;

use partix::Consumer;

use self::operating::Site;
use crate::backend::{broker, servers};
use crate::others::Other;
use crate::support::{record, until};

async fn target() -> Site {
    Site::new(broker().await, format!("kafka://{}", servers()))
}

#[actix::test]
async fn a_redrive_says_that_it_needs_the_app() {
    let site = target().await;
    let (topic, group) = site.topic_with_letters(&["bad"]).await;
    let ended = site.run(&["dead-letters", &topic, &group, "redrive", "--yes"]).await;
    ended.assert_one_error("give the --url of the app");
    assert_eq!(site.letter_values(&topic, &group).await, ["bad"]);
}

#[actix::test]
async fn a_group_that_runs_elsewhere_shows_its_owner_and_is_not_moved() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a"], 1).await;
    let _running =
        record(Consumer::builder(&site.broker, &topic, &group).name("till-7")).await.unwrap();
    assert!(site.run(&["lag", &group, "--topic", &topic]).await.success().contains("till-7"));
    site.run(&["seek", &topic, &group, "--to", "earliest"])
        .await
        .assert_one_error("stop them first");
}

#[actix::test]
async fn a_cluster_that_cannot_be_reached_is_one_line_without_the_password() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let login = "security.protocol=SASL_PLAINTEXT&sasl.mechanism=PLAIN&sasl.username=a";
    let url = format!("kafka://{address}?{login}&sasl.password=hunter2");
    let ended = process::run(&["topics", "--url", &url]).await;
    ended.assert_one_error(&address);
    assert!(!ended.stderr.contains("hunter2"));
}

#[actix::test]
async fn a_publish_that_is_under_way_may_name_a_partition_that_is_added() {
    let site = target().await;
    let topic = site.topic(1).await;
    let mut publish = site.start(&["publish", &topic, "--json"]);
    publish.feed(b"{\"value\": \"old\", \"partition\": 0}\n").await;
    until(async || site.values(&topic).await == ["old"]).await;
    Other::at(servers()).add_partitions(&topic, 2).await;
    publish.feed(b"{\"value\": \"added\", \"partition\": 1}\n").await;
    publish.ended().await.success();
    assert_eq!(site.records(&topic, 1).await[0].value(), b"added");
}

#[actix::test]
async fn serve_starts_again_on_a_topic_that_has_grown_beyond_its_option() {
    let (topic, backend) = (target().await.topic(2).await, format!("kafka://{}", servers()));
    let serve = async |partitions: u32| {
        let topic = format!("{topic}:{partitions}");
        process::run(&["serve", "--backend", &backend, "--topic", &topic, "--stdin"]).await
    };
    serve(1).await.success();
    serve(3).await.assert_one_error("already has 2 partitions");
}
