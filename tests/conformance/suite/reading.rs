//! Reading by message, with no consumer.

use std::time::{Duration, Instant};

use futures::future::{try_join, try_join_all};
use partix::{Commit, Consume, Error, Fetch, Poll};

use super::{Fixture, ask};
use crate::common::{PATIENCE, offsets, values};

#[actix::test]
async fn poll_repeats_its_records_until_a_commit_moves_it() -> Result<(), Error> {
    let f = Fixture::filled(1, 3).await?;
    let poll = || ask(&f.broker, Poll::new(&f.topic, &f.group, 0, 2));
    let commit = |offset| ask(&f.broker, Commit::new(&f.topic, &f.group, 0, offset));

    let first = poll().await?;
    assert_eq!(values(&first), ["m0", "m1"]);
    assert_eq!(values(&poll().await?), ["m0", "m1"]);
    assert_eq!(f.committed().await?, [0]);

    commit(first.next_offset()).await?;
    assert_eq!(f.committed().await?, [2]);
    assert_eq!(values(&poll().await?), ["m2"]);

    commit(3).await?;
    assert!(poll().await?.is_empty());
    commit(1).await?;
    assert_eq!(values(&poll().await?), ["m1", "m2"]);
    Ok(())
}

#[actix::test]
async fn consume_moves_the_cursor_that_poll_and_commit_use() -> Result<(), Error> {
    let f = Fixture::filled(1, 4).await?;
    ask(&f.broker, Commit::new(&f.topic, &f.group, 0, 1)).await?;

    assert_eq!(offsets(&ask(&f.broker, Consume::new(&f.topic, &f.group, 0, 2)).await?), [1, 2]);
    assert_eq!(f.committed().await?, [3]);
    assert_eq!(offsets(&ask(&f.broker, Poll::new(&f.topic, &f.group, 0, 9)).await?), [3]);
    Ok(())
}

#[actix::test]
async fn concurrent_consumes_never_share_a_record() -> Result<(), Error> {
    let f = Fixture::filled(1, 40).await?;
    let drain = async || {
        let mut taken = Vec::new();
        loop {
            let records = ask(&f.broker, Consume::new(&f.topic, &f.group, 0, 3)).await?;
            if records.is_empty() || taken.len() > 40 {
                return Ok::<_, Error>(taken);
            }
            taken.extend(offsets(&records));
        }
    };

    let mut taken = try_join_all((0..5).map(|_| drain())).await?.concat();
    taken.sort();
    assert_eq!(taken, Vec::from_iter(0..40));
    Ok(())
}

#[actix::test]
async fn fetch_reads_from_any_offset_up_to_the_end() -> Result<(), Error> {
    let f = Fixture::filled(1, 4).await?;
    let middle = ask(&f.broker, Fetch::new(&f.topic, 0, 1, 2)).await?;
    assert_eq!((offsets(&middle), middle.next_offset()), (vec![1, 2], 3));

    let end = ask(&f.broker, Fetch::new(&f.topic, 0, 4, 2)).await?;
    assert_eq!((end.len(), end.next_offset()), (0, 4));
    Ok(())
}

#[actix::test]
async fn a_long_read_is_empty_at_its_timeout_or_woken_by_an_append() -> Result<(), Error> {
    const BRIEF: Duration = Duration::from_millis(200);
    let f = Fixture::new(1).await?;
    let poll = |wait| ask(&f.broker, Poll::new(&f.topic, &f.group, 0, 9).wait(wait));
    let fetch = |wait| ask(&f.broker, Fetch::new(&f.topic, 0, 0, 9).wait(wait));

    // They outlast the test's patience, so only the append can end them in time.
    let long = try_join(poll(PATIENCE * 2), fetch(PATIENCE * 2));
    // By the time the brief reads have run out, the long ones are waiting.
    let brief_then_append = async {
        let start = Instant::now();
        assert!(poll(BRIEF).await?.is_empty());
        assert!(start.elapsed() >= BRIEF);
        let start = Instant::now();
        assert!(fetch(BRIEF).await?.is_empty());
        assert!(start.elapsed() >= BRIEF);
        f.fill(0..1).await
    };

    let ((polled, fetched), ()) = try_join(long, brief_then_append).await?;
    assert_eq!([values(&polled), values(&fetched)], [["m0"], ["m0"]]);
    Ok(())
}
