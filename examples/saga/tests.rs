use actix::{Actor, Addr};
use partix::{Stop, Table};
use tokio::time::advance;

use super::*;

const MINUTE: Duration = Duration::from_mins(1);

async fn outcomes_of(broker: &Addr<Broker>, shop: &Shop, id: &str) -> Result<Vec<String>, Error> {
    let note = |all: &mut Vec<String>, outcome: Outcome| all.push(format!("{outcome:?}"));
    Ok(Table::fold(broker, &shop.outcomes, note).await?.get(id)?.unwrap_or_default())
}

#[actix::test]
async fn orders_end_alike_whether_the_saga_is_up_or_down() -> Result<(), Error> {
    tokio::time::pause();
    for is_down in [false, true] {
        let broker = Broker::default().start();
        let shop = Shop::open(&broker).await?;
        let saga = shop.start_saga(&broker, TIME_TO_PAY).await?;
        for id in ["in time", "late", "never"] {
            broker.send(Publish::new(&shop.orders, "tea".to_owned()).key(id)).await??;
        }
        saga.send(CaughtUp).await??;
        if is_down {
            saga.send(Stop::within(MINUTE)).await??;
        }
        for (id, pause) in [("in time", 14 * MINUTE), ("late", 2 * MINUTE)] {
            advance(pause).await;
            broker.send(Publish::new(&shop.payments, 450).key(id)).await??;
        }
        advance(60 * MINUTE).await;
        if is_down {
            shop.start_saga(&broker, TIME_TO_PAY).await?;
        }
        broker.send(CaughtUp).await??;

        let (cancelled, refunded) = (r#"Cancelled { item: "tea" }"#, "Refunded { cents: 450 }");
        assert_eq!(outcomes_of(&broker, &shop, "in time").await?, [r#"Confirmed { item: "tea" }"#]);
        assert_eq!(outcomes_of(&broker, &shop, "late").await?, [cancelled, refunded]);
        assert_eq!(outcomes_of(&broker, &shop, "never").await?, [cancelled]);
    }
    Ok(())
}
