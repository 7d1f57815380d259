//! No input makes these actors panic, so the tests make them, in the middle of a change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;

use super::Embedded;
use crate::actor::Counters;
use crate::{
    Broker, CaughtUp, Commit, Committed, Consumer, CreateTopic, Delivery, DescribeBroker,
    DescribeTopic, Error, Fetch, Limits, NewRecord, Poll, Position, Publish, PublishBatch,
    RegisterGroup, Seek, Stop,
};

const IN_APPEND: &str = "between an append's offsets and its bytes";
const IN_STORE: &str = "before a chunk is stored";
const IN_PACKING: &str = "while the tail is packed";
const IN_EVICTION: &str = "between an eviction's offsets and its bytes";
const IN_DROP: &str = "while chunks are dropped";
const IN_COMMIT: &str = "between a commit and its ranking";
const IN_SEEK: &str = "in the middle of a seek";
const IN_EFFECTS: &str = "between two effects";
const IN_REBALANCE: &str = "in the middle of a rebalance";
const IN_GRANT: &str = "before a lease is granted";

pub(crate) const APPEND_POINTS: [&str; 2] = [IN_APPEND, IN_STORE];

thread_local! {
    /// Where to panic next, and how often to pass there first.
    static ARMED: Cell<Option<(&'static str, u32)>> = const { Cell::new(None) };
}

pub(super) fn crash_point(point: &str) {
    match ARMED.get().filter(|(armed, _)| *armed == point) {
        Some((_, 0)) => {
            ARMED.set(None);
            std::panic::resume_unwind(Box::new("on purpose"));
        }
        Some((armed, passes)) => ARMED.set(Some((armed, passes - 1))),
        None => {}
    }
}

/// For the simulation, in which a panic may never come.
pub(crate) fn rearm(point: &'static str, passes: u32) {
    ARMED.set(Some((point, passes)));
}

pub(crate) fn disarm() {
    ARMED.set(None);
}

fn arm(point: &'static str, passes: u32) {
    assert_eq!(ARMED.replace(Some((point, passes))), None, "the last panic never came");
}

async fn broker(spec: CreateTopic) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::builder().start()?;
    broker.send(spec).await??;
    Ok(broker)
}

/// The message that meets a panic is dropped, which actix reports as an error of its own.
async fn ask<M, T>(broker: &Addr<Broker>, message: M) -> Result<T, Error>
where
    M: Message<Result = Result<T, Error>> + Send + 'static,
    T: Send,
    Broker: Handler<M>,
{
    broker.send(message).await?
}

async fn restarts(broker: &Addr<Broker>) -> Result<u64, Error> {
    Ok(broker.send(DescribeBroker).await??.restarts)
}

/// A record of 100 bytes in all, which says which it is.
fn record(number: u32) -> Publish {
    Publish::new("t", format!("{number:084}"))
}

fn number(value: &[u8]) -> u32 {
    std::str::from_utf8(value).unwrap().parse().unwrap()
}

/// Starts a consumer of `g` that notes the number of each record.
async fn consumer(
    broker: &Addr<Broker>,
    seen: &Rc<RefCell<Vec<u32>>>,
) -> Result<Addr<Consumer>, Error> {
    let seen = seen.clone();
    let handler = move |delivery: Delivery| {
        seen.borrow_mut().push(number(delivery.value()));
        async { Ok(()) }
    };
    Consumer::builder(broker, "t", "g").start(handler).await
}

