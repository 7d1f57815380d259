//! Records go through a chain of transforms to a plain handler, under a memory total. Topics and
//! stages come late, members come and go, and dead letters are redriven and purged.
//!
//! The chain must drain, each output must be stored once, a letter must never run beside a record of
//! its partition, and `WhenCommitted` must tell what became of each record.
//!
//! A [`plan`] is drawn from the seed, and the [`storm`] acts on it until the [`calm`]. Both make
//! their requests through the [`run`] and the [`operator`], and start each [`member`]. The [`calls`]
//! are judged as they happen, and so are the [`fates`] of the records.

mod calls;
mod calm;
mod fates;
mod member;
mod operator;
mod plan;
mod run;
mod storm;

use std::collections::BTreeSet;

use self::plan::Plan;
use self::run::Run;
use super::{check_every_seed, on_virtual_time};

/// The first violation, and the kinds of event that the run has reached.
fn simulate(seed: u64, is_replay: bool) -> (Option<String>, BTreeSet<&'static str>) {
    on_virtual_time(seed, async {
        let run = Run::new(Plan::draw(), is_replay);
        run.trace(format_args!("{:#?}", run.plan));
        let play = async {
            storm::play(&run).await?;
            calm::play(&run).await
        };
        if let Err(error) = play.await {
            run.fail(format!("{error:#}"));
        }
        run.close()
    })
}

#[test]
fn a_chain_drains_and_tells_true_outcomes_with_every_seed() {
    check_every_seed(|seed, is_replay| simulate(seed, is_replay).0);
}

/// In this seed the outputs of the last redrive find no room, so two letters go through twice.
#[test]
fn a_letter_whose_call_is_made_again_has_its_outputs_stored_once() {
    assert_eq!(simulate(347_431, false).0, None);
}

/// An event that never happens would leave its check passing for nothing.
#[test]
fn the_first_seeds_reach_every_kind_of_event() {
    let reached: BTreeSet<_> = (0..140).flat_map(|seed| simulate(seed, false).1).collect();
    assert_eq!(reached.len(), 15, "only {reached:?}");
}
