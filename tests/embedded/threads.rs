//! Brokers that span threads. These run on real time, and wait only for events.

use std::cell::RefCell;
use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};

use actix::{Actor, Addr, System};
use futures::FutureExt;
use futures::future::join_all;
use partix::{
    Broker, CaughtUp, CreateTopic, Delivery, Error, Fetch, Limits, OnBrokerThread, Producer,
    Publish, PublishBatch, Shutdown,
};

use crate::common::{Journal, PATIENCE, in_time, text};
use crate::fixture::{Fixture, Member, TOPIC};

/// Learns which threads wake it, and when each of those ends.
struct Census {
    met: Journal<ThreadId>,
    ended: Journal<()>,
}

struct Farewell(Journal<()>);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.push(());
    }
}

impl Census {
    fn new() -> Arc<Self> {
        Arc::new(Self { met: Journal::new(), ended: Journal::new() })
    }

    /// A partition runs no code of its users, except that it wakes those whom it answers.
    async fn meet_partitions(self: &Arc<Self>, log: &Fixture, partitions: u32) {
        let waker = Waker::from(self.clone());
        for partition in 0..partitions {
            let count = self.met.entries().len();
            let mut poll = pin!(log.broker.send(Fetch::new(TOPIC, partition, 0, 1).wait(PATIENCE)));
            assert!(poll.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
            log.publish(partition, 0).await.unwrap();
            self.met.until_len(count + 1).await;
        }
    }
}

impl Wake for Census {
    fn wake(self: Arc<Self>) {
        thread_local!(static FAREWELL: RefCell<Option<Farewell>> = const { RefCell::new(None) });
        FAREWELL.with_borrow_mut(|it| _ = it.get_or_insert_with(|| Farewell(self.ended.clone())));
        self.met.push(thread::current().id());
    }
}

async fn with_topic(broker: Addr<Broker>, topic: CreateTopic) -> Fixture {
    broker.send(topic).await.unwrap().unwrap();
    Fixture { broker }
}

async fn on_two_arbiters(partitions: u32) -> Fixture {
    let broker = Broker::builder().arbiters(2).start().unwrap();
    with_topic(broker, CreateTopic::new(TOPIC, partitions)).await
}

/// Publishes, consumes and shuts down from a runtime that has no actix system.
async fn assert_works_end_to_end(broker: Addr<Broker>) {
    let log = with_topic(broker, CreateTopic::new(TOPIC, 1)).await;
    let builder = log.consumer("billing");
    let start = OnBrokerThread::new(|| Member::prompt(builder).map(Ok));
    let member = log.broker.send(start).await.unwrap().unwrap();
    let producer = Producer::open(&log.broker, TOPIC).await.unwrap();
    for _ in 0..100 {
        producer.enqueue("0").await.unwrap();
    }
    let report = log.broker.send(Shutdown::within(PATIENCE)).await.unwrap().unwrap();
    assert_eq!(report.backlog, []);
    assert_eq!(member.offsets(0), Vec::from_iter(0..100));
    assert_eq!(in_time(producer.send("late")).await, Err(Error::Closed));
}

/// Sends 6,000 numbers to two partitions from another thread before awaiting any reply.
async fn send_unawaited_from_another_thread(broker: Addr<Broker>) {
    let send = move || {
        let publish = |number: u32| {
            let (value, partition) = (number.to_string(), number % 2);
            let offset = u64::from(number / 2);
            if number.is_multiple_of(7) {
                let sent = broker.send(PublishBatch::new(TOPIC, [value]).partition(partition));
                sent.map(move |ids| assert_eq!(ids.unwrap().unwrap()[0].offset(), offset)).boxed()
            } else {
                let sent = broker.send(Publish::new(TOPIC, value).partition(partition));
                sent.map(move |id| assert_eq!(id.unwrap().unwrap().offset(), offset)).boxed()
            }
        };
        // Polled last to first, so a send that was put off until its first poll would show.
        Vec::from_iter((0..6_000).map(publish)).into_iter().rev()
    };
    in_time(join_all(tokio::task::spawn_blocking(send).await.unwrap())).await;
}

#[actix::test]
async fn by_default_partitions_run_on_the_thread_that_started_the_broker() {
    let log = with_topic(Broker::default().start(), CreateTopic::new(TOPIC, 2)).await;
    let census = Census::new();
    census.meet_partitions(&log, 2).await;
    assert_eq!(census.met.entries(), [thread::current().id(); 2]);
}

#[actix::test]
async fn partitions_spread_over_the_arbiters_and_shutdown_joins_them() {
    let log = on_two_arbiters(4).await;
    let census = Census::new();
    census.meet_partitions(&log, 4).await;
    let threads = HashSet::<_>::from_iter(census.met.entries());
    assert!(threads.len() == 2 && !threads.contains(&thread::current().id()), "{threads:?}");

    log.broker.send(Shutdown::within(PATIENCE)).await.unwrap().unwrap();
    assert_eq!(census.ended.entries().len(), 2);
}

#[tokio::test]
async fn dropping_the_last_address_ends_the_brokers_own_thread_and_its_arbiters() {
    let broker = Broker::builder().own_thread().arbiters(2).start().unwrap();
    let log = with_topic(broker, CreateTopic::new(TOPIC, 2)).await;
    let census = Census::new();
    census.meet_partitions(&log, 2).await;
    let waker = Waker::from(census.clone());
    let meet = OnBrokerThread::new(|| async {
        waker.wake();
        Ok(())
    });
    log.broker.send(meet).await.unwrap().unwrap();

    drop(log);
    assert_eq!(census.ended.until_len(3).await.len(), 3);
}

#[tokio::test]
async fn shutdown_ends_the_brokers_own_thread_while_handles_remain() {
    let broker = Broker::builder().own_thread().start().unwrap();
    let log = with_topic(broker, CreateTopic::new(TOPIC, 1)).await;
    let producer = Producer::open(&log.broker, TOPIC).await.unwrap();
    let census = Census::new();
    census.meet_partitions(&log, 1).await;

    log.broker.send(Shutdown::within(PATIENCE)).await.unwrap().unwrap();
    census.ended.until_len(1).await;
    assert_eq!(in_time(producer.send("late")).await, Err(Error::Closed));
}

#[tokio::test]
async fn a_broker_on_its_own_thread_works_under_plain_tokio() {
    assert_works_end_to_end(Broker::builder().own_thread().start().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connecting_to_memory_works_under_plain_tokio() {
    assert_works_end_to_end(Broker::connect("memory://").await.unwrap()).await;
}

#[tokio::test]
async fn starting_a_broker_or_consumer_with_no_actix_system_says_what_to_do() {
    let refused = Broker::builder().start().unwrap_err();
    assert!(refused.to_string().contains("own_thread"), "{refused}");

    let broker = Broker::connect("memory://").await.unwrap();
    let log = with_topic(broker, CreateTopic::new(TOPIC, 1)).await;
    let refused = log.consumer("billing").start(|_: Delivery| async { Ok(()) }).await.unwrap_err();
    assert!(refused.to_string().contains("OnBrokerThread"), "{refused}");
}

#[test]
fn starting_a_broker_with_no_runtime_at_all_is_an_error() {
    for builder in [Broker::builder(), Broker::builder().arbiters(2)] {
        assert!(matches!(builder.start(), Err(Error::Invalid { .. })));
    }
}

#[test]
fn starting_a_broker_outside_its_systems_block_on_is_an_error() {
    let _system = System::new();
    assert!(matches!(Broker::builder().start(), Err(Error::Invalid { .. })));
}

#[actix::test]
async fn unawaited_sends_from_another_thread_keep_their_order() {
    let log = on_two_arbiters(2).await;
    send_unawaited_from_another_thread(log.broker.clone()).await;
    for partition in 0..2 {
        let expected = Vec::from_iter((u64::from(partition)..6_000).step_by(2));
        assert_eq!(log.numbers(partition, 0).await, expected);
    }
}

#[actix::test]
async fn unawaited_sends_keep_their_order_while_they_wait_for_room() {
    let limits = Limits::default().full_wait(PATIENCE);
    let broker = Broker::builder().limits(limits).arbiters(2).start().unwrap();
    // It holds over half of them, so that the rest fit the waiting room however late the consumer.
    let log = with_topic(broker, CreateTopic::new(TOPIC, 2).budget(64 << 10)).await;
    let seen = Journal::new();
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        journal.push((text(delivery.value()).parse::<u64>().unwrap(), delivery.offset()));
        async { Ok(()) }
    };
    let consumer = log.consumer("billing").start(handler).await.unwrap();

    send_unawaited_from_another_thread(log.broker.clone()).await;
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    let seen = seen.entries();
    assert_eq!(seen.len(), 6_000);
    assert!(seen.iter().all(|(number, offset)| number / 2 == *offset));
    assert!(log.held(0).await.start > 0, "nothing was evicted");
}
