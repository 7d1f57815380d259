//! What `Full` says is in the way, and topics that keep their records for ever.

use actix::Addr;
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, Delivery, DescribeTopic, Error, Limits, Nack,
    NewRecord, Publish, PublishBatch, PurgeDeadLetters, RegisterGroup, Table,
};

use crate::common::in_time;
use crate::fixture::{blamed, settle};

const ROOM: usize = 64 << 10;

/// Topic "t" with that room as its budget, and then with that room as the broker's total.
async fn brokers(set_up: fn(CreateTopic) -> CreateTopic) -> Result<[Addr<Broker>; 2], Error> {
    let start = async |limits, budget| {
        let broker = Broker::builder().limits(limits).start()?;
        broker.send(set_up(CreateTopic::new("t", 1).budget(budget))).await??;
        Ok::<_, Error>(broker)
    };
    tokio::time::pause();
    Ok([
        start(Limits::default(), ROOM).await?,
        start(Limits::default().memory(ROOM), 1 << 30).await?,
    ])
}

fn update(key: u64) -> Publish {
    Publish::new("t", [0; 100]).key(key.to_string())
}

/// Publishes until one is refused, and gives how many were stored before it.
async fn fill(broker: &Addr<Broker>, publish: impl Fn(u64) -> Publish) -> (u64, Error) {
    for number in 0..10_000 {
        if let Err(error) = broker.send(publish(number)).await.unwrap() {
            return (number, error);
        }
    }
    panic!("no publish was refused");
}

async fn earliest(broker: &Addr<Broker>) -> Result<u64, Error> {
    Ok(broker.send(DescribeTopic::new("t")).await??.partitions[0].earliest)
}

#[track_caller]
fn assert_full(error: &Error, group: Option<&str>, words: &str) {
    assert_eq!(blamed::<()>(Err(error.clone())).as_deref(), group, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[actix::test]
async fn a_topic_that_keeps_forever_evicts_nothing_that_a_consumer_has_read() -> Result<(), Error> {
    for broker in brokers(CreateTopic::keep_forever).await? {
        Consumer::builder(&broker, "t", "g").start(|_: Delivery| async { Ok(()) }).await?;
        assert_full(&fill(&broker, update).await.1, None, "keep_forever");
        assert_eq!(earliest(&broker).await?, 0);
    }
    Ok(())
}

#[actix::test]
async fn a_topic_that_keeps_forever_gives_no_room_to_another() -> Result<(), Error> {
    let [_, broker] = brokers(CreateTopic::keep_forever).await?;
    broker.send(PublishBatch::new("t", [[0; 1_000]; 40])).await??;
    broker.send(Commit::new("t", "g", 0, 40)).await??;
    broker.send(CreateTopic::new("other", 1)).await??;
    let (_, error) = fill(&broker, |_| Publish::new("other", [0; 100])).await;
    assert_full(&error, None, "topic \"t\" holds the most, and it was created with keep_forever");
    assert_eq!(earliest(&broker).await?, 0);
    Ok(())
}

#[actix::test]
async fn a_topic_that_keeps_forever_is_still_compacted() -> Result<(), Error> {
    for broker in brokers(|topic| topic.keep_forever().compact()).await? {
        for number in 0..2_000 {
            broker.send(update(number % 10)).await??;
        }
        assert_full(&fill(&broker, update).await.1, None, "newest records of its keys");
    }
    Ok(())
}

#[actix::test]
async fn purged_dead_letters_give_their_room_back() -> Result<(), Error> {
    for broker in brokers(|topic| topic).await? {
        let reject = |_: Delivery| async { Err(Nack::reject("no")) };
        Consumer::builder(&broker, "t", "g").start(reject).await?;
        for _ in 0..20 {
            broker.send(Publish::new("t", vec![0; 10_000])).await??;
            in_time(broker.send(CaughtUp)).await??;
            broker.send(PurgeDeadLetters::new("t", "g")).await??;
        }
    }
    Ok(())
}

#[actix::test]
async fn the_group_that_keeps_tombstones_is_named_whether_or_not_it_holds_back() -> Result<(), Error>
{
    for holds_back in [false, true] {
        for broker in brokers(CreateTopic::compact).await? {
            broker.send(RegisterGroup::new("t", "idle").hold_back(holds_back)).await??;
            let tombstone = |key: u64| Publish::tombstone("t", format!("{key:0100}"));
            let (stored, error) = fill(&broker, tombstone).await;
            assert_full(&error, Some("idle"), "tombstones");
            broker.send(Commit::new("t", "idle", 0, stored)).await??;
            broker.send(update(0)).await??;
        }
        tokio::time::resume();
    }
    Ok(())
}

#[actix::test]
async fn a_group_is_not_blamed_for_live_keys_that_it_has_not_read() -> Result<(), Error> {
    for broker in brokers(CreateTopic::compact).await? {
        broker.send(RegisterGroup::new("t", "idle")).await??;
        assert_full(&fill(&broker, update).await.1, None, "newest records of its keys");
    }
    Ok(())
}

#[actix::test]
async fn a_table_that_is_behind_is_blamed_and_no_group_or_key() -> Result<(), Error> {
    let set_ups = [|topic| topic, CreateTopic::drop_oldest, CreateTopic::compact];
    for set_up in set_ups {
        for broker in brokers(set_up).await? {
            broker.send(RegisterGroup::new("t", "g").hold_back(false)).await??;
            // It has its hold on the topic, and reads nothing while its opening is not polled.
            let mut opening = Box::pin(Table::builder(&broker, "t").latest_bytes());
            assert!(futures::poll!(&mut opening).is_pending());
            settle().await;
            let (stored, _) = fill(&broker, |_| update(0)).await;
            broker.send(Commit::new("t", "g", 0, stored)).await??;
            assert_full(&broker.send(update(0)).await?.unwrap_err(), None, "an open table");

            let _table = opening.await?;
            broker.send(update(0)).await??;
        }
        tokio::time::resume();
    }
    Ok(())
}

#[actix::test]
async fn one_removed_key_gives_its_room_to_another_topic_before_that_is_refused()
-> Result<(), Error> {
    let [_, broker] = brokers(CreateTopic::compact).await?;
    broker.send(CreateTopic::new("other", 1)).await??;
    broker.send(PublishBatch::new("t", [NewRecord::new(vec![0; 40_000]).key("large")])).await??;
    let large = || broker.send(Publish::new("other", vec![0; 40_000]));
    assert_full(&large().await?.unwrap_err(), None, "newest records of its keys");
    broker.send(Publish::tombstone("t", "large")).await??;
    large().await?.map(drop)
}

#[actix::test]
async fn a_refusal_names_the_group_that_keeps_another_topic_full() -> Result<(), Error> {
    let [_, broker] = brokers(|topic| topic).await?;
    broker.send(RegisterGroup::new("t", "idle")).await??;
    broker.send(CreateTopic::new("other", 1)).await??;
    fill(&broker, update).await;
    let (_, error) = fill(&broker, |_| Publish::new("other", [0; 100])).await;
    assert!(error.to_string().contains(r#"topic "t" holds the most, and group "idle""#), "{error}");
    Ok(())
}
