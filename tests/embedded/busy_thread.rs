//! Shutting down while handlers, or the app, hold the thread. These use the real clock, since only
//! it moves while the thread is held, but they count calls and assert no time.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::Actor;
use partix::{Broker, Consumer, CreateTopic, Delivery, Error, PublishBatch, Shutdown};

use crate::common::{Gate, in_time};

fn compute(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {}
}

#[actix::test]
async fn busy_partitions_do_not_each_get_a_call_before_a_shutdown_is_seen() -> Result<(), Error> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 100)).await??;
    broker.send(PublishBatch::new("t", (0..10_000).map(|_| "x"))).await??;
    let (calls, is_busy) = (Rc::new(Cell::new(0)), Gate::default());
    let (counted, gate) = (calls.clone(), is_busy.clone());
    let handler = move |_: Delivery| {
        compute(Duration::from_millis(5));
        counted.update(|calls| calls + 1);
        gate.open();
        ready(Ok(()))
    };
    Consumer::builder(&broker, "t", "g").start(handler).await?;
    in_time(is_busy.passed()).await;

    let result = broker.send(Shutdown::within(Duration::from_millis(100))).await?;
    assert!(matches!(result, Err(Error::Unfinished { .. })), "{result:?}");
    // No more fit in the 100 ms and the 300 ms that it may overrun.
    assert!(calls.get() <= 80, "{} calls", calls.get());
    Ok(())
}

#[actix::test]
async fn a_thread_that_is_held_past_the_deadline_reports_no_loss_where_there_is_none()
-> Result<(), Error> {
    let broker = Broker::default().start();
    for nth in 0..200 {
        broker.send(CreateTopic::new(format!("t{nth}"), 1)).await??;
    }
    let shutdown = broker.send(Shutdown::within(Duration::from_millis(10)));
    // The broker takes the message, and has begun, when the thread is taken from it.
    actix::spawn(async {
        actix::spawn(async { compute(Duration::from_millis(250)) });
    });
    assert!(shutdown.await??.backlog.is_empty());
    Ok(())
}
