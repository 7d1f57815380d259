//! The checks on one partition over a whole run: what was stored, and what became of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fact::Delivered;
use super::lease_checks::{Checked, require};

#[derive(Default)]
pub(super) struct PartitionChecks {
    /// When each record was acknowledged to its publisher.
    published: BTreeMap<u64, Duration>,
    /// Each record's serial, as its publisher or a handler saw it.
    serials: BTreeMap<u64, u32>,
    /// Handled, dead-lettered, sought past or in a gap.
    pub settled: BTreeSet<u64>,
}

impl PartitionChecks {
    pub fn publish(&mut self, offset: u64, serial: u32, now: Duration) -> Checked {
        require!(self.published.insert(offset, now).is_none(), "{offset} was given to two records");
        self.see(offset, serial)
    }

    pub fn deliver(&mut self, record: &Delivered) -> Checked {
        self.see(record.offset, record.serial)
    }

    pub fn published(&self) -> u64 {
        self.published.len() as u64
    }

    /// Checks that `offset` may be gone, in a topic that evicts unread records only by age.
    pub fn check_expired(&self, offset: u64, max_age: Option<Duration>, now: Duration) -> Checked {
        // One that nobody waited for is no younger than the next, and no older than the last.
        let since =
            self.published.range(..=offset).next_back().map_or(Duration::ZERO, |(_, at)| *at);
        let is_due = max_age.is_some_and(|age| since + age <= now);
        require!(is_due, "{offset} was evicted while the group held it back");
        Ok(())
    }

    /// Checks that a record that was held at `then` was not far past the age limit.
    pub fn check_held(&self, offset: u64, max_age: Duration, then: Duration) -> Checked {
        let is_late = |since: &Duration| *since + max_age + max_age / 16 < then;
        require!(!self.published.get(&offset).is_some_and(is_late), "{offset} has not expired");
        Ok(())
    }

    /// Checks that nothing is left to do below `offset`.
    pub fn check_settled_below(&self, offset: u64) -> Checked {
        let missed = (0..offset).find(|it| !self.settled.contains(it));
        require!(missed.is_none(), "{missed:?} was never handled");
        Ok(())
    }

    /// The offset after the last record that is known to be stored.
    pub fn known_end(&self) -> u64 {
        self.serials.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    /// Serials rise in the order of sending, so they must rise with the offsets.
    fn see(&mut self, offset: u64, serial: u32) -> Checked {
        let is_same = *self.serials.entry(offset).or_insert(serial) == serial;
        require!(is_same, "{offset} has had two values");
        let before = self.serials.range(..offset).next_back().is_none_or(|(_, it)| *it < serial);
        let after = self.serials.range(offset + 1..).next().is_none_or(|(_, it)| *it > serial);
        require!(before && after, "{offset} was stored out of the order of sending");
        Ok(())
    }
}
