//! A stateful group's routes: its figures, and one key.

use std::future::pending;
use std::time::Duration;

use actix::Addr;
use partix::{
    Access, CaughtUp, Consumer, CreateTopic, Event, Keyed, ListTopics, Nack, NewRecord, Pause,
    Publish, PublishBatch, Stop, Topic,
};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::common::{PATIENCE, in_time};
use crate::fixture::Site;

pub const SAGA: &str = "/topics/t/groups/saga";

/// A record's value is added to its key's state. `in:N` sets a timer for N ms later, `end` removes the
/// state, and `bad` makes a dead letter.
pub async fn start_saga(site: &Site, state: &str) -> Addr<Consumer> {
    start_with_letters(site, state, None).await
}

pub async fn start_with_letters(site: &Site, state: &str, letters: Option<&str>) -> Addr<Consumer> {
    site.create(CreateTopic::new("paid", 2)).await;
    let handler = async |order: &mut Keyed<String>, event: Event<String>| {
        let Event::Record(record) = event else { return Ok(()) };
        match (record.payload().as_str(), record.payload().strip_prefix("in:")) {
            (name, Some(millis)) => {
                order.set_timer(name, order.time() + Duration::from_millis(millis.parse().unwrap()))
            }
            ("end", _) => drop(order.remove()),
            ("bad", _) => return Err(Nack::reject("no such item")),
            (more, _) => order.set(order.get().cloned().unwrap_or_default() + more),
        }
        Ok(())
    };
    let (first, second) = (Topic::<String>::json("t", 2), Topic::<String>::json("paid", 2));
    let mut saga = Consumer::builder(&site.broker, &first, "saga");
    if let Some(topic) = letters {
        saga = saga.dead_letter_topic(topic);
    }
    saga.also(&second, |it| it).start_stateful(&Topic::json(state, 2), handler).await.unwrap()
}

pub async fn send(site: &Site, topic: &str, partition: u32, key: &[u8], values: &[&str]) {
    for value in values {
        let publish = Publish::new(topic, json!(value).to_string()).key(key).partition(partition);
        site.broker.send(publish).await.unwrap().unwrap();
    }
}

pub async fn settle(site: &Site) {
    in_time(site.broker.send(CaughtUp)).await.unwrap().unwrap();
}

pub async fn stop(consumer: &Addr<Consumer>) {
    consumer.send(Stop::within(PATIENCE)).await.unwrap().unwrap();
}

pub async fn get(site: &Site, path: &str) -> Value {
    site.http.get(&format!("{SAGA}{path}")).await.json(200).await
}

pub fn each<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[actix::test]
async fn a_key_shows_its_state_timers_records_letters_and_what_holds_it_up() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 1, b"ada", &["a", "in:9000000", "in:8000000", "bad"]).await;
    send(&site, "t", 1, b"xada", &["x", "in:7000000", "bad"]).await;
    settle(&site).await;
    send(&site, "paid", 1, b"ada", &["b"]).await;
    settle(&site).await;
    assert_eq!(get(&site, "/state/key?key=ada").await["holdups"], json!([]));
    stop(&saga).await;
    send(&site, "paid", 1, b"ada", &["c"]).await;

    let page = site.http.get("/topics/paid/groups/saga/state/key?key=ada").await.json(200).await;
    assert_eq!((&page["topic"], &page["state_topic"]), (&json!("t"), &json!("open")));
    assert_eq!(each(&page["held"], "partition"), [1]);
    assert_eq!(page["held"][0]["state"]["value"], r#""ab""#);
    assert_eq!(each(&page["held"][0]["timers"], "name"), ["in:8000000", "in:9000000"]);
    let [orders, payments] = [0, 1].map(|nth| &page["inputs"][nth]);
    assert_eq!(each(&orders["records"], "offset"), [3, 2, 1, 0]);
    assert_eq!(each(&orders["records"], "dead_letter")[..2], [&json!(true), &Value::Null]);
    assert_eq!(each(&orders["dead_letters"], "origin"), ["p1:3"]);
    assert_eq!(each(&payments["records"], "committed"), [false, true]);
    assert_eq!(each(&page["holdups"], "state"), ["no consumer", "no consumer"]);
}

