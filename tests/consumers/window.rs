//! Several records at once, and the bound on how far ahead of the commit a consumer goes.

use partix::{CaughtUp, CreateTopic, Delivery, Nack, Publish, Retry};
use tokio::time::{Instant, sleep};

use crate::fixture::*;

const WINDOW: u64 = 4_096;

#[actix::test]
async fn each_partition_runs_as_many_records_at_once_as_the_concurrency() {
    let (f, began) = (Fixture::new(CreateTopic::new(TOPIC, 2)).await, Instant::now());
    f.fill(0, 0..12).await;
    f.fill(1, 0..12).await;
    let start = f.consumer().concurrency(4).start(|_: Delivery| async {
        sleep(SECOND).await;
        Ok(())
    });
    let consumer = start.await.unwrap();

    settle().await;
    let info = describe(&consumer).await;
    assert_eq!((info.partitions[0].in_flight, info.in_flight(), info.lag()), (4, 8, 24));
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 3);
}

#[actix::test]
async fn a_failing_key_holds_up_itself_and_the_commit_but_no_other_key() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1)).await;
    f.fill_keys(["a", "slow", "a", "slow", "b"]).await;
    let builder = f.consumer().concurrency(2).retry(Retry::default().backoff(MINUTE, 2 * MINUTE));
    let (consumer, calls) =
        judge(builder, |it| fail_if((it.offset(), it.attempt()) == (1, 1), Nack::retry)).await;

    settle().await;
    assert_eq!((calls.entries(), f.committed().await), (vec![0, 1, 2, 4], 1));
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries()[4..], [1, 3]);
}

#[actix::test]
async fn a_stuck_key_stops_the_reading_at_the_window_until_it_recovers() {
    let (f, back) = (Fixture::new(CreateTopic::new(TOPIC, 1)).await, Instant::now() + MINUTE);
    f.fill_keys((0..3 * WINDOW).map(|n| n.to_string())).await;
    let builder = f.consumer().concurrency(8).retry(Retry::forever());
    let is_stuck = move |it: &Delivery| it.offset() == 0 && Instant::now() < back;
    let (consumer, _) = judge(builder, move |it| fail_if(is_stuck(it), Nack::retry)).await;

    sleep(MINUTE / 2).await;
    let info = describe(&consumer).await;
    let lease = &info.partitions[0];
    assert_eq!((lease.committed, lease.position, lease.is_stalled), (0, WINDOW, true));
    assert_eq!(info.handled, WINDOW - 1);
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(describe(&consumer).await.handled, 3 * WINDOW);
}

#[actix::test]
async fn large_records_fill_the_window_at_about_eight_mebibytes() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1)).await;
    for _ in 0..64 {
        ask(&f.broker, Publish::new(TOPIC, vec![0; 1 << 19])).await.unwrap();
    }
    for concurrency in [1, 4] {
        let builder = partix::Consumer::builder(&f.broker, TOPIC, concurrency.to_string());
        let builder = builder.concurrency(concurrency).retry(Retry::forever());
        let (consumer, _) = judge(builder, |it| fail_if(it.offset() == 0, Nack::retry)).await;
        sleep(MINUTE).await;
        let position = describe(&consumer).await.partitions[0].position;
        assert!((16..=18).contains(&position), "it read up to {position}");
    }
}

#[actix::test]
async fn an_outage_is_probed_by_no_more_records_than_the_concurrency() {
    let f = Fixture::filled(100).await;
    let (_, calls) = judge(f.consumer().concurrency(4), |_| Err(Nack::unavailable("down"))).await;
    sleep(10 * MINUTE).await;
    assert_eq!(calls.entries().into_iter().max(), Some(3));
}

#[actix::test]
async fn a_key_goes_on_after_its_dead_letter() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1)).await;
    f.fill_keys(["a"; 3]).await;
    let builder = f.consumer().concurrency(4).retry(Retry::attempts(2));
    let (consumer, calls) = judge(builder, |it| fail_if(it.offset() == 1, Nack::retry)).await;

    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((calls.entries(), f.dead().await), (vec![0, 1, 1, 2], vec![1]));
}
