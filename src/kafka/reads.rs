//! `Fetch`, `Poll` and `Consume`. A read leaves its fetcher open, so that the next one finds records waiting,
//! and readers who are at about the same place share one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::client::CALL_TIME;
use super::cluster::{Cluster, LOOK_AGAIN};
use super::fetch::{FetchClient, FetchError, PartitionFetcher, Reservation};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::chunk::{ReadSize, Run};
use crate::model::error::Error;
use crate::model::position::Bounds;
use crate::model::record::{Record, Records};
use crate::model::time::from_now;

/// So many different places in one partition can be read at once. Each needs a client.
const MOST_FETCH_CLIENTS: usize = 16;

/// A buffer keeps this much behind its fetcher, and closes when unused for this long.
const WINDOW_BYTES: usize = 1 << 20;
const IDLE_TIME: Duration = Duration::from_secs(10);

/// An answer stops growing at this size.
const ANSWER_BYTES: usize = 16 << 20;

type ReadBuffers = RefCell<Vec<Rc<ReadBuffer>>>;

pub(super) struct Reads {
    cluster: Cluster,
    fetch_clients: Mutex<Vec<FetchClient>>,
    buffers: Rc<ReadBuffers>,
}

/// A fetcher, and the last records that came out of it.
struct ReadBuffer {
    topic: Name,
    partition: u32,
    fetcher: Mutex<PartitionFetcher>,
    /// Every record from `start` up to `next` is in `runs`.
    runs: RefCell<VecDeque<Run>>,
    start: Cell<u64>,
    next: Cell<u64>,
    used: Cell<Instant>,
}

impl ReadBuffer {
    /// Adds records from `offset` on to `out`, counts them against `size`, and returns where to go on.
    fn copy(&self, offset: u64, size: &mut ReadSize, out: &mut Vec<Record>) -> u64 {
        for whole in self.runs.borrow().iter().filter(|run| run.end() > offset) {
            let mut run = whole.clone();
            run.advance(offset.saturating_sub(run.offset()) as usize);
            size.take_from(&mut run);
            out.extend(run.records(self.partition));
            if run.end() < whole.end() {
                return run.end();
            }
        }
        self.next.get()
    }

    /// Waits until it holds something beyond `offset`, whoever reads that in.
    async fn extend_past(&self, offset: u64) -> Result<(), FetchError> {
        let mut fetcher = self.fetcher.lock().await;
        if self.next.get() > offset {
            return Ok(());
        }
        let fresh =
            poll_fn(|cx| fetcher.poll_read(cx, ReadSize { records: 1024, bytes: WINDOW_BYTES }))
                .await?;
        let mut runs = self.runs.borrow_mut();
        let mut bytes: usize = runs.iter().map(Run::stored_size).sum();
        while (bytes > WINDOW_BYTES || runs.len() > 256)
            && let Some(old) = runs.pop_front()
        {
            bytes -= old.stored_size();
            self.start.set(old.end());
        }
        runs.extend(fresh);
        self.next.set(fetcher.next());
        Ok(())
    }
}