#[actix::test]
async fn a_key_is_found_in_any_partition_and_with_any_bytes() {
    let site = Site::start().await;
    start_saga(&site, "open").await;
    send(&site, "t", 0, b"\xff\0", &["a"]).await;
    send(&site, "paid", 1, b"\xff\0", &["b"]).await;
    send(&site, "t", 0, b"gone", &["a", "end"]).await;
    settle(&site).await;
    for query in ["key=%FF%00", "key_base64=%2FwA%3D"] {
        let page = get(&site, &format!("/state/key?{query}")).await;
        assert_eq!(each(&page["held"], "partition"), [0, 1]);
    }
    let page = get(&site, "/state/key?key=gone").await;
    assert_eq!(
        (&page["held"], each(&page["inputs"][0]["records"], "offset").len()),
        (&json!([]), 2)
    );
}

#[actix::test]
async fn what_is_unknown_is_said_to_be_and_nothing_is_made() {
    let site = Site::start().await;
    start_saga(&site, "open").await;
    site.http.send("PUT /topics/t/groups/plain", "").await.text(201).await;
    let made = async || {
        let groups = site.http.get("/groups").await.json(200).await;
        (
            site.broker.send(ListTopics).await.unwrap().unwrap(),
            groups["groups"].as_array().unwrap().len(),
        )
    };
    let before = made().await;
    for (path, status, words) in [
        ("/topics/t/groups/saga/state/key?key=eve", 404, r#"key "eve" is unknown"#),
        ("/topics/t/groups/saga/state/key", 400, "give either"),
        ("/topics/t/groups/saga/state/key?key_base64=*", 400, "not base64"),
        ("/topics/t/groups/nobody/state", 404, "nobody"),
        ("/topics/nowhere/groups/saga/reset", 404, "nowhere"),
        ("/topics/t/groups/plain/state/key?key=eve", 404, "keeps no state"),
        ("/transactions?topic=nowhere", 404, "nowhere"),
    ] {
        site.http.get(path).await.assert_refused(status, words).await;
    }
    let lines = site.http.get(&format!("{SAGA}/state/key?key=eve&progress")).await.text(200).await;
    let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert_eq!(last["status"], 404);
    assert_eq!(made().await, before);
}

#[actix::test]
async fn figures_counted_from_the_topics_are_those_that_the_consumer_has() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["a", "longer", "in:9000000", "in:9000000", "in:0"]).await;
    send(&site, "t", 0, b"only a timer", &["a", "in:8000000", "end"]).await;
    send(&site, "t", 1, b"gone", &["a", "end"]).await;
    in_time(async { while get(&site, "/state").await["timers"] != 2 {} }).await;
    settle(&site).await;
    let mut held = get(&site, "/state").await;
    assert_eq!(each(&held["partitions"], "keys"), [1, 0]);
    assert_eq!(held["inputs"], json!(["t", "paid"]));
    let metrics = site.http.get("/metrics").await.text(200).await;
    assert!(
        metrics.contains("partix_state_timers{topic=\"t\",group=\"saga\",partition=\"0\"} 2\n")
    );

    stop(&saga).await;
    (0..2).for_each(|nth| held["partitions"][nth]["owner"] = Value::Null);
    assert_eq!(get(&site, "/state").await, held);
}

#[actix::test]
async fn a_commit_tells_of_the_next_timer_that_has_not_fired() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["in:9000000", "in:8000000", "in:50"]).await;
    send(&site, "t", 1, b"eve", &["in:50"]).await;
    settle(&site).await;
    in_time(async { while get(&site, "/state").await["timers"] != 2 {} }).await;
    stop(&saga).await;
    let due = &get(&site, "/state/key?key=ada").await["held"][0]["timers"][0]["due"];
    let page = site.http.get("/overview/t/saga").await.json(200).await;
    assert!(due.is_u64());
    assert_eq!(each(&page["keyed"]["partitions"], "next_timer"), [due, &Value::Null]);
}

