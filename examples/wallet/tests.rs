use actix::Actor;
use actix_web::test::{
    TestRequest, call_and_read_body_json, call_service, init_service, read_body,
};
use futures::future::join_all;
use partix::{Fault, InjectFault, Position, PurgeDeadLetters, Seek};

use super::*;

#[actix::test]
async fn a_transfer_counts_once_through_an_unknown_outcome_and_racing_retries() -> Result<(), Error>
{
    let broker = Broker::default().start();
    let app =
        init_service(App::new().app_data(open(broker.clone()).await?).configure(routes)).await;
    let send = async |key| {
        let transfer = Transfer { from: "ada".into(), to: "bo".into(), cents: 950 };
        let request = TestRequest::post().uri("/transfers").insert_header(("Idempotency-Key", key));
        call_service(&app, request.set_json(transfer).to_request()).await.status().as_u16()
    };
    broker.send(InjectFault::publishes("transfers", Fault::OutcomeUnknown)).await??;
    broker.send(InjectFault::publishes("entries", Fault::OutcomeUnknown)).await??;
    assert_eq!([send("req-7").await, send("").await], [503, 400]);
    assert_eq!(join_all((0..8).map(|_| send("req-7"))).await, [200; 8]);
    assert_eq!(send("req-8").await, 200);
    let other = Transfer { from: "eve".into(), to: "bo".into(), cents: 5 };
    let request = TestRequest::post().uri("/transfers").insert_header(("Idempotency-Key", "req-7"));
    assert_eq!(call_service(&app, request.set_json(other).to_request()).await.status(), 422);
    let huge = Transfer { from: "ada".into(), to: "b".repeat(70_000), cents: 950 };
    let request = TestRequest::post().uri("/transfers").insert_header(("Idempotency-Key", "req-9"));
    assert_eq!(call_service(&app, request.set_json(huge).to_request()).await.status(), 413);

    for (account, expected) in [("ada", -1_900), ("bo", 1_900), ("nobody", 0)] {
        let request = TestRequest::get().uri(&format!("/balances/{account}")).to_request();
        assert_eq!(call_and_read_body_json::<_, _, i64>(&app, request).await, expected);
    }
    Ok(())
}

fn request_to_pay(key: &str, cents: u32) -> TestRequest {
    let request = TestRequest::post().uri("/transfers").insert_header(("Idempotency-Key", key));
    request.set_json(Transfer { from: "ada".into(), to: "bo".into(), cents })
}

#[actix::test]
async fn a_held_transfer_is_not_called_booked_until_it_is_approved() -> Result<(), Error> {
    let broker = Broker::default().start();
    let app =
        init_service(App::new().app_data(open(broker.clone()).await?).configure(routes)).await;
    let answer = async |request: TestRequest| {
        let response = call_service(&app, request.to_request()).await;
        let status = response.status().as_u16();
        format!("{status} {}", String::from_utf8_lossy(&read_body(response).await).trim())
    };
    let pay = |key| answer(request_to_pay(key, 200_000));
    let approve = || answer(TestRequest::post().uri("/approvals"));
    let balance = || answer(TestRequest::get().uri("/balances/bo"));

    assert_eq!(pay("purged").await, "409 not booked: it needs approval");
    broker.send(PurgeDeadLetters::new("transfers", "ledger")).await??;
    for _ in 0..2 {
        assert_eq!(pay("approved").await, "409 not booked: it needs approval");
    }
    assert_eq!(balance().await, "200 0");

    assert_eq!([approve().await, approve().await], ["200 1", "200 0"]);
    assert_eq!(pay("approved").await, "200 booked");
    assert!(pay("purged").await.starts_with("409 not booked"));
    assert_eq!(balance().await, "200 200000");
    Ok(())
}

#[actix::test]
async fn a_transfer_that_the_ledger_was_moved_past_is_not_called_booked() -> Result<(), Error> {
    let broker = Broker::default().start();
    let transfers = Topic::<Transfer>::json("transfers", 6);
    broker.send(CreateTopic::from(&transfers)).await??;
    broker.send(partix::RegisterGroup::new(&transfers, "ledger")).await??;
    let transfer = Transfer { from: "ada".into(), to: "bo".into(), cents: 950 };
    broker.send(Publish::new(&transfers, transfer).idempotency_key("req-7")).await??;
    broker.send(Seek::new(&transfers, "ledger", Position::Latest)).await??;

    let app = init_service(App::new().app_data(open(broker).await?).configure(routes)).await;
    assert_eq!(call_service(&app, request_to_pay("req-7", 950).to_request()).await.status(), 409);
    Ok(())
}
