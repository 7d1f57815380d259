//! `--url` and the token: what is wrong with either is one line.

use partix::Limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use crate::app::{app, target, token};
use crate::operating::{Site, TOKEN};
use crate::process::{Partix, run};

/// The URL of a server that gives these replies, one to a connection, and then is silent.
pub async fn scripted(replies: Vec<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    actix::spawn(async move {
        let mut open = Vec::new();
        for reply in replies {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(reply.as_bytes()).await.unwrap();
            open.push(stream);
        }
        std::future::pending::<()>().await
    });
    url
}

pub fn reply(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

#[actix::test]
async fn the_url_comes_after_the_subcommand_or_before_it_or_from_the_environment() {
    let site = target().await;
    let (topic, with_slash) = (site.topic(1).await, format!("{}/#/topics", site.url));
    for (variable, arguments) in [
        (&*site.url, &["topics"][..]),
        ("memory://", &["--url", &with_slash, "topics"]),
        ("memory://", &["topics", "--url", &site.url, "describe", &topic]),
    ] {
        let partix =
            Partix::with_env(&[("PARTIX_URL", variable), ("PARTIX_TOKEN", TOKEN)], arguments);
        assert!(partix.ended().await.success().contains(&topic));
    }
    run(&["topics"]).await.assert_failed(2, "give --url or set PARTIX_URL");
    run(&["--url", &site.url, "serve", "--stdin", "--topic", "t:1"])
        .await
        .assert_failed(2, "--backend");
}

#[actix::test]
async fn a_missing_or_wrong_token_is_named() {
    let site = target().await;
    for subcommand in [&["topics"][..], &["lag"], &["tail", "t", "--follow"], &["publish", "t"]] {
        let arguments = [subcommand, &["--url", &site.url]].concat();
        run(&arguments).await.assert_one_error("set PARTIX_TOKEN");
        let wrong = Partix::with_env(&[("PARTIX_TOKEN", "hunter2")], &arguments).ended().await;
        wrong.assert_one_error("refuses the token in PARTIX_TOKEN");
        assert!(!wrong.stderr.contains("hunter2"));
    }
}

#[actix::test]
async fn a_read_only_app_refuses_a_large_publish_in_its_own_words() {
    let site = app(Limits::default(), token().read_only(), |web| web);
    let ended = site.pipe("x".repeat(900_000), &["publish", &site.topic(1).await]).await;
    ended.assert_one_error("read-only; 0 records before it were published");
}

#[actix::test]
async fn a_url_that_leads_nowhere_is_named_without_its_password() {
    // Bound and not listening, so that it refuses connections and no other test can take it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    for (scheme, words) in [
        ("http://", &*format!("cannot reach http://{address}")),
        ("https://", "TLS"),
        ("memory://", "inside its app"),
        ("", "must begin with http:// or kafka://"),
    ] {
        let ended = run(&["topics", "--url", &format!("{scheme}ada:hunter2@{address}")]).await;
        ended.assert_one_error(words);
        assert!(!ended.stderr.contains("hunter2"));
    }
}

#[cfg(not(feature = "kafka"))]
#[actix::test]
async fn a_build_without_kafka_says_how_to_get_it() {
    run(&["topics", "--url", "kafka://"]).await.assert_one_error("--features cli,kafka");
}

#[actix::test]
async fn a_url_with_the_wrong_path_is_not_taken_for_a_missing_topic_or_group() {
    let site = target().await;
    for url in [site.url.replace("/partix", ""), format!("{}/more", site.url)] {
        let wrong = Site::new(site.broker.clone(), url);
        for arguments in [&["tail", "t"][..], &["lag", "g"], &["seek", "t", "g", "--to", "0"]] {
            wrong.run(arguments).await.assert_one_error("must be that of a partix scope");
        }
    }
}

