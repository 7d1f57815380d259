//! A wallet service in which each transfer counts once, however often it is sent.
//!
//! ```sh
//! cargo run --features web --example wallet   # PARTIX_URL=kafka://… needs the feature `kafka` too
//! curl localhost:8080/transfers -H 'Idempotency-Key: req-7' --json '{"from": "ada", "to": "bo", "cents": 950}'
//! curl localhost:8080/balances/bo
//! curl -X POST localhost:8080/approvals   # books the transfers that were too large to go through alone
//! ```

#[cfg(test)]
mod tests;

use std::future::ready;

use actix::Addr;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, ServiceConfig};
use actix_web::{App, HttpRequest, HttpServer, web};
use partix::{
    Broker, Consumer, CreateTopic, Delivery, Error, Nack, NotHandled, Publish, Redrive, Shutdown,
    Table, Topic, WhenCommitted,
};
use serde::{Deserialize, Serialize};

/// A larger transfer is held, as a dead letter, until it is approved.
const MOST_CENTS_UNAPPROVED: u32 = 100_000;

#[derive(Serialize, Deserialize)]
struct Transfer {
    from: String,
    to: String,
    cents: u32,
}

struct Wallet {
    broker: Addr<Broker>,
    transfers: Topic<Transfer>,
    balances: Table<i64>,
}

async fn open(broker: Addr<Broker>) -> Result<Data<Wallet>, Error> {
    let (transfers, entries) =
        (Topic::<Transfer>::json("transfers", 6), Topic::<i64>::json("entries", 6));
    broker.send(CreateTopic::from(&transfers)).await??;
    broker.send(CreateTopic::from(&entries).keep_forever()).await??;
    let balances = Table::fold(&broker, &entries, |sum: &mut i64, cents| *sum += cents).await?;
    let book = move |transfer: Delivery<Transfer>| {
        let is_approved = transfer.is_redriven();
        let Transfer { from, to, cents } = transfer.into_payload();
        if cents > MOST_CENTS_UNAPPROVED && !is_approved {
            return ready(Err(Nack::reject("it needs approval")));
        }
        let entry = |account, cents: i64| Publish::new(&entries, cents).key(account);
        ready(Ok([entry(from, -i64::from(cents)), entry(to, cents.into())]))
    };
    Consumer::builder(&broker, &transfers, "ledger")
        .join_in_background()
        .start_transform(book)
        .await?;
    Ok(Data::new(Wallet { broker, transfers, balances }))
}

/// It answers 200 only once the transfer is booked, so that any process then shows it in the
/// balances. One that was not booked gets 409, and a different transfer under a used key 422.
async fn transfer(
    wallet: Data<Wallet>,
    request: HttpRequest,
    body: Json<Transfer>,
) -> Result<(String, StatusCode), Error> {
    let key = request.headers().get("Idempotency-Key").map_or(&[][..], |key| key.as_bytes());
    let id =
        wallet.broker.send(Publish::new(&wallet.transfers, &*body).idempotency_key(key)).await??;
    match wallet.broker.send(WhenCommitted::new(&wallet.transfers, "ledger", id)).await? {
        Ok(()) => Ok(("booked\n".into(), StatusCode::OK)),
        Err(Error::NotHandled { why, reason, .. }) => Ok(not_handled(why, reason)),
        Err(error) => Err(error),
    }
}

fn not_handled(why: NotHandled, reason: Option<String>) -> (String, StatusCode) {
    match why {
        NotHandled::KeyReused => {
            ("not booked: another transfer has this key\n".into(), StatusCode::UNPROCESSABLE_ENTITY)
        }
        NotHandled::DeadLetter | NotHandled::Evicted | NotHandled::Skipped => {
            let reason = reason.as_deref().unwrap_or("the ledger has passed it over");
            (format!("not booked: {reason}\n"), StatusCode::CONFLICT)
        }
        // A client that took this for a refusal might pay again under a new key.
        _ => ("it may or may not be booked\n".into(), StatusCode::INTERNAL_SERVER_ERROR),
    }
}

/// Books the transfers that are held, and says how many. A real service would ask who is calling.
async fn approve(wallet: Data<Wallet>) -> Result<Json<u64>, Error> {
    let report = wallet.broker.send(Redrive::new(&wallet.transfers, "ledger")).await??;
    Ok(Json(report.handled))
}

async fn balance(wallet: Data<Wallet>, account: Path<String>) -> Result<Json<i64>, Error> {
    wallet.balances.sync().await?;
    Ok(Json(wallet.balances.get(&*account)?.unwrap_or(0)))
}

fn routes(app: &mut ServiceConfig) {
    // A huge account name could not be a key, and its transfer would become a dead letter.
    app.app_data(web::JsonConfig::default().limit(1024))
        .route("/transfers", web::post().to(transfer))
        .route("/approvals", web::post().to(approve))
        .route("/balances/{account}", web::get().to(balance));
}

#[actix::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.into());
    let broker = Broker::connect(setting("PARTIX_URL", "memory://")).await?;
    let wallet = open(broker.clone()).await?;
    let server = HttpServer::new(move || App::new().app_data(wallet.clone()).configure(routes));
    let server = server.bind(setting("WALLET_ADDRESS", "127.0.0.1:8080"))?;
    println!("listening on http://{}", server.addrs()[0]);
    server.run().await?;
    Ok(broker.send(Shutdown::within(std::time::Duration::from_secs(10))).await?.map(drop)?)
}
