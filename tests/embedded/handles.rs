//! What dropping each handle does, and that brokers share nothing.

use std::rc::Rc;

use actix::Actor;
use futures::FutureExt;
use partix::{
    Broker, CreateTopic, Delivery, DescribeConsumer, Ending, Error, Fetch, ListTopics, NewRecord,
    Producer, Shutdown, Stop, WhenEnded,
};

use crate::common::in_time;
use crate::fixture::{Fixture, Member, SECOND, TOPIC, settle};

/// A long poll holds no address, and is cut short only when the broker stops.
fn stopping_of(log: &Fixture) -> actix_rt::task::JoinHandle<Option<Error>> {
    let poll = log.broker.send(Fetch::new(TOPIC, 1, 0, 1).wait(3_600 * SECOND));
    actix::spawn(async { poll.await.unwrap().err() })
}

#[actix::test]
async fn dropping_the_last_address_stops_the_broker() {
    let log = Fixture::with_partitions(2).await;
    log.register("idle").await;
    let stopped = stopping_of(&log);
    settle().await;

    drop(log);
    assert_eq!(in_time(stopped).await.unwrap(), Some(Error::Closed));
}

#[actix::test]
async fn a_producer_keeps_the_broker_alive_until_it_is_dropped() {
    let log = Fixture::with_partitions(2).await;
    let producer = Producer::open(&log.broker, TOPIC).await.unwrap();
    let stopped = stopping_of(&log);
    drop((log, producer.clone()));
    settle().await;
    producer.send(NewRecord::new("0").partition(0)).await.unwrap();
    assert!(!stopped.is_finished());

    drop(producer);
    assert_eq!(in_time(stopped).await.unwrap(), Some(Error::Closed));
}

#[actix::test]
async fn a_consumer_keeps_the_broker_alive_until_it_ends_and_answers_afterwards() {
    let log = Fixture::with_partitions(2).await;
    let member = Member::gated(log.consumer("billing")).await;
    log.fill(0, 0..3).await;
    let stopped = stopping_of(&log);
    drop(log);
    settle().await;
    member.gate.open();
    member.calls.until_len(3).await;
    assert!(!stopped.is_finished());

    member.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
    assert_eq!(in_time(stopped).await.unwrap(), Some(Error::Closed));
    let info = member.consumer.send(DescribeConsumer).await.unwrap().unwrap();
    assert_eq!((info.is_running, info.handled), (false, 3));
    assert_eq!(member.consumer.send(WhenEnded).await, Ok(Ok(Ending::Stopped)));
}

#[actix::test]
async fn a_consumer_whose_address_is_dropped_runs_until_the_shutdown_frees_its_handler() {
    let log = Fixture::with_partitions(1).await;
    let state = Rc::new(());
    let watched = Rc::downgrade(&state);
    let handler = move |_: Delivery| {
        let _owned_by_the_handler = &state;
        async { Ok(()) }
    };
    drop(log.consumer("billing").start(handler).await.unwrap());
    settle().await;
    log.fill(0, 0..3).await;
    settle().await;
    assert_eq!(log.committed("billing", 0).await, 3);

    log.broker.send(Shutdown::within(SECOND)).await.unwrap().unwrap();
    settle().await;
    assert_eq!(watched.strong_count(), 0);
}

#[actix::test]
async fn a_consumer_whose_start_is_abandoned_leaves_its_partitions_to_the_others() {
    let log = Fixture::with_partitions(2).await;
    let member = Member::prompt(log.consumer("billing")).await;
    for polls in 1..8 {
        let mut start = Box::pin(log.consumer("billing").start(|_: Delivery| async { Ok(()) }));
        for _ in 0..polls {
            if let Some(started) = start.as_mut().now_or_never() {
                started.unwrap().send(Stop::within(SECOND)).await.unwrap().unwrap();
                break;
            }
            settle().await;
        }
    }
    settle().await;
    log.fill(1, 0..1).await;
    assert_eq!(member.calls.until_len(1).await, [(1, 0)]);
    assert!(log.broker.send(Shutdown::within(SECOND)).await.unwrap().is_ok());
}

#[actix::test]
async fn brokers_on_one_thread_share_nothing() {
    let first = Fixture::with_partitions(1).await;
    let member = Member::prompt(first.consumer("billing")).await;
    let second = Fixture { broker: Broker::default().start() };
    assert_eq!(second.broker.send(ListTopics).await, Ok(Ok(Vec::new())));
    assert_eq!(second.broker.send(CreateTopic::new(TOPIC, 1)).await, Ok(Ok(true)));
    second.fill(0, 0..3).await;
    second.broker.send(Shutdown::within(SECOND)).await.unwrap().unwrap();

    first.fill(0, 7..8).await;
    assert_eq!(first.numbers(0, 0).await, [7]);
    assert_eq!(member.calls.until_len(1).await, [(0, 0)]);
}
