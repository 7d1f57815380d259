//! Dead-letter topics: their names, their room, and redrives that meet trouble.

use actix::Addr;
use partix::{
    CaughtUp, Consumer, ConsumerBuilder, CreateTopic, DeadLetter, DeleteTopic, Error, Limits,
    ListTopics, Nack, Pause, Publish, PurgeDeadLetters, Redrive, Resume, Stop,
};
use tokio::time::sleep;

use crate::common::Journal;
use crate::fixture::*;

/// Rejects everything until it is redriven.
async fn second_time_lucky(builder: ConsumerBuilder) -> (Addr<Consumer>, Journal<u64>) {
    judge(builder, |delivery| fail_if(!delivery.is_redriven(), Nack::reject)).await
}

async fn reject_all(builder: ConsumerBuilder) -> Addr<Consumer> {
    judge(builder, |_| Err(Nack::reject("no"))).await.0
}

/// Three records, and a dead-letter topic with room for two.
async fn cramped() -> Fixture {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1)).await;
    ask(&f.broker, CreateTopic::new(LETTERS, 1).budget(25_000)).await.unwrap();
    for _ in 0..3 {
        ask(&f.broker, Publish::new(TOPIC, [0; 10_000])).await.unwrap();
    }
    f
}

#[actix::test]
async fn the_topic_is_made_on_first_need_and_no_two_pairs_share_one() {
    let f = Fixture::new(CreateTopic::new("a", 1)).await;
    ask(&f.broker, CreateTopic::new("a.b", 1)).await.unwrap();
    reject_all(Consumer::builder(&f.broker, "a", "b.c")).await;
    reject_all(Consumer::builder(&f.broker, "a.b", "c")).await;
    assert_eq!(ask(&f.broker, ListTopics).await.unwrap(), ["a", "a.b"]);

    for topic in ["a", "a.b"] {
        ask(&f.broker, Publish::new(topic, topic)).await.unwrap();
    }
    ask(&f.broker, CaughtUp).await.unwrap();
    assert_eq!(f.log("a.b.c.dlq1").await[0].value(), b"a");
    assert_eq!(f.log("a.b.c.dlq").await[0].value(), b"a.b");
}

#[actix::test]
async fn the_largest_record_with_the_longest_names_and_error_still_fits() {
    let (topic, group) = ("🦀".repeat(100), "🦀".repeat(255));
    let f = Fixture::new(CreateTopic::new(&topic, 1).budget((1 << 20) + (128 << 10) + 32)).await;
    let largest = Publish::new(&topic, vec![1; 1 << 20]).key(vec![2; 64 << 10]);
    ask(&f.broker, largest.header("h", vec![3; (64 << 10) - 9])).await.unwrap();
    let (consumer, _) = judge(Consumer::builder(&f.broker, &topic, &group), |delivery| {
        if delivery.is_redriven() { Ok(()) } else { Err(Nack::reject("🦀".repeat(5_000))) }
    })
    .await;

    ask(&consumer, CaughtUp).await.unwrap();
    let letters = f.log(&format!("{topic}.{group}.dlq")).await;
    assert_eq!(letters[0].value().len(), 1 << 20);
    assert_eq!(DeadLetter::of(&letters[0]).unwrap().error, "🦀".repeat(1_024));
    assert_eq!(ask(&f.broker, Redrive::new(&topic, &group)).await.unwrap().handled, 1);
}

#[actix::test]
async fn a_tombstone_stays_one_and_a_missing_key_stays_missing() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1)).await;
    ask(&f.broker, Publish::tombstone(TOPIC, "")).await.unwrap();
    ask(&f.broker, Publish::new(TOPIC, "")).await.unwrap();
    ask(&reject_all(f.consumer()).await, CaughtUp).await.unwrap();

    let letters = f.log(LETTERS).await;
    let shapes = Vec::from_iter(letters.iter().map(|it| (it.key().is_some(), it.is_tombstone())));
    assert_eq!(shapes, [(true, true), (false, false)]);
}

