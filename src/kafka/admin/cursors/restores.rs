//! How far a partition's owner has read its state back, for other processes to show. It is kept here
//! and not in the commit's note, so that telling it cannot touch a commit.
//!
//! It is among the cursors of the group's first input. The key is `<topic> restore <partition> <group>`,
//! and the value `<read> <all> <the owner's writer id>`.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::Cursors;
use super::entries::{Entries, Entry};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::Action;
use crate::kafka::publish::transaction::WriterId;
use crate::model::Name;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::report::Restore;
use crate::model::time::{Millis, to_millis};

/// A notice that is not renewed counts for this long, which leaves room for clocks that differ.
const NOTICE_MILLIS: Millis = 15_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RestoreNotice {
    pub partition: u32,
    pub progress: Restore,
    pub writer: WriterId,
}

impl Cursors<'_> {
    /// With `None`, the restore is over.
    pub async fn tell_restore(
        &self,
        group: &str,
        partition: u32,
        restore: Option<(Restore, WriterId)>,
    ) -> Result<(), Error> {
        if self.cluster.cursor_logs().goes_without(&self.topic.name, group) {
            return Ok(());
        }
        // It is not made here, or a last word would bring it back after its topic was deleted.
        let topic = self.cluster.recent_layout(Action::publish(&self.name()), None).await?;
        let key = format!("{}{partition} {group}", self.restores_prefix());
        let value = restore.map(|(Restore { read, all }, writer)| format!("{read} {all} {writer}"));
        let (key, value) = (Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
        let record = Chunk::of(std::iter::once(RecordParts { key, value, ..Default::default() }));
        self.cluster.append_cursors(&topic, &record).await
    }

    /// The fresh notices, each with its group, as of some moment since `since`.
    pub async fn restores(
        &self,
        copies: &Arc<TopicLayout>,
        since: Instant,
    ) -> Result<Vec<(Name, RestoreNotice)>, Error> {
        let prefix = self.restores_prefix();
        let find = |entries: &Entries| {
            let now = to_millis(SystemTime::now());
            entries.under(&prefix).filter_map(|(key, entry)| read(key, entry, now)).collect()
        };
        self.cluster.read_cursors(copies, since, find).await
    }

    fn restores_prefix(&self) -> String {
        format!("{} restore ", self.topic.name)
    }
}

impl Cluster {
    /// The fresh notices of the group whose first input is `topic`.
    pub(crate) async fn restores_of(
        &self,
        topic: &str,
        group: &str,
    ) -> Result<Vec<RestoreNotice>, Error> {
        let topic = self.recent_layout(Action::look_up(topic), None).await?;
        let cursors = self.cursors(&topic);
        let copies = self.recent_layout(Action::read(&cursors.name()), None).await?;
        let all = cursors.restores(&copies, Instant::now()).await?;
        Ok(all.into_iter().filter(|(of, _)| of == group).map(|(_, notice)| notice).collect())
    }
}

/// `key` is what follows the prefix.
fn read(key: &str, entry: &Entry, now: Millis) -> Option<(Name, RestoreNotice)> {
    let (partition, group) = key.split_once(' ')?;
    let [read, all, writer] = Vec::from_iter(entry.value.split(' '))[..] else { return None };
    let notice = RestoreNotice {
        partition: partition.parse().ok()?,
        progress: Restore { read: read.parse().ok()?, all: all.parse().ok()? },
        writer: WriterId::parse(writer)?,
    };
    let is_fresh = entry.time >= now - NOTICE_MILLIS;
    (is_fresh && notice.progress.read <= notice.progress.all).then(|| (group.into(), notice))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_at(value: &str, now: Millis) -> Option<(Name, u32, Restore)> {
        let entry = Entry { value: value.into(), note: Name::default(), time: 1_000, offset: 0 };
        read("2 my group", &entry, now).map(|(group, it)| (group, it.partition, it.progress))
    }

    #[test]
    fn a_notice_counts_while_it_is_fresh_and_well_formed() {
        let told = ("my group".into(), 2, Restore { read: 41, all: 100 });
        assert_eq!(read_at("41 100 00000000000000ab", 16_000), Some(told));
        assert_eq!(read_at("41 100 00000000000000ab", 16_001), None);
        for malformed in ["", "41 100", "41 100 writer", "-1 100 ab", "101 100 ab"] {
            assert_eq!(read_at(malformed, 1_000), None, "{malformed}");
        }
    }
}
