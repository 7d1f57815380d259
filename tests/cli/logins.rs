//! The users of `partix serve --kafka`. `tests/clients/logins` has TLS and the stock clients.

use std::path::PathBuf;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::common::in_time;
use crate::process::{Partix, run};

const SERVE: [&str; 3] = ["serve", "--kafka", "127.0.0.1:0"];
const VARIABLE: &str = "PARTIX_KAFKA_USERS";

/// A file that is removed when this is dropped.
struct UsersFile(PathBuf);

impl UsersFile {
    fn new(contents: &[u8]) -> Self {
        let name = format!("users-{}", fastrand::u64(..));
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::write(&path, contents).unwrap();
        Self(path)
    }

    fn serve(&self) -> Partix {
        let arguments = [&SERVE[..], &["--kafka-users", self.0.to_str().unwrap()]].concat();
        Partix::with_env(&[(VARIABLE, "unused:unused")], &arguments)
    }
}

impl Drop for UsersFile {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

/// `None` if the connection is closed instead.
async fn ask(client: &mut TcpStream, frame: &[u8]) -> Option<Vec<u8>> {
    client.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await.unwrap();
    let mut answer = vec![0; in_time(client.read_u32()).await.ok()? as usize];
    client.read_exact(&mut answer).await.ok().map(|_| answer)
}

fn handshake(mechanism: &str) -> Vec<u8> {
    [b"\0\x11\0\0\0\0\0\x07\xff\xff\0", &[mechanism.len() as u8][..], mechanism.as_bytes()].concat()
}

async fn is_let_in(address: &str, name: &str, password: &str) -> bool {
    let mut client = TcpStream::connect(address).await.unwrap();
    assert_eq!(ask(&mut client, &handshake("PLAIN")).await.unwrap()[4..6], [0, 0]);
    ask(&mut client, format!("\0{name}\0{password}").as_bytes()).await.is_some()
}

#[actix::test]
async fn a_users_file_means_the_same_however_it_was_saved() {
    let clean = "ada:pä:ss #1\nbob:two\n";
    let utf_16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [
        clean.as_bytes().to_vec(),
        "\u{feff}ada:pä:ss #1\r\n\u{feff}bob:two".into(),
        "# name:password\r\r  ada : pä:ss #1 \r\tbob:\ttwo\r\r".into(),
        utf_16,
    ] {
        let file = UsersFile::new(&contents);
        let mut server = file.serve();
        let address = server.says("Kafka protocol on").await;
        assert!(is_let_in(&address, "ada", "pä:ss #1").await);
        assert!(is_let_in(&address, "bob", "two").await);
        assert!(!is_let_in(&address, "unused", "unused").await);
    }
}

#[actix::test]
async fn a_bad_users_file_fails_the_start_by_its_line_and_shows_no_secret() {
    for (contents, cause) in [
        (&b"ada:hush\r\n\r\nbob=hush\r\n"[..], "line 3 is not NAME:PASSWORD"),
        (b"ada:hush\nbob:hush\xe4\n", "line 2 is not UTF-8"),
        (b"ada:hush\nada:hush", "line 2: invalid user: there is already"),
        (b"hush:", "line 1: invalid user: the password"),
        (b":hush", "line 1: invalid user: the name"),
        (b"# ada:hush\n", "it has no users"),
        (&b"#hush\n".repeat(200_000), "the file is over the limit"),
    ] {
        let file = UsersFile::new(contents);
        let ended = file.serve().ended().await;
        ended.assert_one_error(&format!("--kafka-users: {cause}"));
        assert!(!ended.stderr.contains("hush"), "{ended:?}");
    }
    let ended = run(&[&SERVE[..], &["--kafka-users", "ada:hush"]].concat()).await;
    ended.assert_one_error("--kafka-users: cannot open the file");
    assert!(!ended.stderr.contains("hush"), "{ended:?}");
}

#[actix::test]
async fn an_empty_variable_does_not_leave_the_listener_open() {
    let ended = Partix::with_env(&[(VARIABLE, "")], &SERVE).ended().await;
    ended.assert_one_error("PARTIX_KAFKA_USERS: it has no users");
}

#[actix::test]
async fn the_log_gives_the_reason_for_each_refusal_and_no_secret() {
    let mut server = Partix::with_env(&[(VARIABLE, "ada:hush"), ("RUST_LOG", "trace")], &SERVE);
    let address = server.says("Kafka protocol on").await;
    assert!(!is_let_in(&address, "ada", "hush!").await);
    assert!(!is_let_in(&address, "hush", "ada").await);
    for frame in [&handshake("GSS\nAPI")[..], b"\0\x03\0\x01\0\0\0\x07\xff\xff\0\0\0\0"] {
        let mut client = TcpStream::connect(&address).await.unwrap();
        ask(&mut client, frame).await;
        in_time(client.read_to_end(&mut Vec::new())).await.unwrap();
    }
    assert!(is_let_in(&address, "ada", "hush").await);
    server.signal("TERM").await;
    let log = server.ended().await.stderr;
    for reason in ["is wrong", "no such user", "not offered", "request 3, version 1, before it"] {
        assert!(log.contains(reason), "no {reason:?} in {log}");
    }
    assert!(!log.contains("hush") && !log.contains("\nAPI"), "{log}");
}

#[actix::test]
async fn a_listener_with_no_users_logs_that_a_client_tried_to_log_in() {
    let mut server = Partix::start(&SERVE);
    let mut client = TcpStream::connect(server.says("Kafka protocol on").await).await.unwrap();
    assert_eq!(ask(&mut client, &handshake("PLAIN")).await.unwrap()[4..6], [0, 34]);
    server.says("this listener has no users").await;
}

#[actix::test]
async fn the_tls_options_come_together_and_say_what_they_lack() {
    run(&[&SERVE[..], &["--kafka-tls-cert", "a"]].concat())
        .await
        .assert_failed(2, "--kafka-tls-key");
    run(&[&SERVE[..], &["--kafka-tls-key", "a"]].concat())
        .await
        .assert_failed(2, "--kafka-tls-cert");
    let both =
        [&SERVE[..], &["--kafka-tls-cert", "missing", "--kafka-tls-key", "missing"]].concat();
    run(&both).await.assert_one_error(match cfg!(feature = "kafka-server-tls") {
        true => "--kafka-tls-cert: cannot open the file",
        false => "--features cli,kafka-server-tls",
    });
}
