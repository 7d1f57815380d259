//! One partition's keys, each with its state and its timers, as the steps so far have left them.
//!
//! State is held as it is stored. So its size is known, a call that fails has touched only its own
//! copy, and a handler sees in memory what it would see after a restore.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

use smallvec::SmallVec;

use crate::consumer::journal::room::Share;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::StateInfo;
use crate::model::state::{checksum_of_timer, checksum_of_value};
use crate::model::time::Millis;

/// Make one with `from_slice`, since `into` copies byte by byte.
pub(in crate::consumer) type Bytes = SmallVec<[u8; 16]>;

/// Timers fire in this order.
pub(in crate::consumer) type Timer = (Millis, Name);

/// What a key takes besides its value, with the room that its table keeps free.
pub(crate) fn memory_of_key(key_bytes: usize) -> usize {
    2 * size_of::<(Bytes, Entry)>() + key_bytes
}

pub(crate) fn memory_of_timer(key_bytes: usize, name_bytes: usize) -> usize {
    2 * size_of::<(Timer, Bytes)>() + size_of::<Timer>() + key_bytes + name_bytes
}

#[derive(Default)]
struct Entry {
    value: Option<Bytes>,
    /// In order.
    timers: Vec<Timer>,
}

pub(in crate::consumer) struct Store {
    entries: HashMap<Bytes, Entry>,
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
            entries: HashMap::new(),
            queue: BTreeSet::new(),
            counted,
            values: 0,
            timers: 0,
            share,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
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
        let of_entry = |(key, Entry { value, timers }): (&Bytes, &Entry)| {
            let timers = timers.iter().map(|(due, name)| checksum_of_timer(key, name, Some(*due)));
            timers.fold(checksum_of_value(key, value.as_deref()), u32::wrapping_add)
        };
        self.entries.iter().map(of_entry).fold(0, u32::wrapping_add)
    }

    pub fn value_of(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key)?.value.as_deref()
    }

    pub fn timers_of(&self, key: &[u8]) -> &[Timer] {
        let entry = (self.timers > 0).then(|| self.entries.get(key)).flatten();
        entry.map_or(&[], |entry| &entry.timers)
    }

    /// Fails if the broker's stores take more than they may.
    pub fn check_room(&self) -> Result<(), Error> {
        let Some(limit) = self.share.exceeded_limit() else { return Ok(()) };
        let reason = format!(
            "the state and timers of this process's partitions take more than {limit} bytes; raise \
             the broker's limit state_memory, or run more processes"
        );
        Err(Error::invalid("limit", reason))
    }

    /// Gives the value that the key had.
    pub fn set_value(&mut self, key: &[u8], value: Option<Bytes>) -> Option<Bytes> {
        let size = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        let (added, is_set) = (size(&value), value.is_some());
        let before = self.change(key, |entry| std::mem::replace(&mut entry.value, value));
        self.values = self.values + usize::from(is_set) - usize::from(before.is_some());
        self.resize(added, size(&before));
        before
    }

    /// Gives when the key's timer of this name was due.
    pub fn set_timer(&mut self, key: &[u8], name: &Name, due: Option<Millis>) -> Option<Millis> {
        let timer = due.map(|due| (due, name.clone()));
        let before = self.change(key, |Entry { timers, .. }| {
            let before = timers.iter().position(|it| it.1 == *name).map(|at| timers.remove(at));
            if let Some(timer) = timer.clone() {
                timers.reserve_exact(usize::from(timers.is_empty()));
                timers.insert(timers.partition_point(|it| *it < timer), timer);
            }
            before
        });
        let (added, removed) = (usize::from(timer.is_some()), usize::from(before.is_some()));
        let size = memory_of_timer(key.len(), name.len());
        self.timers = self.timers + added - removed;
        self.resize(added * size, removed * size);
        let was_due = before.as_ref().map(|timer| timer.0);
        if let Some(before @ (due, _)) = before
            && self.queue.remove(&(before, Bytes::from_slice(key)))
        {
            self.recount(due, -1);
        }
        if let Some(timer @ (due, _)) = timer {
            self.queue.insert((timer, Bytes::from_slice(key)));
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

    fn change<R>(&mut self, key: &[u8], change: impl FnOnce(&mut Entry) -> R) -> R {
        let is_unused = |entry: &Entry| entry.value.is_none() && entry.timers.is_empty();
        let Some(entry) = self.entries.get_mut(key) else {
            let mut entry = Entry::default();
            let result = change(&mut entry);
            if !is_unused(&entry) {
                self.entries.insert(Bytes::from_slice(key), entry);
                self.resize(memory_of_key(key.len()), 0);
            }
            return result;
        };
        let result = change(entry);
        if is_unused(entry) {
            self.entries.remove(key);
            self.resize(0, memory_of_key(key.len()));
            if self.entries.capacity() > 8 * self.entries.len() + 64 {
                self.entries.shrink_to_fit();
            }
        }
        result
    }

    fn resize(&mut self, added: usize, removed: usize) {
        self.share.resize(self.bytes() + added - removed);
    }
}
