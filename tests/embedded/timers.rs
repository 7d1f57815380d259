//! Timers on virtual time, and the memory that keyed state may take.

use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DescribeConsumer, Error, Event, Keyed, Limits,
    NewRecord, Publish, PublishBatch, Shutdown, Stop, Table, Topic, WhenEnded,
};
use tokio::time::{Instant, advance, sleep};

use crate::common::{Journal, in_time};

const HOUR: Duration = Duration::from_hours(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// Each record sets a timer for an hour later.
async fn start(broker: &Addr<Broker>, fired: &Journal<Instant>) -> Result<Addr<Consumer>, Error> {
    let fired = fired.clone();
    let handler = async move |keyed: &mut Keyed<u64>, event: Event| {
        match event {
            Event::Record(_) => keyed.set_timer("due", keyed.time() + HOUR),
            Event::Timer(_) => fired.push(Instant::now()),
        }
        *keyed.get_or_default() += 1;
        Ok(())
    };
    Consumer::builder(broker, "in", "g").start_stateful(&Topic::json("state", 1), handler).await
}

async fn paused_broker(input: CreateTopic) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(input).await?.map(|_| broker)
}

fn keys(count: usize) -> PublishBatch {
    PublishBatch::new("in", (0..count).map(|n| NewRecord::new("").key(n.to_string())))
}

#[actix::test]
async fn a_timer_fires_once_and_on_time_whenever_its_consumer_restarts_and_its_record_expires()
-> Result<(), Error> {
    let broker = paused_broker(CreateTopic::new("in", 1).max_age(HOUR / 4)).await?;
    let (fired, began) = (Journal::new(), Instant::now());
    broker.send(Publish::new("in", "").key("a")).await??;
    for running in [HOUR / 2, HOUR / 2 - 5 * MILLISECOND, HOUR, HOUR] {
        let consumer = start(&broker, &fired).await?;
        sleep(running).await;
        consumer.send(Stop::within(HOUR)).await??;
    }
    let [after] = Vec::from_iter(fired.entries().iter().map(|&it| it - began))[..] else {
        panic!()
    };
    assert!((HOUR - MILLISECOND..=HOUR + 2 * MILLISECOND).contains(&after), "{after:?}");
    Ok(())
}

#[actix::test]
async fn catching_up_waits_for_the_timers_that_are_due_and_a_shutdown_counts_the_rest()
-> Result<(), Error> {
    let (broker, fired) = (paused_broker(CreateTopic::new("in", 1)).await?, Journal::new());
    let consumer = start(&broker, &fired).await?;
    broker.send(keys(5_000)).await??;
    consumer.send(CaughtUp).await??;
    consumer.send(Stop::within(HOUR)).await??;

    advance(2 * HOUR).await;
    let consumer = start(&broker, &fired).await?;
    in_time(consumer.send(CaughtUp)).await??;
    let state = Table::latest(&broker, &Topic::<u64>::json("state", 1)).await?.snapshot()?;
    assert_eq!((fired.entries().len(), state.values().sum::<u64>()), (5_000, 10_000));

    broker.send(keys(3)).await??;
    assert_eq!(broker.send(Shutdown::within(HOUR / 2)).await??.timers, 3);
    Ok(())
}

#[actix::test]
async fn state_beyond_its_limit_ends_the_consumer_which_then_holds_none() -> Result<(), Error> {
    tokio::time::pause();
    let broker = Broker::builder().limits(Limits::default().state_memory(100_000)).start()?;
    broker.send(CreateTopic::new("in", 1)).await??;
    broker.send(keys(1_000)).await??;
    for _ in 0..2 {
        let consumer = start(&broker, &Journal::new()).await?;
        let error = in_time(consumer.send(WhenEnded)).await?.unwrap_err();
        assert!(error.to_string().contains("Limits::state_memory"), "{error}");
        assert_eq!(consumer.send(DescribeConsumer).await??.dead_letters, 0);
    }
    broker.send(CreateTopic::new("small", 1)).await??;
    broker.send(Publish::new("small", "").key("a")).await??;
    let handler = async |keyed: &mut Keyed<u8>, _: Event| {
        keyed.set(1);
        Ok(())
    };
    let small = Consumer::builder(&broker, "small", "g")
        .start_stateful(&Topic::json("other", 1), handler)
        .await?;
    in_time(small.send(CaughtUp)).await?
}
