//! The total for all of a broker's topics.

use std::future::ready;

use actix::Addr;
use futures::future::join_all;
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, DeleteTopic, Delivery, DescribeBroker,
    DescribeTopic, Error, Limits, Nack, Producer, Publish, PurgeDeadLetters, RegisterGroup,
};

use crate::common::in_time;
use crate::fixture::{settle, value};

/// A value and its record's overhead.
const RECORD: usize = 10_016;

async fn broker(total: usize, topics: &[&str]) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::builder().limits(Limits::default().memory(total)).start()?;
    for topic in topics {
        broker.send(CreateTopic::new(topic, 1)).await??;
    }
    Ok(broker)
}

async fn publish(broker: &Addr<Broker>, topic: &str, count: u64) -> Result<(), Error> {
    for number in 0..count {
        broker.send(Publish::new(topic, value(number))).await??;
    }
    Ok(())
}

async fn forward_to_out(broker: &Addr<Broker>, input: &str) -> Result<(), Error> {
    let output = broker.clone();
    let forward = move |delivery: Delivery| {
        let sent = output.send(Publish::new("out", delivery.value()));
        async { Ok(sent.await?.map(drop)?) }
    };
    Consumer::builder(broker, input, "g").start(forward).await.map(drop)
}

async fn earliest(broker: &Addr<Broker>, topic: &str) -> Result<u64, Error> {
    Ok(broker.send(DescribeTopic::new(topic)).await??.partitions[0].earliest)
}

async fn used(broker: &Addr<Broker>) -> Result<usize, Error> {
    Ok(broker.send(DescribeBroker).await??.memory_bytes.unwrap())
}

#[actix::test]
async fn a_total_of_zero_is_refused_by_name() {
    let error = Broker::builder().limits(Limits::default().memory(0)).start().unwrap_err();
    assert!(error.to_string().contains("memory total"), "{error}");
}

#[actix::test]
async fn a_record_larger_than_the_total_is_refused_by_name_and_evicts_nothing() -> Result<(), Error>
{
    let broker = broker(5_000, &["a"]).await?;
    broker.send(Publish::new("a", "kept")).await??;
    broker.send(Commit::new("a", "g", 0, 1)).await??;
    let producer = Producer::open(&broker, "a").await?;
    for error in
        [publish(&broker, "a", 1).await.unwrap_err(), producer.send(value(0)).await.unwrap_err()]
    {
        assert!(matches!(error, Error::TooLarge { .. }), "{error}");
        assert!(error.to_string().contains("memory total of 5000 bytes"), "{error}");
    }
    assert_eq!(earliest(&broker, "a").await?, 0);
    Ok(())
}

#[actix::test]
async fn without_a_setting_the_total_is_part_of_the_machines_memory() -> Result<(), Error> {
    let total = Broker::builder().start()?.send(DescribeBroker).await??.memory_total.unwrap();
    assert!((16 << 20..1 << 46).contains(&total), "{total}");
    Ok(())
}

#[actix::test]
async fn committed_records_of_the_largest_topic_make_room_for_another() -> Result<(), Error> {
    let broker = broker(100 * RECORD, &["large", "small", "new"]).await?;
    for (topic, count) in [("large", 70), ("small", 10)] {
        publish(&broker, topic, count).await?;
        broker.send(Commit::new(topic, "g", 0, count)).await??;
    }
    publish(&broker, "new", 50).await?;
    assert!(used(&broker).await? <= 100 * RECORD);
    assert!((30..40).contains(&earliest(&broker, "large").await?));
    assert_eq!((earliest(&broker, "small").await?, earliest(&broker, "new").await?), (0, 0));
    Ok(())
}

