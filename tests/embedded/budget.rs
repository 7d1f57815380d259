//! What a publish meets when its topic is full.

use actix::Actor;
use futures::future::join_all;
use partix::{
    Broker, Consume, CreateTopic, DeleteGroup, DeleteTopic, DescribeBroker, DescribeTopic, Error,
    Limits, NewRecord, Poll, Publish, PublishBatch,
};
use tokio::time::{Instant, sleep};

use crate::fixture::{Fixture, Member, SECOND, TOPIC, assert_took, blamed, holding, settle, value};

/// Four records fill it, and group "slow" has committed none of them.
async fn full_topic() -> Fixture {
    let log = Fixture::new(holding(4, 1)).await;
    log.register("slow").await;
    log.fill(0, 0..4).await;
    log
}

#[actix::test]
async fn a_publish_fails_after_a_second_and_names_the_group_furthest_behind() {
    let log = full_topic().await;
    log.commit("fast", 0, 4).await;

    let start = Instant::now();
    let error = log.publish(0, 4).await.unwrap_err();
    assert_took(start, SECOND);
    let text = error.to_string();
    assert!(text.contains(TOPIC) && text.contains("slow") && text.contains("catch up"), "{text}");
    assert!(error.is_transient());
    assert_eq!(blamed::<()>(Err(error)).as_deref(), Some("slow"));
    assert_eq!(log.held(0).await, 0..4);
}

#[actix::test]
async fn each_waiting_publish_has_a_second_of_its_own() {
    let log = full_topic().await;
    let first = log.publish(0, 4);
    sleep(SECOND / 2).await;

    let start = Instant::now();
    let second = log.publish(0, 5);
    assert!(blamed(first.await).is_some());
    assert_took(start, SECOND / 2);
    assert!(blamed(second.await).is_some());
    assert_took(start, SECOND);
}

#[actix::test]
async fn the_wait_for_room_can_be_set() {
    tokio::time::pause();
    let limits = Limits::default().full_wait(7 * SECOND);
    let log = Fixture { broker: Broker::builder().limits(limits).start().unwrap() };
    log.broker.send(holding(1, 1)).await.unwrap().unwrap();
    log.fill(0, 0..1).await;

    let start = Instant::now();
    assert_eq!(blamed(log.publish(0, 1).await), None);
    assert_took(start, 7 * SECOND);
}

#[actix::test]
async fn a_commit_lets_waiting_publishes_in_in_order() {
    let log = full_topic().await;
    let start = Instant::now();
    let [fourth, fifth, sixth] = [4, 5, 6].map(|number| log.publish(0, number));
    sleep(SECOND / 2).await;

    log.commit("slow", 0, 2).await;
    assert_eq!(fourth.await.unwrap().offset(), 4);
    assert_eq!(fifth.await.unwrap().offset(), 5);
    assert_took(start, SECOND / 2);
    assert!(blamed(sixth.await).is_some());
    assert_eq!(log.numbers(0, 2).await, [2, 3, 4, 5]);
}

#[actix::test]
async fn a_small_publish_that_would_fit_does_not_overtake_one_that_waits() {
    let log = full_topic().await;
    let large = log.publish(0, 4);
    let small = log.broker.send(Publish::new(TOPIC, "5"));
    settle().await;
    assert_eq!(log.held(0).await, 0..4);

    log.commit("slow", 0, 4).await;
    large.await.unwrap();
    small.await.unwrap().unwrap();
    assert_eq!(log.numbers(0, 4).await, [4, 5]);
}

#[actix::test]
async fn a_running_consumer_lets_far_more_than_the_budget_through() {
    let log = Fixture::new(holding(4, 1)).await;
    let member = Member::prompt(log.consumer("billing")).await;
    for number in 0..100 {
        log.publish(0, number).await.unwrap();
        let topic = log.broker.send(DescribeTopic::new(TOPIC)).await.unwrap().unwrap();
        assert!(topic.bytes <= topic.budget, "{topic:?}");
    }
    member.calls.until_len(100).await;
    assert_eq!(member.offsets(0), Vec::from_iter(0..100));
}

#[actix::test]
async fn a_batch_that_fits_only_in_part_stores_nothing_on_any_partition() {
    let log = Fixture::new(holding(4, 2)).await;
    log.register("slow").await;
    log.fill(0, 0..2).await;
    let batch = || {
        let records = [1, 0, 1].map(|partition| NewRecord::new(value(9)).partition(partition));
        log.broker.send(PublishBatch::new(TOPIC, records))
    };

    assert!(blamed(batch().await.unwrap()).is_some());
    assert_eq!([log.held(0).await, log.held(1).await], [0..2, 0..0]);

    log.commit("slow", 0, 1).await;
    let ids = batch().await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(ids.iter().map(ToString::to_string)), ["p1:0", "p0:2", "p1:1"]);
}

