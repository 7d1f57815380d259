//! The outputs that all of a broker's transforms have made and not yet stored share one limit.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::ready;
use std::rc::Rc;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeTopic, Error, Limits, Publish,
    PublishBatch, RegisterGroup, Stop,
};
use tokio::time::{sleep, timeout};

use crate::common::in_time;
use crate::fixture::SECOND;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const TOTAL: usize = 16 * MIB;
const RECORDS_EACH: usize = 50;

/// Transforms whose target is full, since its reader has not come yet.
struct Jam {
    broker: Addr<Broker>,
    partitions: u32,
    output_bytes: usize,
    /// The group, partition and offset of each record that has been through a call.
    called: Rc<RefCell<BTreeSet<(usize, u32, u64)>>>,
}

impl Jam {
    async fn new(limits: Limits, partitions: u32, output_bytes: usize) -> Result<Self, Error> {
        tokio::time::pause();
        let broker = Broker::builder().limits(limits).start()?;
        broker.send(CreateTopic::new("in", partitions).keep_forever()).await??;
        for partition in 0..partitions {
            broker
                .send(PublishBatch::new("in", ["v"; RECORDS_EACH]).partition(partition))
                .await??;
        }
        broker.send(CreateTopic::new("full", 1).budget(MIB)).await??;
        broker.send(RegisterGroup::new("full", "reader")).await??;
        broker.send(Publish::new("full", vec![0; MIB - KIB])).await??;
        Ok(Self { broker, partitions, output_bytes, called: Rc::default() })
    }

    /// Returns when they have done all that they can.
    async fn start(&self, groups: usize, concurrency: usize) -> Result<Vec<Addr<Consumer>>, Error> {
        let mut consumers = Vec::new();
        for group in 0..groups {
            let (called, bytes) = (self.called.clone(), self.output_bytes);
            let transform = move |input: Delivery| {
                called.borrow_mut().insert((group, input.partition(), input.offset()));
                ready(Ok([Publish::new("full", vec![0; bytes])]))
            };
            let builder = Consumer::builder(&self.broker, "in", format!("g{group}"));
            consumers.push(builder.concurrency(concurrency).start_transform(transform).await?);
        }
        sleep(20 * SECOND).await;
        Ok(consumers)
    }

    fn staged(&self) -> usize {
        self.called.borrow().len() * self.output_bytes
    }

    #[track_caller]
    fn assert_within(&self, limit: usize, groups: usize) {
        let most = 2 * limit + groups * self.partitions as usize * self.output_bytes;
        assert!(self.staged() <= most, "{} KiB, not {} KiB", self.staged() / KIB, most / KIB);
    }

    async fn end_of(&self, topic: &str) -> Result<usize, Error> {
        Ok(self.broker.send(DescribeTopic::new(topic)).await??.partitions[0].end as usize)
    }
}

#[actix::test]
async fn stalled_transforms_share_a_quarter_of_the_total() -> Result<(), Error> {
    for (groups, partitions, concurrency) in [(200, 1, 1), (200, 1, 8), (2, 100, 1)] {
        let jam = Jam::new(Limits::default().memory(TOTAL), partitions, 16 * KIB).await?;
        jam.start(groups, concurrency).await?;
        jam.assert_within(TOTAL / 4, groups);
        tokio::time::resume();
    }
    Ok(())
}

#[actix::test]
async fn with_no_total_they_share_128_mib() -> Result<(), Error> {
    let jam = Jam::new(Limits::default(), 1, 256 * KIB).await?;
    jam.start(50, 1).await?;
    jam.assert_within(128 * MIB, 50);
    Ok(())
}

#[actix::test]
async fn a_healthy_transform_gets_on_beside_stalled_ones_and_they_drain_in_the_end()
-> Result<(), Error> {
    let jam = Jam::new(Limits::default().memory(TOTAL), 1, 16 * KIB).await?;
    let broker = &jam.broker;
    jam.start(200, 1).await?;
    for topic in ["orders", "receipts"] {
        broker.send(CreateTopic::new(topic, 1)).await??;
    }
    broker.send(PublishBatch::new("orders", ["v"; 1_000])).await??;
    let bill = |_: Delivery| ready(Ok([Publish::new("receipts", vec![0; 4 * KIB])]));
    let healthy = Consumer::builder(broker, "orders", "billing").start_transform(bill).await?;
    in_time(healthy.send(CaughtUp)).await??;
    assert_eq!(jam.end_of("receipts").await?, 1_000);
    jam.assert_within(TOTAL / 4, 200);

    Consumer::builder(broker, "full", "reader").start(|_: Delivery| ready(Ok(()))).await?;
    timeout(600 * SECOND, broker.send(CaughtUp)).await.expect("they never drained")??;
    assert_eq!(jam.end_of("full").await?, 1 + 200 * RECORDS_EACH);
    Ok(())
}

#[actix::test]
async fn transforms_that_end_give_their_share_back() -> Result<(), Error> {
    let jam = Jam::new(Limits::default().memory(TOTAL), 1, 64 * KIB).await?;
    let mut staged = Vec::new();
    for _ in 0..3 {
        for consumer in jam.start(10, 1).await? {
            let stopped = consumer.send(Stop::within(SECOND)).await?;
            assert!(matches!(stopped, Err(Error::Unfinished { .. })), "{stopped:?}");
        }
        staged.push(jam.staged());
        jam.called.take();
    }
    assert!(staged.iter().all(|&bytes| bytes > TOTAL / 8), "{staged:?}");
    Ok(())
}
