//! Joining a group, and sharing it with other clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use partix::{
    Broker, CaughtUp, Committed, Consumer, Delivery, DescribeConsumer, DescribeGroup, Error,
    Position, Publish, PublishBatch, Seek, Stop,
};
use rdkafka::consumer::Consumer as _;

use crate::backend::{broker, servers, topic, unique};
use crate::common::{Gate, Journal, PATIENCE, in_time};
use crate::others::Other;
use crate::proxy::{HEARTBEAT, Proxy, Way};
use crate::support::{assert_refused, caught_up, connect, failure_of, record, until};

/// Another client's member, which stays in the group until this is dropped.
pub struct OtherMember(Arc<AtomicBool>);

impl OtherMember {
    pub fn join(other: Other, topic: &str, group: &str) -> Self {
        let (client, must_leave) =
            (other.with("client.id", "theirs").consumer(group), Arc::<AtomicBool>::default());
        client.subscribe(&[topic]).unwrap();
        let member = Self(must_leave.clone());
        std::thread::spawn(move || {
            while !must_leave.load(Ordering::Relaxed) {
                client.poll(Duration::from_millis(100));
            }
        });
        member
    }
}

impl Drop for OtherMember {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

async fn owners(broker: &actix::Addr<Broker>, topic: &str, group: &str) -> Vec<String> {
    let cursors =
        broker.send(DescribeGroup::new(topic, group)).await.unwrap().map(|it| it.partitions);
    let mut owners =
        Vec::from_iter(cursors.unwrap_or_default().into_iter().filter_map(|it| it.owner));
    owners.sort();
    owners
}

#[actix::test]
async fn a_call_that_outlasts_the_poll_interval_keeps_its_key_until_it_ends() -> Result<(), Error> {
    let ((_, topic), group) = (topic(2).await, unique("group"));
    let url = format!("{}?max.poll.interval.ms=6000&session.timeout.ms=6000", servers());
    let (proxy, begun, gate) = (Proxy::start(servers()).await, Journal::new(), Gate::default());
    let start = async |url: &str, name: &'static str| {
        let (begun, gate) = (begun.clone(), gate.clone());
        let handler = move |delivery: Delivery| {
            begun.push((name, delivery.id()));
            let gate = gate.clone();
            async move {
                gate.passed().await;
                Ok(())
            }
        };
        let builder = Consumer::builder(&connect(url).await, &topic, &group);
        builder.name(name).concurrency(2).join_in_background().start(handler).await
    };
    for partition in 0..2 {
        broker()
            .await
            .send(
                PublishBatch::new(&topic, [partix::NewRecord::new("v").key("k")])
                    .partition(partition),
            )
            .await??;
    }
    let first = start(&url.replace(&servers(), &proxy.address), "first").await?;
    begun.until_len(2).await;
    let second = start(&url, "second").await?;
    // A third member makes Kafka wait for the first, which is still handing a partition over.
    until(async || owners(&broker().await, &topic, &group).await.len() == 1).await;
    let third = start(&url, "third").await?;
    for _ in 0..12 {
        let heartbeat = proxy.hold(Way::Reply, HEARTBEAT, [0]);
        heartbeat.reached().await;
        heartbeat.release();
    }
    assert_eq!(begun.entries().len(), 2, "{:?}", begun.entries());
    gate.open();
    for consumer in [first, second, third] {
        caught_up(&consumer).await?;
    }
    assert_eq!(begun.entries().len(), 2, "{:?}", begun.entries());
    Ok(())
}

