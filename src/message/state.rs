//! Operating a stateful group.

use std::collections::HashMap;

use crate::model::Name;
use crate::model::topic::TopicRef;

replies!(ResetState => ());

/// Starts a [stateful](crate::ConsumerBuilder::start_stateful) group again from nothing. Send it to the broker.
///
/// It deletes the group's commits in all its inputs, its state and its timers, and purges its dead letters. The group's next
/// consumer then begins as a new group does, and so makes its outputs again. It is refused while the group has
/// running consumers. If it fails part of the way, send it again.
#[derive(Debug, Clone)]
#[must_use]
pub struct ResetState {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) state: Name,
    pub(crate) dead_letter_topic: Option<Name>,
    /// By input, where its letters have been found. They differ once a group has changed that setting.
    pub(crate) letter_topics: HashMap<Name, Name>,
    /// The topics in which the group has commits, if the sender has just surveyed them all.
    pub(crate) surveyed: Option<Vec<String>>,
}

impl ResetState {
    /// For the `group` whose first input is `topic`, and that keeps its state in `state`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>, state: impl TopicRef) -> Self {
        Self {
            topic: topic.topic_name(),
            group: Name::new(group),
            state: state.topic_name(),
            dead_letter_topic: None,
            letter_topics: HashMap::new(),
            surveyed: None,
        }
    }

    /// Where the group's dead letters are, if that is not the default.
    pub fn dead_letter_topic(self, topic: impl TopicRef) -> Self {
        Self { dead_letter_topic: Some(topic.topic_name()), ..self }
    }
}
