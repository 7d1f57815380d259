//! Delay, rate limit, linger and `Nack::after`: when each call comes, and what ends each wait.

use std::future::ready;
use std::time::{Duration, SystemTime};

use actix::{Actor, Addr, AtomicResponse, Context, Handler, WrapFuture};
use partix::{
    Batch, CaughtUp, Consumer, ConsumerBuilder, CreateTopic, Delivery, Nack, NewRecord, Pause,
    Position, Publish, PublishBatch, Redrive, Resume, Retry, Seek, Stop, Wait,
};
use tokio::time::{Instant, sleep};

use crate::common::Journal;
use crate::fixture::*;

/// Notes when things happen, in whole seconds from its start.
#[derive(Clone)]
pub struct Timeline<T>(Instant, Journal<(u64, T)>);

impl<T: Clone> Timeline<T> {
    pub fn new() -> Self {
        Self(Instant::now(), Journal::new())
    }

    pub fn now(&self) -> u64 {
        self.0.elapsed().as_secs_f64().round() as u64
    }

    pub fn note(&self, entry: T) {
        self.1.push((self.now(), entry));
    }

    pub fn entries(&self) -> Vec<(u64, T)> {
        self.1.entries()
    }

    pub fn times(&self) -> Vec<u64> {
        self.entries().iter().map(|entry| entry.0).collect()
    }
}

/// Notes each call's offset, and fails the first call of all with `first`.
pub async fn timed(
    builder: ConsumerBuilder,
    mut first: Option<Nack>,
) -> (Addr<Consumer>, Timeline<u64>) {
    let calls = Timeline::new();
    let noted = calls.clone();
    let verdict = move |delivery: &Delivery| {
        noted.note(delivery.offset());
        first.take().map_or(Ok(()), Err)
    };
    (judge(builder, verdict).await.0, calls)
}

pub async fn timed_batches(
    builder: ConsumerBuilder,
    size: usize,
) -> (Addr<Consumer>, Timeline<usize>) {
    let calls = Timeline::new();
    let noted = calls.clone();
    let handler = move |batch: Batch| {
        noted.note(batch.len());
        ready(Ok(()))
    };
    (builder.start_batched(size, handler).await.unwrap(), calls)
}

pub fn throttled(time: Duration) -> Option<Nack> {
    Some(Nack::unavailable("429").after(time))
}

async fn assert_waits(consumer: &Addr<Consumer>, wait: Wait) {
    settle().await;
    let info = describe(consumer).await;
    assert_eq!((info.waiting_for, info.partitions[0].waiting_for), (Some(wait), Some(wait)));
    assert_eq!((info.is_stalled, info.in_flight()), (false, 0));
}

#[actix::test]
async fn timestamps_stand_still_and_jump_with_the_paused_clock() {
    let f = Fixture::filled(1).await;
    (0..2_000).for_each(|_| f.broker.do_send(Publish::new(TOPIC, "same instant")));
    f.fill(0, 0..1).await;
    tokio::time::advance(60 * MINUTE).await;
    f.fill(0, 0..1).await;
    let log = f.log(TOPIC).await;
    let since_first =
        |it: &partix::Record| it.timestamp().duration_since(log[0].timestamp()).unwrap();
    let mut ages = Vec::from_iter(log.iter().map(since_first));
    ages.dedup();
    assert_eq!(ages, [Duration::ZERO, 60 * MINUTE]);
}

#[actix::test]
async fn a_delay_runs_from_each_timestamp_and_outlasts_the_timeout() {
    let f = Fixture::filled(1).await;
    sleep(20 * SECOND).await;
    let (consumer, calls) = timed(f.consumer().delay(MINUTE).timeout(SECOND), None).await;
    f.fill(0, 0..2).await;
    assert_waits(&consumer, Wait::Delay).await;
    sleep(45 * SECOND).await;
    assert_eq!(f.committed().await, 1);
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries(), [(40, 0), (60, 1), (60, 2)]);
    assert_eq!(describe(&consumer).await.waiting_for, None);
}

#[actix::test]
async fn many_windows_of_future_timestamps_block_for_one_delay() {
    let (f, future) = (Fixture::filled(0).await, SystemTime::now() + 1_000_000 * MINUTE);
    let records = (0..20_000).map(|_| NewRecord::new("v").timestamp(future));
    ask(&f.broker, PublishBatch::new(TOPIC, records)).await.unwrap();
    let (consumer, calls) = timed(f.consumer().delay(MINUTE), None).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert!(calls.times() == [60; 20_000]);
}

