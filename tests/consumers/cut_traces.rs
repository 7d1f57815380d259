//! The trace of a record whose dead letter is cut down to a pointer.

use std::future::ready;

use actix::Actor;
use partix::{Broker, CaughtUp, Consumer, CreateTopic, Delivery, Error, Fetch, Nack, Publish};

use crate::common::{in_time, text};

const PARENT: &str = "00-11111111111111111111111111111111-00000000000000a1-01";

/// Rejects a record with a large key, and gives the `tracestate` of its letter.
async fn state_in_letter(state: &str, budget: usize) -> Result<Option<String>, Error> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1)).await??;
    broker.send(CreateTopic::new("failed", 1).budget(budget)).await??;
    let publish = Publish::new("t", "v").key([7; 20_000]).header("traceparent", PARENT);
    broker.send(publish.header("tracestate", state)).await??;
    let builder = Consumer::builder(&broker, "t", "g").dead_letter_topic("failed");
    let consumer = builder.start(|_: Delivery| ready(Err(Nack::reject("no")))).await?;
    in_time(consumer.send(CaughtUp)).await??;

    let letters = broker.send(Fetch::new("failed", 0, 0, 1)).await??;
    let letter = letters.iter().next().unwrap();
    assert_eq!((letter.key(), letter.header("traceparent")), (None, Some(PARENT.as_bytes())));
    Ok(letter.header("tracestate").map(text))
}

#[actix::test]
async fn it_keeps_its_state_unless_that_would_keep_it_from_being_stored() -> Result<(), Error> {
    let state = format!("a={0},b={0}", "v".repeat(250));
    assert_eq!(state_in_letter(&state, 10_000).await?, Some(state.clone()));
    assert_eq!(state_in_letter(&state, 700).await?, None);
    Ok(())
}
