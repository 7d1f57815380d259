//! What `WhenCommitted` says of a record, in a form that tests can compare.

use actix::Addr;
use futures::{StreamExt, stream};
use partix::{Broker, Error, MessageId, NotHandled, WhenCommitted};

use super::PATIENCE;

pub type Outcome = Result<(), NotHandled>;

/// Asks one broker about the records of one topic and group.
pub struct Asker {
    broker: Addr<Broker>,
    topic: String,
    group: String,
}

impl Asker {
    pub fn new(broker: &Addr<Broker>, topic: &str, group: &str) -> Self {
        Self { broker: broker.clone(), topic: topic.into(), group: group.into() }
    }

    pub async fn outcome(&self, id: MessageId) -> Outcome {
        self.ask(id).await.map_err(|(why, _)| why)
    }

    /// Of these offsets in partition 0.
    pub async fn outcomes(&self, offsets: impl IntoIterator<Item = u64>) -> Vec<Outcome> {
        stream::iter(offsets).map(|offset| self.outcome(id(0, offset))).buffered(16).collect().await
    }

    /// Why the record became a dead letter.
    pub async fn reason(&self, id: MessageId) -> String {
        match self.ask(id).await {
            Err((NotHandled::DeadLetter, Some(reason))) => reason,
            other => panic!("expected a dead letter with a reason for {id}, got {other:?}"),
        }
    }

    async fn ask(&self, asked: MessageId) -> Result<(), (NotHandled, Option<String>)> {
        let question = WhenCommitted::new(&self.topic, &self.group, asked).within(PATIENCE);
        let Err(error) = self.broker.send(question).await.unwrap() else { return Ok(()) };
        assert!(!error.is_transient(), "{asked}: {error}");
        let Error::NotHandled { topic, group, id, why, reason, .. } = error else {
            panic!("{asked}: {error}");
        };
        assert_eq!((&topic, &group, id), (&self.topic, &self.group, asked));
        Err((why, reason))
    }
}

pub fn id(partition: u32, offset: u64) -> MessageId {
    format!("p{partition}:{offset}").parse().unwrap()
}
