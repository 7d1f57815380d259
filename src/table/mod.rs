//! A topic's records as a map from their keys.

mod builder;
mod follower;
mod freshness;
mod homes;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use parking_lot::RwLock;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

pub use self::builder::TableBuilder;
use crate::backend::TopicRequest;
use crate::broker::Broker;
use crate::consumer::{AwaitOutputs, earlier_outputs};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::topic::{Topic, TopicRef};

/// How long a table may get no further before a wait for it fails.
const PATIENCE: Duration = Duration::from_secs(30);

type Rows<V> = HashMap<Vec<u8>, Row<V>>;

struct Row<V> {
    value: V,
    /// Where its key's records are.
    partition: u32,
}

/// A partition that the table has not found yet is unread.
fn offset_in(offsets: &[u64], partition: u32) -> u64 {
    offsets.get(partition as usize).copied().unwrap_or(0)
}

/// State that is kept up from a topic, by record key, and that knows when it is current.
///
/// It is read from any thread with no message, and clones share it. A tombstone removes its key,
/// and a repeat of an [idempotency key](crate::Publish::idempotency_key) is left out. It has no
/// group: each table reads its topic from the start.
///
/// ```
/// # #[cfg(feature = "json")] #[actix::main] async fn main() -> Result<(), partix::Error> {
/// use actix::Actor;
/// use partix::{Broker, CreateTopic, Publish, Table, Topic};
///
/// let (broker, cents) = (Broker::default().start(), Topic::<i64>::json("cents", 4));
/// broker.send(CreateTopic::from(&cents).keep_forever()).await??;
/// let balances = Table::fold(&broker, &cents, |sum: &mut i64, cents| *sum += cents).await?;
///
/// broker.send(Publish::new(&cents, 950).key("ada")).await??;
/// broker.send(Publish::new(&cents, -200).key("ada")).await??;
/// balances.sync().await?;
/// assert_eq!(balances.get("ada")?, Some(750));
/// # Ok(()) }
/// # #[cfg(not(feature = "json"))] fn main() {}
/// ```
///
/// A table that can no longer be right fails, and every method then gives [`Error::TableFailed`]: it has missed
/// records, one has no key or does not decode, a key is [in two partitions](TableBuilder::allow_moved_keys),
/// its fold has panicked, or its topic is gone.
/// Once its broker is gone, they give [`Error::Closed`].
pub struct Table<V> {
    shared: Arc<TableShared<V>>,
    changes: watch::Receiver<()>,
    /// Dropped with the last clone, which ends the task that follows the topic.
    _keeps_following: Arc<oneshot::Sender<()>>,
}

struct TableShared<V> {
    broker: Addr<Broker>,
    topic: Name,
    incarnation: u64,
    rows: RwLock<Result<Rows<V>, Error>>,
    /// Also sent when the table fails.
    progress: watch::Sender<Progress>,
    changes: watch::Sender<()>,
}

#[derive(Default, PartialEq)]
struct Progress {
    /// The rows hold all that lies below these.
    offsets: Vec<u64>,
    skipped: u64,
}

impl Table<()> {
    /// For a table of a topic that is only bytes, or one that skips what it cannot use.
    pub fn builder<R: TopicRef>(broker: &Addr<Broker>, topic: R) -> TableBuilder<R::Payload> {
        TableBuilder::new(broker.clone(), topic.topic_name(), topic.format())
    }
}

impl<V: Send + Sync + 'static> Table<V> {
    /// Each key's newest value. It resolves once it has read all there is.
    ///
    /// It is refused if the topic's records expire, or it has lost some in any way but compaction.
    pub async fn latest(broker: &Addr<Broker>, topic: &Topic<V>) -> Result<Self, Error> {
        Table::builder(broker, topic).latest().await
    }

    /// Each key's values, folded in order into a `V` that begins as its default. It resolves once it
    /// has read all there is. `fold` runs on the broker's thread, so keep it quick.
    ///
    /// It is refused if the topic is compacted, its records expire, or it has lost some.
    pub async fn fold<T: 'static>(
        broker: &Addr<Broker>,
        topic: &Topic<T>,
        fold: impl FnMut(&mut V, T) + Send + 'static,
    ) -> Result<Self, Error>
    where
        V: Default,
    {
        Table::builder(broker, topic).fold(fold).await
    }
}

