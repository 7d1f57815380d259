//! One key in a stateful handler's hands.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use crate::consumer::delivery::Delivery;
use crate::consumer::journal::Bytes;
use crate::message::publish::Publish;
use crate::model::Name;
use crate::model::codec::Raw;
use crate::model::time::{Millis, from_millis, to_millis};

/// What a [stateful handler](crate::ConsumerBuilder::start_stateful) is called for.
#[derive(Debug)]
pub enum Event<T = Raw> {
    /// A record with the key.
    Record(Delivery<T>),
    /// The key's timer of this name is due. It is gone unless the call sets it again.
    Timer(String),
}

/// One key's state and timers, for the length of a call.
///
/// All that the call does with it is stored together with the commit, if the call returns `Ok`.
/// Otherwise none of it is.
pub struct Keyed<S> {
    pub(super) key: Bytes,
    time: Millis,
    pub(super) state: Option<S>,
    pub(super) is_changed: bool,
    pub(super) outputs: Vec<Publish>,
    pub(super) timers: BTreeMap<Name, Option<Millis>>,
}

impl<S> Keyed<S> {
    pub(super) fn new(key: &[u8], time: Millis, state: Option<S>) -> Self {
        Self {
            key: Bytes::from_slice(key),
            time,
            state,
            is_changed: false,
            outputs: Vec::new(),
            timers: BTreeMap::new(),
        }
    }

    /// The record key that this is about.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// The state, as the key's last call left it.
    pub fn get(&self) -> Option<&S> {
        self.state.as_ref()
    }

    /// The state, to be changed in place.
    pub fn get_mut(&mut self) -> Option<&mut S> {
        self.is_changed = true;
        self.state.as_mut()
    }

    /// As [`get_mut`](Self::get_mut), and a key with no state begins with the default.
    pub fn get_or_default(&mut self) -> &mut S
    where
        S: Default,
    {
        self.is_changed = true;
        self.state.get_or_insert_default()
    }

    /// Replaces the state. It may be as large as a record's value.
    pub fn set(&mut self, state: S) {
        self.is_changed = true;
        self.state = Some(state);
    }

    /// Removes the state and gives it. The key's timers stay.
    pub fn remove(&mut self) -> Option<S> {
        self.is_changed = true;
        self.state.take()
    }

    /// Stores an output with the commit, as a [transform](crate::ConsumerBuilder::start_transform) does.
    pub fn publish(&mut self, output: Publish) {
        self.outputs.push(output);
    }

    /// The record's timestamp, or when the timer was due. Decide by this and not by the clock, and a
    /// service that was down decides as it would have if it had been up.
    pub fn time(&self) -> SystemTime {
        from_millis(self.time)
    }

    /// Has the handler called with [`Event::Timer`] at this time, in place of the key's timer of that name.
    ///
    /// It fires once the clock has reached `at` and the input has been read up to it: after the key's
    /// records up to that time, and before its later ones. A name has 1 to 255 bytes, and a key up to 1,000
    /// timers. A call that goes beyond either is rejected.
    pub fn set_timer(&mut self, name: &str, at: SystemTime) {
        // Rounded up, so that it is never early.
        let at = at.checked_add(Duration::from_nanos(999_999)).unwrap_or(at);
        self.timers.insert(name.into(), Some(to_millis(at).clamp(0, Millis::MAX - 1)));
    }

    /// Removes the key's timer of this name, if it has one.
    pub fn cancel_timer(&mut self, name: &str) {
        self.timers.insert(name.into(), None);
    }
}

impl<S> fmt::Debug for Keyed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("time", &self.time())
            .field("has_state", &self.state.is_some())
            .finish_non_exhaustive()
    }
}
