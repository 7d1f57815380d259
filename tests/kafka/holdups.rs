//! What holds a group up is seen from any process: an open transaction, or a restore.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use actix::Addr;
use partix::{
    Broker, Consumer, CreateTopic, CursorInfo, DescribeGroup, DescribeTopic, Error, Lag, Publish,
    Stop,
};
use rdkafka::producer::{BaseRecord, Producer as _};
use serde_json::{Value, json};

use crate::backend::{servers, topic, unique};
use crate::client::Client;
use crate::common::PATIENCE;
use crate::counting::Counting;
use crate::others::{Other, OtherProducer};
use crate::proxy::Proxy;
use crate::restores::counted_once;
use crate::support::{caught_up, connect, record, serve, until};

/// DescribeProducers, DescribeTransactions and ListTransactions.
const ABOUT_TRANSACTIONS: [i16; 3] = [61, 65, 66];
const LIST_GROUPS: i16 = 16;

/// Writes one record to each of these partitions, and leaves the transaction open.
pub fn leave_open(other: &Other, id: &str, topic: &str, partitions: &[i32]) -> OtherProducer {
    let writer =
        other.with("transactional.id", id).with("transaction.timeout.ms", "300000").producer();
    writer.init_transactions(PATIENCE).and_then(|()| writer.begin_transaction()).unwrap();
    for &partition in partitions {
        writer.send(BaseRecord::to(topic).partition(partition).key("a").payload("100")).unwrap();
    }
    writer.flush(PATIENCE).unwrap();
    writer
}

