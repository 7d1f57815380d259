//! What a service that never fails and is never down would decide.
//!
//! It knows only the documented rules: records go by timestamp, the earlier input first on a tie, and
//! a timer comes after the records up to its time and before the later ones.

use std::collections::BTreeMap;

use super::service::{Cause, Key, Service, Time};

/// A record of an input.
pub(super) struct Entry<S: Service> {
    pub time: Time,
    pub input: usize,
    pub offset: u64,
    pub payload: S::Input,
}

/// One event, and what came of it.
pub(super) struct Step<S: Service> {
    pub key: Key,
    pub time: Time,
    pub cause: Cause<S::Input>,
    /// The index of a record's input.
    pub input: Option<usize>,
    pub state: Option<S::State>,
    pub reply: Option<bool>,
    pub is_rejected: bool,
}

struct KeyModel<S: Service> {
    key: Key,
    state: Option<S::State>,
    timers: BTreeMap<&'static str, Time>,
    steps: Vec<Step<S>>,
}

impl<S: Service> KeyModel<S> {
    fn apply(&mut self, time: Time, cause: Cause<S::Input>, input: Option<usize>) {
        let mut state = self.state;
        let decision = S::decide(&mut state, cause, time);
        let is_rejected = decision.is_poison;
        if !is_rejected {
            self.state = state;
            for (name, due) in decision.timers {
                self.timers.remove(name);
                self.timers.extend(due.map(|due| (name, due)));
            }
        }
        let (key, state, reply) = (self.key, self.state, decision.reply.filter(|_| !is_rejected));
        self.steps.push(Step { key, time, cause, input, state, reply, is_rejected });
    }

    fn fire_timers_before(&mut self, time: Time) {
        while let Some((due, name)) = self.timers.iter().map(|(&name, &due)| (due, name)).min()
            && due < time
        {
            self.timers.remove(name);
            self.apply(due, Cause::Timer(name), None);
        }
    }
}

/// Each key's steps in turn, until it has no timer left.
pub(super) fn replay<S: Service>(logs: BTreeMap<Key, Vec<Entry<S>>>) -> Vec<Step<S>> {
    let replay_key = |(key, mut entries): (Key, Vec<Entry<S>>)| {
        let mut model = KeyModel { key, state: None, timers: BTreeMap::new(), steps: Vec::new() };
        // The broker stamps the records, so each log is in the order of time already.
        entries.sort_by_key(|entry| (entry.time, entry.input, entry.offset));
        for Entry { time, input, payload, .. } in entries {
            model.fire_timers_before(time);
            model.apply(time, Cause::Record(payload), Some(input));
        }
        model.fire_timers_before(Time::MAX);
        model.steps
    };
    logs.into_iter().flat_map(replay_key).collect()
}
