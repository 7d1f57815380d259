//! A restore ends with all of the state, or shows why it does not. It never goes on with a part.

use actix::Addr;
use partix::{Consumer, DeleteTopic, DescribeTopic, Error, Stop, Wait};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AlterConfig, ResourceSpecifier};
use rdkafka::producer::{BaseRecord, Producer as _};

use crate::backend::{servers, unique};
use crate::common::{Journal, PATIENCE, in_time};
use crate::counting::{Counting, describe};
use crate::others::Other;
use crate::proxy::{FETCH, Hold, METADATA, Proxy, Way, find};
use crate::support::{caught_up, connect, failure_of, until};

/// With two partitions, one lies in each.
const KEYS: [&str; 2] = ["a", "d"];

/// Each key has been counted once, and has another record waiting.
pub async fn counted_once(partitions: u32) -> Result<Counting, Error> {
    let it = Counting::new(servers(), partitions).await?;
    it.send(&KEYS, "").await?;
    it.run().await?;
    it.send(&KEYS, "").await.map(|()| it)
}

/// A fetch names its topic by this id, which follows the name in the cluster's metadata.
async fn id_of(topic: &str, proxy: &Proxy) -> Result<Vec<u8>, Error> {
    let (ids, name) = (Journal::new(), [&[topic.len() as u8 + 1], topic.as_bytes()].concat());
    let found = ids.clone();
    proxy.change_replies(move |key, reply| {
        if let (METADATA, Some(at)) = (key, find(reply, &name)) {
            found.push(reply[at + name.len()..][..16].to_vec());
        }
    });
    connect(&proxy.address).await.send(DescribeTopic::new(topic)).await??;
    Ok(ids.until_len(1).await.remove(0))
}

/// A member whose first read of the state has not reached the broker.
async fn held_in_its_restore(
    it: &Counting,
    proxy: &Proxy,
) -> Result<(Addr<Consumer>, Hold), Error> {
    let read = proxy.hold(Way::Request, FETCH, id_of(it.counts.name(), proxy).await?);
    // It stays a member for as long as any of these outages lasts.
    let broker = connect(format!("{}?session.timeout.ms=120000", proxy.address)).await;
    let consumer = it.start(&broker).await?;
    read.reached().await;
    let info = describe(&consumer).await;
    assert_eq!((info.waiting_for, info.calls), (Some(Wait::Restore), 0));
    Ok((consumer, read))
}

#[actix::test]
async fn a_restore_ends_although_its_topic_ends_in_an_aborted_transaction() -> Result<(), Error> {
    let it = counted_once(1).await?;
    let writer = Other::at(servers()).with("transactional.id", &unique("aborted")).producer();
    writer.init_transactions(PATIENCE).and_then(|()| writer.begin_transaction()).unwrap();
    writer.send(BaseRecord::to(it.counts.name()).key("a").payload("100")).unwrap();
    writer.flush(PATIENCE).and_then(|()| writer.abort_transaction(PATIENCE)).unwrap();
    it.run().await?;
    assert_eq!(it.count_of("a").await?, Some(2));
    Ok(())
}

#[actix::test]
async fn a_stop_ends_a_restore_that_gets_no_answer() -> Result<(), Error> {
    let (it, proxy) = (counted_once(1).await?, Proxy::start(servers()).await);
    let (consumer, _read) = held_in_its_restore(&it, &proxy).await?;
    // Well short of the 30 s after which the read would fail by itself.
    consumer.send(Stop::within(10 * PATIENCE)).timeout(PATIENCE / 4).await??;
    assert_eq!(it.count_of("a").await?, Some(1));
    Ok(())
}

#[actix::test]
async fn a_revoke_ends_a_restore_that_gets_no_answer() -> Result<(), Error> {
    let (it, proxy) = (counted_once(2).await?, Proxy::start(servers()).await);
    let (first, read) = held_in_its_restore(&it, &proxy).await?;
    let second = it.start(&it.broker).await?;
    let takes_over = until(async || describe(&second).await.handled > 0);
    // Well short of the 35 s after which the partition would move anyway.
    tokio::time::timeout(PATIENCE / 3, takes_over).await.expect("the restore held the partition");
    read.release();
    caught_up(&first).await.and(caught_up(&second).await)?;
    assert_eq!([it.count_of(KEYS[0]).await?, it.count_of(KEYS[1]).await?], [Some(2); 2]);
    Ok(())
}

