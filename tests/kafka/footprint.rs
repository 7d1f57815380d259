//! What partix takes of its process, and what it prints. Each test runs in a process of its own.

use std::process::Command;

use partix::{CaughtUp, Consumer, Error, Position, Publish, PublishBatch, RecordStream, Shutdown};

use crate::backend::{topic, unique};
use crate::common::{PATIENCE, in_time, text};
use crate::foreign_records::publish_with_header_name;
use crate::support::{next_value, record};

/// Runs the calling test again in a child, and returns what that logged at WARN or above, panics
/// included. In the child it returns `None`.
fn in_own_process() -> Option<String> {
    if std::env::var_os("PARTIX_TEST_CHILD").is_some() {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::WARN)
            .with_writer(std::io::stderr)
            .with_ansi(false)
            .init();
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = child.env("PARTIX_TEST_CHILD", "1").output().unwrap();
    let (printed, logged) = (text(&output.stdout), text(&output.stderr));
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}{logged}");
    print!("{printed}");
    Some(logged)
}

fn count(folder: &str, is_counted: impl Fn(std::path::PathBuf) -> bool) -> usize {
    std::fs::read_dir(folder).unwrap().flatten().filter(|entry| is_counted(entry.path())).count()
}

#[actix::test]
async fn eight_consumers_and_three_streams_take_at_most_45_threads_and_22_sockets()
-> Result<(), Error> {
    if in_own_process().is_some() {
        return Ok(());
    }
    let is_socket =
        |path| std::fs::read_link(path).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"));
    // The test's own runtime has some, for signals.
    let sockets_before = count("/proc/self/fd", is_socket);
    let ((broker, topic), mut streams) = (topic(4).await, Vec::new());
    for _ in 0..8 {
        record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    }
    for _ in 0..3 {
        streams.push(RecordStream::open(&broker, &topic, Position::Earliest).await?);
    }
    let (mut threads, mut sockets) = (0, 0);
    for round in 0..30 {
        broker.send(Publish::new(&topic, "a")).await??;
        for stream in &mut streams {
            next_value(stream).await?;
        }
        // The first rounds may still see connections that only served to find the cluster.
        if round >= 10 {
            threads = count("/proc/self/task", |_| true).max(threads);
            sockets = sockets.max(count("/proc/self/fd", is_socket) - sockets_before);
        }
        in_time(broker.send(CaughtUp)).await??;
    }
    println!("{threads} threads, {sockets} sockets");
    assert!(threads <= 45 && sockets <= 22, "{threads} threads, {sockets} sockets");
    Ok(())
}

#[actix::test]
async fn a_clean_start_and_stop_is_silent_even_with_a_header_name_that_is_not_text()
-> Result<(), Error> {
    if let Some(logged) = in_own_process() {
        assert_eq!(logged, "");
        return Ok(());
    }
    let ((broker, topic), group) = (topic(2).await, unique("group"));
    publish_with_header_name(&topic, *b"a\xffb").await;
    let mut stream = RecordStream::open(&broker, &topic, Position::Earliest).await?;
    for group in [&group, &group, &unique("group")] {
        record(Consumer::builder(&broker, &topic, group)).await?;
    }
    broker.send(PublishBatch::new(&topic, ["a"; 100])).await??;
    next_value(&mut stream).await?;
    in_time(broker.send(CaughtUp)).await??;
    broker.send(Shutdown::within(PATIENCE)).await?.map(drop)
}

/// Clients are closed on threads that an exit does not wait for, and those use OpenSSL.
#[actix::test]
async fn openssl_is_still_whole_while_the_process_exits() -> Result<(), Error> {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "C" fn use_openssl() {
        openssl::rand::rand_bytes(&mut [0]).expect("OpenSSL was freed");
    }
    if in_own_process().is_some() {
        return Ok(());
    }
    // The first to be registered runs last.
    assert_eq!(atexit(use_openssl), 0);
    let (broker, topic) = topic(1).await;
    broker.send(Publish::new(&topic, "a")).await?.map(drop)
}
