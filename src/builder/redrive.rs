//! Leases on a group's dead letters, made of plain fetches and commits.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::host::Site;
use crate::actor::Answer;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::broker::ask;
use crate::lease::{Fetched, Grant, Lease, LeaseError, LeaseId};
use crate::message::read::ReadOptions;
use crate::model::chunk::{Chunk, Run};
use crate::model::dead_letter::DeadLetter;
use crate::model::error::Error;
use crate::model::record::{Record, Records};
use crate::model::report::CursorInfo;

/// Letters are copied on the way, so few are taken at a time.
const LETTERS_PER_FETCH: usize = 64;

pub(super) async fn grants(site: Site) -> Result<Vec<Grant>, Error> {
    let describe = |reply| site.on_letters(GroupRequest::Describe { must_exist: false, reply });
    let cursors = match ask(&site.broker, describe).await {
        Err(Error::UnknownTopic { .. }) => Vec::new(),
        letters => letters?.partitions,
    };
    let grant = |CursorInfo { partition, committed, end, .. }| {
        let lease =
            Letters { site: site.clone(), partition, end, fetching: None, committing: None };
        Grant { id: LeaseId::default(), partition, position: committed, lease: Box::new(lease) }
    };
    Ok(cursors.into_iter().filter(|cursor| cursor.lag > 0).map(grant).collect())
}

struct Letters {
    site: Site,
    partition: u32,
    /// The end when the redrive began. Letters that die again land beyond it.
    end: u64,
    fetching: Option<Answer<Records>>,
    committing: Option<Answer<()>>,
}

impl Letters {
    /// A chosen dead-letter topic may hold the letters of other groups, and anything else.
    fn is_ours(&self, record: &Record) -> bool {
        let Site { topic, group, .. } = &self.site;
        let letter = DeadLetter::of(record).filter(|_| record.offset() < self.end);
        letter.is_some_and(|letter| letter.topic == topic && letter.group == group)
    }
}

impl Lease for Letters {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        offset: u64,
        max: usize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset >= self.end {
            return Poll::Ready(Ok(Fetched::End));
        }
        let Site { broker, target, .. } = &self.site;
        let options = ReadOptions::now(self.partition, max.min(LETTERS_PER_FETCH));
        let fetch = |reply| {
            Request::Topic(target.topic.clone(), TopicRequest::Fetch(offset, options, reply))
        };
        let fetched =
            ready!(self.fetching.get_or_insert_with(|| ask(broker, fetch)).poll_unpin(cx));
        self.fetching = None;

        let alone = |record: &Record| {
            let mut chunk = Chunk::default();
            chunk.push(record.parts());
            Run::new(Arc::new(chunk), record.offset())
        };
        Poll::Ready(match fetched {
            Ok(records) if records.next_offset() == offset => Ok(Fetched::End),
            Ok(records) => {
                let runs =
                    records.iter().filter(|record| self.is_ours(record)).map(alone).collect();
                Ok(Fetched::Records { runs, next: records.next_offset().min(self.end) })
            }
            // Letters that aged out are gone whatever the consumer's out-of-range policy is.
            Err(Error::OffsetOutOfRange { earliest, .. }) if offset < earliest => {
                Ok(Fetched::Records { runs: Default::default(), next: earliest })
            }
            Err(error) => Err(LeaseError::Broken(error)),
        })
    }

    fn poll_commit(&mut self, cx: &mut Context, offset: u64) -> Poll<Result<(), LeaseError>> {
        let (site, partition) = (&self.site, self.partition);
        let commit =
            |reply| site.on_letters(GroupRequest::Commit { partition, offset, from: None, reply });
        let saved =
            ready!(self.committing.get_or_insert_with(|| ask(&site.broker, commit)).poll_unpin(cx));
        self.committing = None;
        Poll::Ready(saved.map_err(LeaseError::Broken))
    }
}
