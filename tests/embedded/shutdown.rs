//! What `Stop` and `Shutdown` finish, and what they report as left undone.

use std::time::Duration;

use partix::{
    Backlog, CaughtUp, Delivery, DescribeGroup, Error, ListTopics, Poll, Producer, Publish,
    Shutdown, Stop,
};
use tokio::time::{Instant, sleep};

use crate::common::in_time;
use crate::fixture::{Fixture, Member, SECOND, TOPIC, assert_took, holding, settle, value};

const GROUP: &str = "billing";

/// Five records, and a consumer that is in the handler of the first.
async fn busy() -> (Fixture, Member) {
    let log = Fixture::with_partitions(1).await;
    log.fill(0, 0..5).await;
    let member = Member::gated(log.consumer(GROUP)).await;
    member.calls.until_len(1).await;
    (log, member)
}

/// Each entry's group, partition, committed offset and count.
fn summary(backlog: &[Backlog]) -> Vec<(&str, u32, u64, u64)> {
    backlog.iter().map(|it| (it.group.as_str(), it.partition, it.committed, it.records)).collect()
}

#[track_caller]
fn unfinished<T>(result: &Result<T, Error>) -> Vec<(&str, u32, u64, u64)> {
    match result.as_ref().err() {
        Some(Error::Unfinished { left, .. }) => summary(left),
        other => panic!("expected Unfinished, got {other:?}"),
    }
}

#[actix::test]
async fn stop_finishes_the_running_handler_commits_it_and_leaves_the_backlog() {
    let (log, member) = busy().await;
    let start = Instant::now();
    let stopped = member.consumer.send(Stop::within(10 * SECOND));
    sleep(3 * SECOND).await;
    member.gate.open();
    assert_eq!(stopped.await, Ok(Ok(())));
    assert_took(start, 3 * SECOND);
    assert_eq!(member.offsets(0), [0]);
    let group = log.broker.send(DescribeGroup::new(TOPIC, GROUP)).await.unwrap().unwrap();
    assert_eq!((group.members.len(), group.lag()), (0, 4));

    let next = Member::prompt(log.consumer(GROUP)).await;
    in_time(next.consumer.send(CaughtUp)).await.unwrap().unwrap();
    assert_eq!(next.offsets(0), [1, 2, 3, 4]);
}

#[actix::test]
async fn stop_reports_the_handler_that_it_cancels_at_its_deadline() {
    let (log, member) = busy().await;
    let start = Instant::now();
    let stopped = member.consumer.send(Stop::within(5 * SECOND)).await.unwrap();
    assert_took(start, 5 * SECOND);
    assert_eq!(unfinished(&stopped), [(GROUP, 0, 0, 1)]);

    member.gate.open();
    settle().await;
    assert_eq!(log.committed(GROUP, 0).await, 0);
}

#[actix::test]
async fn a_second_stop_can_bring_the_deadline_forward_and_both_are_answered() {
    let (log, member) = busy().await;
    let start = Instant::now();
    let patient = member.consumer.send(Stop::within(20 * SECOND));
    let hurried = member.consumer.send(Stop::within(SECOND)).await.unwrap();
    assert_eq!(unfinished(&hurried), [(GROUP, 0, 0, 1)]);
    assert_eq!(patient.await, Ok(hurried));

    let next = Member::prompt(log.consumer(GROUP)).await;
    next.calls.until_len(5).await;
    assert_took(start, SECOND);
}

#[actix::test]
async fn stop_with_no_time_succeeds_when_nothing_is_running() {
    let log = Fixture::with_partitions(2).await;
    log.fill(0, 0..3).await;
    let member = Member::prompt(log.consumer(GROUP)).await;
    in_time(member.consumer.send(CaughtUp)).await.unwrap().unwrap();
    assert_eq!(member.consumer.send(Stop::within(Duration::ZERO)).await, Ok(Ok(())));
}

#[actix::test]
async fn shutdown_waits_for_publishes_that_are_waiting_for_room() {
    let log = Fixture::new(holding(2, 1)).await;
    let member = Member::gated(log.consumer(GROUP)).await;
    (0..10).for_each(|number| log.broker.do_send(Publish::new(TOPIC, value(number))));

    let shutdown = log.broker.send(Shutdown::within(20 * SECOND));
    sleep(SECOND / 2).await;
    member.gate.open();
    assert_eq!(shutdown.await.unwrap().unwrap().backlog, []);
    assert_eq!(member.offsets(0), Vec::from_iter(0..10));
}

