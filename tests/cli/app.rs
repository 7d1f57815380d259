//! An app for the operator's subcommands to talk to, and what only such a URL has.

use std::future::{pending, ready};
use std::net::TcpListener;

use actix::Addr;
use actix_web::{App, HttpServer};
use partix::{
    Access, Broker, CaughtUp, Consumer, CreateTopic, Delivery, Limits, Nack, ShutdownReport, Web,
};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::common::{Gate, Journal, PATIENCE, in_time, text};
use crate::operating::{Site, TOKEN, objects};

type Running = JoinHandle<Result<ShutdownReport, partix::Error>>;

pub async fn target() -> Site {
    app(Limits::default(), token(), |web| web)
}

pub fn token() -> Access {
    Access::token(TOKEN).unwrap()
}

pub fn app(limits: Limits, access: Access, configure: impl FnOnce(Web) -> Web) -> Site {
    let broker = Broker::builder().limits(limits).start().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/partix", listener.local_addr().unwrap());
    serve(configure(Web::new(&broker, access)), listener, pending());
    Site::new(broker, url)
}

fn serve(web: Web, listener: TcpListener, stop: impl Future<Output = ()> + 'static) -> Running {
    let mounted = web.clone();
    let server = HttpServer::new(move || App::new().service(mounted.scope("/partix")));
    let server = server.workers(1).listen(listener).unwrap();
    actix::spawn(async move { web.run_until(server, stop, PATIENCE).await })
}

/// It rejects every record at first, and in a redrive those that begin with "bad".
async fn fussy_consumer(site: &Site, topic: &str, redriven: &Journal<String>) -> Addr<Consumer> {
    let redriven = redriven.clone();
    let handler = move |delivery: Delivery| {
        if delivery.is_redriven() {
            redriven.push(text(delivery.value()));
        }
        let is_taken = delivery.is_redriven() && !delivery.value().starts_with(b"bad");
        ready(if is_taken { Ok(()) } else { Err(Nack::reject("no")) })
    };
    let builder = Consumer::builder(&site.broker, topic, "billing").dead_letter_topic("elsewhere");
    let consumer = builder.concurrency(1).start(handler).await.unwrap();
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    consumer
}

#[actix::test]
async fn a_redrive_takes_only_what_it_showed_from_the_consumers_own_dead_letter_topic() {
    let (site, redriven) = (target().await, Journal::new());
    let topic = site.topic(1).await;
    site.publish(&topic, 0, &["shown"]).await;
    let consumer = fussy_consumer(&site, &topic, &redriven).await;

    let mut redrive = site.on_terminal(&["dead-letters", &topic, "billing", "redrive"]);
    redrive.shows("redrive 1 dead letter of").await;
    site.publish(&topic, 0, &["held for review"]).await;
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    assert_eq!(redrive.answer("yes").await, Some(0));
    redrive.shows("1 handled, 0 failed again.").await;
    assert_eq!(redriven.entries(), ["shown"]);
    assert_eq!(site.letter_values(&topic, "billing").await, ["held for review"]);
}

#[actix::test]
async fn a_redrive_of_chosen_letters_fails_if_one_of_them_does() {
    let (site, redriven) = (target().await, Journal::new());
    let topic = site.topic(1).await;
    site.publish(&topic, 0, &["good", "passed over", "bad"]).await;
    let _consumer = fussy_consumer(&site, &topic, &redriven).await;
    let ended = site
        .run(&["dead-letters", &topic, "billing", "redrive", "p0:0", "p0:2", "-y", "--json"])
        .await;
    ended.assert_one_error("1 letter failed again");
    assert_eq!(
        objects(&text(&ended.stdout)),
        [json!({ "redriven": 2, "handled": 1, "failed_again": 1 })]
    );
    assert_eq!(redriven.entries(), ["good", "bad"]);
}

#[actix::test]
async fn a_redrive_tells_of_letters_that_moved_while_it_asked() {
    let (site, redriven) = (target().await, Journal::new());
    let topic = site.topic(1).await;
    site.publish(&topic, 0, &["moved", "purged"]).await;
    let _consumer = fussy_consumer(&site, &topic, &redriven).await;

    let mut redrive = site.on_terminal(&["dead-letters", &topic, "billing", "redrive"]);
    redrive.shows("redrive 2 dead letters of").await;
    site.run(&["dead-letters", &topic, "billing", "purge", "p0:1", "--yes"]).await.success();
    assert_eq!(redrive.answer("yes").await, Some(0));
    redrive.shows("2 letters had already gone or moved").await;
    assert_eq!(site.letter_values(&topic, "billing").await, ["moved"]);
}

#[actix::test]
async fn a_topic_that_is_replaced_while_delete_asks_is_spared() {
    let site = target().await;
    let topic = site.topic(1).await;
    let mut delete = site.on_terminal(&["topics", "delete", &topic]);
    delete.shows("with its 0 records").await;
    site.run(&["topics", "delete", &topic, "--yes"]).await.success();
    site.run(&["topics", "create", &topic]).await.success();
    site.publish(&topic, 0, &["new"]).await;
    assert_eq!(delete.answer("yes").await, Some(1));
    delete.shows("has been replaced").await;
    assert_eq!(site.values(&topic).await, ["new"]);
}

