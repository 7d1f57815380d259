//! What one survey of the back end shows only beside the one before: which commits stand still.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::keyed::KeyedTopics;
use super::transactions::WatchedTransaction;
use crate::dead_letter::DeadLetterTarget;
use crate::dead_letter::tally::LetterTally;
use crate::model::error::Error;
use crate::model::report::{BackendSurvey, CursorInfo, GroupInfo, Restore, TopicInfo};
use crate::model::state::GroupTag;
use crate::model::time::{to_millis, wall_clock};

/// A group is in trouble once it has had work and made no progress for this long.
pub(super) const STALL_TIME: Duration = Duration::from_secs(10);

/// What the back end said.
pub(super) struct Stored {
    pub at: Instant,
    pub topics: Vec<TopicInfo>,
    /// Without those that only mark a place among dead letters.
    pub groups: Vec<WatchedGroup>,
    pub transactions: Vec<WatchedTransaction>,
    /// Why some topics or groups are left out.
    pub trouble: Option<Error>,
    keyed: HashMap<GroupTag, Vec<KeyedTopics>>,
}

pub(super) struct WatchedGroup {
    pub info: GroupInfo,
    pub incarnation: u64,
    pub letters: LetterTally,
    /// For each partition, how long it has had members, and lag or an overdue timer, with no commit seen.
    pub still_for: Vec<Duration>,
    /// The time since a commit was seen, if that is less than [`STALL_TIME`].
    pub moved_ago: Option<Duration>,
    /// The records that it has worked through while it was watched. A seek adds none.
    pub worked: u64,
    /// This and the next two are the same in all of a group's inputs.
    pub keyed: Option<KeyedTopics>,
    /// By partition, as the back end knows of them.
    pub restores: HashMap<u32, Restore>,
    /// The oldest comes first.
    pub transactions: Vec<TransactionPlace>,
}

/// An open transaction in one of a group's topics.
#[derive(Clone, Copy)]
pub(super) struct TransactionPlace {
    /// Its place in [`Stored::transactions`].
    pub nth: usize,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// In an input, beyond records that the group has yet to commit.
    Ahead,
    Reached,
    /// It holds a restore back.
    InState,
}

impl Stored {
    pub fn new(survey: BackendSurvey, earlier: Option<&Self>) -> Self {
        let BackendSurvey { topics, groups, transactions, trouble } = survey;
        let (at, tallies) = (Instant::now(), LetterTally::of_all(&groups, &topics));
        let passed = earlier.map_or(Duration::ZERO, |it| at - it.at);
        let logs: HashMap<_, _> = topics.iter().map(|it| (&it.name, it.incarnation)).collect();
        let watch = |(info, letters): (GroupInfo, Option<LetterTally>)| {
            Some(WatchedGroup {
                incarnation: *logs.get(&info.topic)?,
                letters: letters?,
                still_for: vec![Duration::ZERO; info.partitions.len()],
                moved_ago: None,
                worked: 0,
                keyed: None,
                restores: HashMap::new(),
                transactions: Vec::new(),
                info,
            })
        };
        // A group that is deleted or reset leaves its place among the dead letters behind.
        let is_leftover = |WatchedGroup { info, .. }: &WatchedGroup| {
            DeadLetterTarget::is_cursor(&info.topic, &info.group)
                && info.members.is_empty()
                && info.lag() == 0
        };
        let groups = groups
            .into_iter()
            .zip(tallies)
            .filter_map(watch)
            .filter(|it| !is_leftover(it))
            .collect();
        let transactions = WatchedTransaction::all(
            transactions,
            earlier.map_or(&[], |it| &it.transactions),
            passed,
        );
        let keyed = KeyedTopics::by_group(&topics);
        let mut stored = Self { at, groups, topics, transactions, trouble, keyed };
        stored.join_inputs();

        let names =
            |it: &WatchedGroup| (it.info.topic.clone(), it.info.group.clone(), it.incarnation);
        let before: HashMap<_, _> =
            earlier.iter().flat_map(|it| &it.groups).map(|it| (names(it), it)).collect();
        for group in &mut stored.groups {
            if let Some(then) = before.get(&names(group)) {
                group.go_on_from(then, passed);
            }
        }
        stored
    }