#[actix::test]
async fn shutdown_reports_the_backlog_of_groups_with_no_consumer_without_waiting() {
    let (log, member) = busy().await;
    log.commit("audit", 0, 2).await;
    log.commit("done", 0, 5).await;
    member.gate.open();

    let start = Instant::now();
    let report = log.broker.send(Shutdown::within(20 * SECOND)).await.unwrap().unwrap();
    assert!(start.elapsed().is_zero());
    assert_eq!(summary(&report.backlog), [("audit", 0, 2, 3)]);
}

#[actix::test]
async fn shutdown_counts_what_a_consumer_that_was_just_stopped_left_as_backlog() {
    let (log, member) = busy().await;
    let stopped = member.consumer.send(Stop::within(SECOND));
    settle().await;
    member.gate.open();
    stopped.await.unwrap().unwrap();

    let report = log.broker.send(Shutdown::within(SECOND)).await.unwrap().unwrap();
    assert_eq!(summary(&report.backlog), [(GROUP, 0, 1, 4)]);
}

#[actix::test]
async fn shutdown_fails_at_its_deadline_and_says_how_many_records_are_left() {
    let (log, _member) = busy().await;
    let start = Instant::now();
    let result = log.broker.send(Shutdown::within(5 * SECOND)).await.unwrap();
    assert_took(start, 5 * SECOND);
    assert_eq!(unfinished(&result), [(GROUP, 0, 0, 5)]);
    let text = result.unwrap_err().to_string();
    assert!(text.contains("5 records") && text.contains(TOPIC), "{text}");
}

#[actix::test]
async fn shutdown_fails_if_publishes_still_wait_for_room_at_its_deadline() {
    let log = Fixture::new(holding(1, 1)).await;
    log.fill(0, 0..1).await;
    let waiting = log.publish(0, 1);

    let result = log.broker.send(Shutdown::within(SECOND / 10)).await.unwrap();
    assert!(matches!(result, Err(Error::Unavailable { .. })), "{result:?}");
    assert_eq!(waiting.await, Err(Error::Closed));
}

#[actix::test]
async fn shutdown_fails_if_records_that_a_producer_accepted_are_refused_while_it_drains() {
    let log = Fixture::new(holding(2, 1)).await;
    log.fill(0, 0..2).await;
    let member = Member::gated(log.consumer(GROUP)).await;
    Producer::open(&log.broker, TOPIC).await.unwrap().enqueue(value(2)).await.unwrap();

    let shutdown = log.broker.send(Shutdown::within(20 * SECOND));
    sleep(2 * SECOND).await;
    member.gate.open();
    let result = shutdown.await.unwrap();
    assert!(result.is_err() || member.offsets(0) == [0, 1, 2], "a record was lost: {result:?}");
}

#[actix::test]
async fn a_draining_broker_takes_publishes_but_no_new_consumers() {
    let (log, member) = busy().await;
    let shutdowns = [(); 2].map(|()| log.broker.send(Shutdown::within(20 * SECOND)));
    settle().await;

    log.publish(0, 5).await.unwrap();
    let late = log.consumer("late").start(|_: Delivery| async { Ok(()) }).await;
    assert_eq!(late.err(), Some(Error::Closed));

    member.gate.open();
    for shutdown in shutdowns {
        assert_eq!(shutdown.await.unwrap().unwrap().backlog, []);
    }
    assert_eq!(member.offsets(0), Vec::from_iter(0..6));
}

#[actix::test]
async fn after_a_shutdown_long_polls_have_ended_and_everything_is_refused() {
    let log = Fixture::with_partitions(1).await;
    let poll = log.broker.send(Poll::new(TOPIC, GROUP, 0, 1).wait(600 * SECOND));
    log.broker.send(Shutdown::within(SECOND)).await.unwrap().unwrap();

    assert_eq!(in_time(poll).await.unwrap().err(), Some(Error::Closed));
    assert_eq!(log.publish(0, 0).await, Err(Error::Closed));
    assert!(log.broker.send(ListTopics).await.is_err());
    assert!(!log.broker.connected());
}
