//! Taking turns at a group's commits, across processes. Kafka cannot commit only if the offset is
//! still the one that was read, so two that did so at once would both get the same records.
//!
//! Whoever wants a turn stores a ticket among the cursors, and goes ahead once no earlier one is
//! left. A ticket's key is `<topic> turn <group> <a random number in hex>`.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::Cursors;
use super::entries::Entries;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, retry};
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::time::to_millis;

/// The ticket of a process that has died counts for this long. It is twice as long as a turn may
/// last, which leaves time for its commit, and room for clocks that differ.
const TICKET_MILLIS: i64 = 30_000;
const LONGEST_TURN: Duration = Duration::from_secs(15);

/// It ends when it is dropped.
pub(crate) struct Turn {
    cluster: Cluster,
    /// `None` if the group keeps no copies.
    topic: Option<Arc<TopicLayout>>,
    /// Its own, and those that it found to have run out.
    tickets: Vec<String>,
    began: Instant,
}

impl Cursors<'_> {
    pub async fn take_turn(&self, group: &str) -> Result<Turn, Error> {
        let queue = format!("{} turn {group} ", self.topic.name);
        let number = format!("{:016x}", RandomState::new().hash_one(&queue));
        let mut turn = Turn {
            cluster: self.cluster.clone(),
            topic: self.writable(group).await?,
            tickets: vec![format!("{queue}{number}")],
            began: Instant::now(),
        };
        let Some(topic) = &turn.topic else { return Ok(turn) };
        self.cluster.append_cursors(topic, &records(&turn.tickets, Some(b"waiting"))).await?;
        let action = Action::commit(&self.topic.name, group);
        let reach_the_front = || async {
            let look = |entries: &Entries| run_out_if_first(entries, &queue, &number);
            let run_out = self.cluster.read_cursors(topic, Instant::now(), look).await?;
            run_out.ok_or_else(|| action.unavailable("another process is moving the group"))
        };
        let run_out = retry(reach_the_front).await?;
        turn.tickets.extend(run_out);
        Ok(turn)
    }
}

impl Turn {
    /// One that keeps nobody out.
    pub fn alone(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), topic: None, tickets: Vec::new(), began: Instant::now() }
    }

    /// Fails unless there is still time to commit in it.
    pub fn check_time(&self) -> Result<(), Error> {
        let late = || Error::Unavailable {
            reason: format!("Kafka took over {LONGEST_TURN:?} to answer; nothing was committed"),
        };
        (self.began.elapsed() < LONGEST_TURN).then_some(()).ok_or_else(late)
    }

    /// Waits until others can see that it has ended, which the end of the process might prevent.
    pub async fn end(mut self) {
        if let Some(topic) = self.topic.take() {
            let _ = self.cluster.append_cursors(&topic, &records(&self.tickets, None)).await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(topic) = self.topic.take() {
            let (cluster, tombstones) = (self.cluster.clone(), records(&self.tickets, None));
            let end = async move { _ = cluster.append_cursors(&topic, &tombstones).await };
            self.cluster.clients().io.spawn(end);
        }
    }
}

/// The keys of the tickets that have run out, if only such come before that of `number`.
fn run_out_if_first(entries: &Entries, queue: &str, number: &str) -> Option<Vec<String>> {
    let own = entries.get(&format!("{queue}{number}"))?.offset;
    let oldest = to_millis(SystemTime::now()) - TICKET_MILLIS;
    // A longer rest is that of another group, whose name begins with this one's and a space.
    let earlier = entries.under(queue).filter(|(rest, it)| rest.len() == 16 && it.offset < own);
    earlier.map(|(rest, it)| (it.time < oldest).then(|| format!("{queue}{rest}"))).collect()
}

fn records(keys: &[String], value: Option<&[u8]>) -> Chunk {
    let record =
        |key| RecordParts { key: Some(String::as_bytes(key)), value, ..Default::default() };
    Chunk::of(keys.iter().map(record))
}
