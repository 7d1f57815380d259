//! How transforms share the room in their targets, and in the broker's total.

use std::future::ready;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DeadLetter, Delivery, DescribeBroker,
    DescribeConsumer, DescribeTopic, Error, Fetch, Limits, Publish, PublishBatch, RegisterGroup,
    Retry,
};
use tokio::time::{Instant, sleep};

use crate::common::in_time;
use crate::fixture::SECOND;

pub const MIB: usize = 1 << 20;

pub async fn start(
    total: usize,
    topics: impl IntoIterator<Item = CreateTopic>,
) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::builder().limits(Limits::default().memory(total)).start()?;
    for topic in topics {
        broker.send(topic).await??;
    }
    Ok(broker)
}

pub fn topic(name: &str) -> CreateTopic {
    CreateTopic::new(name, 1)
}

/// Publishes to "in" until the total refuses, and returns how many records that took.
pub async fn fill(broker: &Addr<Broker>, value_bytes: usize) -> Result<u64, Error> {
    let mut count = 0;
    loop {
        match broker.send(Publish::new("in", vec![0; value_bytes])).await? {
            Ok(_) => count += 1,
            Err(Error::Full { .. }) => return Ok(count),
            Err(error) => return Err(error),
        }
    }
}

/// How many records the topic has ever taken.
pub async fn stored(broker: &Addr<Broker>, topic: &str) -> Result<u64, Error> {
    let info = broker.send(DescribeTopic::new(topic)).await??;
    Ok(info.partitions.iter().map(|partition| partition.end).sum())
}

/// A transform that gives each of `targets` an output of this size, under one of 300 keys.
pub async fn stage(
    broker: &Addr<Broker>,
    input: &str,
    targets: &'static [&'static str],
    value_bytes: usize,
) -> Result<Addr<Consumer>, Error> {
    let transform = move |input: Delivery| {
        let key = (input.offset() % 300).to_string();
        let output = move |target| Publish::new(target, vec![0; value_bytes]).key(&key);
        ready(Ok(targets.iter().map(output)))
    };
    Consumer::builder(broker, input, "stage").start_transform(transform).await
}

/// A consumer that takes `pace` for each record, and checks the total meanwhile.
async fn sink(broker: &Addr<Broker>, input: &str, pace: Duration) -> Result<(), Error> {
    let asked = broker.clone();
    let handler = move |_: Delivery| {
        let described = asked.send(DescribeBroker);
        async move {
            let info = described.await??;
            assert!(info.memory_bytes <= info.memory_total);
            sleep(pace).await;
            Ok(())
        }
    };
    let builder = Consumer::builder(broker, input, "sink");
    builder.retry(Retry::attempts(1).then_stop()).start(handler).await.map(drop)
}

async fn preload(broker: &Addr<Broker>, topic: &str, keys: usize) -> Result<(), Error> {
    for key in 0..keys {
        broker.send(Publish::new(topic, [0; 100]).key(key.to_string())).await??;
    }
    Ok(())
}

#[actix::test]
async fn a_backlog_that_fills_the_total_drains_into_a_target_that_keeps_its_records()
-> Result<(), Error> {
    let targets = [topic("compacted").compact(), topic("kept").keep_forever(), topic("unread")];
    let broker = start(MIB, targets.into_iter().chain([topic("in")])).await?;
    for target in ["compacted", "kept", "unread"] {
        preload(&broker, target, 300).await?;
    }
    let inputs = fill(&broker, 500).await?;
    stage(&broker, "in", &["compacted", "kept", "unread"], 100).await?;
    in_time(broker.send(CaughtUp)).await??;
    for target in ["compacted", "kept", "unread"] {
        assert_eq!(stored(&broker, target).await?, 300 + inputs);
    }
    Ok(())
}

#[actix::test]
async fn a_handler_that_publishes_to_a_compacted_topic_drains_a_full_total() -> Result<(), Error> {
    let broker = start(MIB, [topic("in"), topic("out").compact()]).await?;
    preload(&broker, "out", 300).await?;
    let inputs = fill(&broker, 1_000).await?;
    let output = broker.clone();
    let forward = move |input: Delivery| {
        let key = (input.offset() % 300).to_string();
        let sent = output.send(Publish::new("out", [0; 100]).key(key));
        async { Ok(sent.await?.map(drop)?) }
    };
    Consumer::builder(&broker, "in", "g").start(forward).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "out").await?, 300 + inputs);
    Ok(())
}