#[actix::test]
async fn a_member_on_the_newer_protocol_is_shown_and_its_commit_is_not_moved() -> Result<(), Error>
{
    let ((broker, topic), group) = (topic(2).await, unique("group"));
    for partition in 0..2 {
        broker.send(PublishBatch::new(&topic, ["a", "b"]).partition(partition)).await??;
    }
    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group).name("ours")).await?;
    caught_up(&consumer).await?;
    let _theirs =
        OtherMember::join(Other::at(servers()).with("group.protocol", "consumer"), &topic, &group);
    until(async || owners(&broker, &topic, &group).await == ["ours", "theirs"]).await;

    assert_eq!(broker.send(DescribeGroup::new(&topic, &group)).await??.members.len(), 2);
    caught_up(&consumer).await?;
    let seek = broker.send(Seek::new(&topic, &group, Position::Earliest)).await?;
    assert!(matches!(seek, Err(Error::GroupRunning { .. })), "{seek:?}");
    for partition in 0..2 {
        assert_eq!(broker.send(Committed::new(&topic, &group, partition)).await??, 2);
    }
    Ok(())
}

#[actix::test]
async fn librdkafka_shares_a_group_with_us_only_with_the_cooperative_assignor() -> Result<(), Error>
{
    let ((broker, topic), eager, shared) = (topic(2).await, unique("group"), unique("group"));
    let cooperative =
        Other::at(servers()).with("partition.assignment.strategy", "cooperative-sticky");
    let _theirs = [(Other::at(servers()), &eager), (cooperative, &shared)]
        .map(|(other, group)| OtherMember::join(other, &topic, group));
    until(async || owners(&broker, &topic, &eager).await.len() == 2).await;
    let refused = record(Consumer::builder(&broker, &topic, &eager)).await.map(drop);
    assert_refused(refused, "cooperative-sticky");
    let (late, _) = record(Consumer::builder(&broker, &topic, &eager).join_in_background()).await?;
    assert_refused(Err::<(), _>(failure_of(&late).await), "cooperative-sticky");

    let _ours = record(Consumer::builder(&broker, &topic, &shared).name("ours")).await?;
    until(async || owners(&broker, &topic, &shared).await == ["ours", "theirs"]).await;
    Ok(())
}

#[actix::test]
async fn after_a_crash_a_start_need_not_wait_for_the_dead_members_session() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    let proxy = Proxy::start(servers()).await;
    let doomed = connect(format!("{}?session.timeout.ms=8000", proxy.address)).await;
    let _dead = record(Consumer::builder(&doomed, &topic, &group)).await?;
    proxy.set_cut(true);
    broker.send(Publish::new(&topic, "a")).await??;

    let (consumer, seen) =
        record(Consumer::builder(&broker, &topic, &group).join_in_background()).await?;
    let mut waiting = Box::pin(consumer.send(CaughtUp));
    assert_eq!(consumer.send(DescribeConsumer).await??.partitions, []);
    assert_eq!(waiting.as_mut().now_or_never(), None);
    in_time(waiting).await??;
    assert_eq!(seen.entries(), ["a"]);
    Ok(())
}

#[actix::test]
async fn a_static_member_takes_its_old_place_at_once_and_ends_whoever_held_it() -> Result<(), Error>
{
    let ((_, topic), group) = (topic(1).await, unique("group"));
    // Longer than the test waits, so that only its id can give the second one the partition.
    let url = |servers: &str| format!("{servers}?session.timeout.ms=120000");
    let start = async |servers: &str| {
        record(
            Consumer::builder(&connect(url(servers)).await, &topic, &group).static_member("pod-0"),
        )
        .await
    };
    let proxy = Proxy::start(servers()).await;
    let (first, _) = start(&proxy.address).await?;
    proxy.set_cut(true);
    broker().await.send(Publish::new(&topic, "a")).await??;
    let (second, seen) = start(&servers()).await?;
    assert_eq!(seen.until_len(1).await, ["a"]);

    proxy.set_cut(false);
    assert_refused(Err::<(), _>(failure_of(&first).await), "static member id");
    second.send(Stop::within(PATIENCE)).await?
}

