//! The task that keeps a table up. It ends with the table's last clone, or when the table fails.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
use futures::future::{Either, select};
use tokio::sync::oneshot;

use super::freshness::Freshness;
use super::homes::Homes;
use super::{Row, TableShared};
use crate::model::error::Error;
use crate::model::record::Record;
use crate::reader::PinnedTopic;
use crate::stream::{RecordStream, StreamItem};

/// It lets other tasks run after this many.
const RECORDS_PER_TURN: usize = 512;

pub(super) struct Follower<T, V, A> {
    pub table: Arc<TableShared<V>>,
    pub records: RecordStream<T>,
    /// Changes the value that a key has, or returns its first.
    pub apply: A,
    pub skips_bad_records: bool,
    /// Whether a gap is only the work of compaction.
    pub may_start_late: bool,
    /// `None` if keys may move.
    pub homes: Option<Homes>,
    /// The ends that a compacted topic had at first, until the table has come to them.
    pub opening: Option<Vec<u64>>,
    pub freshness: Option<Freshness>,
    /// The partitions that it has had a record from.
    pub begun: BTreeSet<u32>,
    pub skipped: u64,
    pub _pinned: PinnedTopic,
}

impl<T: 'static, V, A: FnMut(Option<&mut V>, T, &Record) -> Option<V>> Follower<T, V, A> {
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
        if let Err(error) = self.check_holes(cx) {
            return Poll::Ready(error);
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
        self.begun.insert(record.partition());
        match self.decode(&record) {
            Err(Error::Invalid { .. } | Error::Codec { .. }) if self.skips_bad_records => {
                self.skipped += 1;
                Ok(false)
            }
            decoded => self.apply_to_rows(&record, decoded?).map(|()| true),
        }
    }

    /// `None` for a tombstone.
    fn decode(&self, record: &Record) -> Result<Option<T>, Error> {
        let (id, topic) = (record.id(), &self.table.topic);
        if record.key().is_none() {
            return Err(Error::invalid(
                "table",
                format!("record {id} of topic {topic:?} has no key"),
            ));
        }
        let decode = || (!record.is_tombstone()).then(|| self.records.decode(record)).transpose();
        let mut value =
            catch_unwind(AssertUnwindSafe(decode)).map_err(|panic| Error::panicked(&*panic))?;
        if let Err(Error::Codec { reason, .. }) = &mut value {
            *reason = format!("record {id}: {reason}");
        }
        value
    }

    fn apply_to_rows(&mut self, record: &Record, value: Option<T>) -> Result<(), Error> {
        let (key, partition) = (record.key().unwrap_or_default(), record.partition());
        let mut locked = self.table.rows.write();
        let rows = locked.as_mut().map_err(|error| error.clone())?;
        let applied = catch_unwind(AssertUnwindSafe(|| {
            let row = rows.get_mut(key);
            if let Some(homes) = &mut self.homes {
                let home = row.as_ref().map(|row| row.partition);
                homes.admit(
                    &self.table.topic,
                    record,
                    home,
                    self.records.offsets().len() as u32,
                )?;
            }
            if let Some(value) = value {
                if let Some(value) = (self.apply)(row.map(|row| &mut row.value), value, record) {
                    rows.insert(key.to_vec(), Row { value, partition });
                }
            } else {
                rows.remove(key);
                if let Some(homes) = &mut self.homes {
                    homes.note_removed(key, partition, rows.len());
                }
            }
            Ok(())
        }));
        // Under the same lock, so that nobody reads a row that was left half changed.
        applied
            .unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
            .inspect_err(|error| *locked = Err(self.table.failure(error.clone())))
    }

    /// Fails if an offset that had no record may have had a tombstone for one of the rows.
    fn check_holes(&mut self, cx: &mut Context) -> Result<(), Error> {
        if self.freshness.is_none() && self.opening.is_none() {
            return Ok(());
        }
        let thinned = self.records.take_thinned();
        let (topic, offsets) = (self.table.topic.as_str(), self.records.offsets());
        if let (Some(freshness), Some(&partition)) =
            (&self.freshness, thinned.intersection(&self.begun).next())
        {
            freshness.check_hole(topic, partition)?;
        }
        if let Some(homes) = self.homes.as_mut().filter(|_| self.opening.is_some()) {
            homes.note_thinned(thinned);
        }
        if let Some(freshness) = &mut self.freshness {
            freshness.advance(cx, offsets);
        }
        let is_reached = |ends: &mut Vec<u64>| ends.iter().zip(offsets).all(|(end, at)| at >= end);
        if self.opening.take_if(is_reached).is_some()
            && let Some(homes) = &self.homes
        {
            self.table.read(|rows| homes.check_opened(topic, rows, offsets.len() as u32))??;
        }
        Ok(())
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
