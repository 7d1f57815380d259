//! Shutting down where records outlive the process. The consumers catch up as in memory, but the
//! next process takes over from them. So the end of the time is kept for them to finish their calls,
//! commit and leave their groups.
//!
//! ```text
//! ├── catch up ──────────────┼── finish, commit, leave ──┼ ask what is left ┤ deadline
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, join_all, select};
use tokio::time::{Instant, sleep, timeout_at};

use super::BrokerState;
use super::catch_up::{TopicEnds, Until};
use super::registry::Registration;
use crate::consumer::Snapshot;
use crate::model::report::{Backlog, ConsumerInfo};

/// Stopping gets half of the time, but no more than a call and its commit take by default.
const LONGEST_STOP: Duration = Duration::from_secs(35);

/// Asking what is left gets a tenth of the time, up to this.
const LONGEST_LOOK: Duration = Duration::from_secs(1);

/// How often a failed wait is tried again, and the handlers' pace is looked at.
const INTERVAL: Duration = Duration::from_millis(100);

/// When each step must be over.
#[derive(Clone, Copy)]
pub(super) struct Timetable {
    pub caught_up: Instant,
    pub stopped: Instant,
}

impl Timetable {
    pub fn until(deadline: Instant) -> Self {
        let time = deadline - Instant::now();
        Self {
            caught_up: deadline - LONGEST_STOP.min(time / 2),
            stopped: deadline - LONGEST_LOOK.min(time / 10),
        }
    }
}

/// The part of their groups' backlog that this broker's consumers should have handled.
pub(super) enum Owed {
    /// They did not catch up.
    All,
    /// They caught up with these ends, but for records that were not due in time. What other
    /// processes have published since, or hold, is not theirs.
    Below { ends: TopicEnds, held: HeldPartitions },
}

/// By topic and group. A group that has no consumer left here is missing.
type HeldPartitions = BTreeMap<(String, String), BTreeSet<u32>>;

impl Owed {
    pub fn includes(&self, left: &Backlog) -> bool {
        let Self::Below { ends, held } = self else { return true };
        let is_below = |ends: &Vec<u64>| Some(&left.committed) < ends.get(left.partition as usize);
        let held = held.get(&(left.topic.clone(), left.group.clone()));
        held.is_none_or(|held| held.contains(&left.partition))
            && ends.get(&*left.topic).is_none_or(is_below)
    }
}

impl BrokerState {
    /// Lets the consumers catch up for as long as they can still stop in time.
    pub(super) async fn catch_up_to_hand_over(
        &self,
        consumers: &[Registration],
        times: Timetable,
    ) -> Owed {
        self.announce_closing(times.caught_up);
        let caught_up = async {
            loop {
                match self.catch_up(Until::HandingOver).await {
                    Ok(ends) => {
                        return Owed::Below { ends, held: held_partitions(consumers).await };
                    }
                    Err(error) if error.is_transient() => sleep(INTERVAL).await,
                    Err(_) => return Owed::All,
                }
            }
        };
        let must_stop = timeout_at(times.caught_up, slow_calls_must_stop(consumers, times.stopped));
        match select(pin!(caught_up), pin!(must_stop)).await {
            Either::Left((owed, _)) => owed,
            Either::Right(_) => Owed::All,
        }
    }
}

/// Ready when the next call of a consumer that is at work might not be over by `stopped`, going by those so far.
async fn slow_calls_must_stop(consumers: &[Registration], stopped: Instant) {
    let mean_call = |it: &ConsumerInfo| it.handler_time.div_f64(it.calls.max(1) as f64);
    loop {
        let is_at_work =
            |it: &ConsumerInfo| it.also.iter().chain([it]).any(|it| it.in_flight() > 0);
        let at_work = snapshots(consumers).await.into_iter().filter(is_at_work);
        let slowest = at_work.map(|it| mean_call(&it)).max().unwrap_or_default();
        let spare = (stopped - Instant::now()).saturating_sub(slowest.saturating_mul(2));
        if spare.is_zero() {
            return;
        }
        sleep(spare.min(INTERVAL)).await;
    }
}

async fn held_partitions(consumers: &[Registration]) -> HeldPartitions {
    let mut held = HeldPartitions::new();
    let running = snapshots(consumers).await.into_iter().filter(|it| it.is_running);
    for consumer in running.flat_map(ConsumerInfo::by_input) {
        let partitions = consumer.partitions.iter().map(|lease| lease.partition);
        held.entry((consumer.topic, consumer.group)).or_default().extend(partitions);
    }
    held
}

async fn snapshots(consumers: &[Registration]) -> Vec<ConsumerInfo> {
    let asked = consumers
        .iter()
        .filter(|it| it.is_first())
        .map(|it| it.consumer.send(Snapshot(Vec::new())));
    join_all(asked).await.into_iter().flatten().flatten().collect()
}
