//! What Kafka's retention and compaction do to the topics that partix makes.

use std::time::{Duration, SystemTime};

use actix::Addr;
use partix::{
    Broker, Consumer, CreateTopic, DescribeTopic, Error, Fetch, Lag, Poll, Position, Publish,
    PublishBatch, Seek,
};

use super::log_in;
use crate::backend::unique;
use crate::common::values;
use crate::support::{assert_refused, caught_up, record, until};

async fn held(broker: &Addr<Broker>, topic: &str) -> std::ops::Range<u64> {
    let info = broker.send(DescribeTopic::new(topic)).await.unwrap().unwrap();
    info.partitions[0].earliest..info.partitions[0].end
}

/// Keeps segments closing until compaction has left `value` as the first record.
async fn until_first_is(broker: &Addr<Broker>, topic: &str, value: &str) {
    until(async || {
        broker.send(Publish::new(topic, "roll").key("roll")).await.unwrap().unwrap();
        let first = Fetch::new(topic, 0, held(broker, topic).await.start, 1);
        broker.send(first).await.unwrap().is_ok_and(|records| values(&records) == [value])
    })
    .await;
}

#[actix::test]
async fn max_age_evicts_under_a_trickle() -> Result<(), Error> {
    let (broker, topic) = (log_in("service").await, unique("topic"));
    broker.send(CreateTopic::new(&topic, 1).max_age(Duration::from_secs(5))).await??;
    until(async || {
        broker.send(Publish::new(&topic, "drip")).await.unwrap().unwrap();
        held(&broker, &topic).await.start > 0
    })
    .await;
    assert!(!held(&broker, &topic).await.is_empty());
    Ok(())
}

#[actix::test]
async fn a_feed_shrinks_to_near_its_budget_and_still_takes_the_largest_record() -> Result<(), Error>
{
    let (broker, topic) = (log_in("service").await, unique("topic"));
    broker.send(CreateTopic::new(&topic, 1).budget(2 << 20).drop_oldest()).await??;
    broker.send(Publish::new(&topic, vec![0; 1 << 20]).key(vec![0; 64 << 10])).await??;
    for _ in 0..120 {
        broker.send(PublishBatch::new(&topic, vec![vec![0; 10_000]; 10])).await??;
    }
    until(async || held(&broker, &topic).await.count() < 340).await;
    assert!(held(&broker, &topic).await.count() >= 200);
    Ok(())
}

#[actix::test]
async fn a_record_of_eight_days_ago_stays_unless_the_topic_has_a_max_age() -> Result<(), Error> {
    let (broker, kept, aging) = (log_in("service").await, unique("topic"), unique("topic"));
    broker.send(CreateTopic::new(&kept, 1)).await??;
    broker.send(CreateTopic::new(&aging, 1).max_age(Duration::from_hours(7 * 24))).await??;
    let long_ago = SystemTime::now() - Duration::from_hours(8 * 24);
    // Twice, so that a whole pass of retention has come after the record that is kept.
    for topic in [&kept, &aging, &aging] {
        broker.send(Publish::new(topic, "old").timestamp(long_ago)).await??;
        until(async || held(&broker, &aging).await.is_empty()).await;
    }
    assert_eq!(held(&broker, &kept).await, 0..1);
    assert_eq!(broker.send(DescribeTopic::new(&kept)).await??.max_age, None);
    Ok(())
}

#[actix::test]
async fn topic_settings_reach_kafka_and_readers_cross_what_compaction_removes() -> Result<(), Error>
{
    let (broker, topic, group) = (log_in("service").await, unique("topic"), unique("group"));
    let misspelt = CreateTopic::new(&topic, 1).kafka_setting("cleanup.polcy", "compact");
    assert_refused(broker.send(misspelt).await?, "cleanup.polcy");
    let compacted = CreateTopic::new(&topic, 1).kafka_setting("cleanup.policy", "compact");
    broker.send(compacted.kafka_setting("segment.ms", "1000")).await??;
    let publish = async |key, value: &str| {
        broker.send(Publish::new(&topic, value).key(key)).await.unwrap().unwrap()
    };
    for (key, value) in [("a", "a1"), ("b", "b1"), ("a", "a2")] {
        publish(key, value).await;
    }
    until(async || {
        publish("roll", "roll").await;
        values(&broker.send(Fetch::new(&topic, 0, 0, 2)).await.unwrap().unwrap()) == ["b1", "a2"]
    })
    .await;
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, &group)).await?;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries()[..2], ["b1", "a2"]);
    assert_eq!(broker.send(Lag::new(&topic, &group)).await??, 0);
    Ok(())
}

