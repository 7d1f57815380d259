//! A lasting copy of each dead-letter cursor. A cursor is a group with no members, so Kafka forgets
//! it a week after its last commit, and its letters would come back. The copy is in a compacted
//! topic beside the letters, and stands in wherever the group has no commit.
//!
//! Users have these stored. A record's key is `<topic> <partition> <group>`, and its value is
//! `<offset> <the topic's incarnation in hex>`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use futures::TryFutureExt;

use super::cluster::{Cluster, TopicLayout};
use super::errors::{Action, Right};
use super::log::PartitionLog;
use super::publisher::Publisher;
use crate::actor::Reply;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::chunk::{ReadSize, RecordParts, Run};
use crate::model::error::{Error, RefusedFor};
use crate::model::pending::{PendingBatch, PendingRecord};

const SUFFIX: &str = ".partix-cursors";
const MOST_REMEMBERED: usize = 10_000;

/// A group and a partition.
type CursorKey = (Name, u32);

pub(super) type CursorCopies = HashMap<CursorKey, u64>;

pub(super) struct Cursors {
    cluster: Cluster,
    publisher: Publisher,
    /// What this process has found or put in the copies, by the letters' topic and its incarnation.
    copied: RefCell<HashMap<(Name, u64, CursorKey), u64>>,
}

/// Topics whose names are too long may share one, since the keys tell them apart.
pub(super) fn topic_of_copies(letters: &str) -> Name {
    smol_str::format_smolstr!("{letters:.0$}{SUFFIX}", 249 - SUFFIX.len())
}

pub(super) fn holds_copies(topic: &str) -> bool {
    topic.ends_with(SUFFIX)
}

impl Cursors {
    pub fn new(cluster: Cluster, publisher: Publisher) -> Self {
        Self { cluster, publisher, copied: RefCell::default() }
    }

    /// Those of this very topic. A user who may not see them can have made none.
    pub async fn read(&self, letters: &TopicLayout) -> Result<CursorCopies, Error> {
        match self.cluster.layout(Action::read(&topic_of_copies(&letters.name))).await {
            Ok(copies) => self.read_from(copies, letters).await,
            Err(Error::UnknownTopic { .. } | Error::Refused { cause: RefusedFor::Right, .. }) => {
                Ok(HashMap::new())
            }
            Err(error) => Err(error),
        }
    }

    pub async fn read_from(
        &self,
        copies: Arc<TopicLayout>,
        letters: &TopicLayout,
    ) -> Result<CursorCopies, Error> {
        let bounds = self.cluster.bounds_of(&copies, 0).await?;
        let (mut log, mut offset) = (PartitionLog::new(&self.cluster, copies, 0), bounds.earliest);
        let mut found = HashMap::new();
        while offset < bounds.end {
            let apply = |run: Run| run.parts().for_each(|it| _ = apply(it, letters, &mut found));
            let fetched = log.read(offset, 1 << 20).await?;
            if fetched.next == offset {
                break;
            }
            offset = fetched.copy(offset, &mut ReadSize::records(usize::MAX), apply);
        }
        Ok(found)
    }

    /// Copies a commit that another tool, or an older partix, has made.
    pub async fn catch_up(
        &self,
        letters: &TopicLayout,
        key: CursorKey,
        committed: u64,
    ) -> Result<(), Error> {
        let remembered = (letters.name.clone(), letters.incarnation(), key.clone());
        if self.copied.borrow().get(&remembered) == Some(&committed) {
            return Ok(());
        }
        if self.read(letters).await?.get(&key).copied().unwrap_or(0) == committed {
            self.remember(letters, key, committed);
            return Ok(());
        }
        // The copy may be of a commit that another process has made since.
        let saved = self.cluster.saved_offsets(letters, &key.0, Right::Describe, key.1..key.1 + 1);
        match saved.await?[0] {
            Some(saved) if saved.offset == committed => {
                self.write(letters, key, Some(committed)).await
            }
            _ => Ok(()),
        }
    }

    /// `None` removes the copy. A user without the rights to make one gets a warning and no error,
    /// since the commit itself stands.
    pub async fn write(
        &self,
        letters: &TopicLayout,
        key: CursorKey,
        offset: Option<u64>,
    ) -> Result<(), Error> {
        let copies = topic_of_copies(&letters.name);
        let name = format!("{} {} {}", letters.name, key.1, key.0);
        let value = offset.map(|offset| format!("{offset} {:x}", letters.incarnation()));
        let publish = || {
            let (key, value) = (Some(name.as_bytes()), value.as_ref().map(String::as_bytes));
            let record =
                PendingRecord::new(RecordParts { key, value, ..Default::default() }, Some(0));
            let (reply, stored) = Reply::channel();
            self.publisher.send(copies.clone(), PendingBatch::of_one(record), reply);
            stored
        };
        let stored = match publish().await {
            // With no copy, a cursor starts at the first letter anyway.
            Err(Error::UnknownTopic { .. } | Error::Refused { .. }) if offset <= Some(0) => Ok(()),
            Err(Error::UnknownTopic { .. }) => {
                self.cluster.create(spec(&copies, letters)).and_then(|_| publish()).await.map(drop)
            }
            stored => stored.map(drop),
        };
        match stored {
            Err(error @ Error::Refused { .. }) => tracing::warn!(
                topic = letters.name.as_str(),
                %error,
                "purged and redriven dead letters will come back when Kafka's offsets expire"
            ),
            stored => stored?,
        }
        self.remember(letters, key, offset.unwrap_or(0));
        Ok(())
    }

    /// Called once the letters' topic is deleted. Copies that are left do no harm, since they name
    /// its incarnation.
    pub async fn delete_copies_of(&self, letters: &str) {
        let copies = topic_of_copies(letters);
        // Asking for a topic that this user may not see would be logged as a denial.
        let exists =
            self.cluster.layouts().await.is_ok_and(|all| all.iter().any(|it| it.name == copies));
        if exists && copies.starts_with(letters) {
            let _ = self.cluster.delete(&copies).await;
        }
    }

    fn remember(&self, letters: &TopicLayout, key: CursorKey, offset: u64) {
        let mut copied = self.copied.borrow_mut();
        if copied.len() >= MOST_REMEMBERED {
            copied.clear();
        }
        copied.insert((letters.name.clone(), letters.incarnation(), key), offset);
    }
}

fn spec(copies: &str, letters: &TopicLayout) -> CreateTopic {
    CreateTopic::new(copies, 1)
        .replication(letters.replication)
        .compact()
        // Compaction leaves the newest segment alone, and every read goes through all of it.
        .kafka_setting("segment.ms", "86400000")
        .or_any_existing()
}

fn apply(record: RecordParts, letters: &TopicLayout, found: &mut CursorCopies) -> Option<()> {
    let key = str::from_utf8(record.key?).ok()?.strip_prefix(&*letters.name)?.strip_prefix(' ')?;
    let (partition, group) = key.split_once(' ')?;
    let key = (Name::new(group), partition.parse().ok()?);
    found.remove(&key);
    let (offset, incarnation) = str::from_utf8(record.value?).ok()?.split_once(' ')?;
    if [0, letters.incarnation()].contains(&u64::from_str_radix(incarnation, 16).ok()?) {
        found.insert(key, offset.parse().ok()?);
    }
    Some(())
}
