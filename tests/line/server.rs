//! `LineServer`, spoken to in literal bytes over a real socket.

use std::net::SocketAddr;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{Broker, Committed, CreateTopic, LineServer, NewRecord, Publish, PublishBatch};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{advance, pause, resume};

use crate::common::{Gate, in_time, text};

const HOUR: Duration = Duration::from_secs(3600);

struct Served {
    broker: Addr<Broker>,
    address: SocketAddr,
    stop: Gate,
}

impl Served {
    /// Three records, and a handover so long that only an event can end it.
    async fn new() -> Self {
        Self::with(|server| server.handover(HOUR)).await
    }

    async fn with(set_up: fn(LineServer) -> LineServer) -> Self {
        let served = Self::empty(CreateTopic::new("log", 2), set_up).await;
        served.publish(&["a", "b", "c"]).await;
        served
    }

    async fn empty(topic: CreateTopic, set_up: fn(LineServer) -> LineServer) -> Self {
        let broker = Broker::default().start();
        broker.send(topic).await.unwrap().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, stop) = (listener.local_addr().unwrap(), Gate::default());
        let server = set_up(LineServer::open(&broker, "log", "readers").await.unwrap());
        let gate = stop.clone();
        actix::spawn(server.run_until(listener, async move { gate.passed().await }));
        Self { broker, address, stop }
    }

    async fn publish(&self, values: &[&str]) {
        let batch = PublishBatch::new("log", values.iter().map(|it| it.to_string())).partition(0);
        self.broker.send(batch).await.unwrap().unwrap();
    }

    async fn saved(&self) -> u64 {
        self.broker.send(Committed::new("log", "readers", 0)).await.unwrap().unwrap()
    }

    async fn client(&self) -> Client {
        Client(BufReader::new(TcpStream::connect(self.address).await.unwrap()))
    }

    async fn holder(&self) -> Client {
        let mut client = self.client().await;
        assert_eq!(client.ask("COMMITTED 0\n").await, "0\n");
        client
    }

    /// Returns once `holder` has been told of it; its own answer is left unread.
    async fn newcomer(&self, holder: &mut Client) -> Client {
        let mut client = self.client().await;
        client.send("COMMITTED 0\n").await;
        in_time(async { while holder.ask("FETCH 0 0\n").await != "REVOKED\n" {} }).await;
        client
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Empty once the server has closed the connection.
    async fn reply(&mut self) -> String {
        let mut line = Vec::new();
        let _ = in_time(self.0.read_until(b'\n', &mut line)).await;
        text(&line)
    }

    async fn ask(&mut self, bytes: impl AsRef<[u8]>) -> String {
        self.send(bytes).await;
        self.reply().await
    }
}

/// Time is paused only for the jump, since it would race ahead while a socket is awaited.
async fn skip(time: Duration) {
    pause();
    advance(time).await;
    resume();
}

#[actix::test]
async fn requests_work_as_typed_by_hand() {
    let served = Served::new().await;
    let mut client = served.client().await;
    assert_eq!(client.ask("committed 0\r\n").await, "0\n");
    assert_eq!(client.ask("  Fetch   0\t1 \r\n").await, "MSG 1 b\n");
    assert_eq!(client.ask("commit 0 2\n").await, "OK\n");
    assert_eq!(client.ask("COMMITTED 0\n").await, "2\n");
    assert_eq!(served.saved().await, 2);
}

#[actix::test]
async fn requests_sent_together_are_answered_in_order() {
    let served = Served::new().await;
    let mut client = served.client().await;
    client.send("FETCH 0 0\nFETCH 1 1\nFETCH 0 2\nFETCH 0 1\nFETCH 0 3\n").await;
    client.send("FETCH 0 18446744073709551615\n").await;
    for expected in ["MSG 0 a\n", "EMPTY\n", "MSG 2 c\n", "MSG 1 b\n", "EMPTY\n", "EMPTY\n"] {
        assert_eq!(client.reply().await, expected);
    }
}

