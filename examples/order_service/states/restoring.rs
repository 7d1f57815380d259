//! A stateful consumer that starts again whenever it has read its state back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::Addr;
use partix::{
    CaughtUp, Consumer, DescribeConsumer, Event, Keyed, NewRecord, PublishBatch, Stop, Topic,
};

use super::{Group, Result};

const KEYS: u32 = 2_000;
const BYTES_FOR_EACH: usize = 10_000;

pub fn run(group: &Group, is_stopping: &AtomicBool) -> Result {
    actix::System::new().block_on(async {
        let mut consumer = start(group).await?;
        let records = (0..KEYS).map(|number| NewRecord::new("fill").key(format!("key-{number}")));
        group.broker.send(PublishBatch::new(&group.topic, records)).await??;
        consumer.send(CaughtUp).await??;
        loop {
            consumer.send(Stop::within(Duration::from_secs(30))).await??;
            if is_stopping.load(Ordering::Relaxed) {
                return Ok(());
            }
            consumer = start(group).await?;
            // This much is read back in a moment. Blocking the consumer's thread stands in for
            // gigabytes behind a slow network.
            while !is_stopping.load(Ordering::Relaxed) && !has_restored(&consumer).await? {
                std::thread::sleep(Duration::from_millis(200));
            }
        }
    })
}

async fn start(group: &Group) -> Result<Addr<Consumer>> {
    let state = Topic::json(format!("{}.state", group.topic), 1);
    let fill = async |key: &mut Keyed<String>, _: Event| {
        if key.get().is_none() {
            key.set("x".repeat(BYTES_FOR_EACH));
        }
        Ok(())
    };
    Ok(group.consumer().start_stateful(&state, fill).await?)
}

async fn has_restored(consumer: &Addr<Consumer>) -> Result<bool> {
    let partitions = consumer.send(DescribeConsumer).await??.partitions;
    Ok(partitions.iter().any(|it| it.state.is_some_and(|state| state.restore.is_none())))
}
