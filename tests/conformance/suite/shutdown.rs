//! What a `Shutdown` waits for, and what it says is left.

use std::future::ready;
use std::time::Duration;

use partix::{
    Backlog, Commit, Consumer, Delivery, DescribeBroker, Ending, Error, Nack, Pause, Producer,
    Publish, Shutdown, ShutdownReport, WhenEnded,
};

use super::{Fixture, ask, quickly, stop};
use crate::backend::unique;
use crate::common::{Gate, Journal, PATIENCE, in_time, text};

/// For a shutdown that will use up its time.
const SHORT: Duration = Duration::from_secs(4);

/// Each entry's group, committed offset and count.
fn summary(backlog: &[Backlog]) -> Vec<(&str, u64, u64)> {
    backlog.iter().map(|it| (it.group.as_str(), it.committed, it.records)).collect()
}

#[track_caller]
fn unfinished(result: &Result<ShutdownReport, Error>) -> Vec<(&str, u64, u64)> {
    match result {
        Err(Error::Unfinished { left, .. }) => summary(left),
        other => panic!("expected Unfinished, got {other:?}"),
    }
}

impl Fixture {
    async fn shut_down(&self) -> Result<ShutdownReport, Error> {
        ask(&self.broker, Shutdown::within(PATIENCE / 2)).await
    }

    /// Copies `from` to `to` through a producer that it never flushes, once `gate` is open.
    async fn relay(&self, from: &str, to: &str, gate: &Gate) -> Result<(), Error> {
        let (producer, gate) = (Producer::open(&self.broker, to).await?, gate.clone());
        let handler = move |delivery: Delivery| {
            let (producer, gate) = (producer.clone(), gate.clone());
            async move {
                gate.passed().await;
                Ok(producer.enqueue(delivery.value()).await?)
            }
        };
        in_time(Consumer::builder(&self.broker, from, unique("relay")).start(handler)).await?;
        Ok(())
    }
}

#[actix::test]
async fn it_drains_a_chain_of_consumers_and_unflushed_producers() -> Result<(), Error> {
    let (f, gate, arrived) = (Fixture::new(1).await?, Gate::default(), Journal::new());
    let (middle, last, journal) = (f.target().await?, f.target().await?, arrived.clone());
    let handler = move |delivery: Delivery| {
        journal.push(text(delivery.value()));
        ready(Ok(()))
    };
    // Started from the far end, so that each is asked before the one that feeds it.
    let sink = in_time(Consumer::builder(&f.broker, &last, &f.group).start(handler)).await?;
    f.relay(&middle, &last, &gate).await?;
    f.relay(&f.topic, &middle, &gate).await?;
    let producer = Producer::open(&f.broker, &f.topic).await?;
    let sent = Vec::from_iter((0..200).map(|number| number.to_string()));
    for value in &sent {
        producer.enqueue(value).await?;
    }

    let shutdown = f.broker.send(Shutdown::within(PATIENCE / 2));
    ask(&f.broker, DescribeBroker).await?;
    gate.open();
    assert_eq!(in_time(shutdown).await??.backlog, []);
    assert_eq!(arrived.entries(), sent);
    assert_eq!(ask(&sink, WhenEnded).await?, Ending::Stopped);
    Ok(())
}

#[actix::test]
async fn it_drains_a_consumer_that_feeds_itself() -> Result<(), Error> {
    let (f, seen) = (Fixture::new(1).await?, Journal::new());
    let (broker, topic, journal) = (f.broker.clone(), f.topic.clone(), seen.clone());
    let handler = move |delivery: Delivery| {
        let (broker, topic) = (broker.clone(), topic.clone());
        journal.push(delivery.offset());
        async move {
            if delivery.offset() < 19 {
                broker.send(Publish::new(topic, "again")).await??;
            }
            Ok(())
        }
    };
    in_time(f.consumer().start(handler)).await?;
    f.broker.do_send(Publish::new(&f.topic, "first"));

    f.shut_down().await?;
    assert_eq!(seen.entries(), Vec::from_iter(0..20));
    Ok(())
}

#[actix::test]
async fn it_waits_for_a_transform_and_for_the_reader_of_its_outputs() -> Result<(), Error> {
    let input = Fixture::new(1).await?;
    let (broker, topic) = (input.broker.clone(), input.target().await?);
    let output = Fixture { broker, topic, group: unique("group"), partitions: 1 };
    let ((_, seen), to) = (output.recorder().await?, output.topic.clone());
    let copy = move |_: Delivery| ready(Ok([Publish::new(&to, "copy")]));
    in_time(input.consumer().start_transform(copy)).await?;
    input.fill(0..30).await?;

    assert_eq!(input.shut_down().await?.backlog, []);
    assert_eq!(seen.entries().len(), 30);
    Ok(())
}

#[actix::test]
async fn it_reports_the_backlog_of_groups_that_have_no_consumer() -> Result<(), Error> {
    let (f, audit, done) = (Fixture::filled(1, 5).await?, unique("audit"), unique("done"));
    ask(&f.broker, Commit::new(&f.topic, &audit, 0, 2)).await?;
    ask(&f.broker, Commit::new(&f.topic, &done, 0, 5)).await?;
    assert_eq!(summary(&f.shut_down().await?.backlog), [(&*audit, 2, 3)]);
    Ok(())
}

#[actix::test]
async fn what_a_consumer_that_was_stopped_first_has_left_is_no_error() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    stop(&f.recorder().await?.0).await?;
    f.fill(0..4).await?;
    assert_eq!(summary(&f.shut_down().await?.backlog), [(&*f.group, 0, 4)]);
    Ok(())
}

#[actix::test]
async fn it_does_not_pass_over_the_backlog_of_a_paused_consumer() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    ask(&f.recorder().await?.0, Pause).await?;
    f.fill(0..3).await?;
    let result = ask(&f.broker, Shutdown::within(SHORT)).await;
    assert_eq!(unfinished(&result), [(&*f.group, 0, 3)]);
    Ok(())
}

#[actix::test]
async fn all_that_lies_behind_a_stalled_record_is_unfinished() -> Result<(), Error> {
    let (f, calls) = (Fixture::filled(1, 5).await?, Journal::new());
    let journal = calls.clone();
    let handler = move |delivery: Delivery| {
        journal.push(());
        ready(if delivery.offset() < 2 { Ok(()) } else { Err(Nack::unavailable("down")) })
    };
    in_time(f.consumer().retry(quickly(1)).start(handler)).await?;
    calls.until_len(3).await;
    let result = ask(&f.broker, Shutdown::within(SHORT)).await;
    assert_eq!(unfinished(&result), [(&*f.group, 2, 3)]);
    Ok(())
}

#[actix::test]
async fn records_that_are_not_due_in_time_fail_it_without_a_wait() -> Result<(), Error> {
    let f = Fixture::filled(1, 3).await?;
    in_time(f.consumer().delay(100 * PATIENCE).start(|_: Delivery| ready(Ok(())))).await?;
    let result = ask(&f.broker, Shutdown::within(10 * PATIENCE)).await;
    assert_eq!(unfinished(&result), [(&*f.group, 0, 3)]);
    Ok(())
}
