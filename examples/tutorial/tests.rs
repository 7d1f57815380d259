use std::time::Duration;

use partix::{Broker, Error};
use tokio::time::{advance, pause};

use crate::seats::Action::{Buy, Hold};
use crate::seats::{self, Answer, Request};

#[actix::test]
async fn a_hold_runs_out_and_a_sale_does_not() -> Result<(), Error> {
    pause();
    let broker = Broker::connect("memory://").await?;
    let office = seats::start(&broker).await?;
    let ask = |customer: &str, action| {
        office.ask(Request { seat: "A1".into(), action, customer: customer.into() })
    };

    assert_eq!(ask("ada", Hold).await?, Answer::Held);
    advance(Duration::from_mins(14)).await;
    assert_eq!(ask("bo", Hold).await?, Answer::Taken);

    advance(Duration::from_mins(2)).await;
    assert_eq!(ask("ada", Buy).await?, Answer::NotHeld);
    assert_eq!(ask("bo", Hold).await?, Answer::Held);
    assert_eq!(ask("bo", Buy).await?, Answer::Sold);

    advance(Duration::from_hours(24)).await;
    assert_eq!(ask("ada", Hold).await?, Answer::Taken);
    Ok(())
}
