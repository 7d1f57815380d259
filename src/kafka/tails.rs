//! Waiting for records. One long poll to each broker covers all the partitions that readers wait
//! at, so that a reader costs no connection. It only wakes them, and each then fetches for itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::cluster::{Cluster, TopicLayout};
use super::log::{FetchFrom, send_fetch};
use super::net::Address;
use crate::model::Name;
use crate::model::position::LogVersion;
use crate::wire::messages::FetchResponse;

/// A partition that is new to a poll must wait for the next. So it stays in for this many after its
/// readers were woken, by when they are usually back.
const POLLS_UNWATCHED: u32 = 20;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

type Watched = BTreeMap<(Name, u32), Tail>;

/// By leader. Each entry has a task that polls for it.
#[derive(Default)]
pub(super) struct Tails(Mutex<HashMap<Address, Watched>>);

struct Tail {
    layout: Arc<TopicLayout>,
    /// Dropping it wakes the readers too, whose own fetch then meets whatever went wrong.
    stable_end: watch::Sender<u64>,
    polls_unwatched: u32,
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

    /// `None` once nobody has waited at this leader for a while.
    fn next_poll(&self, leader: &Address) -> Option<Vec<FetchFrom>> {
        let mut leaders = self.0.lock();
        let watched = leaders.get_mut(leader)?;
        watched.retain(|_, tail| {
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

    /// `ends` has the new stable end of each of `polled`, or `None` where there was an error.
    fn report(&self, leader: &Address, polled: &[FetchFrom], ends: Vec<Option<u64>>) {
        let mut leaders = self.0.lock();
        let Some(watched) = leaders.get_mut(leader) else { return };
        for (FetchFrom { layout, partition, .. }, end) in polled.iter().zip(ends) {
            let key = (layout.name.clone(), *partition);
            let is_same = |tail: &&Tail| tail.version(*partition) == layout.version(*partition);
            match (watched.get(&key).filter(is_same), end) {
                (Some(tail), Some(end)) => tail.advance(end),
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

    fn advance(&self, to: u64) {
        self.stable_end.send_if_modified(|end| std::mem::replace(end, to.max(*end)) < to);
    }
}

async fn poll_while_watched(cluster: Cluster, leader: Address) {
    let wait = cluster.clients().settings.fetch_wait;
    while let Some(polled) = cluster.tails().next_poll(&leader) {
        let answer = send_fetch(&cluster, &leader, &polled, 1, wait).await;
        let ends = stable_ends(&answer.unwrap_or_default(), &polled);
        if ends.iter().all(Option::is_none) {
            sleep(PAUSE_AFTER_ERROR).await;
        }
        cluster.tails().report(&leader, &polled, ends);
    }
}

fn stable_ends(answer: &FetchResponse, polled: &[FetchFrom]) -> Vec<Option<u64>> {
    let mut ends = HashMap::new();
    for topic in &answer.topics {
        for found in topic.partitions.iter().filter(|found| found.error == 0) {
            ends.insert(
                (topic.name.as_str(), topic.id, found.partition),
                found.stable_end.max(0) as u64,
            );
        }
    }
    // An answer has either the topic's id or its name.
    let end = |FetchFrom { layout, partition, .. }: &FetchFrom| {
        ends.get(&("", layout.id, *partition)).or(ends.get(&(&layout.name, 0, *partition))).copied()
    };
    polled.iter().map(end).collect()
}
