//! A redrive goes to the member that has the partition next.

use std::future::pending;

use actix::Addr;
use partix::{CaughtUp, Consumer, Delivery, DescribeBroker, Error, Nack, Redrive, Stop};

use crate::common::Journal;
use crate::fixture::*;

/// One dead letter, an old member that hangs on the next record, and a new member's calls.
async fn two_members() -> Result<(Fixture, Addr<Consumer>, Journal<u64>), Error> {
    let f = Fixture::filled(1).await;
    let handler = |delivery: Delivery| async move {
        if delivery.offset() == 0 { Err(Nack::reject("no")) } else { pending().await }
    };
    let old = f.consumer().start(handler).await?;
    ask(&old, CaughtUp).await?;
    f.fill(0, 1..2).await;
    let (_, calls) = judge(f.consumer(), |_| Ok(())).await;
    Ok((f, old, calls))
}

#[actix::test]
async fn once_the_old_member_has_stopped_the_new_one_redrives() -> Result<(), Error> {
    let (f, old, calls) = two_members().await?;
    old.do_send(Stop::within(10 * SECOND));
    assert_eq!(ask(&f.broker, Redrive::new(TOPIC, GROUP)).await.unwrap().handled, 1);
    assert_eq!(calls.entries(), [1, 0]);
    Ok(())
}

#[actix::test]
async fn a_redrive_outlives_a_member_that_is_stopped_right_after_it_begins() -> Result<(), Error> {
    let (f, old, calls) = two_members().await?;
    // As a task it is woken in turn with the actors, so the stop comes right behind the redrive.
    let race = actix::spawn(async move {
        let redriven = f.broker.send(Redrive::new(TOPIC, GROUP));
        ask(&f.broker, DescribeBroker).await?;
        old.do_send(Stop::within(10 * SECOND));
        redriven.await?
    });
    assert_eq!(race.await.unwrap().unwrap().handled, 1);
    assert_eq!(calls.entries(), [1, 0]);
    Ok(())
}
