//! Gaps, following, several partitions, revocation and failing handlers.

use std::future::ready;
use std::io::Cursor;
use std::pin::Pin;

use partix::{CaughtUp, Delivery, Ending, Error, LineReader, Nack, Retry};
use tokio::io::{AsyncRead, join, sink};
use tokio::time::{pause, sleep};

use crate::common::{Journal, in_time};
use crate::fixture::{SECOND, dialling, ended, metrics, read, start, start_slow, stop};
use crate::script::{Act, Server, close, say};

fn with_gaps() -> Server {
    let server = Server::new(1, 0);
    [0, 4, 9].into_iter().for_each(|offset| server.put(0, offset, "x"));
    server
}

#[actix::test]
async fn a_commit_passes_a_gap_only_with_the_record_after_it() {
    pause();
    let server = with_gaps();
    let reader = start_slow(&server, dialling(&server, 1), 4, 2 * SECOND).await;
    sleep(SECOND).await;
    assert_eq!(server.saved(0), [1]);

    assert_eq!(ended(&reader).await, Ok(Ending::CaughtUp));
    assert_eq!((server.finished(0), server.saved(0)), (vec![0, 4, 9], vec![1, 5, 10]));
}

#[actix::test]
async fn a_handler_is_told_of_each_gap() {
    pause();
    let gaps = Journal::new();
    let seen = gaps.clone();
    let handler = move |delivery: Delivery| {
        seen.push(delivery.gap());
        ready(Ok(()))
    };
    ended(&dialling(&with_gaps(), 1).start(handler).await.unwrap()).await.unwrap();
    assert_eq!(gaps.entries(), [None, Some(1..4), Some(5..9)]);
}

#[actix::test]
async fn a_follower_outlasts_the_end_and_caught_up_covers_what_came_since() {
    pause();
    let server = Server::new(2, 1);
    let reader = start(&server, dialling(&server, 2).follow()).await;
    for offset in 1..4 {
        sleep(SECOND).await;
        server.put(0, offset, "late");
        server.put(1, offset, "late");
        assert_eq!(in_time(reader.consumer().send(CaughtUp)).await, Ok(Ok(())));
        assert_eq!([0, 1].map(|p| server.saved(p).pop()), [Some(offset + 1); 2]);
    }
    assert_eq!(stop(&reader).await, Ok(()));
    assert_eq!(server.opened().len(), 2);
}

#[actix::test]
async fn an_idle_follower_asks_about_five_times_a_second() {
    pause();
    let server = Server::new(1, 0);
    let _reader = start(&server, dialling(&server, 1).follow()).await;
    sleep(20 * SECOND).await;
    assert!((90..220).contains(&server.asked().len()), "{}", server.asked().len());
}

#[actix::test]
async fn losing_one_partition_leaves_the_others_running() {
    pause();
    let server = Server::new(3, 4).on("FETCH 1 2", || say("REVOKED\n"));
    let reader = start_slow(&server, dialling(&server, 3), 2, SECOND).await;
    assert_eq!(ended(&reader).await, Ok(Ending::Revoked));
    assert_eq!([0, 1, 2].map(|p| server.finished(p).len()), [4, 2, 4]);
    server.assert_commits_follow_work();
}

#[actix::test]
async fn a_follower_never_goes_back_to_a_revoked_partition() {
    pause();
    for (request, reply) in [("FETCH 1 1", "REVOKED\n"), ("COMMIT 1 1", "ERR revoked: taken\n")] {
        let server = Server::new(2, 3).on(request, move || Act::SayAndClose(reply.into()));
        let reader = start(&server, dialling(&server, 2).follow()).await;
        sleep(30 * SECOND).await;
        server.put(0, 3, "late");
        assert_eq!(in_time(reader.consumer().send(CaughtUp)).await, Ok(Ok(())));

        assert_eq!((server.finished(0), server.finished(1)), (vec![0, 1, 2, 3], vec![0]));
        assert_eq!(server.opened().len(), 2);
        assert_eq!(stop(&reader).await, Ok(()));
    }
}

#[actix::test]
async fn failing_to_repeat_a_saved_commit_is_no_failure() {
    pause();
    let failures: [fn() -> Act; 4] =
        [close, || Act::Ignore, || say("ERR revoked\n"), || say("what\n")];
    for failure in failures {
        let mut was_told = false;
        let server = Server::new(1, 4).script(move |_, request| match request {
            "FETCH 0 2" => {
                was_told = true;
                say("REVOKED\n")
            }
            _ if was_told => failure(),
            _ => Act::Serve,
        });
        let reader = start(&server, dialling(&server, 1)).await;
        assert_eq!(ended(&reader).await, Ok(Ending::Revoked));
        assert_eq!((metrics(&reader), server.opened().len()), ((2, 2), 1));
    }
}

#[actix::test]
async fn a_record_that_the_handler_gives_up_on_comes_first_after_a_restart() {
    pause();
    let server = Server::new(1, 6);
    let handler =
        |it: Delivery| ready(if it.offset() == 4 { Err(Nack::retry("no")) } else { Ok(()) });
    let reader = dialling(&server, 1).retry(Retry::attempts(3)).start(handler).await.unwrap();
    let result = ended(&reader).await;
    assert!(matches!(result, Err(Error::Handler { offset: 4, attempts: 3, .. })), "{result:?}");
    assert_eq!(server.saved(0), [1, 2, 3, 4]);

    assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
    assert_eq!(server.finished(0), [4, 5]);
}

#[actix::test]
async fn a_stream_need_not_be_send() {
    let dial = || {
        // The trait object has no `Send` bound.
        let replies: Pin<Box<dyn AsyncRead>> = Box::pin(Cursor::new("0\nMSG 0 a\nOK\nEMPTY\n"));
        ready(Ok(join(replies, sink())))
    };
    let reader = LineReader::builder(dial, 1).start(|_| ready(Ok(()))).await.unwrap();
    assert_eq!(ended(&reader).await, Ok(Ending::CaughtUp));
    assert_eq!(metrics(&reader), (1, 1));
}
