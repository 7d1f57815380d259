//! A topic's size on Kafka, in each front end.

use partix::{CreateTopic, DescribeBroker, DescribeTopic, Error, Publish};
use serde_json::{Value, json};

use crate::backend::{setting, unique};
use crate::command::process;
use crate::strict;
use crate::support::{connect, serve};

/// The value of the series `name` for `topic`.
fn sample(metrics: &str, name: &str, topic: &str) -> Option<usize> {
    let series = format!("partix_{name}{{topic={topic:?}}} ");
    metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
}

#[actix::test]
async fn it_is_shown_as_disk_with_or_without_a_budget() -> Result<(), Error> {
    let (broker, kept, capped) = (connect(strict::servers()).await, unique("t"), unique("t"));
    broker.send(CreateTopic::new(&kept, 2)).await??;
    broker.send(CreateTopic::new(&capped, 2).budget(64 << 20).drop_oldest()).await??;
    broker.send(Publish::new(&kept, vec![7; 100 << 10])).await??;
    let bytes = broker.send(DescribeTopic::new(&kept)).await??.bytes.unwrap();
    assert!((100 << 10..101 << 10).contains(&bytes), "{bytes}");
    assert_eq!(broker.send(DescribeBroker).await??.memory_bytes, None);

    let http = serve(&broker);
    let described = http.get(&format!("/topics/{kept}")).await.json(200).await;
    let overview = http.get(&format!("/overview?filter={kept}")).await.json(200).await;
    for shown in [&described, &overview["topics"][0]] {
        let size = ["storage", "bytes", "budget", "why_no_bytes"].map(|name| shown[name].clone());
        assert_eq!(size, [json!("disk"), json!(bytes), Value::Null, Value::Null]);
    }

    let metrics = http.get("/metrics").await.text(200).await;
    assert_eq!(sample(&metrics, "topic_disk_bytes", &kept), Some(bytes));
    let budgets = [&kept, &capped].map(|it| sample(&metrics, "topic_disk_budget_bytes", it));
    assert_eq!(budgets, [None, Some(64 << 20)]);
    for of_memory in ["partix_topic_bytes", "partix_topic_budget_bytes", "partix_memory"] {
        assert!(!metrics.contains(of_memory), "{of_memory}");
    }

    let url = format!("kafka://{}", strict::servers());
    let table = process::run(&["topics", "describe", &kept, "--url", &url]).await.success();
    assert!(table.contains("SIZE ON DISK") && table.contains("100.1 KiB"), "{table}");
    Ok(())
}

#[actix::test]
async fn a_user_who_may_not_see_it_is_told_which_right_that_takes() -> Result<(), Error> {
    const WHY: &str = "the Describe right on the cluster";
    let topic = unique("app-topic");
    connect(strict::servers()).await.send(CreateTopic::new(&topic, 1)).await??;
    let (servers, password) = (setting("PARTIX_STRICT_LOGINS"), setting("PARTIX_KAFKA_PASSWORD"));
    let login = format!("sasl.mechanism=PLAIN&sasl.username=app&sasl.password={password}");
    let servers = format!("{servers}?security.protocol=SASL_PLAINTEXT&{login}");

    let http = serve(&connect(&servers).await);
    let shown = http.get(&format!("/topics/{topic}")).await.json(200).await;
    assert_eq!(shown["bytes"], Value::Null);
    assert!(shown["why_no_bytes"].as_str().unwrap().contains(WHY), "{shown}");
    let metrics = http.get("/metrics").await.text(200).await;
    assert!(metrics.contains(&topic) && !metrics.contains("topic_disk_bytes"));

    let url = format!("kafka://{servers}");
    let ended = process::run(&["topics", "describe", &topic, "--url", &url]).await;
    assert!(ended.stderr.contains(WHY), "{}", ended.stderr);
    Ok(())
}
