//! Records that a group gives up on, and what can be done with them afterwards.

use std::future::{pending, ready};
use std::time::{Duration, Instant};

use actix::Addr;
use partix::{
    CaughtUp, Consumer, DeadLetter, Delivery, DescribeConsumer, Error, Nack, Publish,
    PurgeDeadLetters, Redrive, Retry,
};

use super::{Fixture, ask, quickly, stop};
use crate::common::{Journal, in_time};

/// Rejects odd offsets until they are redriven, and notes the offsets that are.
async fn picky(f: &Fixture) -> Result<(Addr<Consumer>, Journal<u64>), Error> {
    let redriven = Journal::new();
    let journal = redriven.clone();
    let start = f.consumer().start(move |delivery: Delivery| {
        if delivery.is_redriven() {
            journal.push(delivery.offset());
        } else if delivery.offset() % 2 == 1 {
            return ready(Err(Nack::reject("odd")));
        }
        ready(Ok(()))
    });
    let consumer = in_time(start).await?;
    ask(&consumer, CaughtUp).await?;
    Ok((consumer, redriven))
}

#[actix::test]
async fn a_poison_record_gets_three_spaced_calls_and_one_dead_letter() -> Result<(), Error> {
    let (f, calls, pause) =
        (Fixture::filled(1, 4).await?, Journal::new(), Duration::from_millis(5));
    let (journal, retry) = (calls.clone(), Retry::attempts(3).backoff(pause, 10 * pause));
    let start = f.consumer().retry(retry).start(move |delivery: Delivery| {
        journal.push((delivery.offset(), Instant::now()));
        ready(if delivery.offset() == 2 { Err(Nack::retry("poison")) } else { Ok(()) })
    });
    let consumer = in_time(start).await?;

    ask(&consumer, CaughtUp).await?;
    let (offsets, times): (Vec<_>, Vec<_>) = calls.entries().into_iter().unzip();
    assert_eq!(offsets, [0, 1, 2, 2, 2, 3]);
    assert!(times[3] - times[2] >= pause && times[4] - times[3] >= 2 * pause);
    let letters = f.letters().await?;
    assert_eq!(letters.len(), 1);
    assert_eq!(DeadLetter::of(&letters[0]).unwrap().attempts, 3);
    stop(&consumer).await
}

#[actix::test]
async fn a_panic_or_a_hang_costs_one_record_of_a_hundred_and_is_counted() -> Result<(), Error> {
    for (hangs, reason) in [(false, "panicked: on purpose"), (true, "timed out")] {
        let f = Fixture::filled(1, 100).await?;
        let builder = f.consumer().retry(quickly(2)).timeout(Duration::from_millis(20));
        let start = builder.start(move |delivery: Delivery| async move {
            match delivery.offset() {
                42 if hangs => pending().await,
                42 => panic!("on purpose"),
                _ => Ok(()),
            }
        });
        let consumer = in_time(start).await?;

        ask(&consumer, CaughtUp).await?;
        let info = ask(&consumer, DescribeConsumer).await?;
        assert_eq!((info.handled, info.retries, info.dead_letters), (99, 1, 1));
        assert!(info.last_error.unwrap().contains(reason));
        assert_eq!(f.letters().await?[0].value(), b"m42");
        stop(&consumer).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_dead_letter_keeps_the_record_and_adds_its_origin_and_reason() -> Result<(), Error> {
    let f = Fixture::filled(2, 1).await?;
    let publish = Publish::new(&f.topic, "v").key("k").header("h", "1").header("h", "2");
    ask(&f.broker, publish.partition(1)).await?;
    let (consumer, _) = picky(&f).await?;

    let letter = f.letters().await?.remove(0);
    assert_eq!((letter.key(), letter.value()), (Some(&b"k"[..]), &b"v"[..]));
    let expected = [
        ("h", "1"),
        ("h", "2"),
        ("partix.topic", f.topic.as_str()),
        ("partix.group", f.group.as_str()),
        ("partix.partition", "1"),
        ("partix.offset", "1"),
        ("partix.attempts", "1"),
        ("partix.error", "odd"),
    ];
    let on_both = letter.headers().filter(|(name, _)| *name != "partix.topic-id");
    assert_eq!(Vec::from_iter(on_both), expected.map(|(name, it)| (name, it.as_bytes())));
    stop(&consumer).await
}

#[actix::test]
async fn a_redrive_hands_each_letter_to_its_group_once_and_republishes_nothing() -> Result<(), Error>
{
    let f = Fixture::filled(1, 6).await?;
    let (consumer, redriven) = picky(&f).await?;

    assert_eq!(ask(&f.broker, Redrive::new(&f.topic, &f.group)).await?.handled, 3);
    assert_eq!(ask(&f.broker, Redrive::new(&f.topic, &f.group)).await?.handled, 0);
    assert_eq!(redriven.entries(), [1, 3, 5]);
    assert_eq!((f.ends().await?, f.committed().await?), (vec![6], vec![6]));
    stop(&consumer).await
}

#[actix::test]
async fn a_purge_discards_the_letters_so_far_and_no_later_ones() -> Result<(), Error> {
    let f = Fixture::filled(1, 4).await?;
    let (consumer, redriven) = picky(&f).await?;
    assert_eq!(ask(&f.broker, PurgeDeadLetters::new(&f.topic, &f.group)).await?, 2);

    f.fill(4..6).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(ask(&f.broker, Redrive::new(&f.topic, &f.group)).await?.handled, 1);
    assert_eq!(redriven.entries(), [5]);
    stop(&consumer).await
}
