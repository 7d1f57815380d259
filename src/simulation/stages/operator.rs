//! Redrives and purges, as an operator asks for them, and the checks on their replies.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{bail, ensure};

use super::fates::Spot;
use super::plan::{GROUP, Stage};
use super::run::Run;
use crate::{Error, ListDeadLetters, MessageId, PurgeDeadLetters, Record, Redrive, RedriveReport};

/// What tells whether a group's redrive had a reason to fail.
#[derive(Default, Clone, Copy)]
pub(super) struct Redrives {
    sent: u32,
    answered: u32,
    /// How often the group's last member has been told to stop.
    pub desertions: u32,
}

impl Redrives {
    pub fn is_one_under_way(&self) -> bool {
        self.sent > self.answered
    }
}

/// A letter that is neither redriven nor purged.
pub(super) struct Letter {
    pub id: MessageId,
    pub origin: Spot,
    pub key: u8,
}

pub(super) async fn list(run: &Run, stage: Stage) -> Result<Vec<Letter>, Error> {
    let list = ListDeadLetters::new(run.plan.stages[stage].topic, GROUP).max(1_000);
    let page = run.broker.send(list).await??;
    let letter = |it: &Record| Letter {
        id: it.id(),
        origin: run.see_letter(stage, it),
        key: it.key().unwrap()[0],
    };
    Ok(page.letters.iter().map(letter).collect())
}

/// Redrives the letters with these ids, or else all. `None` if it had a reason to fail.
pub(super) async fn redrive(
    run: &Run,
    stage: Stage,
    only: Option<Vec<MessageId>>,
) -> anyhow::Result<Option<RedriveReport>> {
    let group = &run.groups[stage];
    let (before, had_members) = (group.borrow().redrives, !group.borrow().members.is_empty());
    group.borrow_mut().redrives.sent += 1;
    run.trace(format_args!("redrive {} of stage {stage} is for {only:?}", before.sent));
    let is_of_some = only.is_some();
    let redrive = Redrive::new(run.plan.stages[stage].topic, GROUP);
    let reply = run.broker.send(only.into_iter().fold(redrive, Redrive::only)).await?;
    run.trace(format_args!("redrive {} of stage {stage} gives {reply:?}", before.sent));
    group.borrow_mut().redrives.answered += 1;

    let was_deserted = !had_members || group.borrow().redrives.desertions > before.desertions;
    let had_rival = before.is_one_under_way() || group.borrow().redrives.sent > before.sent + 1;
    match reply {
        Ok(report) => {
            if report.failed_again > 0 {
                run.reach("letter that fails again");
            }
            note_mended(run, stage).await?;
            return Ok(Some(report));
        }
        Err(Error::Busy { .. }) if had_rival => run.reach("second redrive"),
        Err(Error::Closed) if was_deserted => run.reach("redrive that loses its last member"),
        Err(Error::NoConsumer { .. }) if was_deserted => {}
        // The letters that it passes over must be stored anew, which is tried once.
        Err(Error::Full { .. }) if is_of_some => {}
        Err(Error::Unavailable { .. } | Error::OutcomeUnknown { .. })
            if is_of_some && run.plan.injects_faults => {}
        Err(error) => bail!("a redrive of stage {stage} failed: {error}"),
    }
    Ok(None)
}

/// From a redrive's reply on, the records whose letters it has handled count as handled.
async fn note_mended(run: &Run, stage: Stage) -> Result<(), Error> {
    let redriven = run.fates.borrow().redriven_well(stage);
    if redriven.is_empty() {
        return Ok(());
    }
    let left = BTreeSet::from_iter(list(run, stage).await?.iter().map(|letter| letter.origin));
    for (spot, calls) in redriven.into_iter().filter(|(spot, _)| !left.contains(spot)) {
        run.fates.borrow_mut().mend(spot, calls);
    }
    Ok(())
}

/// Starts a redrive that the script does not wait for. Then it asks about one of the letters.
pub(super) fn start_redrive(run: &Rc<Run>, stage: Stage, is_of_some: bool) {
    run.spawn(async move |run| {
        let letters = list(run, stage).await?;
        let some = || letters.iter().map(|it| it.id).filter(|_| fastrand::bool()).collect();
        redrive(run, stage, is_of_some.then(some)).await?;
        match fastrand::choice(&letters) {
            Some(letter) => run.ask(letter.origin).await,
            None => Ok(()),
        }
    });
}

/// Purges no further than it has listed, so that it is known which records may be gone.
pub(super) async fn purge(run: &Run, stage: Stage) -> anyhow::Result<()> {
    let letters = list(run, stage).await?;
    let Some(last) = letters.last() else { return Ok(()) };
    for letter in &letters {
        run.fates.borrow_mut().of(letter.origin).may_be_purged = true;
    }
    if run.groups[stage].borrow().redrives.is_one_under_way() {
        run.reach("purge during a redrive");
    }
    run.trace(format_args!("stage {stage} is purged through {}", last.id));
    let purge = PurgeDeadLetters::new(run.plan.stages[stage].topic, GROUP).through([last.id]);
    let purged = run.broker.send(purge).await??;
    ensure!(purged <= letters.len() as u64, "{purged} of {} letters were purged", letters.len());
    Ok(())
}
