//! A reader that asks how many partitions there are.

use std::cell::Cell;
use std::future::ready;
use std::io::ErrorKind;

use partix::{Ending, Error, LineReader};
use tokio::time::pause;

use crate::fixture::{dialling, ended, start};
use crate::script::{Act, Server, Wire, close, say};

async fn read_all(server: &Server) -> Result<Ending, Error> {
    ended(&start(server, dialling(server, 1).all_partitions()).await).await
}

fn questions(server: &Server) -> usize {
    server.asked().iter().filter(|request| *request == "PARTITIONS").count()
}

#[track_caller]
fn assert_read_three(server: &Server) {
    assert_eq!([0, 1, 2].map(|partition| server.finished(partition)), [[0, 1]; 3]);
}

/// Three partitions. It meets the first question with `first`, and answers the later ones.
fn answering_after(first: impl FnOnce() -> Act + 'static) -> Server {
    let mut first = Some(first);
    Server::new(3, 2).script(move |_, request| match request {
        "PARTITIONS" => first.take().map_or_else(|| say("PARTITIONS 3\n"), |first| first()),
        _ => Act::Serve,
    })
}

#[actix::test]
async fn the_count_costs_one_request_and_no_connection() {
    pause();
    let server = answering_after(|| say("PARTITIONS 3\n"));
    assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
    assert_read_three(&server);
    assert_eq!((server.opened().len(), server.asked().len()), (3, 3 * 6 + 1));
}

#[actix::test]
async fn a_server_that_does_not_know_the_question_has_one_partition() {
    pause();
    let reactions: [(fn() -> Act, usize); 8] = [
        (|| say("ERR unknown verb\n"), 1),
        (|| say("what?\n"), 1),
        (|| say("7\n"), 1),
        (|| say("REVOKED\n"), 1),
        (|| Act::Ignore, 1),
        (close, 2),
        (|| Act::SayAndClose(b"ERR\n".into()), 2),
        (|| say("usage:\n  COMMITTED, FETCH or COMMIT\n"), 2),
    ];
    for (reaction, connections) in reactions {
        let server = Server::new(1, 2).on("PARTITIONS", reaction);
        assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
        assert_eq!(server.finished(0), [0, 1]);
        assert_eq!((questions(&server), server.opened().len()), (1, connections));
    }
}

#[actix::test]
async fn a_server_that_the_question_strikes_dumb_is_not_asked_again() {
    pause();
    let server = Server::new(1, 2).script(|connection, request| match (connection, request) {
        (1, "COMMITTED 0") | (2.., _) => Act::Serve,
        _ => Act::Ignore,
    });
    assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
    assert_eq!((server.finished(0), questions(&server)), (vec![0, 1], 1));
}

#[actix::test]
async fn a_break_after_reading_has_begun_does_not_raise_the_question_again() {
    pause();
    let server = Server::new(1, 3).script(|_, request| match request {
        "PARTITIONS" => close(),
        "COMMIT 0 1" => Act::ServeAndClose,
        _ => Act::Serve,
    });
    assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
    assert_eq!((server.finished(0), questions(&server)), (vec![0, 1, 2], 1));
}

#[actix::test]
async fn a_passing_failure_is_not_taken_for_one_partition() {
    pause();
    let dead = Wire { requests: 0, replies: 0 };
    let servers = [
        answering_after(|| say("ERR unavailable: try later\n")),
        answering_after(|| say("PARTITIONS 3\n")).wire(1, dead),
        // It goes down just as it is asked.
        answering_after(close).wire(2, dead),
    ];
    for server in servers {
        assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
        assert_read_three(&server);
    }
}

#[actix::test]
async fn a_refused_dial_is_not_taken_for_one_partition() {
    pause();
    let (server, dials) = (answering_after(|| say("PARTITIONS 3\n")), Cell::new(0));
    let dialled = server.clone();
    let dial = move || {
        dials.set(dials.get() + 1);
        let refused = ErrorKind::ConnectionRefused.into();
        ready(if dials.get() <= 3 { Err(refused) } else { Ok(dialled.connect()) })
    };
    let reader = start(&server, LineReader::builder(dial, 1).all_partitions()).await;
    assert_eq!(ended(&reader).await, Ok(Ending::CaughtUp));
    assert_read_three(&server);
}

#[actix::test]
async fn an_answer_that_comes_after_reading_has_begun_still_counts() {
    pause();
    for (late, asked) in [("PARTITIONS 3\n", 1), ("ERR unavailable\n", 2)] {
        let server =
            Server::new(3, 2).script(move |connection, request| match (connection, request) {
                (1, "PARTITIONS") => Act::Ignore,
                (1, "FETCH 0 0") => say(late),
                (_, "PARTITIONS") => say("PARTITIONS 3\n"),
                _ => Act::Serve,
            });
        assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
        assert_read_three(&server);
        assert_eq!(questions(&server), asked);
    }
}

#[actix::test]
async fn a_count_out_of_range_is_a_failure_that_gives_it() {
    pause();
    for count in ["0", "10001"] {
        let server =
            Server::new(1, 2).on("PARTITIONS", move || say(format!("PARTITIONS {count}\n")));
        let failure = read_all(&server).await.unwrap_err();
        assert!(failure.to_string().contains(&format!("has {count} partitions")), "{failure}");
        assert!(server.finished(0).is_empty());
    }
}

#[actix::test]
async fn a_late_empty_is_not_taken_for_the_end_of_the_log() {
    pause();
    let server = Server::new(1, 2).script(|connection, request| match (connection, request) {
        (1, "PARTITIONS") => Act::Ignore,
        (1, "FETCH 0 0") => say("EMPTY\n"),
        _ => Act::Serve,
    });
    assert_eq!(read_all(&server).await, Ok(Ending::CaughtUp));
    assert_eq!((server.finished(0), questions(&server)), (vec![0, 1], 1));
}
