//! Dead letters: the records that a group gave up on. They are ordinary records in an ordinary
//! topic, and all that is done with them is made of back-end requests, so it is the same on either.
//!
//! A group of that topic, the *cursor*, marks how far redrives and purges have come.

mod choice;
pub(crate) mod format;
mod list;
mod lookup;
mod moves;
mod redrive;
mod store;
#[cfg(feature = "web")]
pub(crate) mod tally;
mod target;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::list::Stretch;
pub(crate) use self::lookup::Lookup;
pub(crate) use self::moves::SearchedLetters;
pub(crate) use self::redrive::{Letter, LetterQueue};
pub(crate) use self::store::{DeadLetterWriter, FailedRecord};
pub(crate) use self::target::{DeadLetterTarget, KnownTargets};
use crate::actor::{Answer, Reply};
use crate::backend::{BackendClient, GroupRequest, TopicRequest};
use crate::message::dead_letter::LetterChoice;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::report::{CursorInfo, TopicInfo};
use crate::reader::{PartitionReader, ScanBudget};

/// A purge reads this much to count the group's own letters. Beyond it, every offset counts.
const MOST_COUNTED: ReadSize = ReadSize { records: 1_000_000, bytes: 256 << 20 };
const COUNTING_TIME: Duration = Duration::from_secs(5);

/// One group's dead letters from one topic.
#[derive(Clone)]
pub(crate) struct DeadLetters {
    client: BackendClient,
    target: DeadLetterTarget,
}

impl DeadLetters {
    pub fn new(client: BackendClient, target: DeadLetterTarget) -> Self {
        Self { client, target }
    }

    pub fn client(&self) -> &BackendClient {
        &self.client
    }

    pub fn target(&self) -> &DeadLetterTarget {
        &self.target
    }

    /// Checks that there is something to ask about: the topic that the group reads, or else letters
    /// left over from it.
    pub async fn check_origin(&self) -> Result<(), Error> {
        match self.client.ask_topic(&self.target.origin, TopicRequest::Describe).await {
            Err(Error::UnknownTopic { .. }) if self.cursor(true).await?.is_some() => Ok(()),
            described => described.map(drop),
        }
    }

    /// Refuses a misspelt group, which would seem to have no letters. Letters outlive their group.
    pub async fn check_group(&self) -> Result<(), Error> {
        if self.has_had_letters().await? {
            return Ok(());
        }
        let DeadLetterTarget { origin, group, .. } = &self.target;
        let describe = |reply| GroupRequest::Describe { must_exist: true, reply };
        self.client.ask_group(origin, group, describe).await.map(drop)
    }

    /// A default topic is the group's own. In a chosen one, its first letter leaves a cursor.
    async fn has_had_letters(&self) -> Result<bool, Error> {
        if self.target.is_chosen() {
            return Ok(self.cursor(true).await?.is_some());
        }
        match self.describe().await {
            Err(Error::UnknownTopic { .. }) => Ok(false),
            described => described.map(|_| true),
        }
    }

    /// In a default topic the cursor has the group's name, so Kafka lets only a process with one of the
    /// group's members move it.
    pub async fn check_cursor_can_move(&self) -> Result<(), Error> {
        if self.target.is_chosen() {
            return Ok(());
        }
        let DeadLetterTarget { topic, cursor: group, .. } = &self.target;
        match self.cursor(false).await?.iter().flatten().find(|it| it.lag > 0) {
            Some(cursor) => self.client.check_can_commit(topic, group, cursor).await,
            None => Ok(()),
        }
    }

    /// Moves the cursor past the chosen letters, and returns how many there were.
    pub async fn purge(&self, choice: LetterChoice) -> Result<u64, Error> {
        let budget = ScanBudget::new(MOST_COUNTED, Instant::now() + COUNTING_TIME);
        self.discard(choice, budget).await
    }

    /// Purges the letters that are on their way too. Some may need the room that a purge makes.
    pub async fn purge_all_sent(&self) -> Result<(), Error> {
        let uncounted = || ScanBudget::new(ReadSize::records(0), Instant::now());
        let purge = || self.discard(LetterChoice::default(), uncounted());
        purge().await?;
        match self.client.ask_topic(&self.target.topic, TopicRequest::Flush).await {
            Err(Error::UnknownTopic { .. }) => Ok(()),
            flushed => flushed.and(purge().await).map(drop),
        }
    }

    async fn discard(
        &self,
        mut choice: LetterChoice,
        mut budget: ScanBudget,
    ) -> Result<u64, Error> {
        let mut letters = 0;
        while !choice.is_used_up() {
            // The first letter registers the cursor. A commit with none would leave a stray group
            // in a topic that was named by mistake.
            for mut stretch in self.next_stretches(&mut choice, self.target.is_chosen()).await? {
                letters += self.count(&mut stretch, &mut budget).await? + stretch.len();
                self.commit(stretch.partition, stretch.offsets.end).await?;
            }
        }
        let (topic, group) = (self.target.origin.as_str(), self.target.group.as_str());
        tracing::info!(topic, group, letters, "dead letters purged");
        Ok(letters)
    }

    /// Where the cursor stands on each partition. `None` if there is no such topic, or no such
    /// cursor although it `must_exist`.
    async fn cursor(&self, must_exist: bool) -> Result<Option<Vec<CursorInfo>>, Error> {
        match self.ask_cursor(|reply| GroupRequest::Describe { must_exist, reply }).await {
            Err(Error::UnknownTopic { .. } | Error::UnknownGroup { .. }) => Ok(None),
            group => Ok(Some(group?.partitions)),
        }
    }

    fn describe(&self) -> Answer<TopicInfo> {
        self.client.ask_topic(&self.target.topic, TopicRequest::Describe)
    }

    fn commit(&self, partition: u32, offset: u64) -> Answer<()> {
        self.ask_cursor(|reply| GroupRequest::Commit { partition, offset, from: None, reply })
    }

    fn ask_cursor<T: Send + 'static>(
        &self,
        request: impl FnOnce(Reply<T>) -> GroupRequest,
    ) -> Answer<T> {
        self.client.ask_group(&self.target.topic, &self.target.cursor, request)
    }

    fn reader(&self, partition: u32) -> PartitionReader {
        PartitionReader::new(self.client.clone(), self.target.topic.clone(), partition)
    }
}