    pub fn group(&self, topic: &str, name: &str) -> Option<&WatchedGroup> {
        self.groups.iter().find(|it| it.info.topic == topic && it.info.group == name)
    }

    /// The first comes first.
    pub fn inputs_of(&self, first_input: &str, name: &str) -> Vec<&WatchedGroup> {
        let is_input = |it: &GroupInfo| it.group == name && it.built_on() == first_input;
        let mut inputs = Vec::from_iter(self.groups.iter().filter(|it| is_input(&it.info)));
        inputs.sort_by_key(|it| (it.info.first_input.is_some(), &it.info.topic));
        inputs
    }

    /// The state of a group that has no commits in its first input, as when a reset has failed at its last step.
    pub fn state_left_by(&self, first_input: &str, name: &str) -> Option<&KeyedTopics> {
        KeyedTopics::in_use(self.keyed.get(&GroupTag::of(first_input, name))?, &[])
    }

    /// Tells each input of a group what holds for all of them.
    fn join_inputs(&mut self) {
        let mut open = HashMap::<_, Vec<_>>::new();
        for (nth, it) in self.transactions.iter().enumerate() {
            open.entry(&*it.info.topic).or_default().push((nth, &it.info));
        }
        let mut by_group = HashMap::<_, Vec<_>>::new();
        for it in &mut self.groups {
            by_group
                .entry((it.info.built_on().to_owned(), it.info.group.clone()))
                .or_default()
                .push(it);
        }
        for ((first_input, name), inputs) in by_group {
            let infos = Vec::from_iter(inputs.iter().map(|it| &it.info));
            let keyed = self.keyed.get(&GroupTag::of(&first_input, &name));
            let keyed = keyed.and_then(|all| KeyedTopics::in_use(all, &infos));
            let cursors = infos.iter().flat_map(|it| &it.partitions);
            let restores =
                HashMap::from_iter(cursors.filter_map(|it| Some((it.partition, it.restore?))));

            let (mut places, open_in) =
                (Vec::new(), |topic: &str| open.get(topic).into_iter().flatten());
            for info in infos {
                places.extend(open_in(&info.topic).map(|&(nth, it)| {
                    let cursor = info.partitions.get(it.partition as usize);
                    let is_reached = cursor.is_some_and(|cursor| cursor.next_held() >= it.offset);
                    TransactionPlace {
                        nth,
                        role: if is_reached { Role::Reached } else { Role::Ahead },
                    }
                }));
            }
            let in_state =
                keyed.iter().flat_map(|it| open_in(&it.state).chain(open_in(&it.timers)));
            places.extend(in_state.map(|&(nth, _)| TransactionPlace { nth, role: Role::InState }));
            places.sort_by_key(|it| it.nth);
            for it in inputs {
                (it.keyed, it.restores, it.transactions) =
                    (keyed.cloned(), restores.clone(), places.clone());
            }
        }
    }
}

impl WatchedGroup {
    fn go_on_from(&mut self, then: &Self, passed: Duration) {
        self.letters.go_on_from(&then.letters);
        let pairs = || self.info.partitions.iter().zip(&then.info.partitions);
        // A timer's commit moves no offset.
        let mark = |it: &CursorInfo| (it.committed, it.place.state, it.place.next_timer);
        let has_moved = |(now, then): (&CursorInfo, &CursorInfo)| mark(now) != mark(then);
        let earlier = to_millis(wall_clock() - passed);
        let had_work = |(now, then): (&CursorInfo, &CursorInfo)| {
            (now.lag > 0 && then.lag > 0) || then.place.next_timer.is_some_and(|due| due < earlier)
        };
        let had_members = !self.info.members.is_empty() && !then.info.members.is_empty();
        for ((still, before), pair) in self.still_for.iter_mut().zip(&then.still_for).zip(pairs()) {
            let is_restoring = self.restores.contains_key(&pair.0.partition);
            if had_members && !is_restoring && had_work(pair) && !has_moved(pair) {
                *still = *before + passed;
            }
        }
        let worked: u64 = pairs().map(|(now, then)| now.work_since(then)).sum();
        self.worked = then.worked + worked;
        // After a long time unwatched, the commit that was seen may be as old.
        let ago = if worked > 0 { Some(Duration::ZERO) } else { then.moved_ago };
        self.moved_ago = ago.map(|ago| ago + passed).filter(|ago| *ago < STALL_TIME);
    }
}
