//! Appends that have their offsets and are not stored yet, and the callers whose answer depends on
//! them. An append that a panic cuts short drops its reply, on whichever thread, and is thereby lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use crate::actor::{Reply, Respond};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::pending::Appended;
use crate::model::position::MessageId;

/// Of the lost appends that nobody takes, this many are remembered.
const MOST_LOST: usize = 10_000;

/// One of the things that must be done before a caller gets its answer. If any is dropped instead
/// of kept, the caller gets an error.
pub(super) struct Promise(Arc<Caller>);

struct Caller {
    topic: Name,
    answer: Mutex<Option<(Reply<Appended>, Appended)>>,
    unkept: AtomicUsize,
}

impl Promise {
    pub fn new(topic: &Name, reply: Reply<Appended>, answer: Appended) -> Self {
        let answer = Mutex::new(Some((reply, answer)));
        Self(Arc::new(Caller { topic: topic.clone(), answer, unkept: AtomicUsize::new(1) }))
    }

    pub fn keep(self) {
        self.0.unkept.fetch_sub(1, Ordering::Relaxed);
    }

    fn another(&self) -> Self {
        self.0.unkept.fetch_add(1, Ordering::Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let Some((reply, answer)) = self.answer.get_mut().take() else { return };
        if *self.unkept.get_mut() == 0 {
            return reply.send(Ok(answer));
        }
        let reason = "an append that it depends on was cut short by a panic".into();
        reply.fail(Error::OutcomeUnknown { topic: self.topic.to_string(), reason });
    }
}

#[derive(Clone, Default)]
pub(super) struct AppendsUnderWay(Arc<Mutex<Appends>>);

#[derive(Default)]
struct Appends {
    /// Each by its first record.
    open: BTreeMap<MessageId, OpenAppend>,
    lost: LostAppends,
}

struct OpenAppend {
    last: MessageId,
    promises: SmallVec<[Promise; 1]>,
}

/// The first and the last record of each.
#[derive(Default)]
pub(super) struct LostAppends(BTreeMap<MessageId, MessageId>);

impl LostAppends {
    pub fn contains(&self, id: MessageId) -> bool {
        self.0.range(..=id).next_back().is_some_and(|(_, &last)| id <= last)
    }
}

impl AppendsUnderWay {
    /// The reply to give the append of the records from `first` to `last`, which `promise` then
    /// depends on.
    pub fn watch(&self, first: MessageId, last: MessageId, promise: &Promise) -> Reply<Appended> {
        let mut appends = self.0.lock();
        // An append may be lost before it has taken its offsets.
        appends.lost.0.remove(&first);
        appends.open.insert(first, OpenAppend { last, promises: smallvec![promise.another()] });
        Reply::Mapped(Box::new(Watch { appends: self.clone(), first, is_stored: false }))
    }

    /// Makes `promise` depend on the append of the record `id`, unless that is stored already.
    pub fn share_outcome(&self, id: MessageId, promise: &Promise) {
        let mut appends = self.0.lock();
        if let Some((_, append)) = appends.open.range_mut(..=id).next_back()
            && id <= append.last
        {
            append.promises.push(promise.another());
        } else if appends.lost.contains(id) {
            drop(promise.another());
        }
    }

    pub fn is_lost(&self, id: MessageId) -> bool {
        self.0.lock().lost.contains(id)
    }

    /// Those that were lost since the last call, if any were.
    pub fn take_lost(&self) -> Option<LostAppends> {
        Some(std::mem::take(&mut self.0.lock().lost)).filter(|lost| !lost.0.is_empty())
    }
}

struct Watch {
    appends: AppendsUnderWay,
    first: MessageId,
    is_stored: bool,
}

impl Respond<Appended> for Watch {
    fn respond(mut self: Box<Self>, stored: Result<Appended, Error>) -> bool {
        self.is_stored = stored.is_ok();
        true
    }

    fn is_abandoned(&self) -> bool {
        false
    }

    fn poll_abandoned(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Pending
    }
}

/// A loss is noted before any caller hears of it, so that a retry finds it noted.
impl Drop for Watch {
    fn drop(&mut self) {
        let mut appends = self.appends.0.lock();
        let Some(OpenAppend { last, promises }) = appends.open.remove(&self.first) else { return };
        if !self.is_stored {
            if appends.lost.0.len() == MOST_LOST {
                appends.lost.0.pop_first();
            }
            appends.lost.0.insert(self.first, last);
        }
        drop(appends);
        if self.is_stored {
            promises.into_iter().for_each(Promise::keep);
        }
    }
}
