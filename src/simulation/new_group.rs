//! A second group that starts in the middle of the storm, while records are being evicted. It must
//! start at a record that is held, and miss none after it.

use std::cell::RefCell;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::fact::Fact;
use super::lease_checks::require;
use super::plan::{TOPIC, a_while};
use super::scenario::LULL;
use super::world::World;
use crate::{
    CaughtUp, Consumer, DeleteGroup, Delivery, DescribeGroup, DescribeTopic, Error, OutOfRange,
    RegisterGroup, Stop, TopicInfo,
};

/// `before` describes the topic ahead of the publishes that are still on their way.
pub(super) fn start(world: &Rc<World>, group: String, before: TopicInfo) {
    world.broker.do_send(RegisterGroup::new(TOPIC, &group));
    let cursors = world.broker.send(DescribeGroup::new(TOPIC, &group));
    let after = world.broker.send(DescribeTopic::new(TOPIC));
    let earliest =
        |topic: &TopicInfo| Vec::from_iter(topic.partitions.iter().map(|it| it.earliest));
    let shared = world.clone();
    world.spawn(async move |world| {
        let starts = Vec::from_iter(cursors.await??.partitions.iter().map(|it| it.committed));
        let held = earliest(&after.await??);
        world.record(Fact::NewGroupStarted { after_eviction: held != earliest(&before) });
        world.check(|_| {
            require!(starts == held, "{group} starts at {starts:?}, and the log at {held:?}");
            Ok(())
        });
        sleep(a_while(300)).await;
        if !world.plan.is_feed && world.plan.max_age.is_none() {
            read(shared, &group, starts).await?;
        }
        world.broker.send(DeleteGroup::new(TOPIC, &group)).await?
    });
}

async fn read(world: Rc<World>, group: &str, next: Vec<u64>) -> Result<(), Error> {
    let builder = Consumer::builder(&world.broker, TOPIC, group).out_of_range(OutOfRange::Fail);
    let next = RefCell::new(next);
    let handler = move |delivery: Delivery| {
        let due = &mut next.borrow_mut()[delivery.partition() as usize];
        if std::mem::replace(due, delivery.offset() + 1) != delivery.offset() {
            world.fail(format!("a new group skipped to {}", delivery.id()));
        }
        ready(Ok(()))
    };
    let consumer = builder.start(handler).await?;
    // It also waits for publishes that the other group holds up.
    timeout(LULL, consumer.send(CaughtUp)).await.unwrap_or(Ok(Ok(())))??;
    consumer.send(Stop::within(Duration::from_secs(1))).await?
}