#[actix::test]
async fn a_consumer_gets_each_acknowledged_record_once_wherever_a_panic_comes() -> Result<(), Error>
{
    let broker = broker(CreateTopic::new("t", 1).budget(2_000)).await?;
    let seen = Rc::default();
    let consumer = consumer(&broker, &seen).await?;
    let (mut acknowledged, mut next) = (Vec::new(), 0);
    // Far more than the restart budget, which slows an actor down but never gives it up.
    let points = [IN_APPEND, IN_STORE, IN_EVICTION, IN_DROP, IN_COMMIT, IN_EFFECTS].repeat(20);
    for (point, passes) in points.iter().zip((0..5).cycle()) {
        arm(point, passes);
        while ARMED.get().is_some() {
            assert!(next < 100_000, "nothing passes {point:?}");
            if ask(&broker, record(next)).await.is_ok() {
                acknowledged.push(next);
            }
            next += 1;
        }
    }
    consumer.send(CaughtUp).await??;

    let seen = seen.take();
    assert!(seen.is_sorted_by(|earlier, later| earlier < later), "{seen:?}");
    assert!(acknowledged.iter().all(|it| seen.contains(it)), "{acknowledged:?} {seen:?}");
    assert_eq!(restarts(&broker).await?, points.len() as u64);
    Ok(())
}

#[actix::test]
async fn a_panic_while_small_records_are_packed_loses_none_that_were_acknowledged()
-> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 1)).await?;
    let (mut acknowledged, mut next) = (Vec::new(), 0);
    arm(IN_PACKING, 0);
    while ARMED.get().is_some() || next % 100 > 0 {
        assert!(next < 100_000, "nothing was packed");
        acknowledged.extend(ask(&broker, record(next)).await.map(|id| (id.offset(), next)));
        next += 1;
    }
    let held = broker.send(Fetch::new("t", 0, 0, 10_000)).await??;
    let held: Vec<_> = held.iter().map(|it| (it.offset(), number(it.value()))).collect();
    assert!(held.is_sorted_by(|earlier, later| earlier < later));
    assert!(acknowledged.iter().all(|it| held.binary_search(it).is_ok()));
    assert!(held.len() <= acknowledged.len() + 1);
    Ok(())
}

#[actix::test]
async fn the_budget_is_exact_after_a_panic_in_an_append_or_an_eviction() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 1).budget(1_000).drop_oldest()).await?;
    for (point, round) in [IN_APPEND, IN_EVICTION, IN_DROP].into_iter().zip(0..) {
        arm(point, 1);
        for number in 0..800 {
            let _ = ask(&broker, record(800 * round + number)).await;
        }
        let topic = broker.send(DescribeTopic::new("t")).await??;
        let held = broker.send(Fetch::new("t", 0, topic.partitions[0].earliest, 100)).await??;
        assert_eq!((topic.bytes, held.len()), (Some(1_000), 10), "{point}");
        assert_eq!(broker.send(DescribeBroker).await??.memory_bytes, Some(1_000));
    }
    assert_eq!(restarts(&broker).await?, 3);
    Ok(())
}

#[actix::test]
async fn a_commit_that_panics_half_way_still_frees_its_records() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 1).budget(100)).await?;
    broker.send(RegisterGroup::new("t", "g")).await??;
    broker.send(record(0)).await??;
    let waiting = broker.send(record(1));
    arm(IN_COMMIT, 0);
    assert!(ask(&broker, Commit::new("t", "g", 0, 1)).await.is_err());
    assert_eq!(broker.send(Committed::new("t", "g", 0)).await??, 1);
    assert_eq!(waiting.await??.offset(), 1);
    Ok(())
}

#[actix::test]
async fn a_seek_that_panics_half_way_leaves_every_partition_running() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 2)).await?;
    let seen = Rc::default();
    let consumer = consumer(&broker, &seen).await?;
    for partition in 0..2 {
        broker.send(record(partition).partition(partition)).await??;
    }
    consumer.send(CaughtUp).await??;
    seen.take();

    arm(IN_SEEK, 1);
    assert!(ask(&broker, Seek::new("t", "g", Position::Earliest)).await.is_err());
    broker.send(record(2).partition(1)).await??;
    consumer.send(CaughtUp).await??;
    seen.borrow_mut().sort();
    assert_eq!(seen.take(), [0, 2], "only the first partition was moved");
    Ok(())
}

