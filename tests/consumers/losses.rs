//! Who hears of records that were accepted and then not stored.

use std::rc::Rc;

use actix::{Actor, Addr};
use futures::join;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, Error, Fault, Fetch, InjectFault, NewRecord,
    Producer, Publish, PublishBatch, Shutdown,
};

use crate::common::{Gate, PATIENCE, values};
use crate::fixture::{Fixture, SECOND, ask, settle};

/// The next publish to "t" fails.
async fn failing() -> Result<(Addr<Broker>, Producer), Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1)).await??;
    broker.send(InjectFault::publishes("t", Fault::Fail)).await??;
    let producer = Producer::open(&broker, "t").await?;
    Ok((broker, producer))
}

#[track_caller]
fn assert_names_the_loss<T: std::fmt::Debug>(reply: Result<T, Error>) {
    let error = reply.unwrap_err();
    let is_named = error.to_string().contains(r#"records for topic "t" were not stored"#);
    assert!(is_named && matches!(error, Error::Unavailable { .. }), "{error}");
}

#[actix::test]
async fn flushes_that_overlap_all_fail() -> Result<(), Error> {
    let (_broker, producer) = failing().await?;
    let send_until_stored = async |value: &str| {
        producer.enqueue(value).await?;
        let first = producer.flush().await;
        producer.enqueue(value).await?;
        Ok::<_, Error>(first.is_err())
    };
    assert_eq!(join!(send_until_stored("a"), send_until_stored("b")), (Ok(true), Ok(true)));
    producer.flush().await
}

#[actix::test]
async fn a_task_hears_of_its_loss_after_another_has_dealt_with_its_own() -> Result<(), Error> {
    let (broker, producer) = failing().await?;
    let (producer, gate) = (Rc::new(producer), Gate::default());
    let task = |value: &'static str, gate: Option<Gate>| {
        let producer = producer.clone();
        actix::spawn(async move {
            producer.enqueue(value).await.unwrap();
            if let Some(gate) = gate {
                gate.passed().await;
            }
            let first = producer.flush().await;
            producer.enqueue(value).await.unwrap();
            (first.is_ok(), producer.flush().await.is_ok())
        })
    };
    let (quick, slow) = (task("quick", None), task("slow", Some(gate.clone())));
    assert_eq!(quick.await.unwrap(), (false, true));
    gate.open();
    assert_eq!(slow.await.unwrap(), (false, true));
    assert_eq!(values(&broker.send(Fetch::new("t", 0, 0, 10)).await??), ["quick", "slow"]);
    broker.send(Shutdown::within(PATIENCE)).await?.map(drop)
}

#[actix::test]
async fn handler_calls_that_share_a_producer_each_hear_of_their_loss() -> Result<(), Error> {
    let (broker, producer) = failing().await?;
    let producer = Rc::new(producer);
    broker.send(CreateTopic::new("in", 1)).await??;
    broker.send(PublishBatch::new("in", ["quick", "slow"])).await??;
    let forward = move |delivery: Delivery| {
        let producer = producer.clone();
        async move {
            producer.enqueue(delivery.value()).await?;
            tokio::time::sleep(10 * SECOND * delivery.offset() as u32).await;
            Ok(producer.flush().await?)
        }
    };
    Consumer::builder(&broker, "in", "g").concurrency(2).start(forward).await?;
    broker.send(CaughtUp).await??;
    assert_eq!(values(&broker.send(Fetch::new("t", 0, 0, 10)).await??), ["quick", "slow"]);
    Ok(())
}

#[actix::test]
async fn a_flush_covers_what_a_dropped_clone_enqueued() -> Result<(), Error> {
    let (_broker, producer) = failing().await?;
    producer.clone().enqueue("a").await?;
    settle().await;
    assert!(producer.flush().await.is_err());
    Ok(())
}

#[actix::test]
async fn the_broker_tells_of_what_a_dropped_producer_lost() -> Result<(), Error> {
    let (broker, producer) = failing().await?;
    producer.enqueue("a").await?;
    drop(producer);
    settle().await;
    assert_names_the_loss(broker.send(CaughtUp).await?);
    assert_names_the_loss(broker.send(CaughtUp).await?);
    assert_names_the_loss(broker.send(Shutdown::within(PATIENCE)).await?);
    Ok(())
}

#[actix::test]
async fn the_broker_tells_of_a_publish_that_nobody_awaited() -> Result<(), Error> {
    let (broker, _) = failing().await?;
    broker.do_send(Publish::new("t", "a"));
    assert_names_the_loss(broker.send(CaughtUp).await?);
    broker.do_send(PublishBatch::new("t", ["b"]).partition(7));
    let error = broker.send(Shutdown::within(PATIENCE)).await?.unwrap_err();
    assert!(error.to_string().contains("no partition 7"), "{error}");
    Ok(())
}

#[actix::test]
async fn a_loss_that_only_another_call_has_heard_of_is_still_untold() -> Result<(), Error> {
    let (broker, producer) = failing().await?;
    broker.send(CreateTopic::new("in", 1)).await??;
    broker.send(PublishBatch::new("in", ["a", "b"])).await??;
    let forward = move |delivery: Delivery| {
        let producer = producer.clone();
        async move {
            settle().await;
            Ok(producer.enqueue(delivery.value()).await?)
        }
    };
    Consumer::builder(&broker, "in", "g").start(forward).await?;
    assert_names_the_loss(broker.send(CaughtUp).await?);
    assert_eq!(values(&broker.send(Fetch::new("t", 0, 0, 10)).await??), ["b"]);
    Ok(())
}

#[actix::test]
async fn a_record_that_is_refused_holds_up_no_later_call_that_only_flushes() -> Result<(), Error> {
    let f = Fixture::filled(3).await;
    f.broker.send(CreateTopic::new("t", 1)).await??;
    f.broker.send(Publish::new("t", "first").idempotency_key("req")).await??;
    let producer = Rc::new(Producer::open(&f.broker, "t").await?);
    let forward = move |delivery: Delivery| {
        let producer = producer.clone();
        async move {
            if delivery.offset() == 0 {
                producer.enqueue(NewRecord::new("second").idempotency_key("req")).await?;
            }
            Ok(producer.flush().await?)
        }
    };
    f.consumer().start(forward).await?;
    ask(&f.broker, CaughtUp).await?;
    assert_eq!((f.dead().await, f.committed().await), (vec![0], 3));
    Ok(())
}
