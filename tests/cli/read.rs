//! `partix read`, against a server in this process so that its commits can be seen.

use actix::{Actor, Addr};
use partix::{Broker, Committed, CreateTopic, LineServer, NewRecord, Publish, PublishBatch};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::common::in_time;
use crate::process::{Ended, Partix, run};
use crate::terminal::Terminal;

async fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

struct Log {
    broker: Addr<Broker>,
    address: String,
}

impl Log {
    async fn new(values: &[&str]) -> Self {
        Self::of(CreateTopic::new("log", 2), values).await
    }

    async fn of(topic: CreateTopic, values: &[&str]) -> Self {
        let broker = Broker::default().start();
        broker.send(topic).await.unwrap().unwrap();
        let (listener, address) = listener().await;
        let server = LineServer::open(&broker, "log", "line").await.unwrap();
        actix::spawn(server.run_until(listener, std::future::pending()));
        let log = Self { broker, address };
        log.publish(0, values).await;
        log
    }

    async fn publish(&self, partition: u32, values: &[&str]) {
        let batch = PublishBatch::new("log", values.iter().map(|value| value.to_string()));
        self.broker.send(batch.partition(partition)).await.unwrap().unwrap();
    }

    async fn saved(&self) -> u64 {
        self.broker.send(Committed::new("log", "line", 0)).await.unwrap().unwrap()
    }

    fn start(&self, options: &[&str]) -> Partix {
        Partix::start(&[&["read", &self.address], options].concat())
    }

    async fn read(&self, options: &[&str]) -> Ended {
        self.start(options).ended().await
    }
}

#[actix::test]
async fn it_prints_each_payload_once_and_then_its_counts() {
    let log = Log::new(&["one", "", "two\nlines"]).await;
    let first = log.read(&[]).await;
    assert_eq!(first.success(), "one\n\ntwo\nlines\n");
    assert_eq!(first.stderr, "fetched=3 committed=3\n");

    let second = log.read(&[]).await;
    assert_eq!((&*second.success(), second.last_line()), ("", "fetched=0 committed=0"));
}

#[actix::test]
async fn with_no_option_it_reads_every_partition() {
    let log = Log::of(CreateTopic::new("log", 4), &["same"]).await;
    log.publish(3, &["same"]).await;
    let ended = log.read(&[]).await;
    assert_eq!((&*ended.success(), &*ended.stderr), ("same\nsame\n", "fetched=2 committed=2\n"));
}

#[actix::test]
async fn with_a_partition_count_it_reads_just_those() {
    let log = Log::new(&["one"]).await;
    log.publish(1, &["two"]).await;
    let ended = log.read(&["--partitions", "1"]).await;
    assert_eq!((&*ended.success(), &*ended.stderr), ("one\n", "fetched=1 committed=1\n"));
}

#[actix::test]
async fn a_follower_prints_the_first_record_of_another_partition() {
    let log = Log::new(&["one"]).await;
    let mut reader = log.start(&["--follow"]);
    reader.assert_prints(b"one\n").await;
    log.publish(1, &["two"]).await;
    reader.assert_prints(b"two\n").await;
}

#[actix::test]
async fn a_payload_is_escaped_for_a_terminal_and_for_nothing_else() {
    let log = Log::new(&["\x1b[2J"]).await;
    assert_eq!(log.read(&[]).await.success(), "\x1b[2J\n");
    log.publish(0, &["\x1b[2J"]).await;
    Terminal::start(&[], &["read", &log.address]).shows(r"\u{1b}[2J").await;
}

#[actix::test]
async fn lines_of_several_partitions_are_never_mixed() {
    let (a, b) = ("a".repeat(200_000), "b".repeat(200_000));
    let log = Log::new(&[&a, &a]).await;
    log.publish(1, &[&b, &b]).await;
    let printed = log.read(&["--partitions", "2"]).await.success();
    let mut lines = Vec::from_iter(printed.lines());
    lines.sort();
    assert!(lines == [&a, &a, &b, &b]);
}

