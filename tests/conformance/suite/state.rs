//! Each key's state is stored with the commit, once, and is there for whoever gets its partition.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use actix::Addr;
use partix::{
    CaughtUp, Consumer, ConsumerBuilder, DescribeConsumer, Error, Event, Fault, InjectFault, Keyed,
    Nack, NewRecord, Position, Publish, PublishBatch, Redrive, Table, Topic,
};

use super::{Fixture, ask, quickly, stop};
use crate::common::{Gate, Journal, in_time, text};

/// Counts a key's records, and removes its count at the value `remove`.
pub(super) async fn count(counter: &mut Keyed<u64>, event: Event) -> Result<(), Nack> {
    match event {
        Event::Record(record) if record.value() == b"remove" => _ = counter.remove(),
        _ => *counter.get_or_default() += 1,
    }
    Ok(())
}

impl Fixture {
    pub(super) fn state<S: serde::Serialize + serde::de::DeserializeOwned + 'static>(
        &self,
    ) -> Topic<S> {
        Topic::json(format!("{}-state", self.topic), self.partitions)
    }

    pub(super) async fn counter(&self, builder: ConsumerBuilder) -> Result<Addr<Consumer>, Error> {
        in_time(builder.start_stateful(&self.state(), count)).await
    }

    /// A record for each word, which is a key, or a key, `=` and a value.
    pub(super) async fn send(&self, words: &str) -> Result<(), Error> {
        let pairs = words.split(' ').map(|word| word.split_once('=').unwrap_or((word, "")));
        let records = pairs.map(|(key, value)| NewRecord::new(value).key(key));
        ask(&self.broker, PublishBatch::new(&self.topic, records)).await.map(drop)
    }

    /// The stored counts, as words like those above.
    pub(super) async fn counts(&self) -> Result<String, Error> {
        let rows = in_time(Table::latest(&self.broker, &self.state::<u64>())).await?.snapshot()?;
        let words = BTreeMap::from_iter(rows)
            .into_iter()
            .map(|(key, count)| format!("{}={count}", text(&key)));
        Ok(Vec::from_iter(words).join(" "))
    }
}

#[actix::test]
async fn state_is_restored_from_its_beginning_and_what_was_removed_stays_away() -> Result<(), Error>
{
    let it = Fixture::new(3).await?;
    for (words, counts) in [
        ("a", "a=1"),
        ("a b c c=remove d d=remove d", "a=2 b=1 d=1"),
        ("b=remove", "a=2 d=1"),
        ("a b c", "a=3 b=1 c=1 d=1"),
    ] {
        let counter = it.counter(it.consumer().start_from(Position::Latest)).await?;
        it.send(words).await?;
        ask(&counter, CaughtUp).await?;
        assert_eq!(it.counts().await?, counts);
        stop(&counter).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_partition_that_comes_back_has_the_state_that_another_member_left() -> Result<(), Error> {
    let it = Fixture::new(2).await?;
    let first = it.counter(it.consumer()).await?;
    let keys = "a b c d e f g h";
    it.send(keys).await?;
    ask(&first, CaughtUp).await?;
    let second = it.counter(it.consumer()).await?;
    ask(&second, CaughtUp).await?;
    it.send(keys).await?;
    ask(&it.broker, CaughtUp).await?;
    assert!(ask(&second, DescribeConsumer).await?.handled > 0);
    stop(&second).await?;

    it.send(keys).await?;
    ask(&first, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=3 b=3 c=3 d=3 e=3 f=3 g=3 h=3");
    let held = ask(&first, DescribeConsumer).await?.partitions;
    assert_eq!(held.iter().map(|it| it.state.unwrap().keys).sum::<u64>(), 8);
    stop(&first).await
}

#[actix::test]
async fn a_call_that_fails_panics_hangs_or_has_an_output_refused_changes_nothing()
-> Result<(), Error> {
    for concurrency in [1, 4] {
        let it = Fixture::new(1).await?;
        let target = it.target().await?;
        let name = target.clone();
        let handler = async move |counter: &mut Keyed<u64>, event: Event| {
            let Event::Record(record) = event else { return Err(Nack::reject("no timer is kept")) };
            *counter.get_or_default() += 1;
            counter.publish(Publish::new(
                &name,
                format!("{}{}", text(counter.key()), counter.get().unwrap()),
            ));
            if record.value().is_empty() || record.is_redriven() {
                return Ok(());
            }
            counter.set_timer("left behind", counter.time());
            match record.value() {
                b"fail" => return Err(Nack::retry("no")),
                b"panic" => panic!("on purpose"),
                b"hang" => pending().await,
                _ => counter.publish(Publish::new(&name, "nowhere").partition(9)),
            }
            Ok(())
        };
        it.send("a a=fail b a=refused b a a=panic b=hang a").await?;
        let builder = it
            .consumer()
            .concurrency(concurrency)
            .retry(quickly(2))
            .timeout(Duration::from_millis(20));
        let consumer = builder.start_stateful(&it.state(), handler).await?;
        ask(&consumer, CaughtUp).await?;
        assert_eq!(it.counts().await?, "a=3 b=2");
        assert_eq!(it.values_in(&target).await?, ["a1", "b1", "b2", "a2", "a3"]);

        let report = ask(&it.broker, Redrive::new(&it.topic, &it.group)).await?;
        assert_eq!((report.handled, report.failed_again, &*it.counts().await?), (4, 0, "a=6 b=3"));
        stop(&consumer).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_key_waits_for_its_own_call_while_others_go_on() -> Result<(), Error> {
    let (it, gate, calls) = (Fixture::new(1).await?, Gate::default(), Journal::new());
    let (held, seen) = (gate.clone(), calls.clone());
    let handler = async move |counter: &mut Keyed<u64>, event: Event| {
        seen.push(format!("{}{}", text(counter.key()), counter.get().unwrap_or(&0)));
        if counter.key() == b"a" {
            held.passed().await;
        }
        count(counter, event).await
    };
    it.send("a a b b").await?;
    let consumer = it.consumer().concurrency(4).start_stateful(&it.state(), handler).await?;
    assert_eq!(calls.until_len(3).await, ["a0", "b0", "b1"]);
    assert_eq!(it.counts().await?, "");
    gate.open();
    ask(&consumer, CaughtUp).await?;
    assert_eq!((&*calls.entries()[3], &*it.counts().await?), ("a1", "a=2 b=2"));
    stop(&consumer).await
}

#[actix::test]
async fn commits_that_fail_or_go_unconfirmed_count_nothing_twice_and_write_a_key_once()
-> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let state = it.state::<u64>();
    for fault in [Fault::Fail, Fault::OutcomeUnknown] {
        ask(&it.broker, InjectFault::publishes(&state, fault)).await?;
    }
    it.send(&["a"; 1_000].join(" ")).await?;
    let counter = it.counter(it.consumer()).await?;
    ask(&counter, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=1000");
    assert!(it.records_in(state.name()).await?.len() < 500);
    stop(&counter).await
}
