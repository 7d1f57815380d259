//! The broker's memory total. Each topic reports what it uses, and the pool says which topic must
//! act next. It holds no records and sends nothing.

mod process;
mod stalls;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::process::DefaultTotal;
use self::stalls::Stalls;
pub(super) use self::stalls::{Claimant, Reader};
use super::sequences::Sequences;
use crate::backend::MemoryUse;
use crate::model::Name;
use crate::model::error::FullOf;
use crate::model::idempotency::KeyLedger;
use crate::model::limits::Limits;

/// What a write asks of the total.
///
/// A handler that publishes or stores a dead letter needs room before it can commit. So a write must
/// leave some headroom: a sixteenth of the total, unless its topic is nearly empty. Each such topic
/// may take only a ninth of what is left of that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Need {
    pub bytes: usize,
    /// The headroom that is enough once no committed record is left to evict.
    pub last_headroom: usize,
}

/// A topic leaves this many times as much free as it has taken of the headroom.
pub(super) const HEADROOM_FACTOR: usize = 8;

impl Need {
    /// For a write that always leaves the whole headroom.
    pub fn of(bytes: usize) -> Self {
        Self { bytes, last_headroom: usize::MAX }
    }
}

/// How much of the total a topic that holds `held` bytes leaves free.
fn headroom(total: usize, held: usize) -> usize {
    (total / 16).min(held.saturating_mul(HEADROOM_FACTOR))
}

/// All loans together may come to this fraction of the total.
const LOAN_DIVISOR: usize = 2;

/// A partition takes about 2 KiB that no total counts, so there may be one for this much of the
/// default total.
const TOTAL_PER_PARTITION: usize = 16 << 10;

/// Never reused by a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TopicId(u64);

/// What a topic could evict to meet the total, from the least to the most willingly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spare {
    #[default]
    Nothing,
    /// Whatever compaction finds where little is new. That is much work, so it is the last resort.
    FewSuperseded,
    /// Records that are not committed, of a topic that drops its oldest.
    Unread,
    /// Whatever a pass of compaction finds, which may be nothing.
    Superseded,
    Committed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub bytes: usize,
    /// What it holds besides those, beyond the total.
    pub borrowed: usize,
    pub spare: Spare,
    /// Why it keeps the rest.
    pub keeps: FullOf,
    /// The memory of its publishes that wait for room.
    pub waiting_bytes: usize,
    /// What the first of them needs, if only the total is in its way.
    pub blocked: Option<Need>,
    /// Whether that one is about to be refused.
    pub is_late: bool,
}

impl Usage {
    /// Its place among the topics that could evict. The size is rounded to within a hundredth, so
    /// that few publishes change it.
    fn rank(&self) -> Option<(Spare, usize)> {
        let dropped_bits = self.bytes.checked_ilog2()?.saturating_sub(7);
        Some((self.spare, self.bytes >> dropped_bits << dropped_bits))
    }

    /// The bytes that it is not expected to give up.
    fn pinned(&self) -> usize {
        if self.spare < Spare::Unread { self.bytes } else { 0 }
    }

