//! A transform whose transaction is overtaken by the loss of its partition.

use std::future::ready;

use actix::Addr;
use partix::{Broker, Consumer, Delivery, Error, Fetch, Publish, PublishBatch};

use crate::backend::{servers, topic, unique};
use crate::common::values;
use crate::proxy::{HEARTBEAT, Proxy, Way};
use crate::support::{caught_up, connect, until};

const ADD_OFFSETS_TO_TRANSACTION: i16 = 25;

#[actix::test]
async fn a_member_that_was_dropped_in_the_middle_of_a_transaction_stores_nothing()
-> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(1).await, topic(1).await, unique("group"));
    let start = async |broker: &Addr<Broker>, name: &'static str| {
        let target = target.clone();
        let transform = move |_: Delivery| ready(Ok([Publish::new(&target, name)]));
        Consumer::builder(broker, &source, &group).start_transform(transform).await
    };
    let proxy = Proxy::start(servers()).await;
    let zombie =
        start(&connect(format!("{}?session.timeout.ms=6000", proxy.address)).await, "zombie")
            .await?;
    let offsets = proxy.hold(Way::Request, ADD_OFFSETS_TO_TRANSACTION, &*group);
    direct.send(PublishBatch::new(&source, ["a", "b"])).await??;
    offsets.reached().await;
    let heartbeat = proxy.hold(Way::Request, HEARTBEAT, &*group);
    let successor = start(&direct, "successor").await?;
    until(async || direct.send(partix::Lag::new(&source, &group)).await == Ok(Ok(0))).await;
    offsets.release();
    heartbeat.release();
    caught_up(&zombie).await.and(caught_up(&successor).await)?;

    direct.send(Publish::new(&target, "end")).await??;
    let read = async || values(&direct.send(Fetch::new(&target, 0, 0, 10)).await.unwrap().unwrap());
    until(async || read().await.contains(&"end".into())).await;
    assert_eq!(read().await, ["successor", "successor", "end"]);
    Ok(())
}
