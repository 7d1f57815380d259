//! Groups, dead letters and metrics.

use std::future::ready;
use std::time::Duration;

use partix::{Access, CaughtUp, Consumer, ConsumerBuilder, Delivery, Nack};
use serde_json::json;

use crate::common::{Gate, Journal};
use crate::fixture::Site;

/// Makes a dead letter of each of two records, and accepts them redriven once `gate` is open.
async fn bury_two(site: &Site, builder: ConsumerBuilder, gate: Gate) -> Journal<u64> {
    let redriven = Journal::new();
    let journal = redriven.clone();
    let handler = move |delivery: Delivery| {
        let (gate, journal) = (gate.clone(), journal.clone());
        async move {
            if !delivery.is_redriven() {
                return Err(Nack::reject("no stock"));
            }
            gate.passed().await;
            journal.push(delivery.offset());
            Ok(())
        }
    };
    let consumer = builder.start(handler).await.unwrap();
    site.publish(1, "a").await;
    site.publish(1, "b").await;
    consumer.send(CaughtUp).await.unwrap().unwrap();
    redriven
}

#[actix::test]
async fn a_group_polls_commits_and_seeks() {
    let site = Site::start().await;
    for value in ["a", "b", "c"] {
        site.publish(0, value).await;
    }
    let http = &site.http;
    let poll = async || {
        http.send("POST /topics/t/groups/g/poll?partition=0&max=2", "").await.json(200).await
    };
    let lag = async || http.get("/topics/t/groups/g").await.json(200).await["lag"].clone();
    assert_eq!((poll().await["next"].clone(), lag().await), (json!(2), json!(3)));
    http.send("POST /topics/t/groups/g/commit", r#"{"partition":0,"offset":2}"#)
        .await
        .text(204)
        .await;
    assert_eq!(poll().await["records"][0]["value"], "c");
    let seeks = [
        (json!({ "to": "earliest" }), 3, (2, 0)),
        (json!({ "to": 1, "partition": 0 }), 2, (0, 1)),
        (json!({ "to": "time:9223372036854775807" }), 0, (0, 2)),
    ];
    for (seek, expected, (replayed, skipped)) in seeks {
        let done =
            http.send("POST /topics/t/groups/g/seek", seek.to_string()).await.json(200).await;
        assert_eq!((&done["replayed"], &done["skipped"]), (&json!(replayed), &json!(skipped)));
        assert_eq!(lag().await, expected);
    }
    assert_eq!(http.get("/topics/t/groups").await.json(200).await, json!({ "groups": ["g"] }));
    http.send("DELETE /topics/t/groups/g", "").await.text(204).await;
    assert_eq!(http.get("/topics/t/groups").await.json(200).await, json!({ "groups": [] }));
}

#[actix::test]
async fn dead_letters_are_listed_until_they_are_redriven() {
    let (site, gate) = (Site::start().await, Gate::default());
    gate.open();
    bury_two(&site, Consumer::builder(&site.broker, "t", "g"), gate).await;
    let http = &site.http;
    let page = http.get("/topics/t/groups/g/dead-letters?max=1").await.json(200).await;
    let letter = &page["dead_letters"][0];
    assert_eq!([&letter["origin"], &letter["value"], &letter["error"]], ["p1:0", "a", "no stock"]);
    assert_eq!(page["more"], true);
    let commit = http.send("POST /topics/t/groups/g/commit", r#"{"partition":0,"offset":0}"#);
    commit.await.assert_refused(409, "running consumers").await;

    let redriven = http.send("POST /topics/t/groups/g/redrive", "").await.json(200).await;
    assert_eq!(redriven, json!({ "redriven": 2, "handled": 2, "failed_again": 0 }));
    let page = http.get("/topics/t/groups/g/dead-letters").await.json(200).await;
    assert_eq!(page, json!({ "dead_letters": [], "more": false }));
}

#[actix::test]
async fn a_misspelt_group_is_refused_and_not_created() {
    let site = Site::start().await;
    site.http.send("PUT /topics/t/groups/billing", "").await.text(201).await;
    for (request, body, status, words) in [
        ("POST /topics/t/groups/biling/seek", r#"{"to": "earliest"}"#, 404, "no group"),
        ("GET /topics/t/groups/biling/dead-letters", "", 404, "no group"),
        ("DELETE /topics/t/groups/biling/dead-letters", "", 404, "no group"),
        ("POST /topics/t/groups/biling/redrive", "", 409, "no running consumer"),
    ] {
        site.http.send(request, body).await.assert_refused(status, words).await;
    }
    let groups = site.http.get("/topics/t/groups").await.json(200).await;
    assert_eq!(groups, json!({ "groups": ["billing"] }));
    site.http.get("/topics/t/groups/billing/dead-letters").await.json(200).await;
}

#[actix::test]
async fn a_redrive_that_outlasts_the_wait_gets_202_and_goes_on() {
    let site = Site::with(Access::loopback(), |web| web.read_wait(Duration::ZERO)).await;
    let gate = Gate::default();
    let redriven = bury_two(&site, Consumer::builder(&site.broker, "t", "g"), gate.clone()).await;
    site.http.send("POST /topics/t/groups/g/redrive", "").await.json(202).await;
    gate.open();
    assert_eq!(redriven.until_len(2).await, [0, 1]);
}

#[actix::test]
async fn a_purge_says_that_it_has_stopped_a_redrive_that_nobody_waits_for() {
    let site = Site::with(Access::loopback(), |web| web.read_wait(Duration::ZERO)).await;
    let redriven = Journal::new();
    let journal = redriven.clone();
    let handler = move |delivery: Delivery| {
        if !delivery.is_redriven() {
            return ready(Err(Nack::reject("no stock")));
        }
        journal.push(delivery.offset());
        ready(Err(Nack::unavailable("the ledger is locked")))
    };
    let consumer = Consumer::builder(&site.broker, "t", "g").start(handler).await.unwrap();
    site.publish(1, "a").await;
    site.publish(1, "b").await;
    consumer.send(CaughtUp).await.unwrap().unwrap();
    site.http.send("POST /topics/t/groups/g/redrive", "").await.json(202).await;
    redriven.until_len(1).await;

    let purge = async |body| site.http.send("DELETE /topics/t/groups/g/dead-letters", body).await;
    let reply = purge(r#"{"only": ["p0:0"]}"#).await.json(200).await;
    assert_eq!(reply, json!({ "purged": 1, "stopped_redrive": true }));
    assert_eq!(purge("").await.json(200).await, json!({ "purged": 1 }));
}

#[actix::test]
async fn the_overview_finds_a_chosen_dead_letter_topic_which_can_be_listed_and_purged() {
    let site = Site::start().await;
    let builder = Consumer::builder(&site.broker, "t", "g").dead_letter_topic("morgue");
    bury_two(&site, builder, Gate::default()).await;
    let overview = site.http.get("/overview").await.json(200).await;
    let [group] = &overview["groups"].as_array().unwrap()[..] else { panic!("{overview}") };
    assert_eq!(
        (&group["dead_letter_topic"], &group["dead_letters"]),
        (&json!("morgue"), &json!(2))
    );

    let path = "/topics/t/groups/g/dead-letters?dead_letter_topic=morgue";
    assert_eq!(site.http.get(path).await.json(200).await["dead_letters"][1]["value"], "b");
    assert_eq!(site.http.send(&format!("DELETE {path}"), "").await.json(200).await["purged"], 2);
}

#[actix::test]
async fn metrics_escape_names_and_sum_consumers_that_share_one() {
    let site = Site::start().await;
    let builder = || Consumer::builder(&site.broker, "t", "g").name("a\"\\\nb");
    bury_two(&site, builder(), Gate::default()).await;
    builder().start(|_: Delivery| async { Ok(()) }).await.unwrap();
    let metrics = site.http.get("/metrics").await.text(200).await;
    for line in [
        r#"partix_published_records_total{topic="t",partition="1"} 2"#,
        r#"partix_topic_budget_bytes{topic="t"} 268435456"#,
        r#"partix_group_lag_records{topic="t",group="g",partition="1"} 0"#,
        r#"partix_group_dead_letters{topic="t",group="g"} 2"#,
        r#"partix_dead_letters_total{topic="t",group="g",consumer="a\"\\\nb"} 2"#,
        "partix_restarts_total 0",
    ] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in {metrics}");
    }
    assert_eq!(metrics.matches("partix_retries_total{").count(), 1);
}
