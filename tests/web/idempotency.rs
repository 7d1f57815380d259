//! The `Idempotency-Key` header.

use serde_json::json;

use crate::fixture::Site;

const PUBLISH: &str = "POST /topics/t/records";

#[actix::test]
async fn a_request_that_is_sent_again_gets_the_same_ids_with_or_without_quotes() {
    let Site { http, .. } = Site::start().await;
    let send =
        async |key| http.with("Idempotency-Key", key).send(PUBLISH, "v").await.json(201).await;
    let mut first = send("req-7").await;
    assert_eq!(first.get("repeat"), None);
    first["repeat"] = true.into();
    assert_eq!(send("\"req-7\"").await, first);

    let lines = http.with("Idempotency-Key", "req-8").with("Content-Type", "application/x-ndjson");
    let ids = lines.send(&format!("{PUBLISH}?partition=0&key=k"), "1\n1\n").await.json(201).await;
    assert_ne!(ids["ids"][0], ids["ids"][1]);
    let again =
        lines.send(&format!("{PUBLISH}?partition=0&key=k"), "1\r\n\r\n1").await.json(201).await;
    assert_eq!(again, json!({ "ids": ids["ids"], "repeats": [0, 1] }));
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

#[actix::test]
async fn another_request_under_a_used_key_gets_422_on_every_route() {
    let Site { http, .. } = Site::start().await;
    let once = http.with("Idempotency-Key", "req-7");
    once.send(&format!("{PUBLISH}?key=ada"), "950").await.json(201).await;
    for (key, value) in [("ada", "5"), ("eve", "5"), ("bo", "950")] {
        let refused = once.send(&format!("{PUBLISH}?key={key}"), value).await;
        refused.assert_refused(422, "\"req-7\" was used").await;
    }

    let lines = once.with("Content-Type", "application/x-ndjson");
    lines.send(PUBLISH, "1\n2\n").await.json(201).await;
    lines.send(PUBLISH, "1\n3\n4\n").await.assert_refused(422, "\"req-7/2\" was used").await;
    assert_eq!(lines.send(PUBLISH, "1\n2\n5\n").await.json(201).await["repeats"], json!([0, 1]));

    let header = json!({ "name": "partix.idempotency-key", "value": "req-7" });
    for key in ["ada", "eve", "bo"] {
        let batch = json!({ "records": [{ "key": key, "value": "5", "headers": [header] }] });
        let refused = http.send("POST /topics/t/batch", batch.to_string()).await;
        refused.assert_refused(422, "\"req-7\" was used").await;
    }
}
