//! What a shutdown waits for when consumers are waiting too.

use partix::{
    Backlog, CaughtUp, Consumer, CreateTopic, Delivery, Error, Nack, Publish, Redrive, Shutdown,
};
use tokio::time::sleep;

use crate::fixture::*;
use crate::pacing::{Timeline, throttled, timed, timed_batches};

/// The commit and the number of records left, for each partition that has any. They are the error
/// if they were a running consumer's to handle.
async fn shut_down(f: &Fixture) -> Result<Vec<(u64, u64)>, Vec<(u64, u64)>> {
    let sizes = |left: &[Backlog]| left.iter().map(|it| (it.committed, it.records)).collect();
    match ask(&f.broker, Shutdown::within(MINUTE)).await {
        Ok(report) => Ok(sizes(&report.backlog)),
        Err(Error::Unfinished { left, .. }) => Err(sizes(&left)),
        Err(error) => panic!("{error}"),
    }
}

#[actix::test]
async fn it_waits_for_a_delayed_record_that_falls_due_in_time() {
    let f = Fixture::filled(1).await;
    let (_, calls) = timed(f.consumer().delay(2 * SECOND), None).await;
    let caught_up = f.broker.send(CaughtUp);
    assert_eq!((shut_down(&f).await, calls.times()), (Ok(vec![]), vec![2]));
    assert_eq!(caught_up.await, Ok(Ok(())));
}

#[actix::test]
async fn it_handles_what_is_due_and_fails_at_once_for_what_will_not_be() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    f.fill(0, 0..5_000).await;
    f.fill(1, 0..1).await;
    sleep(11 * MINUTE).await;
    f.fill(0, 0..3).await;
    let (_, calls) = timed(f.consumer().delay(10 * MINUTE), None).await;
    let caught_up = f.broker.send(CaughtUp);
    assert_eq!(shut_down(&f).await, Err(vec![(5_000, 3)]));
    assert_eq!((calls.entries().len(), calls.now()), (5_001, 0));
    assert!(matches!(caught_up.await, Ok(Err(Error::Unfinished { .. }))));
}

#[actix::test]
async fn it_cuts_a_linger_short() {
    let f = Fixture::filled(3).await;
    let (_, calls) = timed_batches(f.consumer().linger(30 * SECOND), 100).await;
    settle().await;
    assert_eq!((shut_down(&f).await, calls.entries()), (Ok(vec![]), vec![(0, 3)]));
}

#[actix::test]
async fn it_waits_out_a_pause_that_ends_in_time_and_reports_one_that_does_not() {
    let f = Fixture::filled(0).await;
    f.fill_keys(["a", "b"]).await;
    let member = |group| Consumer::builder(&f.broker, TOPIC, group).concurrency(2);
    let (_, soon) = timed(member("soon"), throttled(5 * SECOND)).await;
    let (_, held) = timed(member("held"), throttled(2 * MINUTE)).await;
    let (_, one_key) = timed(member("one-key"), Some(Nack::retry("later").after(2 * MINUTE))).await;
    assert_eq!(shut_down(&f).await, Err(vec![(0, 2), (0, 2)]));
    assert_eq!([soon.times(), held.times(), one_key.times()], [vec![0, 5, 5], vec![0], vec![0, 0]]);
    assert_eq!(soon.now(), 5);
}

#[actix::test]
async fn records_that_the_rate_limit_keeps_past_the_deadline_are_unfinished() {
    let f = Fixture::filled(5).await;
    let (_, calls) = timed(f.consumer().rate_limit(1, 25 * SECOND), None).await;
    assert_eq!((shut_down(&f).await, calls.times()), (Err(vec![(3, 2)]), vec![0, 25, 50]));
}

#[actix::test]
async fn it_cuts_every_linger_before_it_waits_for_anything() {
    let f = Fixture::filled(3).await;
    let member = |nth| Consumer::builder(&f.broker, TOPIC, format!("group-{nth}"));
    timed(member(0), throttled(30 * SECOND)).await;
    let mut all_calls = Vec::new();
    for nth in 1..40 {
        all_calls.push(timed_batches(member(nth).linger(10 * MINUTE), 100).await.1);
    }
    assert_eq!(shut_down(&f).await, Ok(vec![]));
    assert!(all_calls.iter().all(|calls| calls.entries() == [(0, 3)]));
}

#[actix::test]
async fn a_hold_that_begins_meanwhile_parks_every_partition_in_line() {
    let (f, clock) = (Fixture::new(CreateTopic::new(TOPIC, 4)).await, Timeline::<()>::new());
    for partition in 0..4 {
        f.fill(partition, 0..2).await;
    }
    let mut verdicts = [None, None, throttled(10 * MINUTE)].into_iter();
    judge(f.consumer().rate_limit(1, SECOND), move |_| {
        verdicts.next().unwrap().map_or(Ok(()), Err)
    })
    .await;
    assert_eq!((shut_down(&f).await.unwrap_err().iter().map(|it| it.1).sum(), clock.now()), (6, 2));
}

#[actix::test]
async fn it_does_not_wait_for_a_redriven_letter_that_is_not_due() {
    let (f, clock) = (Fixture::filled(1).await, Timeline::<()>::new());
    let mut verdicts = [Nack::reject("bad"), Nack::retry("later").after(10 * MINUTE)].into_iter();
    let (_, calls) = judge(f.consumer(), move |_| Err(verdicts.next().unwrap())).await;
    settle().await;
    f.broker.do_send(Redrive::new(TOPIC, GROUP));
    calls.until_len(2).await;
    assert_eq!((shut_down(&f).await, clock.now()), (Ok(vec![(0, 1)]), 0));
}

#[actix::test]
async fn a_transform_whose_outputs_are_stuck_behind_such_a_record_is_parked() {
    let (f, clock) = (Fixture::filled(200).await, Timeline::<()>::new());
    ask(&f.broker, CreateTopic::new("outputs", 1)).await.unwrap();
    let start = f.consumer().concurrency(4).start_transform(|delivery: Delivery| async move {
        match delivery.offset() {
            0 => Err(Nack::retry("later").after(10 * MINUTE)),
            _ => Ok([Publish::new("outputs", vec![7; 100_000])]),
        }
    });
    start.await.unwrap();
    assert_eq!((shut_down(&f).await, clock.now()), (Err(vec![(0, 200)]), 0));
}
