//! Consumers whose place in the log was evicted.

use std::ops::Range;

use partix::{
    Batch, CaughtUp, Commit, Consume, Consumer, ConsumerBuilder, CreateTopic, Delivery, Error,
    Limits, Nack, OutOfRange, Pause, Poll, Publish, RegisterGroup, Resume, Stop, WhenEnded,
};
use tokio::time::sleep;

use crate::common::Journal;
use crate::fixture::*;

/// The log holds 10 to 19, and the group has committed 3.
async fn behind() -> Fixture {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1).max_age(MINUTE)).await;
    f.fill(0, 0..10).await;
    ask(&f.broker, Commit::new(TOPIC, GROUP, 0, 3)).await.unwrap();
    sleep(2 * MINUTE).await;
    f.fill(0, 10..20).await;
    f
}

/// Publishes offset 20 once the consumer has caught up. Returns the calls and the gaps told of.
async fn run(f: &Fixture, policy: OutOfRange, skipped: u64) -> (Vec<u64>, Vec<Range<u64>>) {
    let gaps = Journal::new();
    let journal = gaps.clone();
    let (consumer, calls) = judge(f.consumer().out_of_range(policy), move |delivery| {
        delivery.gap().into_iter().for_each(|gap| journal.push(gap));
        Ok(())
    })
    .await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((f.committed().await, describe(&consumer).await.skipped), (20, skipped));
    f.fill(0, 20..21).await;
    ask(&consumer, CaughtUp).await.unwrap();
    (calls.entries(), gaps.entries())
}

#[actix::test]
async fn by_default_it_resumes_at_the_earliest_record_and_reports_the_gap() {
    let (calls, gaps) = run(&behind().await, OutOfRange::default(), 7).await;
    assert_eq!((calls, gaps.len(), &gaps[0]), (Vec::from_iter(10..=20), 1, &(3..10)));
}

#[actix::test]
async fn latest_resumes_at_the_end_and_reports_the_gap() {
    let (calls, gaps) = run(&behind().await, OutOfRange::Latest, 17).await;
    assert_eq!((calls, gaps.len(), &gaps[0]), (vec![20], 1, &(3..20)));
}

#[actix::test]
async fn fail_ends_the_consumer_and_leaves_its_commit() {
    let f = behind().await;
    let (consumer, calls) = judge(f.consumer().out_of_range(OutOfRange::Fail), |_| Ok(())).await;
    let error = ask(&consumer, WhenEnded).await.unwrap_err();
    assert!(matches!(error, Error::OffsetOutOfRange { offset: 3, earliest: 10, end: 20, .. }));
    assert_eq!((calls.entries(), f.committed().await), (vec![], 3));
}

#[actix::test]
async fn no_policy_moves_a_commit_that_is_in_range_or_at_the_end() {
    let f = behind().await;
    for policy in [OutOfRange::Earliest, OutOfRange::Latest, OutOfRange::Fail] {
        for committed in [15, 20] {
            let group = format!("{policy:?}-{committed}");
            ask(&f.broker, Commit::new(TOPIC, &group, 0, committed)).await.unwrap();
            let builder = Consumer::builder(&f.broker, TOPIC, group).out_of_range(policy);
            let (consumer, calls) = judge(builder, |_| Ok(())).await;
            settle().await;
            let info = describe(&consumer).await;
            assert_eq!(calls.entries(), Vec::from_iter(committed..20));
            assert_eq!((info.is_running, info.skipped), (true, 0));
        }
    }
}

#[actix::test]
async fn a_batch_handler_is_told_of_a_gap_that_does_not_fall_between_full_batches() {
    let (f, gaps) =
        (Fixture::new(CreateTopic::new(TOPIC, 1).max_age(MINUTE)).await, Journal::new());
    let journal = gaps.clone();
    let start = f.consumer().start_batched(1_000, move |batch: Batch| {
        batch
            .into_iter()
            .filter_map(|it| it.gap())
            .for_each(|gap| journal.push((gap.start, gap.end)));
        async {
            settle().await;
            Ok(())
        }
    });
    let consumer = start.await.unwrap();
    ask(&consumer, Pause).await.unwrap();
    // It fetches a window's worth, and the rest ages out.
    f.fill(0, 0..5_000).await;
    sleep(2 * MINUTE).await;
    f.fill(0, 5_000..5_010).await;

    ask(&consumer, Resume).await.unwrap();
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(describe(&consumer).await.skipped, 904);
    assert_eq!(gaps.entries(), [(4_096, 5_000)]);
}