#[actix::test]
async fn a_full_dead_letter_topic_stalls_the_partition_until_it_is_purged() {
    let f = cramped().await;
    let (consumer, calls) = second_time_lucky(f.consumer()).await;
    sleep(10 * MINUTE).await;
    let info = describe(&consumer).await;
    assert_eq!((info.is_stalled, info.dead_letters, f.committed().await), (true, 2, 2));
    let error = info.last_error.unwrap();
    assert!(error.starts_with("cannot store a dead letter") && error.contains("Redrive or purge"));
    assert!(!error.contains("seek") && !error.contains("drop_oldest"), "{error}");

    assert_eq!(ask(&f.broker, PurgeDeadLetters::new(TOPIC, GROUP)).await, Ok(2));
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((calls.entries(), f.dead().await.pop()), (vec![0, 1, 2], Some(2)));
}

#[actix::test]
async fn a_redrive_frees_the_room_of_its_letters() {
    let f = cramped().await;
    let (consumer, _) = second_time_lucky(f.consumer()).await;
    sleep(MINUTE).await;
    assert_eq!(ask(&f.broker, Redrive::new(TOPIC, GROUP)).await.unwrap().handled, 2);
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(f.committed().await, 3);
}

#[actix::test]
async fn a_purge_ends_a_redrive_whose_letters_have_no_room_to_die_again() {
    let f = cramped().await;
    let consumer = reject_all(f.consumer()).await;
    sleep(MINUTE).await;
    let redrive = f.broker.send(Redrive::new(TOPIC, GROUP));
    sleep(MINUTE).await;

    assert_eq!(ask(&f.broker, PurgeDeadLetters::new(TOPIC, GROUP)).await, Ok(2));
    let report = redrive.await.unwrap().unwrap();
    assert_eq!((report.handled, report.stopped_by), (0, Some(partix::RedriveStop::Purge)));
    ask(&consumer, CaughtUp).await.unwrap();
}

#[actix::test]
async fn a_purge_that_takes_nothing_leaves_a_redrive_alone() {
    let f = cramped().await;
    let (consumer, _) = second_time_lucky(f.consumer()).await;
    sleep(MINUTE).await;
    ask(&consumer, Pause).await.unwrap();
    let redrive = f.broker.send(Redrive::new(TOPIC, GROUP));
    sleep(MINUTE).await;

    let purge = PurgeDeadLetters::new(TOPIC, GROUP);
    assert_eq!(ask(&f.broker, purge.clone().only([])).await, Ok(0));
    assert!(ask(&f.broker, purge.only(["p0:99".parse().unwrap()])).await.is_err());
    ask(&consumer, Resume).await.unwrap();
    let report = redrive.await.unwrap().unwrap();
    assert_eq!((report.handled, report.stopped_by), (2, None));
}

#[actix::test]
async fn a_dead_letter_topic_that_cannot_be_made_stalls_the_partition() {
    let f = Fixture::with_limits(Limits::default().topics(1), CreateTopic::new(TOPIC, 1)).await;
    f.fill(0, 0..2).await;
    let (consumer, calls) = second_time_lucky(f.consumer()).await;
    sleep(MINUTE).await;
    let info = describe(&consumer).await;
    assert_eq!((info.is_stalled, calls.entries(), f.committed().await), (true, vec![0], 0));
    assert!(info.last_error.unwrap().contains("the number of topics"));
}

#[actix::test]
async fn a_deleted_dead_letter_topic_is_made_again() {
    let f = Fixture::filled(1).await;
    let consumer = reject_all(f.consumer()).await;
    ask(&consumer, CaughtUp).await.unwrap();
    ask(&f.broker, DeleteTopic::new(LETTERS)).await.unwrap();
    f.fill(0, 1..2).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(f.dead().await, [1]);
}

#[actix::test]
async fn a_letter_that_fails_again_becomes_a_new_one_with_its_first_origin() {
    let f = Fixture::filled(3).await;
    let (consumer, _) = judge(f.consumer(), |it| fail_if(it.offset() == 2, Nack::reject)).await;
    ask(&consumer, CaughtUp).await.unwrap();
    for _ in 0..2 {
        assert_eq!(ask(&f.broker, Redrive::new(TOPIC, GROUP)).await.unwrap().failed_again, 1);
    }
    assert_eq!(f.dead().await, [2, 2, 2]);
    assert_eq!(f.log(LETTERS).await[2].headers().count(), 6);
}

