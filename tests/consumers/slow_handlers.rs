//! Time that a delivery spends waiting, or working within its timeout, is no failure.

use std::cell::Cell;
use std::rc::Rc;

use actix::prelude::*;
use partix::{CaughtUp, CreateTopic, Delivery, Error, Nack};
use tokio::time::sleep;

use crate::common::Journal;
use crate::fixture::*;

struct OneAtATime;

impl Actor for OneAtATime {
    type Context = Context<Self>;
}

impl Handler<Delivery> for OneAtATime {
    type Result = AtomicResponse<Self, Result<(), Nack>>;

    fn handle(&mut self, _: Delivery, _: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(sleep(SECOND).into_actor(self).map(|(), _, _| Ok(()))))
    }
}

#[actix::test]
async fn an_actor_that_serves_forty_partitions_in_turn_is_built_once() -> Result<(), Error> {
    let f = Fixture::new(CreateTopic::new(TOPIC, 40)).await;
    for partition in 0..40 {
        f.fill(partition, 0..10).await;
    }
    let built = Rc::new(Cell::new(0));
    let count = built.clone();
    let factory = move || {
        count.update(|count| count + 1);
        OneAtATime
    };
    let consumer = f.consumer().start_actor(factory).await?;
    ask(&consumer, CaughtUp).await?;

    let info = describe(&consumer).await;
    assert_eq!((built.get(), info.handled, info.calls, info.retries), (1, 400, 400, 0));
    Ok(())
}

#[actix::test]
async fn a_call_within_a_long_timeout_outlasts_a_rebalance() -> Result<(), Error> {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    for partition in 0..2 {
        f.fill(partition, 0..1).await;
    }
    let calls = Journal::new();
    for _ in 0..2 {
        let journal = calls.clone();
        let handler = move |delivery: Delivery| {
            journal.push(delivery.partition());
            async {
                sleep(MINUTE).await;
                Ok(())
            }
        };
        f.consumer().timeout(5 * MINUTE).start(handler).await?;
        settle().await;
    }
    ask(&f.broker, CaughtUp).await?;
    assert_eq!(calls.entries(), [0, 1]);
    Ok(())
}
