//! `Fetch`, `Poll` and `Consume`. Kafka sends whole batches, so what a small read leaves over is
//! kept for the next. A read first asks what the log is now, so that nothing stale is served. Only a
//! reader that is catching up goes without, as a consumer does.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::keys::ReadKeys;
use super::log::PartitionLog;
use super::repeats;
use super::unpack::FetchedRuns;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, retry};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::chunk::{ReadSize, Run};
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::position::{Bounds, IfEvicted, LogVersion};
use crate::model::record::Records;
use crate::model::time::from_now;

/// An answer stops growing at this size.
const ANSWER_BYTES: usize = 16 << 20;

/// The size of a fetch in the background. One is unpacked in one go, and a search, which reads backwards,
/// has no use for what it brings beyond the read.
const BACKGROUND_FETCH_BYTES: usize = 256 << 10;

/// The most reads that gather records at once. Those that only wait do not count.
const MOST_GATHERING: usize = 32;

/// What is left over is kept up to these limits, and for this long.
const LEFTOVER_BYTES: usize = 64 << 20;
const MOST_LEFTOVERS: usize = 1024;
const LEFTOVER_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Reads {
    cluster: Cluster,
    gathering: Arc<Semaphore>,
    leftovers: Rc<RefCell<VecDeque<Leftover>>>,
}

struct Leftover {
    place: Place,
    start: u64,
    fetched: Rc<FetchedRuns>,
    since: Instant,
}

#[derive(PartialEq)]
struct Place {
    topic: Name,
    partition: u32,
    log: LogVersion,
    shown: Shown,
}

impl Place {
    fn of(log: &PartitionLog, shown: Shown) -> Self {
        Self { topic: log.topic().into(), partition: log.partition(), log: log.version(), shown }
    }
}

impl Reads {
    pub fn new(cluster: Cluster) -> Self {
        let leftovers = Rc::default();
        actix::spawn(sweep(Rc::downgrade(&leftovers), cluster.read_keys().clone()));
        Self { cluster, gathering: Arc::new(Semaphore::new(MOST_GATHERING)), leftovers }
    }

    pub async fn fetch(
        &self,
        topic: &str,
        offset: u64,
        options: ReadOptions,
    ) -> Result<Records, Error> {
        if let Some(records) = self.catch_up(topic, offset, options).await {
            return records;
        }
        let open = || async {
            let incarnation = options.log.map(|known| known.incarnation);
            let layout = self.cluster.look_up(Action::read(topic), incarnation).await?;
            layout.scope(Some(options.partition))?;
            if let Some(known) = options.log {
                let log = PartitionLog::new(&self.cluster, layout.clone(), options.partition);
                log.check_continues(known, offset).await?;
            }
            Ok(layout)
        };
        let layout = retry(open).await?;
        let bounds = self.cluster.bounds_of(&layout, options.partition).await?;
        self.gather(layout, bounds, offset, options).await
    }

    /// For a read that has a group.
    pub async fn fetch_in(
        &self,
        layout: Arc<TopicLayout>,
        offset: u64,
        options: ReadOptions,
    ) -> Result<Records, Error> {
        let bounds = self.cluster.bounds_of(&layout, options.partition).await?;
        let options = ReadOptions { shown: Shown::EachRequestOnce, ..options };
        self.gather(layout, bounds, offset, options).await
    }

    /// `None` unless the reader is behind in a log that is not known to have changed. If it has,
    /// Kafka refuses the fetch.
    async fn catch_up(
        &self,
        topic: &str,
        offset: u64,
        options: ReadOptions,
    ) -> Option<Result<Records, Error>> {
        let known = options.log.filter(|_| options.is_behind)?;
        let layout = self.cluster.recent_layout(Action::read(topic), Some(options.partition)).await;
        let layout = layout.ok().filter(|layout| layout.version(options.partition) == known)?;
        let unknown = Bounds { earliest: 0, end: u64::MAX };
        Some(self.gather(layout, unknown, offset, options).await)
    }

