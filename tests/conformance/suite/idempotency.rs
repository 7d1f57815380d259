//! A handler gets one record for each idempotency key.

use std::future::ready;
use std::time::Duration;

use futures::future::try_join_all;
use partix::{
    Broker, CaughtUp, Delivery, DescribeBroker, Error, Limits, Nack, NewRecord, Producer, Publish,
    PublishBatch, Redrive,
};

use super::{Fixture, a_minute_ago, ask, stop};
use crate::common::{Journal, text};

impl Fixture {
    /// What a consumer is handed from the group's commit to the end.
    async fn handled(&self) -> Result<Vec<String>, Error> {
        let seen = Journal::new();
        let journal = seen.clone();
        let handler = move |delivery: Delivery| {
            journal.push(text(delivery.value()));
            ready(Ok(()))
        };
        let consumer = self.consumer().start(handler).await?;
        ask(&consumer, CaughtUp).await?;
        stop(&consumer).await.map(|()| seen.entries())
    }

    async fn publish_once(&self, value: &str) -> Result<(), Error> {
        ask(&self.broker, Publish::new(&self.topic, value).idempotency_key(value)).await.map(drop)
    }
}

#[actix::test]
async fn racing_retries_by_every_way_in_are_one_record() -> Result<(), Error> {
    let it = Fixture::new(4).await?;
    let record = || NewRecord::new("a").idempotency_key("replaced").idempotency_key("a");
    try_join_all((0..8).map(|_| it.publish_once("a"))).await?;
    let ids = ask(
        &it.broker,
        PublishBatch::new(&it.topic, [record(), NewRecord::new("plain"), record()]),
    )
    .await?;
    let sent = Producer::open(&it.broker, &it.topic).await?.send(record()).await?;
    assert_eq!([ids[2].partition(), sent.partition()], [ids[0].partition(); 2]);

    let mut handled = it.handled().await?;
    handled.sort();
    assert_eq!(handled, ["a", "plain"]);
    Ok(())
}

#[actix::test]
async fn the_readers_broker_has_the_count_of_repeats() -> Result<(), Error> {
    let it = Fixture::new(4).await?;
    try_join_all((0..8).map(|_| it.publish_once("a"))).await?;
    assert_eq!(it.handled().await?, ["a"]);
    assert_eq!(ask(&it.broker, DescribeBroker).await?.repeats, 7);
    Ok(())
}

#[actix::test]
async fn a_repeat_of_what_an_earlier_consumer_committed_is_not_handled() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let backdated = || {
        Publish::new(&it.topic, "old")
            .idempotency_key("old")
            .timestamp(a_minute_ago() - Duration::from_secs(3600))
    };
    ask(&it.broker, backdated()).await?;
    it.publish_once("a").await?;
    assert_eq!(it.handled().await?, ["old", "a"]);
    it.publish_once("b").await?;
    it.publish_once("a").await?;
    ask(&it.broker, backdated()).await?;
    assert_eq!(it.handled().await?, ["b"]);
    assert_eq!(it.committed().await?, it.ends().await?);
    Ok(())
}

#[actix::test]
async fn the_same_key_in_another_partition_is_no_repeat() -> Result<(), Error> {
    let it = Fixture::new(2).await?;
    for partition in [0, 1, 0] {
        ask(&it.broker, Publish::new(&it.topic, "a").idempotency_key("k").partition(partition))
            .await?;
    }
    assert_eq!(it.handled().await?, ["a", "a"]);
    Ok(())
}

#[actix::test]
async fn a_dead_letter_keeps_its_key_and_is_never_a_repeat() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    it.publish_once("a").await?;
    let consumer = it.consumer().start(|_: Delivery| ready(Err(Nack::reject("no")))).await?;
    ask(&consumer, CaughtUp).await?;
    for _ in 0..2 {
        assert_eq!(ask(&it.broker, Redrive::new(&it.topic, &it.group)).await?.handled, 1);
    }
    let letters = it.letters().await?;
    let keys = Vec::from_iter(letters.iter().map(|letter| letter.header("partix.idempotency-key")));
    assert_eq!(keys, [Some(&b"a"[..]); 3]);
    let watcher = Fixture {
        topic: format!("{}.{}.dlq", it.topic, it.group),
        group: format!("{}-watch", it.group),
        ..it
    };
    assert_eq!(watcher.handled().await?, ["a"; 3]);
    Ok(())
}

#[actix::test]
async fn an_empty_or_oversized_key_and_a_window_of_zero_are_refused() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let producer = Producer::open(&it.broker, &it.topic).await?;
    for key in [String::new(), "k".repeat(256)] {
        let record = || NewRecord::new("v").idempotency_key(&key);
        let errors = [
            ask(&it.broker, Publish::new(&it.topic, "v").idempotency_key(&key)).await.unwrap_err(),
            ask(&it.broker, PublishBatch::new(&it.topic, [NewRecord::new("v"), record()]))
                .await
                .unwrap_err(),
            producer.enqueue(record()).await.unwrap_err(),
        ];
        let cause =
            format!("idempotency key's size in bytes is {}, but must be from 1 to 255", key.len());
        assert!(errors.iter().all(|error| error.to_string().contains(&cause)), "{errors:?}");
    }
    assert_eq!(it.ends().await?, [0]);
    let started =
        Broker::builder().limits(Limits::default().idempotency_window(Duration::ZERO)).start();
    assert!(matches!(started, Err(Error::Invalid { input: "idempotency window", .. })));
    Ok(())
}
