//! Which records a topic gives up, and how their readers learn of it.

use std::ops::Range;

use futures::future::try_join_all;
use partix::{
    CaughtUp, Consume, CreateTopic, Delivery, DescribeConsumer, DescribeTopic, Error, Fetch, Poll,
    Position, RegisterGroup, Seek,
};
use tokio::time::{Instant, sleep};

use crate::common::{Journal, in_time, offsets, values};
use crate::fixture::{Fixture, SECOND, TOPIC, assert_took, blamed, holding, value};

async fn publish_each(log: &Fixture, partition: u32, numbers: Range<u64>) {
    for number in numbers {
        log.publish(partition, number).await.unwrap();
    }
}

/// Checks that `group`, whose place is 0 in a log that holds 3 to 6, is told so once by each read.
async fn assert_told_of_gap(log: &Fixture, group: &str) {
    let polled = log.broker.send(Poll::new(TOPIC, group, 0, 2)).await.unwrap().unwrap();
    assert_eq!((polled.gap(), offsets(&polled)), (Some(0..3), vec![3, 4]));

    let seen = Journal::new();
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        journal.push((delivery.offset(), delivery.gap()));
        async { Ok(()) }
    };
    let consumer = log.consumer(group).start(handler).await.unwrap();
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    assert_eq!(seen.entries(), [(3, Some(0..3)), (4, None), (5, None), (6, None)]);
    assert_eq!(consumer.send(DescribeConsumer).await.unwrap().unwrap().skipped, 3);
}

#[actix::test]
async fn a_partition_with_no_group_keeps_everything() {
    let log = Fixture::new(holding(4, 1)).await;
    log.fill(0, 0..4).await;
    assert_eq!(log.numbers(0, 0).await, [0, 1, 2, 3]);

    assert_eq!(blamed(log.publish(0, 4).await), None);
    assert_eq!(log.held(0).await, 0..4);
}

#[actix::test]
async fn consumed_records_stay_for_replay_until_their_room_is_needed() {
    let log = Fixture::new(holding(4, 1)).await;
    log.fill(0, 0..4).await;
    log.broker.send(Consume::new(TOPIC, "billing", 0, 4)).await.unwrap().unwrap();
    sleep(86_400 * SECOND).await;
    assert_eq!(log.numbers(0, 0).await, [0, 1, 2, 3]);

    log.publish(0, 4).await.unwrap();
    assert_eq!(log.held(0).await, 1..5);
}

#[actix::test]
async fn only_what_every_group_has_committed_is_evicted() {
    let log = Fixture::new(holding(4, 1)).await;
    log.fill(0, 0..4).await;
    log.commit("ahead", 0, 4).await;
    log.commit("behind", 0, 2).await;

    publish_each(&log, 0, 4..6).await;
    assert_eq!(blamed(log.publish(0, 6).await).as_deref(), Some("behind"));
    assert_eq!(log.held(0).await, 2..6);
}

#[actix::test]
async fn one_partition_may_use_the_whole_budget_and_gives_it_up_to_another() {
    let log = Fixture::new(holding(4, 4)).await;
    log.register("billing").await;
    publish_each(&log, 0, 0..4).await;
    assert_eq!(blamed(log.publish(3, 0).await).as_deref(), Some("billing"));

    log.commit("billing", 0, 4).await;
    publish_each(&log, 3, 0..4).await;
    assert_eq!([log.held(0).await, log.held(3).await], [4..4, 0..4]);
}

#[actix::test]
async fn one_batch_takes_its_room_from_several_partitions() {
    let log = Fixture::new(holding(4, 3)).await;
    for partition in 0..2 {
        log.fill(partition, 0..2).await;
        log.commit("billing", partition, 2).await;
    }
    log.fill(2, 0..4).await;
    assert_eq!([log.held(0).await, log.held(1).await, log.held(2).await], [2..2, 2..2, 0..4]);
}

#[actix::test]
async fn a_group_counts_only_on_partitions_it_has_used_until_it_is_registered() {
    let log = Fixture::new(holding(4, 2)).await;
    log.fill(0, 0..4).await;
    log.commit("billing", 0, 4).await;
    log.broker.send(Poll::new(TOPIC, "audit", 1, 1)).await.unwrap().unwrap();
    log.publish(0, 4).await.unwrap();

    log.register("audit").await;
    assert_eq!(blamed(log.publish(0, 5).await).as_deref(), Some("audit"));
    let late = log.broker.send(Poll::new(TOPIC, "audit", 0, 1)).await.unwrap().unwrap();
    assert_eq!((late.gap(), offsets(&late)), (Some(0..1), vec![1]));
}

#[actix::test]
async fn a_poll_makes_a_group_count_but_asking_for_its_offset_does_not() {
    let log = Fixture::new(holding(4, 1)).await;
    log.fill(0, 0..4).await;
    log.commit("billing", 0, 4).await;
    assert_eq!(log.committed("audit", 0).await, 0);
    log.publish(0, 4).await.unwrap();

    let polled = log.broker.send(Poll::new(TOPIC, "audit", 0, 1)).await.unwrap().unwrap();
    assert_eq!((polled.gap(), offsets(&polled)), (None, vec![1]));
    assert_eq!(blamed(log.publish(0, 5).await).as_deref(), Some("audit"));
}

#[actix::test]
async fn a_feed_drops_its_oldest_records_without_waiting_and_tells_of_the_gap() {
    let log = Fixture::new(holding(4, 1).drop_oldest()).await;
    log.register("billing").await;
    let start = Instant::now();
    publish_each(&log, 0, 0..7).await;
    assert!(start.elapsed().is_zero());
    assert_told_of_gap(&log, "billing").await;
}

