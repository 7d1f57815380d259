//! The first timer of the state that a commit leaves. The store is ahead of that by the later steps.

use std::collections::HashMap;

use super::{Before, Key};
use crate::consumer::journal::Journal;
use crate::consumer::journal::steps::StepOrder;
use crate::consumer::schedule::JobId;
use crate::model::Name;
use crate::model::time::Millis;

impl Journal {
    /// When it is due, for a commit of the steps up to `last` and of the records' jobs before `end`.
    pub(in crate::consumer::journal) fn next_timer_after(
        &self,
        last: Option<StepOrder>,
        end: JobId,
    ) -> Option<Millis> {
        let state = self.state.as_ref()?;
        // Each timer that a later step has changed, as it was before the first of those.
        let mut changed = HashMap::<(&[u8], &Name), _>::new();
        for later in state.undo.iter().filter(|it| Some(it.step) > last.max(state.last_stored)) {
            if let Before::Timer(name, due) = &later.before {
                changed.entry((&later.key, name)).or_insert(*due);
            }
        }
        let is_unchanged = |due, key: &[u8]| {
            let timers = state.store.timers_of(Key::new(key));
            timers.is_some_and(|it| it.due_at(due).any(|name| !changed.contains_key(&(key, name))))
        };
        let queued = state.store.queued().find(|&(due, key)| is_unchanged(due, key));
        let mut first = changed.values().flatten().copied().chain(queued.map(|it| it.0)).min();
        // The others have left the queue for a wake-up, which outlasts a timer that is cancelled.
        for (job, due) in state.timeline.wake_ups_from(end) {
            if first.is_none_or(|first| due < first)
                && self.records.key_of(job).is_some_and(|key| is_unchanged(due, key))
            {
                first = Some(due);
            }
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Changes, StateTopics, Store};
    use super::*;
    use crate::consumer::journal::{Cause, SharedRoom};
    use crate::consumer::schedule::JobKind;
    use crate::lease::FIRST_INPUT;
    use crate::model::chunk::{Chunk, RecordParts, Run};
    use crate::model::gap::Place;
    use crate::model::state::StateStamp;

    /// Jobs 0 to 2 are records of one key, whose timer is `committed`.
    fn journal(committed: Option<Millis>) -> Journal {
        let room = SharedRoom::new(1 << 20);
        let mut journal = Journal::new(&[Place::default()], Some(room.share()));
        let mut store = Store::new(room.share());
        store.set_timer(Key::new(b"key"), &"timer".into(), committed);
        let topics = StateTopics { state: "s".into(), timers: "timers".into(), adopts: false };
        journal.keep_state(store, topics, 0, StateStamp { topics: 0, partitions: 1, checksum: 0 });
        let mut records = Chunk::default();
        for _ in 0..3 {
            records.push(RecordParts { key: Some(b"key"), ..RecordParts::default() });
        }
        journal.take_records(FIRST_INPUT, &Run::new(records, 0), || 0);
        journal
    }

    fn set_timer(journal: &mut Journal, job: JobId, due: Option<Millis>) {
        let changes = Changes { timers: [("timer".into(), due)].into(), ..Changes::default() };
        journal.begin_step();
        let cause = Cause { first: job, records: 1, kind: JobKind::Call };
        journal.stage_with(cause, b"key", changes).unwrap();
    }

    fn noted(journal: &mut Journal, finished: JobId) -> Option<Millis> {
        journal.cut_next(finished);
        journal.cut.places[FIRST_INPUT].next_timer
    }

    #[test]
    fn a_commit_notes_a_timer_as_its_own_steps_leave_it() {
        let dues = [None, Some(10), Some(20), Some(30)];
        for (committed, first) in dues.into_iter().flat_map(|one| dues.map(|other| (one, other))) {
            for second in dues {
                let mut journal = journal(committed);
                set_timer(&mut journal, 1, first);
                set_timer(&mut journal, 2, second);
                let notes = [0, 1, 3].map(|finished| noted(&mut journal, finished));
                assert_eq!(notes, [committed, first, second]);
            }
        }
    }

    #[test]
    fn a_wake_up_counts_only_until_its_timer_is_cancelled() {
        let mut journal = journal(Some(10));
        journal.state.as_mut().unwrap().horizon_with(10);
        assert!(journal.take_wake_ups(10, 0).is_some());
        assert_eq!(noted(&mut journal, 0), Some(10));
        set_timer(&mut journal, 1, None);
        assert_eq!([0, 2].map(|finished| noted(&mut journal, finished)), [Some(10), None]);
    }
}
