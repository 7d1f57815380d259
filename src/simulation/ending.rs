//! How a run ends: with a calm in which everything must settle, or with a shutdown that must say
//! truly what it left undone.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::checker::Checker;
use super::fact::Fact;
use super::lease_checks::{Checked, require};
use super::plan::{GROUP, Letters, Plan, TOPIC};
use super::scenario::{LULL, Scenario};
use crate::{
    Backlog, CaughtUp, DescribeBroker, DescribeConsumer, DescribeGroup, Error, Redrive, Shutdown,
    Stop,
};

const CALM_LULLS: u32 = 200;

/// How far past its deadline a shutdown may go.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(200);

impl Scenario {
    pub(super) async fn calm_and_close(mut self) -> Result<(), Error> {
        self.calm().await?;
        if self.world.checker.borrow().has_failed() {
            return Ok(());
        }
        if self.world.plan.letters == Letters::Redriven {
            self.redrive_all().await?;
        }
        self.close().await
    }

    /// Adds a member only if none is left, since a rebalance would free a stuck partition.
    async fn calm(&mut self) -> Result<(), Error> {
        self.world.is_calm.set(true);
        for nth in 0..self.members.len() {
            self.pause(nth, false).await?;
        }
        for _ in 0..CALM_LULLS {
            sleep(LULL).await;
            if self.world.plan.letters != Letters::Redriven {
                self.purge_letters().await?;
            }
            for nth in (0..self.members.len()).rev() {
                if !self.members[nth].1.send(DescribeConsumer).await??.is_running {
                    self.leave(nth, LULL);
                }
            }
            let group = self.world.broker.send(DescribeGroup::new(TOPIC, GROUP)).await??;
            if self.members.is_empty() {
                self.join().await?;
            } else if group.partitions.iter().all(|it| it.committed == it.end) {
                sleep(LULL).await;
                return Ok(());
            }
        }
        self.world.fail("the group has not caught up, long after the last fault".into());
        Ok(())
    }

    async fn redrive_all(&self) -> Result<(), Error> {
        let (world, redrive) = (&self.world, Redrive::new(TOPIC, GROUP));
        let all = async {
            // This waits for a redrive that is still under way. It may then tell of unawaited
            // publishes that were refused.
            match world.broker.send(CaughtUp).await? {
                Ok(()) | Err(Error::Unavailable { .. }) => {}
                Err(error) => return Err(error),
            }
            world.broker.send(redrive.clone()).await??;
            world.broker.send(redrive).await?
        };
        match timeout(CALM_LULLS * LULL, all).await {
            Ok(Ok(report)) if report == crate::RedriveReport::default() => {}
            again => world.fail(format!("a second redrive gave {again:?}")),
        }
        world.read_letters().await?;
        world.check(Checker::check_letters_redriven);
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
        let mut stored_unawaited = 0;
        for held in world.describe().await?.partitions {
            let (partition, end) = (held.partition, held.end);
            let saved = world.audit(partition).await?;
            world.check(|checker| {
                let records = checker.records(partition);
                require!(saved == end, "partition {partition} is committed to {saved} of {end}");
                require!(records.known_end() <= end, "partition {partition} has lost its end");
                stored_unawaited += end - records.published();
                records.check_settled_below(end)
            });
        }
        let refused = world.broker.send(DescribeBroker).await??.unheard_failures;
        world.check(|checker| {
            let sent = checker.count(&Fact::SentUnawaited);
            require!(
                stored_unawaited + refused == sent,
                "of {sent} unawaited records, {stored_unawaited} were stored and {refused} refused"
            );
            Ok(())
        });
        Ok(())
    }

    pub(super) async fn shut_down(self, within: Duration) -> Result<(), Error> {
        let world = &self.world;
        world.is_shutting_down.set(true);
        world.record(Fact::ShuttingDown);
        let shutdown = world.broker.send(Shutdown::within(within));
        let Ok(result) = timeout(within + SHUTDOWN_GRACE, shutdown).await else {
            world.fail(format!("the broker outstayed a shutdown within {within:?}"));
            return Ok(());
        };
        let result = result?;
        world.record(Fact::ShutDown { is_clean: result.is_ok() });
        sleep(LULL).await;
        world.check(|checker| match &result {
            Ok(report) => {
                require!(checker.count(&Fact::Dropped) == 0, "a dropped publish is not reported");
                let stays = |(member, _): &(_, _)| !checker.member_plan(*member).then_stop;
                let has_backlog = report.backlog.iter().any(is_the_groups);
                require!(
                    !has_backlog || !self.members.iter().any(stays),
                    "{report:?} is no success"
                );
                check_backlog(checker, &world.plan, &report.backlog)
            }
            Err(Error::Unfinished { left }) if !left.iter().any(is_the_groups) => Ok(()),
            Err(Error::Unfinished { left }) => check_backlog(checker, &world.plan, left),
            Err(Error::Handler { .. }) => {
                require!(checker.has_had_member_that_stops(), "no member ends on a failure");
                Ok(())
            }
            Err(error) => {
                // A dead letter may still wait for room when its evicted record is in no backlog.
                let sent = checker.count(&Fact::Dropped) + checker.count(&Fact::SentUnawaited);
                let may_have_waited = sent > 0 || checker.lacks_a_letter();
                require!(error.is_transient() && may_have_waited, "the shutdown gave {error}");
                Ok(())
            }
        });
        for (member, consumer) in &self.members {
            if consumer.send(DescribeConsumer).await??.is_running {
                world.fail(format!("member {member} outlived the shutdown"));
            }
        }
        Ok(())
    }
}

fn is_the_groups(left: &Backlog) -> bool {
    left.topic == TOPIC && left.group == GROUP
}

/// Checks that all that the report does not name was handled.
fn check_backlog(checker: &Checker, plan: &Plan, backlog: &[Backlog]) -> Checked {
    // An evicted record is in no backlog, and the group may not have come to the gap.
    if plan.is_lossy() || plan.max_age.is_some() {
        return Ok(());
    }
    (0..plan.partitions).try_for_each(|partition| {
        let left = backlog.iter().find(|it| is_the_groups(it) && it.partition == partition);
        let records = checker.records(partition);
        let end = left.map_or(records.known_end(), |left| left.committed + left.records);
        require!(end >= records.known_end(), "{left:?} ends before {}", records.known_end());
        records.check_settled_below(left.map_or(end, |left| left.committed))
    })
}