    async fn gather(
        &self,
        layout: Arc<TopicLayout>,
        bounds: Bounds,
        offset: u64,
        options: ReadOptions,
    ) -> Result<Records, Error> {
        let (ReadOptions { partition, if_evicted, .. }, patience) =
            (options, from_now(options.wait));
        let mut next = bounds.start_read(&layout.name, partition, offset, if_evicted)?;
        let (mut records, mut gap) = (Vec::new(), offset..next);
        let mut size = ReadSize { bytes: options.size.bytes.min(ANSWER_BYTES), ..options.size };
        let (mut log, mut permit) =
            (PartitionLog::new(&self.cluster, layout.clone(), partition), None);
        let mut first_removed = None;
        while !size.is_used_up() {
            let has_result = !records.is_empty() || (options.is_only_waiting && next > offset);
            let may_wait = !has_result && Instant::now() < patience;
            if next >= bounds.end && !may_wait {
                break;
            }
            if permit.is_none() {
                permit = self.gathering.clone().acquire_owned().await.ok().map(Arc::new);
            }
            match self.read(&mut log, next, size.records, options, permit.clone()).await {
                Ok(fetched) if fetched.next > next => {
                    let take = |run: Run| records.extend(run.records(partition));
                    let passed = next..fetched.copy(next, &mut size, take);
                    next = passed.end;
                    first_removed = first_removed.or(fetched.first_removed(passed));
                }
                Ok(nothing) if may_wait => {
                    permit = None;
                    let _ = timeout_at(patience, log.changed_since(nothing.stable_end)).await;
                }
                Ok(_) => break,
                Err(_) if has_result => break,
                Err(Error::OffsetOutOfRange { earliest, .. })
                    if if_evicted == IfEvicted::Skip && earliest > next =>
                {
                    (gap.end, next) = (earliest, earliest);
                }
                Err(error) => return Err(error),
            }
        }
        let mut records = Records::new(records, next).with_gap(gap);
        records.log = Some(log.version());
        records.first_removed = first_removed;
        Ok(records)
    }

    async fn read(
        &self,
        log: &mut PartitionLog,
        offset: u64,
        records: usize,
        ReadOptions { shown, fetched_since, is_in_background, .. }: ReadOptions,
        permit: Option<Arc<OwnedSemaphorePermit>>,
    ) -> Result<Rc<FetchedRuns>, Error> {
        let (place, since) = (Place::of(log, shown), Instant::now());
        let holds = |it: &&Leftover| {
            (it.start..it.fetched.next).contains(&offset)
                && it.place == place
                && Some(it.since) >= fetched_since
        };
        if let Some(leftover) = self.leftovers.borrow().iter().rev().find(holds) {
            return Ok(leftover.fetched.clone());
        }
        let most = self.cluster.clients().settings.fetch_bytes;
        let most = if is_in_background { most.min(BACKGROUND_FETCH_BYTES) } else { most };
        let (mut reader, bytes) = (log.clone(), records.saturating_mul(1 << 10).max(64 << 10));
        let read = async move {
            let _permit = permit;
            let mut fetched = reader.read(offset, bytes.min(most)).await?;
            if shown != Shown::AllStored && fetched.next > offset {
                let marks = repeats::judge(&reader, offset, &fetched).await?;
                fetched.pass_over(&marks, shown);
            }
            Ok((fetched, reader))
        };
        // It outlives a caller that gives up, or the next try would have to read back from the start.
        let (done, is_done) = oneshot::channel::<Result<_, Error>>();
        self.cluster.clients().io.spawn(async move { _ = done.send(read.await) });
        let fetched;
        (fetched, *log) = is_done.await.map_err(|_| Error::Closed)??;
        let (fetched, place) = (Rc::new(fetched), Place::of(log, shown));
        if fetched.next > offset {
            self.keep(Leftover { place, start: offset, fetched: fetched.clone(), since });
        }
        Ok(fetched)
    }

    fn keep(&self, leftover: Leftover) {
        let mut leftovers = self.leftovers.borrow_mut();
        // Its reader is done with the one before, and another can fetch it again.
        leftovers.retain(|it| it.fetched.next != leftover.start || it.place != leftover.place);
        leftovers.push_back(leftover);
        let mut bytes: usize = leftovers.iter().map(|it| it.fetched.bytes).sum();
        while (bytes > LEFTOVER_BYTES || leftovers.len() > MOST_LEFTOVERS)
            && let Some(oldest) = leftovers.pop_front()
        {
            bytes -= oldest.fetched.bytes;
        }
    }

    /// For brokers with no topic ids, where a new topic of this name would look like the old.
    pub fn forget(&self, topic: &str) {
        self.leftovers.borrow_mut().retain(|it| it.place.topic != topic);
        self.cluster.read_keys().forget(topic);
    }
}

/// Frees what readers have left behind.
async fn sweep(leftovers: Weak<RefCell<VecDeque<Leftover>>>, keys: Arc<ReadKeys>) {
    loop {
        sleep(LEFTOVER_TIME / 2).await;
        let Some(leftovers) = leftovers.upgrade() else { return };
        leftovers.borrow_mut().retain(|it| it.since.elapsed() < LEFTOVER_TIME);
        keys.sweep();
    }
}
