//! Timers on virtual time, and the memory that keyed state may take.

use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeConsumer, Error, Event, Fetch,
    Keyed, Limits, Nack, NewRecord, Publish, PublishBatch, Redrive, Requester, Shutdown, Stop,
    Table, Topic, WhenEnded,
};
use tokio::time::{Instant, advance, sleep};

use crate::common::{Gate, Journal, in_time, text};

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
    assert!((HOUR - MILLISECOND..=HOUR + 3 * MILLISECOND).contains(&after), "{after:?}");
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
async fn a_restore_crosses_the_holes_that_compaction_left() -> Result<(), Error> {
    let broker = paused_broker(CreateTopic::new("in", 1)).await?;
    let state = Topic::<u64>::json("state", 1);
    broker.send(CreateTopic::from(&state).compact().budget(1 << 16)).await??;
    let fired = Journal::new();
    let consumer = start(&broker, &fired).await?;
    broker.send(keys(1)).await??;
    consumer.send(CaughtUp).await??;
    consumer.send(Stop::within(HOUR)).await??;
    // Far more than the budget, so that compaction must run.
    for key in 1..5_000 {
        broker.send(Publish::tombstone(&state, key.to_string())).await??;
    }
    let held = broker.send(Fetch::new("state", 0, 0, 10_000)).await??;
    assert!(held.len() < 5_000);

    broker.send(keys(1)).await??;
    in_time(start(&broker, &fired).await?.send(CaughtUp)).await??;
    assert_eq!(Table::latest(&broker, &state).await?.get("0")?, Some(2));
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
        assert!(error.to_string().contains("limit state_memory"), "{error}");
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

#[actix::test]
async fn a_shutdown_finishes_the_timers_that_are_due_although_more_keep_falling_due()
-> Result<(), Error> {
    let broker = paused_broker(CreateTopic::new("in", 1)).await?;
    broker.send(CreateTopic::new("out", 1)).await??;
    let tick = async |keyed: &mut Keyed<()>, _: Event| {
        sleep(20 * MILLISECOND).await;
        keyed.set_timer("tick", keyed.time() + 300 * MILLISECOND);
        keyed.publish(Publish::new("out", ""));
        Ok(())
    };
    Consumer::builder(&broker, "in", "g").start_stateful(&Topic::json("state", 1), tick).await?;
    Consumer::builder(&broker, "out", "reader").start(|_: Delivery| async { Ok(()) }).await?;
    broker.send(keys(10)).await??;
    sleep(1_050 * MILLISECOND).await;
    assert_eq!(broker.send(Shutdown::within(HOUR)).await??.timers, 10);
    Ok(())
}

#[actix::test]
async fn a_timer_that_a_timer_sets_for_its_own_time_comes_before_a_later_record()
-> Result<(), Error> {
    let (broker, events) = (paused_broker(CreateTopic::new("in", 1)).await?, Journal::new());
    for value in ["order", "pay"] {
        broker.send(Publish::new("in", value).key("a")).await??;
        advance(2 * HOUR).await;
    }
    let seen = events.clone();
    let handler = async move |keyed: &mut Keyed<()>, event: Event| {
        let name = match event {
            Event::Record(record) => text(record.value()),
            Event::Timer(name) => name,
        };
        match &*name {
            "order" => keyed.set_timer("unpaid", keyed.time() + HOUR),
            "unpaid" => keyed.set_timer("cancel", keyed.time()),
            _ => {}
        }
        seen.push(name);
        Ok(())
    };
    Consumer::builder(&broker, "in", "g").start_stateful(&Topic::json("state", 1), handler).await?;
    assert_eq!(events.until_len(4).await, ["order", "unpaid", "cancel", "pay"]);
    Ok(())
}

#[actix::test]
async fn a_failed_timer_that_a_redriven_letter_cancels_takes_no_record_with_it() -> Result<(), Error>
{
    let broker = paused_broker(CreateTopic::new("in", 1)).await?;
    for value in ["cancel", "set", "later"] {
        broker.send(Publish::new("in", value).key("a")).await??;
        advance(2 * HOUR).await;
    }
    let (calls, may_fail) = (Journal::new(), Gate::default());
    let (seen, gate) = (calls.clone(), may_fail.clone());
    let handler = async move |keyed: &mut Keyed<()>, event: Event| {
        let Event::Record(record) = event else {
            seen.push("timer".to_owned());
            gate.passed().await;
            return Err(Nack::reject("the timer fails"));
        };
        seen.push(text(record.value()));
        match record.value() {
            b"cancel" if !record.is_redriven() => return Err(Nack::reject("not yet")),
            b"cancel" => keyed.cancel_timer("due"),
            b"set" => keyed.set_timer("due", keyed.time() + HOUR),
            _ => {}
        }
        Ok(())
    };
    let consumer = Consumer::builder(&broker, "in", "g")
        .start_stateful(&Topic::json("state", 1), handler)
        .await?;
    calls.until_len(3).await;
    sleep(100 * MILLISECOND).await;
    let redriven = broker.send(Redrive::new("in", "g"));
    sleep(100 * MILLISECOND).await;
    may_fail.open();
    assert_eq!(redriven.await??.handled, 1);
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(calls.entries(), ["cancel", "set", "timer", "cancel", "later"]);
    Ok(())
}

#[actix::test]
async fn a_key_that_is_used_again_after_its_window_never_gets_the_old_reply() -> Result<(), Error> {
    let broker = paused_broker(CreateTopic::new("in", 1)).await?;
    let (requests, replies) = (Topic::<u8>::json("in", 1), Topic::<u8>::json("replies", 4));
    let requester = Requester::open(&broker, &requests, "g", &replies).await?;
    let echo = move |it: Delivery<u8>| {
        let reply = it.reply(&replies, it.payload()).partition((*it.payload()).into());
        std::future::ready(Ok((*it.payload() < 3).then_some(reply)))
    };
    Consumer::builder(&broker, &requests, "g").start_transform(echo).await?;
    for (request, reply) in [(1, Some(1)), (2, Some(2)), (3, None)] {
        for _ in 0..2 {
            assert_eq!(
                requester.ask(NewRecord::new(request).idempotency_key("same")).await.ok(),
                reply
            );
        }
        advance(HOUR / 5).await;
    }
    Ok(())
}
