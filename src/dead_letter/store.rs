//! Storing a dead letter, and making its topic on first need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::OnceCell;

use super::DeadLetters;
use super::format::{ADDED_BYTES, DeadLetter, Extent};
use crate::backend::{Capabilities, GroupRequest, Request, TopicRequest};
use crate::lease::Fence;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::pending::{PendingBatch, PendingRecord};
use crate::model::record::Record;
use crate::model::time::Millis;

/// A consumer's access to its group's dead letters.
#[derive(Clone)]
pub(crate) struct DeadLetterWriter {
    pub letters: DeadLetters,
    pub capabilities: Capabilities,
    /// Raised when the topic that the consumer reads is deleted. From then on it changes nothing,
    /// since the letters and the cursor may belong to a new topic of that name.
    pub origin_deleted: Fence,
    pub has_stored: Arc<AtomicBool>,
    pub origin_incarnation: Arc<OnceCell<u64>>,
}

#[derive(Clone, Copy)]
pub(crate) struct FailedRecord<'a> {
    pub record: &'a Record,
    pub is_redriven: bool,
    pub attempts: u32,
    pub error: &'a str,
    /// These two are only for a stateful handler: the timer that it stands for, and its time.
    pub timer: Option<&'a str>,
    pub time: Option<Millis>,
}

impl DeadLetterWriter {
    pub async fn store(&self, failed: FailedRecord<'_>) -> Result<(), Error> {
        let mut extent = Extent::Whole;
        loop {
            let stored = self.append(self.prepare(failed, extent).await?.1).await;
            match extent.smaller().filter(|_| stored.as_ref().is_err_and(Error::is_too_large)) {
                Some(smaller) => extent = smaller,
                None => return stored,
            }
        }
    }

    /// The letter, and its topic, which is ready for it. A redriven record keeps its first origin.
    pub async fn prepare(
        &self,
        failed: FailedRecord<'_>,
        extent: Extent,
    ) -> Result<(Name, PendingRecord), Error> {
        let (FailedRecord { record, is_redriven, attempts, error, timer, time }, target) =
            (failed, &self.letters.target);
        let earlier = DeadLetter::of(record).filter(|_| is_redriven);
        let (topic, group) = (target.origin.as_str(), target.group.as_str());
        let origin = earlier.map_or(record.id(), |earlier| earlier.origin);
        if extent != Extent::Whole {
            tracing::warn!(topic, group, %origin, "a dead letter is cut to fit its topic");
        }
        self.register_cursor().await.map_err(name_rights)?;
        if !self.has_stored.load(Ordering::Relaxed) {
            self.check_topic().await?;
        }
        self.has_stored.store(true, Ordering::Relaxed);
        let incarnation = self.incarnation().await?;
        let timer = earlier.map_or(timer, |earlier| earlier.timer);
        let time = earlier.map_or(time, |earlier| earlier.time);
        let letter = DeadLetter {
            topic,
            group,
            origin,
            attempts,
            error,
            is_cut: false,
            timer,
            time,
            incarnation,
        };
        Ok((target.topic.clone(), letter.attach_to(record, extent)))
    }

    /// That of the topic that the consumer reads, where others can delete it and leave its letters.
    pub(super) async fn incarnation(&self) -> Result<Option<u64>, Error> {
        if !self.capabilities.is_durable {
            return Ok(None);
        }
        let DeadLetters { client, target } = &self.letters;
        let ask = async || {
            client.ask_topic(&target.origin, TopicRequest::Describe).await.map(|it| it.incarnation)
        };
        Ok(Some(*self.origin_incarnation.get_or_try_init(ask).await?).filter(|&id| id != 0))
    }

    /// Sees to it that the letters stay, where a back end would by default let them or their
    /// cursor go. An outage is no failure here, since the first letter does this again.
    pub async fn keep_letters(&self) -> Result<(), Error> {
        if !self.capabilities.forgets_offsets {
            return Ok(());
        }
        let letters = self.letters.clone();
        // A look at the cursor is when the back end makes a lasting copy of it.
        actix::spawn(async move { letters.cursor(false).await });
        match self.check_topic().await {
            Err(error) if error.is_transient() => Ok(()),
            checked => checked,
        }
    }

    async fn check_topic(&self) -> Result<(), Error> {
        let DeadLetters { client, target } = &self.letters;
        client.ask_topic(&target.topic, TopicRequest::KeepLetters).await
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
            ..CreateTopic::new(&target.topic, 1).or_any_existing()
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
