//! Customers who come in waves, so that the dashboard has something to show.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const CUSTOMERS: [&str; 6] = ["ada", "grace", "edsger", "barbara", "alan", "leslie"];
/// An order is paid when this many later ones have been placed.
const PAYMENT_LAG: usize = 20;

/// They order and pay over HTTP like anyone else, so they stop when the server does.
pub async fn shop(service: SocketAddr) -> io::Result<()> {
    let (mut number, mut to_pay) = (0u64, VecDeque::new());
    loop {
        let is_rush = number % 500 >= 100;
        tokio::time::sleep(Duration::from_millis(if is_rush { 4 } else { 60 })).await;
        number += 1;
        let cents = if number % 2000 == 150 { 250_000 } else { fastrand::u32(100..20_000) };
        let customer = CUSTOMERS[fastrand::usize(..CUSTOMERS.len())];
        let order = json!({ "customer": customer, "cents": cents });
        let reply = post(service, "/orders", order).await?;

        let is_forgotten = number % 100 == 1;
        if !is_forgotten && reply["id"].is_string() {
            to_pay.push_back(json!({ "customer": customer, "order": reply["id"] }));
        }
        if to_pay.len() > PAYMENT_LAG
            && let Some(payment) = to_pay.pop_front()
        {
            actix::spawn(post(service, "/payments", payment));
        }
    }
}

async fn post(service: SocketAddr, path: &str, body: Value) -> io::Result<Value> {
    let body = body.to_string();
    let request = format!(
        "POST {path} HTTP/1.1\r\nhost: {service}\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut connection, mut reply) = (TcpStream::connect(service).await?, String::new());
    connection.write_all(request.as_bytes()).await?;
    connection.read_to_string(&mut reply).await?;
    let (_head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
    Ok(serde_json::from_str(body)?)
}