#[actix::test]
async fn a_table_is_whole_after_compaction_and_a_fold_needs_to_see_the_topics_policy()
-> Result<(), Error> {
    let (broker, topic) = (log_in("service").await, unique("app-topic"));
    broker
        .send(CreateTopic::new(&topic, 1).compact().kafka_setting("segment.ms", "1000"))
        .await??;
    for (key, value) in [("a", "a1"), ("b", "b1"), ("a", "a2")] {
        broker.send(Publish::new(&topic, value).key(key)).await??;
    }
    broker.send(Publish::tombstone(&topic, "b")).await??;
    until_first_is(&broker, &topic, "a2").await;
    let table = partix::Table::builder(&broker, &topic).latest_bytes().await?;
    assert_eq!((table.get("a")?, table.get("b")?), (Some(b"a2".to_vec()), None));

    let blind = partix::Table::builder(&log_in("app").await, &topic).fold_records(|(), _| {}).await;
    assert!(blind.unwrap_err().to_string().contains("DescribeConfigs"));
    Ok(())
}

#[actix::test]
async fn a_policy_against_keeping_records_is_an_error_and_one_on_segments_is_not()
-> Result<(), Error> {
    let (broker, topic) = (log_in("service").await, unique("ruled-topic"));
    for words in ["retention must have an end", "give the topic a max_age"] {
        assert_refused(broker.send(CreateTopic::new(&topic, 1)).await?, words);
    }
    let day = Duration::from_hours(24);
    assert!(broker.send(CreateTopic::new(&topic, 1).max_age(day)).await??);
    assert_eq!(broker.send(DescribeTopic::new(&topic)).await??.max_age, Some(day));
    Ok(())
}

#[actix::test]
async fn a_group_that_was_behind_while_a_tombstone_came_and_went_fails_until_it_is_moved()
-> Result<(), Error> {
    let (broker, topic, group) = (log_in("service").await, unique("topic"), unique("group"));
    let brief = CreateTopic::new(&topic, 1).compact().kafka_setting("delete.retention.ms", "1000");
    broker.send(brief.kafka_setting("segment.ms", "500")).await??;
    broker.send(Publish::new(&topic, "Oslo").key("ada")).await??;
    broker.send(partix::Consume::new(&topic, &group, 0, 10)).await??;
    broker.send(Publish::tombstone(&topic, "ada")).await??;
    until_first_is(&broker, &topic, "roll").await;
    // A commit that has not caught up does not make up for the time.
    broker.send(partix::Commit::new(&topic, &group, 0, 1)).await??;

    let (consumer, seen) = record(Consumer::builder(&broker, &topic, &group)).await?;
    let polled = broker.send(Poll::new(&topic, &group, 0, 1)).await?.unwrap_err();
    for error in [crate::support::failure_of(&consumer).await, polled] {
        assert!(error.to_string().contains("may have missed deletions"), "{error}");
    }
    assert!(seen.entries().is_empty());
    let rewind = Seek::new(&topic, &group, Position::Earliest);
    until(async || broker.send(rewind.clone()).await.unwrap().is_ok()).await;
    assert_eq!(values(&broker.send(Poll::new(&topic, &group, 0, 1)).await??), ["roll"]);
    Ok(())
}

#[actix::test]
async fn a_consumer_that_stood_still_while_a_tombstone_came_and_went_ends() -> Result<(), Error> {
    let (broker, topic, group) = (log_in("service").await, unique("topic"), unique("group"));
    let brief = CreateTopic::new(&topic, 1).compact().kafka_setting("delete.retention.ms", "1000");
    broker.send(brief.kafka_setting("segment.ms", "500")).await??;
    broker.send(Publish::new(&topic, "Oslo").key("ada")).await??;
    let proxy = crate::proxy::Proxy::start(super::servers()).await;
    let cut_off =
        crate::support::connect(format!("{}?session.timeout.ms=120000", proxy.address)).await;
    let (consumer, seen) = record(Consumer::builder(&cut_off, &topic, &group)).await?;
    caught_up(&consumer).await?;
    proxy.set_cut(true);
    broker.send(Publish::tombstone(&topic, "ada")).await??;
    until_first_is(&broker, &topic, "roll").await;
    proxy.set_cut(false);
    let error = crate::support::failure_of(&consumer).await;
    assert!(error.to_string().contains("may have missed deletions"), "{error}");
    assert_eq!(seen.entries(), ["Oslo"]);
    Ok(())
}
