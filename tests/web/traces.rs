//! The `traceparent` and `tracestate` headers of a publish.

use partix::Fetch;

use crate::common::text;
use crate::fixture::Site;

const TRACE: &str = "00-11111111111111111111111111111111-00000000000000a1-01";

#[actix::test]
async fn every_record_of_a_request_gets_its_trace_unless_that_is_malformed_or_ambiguous() {
    let Site { http, broker, .. } = Site::start().await;
    let traced = http.with("traceparent", TRACE);
    for client in [
        traced.clone(),
        traced.with("Content-Type", "application/x-ndjson"),
        http.with("traceparent", &TRACE.replace("a1", "00")),
        traced.with("Traceparent", TRACE),
    ] {
        client.send("POST /topics/t/records?partition=0", "1\n2\n").await.json(201).await;
    }
    let records = broker.send(Fetch::new("t", 0, 0, 10)).await.unwrap().unwrap();
    let traces = records.iter().map(|it| it.header("traceparent").map(text).unwrap_or_default());
    assert_eq!(Vec::from_iter(traces), [TRACE, TRACE, TRACE, "", ""]);
}

#[actix::test]
async fn its_states_are_joined_and_go_only_with_its_parent() {
    let Site { http, broker, .. } = Site::start().await;
    let traced = http.with("traceparent", TRACE).with("tracestate", "a=1 , b=2");
    for client in [
        traced.with("Tracestate", "c=3"),
        traced.with("Tracestate", "malformed"),
        http.with("tracestate", "a=1"),
    ] {
        client.send("POST /topics/t/records?partition=0", "v").await.json(201).await;
    }
    let own = serde_json::json!([{ "name": "traceparent", "value": TRACE.replace('1', "2") }]);
    let batch = serde_json::json!({ "records": [
        { "partition": 0, "value": "v" },
        { "partition": 0, "value": "v", "headers": own },
    ] });
    traced.send("POST /topics/t/batch", batch.to_string()).await.json(201).await;

    let records = broker.send(Fetch::new("t", 0, 0, 10)).await.unwrap().unwrap();
    let states = records.iter().map(|it| it.header("tracestate").map(text).unwrap_or_default());
    assert_eq!(Vec::from_iter(states), ["a=1,b=2,c=3", "", "", "a=1,b=2", ""]);
}

#[actix::test]
async fn the_copies_of_a_state_take_no_more_than_a_body_may() {
    let Site { http, broker, .. } = Site::start().await;
    let state = format!("long={},short=1", "v".repeat(256));
    let traced = http.with("traceparent", TRACE).with("tracestate", &state);
    let lines = traced.with("Content-Type", "application/x-ndjson");
    lines.send("POST /topics/t/records?partition=0", "1\n".repeat(20_000)).await.json(201).await;
    let records = broker.send(Fetch::new("t", 0, 0, 1)).await.unwrap().unwrap();
    assert_eq!(records.iter().next().unwrap().header("tracestate"), Some(&b"short=1"[..]));
}
