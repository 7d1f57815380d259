//! What one survey of the back end shows only beside the one before: which commits stand still.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::dead_letter::tally::LetterTally;
use crate::model::error::Error;
use crate::model::report::{BackendSurvey, CursorInfo, GroupInfo, TopicInfo};

/// A group is in trouble once it has had work and made no progress for this long.
pub(super) const STALL_TIME: Duration = Duration::from_secs(10);

/// What the back end said.
pub(super) struct Stored {
    pub at: Instant,
    pub topics: Vec<TopicInfo>,
    /// Without those that only mark a place among dead letters.
    pub groups: Vec<WatchedGroup>,
    /// Why some topics or groups are left out.
    pub trouble: Option<Error>,
}

pub(super) struct WatchedGroup {
    pub info: GroupInfo,
    pub incarnation: u64,
    pub letters: LetterTally,
    /// For each partition, how long it has had members and lag with no commit seen.
    pub still_for: Vec<Duration>,
    /// The time since a commit was seen, if that is less than [`STALL_TIME`].
    pub moved_ago: Option<Duration>,
}

impl Stored {
    pub fn new(
        BackendSurvey { topics, groups, trouble, .. }: BackendSurvey,
        earlier: Option<&Self>,
    ) -> Self {
        let (at, tallies) = (Instant::now(), LetterTally::of_all(&groups, &topics));
        let logs: HashMap<_, _> = topics.iter().map(|it| (&it.name, it.incarnation)).collect();
        let before = earlier.iter().flat_map(|it| &it.groups);
        let before: HashMap<_, _> = before
            .map(|it| ((it.info.topic.clone(), it.info.group.clone(), it.incarnation), it))
            .collect();
        let watch = |(info, letters): (GroupInfo, Option<LetterTally>)| {
            let incarnation = *logs.get(&info.topic)?;
            let then = before.get(&(info.topic.clone(), info.group.clone(), incarnation)).copied();
            let still_for = vec![Duration::ZERO; info.partitions.len()];
            let mut group =
                WatchedGroup { incarnation, letters: letters?, still_for, moved_ago: None, info };
            if let Some((then, earlier)) = then.zip(earlier) {
                group.go_on_from(then, at - earlier.at);
            }
            Some(group)
        };
        let groups = groups.into_iter().zip(tallies).filter_map(watch).collect();
        Self { at, groups, topics, trouble }
    }
}

impl WatchedGroup {
    fn go_on_from(&mut self, then: &Self, passed: Duration) {
        self.letters.go_on_from(&then.letters);
        let pairs = || self.info.partitions.iter().zip(&then.info.partitions);
        let has_moved = |(now, then): (&CursorInfo, &CursorInfo)| now.committed != then.committed;
        let had_members = !self.info.members.is_empty() && !then.info.members.is_empty();
        for ((still, before), pair) in self.still_for.iter_mut().zip(&then.still_for).zip(pairs()) {
            if had_members && pair.0.lag > 0 && pair.1.lag > 0 && !has_moved(pair) {
                *still = *before + passed;
            }
        }
        // After a long time unwatched, the commit that was seen may be as old.
        let ago = if pairs().any(has_moved) { Some(Duration::ZERO) } else { then.moved_ago };
        self.moved_ago = ago.map(|ago| ago + passed).filter(|ago| *ago < STALL_TIME);
    }
}
