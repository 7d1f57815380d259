//! Requests that come right behind a publish that nobody waited for.

use std::future::ready;

use partix::{
    CaughtUp, Consumer, DeleteGroup, DeleteTopic, Delivery, Error, OutOfRange, Publish,
    RegisterGroup, Stop, WhenEnded,
};

use crate::common::in_time;
use crate::fixture::*;

/// A full topic, all of it committed, so that the next publish evicts.
async fn evicting() -> Fixture {
    let f = Fixture::new(holding(10, 1)).await;
    f.fill(0, 0..10).await;
    f.commit("a", 0, 10).await;
    f
}

#[actix::test]
async fn a_group_that_starts_during_an_eviction_starts_at_a_held_record() -> Result<(), Error> {
    let f = evicting().await;
    f.broker.do_send(Publish::new(TOPIC, value(10)));
    f.broker.send(RegisterGroup::new(TOPIC, "b")).await??;
    assert_eq!((f.committed("b", 0).await, f.held(0).await), (1, 1..11));
    Ok(())
}

#[actix::test]
async fn no_new_consumer_under_a_busy_producer_misses_a_record() -> Result<(), Error> {
    let f = evicting().await;
    Member::prompt(f.consumer("a")).await;
    for round in 0..50 {
        (0..3).for_each(|_| f.broker.do_send(Publish::new(TOPIC, value(round))));
        let new = Member::prompt(f.consumer("new").out_of_range(OutOfRange::Fail)).await;
        in_time(new.consumer.send(CaughtUp)).await??;
        let (seen, end) = (new.offsets(0), f.held(0).await.end);
        assert!(seen.len() >= 10 && seen.iter().copied().eq(seen[0]..end), "{seen:?}");
        new.consumer.send(Stop::within(SECOND)).await??;
        f.broker.send(DeleteGroup::new(TOPIC, "new")).await??;
    }
    Ok(())
}

#[actix::test]
async fn a_consumer_has_caught_up_only_with_the_publish_that_had_to_evict() -> Result<(), Error> {
    let f = evicting().await;
    let consumer =
        Consumer::builder(&f.broker, TOPIC, "a").start(|_: Delivery| ready(Ok(()))).await?;
    f.broker.do_send(Publish::new(TOPIC, value(10)));
    consumer.send(CaughtUp).await??;
    assert_eq!(f.committed("a", 0).await, 11);
    Ok(())
}

#[actix::test]
async fn a_consumer_that_starts_while_its_topic_is_replaced_ends_with_the_reason()
-> Result<(), Error> {
    let f = Fixture::with_partitions(1).await;
    let start = f.consumer("g").start(|_: Delivery| ready(Ok(())));
    let replace = async {
        f.broker.do_send(DeleteTopic::new(TOPIC));
        f.broker.do_send(holding(10, 1));
    };
    let ending = in_time(futures::join!(start, replace).0?.send(WhenEnded)).await?;
    assert!(matches!(ending, Err(Error::UnknownTopic { .. })), "{ending:?}");
    Ok(())
}