#[actix::test]
async fn a_redrive_with_no_consumer_says_so() {
    let site = target().await;
    let (topic, group) = site.topic_with_letters(&["a"]).await;
    let ended = site.run(&["dead-letters", &topic, &group, "redrive", "--yes"]).await;
    ended.assert_one_error("no running consumer");
}

#[actix::test]
async fn publish_waits_for_room_in_a_full_topic_but_not_for_ever() {
    let site = target().await;
    site.broker.send(CreateTopic::new("small", 1).budget(10_000)).await.unwrap().unwrap();
    let lines = Vec::from_iter((0..100).map(|number| format!("{number:01000}")));
    let gave_up = site.pipe(lines.join("\n"), &["publish", "small", "--wait", "0s"]).await;
    let stored = site.values("small").await.len();
    gave_up.assert_one_error(&format!("line {} was refused", stored + 1));
    gave_up.assert_one_error("has filled its budget");

    let mut publish = site.start(&["publish", "small"]);
    publish.feed(lines[stored..].join("\n").as_bytes()).await;
    publish.says("waiting, because").await;
    let seen = Journal::new();
    let journal = seen.clone();
    let note = move |delivery: Delivery| {
        journal.push(text(delivery.value()));
        ready(Ok(()))
    };
    let _consumer =
        Consumer::builder(&site.broker, "small", "g").concurrency(1).start(note).await.unwrap();
    publish.ended().await.success();
    assert!(seen.until_len(100).await == lines);
}

#[actix::test]
async fn a_misspelt_field_of_a_header_is_refused_and_not_dropped() {
    let site = target().await;
    let topic = site.topic(1).await;
    let line = r#"{"value": "tea", "headers": [{"name": "source", "vaule": "import"}]}"#;
    let ended = site.pipe(line, &["publish", &topic, "--json"]).await;
    ended.assert_one_error("line 1 is not a record: unknown field `vaule`");
    assert!(site.values(&topic).await.is_empty());
}

#[actix::test]
async fn a_field_of_the_wrong_type_is_refused_in_the_words_of_json() {
    let site = target().await;
    let line = r#"{"value": "a", "partition": "x"}"#;
    let ended = site.pipe(line, &["publish", &site.topic(1).await, "--json"]).await;
    ended.assert_one_error("expected a whole number from 0 to 4294967295");
}

#[actix::test]
async fn publish_and_tail_keep_to_an_apps_lower_limits() {
    let site = app(Limits::default().read_records(30), token(), |web| web.body_bytes(20_000));
    let topic = site.topic(1).await;
    let lines = Vec::from_iter((0..3_000).map(|number| format!("{number:01000}")));
    site.pipe(lines.join("\n"), &["publish", &topic]).await.success();
    let records = site.json(&["tail", &topic]).await;
    assert!(records.iter().map(|record| record["value"].as_str().unwrap()).eq(&lines));
}

#[actix::test]
async fn tail_says_which_offsets_are_gone() {
    let site = target().await;
    let small = CreateTopic::new("small", 1).budget(2_500).drop_oldest();
    site.broker.send(small).await.unwrap().unwrap();
    for _ in 0..5 {
        site.publish("small", 0, &[&"x".repeat(1_000)]).await;
    }
    let ended = site.run(&["tail", "small", "--from", "1", "--json"]).await;
    assert_eq!(objects(str::from_utf8(&ended.stdout).unwrap())[0]["offset"], 3);
    let said = "warning: offsets 1 to 2 of partition 0 are no longer held\n\
        error: 2 offsets were evicted before they were read\n";
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(1), said));
}

#[actix::test]
async fn a_follower_says_that_its_app_is_gone_and_goes_on_when_it_is_back() {
    let start = async |listener: &TcpListener, value| {
        let (broker, stop) = (Broker::builder().start().unwrap(), Gate::default());
        broker.send(CreateTopic::new("t", 1)).await.unwrap().unwrap();
        let site = Site::new(broker, format!("http://{}/partix", listener.local_addr().unwrap()));
        site.publish("t", 0, &[value]).await;
        let (web, gate) = (Web::new(&site.broker, token()), stop.clone());
        let running = serve(web, listener.try_clone().unwrap(), async move { gate.passed().await });
        (site, stop, running)
    };
    // It stays bound in between, so that the app is frozen rather than its port another test's.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (site, stop, running) = start(&listener, "before").await;
    let mut tail = site.start(&["tail", "t", "--follow", "--max", "2", "--timeout", "3s"]);
    tail.assert_prints(b"PARTITION").await;
    stop.open();
    in_time(running).await.unwrap().unwrap();
    tail.says("trying again").await;

    let _again = start(&listener, "after").await;
    tail.says("the topic was replaced").await;
    let printed = tail.ended().await.success();
    assert!(printed.contains("before") && printed.contains("after"), "{printed}");
}

#[actix::test]
async fn a_name_may_need_escaping_both_in_a_url_and_on_a_terminal() {
    let site = target().await;
    let (topic, group) = ("café-€", "a/b?c=%20 #\u{202e}");
    site.run(&["topics", "create", topic]).await.success();
    site.publish(topic, 0, &["a"]).await;
    site.commit(topic, group, 0, 1).await;
    site.run(&["seek", topic, group, "--to", "earliest"]).await.success();
    assert_eq!(site.json(&["lag", group]).await[0]["lag"], 1);
    assert!(site.run(&["lag"]).await.success().contains(r"a/b?c=%20 #\u{202e}  café-€"));
}