#[actix::test]
async fn a_bad_request_gets_an_err_that_names_the_fault_and_the_connection_lives() {
    let served = Served::new().await;
    let mut client = served.holder().await;
    let requests: [(&[u8], _); 12] = [
        (b"\n", "unknown verb"),
        (b"PING\n", "PING"),
        (b"\xff\0\n", "unknown verb"),
        (b"COMMITTED 2\n", "no partition 2"),
        (b"FETCH 2 0\n", "no partition 2"),
        (b"COMMIT 2 0\n", "no partition 2"),
        (b"FETCH 4294967296 0\n", "4294967296"),
        (b"COMMIT 0 -1\n", "-1"),
        (b"COMMIT 0 18446744073709551616\n", "18446744073709551616"),
        (b"COMMIT 0 4\n", "past the end"),
        (b"COMMIT 0\n", "missing"),
        (b"COMMIT 0 1 2\n", "unexpected"),
    ];
    for (request, fault) in requests {
        let reply = client.ask(request).await;
        assert!(reply.starts_with("ERR ") && reply.contains(fault), "{reply}");
        assert_eq!(client.ask("FETCH 0 0\n").await, "MSG 0 a\n");
    }
    assert_eq!(served.saved().await, 0);
}

#[actix::test]
async fn a_line_over_the_limit_gets_one_err_and_none_of_it_is_obeyed() {
    let served = Served::new().await;
    let mut client = served.holder().await;
    assert_eq!(client.ask(format!("{:255}\n", "FETCH 0 0")).await, "MSG 0 a\n");
    for line in [format!("{:256}\n", "COMMIT 0 1"), format!("{:>5130}\n", "COMMIT 0 1")] {
        assert_eq!(client.ask(line).await, "ERR a request may have 256 bytes at most\n");
        assert_eq!(client.ask("COMMITTED 0\n").await, "0\n");
    }
}

#[actix::test]
async fn a_request_cut_off_by_a_close_is_ignored() {
    let served = Served::new().await;
    let mut client = served.holder().await;
    client.send("COMMIT 0 1").await;
    client.0.shutdown().await.unwrap();
    assert_eq!(client.reply().await, "");
    assert_eq!(served.saved().await, 0);
}

#[actix::test]
async fn only_a_payload_with_a_line_ending_is_sent_in_base64() {
    let served = Served::new().await;
    served.publish(&["a\nb", "a\r", "", " \0 "]).await;
    let mut client = served.client().await;
    for (offset, reply) in
        (3..).zip(["MSG64 3 YQpi\n", "MSG64 4 YQ0=\n", "MSG 5 \n", "MSG 6  \0 \n"])
    {
        assert_eq!(client.ask(format!("FETCH 0 {offset}\n")).await, reply);
    }
}

#[actix::test]
async fn it_says_how_many_partitions_it_has() {
    assert_eq!(Served::new().await.client().await.ask("PARTITIONS\n").await, "PARTITIONS 2\n");
}

#[actix::test]
async fn a_tombstone_has_no_payload_and_no_space_before_one() {
    let served = Served::new().await;
    let tombstone = Publish::new("log", NewRecord::tombstone("key")).partition(0);
    served.broker.send(tombstone).await.unwrap().unwrap();
    assert_eq!(served.client().await.ask("FETCH 0 3\n").await, "MSG 3\n");
}

#[actix::test]
async fn a_fetch_of_an_evicted_offset_gets_the_earliest_record() {
    let topic = CreateTopic::new("log", 1).budget(25_000).drop_oldest();
    let (served, value) = (Served::empty(topic, |server| server).await, "x".repeat(10_000));
    for _ in 0..5 {
        served.publish(&[&value]).await;
    }
    let mut client = served.client().await;
    assert_eq!(client.ask("FETCH 0 0\n").await, format!("MSG 3 {value}\n"));
    assert_eq!(client.ask("COMMIT 0 4\n").await, "OK\n");
}

#[actix::test]
async fn a_newcomer_starts_from_the_last_commit_and_later_ones_are_refused() {
    let served = Served::new().await;
    let mut old = served.holder().await;
    let mut new = served.newcomer(&mut old).await;
    assert_eq!(old.ask("COMMIT 0 2\n").await, "OK\n");
    assert_eq!(new.reply().await, "2\n");

    assert!(old.ask("COMMIT 0 3\n").await.starts_with("ERR revoked"));
    assert_eq!(old.ask("FETCH 0 2\n").await, "REVOKED\n");
    assert_eq!(new.ask("FETCH 0 2\n").await, "MSG 2 c\n");
    drop(new);
    assert!(old.ask("COMMIT 0 3\n").await.starts_with("ERR revoked"));
    assert_eq!(served.saved().await, 2);
}

