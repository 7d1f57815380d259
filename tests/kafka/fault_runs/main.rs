//! The fault runs, which `tests/kafka/faults` starts on three brokers.

mod cluster;
mod consumers;
mod http;
mod java;
mod state;
mod transform_wallet;
mod wallets;

use std::time::Duration;

use partix::Broker;
use tokio::time::timeout;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// `PARTIX_FAULT_PERCENT` makes a run of transfers smaller, for a quick look.
fn scaled(count: u64) -> u64 {
    let percent = std::env::var("PARTIX_FAULT_PERCENT").unwrap_or("100".into());
    count * percent.parse::<u64>().expect("PARTIX_FAULT_PERCENT is not a whole number") / 100
}

#[actix::main]
async fn main() -> Result {
    let run = async {
        cluster::await_three_brokers().await?;
        let broker = Broker::connect(cluster::url()?).await?;
        match std::env::args().nth(1).as_deref() {
            None => consumers::run(&broker).await,
            Some("consume") => consumers::consume(&broker).await,
            Some("wallets") => wallets::run(&broker).await,
            Some("transform-wallet") => transform_wallet::serve(&broker).await,
            Some("state") => state::run(&broker).await,
            Some("ledger-and-saga") => state::serve(&broker).await,
            Some(other) => Err(format!("there is no run called {other:?}").into()),
        }
    };
    timeout(Duration::from_secs(900), run).await?
}
