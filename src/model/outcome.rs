//! What became of the records below a commit that its group did not handle.
//!
//! Each commit carries this, so a caller in any process learns it from the commit alone. A commit
//! has little room, so the oldest stretches are joined, and then say less.

use std::ops::Range;
use std::sync::Arc;

use super::partitioner::murmur2;

const MOST_STRETCHES: usize = 64;

/// Why a group has passed a record without handling it. See [`Error::NotHandled`](crate::Error::NotHandled).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotHandled {
    /// The group gave up on it, and no redrive has handled it since.
    DeadLetter,
    /// A different request had used its idempotency key. It is among the dead letters.
    KeyReused,
    /// It expired, or was evicted or compacted away, before the group came to it.
    Evicted,
    /// The group began after it, or a [`Seek`](crate::Seek) passed it.
    Skipped,
    /// It may have been handled, but nothing tells any more: too many have gone unhandled since, or
    /// another program has moved the group.
    Unknown,
}

/// What is known of a stretch of offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Known(NotHandled),
    /// Repeats of the record at this offset, which was not handled.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    RepeatOf(u64),
    /// Some are dead letters, and the rest were handled.
    SomeLetters,
}

impl Fate {
    pub const EVICTED: Self = Self::Known(NotHandled::Evicted);

    pub fn is_of_letters(self) -> bool {
        use NotHandled::{DeadLetter, KeyReused};
        matches!(self, Self::Known(DeadLetter | KeyReused) | Self::SomeLetters)
    }
}

/// Stands for one of a group's dead-letter topics. The default is that of its default topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LetterTag(pub u32);

impl LetterTag {
    pub fn of_chosen(topic: &str) -> Self {
        Self(murmur2(topic.as_bytes()).max(1))
    }
}

/// The topic that has the letters of all the records from an offset on. Earlier ones may be in others, since
/// members may differ in their dead-letter topic, and a group may change it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LettersIn {
    pub topic: LetterTag,
    pub from: u64,
}

/// A record that may not have been handled. For a repeat, it is the first of its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Doubt {
    pub offset: u64,
    /// `None` if only the dead letters can tell.
    pub why: Option<NotHandled>,
    /// Where its letter is, if it has one. `None` if that is not known.
    pub letter_topic: Option<LetterTag>,
}

type Stretch = (Range<u64>, Fate);

/// One partition's stretches, in order. Most groups have none, and then this holds no memory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Unhandled {
    stretches: Option<Arc<Vec<Stretch>>>,
    pub letters: LettersIn,
}

impl Unhandled {
    pub fn stretches(&self) -> &[Stretch] {
        self.stretches.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn fate_of(&self, offset: u64) -> Option<Fate> {
        let stretches = self.stretches();
        let (offsets, fate) = stretches.get(stretches.partition_point(|it| it.0.end <= offset))?;
        offsets.contains(&offset).then_some(*fate)
    }

    /// `None` if the record was handled.
    pub fn doubt_about(&self, mut offset: u64) -> Option<Doubt> {
        if let Some(Fate::RepeatOf(first)) = self.fate_of(offset) {
            offset = first;
        }
        let why = match self.fate_of(offset)? {
            Fate::Known(why) => Some(why),
            Fate::RepeatOf(_) => Some(NotHandled::Unknown),
            Fate::SomeLetters => None,
        };
        let letter_topic = (offset >= self.letters.from).then_some(self.letters.topic);
        Some(Doubt { offset, why, letter_topic })
    }

    /// The letters that are noted from now on are in `topic`.
    pub fn send_letters_to(&mut self, topic: LetterTag) {
        if topic != self.letters.topic {
            let last = self.stretches().iter().rfind(|(_, fate)| fate.is_of_letters());
            self.letters = LettersIn { topic, from: last.map_or(0, |(offsets, _)| offsets.end) };
        }
    }

    pub fn note(&mut self, offsets: Range<u64>, fate: Fate) {
        self.replace(offsets, Some(fate));
    }

    pub fn forget(&mut self, offsets: Range<u64>) {
        if offsets.end >= self.letters.from {
            self.letters.from = self.letters.from.min(offsets.start);
        }
        self.replace(offsets, None);
    }

    fn replace(&mut self, offsets: Range<u64>, fate: Option<Fate>) {
        let first = self.stretches().partition_point(|it| it.0.end <= offsets.start);
        let end = self.stretches().partition_point(|it| it.0.start < offsets.end);
        if offsets.is_empty() || (fate.is_none() && first == end) {
            return;
        }
        let all = Arc::make_mut(self.stretches.get_or_insert_default());
        let before = all[first..end].first().map(|(old, fate)| (old.start..offsets.start, *fate));
        let after = all[first..end].last().map(|(old, fate)| (offsets.end..old.end, *fate));
        let parts = [before, fate.map(|fate| (offsets, fate)), after];
        all.splice(first..end, parts.into_iter().flatten().filter(|it| !it.0.is_empty()));
        all.dedup_by(|later, earlier| {
            let is_one = earlier.0.end == later.0.start && earlier.1 == later.1;
            if is_one {
                earlier.0.end = later.0.end;
            }
            is_one
        });
        while all.len() > MOST_STRETCHES {
            join_two(all);
        }
        self.stretches.take_if(|all| all.is_empty());
    }
}

/// Dead letters go first, since their topic still tells of each.
fn join_two(all: &mut Vec<Stretch>) {
    let older_half = &all[..MOST_STRETCHES / 2];
    let letters = older_half.windows(2).position(|two| two.iter().all(|it| it.1.is_of_letters()));
    let (at, fate) = match letters {
        Some(at) => (at, Fate::SomeLetters),
        None => (0, Fate::Known(NotHandled::Unknown)),
    };
    let (later, _) = all.remove(at + 1);
    all[at] = (all[at].0.start..later.end, fate);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn it_never_calls_an_unhandled_record_handled_nor_gives_a_wrong_reason(
            changes in prop::collection::vec((0..600u64, 1..4u64, 0..8usize), 1..300),
        ) {
            use NotHandled::{DeadLetter, Evicted, Unknown};
            let (mut unhandled, mut model) = (Unhandled::default(), [None; 604]);
            for &(start, count, kind) in &changes {
                let why = *[None, Some(Evicted)].get(kind).unwrap_or(&Some(DeadLetter));
                unhandled.replace(start..start + count, why.map(Fate::Known));
                model[start as usize..][..count as usize].fill(why);
            }
            prop_assert!(unhandled.stretches().len() <= MOST_STRETCHES);
            for (offset, truth) in (0..).zip(model) {
                match unhandled.doubt_about(offset).map(|doubt| doubt.why) {
                    Some(Some(Unknown)) => prop_assert!(changes.len() > MOST_STRETCHES / 2),
                    Some(None) => prop_assert_ne!(truth, Some(Evicted)),
                    told => prop_assert_eq!(told.flatten(), truth),
                }
            }
        }
    }

    #[test]
    fn a_repeat_shares_the_outcome_that_its_first_has_now() {
        let mut unhandled = Unhandled::default();
        unhandled.note(2..3, Fate::Known(NotHandled::DeadLetter));
        unhandled.note(7..9, Fate::RepeatOf(2));
        let (why, letter_topic) = (Some(NotHandled::DeadLetter), Some(LetterTag::default()));
        let first = Doubt { offset: 2, why, letter_topic };
        assert_eq!(unhandled.doubt_about(8), Some(first));
        unhandled.forget(2..3);
        assert_eq!(unhandled.doubt_about(8), None);
    }
}