    /// How much of the total must be free for its blocked publish, once it has evicted all it can.
    fn least_need(&self, total: usize) -> Option<usize> {
        let Need { bytes, last_headroom } = self.blocked?;
        Some(bytes.saturating_add(headroom(total, self.pinned()).min(last_headroom)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryRequest {
    /// Evict at least this many bytes of this kind.
    Evict(usize, Spare),
    /// There is room for your blocked publish now.
    Retry,
    /// Say what keeps you from freeing this many bytes for another topic's publish.
    Explain(usize),
}

/// What keeps a topic from making room, and the group that is to blame.
pub(super) type Obstacle = (FullOf, Option<Name>);

pub(super) struct MemoryPool {
    total: usize,
    /// Unless the app has set the total.
    default_total: Option<DefaultTotal>,
    used: usize,
    /// The part of that in topics that have nothing to evict.
    pinned: usize,
    /// What topics have borrowed, which is no part of those.
    lent: usize,
    pub stalls: Stalls,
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
    pub most_partitions: usize,
    /// Whether a publish has been blocked since the largest topic last said what holds it.
    wants_explanation: bool,
    explanation: Option<(TopicId, Obstacle)>,
}

impl MemoryPool {
    pub fn new(limits: &Limits) -> Self {
        let mut default_total = DefaultTotal::new();
        let key_ledger = KeyLedger::new(&limits.with_keys_scaled_to(default_total.most));
        let total = limits.memory.unwrap_or_else(|| default_total.look(0));
        let most_partitions = default_total.most / TOTAL_PER_PARTITION;
        let default_total = limits.memory.is_none().then_some(default_total);
        Self { key_ledger, default_total, most_partitions, ..Self::with_total(total) }
    }

    pub fn with_total(total: usize) -> Self {
        Self {
            total,
            default_total: None,
            used: 0,
            pinned: 0,
            lent: 0,
            stalls: Stalls::default(),
            waiting_bytes: 0,
            topics: BTreeMap::new(),
            by_spare: BTreeSet::new(),
            by_need: BTreeSet::new(),
            asked: None,
            last_id: 0,
            key_ledger: KeyLedger::new(&Limits::default()),
            sequences: Sequences::default(),
            most_partitions: usize::MAX,
            wants_explanation: false,
            explanation: None,
        }
    }

    pub fn usage(&self) -> MemoryUse {
        MemoryUse { bytes: self.used + self.lent, total: self.total }
    }

    /// The most that the total can ever be.
    pub fn largest_total(&self) -> usize {
        self.default_total.as_ref().map_or(self.total, |it| it.most)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// Whether a topic has been asked to act, so that there may soon be more room.
    pub fn is_making_room(&self) -> bool {
        self.asked.is_some()
    }

    /// The largest of the topics that have nothing to evict, and why.
    pub fn largest_kept(&self) -> Option<(&Name, Obstacle)> {
        let id = self.largest_kept_id()?;
        let (name, usage) = self.topics.get(&id)?;
        let explained = self.explanation.clone().filter(|(of, _)| *of == id);
        Some((name, explained.map_or((usage.keeps, None), |(_, obstacle)| obstacle)))
    }

    fn largest_kept_id(&self) -> Option<TopicId> {
        let kinds = [Spare::Nothing, Spare::FewSuperseded, Spare::Superseded];
        let largest = kinds.into_iter().filter_map(|kind| self.largest_of(kind));
        largest.max_by_key(|id| self.topics.get(id).map(|(_, usage)| usage.bytes))
    }

    pub fn explain(&mut self, id: TopicId, obstacle: Obstacle) {
        self.explanation = Some((id, obstacle));
    }

    /// Whether there is room for a write to a topic that now holds `held` bytes.
    pub fn has_room(&self, id: TopicId, held: usize, need: Need) -> bool {
        self.shortfall(id, held, need) == 0
    }

    /// How far the total is from having that room.
    pub fn shortfall(&self, id: TopicId, held: usize, need: Need) -> usize {
        (self.used_by_others(id) + held)
            .saturating_add(self.with_headroom(held, need))
            .saturating_sub(self.total)
    }

    /// Whether the topic's loan may grow to this size.
    pub fn can_lend(&self, id: TopicId, bytes: usize) -> bool {
        let others = self.lent - self.topics.get(&id).map_or(0, |(_, usage)| usage.borrowed);
        others + bytes <= self.total / LOAN_DIVISOR
    }

    /// Whether the total has come to have room for all that the topic holds, its loan included.
    pub fn can_absorb(&self, id: TopicId, held: usize) -> bool {
        self.used_by_others(id) + held <= self.total - self.total / 16
    }

    fn used_by_others(&self, id: TopicId) -> usize {
        self.used - self.topics.get(&id).map_or(0, |(_, usage)| usage.bytes)
    }

    fn with_headroom(&self, held: usize, need: Need) -> usize {
        // Room that comes free is for the loans first, or else a busy producer would keep them open.
        let whole = (self.total / 16 + self.lent).min(held.saturating_mul(HEADROOM_FACTOR));
        let is_cut = need.last_headroom < whole && self.largest_of(Spare::Committed).is_none();
        need.bytes.saturating_add(if is_cut { need.last_headroom } else { whole })
    }

    pub fn add_topic(&mut self, name: Name) -> TopicId {
        self.last_id += 1;
        self.topics.insert(TopicId(self.last_id), (name, Usage::default()));
        TopicId(self.last_id)
    }

    pub fn remove_topic(&mut self, id: TopicId) {
        self.report(id, Usage::default());
        if let Some((name, _)) = self.topics.remove(&id) {
            self.stalls.forget_topic(&name);
        }
        self.request_done(id);
    }

    /// Replaces the topic's last report, so the next one makes up for any that a panic skipped.
    pub fn report(&mut self, id: TopicId, new: Usage) {
        let Some((_, last)) = self.topics.get_mut(&id).filter(|(_, last)| *last != new) else {
            return;
        };
        let old = std::mem::replace(last, new);
        self.used = self.used - old.bytes + new.bytes;
        self.lent = self.lent - old.borrowed + new.borrowed;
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
        let is_newly_blocked = old.blocked.is_none() && new.blocked.is_some();
        self.wants_explanation |= is_newly_blocked || (new.is_late && !old.is_late);
        self.revise_default_total(is_newly_blocked);
    }

    /// A publish that is newly blocked has it revised too, since the process may have shrunk.
    fn revise_default_total(&mut self, is_newly_blocked: bool) {
        let Some(default_total) = &mut self.default_total else { return };
        if !is_newly_blocked && !default_total.is_due_for_a_look(self.used) {
            return;
        }
        let total = default_total.look(self.used);
        if std::mem::replace(&mut self.total, total) != total {
            let need = |&(_, id)| Some((self.topics.get(&id)?.1.least_need(total)?, id));
            self.by_need = self.by_need.iter().filter_map(need).collect();
        }
    }

    /// What a topic must do now. There is no other request until it calls [`Self::request_done`].
    pub fn next_request(&mut self) -> Option<(TopicId, MemoryRequest)> {
        if self.asked.is_some() {
            return None;
        }
        let (id, request) = self
            .make_room()
            .or_else(|| self.cover_loans())
            .or_else(|| self.last_resort())
            .or_else(|| self.ask_why())?;
        self.asked = Some(id);
        Some((id, request))
    }

    pub fn request_done(&mut self, id: TopicId) {
        self.asked.take_if(|asked| *asked == id);
    }

    fn make_room(&self) -> Option<(TopicId, MemoryRequest)> {
        // Nothing is evicted for a publish that would not fit even then.
        let blocked = self
            .by_need
            .first()
            .filter(|(least, _)| least.saturating_add(self.pinned) <= self.total);
        let usage = blocked.and_then(|(_, id)| self.topics.get(id)).map(|(_, usage)| usage);
        let need = usage.and_then(|it| Some(self.with_headroom(it.bytes, it.blocked?)));
        let wanted = self.used.saturating_add(need.unwrap_or(0));
        if wanted <= self.total {
            return Some((blocked?.1, MemoryRequest::Retry));
        }
        let &(spare, _, id) = self.by_spare.last().filter(|(spare, ..)| *spare >= Spare::Unread)?;
        Some((id, MemoryRequest::Evict(wanted - self.total, spare)))
    }

    /// The total is not exceeded for the sake of records that every group has committed.
    fn cover_loans(&self) -> Option<(TopicId, MemoryRequest)> {
        let excess = (self.used + self.lent).checked_sub(self.total).filter(|&bytes| bytes > 0)?;
        Some((self.largest_of(Spare::Committed)?, MemoryRequest::Evict(excess, Spare::Committed)))
    }

    fn last_resort(&self) -> Option<(TopicId, MemoryRequest)> {
        let (need, blocked) = self.by_need.first()?;
        self.topics.get(blocked).filter(|(_, usage)| usage.is_late)?;
        let id = self.largest_of(Spare::FewSuperseded)?;
        let shortfall = self.used.saturating_add(*need).saturating_sub(self.total);
        Some((id, MemoryRequest::Evict(shortfall, Spare::FewSuperseded)))
    }

    /// Finding the group takes a search, so a topic does it only when another's refusal may name it.
    fn ask_why(&mut self) -> Option<(TopicId, MemoryRequest)> {
        let &(need, blocked) = self.by_need.first().filter(|_| self.wants_explanation)?;
        self.wants_explanation = false;
        let id = self.largest_kept_id().filter(|&id| id != blocked)?;
        Some((
            id,
            MemoryRequest::Explain(self.used.saturating_add(need).saturating_sub(self.total)),
        ))
    }

    fn largest_of(&self, spare: Spare) -> Option<TopicId> {
        let all = (spare, 0, TopicId(0))..=(spare, usize::MAX, TopicId(u64::MAX));
        self.by_spare.range(all).next_back().map(|&(.., id)| id)
    }
}
