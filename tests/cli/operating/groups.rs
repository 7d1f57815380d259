//! `partix lag` and `partix seek`

use std::time::{Duration, SystemTime};

use partix::{DeleteGroup, DeleteTopic, ListGroups, Publish};
use serde_json::json;

use super::{rows, target, unique};

#[actix::test]
async fn lag_lists_groups_most_behind_first_and_one_group_by_partition() {
    let site = target().await;
    let (topic, near, far) = (site.topic(2).await, unique("a"), unique("b"));
    site.publish(&topic, 0, &["a", "b", "c"]).await;
    site.publish(&topic, 1, &["d"]).await;
    site.commit(&topic, &near, 0, 3).await;
    site.commit(&topic, &far, 0, 1).await;

    let all = rows(&site.run(&["lag", "--topic", &topic]).await.success());
    assert_eq!(
        all[1..],
        [format!("{far} {topic} 3 0 no consumer"), format!("{near} {topic} 1 0 no consumer")]
    );
    let one = rows(&site.run(&["lag", &far]).await.success());
    assert_eq!(one[0], "TOPIC PARTITION COMMITTED END LAG MISSED OWNER");
    assert_eq!(one[1..3], [format!("{topic} 0 1 3 2 0 -"), format!("{topic} 1 0 1 1 0 -")]);
    assert_eq!(one[4..], ["TOPIC LAG STATE", &format!("{topic} 3 no consumer")]);
    let object = &site.json(&["lag", &far]).await[0];
    assert_eq!((&object["lag"], &object["offsets"][0]["committed"]), (&json!(3), &json!(1)));
}

#[actix::test]
async fn a_misspelt_group_is_one_line_and_is_not_created() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a"], 1).await;
    let wrong = group.replace("group", "gruop");
    for arguments in [
        &["lag", &wrong][..],
        &["lag", &wrong, "--topic", &topic, "--json"],
        &["seek", &topic, &wrong, "--to", "earliest", "--yes"],
        &["seek", &topic, &wrong, "--to", "latest", "--dry-run"],
        &["state", &topic, &wrong],
        &["state", &topic, &wrong, "key", "ada"],
        &["state", &topic, &wrong, "reset", "--yes"],
        &["dead-letters", &topic, &wrong],
        &["dead-letters", &topic, &wrong, "purge", "--yes"],
        &["dead-letters", &topic, &wrong, "purge", "p0:0", "--yes"],
    ] {
        let ended = site.run(arguments).await;
        ended.assert_one_error(&format!("no group {wrong:?}; did you mean {group:?}?"));
        assert_eq!(ended.stdout, b"");
    }
    assert_eq!(site.broker.send(ListGroups::new(&topic)).await.unwrap().unwrap(), [group]);
}

#[actix::test]
async fn a_rewind_goes_ahead_but_a_dry_run_changes_nothing() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a", "b", "c"], 3).await;
    let tried = site.run(&["seek", &topic, &group, "--to", "1", "--dry-run"]).await.success();
    assert_eq!(rows(&tried)[..2], ["PARTITION FROM TO REPLAYED SKIPPED", "0 3 1 2 0"]);
    assert_eq!(site.committed(&topic, &group, 0).await, 3);

    let done = &site.json(&["seek", &topic, &group, "--to", "1"]).await[0];
    assert_eq!((&done["replayed"], &done["applied"]), (&json!(2), &json!(true)));
    assert_eq!(site.committed(&topic, &group, 0).await, 1);
}

#[actix::test]
async fn going_back_by_an_age_needs_a_yes_if_that_skips_records() {
    let site = target().await;
    let (topic, group) = (site.topic(1).await, unique("group"));
    for minutes in [30, 20, 1] {
        let time = SystemTime::now() - Duration::from_secs(60 * minutes);
        site.broker.send(Publish::new(&topic, "a").timestamp(time)).await.unwrap().unwrap();
    }
    site.commit(&topic, &group, 0, 0).await;
    site.run(&["seek", &topic, &group, "--to", "10m"]).await.assert_one_error("skip 2 records");
    assert_eq!(site.committed(&topic, &group, 0).await, 0);
    site.run(&["seek", &topic, &group, "--to", "10m", "--yes"]).await.success();
    assert_eq!(site.committed(&topic, &group, 0).await, 2);
}

#[actix::test]
async fn a_seek_skips_only_what_was_shown() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a", "b"], 0).await;
    let mut seek = site.on_terminal(&["seek", &topic, &group, "--to", "latest"]);
    assert!(seek.shows("[y/N]").await.contains("skip 2 records"));
    site.publish(&topic, 0, &["unseen"]).await;
    assert_eq!(seek.answer("y").await, Some(0));
    assert_eq!(site.committed(&topic, &group, 0).await, 2);
}

#[actix::test]
async fn a_seek_tells_what_it_did_and_not_what_it_showed() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a", "b", "c"], 0).await;
    let mut seek = site.on_terminal(&["seek", &topic, &group, "--to", "latest"]);
    assert!(seek.shows("[y/N]").await.contains("skip 3 records"));
    site.commit(&topic, &group, 0, 2).await;
    assert_eq!(seek.answer("y").await, Some(0));
    seek.shows("skips 1 record. The group or its log had moved since the preview.").await;
}

#[actix::test]
async fn a_group_that_is_deleted_during_the_question_stays_deleted() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a"], 0).await;
    let mut seek = site.on_terminal(&["seek", &topic, &group, "--to", "latest"]);
    seek.shows("[y/N]").await;
    site.broker.send(DeleteGroup::new(&topic, &group)).await.unwrap().unwrap();
    assert_eq!(seek.answer("y").await, Some(1));
    seek.shows("has no group").await;
    assert!(site.broker.send(ListGroups::new(&topic)).await.unwrap().unwrap().is_empty());
}

#[actix::test]
async fn one_partition_is_moved_alone() {
    let site = target().await;
    let (topic, group) = (site.topic(2).await, unique("group"));
    for partition in 0..2 {
        site.publish(&topic, partition, &["a"]).await;
        site.commit(&topic, &group, partition, 1).await;
    }
    let seek = |partition| ["seek", &topic, &group, "--to", "earliest", "--partition", partition];
    site.run(&seek("1")).await.success();
    assert_eq!(
        [site.committed(&topic, &group, 0).await, site.committed(&topic, &group, 1).await],
        [1, 0]
    );
    site.run(&seek("2")).await.assert_one_error("no partition 2");
}

#[actix::test]
async fn a_topic_that_is_deleted_during_a_look_at_all_groups_is_no_trouble() {
    let site = target().await;
    let mut topics = Vec::new();
    for _ in 0..20 {
        topics.push(site.topic(1).await);
    }
    let mut looks = vec![site.start(&["lag"])];
    for (nth, topic) in topics.iter().enumerate() {
        site.broker.send(DeleteTopic::new(topic)).await.unwrap().unwrap();
        looks.extend((nth == topics.len() / 2).then(|| site.start(&["lag"])));
    }
    for look in looks {
        let said = look.ended().await.stderr;
        assert!(!topics.iter().any(|topic| said.contains(topic)), "{said}");
    }
}
