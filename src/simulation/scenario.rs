//! One run: a storm of random steps, and then its [`ending`](super::ending).

use std::rc::Rc;
use std::time::Duration;

use actix::Addr;
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use super::fact::{Fact, Member};
use super::plan::{DEAD_LETTERS, GROUP, Letters, Plan, TOPIC, WINDOW, a_while, chance, pick};
use super::world::World;
use super::{handler, new_group};
use crate::model::time::wall_clock;
use crate::{
    CaughtUp, Commit, Consumer, CreateTopic, DescribeConsumer, Error, Lag, NewRecord, Pause,
    Position, PublishBatch, Redrive, RegisterGroup, Resume, Seek, Stop,
};

const MOST_MEMBERS: usize = 4;

/// Longer than any delay, timeout or handover that a run can draw.
pub(super) const LULL: Duration = Duration::from_secs(3);

pub(super) struct Scenario {
    pub world: Rc<World>,
    pub members: Vec<(Member, Addr<Consumer>)>,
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
    match world.plan.shutdown {
        Some(within) => scenario.shut_down(within).await,
        None => scenario.calm_and_close().await,
    }
}

impl Scenario {
    async fn set_up(&mut self) -> Result<(), Error> {
        let World { broker, plan, .. } = &*self.world;
        let Plan { partitions, budget, is_feed, holds_back, is_flood, .. } = *plan;
        let topic = CreateTopic::new(TOPIC, partitions).budget(budget);
        let topic = plan.max_age.into_iter().fold(topic, CreateTopic::max_age);
        broker.send(if is_feed { topic.drop_oldest() } else { topic }).await??;
        broker.send(RegisterGroup::new(TOPIC, GROUP).hold_back(holds_back)).await??;
        let letters = CreateTopic::new(DEAD_LETTERS, 1);
        match plan.letters {
            Letters::Purged => {}
            Letters::PurgedFromSmallTopic => _ = broker.send(letters.budget(600)).await??,
            // A letter that fails again needs room before the first is freed.
            Letters::Redriven => _ = broker.send(letters).await??,
        }
        if is_flood {
            self.publish(WINDOW as u32 + 200);
        }
        self.join().await
    }

    async fn step(&mut self) -> Result<(), Error> {
        let partition = fastrand::u32(..self.world.plan.partitions);
        let someone = fastrand::choice(0..self.members.len());
        match (fastrand::u8(..25), someone) {
            (0..=2, _) if self.members.len() < MOST_MEMBERS => self.join().await?,
            (3..=4, Some(nth)) => self.leave(nth, Duration::from_millis(pick([0, 5, 50, 3000]))),
            (5..=6, _) if self.world.plan.has_seeks => self.seek(partition).await?,
            (7..=8, Some(nth)) => self.pause(nth, chance(40)).await?,
            (9, _) if self.world.plan.letters == Letters::Redriven => self.redrive(),
            (9, _) => self.purge_letters().await?,
            (10, _) => _ = (self.world.audit(partition).await?, self.world.describe().await?),
            (11, Some(nth)) => self.catch_up(nth).await?,
            (12, _) => self.start_new_group(partition).await?,
            (13..=14, _) => self.publish_unawaited(partition),
            _ => self.publish(fastrand::u32(1..=8)),
        }
        Ok(())
    }

    pub(super) async fn join(&mut self) -> Result<(), Error> {
        self.members.push((self.joined, handler::join(&self.world, self.joined).await?));
        self.joined += 1;
        Ok(())
    }

    pub(super) fn leave(&mut self, nth: usize, within: Duration) {
        let (member, consumer) = self.members.remove(nth);
        self.world.record(Fact::Leaving { member, within });
        self.world.leavers.update(|count| count + 1);
        self.world.spawn(async move |world| {
            let stop = consumer.send(Stop::within(within));
            let Ok(result) = timeout(within + Duration::from_millis(2), stop).await else {
                world.fail(format!("member {member} outstayed a stop within {within:?}"));
                return Ok(());
            };
            let result = result?;
            world.leavers.update(|count| count - 1);
            world.record(Fact::Left { member, is_clean: result.is_ok() });
            match result {
                Err(Error::Unfinished { .. } | Error::Handler { .. }) => Ok(()),
                result => result,
            }
        });
    }

