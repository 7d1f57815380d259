//! Reading a topic of cursors, and adding to it. What was read is kept for a while, so that the next
//! look costs only what is new.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;

use super::entries::Entries;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::Lane;
use crate::kafka::net::errors::{Action, CALL_TIME};
use crate::kafka::read::log::PartitionLog;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::time::to_millis;
use crate::wire::batch_writer::BatchWriter;
use crate::wire::messages::{ProducePartition, ProduceRequest, ProduceTopic};

/// Far less than a tombstone stays, so that none is missed between two looks.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// Beyond either of these, all is forgotten and read anew.
const MOST_KEPT: usize = 10_000;
const MOST_KEPT_BYTES: usize = 128 << 20;

/// Small enough for any topic's `max.message.bytes`.
const BATCH_BYTES: usize = 60_000;
const ALL_REPLICAS: i16 = -1;

/// Kafka logs each denial, so a group that goes without copies asks for them only this often.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(crate) struct CursorLogs {
    /// By the name and the id of a topic of cursors.
    kept: Mutex<HashMap<(Name, u128), Kept>>,
    /// By topic and group, when each began to go without.
    refused: Mutex<HashMap<(Name, Name), Instant>>,
}

struct Kept {
    log: Arc<CursorLog>,
    used: Instant,
}

#[derive(Default)]
struct CursorLog {
    read: tokio::sync::Mutex<Option<ReadSoFar>>,
    bytes: AtomicUsize,
    is_checked: AtomicBool,
}

struct ReadSoFar {
    log: PartitionLog,
    entries: Entries,
    next: u64,
    began: Instant,
}

impl CursorLogs {
    pub(super) fn goes_without(&self, topic: &Name, group: &str) -> bool {
        let since = self.refused.lock().get(&(topic.clone(), group.into())).copied();
        since.is_some_and(|since| since.elapsed() < ASK_AGAIN_AFTER)
    }

    pub(super) fn note_going_without(&self, topic: &Name, group: &str) {
        let mut refused = self.refused.lock();
        if refused.len() >= MOST_KEPT {
            refused.clear();
        }
        refused.insert((topic.clone(), group.into()), Instant::now());
    }

    fn of(&self, topic: &TopicLayout) -> Arc<CursorLog> {
        let (mut all, key) = (self.kept.lock(), (topic.name.clone(), topic.id));
        if !all.contains_key(&key) {
            all.retain(|_, kept| kept.used.elapsed() < KEPT_FOR);
            let bytes: usize = all.values().map(|it| it.log.bytes.load(Ordering::Relaxed)).sum();
            if all.len() >= MOST_KEPT || bytes > MOST_KEPT_BYTES {
                all.clear();
            }
        }
        let used = Instant::now();
        let kept = all.entry(key).or_insert_with(|| Kept { log: Arc::default(), used });
        kept.used = used;
        kept.log.clone()
    }
}

impl ReadSoFar {
    async fn from_start(cluster: &Cluster, topic: &Arc<TopicLayout>) -> Result<Self, Error> {
        Ok(Self {
            began: Instant::now(),
            next: cluster.bounds_of(topic, 0).await?.earliest,
            log: PartitionLog::new(cluster, topic.clone(), 0),
            entries: Entries::default(),
        })
    }

    async fn up_to_end(mut self) -> Result<Self, Error> {
        let (began, entries) = (Instant::now(), &mut self.entries);
        self.next = self.log.scan(self.next, |batch| entries.take(batch)).await?;
        Ok(Self { began, ..self })
    }
}

impl Cluster {
    /// Gives `look` the entries as they were at some moment since `since`.
    pub(super) async fn read_cursors<T>(
        &self,
        topic: &Arc<TopicLayout>,
        since: Instant,
        look: impl FnOnce(&Entries) -> T,
    ) -> Result<T, Error> {
        let (log, asked) = (self.cursor_logs().of(topic), Instant::now());
        let mut kept = log.read.lock().await;
        // Taken out meanwhile, so that a read that fails or is given up leaves nothing half done.
        let read = match kept.take() {
            Some(read) if read.began >= since => Some(read),
            Some(read) if read.began.elapsed() < KEPT_FOR => match read.up_to_end().await {
                Err(Error::OffsetOutOfRange { .. } | Error::Truncated { .. }) => None,
                read => Some(read?),
            },
            _ => None,
        };
        let read = match read {
            Some(read) => read,
            None if asked.elapsed() > CALL_TIME => return Err(Action::read(&topic.name).late()),
            None => ReadSoFar::from_start(self, topic).await?.up_to_end().await?,
        };
        log.bytes.store(read.entries.bytes(), Ordering::Relaxed);
        Ok(look(&kept.insert(read).entries))
    }

    /// Says that the topic ends at `end`, as of `asked`. If all of that is read, the next look that is
    /// content with that moment costs nothing.
    pub(crate) fn note_cursors_end(&self, topic: &TopicLayout, end: u64, asked: Instant) {
        let log = self.cursor_logs().of(topic);
        if let Ok(mut kept) = log.read.try_lock()
            && let Some(read) = kept.as_mut().filter(|read| read.next >= end)
        {
            read.began = read.began.max(asked);
        }
    }

    pub(super) async fn check_cursors_once(
        &self,
        topic: &Arc<TopicLayout>,
        spec: impl FnOnce() -> CreateTopic,
    ) -> Result<(), Error> {
        let log = self.cursor_logs().of(topic);
        if !log.is_checked.load(Ordering::Relaxed) {
            self.keep_cursors(topic, &spec()).await?;
            log.is_checked.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// It does not go through the publisher, where it would wait behind the user's records. A record
    /// that is stored twice does no harm here.
    pub(super) async fn append_cursors(
        &self,
        topic: &Arc<TopicLayout>,
        records: &Chunk,
    ) -> Result<(), Error> {
        for records in batches(records) {
            let partitions = vec![ProducePartition { partition: 0, records }];
            let request = &ProduceRequest {
                transaction: None,
                acks: ALL_REPLICAS,
                timeout_ms: CALL_TIME.as_millis() as i32 / 2,
                topics: vec![ProduceTopic { name: topic.name.clone(), partitions }],
            };
            let stored = self.at_leaders(topic, |topic| self.produce(topic, request)).await;
            stored.map_err(|error| match error {
                // It is made again at the next try.
                Error::UnknownTopic { .. } => {
                    Action::publish(&topic.name).unavailable("it has been deleted")
                }
                error => error,
            })?;
        }
        Ok(())
    }

    async fn produce(
        &self,
        topic: Arc<TopicLayout>,
        request: &ProduceRequest,
    ) -> Result<(), Error> {
        let action = Action::publish(&topic.name);
        let answer = self.brokers().ask(topic.leader(0)?, Lane::Questions, request).await?;
        let stored = answer.topics.first().and_then(|topic| topic.partitions.first());
        action.check(stored.ok_or_else(|| action.unanswered())?.error)
    }
}

fn batches(records: &Chunk) -> Vec<Bytes> {
    let timestamp = Some(to_millis(SystemTime::now()));
    let mut rest = records.iter().map(|record| RecordParts { timestamp, ..record }).peekable();
    let mut batches = Vec::new();
    while rest.peek().is_some() {
        let (mut batch, mut count) = (BatchWriter::new(0, 0), 0);
        let room = |count| if count == 0 { usize::MAX } else { BATCH_BYTES };
        while rest.next_if(|&record| batch.try_push(count, record, room(count))).is_some() {
            count += 1;
        }
        batches.push(batch.finish(count).into());
    }
    batches
}