impl<V> Table<V> {
    /// A copy of the key's value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<V>, Error>
    where
        V: Clone,
    {
        self.shared.read(|rows| rows.get(key.as_ref()).map(|row| row.value.clone()))
    }

    /// How many keys it has.
    pub fn len(&self) -> Result<usize, Error> {
        self.shared.read(HashMap::len)
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> Result<bool, Error> {
        self.shared.read(HashMap::is_empty)
    }

    /// A copy of all of it, as of one moment.
    pub fn snapshot(&self) -> Result<HashMap<Vec<u8>, V>, Error>
    where
        V: Clone,
    {
        self.shared
            .read(|rows| rows.iter().map(|(key, row)| (key.clone(), row.value.clone())).collect())
    }

    /// How many records it has passed over, if it was built to [skip](TableBuilder::skip_bad_records).
    pub fn skipped(&self) -> u64 {
        self.shared.progress.borrow().skipped
    }

    /// Waits until it holds every publish that was acknowledged before this call.
    ///
    /// In a transform's call it also waits for the outputs of that partition's earlier records, so a
    /// transform may decide on what it has written. While those are held up, this fails with
    /// [`Error::Unavailable`], which spends no attempt. The same goes for a task or an actor that the call
    /// waits for, but there a transform with concurrency is sure to see only its own key's earlier outputs.
    ///
    /// If it gets no further for 30 s, this fails with [`Error::Unavailable`] and the table goes on.
    pub async fn sync(&self) -> Result<(), Error> {
        let TableShared { broker, topic, incarnation, progress, .. } = &*self.shared;
        self.shared.check()?;
        match earlier_outputs(topic) {
            Some(stored) => stored.await?,
            None => self.shared.outputs_for_running_calls().await?,
        }
        let info = Broker::client(broker).ask_topic(topic, TopicRequest::Describe).await?;
        if info.incarnation != *incarnation {
            return Err(self.shared.failure(Error::replaced_topic(topic)));
        }
        let mut progress = progress.subscribe();
        loop {
            let behind = {
                let offsets = &progress.borrow_and_update().offsets;
                info.partitions.iter().find(|it| offset_in(offsets, it.partition) < it.end)
            };
            self.shared.check()?;
            let Some(behind) = behind else { return Ok(()) };
            if timeout(PATIENCE, progress.changed()).await.is_err() {
                let partition = behind.partition;
                let reason = format!(
                    "the table of topic {topic:?} is behind in partition {partition}, and has got no \
                     further for {PATIENCE:?}"
                );
                return Err(Error::Unavailable { reason });
            }
        }
    }

    /// Waits for a record to be applied, unless one has been since this clone last waited here.
    pub async fn changed(&mut self) -> Result<(), Error> {
        self.shared.check()?;
        let _ = self.changes.changed().await;
        self.shared.check()
    }
}

impl<V> TableShared<V> {
    /// Any of them may be waiting for this `sync`.
    async fn outputs_for_running_calls(&self) -> Result<(), Error> {
        let late = |_| Error::Unavailable {
            reason: format!(
                "a transform has not stored its outputs to topic {:?} within {PATIENCE:?}, and is still in a call",
                self.topic
            ),
        };
        timeout(PATIENCE, self.broker.send(AwaitOutputs(self.topic.clone())))
            .await
            .map_err(late)??
    }

    fn read<R>(&self, read: impl FnOnce(&Rows<V>) -> R) -> Result<R, Error> {
        self.rows.read().as_ref().map(read).map_err(Error::clone)
    }
}

impl<V> Clone for Table<V> {
    fn clone(&self) -> Self {
        let Self { shared, changes, _keeps_following } = self;
        Self {
            shared: shared.clone(),
            changes: changes.clone(),
            _keeps_following: _keeps_following.clone(),
        }
    }
}

impl<V> fmt::Debug for Table<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("topic", &self.shared.topic).finish_non_exhaustive()
    }
}