#[actix::test]
async fn a_panic_in_a_rebalance_leaves_each_partition_with_one_owner() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 6)).await?;
    let seen = Rc::default();
    let mut consumers = vec![consumer(&broker, &seen).await?];
    let crashes = [(IN_REBALANCE, 0), (IN_REBALANCE, 1), (IN_GRANT, 0), (IN_GRANT, 1)];
    for (point, passes) in crashes {
        arm(point, passes);
        // The join that meets the panic may fail.
        consumers.extend(consumer(&broker, &seen).await);
        for partition in 0..6 {
            broker.send(record(partition).partition(partition)).await??;
        }
        broker.send(CaughtUp).await??;
        seen.borrow_mut().sort();
        assert_eq!(seen.take(), [0, 1, 2, 3, 4, 5], "{point}, {passes}");
        for newer in consumers.drain(1..) {
            newer.send(Stop::within(Duration::from_secs(1))).await??;
        }
    }
    assert_eq!(restarts(&broker).await?, 4);
    Ok(())
}

#[actix::test]
async fn waiting_reads_and_publishes_still_time_out_after_a_panic() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 2).budget(250)).await?;
    broker.send(record(0).partition(0)).await??;
    let read = broker.send(Fetch::new("t", 0, 1, 1).wait(Duration::from_secs(5)));
    arm(IN_STORE, 0);
    assert!(ask(&broker, record(1).partition(1)).await.is_err());

    let publish = broker.send(record(2).partition(0));
    arm(IN_EFFECTS, 0);
    broker.send(Poll::new("t", "g", 0, 1)).await??;
    assert!(matches!(publish.await?, Err(Error::Full { .. })));
    assert!(read.await??.is_empty());
    assert_eq!(restarts(&broker).await?, 2);
    Ok(())
}

#[actix::test]
async fn a_panic_fails_only_the_publishes_that_share_its_append() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 4)).await?;
    for (has_keys, failed) in [(false, 50), (true, 1)] {
        let publish = |number: u32| {
            let publish = record(number).partition(number % 4);
            broker.send(if has_keys {
                publish.idempotency_key(number.to_string())
            } else {
                publish
            })
        };
        arm(IN_APPEND, 1);
        let outcomes = join_all(Vec::from_iter((0..200).map(publish))).await;
        let stored =
            Vec::from_iter((0..).zip(outcomes).filter_map(|it| Some((it.0, it.1.ok()?.ok()?))));
        assert_eq!(stored.len(), 200 - failed);
        for (sent, id) in stored {
            let held = broker.send(Fetch::new("t", id.partition(), id.offset(), 1)).await??;
            assert_eq!(Vec::from_iter(held.iter().map(|it| number(it.value()))), [sent]);
        }
    }
    Ok(())
}

/// The numbers of all that the topic holds, sorted.
async fn held(broker: &Addr<Broker>) -> Result<Vec<u32>, Error> {
    let mut numbers = Vec::new();
    for partition in 0..broker.send(DescribeTopic::new("t")).await??.partitions.len() as u32 {
        let records = broker.send(Fetch::new("t", partition, 0, 10_000)).await??;
        numbers.extend(records.iter().map(|it| number(it.value())));
    }
    numbers.sort();
    Ok(numbers)
}

#[actix::test]
async fn the_retry_of_an_append_that_panicked_is_stored() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 1)).await?;
    for (point, number) in [(IN_APPEND, 0), (IN_STORE, 1)] {
        let publish = || ask(&broker, record(number).idempotency_key(point));
        arm(point, 0);
        assert!(publish().await.is_err());
        assert_eq!(publish().await?, publish().await?);
    }
    assert_eq!(held(&broker).await?, [0, 1]);
    Ok(())
}

