//! `partix tail`

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use partix::{DeleteTopic, ListGroups, NewRecord, Publish, PublishBatch, Record};

use super::super::process::Partix;
use super::{Site, TOKEN, objects, rows, target};

async fn values(site: &Site, arguments: &[&str]) -> Vec<String> {
    let records = site.json(&[&["tail"], arguments].concat()).await;
    records.iter().map(|record| record["value"].as_str().unwrap().into()).collect()
}

/// Returns once it has found its starting point.
async fn follow(site: &Site, arguments: &[&str]) -> Partix {
    let arguments = [&["tail", "--follow", "--json", "--url", &site.url], arguments].concat();
    let variables = [("PARTIX_TOKEN", TOKEN), ("RUST_LOG", "partix::tail=debug")];
    let mut tail = Partix::with_env(&variables, &arguments);
    tail.says("following").await;
    tail
}

#[actix::test]
async fn it_prints_all_partitions_by_time_from_any_position_and_commits_nothing() {
    let site = target().await;
    let topic = site.topic(2).await;
    for (value, key, partition, minutes) in
        [("a", "x", 1, 40), ("b", "y", 0, 30), ("c", "x", 1, 5), ("d", "", 1, 1)]
    {
        let time = SystemTime::now() - Duration::from_secs(60 * minutes);
        let publish = Publish::new(&topic, value).key(key).partition(partition).timestamp(time);
        site.broker.send(publish.header("by", "ada")).await.unwrap().unwrap();
    }
    let table = rows(&site.run(&["tail", &topic]).await.success());
    assert_eq!(table[0], "PARTITION OFFSET TIME KEY VALUE HEADERS");
    let second = Vec::from_iter(table[2].split(' '));
    assert_eq!([&second[..2], &second[3..]].concat(), ["0", "0", "y", "b", "by=ada"]);

    for (options, expected) in [
        (&[][..], "abcd"),
        (&["--from", second[2]], "bcd"),
        (&["--from", "10m"], "cd"),
        (&["--from", "2"], "d"),
        (&["--from", "latest"], ""),
        (&["--key", "x"], "ac"),
        (&["--key", ""], "d"),
        (&["--partition", "0"], "b"),
        (&["--max", "3"], "abc"),
    ] {
        assert_eq!(
            values(&site, &[&[&*topic], options].concat()).await.concat(),
            expected,
            "{options:?}"
        );
    }
    site.run(&["tail", &topic, "--from", "4"]).await.assert_one_error("past the end");
    site.run(&["tail", &topic, "--partition", "2"]).await.assert_one_error("no partition 2");
    assert!(site.broker.send(ListGroups::new(&topic)).await.unwrap().unwrap().is_empty());
}

#[actix::test]
async fn tail_into_publish_copies_a_topic_exactly() {
    let site = target().await;
    let (from, to) = (site.topic(3).await, site.topic(3).await);
    let earlier = SystemTime::now() - Duration::from_secs(3_600);
    let bytes = |value: &[u8]| NewRecord::new(value.to_vec());
    let odd = [
        bytes(b"\xff\x00\xfe").key(b"\xc3").header("h", b"\x80").header("h", "").timestamp(earlier),
        bytes(b"").key(""),
        bytes("two\r\nlines \u{202e}\u{9b}\u{feff}".as_bytes()),
        // Six times this, as JSON would spell it, is more than a request holds.
        bytes(&[1; 900_000]),
    ];
    site.broker.send(PublishBatch::new(&from, odd).partition(2)).await.unwrap().unwrap();
    site.broker.send(Publish::tombstone(&from, "gone").partition(2)).await.unwrap().unwrap();
    let many = (0..6_000).map(|n| NewRecord::new(n.to_string()).key("one key").partition(n % 2));
    site.broker.send(PublishBatch::new(&from, many)).await.unwrap().unwrap();

    let lines = site.run(&["tail", &from, "--json"]).await.success();
    site.pipe(lines, &["publish", &to, "--json"]).await.success();

    let parts = |it: &Record| {
        let millis = it.timestamp().duration_since(UNIX_EPOCH).unwrap().as_millis();
        let headers =
            Vec::from_iter(it.headers().map(|(name, value)| (name.to_owned(), value.to_vec())));
        (it.key().map(<[u8]>::to_vec), it.value().to_vec(), it.is_tombstone(), millis, headers)
    };
    for (partition, count) in [(0, 3_000), (1, 3_000), (2, 5)] {
        let (originals, copies) =
            (site.records(&from, partition).await, site.records(&to, partition).await);
        assert_eq!(copies.len(), count);
        assert!(copies.iter().map(parts).eq(originals.iter().map(parts)), "partition {partition}");
    }
}

