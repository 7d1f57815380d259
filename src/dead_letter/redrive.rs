//! The letters of one stretch that a redrive has yet to see done, and the cursor before them.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::DeadLetterWriter;
use super::format::{DeadLetter, Extent};
use super::list::Stretch;
use crate::backend::GroupRequest;
use crate::lease::Cursor;
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run};
use crate::model::error::Error;
use crate::model::pending::PendingRecord;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::report::CursorInfo;
use crate::reader::PartitionReader;

const PAGE: ReadSize = ReadSize { records: 4_096, bytes: 1 << 20 };

/// How long a transaction that is committed may still hide its letters, and how often to look.
const MARKER_TIME: Duration = Duration::from_secs(5);
const MARKER_CHECK: Duration = Duration::from_millis(20);

/// A dead letter on its way to the handler.
pub(crate) struct Letter {
    /// A copy of the one record, which no reader of the letters shares, at its offset among them.
    pub run: Run,
    pub origin: MessageId,
    pub is_timer: bool,
}

impl Letter {
    /// The offset of the record that it was made of.
    pub fn record_offset(&self) -> Option<u64> {
        (!self.is_timer).then_some(self.origin.offset())
    }
}

fn copy_of(record: RecordParts<'_>, offset: u64) -> Run {
    Run::new(Chunk::of(std::iter::once(record)), offset)
}

struct Queued {
    record: Record,
    origin: MessageId,
    is_cut: bool,
    is_timer: bool,
    is_of_this_topic: bool,
    is_done: bool,
}

pub(crate) struct LetterQueue {
    writer: DeadLetterWriter,
    /// That of the letters' topic. A letter that fails again makes it anew if it has been deleted.
    incarnation: u64,
    /// Where the cursor was last known to stand.
    cursor: u64,
    /// The group's letters that are read. The first is not done.
    queued: VecDeque<Queued>,
    unread: Stretch,
    /// The origins of those that the cursor has passed, and that nobody here has reported as done.
    pub done_elsewhere: Vec<MessageId>,
}

impl LetterQueue {
    pub async fn new(writer: DeadLetterWriter, stretch: Stretch) -> Result<Self, Error> {
        Ok(Self {
            incarnation: writer.letters.describe().await?.incarnation,
            writer,
            cursor: stretch.offsets.start,
            queued: VecDeque::new(),
            unread: stretch,
            done_elsewhere: Vec::new(),
        })
    }

    pub fn cursor(&self) -> Cursor {
        let target = &self.writer.letters.target;
        Cursor {
            topic: target.topic.clone(),
            incarnation: self.incarnation,
            group: target.cursor.clone(),
            partition: self.unread.partition,
            offset: self.cursor,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.queued.is_empty() && self.unread.offsets.is_empty()
    }

    /// The origin of the letter that is next.
    pub fn first(&self) -> Option<MessageId> {
        self.queued.front().map(|letter| letter.origin)
    }

    /// Looks where the cursor stands, and reads on if no letter is left.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        self.check_topic().await?;
        let letters = self.writer.letters.clone();
        let cursors = letters.cursor(false).await?.unwrap_or_default();
        let cursor = cursors.get(self.unread.partition as usize);
        self.cursor = cursor.ok_or_else(|| Error::unknown_topic(&letters.target.topic))?.committed;
        self.drop_passed();
        while self.queued.is_empty()
            && self.done_elsewhere.len() < PAGE.records
            && let Some(records) = letters.read_on(&mut self.unread, PAGE).await?
        {
            for record in records {
                let Some(letter) = letters.target.own_letter(&record) else { continue };
                let DeadLetter { origin, is_cut, timer, incarnation, .. } = letter;
                // A timer has no record to be read again, and no value to be cut.
                let (is_timer, is_cut) = (timer.is_some(), is_cut && timer.is_none());
                let is_of_this_topic =
                    incarnation.is_none() || incarnation == self.writer.incarnation().await?;
                self.queued.push_back(Queued {
                    record,
                    origin,
                    is_cut,
                    is_timer,
                    is_of_this_topic,
                    is_done: false,
                });
            }
            self.drop_passed();
        }
        match self.queued.front() {
            Some(first) if !first.is_of_this_topic => Err(self.of_an_earlier_topic(&first.record)),
            Some(_) => Ok(()),
            // Other groups' letters may follow the last of this one's.
            None if self.is_finished() => self.move_cursor(self.unread.offsets.end).await,
            None => Ok(()),
        }
    }

    /// The letters from the first on, up to `most`, for as long as `may_follow` takes their origins.
    pub async fn next(
        &mut self,
        most: usize,
        mut may_follow: impl FnMut(MessageId) -> bool,
    ) -> Result<Vec<Letter>, Error> {
        let waiting = self.queued.iter().filter(|it| !it.is_done).take(most);
        let mut taken =
            waiting.take_while(|it| it.is_of_this_topic && may_follow(it.origin)).peekable();
        // The whole of one that is cut may be far larger than a page allows, so it goes alone.
        let Some(cut) = taken.next_if(|it| it.is_cut) else {
            let letter = |it: &Queued| Letter {
                run: copy_of(it.record.parts(), it.record.offset()),
                origin: it.origin,
                is_timer: it.is_timer,
            };
            return Ok(taken.take_while(|it| !it.is_cut).map(letter).collect());
        };
        let (origin, offset) = (cut.origin, cut.record.offset());
        let Some(whole) = self.writer.restore(&cut.record).await? else {
            self.note_done(offset + 1, |_| true, false).await?;
            return Ok(Vec::new());
        };
        Ok(vec![Letter { run: copy_of(whole.parts(), offset), origin, is_timer: false }])
    }

