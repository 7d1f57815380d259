//! Which of a producer's callers must hear that enqueued records were lost.
//!
//! A flush covers all that was enqueued before it, by anyone. So a loss fails every flush until one
//! has reported it and the producer is given a record again, which is how a caller says that it
//! has dealt with the loss. Others who share the producer may do that first, so each caller whose
//! own record was lost has a note of its own, under the same rule. Only that caller can send the
//! record again, so the loss counts as untold until it has heard.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::actor::{Caller, Counters, Untold};
use crate::model::Name;
use crate::model::error::{Error, Trouble};

/// A caller that has ended leaves its notes behind, so only this many of the latest are kept.
const MOST_NOTES: usize = 100_000;

/// A caller, on one clone of the producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Sender {
    pub clone: u64,
    pub caller: Caller,
}

/// Whom a note is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Addressee {
    Sender(Sender),
    /// The sender's caller, which may flush on another clone.
    Caller(Caller),
    Anyone,
}

struct Note {
    /// Counts the producer's losses, from 1.
    number: u64,
    error: Arc<Error>,
    told: Told,
    /// Only for a sender.
    untold: Option<Untold>,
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
    notes: HashMap<Addressee, Note>,
    /// The notes by age, among others that are gone.
    oldest_first: VecDeque<(u64, Addressee)>,
    latest: Option<(u64, Arc<Error>)>,
}

impl Sender {
    /// The notes that concern it, its own first.
    fn addressees(self) -> [Addressee; 3] {
        [Addressee::Sender(self), Addressee::Caller(self.caller), Addressee::Anyone]
    }
}

impl Note {
    fn tell(&mut self, how: Told) -> Arc<Error> {
        self.told = how;
        self.untold.take().into_iter().for_each(Untold::told);
        self.error.clone()
    }
}

impl Losses {
    pub fn new(topic: Name, counters: Arc<Counters>) -> Self {
        Self { topic, counters, notes: HashMap::new(), oldest_first: VecDeque::new(), latest: None }
    }

    /// How many there have been.
    pub fn count(&self) -> u64 {
        self.latest.as_ref().map_or(0, |(number, _)| *number)
    }

    /// With no sender, the records were those of `send`, which tells its caller itself.
    pub fn note(&mut self, error: &Error, senders: impl IntoIterator<Item = Sender>) {
        let (number, error) = (self.count() + 1, Arc::new(error.clone()));
        for addressee in senders.into_iter().flat_map(Sender::addressees) {
            let is_sender = matches!(addressee, Addressee::Sender(_));
            let untold =
                is_sender.then(|| Untold::note(&self.counters, &self.topic, error.clone()));
            let note = Note { number, error: error.clone(), told: Told::Not, untold };
            // The new note stands for the one before it too.
            let earlier = self.notes.insert(addressee, note).and_then(|earlier| earlier.untold);
            earlier.into_iter().for_each(Untold::told);
            self.oldest_first.push_back((number, addressee));
            self.forget_beyond_limit();
            self.latest = Some((number, error.clone()));
        }
    }

    /// Whether an enqueue has nothing to report or to clear.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    /// Fails once for each loss, so that no later record overtakes the lost ones unnoticed.
    #[cold]
    pub fn check_enqueue(&mut self, sender: Sender) -> Result<(), Error> {
        let [own, callers, anyones] = sender.addressees().map(|addressee| {
            let note = self.notes.get_mut(&addressee).filter(|note| note.told == Told::Not)?;
            Some(note.tell(Told::ByEnqueue))
        });
        report(own, callers.or(anyones))
    }

    /// The sender has queued a record, so it has dealt with what a flush told it.
    #[cold]
    pub fn go_on(&mut self, sender: Sender) {
        for addressee in sender.addressees() {
            if self.notes.get(&addressee).is_some_and(|note| note.told == Told::ByFlush) {
                self.notes.remove(&addressee);
            }
        }
    }

    /// `count_before` is the count of losses when the flush began.
    pub fn check_flush(&mut self, sender: Sender, count_before: u64) -> Result<(), Error> {
        let [own, callers, anyones] = sender.addressees().map(|addressee| {
            let note = self.notes.get_mut(&addressee)?;
            // A record that was refused is not sent again, and a handler that enqueues nothing
            // would wait for ever for someone who does.
            let is_told_once = note.error.trouble() == Trouble::Record
                || (addressee == Addressee::Anyone && sender.caller.is_handler_call());
            (note.told != Told::ByFlush || !is_told_once).then(|| note.tell(Told::ByFlush))
        });
        let meanwhile = self.latest.clone().filter(|(number, _)| *number > count_before);
        report(own, callers.or(anyones).or(meanwhile.map(|(_, error)| error)))
    }

    fn forget_beyond_limit(&mut self) {
        if self.oldest_first.len() > MOST_NOTES
            && let Some((number, addressee)) = self.oldest_first.pop_front()
            && addressee != Addressee::Anyone
            && self.notes.get(&addressee).is_some_and(|note| note.number == number)
        {
            self.notes.remove(&addressee);
        }
    }
}

fn report(own: Option<Arc<Error>>, others: Option<Arc<Error>>) -> Result<(), Error> {
    match (own, others) {
        (None, None) => Ok(()),
        // As it is, it would count against the record that this caller is handling.
        (None, Some(others)) if others.trouble() == Trouble::Record => {
            let reason = format!("another caller's record was not stored: {others}");
            Err(Error::Unavailable { reason })
        }
        (Some(error), _) | (None, Some(error)) => Err(Error::clone(&error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOST: Result<(), Error> = Err(Error::Timeout);

    fn sender(number: u64) -> Sender {
        let _call = Caller::enter_call(number);
        Sender { clone: 0, caller: Caller::current() }
    }

    #[test]
    fn a_loss_is_its_senders_to_hear_although_another_has_dealt_with_it() {
        let (counters, [a, b, c]) = (Arc::<Counters>::default(), [1, 2, 3].map(sender));
        let mut losses = Losses::new("t".into(), counters.clone());
        losses.note(&Error::Timeout, [a, b]);
        assert_eq!([losses.check_flush(a, 1), losses.check_flush(a, 1)], [LOST, LOST]);
        losses.go_on(a);
        assert_eq!([losses.check_flush(a, 1), losses.check_flush(c, 1)], [Ok(()), Ok(())]);
        assert_eq!(losses.check_flush(c, 0), LOST);
        assert!(counters.untold_losses.check().is_err());

        assert_eq!([losses.check_enqueue(b), losses.check_enqueue(b)], [LOST, Ok(())]);
        losses.go_on(b);
        assert_eq!(losses.check_flush(b, 1), LOST);
        losses.go_on(b);
        assert!(losses.is_empty() && counters.untold_losses.check().is_ok());
    }

    #[test]
    fn the_notes_of_callers_that_never_return_are_bounded() {
        let mut losses = Losses::new("t".into(), Arc::default());
        losses.note(&Error::Timeout, (0..MOST_NOTES as u64).map(sender));
        assert!(losses.notes.len() <= MOST_NOTES && losses.oldest_first.len() == MOST_NOTES);
    }
}
