//! What a shutdown waits for when consumers are waiting too.

use partix::{Consumer, CreateTopic, Error, Nack, Shutdown};
use tokio::time::sleep;

use crate::fixture::*;
use crate::pacing::{throttled, timed, timed_batches};

/// The commit and the number of records left, for each partition that has any.
async fn shut_down(f: &Fixture) -> Result<Vec<(u64, u64)>, Error> {
    let report = ask(&f.broker, Shutdown::within(MINUTE)).await?;
    Ok(report.backlog.iter().map(|left| (left.committed, left.records)).collect())
}

#[actix::test]
async fn it_handles_what_is_due_and_reports_the_rest_as_backlog_at_once() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    f.fill(0, 0..5_000).await;
    f.fill(1, 0..1).await;
    sleep(10 * SECOND).await;
    f.fill(0, 0..3).await;
    let (_, calls) = timed(f.consumer().delay(10 * SECOND), None).await;
    assert_eq!(shut_down(&f).await, Ok(vec![(5_000, 3)]));
    assert_eq!((calls.entries().len(), calls.now()), (5_001, 0));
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
    assert_eq!(shut_down(&f).await, Ok(vec![(0, 2), (0, 2)]));
    assert_eq!([soon.times(), held.times(), one_key.times()], [vec![0, 5, 5], vec![0], vec![0, 0]]);
    assert_eq!(soon.now(), 5);
}

#[actix::test]
async fn records_that_the_rate_limit_keeps_past_the_deadline_are_unfinished() {
    let f = Fixture::filled(5).await;
    let (_, calls) = timed(f.consumer().rate_limit(1, 25 * SECOND), None).await;
    let Err(Error::Unfinished { left, .. }) = shut_down(&f).await else {
        panic!("nothing is left")
    };
    assert_eq!((calls.times(), left[0].records), (vec![0, 25, 50], 2));
}
