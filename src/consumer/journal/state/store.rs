//! One partition's keys, each with its state and its timers, as the steps so far have left them.
//!
//! State is held as it is stored. So its size is known, a call that fails has touched only its own
//! copy, and a handler sees in memory what it would see after a restore.

use std::cell::Cell;
use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::timers::{HeldTimer, KeyTimers, Timer};
use crate::consumer::journal::room::Share;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::fingerprint::Fingerprint;
use crate::model::hashed_list::{Hashed, HashedList, MOST_ITEMS};
use crate::model::limits::within_size;
use crate::model::report::StateInfo;
use crate::model::state::{checksum_of_timer, checksum_of_value};
use crate::model::time::Millis;

/// Make one with `from_slice`, since `into` copies byte by byte.
pub(in crate::consumer) type Bytes = SmallVec<[u8; 16]>;

/// A key with its hash, so that several look-ups need only one.
#[derive(Clone, Copy)]
pub(in crate::consumer) struct Key<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) hash: u32,
}

impl<'a> Key<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: Fingerprint::of(bytes).short() }
    }
}

/// What a key takes besides its value, with the room that its table keeps free.
pub(crate) fn memory_of_key(key_bytes: usize) -> usize {
    2 * size_of::<Entry>() + key_bytes
}

pub(crate) fn memory_of_timer(key_bytes: usize, name_bytes: usize) -> usize {
    2 * size_of::<(Timer, Bytes)>() + size_of::<HeldTimer>() + key_bytes + name_bytes
}

#[derive(Default)]
struct Entry {
    key: Bytes,
    value: Option<Bytes>,
    timers: KeyTimers,
}

impl Hashed for Entry {
    fn hash(&self) -> u32 {
        Key::new(&self.key).hash
    }
}

pub(in crate::consumer) struct Store {
    entries: HashedList<Entry>,
    /// The timers for which no job is under way yet.
    queue: BTreeSet<(Timer, Bytes)>,
    /// A time, and how many in the queue are due by then. So no count goes through a timer twice.
    counted: Cell<(Millis, usize)>,
    values: usize,
    timers: usize,
    share: Share,
}

