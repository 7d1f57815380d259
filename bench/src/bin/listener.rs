//! Serves Kafka clients at the address given. It is a program of its own, so that its memory holds
//! none of the benchmark's code.

use actix::Actor;
use anyhow::{Context, Result};
use partix::{Broker, KafkaServer};
use tokio::net::TcpListener;

#[actix::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).context("give an address")?;
    let (broker, listener) = (Broker::default().start(), TcpListener::bind(address).await?);
    Ok(KafkaServer::new(&broker).run_until(listener, std::future::pending()).await?)
}
