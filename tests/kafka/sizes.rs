//! Topics that an operator gave a size limit of their own.

use std::future::ready;

use futures::future::join_all;
use partix::{
    Consumer, DeadLetter, Delivery, Error, Fetch, Lag, Nack, Producer, Publish, PublishBatch,
    PurgeDeadLetters, Redrive,
};

use crate::backend::{broker, servers, unique};
use crate::common::{Journal, in_time};
use crate::others::Other;
use crate::support::{assert_refused, caught_up};

/// Sends 1,000 records of 1 KB in each of the three ways, and checks that all are there in order.
pub async fn publish_small_records(
    broker: &actix::Addr<partix::Broker>,
    topic: &str,
) -> Result<(), Error> {
    let value = |n: usize| format!("{n:01000}");
    broker.send(PublishBatch::new(topic, (0..1000).map(value))).await??;
    let all_at_once = join_all((1000..2000).map(|n| broker.send(Publish::new(topic, value(n)))));
    in_time(all_at_once).await.into_iter().try_for_each(|stored| stored?.map(drop))?;
    let producer = Producer::open(broker, topic).await?;
    for n in 2000..3000 {
        producer.enqueue(value(n)).await?;
    }
    producer.flush().await?;
    let stored = broker.send(Fetch::new(topic, 0, 0, 10_000)).await??;
    assert!(crate::common::values(&stored).into_iter().eq((0..3000).map(value)), "{stored:?}");
    Ok(())
}

#[actix::test]
async fn small_records_are_stored_however_many_go_together_and_a_large_one_stores_nothing()
-> Result<(), Error> {
    for limit in ["100000", "2000"] {
        let (broker, topic) = (broker().await, unique("topic"));
        Other::at(servers()).create(&topic, &[("max.message.bytes", limit)]).await;
        publish_small_records(&broker, &topic).await?;
        let mixed = PublishBatch::new(&topic, [vec![0; 10], vec![0; 100_001]]);
        assert_refused(broker.send(mixed).await?, "max.message.bytes");
        assert_eq!(broker.send(Publish::new(&topic, "next")).await??.offset(), 3000);
    }
    Ok(())
}

#[actix::test]
async fn a_record_too_large_for_a_dead_letter_is_cut_and_is_whole_again_when_redriven()
-> Result<(), Error> {
    let (broker, topic, group, other) =
        (broker().await, unique("topic"), unique("group"), Other::at(servers()));
    other.create(&topic, &[("max.message.bytes", "9000000")]).await;
    let large = "x".repeat(2_000_000);
    other.publish(&topic, large.as_bytes(), &[("trace", "t")]);
    other.publish(&topic, b"large header", &[("h", &large)]);
    other.publish(&topic, b"small", &[]);
    let seen = Journal::new();
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        journal.push(delivery.value().len());
        ready(if delivery.value() == b"small" { Ok(()) } else { Err(Nack::reject("no")) })
    };
    caught_up(&Consumer::builder(&broker, &topic, &group).start(handler).await?).await?;

    let letters = format!("{topic}.{group}.dlq");
    let stored = broker.send(Fetch::new(&letters, 0, 0, 10)).await??;
    let summary = |record: &partix::Record| {
        let letter = DeadLetter::of(record).unwrap();
        (
            letter.is_cut,
            letter.origin.offset(),
            record.value().len(),
            record.header("trace").is_some(),
        )
    };
    assert_eq!(
        Vec::from_iter(stored.iter().map(summary)),
        [(true, 0, 1024, true), (true, 1, 0, false)]
    );

    assert_eq!(in_time(broker.send(Redrive::new(&topic, &group))).await??.failed_again, 2);
    assert_eq!(seen.entries(), [2_000_000, 12, 5, 2_000_000, 12]);

    other.delete_records(&topic, 1).await;
    assert_eq!(in_time(broker.send(Redrive::new(&topic, &group))).await??.failed_again, 1);
    assert_eq!(seen.entries()[5..], [12]);
    assert_eq!(broker.send(Lag::new(&letters, &group)).await??, 2);
    assert_eq!(broker.send(PurgeDeadLetters::new(&topic, &group)).await??, 2);
    Ok(())
}
