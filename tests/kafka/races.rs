//! Failures that other log systems have shipped, with the proxy holding a request or a reply.

use std::future::ready;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, Commit, Committed, Consumer, ConsumerBuilder, Delivery, DescribeConsumer, Error, Nack,
    Position, PublishBatch, Retry, Seek, Stop,
};

use crate::backend::{servers, topic, unique};
use crate::common::{Gate, Journal, PATIENCE, in_time};
use crate::proxy::{DESCRIBE_GROUPS, FETCH, HEARTBEAT, JOIN_GROUP, OFFSET_COMMIT, Proxy, Way};
use crate::support::{caught_up, connect, record, until};

struct Race {
    proxy: Proxy,
    direct: Addr<Broker>,
    proxied: Addr<Broker>,
    topic: String,
    group: String,
}

fn values(offsets: std::ops::Range<u64>) -> Vec<String> {
    offsets.map(|offset| format!("<m{offset}>")).collect()
}

impl Race {
    /// The topic has a batch for each ten records.
    async fn with(records: u64) -> Result<Self, Error> {
        let (proxy, (direct, topic)) = (Proxy::start(servers()).await, topic(1).await);
        for first in (0..records).step_by(10) {
            direct.send(PublishBatch::new(&topic, values(first..first + 10))).await??;
        }
        let proxied = connect(format!("{}?session.timeout.ms=6000", proxy.address)).await;
        Ok(Self { proxy, direct, proxied, topic, group: unique("group") })
    }

    fn consumer(&self, broker: &Addr<Broker>) -> ConsumerBuilder {
        Consumer::builder(broker, &self.topic, &self.group)
    }

    async fn committed(&self) -> Result<u64, Error> {
        self.direct.send(Committed::new(&self.topic, &self.group, 0)).await?
    }

    /// Its first call for offset 5 waits at the gate.
    async fn consumer_held_at_5(&self) -> Result<(Addr<Consumer>, Journal<u64>, Gate), Error> {
        let (seen, gate) = (Journal::new(), Gate::default());
        let (journal, held) = (seen.clone(), gate.clone());
        let handler = move |delivery: Delivery| {
            journal.push(delivery.offset());
            let held = held.clone();
            async move {
                if delivery.offset() == 5 {
                    held.passed().await;
                }
                Ok(())
            }
        };
        let consumer = self.consumer(&self.proxied).start(handler).await?;
        until(async || self.committed().await == Ok(5)).await;
        Ok((consumer, seen, gate))
    }

    /// Another member gets the partition once the first one's session is over, and commits it all.
    async fn another_takes_over(&self) -> Result<(), Error> {
        let (other, seen) = record(self.consumer(&self.direct)).await?;
        seen.until_len(15).await;
        other.send(Stop::within(PATIENCE)).await?
    }
}

#[actix::test]
async fn an_acknowledgement_from_a_lost_lease_does_not_move_the_commit_back() -> Result<(), Error> {
    let race = Race::with(20).await?;
    let (first, seen, gate) = race.consumer_held_at_5().await?;
    let heartbeat = race.proxy.hold(Way::Request, HEARTBEAT, &*race.group);
    race.another_takes_over().await?;
    heartbeat.release();
    caught_up(&first).await?;
    gate.open();
    first.send(Stop::within(PATIENCE)).await??;
    assert_eq!((race.committed().await?, seen.entries()), (20, Vec::from_iter(0..6)));
    Ok(())
}

#[actix::test]
async fn a_commit_that_arrives_after_its_member_was_dropped_does_not_move_the_commit_back()
-> Result<(), Error> {
    let race = Race::with(20).await?;
    let (first, seen, gate) = race.consumer_held_at_5().await?;
    let commit = race.proxy.hold(Way::Request, OFFSET_COMMIT, &*race.group);
    gate.open();
    commit.reached().await;
    race.direct.send(PublishBatch::new(&race.topic, values(20..30))).await??;
    let (other, _) = record(race.consumer(&race.direct)).await?;
    until(async || race.committed().await == Ok(30)).await;
    other.send(Stop::within(PATIENCE)).await??;
    commit.release();
    caught_up(&first).await?;
    assert_eq!(race.committed().await?, 30);
    assert!(seen.entries().is_sorted_by(|a, b| a < b), "{:?}", seen.entries());
    Ok(())
}