#[actix::test]
async fn the_counts_come_last_whatever_is_logged() {
    let log = Log::new(&["one"]).await;
    let ended = Partix::logging("trace", &["read", &log.address]).ended().await;
    assert!(ended.stderr.contains("connected"), "{ended:?}");
    assert_eq!((&*ended.success(), ended.last_line()), ("one\n", "fetched=1 committed=1"));
}

#[actix::test]
async fn a_follower_prints_new_records_until_a_signal() {
    for signal in ["INT", "TERM"] {
        let log = Log::new(&["one"]).await;
        let mut reader = log.start(&["--follow"]);
        reader.assert_prints(b"one\n").await;
        log.publish(0, &["two"]).await;
        reader.assert_prints(b"two\n").await;
        reader.signal(signal).await;
        let ended = reader.ended().await;
        assert_eq!((&*ended.success(), ended.last_line()), ("", "fetched=2 committed=2"));
    }
}

#[actix::test]
async fn it_says_why_it_waits_and_a_signal_ends_the_wait() {
    let (listener, address) = listener().await;
    let mut reader = Partix::start(&["read", &address]);
    drop(in_time(listener.accept()).await.unwrap());
    reader.says("will dial again").await;
    reader.signal("TERM").await;
    let ended = reader.ended().await;
    assert_eq!((ended.code, ended.last_line()), (Some(0), "fetched=0 committed=0"));
}

#[actix::test]
async fn a_revoked_reader_exits_0_and_the_next_repeats_nothing() {
    let log = Log::of(CreateTopic::new("log", 1), &["one"]).await;
    let mut first = log.start(&["--follow"]);
    first.assert_prints(b"one\n").await;
    assert_eq!(log.read(&[]).await.success(), "");
    assert_eq!(first.ended().await.success(), "");
}

#[actix::test]
async fn a_closed_pipe_ends_it_quietly_with_nothing_unwritten_committed() {
    // Longer than a pipe holds, so it cannot be written before the close.
    let log = Log::new(&["one", &"x".repeat(1 << 20), "three"]).await;
    let mut reader = log.start(&["--follow"]);
    reader.assert_prints(b"one\n").await;
    drop(reader.child.stdout.take());
    let ended = reader.ended().await;
    assert_eq!((ended.code, &*ended.stderr), (Some(0), "fetched=2 committed=1\n"));
    assert_eq!(log.saved().await, 1);
}

#[actix::test]
async fn a_server_of_another_protocol_is_a_failure_that_quotes_it() {
    let (listener, address) = listener().await;
    actix::spawn(async move {
        let mut open = Vec::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            stream.write_all(b"220 mail ready\r\n").await.unwrap();
            open.push(stream);
        }
    });
    let ended = run(&["read", &address]).await;
    ended.assert_failed(1, "220 mail ready");
    assert_eq!(ended.last_line(), "fetched=0 committed=0");
}

#[actix::test]
async fn a_partition_count_that_the_server_lacks_is_a_failure() {
    let log = Log::new(&["one"]).await;
    log.read(&["--partitions", "3"]).await.assert_failed(1, "no partition 2");
    log.read(&["--partitions", "0"]).await.assert_failed(1, "partition count");
}

#[actix::test]
async fn a_command_gets_the_payload_and_its_place() {
    let log = Log::new(&["one", "two"]).await;
    log.publish(1, &["three"]).await;
    let script = r#"echo "$PARTIX_PARTITION $PARTIX_OFFSET $(cat)""#;
    let ended = log.read(&["--partitions", "2", "--", "sh", "-c", script]).await;
    let mut lines = Vec::from_iter(ended.success().lines().map(String::from));
    lines.sort();
    assert_eq!(lines, ["0 0 one", "0 1 two", "1 0 three"]);
    assert_eq!(ended.last_line(), "fetched=3 committed=3");
}

#[actix::test]
async fn a_command_goes_through_no_shell_and_need_not_read_its_input() {
    let log = Log::new(&[&"x".repeat(1 << 20)]).await;
    assert_eq!(
        log.read(&["--", "echo", "$PARTIX_OFFSET; *"]).await.success(),
        "$PARTIX_OFFSET; *\n"
    );
    assert_eq!(log.saved().await, 1);
}

