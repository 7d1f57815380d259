//! The last part of a run: nothing fails any more, so the chain must drain and every record must
//! be accounted for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::{sleep, timeout};

use super::fates::Spot;
use super::operator::Letter;
use super::plan::{GROUP, Stage, StagePlan};
use super::run::{PATIENCE, Run, TakenLetter};
use super::{member, operator, storm};
use crate::{
    CaughtUp, ConsumerInfo, DescribeBroker, DescribeConsumer, DescribeGroup, DescribeTopic, Error,
    GroupInfo, Limits, Position,
};

/// Longer than a wait for room and the pause after it.
const LULL: Duration = Duration::from_secs(3);

/// After this many lulls with no commit, the chain counts as stalled for ever.
const MOST_IDLE_LULLS: u32 = 12;

pub(super) async fn play(run: &Rc<Run>) -> anyhow::Result<()> {
    if run.has_failed() {
        return Ok(());
    }
    run.is_calm.set(true);
    run.trace(format_args!("the calm begins"));
    storm::remove_faults(run).await?;
    let stages = 0..run.plan.stages.len();
    for stage in stages.clone() {
        // Only if none is left, since a rebalance would free a stuck partition.
        if run.groups[stage].borrow().members.is_empty() {
            member::join(run, stage, Position::Earliest).await?;
        }
    }
    drain(run).await?;
    let asked = BTreeSet::from_iter(run.fates.borrow().spots());
    for &spot in &asked {
        run.ask(spot).await?;
    }

    // The last stage goes first, since its letters may hold the room that outputs need.
    for stage in stages.rev() {
        timeout(PATIENCE, redrive_all(run, stage)).await.context("a redrive does not end")??;
    }
    timeout(PATIENCE, run.broker.send(CaughtUp)).await.context("CaughtUp does not come")???;
    let spots = Vec::from_iter(run.fates.borrow().spots());
    for spot in spots {
        if !asked.contains(&spot) || run.fates.borrow_mut().of(spot).has_had_letter() {
            run.ask(spot).await?;
        }
    }
    check_end(run).await
}

async fn describe_group(run: &Run, stage: Stage) -> Result<GroupInfo, Error> {
    run.broker.send(DescribeGroup::new(run.plan.stages[stage].topic, GROUP)).await?
}

async fn describe_members(run: &Run, stage: Stage) -> Result<Vec<ConsumerInfo>, Error> {
    let (members, mut infos) = (run.groups[stage].borrow().members.clone(), Vec::new());
    for (_, consumer) in members {
        infos.push(consumer.send(DescribeConsumer).await??);
    }
    Ok(infos)
}

/// Waits until every request is in and through the chain, and all who asked have their answers.
async fn drain(run: &Rc<Run>) -> anyhow::Result<()> {
    let (mut last_committed, mut idle_lulls) = (0, 0);
    while !run.has_failed() {
        sleep(LULL).await;
        let (is_quiet, mut committed, mut lag) = (run.tasks.get() == 0, 0, 0);
        for stage in 0..run.plan.stages.len() {
            let group = describe_group(run, stage).await?;
            committed += group.partitions.iter().map(|it| it.committed).sum::<u64>();
            lag += group.partitions.iter().map(|it| it.end - it.committed).sum::<u64>();
        }
        if is_quiet && lag == 0 {
            return Ok(());
        }
        idle_lulls = if committed == last_committed { idle_lulls + 1 } else { 0 };
        last_committed = committed;
        match idle_lulls {
            0 => {}
            MOST_IDLE_LULLS => bail!("it does not drain\n{}", describe_stall(run).await?),
            _ => tend_letters(run, idle_lulls).await?,
        }
    }
    bail!("a check has failed")
}

/// Letters keep their room until somebody sees to them, so a stalled chain has them redriven.
///
/// A letter's outputs, or the letter that it becomes anew, need room before it is freed. So where
/// that is lacking, only a purge can help.
async fn tend_letters(run: &Rc<Run>, idle_lulls: u32) -> anyhow::Result<()> {
    for stage in 0..run.plan.stages.len() {
        if operator::list(run, stage).await?.is_empty() {
            continue;
        }
        let is_redriving = run.groups[stage].borrow().redrives.is_one_under_way();
        if !is_redriving {
            operator::start_redrive(run, stage, false);
        } else if idle_lulls >= MOST_IDLE_LULLS / 2 && lacks_room_that_letters_hold(run).await? {
            operator::purge(run, stage).await?;
        }
    }
    Ok(())
}

