//! What a `CreateTopic` asks for and the topic of that name lacks.

use std::time::Duration;

use super::CreateTopic;
use crate::model::error::Error;
use crate::model::report::TopicInfo;

/// Each is a clause with what was asked for and what is there.
#[derive(Default)]
pub(crate) struct Differences(Vec<String>);

impl Differences {
    /// In which records the topic keeps. `evicts_committed` is what `topic` does not say: that it
    /// makes room by evicting what its groups are done with.
    pub fn in_retention(asked: &CreateTopic, topic: &TopicInfo, evicts_committed: bool) -> Self {
        let mut differences = Self::default();
        let is_compacted = topic.is_compacted == Some(true);
        if asked.keeps_forever {
            let mut losses = unwanted_losses(asked, topic);
            if is_compacted && !asked.policy().compacts {
                losses.push("is compacted".into());
            }
            if losses.is_empty() && evicts_committed {
                losses.push("evicts committed records to make room".into());
            }
            if !losses.is_empty() {
                differences.add("keep_forever", losses.join(" and "));
            }
        }
        if asked.is_compacted {
            let losses = unwanted_losses(asked, topic);
            if !is_compacted {
                differences.add("compact", "is not compacted");
            } else if !losses.is_empty() {
                differences.add("compact", format!("also {}", losses.join(" and ")));
            }
        }
        if let Some(age) =
            asked.max_age.filter(|&age| millis(age) != topic.max_age.and_then(millis))
        {
            differences.add(format!("max_age {age:?}"), age_limit(topic));
        }
        differences
    }

    /// `has` goes on from "it".
    pub fn add(&mut self, asked: impl AsRef<str>, has: impl AsRef<str>) {
        self.0.push(format!("{} was asked for, but it {}", asked.as_ref(), has.as_ref()));
    }

    /// The reply to a `CreateTopic` whose name is taken.
    pub fn into_reply(self, topic: &str) -> Result<bool, Error> {
        if self.0.is_empty() {
            return Ok(false);
        }
        Err(Error::TopicDiffers { topic: topic.into(), difference: self.0.join("; ") })
    }
}

/// The ways in which the topic deletes records, live or not, of which `asked` has no word.
fn unwanted_losses(asked: &CreateTopic, topic: &TopicInfo) -> Vec<String> {
    let given = asked.cleanup().ok().filter(|_| asked.policy().deletes);
    let may_expire = asked.max_age.is_some() || given.is_some_and(|it| it.millis.limit().is_some());
    let may_drop = asked.drop_oldest || given.is_some_and(|it| it.bytes.limit().is_some());
    let expires = (topic.max_age.is_some() && !may_expire).then(|| age_limit(topic));
    let drops = (topic.drop_oldest && !may_drop).then(|| "drops its oldest records".into());
    expires.into_iter().chain(drops).collect()
}

fn age_limit(topic: &TopicInfo) -> String {
    topic.max_age.map_or("has no max_age".into(), |age| format!("has max_age {age:?}"))
}

/// An age as Kafka holds it, where one that is too long for it is no limit.
pub(crate) fn millis(age: Duration) -> Option<i64> {
    i64::try_from(age.as_millis().max(1)).ok()
}
