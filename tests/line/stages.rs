//! A reader's basic duties, judged from the server's record.

use partix::{Ending, LineReader};
use tokio::time::{Instant, pause};

use crate::fixture::{SECOND, dialling, ended, metrics, read, start, start_slow};
use crate::script::{Act, Entry, SOUND, Server, Wire, say};

#[actix::test]
async fn records_are_read_in_order_with_a_commit_after_each() {
    pause();
    let (server, began) = (Server::new(1, 8), Instant::now());
    assert_eq!(read(&server).await, Ok(Ending::CaughtUp));

    assert!(began.elapsed() < SECOND * 3 / 2);
    assert_eq!(server.texts(), Vec::from_iter((0..8).map(|n| format!("p0-m{n}"))));
    let mut expected = vec!["COMMITTED 0".to_string(), "FETCH 0 0".into()];
    expected.extend((1..=8).flat_map(|n| [format!("COMMIT 0 {n}"), format!("FETCH 0 {n}")]));
    assert_eq!(server.asked(), expected);
}

#[actix::test]
async fn a_commit_waits_for_a_slow_handler() {
    pause();
    let server = Server::new(1, 8);
    let reader = start_slow(&server, dialling(&server, 1), 3, SECOND / 5).await;
    assert_eq!(ended(&reader).await, Ok(Ending::CaughtUp));

    server.assert_commits_follow_work();
    assert_eq!(server.saved(0), Vec::from_iter(1..=8));
}

fn breaking_twice() -> Server {
    Server::new(1, 12).on("COMMIT 0 4", || Act::ServeAndClose).wire(2, Wire { replies: 0, ..SOUND })
}

async fn assert_resumes_on_third_dial(server: &Server, reader: &LineReader) {
    assert_eq!(ended(reader).await, Ok(Ending::CaughtUp));
    assert_eq!(server.opened().len(), 3);
    assert_eq!(server.asked()[8..11], ["COMMIT 0 4", "COMMITTED 0", "FETCH 0 4"]);
    assert_eq!(server.finished(0), Vec::from_iter(0..12));
    assert_eq!(server.saved(0), Vec::from_iter(1..=12));
}

#[actix::test]
async fn after_two_breaks_a_third_dial_resumes_with_no_repeat() {
    pause();
    let (server, began) = (breaking_twice(), Instant::now());
    assert_resumes_on_third_dial(&server, &start(&server, dialling(&server, 1)).await).await;
    assert!(began.elapsed() < SECOND * 5 / 2);
}

#[actix::test]
async fn a_reader_resumes_over_real_tcp() {
    let server = breaking_twice();
    let reader = start(&server, LineReader::tcp(server.listen().await, 1)).await;
    assert_resumes_on_third_dial(&server, &reader).await;
}

#[actix::test]
async fn a_revoked_reader_repeats_its_commit_and_returns() {
    pause();
    let (server, began) = (Server::new(1, 8).on("FETCH 0 4", || say("REVOKED\n")), Instant::now());
    assert_eq!(read(&server).await, Ok(Ending::Revoked));

    assert!(began.elapsed() < SECOND * 5 / 2);
    assert_eq!(server.asked()[8..], ["COMMIT 0 4", "FETCH 0 4", "COMMIT 0 4"]);
    assert_eq!(server.finished(0), [0, 1, 2, 3]);
}

#[actix::test]
async fn metrics_equal_the_servers_counts_during_and_after_the_run() {
    pause();
    let server = Server::new(1, 8);
    let reader = start_slow(&server, dialling(&server, 1), 3, SECOND).await;
    server.until(Entry::Sent(3)).await;
    tokio::time::sleep(SECOND / 2).await;
    assert_eq!(metrics(&reader), (4, 3));

    assert_eq!(ended(&reader).await, Ok(Ending::CaughtUp));
    assert_eq!(metrics(&reader), (8, 8));
    assert_eq!((server.sent().len(), server.saved(0).len()), (8, 8));
}

/// Returns how many records were handled twice.
async fn read_through_cut(wire: Wire) -> usize {
    let server = Server::new(1, 3).wire(1, wire);
    assert_eq!(read(&server).await, Ok(Ending::CaughtUp), "{wire:?}");
    assert_eq!(server.opened().len(), 2, "{wire:?}");
    server.assert_commits_follow_work();
    assert_eq!(server.saved(0), [1, 2, 3], "{wire:?}");
    let mut handled = server.texts();
    handled.dedup();
    assert_eq!(handled, ["p0-m0", "p0-m1", "p0-m2"], "{wire:?}");
    server.texts().len() - 3
}

#[actix::test]
async fn a_cut_at_any_byte_of_the_requests_repeats_at_most_one_record() {
    pause();
    let transcript = "COMMITTED 0\nFETCH 0 0\nCOMMIT 0 1\nFETCH 0 1\nCOMMIT 0 2\n\
                      FETCH 0 2\nCOMMIT 0 3\nFETCH 0 3\n";
    for requests in 0..transcript.len() {
        assert!(read_through_cut(Wire { requests, ..SOUND }).await <= 1, "at byte {requests}");
    }
}

#[actix::test]
async fn a_cut_at_any_byte_of_the_replies_repeats_only_an_uncommitted_record() {
    pause();
    for replies in 0.."0\nMSG 0 p0-m0\nOK\nMSG 1 p0-m1\nOK\nMSG 2 p0-m2\nOK\nEMPTY\n".len() {
        // A break straight after a whole record swallows its commit.
        let swallows_commit = [14, 29, 44].contains(&replies);
        let repeats = read_through_cut(Wire { replies, ..SOUND }).await;
        assert_eq!(repeats, usize::from(swallows_commit), "at byte {replies}");
    }
}
