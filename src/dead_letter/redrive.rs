//! A redrive's leases on a group's dead letters. The consumer works on them as on any others.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::{DeadLetterWriter, DeadLetters};
use crate::actor::Answer;
use crate::lease::{Fence, Fetched, Grant, Lease, LeaseError, LeaseId};
use crate::model::chunk::{Chunk, ReadSize, Run};
use crate::model::error::Error;
use crate::model::record::{Record, Records};
use crate::model::report::CursorInfo;

/// Letters are copied on the way, so few are taken at a time.
const LETTERS_PER_FETCH: usize = 64;

impl DeadLetterWriter {
    /// A lease for each partition that has letters, which ends at the partition's present end.
    pub async fn redrive_leases(self) -> Result<Vec<Grant>, Error> {
        let cursors = self.letters.cursor(false).await?.unwrap_or_default();
        let grant = |CursorInfo { partition, committed, end, .. }| {
            let (letters, fence) = (self.letters.clone(), self.origin_deleted.clone());
            let (fetching, committing) = (None, None);
            let lease = RedriveLease {
                letters,
                fence: fence.clone(),
                partition,
                end,
                fetching,
                committing,
            };
            Grant {
                id: LeaseId::default(),
                partition,
                position: committed,
                fence,
                lease: Box::new(lease),
            }
        };
        Ok(cursors.into_iter().filter(|cursor| cursor.lag > 0).map(grant).collect())
    }
}

struct RedriveLease {
    letters: DeadLetters,
    fence: Fence,
    partition: u32,
    /// The end when the redrive began. A letter that fails again is stored beyond it.
    end: u64,
    fetching: Option<Answer<Records>>,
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
        let read = || self.letters.reader(self.partition).read(offset, size);
        let records = ready!(self.fetching.get_or_insert_with(read).poll_unpin(cx));
        self.fetching = None;
        let records = records.map_err(LeaseError::Broken)?;
        if records.next_offset() == offset {
            return Poll::Ready(Ok(Fetched::End));
        }
        let is_due =
            |it: &&Record| it.offset() < self.end && self.letters.target.own_letter(it).is_some();
        let alone =
            |it: &Record| Run::new(Arc::new(Chunk::of(std::iter::once(it.parts()))), it.offset());
        let runs = records.iter().filter(is_due).map(alone).collect();
        Poll::Ready(Ok(Fetched::Records { runs, next: records.next_offset().min(self.end) }))
    }

    fn poll_commit(&mut self, cx: &mut Context, offset: u64) -> Poll<Result<(), LeaseError>> {
        if self.fence.is_raised() {
            return Poll::Ready(Err(LeaseError::Fenced));
        }
        let commit = || self.letters.commit(self.partition, offset);
        let saved = ready!(self.committing.get_or_insert_with(commit).poll_unpin(cx));
        self.committing = None;
        Poll::Ready(saved.map_err(LeaseError::Broken))
    }
}
