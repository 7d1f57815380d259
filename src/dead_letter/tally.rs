//! How many dead letters each group has. A topic may be shared, and on Kafka may have holes, so the
//! letters are read to be counted. What was counted before is not read again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::list::Stretch;
use super::{DeadLetterTarget, DeadLetters};
use crate::backend::BackendClient;
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::report::{GroupInfo, TopicInfo};
use crate::reader::ScanBudget;

/// What one survey reads, over all groups.
const MOST_READ: ReadSize = ReadSize { records: 100_000, bytes: 32 << 20 };
const READ_TIME: Duration = Duration::from_millis(500);

/// One group's letters.
#[derive(Debug, Clone, Default)]
pub(crate) struct LetterTally {
    /// Set once that topic exists.
    pub topic: Option<Name>,
    incarnation: u64,
    partitions: Vec<PartitionTally>,
}

#[derive(Debug, Clone)]
struct PartitionTally {
    cursor: u64,
    /// The group's letters between the cursor and `unread`.
    counted: u64,
    unread: Stretch,
}

impl LetterTally {
    /// One for each group, with nothing read yet; `None` for a group that is only a cursor.
    pub fn of_all(groups: &[GroupInfo], topics: &[TopicInfo]) -> Vec<Option<Self>> {
        let topics: HashMap<_, _> = topics.iter().map(|topic| (&*topic.name, topic)).collect();
        let by_names: HashMap<_, _> =
            groups.iter().map(|it| ((&*it.topic, &*it.group), it)).collect();
        let by_group: HashMap<_, _> = groups.iter().map(|it| (&*it.group, it)).collect();
        let mut cursors = HashSet::new();
        let tally = |info: &GroupInfo| {
            let default = DeadLetterTarget::new(&info.topic, &info.group, None);
            // In a topic of the user's choosing, the cursor has the default topic's name.
            let cursor = by_group
                .get(&*default.topic)
                .or(by_names.get(&(&*default.topic, &*default.cursor)))
                .copied();
            cursors.extend(cursor.map(|it| (&it.topic, &it.group)));
            let topic = topics.get(cursor.map_or(&*default.topic, |it| &it.topic));
            topic.map_or_else(Self::default, |topic| Self::new(topic, cursor))
        };
        let tallies = Vec::from_iter(groups.iter().map(tally));
        let is_real = |it: &GroupInfo| !cursors.contains(&(&it.topic, &it.group));
        groups.iter().zip(tallies).map(|(info, tally)| is_real(info).then_some(tally)).collect()
    }

    fn new(topic: &TopicInfo, cursor: Option<&GroupInfo>) -> Self {
        let partitions = topic.partitions.iter().map(|held| {
            let place = cursor.and_then(|it| it.partitions.get(held.partition as usize));
            let cursor = place.map_or(held.earliest, |it| it.next_held());
            let unread = Stretch { partition: held.partition, offsets: cursor..held.end };
            PartitionTally { cursor, counted: 0, unread }
        });
        let (name, incarnation) = (Name::new(&topic.name), topic.incarnation);
        Self { topic: Some(name), incarnation, partitions: partitions.collect() }
    }

    pub fn budget() -> ScanBudget {
        ScanBudget::new(MOST_READ, Instant::now() + READ_TIME)
    }

    /// Takes over what `earlier` had counted, where the cursor has not moved since.
    pub fn go_on_from(&mut self, earlier: &Self) {
        let is_same_log = (&self.topic, self.incarnation) == (&earlier.topic, earlier.incarnation);
        for (now, then) in self.partitions.iter_mut().zip(&earlier.partitions) {
            if is_same_log && now.cursor == then.cursor {
                (now.counted, now.unread.offsets.start) = (then.counted, then.unread.offsets.start);
            }
        }
    }

    /// What cannot be read in time stays unread.
    pub async fn read(
        &mut self,
        client: &BackendClient,
        group: &GroupInfo,
        budget: &mut ScanBudget,
    ) {
        for tally in self.partitions.iter_mut().filter(|it| !it.unread.offsets.is_empty()) {
            let target = DeadLetterTarget::new(&group.topic, &group.group, self.topic.clone());
            let (letters, mut unread) =
                (DeadLetters::new(client.clone(), target), tally.unread.clone());
            let deadline = budget.deadline() + READ_TIME;
            if let Ok(Ok(count)) = timeout_at(deadline, letters.count(&mut unread, budget)).await {
                (tally.counted, tally.unread) = (tally.counted + count, unread);
            }
        }
    }

    /// Each offset that is unread counts as a letter.
    pub fn at_most(&self) -> u64 {
        self.partitions.iter().map(|it| it.counted + it.unread.len()).sum()
    }

    pub fn is_exact(&self) -> bool {
        self.partitions.iter().all(|it| it.unread.offsets.is_empty())
    }
}
