//! One key's timers.

use prefetch_index::prefetch_index;

use super::queue::Ticket;
use crate::model::Name;
use crate::model::partitioner::murmur2;
use crate::model::time::Millis;

/// A key's timers fire in this order.
pub(in crate::consumer) type Timer = (Millis, Name);

/// The first to fire is at the end, where taking it moves no other.
#[derive(Default)]
pub(super) struct KeyTimers(Vec<HeldTimer>);

pub(super) struct HeldTimer {
    timer: Timer,
    /// With the time, this makes its [`Ticket`].
    serial: u64,
    /// Much quicker to compare than the name. Names that are chosen to collide only lose that gain.
    name_hash: u32,
}

impl KeyTimers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Timer> {
        self.0.iter().map(|held| &held.timer)
    }

    pub fn first(&self) -> Option<&Timer> {
        self.0.last().map(|held| &held.timer)
    }

    pub fn first_after(&self, timer: &Timer) -> Option<&Timer> {
        let later = &self.0[..self.count_after(timer)];
        later.last().map(|held| &held.timer)
    }

    /// The names of those that are due at exactly this time.
    pub fn due_at(&self, due: Millis) -> impl Iterator<Item = &Name> {
        let from = self.0.partition_point(|held| held.timer.0 > due);
        self.0[from..].iter().take_while(move |held| held.timer.0 == due).map(|held| &held.timer.1)
    }

    pub fn due_of(&self, name: &str) -> Option<Millis> {
        self.place_of(name).map(|place| self.0[place].timer.0)
    }

    pub fn remove(&mut self, name: &str) -> Option<Ticket> {
        let HeldTimer { timer: (due, _), serial, .. } = self.0.remove(self.place_of(name)?);
        Some(Ticket { due, serial })
    }

    /// There must be none of its name.
    pub fn insert(&mut self, name: Name, Ticket { due, serial }: Ticket) {
        // Most keys never have a second.
        self.0.reserve_exact(usize::from(self.is_empty()));
        let name_hash = murmur2(name.as_bytes());
        let timer = (due, name);
        self.0.insert(self.count_after(&timer), HeldTimer { timer, serial, name_hash });
    }

    /// Has the processor fetch up to `count` of those that fire first.
    pub fn prefetch(&self, count: usize) {
        (self.len().saturating_sub(count)..self.len())
            .for_each(|place| prefetch_index(&self.0, place));
    }

    fn count_after(&self, timer: &Timer) -> usize {
        self.0.partition_point(|held| held.timer > *timer)
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        let name_hash = murmur2(name.as_bytes());
        self.0.iter().rposition(|held| held.name_hash == name_hash && held.timer.1 == name)
    }
}