#[actix::test]
async fn a_restore_that_loses_the_broker_shows_a_stall_and_goes_on_once_it_is_back()
-> Result<(), Error> {
    let (it, proxy) = (counted_once(1).await?, Proxy::start(servers()).await);
    let (consumer, _read) = held_in_its_restore(&it, &proxy).await?;
    proxy.set_cut(true);
    until(async || describe(&consumer).await.is_stalled).await;
    let info = describe(&consumer).await;
    assert_eq!((info.waiting_for, info.calls), (Some(Wait::Restore), 0));
    proxy.set_cut(false);
    caught_up(&consumer).await?;
    assert_eq!(it.count_of("a").await?, Some(2));
    Ok(())
}

async fn assert_ends_before_any_call(consumer: &Addr<Consumer>, it: &Counting) {
    until(async || {
        let info = describe(consumer).await;
        assert_eq!(info.calls, 0, "the handler was called with a part of the state");
        !info.is_running
    })
    .await;
    let error = failure_of(consumer).await.to_string();
    assert!(error.contains(it.counts.name()), "{error}");
}

#[actix::test]
async fn a_restore_whose_topic_is_deleted_under_it_ends_the_consumer() -> Result<(), Error> {
    let (it, proxy) = (counted_once(1).await?, Proxy::start(servers()).await);
    let (consumer, read) = held_in_its_restore(&it, &proxy).await?;
    it.broker.send(DeleteTopic::new(&it.counts)).await??;
    read.release();
    assert_ends_before_any_call(&consumer, &it).await;
    Ok(())
}

/// Kafka deletes no records of a topic that is only compacted.
async fn set_policy(topic: &str, policy: &str) {
    let admin: AdminClient<_> =
        ClientConfig::new().set("bootstrap.servers", servers()).create().unwrap();
    let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set("cleanup.policy", policy);
    let changed = in_time(admin.alter_configs([&change], &Default::default())).await;
    changed.unwrap().remove(0).unwrap();
    let (other, topics) = (Other::at(servers()), [topic.to_owned()]);
    until(async || other.own_settings(&topics).await[0]["cleanup.policy"] == policy).await;
}

#[actix::test]
async fn a_restore_whose_first_records_are_deleted_under_it_ends_the_consumer() -> Result<(), Error>
{
    let (it, proxy) = (counted_once(1).await?, Proxy::start(servers()).await);
    let (consumer, read) = held_in_its_restore(&it, &proxy).await?;
    set_policy(it.counts.name(), "compact,delete").await;
    Other::at(servers()).delete_records(it.counts.name(), 1).await;
    read.release();
    assert_ends_before_any_call(&consumer, &it).await;
    Ok(())
}

/// This restarts a broker.
mod alone {
    use std::process::Command;

    use super::*;
    use crate::backend::setting;
    use crate::strict;

    /// The broker is killed and comes back with a shorter log, as when a replica that was behind is made leader.
    #[actix::test]
    async fn a_restore_whose_log_loses_its_end_under_it_makes_no_call() -> Result<(), Error> {
        let it = Counting::new(strict::servers(), 1).await?;
        let files = setting("PARTIX_STRICT_FILES");
        let segment = format!("{files}/{}-0/{:020}.log", it.counts.name(), 0);
        it.send(&KEYS, "").await?;
        it.run().await?;
        let kept_bytes = std::fs::metadata(&segment).unwrap().len();
        it.send(&KEYS, "").await?;
        it.run().await?;
        it.send(&KEYS, "").await?;

        let proxy = Proxy::start(strict::servers()).await;
        let (consumer, read) = held_in_its_restore(&it, &proxy).await?;
        let cut = format!(
            "kill -9 $(cat {files}.pid); truncate -s {kept_bytes} {segment}; bash {files}.start"
        );
        assert!(Command::new("bash").args(["-ec", &cut]).status().unwrap().success());
        read.release();
        until(async || it.count_of("a").await == Ok(Some(1))).await;
        assert_ends_before_any_call(&consumer, &it).await;
        Ok(())
    }
}
