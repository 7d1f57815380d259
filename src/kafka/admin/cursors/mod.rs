//! A lasting copy of each commit. Kafka forgets a group a week after it has stopped, and it would then
//! do all of its work again. The copy is in a compacted topic beside the one that the group reads,
//! and stands in wherever the group has no commit.
//!
//! Users have these stored. A record's key is `<topic> <partition> <group>`, its value is
//! `<offset> <the topic's incarnation in hex>`, and a header has the commit's note.

mod entries;
mod log;
mod order;
mod restores;
mod turn;

use std::sync::Arc;
use std::time::Instant;

use self::entries::{Entries, Entry};
pub(crate) use self::log::CursorLogs;
pub(crate) use self::restores::RestoreNotice;
pub(crate) use self::turn::Turn;
use super::offsets::{NewOffset, SavedAs, SavedOffset, read_note};
use super::topics::TOMBSTONE_MS;
use crate::dead_letter::DeadLetterTarget;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, Code, Right};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::chunk::RecordParts;
use crate::model::error::{Error, RefusedFor};
use crate::model::headers;
use crate::model::pending::{OutputBatches, PendingBatch};

const SUFFIX: &str = ".partix-cursors";
const LONGEST_STEM: usize = 249 - SUFFIX.len();
const NOTE_HEADER: &str = "partix.note";

/// Each transaction leaves a marker, which stays for as long as a tombstone, and is read by all.
const TOMBSTONE_MILLIS: &str = "600000";

/// Topics whose names are too long may share one, since the keys tell them apart.
pub(crate) fn topic_of_copies(topic: &str) -> Name {
    smol_str::format_smolstr!("{topic:.LONGEST_STEM$}{SUFFIX}")
}

pub(crate) fn holds_copies(topic: &str) -> bool {
    topic.ends_with(SUFFIX)
}

/// Records for a topic of cursors, in which this user may store them.
pub(crate) struct NewCopies {
    topic: Arc<TopicLayout>,
    batch: PendingBatch,
}

/// The copies of all groups' commits in one topic.
#[derive(Clone, Copy)]
pub(crate) struct Cursors<'a> {
    pub cluster: &'a Cluster,
    pub topic: &'a TopicLayout,
}

impl NewCopies {
    pub async fn store(&self, cluster: &Cluster) -> Result<(), Error> {
        cluster.append_cursors(&self.topic, &self.batch.chunk).await
    }

    /// So that they are stored with a transaction's commit, or not at all.
    pub fn add_to(self, outputs: &mut OutputBatches) {
        outputs.push((self.topic.name.clone(), self.batch));
    }
}

