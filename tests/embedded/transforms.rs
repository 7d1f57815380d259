//! Transforms and an embedded topic's budget.

use std::future::ready;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Commit, Committed, Consumer, CreateTopic, DeadLetter, Delivery,
    DescribeConsumer, DescribeTopic, Error, Fetch, Limits, Nack, Publish, PublishBatch, Redrive,
    RegisterGroup, Stop,
};

use crate::common::{Gate, Journal, in_time};

async fn start(inputs: usize, target_budget: usize) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("in", 1)).await??;
    broker.send(CreateTopic::new("roomy", 1)).await??;
    broker.send(CreateTopic::new("out", 1).budget(target_budget)).await??;
    broker.send(PublishBatch::new("in", vec![[0; 84]; inputs])).await??;
    Ok(broker)
}

async fn end(broker: &Addr<Broker>, topic: &str) -> Result<u64, Error> {
    Ok(broker.send(DescribeTopic::new(topic)).await??.partitions[0].end)
}

#[actix::test]
async fn a_full_target_takes_what_fits_stalls_the_rest_and_no_other_target_runs_ahead()
-> Result<(), Error> {
    let broker = start(1_000, 1_050).await?;
    let copy = |delivery: Delivery| {
        ready(Ok(["roomy", "out"].map(|topic| Publish::new(topic, delivery.value()))))
    };
    let consumer = Consumer::builder(&broker, "in", "g").start_transform(copy).await?;
    tokio::time::sleep(Duration::from_secs(30)).await;
    let committed = broker.send(Committed::new("in", "g", 0)).await??;
    assert_eq!([committed, end(&broker, "out").await?, end(&broker, "roomy").await?], [10; 3]);
    let info = consumer.send(DescribeConsumer).await??;
    assert_eq!((info.partitions[0].committed, info.partitions[0].lag), (10, 990));
    assert!(info.is_stalled && info.last_error.unwrap().contains("\"out\" has filled"));

    Consumer::builder(&broker, "out", "reader").start(|_: Delivery| ready(Ok(()))).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!([end(&broker, "out").await?, end(&broker, "roomy").await?], [1_000; 2]);
    assert_eq!(consumer.send(DescribeConsumer).await??.dead_letters, 0);
    Ok(())
}

#[actix::test]
async fn outputs_that_wait_behind_a_slow_record_close_the_window() -> Result<(), Error> {
    let (broker, calls, gate) = (start(100, 1 << 30).await?, Journal::new(), Gate::default());
    let (journal, held) = (calls.clone(), gate.clone());
    let transform = move |delivery: Delivery| {
        journal.push(());
        let held = held.clone();
        async move {
            if delivery.offset() == 0 {
                held.passed().await;
            }
            Ok([Publish::new("out", vec![0; 1 << 20])])
        }
    };
    let consumer =
        Consumer::builder(&broker, "in", "g").concurrency(2).start_transform(transform).await?;
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(calls.entries().len(), 9);
    gate.open();
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(end(&broker, "out").await?, 100);
    Ok(())
}

#[actix::test]
async fn a_transforms_dead_letter_is_cut_to_fit_too() -> Result<(), Error> {
    let broker = start(0, 3_000).await?;
    broker.send(Publish::new("in", vec![0; 10_000])).await??;
    let reject = |_: Delivery| ready(Err::<[Publish; 0], _>(Nack::reject("no")));
    let consumer = Consumer::builder(&broker, "in", "g")
        .dead_letter_topic("out")
        .start_transform(reject)
        .await?;
    in_time(consumer.send(CaughtUp)).await??;
    let letters = broker.send(Fetch::new("out", 0, 0, 10)).await??;
    assert_eq!(
        Vec::from_iter(letters.iter().filter_map(DeadLetter::of).map(|it| it.is_cut)),
        [true]
    );
    Ok(())
}

