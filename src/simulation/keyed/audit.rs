//! Copying the inputs and the lines. It commits only now and then, so small topics fill meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::model::{self, Entry, Step};
use super::run::{LINES, Run, key_of};
use super::service::{Key, Service};
use crate::{Commit, Error, Fetch, Record};

pub(super) const AUDITOR: &str = "auditor";

/// Ends with a whole copy, once the run is over.
pub(super) async fn follow<S: Service>(run: &Run) -> anyhow::Result<()> {
    loop {
        let is_last = run.is_over.get();
        for &topic in S::INPUTS.iter().chain(&[LINES]) {
            for partition in 0..run.partitions {
                while copy(run, topic, partition).await? && is_last {}
            }
        }
        if is_last {
            return Ok(());
        }
        sleep(Duration::from_millis(fastrand::u64(200..1_200))).await;
    }
}

/// Copies one fetch, and tells whether that had any record.
async fn copy(run: &Run, topic: &'static str, partition: u32) -> anyhow::Result<bool> {
    let from = run.logs.borrow().get(&(topic, partition)).map_or(0, Vec::len) as u64;
    let records = run.broker.send(Fetch::new(topic, partition, from, 1_000)).await??;
    anyhow::ensure!(records.gap().is_none(), "{topic} has lost {:?} unread", records.gap());
    if records.is_empty() {
        return Ok(false);
    }
    let commit = Commit::new(topic, AUDITOR, partition, records.next_offset());
    run.logs.borrow_mut().entry((topic, partition)).or_default().extend(records);
    loop {
        match run.broker.send(commit.clone()).await? {
            Err(Error::Unavailable { .. } | Error::OutcomeUnknown { .. }) => {}
            result => return Ok(result.map(|_| true)?),
        }
    }
}

/// All that a topic holds now. That of the dead letters may be missing, and has fewer partitions.
pub(super) async fn read_all(run: &Run, topic: &str) -> Result<Vec<Record>, Error> {
    let mut all = Vec::new();
    for partition in 0..run.partitions {
        let mut from = 0;
        loop {
            let records = match run.broker.send(Fetch::new(topic, partition, from, 1_000)).await? {
                Err(Error::UnknownTopic { .. } | Error::UnknownPartition { .. }) => return Ok(all),
                records => records?,
            };
            if records.next_offset() == from {
                break;
            }
            from = records.next_offset();
            all.extend(records);
        }
    }
    Ok(all)
}

fn by_key<T>(run: &Run, topic: &str, into: &mut BTreeMap<Key, Vec<T>>, f: impl Fn(&Record) -> T) {
    let logs = run.logs.borrow();
    for record in logs.iter().filter(|(of, _)| of.0 == topic).flat_map(|(_, records)| records) {
        into.entry(key_of(record)).or_default().push(f(record));
    }
}

/// The lines that have been copied so far.
pub(super) fn lines(run: &Run) -> BTreeMap<Key, Vec<String>> {
    let mut lines = BTreeMap::new();
    by_key(run, LINES, &mut lines, |record| String::from_utf8_lossy(record.value()).into());
    lines
}

/// What the model makes of the inputs that have been copied so far.
pub(super) fn expected_steps<S: Service>(run: &Run) -> Vec<Step<S>> {
    let mut entries = BTreeMap::new();
    for (input, topic) in S::INPUTS.iter().enumerate() {
        by_key(run, topic, &mut entries, |record| Entry {
            time: run.time_of(record.timestamp()),
            input,
            offset: record.offset(),
            payload: S::read(input, record),
        });
    }
    model::replay(entries)
}
