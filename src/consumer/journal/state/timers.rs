//! One key's timers.

use prefetch_index::prefetch_index;

use crate::model::Name;
use crate::model::partitioner::murmur2;
use crate::model::time::Millis;

/// Timers fire in this order.
pub(in crate::consumer) type Timer = (Millis, Name);

/// The first to fire is at the end, where taking it moves no other.
#[derive(Default)]
pub(super) struct KeyTimers(Vec<HeldTimer>);

pub(super) struct HeldTimer {
    timer: Timer,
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
        self.iter().filter(move |timer| timer.0 == due).map(|timer| &timer.1)
    }

    pub fn due_of(&self, name: &str) -> Option<Millis> {
        self.place_of(name).map(|place| self.0[place].timer.0)
    }

    pub fn remove(&mut self, name: &str) -> Option<Timer> {
        self.place_of(name).map(|place| self.0.remove(place).timer)
    }

    /// There must be none of its name.
    pub fn insert(&mut self, timer: Timer) {
        // Most keys never have a second.
        self.0.reserve_exact(usize::from(self.is_empty()));
        let (place, name_hash) = (self.count_after(&timer), murmur2(timer.1.as_bytes()));
        self.0.insert(place, HeldTimer { timer, name_hash });
    }

    /// Has the processor fetch the two that fire first.
    pub fn prefetch_first(&self) {
        (self.len().saturating_sub(2)..self.len()).for_each(|place| prefetch_index(&self.0, place));
    }

    fn count_after(&self, timer: &Timer) -> usize {
        self.0.partition_point(|held| held.timer > *timer)
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        let name_hash = murmur2(name.as_bytes());
        self.0.iter().rposition(|held| held.name_hash == name_hash && held.timer.1 == name)
    }
}
