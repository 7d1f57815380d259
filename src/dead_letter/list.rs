//! Reading through the dead letters that are neither redriven nor purged.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::{DeadLetters, SearchedLetters};
use crate::message::dead_letter::{DeadLetterPage, ListDeadLetters};
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::reader::ScanBudget;

pub(super) const PAGE: ReadSize = ReadSize { records: 1_000, bytes: 4 << 20 };

/// A shared topic may hold any number of other groups' letters, so the search has an end.
const MOST_SEARCHED: usize = 10_000;

/// What one page may spend on looking for letters that are stored twice.
const SEARCH_FOR_COPIES: ReadSize = ReadSize { records: 100_000, bytes: 64 << 20 };
const TIME_FOR_COPIES: Duration = Duration::from_secs(1);

/// Offsets of one partition of the letters' topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub partition: u32,
    pub offsets: Range<u64>,
}

impl Stretch {
    pub fn len(&self) -> u64 {
        self.offsets.end.saturating_sub(self.offsets.start)
    }
}

impl DeadLetters {
    pub async fn list(
        &self,
        request: ListDeadLetters,
        for_copies: &SearchedLetters,
    ) -> Result<DeadLetterPage, Error> {
        within("max", request.max, 1..=PAGE.records)?;
        let dead_letter_topic = self.target.topic.to_string();
        let mut page =
            DeadLetterPage { letters: Vec::new(), dead_letter_topic, next: None, incarnation: 0 };
        let topic = match self.describe().await {
            Err(Error::UnknownTopic { .. }) => return Ok(page),
            topic => topic?,
        };
        topic.check_incarnation(request.resume.map(|resume| resume.0))?;
        page.incarnation = topic.incarnation;
        let start = request.resume.map_or(MessageId::new(0, 0), |resume| resume.1);
        let (mut bytes, mut searched) = (0, 0);
        let mut budget = ScanBudget::new(SEARCH_FOR_COPIES, Instant::now() + TIME_FOR_COPIES);
        for cursor in self.cursor(false).await?.unwrap_or_default() {
            let moved = self
                .unfinished_move(&cursor, topic.incarnation, for_copies, Some(&mut budget))
                .await?;
            let first = moved.map_or(cursor.committed, |last| last + 1);
            let from = start.max(MessageId::new(cursor.partition, first));
            let mut rest =
                Stretch { partition: from.partition(), offsets: from.offset()..cursor.end };
            while from.partition() == cursor.partition
                && let Some(records) = self.read_on(&mut rest, PAGE).await?
            {
                for record in records {
                    let is_full = page.letters.len() == request.max || bytes >= PAGE.bytes;
                    let is_own = self.target.own_letter(&record).is_some();
                    if (is_full && is_own) || searched == MOST_SEARCHED {
                        let resume = Some((topic.incarnation, record.id()));
                        let dead_letter_topic = Some(self.target.topic.clone());
                        page.next = Some(ListDeadLetters { resume, dead_letter_topic, ..request });
                        return Ok(page);
                    }
                    searched += 1;
                    if is_own {
                        bytes += record.parts().stored_size();
                        page.letters.push(record);
                    }
                }
            }
        }
        Ok(page)
    }

    /// Counts the group's own letters, and leaves in `rest` what the budget did not reach.
    pub(super) async fn count(
        &self,
        rest: &mut Stretch,
        budget: &mut ScanBudget,
    ) -> Result<u64, Error> {
        let mut count = 0;
        while !budget.is_spent()
            && let Some(records) = self.read_on(rest, PAGE).await?
        {
            budget.count(&records);
            count += records.iter().filter_map(|it| self.target.own_letter(it)).count() as u64;
        }
        Ok(count)
    }

    /// Takes some records off the front of `rest`. `None` at its end, and at a Kafka transaction
    /// that is still open.
    pub(super) async fn read_on(
        &self,
        rest: &mut Stretch,
        size: ReadSize,
    ) -> Result<Option<Vec<Record>>, Error> {
        let Range { start, end } = rest.offsets;
        if start >= end {
            return Ok(None);
        }
        let size = ReadSize { records: (end - start).min(size.records as u64) as usize, ..size };
        let records = self.reader(rest.partition).read(start, size).await?;
        rest.offsets.start = records.next_offset().min(end);
        let records = records.ending_at(end).into_iter().collect();
        Ok(Some(records).filter(|_| rest.offsets.start > start))
    }
}
