//! A transform's letter that cannot be finished holds up none of its partition's records.

use std::future::ready;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DeleteTopic, Delivery, Error, ListDeadLetters, Nack,
    Publish, PublishBatch, Redrive, Retry, WhenCommitted,
};
use tokio::time::sleep;

use crate::common::{Gate, Journal, in_time};

const MINUTE: Duration = Duration::from_mins(1);

async fn broker_with(records: &[&'static str]) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    for topic in ["in", "out"] {
        broker.send(CreateTopic::new(topic, 1)).await??;
    }
    broker.send(PublishBatch::new("in", records.iter().copied())).await?.map(|_| broker)
}

#[actix::test]
async fn records_go_on_and_spend_their_attempts_beside_a_letter_that_waits() -> Result<(), Error> {
    for letters in [["unavailable", "fine"], ["to a missing topic", "fine"]] {
        let (broker, poison_calls) = (broker_with(&letters).await?, Journal::new());
        let calls = poison_calls.clone();
        let transform = move |it: Delivery| {
            ready(match (it.value(), it.is_redriven()) {
                (b"poison", _) => {
                    calls.push(());
                    Err(Nack::retry("poison"))
                }
                (b"fresh", _) | (b"fine", true) => Ok([Publish::new("out", "")]),
                (b"to a missing topic", true) => Ok([Publish::new("missing", "")]),
                (_, true) => Err(Nack::unavailable("down")),
                (_, false) => Err(Nack::reject("not yet")),
            })
        };
        let retry = Retry::attempts(3).backoff(MINUTE / 30, MINUTE / 30);
        let builder = Consumer::builder(&broker, "in", "g").concurrency(4).retry(retry);
        builder.start_transform(transform).await?.send(CaughtUp).await??;
        broker.do_send(Redrive::new("in", "g"));
        sleep(MINUTE).await;
        let ids = broker.send(PublishBatch::new("in", ["poison", "fresh"])).await??;
        broker.send(WhenCommitted::new("in", "g", ids[1]).within(MINUTE)).await??;
        assert_eq!(poison_calls.entries().len(), 3);
        tokio::time::resume();
    }
    Ok(())
}

#[actix::test]
async fn a_letter_that_fails_again_is_kept_although_its_topic_was_deleted_meanwhile()
-> Result<(), Error> {
    let (broker, redriven, gate) = (broker_with(&["bad"]).await?, Journal::new(), Gate::default());
    let (seen, held) = (redriven.clone(), gate.clone());
    let reject = move |it: Delivery| {
        let (seen, held) = (seen.clone(), held.clone());
        async move {
            if it.is_redriven() {
                seen.push(());
                held.passed().await;
            }
            Err::<[Publish; 0], _>(Nack::reject("no"))
        }
    };
    Consumer::builder(&broker, "in", "g").start_transform(reject).await?.send(CaughtUp).await??;
    let redrive = broker.send(Redrive::new("in", "g"));
    redriven.until_len(1).await;
    broker.send(DeleteTopic::new("in.g.dlq")).await??;
    gate.open();
    let _ = in_time(redrive).await?;
    assert_eq!(broker.send(ListDeadLetters::new("in", "g")).await??.letters.len(), 1);
    Ok(())
}
