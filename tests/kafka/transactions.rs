//! A transform's transactions, where Kafka, its topics or its last owner stand in their way.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::Addr;
use partix::{
    Broker, Consumer, ConsumerBuilder, Delivery, Error, Fetch, Lag, Publish, PublishBatch,
};
use tokio::net::TcpSocket;

use crate::backend::{servers, topic, unique};
use crate::common::{Journal, in_time, text, values};
use crate::others::Other;
use crate::proxy::{
    ADD_OFFSETS_TO_TRANSACTION, END_TRANSACTION, FIND_COORDINATOR, HEARTBEAT, Proxy,
    TRANSACTION_OFFSET_COMMIT, Way, find,
};
use crate::support::{assert_refused, caught_up, connect, failure_of, until};

const INIT_PRODUCER_ID: i16 = 22;
const COORDINATOR_NOT_AVAILABLE: i16 = 15;

async fn copy_to(target: &str, builder: ConsumerBuilder) -> Result<Addr<Consumer>, Error> {
    let target = target.to_owned();
    let copy = move |it: Delivery| ready(Ok([Publish::new(&target, it.value().to_vec())]));
    in_time(builder.start_transform(copy)).await
}

async fn stored_in(broker: &Addr<Broker>, topic: &str, partition: u32) -> Vec<String> {
    values(&broker.send(Fetch::new(topic, partition, 0, 1_000)).await.unwrap().unwrap())
}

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

/// A TxnOffsetCommit has the transactional id, which holds the group, then the group, a producer id and the epoch.
fn producer_epoch(request: &[u8], group: &str) -> i16 {
    let after_group =
        |bytes: &[u8]| bytes[find(bytes, group.as_bytes()).unwrap() + group.len()..].to_vec();
    let producer = after_group(&after_group(request));
    i16::from_be_bytes([producer[8], producer[9]])
}

#[actix::test]
async fn a_commit_that_is_sent_to_a_dead_coordinator_is_made_again() -> Result<(), Error> {
    // It does not listen, so connections are refused.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead_port = i32::from(dead.local_addr().unwrap().port());
    mislead_first_producer(move |reply| {
        // The reply ends with the coordinator's id, host and port.
        let Some(host) = find(reply, b"127.0.0.1") else { return };
        let (id, port) = (host - 6, reply.len() - 4);
        reply[id..id + 4].copy_from_slice(&99_i32.to_be_bytes());
        reply[port..].copy_from_slice(&dead_port.to_be_bytes());
    })
    .await
}

/// No connection fails here, so only an idle one's closing ends the call that was left.
#[actix::test]
async fn a_commit_whose_group_has_no_coordinator_is_made_again() -> Result<(), Error> {
    // The error follows the correlation id and the throttle time.
    mislead_first_producer(|reply| {
        reply[8..10].copy_from_slice(&COORDINATOR_NOT_AVAILABLE.to_be_bytes());
    })
    .await
}

/// Changes each reply about the group's coordinator that a transform's first producer gets. librdkafka then
/// keeps to no time limit.
async fn mislead_first_producer(change: impl Fn(&mut [u8]) + Send + 'static) -> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(1).await, topic(1).await, unique("group"));
    let proxy = Proxy::start(servers()).await;
    let (misleads, misled) = (Arc::new(AtomicBool::new(false)), Journal::new());
    let (decision, mut has_begun, mut is_replaced) = (misleads.clone(), false, false);
    let (noted, transactional_id) = (misled.clone(), format!("partix-{group}-"));
    let (epochs, name) = (Journal::new(), group.clone());
    let sent_with = epochs.clone();
    let is_of_writer = move |request: &[u8]| find(request, transactional_id.as_bytes()).is_some();
    proxy.watch_requests(move |key, request| {
        if key == TRANSACTION_OFFSET_COMMIT {
            sent_with.push(producer_epoch(request, &name));
        }
        has_begun |= key == ADD_OFFSETS_TO_TRANSACTION;
        is_replaced |= has_begun && key == INIT_PRODUCER_ID && is_of_writer(request);
        if key == FIND_COORDINATOR {
            decision.store(has_begun && !is_replaced && !is_of_writer(request), Ordering::Relaxed);
        }
    });
    proxy.change_replies(move |key, reply| {
        if key == FIND_COORDINATOR && misleads.load(Ordering::Relaxed) {
            change(reply);
            noted.push(());
        }
    });
    let builder = Consumer::builder(&connect(&proxy.address).await, &source, &group);
    copy_to(&target, builder).await?;
    direct.send(Publish::new(&source, "a")).await??;
    misled.until_len(1).await;
    in_time(until(async || !stored_in(&direct, &target, 0).await.is_empty())).await;

    // The call that was left comes to its end too, and changes nothing.
    epochs.until(|epochs| epochs.contains(&0)).await;
    direct.send(Publish::new(&source, "b")).await??;
    in_time(until(async || stored_in(&direct, &target, 0).await.len() >= 2)).await;
    assert_eq!(stored_in(&direct, &target, 0).await, ["a", "b"]);
    Ok(())
}

