//! What docs/kafka.md lists as different, and what a second process changes.

mod topic_settings;

use std::future::ready;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Commit, Committed, Consumer, CreateTopic, DeadLetter, DeleteGroup, Delivery,
    DescribeGroup, DescribeTopic, Error, Fetch, Nack, Position, Publish, PublishBatch, Seek, Stop,
};

use crate::backend::{broker, servers, topic, unique};
use crate::common::{PATIENCE, in_time};

async fn idle_consumer(
    broker: &Addr<Broker>,
    topic: &str,
    group: &str,
) -> Result<Addr<Consumer>, Error> {
    Consumer::builder(broker, topic, group).start(|_: Delivery| ready(Ok(()))).await
}

#[actix::test]
async fn a_malformed_url_or_a_forbidden_setting_is_named_without_its_secret() {
    let cases = [
        ("kafka://".to_owned(), "HOST:PORT"),
        ("kafka://127.0.0.1".to_owned(), "HOST:PORT"),
        ("kafka://127.0.0.1:99999".to_owned(), "HOST:PORT"),
        (format!("kafka://{},", servers()), "HOST:PORT"),
        (format!("kafka://user:hunter2@{}", servers()), "sasl.password"),
        (format!("kafka://{}?sasl.password=a&hunter2", servers()), "NAME=VALUE"),
        (format!("kafka://{}?sasl.password=a&hunter2=b", servers()), "percent-encoded"),
        (format!("kafka://{}?security.protocol=hunter2", servers()), "security.protocol"),
        (format!("kafka://{}?retries=0", servers()), "retries"),
        (format!("kafka://{}?acks=1", servers()), "acks cannot be changed"),
        (format!("kafka://{}?enable.auto.commit=true", servers()), "cannot be changed"),
    ];
    for (url, cause) in cases {
        let error = Broker::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
}

#[actix::test]
async fn a_cluster_that_cannot_be_reached_is_named_with_the_cause() {
    // Bound and not listening, so the port refuses and nobody else can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let error =
        in_time(Broker::connect(format!("kafka://{address}"))).await.unwrap_err().to_string();
    assert!(error.contains(&address) && error.contains("refused"), "{error}");
}

#[actix::test]
async fn replication_and_retention_reach_the_cluster_and_what_it_refuses_is_an_error()
-> Result<(), Error> {
    let (broker, name, hour) = (broker().await, unique("topic"), Duration::from_secs(3600));
    let refused = broker.send(CreateTopic::new(&name, 1).replication(1000)).await?;
    assert!(matches!(refused, Err(Error::Refused { .. })), "{refused:?}");
    assert!(matches!(broker.send(CreateTopic::new("größe", 1)).await?, Err(Error::Invalid { .. })));

    broker
        .send(CreateTopic::new(&name, 2).replication(1).max_age(hour).budget(1 << 20).drop_oldest())
        .await??;
    let info = broker.send(DescribeTopic::new(&name)).await??;
    assert_eq!((info.replication, info.max_age, info.drop_oldest), (Some(1), Some(hour), true));
    let no_dead_letter_topic = idle_consumer(&broker, &name, "has spaces").await;
    assert!(matches!(no_dead_letter_topic, Err(Error::Invalid { input: "dead-letter topic", .. })));
    Ok(())
}

#[actix::test]
async fn a_record_of_the_largest_size_is_stored_and_so_is_its_dead_letter() -> Result<(), Error> {
    let ((broker, topic), group) = (topic(1).await, unique("group"));
    broker.send(Publish::new(&topic, vec![7; 1 << 20]).key(vec![1; 64 << 10])).await??;
    let reject = |_: Delivery| ready(Err(Nack::reject("e".repeat(10_000))));
    in_time(Consumer::builder(&broker, &topic, &group).start(reject).await?.send(CaughtUp))
        .await??;
    let letters = broker.send(Fetch::new(format!("{topic}.{group}.dlq"), 0, 0, 1)).await??;
    let letter = letters.iter().next().unwrap();
    assert_eq!((letter.value().len(), DeadLetter::of(letter).unwrap().attempts), (1 << 20, 1));
    Ok(())
}

#[actix::test]
async fn consumers_of_separate_brokers_share_a_group_that_neither_can_move() -> Result<(), Error> {
    let ((here, topic), there, group) = (topic(4).await, broker().await, unique("group"));
    let first = idle_consumer(&here, &topic, &group).await?;
    let commit = there.send(Commit::new(&topic, &group, 0, 0)).await?;
    assert!(matches!(commit, Err(Error::GroupRunning { .. })), "{commit:?}");

    let second = idle_consumer(&there, &topic, &group).await?;
    in_time(second.send(CaughtUp)).await??;
    let info = here.send(DescribeGroup::new(&topic, &group)).await??;
    let share =
        |name| info.partitions.iter().filter(|cursor| cursor.owner.as_ref() == Some(name)).count();
    assert_eq!(info.members.iter().map(share).collect::<Vec<_>>(), [2, 2]);
    let seek = here.send(Seek::new(&topic, &group, Position::Earliest)).await?.unwrap_err();
    assert!(seek.to_string().contains("other processes"), "{seek}");

    second.send(Stop::within(PATIENCE)).await??;
    in_time(first.send(CaughtUp)).await??;
    here.send(Seek::new(&topic, &group, Position::Earliest)).await?.map(drop)
}

#[actix::test]
async fn a_group_is_moved_and_deleted_on_one_topic_while_it_runs_on_another() -> Result<(), Error> {
    let ((broker, running), (_, idle), group) = (topic(1).await, topic(1).await, unique("group"));
    for topic in [&running, &idle] {
        broker.send(PublishBatch::new(topic, ["a", "b", "c"])).await??;
    }
    in_time(idle_consumer(&broker, &running, &group).await?.send(CaughtUp)).await??;
    broker.send(Commit::new(&idle, &group, 0, 1)).await??;
    broker.send(partix::RegisterGroup::new(&idle, &group)).await??;
    broker.send(Seek::new(&idle, &group, Position::Offset(2))).await??;
    assert_eq!(broker.send(Committed::new(&idle, &group, 0)).await??, 2);

    broker.send(DeleteGroup::new(&idle, &group)).await??;
    assert!(matches!(
        broker.send(DescribeGroup::new(&idle, &group)).await?,
        Err(Error::UnknownGroup { .. })
    ));
    assert_eq!(broker.send(Committed::new(&idle, &group, 0)).await??, 0);
    assert_eq!(broker.send(Committed::new(&running, &group, 0)).await??, 3);
    Ok(())
}

#[actix::test]
async fn a_topic_that_comes_back_with_more_partitions_takes_records_in_the_new_ones()
-> Result<(), Error> {
    let ((here, topic), there) = (topic(1).await, broker().await);
    here.send(Publish::new(&topic, "old")).await??;
    there.send(partix::DeleteTopic::new(&topic)).await??;
    there.send(CreateTopic::new(&topic, 4)).await??;
    assert_eq!(here.send(Publish::new(&topic, "new").partition(3)).await??.to_string(), "p3:0");
    assert_eq!(here.send(Fetch::new(&topic, 3, 0, 1)).await??.len(), 1);
    Ok(())
}

#[actix::test]
async fn a_plain_topic_is_as_good_as_one_that_is_kept_for_ever_only_on_kafka() -> Result<(), Error>
{
    let memory = Broker::connect("memory://").await?;
    for (broker, is_enough) in [(memory, false), (broker().await, true)] {
        let plain = CreateTopic::new(unique("topic"), 1);
        broker.send(plain.clone()).await??;
        assert_eq!(broker.send(plain.keep_forever()).await?.is_ok(), is_enough);
    }
    Ok(())
}

#[actix::test]
async fn a_timestamp_that_would_be_replaced_with_the_present_is_refused() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    let at = |time| broker.send(Publish::new(&topic, "a").timestamp(time));
    let refused = at(std::time::UNIX_EPOCH).await?.unwrap_err();
    assert!(refused.to_string().contains("start of 1970"), "{refused}");
    let just_after = std::time::UNIX_EPOCH + Duration::from_millis(1);
    assert_eq!(at(just_after).await??.offset(), 0);
    let stored = broker.send(Fetch::new(&topic, 0, 0, 1)).await??;
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.timestamp())), [just_after]);
    Ok(())
}
