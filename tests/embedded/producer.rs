//! The batching producer: its back-pressure, its order, and who hears of its failures.

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use partix::{
    Batch, Consumer, CreateTopic, DeleteTopic, Delivery, Error, NewRecord, Producer, Shutdown,
};
use tokio::time::Instant;

use crate::common::{Journal, in_time};
use crate::fixture::{Fixture, Member, SECOND, TOPIC, assert_took, blamed, holding, settle, value};

/// A producer queues an eighth of the budget, so five records of this many.
const HELD: u64 = 40;

async fn open(log: &Fixture) -> Producer {
    Producer::open(&log.broker, TOPIC).await.unwrap()
}

/// Partition 0 fills the topic, and group "slow" has committed nothing.
async fn full_topic(partitions: u32) -> (Fixture, Producer) {
    let log = Fixture::new(holding(HELD as usize, partitions)).await;
    log.register("slow").await;
    log.fill(0, 0..HELD).await;
    let producer = open(&log).await;
    (log, producer)
}

#[actix::test]
async fn a_lone_record_leaves_without_lingering() {
    let log = Fixture::with_partitions(1).await;
    let producer = open(&log).await;
    let start = Instant::now();
    assert_eq!(producer.send("0").await.unwrap().to_string(), "p0:0");
    assert!(start.elapsed().is_zero());
}

#[actix::test]
async fn sends_that_share_batches_each_get_the_id_of_their_own_record() {
    let log = Fixture::with_partitions(3).await;
    let producer = open(&log).await;
    let ids = try_join_all((0..300).map(|number| producer.send(value(number)))).await.unwrap();

    let stored = join_all((0..3).map(|partition| log.numbers(partition, 0))).await;
    let found = ids.iter().map(|id| stored[id.partition() as usize][id.offset() as usize]);
    assert_eq!(Vec::from_iter(found), Vec::from_iter(0..300));
}

#[actix::test]
async fn enqueue_waits_while_the_queue_is_full_and_goes_on_when_room_is_made() {
    let (log, producer) = full_topic(1).await;
    let queued = Journal::new();
    let journal = queued.clone();
    let writer = actix::spawn(async move {
        for number in HELD..HELD + 20 {
            producer.enqueue(value(number)).await?;
            journal.push(number);
        }
        producer.flush().await
    });
    settle().await;
    assert_eq!(queued.entries().len(), 5);

    log.commit("slow", 0, HELD).await;
    assert_eq!(in_time(writer).await.unwrap(), Ok(()));
    assert_eq!(log.numbers(0, HELD).await, Vec::from_iter(HELD..HELD + 20));
}

#[actix::test]
async fn a_slow_consumer_paces_the_producer_and_misses_nothing() {
    let log = Fixture::new(holding(8, 1)).await;
    let calls = Journal::new();
    let journal = calls.clone();
    let handler = move |delivery: Delivery| {
        journal.push(delivery.offset());
        tokio::time::sleep(SECOND / 10).map(Ok)
    };
    log.consumer("slow").start(handler).await.unwrap();
    let producer = open(&log).await;

    for number in 0..100 {
        producer.enqueue(value(number)).await.unwrap();
        assert!(number as usize <= calls.entries().len() + 10, "{number} ran ahead");
    }
    producer.flush().await.unwrap();
    assert_eq!(calls.until_len(100).await, Vec::from_iter(0..100));
}

