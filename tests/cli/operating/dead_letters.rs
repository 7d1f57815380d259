//! `partix dead-letters`. A redrive is tested with each kind of URL, since they differ.

use partix::Consumer;
use serde_json::json;

use super::{reject_all, rows, target, unique};

#[actix::test]
async fn letters_are_listed_with_their_origin_and_error() {
    let site = target().await;
    let (topic, group) = site.topic_with_letters(&["tea", "cake"]).await;
    let table = rows(&site.run(&["dead-letters", &topic, &group]).await.success());
    assert_eq!((&*table[0], table.len()), ("ID TIME ORIGIN ATTEMPTS KEY ERROR VALUE", 3));
    assert!(
        table[2].starts_with("p0:1 ") && table[2].ends_with(" p0:1 1 - no cake cake"),
        "{table:?}"
    );
    let letter = &site.json(&["dead-letters", &topic, &group]).await[0];
    assert_eq!((&letter["id"], &letter["error"]), (&json!("p0:0"), &json!("no tea")));
}

#[actix::test]
async fn a_group_with_no_letters_is_no_error() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a"], 1).await;
    assert!(
        site.run(&["dead-letters", &topic, &group]).await.success().contains("no dead letters")
    );
    assert_eq!(
        site.json(&["dead-letters", &topic, &group, "purge"]).await,
        [json!({ "purged": 0 })]
    );
}

#[actix::test]
async fn a_purge_asks_and_takes_only_the_letters_that_it_showed() {
    let site = target().await;
    let (topic, group) = site.topic_with_letters(&["shown"]).await;
    site.run(&["dead-letters", &topic, &group, "purge"]).await.assert_one_error("pass --yes");

    let mut purge = site.on_terminal(&["dead-letters", &topic, &group, "purge"]);
    let question = format!("purge 1 dead letter of group {group:?} on topic {topic:?}");
    assert!(purge.shows(&question).await.contains("no shown"));
    site.add_letters(&topic, &group, &["late", "later"]).await;
    assert_eq!(purge.answer("y").await, Some(0));
    purge.shows("Purged 1 dead letter.").await;
    assert_eq!(site.letter_values(&topic, &group).await, ["late", "later"]);
}

#[actix::test]
async fn chosen_letters_are_purged_alone_and_an_unknown_id_purges_none() {
    let site = target().await;
    let (topic, group) = site.topic_with_letters(&["a", "b", "c"]).await;
    let purge = |second| ["dead-letters", &topic, &group, "purge", "p0:1", second, "--yes"];
    site.run(&purge("p0:9")).await.assert_one_error("no dead letter \"p0:9\"");
    assert_eq!(site.json(&purge("p0:1")).await, [json!({ "purged": 1 })]);
    assert_eq!(site.letter_values(&topic, &group).await, ["c", "a"]);
    site.run(&purge("p0:0")).await.assert_one_error("list them again");
}

#[actix::test]
async fn letters_beyond_one_page_are_listed_and_purged_unless_max_says_otherwise() {
    let site = target().await;
    let values = Vec::from_iter((0..1_005).map(|number| number.to_string()));
    let (topic, group) =
        site.topic_with_letters(&Vec::from_iter(values.iter().map(|it| &**it))).await;
    assert_eq!(site.letter_values(&topic, &group).await, values);

    let first = site.run(&["dead-letters", &topic, &group, "purge", "--max", "2", "--yes"]).await;
    assert!(first.success().ends_with("Purged 2 dead letters.\n") && first.stderr.contains("more"));
    let rest = site.json(&["dead-letters", &topic, &group, "purge", "--yes"]).await;
    assert_eq!(rest, [json!({ "purged": 1_003 })]);
}

#[actix::test]
async fn a_shared_dead_letter_topic_can_be_named_and_each_group_has_its_own_letters() {
    let site = target().await;
    let (topic, shared) = (site.topic(1).await, site.topic(1).await);
    let groups = [unique("group"), unique("group")];
    site.publish(&topic, 0, &["a"]).await;
    for group in &groups {
        reject_all(Consumer::builder(&site.broker, &topic, group).dead_letter_topic(&shared)).await;
    }
    let list = |group| ["dead-letters", &topic, group, "--dead-letter-topic", &shared];
    let purged = site.json(&[&list(&groups[0])[..], &["purge", "--yes"]].concat()).await;
    assert_eq!(purged, [json!({ "purged": 1 })]);
    assert_eq!(
        [site.json(&list(&groups[0])).await.len(), site.json(&list(&groups[1])).await.len()],
        [0, 1]
    );
}
