//! One run: a storm of random steps, then a calm in which everything must settle.

use std::rc::Rc;
use std::time::Duration;

use actix::Addr;
use tokio::time::{sleep, timeout};

use super::fact::{Fact, Member};
use super::handler;
use super::plan::{DEAD_LETTERS, GROUP, Plan, TOPIC, WINDOW, a_while, chance, pick};
use super::world::World;
use crate::{
    CaughtUp, Commit, Consumer, CreateTopic, DescribeBroker, DescribeConsumer, DescribeTopic,
    Error, Lag, NewRecord, Pause, Position, PublishBatch, RegisterGroup, Resume, Seek, Stop,
    TopicInfo,
};

const MOST_MEMBERS: usize = 4;

/// Longer than any delay, timeout or handover that a run can draw.
const LULL: Duration = Duration::from_secs(3);

const CALM_LULLS: u32 = 200;

struct Scenario {
    world: Rc<World>,
    members: Vec<(Member, Addr<Consumer>)>,
    joined: Member,
    serial: u32,
}

pub(super) async fn run(world: Rc<World>) -> Result<(), Error> {
    let mut scenario = Scenario { world: world.clone(), members: Vec::new(), joined: 0, serial: 0 };
    scenario.set_up().await?;
    for _ in 0..world.plan.steps {
        scenario.step().await?;
        if chance(70) {
            sleep(a_while(150)).await;
        }
        if world.checker.borrow().has_failed() {
            return Ok(());
        }
    }
    scenario.calm().await?;
    if world.checker.borrow().has_failed() {
        return Ok(());
    }
    scenario.close().await
}

impl Scenario {
    async fn set_up(&mut self) -> Result<(), Error> {
        let World { broker, plan, .. } = &*self.world;
        let Plan { partitions, budget, is_feed, holds_back, is_flood, .. } = *plan;
        let topic = CreateTopic::new(TOPIC, partitions).budget(budget);
        broker.send(if is_feed { topic.drop_oldest() } else { topic }).await??;
        broker.send(RegisterGroup::new(TOPIC, GROUP).hold_back(holds_back)).await??;
        if plan.has_small_dead_letter_topic {
            broker.send(CreateTopic::new(DEAD_LETTERS, 1).budget(600)).await??;
        }
        if is_flood {
            self.publish(WINDOW as u32 + 200);
        }
        self.join().await
    }

    async fn step(&mut self) -> Result<(), Error> {
        let partition = fastrand::u32(..self.world.plan.partitions);
        let someone = fastrand::choice(0..self.members.len());
        match (fastrand::u8(..20), someone) {
            (0..=2, _) if self.members.len() < MOST_MEMBERS => self.join().await?,
            (3..=4, Some(nth)) => self.leave(nth, Duration::from_millis(pick([0, 5, 50, 3000]))),
            (5..=6, _) if self.world.plan.has_seeks => self.seek(partition).await?,
            (7..=8, Some(nth)) => self.pause(nth, chance(40)).await?,
            (9, _) => self.free_letters().await?,
            (10, _) => _ = (self.world.audit(partition).await?, self.describe().await?),
            _ => self.publish(fastrand::u32(1..=8)),
        }
        Ok(())
    }

    async fn join(&mut self) -> Result<(), Error> {
        self.members.push((self.joined, handler::join(&self.world, self.joined).await?));
        self.joined += 1;
        Ok(())
    }

    fn leave(&mut self, nth: usize, within: Duration) {
        let (member, consumer) = self.members.remove(nth);
        self.world.record(Fact::Leaving { member, within });
        self.world.spawn(async move |world| {
            let stop = consumer.send(Stop::within(within));
            let Ok(result) = timeout(within + Duration::from_millis(2), stop).await else {
                world.fail(format!("member {member} outstayed a stop within {within:?}"));
                return Ok(());
            };
            let result = result?;
            world.record(Fact::Left { member, is_clean: result.is_ok() });
            match result {
                Err(Error::Unfinished { .. } | Error::Handler { .. }) => Ok(()),
                result => result,
            }
        });
    }

