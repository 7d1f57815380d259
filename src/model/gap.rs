//! Offsets that a group missed, and the place in a log that remembers them.

use std::ops::Range;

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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// The next offset to read.
    pub offset: u64,
    /// A gap below it that no delivery has told yet, so that whoever goes on from here tells it.
    pub untold: Gap,
}

impl From<u64> for Place {
    fn from(offset: u64) -> Self {
        Self { offset, untold: Gap::default() }
    }
}
