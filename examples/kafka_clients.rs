//! An actix app that other services join with the Kafka client they already have. It answers each
//! record in `orders` with one in `receipts`.
//!
//! ```sh
//! cargo run --features kafka-server --example kafka_clients
//! echo 'ada:2 teas' | kcat -P -b 127.0.0.1:9092 -t orders -K:
//! kcat -C -b 127.0.0.1:9092 -t receipts -K: -e
//! ```

use std::time::Duration;

use actix::Actor;
use partix::{Broker, Consumer, CreateTopic, Delivery, KafkaServer, Publish, Shutdown};
use tokio::net::TcpListener;

#[actix::main]
async fn main() -> anyhow::Result<()> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("orders", 4)).await??;
    broker.send(CreateTopic::new("receipts", 4).drop_oldest()).await??;

    Consumer::builder(&broker, "orders", "till")
        .start_transform(|order: Delivery| async move {
            let receipt = format!("paid for {}", str::from_utf8(order.value())?);
            Ok([Publish::new("receipts", receipt).key(order.key().unwrap_or_default())])
        })
        .await?;

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into());
    let listener = TcpListener::bind(address).await?;
    println!("Kafka clients can connect to {}", listener.local_addr()?);
    let interrupted = async { _ = tokio::signal::ctrl_c().await };
    KafkaServer::new(&broker).run_until(listener, interrupted).await?;
    broker.send(Shutdown::within(Duration::from_secs(10))).await??;
    Ok(())
}
