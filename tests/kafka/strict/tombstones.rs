//! Tables, after Kafka's compaction has removed what they would need.

use actix::Addr;
use partix::{
    Broker, CreateTopic, DescribeTopic, Error, Fetch, NewRecord, Poll, PublishBatch, Record,
};

use super::{operator, servers};
use crate::backend::unique;
use crate::common::{in_time, values};
use crate::proxy::Proxy;
use crate::support::{connect, until};
use crate::tables::{assert_failed, latest, remove, set};

/// A compacted topic whose tombstones last for five seconds.
async fn quick_topic(partitions: u32) -> Result<(Addr<Broker>, String), Error> {
    let (broker, topic) = (connect(servers()).await, unique("topic"));
    let create = CreateTopic::new(&topic, partitions).compact().kafka_setting("segment.ms", "500");
    broker.send(create.kafka_setting("delete.retention.ms", "5000")).await??;
    Ok((broker, topic))
}

/// Keeps segments closing, with a key that hashes to each partition, until no record `is_due`.
async fn until_compacted(topic: &str, is_due: impl Fn(&Record) -> bool) {
    until(async || {
        // A new one, which has nothing left over from earlier reads.
        let broker = connect(servers()).await;
        set(&broker, topic, 100..110).await.unwrap();
        let info = broker.send(DescribeTopic::new(topic)).await.unwrap().unwrap();
        let mut is_done = true;
        for held in info.partitions {
            let all = broker.send(Fetch::new(topic, held.partition, held.earliest, 10_000));
            is_done &= all.await.unwrap().is_ok_and(|all| !all.iter().any(&is_due));
        }
        is_done
    })
    .await;
}

#[actix::test]
async fn a_table_that_was_out_of_reach_until_a_tombstone_went_fails_and_others_go_on()
-> Result<(), Error> {
    let ((broker, topic), proxy) = (quick_topic(1).await?, Proxy::start(servers()).await);
    set(&broker, &topic, 0..2).await?;
    let far_broker = connect(&proxy.address).await;
    let (near, far) = (latest(&broker, &topic).await?, latest(&far_broker, &topic).await?);
    proxy.set_cut(true);
    remove(&broker, &topic, 0..1).await?;
    until_compacted(&topic, |record| record.key() == Some(b"0")).await;
    proxy.set_cut(false);

    until(async || !far.sync().await.is_err_and(|error| error.is_transient())).await;
    assert_failed(far.get("0"), "may have missed a deletion");
    in_time(near.sync()).await?;
    for table in [near, latest(&far_broker, &topic).await?] {
        assert_eq!((table.get("0")?, table.get("1")?.is_some()), (None, true));
    }
    Ok(())
}

#[actix::test]
async fn a_table_that_keeps_up_passes_holes_for_longer_than_tombstones_last() -> Result<(), Error> {
    let ((broker, topic), input) = (quick_topic(1).await?, unique("topic"));
    broker.send(CreateTopic::new(&input, 1)).await??;
    set(&broker, &topic, 0..2).await?;
    let table = latest(&broker, &topic).await?;
    remove(&broker, &topic, 0..1).await?;
    until_compacted(&topic, |record| record.key() == Some(b"0")).await;

    // A transaction's marker takes an offset.
    let output = partix::Publish::new(&topic, "late").key("1");
    let transform = move |_: partix::Delivery| std::future::ready(Ok([output.clone()]));
    set(&broker, &input, 0..1).await?;
    let builder = partix::Consumer::builder(&broker, &input, unique("group"));
    crate::support::caught_up(&builder.start_transform(transform).await?).await?;
    set(&broker, &topic, 2..3).await?;
    in_time(table.sync()).await?;
    assert_eq!(table.get("1")?, Some(b"late".to_vec()));
    Ok(())
}

#[actix::test]
async fn a_key_that_was_removed_in_an_added_partition_does_not_come_back_with_its_tombstone_gone()
-> Result<(), Error> {
    let (first, topic) = quick_topic(1).await?;
    set(&first, &topic, 0..20).await?;
    operator().add_partitions(&topic, 2).await;
    let later = connect(servers()).await;
    remove(&later, &topic, 0..10).await?;
    until_compacted(&topic, Record::is_tombstone).await;
    assert_failed(latest(&later, &topic).await, "it may have been removed there");
    Ok(())
}

#[actix::test]
async fn a_table_opens_after_compaction_if_its_publisher_chose_the_partitions() -> Result<(), Error>
{
    let (broker, topic) = quick_topic(2).await?;
    for value in ["old", "new"] {
        let record = |key: u32| NewRecord::new(value).key(key.to_string()).partition(key % 2);
        broker.send(PublishBatch::new(&topic, (0..20).map(record))).await??;
    }
    until_compacted(&topic, |record| record.value() == b"old").await;
    let table = latest(&broker, &topic).await?;
    assert_eq!((table.len()?, table.get("7")?), (30, Some(b"new".to_vec())));
    Ok(())
}

#[actix::test]
async fn readers_agree_before_and_after_compaction_on_a_late_repeat_that_is_already_stored()
-> Result<(), Error> {
    let (broker, topic) = quick_topic(1).await?;
    for (city, request) in [("Turin", "r1"), ("Oslo", "r2"), ("Turin", "r1")] {
        operator().publish(&topic, city.as_bytes(), &[("partix.idempotency-key", request)]);
    }
    let old = latest(&broker, &topic).await?;
    broker.send(Poll::new(&topic, unique("group"), 0, 10)).await??;
    until_compacted(&topic, |record| record.value() == b"Oslo").await;
    let new = latest(&broker, &topic).await?;
    assert_eq!([old.get("k")?, new.get("k")?], [Some(b"Turin".to_vec()), Some(b"Turin".to_vec())]);

    let group = unique("group");
    broker.send(partix::Commit::new(&topic, &group, 0, 2)).await??;
    assert_eq!(values(&broker.send(Poll::new(&topic, group, 0, 1)).await??), ["Turin"]);
    Ok(())
}

#[actix::test]
async fn nor_does_one_that_has_gone_to_another_partition_and_come_back() -> Result<(), Error> {
    // This key hashes to partition 0 of two and of four, and to partition 1 of three.
    let ((first, topic), key) = (quick_topic(2).await?, 479..480);
    set(&first, &topic, key.clone()).await?;
    operator().add_partitions(&topic, 3).await;
    remove(&connect(servers()).await, &topic, key).await?;
    operator().add_partitions(&topic, 4).await;
    until_compacted(&topic, Record::is_tombstone).await;
    assert_failed(
        latest(&connect(servers()).await, &topic).await,
        "it may have been removed there",
    );
    Ok(())
}

#[actix::test]
async fn a_marker_is_not_taken_for_a_tombstone_that_has_gone() -> Result<(), Error> {
    let (broker, topic, input) = (connect(servers()).await, unique("topic"), unique("topic"));
    broker
        .send(CreateTopic::new(&topic, 1).compact().kafka_setting("delete.retention.ms", "0"))
        .await??;
    broker.send(CreateTopic::new(&input, 1)).await??;
    let table = latest(&broker, &topic).await?;
    let output = partix::Publish::new(&topic, "v").key("k");
    let transform = move |_: partix::Delivery| std::future::ready(Ok([output.clone()]));
    set(&broker, &input, 0..1).await?;
    let builder = partix::Consumer::builder(&broker, &input, unique("group"));
    crate::support::caught_up(&builder.start_transform(transform).await?).await?;
    set(&broker, &topic, 0..1).await?;
    in_time(table.sync()).await?;
    assert_eq!(table.len()?, 2);
    Ok(())
}