#[actix::test]
async fn a_header_with_no_value_is_copied_as_such() {
    let site = target().await;
    let topic = site.topic(1).await;
    let line = r#"{"value": "a", "headers": [{"name": "none", "value": null}]}"#;
    site.pipe(line, &["publish", &topic, "--json"]).await.success();
    assert_eq!(site.json(&["tail", &topic]).await[0]["headers"], objects(line)[0]["headers"]);
}

#[actix::test]
async fn a_follower_has_the_old_records_and_then_the_new_ones_each_once() {
    let site = target().await;
    let topic = site.topic(2).await;
    site.publish(&topic, 0, &["old"]).await;
    let all = follow(&site, &[&topic, "--max", "3"]).await;
    let new = follow(&site, &[&topic, "--from", "latest", "--partition", "0", "--max", "1"]).await;
    site.publish(&topic, 1, &["other"]).await;
    site.publish(&topic, 0, &["new"]).await;
    for (tail, expected) in [(all, &["new", "old", "other"][..]), (new, &["new"])] {
        let records = objects(&tail.ended().await.success());
        let mut values = Vec::from_iter(records.iter().map(|it| it["value"].as_str().unwrap()));
        values.sort();
        assert_eq!(values, expected);
    }
}

#[actix::test]
async fn a_follower_fails_when_its_topic_is_deleted() {
    let site = target().await;
    let topic = site.topic(1).await;
    let tail = follow(&site, &[&topic]).await;
    site.broker.send(DeleteTopic::new(&topic)).await.unwrap().unwrap();
    tail.ended().await.assert_one_error(&topic);
}

#[actix::test]
async fn a_closed_pipe_ends_it_quietly_whether_or_not_there_is_more_to_print() {
    let site = target().await;
    for value in ["small".into(), "x".repeat(500_000)] {
        let topic = site.topic(1).await;
        site.publish(&topic, 0, &[&value, &value]).await;
        let mut tail = site.start(&["tail", &topic, "--follow"]);
        tail.assert_prints(b"PARTITION").await;
        drop(tail.child.stdout.take());
        let ended = tail.ended().await;
        assert_eq!((ended.code, &*ended.stderr), (Some(0), ""));
    }
}

#[actix::test]
async fn no_record_or_error_reaches_the_output_with_a_control_character() {
    const CONTROLS: &str = "\x1b\x07\r\x7f\u{9b}\u{202e}\u{2066}\u{2028}";
    let site = target().await;
    let (topic, group) = (site.topic(1).await, super::unique("group"));
    let publish = Publish::new(&topic, b"\x9b").key(CONTROLS).header(CONTROLS, CONTROLS);
    site.broker.send(publish).await.unwrap().unwrap();
    site.add_letters(&topic, &group, &[CONTROLS]).await;
    for arguments in [&["tail", &topic][..], &["dead-letters", &topic, &group]] {
        let table = String::from_utf8(site.run(arguments).await.stdout).unwrap();
        assert!(
            table.contains(r"\u{1b}\u{7}\r\u{7f}\u{9b}") && table.contains(r"\x9b"),
            "{table:?}"
        );
        let json = site.run(&[arguments, &["--json"]].concat()).await.success();
        assert_eq!(objects(&json)[1]["value"], CONTROLS);
        assert!(!(table + &json).contains(|it| CONTROLS.contains(it)));
    }
}

#[actix::test]
async fn a_copy_has_records_that_share_a_key_between_partitions_and_counts_repeats_apart() {
    let site = target().await;
    let (from, to) = (site.topic(2).await, site.topic(2).await);
    for (value, partition) in [("debit", 0), ("credit", 1)] {
        let output = Publish::new(&from, value).header("partix.idempotency-key", "req-7");
        site.broker.send(output.partition(partition)).await.unwrap().unwrap();
    }
    let lines = site.run(&["tail", &from, "--json"]).await.success();
    let result = site.pipe(lines.repeat(2), &["publish", &to, "--json"]).await.success();
    assert_eq!(objects(&result), [serde_json::json!({ "published": 2, "repeats": 2 })]);
    for (value, partition) in [(&b"debit"[..], 0), (b"credit", 1)] {
        assert_eq!(site.records(&to, partition).await[0].value(), value);
    }
}
