//! Waiting for records. One long poll to each broker covers all the partitions that readers wait
//! at, so that a reader costs no connection. It wakes them, and they read what it has brought.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::log::{FetchFrom, Fetching, end_of_batches, send_fetch};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::Address;
use crate::model::Name;
use crate::model::position::LogVersion;
use crate::wire::messages::{FetchResponse, FetchedPartition};

/// A partition that is new to a poll must wait for the next. So it stays in for this many after its
/// readers were woken, by when they are usually back.
const POLLS_UNWATCHED: u32 = 20;

/// What a poll has brought is kept for this many more, which limits the memory that it takes.
const POLLS_KEPT: u32 = 20;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

type Watched = BTreeMap<(Name, u32), Tail>;

/// By leader. Each entry has a task that polls for it.
#[derive(Default)]
pub(crate) struct Tails(Mutex<HashMap<Address, Watched>>);

struct Tail {
    layout: Arc<TopicLayout>,
    /// Dropping it wakes the readers too, whose own fetch then meets whatever went wrong.
    stable_end: watch::Sender<u64>,
    polls_unwatched: u32,
    /// Oldest first.
    brought: VecDeque<Brought>,
}

struct Brought {
    offsets: Range<u64>,
    found: FetchedPartition,
    polls_since: u32,
}

impl Tails {
    pub async fn wait(
        &self,
        cluster: &Cluster,
        layout: &Arc<TopicLayout>,
        partition: u32,
        seen: u64,
    ) {
        let Ok(leader) = layout.leader(partition) else { return };
        let mut stable_end = {
            let mut leaders = self.0.lock();
            let watched = leaders.entry(leader.clone()).or_insert_with(|| {
                cluster.clients().io.spawn(poll_while_watched(cluster.clone(), leader.clone()));
                Watched::new()
            });
            let new = || Tail {
                layout: layout.clone(),
                stable_end: watch::Sender::new(seen),
                polls_unwatched: 0,
                brought: VecDeque::new(),
            };
            let tail = watched.entry((layout.name.clone(), partition)).or_insert_with(new);
            if tail.version(partition) != layout.version(partition) {
                *tail = new();
            }
            tail.polls_unwatched = 0;
            tail.advance(seen);
            tail.stable_end.subscribe()
        };
        let _ = stable_end.wait_for(|&end| end > seen).await;
    }

    /// What a poll has lately brought from `offset` on.
    pub fn brought(
        &self,
        layout: &TopicLayout,
        partition: u32,
        offset: u64,
    ) -> Option<FetchedPartition> {
        let mut leaders = self.0.lock();
        let watched = leaders.get_mut(layout.leader(partition).ok()?)?;
        let tail = watched.get_mut(&(layout.name.clone(), partition))?;
        let is_same_log = tail.version(partition) == layout.version(partition);
        let brought = tail.brought.iter().find(|it| is_same_log && it.offsets.contains(&offset))?;
        tail.polls_unwatched = 0;
        Some(brought.found.clone())
    }

    /// `None` once nobody has waited at this leader for a while.
    fn next_poll(&self, leader: &Address) -> Option<Vec<FetchFrom>> {
        let mut leaders = self.0.lock();
        let watched = leaders.get_mut(leader)?;
        watched.retain(|_, tail| {
            tail.brought.iter_mut().for_each(|brought| brought.polls_since += 1);
            tail.brought.retain(|brought| brought.polls_since <= POLLS_KEPT);
            tail.polls_unwatched += u32::from(tail.stable_end.is_closed());
            tail.polls_unwatched <= POLLS_UNWATCHED
        });
        if watched.is_empty() {
            leaders.remove(leader);
            return None;
        }
        let polled = |(&(_, partition), tail): (_, &Tail)| FetchFrom {
            layout: tail.layout.clone(),
            partition,
            offset: *tail.stable_end.borrow(),
        };
        Some(watched.iter().map(polled).collect())
    }

    /// `answers` has one for each of `polled`, or `None` where there was an error.
    fn report(
        &self,
        leader: &Address,
        polled: &[FetchFrom],
        answers: Vec<Option<FetchedPartition>>,
    ) {
        let mut leaders = self.0.lock();
        let Some(watched) = leaders.get_mut(leader) else { return };
        for (FetchFrom { layout, partition, offset }, found) in polled.iter().zip(answers) {
            let key = (layout.name.clone(), *partition);
            let is_same = |tail: &&mut Tail| tail.version(*partition) == layout.version(*partition);
            match (watched.get_mut(&key).filter(is_same), found) {
                (Some(tail), Some(found)) => tail.bring(*offset, found),
                (Some(_), None) => _ = watched.remove(&key),
                (None, _) => {}
            }
        }
    }
}

impl Tail {
    fn version(&self, partition: u32) -> LogVersion {
        self.layout.version(partition)
    }

    fn bring(&mut self, from: u64, found: FetchedPartition) {
        let stable_end = found.stable_end.max(0) as u64;
        if let Some(end) = end_of_batches(&found) {
            self.brought.push_back(Brought { offsets: from..end, found, polls_since: 0 });
        }
        self.advance(stable_end);
    }

    fn advance(&self, to: u64) {
        self.stable_end.send_if_modified(|end| std::mem::replace(end, to.max(*end)) < to);
    }
}

async fn poll_while_watched(cluster: Cluster, leader: Address) {
    let settings = &cluster.clients().settings;
    let (bytes, fetching) = (settings.fetch_bytes, Fetching::Waiting(settings.fetch_wait));
    while let Some(polled) = cluster.tails().next_poll(&leader) {
        let answer = send_fetch(&cluster, &leader, &polled, bytes, fetching).await;
        let answers = by_partition(answer.unwrap_or_default(), &polled);
        if answers.iter().all(Option::is_none) {
            sleep(PAUSE_AFTER_ERROR).await;
        }
        cluster.tails().report(&leader, &polled, answers);
    }
}

fn by_partition(answer: FetchResponse, polled: &[FetchFrom]) -> Vec<Option<FetchedPartition>> {
    let mut all = HashMap::new();
    for topic in answer.topics {
        for found in topic.partitions.into_iter().filter(|found| found.error == 0) {
            all.insert((topic.name.clone(), topic.id, found.partition), found);
        }
    }
    // An answer has either the topic's id or its name.
    let take = |FetchFrom { layout, partition, .. }: &FetchFrom| {
        let by_id = all.remove(&(Name::default(), layout.id, *partition));
        by_id.or_else(|| all.remove(&(layout.name.clone(), 0, *partition)))
    };
    polled.iter().map(take).collect()
}
