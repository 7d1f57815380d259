//! The checks within one lease: order, bounds, and how far its commit may go. They rest on what
//! was fetched and what the handler did, never on the consumer's own reckoning.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::fact::{Ending, Handed};
use super::plan::{Manner, WINDOW};
use crate::model::position::Bounds;

/// `Err` says which guarantee was broken.
pub(super) type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($violation:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($violation)+));
        }
    };
}
pub(super) use require;

/// Records of one lane must finish in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Partition,
    Key(u8),
    Alone(u64),
}

pub(super) struct Account {
    manner: Manner,
    /// The next offset to fetch.
    next: u64,
    /// Every record from the first unfinished one on.
    window: BTreeMap<u64, Lane>,
    unfinished: BTreeSet<(Lane, u64)>,
    /// The offsets and attempt of each running call, by its first offset.
    calls: BTreeMap<u64, (Vec<u64>, u32)>,
    /// Records that have failed for good. A commit may pass them once their letters are stored.
    pub condemned: BTreeSet<u64>,
    pub gaps: Vec<Range<u64>>,
}

impl Account {
    pub fn new(manner: Manner, position: u64) -> Self {
        let (window, unfinished, calls, condemned, gaps) = Default::default();
        Self { manner, next: position, window, unfinished, calls, condemned, gaps }
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn first_unfinished(&self) -> u64 {
        self.window.keys().next().copied().unwrap_or(self.next)
    }

    pub fn ask_fetch(&self, offset: u64, max: usize) -> Verdict {
        require!(offset == self.next, "a fetch from {offset} should be from {}", self.next);
        let held = self.window.len();
        require!(held + max <= WINDOW, "a fetch of {max} with {held} held overfills the window");
        Ok(())
    }

    pub fn fetch(&mut self, records: &[(u64, Option<u8>)]) -> Verdict {
        for &(offset, key) in records {
            require!(offset == self.next, "the log gave {offset} in place of {}", self.next);
            let lane = match self.manner.concurrency {
                1 => Lane::Partition,
                _ => key.map_or(Lane::Alone(offset), Lane::Key),
            };
            self.window.insert(offset, lane);
            self.unfinished.insert((lane, offset));
            self.next += 1;
        }
        require!(self.window.len() <= WINDOW, "{} records are held", self.window.len());
        Ok(())
    }

    pub fn skip(&mut self, bounds: Bounds) -> Verdict {
        require!(self.next < bounds.earliest, "{} was refused by a log of {bounds:?}", self.next);
        let to = if self.manner.skips_to_end { bounds.end } else { bounds.earliest };
        match self.gaps.last_mut() {
            Some(gap) if gap.end == self.next => gap.end = to,
            _ => self.gaps.push(self.next..to),
        }
        self.next = to;
        Ok(())
    }

    pub fn begin(&mut self, handed: &[Handed], attempt: u32) -> Verdict {
        let first = handed[0].offset;
        let offsets = handed.iter().map(|handed| handed.offset).collect();
        require!(self.calls.insert(first, (offsets, attempt)).is_none(), "{first} runs twice");
        let Manner { concurrency, batch_size, attempts, .. } = self.manner;
        require!(self.calls.len() <= concurrency, "over {concurrency} calls run at once");
        require!(handed.len() <= batch_size, "a batch is larger than {batch_size}");
        require!(attempt <= attempts, "{first} got attempt {attempt} of {attempts}");

        let lane =
            self.window.get(&first).filter(|&&lane| self.unfinished.contains(&(lane, first)));
        let &lane = lane.ok_or_else(|| format!("{first} is finished already, or not fetched"))?;
        let mut due = self.unfinished.range((lane, 0)..=(lane, u64::MAX)).map(|(_, due)| *due);
        for Handed { offset, gap, .. } in handed {
            let due = due.next().ok_or_else(|| format!("{offset} was not fetched"))?;
            require!(due == *offset, "order is broken: {offset} began before {due} had finished");
            let missed = self.gaps.iter().find(|gap| gap.end == *offset);
            require!(gap.as_ref() == missed, "{offset} reports the gap {gap:?}, not {missed:?}");
        }
        Ok(())
    }

    /// Returns the offsets that the call acknowledged.
    pub fn end(&mut self, first: u64, ending: Ending) -> Vec<u64> {
        let Some((offsets, attempt)) = self.calls.remove(&first) else { return Vec::new() };
        let is_final = match ending {
            Ending::Ack => {
                offsets.iter().for_each(|&offset| self.finish(offset));
                return offsets;
            }
            Ending::Reject => true,
            Ending::Unavailable => false,
            Ending::Retry | Ending::Panic | Ending::Cancelled => attempt == self.manner.attempts,
        };
        if is_final && offsets.len() == 1 && !self.manner.then_stop {
            self.condemned.insert(first);
            self.finish(first);
        }
        Vec::new()
    }

    fn finish(&mut self, offset: u64) {
        if let Some(&lane) = self.window.get(&offset) {
            self.unfinished.remove(&(lane, offset));
        }
        while let Some((&offset, &lane)) = self.window.first_key_value()
            && !self.unfinished.contains(&(lane, offset))
        {
            self.window.pop_first();
        }
    }
}