#[actix::test]
async fn a_fetch_from_before_a_partition_was_lost_and_came_back_hides_no_record()
-> Result<(), Error> {
    let race = Race::with(20).await?;
    let fetch = race.proxy.hold(Way::Reply, FETCH, "<m0>");
    let (consumer, seen) = record(race.consumer(&race.proxied)).await?;
    fetch.reached().await;
    let heartbeat = race.proxy.hold(Way::Request, HEARTBEAT, &*race.group);
    let rejoin = race.proxy.hold(Way::Request, JOIN_GROUP, &*race.group);
    rejoin.reached().await;
    let holds = async || consumer.send(DescribeConsumer).await.unwrap().unwrap().partitions.len();
    until(async || holds().await == 0).await;
    heartbeat.release();
    rejoin.release();
    until(async || holds().await == 1).await;
    fetch.release();
    caught_up(&consumer).await?;
    assert_eq!((race.committed().await?, seen.entries()), (20, values(0..20)));
    Ok(())
}

#[actix::test]
async fn a_seek_beats_a_fetch_that_is_on_its_way() -> Result<(), Error> {
    let race = Race::with(60).await?;
    race.direct.send(Commit::new(&race.topic, &race.group, 0, 50)).await??;
    let fetch = race.proxy.hold(Way::Reply, FETCH, "<m50>");
    let (consumer, seen) = record(race.consumer(&race.proxied)).await?;
    fetch.reached().await;
    in_time(race.proxied.send(Seek::new(&race.topic, &race.group, Position::Offset(10)))).await??;
    fetch.release();
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), values(10..60));
    Ok(())
}

#[actix::test]
async fn a_seek_stands_although_a_commit_is_on_its_way() -> Result<(), Error> {
    let race = Race::with(20).await?;
    let (consumer, seen, gate) = race.consumer_held_at_5().await?;
    let commit = race.proxy.hold(Way::Request, OFFSET_COMMIT, &*race.group);
    gate.open();
    commit.reached().await;
    // So another commit is ready to follow the one that is held.
    race.direct.send(PublishBatch::new(&race.topic, values(20..30))).await??;
    let before = seen.until_len(30).await.len();
    consumer.send(partix::Pause).await??;

    let described = race.proxy.hold(Way::Reply, DESCRIBE_GROUPS, &*race.group);
    let seek = race.proxied.send(Seek::new(&race.topic, &race.group, Position::Offset(2)));
    // That is the seek's last question before it suspends the member.
    described.reached().await;
    described.release();
    race.proxied.send(partix::DescribeTopic::new(&race.topic)).await??;
    commit.release();
    in_time(seek).await??;
    assert_eq!(race.committed().await?, 2);
    consumer.send(partix::Resume).await??;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries()[before..], Vec::from_iter(2..30));
    Ok(())
}

#[actix::test]
async fn an_outage_of_the_handlers_service_and_then_of_kafka_makes_no_dead_letter()
-> Result<(), Error> {
    let (race, seen, calls) = (Race::with(20).await?, Journal::new(), Journal::new());
    let (journal, counted) = (seen.clone(), calls.clone());
    let handler = move |delivery: Delivery| {
        counted.push(());
        if (4..300).contains(&counted.entries().len()) {
            return ready(Err(Nack::unavailable("the database is down")));
        }
        journal.push(delivery.offset());
        ready(Ok(()))
    };
    let retry = Retry::attempts(2).backoff(Duration::from_millis(1), Duration::from_millis(5));
    let consumer = race.consumer(&race.proxied).retry(retry).start(handler).await?;
    calls.until_len(100).await;
    race.proxy.set_cut(true);
    calls.until_len(200).await;
    race.proxy.set_cut(false);
    caught_up(&consumer).await?;
    let info = consumer.send(DescribeConsumer).await??;
    let mut first_deliveries = seen.entries();
    let mut met = std::collections::HashSet::new();
    first_deliveries.retain(|&offset| met.insert(offset));
    assert_eq!((first_deliveries, info.dead_letters), (Vec::from_iter(0..20), 0));
    Ok(())
}
