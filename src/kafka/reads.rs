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

/// A window keeps this much behind its fetcher, and closes when unused for this long.
const WINDOW_BYTES: usize = 1 << 20;
const IDLE_TIME: Duration = Duration::from_secs(10);

/// An answer stops growing at this size.
const ANSWER_BYTES: usize = 16 << 20;

type Windows = RefCell<Vec<Rc<Window>>>;

pub(super) struct Reads {
    cluster: Cluster,
    fetch_clients: Mutex<Vec<FetchClient>>,
    windows: Rc<Windows>,
}

/// A fetcher, and the last records that came out of it.
struct Window {
    topic: Name,
    partition: u32,
    fetcher: Mutex<PartitionFetcher>,
    /// Every record from `start` up to `next` is in `runs`.
    runs: RefCell<VecDeque<Run>>,
    start: Cell<u64>,
    next: Cell<u64>,
    used: Cell<Instant>,
}

impl Window {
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
        let mut bytes: usize = runs.iter().map(Run::cost).sum();
        while (bytes > WINDOW_BYTES || runs.len() > 256)
            && let Some(old) = runs.pop_front()
        {
            bytes -= old.cost();
            self.start.set(old.end());
        }
        runs.extend(fresh);
        self.next.set(fetcher.next());
        Ok(())
    }
}

impl Reads {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, fetch_clients: Mutex::default(), windows: Rc::default() }
    }

    pub fn forget(&self, topic: &str) {
        self.windows.borrow_mut().retain(|window| window.topic != topic);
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
                let window =
                    self.window(topic, options.partition, next).await.map_err(FetchError::Fatal)?;
                if window.next.get() == next {
                    window.extend_past(next).await.inspect_err(|_| self.close(&window))?;
                }
                Ok(window)
            };
            match timeout_at(if is_due { deadline } else { patience }, step).await {
                Ok(Ok(window)) if window.start.get() <= next => {
                    next = window.copy(next, &mut size, &mut records);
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

    fn find(&self, topic: &str, partition: u32, offset: u64) -> Option<Rc<Window>> {
        let windows = self.windows.borrow();
        let mut candidates =
            windows.iter().filter(|it| it.topic == topic && it.partition == partition);
        let window = candidates.find(|it| (it.start.get()..=it.next.get()).contains(&offset))?;
        window.used.set(Instant::now());
        Some(window.clone())
    }

    async fn window(&self, topic: &Name, partition: u32, offset: u64) -> Result<Rc<Window>, Error> {
        if let Some(window) = self.find(topic, partition, offset) {
            return Ok(window);
        }
        let mut fetch_clients = self.fetch_clients.lock().await;
        if let Some(window) = self.find(topic, partition, offset) {
            return Ok(window);
        }
        let fetcher =
            self.reservation(&mut fetch_clients, topic, partition).await?.open(offset).await?;
        let window = Rc::new(Window {
            topic: topic.clone(),
            partition,
            fetcher: Mutex::new(fetcher),
            runs: RefCell::default(),
            start: Cell::new(offset),
            next: Cell::new(offset),
            used: Cell::new(Instant::now()),
        });
        self.windows.borrow_mut().push(window.clone());
        actix::spawn(close_when_idle(Rc::downgrade(&self.windows), Rc::downgrade(&window)));
        Ok(window)
    }

    /// A free reservation: on a client that exists, on a new one, or in place of an idle window.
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
                let windows = self.windows.borrow();
                let here =
                    windows.iter().filter(|it| it.topic == *topic && it.partition == partition);
                here.filter(|it| Rc::strong_count(it) == 1).min_by_key(|it| it.used.get()).cloned()
            };
            // A few clients are kept for readers who take turns; more only for those who overlap.
            if fetch_clients.len() < if idle.is_some() { 3 } else { MOST_FETCH_CLIENTS } {
                fetch_clients
                    .push(FetchClient::new(self.cluster.clients(), "partix-reader").await?);
            } else {
                idle.into_iter().for_each(|window| self.close(&window));
                sleep(LOOK_AGAIN / 2).await;
            }
        }
        Err(Error::Busy {
            what: "reads at different places in this partition",
            limit: MOST_FETCH_CLIENTS,
        })
    }

    fn close(&self, window: &Rc<Window>) {
        self.windows.borrow_mut().retain(|other| !Rc::ptr_eq(other, window));
    }
}

async fn close_when_idle(windows: Weak<Windows>, window: Weak<Window>) {
    while window.strong_count() > 0 {
        sleep(IDLE_TIME).await;
        let Some(windows) = windows.upgrade() else { return };
        windows
            .borrow_mut()
            .retain(|it| Rc::strong_count(it) > 1 || it.used.get().elapsed() < IDLE_TIME);
    }
}
