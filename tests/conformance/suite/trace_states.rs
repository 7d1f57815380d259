//! A `tracestate` goes where its `traceparent` goes, and nowhere else.

use std::future::ready;

use partix::{
    CaughtUp, Delivery, Error, Nack, NewRecord, Producer, Publish, PublishBatch, Record, Redrive,
};

use super::{Fixture, ask, stop};
use crate::common::{in_time, text};

const PARENT: &str = "00-11111111111111111111111111111111-00000000000000a1-01";
const OTHER: &str = "00-22222222222222222222222222222222-00000000000000a2-00";
const STATE: &str = "rojo=1,congo=2";

/// Every `tracestate` of each record, joined.
fn states(records: &[Record]) -> Vec<String> {
    let own = |(name, value)| (name == "tracestate").then(|| text(value));
    records.iter().map(|record| record.headers().filter_map(own).collect()).collect()
}

impl Fixture {
    async fn publish_in(&self, parent: &str, state: &str) -> Result<(), Error> {
        let publish = Publish::new(&self.topic, "v").header("traceparent", parent);
        ask(&self.broker, publish.header("tracestate", state)).await.map(drop)
    }
}

#[actix::test]
async fn every_way_to_publish_passes_it_on_unless_told_another_trace_or_state() -> Result<(), Error>
{
    let f = Fixture::new(1).await?;
    let (broker, target) = (f.broker.clone(), f.target().await?);
    let (producer, to) = (Producer::open(&broker, &target).await?, target.clone());
    f.publish_in(PARENT, STATE).await?;
    let consumer = in_time(f.consumer().start(move |_: Delivery| {
        let (broker, producer, to) = (broker.clone(), producer.clone(), to.clone());
        async move {
            let (parent, state) = (("traceparent", OTHER), ("tracestate", "own=1"));
            for headers in [&[][..], &[parent], &[state], &[state, parent], &[parent, state]] {
                let (mut publish, mut record) = (Publish::new(&to, "v"), NewRecord::new("v"));
                for (name, value) in headers {
                    publish = publish.header(name, value);
                    record = record.header(name, value);
                }
                broker.send(publish).await??;
                broker.send(PublishBatch::new(&to, [record.clone()])).await??;
                producer.send(record).await?;
            }
            Ok(())
        }
    }))
    .await?;
    ask(&consumer, CaughtUp).await?;
    ask(&f.broker, Publish::new(&target, "from outside")).await?;

    let each_way = [STATE, "", "own=1", "own=1", "own=1"].map(|state| [state; 3]).concat();
    assert_eq!(states(&f.records_in(&target).await?), [each_way, vec![""]].concat());
    stop(&consumer).await
}

#[actix::test]
async fn a_transform_passes_on_what_is_well_formed_and_within_the_limit() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let target = f.target().await?;
    let long = |key| format!("{key}={}", "v".repeat(256));
    f.publish_in(PARENT, STATE).await?;
    f.publish_in(PARENT, "rojo=1,forged\nline").await?;
    f.publish_in("00-malformed", STATE).await?;
    f.publish_in(PARENT, &[long("a"), long("b"), "c=1".into()].join(", ")).await?;
    let to = target.clone();
    let consumer = in_time(f.consumer().start_transform(move |_: Delivery| {
        let to = to.clone();
        async move { Ok([tokio::task::spawn_blocking(|| Publish::new(to, "v")).await?]) }
    }))
    .await?;
    ask(&consumer, CaughtUp).await?;

    let outputs = f.records_in(&target).await?;
    assert_eq!(states(&outputs), [STATE, "", "", &(long("a") + ",c=1")]);
    assert_eq!(outputs[1].header("traceparent"), Some(PARENT.as_bytes()));
    stop(&consumer).await
}

#[actix::test]
async fn it_reaches_the_dead_letter_and_what_its_redrive_publishes() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let (broker, target) = (f.broker.clone(), f.target().await?);
    let to = target.clone();
    f.publish_in(PARENT, STATE).await?;
    let consumer = in_time(f.consumer().start(move |_: Delivery| {
        broker.do_send(Publish::new(&to, "v"));
        ready(Err(Nack::reject("no")))
    }))
    .await?;
    ask(&consumer, CaughtUp).await?;
    ask(&f.broker, Redrive::new(&f.topic, &f.group)).await?;

    assert_eq!(states(&f.letters().await?), [STATE; 2]);
    assert_eq!(states(&f.records_in(&target).await?), [STATE; 2]);
    stop(&consumer).await
}
