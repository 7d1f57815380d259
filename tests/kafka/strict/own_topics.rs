//! The topics that partix needs for itself, where the cluster stands in the way.

use partix::{
    Broker, Commit, Consume, Consumer, CreateTopic, DescribeGroup, DescribeTopic, Error, Poll,
    Publish,
};

use super::{app_topic, log_in, operator, url_of};
use crate::backend::unique;
use crate::common::values;
use crate::support::{assert_refused, caught_up, record, until};

#[actix::test]
async fn a_group_that_may_not_keep_its_place_does_nothing_unless_the_user_lets_it_be_forgotten()
-> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    admin.send(Publish::new(&topic, "a")).await??;
    for (user, right) in [("app", "Create"), ("reader", "Write")] {
        if right == "Write" {
            admin.send(partix::RegisterGroup::new(&topic, unique("group"))).await??;
        }
        let broker = log_in(user).await;
        let lack = &format!("lacks the {right} right on topic \"{topic}.partix-cursors\"");
        assert_refused(record(Consumer::builder(&broker, &topic, &group)).await.map(drop), lack);
        assert_refused(broker.send(Poll::new(&topic, &group, 0, 1)).await?, lack);
        assert_refused(broker.send(Consume::new(&topic, &group, 0, 1)).await?, lack);
        assert_refused(broker.send(Commit::new(&topic, &group, 0, 1)).await?, lack);
    }
    assert!(admin.send(DescribeGroup::new(&topic, &group)).await?.is_err());

    let forgetful = Broker::builder().kafka_may_forget_groups().connect(url_of("reader")).await?;
    assert_eq!(values(&forgetful.send(Consume::new(&topic, &group, 0, 1)).await??), ["a"]);
    admin.send(Publish::new(&topic, "b")).await??;
    let (consumer, seen) = record(Consumer::builder(&forgetful, &topic, &group)).await?;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), ["b"]);
    Ok(())
}

#[actix::test]
async fn a_topic_that_would_lose_letters_or_cursors_is_mended_or_the_error_says_how()
-> Result<(), Error> {
    for (suffix, setting) in [("dlq", "retention.ms=-1"), ("cursors", "cleanup.policy=compact")] {
        let (admin, topic, group) = app_topic().await?;
        let own = match suffix {
            "dlq" => format!("{topic}.{group}.dlq"),
            _ => format!("{topic}.partix-cursors"),
        };
        operator().create(&own, &[]).await;
        let start =
            async |user| record(Consumer::builder(&log_in(user).await, &topic, &group)).await;
        let refused = start("viewer").await.map(drop);
        assert_refused(refused.clone(), &format!("lacks the AlterConfigs right on topic {own:?}"));
        assert_refused(refused, &format!("--topic {own} --add-config {setting}"));
        start("mender").await?;
        let describe = DescribeTopic::new(&own);
        until(async || admin.send(describe.clone()).await.unwrap().unwrap().max_age.is_none())
            .await;
    }
    Ok(())
}

#[actix::test]
async fn letters_that_have_gone_for_a_reason_that_may_not_be_seen_are_an_error() -> Result<(), Error>
{
    let (_, topic, group) = app_topic().await?;
    let letters = format!("{topic}.{group}.dlq");
    operator().create(&letters, &[]).await;
    operator().publish(&letters, b"expired", &[]);
    operator().delete_records(&letters, 1).await;
    let started = record(Consumer::builder(&log_in("app").await, &topic, &group)).await.map(drop);
    assert_refused(started, &format!("lacks the DescribeConfigs right on topic {letters:?}"));
    Ok(())
}

#[actix::test]
async fn a_policy_that_forbids_one_of_them_is_named_and_the_record_stays() -> Result<(), Error> {
    let (broker, topic, group) = (log_in("service").await, unique("ruled-topic"), unique("group"));
    broker.send(CreateTopic::new(&topic, 1).max_age(std::time::Duration::from_hours(1))).await??;
    broker.send(Publish::new(&topic, "bad")).await??;
    // A topic that is only compacted needs no endless retention.
    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    let failure = crate::support::failure_of(&consumer).await;
    assert_refused(Err::<(), _>(failure), "create the topic yourself");
    assert_eq!(broker.send(partix::Lag::new(&topic, &group)).await??, 1);
    Ok(())
}

#[actix::test]
async fn a_topics_size_takes_the_right_to_describe_the_cluster() -> Result<(), Error> {
    let (_, topic, _) = app_topic().await?;
    for (user, size) in [("lister", Some(0)), ("reader", None)] {
        assert_eq!(log_in(user).await.send(DescribeTopic::new(&topic)).await??.bytes, size);
    }
    Ok(())
}

#[actix::test]
async fn cursors_that_have_gone_for_a_reason_that_may_not_be_seen_are_an_error() -> Result<(), Error>
{
    let (_, topic, group) = app_topic().await?;
    let cursors = format!("{topic}.partix-cursors");
    operator().create(&cursors, &[]).await;
    operator().publish(&cursors, b"expired", &[]);
    operator().delete_records(&cursors, 1).await;
    let polled = log_in("app").await.send(Poll::new(&topic, &group, 0, 1)).await?;
    assert_refused(polled, &format!("lacks the DescribeConfigs right on topic {cursors:?}"));
    Ok(())
}

#[actix::test]
async fn a_group_that_has_a_copy_may_not_leave_it_behind() -> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    admin.send(partix::RegisterGroup::new(&topic, &group)).await??;
    let forgetful = Broker::builder().kafka_may_forget_groups().connect(url_of("reader")).await?;
    let deleted = forgetful.send(partix::DeleteGroup::new(&topic, &group)).await?;
    assert_refused(deleted, "lacks the Write right");
    Ok(())
}