#[actix::test]
async fn a_rate_limit_slides_counts_retries_and_is_shared_fairly_between_partitions() {
    let (f, calls) = (Fixture::new(CreateTopic::new(TOPIC, 2)).await, Timeline::new());
    let noted = calls.clone();
    let verdict = move |delivery: &Delivery| {
        noted.note(delivery.partition());
        fail_if(delivery.id().to_string() == "p0:0" && delivery.attempt() == 1, Nack::retry)
    };
    let (consumer, _) = judge(f.consumer().rate_limit(4, 10 * SECOND), verdict).await;
    f.fill(0, 0..1).await;
    sleep(7 * SECOND).await;
    f.fill(0, 0..8).await;
    assert_waits(&consumer, Wait::RateLimit).await;
    f.fill(1, 0..2).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.times(), [0, 0, 7, 7, 10, 10, 17, 17, 20, 20, 27, 27]);
    let second_partition = calls.entries().into_iter().filter(|call| call.1 == 1);
    assert_eq!(Vec::from_iter(second_partition.map(|call| call.0)), [10, 17]);
}

/// Takes a while over each delivery, and answers its first with `first`.
struct SlowActor {
    calls: Timeline<u64>,
    first: Option<Nack>,
    first_takes: Duration,
}

impl Actor for SlowActor {
    type Context = Context<Self>;
}

impl Handler<Delivery> for SlowActor {
    type Result = AtomicResponse<Self, Result<(), Nack>>;

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) -> Self::Result {
        self.calls.note(delivery.offset());
        let (takes, verdict) = (std::mem::take(&mut self.first_takes), self.first.take());
        let work = async move {
            sleep(takes).await;
            verdict.map_or(Ok(()), Err)
        };
        AtomicResponse::new(Box::pin(work.into_actor(self)))
    }
}

async fn times_of_actor(builder: ConsumerBuilder, mut first: Option<Nack>) -> Vec<u64> {
    let calls = Timeline::new();
    let noted = calls.clone();
    let actor =
        move || SlowActor { calls: noted.clone(), first: first.take(), first_takes: 25 * SECOND };
    ask(&builder.concurrency(8).start_actor(actor).await.unwrap(), CaughtUp).await.unwrap();
    calls.times()
}

#[actix::test]
async fn deliveries_that_queued_for_an_actor_count_from_when_it_takes_them() {
    let builder = Fixture::filled(5).await.consumer().rate_limit(2, 10 * SECOND);
    assert_eq!(times_of_actor(builder, None).await, [0, 25, 25, 35, 35]);
}

#[actix::test]
async fn a_hold_keeps_back_deliveries_that_were_already_queued_for_an_actor() {
    let builder = Fixture::filled(3).await.consumer();
    assert_eq!(times_of_actor(builder, throttled(MINUTE)).await, [0, 85, 85, 85]);
}

#[actix::test]
async fn a_batch_lingers_until_it_is_full_or_its_first_record_has_waited() {
    let f = Fixture::filled(0).await;
    let (consumer, calls) = timed_batches(f.consumer().linger(10 * SECOND), 5).await;
    for count in [1, 1, 5, 0, 1] {
        f.fill(0, 0..count).await;
        assert_waits(&consumer, Wait::Linger).await;
        sleep(2 * SECOND).await;
    }
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries(), [(4, 5), (14, 3)]);
}

#[actix::test]
async fn unavailable_after_holds_every_partition_and_spends_no_attempt() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    let builder = f.consumer().concurrency(4).retry(Retry::attempts(1)).timeout(SECOND);
    let (consumer, calls) = timed(builder, throttled(MINUTE)).await;
    f.fill(0, 0..2).await;
    assert_waits(&consumer, Wait::RetryAfter).await;
    f.fill(1, 0..1).await;
    settle().await;
    assert_eq!(describe(&consumer).await.partitions[1].waiting_for, Some(Wait::RetryAfter));
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((calls.times(), f.dead().await), (vec![0, 60, 60, 60], vec![]));
}

