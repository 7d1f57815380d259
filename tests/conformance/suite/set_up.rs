//! Faults of the set-up, which are refused at the start or never blamed on a record.

use std::future::ready;
use std::time::Duration;

use futures::future::join;
use partix::{
    CaughtUp, Commit, ConsumerBuilder, CreateTopic, Delivery, DescribeConsumer, Error, Lag,
    ListDeadLetters, ListGroups, ListTopics, Nack, Position, Publish, Table, WhenEnded,
};

use super::service::until;
use super::state_refusals::assert_names;
use super::{Fixture, ask, quickly, stop};
use crate::backend::{broker, unique};
use crate::common::{Journal, in_time};

impl Fixture {
    async fn assert_untouched(&self, records: u64) -> Result<(), Error> {
        let letters = ask(&self.broker, ListDeadLetters::new(&self.topic, &self.group)).await?;
        let lag = ask(&self.broker, Lag::new(&self.topic, &self.group)).await?;
        assert_eq!((letters.letters.len(), lag), (0, records));
        Ok(())
    }

    /// The names of the state topic and its timers', as far as they exist.
    async fn state_topics(&self) -> Result<Vec<String>, Error> {
        let mut all = ask(&self.broker, ListTopics).await?;
        all.retain(|topic| topic.starts_with(self.state::<u64>().name()));
        Ok(all)
    }
}

/// Three inputs, of which only the last is empty, and so refuses a start at offset 1.
struct Uneven {
    it: Fixture,
    inputs: [String; 3],
}

impl Uneven {
    async fn new() -> Result<Self, Error> {
        let (it, second, last) = (Fixture::new(1).await?, unique("second"), unique("last"));
        ask(&it.broker, CreateTopic::new(&second, 1)).await?;
        ask(&it.broker, CreateTopic::new(&last, 1)).await?;
        it.send("a a").await?;
        ask(&it.broker, Publish::new(&second, "").key("b")).await?;
        Ok(Self { inputs: [it.topic.clone(), second, last], it })
    }

    fn consumer(&self) -> ConsumerBuilder {
        self.it.consumer().also(&self.inputs[1], |raw| raw).also(&self.inputs[2], |raw| raw)
    }

    fn refused(&self) -> ConsumerBuilder {
        self.consumer().start_from(Position::Offset(1))
    }

    async fn group_counts(&self) -> Result<Vec<usize>, Error> {
        let mut counts = Vec::new();
        for topic in &self.inputs {
            counts.push(ask(&self.it.broker, ListGroups::new(topic)).await?.len());
        }
        Ok(counts)
    }
}

#[actix::test]
async fn a_start_that_a_later_input_refuses_leaves_only_what_was_there_before() -> Result<(), Error>
{
    let uneven = Uneven::new().await?;
    let (it, last) = (&uneven.it, &uneven.inputs[2]);
    let start = || in_time(uneven.refused().start(|_: Delivery| ready(Ok(()))));
    let (first, second) = join(start(), start()).await;
    assert_names(first, last);
    assert_names(second, last);
    assert_names(it.counter(uneven.refused()).await, last);
    assert_eq!(uneven.group_counts().await?, [0, 0, 0]);
    until(async || it.state_topics().await.unwrap().is_empty()).await;

    ask(&it.broker, Commit::new(&it.topic, &it.group, 0, 2)).await?;
    ask(&it.broker, CreateTopic::from(&it.state::<u64>()).compact()).await?;
    assert_names(it.counter(uneven.refused()).await, last);
    assert_eq!((uneven.group_counts().await?, it.committed().await?), (vec![1, 0, 0], vec![2]));
    until(async || it.state_topics().await.unwrap() == [it.state::<u64>().name()]).await;
    Ok(())
}

#[actix::test]
async fn a_stateful_start_that_is_refused_for_its_settings_makes_no_topics() -> Result<(), Error> {
    let it = Fixture::filled(1, 1).await?;
    for (builder, cause) in [
        (it.consumer().dead_letter_topic(&it.topic), "dead-letter topic"),
        (it.consumer().dead_letter_topic(""), "topic name"),
        (it.consumer().static_member("pod 0"), "static member id"),
        (it.consumer().start_from(Position::Offset(9)), "offset 9"),
    ] {
        assert_names(it.counter(builder).await, cause);
        until(async || it.state_topics().await.unwrap().is_empty()).await;
        assert!(ask(&it.broker, ListGroups::new(&it.topic)).await?.is_empty(), "{cause}");
    }
    Ok(())
}

#[actix::test]
async fn a_refused_start_takes_nothing_from_one_that_is_made_at_the_same_time() -> Result<(), Error>
{
    for is_stateful in [false, true] {
        let uneven = Uneven::new().await?;
        let it = &uneven.it;
        let start = async |builder: ConsumerBuilder| match is_stateful {
            true => it.counter(builder).await,
            false => in_time(builder.start(|_: Delivery| ready(Ok(())))).await,
        };
        let (doubtful, sound) = join(start(uneven.refused()), start(uneven.consumer())).await;
        // If it came second, the group had begun already, and its start did not count.
        if let Ok(consumer) = doubtful {
            stop(&consumer).await?;
        }
        let sound = sound?;
        ask(&sound, CaughtUp).await?;
        assert_eq!((uneven.group_counts().await?, it.committed().await?), (vec![1; 3], vec![2]));
        if is_stateful {
            assert_eq!(it.counts().await?, "a=2 b=1");
        }
        stop(&sound).await?;
    }
    Ok(())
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
