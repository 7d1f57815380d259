//! What follows each kind of failure.

use std::future::{pending, ready};
use std::rc::Rc;
use std::time::Duration;

use partix::{
    CaughtUp, CreateTopic, DeadLetter, Delivery, Error, Nack, Publish, Retry, Stop, WhenEnded,
};
use tokio::time::{Instant, sleep};

use crate::common::Journal;
use crate::fixture::*;

#[actix::test]
async fn by_default_a_record_gets_five_attempts_with_a_doubling_delay() {
    let (f, times) = (Fixture::filled(1).await, Journal::new());
    let journal = times.clone();
    let (consumer, _) = judge(f.consumer(), move |_| {
        journal.push(Instant::now());
        Err(Nack::retry("no"))
    })
    .await;

    ask(&consumer, CaughtUp).await.unwrap();
    let times = times.entries();
    assert_eq!(times.len(), 5);
    for (pair, least) in times.windows(2).zip([100, 200, 400, 800]) {
        let delay = (pair[1] - pair[0]).as_millis();
        assert!((least..=least * 5 / 4 + 2).contains(&delay), "{delay} ms, for {least}");
    }
    assert_eq!(f.dead().await, [0]);
}

#[actix::test]
async fn an_outage_of_a_minute_makes_no_dead_letters_and_keeps_the_order() {
    let (f, handled) = (Fixture::filled(20).await, Journal::new());
    let (journal, back) = (handled.clone(), Instant::now() + MINUTE);
    let (consumer, _) = judge(f.consumer().retry(Retry::attempts(1)), move |delivery| {
        fail_if(Instant::now() < back, Nack::unavailable)?;
        journal.push((delivery.offset(), delivery.attempt()));
        Ok(())
    })
    .await;

    sleep(MINUTE / 2).await;
    assert!(describe(&consumer).await.is_stalled);
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(handled.entries(), Vec::from_iter((0..20).map(|offset| (offset, 1))));
    let info = describe(&consumer).await;
    assert_eq!((info.dead_letters, info.is_stalled), (0, false));
}

#[actix::test]
async fn forever_outlasts_any_number_of_failures_but_not_a_reject() {
    let f = Fixture::filled(3).await;
    let (consumer, calls) = judge(f.consumer().retry(Retry::forever()), |delivery| {
        fail_if(delivery.offset() == 0 && delivery.attempt() < 50, Nack::retry)?;
        fail_if(delivery.offset() == 1, Nack::reject)
    })
    .await;

    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries(), [vec![0; 50], vec![1, 2]].concat());
    assert_eq!(f.dead().await, [1]);
}

#[actix::test]
async fn then_stop_ends_the_consumer_and_commits_nothing_from_the_record_on() {
    let f = Fixture::filled(5).await;
    let builder = f.consumer().retry(Retry::attempts(2).then_stop());
    let (consumer, calls) = judge(builder, |it| fail_if(it.offset() == 2, Nack::retry)).await;

    let error = ask(&consumer, CaughtUp).await.unwrap_err();
    assert!(matches!(error, Error::Handler { partition: 0, offset: 2, attempts: 2, .. }));
    assert_eq!(ask(&consumer, WhenEnded).await, Err(error.clone()));
    assert_eq!(ask(&consumer, Stop::within(SECOND)).await, Err(error));
    assert_eq!(calls.entries(), [0, 1, 2, 2]);
    assert_eq!((f.committed().await, f.dead().await), (2, vec![]));
}

#[actix::test]
async fn a_call_is_cancelled_after_thirty_seconds_and_spends_an_attempt() {
    let (f, held, began) = (Fixture::filled(1).await, Rc::new(()), Instant::now());
    let weak = Rc::downgrade(&held);
    let start = f.consumer().retry(Retry::attempts(2)).start(move |_: Delivery| {
        let held = weak.upgrade();
        async move {
            let _held = held;
            pending().await
        }
    });
    let consumer = start.await.unwrap();

    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((began.elapsed().as_secs(), Rc::strong_count(&held)), (60, 1));
    let letters = f.log(LETTERS).await;
    let letter = DeadLetter::of(&letters[0]).unwrap();
    assert_eq!((letter.attempts, letter.error), (2, "the handler timed out after 30s"));
}

#[actix::test]
async fn a_panic_before_the_handler_returns_its_future_is_contained() {
    let f = Fixture::filled(3).await;
    let (consumer, _) = judge(f.consumer(), |delivery| {
        assert_ne!(delivery.offset(), 1, "on purpose");
        Ok(())
    })
    .await;

    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!((f.committed().await, f.dead().await), (3, vec![1]));
}

#[actix::test]
async fn the_question_mark_spends_an_attempt_unless_a_transient_error_is_the_cause() {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot forward")]
    struct Wrapped(#[source] Error);

    let (f, back) = (Fixture::filled(2).await, Instant::now() + SECOND);
    let (consumer, _) = judge(f.consumer().retry(Retry::attempts(1)), move |delivery| {
        match delivery.offset() {
            0 if Instant::now() < back => Err(Wrapped(Error::Timeout))?,
            1 => _ = "x".parse::<u8>()?,
            _ => {}
        }
        Ok(())
    })
    .await;

    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(f.dead().await, [1]);
}

#[actix::test]
async fn a_handler_that_publishes_into_its_own_full_topic_stalls_and_names_the_cause() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 1).budget(1_500)).await;
    ask(&f.broker, Publish::new(TOPIC, [0; 1_000])).await.unwrap();
    let broker = f.broker.clone();
    let start = f.consumer().start(move |delivery: Delivery| {
        let sent = broker.send(Publish::new(TOPIC, delivery.value()));
        async { Ok(sent.await?.map(drop)?) }
    });
    let consumer = start.await.unwrap();

    sleep(10 * MINUTE).await;
    let info = describe(&consumer).await;
    assert_eq!((info.is_stalled, info.dead_letters, f.committed().await), (true, 0, 0));
    let cause = info.last_error.unwrap();
    assert!(cause.contains(r#""orders" has filled"#) && cause.contains(r#""billing""#), "{cause}");
}

#[actix::test]
async fn a_bad_setting_or_a_missing_topic_fails_the_start_and_is_named() {
    let f = Fixture::filled(1).await;
    let backoff = |first, cap| Retry::default().backoff(first, cap);
    for (builder, batch_size, named) in [
        (f.consumer().concurrency(0), 1, "the concurrency is 0"),
        (f.consumer().retry(Retry::attempts(0)), 1, "attempts is 0"),
        (f.consumer(), 0, "the batch size is 0"),
        (f.consumer().concurrency(2), 2, "invalid concurrency"),
        (f.consumer().timeout(Duration::ZERO), 1, "invalid handler timeout"),
        (f.consumer().retry(backoff(Duration::ZERO, SECOND)), 1, "invalid backoff"),
        (f.consumer().retry(backoff(MINUTE, SECOND)), 1, "invalid backoff"),
        (f.consumer().dead_letter_topic(TOPIC), 1, "invalid dead-letter topic"),
        (f.consumer().dead_letter_topic(""), 1, "topic name is 0"),
        (partix::Consumer::builder(&f.broker, "typo", GROUP), 1, r#""typo" does not exist"#),
    ] {
        let error = builder.start_batched(batch_size, |_| ready(Ok(()))).await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    assert_eq!(ask(&f.broker, partix::ListConsumers).await, Ok(vec![]));
    assert_eq!(ask(&f.broker, partix::ListGroups::new(TOPIC)).await, Ok(vec![]));
}
