//! A stateful group's routes: its figures, one key, and starting it again.

use std::time::Duration;

use actix::Addr;
use partix::{
    Access, CaughtUp, Consumer, CreateTopic, DeleteGroup, Delivery, Event, Keyed, ListDeadLetters,
    ListTopics, Nack, Pause, Publish, Raw, Stop, Topic,
};
use serde_json::{Value, json};

use crate::common::{PATIENCE, in_time};
use crate::fixture::Site;

const SAGA: &str = "/topics/t/groups/saga";

/// A record's value is added to its key's state. `in:N` sets a timer for N ms later, `end` removes the
/// state, and `bad` makes a dead letter.
async fn start_saga(site: &Site, state: &str) -> Addr<Consumer> {
    start_with_letters(site, state, None).await
}

async fn start_with_letters(site: &Site, state: &str, letters: Option<&str>) -> Addr<Consumer> {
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

async fn send(site: &Site, topic: &str, partition: u32, key: &[u8], values: &[&str]) {
    for value in values {
        let publish = Publish::new(topic, json!(value).to_string()).key(key).partition(partition);
        site.broker.send(publish).await.unwrap().unwrap();
    }
}

async fn settle(site: &Site) {
    in_time(site.broker.send(CaughtUp)).await.unwrap().unwrap();
}

async fn stop(consumer: &Addr<Consumer>) {
    consumer.send(Stop::within(PATIENCE)).await.unwrap().unwrap();
}

async fn get(site: &Site, path: &str) -> Value {
    site.http.get(&format!("{SAGA}{path}")).await.json(200).await
}

fn each<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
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
async fn a_reset_takes_what_its_preview_shows_once_the_group_is_stopped() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["a", "in:9000000"]).await;
    send(&site, "paid", 0, b"ada", &["bad"]).await;
    settle(&site).await;
    let preview = get(&site, "/reset").await;
    assert_eq!((&preview["keys"], &preview["timers"]), (&json!(1), &json!(1)));
    assert_eq!(preview["members"].as_array().unwrap().len(), 1);
    assert_eq!(each(&preview["commits"], "replayed"), [2, 1]);
    assert_eq!(each(&preview["commits"], "dead_letters"), [0, 1]);

    let reset = async |log: &Value| {
        site.http.send(&format!("POST {SAGA}/reset"), json!({ "log": log }).to_string()).await
    };
    reset(&preview["log"]).await.text(409).await;
    stop(&saga).await;
    reset(&json!("1")).await.assert_refused(409, "previewed").await;
    assert_eq!(get(&site, "/state").await["keys"], 1);
    // As after one that has failed half-way.
    site.broker.send(DeleteGroup::new("t", "saga")).await.unwrap().unwrap();
    reset(&preview["log"]).await.text(204).await;
    assert_eq!(site.http.get("/groups?group=saga").await.json(200).await["groups"], json!([]));

    start_saga(&site, "open").await;
    settle(&site).await;
    let page = get(&site, "/state/key?key=ada").await;
    assert_eq!(page["held"][0]["state"]["value"], r#""a""#);
    assert_eq!(each(&page["inputs"][1]["dead_letters"], "origin"), ["p0:0"]);
}

async fn confirm_reset(site: &Site, preview: &Value, status: u16) {
    let body = json!({ "log": preview["log"] }).to_string();
    site.http.send(&format!("POST {SAGA}/reset"), body).await.text(status).await;
}

#[actix::test]
async fn a_reset_that_is_refused_for_a_member_of_one_input_changes_no_other() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "paid", 0, b"ada", &["a", "bad"]).await;
    settle(&site).await;
    stop(&saga).await;
    let reader = Consumer::builder(&site.broker, "t", "saga");
    reader.start(async |_: Delivery<Raw>| Ok(())).await.unwrap();

    let preview = get(&site, "/reset").await;
    assert_eq!(each(&preview["commits"], "dead_letters"), [0, 1]);
    confirm_reset(&site, &preview, 409).await;
    assert_eq!(get(&site, "/reset").await["commits"], preview["commits"]);
}

#[actix::test]
async fn a_reset_purges_each_inputs_letters_where_its_preview_found_them() {
    let site = Site::start().await;
    site.create(CreateTopic::new("failed", 1)).await;
    for (input, letters) in [("paid", None), ("t", Some("failed"))] {
        let saga = start_with_letters(&site, "open", letters).await;
        send(&site, input, 0, b"ada", &["bad"]).await;
        settle(&site).await;
        stop(&saga).await;
    }
    let preview = get(&site, "/reset").await;
    assert_eq!(each(&preview["commits"], "dead_letters"), [1, 1]);
    confirm_reset(&site, &preview, 204).await;
    for list in [
        ListDeadLetters::new("paid", "saga"),
        ListDeadLetters::new("t", "saga").dead_letter_topic("failed"),
    ] {
        assert_eq!(site.broker.send(list).await.unwrap().unwrap().letters.len(), 0);
    }
}

#[actix::test]
async fn a_read_only_scope_shows_state_and_resets_nothing() {
    let site = Site::with(Access::loopback().read_only(), |web| web).await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["a"]).await;
    settle(&site).await;
    stop(&saga).await;
    let body = json!({ "log": get(&site, "/reset").await["log"] }).to_string();
    site.http.send(&format!("POST {SAGA}/reset"), body).await.text(403).await;
    assert_eq!(get(&site, "/state").await["keys"], 1);
}

#[actix::test]
async fn a_reset_that_fails_at_an_inputs_letters_takes_them_when_it_is_sent_again() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "paid", 0, b"ada", &["bad"]).await;
    settle(&site).await;
    stop(&saga).await;
    let body = json!({ "log": get(&site, "/reset").await["log"] }).to_string();
    let fault = partix::InjectFault::commits("paid.saga.dlq", partix::Fault::Fail);
    site.broker.send(fault).await.unwrap().unwrap();
    for status in [503, 204] {
        site.http.send(&format!("POST {SAGA}/reset"), &body).await.text(status).await;
    }
    let letters = site.http.get("/topics/paid/groups/saga/dead-letters").await.json(200).await;
    assert_eq!(letters["dead_letters"], json!([]));
}
