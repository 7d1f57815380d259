//! Letting a transform's call wait for the outputs of its partition's earlier records.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::timeout;

use super::schedule::JobId;
use super::shared::WorkerShared;
use crate::actor::{Caller, Reply};
use crate::model::Name;
use crate::model::error::Error;

thread_local! {
    /// The worker that runs on this thread, if one does whose handler has outputs.
    static WORKER: RefCell<Option<Rc<WorkerShared>>> = const { RefCell::new(None) };
}

/// The calls that wait, each with the topics that it asks about.
pub(super) type EarlierWaits = BTreeMap<JobId, Vec<(Name, Reply<()>)>>;

/// Until it is dropped, the calls on this thread are that worker's.
pub(super) struct InWorker;

impl InWorker {
    pub fn enter(worker: &Rc<WorkerShared>) -> Self {
        WORKER.set(Some(worker.clone()));
        Self
    }
}

impl Drop for InWorker {
    fn drop(&mut self) {
        WORKER.set(None);
    }
}

/// In a transform's call, a wait until the partition's earlier records are finished, and their outputs
/// to `topic` stored. It ends well before the call's timeout, which would count against the record.
pub(crate) fn earlier_outputs(
    topic: &Name,
) -> Option<impl Future<Output = Result<(), Error>> + Send + use<>> {
    let (worker, call) = (WORKER.with_borrow(Option::clone)?, Caller::current().call()?);
    let ((reply, answer), topic) = (Reply::channel(), topic.clone());
    worker.earlier_waits.borrow_mut().entry(call).or_default().push((topic.clone(), reply));
    let stored = timeout(worker.consumer.settings.timeout / 2, answer);
    let error = move || Error::Unavailable {
        reason: format!(
            "the table of topic {topic:?} cannot yet show what this partition's earlier records \
             have written; keyed state needs no such wait"
        ),
    };
    Some(async move { stored.await.ok().and_then(Result::ok).ok_or_else(error) })
}
