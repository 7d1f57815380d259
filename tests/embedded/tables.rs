//! Tables and an embedded topic's budget.

use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CreateTopic, Error, Fetch, ListGroups, NewRecord, Publish, PublishBatch, Shutdown,
    Table,
};

use crate::common::{PATIENCE, in_time};

async fn counts(broker: &Addr<Broker>) -> Result<Table<u64>, Error> {
    Table::builder(broker, "t").fold_records(|count: &mut u64, _| *count += 1).await
}

fn ten_records() -> PublishBatch {
    PublishBatch::new("t", (0..10).map(|_| NewRecord::new([0; 100]).key("k")))
}

#[actix::test]
async fn an_open_table_misses_nothing_to_eviction_and_a_later_one_is_refused() -> Result<(), Error>
{
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1).budget(5_000).drop_oldest()).await??;
    let table = counts(&broker).await?;
    for stored in futures::future::join_all((0..200).map(|_| broker.send(ten_records()))).await {
        stored??;
    }
    in_time(table.sync()).await?;
    assert_eq!(table.get("k")?, Some(2_000));

    let latest = Table::builder(&broker, "t").latest_bytes().await.unwrap_err();
    for refusal in [counts(&broker).await.unwrap_err(), latest] {
        assert!(refusal.to_string().contains("has lost the records below offset"), "{refusal}");
    }
    // Neither the tables that were refused nor one that is dropped hold the topic up.
    drop(table);
    for _ in 0..20 {
        broker.send(ten_records()).await??;
    }
    Ok(())
}

#[actix::test]
async fn a_table_is_no_group_and_lets_nothing_be_evicted() -> Result<(), Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1).budget(2_000)).await??;
    let table = counts(&broker).await?;
    broker.send(ten_records()).await??;
    table.sync().await?;
    assert!(matches!(broker.send(ten_records()).await?, Err(Error::Full { .. })));
    assert_eq!(broker.send(Fetch::new("t", 0, 0, 100)).await??.len(), 10);
    assert_eq!(broker.send(ListGroups::new("t")).await??, [""; 0]);
    Ok(())
}

#[actix::test]
async fn a_shutdown_closes_a_table() -> Result<(), Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1)).await??;
    let mut table = counts(&broker).await?;
    for _ in 0..2 {
        broker.send(Publish::new("t", "v").key("k")).await??;
        tokio::time::sleep(Duration::from_secs(100)).await;
    }
    table.changed().await?;
    assert_eq!(table.get("k")?, Some(2));
    broker.send(Shutdown::within(PATIENCE)).await??;
    assert_eq!(
        (in_time(table.changed()).await, table.get("k")),
        (Err(Error::Closed), Err(Error::Closed))
    );
    Ok(())
}
