//! `partix serve`

use crate::process::{Partix, run};

/// Returns its address too.
async fn serve(options: &[&str]) -> (Partix, String) {
    let mut server = Partix::start(&[&["serve", "--line", "127.0.0.1:0"], options].concat());
    let address = server.says("line protocol on").await;
    (server, address)
}

async fn assert_serves(input: &[u8], expected: &[u8]) {
    let (mut server, address) = serve(&["--topic", "log:1", "--stdin"]).await;
    server.feed(input).await;
    drop(server.child.stdin.take());
    Partix::start(&["read", &address, "--follow"]).assert_prints(expected).await;
}

async fn publish_only(input: &[u8]) -> crate::process::Ended {
    let mut server = Partix::start(&["serve", "--topic", "log:1", "--stdin"]);
    server.feed(input).await;
    server.ended().await
}

#[actix::test]
async fn input_lines_are_served_without_their_endings_or_a_byte_order_mark() {
    assert_serves(b"\xef\xbb\xbfone\r\n\n\xff two \nlast", b"one\n\n\xff two \nlast\n").await;
}

#[actix::test]
async fn the_longest_line_is_served_among_others() {
    let input = format!("a\n{}\nb\n", "x".repeat(1 << 20));
    assert_serves(input.as_bytes(), input.as_bytes()).await;
}

#[actix::test]
async fn a_flood_of_short_lines_is_published() {
    assert_eq!(publish_only(&[b'\n'; 200_000]).await.success(), "");
}

#[actix::test]
async fn a_line_is_served_while_the_input_stays_open_and_a_signal_still_ends_it() {
    for signal in ["INT", "TERM"] {
        let (mut server, address) = serve(&["--topic", "log:1", "--stdin"]).await;
        server.feed(b"one\nunfinis").await;
        Partix::start(&["read", &address, "--follow"]).assert_prints(b"one\n").await;
        let _still_open = server.child.stdin.take();
        server.signal(signal).await;
        assert_eq!(server.ended().await.success(), "");
    }
}

#[actix::test]
async fn a_line_over_the_limit_fails_by_number_and_those_before_are_still_served() {
    let (mut server, address) = serve(&["--topic", "log:1", "--stdin"]).await;
    server.feed(format!("one\n{}\nthree\n", "x".repeat((1 << 20) + 1)).as_bytes()).await;
    server.says("line 2 is over").await;
    assert_eq!(run(&["read", &address]).await.success(), "one\n");
    server.signal("TERM").await;
    let ended = server.ended().await;
    assert!(ended.code == Some(1) && !ended.stderr.contains("line 2"), "{ended:?}");
}

#[actix::test]
async fn utf_16_input_is_refused_by_name() {
    publish_only(b"\xff\xfea\0\n\0").await.assert_failed(1, "UTF-16");
}

#[actix::test]
async fn the_line_topic_need_not_be_the_first() {
    let (_server, address) =
        serve(&["--topic", "a:1", "--topic", "b:3", "--line-topic", "b"]).await;
    assert_eq!(run(&["read", &address, "--partitions", "3"]).await.success(), "");
}

#[actix::test]
async fn what_the_line_group_left_unread_is_reported_at_the_end() {
    let (mut server, address) =
        serve(&["--topic", "log:1", "--line-group", "audit", "--stdin"]).await;
    server.feed(b"one\n").await;
    let refusing = ["read", &address, "--follow", "--attempts", "1", "--", "false"];
    run(&refusing).await.assert_failed(1, "offset 0");
    server.signal("TERM").await;
    assert!(server.says("left unread").await.contains("audit"));
}

#[actix::test]
async fn an_address_beyond_loopback_is_refused_without_the_flag() {
    // Reserved for documentation: no machine has it, so even a broken check could not listen.
    let ended = run(&["serve", "--topic", "log:1", "--line", "192.0.2.1:0"]).await;
    ended.assert_failed(1, "--line-allow-remote");
}

#[actix::test]
async fn a_server_that_cannot_start_says_why() {
    let (_server, taken) = serve(&["--topic", "log:1"]).await;
    let cases: [(&[&str], _); 4] = [
        (&["--topic", "log:1"], "cannot listen"),
        (&[], "needs a topic"),
        (&["--topic", "log:1", "--line-topic", "other"], "\"other\" does not exist"),
        (&["--topic", "log:1", "--topic", "log:2"], "already has 1"),
    ];
    for (options, reason) in cases {
        run(&[&["serve", "--line", &taken], options].concat()).await.assert_failed(1, reason);
    }
}

#[actix::test]
async fn the_kafka_listener_prints_its_port_answers_there_and_ends_on_a_signal() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut server = Partix::start(&["serve", "--kafka", "127.0.0.1:0"]);
    let mut client =
        tokio::net::TcpStream::connect(server.says("Kafka protocol on").await).await.unwrap();
    client.write_all(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x07\xff\xff").await.unwrap();
    let (_length, correlation) =
        (client.read_u32().await.unwrap(), client.read_u32().await.unwrap());
    assert_eq!((correlation, client.read_i16().await.unwrap()), (7, 0));
    server.signal("TERM").await;
    assert_eq!(server.ended().await.success(), "");
}

#[actix::test]
async fn the_kafka_listener_refuses_bad_settings() {
    for (option, value, words) in
        [("--kafka-advertise", "host", "HOST:PORT"), ("--kafka-auto-create", "0", "1..=10000")]
    {
        run(&["serve", "--kafka", "127.0.0.1:0", option, value]).await.assert_failed(2, words);
    }
}
