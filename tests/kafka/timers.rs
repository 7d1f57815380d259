//! Timers in real time, through restarts. The embedded tests do the same on virtual time.

use std::time::{Duration, SystemTime};

use actix::Addr;
use partix::{
    Broker, Consumer, CreateTopic, Error, Event, Keyed, NewRecord, Publish, PublishBatch, Stop,
    Table, Topic,
};

use crate::backend::{servers, topic, unique};
use crate::common::{Journal, PATIENCE, in_time};
use crate::counting::describe;
use crate::others::Other;
use crate::support::{caught_up, until};

/// Each record sets a number of timers, and each of those publishes a 1 under its key and name.
struct Alarms {
    broker: Addr<Broker>,
    input: String,
    group: String,
    state: Topic<()>,
    rings: Topic<u64>,
    /// For each timer that was called, whether its time had come.
    calls: Journal<bool>,
}

impl Alarms {
    async fn new() -> Result<Self, Error> {
        let ((broker, input), rings) = (topic(1).await, Topic::json(unique("rings"), 1));
        broker.send(CreateTopic::from(&rings)).await??;
        let (group, state) = (unique("group"), Topic::json(unique("state"), 1));
        Ok(Self { broker, input, group, state, rings, calls: Journal::new() })
    }

    async fn start(&self, timers: u32, apart: Duration) -> Result<Addr<Consumer>, Error> {
        let (rings, calls) = (self.rings.clone(), self.calls.clone());
        let handler = async move |keyed: &mut Keyed<()>, event: Event| {
            let now = SystemTime::now();
            match event {
                Event::Record(_) => {
                    (1..=timers)
                        .for_each(|nth| keyed.set_timer(&nth.to_string(), now + apart * nth));
                }
                Event::Timer(name) => {
                    calls.push(now >= keyed.time());
                    keyed.publish(
                        Publish::new(&rings, 1).key([keyed.key(), name.as_bytes()].join(&b' ')),
                    );
                }
            }
            Ok(())
        };
        let builder = Consumer::builder(&self.broker, &self.input, &self.group);
        in_time(builder.start_stateful(&self.state, handler)).await
    }

    async fn assert_each_rang_once_and_none_early(&self, timers: usize) -> Result<(), Error> {
        let rings = Table::fold(&self.broker, &self.rings, |sum: &mut u64, one| *sum += one);
        let rings = in_time(rings).await?.snapshot()?;
        assert_eq!((rings.len(), rings.values().sum()), (timers, timers as u64));
        assert!(!self.calls.entries().contains(&false), "a timer was early");
        Ok(())
    }
}

async fn stop(consumer: Addr<Consumer>) -> Result<(), Error> {
    consumer.send(Stop::within(PATIENCE)).await?
}

#[actix::test]
async fn timers_fire_once_and_never_early_through_restarts_although_their_record_is_gone()
-> Result<(), Error> {
    // So close together, and for so long, that each restart is before some, amid some and after others.
    let (it, timers) = (Alarms::new().await?, 1_000);
    let start = || it.start(timers as u32, Duration::from_millis(10));
    it.broker.send(Publish::new(&it.input, "").key("a")).await??;
    let first = start().await?;
    caught_up(&first).await?;
    stop(first).await?;
    Other::at(servers()).delete_records(&it.input, 1).await;

    for calls in [timers / 2, timers, timers] {
        let consumer = start().await?;
        it.calls.until_len(calls).await;
        caught_up(&consumer).await?;
        stop(consumer).await?;
    }
    it.assert_each_rang_once_and_none_early(timers).await
}

/// `tests/timer_storm.rs` has a million, in memory.
#[actix::test]
async fn a_stop_gets_its_turn_among_50_000_timers_that_are_due_and_none_fires_twice()
-> Result<(), Error> {
    let it = Alarms::new().await?;
    let start = || it.start(10, Duration::ZERO);
    let keys = (0..5_000).map(|key| NewRecord::new("").key(key.to_string()));
    it.broker.send(PublishBatch::new(&it.input, keys)).await??;
    let first = start().await?;
    it.calls.until_len(1).await;
    stop(first).await?;
    assert!(it.calls.entries().len() < 50_000, "the stop waited for every timer");

    let second = start().await?;
    it.calls.until_len(50_000).await;
    until(async || describe(&second).await.partitions[0].state.is_some_and(|it| it.timers == 0))
        .await;
    stop(second).await?;
    it.assert_each_rang_once_and_none_early(50_000).await
}