#[actix::test]
async fn a_feed_refuses_nothing_of_a_burst_far_larger_than_its_budget() {
    let log = Fixture::new(holding(4, 1).drop_oldest()).await;
    let ids = try_join_all((0..1_000).map(|number| log.publish(0, number))).await.unwrap();
    assert!(ids.iter().map(|id| id.offset()).eq(0..1_000));
    assert_eq!(log.numbers(0, 999).await, [999]);
}

#[actix::test]
async fn a_feed_gives_up_committed_records_before_unread_ones() {
    let log = Fixture::new(holding(4, 2).drop_oldest()).await;
    log.register("billing").await;
    log.fill(0, 0..3).await;
    log.fill(1, 0..1).await;
    log.commit("billing", 1, 1).await;

    log.publish(0, 3).await.unwrap();
    assert_eq!([log.held(0).await, log.held(1).await], [0..4, 1..1]);
}

#[actix::test]
async fn a_group_that_holds_nothing_back_is_passed_and_told_of_the_gap() {
    let log = Fixture::new(holding(4, 1)).await;
    let register = RegisterGroup::new(TOPIC, "dashboard").hold_back(false);
    log.broker.send(register).await.unwrap().unwrap();
    publish_each(&log, 0, 0..7).await;
    assert_told_of_gap(&log, "dashboard").await;
}

#[actix::test]
async fn a_group_that_holds_nothing_back_takes_nothing_from_one_that_does() {
    let log = Fixture::new(holding(4, 1)).await;
    log.broker.send(RegisterGroup::new(TOPIC, "a").hold_back(false)).await.unwrap().unwrap();
    log.register("billing").await;
    log.fill(0, 0..4).await;
    assert_eq!(blamed(log.publish(0, 4).await).as_deref(), Some("billing"));
}

#[actix::test]
async fn consume_tells_of_a_gap_once() {
    let log = Fixture::new(holding(4, 1).drop_oldest()).await;
    log.register("billing").await;
    publish_each(&log, 0, 0..7).await;

    for expected in [(Some(0..3), vec![3, 4]), (None, vec![5, 6])] {
        let taken = log.broker.send(Consume::new(TOPIC, "billing", 0, 2)).await.unwrap().unwrap();
        assert_eq!((taken.gap(), offsets(&taken)), expected);
    }
}

#[actix::test]
async fn a_rewind_holds_its_records_back_and_a_skip_frees_them() {
    let log = Fixture::new(holding(4, 1)).await;
    log.fill(0, 0..4).await;
    log.commit("billing", 0, 4).await;

    log.broker.send(Seek::new(TOPIC, "billing", Position::Earliest)).await.unwrap().unwrap();
    assert_eq!(blamed(log.publish(0, 4).await).as_deref(), Some("billing"));

    let waiting = log.publish(0, 4);
    log.broker.send(Seek::new(TOPIC, "billing", Position::Latest)).await.unwrap().unwrap();
    assert_eq!(waiting.await.unwrap().offset(), 4);
}

#[actix::test]
async fn seeking_or_fetching_an_evicted_offset_fails_and_changes_nothing() {
    let log = Fixture::new(holding(4, 1)).await;
    log.fill(0, 0..4).await;
    log.commit("billing", 0, 4).await;
    publish_each(&log, 0, 4..6).await;

    let fetched = log.broker.send(Fetch::new(TOPIC, 0, 1, 1)).await.unwrap().unwrap_err();
    assert!(matches!(fetched, Error::OffsetOutOfRange { offset: 1, earliest: 2, end: 6, .. }));
    assert!(fetched.to_string().contains("evicted"), "{fetched}");
    let sought = log.broker.send(Seek::new(TOPIC, "billing", Position::Offset(1))).await.unwrap();
    assert_eq!(sought, Err(fetched));

    assert_eq!(log.committed("billing", 0).await, 4);
    log.publish(0, 6).await.expect("the refused seek holds nothing back");
}

#[actix::test]
async fn records_that_were_fetched_stay_readable_after_their_eviction() {
    let log = Fixture::new(holding(4, 1).drop_oldest()).await;
    log.fill(0, 0..4).await;
    let fetched = log.broker.send(Fetch::new(TOPIC, 0, 0, 4)).await.unwrap().unwrap();
    log.fill(0, 4..8).await;

    assert_eq!(log.held(0).await, 4..8);
    assert_eq!(values(&fetched), Vec::from_iter((0..4).map(value)));
}

#[actix::test]
async fn records_go_at_the_age_limit_and_no_sooner_whether_committed_or_not() {
    let log = Fixture::new(CreateTopic::new(TOPIC, 1).max_age(160 * SECOND)).await;
    log.register("billing").await;
    log.fill(0, 0..3).await;
    sleep(100 * SECOND).await;
    log.fill(0, 3..7).await;

    sleep(59 * SECOND).await;
    assert_eq!(log.held(0).await, 0..7);
    sleep(12 * SECOND).await;
    assert_told_of_gap(&log, "billing").await;

    sleep(100 * SECOND).await;
    assert_eq!(log.held(0).await, 7..7);
    assert_eq!(log.broker.send(DescribeTopic::new(TOPIC)).await.unwrap().unwrap().bytes, Some(0));
}

#[actix::test]
async fn expiry_lets_a_waiting_publish_in() {
    let log = Fixture::new(holding(4, 1).max_age(SECOND / 2)).await;
    log.fill(0, 0..4).await;

    let start = Instant::now();
    assert_eq!(log.publish(0, 4).await.unwrap().offset(), 4);
    assert_took(start, SECOND / 2 + SECOND / 32);
}
