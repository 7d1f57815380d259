use actix::Actor;
use actix_web::test::{TestRequest, call_and_read_body_json, call_service, init_service};
use futures::future::join_all;
use partix::{Fault, InjectFault};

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
