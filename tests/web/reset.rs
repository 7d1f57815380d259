//! Starting a stateful group again.

use partix::{
    Access, Consumer, CreateTopic, DeleteGroup, DeleteTopic, Delivery, Fault, InjectFault,
    ListDeadLetters, Raw, WhenEnded,
};
use serde_json::{Value, json};

use crate::common::in_time;
use crate::fixture::Site;
use crate::keyed::{SAGA, each, get, send, settle, start_saga, start_with_letters, stop};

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
    let fault = InjectFault::commits("paid.saga.dlq", Fault::Fail);
    site.broker.send(fault).await.unwrap().unwrap();
    for status in [503, 204] {
        site.http.send(&format!("POST {SAGA}/reset"), &body).await.text(status).await;
    }
    let letters = site.http.get("/topics/paid/groups/saga/dead-letters").await.json(200).await;
    assert_eq!(letters["dead_letters"], json!([]));
}

#[actix::test]
async fn a_reset_that_fails_at_the_first_inputs_chosen_letters_can_be_previewed_and_finished() {
    let site = Site::start().await;
    site.create(CreateTopic::new("failed", 1)).await;
    let saga = start_with_letters(&site, "open", Some("failed")).await;
    send(&site, "t", 0, b"ada", &["a", "bad"]).await;
    settle(&site).await;
    stop(&saga).await;
    site.broker.send(InjectFault::commits("failed", Fault::Fail)).await.unwrap().unwrap();
    confirm_reset(&site, &get(&site, "/reset").await, 503).await;

    let page = site.http.get("/overview/t/saga").await.json(200).await;
    assert_eq!(page["keyed"]["state_topic"], "open");
    let preview = get(&site, "/reset").await;
    assert_eq!(each(&preview["commits"], "dead_letters"), [1, 0]);
    confirm_reset(&site, &preview, 204).await;
    let list = ListDeadLetters::new("t", "saga").dead_letter_topic("failed");
    assert_eq!(site.broker.send(list).await.unwrap().unwrap().letters.len(), 0);
}

#[actix::test]
async fn a_reset_is_offered_for_the_same_state_after_each_of_its_deletions() {
    let site = Site::start().await;
    let saga = start_saga(&site, "open").await;
    send(&site, "t", 0, b"ada", &["a", "in:9000000"]).await;
    settle(&site).await;
    stop(&saga).await;
    let mistaken = start_saga(&site, "a-typo").await;
    assert!(in_time(mistaken.send(WhenEnded)).await.unwrap().is_err());
    let preview = get(&site, "/reset").await;

    site.broker.send(DeleteTopic::new("open")).await.unwrap().unwrap();
    for input in ["paid", "t"] {
        assert_eq!(get(&site, "/reset").await["log"], preview["log"]);
        site.broker.send(DeleteGroup::new(input, "saga")).await.unwrap().unwrap();
    }
    assert_eq!(site.http.get("/overview/t/saga").await.json(200).await["state_left_in"], "open");
    confirm_reset(&site, &preview, 204).await;
    let timers = format!("/topics/{}", preview["timer_topic"].as_str().unwrap());
    site.http.get(&timers).await.text(404).await;
}
