//! A record that is larger than the dead-letter topic can ever hold.

use std::future::ready;

use actix::Actor;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DeadLetter, Delivery, Error, Fetch, Nack, Publish,
    Redrive,
};

use crate::common::{Journal, in_time};

#[actix::test]
async fn its_letter_is_cut_and_a_redrive_gives_the_handler_the_whole_record() -> Result<(), Error> {
    let (broker, seen) = (Broker::default().start(), Journal::new());
    broker.send(CreateTopic::new("t", 1)).await??;
    broker.send(CreateTopic::new("failed", 1).budget(10_000)).await??;
    broker.send(Publish::new("t", vec![7; 50_000]).key("k")).await??;
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        journal.push((delivery.key().map(<[u8]>::to_vec), delivery.value().len()));
        ready(if journal.entries().len() == 1 { Err(Nack::reject("no")) } else { Ok(()) })
    };
    let consumer =
        Consumer::builder(&broker, "t", "g").dead_letter_topic("failed").start(handler).await?;
    in_time(consumer.send(CaughtUp)).await??;
    let letters = broker.send(Fetch::new("failed", 0, 0, 1)).await??;
    let record = letters.iter().next().unwrap();
    assert_eq!((DeadLetter::of(record).unwrap().is_cut, record.value().len()), (true, 1024));

    assert_eq!(in_time(broker.send(Redrive::new("t", "g"))).await??.handled, 1);
    assert_eq!(seen.entries(), vec![(Some(b"k".to_vec()), 50_000); 2]);
    Ok(())
}