/// Kafka itself would leave the transaction open for ten minutes.
async fn take_over_from_the_dead(is_static: bool) -> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(2).await, topic(1).await, unique("group"));
    let start = async |broker: &Addr<Broker>| {
        let builder = Consumer::builder(broker, &source, &group);
        copy_to(&target, if is_static { builder.static_member("only") } else { builder }).await
    };
    let proxy = Proxy::start(servers()).await;
    let doomed = connect(format!("{}?transaction.timeout.ms=600000", proxy.address)).await;
    let end = proxy.hold(Way::Request, END_TRANSACTION, &*group);
    start(&doomed).await?;
    direct.send(Publish::new(&source, "a")).await??;
    end.reached().await;
    proxy.set_cut(true);

    caught_up(&start(&direct).await?).await?;
    until(async || !stored_in(&direct, &target, 0).await.is_empty()).await;
    assert_eq!(stored_in(&direct, &target, 0).await, ["a"]);
    Ok(())
}

#[actix::test]
async fn a_successor_ends_the_transaction_that_a_dead_member_left_open() -> Result<(), Error> {
    futures::try_join!(take_over_from_the_dead(false), take_over_from_the_dead(true)).map(drop)
}

#[actix::test]
async fn a_member_that_hands_a_partition_over_and_lives_on_is_not_fenced() -> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(2).await, topic(1).await, unique("group"));
    let proxy = Proxy::start(servers()).await;
    let (ids, prefix) = (Journal::new(), format!("partix-{group}-"));
    let noted = ids.clone();
    proxy.watch_requests(move |key, request| {
        if let (INIT_PRODUCER_ID, Some(at)) = (key, find(request, prefix.as_bytes())) {
            noted.push(text(&request[at + prefix.len()..][..16]));
        }
    });
    let mut members = Vec::new();
    let mut ids_so_far = Vec::new();
    for _ in 0..2 {
        let builder = Consumer::builder(&connect(&proxy.address).await, &source, &group);
        // They cannot be told apart by their names.
        members.push(copy_to(&target, builder.name("same")).await?);
        let has_one_each = async || {
            let described = futures::future::join_all(
                members.iter().map(|it| it.send(partix::DescribeConsumer)),
            );
            described
                .await
                .into_iter()
                .all(|it| it.unwrap().unwrap().partitions.len() == 2 / members.len())
        };
        until(has_one_each).await;
        for partition in 0..2 {
            direct.send(Publish::new(&source, "a").partition(partition)).await??;
        }
        until(async || direct.send(Lag::new(&source, &group)).await == Ok(Ok(0))).await;
        ids_so_far.push(ids.entries());
    }
    let (first, since) = (&ids_so_far[0][0], &ids_so_far[1][ids_so_far[0].len()..]);
    assert!(!since.is_empty() && !since.contains(first), "{ids_so_far:?}");
    Ok(())
}

#[actix::test]
async fn outputs_that_fit_their_topic_are_stored_although_together_they_would_not()
-> Result<(), Error> {
    let ((broker, source), target, group) = (topic(1).await, unique("topic"), unique("group"));
    Other::at(servers()).create(&target, &[("max.message.bytes", "32768")]).await;
    broker.send(PublishBatch::new(&source, ["50", "1"])).await??;
    let outputs = target.clone();
    let spread = move |it: Delivery| {
        let count: usize = text(it.value()).parse().unwrap();
        ready(Ok(vec![Publish::new(&outputs, vec![b'x'; 50_000 / count]); count]))
    };
    let consumer = Consumer::builder(&broker, &source, &group).start_transform(spread).await?;
    caught_up(&consumer).await?;
    let letters = broker.send(partix::ListDeadLetters::new(&source, &group)).await??.letters;
    assert_eq!(Vec::from_iter(letters.iter().map(|it| text(it.value()))), ["1"]);
    until(async || stored_in(&broker, &target, 0).await.len() == 50).await;
    Ok(())
}

#[actix::test]
async fn outputs_go_on_to_a_partition_that_was_added_to_their_topic() -> Result<(), Error> {
    let ((broker, source), (_, target), group) = (topic(1).await, topic(1).await, unique("group"));
    let outputs = target.clone();
    let by_offset =
        move |it: Delivery| ready(Ok([Publish::new(&outputs, "a").partition(it.offset() as u32)]));
    let consumer = Consumer::builder(&broker, &source, &group).start_transform(by_offset).await?;
    broker.send(Publish::new(&source, "a")).await??;
    caught_up(&consumer).await?;
    Other::at(servers()).add_partitions(&target, 2).await;
    broker.send(Publish::new(&source, "a")).await??;
    caught_up(&consumer).await?;
    until(async || stored_in(&broker, &target, 1).await == ["a"]).await;
    Ok(())
}

#[actix::test]
async fn a_setting_that_rules_transactions_out_ends_the_consumer() -> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(1).await, topic(1).await, unique("group"));
    direct.send(Publish::new(&source, "a")).await??;
    let broker = connect(format!("{}?transaction.timeout.ms=3600000", servers())).await;
    let consumer = copy_to(&target, Consumer::builder(&broker, &source, &group)).await?;
    assert_refused(Err::<(), _>(failure_of(&consumer).await), "transaction.max.timeout.ms");
    assert_eq!(direct.send(Lag::new(&source, &group)).await??, 1);
    Ok(())
}
