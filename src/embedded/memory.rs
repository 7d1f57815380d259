//! The broker's memory total. Each topic reports what it uses, and the pool says which topic must
//! act next. It holds no records and sends nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::OnceLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::sequences::Sequences;
use crate::backend::MemoryUse;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::KeyLedger;
use crate::model::limits::Limits;

/// How much of a hard total a topic that holds `held` bytes must leave free.
///
/// A handler that publishes or stores a dead letter needs room before it can commit. So a sixteenth
/// of the total is kept for topics that are nearly empty, and each may take only a ninth of the rest
/// of that.
fn headroom(total: usize, held: usize) -> usize {
    (total / 16).min(held.saturating_mul(8))
}

/// Never reused by a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TopicId(u64);

/// What a topic could evict to meet the total, from the least to the most willingly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spare {
    #[default]
    Nothing,
    /// Records that are not committed, of a topic that drops its oldest.
    Unread,
    /// Whatever a pass of compaction finds, which may be nothing.
    Superseded,
    Committed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub bytes: usize,
    pub spare: Spare,
    /// The memory of its publishes that wait for room.
    pub waiting_bytes: usize,
    /// The size of the first of them, if only the total is in its way.
    pub blocked_bytes: Option<usize>,
}

impl Usage {
    /// Its place among the topics that could evict. The size is rounded to within a hundredth, so
    /// that few publishes change it.
    fn rank(&self) -> Option<(Spare, usize)> {
        let dropped_bits = self.bytes.checked_ilog2()?.saturating_sub(7);
        Some((self.spare, self.bytes >> dropped_bits << dropped_bits))
    }

    /// The bytes that it is certain not to evict.
    fn pinned(&self) -> usize {
        if self.spare == Spare::Nothing { self.bytes } else { 0 }
    }

