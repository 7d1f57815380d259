//! What `partix read` says, byte for byte, to a server that knows only `COMMITTED`, `FETCH` and
//! `COMMIT`.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::common::in_time;
use crate::process::Partix;

/// Requests and their replies.
type Conversation<'a> = &'a [(&'a str, &'a str)];

const POSITION: Conversation = &[("COMMITTED 0\n", "6\n")];
const ONE_RECORD: Conversation = &[("FETCH 0 6\n", "MSG 6 p0-m6\n"), ("COMMIT 0 7\n", "OK\n")];
const EMPTY: Conversation = &[("FETCH 0 7\n", "EMPTY\n")];
const REVOKED: Conversation = &[("FETCH 0 7\n", "REVOKED\n"), ("COMMIT 0 7\n", "OK\n")];

/// Checks that the reader holds these conversations on one connection, and says and dials no more.
async fn assert_says(options: &[&str], conversations: &[Conversation<'_>]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let reader = Partix::start(&[&["read", &address.to_string()], options].concat());
    let mut stream = BufReader::new(in_time(listener.accept()).await.unwrap().0);
    for (request, reply) in conversations.concat() {
        let mut line = String::new();
        in_time(stream.read_line(&mut line)).await.unwrap();
        assert_eq!(line, request);
        stream.write_all(reply.as_bytes()).await.unwrap();
    }
    let mut rest = String::new();
    in_time(stream.read_to_string(&mut rest)).await.unwrap();
    assert_eq!(rest, "");
    let ended = reader.ended().await;
    assert_eq!((&*ended.success(), ended.stderr.lines().count()), ("p0-m6\n", 1), "{ended:?}");

    // Any further dial of the reader's would be ahead of this one in the queue.
    let ours = TcpStream::connect(address).await.unwrap();
    let (_, next) = in_time(listener.accept()).await.unwrap();
    assert_eq!(next, ours.local_addr().unwrap(), "the reader dialled again");
}

#[actix::test]
async fn with_a_partition_count_it_says_nothing_after_empty() {
    assert_says(&["--partitions", "1"], &[POSITION, ONE_RECORD, EMPTY]).await;
}

#[actix::test]
async fn with_a_partition_count_it_only_repeats_its_commit_after_revoked() {
    assert_says(&["--partitions", "1"], &[POSITION, ONE_RECORD, REVOKED]).await;
}

#[actix::test]
async fn with_no_option_it_asks_one_more_question_whatever_the_answer() {
    for answer in ["PARTITIONS 1\n", "ERR unknown verb\n", "what?\n", ""] {
        assert_says(&[], &[POSITION, &[("PARTITIONS\n", answer)], ONE_RECORD, EMPTY]).await;
    }
}
