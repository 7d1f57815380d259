//! Least privilege is enough, and a right that is missing is named.

use partix::{
    Commit, Committed, Consumer, CreateTopic, DeleteTopic, DescribeConsumer, DescribeGroup, Error,
    Fetch, ListGroups, Position, Producer, Publish, PurgeDeadLetters, RecordStream, Redrive,
    RegisterGroup, Seek,
};

use super::{app_topic, log_in, operator};
use crate::backend::unique;
use crate::common::in_time;
use crate::sizes::publish_small_records;
use crate::support::{assert_refused, caught_up, failure_of, next_value, record, serve};

#[actix::test]
async fn read_and_write_are_enough_for_the_usual_start_up_and_all_that_follows() -> Result<(), Error>
{
    let ((admin, topic, group), app) = (app_topic().await?, log_in("app").await);
    let letters = format!("{topic}.{group}.dlq");
    admin.send(CreateTopic::new(&letters, 1)).await??;
    for topic in [&topic, &letters] {
        admin.send(CreateTopic::new(format!("{topic}.partix-cursors"), 1).compact()).await??;
    }
    assert!(!app.send(CreateTopic::new(&topic, 1)).await??);
    let (consumer, seen) = record(Consumer::builder(&app, &topic, &group)).await?;
    Producer::open(&app, &topic).await?.send("bad").await?;
    caught_up(&consumer).await?;
    assert_eq!(in_time(app.send(Redrive::new(&topic, &group))).await??.failed_again, 1);
    assert_eq!(app.send(PurgeDeadLetters::new(&topic, &group)).await??, 1);
    app.send(Seek::new(&topic, &group, Position::Latest)).await??;
    assert_eq!(app.send(ListGroups::new(&topic)).await??, [group]);
    assert_eq!(seen.entries(), ["bad", "bad"]);
    Ok(())
}

#[actix::test]
async fn a_setting_that_may_not_be_seen_is_not_taken_on_trust() -> Result<(), Error> {
    let ((_, topic, _), app) = (app_topic().await?, log_in("app").await);
    let lack = format!("lacks the DescribeConfigs right on topic {topic:?}");
    assert_refused(app.send(CreateTopic::new(&topic, 1).keep_forever()).await?, &lack);
    assert!(!app.send(CreateTopic::new(&topic, 1).replication(1).budget(1 << 20)).await??);
    Ok(())
}

#[actix::test]
async fn small_records_are_stored_although_the_topics_limit_may_not_be_seen() -> Result<(), Error> {
    let topic = unique("app-topic");
    operator().create(&topic, &[("max.message.bytes", "100000")]).await;
    let app = log_in("app").await;
    assert_refused(app.send(Publish::new(&topic, vec![0; 200_000])).await?, "too large");
    publish_small_records(&app, &topic).await
}

#[actix::test]
async fn each_missing_right_is_refused_with_its_name_and_its_resource() -> Result<(), Error> {
    let ((admin, topic, group), hidden) = (app_topic().await?, unique("hidden"));
    admin.send(CreateTopic::new(&hidden, 1)).await??;
    admin.send(Publish::new(&topic, "a")).await??;
    admin.send(RegisterGroup::new(&topic, &group)).await??;
    let (app, reader, writer) =
        (log_in("app").await, log_in("reader").await, log_in("writer").await);
    let on_topic = |right, topic: &str| format!("lacks the {right} right on topic {topic:?}");
    let on_group = |right| format!("lacks the {right} right on group {hidden:?}");
    let start = async |broker, topic, group| {
        record(Consumer::builder(broker, topic, group)).await.map(drop)
    };

    assert_refused(reader.send(Publish::new(&topic, "b")).await?, &on_topic("Write", &topic));
    assert_refused(app.send(Publish::new(&hidden, "b")).await?, &on_topic("Write", &hidden));
    let producer = Producer::open(&reader, &topic).await?;
    assert_refused(producer.send("b").await, &on_topic("Write", &topic));
    assert_refused(writer.send(Fetch::new(&topic, 0, 0, 1)).await?, &on_topic("Read", &topic));
    let mut stream = RecordStream::open(&writer, &topic, Position::Earliest).await?;
    assert_refused(next_value(&mut stream).await, &on_topic("Read", &topic));
    assert_refused(start(&writer, &topic, &group).await, &on_topic("Read", &topic));
    assert_refused(start(&app, &hidden, &group).await, &on_topic("Read", &hidden));
    assert_refused(start(&app, &topic, &hidden).await, &on_group("Read"));
    assert_refused(app.send(Commit::new(&topic, &hidden, 0, 0)).await?, &on_group("Read"));
    assert_refused(app.send(DescribeGroup::new(&topic, &hidden)).await?, &on_group("Describe"));
    assert_refused(app.send(CreateTopic::new("app-new", 1)).await?, &on_topic("Create", "app-new"));
    assert_refused(app.send(DeleteTopic::new(&topic)).await?, &on_topic("Delete", &topic));
    assert_eq!(admin.send(Fetch::new(&topic, 0, 0, 10)).await??.len(), 1);
    Ok(())
}

