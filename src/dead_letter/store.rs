//! Storing a dead letter, and making its topic on first need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::DeadLetters;
use super::format::{ADDED_BYTES, DeadLetter};
use crate::backend::{Capabilities, GroupRequest, Request, TopicRequest};
use crate::lease::Fence;
use crate::message::topic::CreateTopic;
use crate::model::error::Error;
use crate::model::pending::PendingBatch;
use crate::model::record::Record;

/// A consumer's access to its group's dead letters.
#[derive(Clone)]
pub(crate) struct DeadLetterWriter {
    pub letters: DeadLetters,
    pub capabilities: Capabilities,
    /// Raised when the topic that the consumer reads is deleted. From then on it changes nothing,
    /// since the letters and the cursor may belong to a new topic of that name.
    pub origin_deleted: Fence,
    pub has_stored: Arc<AtomicBool>,
}

impl DeadLetterWriter {
    /// A redriven record keeps the origin that it first had.
    pub async fn store(
        &self,
        record: &Record,
        is_redriven: bool,
        attempts: u32,
        error: &str,
    ) -> Result<(), Error> {
        let DeadLetters { client, target } = &self.letters;
        // Registering first keeps other readers' commits from freeing this group's letters.
        let register =
            || self.letters.ask_cursor(|reply| GroupRequest::Register { hold_back: None, reply });
        if let Err(error) = register().await {
            let Error::UnknownTopic { .. } = error else { return Err(error) };
            self.create_topic().await?;
            register().await?;
        }

        let earlier = DeadLetter::of(record).filter(|_| is_redriven);
        let origin = earlier.map_or(record.id(), |earlier| earlier.origin);
        let letter =
            DeadLetter { topic: &target.origin, group: &target.group, origin, attempts, error };
        let batch = PendingBatch::of_one(letter.attach_to(record));
        if self.origin_deleted.is_raised() {
            return Err(Error::unknown_topic(&target.origin));
        }
        self.has_stored.store(true, Ordering::Relaxed);
        client.ask_topic(&target.topic, |reply| TopicRequest::Append(batch, reply)).await.map(drop)
    }

    /// Its budget is the origin's and a little more, so that whatever fitted there fits here.
    async fn create_topic(&self) -> Result<(), Error> {
        let DeadLetters { client, target } = &self.letters;
        let origin = client.ask_topic(&target.origin, TopicRequest::Describe).await?;
        let added = ADDED_BYTES + target.origin.len() + target.group.len();
        let spec = CreateTopic {
            budget: origin.budget.map(|budget| budget.saturating_add(added)),
            max_age: self.capabilities.expires_by_default.then_some(Duration::MAX),
            replication: origin.replication,
            ..CreateTopic::new(&target.topic, 1)
        };
        client.ask(|reply| Request::CreateTopic(spec, reply)).await.map(drop)
    }
}
