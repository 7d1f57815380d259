//! Each account is a key, and its balance is that key's state.

use actix::Addr;
use actix_web::http::StatusCode;
use actix_web::web::{self, Data, Json, JsonConfig, Path};
use actix_web::{HttpRequest, Scope};
use partix::{
    Broker, Consumer, CreateTopic, Error, Event, Keyed, NewRecord, Publish, Requester, Table, Topic,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Deposit(u32),
    Transfer { to: String, cents: u32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub booked: bool,
    pub balance: i64,
}

pub struct Ledger {
    teller: Requester<Command, Verdict>,
    balances: Table<i64>,
}

pub async fn open(broker: &Addr<Broker>) -> Result<Data<Ledger>, Error> {
    let (commands, verdicts) = (Topic::json("commands", 6), Topic::json("verdicts", 6));
    let balances = Topic::json("balances", 6);
    broker.send(CreateTopic::from(&commands)).await??;
    let teller = Requester::open(broker, &commands, "ledger", &verdicts).await?;
    let consumer = Consumer::builder(broker, &commands, "ledger").join_in_background();
    let book = async move |account: &mut Keyed<i64>, event: Event<Command>| {
        let Event::Record(command) = event else { return Ok(()) };
        let before = account.get().copied().unwrap_or(0);
        let after = match command.payload() {
            Command::Deposit(cents) => before + i64::from(*cents),
            Command::Transfer { cents, .. } => before - i64::from(*cents),
        };
        let booked = after >= 0;
        if booked {
            account.set(after);
            // The other account may live in another process. Its deposit is stored with this debit.
            if let Command::Transfer { to, cents } = command.payload() {
                account.publish(Publish::new(&commands, Command::Deposit(*cents)).key(to));
            }
        }
        let balance = if booked { after } else { before };
        account.publish(command.reply(&verdicts, Verdict { booked, balance }));
        Ok(())
    };
    consumer.start_stateful(&balances, book).await?;
    Ok(Data::new(Ledger { teller, balances: Table::latest(broker, &balances).await? }))
}

/// An overdraft gets 409. After a 503 the outcome is unknown, and the client sends it again.
async fn command(
    ledger: Data<Ledger>,
    account: Path<String>,
    request: HttpRequest,
    Json(command): Json<Command>,
) -> Result<(Json<Verdict>, StatusCode), Error> {
    let key = request.headers().get("Idempotency-Key").map_or(&[][..], |key| key.as_bytes());
    let command = NewRecord::new(command).key(&*account).idempotency_key(key);
    let verdict = ledger.teller.ask(command).await?;
    Ok((Json(verdict), if verdict.booked { StatusCode::OK } else { StatusCode::CONFLICT }))
}

/// A transfer shows in its sender's balance once it is booked, and in the other a moment later.
async fn balance(ledger: Data<Ledger>, account: Path<String>) -> Result<Json<i64>, Error> {
    ledger.balances.sync().await?;
    Ok(Json(ledger.balances.get(&*account)?.unwrap_or(0)))
}

/// A real service would also ask who is calling.
pub fn routes(ledger: &Data<Ledger>) -> Scope {
    web::scope("/accounts")
        .app_data(ledger.clone())
        // A huge account name could not be a key, and its transfer would become a dead letter.
        .app_data(JsonConfig::default().limit(1024))
        .route("/{account}", web::post().to(command))
        .route("/{account}", web::get().to(balance))
}