#[actix::test]
async fn a_consumer_that_may_not_store_a_dead_letter_ends_and_says_what_to_grant()
-> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    admin.send(CreateTopic::new("narrow", 1)).await??;
    for topic in ["narrow", &topic] {
        admin.send(CreateTopic::new(format!("{topic}.partix-cursors"), 1).compact()).await??;
    }
    for (user, topic, right) in [("narrow", "narrow", "Read"), ("app", &topic, "Create")] {
        admin.send(Publish::new(topic, "bad")).await??;
        let (consumer, seen) =
            record(Consumer::builder(&log_in(user).await, topic, &group)).await?;
        let lack = format!("lacks the {right} right on topic \"{topic}.{group}.dlq\"");
        assert_refused(Err::<(), _>(failure_of(&consumer).await), &lack);
        assert!(consumer.send(DescribeConsumer).await??.last_error.unwrap().contains(&lack));
        assert_eq!(
            (admin.send(Committed::new(topic, &group, 0)).await??, seen.entries().len()),
            (0, 1)
        );
    }
    Ok(())
}

#[actix::test]
async fn a_group_that_we_may_not_describe_hides_no_other() -> Result<(), Error> {
    let (admin, topic, group) = app_topic().await?;
    admin.send(Publish::new(&topic, "a")).await??;
    for group in [&group, &unique("hidden")] {
        admin.send(RegisterGroup::new(&topic, group)).await??;
    }
    let lister = log_in("lister").await;
    assert_eq!(lister.send(ListGroups::new(&topic)).await??, [group.as_str()]);
    let metrics = serve(&lister).get("/metrics").await.text(200).await;
    let lag =
        format!("partix_group_lag_records{{topic={topic:?},group={group:?},partition=\"0\"}} 1");
    assert!(metrics.contains(&lag), "{metrics}");
    Ok(())
}

#[actix::test]
async fn deleting_a_group_leaves_its_commits_in_a_topic_that_we_cannot_see() -> Result<(), Error> {
    let ((admin, topic, group), hidden) = (app_topic().await?, unique("hidden"));
    admin.send(CreateTopic::new(&hidden, 1)).await??;
    for topic in [&topic, &hidden] {
        admin.send(Publish::new(topic, "a")).await??;
        admin.send(Commit::new(topic, &group, 0, 1)).await??;
    }
    log_in("app").await.send(partix::DeleteGroup::new(&topic, &group)).await??;
    assert!(!operator().has_commit(&topic, &group));
    assert_eq!(admin.send(Committed::new(&hidden, &group, 0)).await??, 1);
    Ok(())
}

#[actix::test]
async fn a_transform_with_no_right_to_transactions_ends_and_names_it() -> Result<(), Error> {
    let ((admin, topic, group), (_, target, _)) = (app_topic().await?, app_topic().await?);
    admin.send(Publish::new(&topic, "a")).await??;
    admin.send(RegisterGroup::new(&topic, &group)).await??;
    let copy = move |_: partix::Delivery| std::future::ready(Ok([Publish::new(&target, "a")]));
    let consumer =
        Consumer::builder(&log_in("app").await, &topic, &group).start_transform(copy).await?;
    assert_refused(Err::<(), _>(failure_of(&consumer).await), "Write right on transactional id");
    assert_eq!(admin.send(Committed::new(&topic, &group, 0)).await??, 0);
    Ok(())
}
