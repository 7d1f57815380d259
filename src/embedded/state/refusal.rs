//! Finding out what keeps a topic, or the broker's total, full.

use std::collections::BTreeMap;
use std::time::Duration;

use super::compaction::Compaction;
use super::cursors::WaitFor;
use super::groups::Groups;
use super::holdings::Holder;
use super::topic_log::TopicLog;
use crate::embedded::memory::Obstacle;
use crate::model::error::FullOf;
use crate::model::topic_settings::{LEAST_COMPACTION_LAG, TOMBSTONE_MS};

/// Kafka's producers try for two minutes, so they get the room that comes within this time.
const SOON: Duration = Duration::from_mins(1);

/// Why it gives up no more for the broker's total, as far as can be told with no search.
pub(super) fn keeps(log: &TopicLog, reserved: usize) -> FullOf {
    let held = log.holdings().bytes();
    if reserved > held {
        FullOf::ReservedRoom
    } else if log.has_overdue_records() {
        FullOf::OpenTransaction
    } else if log.is_made_by_client() && log.max_age().is_some_and(|age| age <= SOON) {
        FullOf::RecordsAboutToExpire
    } else if let Some(compaction) = only_compaction(log) {
        if compaction.live_bytes(held) >= held / 2 {
            FullOf::LiveKeys
        } else {
            FullOf::UncompactedRecords
        }
    } else if log.is_made_by_client() {
        FullOf::RetainedRecords
    } else if log.spec().keeps_forever {
        FullOf::RecordsKeptForever
    } else if !log.holdings().is_pinned(eviction_rule(log, WaitFor::AllGroups)) {
        FullOf::UncommittedRecords
    } else if log.holdings().has_open_transaction() {
        FullOf::OpenTransaction
    } else {
        FullOf::RecordsThatATableNeeds
    }
}

/// What keeps it from freeing `shortfall` bytes, and who.
pub(super) fn obstacle(
    log: &mut TopicLog,
    groups: &Groups,
    reserved: usize,
    wait_for: WaitFor,
    shortfall: usize,
) -> Obstacle {
    let keeps = keeps(log, reserved);
    let (of, holder) = if matches!(keeps, FullOf::ReservedRoom | FullOf::RecordsAboutToExpire) {
        (keeps, Holder::Nobody)
    } else if log.has_overdue_records() {
        (keeps, Holder::Transaction)
    } else if let Some(compaction) = only_compaction(log) {
        obstacle_to_compaction(log, compaction, shortfall)
    } else if log.spec().keeps_forever {
        (keeps, Holder::Nobody)
    } else {
        let rule = eviction_rule(log, wait_for);
        (FullOf::UncommittedRecords, log.holdings_mut().blocker(rule))
    };
    match holder {
        Holder::Group(id) => (of, groups.name(id).cloned()),
        Holder::Table => (FullOf::RecordsThatATableNeeds, None),
        Holder::Transaction => (FullOf::OpenTransaction, None),
        Holder::Nobody => (of, None),
    }
}

/// A reader is blamed only if there could be room once the readers had caught up.
fn obstacle_to_compaction(
    log: &TopicLog,
    compaction: &Compaction,
    shortfall: usize,
) -> (FullOf, Holder) {
    // Nothing is known of the keys behind an open transaction.
    if log.holdings().unstable_bytes() > log.holdings().bytes() / 2 {
        return (FullOf::OpenTransaction, Holder::Transaction);
    }
    let is_long = |name| log.settings().and_then(|it| it.time(name)).is_some_and(|it| it > SOON);
    let has_lag = is_long(LEAST_COMPACTION_LAG);
    let keeps_tombstones = has_lag || is_long(TOMBSTONE_MS);
    let mut held = BTreeMap::<(FullOf, Holder), usize>::new();
    for partition in log.all_partitions() {
        let known = compaction.knowledge(partition);
        let mut add = |of, wait_for, is_kept_by_age, bytes| {
            let reader = log.holdings().last_reader(partition, wait_for);
            let of = match reader {
                Holder::Nobody if is_kept_by_age => FullOf::RecordsTooYoungToCompact,
                Holder::Nobody => FullOf::UncompactedRecords,
                _ => of,
            };
            *held.entry((of, reader)).or_default() += bytes;
        };
        let may_be_superseded = known.waste.superseded + known.new_bytes;
        add(FullOf::UncommittedRecords, WaitFor::GroupsThatHoldBack, has_lag, may_be_superseded);
        add(
            FullOf::UncommittedTombstones,
            WaitFor::AllGroups,
            keeps_tombstones,
            known.waste.tombstones,
        );
    }
    let is_enough = held.values().sum::<usize>() >= shortfall;
    let most = held.into_iter().max_by_key(|&(_, bytes)| bytes).filter(|_| is_enough);
    most.map_or((FullOf::LiveKeys, Holder::Nobody), |(obstacle, _)| obstacle)
}

/// Its compaction, if it has no other way to make room.
fn only_compaction(log: &TopicLog) -> Option<&Compaction> {
    log.compaction().filter(|_| !log.spec().drop_oldest)
}

fn eviction_rule(log: &TopicLog, wait_for: WaitFor) -> WaitFor {
    if log.spec().drop_oldest { WaitFor::Nobody } else { wait_for }
}
