//! When a reader dials again, and when it gives up.

use std::future::{pending, ready};
use std::io::{self, ErrorKind};

use partix::{Ending, Error, LineReader, LineReaderBuilder};
use tokio::io::DuplexStream;
use tokio::time::{Instant, pause, sleep};

use crate::common::Journal;
use crate::fixture::{SECOND, dialling, ended, read, start, stop};
use crate::script::{Act, Server, close, say};

fn refused(dials: &Journal<Instant>) -> LineReaderBuilder {
    let dials = dials.clone();
    let dial = move || {
        dials.push(Instant::now());
        ready(io::Result::<DuplexStream>::Err(ErrorKind::ConnectionRefused.into()))
    };
    LineReader::builder(dial, 1)
}

#[track_caller]
fn assert_backs_off(dials: &[Instant]) {
    let waits = Vec::from_iter(dials.windows(2).map(|pair| pair[1] - pair[0]));
    assert!(dials[3] - dials[0] < SECOND / 5, "the first few are quick: {waits:?}");
    let capped = &waits[12..];
    assert!(capped.iter().all(|wait| (2 * SECOND..SECOND * 501 / 100).contains(wait)), "{waits:?}");
    assert!(capped.iter().any(|&wait| wait != capped[0]), "no jitter: {waits:?}");
}

#[actix::test]
async fn refused_dials_back_off_with_jitter_to_a_cap_and_never_give_up() {
    pause();
    let dials = Journal::new();
    let reader = start(&Server::new(1, 0), refused(&dials)).await;
    sleep(600 * SECOND).await;
    assert_backs_off(&dials.entries());
    assert!(dials.entries().last().unwrap().elapsed() < 6 * SECOND);
    assert_eq!(stop(&reader).await, Ok(()));
}

#[actix::test]
async fn connections_that_open_and_die_back_off_too() {
    pause();
    let deaths: [(_, fn() -> Act); 4] = [
        ("COMMITTED 0", close),
        ("FETCH 0 0", close),
        ("COMMIT 0 1", close),
        ("FETCH 0 0", || say("ERR unavailable: later\n")),
    ];
    for (request, death) in deaths {
        let server = Server::new(1, 1).on(request, death);
        let _reader = start(&server, dialling(&server, 1)).await;
        sleep(100 * SECOND).await;
        assert_backs_off(&server.opened());
    }
}

#[actix::test]
async fn progress_resets_the_backoff() {
    pause();
    let server = Server::new(1, 20).script(|_, request| {
        if request.starts_with("COMMIT ") { Act::ServeAndClose } else { Act::Serve }
    });
    let began = Instant::now();
    assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
    assert_eq!(server.opened().len(), 21);
    assert!(began.elapsed() < SECOND);
}

#[actix::test]
async fn a_limit_on_dials_ends_the_reader_with_the_last_cause() {
    pause();
    let dials = Journal::new();
    let reader = start(&Server::new(1, 0), refused(&dials).dial_attempts(3)).await;
    let error = ended(&reader).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }) && error.to_string().contains("refused"));
    assert_eq!(dials.entries().len(), 3);
}

#[actix::test]
async fn a_silent_server_is_dialled_again_after_the_timeout() {
    pause();
    for unanswered in ["COMMITTED 0", "FETCH 0 1", "COMMIT 0 1"] {
        let server = Server::new(1, 2).script(move |connection, request| {
            if (connection, request) == (1, unanswered) { Act::Ignore } else { Act::Serve }
        });
        assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
        let [first, second] = server.opened()[..] else { panic!("{unanswered}") };
        assert_eq!((second - first).as_secs(), 10);
        assert_eq!(server.saved(0), [1, 2]);
    }
}

#[actix::test]
async fn a_dial_that_hangs_times_out() {
    pause();
    let builder = LineReader::builder(pending::<io::Result<DuplexStream>>, 1);
    let began = Instant::now();
    let reader = start(&Server::new(1, 0), builder.reply_timeout(SECOND).dial_attempts(2)).await;
    assert!(matches!(ended(&reader).await, Err(Error::Unavailable { .. })));
    assert_eq!(began.elapsed().as_secs(), 2);
}