impl Reads {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, fetch_clients: Mutex::default(), buffers: Rc::default() }
    }

    pub fn forget(&self, topic: &str) {
        self.buffers.borrow_mut().retain(|buffer| buffer.topic != topic);
    }

    pub async fn fetch(
        &self,
        topic: &Name,
        offset: u64,
        options: ReadOptions,
    ) -> Result<Records, Error> {
        let patience = from_now(options.wait);
        let start_in = |bounds: Bounds, at| {
            bounds.start_read(topic, options.partition, at, options.if_evicted)
        };
        let mut bounds = self.cluster.bounds_of(topic, options.partition).await?;
        let mut next = start_in(bounds, offset)?;
        let (mut records, mut gap, deadline) = (Vec::new(), offset..next, from_now(CALL_TIME));
        let mut size = ReadSize { bytes: options.size.bytes.min(ANSWER_BYTES), ..options.size };
        while !size.is_used_up() {
            // Below the end, the records are there and only have to arrive.
            let is_due = next < bounds.end;
            if !is_due && (!records.is_empty() || Instant::now() >= patience) {
                break;
            }
            let step = async {
                let buffer =
                    self.buffer(topic, options.partition, next).await.map_err(FetchError::Fatal)?;
                if buffer.next.get() == next {
                    buffer.extend_past(next).await.inspect_err(|_| self.close(&buffer))?;
                }
                Ok(buffer)
            };
            match timeout_at(if is_due { deadline } else { patience }, step).await {
                Ok(Ok(buffer)) if buffer.start.get() <= next => {
                    next = buffer.copy(next, &mut size, &mut records);
                }
                Ok(Ok(_moved_on)) => {}
                _ if !records.is_empty() => break,
                Ok(Err(FetchError::Fatal(error))) => return Err(error),
                Ok(Err(FetchError::PositionLost)) => {
                    sleep(LOOK_AGAIN).await;
                    self.cluster.count_partitions(topic).await?;
                    bounds = self.cluster.bounds_of(topic, options.partition).await?;
                    let start = start_in(bounds, next)?;
                    if start > next {
                        (gap.end, next) = (start, start);
                    }
                }
                Err(_) if is_due => {
                    let reason =
                        format!("Kafka sent no records of topic {topic:?} within {CALL_TIME:?}");
                    return Err(Error::Unavailable { reason });
                }
                Err(_) => break,
            }
        }
        Ok(Records::new(records, next).with_gap(gap))
    }

    fn find(&self, topic: &str, partition: u32, offset: u64) -> Option<Rc<ReadBuffer>> {
        let buffers = self.buffers.borrow();
        let mut candidates =
            buffers.iter().filter(|it| it.topic == topic && it.partition == partition);
        let buffer = candidates.find(|it| (it.start.get()..=it.next.get()).contains(&offset))?;
        buffer.used.set(Instant::now());
        Some(buffer.clone())
    }

    async fn buffer(
        &self,
        topic: &Name,
        partition: u32,
        offset: u64,
    ) -> Result<Rc<ReadBuffer>, Error> {
        if let Some(buffer) = self.find(topic, partition, offset) {
            return Ok(buffer);
        }
        let mut fetch_clients = self.fetch_clients.lock().await;
        if let Some(buffer) = self.find(topic, partition, offset) {
            return Ok(buffer);
        }
        let fetcher =
            self.reservation(&mut fetch_clients, topic, partition).await?.open(offset).await?;
        let buffer = Rc::new(ReadBuffer {
            topic: topic.clone(),
            partition,
            fetcher: Mutex::new(fetcher),
            runs: RefCell::default(),
            start: Cell::new(offset),
            next: Cell::new(offset),
            used: Cell::new(Instant::now()),
        });
        self.buffers.borrow_mut().push(buffer.clone());
        actix::spawn(close_when_idle(Rc::downgrade(&self.buffers), Rc::downgrade(&buffer)));
        Ok(buffer)
    }

    /// A free reservation: on a client that exists, on a new one, or in place of an idle buffer.
    async fn reservation(
        &self,
        fetch_clients: &mut Vec<FetchClient>,
        topic: &Name,
        partition: u32,
    ) -> Result<Reservation, Error> {
        for _ in 0..20 {
            if let Some(reservation) =
                fetch_clients.iter().find_map(|it| it.reserve(topic, partition))
            {
                return Ok(reservation);
            }
            let idle = {
                let buffers = self.buffers.borrow();
                let here =
                    buffers.iter().filter(|it| it.topic == *topic && it.partition == partition);
                here.filter(|it| Rc::strong_count(it) == 1).min_by_key(|it| it.used.get()).cloned()
            };
            // A few clients are kept for readers who take turns; more only for those who overlap.
            if fetch_clients.len() < if idle.is_some() { 3 } else { MOST_FETCH_CLIENTS } {
                fetch_clients
                    .push(FetchClient::new(self.cluster.clients(), "partix-reader").await?);
            } else {
                idle.into_iter().for_each(|buffer| self.close(&buffer));
                sleep(LOOK_AGAIN / 2).await;
            }
        }
        Err(Error::Busy {
            what: "reads at different places in this partition",
            limit: MOST_FETCH_CLIENTS,
        })
    }

    fn close(&self, buffer: &Rc<ReadBuffer>) {
        self.buffers.borrow_mut().retain(|other| !Rc::ptr_eq(other, buffer));
    }
}

async fn close_when_idle(buffers: Weak<ReadBuffers>, buffer: Weak<ReadBuffer>) {
    while buffer.strong_count() > 0 {
        sleep(IDLE_TIME).await;
        let Some(buffers) = buffers.upgrade() else { return };
        buffers
            .borrow_mut()
            .retain(|it| Rc::strong_count(it) > 1 || it.used.get().elapsed() < IDLE_TIME);
    }
}
