//! Kafka forgets a group that has stopped, and it goes on where it was all the same. That takes a
//! minute here, so the cases share one wait.

use std::future::ready;

use actix::Addr;
use partix::{
    Broker, Commit, Consume, Consumer, CreateTopic, DeleteGroup, Delivery, DescribeGroup, Error,
    Fetch, Lag, ListGroups, Poll, Position, Publish, PublishBatch, Stop,
};

use super::{app_topic, log_in, operator, servers};
use crate::common::{PATIENCE, values};
use crate::proxy::Proxy;
use crate::support::{caught_up, connect, record};

/// Waits until Kafka has forgotten the group, publishes "new", and gives a new process.
async fn after_expiry(topic: &str, group: &str) -> Result<Addr<Broker>, Error> {
    operator().until_expired(topic, group).await;
    let broker = log_in("service").await;
    broker.send(Publish::new(topic, "new")).await??;
    Ok(broker)
}

/// It is cut off straight after its commit, so it cannot make up for anything as it stops.
async fn a_transform_that_died() -> Result<(), Error> {
    let ((admin, topic, group), proxy) = (app_topic().await?, Proxy::start(servers()).await);
    let target = format!("{topic}-out");
    admin.send(CreateTopic::new(&target, 1)).await??;
    admin.send(PublishBatch::new(&topic, ["a", "b"])).await??;
    let start = async |broker| {
        let target = target.clone();
        let copy = move |it: Delivery| ready(Ok([Publish::new(&target, it.value().to_vec())]));
        Consumer::builder(&broker, &topic, &group).start_transform(copy).await
    };
    let doomed = start(connect(format!("{}?session.timeout.ms=3000", proxy.address)).await).await?;
    caught_up(&doomed).await?;
    proxy.set_cut(true);
    caught_up(&start(after_expiry(&topic, &group).await?).await?).await?;
    assert_eq!(values(&admin.send(Fetch::new(&target, 0, 0, 9)).await??), ["a", "b", "new"]);
    Ok(())
}

async fn a_consumer_that_stopped() -> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    let start = async |broker| {
        record(Consumer::builder(&broker, &topic, &group).start_from(Position::Latest)).await
    };
    let (consumer, _) = start(admin.clone()).await?;
    admin.send(Publish::new(&topic, "a")).await??;
    caught_up(&consumer).await?;
    consumer.send(Stop::within(PATIENCE)).await??;
    let broker = after_expiry(&topic, &group).await?;
    assert_eq!(broker.send(Lag::new(&topic, &group)).await??, 1);
    assert_eq!(broker.send(ListGroups::new(&topic)).await??, [group.as_str()]);
    let (consumer, seen) = start(broker).await?;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), ["new"]);
    Ok(())
}

#[derive(Debug, Clone, Copy)]
enum MovedBy {
    Commit,
    Consume,
    AnotherTool,
}

async fn a_group_that_polls(moved_by: MovedBy) -> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    admin.send(Publish::new(&topic, "a")).await??;
    match moved_by {
        MovedBy::Commit => admin.send(Commit::new(&topic, &group, 0, 1)).await??,
        MovedBy::Consume => drop(admin.send(Consume::new(&topic, &group, 0, 1)).await??),
        MovedBy::AnotherTool => operator().commit(&topic, &group, 1, ""),
    }
    assert!(admin.send(Poll::new(&topic, &group, 0, 9)).await??.is_empty());
    let broker = after_expiry(&topic, &group).await?;
    let polled = broker.send(Poll::new(&topic, &group, 0, 9)).await??;
    assert_eq!(values(&polled), ["new"], "{moved_by:?}");
    Ok(())
}

async fn a_group_that_was_deleted() -> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    admin.send(Publish::new(&topic, "a")).await??;
    admin.send(Commit::new(&topic, &group, 0, 1)).await??;
    let broker = after_expiry(&topic, &group).await?;
    broker.send(DeleteGroup::new(&topic, &group)).await??;
    let described = admin.send(DescribeGroup::new(&topic, &group)).await?;
    assert!(matches!(described, Err(Error::UnknownGroup { .. })), "{described:?}");
    assert_eq!(values(&admin.send(Poll::new(&topic, &group, 0, 9)).await??), ["a", "new"]);
    Ok(())
}

#[actix::test]
async fn a_group_that_kafka_has_forgotten_goes_on_where_it_was() -> Result<(), Error> {
    futures::try_join!(
        a_transform_that_died(),
        a_consumer_that_stopped(),
        a_group_that_polls(MovedBy::Commit),
        a_group_that_polls(MovedBy::Consume),
        a_group_that_polls(MovedBy::AnotherTool),
        a_group_that_was_deleted(),
    )
    .map(drop)
}
