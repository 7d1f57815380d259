//! The first part of a run: requests come in while the chain is built, shaken and redriven.

use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::sleep;

use super::fates::Spot;
use super::plan::{GROUP, Load, Loss, STEPS, Stage, StagePlan, TOTAL};
use super::run::Run;
use super::{member, operator};
use crate::simulation::plan::{a_while, chance, pick};
use crate::{
    CreateTopic, DescribeBroker, DescribeConsumer, Error, Fault, InjectFault, Locate, Position,
    Publish, RegisterGroup, Seek, Stop,
};

const CALLERS: u32 = 3;
const KEYS: u8 = 6;
const MOST_MEMBERS: usize = 3;

pub(super) async fn play(run: &Rc<Run>) -> anyhow::Result<()> {
    run.broker.send(CreateTopic::new("ballast", 1)).await??;
    run.broker.send(Publish::new("ballast", vec![0; run.plan.ballast])).await??;
    for step in 0..=STEPS {
        for (stage, plan) in run.plan.stages.iter().enumerate() {
            if step == plan.created_at {
                create_topic(run, stage).await?;
            }
            if step == plan.starts_at {
                start_stage(run, stage).await?;
            }
        }
        if step == 0 {
            (0..CALLERS).for_each(|caller| run.spawn(async move |run| request(run, caller).await));
        }
        let stage = pick_stage(run);
        if step >= run.plan.stages[stage].starts_at {
            shake(run, stage).await?;
        }
        sleep(if run.plan.load == Load::Flood { a_while(3_000) } else { a_while(500) }).await;
        if run.has_failed() {
            break;
        }
    }
    Ok(())
}

/// Often one that is being redriven, since that lasts for only a few steps.
fn pick_stage(run: &Run) -> Stage {
    let redriven = run.groups.iter().position(|it| it.borrow().redrives.is_one_under_way());
    redriven.filter(|_| chance(60)).unwrap_or_else(|| fastrand::usize(..run.groups.len()))
}

async fn create_topic(run: &Run, stage: Stage) -> anyhow::Result<()> {
    let plan = &run.plan.stages[stage];
    let writers = stage.checked_sub(1).map(|before| run.groups[before].borrow().members.clone());
    for (_, writer) in writers.into_iter().flatten() {
        let info = writer.send(DescribeConsumer).await??;
        if info.is_stalled && info.last_error.is_some_and(|error| error.contains(plan.topic)) {
            run.reach("stall for a missing topic");
        }
    }
    run.trace(format_args!("topic {} is created", plan.topic));
    let topic = CreateTopic::new(plan.topic, plan.partitions);
    let topic = plan.budget.into_iter().fold(topic, CreateTopic::budget);
    let topic = match run.plan.loss.filter(|_| stage == 0) {
        Some(Loss::DropsOldest) => topic.drop_oldest(),
        Some(Loss::Expires) => topic.max_age(Duration::from_millis(300)),
        None => topic,
    };
    run.broker.send(topic).await??;
    if plan.is_registered {
        run.broker.send(RegisterGroup::new(plan.topic, GROUP)).await??;
        run.groups[stage].borrow_mut().exists = true;
    }
    Ok(())
}

async fn start_stage(run: &Rc<Run>, stage: Stage) -> anyhow::Result<()> {
    let memory = run.broker.send(DescribeBroker).await??.memory_bytes;
    if memory > Some(TOTAL * 7 / 8) {
        run.reach("stage that starts in a full total");
    }
    if stage == 0 && !run.plan.stages[0].is_registered {
        // Even at the earliest record, it may begin after some that were evicted.
        let start = if run.plan.skips { Position::Latest } else { Position::Earliest };
        skip(run, start, member::join(run, stage, start)).await?;
    } else {
        member::join(run, stage, Position::Earliest).await?;
    }
    if chance(70) {
        member::join(run, stage, Position::Earliest).await?;
    }
    Ok(())
}

/// Publishes this caller's share of the requests, each until it has an answer.
async fn request(run: &Rc<Run>, caller: u32) -> anyhow::Result<()> {
    let (plan, pause) = (&run.plan.stages[0], pick([2, 100, 400]));
    for number in (caller..run.plan.requests).step_by(CALLERS as usize) {
        let publish = Publish::new(plan.topic, vec![0; plan.value_bytes])
            .key([fastrand::u8(..KEYS)])
            .idempotency_key(number.to_be_bytes());
        let id = loop {
            sleep(a_while(pause)).await;
            match run.broker.send(publish.clone()).await? {
                Err(Error::Full { largest_topic: Some(_), .. }) => run.reach("full total"),
                Err(Error::Full { .. } | Error::Unavailable { .. }) => {}
                Err(Error::OutcomeUnknown { .. }) => {}
                stored => break stored?,
            }
        };
        let spot = Spot { stage: 0, id };
        run.fates.borrow_mut().of(spot);
        if chance(30) {
            start_asking(run, spot);
        }
    }
    Ok(())
}

