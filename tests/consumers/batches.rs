//! Batch handlers, and how a failing batch is narrowed down.

use std::future::ready;

use actix::Addr;
use partix::{Batch, CaughtUp, Consumer, ConsumerBuilder, Error, Nack, Retry, WhenEnded};
use tokio::time::Instant;

use crate::common::Journal;
use crate::fixture::*;

/// Takes eight at a time, and notes the offsets of each call with whether it succeeded.
async fn by_eights(
    builder: ConsumerBuilder,
    verdict: impl Fn(&[u64]) -> Result<(), Nack> + 'static,
) -> (Addr<Consumer>, Journal<(Vec<u64>, bool)>) {
    let calls = Journal::new();
    let journal = calls.clone();
    let start = builder.start_batched(8, move |batch: Batch| {
        let offsets = Vec::from_iter(batch.records().map(|record| record.offset()));
        let result = verdict(&offsets);
        journal.push((offsets, result.is_ok()));
        ready(result)
    });
    (start.await.unwrap(), calls)
}

fn sizes(calls: &Journal<(Vec<u64>, bool)>) -> Vec<usize> {
    calls.entries().iter().map(|call| call.0.len()).collect()
}

#[actix::test]
async fn a_batch_takes_what_is_there_and_does_not_wait_to_fill() {
    let (f, began) = (Fixture::filled(19).await, Instant::now());
    let (consumer, calls) = by_eights(f.consumer(), |_| Ok(())).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((sizes(&calls), began.elapsed().as_millis()), (vec![8, 8, 3], 0));
}

#[actix::test]
async fn a_failing_batch_is_halved_and_the_lone_suspect_gets_its_full_attempts() {
    let f = Fixture::filled(16).await;
    let builder = f.consumer().retry(Retry::attempts(2));
    let (consumer, calls) = by_eights(builder, |it| fail_if(it.contains(&0), Nack::retry)).await;

    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(sizes(&calls), [8, 8, 4, 2, 1, 1, 1, 8, 6]);
    assert_eq!(f.dead().await, [0]);
}

#[actix::test]
async fn wherever_the_poison_is_in_a_batch_only_it_is_dead_lettered() {
    // The nth batch has poison wherever n has a bit set.
    let is_poison = |offset: &u64| (offset / 8) >> (offset % 8) & 1 == 1;
    let f = Fixture::filled(8 * 256).await;
    let verdict = move |batch: &[u64]| fail_if(batch.iter().any(is_poison), Nack::reject);
    let (consumer, calls) = by_eights(f.consumer(), verdict).await;

    ask(&consumer, CaughtUp).await.unwrap();
    let handled = calls.entries().into_iter().filter(|call| call.1).flat_map(|call| call.0);
    let (poison, good): (Vec<_>, Vec<_>) = (0..8 * 256).partition(is_poison);
    assert_eq!((f.dead().await, Vec::from_iter(handled)), (poison, good));
}

#[actix::test]
async fn an_outage_leaves_a_batch_whole() {
    let (f, back) = (Fixture::filled(8).await, Instant::now() + MINUTE);
    let verdict = move |_: &[u64]| fail_if(Instant::now() < back, Nack::unavailable);
    let (consumer, calls) = by_eights(f.consumer(), verdict).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert!(sizes(&calls).len() > 5 && sizes(&calls).iter().all(|&size| size == 8));
}

#[actix::test]
async fn then_stop_names_the_record_at_fault_and_commits_those_before_it() {
    let f = Fixture::filled(8).await;
    let builder = f.consumer().retry(Retry::attempts(1).then_stop());
    let (consumer, _) = by_eights(builder, |it| fail_if(it.contains(&5), Nack::retry)).await;
    assert!(matches!(ask(&consumer, WhenEnded).await, Err(Error::Handler { offset: 5, .. })));
    assert_eq!(f.committed().await, 5);
}