impl Cursors<'_> {
    /// One for each partition. A user who may not see them can have made none.
    pub async fn of_group(&self, group: &str) -> Result<Vec<Option<SavedOffset>>, Error> {
        let partitions = 0..self.topic.partitions();
        let copies = match self.cluster.layout(Action::read(&self.name())).await {
            Err(Error::UnknownTopic { .. } | Error::Refused { cause: RefusedFor::Right, .. }) => {
                return Ok(vec![None; partitions.len()]);
            }
            copies => copies?,
        };
        let find = |entries: &Entries| {
            let copy = |partition| self.read(partition, entries.get(&self.key(group, partition))?);
            partitions.map(copy).collect()
        };
        self.cluster.read_cursors(&copies, Instant::now(), find).await
    }

    /// Each copy, with its group and its partition, as of some moment since `since`.
    pub async fn of_all(
        &self,
        copies: &Arc<TopicLayout>,
        since: Instant,
    ) -> Result<Vec<(Name, u32, SavedOffset)>, Error> {
        let prefix = format!("{} ", self.topic.name);
        let copy = |(key, entry): (&str, &Entry)| {
            let (partition, group) = key.split_once(' ')?;
            let partition = partition.parse().ok()?;
            Some((Name::new(group), partition, self.read(partition, entry)?))
        };
        let find = |entries: &Entries| entries.under(&prefix).filter_map(copy).collect();
        self.cluster.read_cursors(copies, since, find).await
    }

    /// Call this before the commit, so that none is made that cannot be copied. It gives `None` if
    /// there is nothing to store.
    pub async fn prepare(
        &self,
        group: &str,
        offsets: &[NewOffset],
    ) -> Result<Option<NewCopies>, Error> {
        // With no copy, a dead-letter cursor starts at the first letter anyway.
        let is_cursor = DeadLetterTarget::is_cursor(&self.topic.name, group);
        let needs_none = |new: &NewOffset| new.is_deletion() || (is_cursor && new.offset == 0);
        if offsets.is_empty()
            || (offsets.iter().all(needs_none)
                && self.of_group(group).await?.iter().all(Option::is_none))
        {
            return Ok(None);
        }
        let Some(topic) = self.writable(group).await? else { return Ok(None) };
        let mut batch = PendingBatch::default();
        for new in offsets {
            let key = self.key(group, new.partition);
            let value = format!("{} {:x}", new.offset, self.topic.incarnation());
            let mut note = Vec::new();
            headers::push(&mut note, NOTE_HEADER, Some(new.note.as_bytes()));
            let record = RecordParts {
                key: Some(key.as_bytes()),
                value: Some(value.as_bytes()).filter(|_| !new.is_deletion()),
                headers: &note,
                timestamp: None,
            };
            batch.push(record, Some(0))?;
        }
        Ok(Some(NewCopies { topic, batch }))
    }

    /// Copies the commits that Kafka has now in these partitions.
    pub async fn renew(&self, group: &str, partitions: &[u32]) -> Result<(), Error> {
        // A transaction's commit shows a moment after its copy, which the one before must not follow.
        let (cluster, topic) = (self.cluster, self.topic);
        let commits = cluster.settled_commits(topic, group, Right::Describe, partitions).await?;
        let as_new = |&partition: &u32| {
            Some(NewOffset::again(
                self.topic,
                partition,
                commits.get(partition as usize)?.as_ref()?,
            ))
        };
        match self.prepare(group, &Vec::from_iter(partitions.iter().filter_map(as_new))).await? {
            Some(copies) => copies.store(self.cluster).await,
            None => Ok(()),
        }
    }

    /// Fails as a commit would for want of a copy.
    pub async fn check_rights(&self, group: &str) -> Result<(), Error> {
        self.writable(group).await.map(drop)
    }

    /// The topic of the copies, which is made or mended if need be. `None` if the cluster refuses
    /// that and the user has said that it may.
    async fn writable(&self, group: &str) -> Result<Option<Arc<TopicLayout>>, Error> {
        let logs = self.cluster.cursor_logs();
        if logs.goes_without(&self.topic.name, group) {
            return Ok(None);
        }
        match self.make_writable().await {
            // A copy that it could not keep up would one day take the place of a newer commit.
            Err(Error::Refused { .. })
                if self.cluster.clients().settings.may_forget_groups
                    && self.of_group(group).await?.iter().all(Option::is_none) =>
            {
                logs.note_going_without(&self.topic.name, group);
                Ok(None)
            }
            Err(Error::Refused { reason, cause }) => {
                let reason = format!(
                    "{reason}; that topic keeps a group's place when Kafka forgets it, which takes \
                     Read and Write, and Create while it is missing (or else, for a group that has \
                     nothing there, the broker's kafka_may_forget_groups)"
                );
                Err(Error::Refused { reason, cause })
            }
            topic => topic.map(Some),
        }
    }

    async fn make_writable(&self) -> Result<Arc<TopicLayout>, Error> {
        let (cluster, name) = (self.cluster, self.name());
        let look_up = || cluster.recent_layout(Action::publish(&name), None);
        let copies = match look_up().await {
            Err(Error::UnknownTopic { .. }) => {
                cluster.create(self.spec()).await?;
                look_up().await?
            }
            copies => copies?,
        };
        if !copies.allows(Right::Read) {
            return Err(Action::read(&name).explain(Code::TopicAuthorizationFailed, None));
        }
        cluster.check_cursors_once(&copies, || self.spec()).await?;
        Ok(copies)
    }

    fn spec(&self) -> CreateTopic {
        CreateTopic::new(self.name(), 1)
            .replication(self.topic.replication)
            .compact()
            .kafka_setting(TOMBSTONE_MS, TOMBSTONE_MILLIS)
            .or_any_existing()
    }

    fn name(&self) -> Name {
        topic_of_copies(&self.topic.name)
    }

    fn key(&self, group: &str, partition: u32) -> String {
        format!("{} {partition} {group}", self.topic.name)
    }

    /// `None` if it is of an earlier topic of this name.
    fn read(&self, partition: u32, entry: &Entry) -> Option<SavedOffset> {
        let (offset, incarnation) = entry.value.split_once(' ')?;
        let (offset, incarnation) =
            (offset.parse().ok()?, u64::from_str_radix(incarnation, 16).ok()?);
        let noted = read_note(&entry.note, offset, &self.topic.cluster_id);
        let saved = noted.unwrap_or(SavedOffset::plain(offset, self.topic.version(partition)));
        let is_of_this_topic = [0, self.topic.incarnation()].contains(&incarnation);
        is_of_this_topic.then_some(SavedOffset { kind: SavedAs::Copy, ..saved })
    }
}

impl Cluster {
    pub(crate) fn cursors<'a>(&'a self, topic: &'a TopicLayout) -> Cursors<'a> {
        Cursors { cluster: self, topic }
    }

    /// Called once `topic` is deleted. Copies that are left do no harm, since they name its
    /// incarnation.
    pub(crate) async fn delete_copies_of(&self, topic: &str) {
        let copies = topic_of_copies(topic);
        // Asking for a topic that this user may not see would be logged as a denial.
        let exists = self.layouts().await.is_ok_and(|all| all.iter().any(|it| it.name == copies));
        let may_be_shared = topic.len() >= LONGEST_STEM;
        if exists && !may_be_shared {
            let _ = self.delete(&copies).await;
        }
    }
}
