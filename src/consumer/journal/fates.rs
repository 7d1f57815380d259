//! Which of a lease's offsets go unhandled, and why, for its commits to carry.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use crate::model::error::Error;
use crate::model::outcome::{Fate, NotHandled, Unhandled};

/// A lease fetches no more while it has this many stretches that no commit has passed.
const MOST_PASSED_OVER: usize = 100_000;

pub(in crate::consumer) struct Fates {
    /// As the last commit had them.
    stored: Unhandled,
    /// Offsets that no call is made for, in the order that they were met.
    passed_over: VecDeque<(Range<u64>, Fate)>,
    /// Records that are a different request under a used idempotency key, in order.
    refusals: VecDeque<(u64, Error)>,
    /// Records whose letters were handled before a commit had passed them, as a plain handler's can be.
    redriven_early: BTreeSet<u64>,
}

impl Fates {
    pub(super) fn new(stored: Unhandled) -> Self {
        Self {
            stored,
            passed_over: VecDeque::new(),
            refusals: VecDeque::new(),
            redriven_early: BTreeSet::new(),
        }
    }

    pub fn pass_over(&mut self, offsets: Range<u64>, fate: Fate) {
        if offsets.is_empty() {
            return;
        }
        match self.passed_over.back_mut() {
            Some((last, its)) if *its == fate && last.end == offsets.start => {
                last.end = offsets.end
            }
            _ => self.passed_over.push_back((offsets, fate)),
        }
    }

    pub fn refuse(&mut self, records: Vec<(u64, Error)>) {
        self.refusals.extend(records);
    }

    pub(super) fn note_redriven_early(&mut self, offsets: Vec<u64>) {
        self.redriven_early.extend(offsets);
    }

    pub(super) fn is_full(&self) -> bool {
        self.passed_over.len() >= MOST_PASSED_OVER
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    pub(super) fn refusal_among(&self, offsets: Range<u64>) -> Option<&Error> {
        let first = self.refusals.partition_point(|it| it.0 < offsets.start);
        self.refusals.get(first).filter(|it| it.0 < offsets.end).map(|it| &it.1)
    }

    /// What a commit of `end` carries, if the records at the offsets `given_up` are dead letters.
    pub(super) fn up_to(&self, end: u64, given_up: impl Iterator<Item = u64>) -> Unhandled {
        let mut unhandled = self.stored.clone();
        let mut given_up = given_up.filter(|it| !self.redriven_early.contains(it)).peekable();
        let mut note_letters_before = |unhandled: &mut Unhandled, end: u64| {
            while let Some(offset) = given_up.next_if(|&offset| offset < end) {
                let why = match self.refusal_among(offset..offset + 1) {
                    Some(_) => NotHandled::KeyReused,
                    None => NotHandled::DeadLetter,
                };
                unhandled.note(offset..offset + 1, Fate::Known(why));
            }
        };
        // In the order of the offsets, so that a repeat finds what became of its first.
        for (offsets, fate) in self.passed_over.iter().take_while(|it| it.0.start < end) {
            note_letters_before(&mut unhandled, offsets.start);
            let shared = match *fate {
                // A reader that has read back one window may take an earlier repeat for the first.
                Fate::RepeatOf(first) => {
                    unhandled.doubt_about(first).map(|it| Fate::RepeatOf(it.offset))
                }
                fate => Some(fate),
            };
            shared.into_iter().for_each(|fate| unhandled.note(offsets.clone(), fate));
        }
        note_letters_before(&mut unhandled, u64::MAX);
        unhandled.forget(end..u64::MAX);
        unhandled
    }

    /// What a commit carries once the dead letters from these offsets are handled.
    pub(super) fn without_letters(&self, origins: impl Iterator<Item = u64>) -> Unhandled {
        let mut unhandled = self.stored.clone();
        for offset in origins {
            if unhandled.fate_of(offset).is_some_and(Fate::is_of_letters) {
                unhandled.forget(offset..offset + 1);
            }
        }
        unhandled
    }

    pub(super) fn note_stored(&mut self, end: u64, unhandled: &Unhandled) {
        self.stored = unhandled.clone();
        while self.redriven_early.first().is_some_and(|&offset| offset < end) {
            self.redriven_early.pop_first();
        }
        while self.passed_over.pop_front_if(|it| it.0.end <= end).is_some() {}
        while self.refusals.pop_front_if(|it| it.0 < end).is_some() {}
    }
}