#[actix::test]
async fn a_setting_that_would_undo_a_guarantee_is_refused_at_the_start() -> Result<(), Error> {
    for (query, cause) in [
        ("check.crcs=false", "check.crcs cannot be changed"),
        ("group.protocol=consumer", "group.protocol cannot be changed"),
        ("group.instance.id=a", "static_member"),
        ("test.mock.num.brokers=1", "cannot be changed"),
        ("session.timeout.ms=2000&heartbeat.interval.ms=3000", "must be below session.timeout.ms"),
    ] {
        let error = Broker::connect(format!("kafka://{}?{query}", servers())).await.unwrap_err();
        assert!(
            matches!(error, Error::Invalid { .. }) && error.to_string().contains(cause),
            "{error}"
        );
    }
    Broker::connect(format!("kafka://{}?check.crcs=true", servers())).await.map(drop)
}

#[actix::test]
async fn a_member_that_is_cut_off_during_a_handover_gives_up_its_other_partitions_too()
-> Result<(), Error> {
    let ((direct, topic), group) = (topic(2).await, unique("group"));
    let (proxy, begun) = (Proxy::start(servers()).await, Journal::new());
    for partition in 0..2 {
        direct.send(Publish::new(&topic, "a").partition(partition)).await??;
    }
    let journal = begun.clone();
    let hang = move |_: Delivery| {
        journal.push(());
        std::future::pending()
    };
    let cut_off = connect(format!("{}?session.timeout.ms=6000", proxy.address)).await;
    let first =
        Consumer::builder(&cut_off, &topic, &group).timeout(10 * PATIENCE).start(hang).await?;
    begun.until_len(2).await;
    let (second, seen) = record(Consumer::builder(&direct, &topic, &group)).await?;
    let heartbeat = proxy.hold(Way::Reply, HEARTBEAT, [0]);
    heartbeat.reached().await;
    proxy.set_cut(true);
    seen.until_len(2).await;
    until(async || first.send(DescribeConsumer).await.unwrap().unwrap().in_flight() == 0).await;

    proxy.set_cut(false);
    second.send(Stop::within(PATIENCE)).await??;
    until(async || first.send(DescribeConsumer).await.unwrap().unwrap().partitions.len() == 2)
        .await;
    Ok(())
}

#[actix::test]
async fn a_static_member_that_comes_back_reads_what_was_added_and_is_known_as_ours()
-> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    let start = |id| record(Consumer::builder(&broker, &topic, &group).static_member(id));
    start("pod-0").await?.0.send(Stop::within(PATIENCE)).await??;
    Other::at(servers()).add_partitions(&topic, 2).await;
    broker.send(Publish::new(&topic, "added").partition(1)).await??;
    let (first, seen) = start("pod-0").await?;
    assert_eq!(seen.until_len(1).await, ["added"]);

    let (second, _) = start("pod-1").await?;
    caught_up(&second).await?;
    first.send(Stop::within(PATIENCE)).await??;
    caught_up(&start("pod-0").await?.0).await?;
    broker.send(Seek::new(&topic, &group, Position::Latest)).await?.map(drop)
}

#[actix::test]
async fn a_static_member_that_comes_back_on_another_topic_owns_nothing_by_its_old_share()
-> Result<(), Error> {
    let ((broker, before), (_, after), group) = (topic(2).await, topic(2).await, unique("group"));
    let start = |topic| {
        record(Consumer::builder(&broker, topic, &group).static_member("pod-0").name("static"))
    };
    let (old, _) = start(&before).await?;
    let (other, _) = record(Consumer::builder(&broker, &after, &group).name("other")).await?;
    caught_up(&other).await.and(caught_up(&old).await)?;
    old.send(Stop::within(PATIENCE)).await??;

    let (new, _) = start(&after).await?;
    until(async || owners(&broker, &after, &group).await == ["other", "static"]).await;
    for consumer in [new, other] {
        caught_up(&consumer).await?;
        assert_eq!(consumer.send(DescribeConsumer).await??.partitions.len(), 1);
    }
    Ok(())
}
