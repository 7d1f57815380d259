//! The service of the wallets' run. A transform turns each transfer into two entries, and a table sums them.

use std::future::ready;

use actix::Addr;
use actix_web::web::{self, Data, Json, Path};
use actix_web::{HttpRequest, HttpResponse};
use partix::{
    Broker, Consumer, CreateTopic, Delivery, Error, Nack, NotHandled, Publish, Redrive, Table,
    Topic, WhenCommitted,
};
use serde::{Deserialize, Serialize};

use crate::http;

/// A larger transfer is held, as a dead letter, until it is approved.
pub const MOST_CENTS_UNAPPROVED: i64 = 100_000;

#[derive(Serialize, Deserialize)]
pub struct Transfer {
    pub from: String,
    pub to: String,
    pub cents: i64,
}

struct Wallet {
    broker: Addr<Broker>,
    transfers: Topic<Transfer>,
    balances: Table<i64>,
}

pub async fn serve(broker: &Addr<Broker>) -> crate::Result {
    let (transfers, entries) =
        (Topic::<Transfer>::json("transfers", 6), Topic::<i64>::json("entries", 6));
    broker.send(CreateTopic::from(&transfers)).await??;
    broker.send(CreateTopic::from(&entries).keep_forever()).await??;
    let balances = Table::fold(broker, &entries, |sum: &mut i64, cents| *sum += cents).await?;
    let book = move |transfer: Delivery<Transfer>| {
        let is_approved = transfer.is_redriven();
        let Transfer { from, to, cents } = transfer.into_payload();
        if cents > MOST_CENTS_UNAPPROVED && !is_approved {
            return ready(Err(Nack::reject("it needs approval")));
        }
        let entry = |account, cents: i64| Publish::new(&entries, cents).key(account);
        ready(Ok([entry(from, -cents), entry(to, cents)]))
    };
    let builder = Consumer::builder(broker, &transfers, "ledger");
    builder.join_in_background().start_transform(book).await?;
    let wallet = Data::new(Wallet { broker: broker.clone(), transfers, balances });
    http::serve(move |app| {
        app.app_data(wallet.clone())
            .route("/transfers", web::post().to(transfer))
            .route("/approvals", web::post().to(approve))
            .route("/balances/{account}", web::get().to(balance));
    })
    .await
}

/// It answers 200 once the transfer is booked, 409 if it is not, and 422 if another has its key.
async fn transfer(
    wallet: Data<Wallet>,
    request: HttpRequest,
    body: Json<Transfer>,
) -> Result<HttpResponse, Error> {
    let key = request.headers().get("Idempotency-Key").map_or(&[][..], |key| key.as_bytes());
    let id =
        wallet.broker.send(Publish::new(&wallet.transfers, &*body).idempotency_key(key)).await??;
    match wallet.broker.send(WhenCommitted::new(&wallet.transfers, "ledger", id)).await? {
        Ok(()) => Ok(HttpResponse::Ok().finish()),
        Err(Error::NotHandled { why: NotHandled::KeyReused, .. }) => {
            Ok(HttpResponse::UnprocessableEntity().finish())
        }
        Err(Error::NotHandled {
            why: NotHandled::DeadLetter | NotHandled::Evicted | NotHandled::Skipped,
            ..
        }) => Ok(HttpResponse::Conflict().finish()),
        Err(error) => Err(error),
    }
}

/// Books the transfers that are held, and says how many.
async fn approve(wallet: Data<Wallet>) -> Result<Json<u64>, Error> {
    let report = wallet.broker.send(Redrive::new(&wallet.transfers, "ledger")).await??;
    Ok(Json(report.handled))
}

async fn balance(wallet: Data<Wallet>, account: Path<String>) -> Result<Json<i64>, Error> {
    wallet.balances.sync().await?;
    Ok(Json(wallet.balances.get(&*account)?.unwrap_or(0)))
}
