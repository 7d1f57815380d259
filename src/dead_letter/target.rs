//! Where a group's dead letters are. Users have these names stored in Kafka, so they may not change.

use std::collections::{BTreeMap, BTreeSet};

use super::format::DeadLetter;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::letter_topic::default_topic;
use crate::model::outcome::LetterTag;
use crate::model::record::Record;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeadLetterTarget {
    /// The topic that the group reads.
    pub origin: Name,
    pub group: Name,
    /// The topic that holds the letters.
    pub topic: Name,
    /// The group that marks, in that topic, how far redrives and purges have come.
    pub cursor: Name,
}

impl DeadLetterTarget {
    /// `chosen` is the user's topic, if it is not to be the default.
    pub fn new(origin: &str, group: &str, chosen: Option<Name>) -> Self {
        let default = default_topic(origin, group);
        let (topic, cursor) = match chosen.filter(|chosen| *chosen != default) {
            None => (default, group.into()),
            // A chosen topic may serve the same group name on several topics.
            Some(chosen) => (chosen, default),
        };
        Self { origin: origin.into(), group: group.into(), topic, cursor }
    }

    /// The target whose default topic is `topic`, if that is one of those of `origin`.
    pub fn from_default_topic(origin: &str, topic: &str) -> Option<Self> {
        let (group, _) = topic.strip_prefix(origin)?.strip_prefix('.')?.rsplit_once('.')?;
        Some(Self::new(origin, group, None)).filter(|target| target.topic == topic)
    }

    /// Whether `group` is the cursor of some target in `topic`, as far as the two names tell.
    #[cfg(any(feature = "kafka", feature = "web"))]
    pub fn is_cursor(topic: &str, group: &str) -> bool {
        let stem = group.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(".dlq");
        topic.ends_with(&*default_topic("", group)) || stem.is_some_and(|stem| stem.contains('.'))
    }

    pub fn is_chosen(&self) -> bool {
        self.cursor != self.group
    }

    pub fn tag(&self) -> LetterTag {
        if self.is_chosen() { LetterTag::of_chosen(&self.topic) } else { LetterTag::default() }
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.topic == self.origin {
            return Err(Error::invalid(
                "dead-letter topic",
                "it is the topic that the group reads",
            ));
        }
        Ok(())
    }

    /// A chosen topic may hold the letters of other groups, and anything else.
    pub fn own_letter<'a>(&self, record: &'a Record) -> Option<DeadLetter<'a>> {
        DeadLetter::of(record).filter(|it| it.topic == self.origin && it.group == self.group)
    }
}

/// The targets that have been written to, under the names of both of their topics.
#[derive(Default)]
pub(crate) struct KnownTargets(BTreeMap<Name, BTreeSet<DeadLetterTarget>>);

impl KnownTargets {
    pub fn insert(&mut self, target: &DeadLetterTarget) {
        for topic in [&target.origin, &target.topic] {
            self.0.entry(topic.clone()).or_default().insert(target.clone());
        }
    }

    pub fn forget_stored_in(&mut self, topic: &str) {
        self.take(topic, |target| target.topic == topic);
    }

    pub fn take_from(&mut self, origin: &str) -> Vec<DeadLetterTarget> {
        self.take(origin, |target| target.origin == origin)
    }

    fn take(
        &mut self,
        name: &str,
        is_wanted: impl Fn(&&DeadLetterTarget) -> bool,
    ) -> Vec<DeadLetterTarget> {
        let taken: Vec<_> =
            self.0.get(name).into_iter().flatten().filter(is_wanted).cloned().collect();
        for target in &taken {
            for name in [&target.origin, &target.topic] {
                if self.0.get_mut(name).is_some_and(|rest| rest.remove(target) && rest.is_empty()) {
                    self.0.remove(name);
                }
            }
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_that_join_to_the_same_text_get_different_topics() {
        assert_eq!(default_topic("orders", "billing"), "orders.billing.dlq");
        assert_eq!(default_topic("a.b", "c"), "a.b.c.dlq");
        assert_eq!(default_topic("a", "b.c"), "a.b.c.dlq1");
    }

    #[test]
    fn a_default_topic_is_traced_to_its_own_origin_and_no_other() {
        let group =
            |origin, topic| DeadLetterTarget::from_default_topic(origin, topic).map(|it| it.group);
        assert_eq!(group("a.b", "a.b.c.dlq"), Some("c".into()));
        assert_eq!(group("a", "a.b.c.dlq1"), Some("b.c".into()));
        assert_eq!(
            [group("a", "a.b.c.dlq"), group("a", "a.b.log"), group("a", "ab.c.dlq")],
            [None, None, None]
        );
    }

    #[test]
    fn a_target_is_forgotten_with_either_of_its_topics() {
        let [first, second] =
            ["x", "y"].map(|it| DeadLetterTarget::new(it, "g", Some("failed".into())));
        let mut known = KnownTargets::default();
        [&first, &second].into_iter().for_each(|target| known.insert(target));
        assert_eq!((known.take_from("x"), known.take_from("failed")), (vec![first], vec![]));
        known.forget_stored_in("y");
        assert!(!known.0.is_empty());
        known.forget_stored_in("failed");
        assert!(known.0.is_empty());
    }
}
