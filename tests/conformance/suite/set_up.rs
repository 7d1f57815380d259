//! Faults of the set-up, which are refused at the start or never blamed on a record.

use std::future::ready;
use std::time::Duration;

use partix::{
    CaughtUp, CreateTopic, Delivery, DescribeConsumer, Error, Lag, ListDeadLetters, Nack, Publish,
    Table, WhenEnded,
};

use super::{Fixture, ask, quickly};
use crate::backend::{broker, unique};
use crate::common::{Journal, in_time};

impl Fixture {
    async fn assert_untouched(&self, records: u64) -> Result<(), Error> {
        let letters = ask(&self.broker, ListDeadLetters::new(&self.topic, &self.group)).await?;
        let lag = ask(&self.broker, Lag::new(&self.topic, &self.group)).await?;
        assert_eq!((letters.letters.len(), lag), (0, records));
        Ok(())
    }
}

#[actix::test]
async fn a_delay_or_a_table_that_would_outlast_its_records_is_refused() -> Result<(), Error> {
    let (broker, topic, age) = (broker().await, unique("topic"), Duration::from_secs(10));
    ask(&broker, CreateTopic::new(&topic, 1).max_age(age)).await?;
    let f = Fixture { broker, topic, group: unique("group"), partitions: 1 };
    let start = |delay| f.consumer().delay(delay).start(|_: Delivery| ready(Ok(())));
    let table = || Table::builder(&f.broker, &f.topic);
    for refusal in [
        start(6 * age).await.unwrap_err(),
        start(age).await.unwrap_err(),
        table().fold_records(|count: &mut u64, _| *count += 1).await.unwrap_err(),
        table().latest_bytes().await.unwrap_err(),
    ] {
        assert!(refusal.to_string().contains("drops its records after 10s"), "{refusal}");
    }
    in_time(start(age / 2)).await.map(drop)
}

#[actix::test]
async fn a_failed_table_ends_its_reader_and_makes_no_dead_letter() -> Result<(), Error> {
    let wrappings: [fn(Error) -> Nack; 3] = [
        Nack::from,
        |error| anyhow::Error::from(error).into(),
        |error| anyhow::Error::from(error).context("looking up").into(),
    ];
    for wrap in wrappings {
        let (f, prices) = (Fixture::filled(1, 20).await?, unique("prices"));
        ask(&f.broker, CreateTopic::new(&prices, 1).keep_forever()).await?;
        let mut table = in_time(Table::builder(&f.broker, &prices).latest_bytes()).await?;
        ask(&f.broker, Publish::new(&prices, "no key")).await?;
        in_time(table.changed()).await.unwrap_err();

        let look_up = move |_: Delivery| ready(table.get("tea").map(drop).map_err(wrap));
        let consumer = in_time(f.consumer().retry(quickly(1)).start(look_up)).await?;
        assert!(ask(&consumer, CaughtUp).await.is_err());
        ask(&consumer, WhenEnded).await.unwrap_err();
        f.assert_untouched(20).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_missing_topic_stalls_a_handler_or_a_transform_until_it_is_there() -> Result<(), Error> {
    for is_transform in [false, true] {
        let (f, target, calls) = (Fixture::filled(1, 3).await?, unique("late"), Journal::new());
        let (broker, name, journal) = (f.broker.clone(), target.clone(), calls.clone());
        let output = move |delivery: &Delivery| {
            journal.push(());
            Publish::new(&name, delivery.value())
        };
        let builder = f.consumer().retry(quickly(1));
        let consumer = if is_transform {
            in_time(builder.start_transform(move |it: Delivery| ready(Ok([output(&it)])))).await?
        } else {
            let forward = move |delivery: Delivery| {
                let sent = broker.send(output(&delivery));
                async { Ok(sent.await?.map(drop)?) }
            };
            in_time(builder.start(forward)).await?
        };
        calls.until_len(3).await;
        let stalled = async {
            loop {
                let info = ask(&consumer, DescribeConsumer).await?;
                if info.is_stalled || info.dead_letters > 0 {
                    return Ok::<_, Error>(info);
                }
            }
        };
        assert!(in_time(stalled).await?.last_error.unwrap().contains(&target));
        f.assert_untouched(3).await?;

        ask(&f.broker, CreateTopic::new(&target, 1)).await?;
        ask(&consumer, CaughtUp).await?;
        let info = ask(&consumer, DescribeConsumer).await?;
        assert_eq!((info.handled, info.dead_letters), (3, 0));
    }
    Ok(())
}

#[actix::test]
async fn a_record_that_names_an_impossible_topic_is_at_fault() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let names = [String::new(), "a\nb".into(), "x".repeat(400)];
    ask(&f.broker, partix::PublishBatch::new(&f.topic, names)).await?;
    let broker = f.broker.clone();
    let reply = move |delivery: Delivery| {
        let sent = broker.send(Publish::new(&crate::common::text(delivery.value()), "reply"));
        async { Ok(sent.await?.map(drop)?) }
    };
    ask(&in_time(f.consumer().retry(quickly(1)).start(reply)).await?, CaughtUp).await?;
    assert_eq!(f.letters().await?.len(), 3);
    Ok(())
}
