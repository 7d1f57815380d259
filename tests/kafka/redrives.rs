//! A redrive whose process is cut off from the cluster, which to the others is its death.

use std::future::ready;

use partix::{
    Consumer, Delivery, Error, Fetch, Nack, Publish, PublishBatch, Redrive, WhenCommitted,
};

use crate::backend::{servers, topic, unique};
use crate::common::forms::Form;
use crate::common::{Gate, Journal, PATIENCE, in_time, values};
use crate::proxy::Proxy;
use crate::support::{caught_up, connect, until};

#[actix::test]
async fn a_successor_finishes_the_redrive_and_no_output_is_stored_twice() -> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(1).await, topic(1).await, unique("group"));
    direct.send(PublishBatch::new(&source, ["a", "b", "c"])).await??;
    let proxy = Proxy::start(servers()).await;
    let doomed = connect(format!("{}?session.timeout.ms=6000", proxy.address)).await;
    let (held_calls, gate) = (Journal::new(), Gate::default());
    let shared = (held_calls.clone(), gate.clone());
    let hang_on_b = move |delivery: Delivery| {
        let (held_calls, gate) = shared.clone();
        async move {
            if !delivery.is_redriven() {
                return Err(Nack::reject("later"));
            }
            if delivery.value() == b"b" {
                held_calls.push(());
                gate.passed().await;
            }
            Ok(())
        }
    };
    let member = |broker| Consumer::builder(broker, &source, &group).timeout(10 * PATIENCE);
    caught_up(&Form::Transform.start(member(&doomed), &target, hang_on_b).await?).await?;
    let cut_short = doomed.send(Redrive::new(&source, &group));
    held_calls.until_len(1).await;
    proxy.set_cut(true);

    Form::Transform.start(member(&direct), &target, |_| ready(Ok(()))).await?;
    until(async || match direct.send(Redrive::new(&source, &group)).await.unwrap() {
        Err(Error::Busy { .. }) => false,
        reply => reply.map(|_| true).unwrap(),
    })
    .await;
    let stored =
        async || values(&direct.send(Fetch::new(&target, 0, 0, 10)).await.unwrap().unwrap());
    until(async || stored().await.len() >= 3).await;

    // It comes back, and finishes a call whose letter is no longer its own.
    gate.open();
    proxy.set_cut(false);
    let _ = in_time(cut_short).await?;
    direct.send(Publish::new(&target, "end")).await??;
    until(async || stored().await.contains(&"end".into())).await;
    assert_eq!(stored().await, ["a", "b", "c", "end"]);
    Ok(())
}

#[actix::test]
async fn a_process_that_has_no_partition_redrives_through_the_one_that_has_them_all()
-> Result<(), Error> {
    let ((first, source), group) = (topic(1).await, unique("group"));
    let second = connect(servers()).await;
    let reject_once =
        |it: Delivery| ready(if it.is_redriven() { Ok(()) } else { Err(Nack::reject("later")) });
    for broker in [&first, &second] {
        in_time(Consumer::builder(broker, &source, &group).start(reject_once)).await?;
    }
    // One of the two is the one that stands by.
    for broker in [&first, &second] {
        let id = first.send(Publish::new(&source, "a")).await??;
        let outcome = first.send(WhenCommitted::new(&source, &group, id).within(PATIENCE)).await?;
        assert!(matches!(outcome, Err(Error::NotHandled { .. })), "{outcome:?}");
        assert_eq!(in_time(broker.send(Redrive::new(&source, &group))).await??.handled, 1);
    }
    Ok(())
}
