//! The records that are read and not yet sent. The sender takes all that there are, so a batch is
//! large when the input is quick, and no line waits for another when it is slow.

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

/// The reader waits at this much.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_RECORDS: usize = 10_000;

pub struct QueuedRecord {
    pub line: u64,
    pub json: Vec<u8>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    records: Vec<QueuedRecord>,
    bytes: usize,
    /// How the reading ended.
    end: Option<Result<()>>,
}

impl Queue {
    pub fn push(&self, line: u64, json: Vec<u8>) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            let is_full =
                state.bytes + json.len() > BATCH_BYTES || state.records.len() == BATCH_RECORDS;
            is_full && !state.records.is_empty()
        });
        state.bytes += json.len();
        state.records.push(QueuedRecord { line, json });
        self.changed.notify_one();
    }

    pub fn close(&self, end: Result<()>) {
        self.state.lock().end = Some(end);
        self.changed.notify_one();
    }

    /// The reader's failure comes after every record that it read.
    pub fn take(&self) -> Result<Option<Vec<QueuedRecord>>> {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |state| state.records.is_empty() && state.end.is_none());
        if state.records.is_empty() {
            return state.end.take().transpose().map(|_| None);
        }
        state.bytes = 0;
        self.changed.notify_one();
        Ok(Some(std::mem::take(&mut state.records)))
    }
}