#[actix::test]
async fn a_call_that_fails_between_two_outputs_stores_neither() -> Result<(), Error> {
    let broker = start(3, 1 << 20).await?;
    let transform = |delivery: Delivery| {
        let (offset, attempt) = (delivery.offset(), delivery.attempt());
        let output = move |nth| match (offset, attempt, nth) {
            (0, 1, 1) => panic!("between two outputs"),
            (1, _, 1) => Publish::new("out", vec![0; 2 << 20]),
            _ => Publish::new("out", format!("{offset}.{nth}")),
        };
        ready(Ok((0..2).map(output)))
    };
    let consumer = Consumer::builder(&broker, "in", "g").start_transform(transform).await?;
    in_time(consumer.send(CaughtUp)).await??;
    let stored = broker.send(Fetch::new("out", 0, 0, 10)).await??;
    let values = Vec::from_iter(stored.iter().map(|it| it.value()));
    assert_eq!(values, [b"0.0", b"0.1", b"2.0", b"2.1"]);
    assert_eq!(consumer.send(DescribeConsumer).await??.dead_letters, 1);
    Ok(())
}

#[actix::test]
async fn records_that_go_through_again_after_a_refusal_are_counted_once() -> Result<(), Error> {
    let broker = start(100, 1 << 20).await?;
    let transform = |input: Delivery| {
        ready(match input.offset() % 10 {
            3 => Ok([Publish::new("out", "x").partition(9)]),
            7 => Err(Nack::reject("no")),
            _ => Ok([Publish::new("out", "x")]),
        })
    };
    let builder = Consumer::builder(&broker, "in", "g").concurrency(4);
    let consumer = builder.start_transform(transform).await?;
    in_time(broker.send(CaughtUp)).await??;
    let info = consumer.send(DescribeConsumer).await??;
    assert_eq!((info.handled, info.dead_letters), (80, 20));
    Ok(())
}

#[actix::test]
async fn a_commit_with_more_idempotency_keys_than_are_remembered_is_split() -> Result<(), Error> {
    tokio::time::pause();
    let limits = Limits::default().idempotency_keys(100).idempotency_window(Duration::from_secs(1));
    let broker = Broker::builder().limits(limits).start()?;
    broker.send(CreateTopic::new("in", 1)).await??;
    broker.send(CreateTopic::new("out", 1)).await??;
    broker.send(PublishBatch::new("in", vec!["x"; 300])).await??;
    let output = |input: Delivery| Publish::new("out", "y").idempotency_key(input.id().to_string());
    Consumer::builder(&broker, "in", "g")
        .start_transform(move |it| ready(Ok([output(it)])))
        .await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(end(&broker, "out").await?, 300);
    Ok(())
}

#[actix::test]
async fn a_redrive_that_ended_while_its_outputs_waited_for_room_stores_none() -> Result<(), Error> {
    let (broker, moment) = (start(1, 1_000).await?, Duration::from_millis(50));
    broker.send(RegisterGroup::new("out", "reader")).await??;
    broker.send(Publish::new("out", vec![0; 980])).await??;
    let pay = |delivery: Delivery| {
        ready(if delivery.is_redriven() {
            Ok([Publish::new("out", "pay")])
        } else {
            Err(Nack::reject("later"))
        })
    };
    let first = Consumer::builder(&broker, "in", "g").start_transform(pay).await?;
    first.send(CaughtUp).await??;
    let cut_short = actix::spawn(broker.send(Redrive::new("in", "g")));
    tokio::time::sleep(moment).await;
    let _ = first.send(Stop::within(moment)).await?;
    assert!(cut_short.await.unwrap()?.is_err());

    Consumer::builder(&broker, "in", "g").start_transform(pay).await?;
    let again = actix::spawn(broker.send(Redrive::new("in", "g")));
    tokio::time::sleep(moment).await;
    broker.send(Commit::new("out", "reader", 0, 1)).await??;
    assert_eq!((again.await.unwrap()??.handled, end(&broker, "out").await?), (1, 2));
    Ok(())
}
