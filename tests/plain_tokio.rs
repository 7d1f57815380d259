//! Under plain tokio, partix works or says what to do instead.

use std::time::Duration;

use actix::Actor;
use partix::{Broker, CaughtUp, Consumer, CreateTopic, Delivery, Error, OnBrokerThread, Publish};
use tokio::time::Instant;

const DELAY: Duration = Duration::from_secs(300);

#[track_caller]
fn assert_advises<T: std::fmt::Debug>(result: Result<T, Error>) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains("paused") && error.contains("#[actix::test]"), "{error}");
}

#[tokio::test]
async fn the_default_broker_starts_on_a_thread_of_its_own() -> Result<(), Error> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1)).await??;
    assert_eq!(broker.send(Publish::new("t", "v")).await??.offset(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_broker_whose_clock_would_not_follow_a_paused_one_is_refused() {
    assert_advises(Broker::connect("memory://").await);
    assert_advises(Broker::builder().own_thread().start());
    assert_advises(Broker::builder().start());
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "use #[actix::test]")]
async fn the_default_broker_says_so_too() {
    Broker::default().start();
}

#[tokio::test]
async fn a_pause_after_the_brokers_start_refuses_a_consumer_on_its_thread() -> Result<(), Error> {
    let broker = Broker::connect("memory://").await?;
    broker.send(CreateTopic::new("t", 1)).await??;
    tokio::time::pause();
    let builder = Consumer::builder(&broker, "t", "g").delay(DELAY);
    let start = OnBrokerThread::new(|| builder.start(|_: Delivery| async { Ok(()) }));
    assert_advises(broker.send(start).await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn in_a_local_set_a_delay_follows_the_paused_clock() -> Result<(), Error> {
    let test = async {
        let (broker, began) = (Broker::connect("memory://").await?, Instant::now());
        broker.send(CreateTopic::new("t", 1)).await??;
        broker.send(Publish::new("t", "v")).await??;
        let handler = |_: Delivery| async { Ok(()) };
        Consumer::builder(&broker, "t", "g").delay(DELAY).start(handler).await?;
        broker.send(CaughtUp).await??;
        assert_eq!(began.elapsed().as_secs(), DELAY.as_secs());
        Ok(())
    };
    tokio::task::LocalSet::new().run_until(test).await
}
