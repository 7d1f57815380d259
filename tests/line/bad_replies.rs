//! Odd payloads, odd framing, and servers that make no sense.

use partix::{Ending, Error};
use tokio::time::pause;

use crate::fixture::{dialling, ended, read, start};
use crate::script::{Act, Server, say};

#[track_caller]
fn assert_quotes(result: Result<Ending, Error>, quoted: &str) {
    let Err(Error::Protocol { partition: 0, reason, .. }) = &result else { panic!("{result:?}") };
    assert!(reason.contains(quoted) && reason.len() < 500, "{reason}");
}

#[actix::test]
async fn any_payload_arrives_intact_whole_or_in_pieces_with_either_ending() {
    pause();
    let any_bytes = Vec::from_iter((0..=255).filter(|&byte| byte != b'\n'));
    let payloads: [&[u8]; 8] =
        [b"", b" ", b" a  b ", b"EMPTY", b"OK", b"MSG 9 x", &any_bytes, &[b'x'; 9000]];
    for (ending, piece) in [("\n", 1 << 16), ("\r\n", 1 << 16), ("\n", 1), ("\r\n", 1), ("\n", 7)] {
        let server = Server::new(1, 0).framing(ending, piece);
        (0..).zip(payloads).for_each(|(offset, payload)| server.put(0, offset, payload));
        assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
        assert_eq!(server.payloads(), payloads, "{ending:?} in pieces of {piece}");
        assert_eq!(server.opened().len(), 1);
    }
}

#[actix::test]
async fn msg64_is_decoded_and_a_bare_msg_is_empty() {
    pause();
    let server = Server::new(1, 0).script(|_, request| match request {
        "FETCH 0 0" => say("MSG64 0 YQ0KYg==\n"),
        "FETCH 0 1" => say("MSG 1\n"),
        _ => Act::Serve,
    });
    assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
    assert_eq!(server.texts(), ["a\r\nb", ""]);
}

#[actix::test]
async fn a_reply_cut_off_by_a_close_is_never_handled() {
    pause();
    let server = Server::new(1, 1).script(|connection, request| match (connection, request) {
        (..=7, "FETCH 0 0") => Act::SayAndClose(b"MSG 0 p0-".into()),
        _ => Act::Serve,
    });
    assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
    assert_eq!(server.texts(), ["p0-m0"]);
}

#[actix::test]
async fn lasting_garbage_is_never_handled_and_ends_with_an_error_that_quotes_it() {
    pause();
    let garbage = [
        "",
        "HTTP/1.1 400 Bad Request",
        "OK",
        "7",
        "EMPTY now",
        "MSG",
        "MSG x y",
        "MSG -2 y",
        "MSG +2 y",
        "MSG 1 below",
        "MSG 18446744073709551615 last",
        "MSG 18446744073709551616 over",
        "MSG64 2 !!",
        "ERR no such partition",
    ];
    for line in garbage {
        let server = Server::new(1, 4).on("FETCH 0 2", move || say(format!("{line}\n")));
        assert_quotes(read(&server).await, &format!("{line:?}"));
        assert_eq!((server.finished(0), server.saved(0)), (vec![0, 1], vec![1, 2]), "{line}");
        assert_eq!(server.opened().len(), 5, "{line}");
    }
}

#[actix::test]
async fn garbage_for_a_position_or_a_commit_is_not_taken_as_an_answer() {
    pause();
    for request in ["COMMITTED 0", "COMMIT 0 1"] {
        let server = Server::new(1, 4).on(request, || say("EMPTY\n"));
        let reader = start(&server, dialling(&server, 1)).await;
        assert_quotes(ended(&reader).await, request);
        assert_eq!(reader.committed(), 0);
        assert!(!server.sent().contains(&1));
    }
}

#[actix::test]
async fn garbage_with_progress_between_is_lived_through() {
    pause();
    let server = Server::new(1, 12).script(|connection, request| {
        if request == format!("FETCH 0 {connection}") { say(b"\xff\0\n") } else { Act::Serve }
    });
    assert_eq!(read(&server).await, Ok(Ending::CaughtUp));
    assert_eq!(server.finished(0), Vec::from_iter(0..12));
}

#[actix::test]
async fn a_line_at_the_limit_is_handled_and_one_byte_more_is_not() {
    pause();
    let server = Server::new(1, 0);
    server.put(0, 0, "123456789");
    server.put(0, 1, "1234567890");
    let reader = start(&server, dialling(&server, 1).line_bytes(16)).await;
    assert_quotes(ended(&reader).await, "MSG 1 1234567890");
    assert_eq!((server.finished(0), server.saved(0)), (vec![0], vec![1]));
}

#[actix::test]
async fn a_line_that_never_ends_is_given_up_at_the_default_limit() {
    pause();
    let server = Server::new(1, 0).on("FETCH 0 0", || say(vec![b'x'; 3 << 20]));
    assert_quotes(read(&server).await, "over 2097152 bytes");
}
