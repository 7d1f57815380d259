//! Tables of topics that have grown, and how a table reads Kafka.

use std::ops::Range;

use actix::Addr;
use partix::{Broker, CreateTopic, Error, NewRecord, PublishBatch, Table};

use crate::backend::{broker, servers, unique};
use crate::common::in_time;
use crate::others::Other;
use crate::proxy::Proxy;
use crate::support::connect;

pub async fn set(broker: &Addr<Broker>, topic: &str, keys: Range<u32>) -> Result<(), Error> {
    let records = keys.map(|key| NewRecord::new("v").key(key.to_string()));
    broker.send(PublishBatch::new(topic, records)).await?.map(drop)
}

pub async fn remove(broker: &Addr<Broker>, topic: &str, keys: Range<u32>) -> Result<(), Error> {
    let records = keys.map(|key| NewRecord::tombstone(key.to_string()));
    broker.send(PublishBatch::new(topic, records)).await?.map(drop)
}

pub async fn latest(broker: &Addr<Broker>, topic: &str) -> Result<Table<Vec<u8>>, Error> {
    in_time(Table::builder(broker, topic).latest_bytes()).await
}

#[track_caller]
pub fn assert_failed<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::TableFailed { .. }), "{error:?}");
    assert!(error.to_string().contains(words), "{error}");
}

#[actix::test]
async fn once_added_partitions_have_moved_a_key_new_and_running_tables_fail() -> Result<(), Error> {
    let grow = async |is_compacted: bool, is_removed: bool| {
        let (first, topic) = (broker().await, unique("topic"));
        let create = CreateTopic::new(&topic, 1);
        first.send(if is_compacted { create.compact() } else { create.keep_forever() }).await??;
        set(&first, &topic, 0..20).await?;
        let running = latest(&first, &topic).await?;
        Other::at(servers()).add_partitions(&topic, 2).await;
        let later = broker().await;
        assert_eq!(latest(&later, &topic).await?.len()?, 20);

        match is_removed {
            true => remove(&later, &topic, 0..10).await?,
            false => set(&later, &topic, 0..10).await?,
        }
        let words = "is in partitions 0 and 1";
        assert_failed(latest(&later, &topic).await, words);
        assert_failed(in_time(running.sync()).await, words);
        if !is_compacted {
            assert_failed(Table::builder(&later, &topic).fold_records(|(), _| {}).await, words);
        }
        Ok::<_, Error>(())
    };
    futures::try_join!(grow(true, true), grow(true, false), grow(false, true)).map(drop)
}

#[actix::test]
async fn a_table_that_is_behind_asks_for_little_but_records() -> Result<(), Error> {
    let (publisher, topic) = (broker().await, unique("topic"));
    publisher.send(CreateTopic::new(&topic, 1).keep_forever()).await??;
    for _ in 0..30 {
        let updates = (0..10_000).map(|n| NewRecord::new("v").key((n % 10).to_string()));
        publisher.send(PublishBatch::new(&topic, updates)).await??;
    }
    let proxy = Proxy::start(servers()).await;
    let (broker, requests) = (connect(&proxy.address).await, proxy.count());
    let table = Table::builder(&broker, &topic).fold_records(|count: &mut u32, _| *count += 1);
    assert_eq!(in_time(table).await?.get("7")?, Some(30_000));
    assert!(*requests.borrow() < 50, "{} requests", *requests.borrow());
    Ok(())
}

#[actix::test]
async fn a_removed_key_does_not_come_back_after_more_removals_than_a_table_remembers()
-> Result<(), Error> {
    let (topic, operator) = (unique("topic"), Other::at(servers()));
    operator.create(&topic, &[("retention.ms", "-1")]).await;
    operator.add_partitions(&topic, 2).await;
    let broker = broker().await;
    let table = latest(&broker, &topic).await?;
    let removals = (0..30_000).map(|key: u32| NewRecord::tombstone(key.to_string()));
    let ids = broker.send(PublishBatch::new(&topic, removals)).await??;
    in_time(table.sync()).await?;
    let key = ids.iter().position(|id| id.partition() == 1).unwrap().to_string();
    // Where it was while the topic had one partition.
    broker.send(partix::Publish::new(&topic, "v").key(key).partition(0)).await??;
    assert_failed(in_time(table.sync()).await, "it may have been removed there");
    Ok(())
}
