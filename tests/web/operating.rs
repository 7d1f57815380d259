//! The routes for an operator: batches, search, previews, chosen letters and topic settings.

use partix::{CaughtUp, Consumer, CreateTopic, DeleteTopic, Delivery, Nack};
use serde_json::{Value, json};

use crate::fixture::Site;

async fn post(site: &Site, path: &str, body: Value) -> crate::client::Reply {
    site.http.send(&format!("POST /topics/t/{path}"), body.to_string()).await
}

#[actix::test]
async fn a_batch_takes_records_as_a_read_gives_them_and_names_a_bad_one() {
    let site = Site::start().await;
    let headers = json!([{ "name": "a", "value": null }, { "name": "a", "value_base64": "/w==" }]);
    let records = json!([
        { "partition": 1, "offset": 1, "timestamp": 8, "key": "", "value": null, "headers": [] },
        { "partition": 0, "offset": 0, "timestamp": 7, "key_base64": "/g==", "value": "v", "headers": headers },
        { "partition": 1, "offset": 0, "timestamp": 6, "key": null, "value_base64": "/w==", "headers": [] },
    ]);
    let oldest_first = Vec::from_iter(records.as_array().unwrap().iter().rev());
    let stored = post(&site, "batch", json!({ "records": oldest_first })).await.json(201).await;
    assert_eq!(stored["ids"], json!(["p1:0", "p0:0", "p1:1"]));

    for (bad, status, words) in [
        (json!({ "key": "k" }), 400, "record 2: give `value`"),
        (json!({ "value": 7 }), 400, "record 2: invalid JSON"),
        (json!({ "value_base64": "?" }), 400, "record 2: the value is not base64"),
        (json!({ "value": "", "timestamp": -1 }), 400, "record 2: invalid timestamp"),
        (json!({ "value": "", "key": "k".repeat(2 << 20) }), 413, "record 2: the key's size"),
    ] {
        let batch = json!({ "records": [{ "value": "fine" }, bad] });
        post(&site, "batch", batch).await.assert_refused(status, words).await;
    }
    assert_eq!(site.http.get("/topics/t/search").await.json(200).await["records"], records);
}

#[actix::test]
async fn a_search_goes_on_from_its_cursor_until_the_topic_is_replaced() {
    let site = Site::start().await;
    for value in ["tea", "toast", "more tea"] {
        site.publish(0, value).await;
    }
    let first = site.http.get("/topics/t/search?text=tea&max=1").await.json(200).await;
    let next = format!("/topics/t/search?text=tea&cursor={}", first["cursor"].as_str().unwrap());
    let second = site.http.get(&next).await.json(200).await;
    assert_eq!(
        [&first["records"][0]["value"], &second["records"][0]["value"]],
        ["more tea", "tea"]
    );
    assert_eq!(second["cursor"], Value::Null);
    let since = format!("/topics/t/search?text=tea&since={}:1,0", first["log"].as_str().unwrap());
    let newer = site.http.get(&since).await.json(200).await;
    assert_eq!((&newer["records"], &newer["searched"]), (&first["records"], &json!(2)));

    site.broker.send(DeleteTopic::new("t")).await.unwrap().unwrap();
    site.create(CreateTopic::new("t", 2)).await;
    site.http.get(&next).await.assert_refused(409, "made again").await;
    site.http.get(&since).await.assert_refused(409, "made again").await;
    site.http.get("/topics/t/search?cursor=x").await.assert_refused(400, "cursor").await;
}