#[actix::test]
async fn the_retry_of_a_batch_that_a_panic_cut_short_stores_exactly_what_is_missing()
-> Result<(), Error> {
    // Each partition's part is several chunks.
    let once = |it: u32| NewRecord::new(format!("{it:0200}")).idempotency_key(it.to_string());
    let batch = PublishBatch::new("t", (0..5_000).map(once));
    for (point, passes) in [(IN_APPEND, 1), (IN_APPEND, 4), (IN_STORE, 1), (IN_STORE, 4)] {
        let broker = Broker::default().start();
        broker.send(CreateTopic::new("t", 2)).await??;
        arm(point, passes);
        assert!(ask(&broker, batch.clone()).await.is_err());
        ask(&broker, batch.clone()).await?;
        assert!(held(&broker).await?.into_iter().eq(0..5_000), "{point}, {passes}");
    }
    Ok(())
}

#[actix::test]
async fn a_repeat_shares_the_fate_of_a_first_that_is_on_its_way_to_another_thread()
-> Result<(), Error> {
    let (limits, counters, thread) =
        (Limits::default(), Arc::<Counters>::default(), Arbiter::new());
    let arbiter = thread.handle();
    let backend = Embedded::new(limits.clone(), counters.clone(), vec![thread]);
    let broker = Broker::new(Box::new(backend), limits, counters).start();
    broker.send(CreateTopic::new("t", 1)).await??;
    for (number, is_lost) in [(0, false), (1, true)] {
        let ((release, released), (say_busy, busy)) =
            (std::sync::mpsc::channel::<()>(), tokio::sync::oneshot::channel());
        arbiter.spawn_fn(move || {
            ARMED.set(is_lost.then_some((IN_STORE, 0)));
            let _ = say_busy.send(());
            let _ = released.recv();
        });
        busy.await.unwrap();
        let publish = || broker.send(record(number).idempotency_key(number.to_string()));
        let (first, repeat) = (publish(), publish());
        broker.send(DescribeTopic::new("t")).await??;
        drop(release);
        assert_eq!([first.await?.is_err(), repeat.await?.is_err()], [is_lost; 2]);
        publish().await??;
    }
    assert_eq!(held(&broker).await?, [0, 1]);
    Ok(())
}

#[cfg(feature = "kafka-server")]
#[actix::test]
async fn a_kafka_producers_batch_that_a_panic_lost_is_not_acknowledged_when_it_comes_again()
-> Result<(), Error> {
    use crate::backend::TopicRequest;
    use crate::model::chunk::Chunk;
    use crate::model::pending::{ClientBatch, PendingBatch, Sequence};

    let broker = broker(CreateTopic::new("t", 1)).await?;
    let send = |first: i32| {
        let sequence = Some(Sequence { producer: 7, epoch: 0, first });
        let records = Chunk::of_value(first.to_string().into(), None);
        let batch =
            PendingBatch::for_client(records, ClientBatch { sequence, ..Default::default() });
        Broker::client(&broker).ask_topic(&"t".into(), |reply| TopicRequest::Append(batch, reply))
    };
    arm(IN_STORE, 0);
    let outcomes = join_all([send(0), send(0), send(1), send(1)]).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [false, false, true, true]);
    assert!(matches!(send(0).await, Err(Error::Panicked { .. })));
    assert_eq!(held(&broker).await?, [1]);
    Ok(())
}

#[actix::test]
async fn outputs_that_a_panic_loses_after_their_commit_fail_the_brokers_wait() -> Result<(), Error>
{
    let broker = broker(CreateTopic::new("t", 1)).await?;
    ask(&broker, CreateTopic::new("out", 1)).await?;
    ask(&broker, record(0)).await?;
    arm(IN_STORE, 0);
    let copy = |input: Delivery| async move { Ok([Publish::new("out", input.value())]) };
    // The input is stored first, so the panic meets the output.
    Consumer::builder(&broker, "t", "g").start_transform(copy).await?;
    let error = ask(&broker, CaughtUp).await.unwrap_err();
    assert!(error.to_string().contains(r#"topic "out" were not stored"#), "{error}");
    Ok(())
}
