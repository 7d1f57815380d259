//! A ledger over HTTP. It refuses an overdraft, and gives a retried request its first verdict.
//!
//! ```sh
//! cargo run --features web --example wallet   # PARTIX_URL=kafka://… needs the feature `kafka` too
//! curl localhost:8080/accounts/ada -H 'Idempotency-Key: req-1' --json '{"deposit": 1000}'
//! curl localhost:8080/accounts/ada -H 'Idempotency-Key: req-2' --json '{"transfer": {"to": "bo", "cents": 950}}'
//! curl localhost:8080/accounts/bo
//! ```

mod ledger;
#[cfg(test)]
mod tests;

use actix_web::{App, HttpServer};
use partix::{Broker, Shutdown};

#[actix::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.into());
    let broker = Broker::connect(setting("PARTIX_URL", "memory://")).await?;
    let ledger = ledger::open(&broker).await?;
    let server = HttpServer::new(move || App::new().service(ledger::routes(&ledger)));
    let server = server.bind(setting("WALLET_ADDRESS", "127.0.0.1:8080"))?;
    println!("listening on http://{}", server.addrs()[0]);
    server.run().await?;
    Ok(broker.send(Shutdown::within(std::time::Duration::from_secs(10))).await?.map(drop)?)
}
