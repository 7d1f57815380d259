//! What `WhenCommitted` says of records that only Kafka has, or that Kafka has deleted.

use std::future::ready;

use actix::Addr;
use partix::NotHandled::{DeadLetter, Evicted, KeyReused};
use partix::{Broker, Consumer, Delivery, Error, Nack, Publish, PublishBatch, Stop};

use crate::backend::{broker, servers, topic, unique};
use crate::common::PATIENCE;
use crate::common::forms::{Form, test_both_forms};
use crate::common::outcome::Asker;
use crate::others::Other;
use crate::support::caught_up;

test_both_forms! {
    a_different_request_from_another_process_under_a_used_key_is_told_so,
    records_that_were_deleted_unread_are_told_from_those_deleted_after_their_turn,
}

/// Runs a member, which rejects "bad", until it has caught up.
async fn work_off(form: Form, broker: &Addr<Broker>, from: &str, group: &str) -> Result<(), Error> {
    let (_, target) = topic(1).await;
    let handler = |delivery: Delivery| {
        ready(if delivery.value() == b"bad" { Err(Nack::reject("no")) } else { Ok(()) })
    };
    let consumer = form.start(Consumer::builder(broker, from, group), &target, handler).await?;
    caught_up(&consumer).await?;
    consumer.send(Stop::within(PATIENCE)).await?
}

async fn a_different_request_from_another_process_under_a_used_key_is_told_so(
    form: Form,
) -> Result<(), Error> {
    let ((here, topic), there, group) = (topic(1).await, broker().await, unique("group"));
    let request = |value| Publish::new(&topic, value).idempotency_key("req-7");
    let first = here.send(request("ada pays 950")).await??;
    let different = there.send(request("eve pays 5")).await??;
    let its_retry = there.send(request("eve pays 5")).await??;
    let repeat = here.send(request("ada pays 950")).await??;
    work_off(form, &here, &topic, &group).await?;

    for broker in [here, there] {
        let asker = Asker::new(&broker, &topic, &group);
        let outcomes = asker.outcomes([first, different, its_retry, repeat].map(|id| id.offset()));
        assert_eq!(outcomes.await, [Ok(()), Err(KeyReused), Err(KeyReused), Ok(())]);
    }
    Ok(())
}

async fn records_that_were_deleted_unread_are_told_from_those_deleted_after_their_turn(
    form: Form,
) -> Result<(), Error> {
    let ((here, topic), group) = (topic(1).await, unique("group"));
    here.send(PublishBatch::new(&topic, ["good", "bad"])).await??;
    work_off(form, &here, &topic, &group).await?;
    here.send(PublishBatch::new(&topic, ["lost", "lost", "good"])).await??;
    Other::at(servers()).delete_records(&topic, 4).await;
    work_off(form, &here, &topic, &group).await?;
    // A gap is forgotten once a delivery has told it. The outcomes are not.
    here.send(Publish::new(&topic, "good")).await??;
    work_off(form, &here, &topic, &group).await?;

    for broker in [here, broker().await] {
        let outcomes = Asker::new(&broker, &topic, &group).outcomes(0..6).await;
        assert_eq!(outcomes, [Ok(()), Err(DeadLetter), Err(Evicted), Err(Evicted), Ok(()), Ok(())]);
    }
    Ok(())
}
