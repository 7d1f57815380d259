//! The `Idempotency-Key` header.

use serde_json::json;

use crate::fixture::Site;

const PUBLISH: &str = "POST /topics/t/records";

#[actix::test]
async fn a_request_that_is_sent_again_gets_the_same_ids_with_or_without_quotes() {
    let Site { http, .. } = Site::start().await;
    let send =
        async |key| http.with("Idempotency-Key", key).send(PUBLISH, "v").await.json(201).await;
    assert_eq!(send("req-7").await, send("\"req-7\"").await);

    let lines = http.with("Idempotency-Key", "req-8").with("Content-Type", "application/x-ndjson");
    let ids = lines.send(&format!("{PUBLISH}?partition=0&key=k"), "1\n1\n").await.json(201).await;
    assert_ne!(ids["ids"][0], ids["ids"][1]);
    let again =
        lines.send(&format!("{PUBLISH}?partition=0&key=k"), "1\r\n\r\n1").await.json(201).await;
    assert_eq!(again, json!({ "ids": ids["ids"] }));
    assert!(http.get("/metrics").await.text(200).await.contains("\npartix_repeats_total 3\n"));
}

#[actix::test]
async fn an_empty_oversized_or_second_key_is_refused() {
    let Site { http, .. } = Site::start().await;
    for key in ["", "\"\"", &"k".repeat(256)] {
        http.with("Idempotency-Key", key)
            .send(PUBLISH, "v")
            .await
            .assert_refused(400, "from 1 to 255")
            .await;
    }
    let twice = http.with("Idempotency-Key", "a").with("idempotency-key", "b");
    twice.send(PUBLISH, "v").await.assert_refused(400, "more than one").await;
}
