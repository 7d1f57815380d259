//! On a broker as it ships, which creates any topic that it is asked about, keeps records for a week,
//! and compacts only closed segments.

use std::time::Duration;

use partix::{
    Consumer, CreateTopic, DeleteTopic, DescribeTopic, Error, Fetch, Lag, Limits, ListDeadLetters,
    NewRecord, Poll, Position, Producer, Publish, PublishBatch, PurgeDeadLetters, RecordStream,
    Table,
};

use crate::backend::{broker, servers, topic, unique};
use crate::others::Other;
use crate::proxy::Proxy;
use crate::support::{caught_up, connect, failure_of, record, until};

#[actix::test]
async fn asking_about_a_topic_does_not_create_it() -> Result<(), Error> {
    let (broker, misspelt) = (broker().await, unique("oders"));
    let errors = [
        broker.send(DescribeTopic::new(&misspelt)).await?.err(),
        broker.send(Publish::new(&misspelt, "a")).await?.err(),
        broker.send(Fetch::new(&misspelt, 0, 0, 1)).await?.err(),
        broker.send(Poll::new(&misspelt, "g", 0, 1)).await?.err(),
        broker.send(Lag::new(&misspelt, "g")).await?.err(),
        broker.send(ListDeadLetters::new(&misspelt, "g")).await?.err(),
        broker.send(DeleteTopic::new(&misspelt)).await?.err(),
        Producer::open(&broker, &misspelt).await.err(),
        RecordStream::open(&broker, &misspelt, Position::Latest).await.err(),
        record(Consumer::builder(&broker, &misspelt, "g")).await.err(),
    ];
    for error in errors {
        assert!(matches!(error, Some(Error::UnknownTopic { .. })), "{error:?}");
    }
    // The cluster creates topics in turn, so any that was asked for is there before this one.
    broker.send(CreateTopic::new(unique("topic"), 1)).await??;
    assert!(!Other::at(servers()).topics().iter().any(|it| it.starts_with(&misspelt)));
    Ok(())
}

#[actix::test]
async fn a_deleted_topic_stays_deleted_and_takes_partixs_own_with_it() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(2).await, unique("group"));
    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    broker.send(Publish::new(&topic, "a")).await??;
    caught_up(&consumer).await?;
    broker.send(DeleteTopic::new(&topic)).await??;
    failure_of(&consumer).await;
    assert!(broker.send(Publish::new(&topic, "b")).await?.is_err());
    let left = Other::at(servers()).topics().into_iter().filter(|it| it.starts_with(&topic));
    assert_eq!(Vec::from_iter(left), [""; 0]);
    Ok(())
}

#[actix::test]
async fn a_topic_and_its_dead_letters_are_kept_and_their_size_is_known() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(2).await, unique("group"));
    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    for partition in 0..2 {
        broker.send(Publish::new(&topic, "bad".repeat(5_000)).partition(partition)).await??;
    }
    caught_up(&consumer).await?;
    for topic in [format!("{topic}.{group}.dlq"), topic] {
        let info = broker.send(DescribeTopic::new(&topic)).await??;
        assert_eq!((info.max_age, info.drop_oldest, info.budget), (None, false, None));
        assert!(info.bytes.is_some_and(|bytes| (30_000..32_000).contains(&bytes)), "{info:?}");
    }
    Ok(())
}

#[actix::test]
async fn a_feed_with_no_budget_of_its_own_has_the_one_that_it_has_in_memory() -> Result<(), Error> {
    let limited = partix::Broker::builder().limits(Limits::default().topic_budget(64 << 20));
    let (broker, feed) = (limited.connect(format!("kafka://{}", servers())).await?, unique("feed"));
    broker.send(CreateTopic::new(&feed, 4).drop_oldest()).await??;
    assert_eq!(broker.send(DescribeTopic::new(&feed)).await??.budget, Some(64 << 20));
    Ok(())
}

#[actix::test]
async fn letters_and_cursors_in_topics_that_the_broker_made_are_mended() -> Result<(), Error> {
    let ((broker, topic), group, operator) =
        (topic(1).await, unique("group"), Other::at(servers()));
    let letters = format!("{topic}.{group}.dlq");
    let cursors = format!("{letters}.partix-cursors");
    operator.create_by_asking(&letters).await;
    operator.create_by_asking(&cursors).await;
    let describe = async |topic| broker.send(DescribeTopic::new(topic)).await.unwrap().unwrap();
    assert_eq!(describe(&letters).await.max_age, Some(Duration::from_hours(7 * 24)));

    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    until(async || describe(&letters).await.max_age.is_none()).await;
    broker.send(Publish::new(&topic, "bad")).await??;
    caught_up(&consumer).await?;
    assert_eq!(broker.send(PurgeDeadLetters::new(&topic, &group)).await??, 1);
    until(async || describe(&cursors).await.is_compacted == Some(true)).await;
    assert_eq!(describe(&cursors).await.max_age, None);
    Ok(())
}

#[actix::test]
async fn a_retention_that_was_chosen_for_dead_letters_stands() -> Result<(), Error> {
    let ((broker, topic), letters) = (topic(1).await, unique("failed"));
    let day = Duration::from_hours(24);
    broker.send(CreateTopic::new(&letters, 1).max_age(day)).await??;
    let builder = Consumer::builder(&broker, &topic, unique("group")).dead_letter_topic(&letters);
    let (consumer, _) = record(builder).await?;
    broker.send(Publish::new(&topic, "bad")).await??;
    caught_up(&consumer).await?;
    assert_eq!(broker.send(DescribeTopic::new(&letters)).await??.max_age, Some(day));
    Ok(())
}

#[actix::test]
async fn a_table_of_ten_keys_reads_little_of_300_000_updates_once_the_cleaner_has_run()
-> Result<(), Error> {
    let (broker, topic, value) = (broker().await, unique("topic"), |n| format!("{n:0100}"));
    broker.send(CreateTopic::new(&topic, 1).compact()).await??;
    for first in (0..300_000).step_by(5_000) {
        let update = |n: u32| NewRecord::new(value(n)).key((n % 10).to_string());
        broker.send(PublishBatch::new(&topic, (first..first + 5_000).map(update))).await??;
    }
    // Of about 34 MB, only the newest segment may be left.
    let (describe, segment) = (DescribeTopic::new(&topic), 1_300_000);
    let size = async || broker.send(describe.clone()).await.unwrap().unwrap().bytes;
    until(async || size().await.is_some_and(|bytes| bytes < segment)).await;

    let proxy = Proxy::start(servers()).await;
    let fetched = proxy.count_fetched_bytes();
    let table = Table::builder(&connect(&proxy.address).await, &topic).latest_bytes().await?;
    assert_eq!((table.len()?, table.get("9")?), (10, Some(value(299_999).into_bytes())));
    assert!(*fetched.borrow() < 2 * segment, "{}", *fetched.borrow());
    Ok(())
}