#[actix::test]
async fn a_stage_whose_outputs_outgrow_its_inputs_leaves_room_for_the_stages_after_it()
-> Result<(), Error> {
    let topics = [topic("in"), topic("first"), topic("second"), topic("last").compact()];
    let broker = start(MIB, topics).await?;
    preload(&broker, "last", 300).await?;
    let inputs = fill(&broker, 500).await?;
    sink(&broker, "last", Duration::from_millis(1)).await?;
    stage(&broker, "second", &["last"], 100).await?;
    stage(&broker, "first", &["second"], 4_000).await?;
    stage(&broker, "in", &["first"], 2_000).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "last").await?, 300 + inputs);
    Ok(())
}

#[actix::test]
async fn a_transform_that_writes_to_its_own_input_drains_a_full_total() -> Result<(), Error> {
    let broker = start(MIB, [topic("in")]).await?;
    let inputs = fill(&broker, 1_000).await?;
    let mark = |input: Delivery| {
        ready(Ok((input.value()[0] == 0).then(|| Publish::new("in", [1; 1_000]))))
    };
    Consumer::builder(&broker, "in", "g").start_transform(mark).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "in").await?, 2 * inputs);
    Ok(())
}

#[actix::test]
async fn keys_can_be_removed_from_a_topic_that_a_transform_has_filled_the_total_with()
-> Result<(), Error> {
    let broker = start(MIB, [topic("in"), topic("out").compact()]).await?;
    broker.send(PublishBatch::new("in", vec!["x"; 300])).await??;
    let consumer = stage(&broker, "in", &["out"], 5_000).await?;
    sleep(10 * SECOND).await;
    assert!(consumer.send(DescribeConsumer).await??.is_stalled);
    broker.send(Publish::tombstone("out", "0")).await??;
    Ok(())
}

