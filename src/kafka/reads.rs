//! `Fetch` and its kin. A read leaves its tap open, so that the next one finds records waiting,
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
use super::tap::{Manifold, Outlet, Tap, Trouble};
use crate::message::read::Want;
use crate::model::Name;
use crate::model::chunk::Run;
use crate::model::error::Error;
use crate::model::record::{Record, Records};
use crate::model::time::from_now;

/// So many different places in one partition can be read at once. Each needs a client.
const MOST_MANIFOLDS: usize = 16;

/// A window keeps this much behind its tap, and closes when unused for this long.
const WINDOW_BYTES: usize = 1 << 20;
const IDLE_TIME: Duration = Duration::from_secs(10);

/// An answer stops growing at this size.
const ANSWER_BYTES: usize = 16 << 20;

type Windows = RefCell<Vec<Rc<Window>>>;

pub(super) struct Reads {
    cluster: Cluster,
    manifolds: Mutex<Vec<Manifold>>,
    windows: Rc<Windows>,
}

/// A tap, and the last records that came out of it.
struct Window {
    topic: Name,
    partition: u32,
    tap: Mutex<Tap>,
    /// Every record from `start` up to `next` is in `runs`.
    runs: RefCell<VecDeque<Run>>,
    start: Cell<u64>,
    next: Cell<u64>,
    used: Cell<Instant>,
}

impl Window {
    /// Adds records from `offset` on to `out`, up to `max` in all, and returns where to go on.
    fn copy(&self, offset: u64, max: usize, out: &mut Vec<Record>) -> u64 {
        let runs = self.runs.borrow();
        let later = runs
            .iter()
            .filter(|run| run.end() > offset)
            .flat_map(|run| run.records(self.partition));
        let mut later = later.skip_while(|record| record.offset() < offset);
        out.extend(later.by_ref().take(max - out.len()));
        later.next().map_or(self.next.get(), |record| record.offset())
    }

    /// Waits until it holds something beyond `offset`, whoever reads that in.
    async fn extend_past(&self, offset: u64) -> Result<(), Trouble> {
        let mut tap = self.tap.lock().await;
        if self.next.get() > offset {
            return Ok(());
        }
        let fresh = poll_fn(|cx| tap.poll_read(cx, 1024)).await?;
        let mut runs = self.runs.borrow_mut();
        let mut bytes: usize = runs.iter().map(Run::cost).sum();
        while (bytes > WINDOW_BYTES || runs.len() > 256)
            && let Some(old) = runs.pop_front()
        {
            bytes -= old.cost();
            self.start.set(old.end());
        }
        runs.extend(fresh);
        self.next.set(tap.next());
        Ok(())
    }
}

impl Reads {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, manifolds: Mutex::default(), windows: Rc::default() }
    }

    pub fn forget(&self, topic: &str) {
        self.windows.borrow_mut().retain(|window| window.topic != topic);
    }

    pub async fn fetch(&self, topic: &Name, offset: u64, want: Want) -> Result<Records, Error> {
        let patience = from_now(want.wait);
        let bounds = self.cluster.bounds_of(topic, want.partition).await?;
        if !bounds.admits(offset) {
            return Err(Error::out_of_range(topic, want.partition, offset, bounds));
        }
        let (mut records, mut next, mut bytes, deadline) =
            (Vec::new(), offset, 0, from_now(CALL_TIME));
        while records.len() < want.max && bytes < ANSWER_BYTES {
            // Below the end, the records are there and only have to arrive.
            let is_due = next < bounds.end;
            if !is_due && (!records.is_empty() || Instant::now() >= patience) {
                break;
            }
            let step = async {
                let window =
                    self.window(topic, want.partition, next).await.map_err(Trouble::Fatal)?;
                if window.next.get() == next {
                    window.extend_past(next).await.inspect_err(|_| self.close(&window))?;
                }
                Ok(window)
            };
            match timeout_at(if is_due { deadline } else { patience }, step).await {
                Ok(Ok(window)) if window.start.get() <= next => {
                    let before = records.len();
                    next = window.copy(next, want.max, &mut records);
                    bytes += records[before..].iter().map(|it| it.parts().cost()).sum::<usize>();
                }
                Ok(Ok(_moved_on)) => {}
                _ if !records.is_empty() => break,
                Ok(Err(Trouble::Fatal(error))) => return Err(error),
                Ok(Err(Trouble::Adrift)) => self.check_place(topic, want.partition, next).await?,
                Err(_) if is_due => {
                    let reason =
                        format!("Kafka sent no records of topic {topic:?} within {CALL_TIME:?}");
                    return Err(Error::Unavailable { reason });
                }
                Err(_) => break,
            }
        }
        Ok(Records::new(records, next))
    }

    /// Goes on from the earliest record if the group's own is gone, and reports the gap.
    pub async fn fetch_for_group(
        &self,
        topic: &Name,
        cursor: u64,
        want: Want,
    ) -> Result<Records, Error> {
        let mut offset = cursor;
        loop {
            match self.fetch(topic, offset, want).await {
                Err(Error::OffsetOutOfRange { earliest, .. }) if offset < earliest => {
                    offset = earliest
                }
                records => return Ok(records?.with_gap(cursor..offset)),
            }
        }
    }

    async fn check_place(&self, topic: &Name, partition: u32, offset: u64) -> Result<(), Error> {
        sleep(LOOK_AGAIN).await;
        self.cluster.count_partitions(topic).await?;
        let bounds = self.cluster.bounds_of(topic, partition).await?;
        if bounds.admits(offset) {
            Ok(())
        } else {
            Err(Error::out_of_range(topic, partition, offset, bounds))
        }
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
        let mut manifolds = self.manifolds.lock().await;
        if let Some(window) = self.find(topic, partition, offset) {
            return Ok(window);
        }
        let tap = self.outlet(&mut manifolds, topic, partition).await?.open(offset).await?;
        let window = Rc::new(Window {
            topic: topic.clone(),
            partition,
            tap: Mutex::new(tap),
            runs: RefCell::default(),
            start: Cell::new(offset),
            next: Cell::new(offset),
            used: Cell::new(Instant::now()),
        });
        self.windows.borrow_mut().push(window.clone());
        actix::spawn(close_when_idle(Rc::downgrade(&self.windows), Rc::downgrade(&window)));
        Ok(window)
    }

    /// A free outlet: on a client that exists, on a new one, or in place of an idle window.
    async fn outlet(
        &self,
        manifolds: &mut Vec<Manifold>,
        topic: &Name,
        partition: u32,
    ) -> Result<Outlet, Error> {
        for _ in 0..20 {
            if let Some(outlet) = manifolds.iter().find_map(|it| it.reserve(topic, partition)) {
                return Ok(outlet);
            }
            let idle = {
                let windows = self.windows.borrow();
                let here =
                    windows.iter().filter(|it| it.topic == *topic && it.partition == partition);
                here.filter(|it| Rc::strong_count(it) == 1).min_by_key(|it| it.used.get()).cloned()
            };
            // A few clients are kept for readers who take turns; more only for those who overlap.
            if manifolds.len() < if idle.is_some() { 3 } else { MOST_MANIFOLDS } {
                manifolds.push(Manifold::new(self.cluster.clients(), "partix-reader").await?);
            } else {
                idle.into_iter().for_each(|window| self.close(&window));
                sleep(LOOK_AGAIN / 2).await;
            }
        }
        Err(Error::Busy {
            what: "reads at different places in this partition",
            limit: MOST_MANIFOLDS,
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
