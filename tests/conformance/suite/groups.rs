//! Registering, listing, describing and deleting groups.

use partix::{Commit, Consume, DeleteGroup, DescribeGroup, Error, Lag, ListGroups, RegisterGroup};

use super::{Fixture, ask};
use crate::backend::unique;

#[actix::test]
async fn a_group_exists_once_registered_or_used_but_not_once_asked_about() -> Result<(), Error> {
    let f = Fixture::filled(2, 2).await?;
    assert_eq!(f.committed().await?, [0, 0]);
    assert_eq!(ask(&f.broker, Lag::new(&f.topic, &f.group)).await?, 4);

    let (registered, used) = (unique("registered"), unique("used"));
    ask(&f.broker, Consume::new(&f.topic, &used, 0, 1)).await?;
    assert!(ask(&f.broker, RegisterGroup::new(&f.topic, &registered)).await?);
    assert!(!ask(&f.broker, RegisterGroup::new(&f.topic, &registered)).await?);

    let mut expected = [registered, used];
    expected.sort();
    assert_eq!(ask(&f.broker, ListGroups::new(&f.topic)).await?, expected);
    Ok(())
}

#[actix::test]
async fn registering_a_group_in_use_keeps_its_offsets() -> Result<(), Error> {
    let f = Fixture::filled(2, 3).await?;
    ask(&f.broker, Commit::new(&f.topic, &f.group, 1, 2)).await?;

    assert!(!ask(&f.broker, RegisterGroup::new(&f.topic, &f.group)).await?);
    assert_eq!(f.committed().await?, [0, 2]);
    Ok(())
}

#[actix::test]
async fn lag_runs_from_each_commit_to_the_end() -> Result<(), Error> {
    let f = Fixture::filled(2, 5).await?;
    ask(&f.broker, Commit::new(&f.topic, &f.group, 0, 3)).await?;

    let info = ask(&f.broker, DescribeGroup::new(&f.topic, &f.group)).await?;
    let cursors: Vec<_> =
        info.partitions.iter().map(|c| (c.partition, c.committed, c.end, c.lag)).collect();
    assert_eq!((&info.topic, &info.group), (&f.topic, &f.group));
    assert_eq!(cursors, [(0, 3, 5, 2), (1, 0, 5, 5)]);
    assert!(info.members.is_empty() && info.partitions.iter().all(|c| c.owner.is_none()));
    assert_eq!(ask(&f.broker, Lag::new(&f.topic, &f.group)).await?, 7);
    Ok(())
}

#[actix::test]
async fn a_deleted_group_is_unknown_and_starts_over() -> Result<(), Error> {
    let f = Fixture::filled(1, 3).await?;
    ask(&f.broker, Commit::new(&f.topic, &f.group, 0, 2)).await?;

    ask(&f.broker, DeleteGroup::new(&f.topic, &f.group)).await?;
    assert!(ask(&f.broker, ListGroups::new(&f.topic)).await?.is_empty());
    for error in [
        ask(&f.broker, DescribeGroup::new(&f.topic, &f.group)).await.unwrap_err(),
        ask(&f.broker, DeleteGroup::new(&f.topic, &f.group)).await.unwrap_err(),
    ] {
        assert!(
            matches!(&error, Error::UnknownGroup { group, .. } if *group == f.group),
            "{error}"
        );
    }
    assert_eq!(f.committed().await?, [0]);
    Ok(())
}