type Told = Journal<(u64, Option<Range<u64>>)>;

/// Runs a consumer until it has caught up, and gives each delivery's offset and gap.
async fn told(builder: ConsumerBuilder) -> Vec<(u64, Option<Range<u64>>)> {
    let told = Told::new();
    let journal = told.clone();
    let (consumer, _) = judge(builder, move |delivery| {
        journal.push((delivery.offset(), delivery.gap()));
        Ok(())
    })
    .await;
    ask(&consumer, CaughtUp).await.unwrap();
    ask(&consumer, Stop::within(SECOND)).await.unwrap();
    told.entries()
}

/// Offsets 0 to 2 have expired before the group read them.
async fn expired(topic: CreateTopic) -> Fixture {
    let f = Fixture::new(topic.max_age(MINUTE)).await;
    ask(&f.broker, RegisterGroup::new(TOPIC, GROUP).hold_back(false)).await.unwrap();
    f.fill_keys(["a", "b", "c"]).await;
    sleep(2 * MINUTE).await;
    f
}

#[actix::test]
async fn the_next_delivery_tells_a_gap_although_compaction_took_the_records_after_it() {
    let f = expired(CreateTopic::new(TOPIC, 1).compact().budget(100_000)).await;
    for _ in 0..30 {
        ask(&f.broker, Publish::new(TOPIC, vec![0; 10_000]).key("k")).await.unwrap();
    }
    let told = told(f.consumer()).await;
    assert!(told[0].0 > 3 && told[1..].iter().all(|it| it.1.is_none()), "{told:?}");
    assert_eq!(told[0].1, Some(0..3));
}

#[actix::test]
async fn a_gap_that_no_delivery_has_told_outlasts_its_consumer() {
    let f = expired(CreateTopic::new(TOPIC, 1)).await;
    assert_eq!((told(f.consumer()).await, f.committed().await), (vec![], 3));
    f.fill(0, 3..5).await;
    assert_eq!(ask(&f.broker, Poll::new(TOPIC, GROUP, 0, 1)).await.unwrap().gap(), Some(0..3));
    assert_eq!(told(f.consumer()).await, [(3, Some(0..3)), (4, None)]);
    f.fill(0, 5..6).await;
    assert_eq!(told(f.consumer()).await, [(5, None)]);
}

#[actix::test]
async fn a_gap_is_told_again_after_a_rollback_and_after_a_dead_letter() {
    let (f, told) = (expired(CreateTopic::new(TOPIC, 1)).await, Told::new());
    ask(&f.broker, CreateTopic::new("out", 1)).await.unwrap();
    f.fill(0, 3..6).await;
    let journal = told.clone();
    let transform = move |delivery: Delivery| {
        journal.push((delivery.offset(), delivery.gap()));
        let partition = if delivery.offset() == 3 { 9 } else { 0 };
        std::future::ready(Ok::<_, Nack>([Publish::new("out", "v").partition(partition)]))
    };
    ask(&f.consumer().start_transform(transform).await.unwrap(), CaughtUp).await.unwrap();
    assert_eq!(f.dead().await, [3]);
    assert!(told.entries().ends_with(&[(4, Some(0..3)), (5, None)]), "{:?}", told.entries());
}

#[actix::test]
async fn a_group_that_reads_by_hand_is_told_what_went_in_a_partition_that_it_comes_to_late() {
    let limits = Limits::default().topic_budget(1_000);
    let f = Fixture::with_limits(limits, CreateTopic::new(TOPIC, 2)).await;
    ask(&f.broker, Poll::new(TOPIC, GROUP, 0, 1)).await.unwrap();
    for number in 0..100 {
        f.fill(1, number..number + 1).await;
        ask(&f.broker, Consume::new(TOPIC, "quick", 1, 1)).await.unwrap();
    }
    let late = ask(&f.broker, Poll::new(TOPIC, GROUP, 1, 1)).await.unwrap();
    assert_eq!(late.gap(), Some(0..late.iter().next().unwrap().offset()));
}
