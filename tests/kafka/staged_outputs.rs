//! The outputs that wait for their transactions share a quarter of `Limits::memory`.

use std::collections::BTreeSet;
use std::future::ready;

use partix::{
    Broker, Consumer, Delivery, DescribeConsumer, Error, Fault, InjectFault, Limits, Publish,
    PublishBatch,
};

use crate::backend::{servers, topic, unique};
use crate::common::Journal;
use crate::common::forms::Form;
use crate::support::{caught_up, until};

const TOTAL: usize = 4 << 20;
const OUTPUT_BYTES: usize = 64 << 10;
const GROUPS: usize = 3;
const PARTITIONS: u32 = 2;

#[actix::test]
async fn stalled_transforms_stay_within_it_while_a_healthy_one_gets_on() -> Result<(), Error> {
    let [(_, source), (_, jammed), (_, healthy)] =
        [topic(PARTITIONS).await, topic(1).await, topic(1).await];
    let builder = Broker::builder().limits(Limits::default().memory(TOTAL));
    let broker = builder.connect(format!("kafka://{}", servers())).await?;
    for partition in 0..PARTITIONS {
        broker.send(PublishBatch::new(&source, ["v"; 30]).partition(partition)).await??;
    }
    let fail = |times| InjectFault::publishes(&jammed, Fault::Fail).times(times);
    broker.send(fail(u32::MAX)).await??;
    let member = || Consumer::builder(&broker, &source, unique("group"));

    let (calls, mut stalled) = (Journal::new(), Vec::new());
    for group in 0..GROUPS {
        let (journal, target) = (calls.clone(), jammed.clone());
        let transform = move |input: Delivery| {
            journal.push((group, input.id()));
            ready(Ok([Publish::new(&target, vec![0; OUTPUT_BYTES])]))
        };
        let consumer = member().start_transform(transform).await?;
        until(async || consumer.send(DescribeConsumer).await.unwrap().unwrap().is_stalled).await;
        stalled.push(consumer);
    }
    caught_up(&Form::Transform.start(member(), &healthy, |_| ready(Ok(()))).await?).await?;
    let staged = BTreeSet::from_iter(calls.entries()).len() * OUTPUT_BYTES;
    let most = 2 * (TOTAL / 4) + GROUPS * PARTITIONS as usize * OUTPUT_BYTES;
    assert!(staged <= most, "{staged} bytes, not {most}");

    broker.send(fail(0)).await??;
    for consumer in &stalled {
        caught_up(consumer).await?;
    }
    Ok(())
}