#[actix::test]
async fn a_commit_tells_of_no_timer_that_a_later_record_has_set() {
    let site = Site::start().await;
    for key in ["first", "stuck", "timer"] {
        send(&site, "t", 0, key.as_bytes(), &[key]).await;
    }
    let is_set = Notify::new();
    let handler = async move |order: &mut Keyed<String>, _: Event<String>| {
        match order.key() {
            b"first" => is_set.notified().await,
            b"stuck" => pending().await,
            _ => {
                order.set_timer("late", order.time() + Duration::from_secs(9_000));
                is_set.notify_one();
            }
        }
        Ok(())
    };
    let saga = Consumer::builder(&site.broker, Topic::<String>::json("t", 2), "saga");
    let saga = saga.concurrency(3).start_stateful(&Topic::json("open", 2), handler).await.unwrap();
    in_time(async { while get(&site, "").await["offsets"][0]["committed"] != 1 {} }).await;
    saga.send(Stop::within(Duration::ZERO)).await.unwrap().unwrap_err();
    assert_eq!(get(&site, "/state").await["timers"], 0);
    let page = site.http.get("/overview/t/saga").await.json(200).await;
    assert_eq!(each(&page["keyed"]["partitions"], "next_timer"), [&Value::Null; 2]);
}

#[actix::test]
async fn timers_that_nobody_fires_are_overdue() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["in:60000", "in:120000", "in:9000000"]).await;
    settle(&site).await;
    saga.send(Pause).await.unwrap().unwrap();
    assert_eq!(get(&site, "/state").await["overdue_timers"], 0);
    for overdue in [1, 2] {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(61)).await;
        let here = saga.send(partix::DescribeConsumer).await.unwrap().unwrap();
        assert_eq!(here.partitions[0].state.unwrap().overdue_timers, overdue);
        tokio::time::resume();
    }
}

#[actix::test]
async fn the_state_topic_is_the_one_that_the_commits_go_with() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["a"]).await;
    settle(&site).await;
    stop(&saga).await;
    let mistaken = start_saga(&site, "a-typo").await;
    assert!(in_time(mistaken.send(partix::WhenEnded)).await.unwrap().is_err());
    assert_eq!(get(&site, "/state").await["state_topic"], "open");
}

#[actix::test]
async fn the_state_and_timers_of_a_changing_key_are_of_one_commit() {
    let site = Site::start().await;
    start_saga(&site, "open").await;
    let mut timers = 0;
    let mut change = async || {
        timers += 1;
        let values = ["a".into(), format!("in:{}", 9_000_000 + timers)];
        let records =
            values.map(|it| NewRecord::new(json!(it).to_string()).key("ada").partition(0));
        site.broker.send(PublishBatch::new("t", records)).await.unwrap().unwrap();
        settle(&site).await;
    };
    change().await;
    for _ in 0..30 {
        let changes = async {
            for _ in 0..9 {
                change().await;
            }
        };
        let (page, ()) = tokio::join!(get(&site, "/state/key?key=ada"), changes);
        let held = &page["held"][0];
        let added = held["state"]["value"].as_str().unwrap().matches('a').count();
        let set = held["timers"].as_array().unwrap().len();
        // The two records may also be committed one by one. Fewer changes than tries always settle.
        assert!([set, set + 1].contains(&added), "{added} changes of state, and {set} timers");
        assert_eq!(page["incomplete"], Value::Null);
    }
}

#[actix::test]
async fn a_key_that_is_too_long_for_a_url_goes_in_a_body_even_in_a_read_only_scope() {
    let site = Site::with(Access::loopback().read_only(), |web| web).await;
    start_saga(&site, "open").await;
    let key = "k".repeat(64 << 10);
    send(&site, "t", 0, key.as_bytes(), &["a", "in:9000000"]).await;
    send(&site, "t", 0, b"\xff\0", &["b"]).await;
    settle(&site).await;
    let look_up = async |body: Value| {
        site.http.send(&format!("POST {SAGA}/state/key"), body.to_string()).await
    };
    let page = look_up(json!({ "key": key })).await.json(200).await;
    assert_eq!(page["held"][0]["state"]["value"], r#""a""#);
    assert_eq!(each(&page["held"][0]["timers"], "name"), ["in:9000000"]);
    let page = look_up(json!({ "key_base64": "/wA=" })).await.json(200).await;
    assert_eq!(page["held"][0]["state"]["value"], r#""b""#);
    look_up(json!({ "key": key + "x" }))
        .await
        .assert_refused(404, "(65537 bytes) is unknown")
        .await;
    let both = json!({ "key": "a", "key_base64": "YQ==" });
    for body in [json!({ "name": "ada" }), json!({}), json!("key"), both] {
        look_up(body).await.assert_refused(400, "key_base64").await;
    }
    let foreign = site.http.with("origin", "http://other.example");
    let reply = foreign.send(&format!("POST {SAGA}/state/key"), r#"{"key": "ada"}"#).await;
    reply.assert_refused(403, "another origin").await;
}
