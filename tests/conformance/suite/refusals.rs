//! Requests that get a typed error and change nothing.

use partix::{
    CaughtUp, Commit, Committed, Consume, DeleteGroup, DeleteTopic, DescribeGroup, DescribeTopic,
    Error, Fetch, Lag, ListGroups, ListTopics, Locate, NewRecord, Poll, Position, Producer,
    Publish, PublishBatch, RegisterGroup, Seek,
};

use super::{Fixture, ask, stop};
use crate::backend::{broker, unique};
use crate::common::in_time;

/// The error of each message that names a partition.
async fn errors_on(f: &Fixture, partition: u32) -> Vec<Error> {
    let Fixture { broker, topic, group, .. } = f;
    let batch = [0, partition].map(|partition| NewRecord::new("v").partition(partition));
    let earliest = Position::Earliest;
    vec![
        ask(broker, Publish::new(topic, "v").partition(partition)).await.unwrap_err(),
        ask(broker, PublishBatch::new(topic, batch)).await.unwrap_err(),
        ask(broker, Consume::new(topic, group, partition, 1)).await.unwrap_err(),
        ask(broker, Poll::new(topic, group, partition, 1)).await.unwrap_err(),
        ask(broker, Fetch::new(topic, partition, 0, 1)).await.unwrap_err(),
        ask(broker, Commit::new(topic, group, partition, 0)).await.unwrap_err(),
        ask(broker, Committed::new(topic, group, partition)).await.unwrap_err(),
        ask(broker, Seek::new(topic, group, earliest).partition(partition)).await.unwrap_err(),
        ask(broker, Locate::new(topic, earliest).partition(partition)).await.unwrap_err(),
    ]
}

#[actix::test]
async fn an_unknown_topic_is_an_error_and_is_not_created() -> Result<(), Error> {
    let (topic, group) = (unique("missing"), unique("group"));
    let f = Fixture { broker: broker().await, topic, group, partitions: 0 };
    let Fixture { broker, topic, group, .. } = &f;

    let mut errors = errors_on(&f, 0).await;
    errors.extend([
        ask(broker, DescribeTopic::new(topic)).await.unwrap_err(),
        ask(broker, DeleteTopic::new(topic)).await.unwrap_err(),
        ask(broker, RegisterGroup::new(topic, group)).await.unwrap_err(),
        ask(broker, ListGroups::new(topic)).await.unwrap_err(),
        ask(broker, DescribeGroup::new(topic, group)).await.unwrap_err(),
        ask(broker, DeleteGroup::new(topic, group)).await.unwrap_err(),
        ask(broker, Lag::new(topic, group)).await.unwrap_err(),
        in_time(Producer::open(broker, topic)).await.unwrap_err(),
        f.recorder().await.map(drop).unwrap_err(),
    ]);
    for (n, error) in errors.iter().enumerate() {
        let is_right = matches!(error, Error::UnknownTopic { topic: named, .. } if named == topic);
        assert!(is_right, "request {n}: {error}");
    }
    assert!(!ask(broker, ListTopics).await?.contains(topic));
    Ok(())
}

#[actix::test]
async fn an_unknown_partition_is_an_error_that_changes_nothing() -> Result<(), Error> {
    let f = Fixture::filled(2, 1).await?;
    for unknown in [2, u32::MAX] {
        for (n, error) in errors_on(&f, unknown).await.iter().enumerate() {
            let Error::UnknownPartition { topic, partition, partitions, .. } = error else {
                panic!("request {n}: {error}");
            };
            assert_eq!((topic, *partition, *partitions), (&f.topic, unknown, 2), "request {n}");
        }
    }
    assert_eq!(f.ends().await?, [1, 1]);
    assert!(ask(&f.broker, ListGroups::new(&f.topic)).await?.is_empty());
    Ok(())
}

#[actix::test]
async fn an_offset_past_the_end_is_an_error_that_changes_nothing() -> Result<(), Error> {
    let f = Fixture::filled(2, 2).await?;
    let Fixture { broker, topic, group, .. } = &f;
    // Offset 3 is then within partition 0, which a refused seek of both must still not move.
    ask(broker, Publish::new(topic, "m2").partition(0)).await?;
    let check = |error: Error| {
        let Error::OffsetOutOfRange { partition, offset, earliest, end, .. } = error else {
            panic!("{error}");
        };
        assert_eq!((partition, offset, earliest, end), (1, 3, 0, 2));
    };
    let commit = Commit::new(topic, group, 1, 3);
    check(ask(broker, commit.clone()).await.unwrap_err());
    check(ask(broker, Fetch::new(topic, 1, 3, 1)).await.unwrap_err());
    assert!(ask(broker, ListGroups::new(topic)).await?.is_empty());

    ask(broker, RegisterGroup::new(topic, group)).await?;
    ask(broker, Seek::new(topic, group, Position::Offset(1))).await?;
    check(ask(broker, commit).await.unwrap_err());
    check(ask(broker, Seek::new(topic, group, Position::Offset(3))).await.unwrap_err());
    assert_eq!(f.committed().await?, [1, 1]);
    Ok(())
}

#[actix::test]
async fn consume_commit_and_delete_group_are_refused_while_consumers_run() -> Result<(), Error> {
    let f = Fixture::filled(1, 2).await?;
    let Fixture { broker, topic, group, .. } = &f;
    let (consumer, _) = f.recorder().await?;
    ask(&consumer, CaughtUp).await?;

    for (name, error) in [
        ("Consume", ask(broker, Consume::new(topic, group, 0, 1)).await.unwrap_err()),
        ("Commit", ask(broker, Commit::new(topic, group, 0, 0)).await.unwrap_err()),
        ("DeleteGroup", ask(broker, DeleteGroup::new(topic, group)).await.unwrap_err()),
    ] {
        let is_right = matches!(error, Error::GroupRunning { operation, .. } if operation == name);
        assert!(is_right, "{name}: {error}");
    }
    assert_eq!(f.committed().await?, [2]);

    stop(&consumer).await?;
    ask(broker, Commit::new(topic, group, 0, 1)).await?;
    assert_eq!(ask(broker, Consume::new(topic, group, 0, 9)).await?.len(), 1);
    ask(broker, DeleteGroup::new(topic, group)).await
}
