//! One partition's keys, each with its state and its timers, as the steps so far have left them.
//!
//! State is held as it is stored. So its size is known, a call that fails has touched only its own
//! copy, and a handler sees in memory what it would see after a restore.

use smallvec::SmallVec;

use super::queue::{Ticket, TimerQueue};
use super::timers::{HeldTimer, KeyTimers};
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

/// Its places in the queue and among its key's timers, with the room that those keep free.
pub(crate) fn memory_of_timer(key_bytes: usize, name_bytes: usize) -> usize {
    2 * size_of::<(Ticket, Bytes)>() + size_of::<HeldTimer>() * 3 / 2 + key_bytes + name_bytes
}

#[derive(Default)]
struct Entry {
    key: Bytes,
    value: Option<Bytes>,
    timers: KeyTimers,
}

impl Entry {
    fn is_unused(&self) -> bool {
        self.value.is_none() && self.timers.is_empty()
    }

    /// What it is counted with besides its value and timers.
    fn own_size(&self) -> usize {
        if self.is_unused() { 0 } else { memory_of_key(self.key.len()) }
    }
}

impl Hashed for Entry {
    fn hash(&self) -> u32 {
        Key::new(&self.key).hash
    }
}

pub(in crate::consumer) struct Store {
    entries: HashedList<Entry>,
    queue: TimerQueue,
    values: usize,
    timers: usize,
    share: Share,
}

impl Store {
    pub fn new(share: Share) -> Self {
        Self { entries: HashedList::new(), queue: TimerQueue::new(), values: 0, timers: 0, share }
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

    pub(super) fn prefetch_timers(&self, hash: u32, count: usize) {
        if self.timers > 0
            && let Some(place) = self.entries.find(hash, |_| true)
        {
            self.entries.items()[place].timers.prefetch(count);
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
        let ticket = due.map(|due| self.queue.add(due, key.bytes));
        let before = self.change(key, |Entry { timers, .. }| {
            let before = timers.remove(name);
            if let Some(ticket) = ticket {
                timers.insert(name.clone(), ticket);
            }
            before
        });
        let (added, removed) = (usize::from(due.is_some()), usize::from(before.is_some()));
        let size = memory_of_timer(key.bytes.len(), name.len());
        self.timers = self.timers + added - removed;
        self.resize(added * size, removed * size);
        let before = before?;
        self.queue.remove(before);
        Some(before.due)
    }

    /// How many timers are due by `time` and have not fired. Those that have left the queue all are.
    pub fn count_due(&self, time: Millis) -> usize {
        self.queue.count_due(time) + self.timers - self.queue.len()
    }

    /// The time and key of each timer that has no job yet, in order.
    pub fn queued(&self) -> impl Iterator<Item = (Millis, &[u8])> {
        self.queue.iter()
    }

    /// When the first timer is due that has no job yet.
    pub fn next_due(&self) -> Option<Millis> {
        self.queue.next_due()
    }

    /// Takes that timer off the queue, if it is due by `time`, and gives its time and key.
    pub fn take_due(&mut self, time: Millis) -> Option<(Millis, Bytes)> {
        self.queue.take_due(time)
    }

    fn place_of(&self, key: Key<'_>) -> Option<usize> {
        self.entries.find(key.hash, |entry| *entry.key == *key.bytes)
    }

    /// A key has an entry only while it has a value or a timer.
    fn change<R>(&mut self, key: Key<'_>, change: impl FnOnce(&mut Entry) -> R) -> R {
        let new = || Entry { key: Bytes::from_slice(key.bytes), ..Entry::default() };
        let place = self.entries.find_or_add(key.hash, |entry| *entry.key == *key.bytes, new);
        let entry = self.entries.item_mut(place);
        let size_before = entry.own_size();
        let result = change(entry);
        let size = entry.own_size();
        if entry.is_unused() {
            self.entries.remove(place);
        }
        self.resize(size, size_before);
        result
    }

    fn resize(&mut self, added: usize, removed: usize) {
        self.share.resize(self.bytes() + added - removed);
    }
}