#[actix::test]
async fn unread_records_are_kept_and_the_refusal_names_who_holds_them() -> Result<(), Error> {
    let broker = broker(100 * RECORD, &["unread", "other"]).await?;
    broker.send(RegisterGroup::new("unread", "slow").hold_back(false)).await??;
    publish(&broker, "unread", 80).await?;
    let error = publish(&broker, "other", 30).await.unwrap_err();
    assert!(matches!(error, Error::Full { .. }));
    for words in ["memory total of 1001600 bytes", "\"other\"", "\"unread\""] {
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!((earliest(&broker, "unread").await?, earliest(&broker, "other").await?), (0, 0));
    Ok(())
}

#[actix::test]
async fn a_publish_that_waits_for_the_total_goes_in_when_another_topic_is_deleted()
-> Result<(), Error> {
    let broker = broker(10 * RECORD, &["full", "other"]).await?;
    publish(&broker, "full", 9).await?;
    let waiting = join_all((0..3).map(|n| broker.send(Publish::new("other", value(n)))));
    settle().await;
    broker.send(DeleteTopic::new("full")).await??;
    assert!(waiting.await.iter().all(|stored| matches!(stored, Ok(Ok(_)))));
    assert_eq!(used(&broker).await?, 3 * RECORD);
    Ok(())
}

#[actix::test]
async fn a_full_total_still_lets_a_handler_publish_and_so_drain() -> Result<(), Error> {
    let broker = broker(100 * RECORD, &["in", "out"]).await?;
    assert!(matches!(publish(&broker, "in", 101).await, Err(Error::Full { .. })));
    forward_to_out(&broker, "in").await?;
    Consumer::builder(&broker, "out", "g").start(|_: Delivery| ready(Ok(()))).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert!(broker.send(DescribeTopic::new("out")).await??.partitions[0].end > 90);
    Ok(())
}

#[actix::test]
async fn a_producers_batch_fits_the_room_that_a_full_total_keeps() -> Result<(), Error> {
    let broker = broker(100 * RECORD, &["in", "out"]).await?;
    assert!(matches!(publish(&broker, "in", 101).await, Err(Error::Full { .. })));
    Consumer::builder(&broker, "out", "g").start(|_: Delivery| ready(Ok(()))).await?;
    let producer = Producer::open(&broker, "out").await?;
    for number in 0..12 {
        producer.enqueue(value(number)).await?;
    }
    producer.flush().await
}

#[actix::test]
async fn of_publishes_that_come_together_to_a_full_total_the_first_is_stored() -> Result<(), Error>
{
    let broker = broker(100 * RECORD, &["in"]).await?;
    assert!(matches!(publish(&broker, "in", 101).await, Err(Error::Full { .. })));
    broker.send(CreateTopic::new("out", 2)).await??;
    let send = |partition| broker.send(Publish::new("out", value(0)).partition(partition));
    let outcomes = join_all([1, 0, 0].map(send)).await;
    assert!(matches!(outcomes[..], [Ok(Ok(_)), Ok(Err(Error::Full { .. })), _]), "{outcomes:?}");
    Ok(())
}

#[actix::test]
async fn several_backlogs_together_leave_their_handlers_room() -> Result<(), Error> {
    let inputs = ["a", "b", "c", "d"];
    let broker = broker(200 * RECORD, &["a", "b", "c", "d", "out"]).await?;
    for input in inputs {
        assert!(matches!(publish(&broker, input, 201).await, Err(Error::Full { .. })));
    }
    for input in inputs {
        forward_to_out(&broker, input).await?;
    }
    Consumer::builder(&broker, "out", "g").start(|_: Delivery| ready(Ok(()))).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert!(broker.send(DescribeTopic::new("out")).await??.partitions[0].end > 180);
    Ok(())
}

#[actix::test]
async fn the_dead_letters_of_many_groups_count_towards_the_total() -> Result<(), Error> {
    let broker = broker(100 * RECORD, &[]).await?;
    broker.send(CreateTopic::new("feed", 1).budget(50 * RECORD).drop_oldest()).await??;
    publish(&broker, "feed", 50).await?;
    let groups = Vec::from_iter((0..8).map(|nth| format!("g{nth}")));
    for group in &groups {
        let reject = |_: Delivery| ready(Err(Nack::reject("no")));
        Consumer::builder(&broker, "feed", group).start(reject).await?;
    }
    settle().await;
    assert!((80 * RECORD..=100 * RECORD).contains(&used(&broker).await?));

    for group in &groups {
        broker.send(PurgeDeadLetters::new("feed", group)).await??;
    }
    in_time(publish(&broker, "feed", 1)).await?;
    assert!(used(&broker).await? <= 100 * RECORD);
    Ok(())
}