fn start_asking(run: &Rc<Run>, spot: Spot) {
    if run.groups[spot.stage].borrow().exists {
        run.spawn(async move |run| run.ask(spot).await);
    }
}

/// Does one thing to a stage that has started.
async fn shake(run: &Rc<Run>, stage: Stage) -> anyhow::Result<()> {
    let members = run.groups[stage].borrow().members.len();
    // A flood's letters are left to pile up.
    let tends_letters = run.plan.load != Load::Flood || chance(10);
    match fastrand::u8(..20) {
        0..3 if members < MOST_MEMBERS => member::join(run, stage, Position::Earliest).await?,
        3..5 if members > 0 => leave(run, stage, fastrand::usize(..members)),
        5..11 if tends_letters => operator::start_redrive(run, stage, chance(20)),
        11 if tends_letters && chance(50) => {
            run.spawn(async move |run| operator::purge(run, stage).await);
        }
        12..15 if run.plan.injects_faults => inject_fault(run, stage).await?,
        15 if stage == 0 && run.plan.skips => {
            let seek = Seek::new(run.plan.stages[0].topic, GROUP, Position::Latest);
            skip(run, Position::Latest, async { run.broker.send(seek).await?.map(drop) }).await?;
        }
        16 => {
            let info = run.broker.send(DescribeBroker).await??;
            let most = TOTAL + run.plan.most_borrowed();
            ensure!(info.memory_bytes <= Some(most), "over the total: {info:?}");
        }
        _ => {
            let spot = fastrand::choice(Vec::from_iter(run.fates.borrow().spots()));
            spot.into_iter().for_each(|spot| start_asking(run, spot));
        }
    }
    Ok(())
}

fn leave(run: &Rc<Run>, stage: Stage, nth: usize) {
    let group = &mut *run.groups[stage].borrow_mut();
    let (member, consumer) = group.members.remove(nth);
    group.redrives.desertions += u32::from(group.members.is_empty());
    if group.redrives.is_one_under_way() && !group.members.is_empty() {
        run.reach("rebalance during a redrive");
    }
    let within = Duration::from_millis(pick([0, 20, 1_000]));
    run.trace(format_args!("member {member} leaves stage {stage} within {within:?}"));
    run.spawn(async move |_| match consumer.send(Stop::within(within)).await? {
        Ok(()) | Err(Error::Unfinished { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    });
}

/// The fault, in each place where it can strike a stage.
fn in_each_place(plan: &StagePlan, fault: Fault) -> [InjectFault; 3] {
    [
        InjectFault::publishes(plan.topic, fault),
        InjectFault::publishes(plan.letters, fault),
        InjectFault::commits(plan.topic, fault),
    ]
}

async fn inject(run: &Run, fault: InjectFault) -> Result<(), Error> {
    match run.broker.send(fault).await? {
        // There has been no letter yet.
        Err(Error::UnknownTopic { .. }) => Ok(()),
        injected => injected,
    }
}

async fn inject_fault(run: &Run, stage: Stage) -> Result<(), Error> {
    let fault = pick([Fault::Fail, Fault::OutcomeUnknown, Fault::Slow(a_while(300))]);
    let fault = fastrand::choice(in_each_place(&run.plan.stages[stage], fault)).unwrap();
    run.trace(format_args!("{fault:?}"));
    inject(run, fault).await
}

/// Takes back the faults that have not struck yet.
pub(super) async fn remove_faults(run: &Run) -> Result<(), Error> {
    for fault in run.plan.stages.iter().flat_map(|plan| in_each_place(plan, Fault::Fail)) {
        inject(run, fault.times(0)).await?;
    }
    Ok(())
}

/// Has the first group moved, and notes how far that can have been.
async fn skip(
    run: &Run,
    to: Position,
    moving: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let plan = &run.plan.stages[0];
    run.trace(format_args!("stage 0 moves to {to:?}"));
    run.fates.borrow_mut().skipped_to = (0..plan.partitions).map(|it| (it, u64::MAX)).collect();
    moving.await?;
    let offsets = run.broker.send(Locate::new(plan.topic, to)).await??;
    run.fates.borrow_mut().skipped_to = (0..).zip(offsets).collect();
    Ok(())
}
