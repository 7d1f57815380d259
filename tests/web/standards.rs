//! What HTTP's standards ask for, the types of JSON lines, and the totals for bodies and replies.

use partix::{Access, PublishBatch};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::common::in_time;
use crate::fixture::Site;

#[actix::test]
async fn a_405_lists_the_methods_and_head_is_a_get_with_no_body() {
    let site = Site::start().await;
    let refused = site.http.send("PATCH /topics/t", "").await;
    assert!(refused.status == 405 && refused.head.contains("allow: PUT, GET, HEAD, DELETE\r\n"));
    for path in ["/topics", "/topics/t/events", "/metrics", "/health"] {
        assert_eq!(site.http.send(&format!("HEAD {path}"), "").await.text(200).await, "");
    }
}

#[actix::test]
async fn a_401_names_its_realm() {
    let site = Site::with(Access::token("secret").unwrap(), |web| web).await;
    assert!(site.http.get("/topics").await.head.contains("Bearer realm=\"partix\"\r\n"));
}

#[actix::test]
async fn an_event_source_that_finds_no_place_is_told_to_come_back() {
    let site = Site::with(Access::loopback(), |web| web.streams(0)).await;
    let events = site.http.with("accept", "text/event-stream").get("/topics/t/events").await;
    assert!(events.text(200).await.starts_with("retry: 1000\nevent: busy\n"));
}

#[actix::test]
async fn each_name_for_json_lines_is_split_and_a_pretty_body_is_explained() {
    let site = Site::start().await;
    let publish = async |kind, body| {
        site.http.with("content-type", kind).send("POST /topics/t/records", body).await
    };
    for kind in
        ["application/jsonl", "application/ndjson", "Application/X-JSONLines; charset=utf-8"]
    {
        assert_eq!(
            publish(kind, "1\n2\n").await.json(201).await["ids"].as_array().unwrap().len(),
            2
        );
    }
    for pretty in ["{\n  \"a\": 1\n}\n", "[\n  1,\n  2\n]"] {
        publish("application/jsonl", pretty).await.assert_refused(400, "pretty-printed").await;
    }
    assert!(!publish("application/jsonl", "1\n{\n").await.text(400).await.contains("pretty"));
}

#[actix::test]
async fn unfinished_bodies_have_a_total_beyond_which_only_small_ones_get_in() {
    let site = Site::start().await;
    let head =
        format!("POST /partix/topics/t/records HTTP/1.0\r\ncontent-length: {}\r\n\r\n", 4 << 20);
    let (almost_all, mut unfinished) =
        ([head.as_bytes(), &vec![0; (4 << 20) - 1]].concat(), Vec::new());
    let publish = async |size| site.http.send("POST /topics/t/records", vec![0; size]).await;
    // Nothing says when the server has read a body, and it refuses one that meets the probe.
    let refusal = in_time(async {
        loop {
            let mut stream = TcpStream::connect(&site.http.address).await.unwrap();
            let _ = stream.write_all(&almost_all).await;
            unfinished.push(stream);
            let reply = publish(300_000).await;
            if reply.status != 201 {
                break reply.json(503).await;
            }
        }
    });
    assert_eq!(refusal.await["no_effect"], true);
    assert!(unfinished.len() >= 16, "it refused after {}", unfinished.len());
    publish(1_000).await.text(201).await;
    drop(unfinished);
    in_time(async { while publish(300_000).await.status != 201 {} }).await;
}

#[actix::test]
async fn unread_replies_have_a_total() {
    let site = Site::start().await;
    // Each of these bytes takes six in JSON, so a page is more than a socket's buffers hold.
    let batch = PublishBatch::new("t", vec![vec![1; 1 << 20]; 4]).partition(0);
    site.broker.send(batch).await.unwrap().unwrap();
    let page = async || site.http.get("/topics/t/partitions/0/records").await;
    let unread = [page().await, page().await];
    assert_eq!(unread.each_ref().map(|it| it.status), [200; 2]);
    page().await.assert_refused(503, "not yet read").await;
    site.http.get("/topics").await.text(200).await;
}
