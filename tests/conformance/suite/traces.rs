//! A record's `traceparent` passes on to all that follows from it.

use std::future::ready;

use partix::{
    Batch, CaughtUp, Delivery, Error, Nack, NewRecord, Producer, Publish, PublishBatch, Record,
};

use super::{Fixture, ask, stop};
use crate::common::{in_time, text};

const ONE: &str = "00-11111111111111111111111111111111-00000000000000a1-01";
const TWO: &str = "00-22222222222222222222222222222222-00000000000000a2-00";

/// Every `traceparent` of each record, joined.
fn traces(records: &[Record]) -> Vec<String> {
    let own = |(name, value)| (name == "traceparent").then(|| text(value));
    records.iter().map(|record| record.headers().filter_map(own).collect()).collect()
}

impl Fixture {
    async fn publish_traced(&self, parents: &[&str]) -> Result<(), Error> {
        let records = parents.iter().map(|it| NewRecord::new("v").header("traceparent", it));
        ask(&self.broker, PublishBatch::new(&self.topic, records)).await.map(drop)
    }
}

#[actix::test]
async fn every_way_to_publish_in_a_handler_passes_it_on_unless_told_another() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let (broker, target) = (f.broker.clone(), f.target().await?);
    let (producer, to) = (Producer::open(&broker, &target).await?, target.clone());
    f.publish_traced(&[ONE, "00-malformed\nforged"]).await?;
    let consumer = in_time(f.consumer().start(move |_: Delivery| {
        let (broker, producer, to) = (broker.clone(), producer.clone(), to.clone());
        async move {
            broker.send(Publish::new(&to, "v")).await??;
            broker.send(Publish::new(&to, "v").header("traceparent", TWO)).await??;
            let own = NewRecord::new("v").header("traceparent", TWO);
            broker.send(PublishBatch::new(&to, [NewRecord::new("v"), own])).await??;
            producer.send("v").await?;
            Err(Nack::reject("bad"))
        }
    }))
    .await?;
    ask(&consumer, CaughtUp).await?;
    ask(&f.broker, Publish::new(&target, "from outside")).await?;

    let expected = [ONE, TWO, ONE, TWO, ONE, "", TWO, "", TWO, "", ""];
    assert_eq!(traces(&f.records_in(&target).await?), expected);
    assert_eq!(traces(&f.letters().await?)[0], ONE);
    stop(&consumer).await
}

#[actix::test]
async fn each_output_of_a_transform_has_its_own_inputs_wherever_it_was_made() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let target = f.target().await?;
    let to = target.clone();
    f.publish_traced(&[ONE, TWO]).await?;
    let consumer = in_time(f.consumer().concurrency(2).start_transform(move |_: Delivery| {
        let to = to.clone();
        async move { Ok([tokio::task::spawn_blocking(|| Publish::new(to, "v")).await?]) }
    }))
    .await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(traces(&f.records_in(&target).await?), [ONE, TWO]);
    stop(&consumer).await
}

#[actix::test]
async fn a_batched_transform_passes_on_only_a_trace_that_all_its_records_share() -> Result<(), Error>
{
    let f = Fixture::new(1).await?;
    let target = f.target().await?;
    let to = target.clone();
    f.publish_traced(&[ONE, ONE, ONE, TWO]).await?;
    let summarize = move |_: Batch| ready(Ok([Publish::new(&to, "v")]));
    let builder = f.consumer().linger(std::time::Duration::MAX);
    let consumer = in_time(builder.start_batched_transform(2, summarize)).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(traces(&f.records_in(&target).await?), [ONE, ""]);
    stop(&consumer).await
}