/// Each stage writes to some of the topics after its own.
async fn drain_random_pipeline(seed: u64) -> Result<(), Error> {
    const TOTAL: usize = MIB / 4;
    const INPUTS: u64 = 300;
    const TARGETS: [&[&[&str]]; 3] = [
        &[&["a"], &["a", "log"], &["table", "a"], &["a", "table", "log"]],
        &[&["b"], &["log", "b"], &["b", "table"]],
        &[&["log"], &["table"], &["table", "log"]],
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let topics = ["in", "a", "b", "log"].map(|name| {
        let budget = if name == "in" || random.bool() { TOTAL } else { TOTAL / 32 };
        CreateTopic::new(name, random.u32(1..6)).budget(budget)
    });
    let broker = start(TOTAL, topics.into_iter().chain([topic("table").compact()])).await?;
    sink(&broker, "log", Duration::from_millis(random.u64(0..3))).await?;
    let mut writers_of_log = 0;
    for (input, choices) in ["in", "a", "b"].into_iter().zip(TARGETS) {
        let targets = choices[random.usize(..choices.len())];
        writers_of_log += u64::from(targets.contains(&"log"));
        let value_bytes = random.usize(1..TOTAL / 256);
        let transform = move |input: Delivery| {
            let key = (input.offset() % 40).to_string();
            let output = move |target| Publish::new(target, vec![0; value_bytes]).key(&key);
            ready(Ok(targets.iter().map(output)))
        };
        Consumer::builder(&broker, input, "stage").start_transform(transform).await?;
    }
    for _ in 0..INPUTS {
        broker.send(Publish::new("in", vec![0; 2_000])).await??;
    }
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(stored(&broker, "b").await?, INPUTS, "seed {seed}");
    assert_eq!(stored(&broker, "log").await?, writers_of_log * INPUTS, "seed {seed}");
    tokio::time::resume();
    Ok(())
}

#[actix::test]
async fn pipelines_of_many_shapes_drain_while_a_producer_keeps_the_total_full() {
    for seed in 0..16 {
        assert_eq!(drain_random_pipeline(seed).await, Ok(()), "seed {seed}");
    }
}

#[actix::test]
async fn stages_that_share_a_target_go_at_the_pace_of_its_reader() -> Result<(), Error> {
    let small = ["mid", "audit"].map(|name| CreateTopic::new(name, 100).budget(MIB));
    let broker = start(256 * MIB, small.into_iter().chain([CreateTopic::new("in", 100)])).await?;
    broker.send(RegisterGroup::new("audit", "sink")).await??;
    for nth in 0..500 {
        broker.send(Publish::new("in", "x").partition(nth % 100)).await??;
    }
    stage(&broker, "mid", &["audit"], 100_000).await?;
    stage(&broker, "in", &["mid", "audit"], 100_000).await?;
    let began = Instant::now();
    sink(&broker, "audit", Duration::from_millis(1)).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert!(began.elapsed() <= SECOND / 2, "took {:?}", began.elapsed());
    assert_eq!([stored(&broker, "mid").await?, stored(&broker, "audit").await?], [500, 1_000]);
    Ok(())
}

#[actix::test]
async fn outputs_that_wait_for_one_target_hold_no_room_in_another_and_blame_the_full_one()
-> Result<(), Error> {
    let small = ["free", "full"].map(|name| topic(name).budget(MIB));
    let broker = start(256 * MIB, small.into_iter().chain([CreateTopic::new("in", 20)])).await?;
    broker.send(Publish::new("full", vec![0; 1_000_000])).await??;
    for partition in 0..20 {
        broker.send(Publish::new("in", "x").partition(partition)).await??;
    }
    let consumer = stage(&broker, "in", &["free", "full"], 100_000).await?;
    sleep(SECOND / 2).await;
    assert_eq!(broker.send(DescribeBroker).await??.memory_bytes.map(|it| it / 100_000), Some(10));
    broker.send(Publish::new("free", vec![0; 900_000])).await??;
    sleep(10 * SECOND).await;
    let error = consumer.send(DescribeConsumer).await??.last_error.unwrap();
    assert!(error.contains("\"full\" has filled"), "{error}");
    Ok(())
}

#[actix::test]
async fn outputs_that_fit_the_total_only_one_at_a_time_wait_until_both_fit() -> Result<(), Error> {
    let broker = start(MIB, ["in", "a", "b", "other"].map(topic)).await?;
    broker.send(Publish::new("other", vec![0; 500_000])).await??;
    broker.send(Publish::new("in", "x")).await??;
    let consumer = stage(&broker, "in", &["a", "b"], 400_000).await?;
    sleep(10 * SECOND).await;
    let error = consumer.send(DescribeConsumer).await??.last_error.unwrap();
    assert!(error.contains("\"other\" holds the most"), "{error}");
    sink(&broker, "other", Duration::ZERO).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!([stored(&broker, "a").await?, stored(&broker, "b").await?], [1, 1]);
    Ok(())
}

/// The error in the one dead letter that a record and its outputs of these sizes come to.
async fn letter_for(
    input_bytes: usize,
    targets: &'static [&'static str],
    output_bytes: usize,
) -> Result<String, Error> {
    let broker = start(MIB, ["in", "a", "b"].map(topic)).await?;
    broker.send(Publish::new("in", vec![0; input_bytes])).await??;
    let consumer = stage(&broker, "in", targets, output_bytes).await?;
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!([stored(&broker, "a").await?, stored(&broker, "b").await?], [0, 0]);
    let letters = broker.send(Fetch::new("in.stage.dlq", 0, 0, 10)).await??;
    assert_eq!(letters.len(), 1);
    Ok(letters.iter().filter_map(DeadLetter::of).map(|letter| letter.error.to_string()).collect())
}

#[actix::test]
async fn outputs_that_together_exceed_the_total_make_a_dead_letter() -> Result<(), Error> {
    let error = letter_for(1, &["a", "b"], 600_000).await?;
    assert!(error.contains("memory total of 1048576 bytes"), "{error}");
    Ok(())
}

#[actix::test]
async fn an_output_that_cannot_fit_the_total_beside_its_input_makes_a_dead_letter()
-> Result<(), Error> {
    let error = letter_for(600_000, &["a"], 600_000).await?;
    assert!(error.contains("memory total of 1048576 bytes"), "{error}");
    Ok(())
}