    /// A pause is noted once it is confirmed, and its end before that is asked for.
    pub(super) async fn pause(&self, nth: usize, is_paused: bool) -> Result<(), Error> {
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

    fn next_record(&mut self) -> NewRecord<Vec<u8>> {
        let record = NewRecord::new(self.serial.to_be_bytes().to_vec());
        self.serial += 1;
        let (record, backdated) = match fastrand::u8(..10) {
            0 if self.world.plan.is_paced => {
                let age = a_while(3000);
                (record.timestamp(wall_clock() - age), age)
            }
            // Longer than a run's calm, which would not end if the record waited for it.
            1 if self.world.plan.is_paced => {
                (record.timestamp(wall_clock() + 1000 * LULL), Duration::ZERO)
            }
            _ => (record, Duration::ZERO),
        };
        self.world.record(Fact::Sending { backdated });
        if chance(90) { record.key([fastrand::u8(..self.world.plan.keys)]) } else { record }
    }

    /// It may wait for room, so the storm goes on without it.
    fn publish(&mut self, count: u32) {
        let (partition, first) = (fastrand::u32(..self.world.plan.partitions), self.serial);
        let batch = PublishBatch::new(TOPIC, (0..count).map(|_| self.next_record()));
        let stored = self.world.broker.send(batch.partition(partition));
        self.world.spawn(async move |world| {
            match stored.await.unwrap_or(Err(Error::Closed)) {
                Ok(ids) => ids.iter().zip(first..).for_each(|(id, serial)| {
                    world.record(Fact::Published { partition, offset: id.offset(), serial });
                }),
                Err(Error::Full { .. }) => world.record(Fact::Refused),
                Err(Error::Closed) if world.is_shutting_down.get() => world.record(Fact::Dropped),
                Err(error) => return Err(error),
            }
            Ok(())
        });
    }

    fn publish_unawaited(&mut self, partition: u32) {
        let batch = PublishBatch::new(TOPIC, [self.next_record()]);
        self.world.record(Fact::SentUnawaited);
        self.world.broker.do_send(batch.partition(partition));
    }

    /// The publishes just before it may evict, and it does not wait to see.
    async fn start_new_group(&mut self, partition: u32) -> Result<(), Error> {
        let before = self.world.describe().await?;
        (0..fastrand::u8(1..4)).for_each(|_| self.publish_unawaited(partition));
        new_group::start(&self.world, format!("new-{}", self.serial), before);
        Ok(())
    }

    async fn seek(&self, partition: u32) -> Result<(), Error> {
        let held = self.world.describe().await?.partitions.swap_remove(partition as usize);
        let offset = pick([held.earliest, fastrand::u64(held.earliest..=held.end)]);
        self.world.record(Fact::Seeking { partition, offset });
        let seek = Seek::new(TOPIC, GROUP, Position::Offset(offset)).partition(partition);
        let result = self.world.broker.send(seek).await?.map(drop);
        self.world.record(Fact::Sought { partition, has_moved: result.is_ok() });
        match result {
            Err(Error::OffsetOutOfRange { .. }) => Ok(()),
            result => result,
        }
    }

    pub(super) async fn purge_letters(&self) -> Result<(), Error> {
        match self.world.read_letters().await? {
            0 => Ok(()),
            read => self.world.broker.send(Commit::new(DEAD_LETTERS, GROUP, 0, read)).await?,
        }
    }

    fn redrive(&self) {
        let redriven = self.world.broker.send(Redrive::new(TOPIC, GROUP));
        self.world.spawn(async |_| match redriven.await? {
            // One is under way, or the members are stopping or have stopped.
            Err(
                Error::Busy { .. }
                | Error::Closed
                | Error::NoConsumer { .. }
                | Error::Handler { .. }
                | Error::Unfinished { .. },
            ) => Ok(()),
            redriven => redriven.map(drop),
        });
    }

    /// Asks right behind a publish that nobody waits for. The storm holds still meanwhile, so a
    /// reply means that there is nothing left at all.
    async fn catch_up(&mut self, nth: usize) -> Result<(), Error> {
        self.publish_unawaited(fastrand::u32(..self.world.plan.partitions));
        let (world, consumer) = (&self.world, &self.members[nth].1);
        let is_alone = self.members.len() == 1 && world.leavers.get() == 0;
        let asked = if is_alone {
            consumer.send(CaughtUp).left_future()
        } else {
            world.broker.send(CaughtUp).right_future()
        };
        if timeout(LULL, asked).await == Ok(Ok(Ok(())))
            && consumer.send(DescribeConsumer).await??.is_running
        {
            world.record(Fact::CaughtUp);
            let lag = world.broker.send(Lag::new(TOPIC, GROUP)).await??;
            if lag > 0 {
                world.fail(format!("CaughtUp was answered at a lag of {lag}"));
            }
        }
        Ok(())
    }
}
