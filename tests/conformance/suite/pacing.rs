//! Where a consumer starts, and its waits. In real time these can show only that nothing is early.

use std::future::ready;
use std::time::{Duration, Instant, SystemTime};

use actix::Addr;
use partix::{
    Batch, CaughtUp, Consumer, ConsumerBuilder, Delivery, DescribeConsumer, Error, ListGroups,
    Nack, Position, Publish, Wait,
};

use super::{Fixture, Seen, a_minute_ago, ask, stop};
use crate::common::{Journal, in_time};

const SHORT: Duration = Duration::from_millis(200);
const HOUR: Duration = Duration::from_secs(3600);

async fn start(builder: ConsumerBuilder) -> Result<(Addr<Consumer>, Seen), Error> {
    let seen = Seen::new();
    let journal = seen.clone();
    let start = builder.start(move |delivery: Delivery| {
        journal.push((delivery.partition(), delivery.offset()));
        ready(Ok(()))
    });
    Ok((in_time(start).await?, seen))
}

async fn finish((consumer, seen): (Addr<Consumer>, Seen)) -> Result<Vec<(u32, u64)>, Error> {
    ask(&consumer, CaughtUp).await?;
    stop(&consumer).await?;
    let mut seen = seen.entries();
    seen.sort_unstable();
    Ok(seen)
}

#[actix::test]
async fn latest_is_fixed_when_the_start_resolves_and_only_for_a_new_group() -> Result<(), Error> {
    let f = Fixture::filled(2, 3).await?;
    let first = start(f.consumer().start_from(Position::Latest).join_in_background()).await?;
    f.fill(3..4).await?;
    assert_eq!(finish(first).await?, [(0, 3), (1, 3)]);

    f.fill(4..5).await?;
    let again = start(f.consumer().start_from(Position::Latest)).await?;
    assert_eq!(finish(again).await?, [(0, 4), (1, 4)]);
    Ok(())
}

#[actix::test]
async fn a_start_offset_is_checked_only_where_the_group_has_no_commit() -> Result<(), Error> {
    let f = Fixture::filled(2, 3).await?;
    let beyond = || start(f.consumer().start_from(Position::Offset(9)));
    let refusal = beyond().await.map(drop).unwrap_err();
    assert!(matches!(refusal, Error::OffsetOutOfRange { offset: 9, end: 3, .. }), "{refusal}");
    assert!(ask(&f.broker, ListGroups::new(&f.topic)).await?.is_empty());

    ask(&f.broker, partix::Commit::new(&f.topic, &f.group, 1, 1)).await?;
    let from_two = start(f.consumer().start_from(Position::Offset(2))).await?;
    assert_eq!(finish(from_two).await?, [(0, 2), (1, 1), (1, 2)]);
    assert_eq!(finish(beyond().await?).await?, []);
    Ok(())
}

#[actix::test]
async fn a_start_time_is_the_first_record_at_or_after_it() -> Result<(), Error> {
    let (f, time) = (Fixture::new(1).await?, a_minute_ago());
    for stamp in [time - SHORT, time, time + SHORT] {
        ask(&f.broker, Publish::new(&f.topic, "v").timestamp(stamp)).await?;
    }
    let consumer = start(f.consumer().start_from(Position::Time(time))).await?;
    assert_eq!(finish(consumer).await?, [(0, 1), (0, 2)]);
    Ok(())
}

#[actix::test]
async fn a_delay_passes_old_records_and_a_stop_leaves_the_new_ones() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    ask(&f.broker, Publish::new(&f.topic, "old").timestamp(a_minute_ago() - HOUR)).await?;
    f.fill(0..1).await?;
    let (consumer, seen) = start(f.consumer().delay(HOUR)).await?;
    let is_waiting = async || {
        let info = ask(&consumer, DescribeConsumer).await.unwrap();
        info.waiting_for == Some(Wait::Delay) && info.lag() == 1
    };
    in_time(async { while !is_waiting().await {} }).await;
    stop(&consumer).await?;
    assert_eq!((seen.entries(), f.committed().await?), (vec![(0, 0)], vec![1]));
    Ok(())
}

#[actix::test]
async fn no_call_of_a_transform_comes_before_its_delay_rate_or_asked_wait() -> Result<(), Error> {
    let (f, calls) = (Fixture::new(2).await?, Journal::new());
    let journal = calls.clone();
    let builder = f.consumer().delay(SHORT).rate_limit(2, SHORT);
    let consumer = in_time(builder.start_transform(move |delivery: Delivery| {
        // The broker's clock may be a few microseconds from the system's.
        let age =
            (SystemTime::now() + Duration::from_millis(1)).duration_since(delivery.timestamp());
        journal.push((Instant::now(), age.unwrap()));
        let is_first = journal.entries().len() == 1;
        ready(if is_first { Err(Nack::unavailable("429").after(2 * SHORT)) } else { Ok(None) })
    }))
    .await?;
    f.fill(0..3).await?;
    ask(&consumer, CaughtUp).await?;
    let calls = calls.entries();
    assert!(calls.len() == 7 && calls.iter().all(|(_, age)| *age >= SHORT), "{calls:?}");
    assert!(calls[1].0 - calls[0].0 >= 2 * SHORT);
    assert!(calls.windows(3).all(|three| three[2].0 - three[0].0 >= SHORT));
    stop(&consumer).await
}

#[actix::test]
async fn records_that_trickle_in_make_one_batch() -> Result<(), Error> {
    let (f, sizes) = (Fixture::new(1).await?, Journal::new());
    let journal = sizes.clone();
    let consumer = in_time(f.consumer().linger(HOUR).start_batched(20, move |batch: Batch| {
        journal.push(batch.len());
        ready(Ok(()))
    }))
    .await?;
    for n in 0..20 {
        f.fill(n..n + 1).await?;
    }
    assert_eq!(sizes.until_len(1).await, [20]);
    stop(&consumer).await
}

#[actix::test]
async fn a_zero_rate_or_span_and_a_linger_without_batches_fail_the_start() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    for (builder, cause) in [
        (f.consumer().rate_limit(0, SHORT), "0 calls in 200ms"),
        (f.consumer().rate_limit(5, Duration::ZERO), "5 calls in 0ns"),
        (f.consumer().linger(SHORT), "use start_batched"),
    ] {
        let refusal = start(builder).await.map(drop).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}
