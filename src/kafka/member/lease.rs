//! A member's lease on one partition. It keeps one fetch ahead of what its worker has taken.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::membership::{MemberContext, Standing};
use super::reached::Reached;
use super::state::Command;
use crate::kafka::admin::groups::Pace;
use crate::kafka::net::io_thread::IoTask;
use crate::kafka::read::log::PartitionLog;
use crate::kafka::read::repeats;
use crate::kafka::read::unpack::FetchedRuns;
use crate::lease::{AtomicCommitter, Fetched, Lease, LeaseEntry, LeaseError};
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::idempotency::Shown;
use crate::model::position::Bounds;
use crate::model::time::to_millis;

/// What a fetch got, and how it left the reader.
type Delivered = (FetchedRuns, Reader);

pub(super) struct KafkaLease {
    context: MemberContext,
    entry: LeaseEntry<()>,
    /// As it was when `held` was fetched.
    reader: Reader,
    held: FetchedRuns,
    pace: Arc<Mutex<Reached<Option<Pace>>>>,
    fetching: Option<IoTask<Delivered>>,
    committing: Option<BoxFuture<'static, Result<bool, Error>>>,
}

#[derive(Clone)]
struct Reader {
    log: PartitionLog,
    pace: Option<Pace>,
}

impl Reader {
    /// What there is from `offset` on, for a handler of `group`.
    async fn read(mut self, group: &str, offset: u64, bytes: usize) -> Result<Delivered, Error> {
        let began = to_millis(SystemTime::now());
        let mut fetched = self.log.read(offset, bytes).await?;
        if fetched.next > offset {
            if let Some((pace, removed)) =
                self.pace.zip(fetched.first_removed(offset..fetched.next))
            {
                pace.check(&self.log, group, removed).await?;
            }
            let marks = repeats::judge(&self.log, offset, &fetched).await?;
            fetched.note_verdicts(&marks, self.log.topic());
            fetched.pass_over(&marks, Shown::EachRequestOnce);
        }
        if let Some(pace) = self.pace.as_mut().filter(|_| fetched.next >= fetched.stable_end) {
            pace.caught_up = began;
        }
        Ok((fetched, self))
    }
}

impl KafkaLease {
    pub fn new(
        context: MemberContext,
        entry: LeaseEntry<()>,
        log: PartitionLog,
        pace: Option<Pace>,
    ) -> Self {
        Self {
            context,
            entry,
            reader: Reader { log, pace },
            held: FetchedRuns::default(),
            pace: Arc::new(Mutex::new(Reached::new(pace))),
            fetching: None,
            committing: None,
        }
    }

    /// Ready once it has got past `offset`. `stable_end` is how far the log was last seen to go.
    fn fetch(&self, offset: u64, stable_end: Option<u64>, size: ReadSize) -> IoTask<Delivered> {
        let (context, entry) = (self.context.clone(), self.entry.clone());
        let (mut reader, mut stable_end) = (self.reader.clone(), stable_end);
        let clients = self.context.cluster.clients();
        // The worker's size shrinks as its consumer holds more partitions, which limits their sum.
        let bytes = clients.settings.fetch_bytes.min(size.bytes);
        clients.io.run(async move {
            loop {
                if let Some(seen) = stable_end.filter(|&seen| seen <= offset) {
                    reader.log.changed_since(seen).await;
                }
                let read = || reader.clone().read(&context.group, offset, bytes);
                let (fetched, moved_on) = context.retry_while_leased(&entry, read).await?;
                if fetched.next > offset {
                    return Ok((fetched, moved_on));
                }
                (stable_end, reader) = (Some(fetched.stable_end), moved_on);
            }
        })
    }

    /// An error that is left after the retries is the consumer's end, unless the lease was over.
    fn lease_error(&self, error: Error) -> LeaseError {
        if self.entry.fence.is_raised() {
            return LeaseError::Fenced;
        }
        if let Error::Truncated { topic, partition, offset, end } = &error {
            let group = self.context.group.as_str();
            tracing::warn!(topic, group, partition, offset, end, "the log was cut short");
            self.context.member.do_send(Command::Reopen(*partition, self.entry.id));
            return LeaseError::Fenced;
        }
        self.context.member.do_send(Command::End(error.clone()));
        LeaseError::Broken(error)
    }
}

impl Lease for KafkaLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        offset: u64,
        mut size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset >= self.held.next {
            self.held = FetchedRuns::default();
            let mut fetching =
                self.fetching.take().unwrap_or_else(|| self.fetch(offset, None, size));
            let Poll::Ready(fetched) = fetching.poll_unpin(cx) else {
                self.fetching = Some(fetching);
                return Poll::Pending;
            };
            (self.held, self.reader) = match fetched {
                Err(Error::OffsetOutOfRange { earliest, end, .. }) => {
                    return Poll::Ready(Ok(Fetched::OutOfRange(Bounds { earliest, end })));
                }
                fetched => fetched.map_err(|error| self.lease_error(error))?,
            };
            self.pace.lock().note(self.held.next, self.reader.pace);
            self.fetching = Some(self.fetch(self.held.next, Some(self.held.stable_end), size));
        }
        if !self.held.refusals.is_empty() {
            return Poll::Ready(Ok(Fetched::Refusals(std::mem::take(&mut self.held.refusals))));
        }
        let mut runs = Runs::new();
        let next = self.held.copy(offset, &mut size, |run| runs.push(run));
        let passed_over = std::mem::take(&mut self.held.passed_over);
        Poll::Ready(Ok(Fetched::Records { runs, next, end: self.held.stable_end, passed_over }))
    }

    fn poll_commit(&mut self, cx: &mut Context, place: Place) -> Poll<Result<(), LeaseError>> {
        let commit = || {
            let (context, entry) = (self.context.clone(), self.entry.clone());
            let pace = self.pace.lock().at(place.offset);
            let standing = Standing { log: self.reader.log.version(), pace };
            async move {
                context
                    .retry_while_leased(&entry, || context.commit(&entry, standing, place.clone()))
                    .await
            }
            .boxed()
        };
        let saved = ready!(self.committing.get_or_insert_with(commit).poll_unpin(cx));
        self.committing = None;
        let is_saved = saved.map_err(|error| self.lease_error(error))?;
        Poll::Ready(if is_saved { Ok(()) } else { Err(LeaseError::Fenced) })
    }

    fn atomic_committer(&mut self) -> Option<AtomicCommitter> {
        let (context, entry) = (self.context.clone(), self.entry.clone());
        let (log, pace) = (self.reader.log.version(), self.pace.clone());
        Some(Box::new(move |commit| {
            let standing = Standing { log, pace: pace.lock().at(commit.place.offset) };
            context.commit_with(&entry, standing, commit).boxed()
        }))
    }
}

impl Drop for KafkaLease {
    fn drop(&mut self) {
        self.context.member.do_send(Command::Release(self.entry.partition, self.entry.id));
    }
}
