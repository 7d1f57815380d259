//! One key's state and timers in one partition, as one commit has left them.
//!
//! They lie in two topics, which cannot be read at one moment. But all of a commit's records are written
//! before any can be read. So if the timers are read before the state and again after it, and the key's
//! have not changed, then neither topic has shown a change that the other lacks.

use std::collections::{BTreeMap, BTreeSet};

use super::scan::{Part, Scan};
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::state::{MOST_TIMERS_OF_A_KEY, read_timer};
use crate::model::time::Millis;

/// Each try reads only what is new since the last.
const MOST_TRIES: usize = 20;

pub(super) struct Held<'a> {
    key: &'a [u8],
    pub state: Option<Record>,
    timers: BTreeMap<String, Millis>,
    timer_changes: u64,
}

impl<'a> Held<'a> {
    /// The scan is incomplete if the key never holds still.
    pub async fn read(scan: &mut Scan<'_>, partition: u32, key: &'a [u8]) -> Result<Self, Error> {
        let mut held = Self { key, state: None, timers: BTreeMap::new(), timer_changes: 0 };
        scan.read(Part::Timers, partition, |record| held.take_timer(record)).await?;
        for _ in 0..MOST_TRIES {
            let changes = held.timer_changes;
            scan.read(Part::State, partition, |record| held.take_value(record)).await?;
            scan.read(Part::Timers, partition, |record| held.take_timer(record)).await?;
            if held.timer_changes == changes {
                return Ok(held);
            }
        }
        scan.incomplete = Some(format!(
            "the key's timers changed during each of {MOST_TRIES} readings, so they and its state may \
             be of different commits"
        ));
        Ok(held)
    }

    pub fn is_empty(&self) -> bool {
        self.state.is_none() && self.timers.is_empty()
    }

    /// In the order in which they fire.
    pub fn timers(&self) -> BTreeSet<(Millis, &str)> {
        self.timers.iter().map(|(name, &due)| (due, &**name)).collect()
    }

    fn take_value(&mut self, record: &Record) -> Result<(), Error> {
        if record.key() == Some(self.key) {
            self.state = (!record.is_tombstone()).then(|| record.clone());
        }
        Ok(())
    }

    fn take_timer(&mut self, record: &Record) -> Result<(), Error> {
        let parts = record.parts();
        let may_be_ours = parts.key.is_some_and(|it| it.ends_with(self.key));
        match may_be_ours.then(|| read_timer(&parts)).flatten().filter(|it| it.0 == self.key) {
            Some((_, name, Some(due))) => _ = self.timers.insert(name.to_owned(), due),
            Some((_, name, None)) => _ = self.timers.remove(name),
            None => return Ok(()),
        }
        self.timer_changes += 1;
        // A commit may set a key's new timers before it cancels the old ones.
        if self.timers.len() > 100 * MOST_TIMERS_OF_A_KEY {
            return Err(Error::invalid("state", "the key has more timers than partix would set"));
        }
        Ok(())
    }
}
