//! What a deleted topic, or a mistyped name, must not leave behind.

use std::future::ready;

use partix::{
    CaughtUp, Committed, CreateTopic, DeleteGroup, DeleteTopic, Delivery, Error, ListDeadLetters,
    ListGroups, Nack, Position, PurgeDeadLetters, Redrive, RegisterGroup, Seek,
};

use super::{Fixture, ask, stop};
use crate::backend::unique;
use crate::common::in_time;

/// Leaves two dead letters in `letters`, or in the default topic, and deletes the topic.
async fn deleted_with_letters(letters: Option<&String>) -> Result<Fixture, Error> {
    let f = Fixture::filled(1, 2).await?;
    let builder = letters.into_iter().fold(f.consumer(), |it, topic| it.dead_letter_topic(topic));
    let consumer = in_time(builder.start(|_: Delivery| ready(Err(Nack::reject("old"))))).await?;
    ask(&consumer, CaughtUp).await?;
    stop(&consumer).await?;
    ask(&f.broker, DeleteTopic::new(&f.topic)).await?;
    Ok(f)
}

#[actix::test]
async fn a_deleted_topics_letters_never_reach_a_new_topic_of_its_name() -> Result<(), Error> {
    for letters in [None, Some(unique("failed"))] {
        let f = deleted_with_letters(letters.as_ref()).await?;
        assert!(ask(&f.broker, CreateTopic::new(&f.topic, 1)).await?);
        let builder = letters.iter().fold(f.consumer(), |it, topic| it.dead_letter_topic(topic));
        let consumer = in_time(builder.start(|_: Delivery| ready(Ok(())))).await?;
        assert_eq!(ask(&f.broker, Redrive::new(&f.topic, &f.group)).await?.handled, 0);
        stop(&consumer).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_deleted_topics_letters_can_still_be_purged() -> Result<(), Error> {
    let f = deleted_with_letters(None).await?;
    ask(&f.broker, PurgeDeadLetters::new(&f.topic, &f.group)).await?;
    let letters = format!("{}.{}.dlq", f.topic, f.group);
    assert_eq!(ask(&f.broker, Committed::new(letters, &f.group, 0)).await?, 2);

    let mistyped = ask(&f.broker, PurgeDeadLetters::new(unique("other"), &f.group)).await;
    assert!(matches!(mistyped, Err(Error::UnknownTopic { .. })), "{mistyped:?}");
    Ok(())
}

#[actix::test]
async fn a_seek_of_an_unknown_group_is_refused_and_creates_none() -> Result<(), Error> {
    let f = Fixture::filled(1, 3).await?;
    let seek = Seek::new(&f.topic, &f.group, Position::Latest);
    let refused = ask(&f.broker, seek.clone()).await;
    assert!(matches!(refused, Err(Error::UnknownGroup { .. })), "{refused:?}");
    assert!(ask(&f.broker, ListGroups::new(&f.topic)).await?.is_empty());

    ask(&f.broker, RegisterGroup::new(&f.topic, &f.group)).await?;
    ask(&f.broker, seek).await?;
    assert_eq!(f.committed().await?, [3]);
    Ok(())
}

#[actix::test]
async fn the_letters_of_a_misspelt_group_are_an_error_but_a_deleted_groups_are_not()
-> Result<(), Error> {
    for letters in [None, Some(unique("failed"))] {
        let f = Fixture::filled(1, 2).await?;
        let letters = letters.unwrap_or(format!("{}.{}.dlq", f.topic, f.group));
        let list = ListDeadLetters::new(&f.topic, &f.group).dead_letter_topic(&letters);
        let purge = PurgeDeadLetters::new(&f.topic, &f.group).dead_letter_topic(&letters);
        let listed = ask(&f.broker, list.clone()).await;
        assert!(matches!(listed, Err(Error::UnknownGroup { .. })), "{listed:?}");
        let purged = ask(&f.broker, purge.clone()).await;
        assert!(matches!(purged, Err(Error::UnknownGroup { .. })), "{purged:?}");

        let builder = f.consumer().dead_letter_topic(&letters);
        let consumer = in_time(builder.start(|_: Delivery| ready(Err(Nack::reject("no"))))).await?;
        ask(&consumer, CaughtUp).await?;
        stop(&consumer).await?;
        ask(&f.broker, DeleteGroup::new(&f.topic, &f.group)).await?;
        assert_eq!(ask(&f.broker, list).await?.letters.len(), 2);
        assert_eq!(ask(&f.broker, purge).await?, 2);
    }
    Ok(())
}
