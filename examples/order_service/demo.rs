//! Customers who come in waves, so that the dashboard has something to show.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const CUSTOMERS: [&str; 6] = ["ada", "grace", "edsger", "barbara", "alan", "leslie"];

/// They order over HTTP like anyone else, so they stop when the server does.
pub async fn place_orders(service: SocketAddr) -> io::Result<()> {
    let mut number = 0u64;
    loop {
        let is_rush = number % 500 >= 100;
        tokio::time::sleep(Duration::from_millis(if is_rush { 4 } else { 60 })).await;
        number += 1;
        let cents = if number % 2000 == 150 { 250_000 } else { fastrand::u32(100..20_000) };
        let customer = CUSTOMERS[fastrand::usize(..CUSTOMERS.len())];
        let order = serde_json::json!({ "customer": customer, "cents": cents }).to_string();
        let request = format!(
            "POST /orders HTTP/1.1\r\nhost: {service}\r\nconnection: close\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{order}",
            order.len()
        );
        let mut connection = TcpStream::connect(service).await?;
        connection.write_all(request.as_bytes()).await?;
        connection.read_to_end(&mut Vec::new()).await?;
    }
}
