//! The fault runs, which `tests/kafka/faults` starts on three brokers.

mod cluster;
mod consumers;
mod wallets;

use std::time::Duration;

use partix::Broker;
use tokio::time::timeout;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[actix::main]
async fn main() -> Result {
    let run = async {
        cluster::await_three_brokers().await?;
        let broker = Broker::connect(cluster::url()?).await?;
        match std::env::args().nth(1).as_deref() {
            None => consumers::run(&broker).await,
            Some("consume") => consumers::consume(&broker).await,
            Some("wallets") => wallets::run(&broker).await,
            Some(other) => Err(format!("there is no run called {other:?}").into()),
        }
    };
    timeout(Duration::from_secs(900), run).await?
}