    /// A pause is noted once it is confirmed, and its end before that is asked for.
    async fn pause(&self, nth: usize, is_paused: bool) -> Result<(), Error> {
        let (member, ref consumer) = self.members[nth];
        let result = if is_paused {
            consumer.send(Pause).await?
        } else {
            self.world.record(Fact::Paused { member, is_paused });
            consumer.send(Resume).await?
        };
        match result {
            Ok(()) if is_paused => self.world.record(Fact::Paused { member, is_paused }),
            // It was set to stop at a record that fails for good, and has.
            Ok(()) | Err(Error::Handler { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// It may wait for room, so the storm goes on without it.
    fn publish(&mut self, count: u32) {
        let Plan { partitions, keys, .. } = self.world.plan;
        let serials = self.serial..self.serial + count;
        self.serial += count;
        let record = |serial: u32| {
            let record = NewRecord::new(serial.to_be_bytes().to_vec());
            if chance(90) { record.key([fastrand::u8(..keys)]) } else { record }
        };
        let partition = fastrand::u32(..partitions);
        let batch = PublishBatch::new(TOPIC, serials.clone().map(record)).partition(partition);
        self.world.spawn(async move |world| {
            match world.broker.send(batch).await? {
                Ok(ids) => ids.iter().zip(serials).for_each(|(id, serial)| {
                    world.record(Fact::Published { partition, offset: id.offset(), serial });
                }),
                Err(Error::Full { .. }) => world.record(Fact::Refused),
                Err(error) => return Err(error),
            }
            Ok(())
        });
    }

    async fn seek(&self, partition: u32) -> Result<(), Error> {
        let held = self.describe().await?.partitions.swap_remove(partition as usize);
        let offset = pick([held.earliest, fastrand::u64(held.earliest..=held.end)]);
        self.world.record(Fact::Seeking { partition, offset });
        let seek = Seek::new(TOPIC, GROUP, Position::Offset(offset)).partition(partition);
        let result = self.world.broker.send(seek).await?;
        self.world.record(Fact::Sought { partition, has_moved: result.is_ok() });
        match result {
            Err(Error::OffsetOutOfRange { .. }) => Ok(()),
            result => result,
        }
    }

    /// Until this is done, a full dead-letter topic stalls whoever has a letter for it.
    async fn free_letters(&self) -> Result<(), Error> {
        match self.world.read_letters().await? {
            0 => Ok(()),
            read => self.world.broker.send(Commit::new(DEAD_LETTERS, GROUP, 0, read)).await?,
        }
    }

    async fn describe(&self) -> Result<TopicInfo, Error> {
        let topic = self.world.broker.send(DescribeTopic::new(TOPIC)).await??;
        if topic.bytes > topic.budget {
            self.world.fail(format!("the topic is over its budget: {topic:?}"));
        }
        Ok(topic)
    }

    /// Adds a member only if none is left, since a rebalance would free a stuck partition.
    async fn calm(&mut self) -> Result<(), Error> {
        self.world.is_calm.set(true);
        for nth in 0..self.members.len() {
            self.pause(nth, false).await?;
        }
        for _ in 0..CALM_LULLS {
            sleep(LULL).await;
            self.free_letters().await?;
            for nth in (0..self.members.len()).rev() {
                if !self.members[nth].1.send(DescribeConsumer).await??.is_running {
                    self.leave(nth, LULL);
                }
            }
            if self.members.is_empty() {
                self.join().await?;
            } else if self.world.broker.send(Lag::new(TOPIC, GROUP)).await?? == 0 {
                sleep(LULL).await;
                return Ok(());
            }
        }
        self.world.fail("the group has not caught up, long after the last fault".into());
        Ok(())
    }

    async fn close(self) -> Result<(), Error> {
        let world = &self.world;
        for (member, consumer) in &self.members {
            let Ok(caught_up) = timeout(LULL, consumer.send(CaughtUp)).await else {
                world.fail(format!("member {member} does not know that it has caught up"));
                return Ok(());
            };
            caught_up??;
        }
        for (_, consumer) in &self.members {
            consumer.send(Stop::within(LULL)).await??;
        }
        world.read_letters().await?;
        for held in self.describe().await?.partitions {
            let (partition, end) = (held.partition, held.end);
            let saved = world.audit(partition).await?;
            if saved != end {
                world.fail(format!("partition {partition} is committed to {saved} of {end}"));
            }
            world.check(|checker| checker.check_settled(partition, end));
        }
        if world.broker.send(DescribeBroker).await??.restarts > 0 {
            world.fail("one of the broker's actors panicked".into());
        }
        Ok(())
    }
}