#[actix::test]
async fn a_failing_command_is_retried_and_its_record_is_not_committed() {
    let log = Log::new(&["a", "b", "c"]).await;
    let script = "cat; test $PARTIX_OFFSET != 1";
    let ended = log.read(&["--attempts", "2", "--", "sh", "-c", script]).await;
    ended.assert_failed(1, "offset 1");
    assert_eq!((&*ended.stdout, ended.last_line()), (&b"abb"[..], "fetched=2 committed=1"));
    assert_eq!(log.saved().await, 1);
}

#[actix::test]
async fn a_command_that_is_missing_or_hangs_commits_nothing() {
    let log = Log::new(&["a"]).await;
    log.read(&["--", "./no-such-program"]).await.assert_failed(1, "cannot run");
    let hanging = ["--attempts", "1", "--timeout", "1", "--", "sleep", "100"];
    log.read(&hanging).await.assert_failed(1, "gave up on offset 0");
    assert_eq!(log.saved().await, 0);
}

#[actix::test]
async fn a_command_can_tell_a_tombstone_from_an_empty_value() {
    let log = Log::new(&[""]).await;
    let tombstone = Publish::new("log", NewRecord::tombstone("key")).partition(0);
    log.broker.send(tombstone).await.unwrap().unwrap();
    let ended = log.read(&["--", "sh", "-c", "echo ${PARTIX_TOMBSTONE-unset}"]).await;
    assert_eq!(ended.success(), "unset\n1\n");
}

#[actix::test]
async fn a_command_is_told_of_records_that_were_evicted_unread() {
    let value = "x".repeat(10_000);
    let log = Log::of(CreateTopic::new("log", 1).budget(25_000).drop_oldest(), &[&value]).await;
    for _ in 1..5 {
        log.publish(0, &[&value]).await;
    }
    let ended = log.read(&["--", "sh", "-c", "echo $PARTIX_OFFSET ${PARTIX_GAP-unset}"]).await;
    assert_eq!(ended.success(), "3 3\n4 unset\n");
}

/// A process that was left would hold standard output open, and so the test would run out of time.
#[actix::test]
async fn a_command_that_is_cut_short_leaves_no_process_behind() {
    let log = Log::new(&["a"]).await;
    let timed = ["--attempts", "1", "--timeout", "1", "--", "sh", "-c", "sleep 100 & wait"];
    log.read(&timed).await.assert_failed(1, "gave up on offset 0");
    let stopped = log.read(&["--", "sh", "-c", "sleep 100 & kill -TERM $PPID; wait"]).await;
    assert_eq!((stopped.code, stopped.last_line()), (Some(1), "fetched=1 committed=0"));
}

#[actix::test]
async fn a_command_that_dies_of_a_pipe_of_its_own_has_failed() {
    let log = Log::new(&["a"]).await;
    let ended = log.read(&["--attempts", "2", "--", "sh", "-c", "cat; kill -PIPE $$"]).await;
    ended.assert_failed(1, "SIGPIPE");
    assert_eq!((&*ended.stdout, log.saved().await), (&b"aa"[..], 0));
}

#[actix::test]
async fn a_command_that_dies_of_the_closed_output_ends_it_quietly() {
    for command in [&["--", "yes"][..], &["--", "sh", "-c", "yes; exit $?"]] {
        let log = Log::new(&["a"]).await;
        let mut reader = log.start(command);
        reader.assert_prints(b"y\n").await;
        drop(reader.child.stdout.take());
        let ended = reader.ended().await;
        assert_eq!((ended.code, &*ended.stderr), (Some(0), "fetched=1 committed=0\n"));
    }
}

#[actix::test]
async fn a_command_under_way_at_a_signal_finishes_and_is_committed() {
    let log = Log::new(&["a"]).await;
    let ended = log.read(&["--follow", "--", "sh", "-c", "kill -TERM $PPID; cat"]).await;
    assert_eq!((&*ended.success(), ended.last_line()), ("a", "fetched=1 committed=1"));
}
