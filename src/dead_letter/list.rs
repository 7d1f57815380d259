//! Listing and counting the dead letters that are neither redriven nor purged.

use std::collections::{HashMap, HashSet};

use super::{DeadLetterTarget, DeadLetters};
use crate::backend::TopicRequest;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::report::{GroupInfo, TopicInfo};

/// A shared topic may hold any number of other groups' letters, so the search has an end.
const MOST_SEARCHED: usize = 10_000;

pub(crate) struct LetterPage {
    pub letters: Vec<Record>,
    /// Whether it stopped before the last record.
    pub has_more: bool,
}

impl DeadLetters {
    /// The oldest letters, up to `size`.
    pub async fn list(&self, size: ReadSize) -> Result<LetterPage, Error> {
        self.client.ask_topic(&self.target.origin, TopicRequest::Describe).await?;
        let (mut letters, mut bytes, mut searched) = (Vec::new(), 0, 0);
        for cursor in self.cursor(false).await?.unwrap_or_default() {
            let (reader, mut offset) = (self.reader(cursor.partition), cursor.committed);
            while offset < cursor.end {
                let records = reader.read(offset, size).await?;
                if std::mem::replace(&mut offset, records.next_offset()) == offset {
                    break;
                }
                for record in records {
                    if letters.len() == size.records
                        || bytes >= size.bytes
                        || searched == MOST_SEARCHED
                    {
                        return Ok(LetterPage { letters, has_more: true });
                    }
                    searched += 1;
                    if self.target.own_letter(&record).is_some() {
                        bytes += record.parts().stored_size();
                        letters.push(record);
                    }
                }
            }
        }
        Ok(LetterPage { letters, has_more: false })
    }
}

pub(crate) struct GroupWithLetters {
    pub info: GroupInfo,
    /// Set once that topic exists.
    pub dead_letter_topic: Option<String>,
    /// The records there that the group has neither redriven nor purged. In a shared topic,
    /// those of other groups count too.
    pub dead_letters: u64,
}

/// Counts each group's letters from a description of all groups and topics. The groups that are
/// only cursors are left out.
pub(crate) fn count(groups: &[GroupInfo], topics: &[TopicInfo]) -> Vec<GroupWithLetters> {
    let topics: HashMap<_, _> = topics.iter().map(|topic| (&*topic.name, topic)).collect();
    let by_names: HashMap<_, _> = groups.iter().map(|it| ((&*it.topic, &*it.group), it)).collect();
    let by_group: HashMap<_, _> = groups.iter().map(|it| (&*it.group, it)).collect();
    let (mut cursors, mut counted) = (HashSet::new(), Vec::new());
    for info in groups {
        let default = DeadLetterTarget::new(&info.topic, &info.group, None);
        // In a topic of the user's choosing, the cursor has the default topic's name.
        let cursor =
            by_group.get(&*default.topic).or(by_names.get(&(&*default.topic, &*default.cursor)));
        let (dead_letter_topic, dead_letters) = match (cursor, topics.get(&*default.topic)) {
            (Some(cursor), _) => {
                cursors.insert((cursor.topic.clone(), cursor.group.clone()));
                (Some(cursor.topic.clone()), cursor.lag())
            }
            (None, Some(topic)) => {
                let held = topic.partitions.iter().map(|it| it.end.saturating_sub(it.earliest));
                (Some(topic.name.clone()), held.sum())
            }
            (None, None) => (None, 0),
        };
        counted.push(GroupWithLetters { info: info.clone(), dead_letter_topic, dead_letters });
    }
    counted.retain(|it| !cursors.contains(&(it.info.topic.clone(), it.info.group.clone())));
    counted
}
