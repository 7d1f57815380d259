//! Creating, listing, describing and deleting topics.

mod taken_name;

use partix::{Commit, CreateTopic, DeleteTopic, DescribeTopic, Error, ListTopics, Publish};

use super::{Fixture, ask};

#[actix::test]
async fn creating_a_topic_twice_leaves_it_untouched() -> Result<(), Error> {
    let f = Fixture::filled(2, 3).await?;
    ask(&f.broker, Commit::new(&f.topic, &f.group, 1, 2)).await?;

    assert!(!ask(&f.broker, CreateTopic::new(&f.topic, 5)).await?);
    assert_eq!(f.ends().await?, [3, 3]);
    assert_eq!(f.committed().await?, [0, 2]);
    Ok(())
}

#[actix::test]
async fn a_topic_is_listed_and_described_with_its_offsets() -> Result<(), Error> {
    let f = Fixture::new(3).await?;
    ask(&f.broker, Publish::new(&f.topic, "only").partition(1)).await?;

    let names = ask(&f.broker, ListTopics).await?;
    assert!(names.contains(&f.topic) && names.is_sorted(), "{names:?}");
    let info = ask(&f.broker, DescribeTopic::new(&f.topic)).await?;
    let held: Vec<_> = info.partitions.iter().map(|p| (p.partition, p.earliest, p.end)).collect();
    assert_eq!(info.name, f.topic);
    assert_eq!(held, [(0, 0, 0), (1, 0, 1), (2, 0, 0)]);
    Ok(())
}

#[actix::test]
async fn deleting_a_topic_takes_its_records_and_commits_with_it() -> Result<(), Error> {
    let f = Fixture::filled(1, 3).await?;
    ask(&f.broker, Commit::new(&f.topic, &f.group, 0, 2)).await?;

    ask(&f.broker, DeleteTopic::new(&f.topic)).await?;
    assert!(!ask(&f.broker, ListTopics).await?.contains(&f.topic));
    assert!(matches!(f.ends().await, Err(Error::UnknownTopic { .. })));

    assert!(ask(&f.broker, CreateTopic::new(&f.topic, 1)).await?);
    assert_eq!(f.ends().await?, [0]);
    assert_eq!(f.committed().await?, [0]);
    Ok(())
}