    /// How much of the total must be free for its blocked publish, once it has evicted all it can.
    fn least_need(&self, total: usize) -> Option<usize> {
        Some(self.blocked_bytes?.saturating_add(headroom(total, self.pinned())))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryRequest {
    /// Evict at least this many bytes of this kind.
    Evict(usize, Spare),
    /// There is room for your blocked publish now.
    Retry,
}

pub(super) struct MemoryPool {
    total: usize,
    /// Whether publishes wait for the total. If not, it only has committed records evicted.
    is_hard: bool,
    used: usize,
    /// The part of that in topics that have nothing to evict.
    pinned: usize,
    waiting_bytes: usize,
    topics: BTreeMap<TopicId, (Name, Usage)>,
    /// The last of these is the next to evict.
    by_spare: BTreeSet<(Spare, usize, TopicId)>,
    by_need: BTreeSet<(usize, TopicId)>,
    /// One request is under way at a time, so that no two topics evict for the same shortfall.
    asked: Option<TopicId>,
    last_id: u64,
    /// These two have limits of their own.
    pub key_ledger: Arc<KeyLedger>,
    pub sequences: Sequences,
}

impl MemoryPool {
    pub fn new(limits: &Limits) -> Self {
        let pool =
            Self::with_total(limits.memory.unwrap_or_else(default_total), limits.memory.is_some());
        Self { key_ledger: KeyLedger::new(limits), ..pool }
    }

    pub fn with_total(total: usize, is_hard: bool) -> Self {
        let (topics, by_spare, by_need, asked) = Default::default();
        let (used, pinned, waiting_bytes, last_id) = (0, 0, 0, 0);
        Self {
            sequences: Sequences::default(),
            total,
            is_hard,
            used,
            pinned,
            waiting_bytes,
            topics,
            by_spare,
            by_need,
            asked,
            last_id,
            key_ledger: KeyLedger::new(&Limits::default()),
        }
    }

    pub fn usage(&self) -> MemoryUse {
        MemoryUse { bytes: self.used, total: self.total }
    }

    pub fn hard_total(&self) -> Option<usize> {
        self.is_hard.then_some(self.total)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// Whether a topic has been asked to act, so that there may soon be more room.
    pub fn is_making_room(&self) -> bool {
        self.asked.is_some()
    }

    /// The largest of the topics that have nothing to evict.
    pub fn largest_unread(&self) -> Option<&Name> {
        let (.., id) = self.by_spare.range(..(Spare::Unread, 0, TopicId(0))).next_back()?;
        self.topics.get(id).map(|(name, _)| name)
    }

    /// Whether a topic that now holds `held` bytes may take `more`.
    pub fn has_room(&self, id: TopicId, held: usize, more: usize) -> bool {
        if !self.is_hard {
            return true;
        }
        let others = self.used - self.topics.get(&id).map_or(0, |(_, usage)| usage.bytes);
        (others + held + headroom(self.total, held)).saturating_add(more) <= self.total
    }

    /// A soft total refuses nothing of the app's own. But anyone who reaches a listener can make
    /// topics and fill them, so that ends a quarter beyond it.
    pub fn check_room_for_clients(&self) -> Result<(), Error> {
        let limit = self.total.saturating_add(self.total / 4);
        if self.used > limit {
            return Err(Error::Busy { what: "bytes that all topics hold", limit });
        }
        Ok(())
    }

    pub fn add_topic(&mut self, name: Name) -> TopicId {
        self.last_id += 1;
        self.topics.insert(TopicId(self.last_id), (name, Usage::default()));
        TopicId(self.last_id)
    }

    pub fn remove_topic(&mut self, id: TopicId) {
        self.report(id, Usage::default());
        self.topics.remove(&id);
        self.request_done(id);
    }

    /// Replaces the topic's last report, so the next one makes up for any that a panic skipped.
    pub fn report(&mut self, id: TopicId, new: Usage) {
        let Some((_, last)) = self.topics.get_mut(&id).filter(|(_, last)| *last != new) else {
            return;
        };
        let old = std::mem::replace(last, new);
        self.used = self.used - old.bytes + new.bytes;
        self.pinned = self.pinned - old.pinned() + new.pinned();
        self.waiting_bytes = self.waiting_bytes - old.waiting_bytes + new.waiting_bytes;
        if old.rank() != new.rank() {
            if let Some((spare, bytes)) = old.rank() {
                self.by_spare.remove(&(spare, bytes, id));
            }
            self.by_spare.extend(new.rank().map(|(spare, bytes)| (spare, bytes, id)));
        }
        if let Some(need) = old.least_need(self.total) {
            self.by_need.remove(&(need, id));
        }
        self.by_need.extend(new.least_need(self.total).map(|need| (need, id)));
    }

    /// What a topic must do now. There is no other request until it calls [`Self::request_done`].
    pub fn next_request(&mut self) -> Option<(TopicId, MemoryRequest)> {
        if self.asked.is_some() {
            return None;
        }
        // Nothing is evicted for a publish that would not fit even then.
        let blocked = self
            .by_need
            .first()
            .filter(|(least, _)| least.saturating_add(self.pinned) <= self.total);
        let need = blocked.and_then(|(_, id)| {
            let (_, usage) = self.topics.get(id)?;
            Some(usage.blocked_bytes? + headroom(self.total, usage.bytes))
        });
        let wanted = self.used.saturating_add(need.unwrap_or(0));
        let (id, request) = if wanted <= self.total {
            (blocked?.1, MemoryRequest::Retry)
        } else {
            let least = if self.is_hard { Spare::Unread } else { Spare::Committed };
            let &(spare, _, id) = self.by_spare.last().filter(|(spare, ..)| *spare >= least)?;
            (id, MemoryRequest::Evict(wanted - self.total, spare))
        };
        self.asked = Some(id);
        Some((id, request))
    }

    pub fn request_done(&mut self, id: TopicId) {
        self.asked.take_if(|asked| *asked == id);
    }
}

/// Half of what the process may use: the least of its cgroup's limit, its own limit on address
/// space, and the machine's memory.
fn default_total() -> usize {
    static TOTAL: OnceLock<usize> = OnceLock::new();
    *TOTAL.get_or_init(|| {
        let known = [cgroup_limit(), address_space_limit(), machine_memory()];
        let least = known.into_iter().flatten().filter(|&bytes| bytes > 0).min();
        usize::try_from(least.unwrap_or(u64::MAX)).unwrap_or(usize::MAX) / 2
    })
}

fn machine_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    Some(system.total_memory())
}

fn cgroup_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let (this, nothing) = (ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing());
    system.refresh_processes_specifics(this, false, nothing.without_tasks());
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}

fn address_space_limit() -> Option<u64> {
    #[cfg(target_os = "linux")]
    return rlimit::Resource::AS.get_soft().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

#[cfg(test)]
mod tests {
    use super::MemoryRequest::{Evict, Retry};
    use super::*;

    fn pool<const N: usize>(
        is_hard: bool,
        topics: [(usize, Spare); N],
    ) -> (MemoryPool, [TopicId; N]) {
        let mut pool = MemoryPool::with_total(1_000, is_hard);
        let ids = topics.map(|(bytes, spare)| {
            let id = pool.add_topic(bytes.to_string().into());
            pool.report(id, Usage { bytes, spare, ..Usage::default() });
            id
        });
        (pool, ids)
    }

    fn blocked(bytes: usize) -> Usage {
        Usage { blocked_bytes: Some(bytes), waiting_bytes: bytes, ..Usage::default() }
    }

    #[test]
    fn a_soft_total_refuses_nothing_and_evicts_only_committed_records_largest_topic_first() {
        let (mut pool, [_, large, small]) =
            pool(false, [(1_100, Spare::Unread), (300, Spare::Committed), (200, Spare::Committed)]);
        assert!(pool.has_room(small, 200, usize::MAX));
        for (id, shortfall) in [(large, 600), (small, 300)] {
            assert_eq!(pool.next_request(), Some((id, Evict(shortfall, Spare::Committed))));
            assert_eq!(pool.next_request(), None, "one request at a time");
            pool.report(id, Usage::default());
            pool.request_done(id);
        }
        assert_eq!((pool.next_request(), pool.usage().bytes), (None, 1_100));
    }

    #[test]
    fn kafka_clients_are_refused_a_quarter_beyond_a_soft_total() {
        let has_room =
            |used| pool(false, [(used, Spare::Unread)]).0.check_room_for_clients().is_ok();
        assert_eq!([has_room(1_250), has_room(1_251)], [true, false]);
    }

    #[test]
    fn a_hard_total_takes_from_a_feed_after_committed_records_and_then_wakes_the_publisher() {
        let (mut pool, [feed, read, publisher]) =
            pool(true, [(900, Spare::Unread), (100, Spare::Committed), (0, Spare::Nothing)]);
        pool.report(publisher, blocked(150));
        assert_eq!(pool.next_request(), Some((read, Evict(150, Spare::Committed))));
        pool.remove_topic(read);
        assert_eq!(pool.next_request(), Some((feed, Evict(50, Spare::Unread))));
        pool.report(feed, Usage { bytes: 850, ..Usage::default() });
        pool.request_done(feed);
        assert_eq!(pool.next_request(), Some((publisher, Retry)));
        assert!(pool.has_room(publisher, 0, 150) && !pool.has_room(publisher, 0, 151));
    }

    #[test]
    fn nothing_is_evicted_for_a_publish_that_would_not_fit_even_then() {
        let (mut pool, [_, feed, publisher]) =
            pool(true, [(600, Spare::Nothing), (300, Spare::Unread), (0, Spare::Nothing)]);
        pool.report(publisher, blocked(401));
        assert_eq!(pool.next_request(), None);
        pool.report(publisher, blocked(400));
        assert_eq!(pool.next_request(), Some((feed, Evict(300, Spare::Unread))));
    }

    #[test]
    fn a_large_topic_leaves_room_that_a_small_one_may_take() {
        let (mut pool, [large, small]) = pool(true, [(940, Spare::Nothing), (0, Spare::Nothing)]);
        assert!(!pool.has_room(large, 940, 10) && pool.has_room(small, 0, 60));
        assert!(pool.has_room(small, 6, 6) && !pool.has_room(small, 7, 1));
        pool.report(small, blocked(61));
        assert_eq!(pool.next_request(), None, "unread records are never asked for");
        assert_eq!((pool.largest_unread().unwrap().as_str(), pool.waiting_bytes()), ("940", 61));
    }
}