pub async fn transactions_in(http: &Client, topic: &str) -> Vec<Value> {
    let reply = http.get(&format!("/transactions?topic={topic}")).await.json(200).await;
    reply["transactions"].as_array().unwrap().clone()
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

#[actix::test]
async fn the_oldest_open_transaction_is_named_and_a_group_lags_by_what_it_holds()
-> Result<(), Error> {
    let ((broker, topic), group, other) = (topic(2).await, unique("group"), Other::at(servers()));
    broker.send(Publish::new(&topic, "before").partition(1)).await??;
    let (ids, before) = ([unique("older"), unique("newer")], now_ms());
    let older = leave_open(&other, &ids[0], &topic, &[1]);
    let after = now_ms();
    let newer = leave_open(&other, &ids[1], &topic, &[1]);
    broker.send(Publish::new(&topic, "behind").partition(1)).await??;
    let (_consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    until(async || broker.send(Lag::new(&topic, &group)).await == Ok(Ok(3))).await;

    let http = serve(&broker);
    let [open] = &transactions_in(&http, &topic).await[..] else { panic!("one partition is held") };
    let told =
        ["partition", "offset", "held", "transactional_id", "timeout_ms"].map(|it| &open[it]);
    assert_eq!(json!(told), json!([1, 1, 3, ids[0], 300_000]));
    assert!(open["producer_id"].is_i64(), "{open}");
    assert!((before..=after).contains(&open["since"].as_u64().unwrap()), "{open}");

    older.abort_transaction(PATIENCE).unwrap();
    until(async || transactions_in(&http, &topic).await[0]["transactional_id"] == ids[1]).await;
    newer.commit_transaction(PATIENCE).unwrap();
    until(async || transactions_in(&http, &topic).await.is_empty()).await;
    Ok(())
}

#[actix::test]
async fn a_survey_asks_three_questions_however_many_transactions_are_open() -> Result<(), Error> {
    let (proxy, other) = (Proxy::start(servers()).await, Other::at(servers()));
    let (broker, topics) = (connect(&proxy.address).await, [unique("topic"), unique("topic")]);
    let mut writers = Vec::new();
    for topic in &topics {
        broker.send(CreateTopic::new(topic, 4)).await??;
        writers.extend([[0, 1], [2, 3]].map(|it| leave_open(&other, &unique("id"), topic, &it)));
    }
    let counts = Arc::<[AtomicUsize; 2]>::default();
    let counted = counts.clone();
    proxy.watch_requests(move |key, _| {
        counted[0].fetch_add(usize::from(key == LIST_GROUPS), Ordering::Relaxed);
        counted[1].fetch_add(usize::from(ABOUT_TRANSACTIONS.contains(&key)), Ordering::Relaxed);
    });
    let http = serve(&broker);
    for topic in &topics {
        let is_named = |it: &&Value| it["transactional_id"].is_string();
        until(async || transactions_in(&http, topic).await.iter().filter(is_named).count() == 4)
            .await;
    }
    let [questions, surveys] = [1, 0].map(|it| counts[it].load(Ordering::Relaxed));
    assert!((3..=3 * surveys).contains(&questions), "{questions} in {surveys} surveys");
    writers.iter().for_each(|writer| writer.abort_transaction(PATIENCE).unwrap());
    Ok(())
}

async fn cursor(broker: &Addr<Broker>, it: &Counting) -> CursorInfo {
    let group = broker.send(DescribeGroup::new(&it.input, &it.group)).await;
    group.unwrap().unwrap().partitions.remove(0)
}

/// The state ends in the record of a transaction that stays open.
async fn held_in_its_restore(
    it: &Counting,
    owner: &Addr<Broker>,
) -> Result<(Addr<Consumer>, OtherProducer), Error> {
    let writer = leave_open(&Other::at(servers()), &unique("stuck"), it.counts.name(), &[0]);
    let all = it.broker.send(DescribeTopic::new(&it.counts)).await??.partitions[0].end;
    let consumer = it.start(owner).await?;
    let progress = async || cursor(&it.broker, it).await.restore.map(|it| (it.read, it.all));
    until(async || progress().await == Some((all - 1, all))).await;
    Ok((consumer, writer))
}

#[actix::test]
async fn a_restore_shows_in_another_process_until_it_ends_and_moves_no_commit() -> Result<(), Error>
{
    let it = counted_once(1).await?;
    let (consumer, writer) = held_in_its_restore(&it, &connect(servers()).await).await?;
    assert_eq!(cursor(&it.broker, &it).await.committed, 2);
    let (http, path) = (serve(&it.broker), format!("/groups?group={}", it.group));
    let state = async || http.get(&path).await.json(200).await["groups"][0]["state"].take();
    // The transaction holds only a restore back, and is named once it is 10 s old.
    until(async || matches!(state().await.as_str(), Some("restoring" | "held back"))).await;

    writer.abort_transaction(PATIENCE).unwrap();
    caught_up(&consumer).await?;
    // Well short of the 15 s after which the notice would go stale.
    let is_over = until(async || cursor(&it.broker, &it).await.restore.is_none());
    tokio::time::timeout(PATIENCE / 6, is_over).await.expect("the notice was not removed");
    consumer.send(Stop::within(PATIENCE)).await??;
    assert_eq!(it.count_of("a").await?, Some(2));
    Ok(())
}

#[actix::test]
async fn what_a_former_owner_has_told_is_no_restore_of_the_next() -> Result<(), Error> {
    let it = counted_once(1).await?;
    let consumer = it.start(&it.broker).await?;
    caught_up(&consumer).await?;
    let (cursors, key) =
        (format!("{}.partix-cursors", it.input), format!("{} restore 0 {}", it.input, it.group));
    let tell = async |value: &str| it.broker.send(Publish::new(&cursors, value).key(&key)).await;
    // A writer that does not know its id as a member is believed.
    tell("1 2 0000000100000000").await??;
    assert_eq!(cursor(&it.broker, &it).await.restore.map(|it| (it.read, it.all)), Some((1, 2)));
    tell("1 2 00000001000000ab").await??;
    assert_eq!(cursor(&it.broker, &it).await.restore, None);

    tell("1 2 0000000100000000").await??;
    consumer.send(Stop::within(PATIENCE)).await??;
    assert_eq!(cursor(&it.broker, &it).await.restore, None);
    Ok(())
}
