//! Server-sent events.

use std::time::Duration;

use partix::{Access, CreateTopic, DeleteTopic, Publish};

use crate::client::Reply;
use crate::fixture::Site;

async fn resume(site: &Site, id: &str) -> Reply {
    site.http.with("last-event-id", id).get("/topics/t/events?from=earliest").await
}

#[actix::test]
async fn a_stream_starts_now_or_where_it_is_told_and_a_value_cannot_forge_an_event() {
    let site = Site::start().await;
    site.publish(1, "old").await;
    let mut events = site.http.get("/topics/t/events").await;
    let forgery = "new\r\n\nevent: reset\ndata: {}\n\n";
    site.publish(1, forgery).await;
    let event = events.message().await;
    assert_eq!((&*event.name, &event.data["value"]), ("", &forgery.into()));
    assert_eq!([&event.data["partition"], &event.data["offset"]], [1, 1]);
    for from in ["earliest", "0", "time:0"] {
        let mut events = site.http.get(&format!("/topics/t/events?from={from}")).await;
        assert_eq!(events.message().await.data["value"], "old");
    }
}

#[actix::test]
async fn resuming_after_every_event_misses_and_repeats_nothing() {
    let site = Site::start().await;
    site.publish(0, "before the stream").await;
    let mut id = site.http.get("/topics/t/events").await.event().await.unwrap().id;
    let published: Vec<_> = (10..30).map(|number| number.to_string()).collect();
    for (number, value) in (0..).zip(&published) {
        site.publish(number % 2, value).await;
    }
    let mut seen = Vec::new();
    for _ in &published {
        let event = resume(&site, &id).await.message().await;
        seen.push(event.data["value"].as_str().unwrap().to_owned());
        id = event.id;
    }
    seen.sort();
    assert_eq!(seen, published);
}

#[actix::test]
async fn an_id_from_before_a_restart_gives_a_reset_although_its_offsets_exist() {
    let (before, after) = (Site::start().await, Site::start().await);
    before.publish(0, "lost").await;
    let id = before.http.get("/topics/t/events").await.event().await.unwrap().id;
    after.publish(0, "first").await;
    after.publish(0, "second").await;
    let mut events = resume(&after, &id).await;
    assert_eq!(events.message().await.name, "reset");
    assert_eq!(events.message().await.data["value"], "first");
}

#[actix::test]
async fn deleting_a_topic_ends_its_streams_and_their_ids_give_a_reset_on_its_successor() {
    for partitions in [2, 3] {
        let site = Site::start().await;
        site.publish(0, "a").await;
        site.publish(0, "b").await;
        let mut events = site.http.get("/topics/t/events").await;
        site.broker.send(DeleteTopic::new("t")).await.unwrap().unwrap();
        let end = events.message().await;
        assert_eq!(end.name, "end");
        assert!(events.event().await.is_none());

        site.create(CreateTopic::new("t", partitions)).await;
        site.publish(0, "anew").await;
        let mut events = resume(&site, &end.id).await;
        assert_eq!(events.message().await.name, "reset");
        assert_eq!(events.message().await.data["value"], "anew");
    }
}

#[actix::test]
async fn a_successor_that_has_grown_past_an_id_gives_a_reset_too() {
    let site = Site::start().await;
    site.publish(1, "old").await;
    let mut events = site.http.get("/topics/t/events?from=earliest").await;
    let opening = site.http.get("/topics/t/events").await.event().await.unwrap();
    let ids = [opening.id, events.message().await.id];
    site.broker.send(DeleteTopic::new("t")).await.unwrap().unwrap();
    site.create(CreateTopic::new("t", 2)).await;
    site.publish(1, "first").await;
    site.publish(1, "second").await;
    for id in ids {
        assert_eq!(resume(&site, &id).await.message().await.name, "reset");
    }
}

#[actix::test]
async fn an_id_whose_place_was_evicted_gives_a_gap() {
    let site = Site::start().await;
    site.create(CreateTopic::new("feed", 1).budget(100_000).drop_oldest()).await;
    let publish =
        async || site.http.send("POST /topics/feed/records", vec![0; 60_000]).await.json(201).await;
    publish().await;
    let id = site.http.get("/topics/feed/events").await.event().await.unwrap().id;
    publish().await;
    publish().await;
    let mut events = site.http.get(&format!("/topics/feed/events?last_event_id={id}")).await;
    let gap = events.message().await;
    assert_eq!(
        (&*gap.name, gap.data),
        ("gap", serde_json::json!({ "partition": 0, "from": 1, "to": 2 }))
    );
    assert_eq!(events.message().await.data["offset"], 2);
}

#[actix::test]
async fn a_client_that_does_not_read_holds_up_no_producer_and_is_told_of_the_gap() {
    let site = Site::start().await;
    site.create(CreateTopic::new("feed", 1).budget(1 << 20).drop_oldest()).await;
    let mut events = site.http.get("/topics/feed/events").await;
    // Far more than the topic and the socket's buffers hold together.
    let (count, value) = (1_000, "x".repeat(64 << 10));
    for _ in 0..count {
        site.broker.send(Publish::new("feed", &value)).await.unwrap().unwrap();
    }
    let (mut next, mut gaps) = (0, 0);
    while next < count {
        let event = events.message().await;
        if event.name == "gap" {
            assert_eq!(event.data["from"], next);
            (next, gaps) = (event.data["to"].as_u64().unwrap(), gaps + 1);
        } else {
            assert_eq!(event.data["offset"], next);
            next += 1;
        }
    }
    assert!(gaps > 0);
}

#[actix::test]
async fn heartbeats_find_a_client_that_left_and_free_its_place() {
    let limit = |web: partix::Web| web.streams(1).heartbeat(Duration::from_millis(10));
    let site = Site::with(Access::loopback(), limit).await;
    let mut events = site.http.get("/topics/t/events").await;
    events.event().await.unwrap();
    assert!(events.event().await.unwrap().is_comment);
    for path in ["/topics/t/events", "/topics/t/partitions/0/records?wait_ms=1"] {
        site.http.get(path).await.assert_refused(503, "already 1").await;
    }
    drop(events);
    site.until_streams(0).await;
    assert_eq!(site.http.get("/topics/t/events").await.status, 200);
}