/// Whether a member is stalled on the memory total, or on its topic of letters.
async fn lacks_room_that_letters_hold(run: &Run) -> Result<bool, Error> {
    for (stage, plan) in run.plan.stages.iter().enumerate() {
        let members = describe_members(run, stage).await?;
        let stalled = members.iter().filter(|info| info.is_stalled);
        // Each partition may be stalled for a reason of its own, and a letter's shows only as the last.
        let leases = stalled.clone().flat_map(|info| &info.partitions);
        let of_leases = leases.filter_map(|lease| Some(&lease.failure.as_ref()?.error));
        let mut errors = of_leases.chain(stalled.filter_map(|info| info.last_error.as_ref()));
        if errors.any(|error| error.contains("memory total") || error.contains(plan.letters)) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn describe_stall(run: &Run) -> anyhow::Result<String> {
    let memory = run.broker.send(DescribeBroker).await??.memory_bytes;
    let mut text = format!("{:?}: {memory:?} bytes, {} tasks", run.plan.load, run.tasks.get());
    for (stage, plan) in run.plan.stages.iter().enumerate() {
        let bytes = run.broker.send(DescribeTopic::new(plan.topic)).await??.bytes;
        let lag = describe_group(run, stage).await?.lag();
        let letters = operator::list(run, stage).await?.len();
        write!(text, "\n{}: {bytes:?} bytes, a lag of {lag}, {letters} letters", plan.topic)?;
        for info in describe_members(run, stage).await?.iter().filter(|info| info.is_stalled) {
            write!(text, "\n  member {} is stalled: {:?}", info.name, info.last_error)?;
        }
    }
    Ok(text)
}

/// With nothing else going on, each letter counts once, in order, with the owner of its partition.
async fn redrive_all(run: &Rc<Run>, stage: Stage) -> anyhow::Result<()> {
    let letters = operator::list(run, stage).await?;
    if letters.is_empty() {
        return Ok(());
    }
    if run.groups[stage].borrow().members.len() < 2 {
        member::join(run, stage, Position::Earliest).await?;
        sleep(LULL).await;
    }
    let owners = describe_group(run, stage).await?.partitions;
    run.groups[stage].borrow_mut().redriven.clear();
    let report = operator::redrive(run, stage, None).await?.context("a redrive was refused")?;
    let is_whole = (report.handled, report.failed_again) == (letters.len() as u64, 0);
    ensure!(is_whole, "a redrive of {} letters gave {report:?}", letters.len());

    let redriven = std::mem::take(&mut run.groups[stage].borrow_mut().redriven);
    for TakenLetter { origin, member, .. } in &redriven {
        let owner = &owners[origin.id.partition() as usize].owner;
        ensure!(*owner == Some(member.to_string()), "{origin:?} of {owner:?} went to {member}");
    }
    if redriven.iter().any(|letter| letter.member != redriven[0].member) {
        run.reach("redrive by two members");
    }
    let plan = &run.plan.stages[stage];
    check_order(plan, &letters, last_takings(plan, &redriven))
}

/// A transform takes a letter again if outputs have waited for room in vain. Only the last counts.
fn last_takings(plan: &StagePlan, redriven: &[TakenLetter]) -> Vec<Spot> {
    let mut taken = Vec::new();
    for &TakenLetter { origin, at, .. } in redriven {
        if plan.is_transform() && at - redriven[0].at >= Limits::default().full_wait {
            taken.retain(|earlier| *earlier != origin);
        }
        taken.push(origin);
    }
    taken
}

/// With concurrency, a letter that waits for its key lets those of other keys pass.
fn check_order(plan: &StagePlan, letters: &[Letter], mut taken: Vec<Spot>) -> anyhow::Result<()> {
    let mut listed = Vec::from_iter(letters.iter().map(|letter| letter.origin));
    if !plan.redrives_side_by_side() {
        let partition = |spot: &Spot| spot.id.partition();
        let is_in_turn = taken.iter().map(partition).eq(listed.iter().map(partition));
        ensure!(is_in_turn, "the letters {listed:?} were taken as {taken:?}");
    }
    if plan.concurrency > 1 {
        let keys = BTreeMap::from_iter(letters.iter().map(|letter| (letter.origin, letter.key)));
        listed.sort_by_key(|spot| keys.get(spot));
        taken.sort_by_key(|spot| keys.get(spot));
    }
    ensure!(taken == listed, "the letters {listed:?} were taken as {taken:?}");
    Ok(())
}

async fn check_end(run: &Run) -> anyhow::Result<()> {
    let mut stored = Vec::new();
    for (stage, plan) in run.plan.stages.iter().enumerate() {
        let group = describe_group(run, stage).await?;
        ensure!(group.lag() == 0, "CaughtUp was answered at {group:?}");
        stored.push(group.partitions.iter().map(|it| it.end).sum());
        let left = operator::list(run, stage).await?.len();
        ensure!(left == 0, "{} has {left} letters after the last redrive", plan.topic);
        for info in describe_members(run, stage).await? {
            ensure!(info.is_running && !info.is_stalled, "at the end there is {info:?}");
        }
    }
    ensure!(stored[0] == u64::from(run.plan.requests), "{} requests were stored", stored[0]);
    run.check(run.fates.borrow().check_end(&run.plan, &stored));
    let broker = run.broker.send(DescribeBroker).await??;
    ensure!(broker.restarts == 0 && broker.unheard_failures == 0, "the broker has {broker:?}");
    Ok(())
}
