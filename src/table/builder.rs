//! Opening a table, on a topic that can make it whole.

use std::fmt;
use std::sync::Arc;

use actix::Addr;
use parking_lot::RwLock;
use tokio::sync::{oneshot, watch};

use super::follower::Follower;
use super::freshness::Freshness;
use super::homes::Homes;
use super::{Rows, Table, TableShared};
use crate::broker::Broker;
use crate::message::lifecycle::OnBrokerThread;
use crate::model::Name;
use crate::model::codec::{Format, Raw};
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::record::Record;
use crate::model::report::TopicInfo;
use crate::reader::PinnedTopic;
use crate::stream::RecordStream;

/// Sets up a [`Table`]. Get one from [`Table::builder`].
#[must_use]
pub struct TableBuilder<T = Raw> {
    broker: Addr<Broker>,
    topic: Name,
    format: Format<T>,
    skips_bad_records: bool,
    allows_moved_keys: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    NewestOfEachKey,
    EveryRecord,
}

impl<T: 'static> TableBuilder<T> {
    pub(super) fn new(broker: Addr<Broker>, topic: Name, format: Format<T>) -> Self {
        Self { broker, topic, format, skips_bad_records: false, allows_moved_keys: false }
    }

    /// Passes over a record that has no key or does not decode, and [counts](Table::skipped) it.
    /// By default it fails the table.
    pub fn skip_bad_records(self) -> Self {
        Self { skips_bad_records: true, ..self }
    }

    /// Takes a key's records from any partitions, in no order between those. That suits a sum with
    /// no tombstones.
    ///
    /// By default a key that is in two partitions fails the table, since it could show an old value
    /// or a removed key. So does one that added partitions seem to have left behind, if a tombstone
    /// for it may be gone from another partition.
    pub fn allow_moved_keys(self) -> Self {
        Self { allows_moved_keys: true, ..self }
    }

    /// As [`Table::latest`].
    pub async fn latest(self) -> Result<Table<T>, Error>
    where
        T: Send + Sync,
    {
        self.open(Needs::NewestOfEachKey, |held, value, _| set(held, value)).await
    }

    /// As [`Table::fold`].
    pub async fn fold<V: Default + Send + Sync + 'static>(
        self,
        mut fold: impl FnMut(&mut V, T) + Send + 'static,
    ) -> Result<Table<V>, Error> {
        self.open(Needs::EveryRecord, move |held, value, _| update(held, |it| fold(it, value)))
            .await
    }

    async fn open<V: Send + Sync + 'static>(
        self,
        needs: Needs,
        apply: impl FnMut(Option<&mut V>, T, &Record) -> Option<V> + Send + 'static,
    ) -> Result<Table<V>, Error> {
        let Self { broker, topic, format, skips_bad_records, allows_moved_keys } = self;
        let client = Broker::client(&broker);
        let (pinned, info) = PinnedTopic::new(&client, &topic).await?;
        let may_start_late = check_history(&info, needs)?;
        let freshness = Freshness::of(&client, &info);
        let shown = match info.is_compacted {
            Some(true) => Shown::AllStored,
            Some(false) | None => Shown::FirstRequestOfEachKey,
        };
        let starts = info.partitions.iter().map(|it| it.earliest).collect();
        let records =
            RecordStream::new(&broker, &info, format, starts, Some(pinned.id()), shown).await?;
        let may_be_compacted = info.is_compacted != Some(false);
        let shared = Arc::new(TableShared {
            broker: broker.clone(),
            topic,
            incarnation: info.incarnation,
            rows: RwLock::new(Ok(Rows::new())),
            progress: watch::Sender::default(),
            changes: watch::Sender::default(),
        });
        let follower = Follower {
            table: shared.clone(),
            records,
            apply,
            skips_bad_records,
            may_start_late,
            homes: (!allows_moved_keys).then(|| Homes::new(info.first_partitions)),
            opening: may_be_compacted.then(|| info.partitions.iter().map(|it| it.end).collect()),
            freshness,
            begun: Default::default(),
            skipped: 0,
            _pinned: pinned,
        };
        let (keeps_following, dropped) = oneshot::channel();
        let start = || async {
            actix::spawn(follower.run(dropped));
            Ok(())
        };
        broker.send(OnBrokerThread::new(start)).await??;
        let changes = shared.changes.subscribe();
        let mut table = Table { shared, changes, _keeps_following: Arc::new(keeps_following) };
        table.sync().await?;
        table.changes.mark_unchanged();
        Ok(table)
    }
}

impl TableBuilder<Raw> {
    /// As [`Table::latest`], with each value's bytes.
    pub async fn latest_bytes(self) -> Result<Table<Vec<u8>>, Error> {
        self.open(Needs::NewestOfEachKey, |held, _, record| set(held, record.value().to_vec()))
            .await
    }

    /// As [`Table::fold`], over the records themselves.
    pub async fn fold_records<V: Default + Send + Sync + 'static>(
        self,
        mut fold: impl FnMut(&mut V, &Record) + Send + 'static,
    ) -> Result<Table<V>, Error> {
        self.open(Needs::EveryRecord, move |held, _, record| update(held, |it| fold(it, record)))
            .await
    }
}

/// These two change the value that a key has, or return its first.
fn set<V>(held: Option<&mut V>, value: V) -> Option<V> {
    let Some(held) = held else { return Some(value) };
    *held = value;
    None
}

fn update<V: Default>(held: Option<&mut V>, update: impl FnOnce(&mut V)) -> Option<V> {
    let mut first = None;
    update(held.unwrap_or_else(|| first.insert(V::default())));
    first
}

/// Returns whether a partition's start can move without loss, which only compaction does.
fn check_history(info: &TopicInfo, needs: Needs) -> Result<bool, Error> {
    let refuse =
        |reason: String| Err(Error::invalid("table", format!("topic {:?} {reason}", info.name)));
    if let Some(age) = info.max_age {
        return refuse(format!(
            "drops its records after {age:?}, and no table of it could be opened from then on; \
             create it with keep_forever() or compact(), or on Kafka set its retention.ms to -1"
        ));
    }
    match (needs, info.is_compacted) {
        (Needs::EveryRecord, Some(true)) => {
            return refuse("is compacted, and a fold needs every record".into());
        }
        (Needs::EveryRecord, None) => {
            return refuse(
                "may be compacted: this user lacks the DescribeConfigs right on it".into(),
            );
        }
        (Needs::NewestOfEachKey, Some(true)) if !info.drop_oldest => {
            return Ok(true);
        }
        _ => {}
    }
    match info.partitions.iter().find(|it| it.earliest > 0) {
        Some(cut) => refuse(format!(
            "has lost the records below offset {} of partition {}",
            cut.earliest, cut.partition
        )),
        None => Ok(false),
    }
}

impl<T> fmt::Debug for TableBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBuilder").field("topic", &self.topic).finish_non_exhaustive()
    }
}
