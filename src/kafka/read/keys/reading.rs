//! One way through a stretch of a partition: the verdicts on all of it, and the keys at its end.
//! A reader within the stretch needs only the verdicts, which are few, since most records are new.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::filter::{RepeatFilter, Verdict};
use crate::model::chunk::{RecordParts, Run};
use crate::model::idempotency::KeyLedger;
use crate::model::time::Millis;

/// It keeps this many marks, or one for each of its keys. A reader behind those reads back.
const LEAST_MARKS: usize = 4096;

/// Records in a row that are not new.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mark {
    pub offsets: Range<u64>,
    pub verdict: Verdict,
}

/// All the records that a partition has within `offsets`. `runs` may go beyond them.
pub(crate) struct Stretch<'a> {
    pub offsets: Range<u64>,
    pub runs: &'a [Run],
}

impl<'a> Stretch<'a> {
    /// Those that have an idempotency key, with their offsets.
    pub fn keyed(&self) -> impl Iterator<Item = (u64, RecordParts<'a>)> + use<'a> {
        let Range { start, end } = self.offsets;
        let runs = self.runs.iter().filter(move |run| run.may_have_headers() && run.end() > start);
        let records = runs.flat_map(|run| (run.offset()..).zip(run.parts()));
        records
            .filter(move |(at, record)| (start..end).contains(at) && record.repeat_key().is_some())
    }
}

pub(super) struct NoRoom;

pub(crate) struct Reading {
    /// Its verdicts hold from here. The records before only taught it their keys.
    pub(super) start: u64,
    pub(super) end: u64,
    /// Where it began to learn keys.
    began: u64,
    marks: VecDeque<Mark>,
    keys: Keys,
    /// When a reader last had a record with a key judged.
    pub(super) used: Instant,
}

enum Keys {
    Held(RepeatFilter),
    /// To make room. They would have mattered to records up to this time.
    GivenUp(Millis),
}

impl Reading {
    pub(super) fn new(ledger: Arc<KeyLedger>, began: u64, start: u64) -> Self {
        let keys = Keys::Held(RepeatFilter::new(ledger));
        Self { start, end: began, began, marks: VecDeque::new(), keys, used: Instant::now() }
    }

    pub(super) fn keys(&self) -> Option<usize> {
        match &self.keys {
            Keys::Held(filter) => Some(filter.keys()),
            Keys::GivenUp(_) => None,
        }
    }

    pub(super) fn can_judge(&self, offsets: &Range<u64>) -> bool {
        (self.start..=self.end).contains(&offsets.start)
            && (offsets.end <= self.end || self.keys().is_some())
    }

    /// Judges what lies beyond its end, and says how many repeats that has. `make_room` says whether
    /// there is room now.
    pub(super) fn advance(
        &mut self,
        stretch: &Stretch<'_>,
        mut make_room: impl FnMut() -> bool,
    ) -> Result<usize, NoRoom> {
        let Keys::Held(filter) = &mut self.keys else { return Ok(0) };
        let unjudged = Stretch { offsets: self.end..stretch.offsets.end, runs: stretch.runs };
        let mut repeats = 0;
        for (offset, record) in unjudged.keyed() {
            self.end = offset;
            let mut verdict = filter.learn(offset, &record);
            if verdict.is_none() {
                filter.free_expired(record.publish_time());
                verdict = make_room().then(|| filter.learn(offset, &record)).flatten();
            }
            let verdict = verdict.ok_or(NoRoom)?;
            if verdict == Verdict::New || offset < self.start {
                continue;
            }
            repeats += usize::from(matches!(verdict, Verdict::Repeat(_)));
            match self.marks.back_mut() {
                Some(last) if last.verdict == verdict && last.offsets.end == offset => {
                    last.offsets.end += 1;
                }
                _ => self.marks.push_back(Mark { offsets: offset..offset + 1, verdict }),
            }
        }
        self.end = self.end.max(stretch.offsets.end);
        Ok(repeats)
    }

    /// Those that reach into `offsets`.
    pub(super) fn marks_in(&self, offsets: &Range<u64>) -> Vec<Mark> {
        let first = self.marks.partition_point(|mark| mark.offsets.end <= offsets.start);
        let marks = self.marks.range(first..).take_while(|mark| mark.offsets.start < offsets.end);
        marks.cloned().collect()
    }

    /// Takes in one that starts within it or at its end.
    pub(super) fn absorb(&mut self, later: Self) {
        self.used = self.used.max(later.used);
        if later.end < self.end || (later.end == self.end && self.keys().is_some()) {
            return;
        }
        for mut mark in later.marks.into_iter().filter(|mark| mark.offsets.end > self.end) {
            mark.offsets.start = mark.offsets.start.max(self.end);
            self.marks.push_back(mark);
        }
        self.end = later.end;
        self.began = later.began;
        self.keys = later.keys;
    }

    pub(super) fn drop_old_marks(&mut self) {
        let most = self.keys().unwrap_or(0).max(LEAST_MARKS);
        let excess = self.marks.len().saturating_sub(most);
        if let Some(last_dropped) = self.marks.drain(..excess).next_back() {
            self.start = last_dropped.offsets.end;
        }
        self.marks.shrink_to(2 * most);
    }

    pub(super) fn give_up_keys(&mut self) {
        if let Keys::Held(filter) = &self.keys {
            self.keys = Keys::GivenUp(filter.matters_until());
            self.drop_old_marks();
        }
    }

    /// Whether it has given up keys from below `offset` that matter to a record of this time.
    pub(super) fn has_given_up(&self, offset: u64, time: Millis) -> bool {
        self.began < offset && matches!(self.keys, Keys::GivenUp(until) if time <= until)
    }
}
