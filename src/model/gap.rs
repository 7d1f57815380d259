//! Offsets that a group missed, and the place in a log that remembers them.

use std::ops::Range;

use super::Name;
use super::error::Error;
use super::outcome::{Fate, NotHandled, Unhandled};
#[cfg(feature = "web")]
use super::report::CursorInfo;
use super::state::StateStamp;
use super::time::Millis;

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
    /// Set if the group has keyed state, which holds the effect of all below the offset.
    pub state: Option<StateStamp>,
    /// When the first timer of that state is due, so that any process can tell that it is overdue.
    pub next_timer: Option<Millis>,
    /// On Kafka, the topic that the group's members subscribe to, if they read this one beside it.
    pub first_input: Option<Name>,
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

    /// Refuses to move a stateful group back, which would apply records to its state twice.
    pub fn check_move(&self, offset: u64, topic: &str, group: &str) -> Result<(), Error> {
        if self.state.is_none() || offset >= self.offset {
            return Ok(());
        }
        Err(Error::StatefulRewind { topic: topic.into(), group: group.into() })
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
        Self { offset, untold: Gap::default(), ..self }
    }
}

impl From<u64> for Place {
    fn from(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }
}

#[cfg(feature = "web")]
impl CursorInfo {
    /// How many offsets the group has worked through since `earlier`. Those that a seek passed, or
    /// that were evicted unread, are no work.
    pub(crate) fn work_since(&self, earlier: &Self) -> u64 {
        let (start, end) = (earlier.next_held(), self.committed);
        let unread = self.place.unhandled.stretches().iter().filter(|(_, fate)| {
            matches!(fate, Fate::Known(NotHandled::Skipped | NotHandled::Evicted))
        });
        let unread = unread.map(|(it, _)| it.end.min(end).saturating_sub(it.start.max(start)));
        end.saturating_sub(start).saturating_sub(unread.sum())
    }
}

#[cfg(all(test, feature = "web"))]
mod tests {
    use super::*;
    use crate::model::position::Bounds;

    #[test]
    fn only_records_that_were_read_count_as_work() {
        let cursor = |place: Place| {
            let cursor = CursorInfo::new(0, Some(place.offset), Bounds { earliest: 0, end: 900 });
            CursorInfo { place, ..cursor }
        };
        let before = Place::starting_at(10).read_on_to(20, 0);
        let work = |place| cursor(place).work_since(&cursor(before.clone()));
        assert_eq!(work(before.clone().read_on_to(25, 0)), 5);
        assert_eq!(work(before.clone().sought_to(500)), 0);
        assert_eq!(work(before.clone().sought_to(0)), 0);
        assert_eq!(work(before.clone().read_on_to(22, 0).sought_to(500).read_on_to(503, 0)), 5);
        assert_eq!(work(before.clone().read_on_to(104, 100)), 4);
    }
}
