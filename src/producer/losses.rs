//! Which of a producer's callers must hear that enqueued records were lost.
//!
//! A flush covers all that was enqueued before it, by anyone. So a loss fails every flush until one
//! has reported it and the producer is given a record again, which is how a caller says that it
//! has dealt with the loss. Others who share the producer may do that first, so each caller whose
//! own record was lost has a note of its own, under the same rule.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::actor::{Caller, Counters, Untold};
use crate::model::Name;
use crate::model::error::{Error, Trouble};

/// A caller that has ended leaves its note behind, so only this many of the latest are kept.
const MOST_NOTES: usize = 100_000;

/// A caller, on one clone of the producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Sender {
    pub clone: u64,
    pub caller: Caller,
}

struct Note {
    /// Counts the producer's losses, from 1.
    number: u64,
    error: Arc<Error>,
    told: Told,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Told {
    Not,
    ByEnqueue,
    ByFlush,
}

pub(super) struct Losses {
    topic: Name,
    counters: Arc<Counters>,
    /// The latest loss, until it is dealt with.
    open: Option<Note>,
    by_sender: HashMap<Sender, Note>,
    /// The notes of `by_sender` by age, among others that are gone.
    oldest_first: VecDeque<(u64, Sender)>,
    latest: Option<(u64, Arc<Error>)>,
    untold: Option<Untold>,
}

impl Losses {
    pub fn new(topic: Name, counters: Arc<Counters>) -> Self {
        Self {
            topic,
            counters,
            open: None,
            by_sender: HashMap::new(),
            oldest_first: VecDeque::new(),
            latest: None,
            untold: None,
        }
    }

    /// How many there have been.
    pub fn count(&self) -> u64 {
        self.latest.as_ref().map_or(0, |(number, _)| *number)
    }

    /// With no sender, the records were those of `send`, which tells its caller itself.
    pub fn note(&mut self, error: &Error, senders: impl IntoIterator<Item = Sender>) {
        let mut senders = senders.into_iter().peekable();
        if senders.peek().is_none() {
            return;
        }
        let (number, shared) = (self.count() + 1, Arc::new(error.clone()));
        let note = || Note { number, error: shared.clone(), told: Told::Not };
        for sender in senders {
            self.by_sender.insert(sender, note());
            self.oldest_first.push_back((number, sender));
            self.forget_beyond_limit();
        }
        self.open = Some(note());
        self.latest = Some((number, shared));
        self.tell_somebody();
        self.untold = Some(Untold::note(&self.counters, &self.topic, error));
    }

    /// Whether an enqueue has nothing to report or to clear.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.open.is_none() && self.by_sender.is_empty()
    }

    /// Fails once for each loss, so that no later record overtakes the lost ones unnoticed.
    #[cold]
    pub fn check_enqueue(&mut self, sender: Sender) -> Result<(), Error> {
        let tell = |note: Option<&mut Note>| {
            let note = note.filter(|note| note.told == Told::Not)?;
            note.told = Told::ByEnqueue;
            Some(note.error.clone())
        };
        let (own, anyones) = (tell(self.by_sender.get_mut(&sender)), tell(self.open.as_mut()));
        self.report(own, anyones)
    }

    /// The sender has queued a record, so it has dealt with what a flush told it.
    #[cold]
    pub fn go_on(&mut self, sender: Sender) {
        self.open.take_if(|note| note.told == Told::ByFlush);
        if self.by_sender.get(&sender).is_some_and(|note| note.told == Told::ByFlush) {
            self.by_sender.remove(&sender);
        }
    }

    /// `count_before` is the count of losses when the flush began.
    pub fn check_flush(&mut self, sender: Sender, count_before: u64) -> Result<(), Error> {
        let tell = |note: &mut Note| {
            note.told = Told::ByFlush;
            note.error.clone()
        };
        let own = self.by_sender.get_mut(&sender).map(tell);
        let meanwhile = self.latest.clone().filter(|(number, _)| *number > count_before);
        let anyones = self.open.as_mut().map(tell).or(meanwhile.map(|(_, error)| error));
        self.report(own, anyones)
    }

    fn report(
        &mut self,
        own: Option<Arc<Error>>,
        anyones: Option<Arc<Error>>,
    ) -> Result<(), Error> {
        let error = match (own, anyones) {
            (None, None) => return Ok(()),
            (Some(own), _) => Error::clone(&own),
            // As it is, it would count against the record that this caller is handling.
            (None, Some(others)) if others.trouble() == Trouble::Record => {
                let reason = format!("another caller's record was not stored: {others}");
                Error::Unavailable { reason }
            }
            (None, Some(others)) => Error::clone(&others),
        };
        self.tell_somebody();
        Err(error)
    }

    fn tell_somebody(&mut self) {
        self.untold.take().into_iter().for_each(Untold::told);
    }

    fn forget_beyond_limit(&mut self) {
        if self.oldest_first.len() > MOST_NOTES
            && let Some((number, sender)) = self.oldest_first.pop_front()
            && self.by_sender.get(&sender).is_some_and(|note| note.number == number)
        {
            self.by_sender.remove(&sender);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sender(clone: u64) -> Sender {
        Sender { clone, caller: Caller::current() }
    }

    #[test]
    fn a_loss_fails_its_senders_flush_although_another_has_dealt_with_it() {
        let (mut losses, [a, b, c]) =
            (Losses::new("t".into(), Arc::default()), [1, 2, 3].map(sender));
        losses.note(&Error::Timeout, [a, b]);
        assert_eq!(
            [losses.check_flush(a, 1), losses.check_flush(c, 1)],
            [const { Err(Error::Timeout) }; 2]
        );
        losses.go_on(a);
        assert_eq!([losses.check_flush(a, 1), losses.check_flush(c, 1)], [Ok(()), Ok(())]);
        assert_eq!(losses.check_flush(c, 0), Err(Error::Timeout));

        assert_eq!(
            [losses.check_enqueue(b), losses.check_enqueue(b)],
            [Err(Error::Timeout), Ok(())]
        );
        losses.go_on(b);
        assert_eq!(losses.check_flush(b, 1), Err(Error::Timeout));
        losses.go_on(b);
        assert!(losses.is_empty());
    }

    #[test]
    fn the_notes_of_callers_that_never_return_are_bounded() {
        let mut losses = Losses::new("t".into(), Arc::default());
        losses.note(&Error::Timeout, (0..MOST_NOTES as u64 + 10).map(sender));
        assert_eq!((losses.by_sender.len(), losses.oldest_first.len()), (MOST_NOTES, MOST_NOTES));
    }
}