#[actix::test]
async fn retry_after_holds_only_its_key_and_is_not_cut_to_the_backoffs_cap() {
    let f = Fixture::filled(0).await;
    f.fill_keys(["a", "b", "a"]).await;
    let later = Nack::retry("later").after(10 * MINUTE);
    let (consumer, calls) = timed(f.consumer().concurrency(4), Some(later)).await;
    assert_waits(&consumer, Wait::RetryAfter).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries(), [(0, 0), (0, 1), (600, 0), (600, 2)]);
}

#[actix::test]
async fn the_halves_of_a_batch_wait_as_asked_but_a_dead_letter_does_not() {
    let (f, calls) = (Fixture::filled(2).await, Timeline::new());
    let noted = calls.clone();
    let start = f.consumer().retry(Retry::attempts(1)).start_batched(2, move |batch: Batch| {
        noted.note(batch.len());
        ready(Err(Nack::retry("later").after(MINUTE)))
    });
    ask(&start.await.unwrap(), CaughtUp).await.unwrap();
    assert_eq!((calls.entries(), calls.now()), (vec![(0, 2), (60, 1), (60, 1)], 60));
}

#[actix::test]
async fn a_seek_ends_a_hold_and_a_delay_at_once() {
    let f = Fixture::filled(2).await;
    sleep(MINUTE).await;
    let (consumer, calls) = timed(f.consumer().delay(MINUTE), throttled(60 * MINUTE)).await;
    f.fill(0, 0..1).await;
    for offset in [1, 0] {
        sleep(SECOND).await;
        ask(&f.broker, Seek::new(TOPIC, GROUP, Position::Offset(offset))).await.unwrap();
    }
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries(), [(0, 0), (1, 1), (2, 0), (2, 1), (60, 2)]);
}

#[actix::test]
async fn a_rebalance_and_a_stop_end_the_longest_waits_at_once() {
    let (f, clock) = (Fixture::new(CreateTopic::new(TOPIC, 2)).await, Timeline::<()>::new());
    for (group, wait) in
        [("a", Wait::Delay), ("b", Wait::RateLimit), ("c", Wait::Linger), ("d", Wait::RetryAfter)]
    {
        f.fill(0, 0..2).await;
        f.fill(1, 0..2).await;
        let member = || Consumer::builder(&f.broker, TOPIC, group);
        let waiting = match wait {
            Wait::Delay => timed(member().delay(Duration::MAX), None).await.0,
            Wait::RateLimit => timed(member().rate_limit(1, Duration::MAX), None).await.0,
            Wait::Linger => timed_batches(member().linger(Duration::MAX), 100).await.0,
            _ => timed(member(), throttled(Duration::MAX)).await.0,
        };
        assert_waits(&waiting, wait).await;
        let (other, calls) = timed(member(), None).await;
        calls.1.until_len(1).await;
        assert_eq!(ask(&waiting, Stop::within(MINUTE)).await, Ok(()));
        ask(&other, CaughtUp).await.unwrap();
        assert_eq!(clock.now(), 0, "{wait}");
    }
}

#[actix::test]
async fn a_paused_consumer_is_not_waiting_and_keeps_its_limit_when_resumed() {
    let f = Fixture::filled(3).await;
    let (consumer, calls) = timed(f.consumer().rate_limit(1, 10 * SECOND), None).await;
    settle().await;
    ask(&consumer, Pause).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(describe(&consumer).await.waiting_for, None);
    ask(&consumer, Resume).await.unwrap();
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.times(), [0, 60, 70]);
}

#[actix::test]
async fn a_redrive_keeps_the_rate_limit_but_is_not_delayed_again() {
    let f = Fixture::filled(1).await;
    let builder = f.consumer().delay(MINUTE).rate_limit(1, 10 * SECOND);
    let (consumer, calls) = timed(builder, Some(Nack::reject("bad"))).await;
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((f.dead().await, calls.now()), (vec![0], 60));
    assert_eq!(ask(&f.broker, Redrive::new(TOPIC, GROUP)).await.unwrap().handled, 1);
    assert_eq!(calls.times(), [60, 70]);
}

#[actix::test]
async fn the_rounding_of_a_timestamp_never_makes_a_record_early() {
    let f = Fixture::filled(0).await;
    let (consumer, _) = timed(f.consumer().delay(SECOND), None).await;
    for _ in 0..20 {
        tokio::time::advance(Duration::from_micros(370)).await;
        let published = Instant::now();
        f.fill(0, 0..1).await;
        ask(&consumer, CaughtUp).await.unwrap();
        assert!(published.elapsed() >= SECOND, "{:?}", published.elapsed());
    }
}
