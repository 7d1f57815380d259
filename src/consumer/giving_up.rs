//! Making the dead letter of a job that is given up on.

use super::journal::{Bytes, Cause, Changes, Lane, Timer};
use super::nack::Nack;
use super::schedule::{JobId, JobKind};
use super::shared::WorkerShared;
use crate::dead_letter::{DeadLetterWriter, FailedRecord};
use crate::lease::FIRST_INPUT;
use crate::model::chunk::{Chunk, RecordParts, Run};
use crate::model::error::Error;
use crate::model::record::Record;

/// However the publish fails, it is tried again: the record may not be passed until it is stored.
pub(super) async fn store_dead_letter(
    worker: &WorkerShared,
    job: JobId,
    record: Record,
    attempts: u32,
    reason: String,
) -> Result<(), Nack> {
    let Some(broker) = &worker.broker else { return Err(unstored(Error::Closed)) };
    let letters = &broker.inputs[worker.journal.borrow().input_of(job)].dead_letters;
    let is_stateful = worker.consumer.settings.state.is_some();
    let failed = FailedRecord {
        record: &record,
        is_redriven: Lane::of(job) == Lane::Letters,
        attempts,
        error: &reason,
        timer: None,
        time: record.parts().timestamp.filter(|_| is_stateful),
    };
    if !worker.journal.borrow().takes_outputs() {
        return letters.store(failed).await.map_err(unstored);
    }
    let timer = worker.journal.borrow().timer_before(job).map(|(key, it)| (key.into(), it.clone()));
    let Some((key, (due, name))): Option<(Bytes, Timer)> = timer else {
        return stage(worker, letters, job, failed, None).await.map_err(unstored);
    };
    let empty = RecordParts { key: Some(&key), value: Some(&[]), ..RecordParts::default() };
    let offset = worker.journal.borrow().committed(FIRST_INPUT);
    let record = Run::new(Chunk::of(std::iter::once(empty)), offset).record(worker.partition, 0);
    let failed = FailedRecord { record: &record, timer: Some(&name), time: Some(due), ..failed };
    let letters = &broker.inputs[FIRST_INPUT].dead_letters;
    stage(worker, letters, job, failed, Some((due, name.clone()))).await.map_err(unstored)?;
    Err(Nack::again())
}

/// The letter of a timer takes the place of that timer.
async fn stage(
    worker: &WorkerShared,
    letters: &DeadLetterWriter,
    job: JobId,
    failed: FailedRecord<'_>,
    fired: Option<Timer>,
) -> Result<(), Error> {
    let extent = worker.journal.borrow().letter_extent(job);
    let (topic, letter) = letters.prepare(failed, extent).await?;
    let cause =
        Cause { first: job, records: usize::from(fired.is_none()), kind: JobKind::StoreDeadLetter };
    worker.change_journal(|journal| {
        journal.begin_step();
        journal.add_output(&topic, letter.parts(), letter.options.partition)?;
        if fired.is_none() {
            journal.stage(cause);
            return Ok(());
        }
        let key = failed.record.key().unwrap_or_default();
        journal.stage_with(cause, key, Changes { fired, ..Changes::default() })
    })
}

fn unstored(error: Error) -> Nack {
    let reason = format!("cannot store a dead letter: {error}");
    match error {
        Error::Refused { cause, .. } => Nack::ending(Error::Refused { reason, cause }),
        _ => Nack::unavailable(reason),
    }
}
