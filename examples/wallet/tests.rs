use actix::{Actor, Addr};
use actix_web::test::{TestRequest, call_service, init_service, read_body};
use actix_web::web::Data;
use futures::future::join_all;
use partix::{CaughtUp, Error, Fault, InjectFault};

use super::ledger::{Command, Ledger, open, routes};
use super::*;

struct Bank {
    broker: Addr<Broker>,
    ledger: Data<Ledger>,
}

impl Bank {
    /// Ada has 1,000 cents.
    async fn new() -> Result<Self, Error> {
        let broker = Broker::default().start();
        let bank = Self { ledger: open(&broker).await?, broker };
        assert_eq!(bank.send("opening", Command::Deposit(1_000)).await, booked(1_000));
        Ok(bank)
    }

    async fn answer(&self, request: TestRequest) -> (u16, String) {
        let app = init_service(App::new().service(routes(&self.ledger))).await;
        let response = call_service(&app, request.to_request()).await;
        (response.status().as_u16(), String::from_utf8_lossy(&read_body(response).await).into())
    }

    async fn send(&self, key: &str, command: Command) -> (u16, String) {
        let request = TestRequest::post().uri("/accounts/ada").set_json(command);
        self.answer(request.insert_header(("Idempotency-Key", key))).await
    }

    async fn pay_bo(&self, key: &str, cents: u32) -> (u16, String) {
        self.send(key, Command::Transfer { to: "bo".into(), cents }).await
    }

    /// Ada's and Bo's.
    async fn balances(&self) -> Result<[String; 2], Error> {
        self.broker.send(CaughtUp).await??;
        let of = async |uri| self.answer(TestRequest::get().uri(uri)).await.1;
        Ok([of("/accounts/ada").await, of("/accounts/bo").await])
    }
}

fn booked(balance: i64) -> (u16, String) {
    (200, format!(r#"{{"booked":true,"balance":{balance}}}"#))
}

fn refused(balance: i64) -> (u16, String) {
    (409, format!(r#"{{"booked":false,"balance":{balance}}}"#))
}

#[actix::test]
async fn racing_transfers_are_booked_only_while_the_money_lasts() -> Result<(), Error> {
    let bank = Bank::new().await?;
    let mut answers = join_all(["a", "b", "c", "d"].map(|key| bank.pay_bo(key, 400))).await;
    answers.sort();
    assert_eq!(answers, [booked(200), booked(600), refused(200), refused(200)]);
    assert_eq!(bank.balances().await?, ["200", "800"]);
    Ok(())
}

#[actix::test]
async fn a_retry_gets_its_first_verdict_although_the_balance_has_changed() -> Result<(), Error> {
    let bank = Bank::new().await?;
    assert_eq!(bank.pay_bo("small", 950).await, booked(50));
    assert_eq!(bank.pay_bo("large", 2_000).await, refused(50));
    assert_eq!(bank.send("salary", Command::Deposit(5_000)).await, booked(5_050));

    assert_eq!(bank.pay_bo("small", 950).await, booked(50));
    assert_eq!(bank.pay_bo("large", 2_000).await, refused(50));
    assert_eq!(bank.balances().await?, ["5050", "950"]);
    Ok(())
}

#[actix::test]
async fn a_transfer_counts_once_through_unknown_outcomes_and_racing_retries() -> Result<(), Error> {
    let bank = Bank::new().await?;
    for topic in ["commands", "balances"] {
        bank.broker.send(InjectFault::publishes(topic, Fault::OutcomeUnknown)).await??;
    }
    assert_eq!(bank.pay_bo("req-7", 300).await.0, 503);
    assert_eq!(join_all((0..8).map(|_| bank.pay_bo("req-7", 300))).await, vec![booked(700); 8]);
    assert_eq!(bank.balances().await?, ["700", "300"]);
    Ok(())
}

#[actix::test]
async fn a_request_with_no_key_a_used_key_or_a_huge_name_moves_no_money() -> Result<(), Error> {
    let bank = Bank::new().await?;
    assert_eq!(bank.pay_bo("", 5).await.0, 400);
    assert_eq!(bank.pay_bo("opening", 5).await.0, 422);
    let huge = Command::Transfer { to: "b".repeat(70_000), cents: 5 };
    assert_eq!(bank.send("huge", huge).await.0, 413);
    assert_eq!(bank.balances().await?, ["1000", "0"]);
    Ok(())
}
