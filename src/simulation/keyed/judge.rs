//! Comparing what a run has stored with what the model expects.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::audit::{self, read_all};
use super::model::Step;
use super::run::{GROUP, KEYS, Run, STATE, key_of, timers_topic};
use super::service::{Service, line};

pub(super) async fn check_all<S: Service>(run: &Run, answers: S::Answers) -> anyhow::Result<()> {
    let steps = audit::expected_steps::<S>(run);
    check_lines(run, &steps)?;
    check_state(run, &steps).await?;
    check_letters(run, &steps).await?;
    S::check(run, &steps, answers).await
}

pub(super) fn check_lines<S: Service>(run: &Run, steps: &[Step<S>]) -> anyhow::Result<()> {
    let mut lines = audit::lines(run);
    for key in 0..KEYS {
        let stored = lines.remove(&key).unwrap_or_default();
        let steps = steps.iter().filter(|step| step.key == key && !step.is_rejected);
        let expected = Vec::from_iter(steps.map(|it| line::<S>(it.time, it.cause, it.state)));
        if stored != expected {
            let same = stored.iter().zip(&expected).take_while(|(a, b)| a == b).count();
            let (before, stored, expected) =
                (stored[..same].last(), stored.get(same), expected.get(same));
            bail!("after {before:?}, key {key} has {stored:?} and the model has {expected:?}");
        }
    }
    Ok(())
}

async fn check_state<S: Service>(run: &Run, steps: &[Step<S>]) -> anyhow::Result<()> {
    let records = read_all(run, STATE).await?;
    for key in 0..KEYS {
        let last = records.iter().rfind(|it| key_of(it) == key).filter(|it| !it.is_tombstone());
        let stored: Option<S::State> =
            last.map(|it| serde_json::from_slice(it.value())).transpose()?;
        let expected = steps.iter().rfind(|step| step.key == key).and_then(|step| step.state);
        ensure!(stored == expected, "key {key} ends as {stored:?}, not {expected:?}");
    }
    let records = read_all(run, &timers_topic::<S>()).await?;
    let timers = BTreeMap::from_iter(records.iter().map(|it| (it.key(), it)));
    let left = timers.into_values().find(|timer| !timer.is_tombstone());
    ensure!(left.is_none(), "a timer is still stored: {left:?}");
    Ok(())
}

async fn check_letters<S: Service>(run: &Run, steps: &[Step<S>]) -> anyhow::Result<()> {
    for (input, topic) in S::INPUTS.iter().enumerate() {
        let letters = read_all(run, &format!("{topic}.{GROUP}.dlq")).await?;
        let mut stored = Vec::from_iter(letters.iter().map(key_of));
        stored.sort();
        // A timer's letter goes with those of the first input.
        let rejected = steps.iter().filter(|it| it.is_rejected && it.input.unwrap_or(0) == input);
        let expected = Vec::from_iter(rejected.map(|step| step.key));
        ensure!(stored == expected, "{topic} has letters of the keys {stored:?}, not {expected:?}");
        if !stored.is_empty() {
            run.reach(if input == 0 { "dead letter" } else { "dead letter of a second input" });
        }
    }
    Ok(())
}
