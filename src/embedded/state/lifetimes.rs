//! What a topic's Kafka settings make due as time passes and records come: evictions, and how far
//! and how soon it is compacted. A topic with none of those settings has no such part.
//!
//! Only a partition knows its records' timestamps, so a limit on their age is found by a search.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::expiry::Expiry;
use super::holdings::AgeFloors;
use crate::message::topic::CreateTopic;
use crate::model::time::later;
use crate::model::topic_settings::{
    LEAST_COMPACTION_LAG, MOST_COMPACTION_LAG, SEGMENT_MS, TOMBSTONE_MS,
};

/// Kafka looks for old records this seldom, so programs that stamp theirs with a fixed date read
/// them back. Here a record stays this long, or for the whole age if that is less, whatever its stamp.
const LONGEST_GRACE: Duration = Duration::from_mins(5);
const SHORTEST_GRACE: Duration = Duration::from_secs(1);

/// Kafka's cleaner rests this long, and so a short deadline cannot keep ours running.
const CLEANER_REST: Duration = Duration::from_secs(15);

/// A setting that goes by records' timestamps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::embedded) enum AgeLimit {
    Retention,
    CompactionLag,
}

/// A search for a partition's first record that is younger than `age`.
#[derive(Debug, Clone, Copy)]
pub(in crate::embedded) struct AgeSearch {
    pub partition: u32,
    pub age: Duration,
    limit: AgeLimit,
    /// The records from here on have not had their grace.
    graced_below: u64,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::embedded) struct YoungRecord {
    pub offset: u64,
    /// How long it takes to reach the age.
    pub time_left: Duration,
}

pub(super) enum Due {
    Search(AgeSearch),
    Eviction {
        partition: u32,
        below: u64,
    },
    /// The partition has grown, and need keep only this many bytes.
    Trim {
        partition: u32,
        bytes: usize,
    },
    NewFloors(u32),
    Compaction(u32),
}

#[derive(Default)]
pub(super) struct Lifetimes {
    retention: Option<Aging>,
    retention_bytes: Option<usize>,
    grown: BTreeSet<u32>,
    compaction_lag: Option<Aging>,
    tombstones: Option<Holding>,
    deadlines: Option<Deadlines>,
}

impl Lifetimes {
    /// Those that `spec` calls for, if any. A part that has changed begins anew, as if the
    /// partitions' records, which end at `ends`, had all just come.
    pub fn renewed(self, spec: &CreateTopic, ends: &[u64], now: Instant) -> Option<Self> {
        let settings = spec.settings.as_ref()?;
        let if_compacted =
            |name| settings.time(name).filter(|it| spec.is_compacted && !it.is_zero());
        let if_given = |name| settings.given(name).and(if_compacted(name));
        let deadline = [MOST_COMPACTION_LAG, SEGMENT_MS].into_iter().filter_map(if_given).min();
        let aging = |old: Option<Aging>, age: Option<Duration>| {
            let age = age?;
            old.filter(|old| old.age == age).or_else(|| Some(Aging::new(age, ends, now)))
        };
        let new = Self {
            // partix's own two rules show as these settings, and are not kept a second time.
            retention: aging(
                self.retention,
                settings.retention_time().filter(|_| spec.max_age.is_none()),
            ),
            retention_bytes: settings.retention_bytes().filter(|_| !spec.drop_oldest),
            grown: (0..spec.partitions).filter(|&it| ends[it as usize] > 0).collect(),
            compaction_lag: aging(self.compaction_lag, if_compacted(LEAST_COMPACTION_LAG)),
            tombstones: if_compacted(TOMBSTONE_MS).map(|time| {
                let kept = self.tombstones.filter(|old| old.time == time);
                kept.unwrap_or_else(|| Holding::new(time, ends, now))
            }),
            deadlines: deadline.map(|time| time.max(CLEANER_REST)).map(|time| {
                let kept = self.deadlines.filter(|old| old.time == time);
                kept.unwrap_or_else(|| Deadlines::new(time, ends, now))
            }),
        };
        let evicts = new.retention.is_some() || new.retention_bytes.is_some();
        (evicts || new.has_floors() || new.deadlines.is_some()).then_some(new)
    }

    /// Notes an append that brings the partition to `end`.
    pub fn note_append(&mut self, partition: u32, end: u64, now: Instant) {
        let graces = [&mut self.retention, &mut self.compaction_lag].into_iter().flatten();
        for holding in graces.map(|aging| &mut aging.grace).chain(&mut self.tombstones) {
            holding.expiry.note_append(partition, end, now);
        }
        self.grown.extend(self.retention_bytes.map(|_| partition));
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.note_append(partition, now);
        }
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Due> {
        if let Some((partition, bytes)) = self.grown.pop_first().zip(self.retention_bytes) {
            return Some(Due::Trim { partition, bytes });
        }
        let search = |aging: &mut Option<Aging>, limit| aging.as_mut()?.pop_search(limit, now);
        search(&mut self.retention, AgeLimit::Retention)
            .or_else(|| search(&mut self.compaction_lag, AgeLimit::CompactionLag))
            .map(Due::Search)
            .or_else(|| self.tombstones.as_mut()?.pop_passed(now).map(Due::NewFloors))
            .or_else(|| self.deadlines.as_mut()?.pop_due(now).map(Due::Compaction))
    }

