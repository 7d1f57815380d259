//! Drives the real consumer, group and log through seeded faults on virtual time.
//!
//! | Variable | Effect |
//! |---|---|
//! | `PARTIX_SEEDS=n` | runs seeds 0 to n - 1 |
//! | `PARTIX_FIRST_SEED=n` | leaves out the seeds below n, to go on with a long run |
//! | `PARTIX_SEED=n` | replays that seed alone, and prints its trace |
//!
//! A [`plan`] is drawn from the seed, and the [`scenario`] acts on it. The [`relay`] and the
//! [`handler`] add faults and report [`fact`]s, which the [`checker`] judges.
//! The [`pipeline`] is a scenario of its own, judged by its end state. So is [`replies`], judged by
//! what each `Ok` covers, and [`stages`], which redrives a chain of transforms under a memory total.
//! In [`keyed`], a ledger and a saga keep state and timers, and are compared with a model.

mod checker;
mod ending;
mod fact;
mod gaps;
mod handler;
#[cfg(feature = "json")]
mod keyed;
mod lease_checks;
mod new_group;
mod pacing_checks;
mod partition_checks;
mod pipeline;
mod plan;
mod races;
mod redrive_checks;
mod relay;
mod replies;
mod scenario;
mod stages;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::thread;

use parking_lot::Mutex;

use self::fact::{CallEnding, Fact, Trace};
use self::plan::HandlerKind::{ConcurrentActor, SerialActor};
use self::plan::Plan;
use self::world::World;
use crate::model::error::Error;

const DEFAULT_SEEDS: u64 = 200;

struct Report {
    plan: Plan,
    trace: Trace,
    violation: Option<String>,
}

fn on_virtual_time<T>(seed: u64, scenario: impl Future<Output = T>) -> T {
    // The library draws its jitter from this generator too.
    fastrand::seed(seed);
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    actix_rt::System::with_tokio_rt(runtime).block_on(scenario)
}

fn simulate(seed: u64) -> Report {
    on_virtual_time(seed, async move {
        let plan = Plan::draw();
        let world = World::new(plan);
        // As a task it is woken in turn with the others, so replies are seen in the order sent.
        let result = actix::spawn(scenario::run(world.clone())).await;
        let mut checker = world.checker.borrow_mut();
        match result {
            Ok(Ok(())) => {}
            Ok(Err(error)) => checker.fail(format!("a request failed: {error}")),
            Err(panic) => checker.fail(panic.to_string()),
        }
        let (trace, violation) = checker.close();
        Report { plan, trace, violation }
    })
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// `violation` is told whether its seed is being replayed.
fn check_every_seed(violation: fn(u64, bool) -> Option<String>) {
    let replay = setting("PARTIX_SEED");
    let count = setting("PARTIX_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let first = setting("PARTIX_FIRST_SEED").unwrap_or(0);
    assert!(count > first, "PARTIX_SEEDS must be above {first}, or no seed would run");
    let seeds = Mutex::new(replay.map_or(first..=count - 1, |seed| seed..=seed));
    let next_seed = || seeds.lock().next();
    let first_failure = || {
        let check = |seed| {
            let violation = catch_unwind(|| violation(seed, replay.is_some()))
                .unwrap_or_else(|panic| Some(format!("it {}", Error::panicked(&*panic))));
            Some((seed, violation?))
        };
        // Using the seeds up stops the other threads.
        std::iter::from_fn(next_seed).find_map(check).inspect(|_| _ = seeds.lock().nth(usize::MAX))
    };
    let failure = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(first_failure)));
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).min()
    });
    if let Some((seed, violation)) = failure {
        panic!("seed {seed}: {violation}\nreplay it with PARTIX_SEED={seed}");
    }
}

#[test]
fn order_and_progress_survive_every_seed() {
    check_every_seed(|seed, is_replay| {
        let Report { plan, trace, violation } = simulate(seed);
        if is_replay {
            println!("{plan:?}");
            trace.iter().for_each(|(at, fact)| println!("{:>7} {fact:?}", at.as_millis()));
        }
        violation
    });
}

/// In this seed an actor's call is withdrawn, when it was the first after an eviction.
#[test]
fn a_call_that_never_began_leaves_its_gap_to_another() {
    assert_eq!(simulate(108_031).violation, None);
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    for seed in 0..20 {
        assert!(simulate(seed).trace == simulate(seed).trace, "seed {seed} does not replay");
    }
    assert!(simulate(0).trace != simulate(1).trace);
}

/// A fault that never happens would leave its check passing for nothing.
#[test]
fn the_first_seeds_reach_every_kind_of_fault() {
    let kind = |plan: Plan, fact| match fact {
        Fact::Ended { ending: CallEnding::Retry, .. } => Some("retry"),
        Fact::Ended { ending: CallEnding::Reject, .. } => Some("reject"),
        Fact::Ended { ending: CallEnding::Unavailable, .. } => Some("unavailable"),
        Fact::Ended { ending: CallEnding::Panic, .. } => Some("panic"),
        Fact::Ended { ending: CallEnding::Hang, .. } => Some("hang"),
        Fact::Ended { ending: CallEnding::Interrupted, .. } => Some("interrupted call"),
        Fact::Joined { member_plan, .. } if member_plan.handler == SerialActor => {
            Some("serial actor")
        }
        Fact::Joined { member_plan, .. } if member_plan.handler == ConcurrentActor => {
            Some("concurrent actor")
        }
        Fact::Joined { member_plan, .. } if member_plan.linger.is_some() => Some("linger"),
        Fact::Joined { member_plan, .. } if member_plan.rate.is_some() => Some("rate limit"),
        Fact::Joined { member_plan, .. } if !member_plan.delay.is_zero() => Some("delay"),
        Fact::AskedToWait { holds_all: true, .. } => Some("hold"),
        Fact::AskedToWait { .. } => Some("retry after"),
        Fact::RedrivenEnded { ending: CallEnding::Ack, .. } => Some("redrive"),
        Fact::RedrivenEnded { .. } => Some("failed redrive"),
        Fact::SentUnawaited => Some("unawaited publish"),
        Fact::CaughtUp => Some("catching up"),
        Fact::NewGroupStarted { after_eviction: true } => Some("new group during an eviction"),
        Fact::ShutDown { is_clean: true } => Some("clean shutdown"),
        Fact::ShutDown { is_clean: false } => Some("hurried shutdown"),
        Fact::Began { offsets, .. } if offsets.len() > 1 => Some("batch"),
        Fact::DeadLettered { .. } => Some("dead letter"),
        Fact::Lost { .. } => Some("missed handover"),
        Fact::Sought { has_moved: true, .. } => Some("seek"),
        Fact::Evicted { .. } if !plan.is_lossy() => Some("expiry"),
        Fact::Evicted { .. } => Some("eviction"),
        Fact::CommitAnswered { is_saved: false, .. } => Some("stale commit"),
        Fact::Left { is_clean: true, .. } => Some("graceful leave"),
        Fact::Left { is_clean: false, .. } => Some("hurried leave"),
        Fact::Paused { .. } => Some("pause"),
        Fact::Refused => Some("full topic"),
        _ => None,
    };
    let kinds =
        |Report { plan, trace, .. }| trace.into_iter().filter_map(move |(_, it)| kind(plan, it));
    let seen: BTreeSet<_> = (0..60).map(simulate).flat_map(kinds).collect();
    assert_eq!(seen.len(), 31, "only {seen:?}");
}
