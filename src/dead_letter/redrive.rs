//! A redrive's leases on a group's dead letters. The consumer works on them as on any others.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::DeadLetterWriter;
use super::format::{DeadLetter, Extent};
use super::list::Stretch;
use crate::actor::Answer;
use crate::lease::{Fetched, Grant, Lease, LeaseError, LeaseId};
use crate::message::dead_letter::LetterChoice;
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run, Runs};
use crate::model::error::Error;
use crate::model::gap::Gap;
use crate::model::gap::Place;
use crate::model::pending::PendingRecord;
use crate::model::record::Record;
use crate::reader::PartitionReader;

/// Letters are copied on the way, so few are taken at a time.
const LETTERS_PER_FETCH: usize = 64;

impl DeadLetterWriter {
    /// A lease on each partition's next stretch of chosen letters, which it takes out of `choice`.
    pub async fn redrive_leases(&self, choice: &mut LetterChoice) -> Result<Vec<Grant>, Error> {
        let stretches = self.letters.next_stretches(choice, false).await?;
        let grant = |Stretch { partition, offsets: Range { start, end } }| {
            let (writer, fence) = (self.clone(), self.origin_deleted.clone());
            let lease = RedriveLease { writer, partition, end, fetching: None, committing: None };
            Grant {
                id: LeaseId::default(),
                partition,
                position: start,
                untold: Gap::default(),
                fence,
                lease: Box::new(lease),
            }
        };
        Ok(stretches.into_iter().map(grant).collect())
    }

    /// The group's letters from `offset` up to `end`.
    async fn fetch(
        self,
        partition: u32,
        offset: u64,
        end: u64,
        size: ReadSize,
    ) -> Result<Fetched, Error> {
        let records = self.letters.reader(partition).read(offset, size).await?;
        let (mut runs, mut next) = (Runs::new(), records.next_offset().min(end));
        if next == offset {
            return Ok(Fetched::End);
        }
        for record in records.iter().filter(|record| record.offset() < end) {
            let Some(letter) = self.letters.target.own_letter(record) else { continue };
            if letter.incarnation.is_some() && letter.incarnation != self.incarnation().await? {
                if record.offset() == offset {
                    return Err(of_an_earlier_topic(letter, record));
                }
                next = record.offset();
                break;
            }
            let alone =
                |parts| Run::new(Arc::new(Chunk::of(std::iter::once(parts))), record.offset());
            if !letter.is_cut {
                runs.push(alone(record.parts()));
                continue;
            }
            let whole = self.restore(letter, record).await?;
            runs.extend(whole.as_ref().map(|whole| alone(whole.parts())));
            // It is larger than the size that was asked for allows.
            next = record.offset() + 1;
            break;
        }
        Ok(Fetched::Records { runs, next, end })
    }

    /// A cut letter as it would have been whole. If its original is gone it stays a dead letter,
    /// since no handler can be trusted with a part of a record.
    async fn restore(
        &self,
        letter: DeadLetter<'_>,
        cut: &Record,
    ) -> Result<Option<PendingRecord>, Error> {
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

fn of_an_earlier_topic(letter: DeadLetter<'_>, record: &Record) -> Error {
    let reason = format!(
        "{} came from another topic that was named {:?}, and would be new to this one's handler; \
         purge the letters of that time, or publish them anew",
        record.id(),
        letter.topic
    );
    Error::invalid("dead letter", reason)
}

struct RedriveLease {
    writer: DeadLetterWriter,
    partition: u32,
    /// The end of its stretch. A letter that fails again is stored beyond it.
    end: u64,
    fetching: Option<BoxFuture<'static, Result<Fetched, Error>>>,
    committing: Option<Answer<()>>,
}

impl Lease for RedriveLease {
    /// Letters that have aged out are passed over, whatever the consumer's `out_of_range` says.
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset >= self.end {
            return Poll::Ready(Ok(Fetched::End));
        }
        let size = ReadSize { records: size.records.min(LETTERS_PER_FETCH), ..size };
        let fetch = || self.writer.clone().fetch(self.partition, offset, self.end, size).boxed();
        let fetched = ready!(self.fetching.get_or_insert_with(fetch).poll_unpin(cx));
        self.fetching = None;
        Poll::Ready(fetched.map_err(LeaseError::Broken))
    }

    fn poll_commit(
        &mut self,
        cx: &mut Context,
        Place { offset, .. }: Place,
    ) -> Poll<Result<(), LeaseError>> {
        if self.writer.origin_deleted.is_raised() {
            return Poll::Ready(Err(LeaseError::Fenced));
        }
        let commit = || self.writer.letters.commit(self.partition, offset);
        let saved = ready!(self.committing.get_or_insert_with(commit).poll_unpin(cx));
        self.committing = None;
        Poll::Ready(saved.map_err(LeaseError::Broken))
    }
}