#[actix::test]
async fn a_batch_or_record_over_the_budget_fails_at_once_and_evicts_nothing() {
    let log = full_topic().await;
    log.commit("slow", 0, 4).await;

    let start = Instant::now();
    let batch = log.broker.send(PublishBatch::new(TOPIC, (0..5).map(value))).await.unwrap();
    let record = log.broker.send(Publish::new(TOPIC, value(0).repeat(5))).await.unwrap();
    assert!(matches!(batch, Err(Error::TooLarge { .. })), "{batch:?}");
    assert!(matches!(record, Err(Error::TooLarge { .. })), "{record:?}");
    assert!(start.elapsed().is_zero());
    assert_eq!(log.held(0).await, 0..4);
}

#[actix::test]
async fn reads_and_commits_do_not_wait_behind_waiting_publishes() {
    let log = full_topic().await;
    let waiting = log.publish(0, 4);
    settle().await;

    let start = Instant::now();
    assert_eq!(log.numbers(0, 0).await, [0, 1, 2, 3]);
    assert_eq!(log.broker.send(Poll::new(TOPIC, "slow", 0, 9)).await.unwrap().unwrap().len(), 4);
    assert_eq!(log.broker.send(Consume::new(TOPIC, "a", 0, 9)).await.unwrap().unwrap().len(), 4);
    log.commit("b", 0, 3).await;
    assert_eq!(log.committed("b", 0).await, 3);
    assert!(start.elapsed().is_zero());
    assert!(blamed(waiting.await).is_some());
}

#[actix::test]
async fn only_a_few_megabytes_of_publishes_wait_and_the_rest_fail_at_once() {
    let log = full_topic().await;
    let start = Instant::now();
    let has_waited = join_all((0..1_000).map(|number| {
        let sent = log.publish(0, number);
        async move {
            assert_eq!(blamed(sent.await).as_deref(), Some("slow"));
            start.elapsed() >= SECOND
        }
    }))
    .await;

    let waited = has_waited.iter().filter(|&&has_waited| has_waited).count();
    assert!((1..=(2 << 20) / value(0).len()).contains(&waited), "{waited} waited");
    assert!(!has_waited[..waited].contains(&false), "the earliest are the ones that wait");
}

#[actix::test]
async fn deleting_the_group_in_the_way_lets_a_waiting_publish_in() {
    let log = full_topic().await;
    log.commit("fast", 0, 4).await;
    let waiting = log.publish(0, 4);
    settle().await;

    log.broker.send(DeleteGroup::new(TOPIC, "slow")).await.unwrap().unwrap();
    assert_eq!(waiting.await.unwrap().offset(), 4);
    assert_eq!(log.held(0).await, 1..5);
}

#[actix::test]
async fn deleting_the_topic_fails_a_waiting_publish() {
    let log = full_topic().await;
    let waiting = log.publish(0, 4);
    settle().await;

    log.broker.send(DeleteTopic::new(TOPIC)).await.unwrap().unwrap();
    assert!(matches!(waiting.await, Err(Error::UnknownTopic { .. })));
}

#[actix::test]
async fn a_full_topic_does_not_hold_up_another() {
    let log = full_topic().await;
    log.broker.send(CreateTopic::new("other", 1)).await.unwrap().unwrap();
    let waiting = log.publish(0, 4);

    let start = Instant::now();
    log.broker.send(Publish::new("other", value(0))).await.unwrap().unwrap();
    assert!(start.elapsed().is_zero());
    assert!(blamed(waiting.await).is_some());
}

#[actix::test]
async fn only_failures_that_no_caller_hears_of_are_counted() {
    tokio::time::pause();
    let log = Fixture { broker: Broker::default().start() };
    log.broker.do_send(holding(1, 1));
    log.broker.do_send(Publish::new(TOPIC, value(0)));
    log.broker.do_send(Publish::new(TOPIC, value(1)));
    log.broker.do_send(PublishBatch::new(TOPIC, [value(2)]));
    log.broker.do_send(Publish::new(TOPIC, "no such partition").partition(1));
    log.broker.do_send(Publish::new("missing", "no such topic"));
    assert_eq!(blamed(log.publish(0, 3).await), None);

    let info = log.broker.send(DescribeBroker).await.unwrap().unwrap();
    assert_eq!(info.unheard_failures, 4);
    assert_eq!(log.numbers(0, 0).await, [0]);
}
