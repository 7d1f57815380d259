//! `partix publish`

use serde_json::json;

use super::{ScratchFile, Site, target};
use crate::common::text;

const ORDERS: [&str; 2] = [r#"{"id": "zoë", "n": 1.10}"#, r#"{"id": 12345678901234567890123}"#];

async fn keys(site: &Site, topic: &str) -> Vec<String> {
    site.records(topic, 0).await.iter().map(|record| text(record.key().unwrap())).collect()
}

#[actix::test]
async fn each_line_is_a_record_with_the_key_and_headers_given() {
    let site = target().await;
    let topic = site.topic(1).await;
    let arguments = ["publish", &topic, "--key", "ada", "--header", "a=b=c", "-H", "empty="];
    let ended = site.pipe(b" one \n\xff\x00\r\x1b\n", &arguments).await;
    assert_eq!(ended.success(), format!("Published 2 records to topic {topic:?}.\n"));
    assert_eq!(ended.stderr, "");
    let records = site.records(&topic, 0).await;
    assert_eq!([records[0].value(), records[1].value()], [&b" one "[..], b"\xff\x00\r\x1b"]);
    for record in records {
        assert_eq!(record.key().unwrap(), b"ada");
        assert_eq!(Vec::from_iter(record.headers()), [("a", &b"b=c"[..]), ("empty", b"")]);
    }
}

#[actix::test]
async fn a_file_publishes_alike_however_it_was_saved() {
    let site = target().await;
    let [first, second] = ORDERS;
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{first}\r\n{second}\r\n").encode_utf16().flat_map(bytes).collect()
    };
    let saved: [Vec<u8>; 7] = [
        format!("{first}\n{second}").into(),
        format!("\u{feff}{first}\r\n{second}\r\n").into(),
        format!("\n{first}\r\n \t\r\n\n{second}\n\n").into(),
        format!("{first}\r{second}\r").into(),
        format!("\u{feff}{first}\n\u{feff}{second}\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for content in saved {
        let (topic, file) = (site.topic(1).await, ScratchFile::new("txt", &content));
        site.run(&["publish", &topic, file.path(), "--key-field", "id"]).await.success();
        assert_eq!(site.values(&topic).await, ORDERS, "{}", content.escape_ascii());
        assert_eq!(keys(&site, &topic).await, ["zoë", "12345678901234567890123"]);
    }
}

#[actix::test]
async fn plain_text_loses_its_line_endings_and_blank_lines_too() {
    let site = target().await;
    let topic = site.topic(1).await;
    site.pipe("\u{feff}one\r\n\r\n  \ntwo", &["publish", &topic, "-"]).await.success();
    site.pipe("three\rfour\r", &["publish", &topic]).await.assert_one_error("CR alone");
    assert_eq!(site.values(&topic).await, ["one", "two"]);
}

#[actix::test]
async fn a_key_field_may_be_nested_or_have_a_dot_in_its_name() {
    let site = target().await;
    let topic = site.topic(1).await;
    let input = "{\"user\": {\"id\": \"a\\u0064a\"}}\n{\"user.id\": true, \"user\": {\"id\": 1}}\n";
    site.pipe(input, &["publish", &topic, "--key-field", "user.id"]).await.success();
    assert_eq!(keys(&site, &topic).await, ["ada", "true"]);
}

#[actix::test]
async fn a_key_field_is_found_among_other_fields_of_any_kind_and_the_last_of_a_name_counts() {
    let site = target().await;
    let topic = site.topic(1).await;
    let input = [
        r#" { "n" : -1e999 , "a" : { "s" : "}\",{" , "b" : 7 } , "z" : [ { "b" : 0 } ] } "#,
        r#"{"a":{"b":1},"a":{},"a":{"b":2,"b":3}}"#,
        r#"{"a":5,"a\u002eb":false}"#,
        r#"{"a":{"b":1},"a":null}"#,
    ];
    let ended = site.pipe(input.join("\n"), &["publish", &topic, "--key-field", "a.b"]).await;
    ended.assert_one_error(r#"line 4 has no field "a.b""#);
    assert_eq!(keys(&site, &topic).await, ["7", "3", "false"]);
}

#[actix::test]
async fn a_key_field_leads_128_levels_deep_and_the_rest_of_a_line_to_any_depth() {
    let site = target().await;
    let topic = site.topic(1).await;
    let nested = |levels, inmost: &str| r#"{"a":"#.repeat(levels) + inmost + &"}".repeat(levels);
    let publish = async |line: String, levels| {
        let (file, name) = (ScratchFile::new("txt", line), vec!["a"; levels].join("."));
        site.run(&["publish", &topic, file.path(), "--key-field", &name]).await
    };
    let deep = nested(20_000, "1");
    publish(deep.clone(), 20_000).await.assert_one_error("at most 128 levels");
    publish(deep.clone(), 128).await.assert_one_error("has an object");
    publish(nested(127, &format!(r#"{{"b":{deep},"a":7}}"#)), 128).await.success();
    assert_eq!(keys(&site, &topic).await, ["7"]);
    let record = format!(r#"{{"value":{deep}}}"#);
    site.pipe(record, &["publish", &topic, "--json"]).await.assert_one_error("is not a record");
}

#[actix::test]
async fn repeats_are_counted_apart_and_a_different_line_under_their_key_is_named() {
    let site = target().await;
    let publish = async |topic: &str, input: &str| {
        let key = "partix.idempotency-key=req-7";
        site.pipe(input, &["publish", topic, "-H", key, "--key-field", "id"]).await
    };
    let (topic, [ada, eve]) = (site.topic(4).await, ["{\"id\": \"ada\"}\n", "{\"id\": \"eve\"}\n"]);
    assert_eq!(
        publish(&topic, &ada.repeat(3)).await.success(),
        format!("Published 1 record to topic {topic:?}, not counting 2 repeats.\n")
    );
    let ended = publish(&site.topic(4).await, &[ada, ada, eve, ada].concat()).await;
    ended.assert_one_error(r#"line 3 was refused: idempotency key "req-7" was used"#);
    ended.assert_one_error("; 1 record before it was published, not counting 1 repeat");
}

#[actix::test]
async fn a_bad_line_is_named_by_number_and_exactly_those_before_it_are_published() {
    let site = target().await;
    let too_large = format!(r#"{{"id": 1, "text": "{}"}}"#, "x".repeat(3 << 19));
    let long_key = format!(r#"{{"id": "{}"}}"#, "x".repeat(70_000));
    let cases: [(&[u8], &str); 10] = [
        (b"# a comment", r##"is not JSON at column 1, "# a comment""##),
        (br#"{"id": NaN}"#, r#"is not JSON at column 8, "NaN}": JSON has no NaN"#),
        (br#"{"id": 3,}"#, r#"is not JSON at column 10, "}": trailing comma"#),
        (b"{", "is not JSON: it ends too soon (if the file is pretty-printed"),
        (br#"{"ID": 3}"#, r#"has no field "id" (it has "ID")"#),
        (br#"{"id": null}"#, "has null"),
        (br#"[{"id": 3}]"#, "is an array"),
        (b"{\"id\": \"zo\xeb\"}", "is not UTF-8"),
        (too_large.as_bytes(), "was refused"),
        (long_key.as_bytes(), "was refused"),
    ];
    for (line, words) in cases {
        let topic = site.topic(1).await;
        let input = [ORDERS[0].as_bytes(), b"", ORDERS[1].as_bytes(), line, br#"{"id": 4}"#];
        let ended =
            site.pipe(input.join(&b"\r\n"[..]), &["publish", &topic, "--key-field", "id"]).await;
        ended.assert_one_error(&format!("line 4 {words}"));
        assert!(
            ended.stderr.ends_with("; 2 records before it were published\n"),
            "{}",
            ended.stderr
        );
        assert!(
            !ended.stderr.contains("nothing") && !ended.stderr.contains("record 1"),
            "{}",
            ended.stderr
        );
        assert_eq!(site.values(&topic).await, ORDERS);
    }
}

#[actix::test]
async fn a_file_that_is_named_as_json_must_hold_json_lines() {
    let site = target().await;
    let (topic, file) = (site.topic(1).await, ScratchFile::new("jsonl", "{\n  \"id\": 1\n}\n"));
    site.run(&["publish", &topic, file.path()]).await.assert_one_error("pretty-printed");
    site.run(&["publish", &topic, "no-such-file"]).await.assert_one_error("cannot open");
    assert!(site.values(&topic).await.is_empty());
}

#[actix::test]
async fn json_that_is_not_a_whole_record_is_refused_with_the_way_out() {
    let site = target().await;
    let topic = site.topic(1).await;
    for (line, words) in [
        (r#"{"value": "a", "price": 3}"#, "leave out --json"),
        (r#"{"value": {"a": 1}}"#, "leave out --json"),
        (r#"{"key": "a"}"#, "leave out --json"),
        (r#"{"value": "a", "partition": 1}"#, "--repartition"),
        (r#"{"value_base64": "?"}"#, "base64"),
    ] {
        site.pipe(line, &["publish", &topic, "--json"]).await.assert_one_error(words);
    }
    let arguments = ["publish", &topic, "--json", "--repartition"];
    let moved = site.pipe(r#"{"value": "b", "partition": 1}"#, &arguments).await;
    assert_eq!(moved.success(), format!("{}\n", json!({ "published": 1 })));
    assert_eq!(site.values(&topic).await, ["b"]);
}

#[actix::test]
async fn a_line_is_published_while_the_input_stays_open() {
    let site = target().await;
    let topic = site.topic(1).await;
    let (mut publish, tail) =
        (site.start(&["publish", &topic]), site.start(&["tail", &topic, "--follow", "--max", "1"]));
    publish.feed(b"first\nunfinis").await;
    assert!(tail.ended().await.success().contains("first"));
    publish.feed(b"hed\n").await;
    publish.ended().await.success();
    assert_eq!(site.values(&topic).await, ["first", "unfinished"]);
}

#[actix::test]
async fn input_larger_than_any_request_keeps_its_order() {
    let site = target().await;
    let topic = site.topic(1).await;
    let lines = Vec::from_iter((0..25_000).map(|number| format!("{number:0200}")));
    site.pipe(lines.join("\n"), &["publish", &topic]).await.success();
    assert!(site.values(&topic).await == lines);
}

#[actix::test]
async fn a_line_with_no_end_is_refused_before_the_input_ends() {
    let site = target().await;
    let mut publish = site.start(&["publish", &site.topic(1).await]);
    publish.feed(&vec![b'x'; 17 << 20]).await;
    let _still_open = publish.child.stdin.take();
    publish.ended().await.assert_one_error("line 1 is over 16 MiB");
}

#[actix::test]
async fn a_terminal_shows_progress() {
    let site = target().await;
    let (topic, file) = (site.topic(1).await, ScratchFile::new("txt", "one\ntwo\n"));
    let screen = site.on_terminal(&["publish", &topic, file.path()]).shows("Published 2").await;
    assert!(screen.contains("8 B/8 B"), "{screen:?}");
}
