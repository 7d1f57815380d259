//! Faults for users' tests to inject.

use std::time::Duration;

use crate::model::Name;
use crate::model::topic::TopicRef;

replies!(InjectFault => ());

/// What goes wrong with a publish or a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing is stored, and the error is [`Unavailable`](crate::Error::Unavailable).
    Fail,
    /// It is carried out after this long. Later publishes to the topic wait behind a slow one.
    Slow(Duration),
    /// It is stored, and the error is [`OutcomeUnknown`](crate::Error::OutcomeUnknown).
    OutcomeUnknown,
}

/// Makes this broker's next publishes or commits on a topic go wrong, on either back end.
///
/// Faults take their turns in the order they were injected. A batch is one publish, and so are a
/// transform's outputs of one commit. Consumers try a failed commit again, as they would a real one.
///
/// ```
/// use actix::Actor;
/// use partix::{Broker, CreateTopic, Error, Fault, Fetch, InjectFault, Publish};
///
/// #[actix::main]
/// async fn main() -> Result<(), Error> {
///     let broker = Broker::default().start();
///     broker.send(CreateTopic::new("orders", 1)).await??;
///     broker.send(InjectFault::publishes("orders", Fault::OutcomeUnknown)).await??;
///
///     let published = broker.send(Publish::new("orders", "o1")).await?;
///     assert!(matches!(published, Err(Error::OutcomeUnknown { .. })));
///     assert_eq!(broker.send(Fetch::new("orders", 0, 0, 10)).await??.len(), 1);
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct InjectFault {
    pub(crate) topic: Name,
    pub(crate) operation: Operation,
    pub(crate) fault: Fault,
    pub(crate) times: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    Publish,
    Commit,
}

impl InjectFault {
    /// For the next publish to `topic`.
    pub fn publishes(topic: impl TopicRef, fault: Fault) -> Self {
        Self { topic: topic.topic_name(), operation: Operation::Publish, fault, times: 1 }
    }

    /// For the next commit in `topic`, by a consumer, a Kafka client or [`Commit`](crate::Commit).
    pub fn commits(topic: impl TopicRef, fault: Fault) -> Self {
        Self { topic: topic.topic_name(), operation: Operation::Commit, fault, times: 1 }
    }

    /// For this many in a row. 0 removes those of its topic and kind that are still to come.
    pub fn times(self, times: u32) -> Self {
        Self { times, ..self }
    }
}