    /// Notes that the letters before the offset `end` are done whose origins are `among` these. The
    /// cursor goes as far as that allows, unless their commit has brought it there.
    pub async fn note_done(
        &mut self,
        end: u64,
        among: impl Fn(MessageId) -> bool,
        has_moved_cursor: bool,
    ) -> Result<(), Error> {
        let earlier = self.queued.iter_mut().take_while(|it| it.record.offset() < end);
        earlier.filter(|it| among(it.origin)).for_each(|it| it.is_done = true);
        if has_moved_cursor {
            self.cursor = end;
        }
        let done = std::iter::from_fn(|| self.queued.pop_front_if(|it| it.is_done));
        match done.last() {
            Some(last) => self.move_cursor(last.record.offset() + 1).await,
            None => Ok(()),
        }
    }

    /// It never undoes a purge, or what another process has done meanwhile.
    async fn move_cursor(&mut self, offset: u64) -> Result<(), Error> {
        while self.cursor < offset && !self.writer.origin_deleted.is_raised() {
            self.check_topic().await?;
            let (partition, from) = (self.unread.partition, Some(self.cursor));
            let commit = |reply| GroupRequest::Commit { partition, offset, from, reply };
            self.cursor = match self.writer.letters.ask_cursor(commit).await {
                Err(Error::Moved { offset, .. }) => offset,
                committed => committed.map(|()| offset)?,
            };
        }
        Ok(())
    }

    async fn check_topic(&self) -> Result<(), Error> {
        self.writer.letters.describe().await?.check_incarnation(Some(self.incarnation))
    }

    fn drop_passed(&mut self) {
        let is_passed = |it: &mut Queued| it.record.offset() < self.cursor;
        let passed =
            std::iter::from_fn(|| self.queued.pop_front_if(|it| it.is_done || is_passed(it)));
        self.done_elsewhere.extend(passed.filter(|it| !it.is_done).map(|it| it.origin));
    }

    fn of_an_earlier_topic(&self, letter: &Record) -> Error {
        let reason = format!(
            "{} came from another topic that was named {:?}, and would be new to this one's handler; \
             purge the letters of that time, or publish them anew",
            letter.id(),
            self.writer.letters.target.origin
        );
        Error::invalid("dead letter", reason)
    }
}

impl DeadLetterWriter {
    /// The end of each partition of the letters' topic.
    pub async fn ends(&self) -> Result<Vec<u64>, Error> {
        let cursors = self.letters.cursor(false).await?.unwrap_or_default();
        Ok(cursors.iter().map(|it| it.end).collect())
    }

    /// The letters in `partition` that wait, up to the offset `end`.
    pub async fn waiting(&self, partition: u32, end: u64) -> Result<Stretch, Error> {
        let cursors = self.letters.cursor(false).await?.unwrap_or_default();
        let start = cursors.get(partition as usize).map_or(end, CursorInfo::next_held);
        Ok(Stretch { partition, offsets: start.min(end)..end })
    }

    /// How many of these `origins` have a letter beyond `ends`, which it moves to the present ends.
    pub async fn count_new_letters(
        &self,
        ends: &mut Vec<u64>,
        origins: &[MessageId],
    ) -> Result<u64, Error> {
        let (mut origins, mut count) = (HashSet::<_>::from_iter(origins), 0);
        let starts = std::mem::replace(ends, self.ends().await?);
        let deadline = Instant::now() + MARKER_TIME;
        for (partition, (&start, &end)) in (0..).zip(starts.iter().zip(&*ends)) {
            let mut rest = Stretch { partition, offsets: Range { start, end } };
            while !rest.offsets.is_empty() {
                let Some(records) = self.letters.read_on(&mut rest, PAGE).await? else {
                    if Instant::now() >= deadline {
                        break;
                    }
                    sleep(MARKER_CHECK).await;
                    continue;
                };
                let letters = records.iter().filter_map(|it| self.letters.target.own_letter(it));
                count += letters.filter(|letter| origins.remove(&letter.origin)).count() as u64;
            }
        }
        Ok(count)
    }

    /// A cut letter as it would have been whole. If its original is gone it stays a dead letter,
    /// since no handler can be trusted with a part of a record.
    async fn restore(&self, cut: &Record) -> Result<Option<PendingRecord>, Error> {
        let Some(letter) = DeadLetter::of(cut) else { return Ok(None) };
        let (client, origin) = (self.letters.client.clone(), letter.origin);
        let reader = PartitionReader::new(client, letter.topic.into(), origin.partition());
        let found = match reader.read(origin.offset(), ReadSize::records(1)).await {
            Err(Error::OffsetOutOfRange { .. } | Error::UnknownPartition { .. }) => None,
            records => records?.into_iter().find(|original| letter.is_cut_from(cut, original)),
        };
        if found.is_none() {
            let DeadLetter { topic, group, .. } = letter;
            tracing::error!(topic, group, %origin, "a cut dead letter stays, since its original is gone");
            self.append(PendingRecord::new(RecordParts { timestamp: None, ..cut.parts() }, None))
                .await?;
        }
        Ok(found.map(|original| letter.attach_to(&original, Extent::Whole)))
    }
}
