//! `partix topics`

use partix::{DescribeTopic, Error};
use serde_json::json;

use super::{Site, rows, target, unique};

async fn exists(site: &Site, topic: &str) -> bool {
    match site.broker.send(DescribeTopic::new(topic)).await.unwrap() {
        Err(Error::UnknownTopic { .. }) => false,
        described => described.map(|_| true).unwrap(),
    }
}

#[actix::test]
async fn a_topic_is_created_with_its_settings_and_never_changed() {
    let (site, topic) = (target().await, unique("topic"));
    let create = ["topics", "create", &topic, "--partitions", "3", "--max-age", "2d"];
    assert_eq!(
        site.run(&create).await.success(),
        format!("Created topic {topic:?} with 3 partitions.\n")
    );
    let again = &site.json(&create).await[0];
    assert_eq!((&again["created"], &again["max_age_ms"]), (&json!(false), &json!(172_800_000)));
    site.run(&["topics", "create", &topic, "-p", "4"]).await.assert_one_error("3 partitions");
}

#[actix::test]
async fn a_topic_that_lacks_a_kafka_setting_is_an_error() {
    let (site, topic) = (target().await, unique("topic"));
    let create = |setting| ["topics", "create", &topic, "--kafka-setting", setting];
    site.run(&create("cleanup.polcy=compact")).await.assert_one_error("cleanup.polcy");
    for is_new in [true, false] {
        let made = &site.json(&create("cleanup.policy=compact")).await[0];
        assert_eq!((&made["created"], &made["compact"]), (&json!(is_new), &json!(true)));
    }
    let refused = site.run(&create("cleanup.policy=delete")).await;
    refused.assert_one_error("cleanup.policy=delete was asked for");
}

#[actix::test]
async fn topics_are_listed_and_described() {
    let site = target().await;
    let topic = site.topic(2).await;
    site.publish(&topic, 1, &["a", "b", "c"]).await;

    let listed = rows(&site.run(&["topics"]).await.success());
    assert!(listed.iter().any(|row| row.starts_with(&format!("{topic} 2 3 "))), "{listed:?}");
    let objects = site.json(&["topics"]).await;
    let object = objects.iter().find(|object| object["name"] == topic).unwrap();
    let size = if object["storage"] == "disk" { "SIZE ON DISK" } else { "SIZE" };
    assert_eq!(listed[0], format!("TOPIC PARTITIONS RECORDS {size} SETTINGS"));
    assert!(object["bytes"].as_u64() > Some(0), "{object}");
    assert_eq!(object["offsets"][1], json!({ "partition": 1, "earliest": 0, "end": 3 }));

    let described = rows(&site.run(&["topics", "describe", &topic]).await.success());
    assert_eq!(described[3..], ["PARTITION EARLIEST END RECORDS", "0 0 0 0", "1 0 3 3"]);
}

#[actix::test]
async fn a_deletion_needs_a_yes() {
    let site = target().await;
    let topic = site.topic(1).await;
    site.publish(&topic, 0, &["a", "b"]).await;
    let delete = ["topics", "delete", &topic];

    // What happens to come down a pipe is no answer.
    site.pipe("y\n", &delete).await.assert_one_error("pass --yes");
    let mut declined = site.on_terminal(&delete);
    assert!(declined.shows("[y/N]").await.contains("with its 2 records"));
    assert_eq!(declined.answer("").await, Some(1));
    assert!(exists(&site, &topic).await);

    assert_eq!(
        site.json(&["topics", "delete", &topic, "--yes"]).await,
        [json!({ "deleted": topic })]
    );
    site.run(&["topics", "describe", &topic]).await.assert_one_error("there is no topic");
}

#[actix::test]
async fn a_misspelt_topic_is_one_line_that_names_the_right_one() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a"], 0).await;
    let wrong = topic.replace("topic", "topci");
    for arguments in [
        &["topics", "delete", &wrong, "--yes"][..],
        &["publish", &wrong],
        &["tail", &wrong],
        &["tail", &wrong, "--follow"],
        &["lag", "--topic", &wrong],
        &["lag", &group, "--topic", &wrong],
        &["seek", &wrong, &group, "--to", "earliest"],
        &["dead-letters", &wrong, &group],
    ] {
        site.run(arguments)
            .await
            .assert_one_error(&format!("no topic {wrong:?}; did you mean {topic:?}?"));
    }
}
