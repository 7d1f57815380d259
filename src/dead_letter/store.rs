//! Storing a dead letter, and making its topic on first need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::DeadLetters;
use super::format::{ADDED_BYTES, DeadLetter, Extent};
use crate::backend::{Capabilities, GroupRequest, Request, TopicRequest};
use crate::lease::Fence;
use crate::message::topic::CreateTopic;
use crate::model::error::{Error, RefusedFor};
use crate::model::pending::{PendingBatch, PendingRecord};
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
        let target = &self.letters.target;
        let earlier = DeadLetter::of(record).filter(|_| is_redriven);
        let (topic, group) = (target.origin.as_str(), target.group.as_str());
        let origin = earlier.map_or(record.id(), |earlier| earlier.origin);
        let letter = DeadLetter { topic, group, origin, attempts, error, is_cut: false };
        self.register_cursor().await.map_err(name_rights)?;

        let mut stored = self.append(letter.attach_to(record, Extent::Whole)).await;
        for extent in [Extent::StartOfValue, Extent::Pointer] {
            if let Err(error) = &stored
                && error.is_too_large()
            {
                tracing::warn!(topic, group, %origin, %error, "a dead letter is cut to fit");
                stored = self.append(letter.attach_to(record, extent)).await;
            }
        }
        stored
    }

    /// Has the back end look at the cursor, which is when it makes a lasting copy of an older one.
    pub fn keep_cursor(&self) {
        if self.capabilities.forgets_offsets {
            let letters = self.letters.clone();
            actix::spawn(async move { letters.cursor(false).await });
        }
    }

    pub(super) async fn append(&self, letter: PendingRecord) -> Result<(), Error> {
        let DeadLetters { client, target } = &self.letters;
        if self.origin_deleted.is_raised() {
            return Err(Error::unknown_topic(&target.origin));
        }
        self.has_stored.store(true, Ordering::Relaxed);
        let batch = PendingBatch::of_one(letter);
        client.ask_topic(&target.topic, |reply| TopicRequest::Append(batch, reply)).await.map(drop)
    }

    /// Registering first keeps other readers' commits from freeing this group's letters.
    async fn register_cursor(&self) -> Result<(), Error> {
        let register =
            || self.letters.ask_cursor(|reply| GroupRequest::Register { hold_back: None, reply });
        match register().await {
            Err(Error::UnknownTopic { .. }) => self.create_topic().await?,
            registered => return registered.map(drop),
        }
        register().await.map(drop)
    }

    /// Its budget is the origin's and a little more, so that whatever fitted there fits here.
    async fn create_topic(&self) -> Result<(), Error> {
        let DeadLetters { client, target } = &self.letters;
        let origin = client.ask_topic(&target.origin, TopicRequest::Describe).await?;
        let added = ADDED_BYTES + target.origin.len() + target.group.len();
        let spec = CreateTopic {
            budget: origin.budget.map(|budget| budget.saturating_add(added)),
            replication: origin.replication,
            ..CreateTopic::new(&target.topic, 1).keep_forever()
        };
        client.ask(|reply| Request::CreateTopic(spec, reply)).await.map(drop)
    }
}

/// Kafka names only the first right that is missing, and an operator should grant them all at once.
fn name_rights(mut error: Error) -> Error {
    if let Error::Refused { reason, cause: RefusedFor::Right } = &mut error {
        reason
            .push_str("; a dead-letter topic takes Read and Write, and Create while it is missing");
    }
    error
}
