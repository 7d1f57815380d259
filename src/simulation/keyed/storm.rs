//! The faults, and the calm in which all work must then get done.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::sleep;

use super::audit::{self, read_all};
use super::run::{LINES, Run, STATE, timers_topic};
use super::saga::LONGEST_TIMERS;
use super::service::Service;
use super::{judge, member};
use crate::simulation::plan::{a_while, chance, pick};
use crate::{CaughtUp, DescribeConsumer, Error, Fault, InjectFault, Pause, Resume};

const STEPS: usize = 14;
const MOST_MEMBERS: usize = 3;

/// It leaves the group with a member.
pub(super) async fn rage<S: Service>(run: &Rc<Run>) -> anyhow::Result<()> {
    if chance(70) {
        member::join::<S>(run).await?;
    }
    for _ in 0..STEPS {
        let members = run.members.borrow().len();
        match fastrand::u8(..16) {
            0..6 => inject_fault::<S>(run).await?,
            6 => outage::<S>(run, Duration::from_millis(fastrand::u64(..900))).await?,
            7..10 if members > 0 => member::leave(run).await?,
            10 => look_for_stalls(run).await?,
            11 if members > 0 => pause_one(run).await?,
            _ if members < MOST_MEMBERS => member::join::<S>(run).await?,
            _ => {}
        }
        sleep(a_while(300) + a_while(300)).await;
    }
    run.is_calm.set(true);
    Ok(member::join::<S>(run).await?)
}

/// Follows the last publish of the clients.
pub(super) async fn settle<S: Service>(run: &Rc<Run>) -> anyhow::Result<()> {
    if chance(50) {
        outage::<S>(run, LONGEST_TIMERS).await?;
    } else {
        sleep(LONGEST_TIMERS).await;
    }
    // `CaughtUp` must wait for the timers that are due, and they must not need it either.
    if chance(50) {
        wait_for_lines::<S>(run).await?;
    }
    run.broker.send(CaughtUp).await??;
    while !run.members.borrow().is_empty() {
        member::leave(run).await?;
    }
    run.is_over.set(true);
    Ok(())
}

async fn inject_fault<S: Service>(run: &Run) -> Result<(), Error> {
    let fault = pick([Fault::Fail, Fault::OutcomeUnknown, Fault::Slow(a_while(400))]);
    let (input, timers) = (S::INPUTS[fastrand::usize(..S::INPUTS.len())], timers_topic::<S>());
    let injection = if chance(30) {
        InjectFault::commits(input, fault)
    } else {
        InjectFault::publishes(pick([input, input, LINES, STATE, &timers]), fault)
    };
    run.trace(format_args!("{injection:?}"));
    run.broker.send(injection).await?
}

/// Stops all members, and starts one after this long.
async fn outage<S: Service>(run: &Rc<Run>, length: Duration) -> Result<(), Error> {
    while !run.members.borrow().is_empty() {
        member::leave(run).await?;
    }
    sleep(Duration::from_millis(1)).await;
    run.is_down.set(true);
    run.reach("outage");
    sleep(length).await;
    run.is_down.set(false);
    sleep(Duration::from_millis(1)).await;
    let timers = timers_topic::<S>();
    for (topic, kind) in [(STATE, "compacted state"), (&timers, "compacted timers")] {
        let records = read_all(run, topic).await?;
        let first_partition = records.iter().filter(|record| record.partition() == 0);
        if first_partition.zip(0..).any(|(record, nth)| record.offset() != nth) {
            run.reach(kind);
        }
    }
    member::join::<S>(run).await
}

async fn pause_one(run: &Run) -> Result<(), Error> {
    let nth = fastrand::usize(..run.members.borrow().len());
    let member = run.members.borrow()[nth].clone();
    member.send(Pause).await??;
    run.reach("pause");
    sleep(a_while(500)).await;
    member.send(Resume).await?
}

async fn look_for_stalls(run: &Run) -> Result<(), Error> {
    let members = run.members.borrow().clone();
    for member in members {
        if member.send(DescribeConsumer).await??.is_stalled {
            run.reach("stalled member");
        }
    }
    Ok(())
}

async fn wait_for_lines<S: Service>(run: &Run) -> anyhow::Result<()> {
    for _ in 0..40 {
        sleep(Duration::from_millis(1_500)).await;
        let steps = audit::expected_steps::<S>(run);
        let expected = steps.iter().filter(|step| !step.is_rejected).count();
        if audit::lines(run).values().map(Vec::len).sum::<usize>() >= expected {
            return Ok(());
        }
    }
    judge::check_lines(run, &audit::expected_steps::<S>(run)).context("left alone for a minute")
}
