//! Letting a table's `sync` outside a transform's call wait for outputs, as one [in a call](super::earlier) does.
//!
//! A call may have left its `sync` to a task or an actor, and nothing shows which call that was, if any. So
//! the `sync` waits on behalf of each call that is running: until the outputs that this call must see are stored,
//! or until it has ended, which shows that it did not depend on the `sync`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use actix::prelude::*;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Consumer;
use super::journal::Journal;
use super::schedule::JobId;
use crate::actor::Deferred;
use crate::model::Name;
use crate::model::error::Error;

/// A transform that has written to more topics than this is taken to write to all.
const MOST_TOPICS: usize = 1_024;

/// Waits for the outputs to this topic that running calls must see. The broker passes it on to the consumers.
pub(crate) struct AwaitOutputs(pub Name);

replies!(AwaitOutputs => ());

/// The topics that a consumer has staged outputs for. No other table's `sync` waits for its thread.
#[derive(Clone, Default)]
pub(crate) struct OutputTopics(Arc<Mutex<BTreeSet<Name>>>);

impl OutputTopics {
    pub fn may_include(&self, topic: &Name) -> bool {
        let topics = self.0.lock();
        topics.len() == MOST_TOPICS || topics.contains(topic)
    }
}

/// The consumer's end of those. It has a copy, so that an output takes no lock.
pub(crate) struct NotedTopics {
    shared: OutputTopics,
    copy: RefCell<BTreeSet<Name>>,
    /// Most outputs go where the last one went, and need no search.
    latest: RefCell<Option<Name>>,
}

impl NotedTopics {
    pub fn new(shared: OutputTopics) -> Self {
        Self { shared, copy: RefCell::default(), latest: RefCell::default() }
    }

    #[inline]
    pub(super) fn note(&self, topic: &Name) {
        if self.latest.borrow().as_ref() != Some(topic) {
            self.note_another(topic);
        }
    }

    fn note_another(&self, topic: &Name) {
        self.latest.replace(Some(topic.clone()));
        let copy = &mut *self.copy.borrow_mut();
        if copy.len() < MOST_TOPICS && !copy.contains(topic) {
            copy.insert(topic.clone());
            self.shared.0.lock().insert(topic.clone());
        }
    }
}

/// A `sync` goes on when the last clone is dropped.
#[derive(Clone)]
pub(super) struct OutsideSync {
    topic: Name,
    held: Rc<oneshot::Sender<()>>,
}

/// For each of a worker's running calls, the syncs that it holds, each with the last job that it must see.
#[derive(Default)]
pub(super) struct HeldSyncs(BTreeMap<JobId, Vec<(OutsideSync, JobId)>>);

impl HeldSyncs {
    /// If calls overlap, each is sure to come only after its own key's earlier records.
    pub fn hold(
        &mut self,
        sync: &OutsideSync,
        calls: impl Iterator<Item = JobId>,
        journal: &Journal,
        do_calls_overlap: bool,
    ) {
        let order_of = |job| if do_calls_overlap { journal.key_of(job) } else { Some(&[][..]) };
        let writers = journal.writers_to(&sync.topic).filter_map(|job| Some((order_of(job)?, job)));
        let last_writers = BTreeMap::from_iter(writers);
        for call in calls {
            let Some(&writer) = order_of(call).and_then(|it| last_writers.get(it)) else {
                continue;
            };
            let syncs = self.0.entry(call).or_default();
            if syncs.len() == syncs.capacity() {
                syncs.retain(|(sync, _)| !sync.held.is_closed());
                // Leaves the next look as far off as this one was costly.
                syncs.reserve(syncs.len());
            }
            syncs.push((sync.clone(), writer));
        }
    }

    pub fn note_ended(&mut self, call: JobId) {
        self.0.remove(&call);
    }

    pub fn note_stored(&mut self, journal: &Journal) {
        for syncs in self.0.values_mut() {
            syncs.retain(|(sync, writer)| journal.writes_to(&sync.topic, *writer));
        }
    }
}

impl Handler<AwaitOutputs> for Consumer {
    type Result = Deferred<()>;

    /// It ends well before a call's timeout, which would count against the record.
    fn handle(&mut self, AwaitOutputs(topic): AwaitOutputs, _: &mut Context<Self>) -> Deferred<()> {
        let (held, released) = oneshot::channel();
        let sync = OutsideSync { topic: topic.clone(), held: Rc::new(held) };
        for worker in self.workers.values().map(|slot| &slot.worker) {
            if worker.journal.borrow().writes_to(&topic, JobId::MAX) {
                worker.outside_syncs.borrow_mut().push(sync.clone());
                worker.wake();
            }
        }
        let (settings, group) = (&self.shared.settings, self.shared.settings.group.clone());
        let released = timeout(settings.timeout / 2, released);
        let error = move |_| Error::Unavailable {
            reason: format!(
                "the table of topic {topic:?} cannot yet show the outputs that a running call of group \
                 {group:?} must see; if this sync is for that call, await it in the call itself"
            ),
        };
        Deferred::wait(async move { released.await.map(drop).map_err(error) })
    }
}