#[actix::test]
async fn a_previewed_seek_is_exact_and_revives_no_group() {
    let site = Site::start().await;
    let preview = async |to: &str| site.http.get(&format!("/topics/t/groups/g/seek?to={to}")).await;
    preview("latest").await.assert_refused(404, "no group").await;
    site.http.send("PUT /topics/t/groups/g", "").await.text(201).await;
    post(
        &site,
        "batch",
        json!({ "records": [{ "value": "old", "timestamp": 1, "partition": 0 }] }),
    )
    .await
    .text(201)
    .await;
    site.publish(0, "new").await;

    let recent = preview("age:300000").await.json(200).await;
    assert_eq!((&recent["skipped"], &recent["replayed"]), (&json!(1), &json!(0)));
    let done = post(&site, "groups/g/seek", recent.clone()).await.json(200).await;
    assert_eq!(done["partitions"], recent["partitions"]);
    let groups = site.http.get("/groups?group=g").await.json(200).await;
    assert_eq!(groups["groups"][0]["lag"], 1);
    let offsets = site.http.get("/topics/t/offsets?at=age:300000").await.json(200).await;
    assert_eq!(offsets, json!({ "log": recent["log"], "offsets": [1, 0] }));

    let other_log = json!({ "log": "1", "partitions": recent["partitions"] });
    post(&site, "groups/g/seek", other_log).await.assert_refused(409, "made again").await;
    site.http.send("DELETE /topics/t/groups/g", "").await.text(204).await;
    post(&site, "groups/g/seek", recent).await.assert_refused(404, "no group").await;
}

#[actix::test]
async fn letters_are_paged_and_a_body_bounds_a_redrive_or_a_purge() {
    let site = Site::start().await;
    let reject = |_: Delivery| async { Err(Nack::reject("no")) };
    let consumer = Consumer::builder(&site.broker, "t", "g").start(reject).await.unwrap();
    for value in ["a", "b", "c"] {
        site.publish(0, value).await;
    }
    consumer.send(CaughtUp).await.unwrap().unwrap();
    let path = "/topics/t/groups/g/dead-letters";
    let first = site.http.get(&format!("{path}?max=2")).await.json(200).await;
    let next = format!("{path}?cursor={}", first["cursor"].as_str().unwrap());
    assert_eq!(site.http.get(&next).await.json(200).await["dead_letters"][0]["id"], "p0:2");

    let report =
        post(&site, "groups/g/redrive", json!({ "log": first["log"], "through": ["p0:1"] })).await;
    assert_eq!(report.json(200).await, json!({ "redriven": 2, "handled": 0, "failed_again": 2 }));
    let purge =
        async |body: Value| site.http.send(&format!("DELETE {path}"), body.to_string()).await;
    purge(json!({ "log": "1", "only": ["p0:2"] })).await.assert_refused(409, "made again").await;
    purge(json!({ "only": null })).await.assert_refused(400, "invalid JSON").await;
    purge(json!({ "log": first["log"] })).await.assert_refused(400, "`only`").await;
    purge(json!({ "only": ["2"] })).await.assert_refused(400, "p0:12").await;
    assert_eq!(purge(json!({ "only": ["p0:2"] })).await.json(200).await["purged"], 1);
    assert_eq!(site.http.get("/groups").await.json(200).await["groups"][0]["dead_letters"], 2);
}

#[actix::test]
async fn a_put_takes_settings_and_says_which_one_differs() {
    let site = Site::start().await;
    let put = async |body: Value| site.http.send("PUT /topics/s", body.to_string()).await;
    let wanted = json!({ "partitions": 1, "budget": 5_000, "compact": true, "max_age_ms": 60_000 });
    let made = put(wanted.clone()).await.json(201).await;
    for name in ["budget", "compact", "max_age_ms"] {
        assert_eq!(made[name], wanted[name]);
    }
    put(wanted).await.text(200).await;
    put(json!({ "partitions": 1 })).await.text(200).await;
    put(json!({ "partitions": 1, "compact": false }))
        .await
        .assert_refused(409, "compact true, not false")
        .await;
    put(json!({ "partitions": 1, "max_age_ms": 0 })).await.assert_refused(400, "max_age").await;
}

#[actix::test]
async fn a_put_is_refused_if_the_topic_lacks_what_it_asks_for() {
    let site = Site::start().await;
    let put = async |body: Value| site.http.send("PUT /topics/t", body.to_string()).await;
    let compacting = json!({ "cleanup.policy": "compact" });
    for (body, status, words) in [
        (json!({ "partitions": 2, "keep_forever": true }), 409, "keep_forever was asked for"),
        (json!({ "partitions": 2, "kafka_settings": compacting }), 409, "is not compacted"),
        (json!({ "partitions": 2, "kafka_settings": { "retention": "1" } }), 400, "retention"),
    ] {
        put(body).await.assert_refused(status, words).await;
    }
}
