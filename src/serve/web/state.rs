//! What state a group is in, from what the back end and this process's consumers say of it.

use std::collections::HashMap;
use std::time::SystemTime;

use super::watch::{STALL_TIME, WatchedGroup};
use crate::broker::{ConsumerSurvey, EndedConsumer};
use crate::model::report::{ConsumerInfo, Failure, LeaseInfo};

/// A group's consumers in this process.
#[derive(Default)]
pub(super) struct LocalConsumers<'a> {
    pub running: Vec<&'a ConsumerInfo>,
    /// The last to end comes last.
    pub ended: Vec<&'a EndedConsumer>,
}

impl<'a> LocalConsumers<'a> {
    /// By topic and group.
    pub fn of_all(survey: &'a ConsumerSurvey) -> HashMap<(&'a str, &'a str), Self> {
        let mut all = HashMap::<_, Self>::new();
        let names = |it: &'a ConsumerInfo| (&*it.topic, &*it.group);
        survey.running.iter().for_each(|it| all.entry(names(it)).or_default().running.push(it));
        survey.ended.iter().for_each(|it| all.entry(names(&it.info)).or_default().ended.push(it));
        all
    }

    /// By partition.
    pub fn leases(&self) -> HashMap<u32, (&'a ConsumerInfo, &'a LeaseInfo)> {
        let held = |&consumer: &&'a ConsumerInfo| {
            consumer.partitions.iter().map(move |it| (it.partition, (consumer, it)))
        };
        self.running.iter().flat_map(held).collect()
    }
}

pub(super) struct GroupState {
    pub name: &'static str,
    pub reason: Option<String>,
    pub is_stuck: bool,
}

impl GroupState {
    fn fine(name: &'static str) -> Self {
        Self { name, reason: None, is_stuck: false }
    }

    fn stuck(name: &'static str, reason: String) -> Self {
        Self { name, reason: Some(reason), is_stuck: true }
    }

    pub fn of(group: &WatchedGroup, local: &LocalConsumers, now: SystemTime) -> Self {
        let (info, leases) = (&group.info, local.leases());
        let behind = || info.partitions.iter().zip(&group.still_for).filter(|(it, _)| it.lag > 0);
        let stalls = leases
            .values()
            .filter_map(|(consumer, it)| Some((it.partition, stall(consumer, it, now)?)));
        if let Some((partition, Failure { offset, error, .. })) = stalls.min_by_key(|stall| stall.0)
        {
            return Self::stuck(
                "stalled",
                format!("partition {partition}, offset {offset}: {error}"),
            );
        }
        let is_on_purpose = |partition| {
            leases
                .get(&partition)
                .is_some_and(|(consumer, it)| consumer.is_paused || it.waiting_for.is_some())
        };
        if let Some((cursor, still)) =
            behind().find(|(it, still)| **still >= STALL_TIME && !is_on_purpose(it.partition))
        {
            let (partition, seconds) = (cursor.partition, still.as_secs());
            return Self::stuck(
                "not moving",
                format!("partition {partition} has had no commit for {seconds} s"),
            );
        }
        if info.members.is_empty() && local.running.is_empty() {
            return match local.ended.last().and_then(|last| last.error.clone()) {
                Some(error) => Self::stuck("ended", error),
                None => Self::fine(if info.lag() > 0 { "no consumer" } else { "caught up" }),
            };
        }
        if local.running.iter().any(|it| it.is_paused) {
            return Self::fine("paused");
        }
        match local.running.iter().filter_map(|it| it.waiting_for).max() {
            Some(wait) => Self { reason: Some(wait.to_string()), ..Self::fine("waiting") },
            None if info.lag() == 0 => Self::fine("caught up"),
            None if group.moved_ago.is_some()
                || behind().any(|(it, _)| leases.contains_key(&it.partition)) =>
            {
                Self::fine("working")
            }
            None => Self::fine("unknown"),
        }
    }
}

/// The failure that has held up this partition for long enough to matter.
pub(super) fn stall<'a>(
    consumer: &ConsumerInfo,
    lease: &'a LeaseInfo,
    now: SystemTime,
) -> Option<&'a Failure> {
    let is_old = |it: &&Failure| now.duration_since(it.since).is_ok_and(|age| age >= STALL_TIME);
    let holds_up =
        |it: &&Failure| lease.is_stalled && !consumer.is_paused && it.offset >= lease.committed;
    lease.failure.as_ref().filter(holds_up).filter(is_old)
}
