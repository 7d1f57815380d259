//! Chains whose calls write more than a full total has room for.

use std::time::Duration;

use partix::{
    CaughtUp, Consumer, Delivery, DescribeBroker, DescribeConsumer, Error, Nack, Publish,
};
use tokio::time::{Instant, sleep};

use crate::common::in_time;
use crate::fixture::SECOND;
use crate::transform_room::{MIB, fill, stage, start, stored, topic};

#[actix::test]
async fn calls_that_write_more_than_is_left_drain_a_full_total() -> Result<(), Error> {
    let broker = start(MIB, ["in", "mid", "out"].map(topic)).await?;
    let inputs = fill(&broker, 10_000).await?;
    let began = Instant::now();
    stage(&broker, "out", &[], 0).await?;
    stage(&broker, "mid", &["out"], MIB / 5).await?;
    stage(&broker, "in", &["mid"], MIB / 5).await?;
    let watch = async {
        while stored(&broker, "out").await? < inputs {
            assert!(broker.send(DescribeBroker).await??.memory_bytes <= Some(MIB + MIB / 2));
            sleep(Duration::from_millis(10)).await;
        }
        broker.send(CaughtUp).await?
    };
    in_time(watch).await?;
    assert!(began.elapsed() < 5 * SECOND, "took {:?}", began.elapsed());
    assert_eq!(stored(&broker, "out").await?, inputs);
    assert!(broker.send(DescribeBroker).await??.memory_bytes <= Some(MIB));
    Ok(())
}

#[actix::test]
async fn last_stages_that_start_in_a_full_total_drain_it() -> Result<(), Error> {
    let broker = start(MIB, ["in", "mid", "out"].map(topic)).await?;
    let inputs = fill(&broker, 2_000).await?;
    stage(&broker, "in", &["mid"], 5_000).await?;
    sleep(10 * SECOND).await;
    let memory = broker.send(DescribeBroker).await??.memory_bytes;
    assert!(memory <= Some(MIB), "nothing is lent to a topic with no reader");

    stage(&broker, "out", &[], 0).await?;
    stage(&broker, "mid", &["out"], 50_000).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "out").await?, inputs);
    Ok(())
}

#[actix::test]
async fn large_calls_drain_a_full_total_into_a_topic_that_keeps_its_records() -> Result<(), Error> {
    for out in [topic("out").keep_forever(), topic("out").compact()] {
        let broker = start(MIB, [topic("in"), out]).await?;
        let inputs = fill(&broker, 120_000).await?;
        stage(&broker, "in", &["out"], 100_000).await?;
        in_time(broker.send(CaughtUp)).await??;
        assert_eq!(stored(&broker, "out").await?, inputs);
        assert!(broker.send(DescribeBroker).await??.memory_bytes <= Some(MIB));
        tokio::time::resume();
    }
    Ok(())
}

#[actix::test]
async fn a_topic_that_keeps_its_records_borrows_for_one_call_only() -> Result<(), Error> {
    let broker = start(MIB, [topic("in"), topic("out").keep_forever()]).await?;
    fill(&broker, 10_000).await?;
    let consumer = stage(&broker, "in", &["out"], 100_000).await?;
    sleep(10 * SECOND).await;
    let error = consumer.send(DescribeConsumer).await??.last_error.unwrap();
    assert!(error.contains("has no room for topic \"out\""), "{error}");
    assert_eq!(stored(&broker, "out").await?, 1);
    Ok(())
}

#[actix::test]
async fn a_call_that_writes_more_than_can_be_lent_says_what_is_in_its_way() -> Result<(), Error> {
    let broker = start(MIB, ["in", "out", "other"].map(topic)).await?;
    broker.send(Publish::new("other", vec![0; 600_000])).await??;
    broker.send(Publish::new("in", "x")).await??;
    stage(&broker, "out", &[], 0).await?;
    let consumer = stage(&broker, "in", &["out"], 600_000).await?;
    sleep(10 * SECOND).await;
    let info = consumer.send(DescribeConsumer).await??;
    assert!(info.is_stalled && info.last_error.unwrap().contains("\"other\" holds the most"));

    stage(&broker, "other", &[], 0).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "out").await?, 1);
    Ok(())
}

#[actix::test]
async fn a_plain_handlers_dead_letter_gets_into_a_full_total() -> Result<(), Error> {
    let broker = start(MIB, ["in", "other"].map(topic)).await?;
    broker.send(Publish::new("other", vec![0; 900_000])).await??;
    broker.send(Publish::new("in", vec![0; 100_000])).await??;
    let reject = async |_: Delivery| Err(Nack::reject("no"));
    let consumer = Consumer::builder(&broker, "in", "g").start(reject).await?;
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "in.g.dlq").await?, 1);
    assert!(broker.send(DescribeBroker).await??.memory_bytes <= Some(MIB));
    Ok(())
}
