//! Which stretches of the letters' topic a redrive or a purge takes.
//!
//! The cursor is one offset, so it cannot pass a chosen letter and stay behind an earlier one. The
//! earlier one is stored anew at the end first. If the cursor is not moved after that, the next
//! redrive or purge sees the copy and moves it.

use std::collections::BTreeMap;

use super::DeadLetters;
use super::format::{headers_to_move, moved_from};
use super::list::{PAGE, Stretch};
use crate::backend::TopicRequest;
use crate::message::dead_letter::LetterChoice;
use crate::model::chunk::{ReadSize, RecordParts};
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::pending::PendingBatch;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::report::CursorInfo;

const MOST_CHOSEN: usize = 10_000;
const MOST_PASSED_OVER: usize = 100_000;

/// Each move needs this much room in the topic, which its commit then frees.
const MOVED_AT_ONCE: ReadSize = ReadSize { records: 500, bytes: 256 << 10 };

impl DeadLetters {
    /// For each partition, the chosen letters that come next with no other between them. The cursor
    /// is brought up to them, and they are taken out of `choice`.
    pub async fn next_stretches(
        &self,
        choice: &mut LetterChoice,
        cursor_must_exist: bool,
    ) -> Result<Vec<Stretch>, Error> {
        let cursors = self.cursor(cursor_must_exist).await?.unwrap_or_default();
        let waiting =
            |it: &CursorInfo| Stretch { partition: it.partition, offsets: it.next_held()..it.end };
        self.check(choice, &cursors).await?;
        let Some(ids) = &mut choice.ids else {
            choice.ids = Some([].into());
            return Ok(cursors.iter().filter(|it| it.lag > 0).map(waiting).collect());
        };
        let mut stretches = Vec::new();
        for Stretch { partition, offsets } in cursors.iter().map(waiting) {
            let id = |offset| MessageId::new(partition, offset);
            let mut chosen = ids.range(id(offsets.start)..=id(u64::MAX)).map(MessageId::offset);
            let Some(first) = chosen.next() else { continue };
            let taken = if choice.is_through {
                offsets.start..chosen.next_back().unwrap_or(first) + 1
            } else {
                let following = chosen.zip(first + 1..).take_while(|(it, next)| it == next).count();
                self.move_to_end(Stretch { partition, offsets: offsets.start..first }).await?;
                first..first + 1 + following as u64
            };
            stretches.push(Stretch { partition, offsets: taken });
        }
        let is_later = |id: &MessageId, it: &Stretch| {
            it.partition == id.partition() && it.offsets.end <= id.offset()
        };
        ids.retain(|id| stretches.iter().any(|it| is_later(id, it)));
        Ok(stretches)
    }

    /// An id that is already redriven or purged is no fault, but one that never was a letter is.
    async fn check(&self, choice: &LetterChoice, cursors: &[CursorInfo]) -> Result<(), Error> {
        let Some(ids) = choice.ids.as_ref().filter(|ids| !ids.is_empty()) else { return Ok(()) };
        let topic = self.describe().await?;
        topic.check_incarnation(choice.incarnation)?;
        for id in ids {
            let (held, offset) = (topic.partition(id.partition())?, id.offset());
            let cursor = cursors.get(id.partition() as usize);

            if offset >= cursor.map_or(held.end, |it| it.end) {
                return Err(Error::invalid(
                    "dead letter",
                    format!("topic {:?} has no record {id}", topic.name),
                ));
            }
            if let Some(cursor) = cursor.filter(|_| choice.has_gaps()) {
                let earlier = offset.saturating_sub(cursor.next_held()).try_into();
                within(
                    "the number of records before a chosen letter",
                    earlier.unwrap_or(usize::MAX),
                    0..=MOST_PASSED_OVER,
                )?;
            }
        }
        within(
            "the number of chosen letters",
            ids.len(),
            0..=if choice.has_gaps() { MOST_CHOSEN } else { usize::MAX },
        )
    }

    /// Brings the cursor past letters that an earlier request has stored anew and then failed to pass.
    pub async fn finish_moves(&self) -> Result<(), Error> {
        for cursor in self.cursor(true).await?.unwrap_or_default() {
            let waiting =
                Stretch { partition: cursor.partition, offsets: cursor.next_held()..cursor.end };
            if let Some(last) = self.last_moved_at_front(waiting).await? {
                self.commit(cursor.partition, last + 1).await?;
            }
        }
        Ok(())
    }

    /// The offset up to which all of the group's letters have a copy further on.
    async fn last_moved_at_front(&self, mut rest: Stretch) -> Result<Option<u64>, Error> {
        let origin_of = |record: &Record| self.target.own_letter(record).map(|it| it.origin);
        let front_end = rest.offsets.start + MOVED_AT_ONCE.records as u64;
        let mut front = BTreeMap::new();
        while let Some(records) = self.read_on(&mut rest, PAGE).await? {
            for record in &records {
                let original = moved_from(record).and_then(|offset| front.get_mut(&offset));
                if let Some((origin, has_copy)) = original {
                    *has_copy |= origin_of(record) == Some(*origin);
                }
                if record.offset() < front_end {
                    front
                        .extend(origin_of(record).map(|origin| (record.offset(), (origin, false))));
                }
            }
        }
        let moved = front.into_iter().take_while(|(_, (_, has_copy))| *has_copy);
        Ok(moved.last().map(|(offset, _)| offset))
    }

    async fn move_to_end(&self, mut rest: Stretch) -> Result<(), Error> {
        while let Some(records) = self.read_on(&mut rest, MOVED_AT_ONCE).await? {
            let mut batch = PendingBatch::default();
            for letter in records.iter().filter(|it| self.target.own_letter(it).is_some()) {
                let headers = &headers_to_move(letter);
                batch.push(RecordParts { headers, ..letter.parts() }, Some(rest.partition))?;
            }
            if !batch.chunk.is_empty() {
                self.client
                    .ask_topic(&self.target.topic, |reply| TopicRequest::Append(batch, reply))
                    .await?;
            }
            self.commit(rest.partition, rest.offsets.start).await?;
        }
        if rest.offsets.is_empty() {
            return Ok(());
        }
        let reason = format!("an open transaction hides letters in topic {:?}", self.target.topic);
        Err(Error::Unavailable { reason })
    }
}
