//! `Stop`, in each state that a reader can be in.

use std::io;
use std::time::Duration;

use partix::{Ending, Error, LineReader};
use tokio::io::DuplexStream;
use tokio::time::{Instant, pause, sleep};

use crate::fixture::{SECOND, dialling, ended, start, start_slow, stop};
use crate::script::{Act, Entry, Server, close, say};

/// It also leaves no connection open, and opens no other.
async fn assert_stops_at_once(server: &Server, reader: &LineReader) {
    let (began, dials) = (Instant::now(), server.opened().len());
    assert_eq!(stop(reader).await, Ok(()));
    assert!(began.elapsed() < SECOND / 10, "took {:?}", began.elapsed());
    assert_eq!(ended(reader).await, Ok(Ending::Stopped));
    sleep(SECOND).await;
    assert_eq!(server.record.entries().iter().filter(|&it| *it == Entry::Closed).count(), dials);
    sleep(30 * SECOND).await;
    assert_eq!(server.opened().len(), dials);
}

#[track_caller]
fn assert_one_left_at(result: Result<(), Error>, committed: u64) {
    let Err(Error::Unfinished { left, .. }) = &result else { panic!("{result:?}") };
    assert_eq!(Vec::from_iter(left.iter().map(|it| (it.committed, it.records))), [(committed, 1)]);
}

#[actix::test]
async fn stop_cancels_a_dial_under_way() {
    pause();
    let server = Server::new(1, 1);
    let dialled = server.clone();
    let dial = move || {
        let half_open = dialled.connect();
        async move {
            sleep(5 * SECOND).await;
            io::Result::<DuplexStream>::Ok(half_open)
        }
    };
    let reader = start(&server, LineReader::builder(dial, 1)).await;
    sleep(SECOND).await;
    assert_stops_at_once(&server, &reader).await;
    assert_eq!(server.opened().len(), 1);
}

#[actix::test]
async fn stop_does_not_wait_for_a_backoff_a_reply_or_a_new_record() {
    pause();
    let states: [(_, fn() -> Act); 4] = [
        ("COMMITTED 0", close),
        ("COMMITTED 0", || Act::Ignore),
        ("FETCH 0 1", || Act::Ignore),
        ("FETCH 0 1", || Act::Serve),
    ];
    for (request, act) in states {
        let server = Server::new(1, 1).on(request, act);
        let reader = start(&server, dialling(&server, 1).follow()).await;
        sleep(5 * SECOND).await;
        assert_stops_at_once(&server, &reader).await;
    }
}

#[actix::test]
async fn stop_does_not_wait_for_a_repeated_commit() {
    pause();
    let server = Server::new(1, 1).script(|_, request| match request {
        "FETCH 0 0" => say("REVOKED\n"),
        "COMMIT 0 0" => Act::Ignore,
        _ => Act::Serve,
    });
    let reader = start(&server, dialling(&server, 1)).await;
    server.until_asked("COMMIT 0 0").await;
    assert_stops_at_once(&server, &reader).await;
}

#[actix::test]
async fn stop_works_straight_after_the_start_and_again_after_the_end() {
    pause();
    let server = Server::new(2, 0);
    let reader = start(&server, dialling(&server, 2).follow()).await;
    assert_eq!(stop(&reader).await, Ok(()));
    assert_stops_at_once(&server, &reader).await;
}

#[actix::test]
async fn stop_lets_the_record_in_hand_finish_and_commits_it() {
    pause();
    let server = Server::new(1, 4);
    let reader = start_slow(&server, dialling(&server, 1), 1, SECOND).await;
    sleep(SECOND / 2).await;
    assert_eq!(stop(&reader).await, Ok(()));
    assert_eq!((server.sent(), server.saved(0)), (vec![0, 1], vec![1, 2]));
}

#[actix::test]
async fn stop_reports_a_handler_that_outlasts_the_deadline() {
    pause();
    let server = Server::new(1, 4);
    let reader = start_slow(&server, dialling(&server, 1), 1, 20 * SECOND).await;
    sleep(SECOND).await;
    assert_one_left_at(stop(&reader).await, 1);
    sleep(30 * SECOND).await;
    assert_eq!((server.finished(0), server.saved(0)), (vec![0], vec![1]));
}

#[actix::test]
async fn stop_returns_by_its_deadline_and_reports_a_commit_lost_with_the_link() {
    pause();
    let losses: [fn() -> Act; 2] = [|| Act::Ignore, close];
    for loss in losses {
        let server = Server::new(1, 4).script(move |connection, request| {
            if connection > 1 || request == "COMMIT 0 2" { loss() } else { Act::Serve }
        });
        let reader = start(&server, dialling(&server, 1)).await;
        sleep(SECOND).await;
        let began = Instant::now();
        assert_one_left_at(stop(&reader).await, 1);
        assert!(began.elapsed() < 2 * SECOND + Duration::from_millis(10));
    }
}

#[actix::test]
async fn a_lost_commit_that_was_made_good_is_not_reported() {
    pause();
    let server = Server::new(1, 4).script(|connection, request| {
        if (connection, request) == (1, "COMMIT 0 2") { close() } else { Act::Serve }
    });
    let reader = start(&server, dialling(&server, 1).follow()).await;
    server.until_asked("FETCH 0 4").await;
    assert_stops_at_once(&server, &reader).await;
}
