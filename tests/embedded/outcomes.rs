//! What `WhenCommitted` says of records that an embedded topic let go of.

use std::future::ready;

use partix::NotHandled::{DeadLetter, Evicted};
use partix::{CaughtUp, ConsumerBuilder, CreateTopic, Delivery, Error, Nack, OutOfRange, Stop};
use tokio::time::sleep;

use crate::common::forms::{Form, test_both_forms};
use crate::common::in_time;
use crate::common::outcome::Asker;
use crate::fixture::{Fixture, SECOND, TOPIC, holding};

test_both_forms! {
    records_that_expired_unread_are_told_from_those_that_expired_after_their_turn,
    records_that_a_feed_dropped_unread_are_evicted,
    records_that_the_group_passed_over_after_an_eviction_are_not_ok,
    a_record_whose_letter_has_expired_is_still_unhandled,
}

/// Runs a member, which rejects offset 1, until it has caught up.
async fn work_off(it: &Fixture, form: Form, builder: ConsumerBuilder) -> Result<(), Error> {
    it.broker.send(CreateTopic::new("out", 1)).await??;
    let handler = |delivery: Delivery| {
        ready(if delivery.offset() == 1 { Err(Nack::reject("no")) } else { Ok(()) })
    };
    let consumer = form.start(builder, "out", handler).await?;
    in_time(consumer.send(CaughtUp)).await??;
    consumer.send(Stop::within(SECOND)).await?
}

async fn records_that_expired_unread_are_told_from_those_that_expired_after_their_turn(
    form: Form,
) -> Result<(), Error> {
    let it = Fixture::new(CreateTopic::new(TOPIC, 1).max_age(10 * SECOND)).await;
    let asker = Asker::new(&it.broker, TOPIC, "g");
    it.fill(0, 0..2).await;
    work_off(&it, form, it.consumer("g")).await?;
    it.fill(0, 2..4).await;
    sleep(20 * SECOND).await;
    assert_eq!(it.held(0).await, 4..4);

    let expected = [Ok(()), Err(DeadLetter), Err(Evicted), Err(Evicted), Ok(()), Ok(())];
    work_off(&it, form, it.consumer("g")).await?;
    assert_eq!(asker.outcomes(0..4).await, expected[..4]);
    // A gap is forgotten once a delivery has told it. The outcomes are not.
    for offset in 4..6 {
        it.publish(0, offset).await?;
        work_off(&it, form, it.consumer("g")).await?;
    }
    assert_eq!(asker.outcomes(0..6).await, expected);
    Ok(())
}

async fn records_that_a_feed_dropped_unread_are_evicted(form: Form) -> Result<(), Error> {
    for is_registered in [true, false] {
        let it = Fixture::new(holding(2, 1).drop_oldest()).await;
        if is_registered {
            it.register("g").await;
        }
        for number in 0..4 {
            it.publish(0, number).await?;
        }
        work_off(&it, form, it.consumer("g")).await?;
        let outcomes = Asker::new(&it.broker, TOPIC, "g").outcomes(0..4).await;
        if is_registered {
            assert_eq!(outcomes[..2], [Err(Evicted); 2]);
        }
        // For a group that came later, "evicted" and "skipped" are both true.
        assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [false, false, true, true]);
        tokio::time::resume();
    }
    Ok(())
}

async fn records_that_the_group_passed_over_after_an_eviction_are_not_ok(
    form: Form,
) -> Result<(), Error> {
    let it = Fixture::new(holding(2, 1).drop_oldest()).await;
    it.publish(0, 0).await?;
    work_off(&it, form, it.consumer("g")).await?;
    for number in 1..5 {
        it.publish(0, number).await?;
    }
    work_off(&it, form, it.consumer("g").out_of_range(OutOfRange::Latest)).await?;
    let outcomes = Asker::new(&it.broker, TOPIC, "g").outcomes(0..5).await;
    assert_eq!(outcomes[..3], [Ok(()), Err(Evicted), Err(Evicted)]);
    assert!(outcomes[3..].iter().all(Result::is_err), "{outcomes:?}");
    Ok(())
}

async fn a_record_whose_letter_has_expired_is_still_unhandled(form: Form) -> Result<(), Error> {
    let it = Fixture::with_partitions(1).await;
    it.broker.send(CreateTopic::new("failed", 1).max_age(10 * SECOND)).await??;
    it.fill(0, 0..3).await;
    work_off(&it, form, it.consumer("g").dead_letter_topic("failed")).await?;
    sleep(20 * SECOND).await;
    let outcomes = Asker::new(&it.broker, TOPIC, "g").outcomes(0..3).await;
    assert_eq!(outcomes, [Ok(()), Err(DeadLetter), Ok(())]);
    Ok(())
}