    pub fn next_due(&self) -> Option<Instant> {
        let searches = [&self.retention, &self.compaction_lag].map(|it| it.as_ref()?.next_due());
        let tombstones = self.tombstones.as_ref().and_then(|it| it.expiry.next_due());
        let deadline = self.deadlines.as_ref().and_then(|it| Some(it.queue.front()?.0));
        searches.into_iter().chain([tombstones, deadline]).flatten().min()
    }

    /// `found` is `None` if all the partition's records have reached the age.
    pub fn on_found(
        &mut self,
        search: AgeSearch,
        found: Option<YoungRecord>,
        now: Instant,
    ) -> Option<Due> {
        let AgeSearch { partition, age, limit, graced_below } = search;
        let aging = match limit {
            AgeLimit::Retention => &mut self.retention,
            AgeLimit::CompactionLag => &mut self.compaction_lag,
        };
        // The setting may have been altered meanwhile.
        let aging = aging.as_mut().filter(|aging| aging.age == age)?;
        let found = found.filter(|young| young.offset < graced_below);
        let wait = found.map(|young| young.time_left.max(aging.grace.time / 16));
        aging.search_at(partition, wait.map(|wait| later(now, wait)));
        let below = found.map_or(graced_below, |young| young.offset);
        aging.old_below[partition as usize] = below;
        Some(match limit {
            AgeLimit::Retention => Due::Eviction { partition, below },
            AgeLimit::CompactionLag => Due::NewFloors(partition),
        })
    }

    pub fn floors(&self, partition: u32) -> AgeFloors {
        let place = partition as usize;
        AgeFloors {
            superseded: self.compaction_lag.as_ref().map_or(u64::MAX, |it| it.old_below[place]),
            tombstones: self.tombstones.as_ref().map_or(u64::MAX, |it| it.passed_below[place]),
        }
    }

    fn has_floors(&self) -> bool {
        self.compaction_lag.is_some() || self.tombstones.is_some()
    }
}

/// Which records have been held for a time.
struct Holding {
    time: Duration,
    expiry: Expiry,
    passed_below: Vec<u64>,
}

impl Holding {
    fn new(time: Duration, ends: &[u64], now: Instant) -> Self {
        let mut expiry = Expiry::new(time, ends.len() as u32);
        for (partition, &end) in (0..).zip(ends).filter(|(_, end)| **end > 0) {
            expiry.note_append(partition, end, now);
        }
        Self { time, expiry, passed_below: vec![0; ends.len()] }
    }

    /// A partition in which more have.
    fn pop_passed(&mut self, now: Instant) -> Option<u32> {
        let (partition, below) = self.expiry.expire_next(now)?;
        self.passed_below[partition as usize] = below;
        Some(partition)
    }
}

/// Which records have reached an age by their timestamps, and have had their grace.
struct Aging {
    age: Duration,
    grace: Holding,
    old_below: Vec<u64>,
    /// When each partition's first young record will be old, and those in order.
    next_searches: Vec<Option<Instant>>,
    by_time: BTreeSet<(Instant, u32)>,
}

impl Aging {
    fn new(age: Duration, ends: &[u64], now: Instant) -> Self {
        Self {
            age,
            grace: Holding::new(age.clamp(SHORTEST_GRACE, LONGEST_GRACE), ends, now),
            old_below: vec![0; ends.len()],
            next_searches: vec![None; ends.len()],
            by_time: BTreeSet::new(),
        }
    }

    fn pop_search(&mut self, limit: AgeLimit, now: Instant) -> Option<AgeSearch> {
        let planned = self.by_time.first().filter(|(time, _)| *time <= now).map(|first| first.1);
        let partition = self.grace.pop_passed(now).or(planned)?;
        self.search_at(partition, None);
        let graced_below = self.grace.passed_below[partition as usize];
        Some(AgeSearch { partition, age: self.age, limit, graced_below })
    }

    fn search_at(&mut self, partition: u32, time: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.next_searches[partition as usize], time) {
            self.by_time.remove(&(old, partition));
        }
        self.by_time.extend(time.map(|time| (time, partition)));
    }

    fn next_due(&self) -> Option<Instant> {
        self.by_time
            .first()
            .map(|first| first.0)
            .into_iter()
            .chain(self.grace.expiry.next_due())
            .min()
    }
}

/// When each partition with new records is compacted at the latest.
struct Deadlines {
    time: Duration,
    queue: VecDeque<(Instant, u32)>,
    is_queued: Vec<bool>,
}

impl Deadlines {
    fn new(time: Duration, ends: &[u64], now: Instant) -> Self {
        let mut new = Self { time, queue: VecDeque::new(), is_queued: vec![false; ends.len()] };
        (0..).zip(ends).filter(|(_, end)| **end > 0).for_each(|(it, _)| new.note_append(it, now));
        new
    }

    fn note_append(&mut self, partition: u32, now: Instant) {
        if !std::mem::replace(&mut self.is_queued[partition as usize], true) {
            self.queue.push_back((later(now, self.time), partition));
        }
    }

    fn pop_due(&mut self, now: Instant) -> Option<u32> {
        let (_, partition) = self.queue.pop_front_if(|(due, _)| *due <= now)?;
        self.is_queued[partition as usize] = false;
        Some(partition)
    }
}
