//! An actor as the handler: who is blamed when it dies, and its rebuilding.

use std::future::pending;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AtomicResponse, Context, Handler, WrapFuture,
};
use partix::{CaughtUp, Consumer, ConsumerBuilder, Delivery, Nack, Retry};
use tokio::time::sleep;

use crate::common::Journal;
use crate::fixture::*;

#[derive(Clone, Copy)]
enum Act {
    Ack,
    Panic,
    Hang,
    FailAndStop,
    TakeAMinute,
}

type Script = fn(&Delivery) -> Act;

/// Takes one delivery at a time, as most actors do, and notes those that it finishes.
struct Scripted(Script, Journal<u64>);

impl Actor for Scripted {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Scripted {
    type Result = AtomicResponse<Self, Result<(), Nack>>;

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) -> Self::Result {
        let (act, finished) = (self.0(&delivery), self.1.clone());
        let work = async move {
            match act {
                Act::Ack => {}
                Act::Panic => panic!("on purpose"),
                Act::Hang => pending().await,
                Act::FailAndStop => return Err(Nack::retry("start afresh")),
                Act::TakeAMinute => sleep(MINUTE).await,
            }
            finished.push(delivery.offset());
            Ok(())
        };
        AtomicResponse::new(Box::pin(work.into_actor(self).map(|result, _, ctx| {
            if result.is_err() {
                ctx.stop();
            }
            result
        })))
    }
}

/// Runs until it has caught up, and returns the offsets that the actors finished, sorted.
async fn run(builder: ConsumerBuilder, script: Script) -> (Addr<Consumer>, Vec<u64>) {
    let finished = Journal::new();
    let journal = finished.clone();
    let consumer = builder.start_actor(move || Scripted(script, journal.clone())).await.unwrap();
    ask(&consumer, CaughtUp).await.unwrap();
    sleep(2 * MINUTE).await;
    let mut finished = finished.entries();
    finished.sort();
    (consumer, finished)
}

fn only(offset: u64, act: Act, delivery: &Delivery) -> Act {
    if delivery.offset() == offset { act } else { Act::Ack }
}

#[actix::test]
async fn an_actor_that_panics_is_rebuilt_and_its_record_spends_its_attempts() {
    let f = Fixture::filled(3).await;
    let (consumer, finished) = run(f.consumer(), |it| only(1, Act::Panic, it)).await;
    assert_eq!((finished, f.dead().await), (vec![0, 2], vec![1]));
    let info = describe(&consumer).await;
    assert_eq!((info.retries, info.last_error.unwrap().as_str()), (4, "the handler actor died"));
}

#[actix::test]
async fn a_panic_is_not_blamed_on_the_other_deliveries_in_the_mailbox() {
    let f = Fixture::filled(6).await;
    let builder = f.consumer().concurrency(6).retry(Retry::attempts(1));
    let (_, finished) = run(builder, |it| only(1, Act::Panic, it)).await;
    assert_eq!((finished, f.dead().await), (vec![0, 2, 3, 4, 5], vec![1]));
}

#[actix::test]
async fn a_stop_after_one_reply_is_not_blamed_on_the_next_delivery() {
    let f = Fixture::filled(2).await;
    let builder = f.consumer().concurrency(2).retry(Retry::attempts(1));
    let (_, finished) = run(builder, |it| only(0, Act::FailAndStop, it)).await;
    assert_eq!((finished, f.dead().await), (vec![1], vec![0]));
}

#[actix::test]
async fn a_hang_is_not_blamed_on_the_other_deliveries_in_the_mailbox() {
    let f = Fixture::filled(4).await;
    let builder = f.consumer().concurrency(4).retry(Retry::attempts(1));
    let (_, finished) = run(builder, |it| only(1, Act::Hang, it)).await;
    assert_eq!((finished, f.dead().await), (vec![0, 2, 3], vec![1]));
}

#[actix::test]
async fn an_actor_that_times_out_is_killed_so_that_it_cannot_finish_late() {
    let f = Fixture::filled(2).await;
    let script = |it: &Delivery| if it.attempt() == 1 { Act::TakeAMinute } else { Act::Ack };
    let (_, finished) = run(f.consumer(), script).await;
    assert_eq!((finished, f.dead().await), (vec![0, 1], vec![]));
}

#[actix::test]
async fn a_factory_that_panics_is_called_again() {
    let (f, finished, mut builds) = (Fixture::filled(1).await, Journal::new(), 0);
    let journal = finished.clone();
    let start = f.consumer().start_actor(move || {
        builds += 1;
        assert!(builds > 1, "on purpose");
        Scripted(|_| Act::Ack, journal.clone())
    });
    ask(&start.await.unwrap(), CaughtUp).await.unwrap();
    assert_eq!(finished.entries(), [0]);
}

/// Answers from a task apart from the actor, and ticks for as long as it lives.
struct Ticking(Journal<String>);

impl Actor for Ticking {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        actix::AsyncContext::run_interval(ctx, MINUTE, |_, _| {});
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.0.push("stopped".into());
    }
}

impl Handler<Delivery> for Ticking {
    type Result = actix::ResponseFuture<Result<(), Nack>>;

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) -> Self::Result {
        let events = self.0.clone();
        Box::pin(async move {
            if (delivery.offset(), delivery.attempt()) == (0, 1) {
                sleep(MINUTE).await;
            }
            events.push(format!("{} at attempt {}", delivery.offset(), delivery.attempt()));
            Ok(())
        })
    }
}

#[actix::test]
async fn an_actor_and_its_response_futures_end_at_a_timeout_and_with_the_consumer() {
    let (f, events) = (Fixture::filled(2).await, Journal::new());
    let journal = events.clone();
    let consumer = f.consumer().start_actor(move || Ticking(journal.clone())).await.unwrap();
    ask(&consumer, CaughtUp).await.unwrap();
    sleep(2 * MINUTE).await;
    ask(&consumer, partix::Stop::within(MINUTE)).await.unwrap();
    assert_eq!(
        events.until_len(4).await,
        ["stopped", "0 at attempt 2", "1 at attempt 1", "stopped"]
    );
}
