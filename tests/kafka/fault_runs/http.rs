//! Processes of this program that serve HTTP, and a client for them.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use actix_web::web::ServiceConfig;
use actix_web::{App, HttpServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Result;
use crate::cluster::Process;

/// Runs this program in a role that calls [`serve`], and gives the address.
pub fn start_server(role: &str) -> Result<(Process, String)> {
    let mut server =
        Command::new(env::current_exe()?).arg(role).stdout(Stdio::piped()).spawn().map(Process)?;
    let line = BufReader::new(server.0.stdout.take().ok_or("no output")?).lines().next();
    Ok((server, line.ok_or_else(|| format!("{role} did not start"))??))
}

pub async fn serve(routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static) -> Result {
    let server = HttpServer::new(move || App::new().configure(&routes)).bind("127.0.0.1:0")?;
    println!("{}", server.addrs()[0]);
    Ok(server.run().await?)
}

pub fn post(path: &str, idempotency_key: &str, json: &str) -> String {
    format!(
        "POST {path} HTTP/1.0\r\nIdempotency-Key: {idempotency_key}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{json}",
        json.len()
    )
}

/// The status and body of the reply, if one comes in time.
pub async fn ask(address: &str, request: &str, longest: Duration) -> Option<(u16, String)> {
    let exchange = async {
        let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_string(&mut reply).await.map(|_| reply)
    };
    let reply = timeout(longest, exchange).await.ok()?.ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}