#[actix::test]
async fn a_server_that_is_frozen_or_is_not_partix_is_named() {
    for (replies, words) in [
        (vec![], "was silent for 2s"),
        (vec![reply("200 OK", "<html>")], "must be that of a partix scope"),
        (vec![reply("200 OK", "{}")], "not a scope of this version"),
        (vec!["220 mail ready\r\n\r\n".into()], "not HTTP"),
        (vec![reply("502 Bad Gateway", "<html>\n")], "answered 502 Bad Gateway"),
        (vec![reply("500 Oops", r#"{"error": "a\n\u001b[2J"}"#)], r"a\n\u{1b}[2J"),
    ] {
        let url = scripted(replies).await;
        run(&["topics", "--url", &url, "--timeout", "2s"]).await.assert_one_error(words);
    }
}

#[actix::test]
async fn a_partial_list_of_groups_is_printed_but_is_no_success() {
    let partial = r#"{"groups": [{"topic": "t", "group": "g", "lag": 7}], "trouble": "no leader"}"#;
    let ended =
        run(&["lag", "--json", "--url", &scripted(vec![reply("200 OK", partial)]).await]).await;
    ended.assert_one_error("some groups may be missing: no leader");
    assert!(ended.stdout.starts_with(br#"{"topic":"t","group":"g","lag":7"#));
}

#[actix::test]
async fn a_batch_whose_outcome_is_unknown_is_not_sent_again() {
    let url = scripted(vec![
        reply("200 OK", r#"{"name": "t", "log": "1", "partitions": 1, "offsets": []}"#),
        reply("503 Service Unavailable", r#"{"error": "no reply came in time"}"#),
        reply("201 Created", r#"{"ids": ["p0:1"]}"#),
    ]);
    let mut publish = Partix::start(&["publish", "t", "--url", &url.await]);
    publish.feed(b"once\n").await;
    publish.ended().await.assert_one_error("may or may not be stored: no reply came in time");
}

#[actix::test]
async fn a_purge_that_has_stopped_a_redrive_says_so() {
    let letters = r#"{"log": "1", "dead_letters":
        [{"id": "p0:0", "origin": "p0:0", "attempts": 1, "error": "no"}]}"#;
    let replies = [r#"{"groups": []}"#, letters, r#"{"purged": 1, "stopped_redrive": true}"#];
    let url = scripted(replies.map(|body| reply("200 OK", body)).into()).await;
    let ended = run(&["dead-letters", "t", "g", "purge", "--yes", "--url", &url]).await;
    assert!(ended.stderr.contains("warning: this has stopped a redrive"), "{}", ended.stderr);
}

#[actix::test]
async fn a_change_whose_reply_is_lost_may_have_happened_and_a_refused_one_has_not() {
    let topic = r#"{"name": "t", "log": "1", "partitions": 1, "offsets": []}"#;
    let preview = r#"{"log": "1", "replayed": 1, "skipped": 0, "partitions": []}"#;
    let groups = r#"{"groups": []}"#;
    let letters = r#"{"log": "1", "dead_letters":
        [{"id": "p0:0", "origin": "p0:0", "attempts": 1, "error": "no"}]}"#;
    for (change, arguments, reads) in [
        ("deletion", &["topics", "delete", "t"][..], &[topic][..]),
        ("seek", &["seek", "t", "g", "--to", "0"], &[preview]),
        ("purge", &["dead-letters", "t", "g", "purge"], &[groups, letters]),
        ("redrive", &["dead-letters", "t", "g", "redrive"], &[groups, letters]),
    ] {
        let doubt = format!("error: the {change} may or may not have happened: ");
        for (last, words) in [
            (reply("504 Gateway Timeout", ""), &*doubt),
            (reply("503 Busy", r#"{"error": "busy", "no_effect": true}"#), "error: busy"),
            (reply("409 Conflict", r#"{"error": "replaced"}"#), "error: replaced"),
        ] {
            let replies = reads.iter().map(|body| reply("200 OK", body)).chain([last]);
            let url = scripted(replies.collect()).await;
            run(&[arguments, &["--yes", "--url", &url]].concat()).await.assert_one_error(words);
        }
    }
}
