//! Listing, redriving and purging a group's dead letters.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::model::Name;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::topic::TopicRef;

replies! {
    ListDeadLetters => DeadLetterPage,
    Redrive => RedriveReport,
    PurgeDeadLetters => u64,
}

/// Asks for the oldest of a group's dead letters that are neither redriven nor purged.
///
/// ```
/// # async fn tidy(broker: actix::Addr<partix::Broker>) -> Result<(), partix::Error> {
/// use partix::{DeadLetter, ListDeadLetters, Record, Redrive};
///
/// let page = broker.send(ListDeadLetters::new("orders", "billing")).await??;
/// let timed_out = |it: &&Record| DeadLetter::of(it).is_some_and(|it| it.error.contains("timed out"));
/// let chosen = page.letters.iter().filter(timed_out).map(Record::id);
/// let report = broker.send(Redrive::new("orders", "billing").only(chosen)).await??;
/// println!("{} handled, {} failed again", report.handled, report.failed_again);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ListDeadLetters {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) dead_letter_topic: Option<Name>,
    pub(crate) max: usize,
    /// The incarnation of the letters' topic, and where in it the page begins.
    pub(crate) resume: Option<(u64, MessageId)>,
}

impl ListDeadLetters {
    /// Lists up to 100 of the records that `group` gave up on while reading `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        let (topic, group) = (topic.topic_name(), Name::new(group));
        Self { topic, group, dead_letter_topic: None, max: 100, resume: None }
    }

    /// The most letters on a page, up to 1,000. A page also ends once it holds 4 MiB, or has passed
    /// over 10,000 records of a topic that is shared.
    pub fn max(self, letters: usize) -> Self {
        Self { max: letters, ..self }
    }

    /// Where they are, if that is not the default and no consumer of the group runs here to say.
    pub fn dead_letter_topic(self, topic: impl TopicRef) -> Self {
        Self { dead_letter_topic: Some(topic.topic_name()), ..self }
    }
}

/// The answer to [`ListDeadLetters`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetterPage {
    /// Oldest first. [`DeadLetter::of`](crate::DeadLetter::of) reads why each failed.
    pub letters: Vec<Record>,
    /// The topic that holds them.
    pub dead_letter_topic: String,
    /// Asks for the next page, if this one stopped before the end.
    pub next: Option<ListDeadLetters>,
    #[cfg_attr(not(feature = "web"), allow(dead_code))]
    pub(crate) incarnation: u64,
}

/// Which of a group's letters a redrive or a purge takes.
#[derive(Debug, Clone, Default)]
pub(crate) struct LetterChoice {
    /// `None` is all that there are when it begins.
    pub ids: Option<BTreeSet<MessageId>>,
    /// Whether it also takes the letters before these.
    pub is_through: bool,
    /// Refuses any other topic of the name of the one that holds them.
    pub incarnation: Option<u64>,
}

impl LetterChoice {
    fn of(ids: impl IntoIterator<Item = MessageId>, is_through: bool) -> Self {
        Self { ids: Some(ids.into_iter().collect()), is_through, incarnation: None }
    }

    pub fn is_used_up(&self) -> bool {
        self.ids.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Whether it may pass over letters, which must then be stored anew.
    pub fn has_gaps(&self) -> bool {
        self.ids.is_some() && !self.is_through
    }
}

/// Has a group's running consumers put its dead letters through their handlers again. Send it to a
/// broker that has one of them. The reply comes at the end, and says how the letters fared.
///
/// Each letter goes to the consumer that has its first partition, in any process, and its call overlaps
/// with none for that partition's records. Nothing is republished, so no other group sees a record twice.
/// A letter that fails again becomes a new one.
#[derive(Debug, Clone)]
pub struct Redrive {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) choice: LetterChoice,
}

impl Redrive {
    /// Redrives what `group` gave up on while reading `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        Self { topic: topic.topic_name(), group: Name::new(group), choice: LetterChoice::default() }
    }

    /// Takes just the letters with these ids, from [`ListDeadLetters`]. Any that lie before one of
    /// them are stored anew, after the rest and with new ids.
    #[must_use]
    pub fn only(self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self { choice: LetterChoice::of(ids, false), ..self }
    }

    /// Takes the letters with these ids and all before them, but none that came later.
    #[must_use]
    pub fn through(self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self { choice: LetterChoice::of(ids, true), ..self }
    }
}

/// How the letters of a redrive fared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RedriveReport {
    /// Those that the handler acknowledged.
    pub handled: u64,
    /// Those that became dead letters once more.
    pub failed_again: u64,
    /// Set if it ended before it had come to all of its letters. Unless they were purged, the rest still wait.
    pub stopped_by: Option<RedriveStop>,
}

/// What ended a redrive early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RedriveStop {
    /// A [`PurgeDeadLetters`] of the group's letters, in any process. It may have given the rest new ids.
    Purge,
    /// A [`Shutdown`](crate::Shutdown), before whose deadline the next letter was not due.
    Shutdown,
}

/// Discards a group's dead letters, which frees their room, and [ends](RedriveStop) any redrive of them.
/// Send it to the broker. The reply is how many letters it discarded.
#[derive(Debug, Clone)]
#[must_use]
pub struct PurgeDeadLetters {
    pub(crate) topic: Name,
    pub(crate) group: Name,
    pub(crate) dead_letter_topic: Option<Name>,
    pub(crate) choice: LetterChoice,
    /// Set before the reply, for an operator: whoever began that redrive may no longer be waiting.
    pub(crate) has_stopped_redrive: Arc<AtomicBool>,
}

impl PurgeDeadLetters {
    /// Purges what `group` gave up on while reading `topic`.
    pub fn new(topic: impl TopicRef, group: impl AsRef<str>) -> Self {
        let (topic, group) = (topic.topic_name(), Name::new(group));
        Self {
            topic,
            group,
            dead_letter_topic: None,
            choice: LetterChoice::default(),
            has_stopped_redrive: Arc::default(),
        }
    }

    /// Where they are, if that is not the default and no consumer of the group runs here to say.
    pub fn dead_letter_topic(self, topic: impl TopicRef) -> Self {
        Self { dead_letter_topic: Some(topic.topic_name()), ..self }
    }

    /// As [`Redrive::only`].
    pub fn only(self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self { choice: LetterChoice::of(ids, false), ..self }
    }

    /// As [`Redrive::through`].
    pub fn through(self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        Self { choice: LetterChoice::of(ids, true), ..self }
    }
}
