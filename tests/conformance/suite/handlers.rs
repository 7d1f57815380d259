//! The forms of a handler, typed topics, and steering a consumer.

use std::future::ready;

use actix::{Actor, ActorContext, Context, Handler};
use partix::{Batch, CaughtUp, Delivery, DescribeConsumer, Error, Nack, Pause, Resume};

use super::{Fixture, ask, offsets_in, quickly, stop};
use crate::common::{Journal, in_time};

#[actix::test]
async fn a_batch_handler_gets_everything_in_order_but_the_poison() -> Result<(), Error> {
    let (f, batches) = (Fixture::filled(1, 20).await?, Journal::new());
    let journal = batches.clone();
    let start = f.consumer().retry(quickly(2)).start_batched(8, move |batch: Batch| {
        let offsets = Vec::from_iter(batch.records().map(|record| record.offset()));
        if offsets.contains(&11) {
            return ready(Err(Nack::retry("poison")));
        }
        journal.push(offsets);
        ready(Ok(()))
    });
    let consumer = in_time(start).await?;

    ask(&consumer, CaughtUp).await?;
    assert!(batches.entries().iter().all(|batch| (1..=8).contains(&batch.len())));
    assert_eq!(batches.entries().concat(), Vec::from_iter((0..11).chain(12..20)));
    assert_eq!(Vec::from_iter(f.letters().await?.iter().map(|it| it.value())), [b"m11"]);
    stop(&consumer).await
}

/// Notes each offset with how many deliveries this instance has had, and stops itself at 2.
struct Counter(u32, Journal<(u64, u32)>);

impl Actor for Counter {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Counter {
    type Result = Result<(), Nack>;

    fn handle(&mut self, delivery: Delivery, ctx: &mut Context<Self>) -> Self::Result {
        self.0 += 1;
        self.1.push((delivery.offset(), self.0));
        if (delivery.offset(), delivery.attempt()) == (2, 1) {
            ctx.stop();
            return Err(Nack::retry("start afresh"));
        }
        Ok(())
    }
}

#[actix::test]
async fn an_actors_reply_is_the_acknowledgement_and_it_is_rebuilt_once_stopped() -> Result<(), Error>
{
    let (f, calls) = (Fixture::filled(1, 4).await?, Journal::new());
    let journal = calls.clone();
    let start = f.consumer().retry(quickly(2)).start_actor(move || Counter(0, journal.clone()));
    let consumer = in_time(start).await?;

    ask(&consumer, CaughtUp).await?;
    assert_eq!(calls.entries(), [(0, 1), (1, 2), (2, 3), (2, 1), (3, 2)]);
    assert_eq!(f.committed().await?, [4]);
    stop(&consumer).await
}

#[cfg(feature = "json")]
#[actix::test]
async fn a_typed_topic_delivers_values_and_dead_letters_what_does_not_decode() -> Result<(), Error>
{
    use partix::{Consumer, DeadLetter, Producer, Publish, Topic};

    let (f, seen) = (Fixture::new(1).await?, Journal::new());
    let topic = Topic::<(String, u32)>::json(&f.topic, 1).key(|pair| pair.0.clone());
    ask(&f.broker, Publish::new(&topic, ("a".to_owned(), 1))).await?;
    ask(&f.broker, Publish::new(&f.topic, "not json")).await?;
    in_time(Producer::open(&f.broker, &topic).await?.send(("b".to_owned(), 2))).await?;
    let journal = seen.clone();
    let start = Consumer::builder(&f.broker, &topic, &f.group).start(move |delivery| {
        journal.push((delivery.key().map(<[u8]>::to_vec), delivery.payload().1));
        ready(Ok(()))
    });
    let consumer = in_time(start).await?;

    ask(&consumer, CaughtUp).await?;
    assert_eq!(seen.entries(), [(Some(b"a".to_vec()), 1), (Some(b"b".to_vec()), 2)]);
    let letter = f.letters().await?.remove(0);
    assert_eq!(letter.value(), b"not json");
    assert!(DeadLetter::of(&letter).unwrap().error.starts_with("cannot decode"));
    stop(&consumer).await
}

#[actix::test]
async fn a_paused_consumer_keeps_its_partitions_and_shows_its_lag_until_resumed()
-> Result<(), Error> {
    let f = Fixture::filled(2, 1).await?;
    let (consumer, seen) = f.recorder().await?;
    ask(&consumer, CaughtUp).await?;
    ask(&consumer, Pause).await?;
    f.fill(1..4).await?;

    let info = ask(&consumer, DescribeConsumer).await?;
    assert_eq!((&info.topic, &info.group), (&f.topic, &f.group));
    assert!(info.is_running && info.is_paused && !info.is_stalled);
    let held =
        Vec::from_iter(info.partitions.iter().map(|it| (it.partition, it.committed, it.lag)));
    assert_eq!((held, info.handled), (vec![(0, 1, 3), (1, 1, 3)], 2));

    ask(&consumer, Resume).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(offsets_in(1, &seen.entries()), [0, 1, 2, 3]);
    stop(&consumer).await
}
