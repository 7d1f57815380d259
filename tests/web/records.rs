//! Topics, publishing and reading.

use std::time::{Duration, UNIX_EPOCH};

use partix::{Access, CreateTopic, Publish};
use serde_json::{Value, json};

use crate::fixture::Site;

const NDJSON: &str = "application/x-ndjson; charset=utf-8";

async fn values(site: &Site, partition: u32) -> Vec<Value> {
    let page =
        site.http.get(&format!("/topics/t/partitions/{partition}/records")).await.json(200).await;
    page["records"].as_array().unwrap().iter().map(|record| record["value"].clone()).collect()
}

#[actix::test]
async fn a_topic_is_created_found_alike_or_unlike_and_deleted() {
    let Site { http, .. } = Site::start().await;
    http.send("PUT /topics/a", r#"{"partitions": 3}"#).await.json(201).await;
    http.send("PUT /topics/a", r#"{"partitions": 3}"#).await.json(200).await;
    http.send("PUT /topics/a", r#"{"partitions": 4}"#)
        .await
        .assert_refused(409, "3 partitions")
        .await;
    assert_eq!(http.get("/topics").await.json(200).await, json!({ "topics": ["a", "t"] }));
    assert_eq!(http.get("/topics/a").await.json(200).await["partitions"], 3);
    http.send("DELETE /topics/a", "").await.text(204).await;
    http.get("/topics/a").await.assert_refused(404, "does not exist").await;
}

#[actix::test]
async fn percent_encoded_names_are_decoded_exactly_once() {
    let Site { http, .. } = Site::start().await;
    for (encoded, name) in [("caf%C3%A9%20a%2Fb", "café a/b"), ("%252F+%2B%3F", "%2F++?")] {
        let topic = format!("/topics/{encoded}");
        let created =
            http.send(&format!("PUT {topic}"), r#"{"partitions":1}"#).await.json(201).await;
        assert_eq!(created["name"], name);
        http.send(&format!("PUT {topic}/groups/{encoded}"), "").await.text(201).await;
        http.send(&format!("POST {topic}/records"), "x").await.json(201).await;
        let group = http.get(&format!("{topic}/groups/{encoded}")).await.json(200).await;
        assert_eq!((&group["group"], &group["lag"]), (&json!(name), &json!(1)));
    }
}

#[actix::test]
async fn a_record_comes_back_as_text_base64_or_null() {
    let Site { http, broker, .. } = Site::start().await;
    let id = http.send("POST /topics/t/records?key=%FF&partition=1", b"\xfe").await.json(201).await;
    assert_eq!(id, json!({ "id": "p1:0", "partition": 1, "offset": 0 }));
    http.send("POST /topics/t/records?key=&partition=1", "é").await.json(201).await;
    let tombstone =
        Publish::tombstone("t", "gone").header("a", "1").header("a", b"\xff").partition(1);
    broker.send(tombstone.timestamp(UNIX_EPOCH + Duration::from_secs(2))).await.unwrap().unwrap();

    let page = http.get("/topics/t/partitions/1/records?offset=0").await.json(200).await;
    let records = &page["records"];
    assert_eq!([&records[0]["key_base64"], &records[0]["value_base64"]], ["/w==", "/g=="]);
    assert_eq!([&records[1]["key"], &records[1]["value"]], ["", "é"]);
    let headers = json!([{ "name": "a", "value": "1" }, { "name": "a", "value_base64": "/w==" }]);
    let last =
        json!({ "offset": 2, "timestamp": 2000, "key": "gone", "value": null, "headers": headers });
    assert_eq!((&records[2], &page["next"]), (&last, &json!(3)));
}

#[actix::test]
async fn untidy_ndjson_gives_the_same_records_as_clean() {
    let site = Site::start().await;
    let http = site.http.with("content-type", NDJSON);
    let clean = http.send("POST /topics/t/records?partition=0", "{\"a\": 1.0}\n [2] \n").await;
    assert_eq!(clean.json(201).await, json!({ "ids": ["p0:0", "p0:1"] }));
    let untidy = "\u{feff}{\"a\": 1.0}\r\n\r\n \t\n [2] ";
    http.send("POST /topics/t/records?partition=1", untidy).await.json(201).await;
    assert_eq!(values(&site, 0).await, ["{\"a\": 1.0}", " [2] "]);
    assert_eq!(values(&site, 1).await, values(&site, 0).await);
    assert_eq!(
        http.send("POST /topics/t/records", "\n").await.json(201).await,
        json!({ "ids": [] })
    );
}

#[actix::test]
async fn a_bad_ndjson_line_is_named_and_nothing_is_published() {
    let site = Site::start().await;
    let http = site.http.with("content-type", NDJSON);
    let long = format!("1\n\"{}\"", "x".repeat(1 << 20));
    let (deep, many) = (format!("1\n{}", "[".repeat(500_000)), "1\n".repeat(100_001));
    let cases: [(&[u8], _, _); 7] = [
        (b"1\n\n{\"a\":\n2", 400, "line 3 is not JSON"),
        (b"1 2", 400, "line 1 is not JSON"),
        (b"1\n\"\xff\"", 400, "line 2 is not UTF-8"),
        (b"\xff\xfe1\0", 400, "UTF-16"),
        (deep.as_bytes(), 400, "line 2"),
        (long.as_bytes(), 413, "line 2"),
        (many.as_bytes(), 413, "100000 records"),
    ];
    for (body, status, words) in cases {
        http.send("POST /topics/t/records?partition=0", body)
            .await
            .assert_refused(status, words)
            .await;
    }
    assert!(values(&site, 0).await.is_empty());
}

#[actix::test]
async fn bad_requests_get_a_status_and_a_reason() {
    let Site { http, .. } = Site::start().await;
    let cases = [
        ("PUT /topics/a", "", 400, "invalid JSON"),
        ("PUT /topics/a", r#"{"partitions": 0}"#, 400, "from 1 to 100"),
        ("PUT /topics/a", r#"{"partitions": -1}"#, 400, "-1"),
        ("PUT /topics/a%0Ab", r#"{"partitions": 1}"#, 400, "control character"),
        ("PUT /topics/%FF", r#"{"partitions": 1}"#, 400, "not UTF-8"),
        ("POST /topics/none/records", "x", 404, "does not exist"),
        ("POST /topics/t/records?partition=2", "x", 404, "no partition 2"),
        ("POST /topics/t/records?partiton=1", "x", 400, "unknown parameter"),
        ("POST /topics/t/records?key=a&key=b", "x", 400, "twice"),
        ("GET /topics/t/partitions/x/records", "", 400, "whole number"),
        ("GET /topics/t/partitions/0/records?offset=18446744073709551615", "", 400, "past the end"),
        ("GET /topics/t/partitions/0/records?max=0", "", 400, "max is 0"),
        ("GET /topics/t/partitions/0/records?wait_ms=30001", "", 400, "0 to 30000"),
        ("GET /topics/t/events?from=soon", "", 400, "not a position"),
        ("GET /topics/t/events?last_event_id=7", "", 400, "event id"),
        ("GET /topics/none/events", "", 404, "does not exist"),
        ("GET /topics/t/groups/none", "", 404, "no group"),
        ("GET /topics/none/groups/g/dead-letters", "", 404, "\"none\""),
        ("POST /topics/t/groups/g/poll", "", 400, "partition"),
        ("POST /topics/t/groups/g/seek", r#"{"to": -1}"#, 400, "not a position"),
        ("POST /topics/t/groups/g/redrive", "", 409, "no running consumer"),
        ("POST /topics", "", 405, "method"),
        ("GET /nowhere", "", 404, "no such route"),
    ];
    for (request, body, status, words) in cases {
        http.send(request, body).await.assert_refused(status, words).await;
    }
    let compressed = http.with("content-encoding", "gzip");
    compressed.send("POST /topics/t/records", "x").await.assert_refused(415, "compressed").await;
}

#[actix::test]
async fn what_is_too_large_gets_413_without_being_waited_for() {
    let site = Site::with(Access::loopback(), |web| web.body_bytes(2 << 20)).await;
    let promised = site.http.with("content-length", "2097153");
    promised.send("POST /topics/t/records", "").await.assert_refused(413, "2097152").await;
    let value = vec![b'x'; (1 << 20) + 1];
    site.http.send("POST /topics/t/records", value).await.assert_refused(413, "1048576").await;
}

#[actix::test]
async fn a_full_topic_gets_503_with_retry_after() {
    let site = Site::start().await;
    site.create(CreateTopic::new("small", 1).budget(100_000)).await;
    let publish = |bytes| site.http.send("POST /topics/small/records", vec![0; bytes]);
    publish(200_000).await.assert_refused(413, "budget").await;
    publish(60_000).await.json(201).await;
    let refusal = publish(60_000).await;
    assert!(refusal.head.contains("retry-after: 1"));
    refusal.assert_refused(503, "filled its budget").await;
}

#[actix::test]
async fn a_page_ends_at_its_size_limit_and_says_where_to_go_on() {
    let site = Site::start().await;
    for _ in 0..5 {
        site.publish(0, &"x".repeat(1 << 20)).await;
    }
    let page = site.http.get("/topics/t/partitions/0/records").await.json(200).await;
    assert_eq!((page["records"].as_array().unwrap().len(), &page["next"]), (4, &json!(4)));
}

#[actix::test]
async fn a_waiting_read_is_answered_by_the_next_record() {
    let site = Site::start().await;
    let read = site.http.get("/topics/t/partitions/0/records?offset=0&wait_ms=30000");
    let (reply, ()) = tokio::join!(read, async {
        site.until_streams(1).await;
        site.publish(0, "late").await;
    });
    assert_eq!(reply.json(200).await["records"][0]["value"], "late");
}

#[actix::test]
async fn json_of_any_depth_is_taken_as_a_line_and_refused_as_a_record() {
    let Site { http, .. } = Site::start().await;
    let deep = format!("{}1{}", r#"{"a":["#.repeat(100_000), "]}".repeat(100_000));
    let lines = http.with("Content-Type", NDJSON);
    lines.send("POST /topics/t/records", deep.clone()).await.json(201).await;
    let cut_short = lines.send("POST /topics/t/records", deep[..500_000].to_owned()).await;
    cut_short.assert_refused(400, "line 1 is not JSON").await;
    for field in ["value", "headers", "offset"] {
        let body = format!(r#"{{"records": [{{"{field}": {deep}}}]}}"#);
        http.send("POST /topics/t/batch", body).await.assert_refused(400, "record 1").await;
    }
}
