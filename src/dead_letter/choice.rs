//! Which stretches of the letters' topic a redrive or a purge takes.
//!
//! The cursor is one offset, so it cannot pass a chosen letter and stay behind an earlier one. The
//! earlier one is stored anew at the end first. If the cursor is not moved after that, the next
//! redrive or purge [finishes the move](super::moves).

use super::DeadLetters;
use super::format::headers_to_move;
use super::list::Stretch;
use crate::backend::TopicRequest;
use crate::message::dead_letter::LetterChoice;
use crate::model::chunk::{ReadSize, RecordParts};
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::pending::PendingBatch;
use crate::model::position::MessageId;
use crate::model::report::CursorInfo;

const MOST_CHOSEN: usize = 10_000;
const MOST_PASSED_OVER: usize = 100_000;

/// Each move needs this much room in the topic, which its commit then frees.
pub(super) const MOVED_AT_ONCE: ReadSize = ReadSize { records: 500, bytes: 256 << 10 };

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

    /// Whether `choice` is valid and may take any letter, so that it is worth ending a redrive for.
    pub async fn may_take_any(&self, choice: &LetterChoice) -> Result<bool, Error> {
        let Some(ids) = &choice.ids else { return Ok(true) };
        let cursors = self.cursor(self.target.is_chosen()).await?.unwrap_or_default();
        self.check(choice, &cursors).await?;
        let is_waiting = |id: &MessageId| {
            cursors.get(id.partition() as usize).is_some_and(|it| id.offset() >= it.next_held())
        };
        Ok(ids.iter().any(is_waiting))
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
