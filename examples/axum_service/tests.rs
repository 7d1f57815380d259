use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::*;

/// Returns the status of the response.
async fn post_signup(server: SocketAddr, key: &str, address: &str) -> anyhow::Result<u16> {
    let request = format!(
        "POST /signups HTTP/1.0\r\nIdempotency-Key: {key}\r\nContent-Length: {}\r\n\r\n{address}",
        address.len()
    );
    let mut socket = TcpStream::connect(server).await?;
    socket.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    socket.read_to_string(&mut response).await?;
    Ok(response.split(' ').nth(1).unwrap_or_default().parse()?)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_signup_has_had_one_mail_when_the_service_ends() -> anyhow::Result<()> {
    let (outbox, sent) = mpsc::channel();
    let is_down = Arc::new(AtomicBool::new(true));
    let fail_once = async move |address: &str| {
        if is_down.swap(false, Ordering::Relaxed) {
            return Err(io::Error::other("the mail server is down"));
        }
        outbox.send(address.to_owned()).map_err(io::Error::other)
    };
    let broker = Broker::connect("memory://").await?;
    start_mailer(&broker, fail_once).await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = listener.local_addr()?;
    let (stop, stopped) = oneshot::channel::<()>();
    let service = tokio::spawn(serve(broker, listener, async { _ = stopped.await }));

    assert_eq!(post_signup(server, "1", "ada@example.com").await?, 202);
    assert_eq!(post_signup(server, "1", "ada@example.com").await?, 202);
    assert_eq!(post_signup(server, "1", "bo@example.com").await?, 422);
    assert_eq!(post_signup(server, &"2".repeat(256), "bo@example.com").await?, 400);
    assert_eq!(post_signup(server, "2", "bo@example.com").await?, 202);
    drop(stop);
    service.await??;

    let mut mails = Vec::from_iter(sent.try_iter());
    mails.sort();
    assert_eq!(mails, ["ada@example.com", "bo@example.com"]);
    Ok(())
}