impl Store {
    pub fn new(share: Share) -> Self {
        let counted = Cell::new((Millis::MIN, 0));
        Self {
            entries: HashedList::new(),
            queue: BTreeSet::new(),
            counted,
            values: 0,
            timers: 0,
            share,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.items().is_empty()
    }

    pub fn describe(&self) -> StateInfo {
        StateInfo {
            keys: self.values as u64,
            timers: self.timers as u64,
            overdue_timers: 0,
            next_timer: None,
            bytes: self.bytes(),
            restore: None,
            moved_at: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.share.bytes()
    }

    /// It goes through all keys.
    pub fn checksum(&self) -> u32 {
        let of_entry = |Entry { key, value, timers }: &Entry| {
            let timers = timers.iter().map(|(due, name)| checksum_of_timer(key, name, Some(*due)));
            timers.fold(checksum_of_value(key, value.as_deref()), u32::wrapping_add)
        };
        self.entries.items().iter().map(of_entry).fold(0, u32::wrapping_add)
    }

    pub fn value_of(&self, key: Key<'_>) -> Option<&[u8]> {
        self.entries.items()[self.place_of(key)?].value.as_deref()
    }

    pub(super) fn timers_of(&self, key: Key<'_>) -> Option<&KeyTimers> {
        if self.timers == 0 {
            return None;
        }
        Some(&self.entries.items()[self.place_of(key)?].timers)
    }

    pub(super) fn prefetch_slot(&self, hash: u32) {
        self.entries.prefetch_slot(hash);
    }

    pub(super) fn prefetch_entry(&self, hash: u32) {
        self.entries.prefetch_item(hash);
    }

    pub(super) fn prefetch_timers(&self, hash: u32) {
        if self.timers > 0
            && let Some(place) = self.entries.find(hash, |_| true)
        {
            self.entries.items()[place].timers.prefetch_first();
        }
    }

    /// Fails if the broker's stores take more than they may.
    pub fn check_room(&self) -> Result<(), Error> {
        within_size("the number of a partition's keys", self.entries.items().len(), MOST_ITEMS)?;
        let Some(limit) = self.share.exceeded_limit() else { return Ok(()) };
        let reason = format!(
            "the state and timers of this process's partitions take more than {limit} bytes; raise \
             the broker's limit state_memory, or run more processes"
        );
        Err(Error::invalid("limit", reason))
    }

    /// Gives the value that the key had.
    pub fn set_value(&mut self, key: Key<'_>, value: Option<Bytes>) -> Option<Bytes> {
        let size = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        let (added, is_set) = (size(&value), value.is_some());
        let before = self.change(key, |entry| std::mem::replace(&mut entry.value, value));
        self.values = self.values + usize::from(is_set) - usize::from(before.is_some());
        self.resize(added, size(&before));
        before
    }

    /// Gives when the key's timer of this name was due.
    pub fn set_timer(&mut self, key: Key<'_>, name: &Name, due: Option<Millis>) -> Option<Millis> {
        let timer = due.map(|due| (due, name.clone()));
        let before = self.change(key, |Entry { timers, .. }| {
            let before = timers.remove(name);
            if let Some(timer) = timer.clone() {
                timers.insert(timer);
            }
            before
        });
        let (added, removed) = (usize::from(timer.is_some()), usize::from(before.is_some()));
        let size = memory_of_timer(key.bytes.len(), name.len());
        self.timers = self.timers + added - removed;
        self.resize(added * size, removed * size);
        let was_due = before.as_ref().map(|timer| timer.0);
        if let Some(before @ (due, _)) = before
            && self.queue.remove(&(before, Bytes::from_slice(key.bytes)))
        {
            self.recount(due, -1);
        }
        if let Some(timer @ (due, _)) = timer {
            self.queue.insert((timer, Bytes::from_slice(key.bytes)));
            self.recount(due, 1);
        }
        was_due
    }

    /// How many timers are due by `time` and have not fired. Those that have left the queue all are.
    pub fn count_due(&self, time: Millis) -> usize {
        let (counted_to, mut count) = self.counted.get();
        if time > counted_to {
            let later = self.queue.range(((counted_to + 1, Name::default()), Bytes::new())..);
            count += later.take_while(|((due, _), _)| *due <= time).count();
            self.counted.set((time, count));
        }
        count + self.timers - self.queue.len()
    }

    fn recount(&self, due: Millis, change: isize) {
        let (counted_to, count) = self.counted.get();
        if due <= counted_to {
            self.counted.set((counted_to, count.wrapping_add_signed(change)));
        }
    }

    /// The timers that have no job yet, in order, each with its key.
    pub fn queued(&self) -> impl Iterator<Item = &(Timer, Bytes)> {
        self.queue.iter()
    }

    /// When the first timer is due that has no job yet.
    pub fn next_due(&self) -> Option<Millis> {
        self.queue.first().map(|((due, _), _)| *due)
    }

    /// Takes that timer off the queue, if it is due by `time`, and gives its time and key.
    pub fn take_due(&mut self, time: Millis) -> Option<(Millis, Bytes)> {
        self.next_due().filter(|&due| due <= time)?;
        let ((due, _), key) = self.queue.pop_first()?;
        self.recount(due, -1);
        Some((due, key))
    }

    fn place_of(&self, key: Key<'_>) -> Option<usize> {
        self.entries.find(key.hash, |entry| *entry.key == *key.bytes)
    }

    fn change<R>(&mut self, key: Key<'_>, change: impl FnOnce(&mut Entry) -> R) -> R {
        let place = self.place_of(key).unwrap_or_else(|| self.add_entry(key));
        let entry = self.entries.item_mut(place);
        let result = change(entry);
        if entry.value.is_none() && entry.timers.is_empty() {
            self.entries.remove(place);
            self.resize(0, memory_of_key(key.bytes.len()));
        }
        result
    }

    /// Gives its place.
    fn add_entry(&mut self, Key { bytes, hash }: Key<'_>) -> usize {
        self.entries.push(hash, Entry { key: Bytes::from_slice(bytes), ..Entry::default() });
        self.resize(memory_of_key(bytes.len()), 0);
        self.entries.items().len() - 1
    }

    fn resize(&mut self, added: usize, removed: usize) {
        self.share.resize(self.bytes() + added - removed);
    }
}