#[actix::test]
async fn all_that_a_few_producers_have_sent_can_wait_for_room() -> Result<(), Error> {
    let log = Fixture::with_partitions(1).await;
    for (topic, partitions, producers) in [("wide", 100, 1), ("narrow", 1, 15)] {
        log.broker.send(CreateTopic::new(topic, partitions).budget(16 << 20)).await??;
        let until = Instant::now() + SECOND / 5;
        let held_up = move |_: Batch| tokio::time::sleep_until(until).map(Ok);
        Consumer::builder(&log.broker, topic, "slow").start_batched(500, held_up).await?;
        let produce = async |_| {
            let producer = Producer::open(&log.broker, topic).await?;
            for number in 0..24_000 / producers {
                producer.enqueue(NewRecord::new(&[0; 1_000]).key(number.to_string())).await?;
            }
            producer.flush().await
        };
        try_join_all((0..producers).map(produce)).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_record_larger_than_the_queue_is_still_sent() {
    let log = Fixture::new(holding(2, 1)).await;
    let producer = open(&log).await;
    assert_eq!(in_time(producer.send(value(0))).await.unwrap().offset(), 0);

    let too_large = in_time(producer.send(value(0).repeat(3))).await;
    assert!(matches!(too_large, Err(Error::TooLarge { .. })), "{too_large:?}");
}

#[actix::test]
async fn a_failure_reaches_send_and_is_not_repeated_by_flush() {
    let (_log, producer) = full_topic(1).await;
    assert_eq!(blamed(producer.send(value(HELD)).await).as_deref(), Some("slow"));
    assert_eq!(producer.flush().await, Ok(()));
}

#[actix::test]
async fn a_failure_reaches_every_flush_until_the_record_is_sent_again() {
    let (log, producer) = full_topic(1).await;
    producer.enqueue(value(HELD)).await.unwrap();
    assert_eq!(blamed(producer.flush().await).as_deref(), Some("slow"));
    assert_eq!(blamed(producer.flush().await).as_deref(), Some("slow"));

    log.commit("slow", 0, HELD).await;
    producer.enqueue(value(HELD)).await.unwrap();
    assert_eq!(producer.flush().await, Ok(()));
}

#[actix::test]
async fn a_failure_reaches_an_enqueue_that_waits_for_room_and_it_queues_nothing() {
    let (log, producer) = full_topic(1).await;
    for number in HELD..HELD + 5 {
        producer.enqueue(value(number)).await.unwrap();
    }
    assert_eq!(blamed(producer.enqueue(value(HELD + 5)).await).as_deref(), Some("slow"));

    log.commit("slow", 0, HELD).await;
    assert!(blamed(producer.flush().await).is_some());
    assert_eq!(log.held(0).await.end, HELD);
}

#[actix::test]
async fn a_failure_takes_what_is_queued_behind_it_so_a_resend_keeps_order() {
    let (log, producer) = full_topic(1).await;
    let start = Instant::now();
    producer.enqueue(value(HELD)).await.unwrap();
    settle().await;
    // Alone in the next batch, and small enough to fit if it were sent.
    assert!(blamed(producer.send((HELD + 1).to_string()).await).is_some());
    assert_took(start, SECOND);
    assert!(blamed(producer.flush().await).is_some());
    assert_eq!(log.held(0).await.end, HELD);

    log.commit("slow", 0, HELD).await;
    producer.enqueue(value(HELD)).await.unwrap();
    producer.send((HELD + 1).to_string()).await.unwrap();
    assert_eq!(log.numbers(0, HELD).await, [HELD, HELD + 1]);
}

#[actix::test]
async fn a_failure_spares_what_is_queued_for_other_partitions() {
    let (log, producer) = full_topic(2).await;
    producer.enqueue(NewRecord::new(value(HELD)).partition(0)).await.unwrap();
    settle().await;

    let id = producer.send(NewRecord::new("7").partition(1)).await.unwrap();
    assert_eq!(id.to_string(), "p1:0");
    assert!(blamed(producer.flush().await).is_some());
    assert_eq!(log.held(0).await.end, HELD);
}

#[actix::test]
async fn the_flush_of_any_clone_covers_them_all() {
    let (_log, first) = full_topic(1).await;
    let (second, bystander) = (first.clone(), first.clone());
    first.enqueue(value(HELD)).await.unwrap();
    second.enqueue(value(HELD + 1)).await.unwrap();

    assert!(blamed(bystander.flush().await).is_some());
    assert!(blamed(first.clone().flush().await).is_some());
    assert!(blamed(first.flush().await).is_some());
    assert!(blamed(second.flush().await).is_some());
}

#[actix::test]
async fn a_record_refused_on_the_spot_fails_no_other() {
    let log = Fixture::with_partitions(1).await;
    let producer = open(&log).await;
    producer.enqueue("0").await.unwrap();
    let refused = producer.enqueue(NewRecord::new("9").partition(1)).await;
    producer.enqueue("1").await.unwrap();

    assert!(matches!(refused, Err(Error::UnknownPartition { .. })), "{refused:?}");
    assert_eq!(producer.flush().await, Ok(()));
    assert_eq!(log.numbers(0, 0).await, [0, 1]);
}

#[actix::test]
async fn what_is_queued_when_it_is_dropped_is_still_sent() {
    let log = Fixture::with_partitions(1).await;
    let member = Member::prompt(log.consumer("billing")).await;
    let producer = open(&log).await;
    for number in 0..100 {
        producer.enqueue(value(number)).await.unwrap();
    }
    drop(producer);

    member.calls.until_len(100).await;
    assert_eq!(log.numbers(0, 0).await, Vec::from_iter(0..100));
}

#[actix::test]
async fn its_futures_can_run_in_a_task_that_must_be_send() {
    let log = Fixture::with_partitions(1).await;
    let broker = log.broker.clone();
    let task = tokio::spawn(async move {
        let producer = Producer::open(&broker, TOPIC).await?;
        producer.send("0").await?;
        producer.enqueue(NewRecord::new("1").key("key")).await?;
        producer.flush().await
    });
    assert_eq!(task.await.unwrap(), Ok(()));
    assert_eq!(log.numbers(0, 0).await, [0, 1]);
}

#[actix::test]
async fn it_fails_after_a_shutdown() {
    let log = Fixture::with_partitions(1).await;
    let producer = open(&log).await;
    log.broker.send(Shutdown::within(SECOND)).await.unwrap().unwrap();

    assert_eq!(in_time(producer.send("0")).await, Err(Error::Closed));
    let queued = async { producer.enqueue("1").await.and(producer.flush().await) };
    assert_eq!(in_time(queued).await, Err(Error::Closed));
    assert_eq!(Producer::open(&log.broker, TOPIC).await.err(), Some(Error::Closed));
}

#[actix::test]
async fn deleting_the_topic_fails_what_is_queued_and_what_comes_later() {
    let (log, producer) = full_topic(1).await;
    producer.enqueue(value(HELD)).await.unwrap();
    settle().await;
    log.broker.send(DeleteTopic::new(TOPIC)).await.unwrap().unwrap();

    assert!(matches!(in_time(producer.flush()).await, Err(Error::UnknownTopic { .. })));
    assert!(matches!(in_time(producer.send("0")).await, Err(Error::UnknownTopic { .. })));
}
