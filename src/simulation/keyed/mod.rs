//! A [`ledger`] or a [`saga`] keeps state and timers through a [`storm`], and must decide as the
//! [`model`] does, which replays the same inputs on one thread with no faults.
//!
//! Each is a [`service`]: rules that both the model and a [`member`]'s handler apply. The handler
//! writes a line for each event. The [`audit`] copies inputs and lines before they are evicted, and
//! the [`judge`] compares them, and the stored state, with the model's.

mod audit;
mod judge;
mod ledger;
mod member;
mod model;
mod run;
mod saga;
mod service;
mod storm;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::timeout;

use self::ledger::Ledger;
use self::run::Run;
use self::saga::Saga;
use self::service::Service;
use super::{check_every_seed, on_virtual_time};
use crate::ListConsumers;

/// Within the idempotency window.
const LONGEST_RUN: Duration = Duration::from_secs(300);

struct Report {
    violation: Option<String>,
    /// The kinds of event that the run has reached.
    reached: BTreeSet<&'static str>,
    lines: Vec<String>,
}

async fn play<S: Service>(run: &Rc<Run>) -> anyhow::Result<()> {
    run.create_topics::<S>().await?;
    let work = async {
        let (answers, ()) = futures::try_join!(S::run_clients(run), storm::rage::<S>(run))?;
        storm::settle::<S>(run).await?;
        Ok(answers)
    };
    let audited = async { futures::try_join!(work, audit::follow::<S>(run)) };
    let Ok(result) = timeout(LONGEST_RUN, audited).await else {
        bail!("it did not finish\n{:?}", run.broker.send(ListConsumers).await??);
    };
    judge::check_all::<S>(run, result?.0).await
}

fn simulate(seed: u64, is_replay: bool) -> Report {
    on_virtual_time(seed, async {
        let run = Run::new(seed, is_replay);
        // The saga has more ways to go wrong.
        let result = if seed.is_multiple_of(3) {
            play::<Ledger>(&run).await
        } else {
            play::<Saga>(&run).await
        };
        let violation = run.violation.take().or(result.err().map(|error| format!("{error:#}")));
        let lines = audit::lines(&run).into_values().flatten().collect();
        Report { violation, reached: run.reached.take(), lines }
    })
}

#[test]
fn state_and_timers_agree_with_the_model_with_every_seed() {
    check_every_seed(|seed, is_replay| simulate(seed, is_replay).violation);
}

#[test]
fn the_same_seed_gives_the_same_lines() {
    for seed in 0..6 {
        let lines = || simulate(seed, false).lines;
        assert_eq!(lines(), lines(), "seed {seed} does not replay");
    }
}

/// An event that never happens would leave its check passing for nothing.
#[test]
fn the_first_seeds_reach_every_kind_of_event() {
    let reached: BTreeSet<_> = (0..40).flat_map(|seed| simulate(seed, false).reached).collect();
    assert_eq!(reached.len(), 21, "only {reached:?}");
}
