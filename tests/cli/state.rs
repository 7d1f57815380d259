//! What `partix state` does only with an app, and with a server that is slow or fails.

use partix::{CaughtUp, Limits, Pause};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::app::{app, target, token};
use crate::common::{in_time, text};
use crate::connecting::{reply, scripted};
use crate::operating::rows;
use crate::operating::state::Shop;
use crate::process::run;
use crate::terminal::Terminal;

const COUNTS: &str = r#"{"topic": "t", "inputs": ["t"], "state_topic": "s", "log": "1", "keys": 1, "bytes": 9, "timers": 0, "partitions": [], "members": [], "commits": []}"#;
const DONE: &str = r#"{"done": true}"#;

fn parts(lines: &[&str]) -> String {
    reply("200 OK", &(lines.join("\n") + "\n"))
}

#[actix::test]
async fn wrong_usage_is_refused_before_anything_is_asked() {
    let url = scripted(vec![]).await;
    for (more, words) in [
        (&["key"][..], "<KEY>"),
        (&["ada"], "show, key, reset"),
        (&["key", "a b", "--base64"], "not base64"),
        // It must not be taken for a reset of all keys.
        (&["reset", "ada", "--yes"], "for the whole group"),
    ] {
        run(&[&["state", "t", "g", "--url", &url], more].concat()).await.assert_failed(2, words);
    }
}

#[actix::test]
async fn a_key_says_what_holds_it_up() {
    let shop = Shop::on(target().await).await.with_customers().await;
    let consumer = shop.start().await;
    shop.publish(&shop.orders, 0, b"ada", "oats").await;
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    let show = async |more: &[&str]| shop.site.run(&shop.arguments(more)).await.success();
    assert!(show(&["key", "ada"]).await.ends_with("Nothing is known to hold it up.\n"));
    assert!(show(&[]).await.contains("till-7"));

    consumer.send(Pause).await.unwrap().unwrap();
    let ada = rows(&show(&["key", "ada"]).await);
    assert!(ada.contains(&format!("{} 0 paused", shop.orders)), "{ada:?}");
}

#[actix::test]
async fn a_key_that_is_too_long_for_a_url_is_found() {
    let (shop, key) = (Shop::on(target().await).await, "k".repeat(64 << 10));
    let consumer = shop.start().await;
    shop.publish(&shop.orders, 0, key.as_bytes(), "oats").await;
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    assert!(shop.site.run(&shop.arguments(&["key", &key])).await.success().contains("oats"));
}

#[actix::test]
async fn a_search_that_stopped_short_says_so() {
    let key = json!({
        "held": [],
        "inputs": [{
            "topic": "t", "records": [], "searched": 2_000_000, "all_searched": false,
            "dead_letters": [{"id": "p0:4", "attempts": 5, "error": "no", "timer": "unpaid"}],
            "all_letters_searched": false,
        }],
        "holdups": [{"topic": "t", "partition": 2, "state": "stalled", "reason": "a\u{1b}[2J"}],
    });
    let url = scripted(vec![parts(&[&key.to_string(), DONE])]).await;
    let printed = rows(&run(&["state", "t", "g", "key", "ada", "--url", &url]).await.success());
    for row in [
        "Topic \"t\" has no record with this key in its latest 2000000 records.",
        "t p0:4 - 5 no (timer unpaid)",
        "Not all the letters of topic \"t\" were searched; `partix dead-letters` lists them.",
        r"t 2 stalled a\u{1b}[2J",
    ] {
        assert!(printed.contains(&row.into()), "{printed:#?}");
    }
}

#[actix::test]
async fn a_read_only_app_shows_a_reset_and_refuses_it() {
    let site = app(Limits::default(), token().read_only(), |web| web);
    let shop = Shop::on(site).await.with_customers().await;
    shop.site.run(&shop.arguments(&["reset", "--dry-run"])).await.success();
    let refused = shop.site.run(&shop.arguments(&["reset", "--yes"])).await;
    refused.assert_one_error("read-only");
    assert!(!refused.stderr.contains("may or may not") && shop.has_state_topic().await);
}

#[actix::test]
async fn a_reset_whose_reply_is_lost_may_have_happened() {
    let url = scripted(vec![parts(&[COUNTS, DONE]), reply("504 Gateway Timeout", "")]).await;
    let ended = run(&["state", "second", "g", "reset", "--yes", "--url", &url]).await;
    ended.assert_one_error("the reset may or may not have happened");
    // Half-way through, only the first input leads to the group.
    ended.assert_one_error(r#"run it again with topic "t""#);
}

#[actix::test]
async fn a_reply_that_is_not_whole_is_no_success() {
    for (lines, words) in [
        (&[COUNTS][..], "broke its reply off"),
        (&[COUNTS, r#"{"error": "no leader", "status": 503}"#], "error: no leader"),
        (&[COUNTS, r#"{"incomplete": "it is open"}"#, DONE], "may be too low: it is open"),
        (&[DONE], "not a scope of this version"),
        (&["<html>"], "must be that of a partix scope"),
    ] {
        let url = scripted(vec![parts(lines)]).await;
        run(&["state", "t", "g", "--url", &url]).await.assert_one_error(words);
    }
    let partial = reply("200 OK", r#"{"transactions": [], "trouble": "no leader"}"#);
    let ended = run(&["transactions", "--url", &scripted(vec![partial]).await]).await;
    ended.assert_one_error("some transactions may be missing: no leader");
    assert_eq!(text(&ended.stdout), "");
}

#[actix::test]
async fn a_long_search_shows_the_state_and_its_progress_and_can_be_cancelled() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut terminal = Terminal::start(&[], &["state", "t", "g", "key", "ada", "--url", &url]);
    let (mut server, _) = in_time(listener.accept()).await.unwrap();
    let start = [
        "HTTP/1.1 200 OK\r\nconnection: close\r\n\r",
        r#"{"held": [{"partition": 2, "state": {"value": "tea"}, "timers": []}]}"#,
        r#"{"progress": {"stage": "records", "read": 41, "all": 100}}"#,
        "",
    ];
    server.write_all(start.join("\n").as_bytes()).await.unwrap();
    let screen = terminal.shows("41%, Ctrl-C cancels").await;
    assert!(screen.contains("State in partition 2:\r\ntea"), "{screen}");

    terminal.interrupt();
    let mut request = String::new();
    in_time(server.read_to_string(&mut request)).await.unwrap();
    assert!(request.starts_with("GET /topics/t/groups/g/state/key?key=ada&progress"), "{request}");
}