#[actix::test]
async fn a_closed_socket_ends_the_newcomers_wait() {
    let served = Served::new().await;
    let mut old = served.holder().await;
    let mut new = served.newcomer(&mut old).await;
    drop(old);
    assert_eq!(new.reply().await, "0\n");
}

#[actix::test]
async fn a_holder_that_never_commits_is_fenced_at_the_deadline() {
    let served = Served::with(|server| server).await;
    let mut old = served.holder().await;
    let mut new = served.newcomer(&mut old).await;
    skip(Duration::from_secs(3)).await;
    assert_eq!(new.reply().await, "0\n");
    assert!(old.ask("COMMIT 0 1\n").await.starts_with("ERR revoked"));
    assert_eq!(new.ask("COMMIT 0 2\n").await, "OK\n");
}

#[actix::test]
async fn of_two_newcomers_the_newer_takes_the_partition() {
    let served = Served::new().await;
    let mut old = served.holder().await;
    let mut overtaken = served.newcomer(&mut old).await;
    let mut newest = served.client().await;
    newest.send("COMMITTED 0\n").await;
    assert_eq!(overtaken.reply().await, "0\n");
    assert_eq!(overtaken.ask("FETCH 0 0\n").await, "REVOKED\n");
    assert!(overtaken.ask("COMMIT 0 0\n").await.starts_with("ERR revoked"));

    assert_eq!(old.ask("COMMIT 0 1\n").await, "OK\n");
    assert_eq!(newest.reply().await, "1\n");
}

#[actix::test]
async fn a_bystander_may_fetch_and_take_another_partition_but_not_commit() {
    let served = Served::new().await;
    let (mut holder, mut other) = (served.holder().await, served.client().await);
    assert_eq!(other.ask("COMMITTED 1\n").await, "0\n");
    assert_eq!(other.ask("FETCH 0 0\n").await, "MSG 0 a\n");
    assert!(other.ask("COMMIT 0 1\n").await.starts_with("ERR revoked"));
    assert_eq!(holder.ask("FETCH 0 0\n").await, "MSG 0 a\n");
}

#[actix::test]
async fn a_connection_over_the_limit_is_turned_away_until_one_closes() {
    let served = Served::with(|server| server.connections(1)).await;
    let (mut first, mut second) = (served.holder().await, served.client().await);
    assert!(second.reply().await.starts_with("ERR unavailable"));
    assert_eq!(second.reply().await, "");

    first.0.shutdown().await.unwrap();
    assert_eq!(first.reply().await, "");
    assert_eq!(served.client().await.ask("FETCH 0 0\n").await, "MSG 0 a\n");
}

#[actix::test]
async fn only_an_idle_connection_is_closed() {
    let served = Served::new().await;
    let mut client = served.holder().await;
    for _ in 0..2 {
        skip(Duration::from_secs(200)).await;
        assert_eq!(client.ask("FETCH 0 0\n").await, "MSG 0 a\n");
    }
    skip(Duration::from_secs(301)).await;
    assert_eq!(client.reply().await, "");
}

#[actix::test]
async fn a_client_that_never_reads_is_not_read_from_and_is_dropped() {
    let served = Served::new().await;
    served.publish(&[&"x".repeat(1 << 20)]).await;
    let mut deaf = served.holder().await;
    // Far more than socket buffers hold, so only a server that queues replies reaches the commit.
    deaf.send("FETCH 0 3\n".repeat(200) + "COMMIT 0 1\n").await;
    let mut other = served.client().await;
    for _ in 0..300 {
        assert_eq!(other.ask("FETCH 0 0\n").await, "MSG 0 a\n");
    }
    skip(Duration::from_secs(301)).await;
    assert_eq!(served.client().await.ask("COMMITTED 0\n").await, "0\n");
}

#[actix::test]
async fn stopping_the_server_closes_its_connections() {
    let served = Served::new().await;
    let mut client = served.holder().await;
    served.stop.open();
    assert_eq!(client.reply().await, "");
}
