//! The records that one lane has taken in and not yet committed. Each has a number, which counts
//! the records before it, so that a hole in the offsets is no case of its own anywhere else.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use crate::consumer::schedule::JobId;
use crate::model::chunk::Run;

/// Records with consecutive offsets.
struct Stretch {
    first: JobId,
    offsets: Range<u64>,
    /// Only a lane that may have to go back holds the records themselves.
    run: Option<Run>,
}

pub(super) struct Trail {
    holds_records: bool,
    stretches: VecDeque<Stretch>,
    held_bytes: usize,
    /// The number of the next record to come.
    taken: JobId,
    /// The number of the first that is not committed.
    stored: JobId,
    /// The next offset to take in.
    pub position: u64,
    committed: u64,
    /// Those that have ended as dead letters.
    pub given_up: BTreeSet<JobId>,
}

impl Trail {
    pub fn new(first: JobId, offset: u64, holds_records: bool) -> Self {
        Self {
            holds_records,
            stretches: VecDeque::new(),
            held_bytes: 0,
            taken: first,
            stored: first,
            position: offset,
            committed: offset,
            given_up: BTreeSet::new(),
        }
    }

    pub fn stored(&self) -> JobId {
        self.stored
    }

    pub fn committed(&self) -> u64 {
        self.committed
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_all_stored(&self) -> bool {
        self.stored == self.taken
    }

    pub fn take(&mut self, run: &Run) {
        let held = self.holds_records.then(|| run.clone());
        self.held_bytes += held.as_ref().map_or(0, Run::stored_size);
        match self.stretches.back_mut() {
            Some(last) if held.is_none() && last.offsets.end == run.offset() => {
                last.offsets.end = run.end();
            }
            _ => {
                let offsets = run.offset()..run.end();
                self.stretches.push_back(Stretch { first: self.taken, offsets, run: held });
            }
        }
        self.taken += run.len() as u64;
        self.position = run.end();
    }

    /// The offset of a record that is not committed.
    pub fn offset_of(&self, record: JobId) -> u64 {
        let stretch = &self.stretches[self.stretches.partition_point(|it| it.first <= record) - 1];
        stretch.offsets.start + (record - stretch.first)
    }

    /// What to commit once all records before `end` are finished.
    pub fn offset_up_to(&self, end: JobId) -> u64 {
        if end == self.taken {
            self.position
        } else if end == self.stored {
            self.committed
        } else {
            self.offset_of(end - 1) + 1
        }
    }

    /// Counts the records at these offsets as handled after all.
    pub fn forgive(&mut self, offsets: &BTreeSet<u64>) {
        let mut given_up = std::mem::take(&mut self.given_up);
        given_up.retain(|&record| !offsets.contains(&self.offset_of(record)));
        self.given_up = given_up;
    }

    /// Those that it holds, from the first that is not committed.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.stretches.iter().filter_map(|stretch| stretch.run.as_ref())
    }

    /// Says how many of the records before `end` were given up on.
    pub fn note_stored(&mut self, end: JobId, offset: u64) -> u64 {
        while let Some(stretch) = self.stretches.front_mut().filter(|it| it.first < end) {
            let count = (end - stretch.first).min(stretch.offsets.end - stretch.offsets.start);
            stretch.first += count;
            stretch.offsets.start += count;
            if let Some(run) = &mut stretch.run {
                self.held_bytes -= run.stored_size();
                run.advance(count as usize);
                self.held_bytes += run.stored_size();
            }
            self.stretches.pop_front_if(|it| it.offsets.is_empty());
        }
        (self.stored, self.committed) = (end, offset);
        self.given_up.extract_if(..end, |_| true).count() as u64
    }
}
