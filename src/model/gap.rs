//! Offsets that a group missed, and the place in a log that remembers them.

use std::ops::Range;

use super::outcome::{Fate, NotHandled, Unhandled};

/// Offsets that were evicted before a group read them. An empty one is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Gap {
    pub start: u64,
    pub end: u64,
}

impl Gap {
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub fn offsets(self) -> Option<Range<u64>> {
        (!self.is_empty()).then_some(self.start..self.end)
    }

    /// Both, and whatever lies between.
    pub fn joined(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self { start: self.start.min(other.start), end: self.end.max(other.end) },
        }
    }
}

impl From<Range<u64>> for Gap {
    fn from(Range { start, end }: Range<u64>) -> Self {
        Self { start, end }
    }
}

/// What a commit saves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// The next offset to read.
    pub offset: u64,
    /// A gap below it that no delivery has told yet, so that whoever goes on from here tells it.
    pub untold: Gap,
    pub unhandled: Unhandled,
}

impl Place {
    /// That of a group which begins at `offset`.
    pub fn starting_at(offset: u64) -> Self {
        Self::default().sought_to(offset)
    }

    /// That of a commit which another program has made, and which says nothing of what lies below.
    #[cfg(feature = "kafka")]
    pub fn taken_over_at(offset: u64) -> Self {
        Self::default().passing(offset, offset, NotHandled::Unknown)
    }

    pub fn sought_to(self, offset: u64) -> Self {
        self.passing(offset, offset, NotHandled::Skipped)
    }

    /// After a commit by hand, in a log that begins at `earliest`.
    pub fn read_on_to(self, offset: u64, earliest: u64) -> Self {
        self.passing(offset, earliest, NotHandled::Evicted)
    }

    /// The place at `offset`, with the records from here up to `unread_to` not handled.
    fn passing(mut self, offset: u64, unread_to: u64, why: NotHandled) -> Self {
        self.unhandled.note(self.offset..unread_to, Fate::Known(why));
        self.unhandled.forget(offset..u64::MAX);
        Self { offset, untold: Gap::default(), unhandled: self.unhandled }
    }
}

impl From<u64> for Place {
    fn from(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }
}
