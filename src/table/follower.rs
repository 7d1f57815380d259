//! The task that keeps a table up. It ends with the table's last clone, or when the table fails.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use futures::future::{Either, select};
use tokio::sync::oneshot;

use super::{Rows, TableShared};
use crate::backend::{BackendClient, TopicRequest};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::{KeyLedger, RepeatFilter, Verdict};
use crate::model::position::PinId;
use crate::model::record::Record;
use crate::stream::{RecordStream, StreamItem};

/// It lets other tasks run after this many.
const RECORDS_PER_TURN: usize = 512;

/// Keeps the topic from evicting what the table has not read, until it is dropped.
pub(super) struct PinnedTopic {
    pub client: BackendClient,
    pub topic: Name,
    pub id: PinId,
}

impl Drop for PinnedTopic {
    fn drop(&mut self) {
        drop(self.client.ask_topic(&self.topic, |reply| TopicRequest::Unpin(self.id, reply)));
    }
}

pub(super) struct Follower<T, V, A> {
    pub table: Arc<TableShared<V>>,
    pub records: RecordStream<T>,
    pub apply: A,
    pub skips_bad_records: bool,
    /// Whether a gap is only the work of compaction.
    pub may_start_late: bool,
    /// Set if the back end stores repeats. There is then a filter for each partition.
    pub ledger: Option<Arc<KeyLedger>>,
    pub filters: Vec<RepeatFilter>,
    pub skipped: u64,
    pub _pinned: PinnedTopic,
}

impl<T: 'static, V, A: FnMut(&mut Rows<V>, &[u8], T, &Record)> Follower<T, V, A> {
    pub async fn run(mut self, dropped: oneshot::Receiver<()>) {
        if let Either::Left((error, _)) = select(poll_fn(|cx| self.poll_turn(cx)), dropped).await {
            if error != Error::Closed {
                tracing::error!(topic = self.table.topic.as_str(), %error, "a table failed");
            }
            self.table.fail(error);
        }
    }

    /// Ready only with a failure.
    fn poll_turn(&mut self, cx: &mut Context) -> Poll<Error> {
        let (mut taken, mut has_changed) = (0, false);
        while let Poll::Ready(item) = self.records.poll_next_unpin(cx) {
            match item.unwrap_or(Err(Error::Closed)).and_then(|item| self.take(item)) {
                Ok(is_applied) => has_changed |= is_applied,
                Err(error) => return Poll::Ready(error),
            }
            taken += 1;
            if taken == RECORDS_PER_TURN {
                cx.waker().wake_by_ref();
                break;
            }
        }
        if has_changed {
            self.table.changes.send_replace(());
        }
        self.table.progress.send_if_modified(|progress| {
            let has_moved = progress.offsets != self.records.offsets();
            self.records.offsets().clone_into(&mut progress.offsets);
            progress.skipped = self.skipped;
            has_moved
        });
        Poll::Pending
    }

    /// Returns whether it was applied.
    fn take(&mut self, item: StreamItem) -> Result<bool, Error> {
        let topic = self.table.topic.as_str();
        let record = match item {
            StreamItem::Record(record) => record,
            StreamItem::Gap { .. } if self.may_start_late => return Ok(false),
            StreamItem::Gap { partition, offsets } => {
                let reason = format!(
                    "topic {topic:?} lost offsets {offsets:?} of partition {partition} unread"
                );
                return Err(Error::invalid("table", reason));
            }
        };
        if let Some(ledger) = &self.ledger {
            let partition = record.partition();
            self.filters
                .resize_with(self.records.offsets().len(), || RepeatFilter::new(ledger.clone()));
            let filter = &mut self.filters[partition as usize];
            if filter.judge(topic, partition, &record.parts())? != Verdict::New {
                return Ok(false);
            }
        }
        match self.apply_to_rows(&record) {
            Err(Error::Invalid { .. } | Error::Codec { .. }) if self.skips_bad_records => {
                self.skipped += 1;
                Ok(false)
            }
            applied => applied.map(|()| true),
        }
    }

    fn apply_to_rows(&mut self, record: &Record) -> Result<(), Error> {
        let (id, topic) = (record.id(), &self.table.topic);
        let no_key =
            || Error::invalid("table", format!("record {id} of topic {topic:?} has no key"));
        let key = record.key().ok_or_else(no_key)?;
        let decode = || (!record.is_tombstone()).then(|| self.records.decode(record)).transpose();
        let mut value =
            catch_unwind(AssertUnwindSafe(decode)).map_err(|panic| Error::panicked(&*panic))?;
        if let Err(Error::Codec { reason, .. }) = &mut value {
            *reason = format!("record {id}: {reason}");
        }
        let (value, mut rows) = (value?, self.table.rows.write());
        let held = rows.as_mut().map_err(|error| error.clone())?;
        let applied = catch_unwind(AssertUnwindSafe(|| match value {
            Some(value) => (self.apply)(held, key, value, record),
            None => _ = held.remove(key),
        }));
        // Under the same lock, so that nobody reads a row that was left half changed.
        applied
            .map_err(|panic| Error::panicked(&*panic))
            .inspect_err(|error| *rows = Err(self.table.failure(error.clone())))
    }
}

/// Its thread may end under it.
impl<T, V, A> Drop for Follower<T, V, A> {
    fn drop(&mut self) {
        self.table.fail(Error::Closed);
    }
}

impl<V> TableShared<V> {
    pub(super) fn check(&self) -> Result<(), Error> {
        self.read(|_| ())
    }

    /// What its readers are told. The cause alone could pass for a fault of the record that one of
    /// them is handling.
    pub(super) fn failure(&self, cause: Error) -> Error {
        match cause {
            Error::Closed => cause,
            _ => Error::TableFailed { topic: self.topic.to_string(), cause: Box::new(cause) },
        }
    }

    /// The first reason stands.
    fn fail(&self, error: Error) {
        if self.check().is_ok() {
            *self.rows.write() = Err(self.failure(error));
        }
        self.progress.send_modify(|_| ());
        self.changes.send_replace(());
    }
}
