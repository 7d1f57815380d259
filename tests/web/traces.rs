//! The `traceparent` header of a publish.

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
