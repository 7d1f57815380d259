//! What the broker replies when work is left that nobody is doing.

use std::future::ready;

use actix::Addr;
use partix::{
    CaughtUp, Consumer, DeleteGroup, Delivery, Error, Fault, InjectFault, Nack, Position, Producer,
    Retry, Seek, Shutdown, WhenEnded,
};

use super::{Fixture, ask, stop};
use crate::common::{Gate, Journal, PATIENCE, in_time};

/// A consumer has ended at the first of three records.
async fn failed() -> Result<(Fixture, Error), Error> {
    let f = Fixture::filled(1, 3).await?;
    let refuse = |_: Delivery| ready(Err(Nack::reject("no")));
    let consumer: Addr<Consumer> =
        in_time(f.consumer().retry(Retry::attempts(1).then_stop()).start(refuse)).await?;
    let error = ask(&consumer, WhenEnded).await.unwrap_err();
    assert!(matches!(error, Error::Handler { offset: 0, .. }), "{error}");
    Ok((f, error))
}

#[actix::test]
async fn a_consumer_that_has_failed_fails_the_brokers_waits() -> Result<(), Error> {
    let (f, error) = failed().await?;
    assert_eq!(ask(&f.broker, CaughtUp).await, Err(error.clone()));
    assert_eq!(ask(&f.broker, CaughtUp).await, Err(error.clone()));
    assert_eq!(ask(&f.broker, Shutdown::within(PATIENCE / 2)).await, Err(error));
    Ok(())
}

#[actix::test]
async fn a_failure_is_over_once_another_member_has_taken_over() -> Result<(), Error> {
    let (f, _) = failed().await?;
    let (successor, seen) = f.recorder().await?;
    ask(&f.broker, CaughtUp).await?;
    assert_eq!(seen.entries().len(), 3);
    stop(&successor).await?;
    f.fill(3..4).await?;
    ask(&f.broker, Shutdown::within(PATIENCE / 2)).await.map(drop)
}

#[actix::test]
async fn a_failure_is_over_once_its_work_is_given_up() -> Result<(), Error> {
    let (f, _) = failed().await?;
    ask(&f.broker, Seek::new(&f.topic, &f.group, Position::Latest)).await?;
    ask(&f.broker, CaughtUp).await?;
    f.fill(3..4).await?;
    assert!(ask(&f.broker, CaughtUp).await.is_err());
    ask(&f.broker, DeleteGroup::new(&f.topic, &f.group)).await?;
    ask(&f.broker, CaughtUp).await
}

#[actix::test]
async fn every_flush_over_a_lost_record_fails_and_so_does_a_shutdown_with_none() -> Result<(), Error>
{
    let f = Fixture::new(1).await?;
    let producer = Producer::open(&f.broker, &f.topic).await?;
    ask(&f.broker, InjectFault::publishes(&f.topic, Fault::Fail)).await?;
    producer.enqueue("a").await?;
    assert!(producer.flush().await.is_err() && producer.flush().await.is_err());
    producer.enqueue("a").await?;
    producer.flush().await?;

    ask(&f.broker, InjectFault::publishes(&f.topic, Fault::Fail)).await?;
    producer.enqueue("b").await?;
    drop(producer);
    assert_eq!(in_time(f.ends()).await?, [1]);
    let error = ask(&f.broker, Shutdown::within(PATIENCE / 2)).await.unwrap_err();
    assert!(error.to_string().contains(&f.topic), "{error}");
    Ok(())
}

#[actix::test]
async fn a_static_member_that_has_ended_takes_nothing_over() -> Result<(), Error> {
    let f = Fixture::new(2).await?;
    let mut members = Vec::new();
    for id in ["a", "b"] {
        let builder = f.consumer().static_member(id).retry(Retry::attempts(1).then_stop());
        members.push(in_time(builder.start(|_: Delivery| ready(Err(Nack::reject("no"))))).await?);
    }
    ask(&f.broker, CaughtUp).await?;
    f.fill(0..1).await?;
    for member in &members {
        ask(member, WhenEnded).await.unwrap_err();
    }
    assert!(matches!(ask(&f.broker, CaughtUp).await, Err(Error::Handler { .. })));
    Ok(())
}

#[actix::test]
async fn a_consumer_that_fails_during_a_shutdown_fails_that() -> Result<(), Error> {
    let (f, calls, gate) = (Fixture::filled(1, 1).await?, Journal::new(), Gate::default());
    let (journal, held) = (calls.clone(), gate.clone());
    let refuse = move |_: Delivery| {
        let held = held.clone();
        journal.push(());
        async move {
            held.passed().await;
            Err(Nack::reject("no"))
        }
    };
    in_time(f.consumer().retry(Retry::attempts(1).then_stop()).start(refuse)).await?;
    calls.until_len(1).await;
    let shutdown = f.broker.send(Shutdown::within(PATIENCE / 2));
    ask(&f.broker, partix::DescribeBroker).await?;
    gate.open();
    assert!(matches!(in_time(shutdown).await?, Err(Error::Handler { .. })));
    Ok(())
}
