//! What the broker's `CaughtUp` waits for, and what it does not.

use std::time::Duration;

use partix::{CaughtUp, Consumer, CreateTopic, Delivery, Error, Lag, Nack, Publish};
use tokio::time::{sleep, timeout};

use crate::common::Journal;
use crate::fixture::*;

const CALL: Duration = Duration::from_millis(4);

/// Handles each record of `from` slowly, and publishes what `next` makes of its number to `to`.
async fn stage(
    f: &Fixture,
    (from, to): (&'static str, &'static str),
    next: fn(u64) -> Option<u64>,
) -> Result<Journal<u64>, Error> {
    f.broker.send(CreateTopic::new(from, 1)).await??;
    let (seen, broker) = (Journal::new(), f.broker.clone());
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        let (journal, broker) = (journal.clone(), broker.clone());
        async move {
            let number = crate::common::text(delivery.value()).parse()?;
            sleep(CALL).await;
            if let Some(next) = next(number) {
                broker.send(Publish::new(to, next.to_string())).await??;
            }
            journal.push(number);
            Ok(())
        }
    };
    Consumer::builder(&f.broker, from, "g").start(handler).await?;
    Ok(seen)
}

fn publish_steadily(f: &Fixture) {
    let broker = f.broker.clone();
    actix::spawn(async move {
        loop {
            broker.do_send(Publish::new(TOPIC, "99"));
            sleep(CALL).await;
        }
    });
}

#[actix::test]
async fn it_waits_for_what_existed_and_what_follows_from_it_while_others_go_on_publishing()
-> Result<(), Error> {
    let f = Fixture::with_partitions(1).await;
    stage(&f, (TOPIC, "second"), Some).await?;
    stage(&f, ("second", "third"), Some).await?;
    let last = stage(&f, ("third", ""), |_| None).await?;
    (0..20).for_each(|number| f.broker.do_send(Publish::new(TOPIC, number.to_string())));
    publish_steadily(&f);

    timeout(2 * SECOND, f.broker.send(CaughtUp)).await.expect("it waits for later publishes")??;
    assert_eq!(last.entries()[..20], Vec::from_iter(0..20));
    assert!(f.broker.send(Lag::new(TOPIC, "g")).await?? > 0, "the publishing was not steady");
    Ok(())
}

#[actix::test]
async fn it_follows_a_handler_that_feeds_itself_to_the_end() -> Result<(), Error> {
    let f = Fixture::with_partitions(1).await;
    let seen = stage(&f, (TOPIC, TOPIC), |left| left.checked_sub(1)).await?;
    f.broker.do_send(Publish::new(TOPIC, "50"));
    f.broker.send(CaughtUp).await??;
    assert_eq!(seen.entries(), Vec::from_iter((0..=50).rev()));
    Ok(())
}

#[actix::test]
async fn a_loop_that_has_ended_does_not_keep_it_waiting_for_other_publishers() -> Result<(), Error>
{
    let f = Fixture::with_partitions(1).await;
    stage(&f, (TOPIC, ""), |_| None).await?;
    let seen = stage(&f, ("loop", "loop"), |left| left.checked_sub(1)).await?;
    (0..5).for_each(|_| f.broker.do_send(Publish::new(TOPIC, "99")));
    f.broker.do_send(Publish::new("loop", "20"));
    publish_steadily(&f);
    timeout(2 * SECOND, f.broker.send(CaughtUp)).await.expect("it waits for later publishes")??;
    assert_eq!(seen.entries().len(), 21);
    Ok(())
}

#[actix::test]
async fn it_follows_a_loop_through_a_dead_letter_topic() -> Result<(), Error> {
    let f = Fixture::with_partitions(1).await;
    let seen = stage(&f, ("retry", TOPIC), |left| left.checked_sub(1)).await?;
    let reject = |_: Delivery| async { Err(Nack::reject("later")) };
    f.consumer("g").dead_letter_topic("retry").start(reject).await?;
    f.broker.do_send(Publish::new(TOPIC, "9"));
    f.broker.send(CaughtUp).await??;
    assert_eq!(seen.entries().len(), 10);
    Ok(())
}