#[actix::test]
async fn groups_that_share_a_dead_letter_topic_redrive_and_purge_only_their_own() {
    let f = Fixture::filled(2).await;
    ask(&f.broker, CreateTopic::new("refunds", 1)).await.unwrap();
    ask(&f.broker, Publish::new("refunds", "r")).await.unwrap();
    ask(&f.broker, CreateTopic::new("failed", 2)).await.unwrap();
    ask(&f.broker, Publish::new("failed", "not a letter")).await.unwrap();
    for (topic, group) in [(TOPIC, GROUP), (TOPIC, "audit"), ("refunds", GROUP)] {
        let builder = Consumer::builder(&f.broker, topic, group).dead_letter_topic("failed");
        second_time_lucky(builder).await;
    }
    ask(&f.broker, CaughtUp).await.unwrap();

    ask(&f.broker, PurgeDeadLetters::new(TOPIC, "audit")).await.unwrap();
    for (topic, group, letters) in [(TOPIC, GROUP, 2), (TOPIC, "audit", 0), ("refunds", GROUP, 1)] {
        assert_eq!(ask(&f.broker, Redrive::new(topic, group)).await.unwrap().handled, letters);
    }
}

#[actix::test]
async fn a_redrive_needs_a_running_consumer_and_a_purge_does_not() {
    let f = Fixture::filled(2).await;
    let purge = PurgeDeadLetters::new(TOPIC, GROUP);
    assert!(matches!(ask(&f.broker, purge.clone()).await, Err(Error::UnknownGroup { .. })));
    let consumer = reject_all(f.consumer().dead_letter_topic("failed")).await;
    ask(&consumer, CaughtUp).await.unwrap();
    ask(&consumer, Stop::within(SECOND)).await.unwrap();

    let redrive = ask(&f.broker, Redrive::new(TOPIC, GROUP)).await;
    assert!(matches!(redrive, Err(Error::NoConsumer { .. })));
    assert_eq!(ask(&f.broker, purge.dead_letter_topic("failed")).await, Ok(2));
    let mistyped = ask(&f.broker, PurgeDeadLetters::new("typo", GROUP)).await;
    assert!(matches!(mistyped, Err(Error::UnknownTopic { .. })));
}

#[actix::test]
async fn a_redrive_waits_out_a_pause_and_a_second_one_is_refused() {
    let f = Fixture::filled(200).await;
    let (consumer, _) = second_time_lucky(f.consumer()).await;
    ask(&consumer, CaughtUp).await.unwrap();
    ask(&consumer, Pause).await.unwrap();
    let first = f.broker.send(Redrive::new(TOPIC, GROUP));
    settle().await;

    assert!(matches!(ask(&f.broker, Redrive::new(TOPIC, GROUP)).await, Err(Error::Busy { .. })));
    ask(&consumer, Resume).await.unwrap();
    assert_eq!(first.await.unwrap().unwrap().handled, 200);
}

#[actix::test]
async fn a_redrive_cut_short_by_a_stop_fails_and_the_next_one_has_the_rest() {
    let f = Fixture::filled(3).await;
    let (first, _) = judge(f.consumer(), |delivery| {
        fail_if(!delivery.is_redriven(), Nack::reject)?;
        fail_if(delivery.offset() == 1, Nack::unavailable)
    })
    .await;
    ask(&first, CaughtUp).await.unwrap();
    let redrive = f.broker.send(Redrive::new(TOPIC, GROUP));
    settle().await;
    ask(&first, Stop::within(SECOND)).await.unwrap();
    assert_eq!(redrive.await, Ok(Err(Error::Closed)));

    let (_, calls) = second_time_lucky(f.consumer()).await;
    assert_eq!(ask(&f.broker, Redrive::new(TOPIC, GROUP)).await.unwrap().handled, 2);
    assert_eq!(calls.entries(), [1, 2]);
}
