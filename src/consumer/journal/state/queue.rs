//! The timers of all a partition's keys for which no job is under way yet, in the order of their times.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::store::Bytes;
use crate::model::time::Millis;

/// A timer's place in the queue. It is small, so that a search reads little memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub due: Millis,
    pub serial: u64,
}

pub(super) struct TimerQueue {
    keys: BTreeMap<Ticket, Bytes>,
    next_serial: u64,
    /// A time, and how many are due by then. So no count goes through a timer twice.
    counted: Cell<(Millis, usize)>,
}

impl TimerQueue {
    pub fn new() -> Self {
        Self { keys: BTreeMap::new(), next_serial: 0, counted: Cell::new((Millis::MIN, 0)) }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Each timer's time and key.
    pub fn iter(&self) -> impl Iterator<Item = (Millis, &[u8])> {
        self.keys.iter().map(|(ticket, key)| (ticket.due, &key[..]))
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.keys.first_key_value().map(|(ticket, _)| ticket.due)
    }

    pub fn add(&mut self, due: Millis, key: &[u8]) -> Ticket {
        let ticket = Ticket { due, serial: self.next_serial };
        self.next_serial += 1;
        self.keys.insert(ticket, Bytes::from_slice(key));
        self.recount(due, 1);
        ticket
    }

    /// It may have been taken already.
    pub fn remove(&mut self, ticket: Ticket) {
        if self.keys.remove(&ticket).is_some() {
            self.recount(ticket.due, -1);
        }
    }

    /// Takes the first off, if it is due by `time`, and gives its time and key.
    pub fn take_due(&mut self, time: Millis) -> Option<(Millis, Bytes)> {
        let first = self.keys.first_entry().filter(|first| first.key().due <= time)?;
        let (Ticket { due, .. }, key) = first.remove_entry();
        self.recount(due, -1);
        Some((due, key))
    }

    pub fn count_due(&self, time: Millis) -> usize {
        let (counted_to, mut count) = self.counted.get();
        if time > counted_to {
            let later = self.keys.range(Ticket { due: counted_to + 1, serial: 0 }..);
            count += later.take_while(|(ticket, _)| ticket.due <= time).count();
            self.counted.set((time, count));
        }
        count
    }

    fn recount(&self, due: Millis, change: isize) {
        let (counted_to, count) = self.counted.get();
        if due <= counted_to {
            self.counted.set((counted_to, count.wrapping_add_signed(change)));
        }
    }
}
