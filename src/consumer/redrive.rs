//! A consumer's part in a redrive: it says which leases it has, and hands their workers letters.

use actix::prelude::*;
use tokio::sync::{mpsc, watch};

use super::Consumer;
use super::journal::Finished;
use super::shared::RunState;
use crate::dead_letter::Letter;
use crate::lease::{Cursor, Input, LeaseId};
use crate::model::error::Error;

/// A round has this many letters, or enough to keep the handler busy. Records get their turn between two.
const LETTERS_IN_A_ROUND: usize = 64;

/// It fails, with the reason, if the consumer is not running.
pub(crate) struct ListLeases;

pub(crate) struct HeldLeases {
    pub leases: Vec<(u32, LeaseId)>,
    pub round_size: usize,
    /// Whether the letters of several partitions may run side by side. A transform's cannot, since each
    /// of its commits moves the cursor.
    pub is_concurrent: bool,
}

/// Letters of one partition, for one lease. It is dropped when no more of them will be done.
pub(crate) struct Round {
    pub input: Input,
    pub partition: u32,
    pub lease: LeaseId,
    pub letters: Vec<Letter>,
    /// It stands before the first of them.
    pub cursor: Cursor,
    pub reports: mpsc::UnboundedSender<RoundReport>,
    pub is_cancelled: watch::Receiver<bool>,
}

pub(crate) enum RoundReport {
    /// The partition's letters before the offset `end` are done.
    Done {
        partition: u32,
        end: u64,
        counts: Finished,
        has_moved_cursor: bool,
    },
    Failed(Error),
    /// The next letter is not due before the broker closes.
    Parked,
}

replies!(ListLeases => HeldLeases);
notices!(Round);

impl Handler<ListLeases> for Consumer {
    type Result = Result<HeldLeases, Error>;

    fn handle(&mut self, _: ListLeases, _: &mut Context<Self>) -> Self::Result {
        self.why_not_running().map_or(Ok(()), Err)?;
        let settings = &self.shared.settings;
        let running = self.workers.iter().filter(|it| it.1.worker.run_state() == RunState::Running);
        Ok(HeldLeases {
            leases: running.map(|(&partition, slot)| (partition, slot.lease)).collect(),
            round_size: LETTERS_IN_A_ROUND.max(4 * settings.concurrency).max(settings.batch_size),
            is_concurrent: settings.concurrency > 1 && !settings.is_transform,
        })
    }
}

impl Handler<Round> for Consumer {
    type Result = ();

    fn handle(&mut self, round: Round, _: &mut Context<Self>) {
        if let Some(slot) = self.workers.get(&round.partition).filter(|it| it.lease == round.lease)
        {
            let topic = &self.shared.settings.inputs[round.input];
            round.letters.iter().for_each(|letter| letter.run.label(topic));
            slot.worker.next_round.replace(Some(Box::new(round)));
            slot.worker.wake();
        }
    }
}
